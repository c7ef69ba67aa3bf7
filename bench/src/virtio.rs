// SPDX-License-Identifier: MIT
//! Two of DPDK's virtio-user ports on one CPU, and what may join them on the other.

use std::path::Path;

use anyhow::Result;
use pvio_rig::Daemon;
use tempfile::TempDir;

use crate::Settings;
use crate::dpdk::Testpmd;
use crate::ours::WINDOW;

const MACS: [&str; 2] = ["02:00:00:00:00:0a", "02:00:00:00:00:0b"];

/// The same for every contender.
pub struct Ends(Testpmd);

impl Ends {
    pub fn start(settings: &Settings, dir: &Path, sockets: [String; 2]) -> Result<Self> {
        let devices = [0, 1].map(|n| {
            format!("net_virtio_user{n},path={},mac={},queue_size=1024", sockets[n], MACS[n])
        });
        let peers = [format!("--eth-peer=0,{}", MACS[1]), format!("--eth-peer=1,{}", MACS[0])];
        let args = ["--forward-mode=mac", &peers[0], &peers[1]];
        Testpmd::start(dir, "ends", settings.cpus[0], &devices, &args).map(Self)
    }

    /// One run, in Mpps. The frames go round and round, each readdressed to the other port.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        self.0.tell(&format!(
            "set txpkts {size}\nset burst {burst}\nstart tx_first {}",
            WINDOW / burst
        ))?;
        let rate = self.0.rate(settings.time);
        self.0.tell("stop")?;
        rate
    }
}

/// Two `vhost-user` ports of a switch of ours.
pub struct Switched {
    pub ends: Ends,
    _daemon: Daemon,
}

impl Switched {
    pub fn start(settings: &Settings) -> Result<Self> {
        let cpu = settings.cpus[1].to_string();
        let args =
            ["--keep", "0", "--cpu", &cpu, "--port", "vhost-user:0", "--port", "vhost-user:1"];
        let daemon = Daemon::start(&settings.program, &args, None)?;
        let sockets = [0, 1].map(|n| format!("{}/{n}.sock", daemon.dir().display()));
        Ok(Self { ends: Ends::start(settings, daemon.dir(), sockets)?, _daemon: daemon })
    }
}

/// testpmd's own vhost ports, which pass each frame to the other and look up nothing.
pub struct Wire {
    ends: Ends,
    wire: Testpmd,
    _dir: TempDir,
}

impl Wire {
    pub fn start(settings: &Settings) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let sockets = [0, 1].map(|n| format!("{}/{n}", dir.path().display()));
        let devices = [0, 1].map(|n| format!("net_vhost{n},iface={}", sockets[n]));
        let wire =
            Testpmd::start(dir.path(), "wire", settings.cpus[1], &devices, &["--forward-mode=io"])?;
        Ok(Self { ends: Ends::start(settings, dir.path(), sockets)?, wire, _dir: dir })
    }

    /// One run, in Mpps.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        self.wire.tell(&format!("set burst {burst}\nstart"))?;
        let rate = self.ends.throughput(settings, size, burst);
        self.wire.tell("stop")?;
        rate
    }
}
