// SPDX-License-Identifier: MIT
//! QEMU 10 from Debian 12's backports. It is unpacked in the cache, so the host keeps its own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::debian::Apt;
use crate::step::output;
use crate::versions::BACKPORTED_QEMU;
use crate::{Cache, files, needs};

const PACKAGES: [&str; 4] =
    ["qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios"];
const PROGRAM: &str = "qemu-system-x86_64";
const LAUNCHER: &[u8] = include_bytes!("../qemu/backported");

fn is_recent(program: &Path) -> Result<bool> {
    let said = output(Command::new(program).arg("--version"))?;
    let major = said.split([' ', '.']).find_map(|word| word.parse::<u32>().ok());
    Ok(major >= Some(BACKPORTED_QEMU))
}

/// The host's own QEMU if it is as recent, as on Debian 13, or else the backported one.
pub fn recent_qemu(cache: &Cache) -> Result<PathBuf> {
    needs::check(needs::QEMU_LAB)?;
    if is_recent(PROGRAM.as_ref())? { Ok(PROGRAM.into()) } else { backported_qemu(cache) }
}

/// Gets it unless the cache has it. Returns a program that takes QEMU's arguments.
pub fn backported_qemu(cache: &Cache) -> Result<PathBuf> {
    // The host's QEMU brings the libraries that this one needs too.
    needs::check(needs::QEMU_LAB)?;
    let dir = cache.product("backported-qemu", (PACKAGES, LAUNCHER), |dir| {
        let step = cache.step("backported-qemu", "getting QEMU from Debian's backports")?;
        let apt = Apt::with_backports(cache, &step)?;
        PACKAGES.iter().try_for_each(|package| apt.unpack(package, dir).map(drop))?;
        let program = dir.join(PROGRAM);
        files::write(&program, LAUNCHER)?;
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
        ensure!(
            is_recent(&program)
                .context("the backported QEMU does not run; it needs the libraries of Debian 12")?,
            "the mirror has no QEMU {BACKPORTED_QEMU} in bookworm-backports; give --mirror another"
        );
        Ok(())
    })?;
    Ok(dir.join(PROGRAM))
}
