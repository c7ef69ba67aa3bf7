// SPDX-License-Identifier: MIT
//! OVS-DPDK with two vhost-user ports, which it polls on the second CPU.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use pvio_rig::{Namespace, Process, await_some};
use pvio_traffic::nth_address;
use tempfile::TempDir;

use crate::Settings;
use crate::dpdk::require;
use crate::load::{ADDRESSES, address};

const SWITCH: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

/// How OVS chooses a frame's port.
#[derive(PartialEq)]
pub enum Forwarding {
    /// As a learning switch. It then caches a flow for each pair of addresses.
    Learning,
    /// By a rule for each destination of mixed traffic, which has more pairs than OVS will cache.
    /// It learns nothing then, so it does less than pvio.
    ByDestination,
}

fn rules() -> String {
    let rule =
        |end, n| format!("dl_dst={},actions=output:{}\n", nth_address(address(end), n), end + 1);
    (0..2).flat_map(|end| (0..ADDRESSES).map(move |n| rule(end, n as u16))).collect()
}

pub struct Ovs {
    switch: Process,
    _database: Process,
    dir: TempDir,
}

impl Ovs {
    pub fn start(settings: &Settings, forwarding: Forwarding) -> Result<Self> {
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
            // Its cached flows must last while it is stopped, and need no checking under traffic.
            "max-idle=3600000".to_owned(),
            "max-revalidator=3600000".to_owned(),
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
        // The exact-match cache hashes IP headers, so frames without one would only thrash it.
        let cache = format!("other_config:emc-enable={}", forwarding == Forwarding::Learning);
        for n in 0..2 {
            let (port, number) = (format!("port{n}"), format!("ofport_request={}", n + 1));
            let interface = ["set", "Interface", &port, "type=dpdkvhostuser", &number, &cache];
            configure(&[&["add-port", "br0", &port, "--"], &interface[..]].concat())?;
        }
        if forwarding == Forwarding::ByDestination {
            std::fs::write(at("rules"), rules())?;
            tool(Command::new("ovs-ofctl"), &["replace-flows", "br0", &at("rules")])?.finish()?;
        }
        switch.signal(Signal::SIGSTOP)?;
        Ok(Self { switch, _database: database, dir })
    }

    pub fn sockets(&self) -> [PathBuf; 2] {
        [0, 1].map(|n| self.dir.path().join(format!("port{n}")))
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.switch.cpu_time()
    }

    /// Lets it run during `work`. It polls even with no traffic, so it is stopped otherwise.
    pub fn running<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.switch.signal(Signal::SIGCONT)?;
        let result = work();
        self.switch.signal(Signal::SIGSTOP)?;
        result
    }
}
