// SPDX-License-Identifier: MIT
//! The guests' netmap program, which is built on the libpvio that came with `pvio`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use pvio_builder::step::say;
use pvio_builder::{Cache, files, ours};

use crate::initramfs::Initramfs;
use crate::{guest, sources};

/// From `pvio`'s directory: where a build, `make install` and Debian's package put the library.
const PLACES: [&str; 3] =
    ["libpvio.so", "../lib/libpvio.so.1", "../lib/x86_64-linux-gnu/libpvio.so.1"];

fn find_libpvio(pvio: &Path) -> Option<PathBuf> {
    PLACES.into_iter().map(|place| pvio.with_file_name(place)).find(|path| path.exists())
}

/// Adds `bin/netmap` and libpvio. `cargo install` brings no libpvio, and the boot then leaves them out.
pub fn add_to(cache: &Cache, pvio: &Path, root: &mut Initramfs) -> Result<()> {
    let Some(libpvio) = find_libpvio(pvio) else {
        let why = format!(
            "no libpvio came with {}; use `make install`, or install libpvio1",
            pvio.display()
        );
        ensure!(std::env::var_os("CI").is_none(), why);
        say(format_args!("SKIPPED the netmap programs: {why}"));
        return Ok(());
    };
    let source =
        [files::list(&sources::GUEST, "netmap"), sources::netmap(), ours::headers()].concat();
    let flags = [
        "-s",
        "-Iinclude",
        "-D_GNU_SOURCE",
        "-DINTERPOSE",
        "-Wl,--no-as-needed",
        &libpvio.to_string_lossy(),
    ];
    root.copy("bin/netmap", &guest::compile(cache, "netmap", &source, &flags)?)?;
    guest::add_stripped(cache, "lib/x86_64-linux-gnu/libpvio.so.1", &libpvio, root)
}
