// SPDX-License-Identifier: MIT
//! A host for one test alone, with its own interfaces, mounts and names for `ip netns`.

use std::fs::File;
use std::net::UdpSocket;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};
use serde_json::Value;

use crate::rig::*;

/// With no IPv6, an interface sends nothing unasked.
const NO_IPV6: &str = "sysctl -qw net.ipv6.conf.default.disable_ipv6=1";

/// Runs the test in new network and mount namespaces, which all that it starts inherits.
pub fn on_own_host(test: impl FnOnce() + Send) {
    if !has_root() {
        return;
    }
    let isolated = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)?;
        run_all(&["mount --make-rprivate /", "mount -t tmpfs run /run", NO_IPV6]);
        test();
        Ok(())
    };
    pvio_rig::aside(isolated).unwrap();
}

fn try_run(line: &str) -> anyhow::Result<String> {
    let words = words(line);
    Process::run(Command::new(words[0]).args(&words[1..]))
}

pub fn run(line: &str) -> String {
    try_run(line).expect(line)
}

pub fn run_all(lines: &[&str]) {
    lines.iter().for_each(|line| drop(run(line)));
}

/// What `ip` says of the host's interface of that name, or null if there is none.
pub fn interface(name: &str) -> Value {
    describe("ip", name)
}

fn describe(ip: &str, name: &str) -> Value {
    let said = try_run(&format!("{ip} -json -details link show dev {name}"));
    said.map_or(Value::Null, |said| serde_json::from_str::<Value>(&said).unwrap()[0].take())
}

/// A namespace with a name from `ip netns`.
#[derive(Clone, Copy)]
pub struct Container(&'static str);

impl Container {
    pub fn add(name: &'static str) -> Self {
        run_all(&[&format!("ip netns add {name}"), &format!("ip netns exec {name} {NO_IPV6}")]);
        Self(name)
    }

    pub fn ip(self, line: &str) {
        run(&format!("ip -netns {} {line}", self.0));
    }

    pub fn interface(self, name: &str) -> Value {
        describe(&format!("ip -netns {}", self.0), name)
    }

    /// Waits for its eth0, and gives that the address 198.18.0.`number`.
    pub fn configure(self, number: u8) {
        until("the container's interface", || !self.interface("eth0").is_null());
        self.ip(&format!("address add 198.18.0.{number}/24 dev eth0"));
    }

    /// Waits for an answer from 198.18.0.`number`.
    pub fn ping(self, number: u8) {
        let line = format!("ip netns exec {} ping -c 1 -W 0.2 198.18.0.{number}", self.0);
        until("a ping", || try_run(&line).is_ok());
    }

    /// A socket inside, at [`BROADCAST`]'s port. It keeps the namespace alive.
    pub fn socket(self) -> UdpSocket {
        let bind = || {
            setns(File::open(format!("/run/netns/{}", self.0))?, CloneFlags::CLONE_NEWNET)?;
            Ok(UdpSocket::bind(("0.0.0.0", BROADCAST.1))?)
        };
        let socket = pvio_rig::aside(bind).unwrap();
        socket.set_broadcast(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }
}

/// Reaches every container's [`Container::socket`], whatever its Ethernet address is.
pub const BROADCAST: (&str, u16) = ("198.18.0.255", 7);

/// A switch whose ports `blue` and `red` are each the eth0 of a container with that name. They have
/// 198.18.0.1 and 198.18.0.2.
pub fn two_containers(args: &str) -> (Daemon, [Container; 2]) {
    let containers = ["blue", "red"].map(Container::add);
    let daemon = switch(args);
    for (number, container) in (1..).zip(containers) {
        if !args.contains("--config") {
            daemon.run(&format!("port add tap:{0},netns={0},ifname=eth0", container.0));
        }
        container.configure(number);
    }
    containers[0].ping(2);
    (daemon, containers)
}
