// SPDX-License-Identifier: MIT
//! The kernel's own checks on our code for it, with Debian's configuration.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use pvio_builder::files::Files;
use pvio_builder::kvm::{self, KVM, OPTION};
use pvio_builder::linux::{self, debians_config, kbuild};
use pvio_builder::step::{Step, output};
use pvio_builder::tree::{Tree, Variant};
use pvio_builder::versions::LINUX;
use pvio_builder::{Cache, files, needs, ours};

use crate::sources;

const OURS: &str = "arch/x86/xen/ptcache/";
/// They use the hooks that are in headers.
const USERS: [&str; 2] = ["mm/memory.c", "mm/mmu_gather.c"];

fn objects_of<'a>(sources: impl IntoIterator<Item = &'a str>) -> Vec<PathBuf> {
    let in_c = sources.into_iter().filter(|it| it.ends_with(".c"));
    in_c.map(|it| Path::new(it).with_extension("o")).collect()
}

fn build_quietly(step: &Step, make: &mut Command) -> Result<()> {
    let said = step.run(make)?;
    ensure!(!said.contains(" warning: "), step.failure(&said.replace("warning", "error")));
    Ok(())
}

/// W=1 is the kernel's -Wextra. Sparse has much to say on upstream's headers, too.
fn build_strictly(step: &Step, make: &mut Command) -> Result<()> {
    let said = step.run(make.args(["W=1", "C=2"]))?;
    let about_ours = |line: &&str| {
        let (place, what) = line.split_once(' ').unwrap_or_default();
        let file = place.rsplit_once("/tree/").map_or(place, |it| it.1);
        ["ptcache", "linted-module", "fastio"].iter().any(|it| file.contains(it))
            && (what.starts_with("warning") || what.starts_with("error"))
    };
    ensure!(said.contains("CHECK "), "sparse did not run: sudo apt-get install sparse");
    said.lines().find(about_ours).map_or(Ok(()), |warning| Err(step.failure(warning)))
}

fn checkpatch(step: &Step, linux: &Tree, list: &Files, kind: &str) -> Result<()> {
    let staged = tempfile::tempdir_in(&linux.dir)?;
    files::write_all(staged.path(), list)?;
    let mut checkpatch = Command::new(linux.root().join("scripts/checkpatch.pl"));
    checkpatch.args([OsStr::new("--root"), linux.root().as_ref()]).args(["--terse", kind]);
    // ENOSYS is Xen's answer to a call that it lacks. A hook's default need not use all its arguments.
    checkpatch.args(["--ignore", "ENOSYS,MACRO_ARG_UNUSED"]);
    step.run(checkpatch.args(list.iter().map(|it| &it.0)).current_dir(staged.path())).map(drop)
}

/// Fails on a warning from gcc, sparse or checkpatch, or if a changed file does not build.
pub fn lint(cache: &Cache) -> Result<()> {
    needs::check(&[needs::BUILD])?;
    let (linux, kvm, config) =
        (linux::tree(cache)?, kvm::tree(cache, LINUX)?, debians_config(cache)?);
    let step = cache.step("lint", "checking our Linux files with Debian's configuration")?;
    linux.switch_to(Variant::Ours, &step)?;
    kvm.switch_to(Variant::Ours, &step)?;

    // The interface is Xen's file, in Xen's style. Those that user space shares keep to both.
    let is_linuxs = |path: &Path| {
        !["include/xen/interface", "include/pvio", "arch/x86/kvm/fastio/pvio"]
            .iter()
            .any(|it| path.starts_with(it))
            && !path.ends_with("opcode.h")
    };
    let mut sources =
        [&linux.own_files[..], &kvm.own_files, &ours::driver(), &ours::nic_module()].concat();
    sources.extend(files::list(&sources::GUEST, "probe"));
    sources.retain(|it| is_linuxs(&it.0));
    checkpatch(&step, &linux, &sources, "--file")?;
    checkpatch(&step, &linux, &[&linux.patches[..], &kvm.patches].concat(), "--no-signoff")?;

    let objects = linux.dir.join("debian");
    let make = || kbuild(&linux, &objects);
    let changed = objects_of(linux.patched_files().into_iter().chain(USERS));
    for cache_option in ["# CONFIG_XEN_PTCACHE is not set", "CONFIG_XEN_PTCACHE=y"] {
        files::write(&objects.join(".config"), format!("{config}{cache_option}\n").as_bytes())?;
        step.run(make().arg("olddefconfig"))?;
        build_quietly(&step, make().args(&changed))?;
    }
    build_strictly(&step, make().arg(OURS))?;

    for (object, source) in [("pvio.o", ours::driver()), ("pvio_nic.o", ours::nic_module())] {
        let dir = cache.path("linted-module").join(object.trim_end_matches(".o"));
        files::write_all(&dir, &source)?;
        build_strictly(&step, make().arg(format!("M={}", dir.display())).arg(object))?;
    }

    // Only the whole directory makes the decoder's tables, which KVM includes.
    step.run(make().arg("arch/x86/lib/"))?;
    let place = format!("M={}", kvm.root().join(KVM).display());
    let in_kvm = |it: &'static str| it.strip_prefix(KVM)?.strip_prefix('/');
    let changed = objects_of(kvm.patched_files().into_iter().filter_map(in_kvm));
    build_quietly(&step, make().arg(&place).args(&changed))?;
    let mut nm = Command::new("nm");
    let needed =
        output(nm.arg("--undefined-only").args(&changed).current_dir(kvm.root().join(KVM)))?;
    ensure!(!needed.contains("fastio"), "KVM calls fastio without {OPTION}");
    build_quietly(&step, make().args([&place, OPTION]).args(&changed))?;
    let own = kvm.own_files.iter().filter_map(|it| it.0.strip_prefix(KVM).ok()?.to_str());
    build_strictly(&step, make().args([&place, OPTION]).args(objects_of(own)))
}
