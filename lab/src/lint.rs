// SPDX-License-Identifier: MIT
//! The kernel's own checks on our code for it, with Debian's configuration.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian::Apt;
use crate::linux::{self, SERIES, kbuild};
use crate::step::output;
use crate::tree::Variant;
use crate::{Cache, files};

const OURS: &str = "arch/x86/xen/ptcache/";
/// They use the hooks that are in headers.
const USERS: [&str; 2] = ["mm/memory.c", "mm/mmu_gather.c"];

fn debians_config(cache: &Cache) -> Result<String> {
    let dir = cache.product("linux-config", (), |dir| {
        let step = cache.step("linux-config", "getting Debian's kernel configuration")?;
        Apt::update(cache, &step)?.unpack(&format!("linux-config-{SERIES}"), dir).map(drop)
    })?;
    let packed = dir.join(format!("usr/src/linux-config-{SERIES}/config.amd64_none_amd64.xz"));
    output(Command::new("xzcat").arg(packed))
}

/// Fails on a warning from gcc, sparse or checkpatch, or if a changed file does not build.
pub fn lint(cache: &Cache) -> Result<()> {
    crate::debian::check_installed(crate::debian::NEEDS)?;
    let (tree, config) = (linux::tree(cache)?, debians_config(cache)?);
    let step = cache.step("lint", "checking our Linux files with Debian's configuration")?;
    tree.switch_to(Variant::Ours, &step)?;

    let objects = tree.dir.join("debian");
    let changed = tree.patched_files().into_iter().chain(USERS).filter(|it| it.ends_with(".c"));
    let changed: Vec<PathBuf> = changed.map(|it| Path::new(it).with_extension("o")).collect();
    for cache_option in ["# CONFIG_XEN_PTCACHE is not set", "CONFIG_XEN_PTCACHE=y"] {
        files::write(&objects.join(".config"), format!("{config}{cache_option}\n").as_bytes())?;
        step.run(kbuild(&tree, &objects).arg("olddefconfig"))?;
        let said = step.run(kbuild(&tree, &objects).args(&changed))?;
        ensure!(!said.contains(" warning: "), step.failure(&said.replace("warning", "error")));
    }

    // W=1 is the kernel's -Wextra. Sparse has much to say on upstream's headers, too.
    let said = step.run(kbuild(&tree, &objects).args(["W=1", "C=2", OURS]))?;
    let driver = cache.path("linted-driver");
    files::write_all(&driver, &files::driver())?;
    let place = format!("M={}", driver.display());
    let said = said + &step.run(kbuild(&tree, &objects).args(["W=1", "C=2", &place, "pvio.o"]))?;
    let about_ours = |line: &&str| {
        let (place, what) = line.split_once(' ').unwrap_or_default();
        (place.contains("ptcache") || place.contains("linted-driver"))
            && (what.starts_with("warning") || what.starts_with("error"))
    };
    ensure!(said.contains("CHECK "), "sparse did not run: sudo apt-get install sparse");
    if let Some(warning) = said.lines().find(about_ours) {
        return Err(step.failure(warning));
    }

    let staged = tempfile::tempdir_in(&tree.dir)?;
    // The interface is Xen's file, in Xen's style.
    let own = tree.own_files.iter().filter(|it| !it.0.starts_with("include/xen/interface"));
    let sources = own.cloned().chain(files::list(&files::GUEST, "probe"));
    let sources = sources
        .chain(files::driver().into_iter().filter(|it| !it.0.starts_with("include")))
        .collect();
    for (list, kind) in [(&sources, "--file"), (&tree.patches, "--no-signoff")] {
        files::write_all(staged.path(), list)?;
        let mut checkpatch = Command::new(tree.root().join("scripts/checkpatch.pl"));
        checkpatch.args([OsStr::new("--root"), tree.root().as_ref()]).args(["--terse", kind]);
        // ENOSYS is Xen's answer to a call that it lacks.
        checkpatch.args(["--ignore", "ENOSYS"]);
        step.run(checkpatch.args(list.iter().map(|it| &it.0)).current_dir(staged.path()))?;
    }
    Ok(())
}
