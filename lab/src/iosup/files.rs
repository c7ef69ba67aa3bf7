// SPDX-License-Identifier: MIT
//! The file systems of dom0 and of its guests.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use pvio_builder::debian::Apt;
use pvio_builder::step::output;
use pvio_builder::xen::Image;
use pvio_builder::{Cache, Kernel, files, linux};

use crate::initramfs::Initramfs;
use crate::{guest, sources};

/// What Xen's tools need, beside the two packages that are named for Xen's version.
const PACKAGES: &str = "libc6 liblzma5 libuuid1 libxencall1 libxendevicemodel1 libxenevtchn1 \
    libxenforeignmemory1 libxengnttab1 libxenhypfs1 libxenstore4 libxentoolcore1 libxentoollog1 \
    libyajl2 libzstd1 xenstore-utils zlib1g";
const TOOLS: [&str; 5] = ["xl", "xenstored", "xenconsoled", "xen-init-dom0", "libxl-save-helper"];
const LIBRARIES: [&str; 2] = ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];
const LOADER: &str = "ld-linux-x86-64.so.2";

/// The workloads, the scenarios, and the tests that need the kernel's rights.
pub fn with_probe(cache: &Cache, pvio: &Path, kernel: Kernel) -> Result<Initramfs> {
    let (mut root, source) = (guest::base(cache, pvio)?, files::list(&sources::GUEST, "probe"));
    root.copy("probe.ko", &linux::module(cache, "probe", &source, kernel)?)?;
    Ok(root)
}

/// Adds a guest that has what `root` has so far, and the tools of that series of Xen. They may be
/// from another Debian than `pvio` is, so they keep their own libraries in `/xen`.
pub fn add_domu(cache: &Cache, xen: &str, linux: &Image, root: &mut Initramfs) -> Result<()> {
    let mut inner = root.clone();
    inner.remove(&["bin/pvio", "lib", "lib64"]);
    root.add("domu/initramfs", inner.archive()?);
    root.copy("domu/vmlinux", &linux.file)?;

    let packages = format!("xen-utils-{xen} libxenmisc{xen} {PACKAGES}");
    let packages = Vec::from_iter(packages.split(' '));
    let dir = guest::unpacked(cache, &format!("xen-{xen}-tools"), &packages, |cache, step| {
        Apt::with_xen(xen, cache, step)
    })?;
    let places = LIBRARIES.map(|it| dir.join(it));
    let loader = places.iter().map(|it| it.join(LOADER)).find(|it| it.exists()).unwrap_or_default();
    let own = TOOLS.map(|name| (format!("usr/lib/xen-{xen}/bin"), name));
    let common = ["xenstore-read", "xenstore-write"].map(|name| ("usr/bin".into(), name));
    for (place, name) in own.into_iter().chain(common) {
        let (program, mut list) = (dir.join(&place).join(name), Command::new(&loader));
        list.arg("--library-path").arg(std::env::join_paths(&places)?).arg("--list").arg(&program);
        let listed = output(&mut list)?;
        let libraries = listed.split_whitespace().map(Path::new).filter(|it| it.is_absolute());
        for file in libraries.chain([&*loader, &program]) {
            root.copy(Path::new("xen").join(file.file_name().unwrap_or_default()), file)?;
        }
        let script =
            format!("#!/bin/sh\nexec /xen/{LOADER} --library-path /xen /xen/{name} \"$@\"\n");
        for place in [&place, "bin"] {
            root.add(Path::new(place).join(name), script.clone().into());
        }
    }
    Ok(())
}
