// SPDX-License-Identifier: MIT
//! Our change to a tree as a series for `git am`: first our own files, then the hooks.

use std::fmt::Write;
use std::path::Path;

use anyhow::Result;

use super::{Built, deliver, out_dir, quoted};
use crate::files::{self, Files};
use crate::tree::patches_for;
use crate::{ours, versions};

/// What a series is for.
#[derive(Clone, Copy)]
pub enum Project {
    /// Safe pages.
    Xen,
    /// The page-table cache.
    Linux,
    /// The gates.
    Kvm,
}

fn patch_adding(subject: &str, own: &Files) -> Result<String> {
    let mut patch = format!(
        "From: pvio <pvio@pvio.invalid>\nSubject: [PATCH] {subject}\n\n\
         Nothing builds them until the next patch adds the hooks.\n---\n"
    );
    for (path, text) in own {
        let (path, text) = (path.display(), str::from_utf8(text)?);
        writeln!(patch, "diff --git a/{path} b/{path}\nnew file mode 100644")?;
        writeln!(patch, "--- /dev/null\n+++ b/{path}\n@@ -0,0 +1,{} @@", text.lines().count())?;
        text.lines().try_for_each(|line| writeln!(patch, "+{line}"))?;
    }
    Ok(patch)
}

/// Writes the series into a directory of `out`, or one for each upstream version if they differ. It
/// needs no source.
pub fn series(project: Project, out: &Path) -> Result<Built> {
    let (name, versions, change, subject): (_, &[&str], _, _) = match project {
        Project::Xen => {
            ("xen", &versions::XENS, &ours::XEN, "x86/pv: add the files for safe pages")
        }
        Project::Linux => {
            ("linux", &[versions::LINUX], &ours::LINUX, "x86/xen: add the page-table cache's files")
        }
        Project::Kvm => ("kvm", &versions::KVM_LINUXES, &ours::KVM, "KVM: x86: add fastio's files"),
    };
    let first = patch_adding(subject, &files::list(change, "files"))?;
    let (mut files, mut install) = (Vec::new(), Vec::new());
    let fits_all =
        versions.iter().all(|it| patches_for(change, it) == patches_for(change, versions[0]));
    for version in if fits_all { &versions[..1] } else { versions } {
        let suffix = if *version == versions[0] { String::new() } else { format!("-{version}") };
        let out = out_dir(&out.join(format!("{name}{suffix}-patches")))?;
        files.push(deliver(first.as_bytes(), out.join("0000-new-files.patch"))?);
        for (name, text) in patches_for(change, version) {
            files.push(deliver(text, out.join(name))?);
        }
        let which = if fits_all { String::new() } else { format!("  # in Linux {version}") };
        install.push(format!("git am {}/*.patch{which}", quoted(&[out])));
    }
    Ok(Built { version: versions.join(" and "), files, install })
}
