// SPDX-License-Identifier: MIT
//! iperf3 between two namespaces, joined by `tap` ports or by a Linux bridge with veth pairs.

use anyhow::{Context, Result};
use pvio_rig::{Daemon, Namespace, Process, await_some};

use crate::Settings;
use crate::dpdk::require;

/// From the range that RFC 2544 sets aside for benchmarks.
const ADDRESSES: [&str; 2] = ["198.18.0.1", "198.18.0.2"];

pub struct Network {
    _server: Process,
    _daemon: Option<Daemon>,
    ends: [Namespace; 2],
    _middle: Namespace,
}

impl Network {
    fn join(middle: Namespace, daemon: Option<Daemon>) -> Result<Self> {
        let ends = [Namespace::new()?, Namespace::new()?];
        for (n, end) in ends.iter().enumerate() {
            end.adopt(&middle, &format!("end{n}"), &format!("{}/24", ADDRESSES[n]))?;
        }
        let mut server =
            Process::start(ends[1].command("iperf3").args(["--server", "--forceflush"]))?;
        await_some("iperf3", || {
            server.check_alive().map(|()| server.output().contains("listening").then_some(()))
        })?;
        Ok(Self { _server: server, _daemon: daemon, ends, _middle: middle })
    }

    fn middle() -> Result<Namespace> {
        require("iperf3", "iperf3")?;
        Namespace::new()
    }

    pub fn of_taps(settings: &Settings) -> Result<Self> {
        let middle = Self::middle()?;
        let daemon = Daemon::start(
            &settings.program,
            &["--keep=0", "--port=tap:end0", "--port=tap:end1"],
            Some(&middle),
        )?;
        Self::join(middle, Some(daemon))
    }

    pub fn of_bridge() -> Result<Self> {
        let middle = Self::middle()?;
        middle.run("ip link add bridge0 up type bridge")?;
        for n in 0..2 {
            middle
                .run(&format!("ip link add leg{n} up master bridge0 type veth peer name end{n}"))?;
        }
        Self::join(middle, None)
    }

    /// One run, in Gbit/s received.
    pub fn throughput(&self, settings: &Settings) -> Result<f64> {
        let seconds = settings.time.as_secs_f64().ceil();
        let report = self.ends[0]
            .run(&format!("iperf3 --json --client {} --time {seconds}", ADDRESSES[1]))?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
        Ok(rate.with_context(|| format!("iperf3 failed: {}", report["error"]))? / 1e9)
    }
}
