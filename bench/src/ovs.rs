// SPDX-License-Identifier: MIT
//! OVS-DPDK as a learning switch on one CPU, between two virtio ports of a testpmd on the other.

use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;
use pvio_rig::{Namespace, Process, await_some};
use tempfile::TempDir;

use crate::Settings;
use crate::dpdk::require;
use crate::virtio::Ends;

const SWITCH: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

pub struct Ovs {
    ends: Ends,
    switch: Process,
    _database: Process,
    _dir: TempDir,
}

impl Ovs {
    pub fn start(settings: &Settings) -> Result<Self> {
        require(SWITCH, "openvswitch-switch-dpdk")?;
        // It makes a TAP interface for its bridge, which should not appear on the host.
        let namespace = Namespace::new()?;
        let dir = tempfile::tempdir()?;
        let at = |name: &str| format!("{}/{name}", dir.path().display());
        let tool = |mut command: Command, args: &[&str]| {
            command.envs(
                ["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "RUNTIME_DIRECTORY"]
                    .map(|name| (name, dir.path())),
            );
            Process::start(command.args(args))
        };
        let configure = |args: &[&str]| {
            tool(Command::new("ovs-vsctl"), &[&["--retry", "--timeout", "30"], args].concat())?
                .finish()
        };

        tool(
            Command::new("ovsdb-tool"),
            &["create", &at("conf.db"), "/usr/share/openvswitch/vswitch.ovsschema"],
        )?
        .finish()?;
        let database = tool(
            Command::new("ovsdb-server"),
            &[&at("conf.db"), &format!("--remote=punix:{}", at("db.sock"))],
        )?;
        await_some("OVS's database", || Ok(std::fs::exists(at("db.sock"))?.then_some(())))?;
        let mask = |cpu: usize| format!("{:x}{}", 1 << (cpu % 4), "0".repeat(cpu / 4));
        let mut setup = vec!["--no-wait", "init", "--", "set", "Open_vSwitch", "."];
        let options = [
            "dpdk-init=true".to_owned(),
            "per-port-memory=true".to_owned(),
            format!("dpdk-lcore-mask={}", mask(settings.cpus[0])),
            format!("pmd-cpu-mask={}", mask(settings.cpus[1])),
            "dpdk-extra=--no-huge --legacy-mem -m 2048 --no-pci --no-telemetry --file-prefix ovs"
                .to_owned(),
        ]
        .map(|option| format!("other_config:{option}"));
        setup.extend(options.iter().map(String::as_str));
        configure(&setup)?;

        let mut switch = tool(namespace.command(SWITCH), &[&format!("unix:{}", at("db.sock"))])?;
        configure(&["add-br", "br0", "--", "set", "bridge", "br0", "datapath_type=netdev"])?;
        for port in ["0", "1"].map(|n| format!("port{n}")) {
            configure(&[
                "add-port",
                "br0",
                &port,
                "--",
                "set",
                "Interface",
                &port,
                "type=dpdkvhostuser",
            ])?;
        }
        let ends = Ends::start(settings, dir.path(), [at("port0"), at("port1")])?;
        // It polls even with no traffic.
        switch.signal(Signal::SIGSTOP)?;
        Ok(Self { ends, switch, _database: database, _dir: dir })
    }

    /// One run, in Mpps.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        self.switch.signal(Signal::SIGCONT)?;
        let rate = self.ends.throughput(settings, size, burst);
        self.switch.signal(Signal::SIGSTOP)?;
        rate
    }
}
