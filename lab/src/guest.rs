// SPDX-License-Identifier: MIT
//! What runs in the emulator beside the kernel: our programs, busybox, and Xen's tools.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use pvio_builder::Cache;
use pvio_builder::debian::Apt;
use pvio_builder::files::{self, Files};
use pvio_builder::step::{Step, output};

use crate::initramfs::Initramfs;
use crate::sources;

/// Unpacks the packages from the Debian whose lists `apt` fetches.
pub fn unpacked(
    cache: &Cache,
    name: &str,
    packages: &[&str],
    apt: impl for<'a> FnOnce(&Cache, &'a Step) -> Result<Apt<'a>>,
) -> Result<PathBuf> {
    cache.product(name, packages, |dir| {
        let step = cache.step(name, &format!("getting {name} from Debian"))?;
        let apt = apt(cache, &step)?;
        packages.iter().try_for_each(|package| apt.unpack(package, dir).map(drop))
    })
}

/// Compiles all the C among `source` into one file.
pub fn compile(cache: &Cache, name: &str, source: &Files, flags: &[&str]) -> Result<PathBuf> {
    let dir = cache.product(name, (source, flags), |dir| {
        files::write_all(dir, source)?;
        let units = source.iter().map(|it| &it.0).filter(|it| it.extension() == Some("c".as_ref()));
        output(
            Command::new("gcc").args(["-O2", "-o", name]).args(flags).args(units).current_dir(dir),
        )?;
        Ok(())
    })?;
    Ok(dir.join(name))
}

/// A shell, the scenarios, and `pvio`.
pub fn scenarios(cache: &Cache, pvio: &Path) -> Result<Initramfs> {
    let mut root = Initramfs::default();
    for (path, contents) in files::list(&sources::GUEST, "root") {
        root.add(path, contents.to_vec());
    }
    root.add("etc/passwd", b"root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n".to_vec());
    add_basics(cache, pvio, &mut root)?;
    Ok(root)
}

/// With IOSUP's workloads too.
pub fn base(cache: &Cache, pvio: &Path) -> Result<Initramfs> {
    let mut root = scenarios(cache, pvio)?;
    let source = files::list(&sources::GUEST, "workload");
    root.copy("bin/workload", &compile(cache, "workload", &source, &["-static"])?)?;
    Ok(root)
}

pub fn add_stripped(cache: &Cache, path: &str, program: &Path, root: &mut Initramfs) -> Result<()> {
    let stripped = cache.path("stripped");
    output(Command::new("strip").arg("-o").arg(&stripped).arg(program))?;
    root.copy_program(path, &stripped, &stripped)
}

/// Adds busybox and `pvio`, and returns where busybox is.
pub fn add_basics(cache: &Cache, pvio: &Path, root: &mut Initramfs) -> Result<PathBuf> {
    let busybox =
        unpacked(cache, "busybox", &["busybox-static"], |cache, step| Apt::update(cache, step))?;
    let busybox = busybox.join("bin/busybox");
    root.copy("bin/busybox", &busybox)?;
    add_stripped(cache, "bin/pvio", pvio, root)?;
    Ok(busybox)
}
