// SPDX-License-Identifier: MIT
//! Debian packages of Linux with the page-table cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Built, deliver, out_dir, quoted, source};
use crate::step::output;
use crate::tree::Variant;
use crate::{Cache, Kernel, files, linux, needs};

const OPTIONS: &str = include_str!("../../linux/package.config");

/// Options that need a further program. Without `pahole`, Linux would drop its option in silence.
const TOOLS: [(&str, &str); 3] = [
    ("CONFIG_DEBUG_INFO_BTF=y", "pahole:pahole"),
    ("CONFIG_KERNEL_LZ4=y", "lz4:lz4"),
    ("CONFIG_KERNEL_ZSTD=y", "zstd:zstd"),
];

/// The configuration that a kernel starts from.
pub enum Config {
    /// Debian's for amd64.
    Debian,
    /// The lab's small one, which drives no real machine.
    Lab,
    /// A `.config`.
    File(PathBuf),
}

fn read_config(path: &Path) -> Result<String> {
    let fix = "give --config a kernel's configuration, such as /boot/config-$(uname -r)";
    let text = files::read_text(path).context(fix)?;
    ensure!(
        text.lines().any(|it| it == "CONFIG_XEN_PV=y"),
        "{} lacks CONFIG_XEN_PV=y, which the cache needs; {fix}",
        path.display()
    );
    Ok(text)
}

/// The packages of the kernel and of its headers.
pub fn linux(cache: &Cache, source: Option<&Path>, config: &Config, out: &Path) -> Result<Built> {
    let given = source.map(|dir| source::LINUX.at(dir)).transpose()?;
    needs::check(&[needs::BUILD, needs::KERNEL_DEB])?;
    let base = match config {
        Config::Debian => Some(linux::debians_config(cache)?),
        Config::File(path) => Some(read_config(path)?),
        Config::Lab => None,
    };
    let is_set = |option| base.iter().flat_map(|it| it.lines()).any(|it| it == option);
    needs::check(&Vec::from_iter(TOOLS.iter().filter(|it| is_set(it.0)).map(|it| it.1)))?;
    let out = out_dir(out)?;

    let tree = given.map_or_else(|| linux::tree(cache), |it| it.copy(cache))?;
    let step = cache.step("host-linux", &format!("building Linux {}", tree.version))?;
    let (objects, base) = match base {
        Some(base) => (tree.dir.join("host"), base),
        None => linux::lab_config(&tree, Variant::Ours, Kernel::Small, &step)?,
    };
    linux::configure(&tree, Variant::Ours, &objects, &format!("{base}\n{OPTIONS}"), &step)?;

    let version = format!("{}+pvio{}", tree.version, env!("CARGO_PKG_VERSION"));
    let kbuild = || {
        let mut make = linux::kbuild(&tree, &objects);
        make.env("KDEB_PKGVERSION", &version).env("KDEB_CHANGELOG_DIST", "unstable");
        make.env("DEB_BUILD_PROFILES", "pkg.linux-upstream.nokerneldbg");
        make.env("DEB_BUILD_OPTIONS", "terse").env("KDEB_COMPRESS", "gzip");
        make
    };
    step.run(kbuild().arg("bindeb-pkg"))?;
    let release = output(kbuild().args(["--silent", "kernelrelease"]))?.trim().to_owned();

    let mut packages = Vec::new();
    for name in [format!("linux-image-{release}"), format!("linux-headers-{release}")] {
        let name = format!("{name}_{version}_amd64.deb");
        // A kernel with no modules has no package of headers.
        if packages.is_empty() || tree.dir.join(&name).exists() {
            packages.push(deliver(&files::read(&tree.dir.join(&name))?, out.join(&name))?);
            fs::remove_file(tree.dir.join(name))?;
        }
    }
    let install = vec![format!("sudo apt-get install {}", quoted(&packages))];
    Ok(Built { version: release, files: packages, install })
}
