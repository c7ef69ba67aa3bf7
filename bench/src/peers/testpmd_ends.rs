// SPDX-License-Identifier: MIT
//! Two of DPDK's virtio-user or memif ports on one CPU, and what may join them on the other.

use std::path::{Display, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use pvio_rig::Daemon;
use tempfile::TempDir;

use crate::Settings;
use crate::dpdk::Testpmd;
use crate::exchange::WINDOW;
use crate::ours::Ours;
use crate::peers::ovs::{Forwarding, Ovs};

const MACS: [&str; 2] = ["02:00:00:00:00:0a", "02:00:00:00:00:0b"];

/// The same for every contender.
pub struct Ends(Testpmd);

impl Ends {
    fn virtio(settings: &Settings, sockets: [PathBuf; 2]) -> Result<Self> {
        Self::start(settings, sockets, |n, path| {
            format!("net_virtio_user{n},path={path},queue_size=1024")
        })
    }

    /// `device` gives the `--vdev` of that end, for the socket at that path.
    fn start(
        settings: &Settings,
        sockets: [PathBuf; 2],
        device: impl Fn(usize, Display<'_>) -> String,
    ) -> Result<Self> {
        let dir = sockets[0].parent().context("the socket has no directory")?;
        let devices =
            [0, 1].map(|n| format!("{},mac={}", device(n, sockets[n].display()), MACS[n]));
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

/// Two ports of a switch of ours.
pub struct Switched {
    pub ends: Ends,
    _daemon: Daemon,
}

impl Switched {
    /// With `zero_copy` the ends lend the switch their own buffers, as virtio-user does. Without it
    /// they copy each frame on its way in and on its way out.
    pub fn by_memif(settings: &Settings, zero_copy: bool) -> Result<Self> {
        let zero_copy = if zero_copy { "yes" } else { "no" };
        let device = |n, path: Display<'_>| {
            format!("net_memif{n},socket={path},socket-abstract=no,zero-copy={zero_copy}")
        };
        // DPDK closes its memory's file once one zero-copy port has connected, so the other must have
        // sent it by then. Having both wait for the switch nearly always sees to that.
        for _ in 0..5 {
            let ports = [0, 1].map(|n| format!("--port=memif:{n}"));
            let mut daemon = Ours::start(settings, &ports)?.daemon;
            let sockets = [0, 1].map(|n| daemon.dir().join(format!("{n}.sock")));
            daemon.process.signal(Signal::SIGSTOP)?;
            let mut ends = Ends::start(settings, sockets, device)?;
            daemon.process.signal(Signal::SIGCONT)?;
            for _ in 0..20 {
                std::thread::sleep(Duration::from_millis(50));
                if ends.0.has_links()? {
                    return Ok(Self { ends, _daemon: daemon });
                }
            }
        }
        bail!("testpmd's memif ports do not connect")
    }

    pub fn by_vhost(settings: &Settings) -> Result<Self> {
        let (daemon, sockets) = Ours::with_vhost_ports(settings)?;
        Ok(Self { ends: Ends::virtio(settings, sockets)?, _daemon: daemon })
    }
}

/// Two ports of OVS, as a learning switch.
pub struct ThroughOvs {
    ends: Ends,
    ovs: Ovs,
}

impl ThroughOvs {
    pub fn start(settings: &Settings) -> Result<Self> {
        let mut ovs = Ovs::start(settings, Forwarding::Learning)?;
        let sockets = ovs.sockets();
        Ok(Self { ends: ovs.running(|| Ends::virtio(settings, sockets))?, ovs })
    }

    /// One run, in Mpps.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        self.ovs.running(|| self.ends.throughput(settings, size, burst))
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
        let sockets = [0, 1].map(|n| dir.path().join(n.to_string()));
        let devices = [0, 1].map(|n| format!("net_vhost{n},iface={}", sockets[n].display()));
        let wire =
            Testpmd::start(dir.path(), "wire", settings.cpus[1], &devices, &["--forward-mode=io"])?;
        Ok(Self { ends: Ends::virtio(settings, sockets)?, wire, _dir: dir })
    }

    /// One run, in Mpps.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        self.wire.tell(&format!("set burst {burst}\nstart"))?;
        let rate = self.ends.throughput(settings, size, burst);
        self.wire.tell("stop")?;
        rate
    }
}
