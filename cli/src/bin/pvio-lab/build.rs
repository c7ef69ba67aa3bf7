// SPDX-License-Identifier: MIT
//! `pvio build`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pvio_builder::host::{self, Built, Config, Project};
use pvio_builder::versions::XENS;
use pvio_cli::output::Format;

use crate::workplace::Workplace;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    target: Target,
    #[command(flatten)]
    workplace: Workplace,
}

#[derive(clap::Subcommand)]
enum Target {
    /// An image of Xen 4.17 or 4.20 with safe pages and fewer flushes, to lie beside the stock one
    Xen {
        /// Which of the two [default: the one that this host runs, or else its Debian's]
        #[arg(long, value_name = "VERSION", value_parser = XENS, conflicts_with = "patches")]
        xen: Option<String>,
        #[command(flatten)]
        job: Job,
    },
    /// Debian packages of Linux 6.12 with the page-table cache
    ///
    /// With Debian's configuration this takes hours on a few cores, and tens of GB.
    Linux {
        /// The configuration to start from, or "lab" for the lab's small one [default: Debian's]
        #[arg(long, value_name = "FILE", conflicts_with = "patches")]
        config: Option<PathBuf>,
        #[command(flatten)]
        job: Job,
    },
    /// KVM's modules with the gates, and the shared NIC's, for an installed Linux 6.12 or 6.18
    Kvm {
        /// That kernel's headers [default: the running kernel's]
        #[arg(long, value_name = "DIR", conflicts_with = "patches")]
        headers: Option<PathBuf>,
        #[command(flatten)]
        job: Job,
    },
}

#[derive(clap::Args)]
struct Job {
    /// An unpatched source tree, which is left as it is [default: Debian's]
    #[arg(long, value_name = "DIR")]
    source: Option<PathBuf>,
    /// Where to put what is made
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Build nothing, and write the patches as a series for git am
    #[arg(long, conflicts_with = "source")]
    patches: bool,
    #[command(flatten)]
    format: Format,
}

fn running_kernels_headers() -> PathBuf {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    Path::new("/lib/modules").join(release.trim()).join("build")
}

pub fn run(Args { target, workplace }: Args) -> Result<()> {
    let (project, job) = match &target {
        Target::Xen { job, .. } => (Project::Xen, job),
        Target::Linux { job, .. } => (Project::Linux, job),
        Target::Kvm { job, .. } => (Project::Kvm, job),
    };
    let (source, out) = (job.source.as_deref(), &job.out);
    let built = match &target {
        _ if job.patches => host::series(project, out),
        Target::Xen { xen, .. } => {
            workplace.run(|cache| host::xen(cache, xen.as_deref(), source, out))
        }
        Target::Linux { config, .. } => {
            let config = match config {
                None => Config::Debian,
                Some(name) if name.as_os_str() == "lab" => Config::Lab,
                Some(path) => Config::File(path.clone()),
            };
            workplace.run(|cache| host::linux(cache, source, &config, out))
        }
        Target::Kvm { headers, .. } => {
            let headers = headers.clone().unwrap_or_else(running_kernels_headers);
            workplace.run(|cache| host::kvm(cache, source, &headers, out))
        }
    };
    job.format.report(&built?, |it| describe(it, job.patches))
}

fn describe(built: &Built, patches: bool) -> String {
    let files: String = built.files.iter().map(|it| format!("  {}\n", it.display())).collect();
    let next = if patches {
        "In a tree of that version:"
    } else {
        "Nothing was installed. docs/install.md says how to check it and go back. To install it:"
    };
    format!("Made, for {}:\n{files}{next}\n  {}", built.version, built.install.join("\n  "))
}
