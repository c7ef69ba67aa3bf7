// SPDX-License-Identifier: MIT
//! The lab's programs that are built on the libpvio that came with `pvio`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pvio_builder::files::{self, Files};
use pvio_builder::step::say;
use pvio_builder::{Cache, ours};

use crate::initramfs::Initramfs;
use crate::{guest, sources};

/// From `pvio`'s directory: where a build, `make install` and Debian's package put the library.
const PLACES: [&str; 3] =
    ["libpvio.so", "../lib/libpvio.so.1", "../lib/x86_64-linux-gnu/libpvio.so.1"];

fn find_libpvio(pvio: &Path) -> Option<PathBuf> {
    PLACES.into_iter().map(|place| pvio.with_file_name(place)).find(|path| path.exists())
}

/// Adds `bin/NAME` and libpvio. `cargo install` brings no libpvio, and the boot then leaves them out.
fn add(
    cache: &Cache,
    pvio: &Path,
    (name, source): (&str, Files),
    root: &mut Initramfs,
) -> Result<()> {
    let Some(libpvio) = find_libpvio(pvio) else {
        let why = format!(
            "no libpvio came with {}; use `make install`, or install libpvio1",
            pvio.display()
        );
        ensure!(std::env::var_os("CI").is_none(), why);
        say(format_args!("SKIPPED the program {name}: {why}"));
        return Ok(());
    };
    let source = [source, sources::libpvio(), ours::headers()].concat();
    let flags = [
        "-s",
        "-Iinclude",
        "-D_GNU_SOURCE",
        "-DINTERPOSE",
        "-Wl,--no-as-needed",
        &libpvio.to_string_lossy(),
    ];
    root.copy(format!("bin/{name}"), &guest::compile(cache, name, &source, &flags)?)?;
    guest::add_stripped(cache, "lib/x86_64-linux-gnu/libpvio.so.1", &libpvio, root)
}

pub fn add_netmap(cache: &Cache, pvio: &Path, root: &mut Initramfs) -> Result<()> {
    let source = [files::list(&sources::GUEST, "netmap"), sources::netmap()].concat();
    add(cache, pvio, ("netmap", source), root)
}

/// The host's end of a NIC's traffic.
pub fn add_host_agent(cache: &Cache, pvio: &Path, root: &mut Initramfs) -> Result<()> {
    let paths = ["host/main.c", "exercise/agent.c", "exercise/exercise.h"];
    let source = paths.map(|path| (path.into(), files::get(&sources::GUEST, path)));
    add(cache, pvio, ("host-agent", source.into()), root)
}
