// SPDX-License-Identifier: MIT
//! A QEMU with no guest, whose hub joins two stream sockets on the second CPU. It learns no
//! addresses, so it does less than pvio.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use pvio_rig::Process;
use tempfile::TempDir;

use crate::Settings;
use crate::dpdk::require;

const QEMU: &str = "qemu-system-x86_64";

pub struct Hub {
    _process: Process,
    pub sockets: [PathBuf; 2],
    _dir: TempDir,
}

impl Hub {
    pub fn start(settings: &Settings) -> Result<Self> {
        require(QEMU, "qemu-system-x86")?;
        let (dir, mut qemu) = (tempfile::tempdir()?, Command::new("taskset"));
        qemu.args(["-c", &settings.cpus[1].to_string(), QEMU]).current_dir(&dir);
        qemu.args(["-machine", "none", "-accel", "tcg", "-nodefaults", "-display", "none"]);
        for n in 0..2 {
            qemu.args([
                "-netdev",
                &format!("stream,id=s{n},server=on,addr.type=unix,addr.path={n}"),
            ]);
            qemu.args(["-netdev", &format!("hubport,id=h{n},hubid=0,netdev=s{n}")]);
        }
        let sockets = ["0", "1"].map(|name| dir.path().join(name));
        Ok(Self { _process: Process::start(&mut qemu)?, sockets, _dir: dir })
    }
}
