// SPDX-License-Identifier: MIT
//! Two network namespaces, joined by ports of ours or by a Linux bridge with veth pairs.

use anyhow::Result;
use pvio_control::Link;
use pvio_rig::{Daemon, Namespace, Process, await_some};

use crate::Settings;
use crate::dpdk::require;

/// From the range that RFC 2544 sets aside for benchmarks.
pub const ADDRESSES: [&str; 2] = ["198.18.0.1", "198.18.0.2"];

pub struct Network {
    pub daemon: Option<Daemon>,
    /// Each has an eth0 with its address.
    pub ends: [Namespace; 2],
    _middle: Namespace,
}

/// A namespace with a process in it, by whose ID a `tap` port can name it.
pub struct Container(Process);

impl Container {
    pub fn start() -> Result<Self> {
        let namespace = Namespace::new()?;
        let mut process = Process::start(namespace.command("sleep").arg("infinity"))?;
        let name = format!("/proc/{}/comm", process.pid());
        await_some("the container", || {
            process.check_alive()?;
            Ok((std::fs::read_to_string(&name)? == "sleep\n").then_some(()))
        })?;
        Ok(Self(process))
    }

    /// Arguments for that many `tap` ports in it. Their MTU is too small for IPv6, so the kernel
    /// sends nothing on them.
    pub fn silent_taps(&self, count: usize, options: &str) -> Vec<String> {
        let pid = self.0.pid();
        (0..count).map(|n| format!("--port=tap:silent{n},netns={pid},mtu=1200{options}")).collect()
    }
}

/// Starts a switch with its default settings but for those arguments, and waits for its interfaces.
pub fn start_switch(settings: &Settings, inside: &Namespace, args: &[String]) -> Result<Daemon> {
    let args: Vec<&str> = args.iter().map(String::as_str).chain(["--keep=0"]).collect();
    let daemon = Daemon::start(&settings.program, &args, Some(inside))?;
    await_some("the switch's interfaces", || {
        let mut silent = daemon.status()?.ports;
        silent.retain(|port| port.name.starts_with("silent"));
        Ok(silent.iter().all(|port| port.link == Link::Up).then_some(()))
    })?;
    Ok(daemon)
}

fn with_prefix(end: usize) -> String {
    format!("{}/24", ADDRESSES[end])
}

impl Network {
    /// Gives the interfaces end0 and end1 a namespace each.
    fn join(middle: Namespace, daemon: Option<Daemon>) -> Result<Self> {
        let ends = [Namespace::new()?, Namespace::new()?];
        for (n, end) in ends.iter().enumerate() {
            end.adopt(&middle, &format!("end{n}"), &with_prefix(n))?;
        }
        Ok(Self { daemon, ends, _middle: middle })
    }

    /// Two `tap` ports with those options, each of which starts with a comma.
    pub fn of_taps(settings: &Settings, options: [&str; 2], args: &[String]) -> Result<Self> {
        let middle = Namespace::new()?;
        let ports = [0, 1].map(|n| format!("--port=tap:end{n}{}", options[n]));
        let daemon = start_switch(settings, &middle, &[&ports, args].concat())?;
        Self::join(middle, Some(daemon))
    }

    /// Two `xdp` ports, each on one side of a veth pair.
    pub fn of_xdp(settings: &Settings, args: &[String]) -> Result<Self> {
        require("ethtool", "ethtool")?;
        let (middle, ends) = (Namespace::new()?, [Namespace::new()?, Namespace::new()?]);
        for (n, end) in ends.iter().enumerate() {
            end.wire_for_xdp(&middle, &format!("leg{n}"), &with_prefix(n))?;
        }
        let ports = [0, 1].map(|n| format!("--port=xdp:leg{n}"));
        let daemon = start_switch(settings, &middle, &[&ports, args].concat())?;
        Ok(Self { daemon: Some(daemon), ends, _middle: middle })
    }

    /// Two `netdev` ports, each on one side of a veth pair with its default settings.
    pub fn of_veths(settings: &Settings, args: &[String]) -> Result<Self> {
        let middle = Namespace::new()?;
        for n in 0..2 {
            middle.run(&format!("ip link add leg{n} up type veth peer name end{n}"))?;
        }
        let ports = [0, 1].map(|n| format!("--port=netdev:leg{n}"));
        let daemon = start_switch(settings, &middle, &[&ports, args].concat())?;
        Self::join(middle, Some(daemon))
    }

    pub fn of_bridge() -> Result<Self> {
        let middle = Namespace::new()?;
        middle.run("ip link add bridge0 up type bridge")?;
        for n in 0..2 {
            middle
                .run(&format!("ip link add leg{n} up master bridge0 type veth peer name end{n}"))?;
        }
        Self::join(middle, None)
    }
}
