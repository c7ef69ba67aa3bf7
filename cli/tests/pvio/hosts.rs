// SPDX-License-Identifier: MIT
//! A switch in a namespace of its own, and hosts on its `tap` ports.

use std::path::Path;

use crate::rig::*;

pub struct Site {
    pub daemon: Daemon,
    pub namespace: Namespace,
}

/// With no IPv6, an interface sends nothing unasked.
pub fn quiet_namespace() -> Namespace {
    let namespace = Namespace::new().unwrap();
    namespace.run("sysctl -qw net.ipv6.conf.default.disable_ipv6=1").unwrap();
    namespace
}

impl Site {
    /// `None` without root.
    pub fn new(args: &str) -> Option<Self> {
        let namespace = has_root().then(quiet_namespace)?;
        let daemon = Daemon::start(Path::new(PVIO), &words(args), Some(&namespace)).unwrap();
        Some(Self { daemon, namespace })
    }

    /// A namespace whose eth0 is a new `tap` port, with 198.18.0.`number`.
    pub fn host(&self, spec: &str, number: u8) -> Namespace {
        let (added, host) = (self.daemon.json(&format!("port add tap:{spec}")), quiet_namespace());
        let name = added["name"].as_str().unwrap();
        host.adopt(&self.namespace, name, &format!("198.18.0.{number}/24")).unwrap();
        host
    }

    /// As [`Site::host`], but eth0 is a veth whose other end is `name`, which is no port yet.
    pub fn veth(&self, name: &str, number: u8) -> Namespace {
        self.run(&[&format!("ip link add name {name} up type veth peer name far")]);
        let host = quiet_namespace();
        host.adopt(&self.namespace, "far", &format!("198.18.0.{number}/24")).unwrap();
        host
    }

    pub fn await_link(&self, port: &str, link: Link) {
        until(&format!("{port} to be {link}"), || self.daemon.port(port).link == link);
    }

    pub fn run(&self, lines: &[&str]) {
        lines.iter().for_each(|line| drop(self.namespace.run(line).unwrap()));
    }
}

/// Waits for an answer from 198.18.0.`number`.
pub fn ping(from: &Namespace, number: u8) {
    until("a ping", || from.run(&format!("ping -c 1 -W 0.2 198.18.0.{number}")).is_ok());
}

/// A frame from that address.
pub fn frame_from(from: Mac, to: Mac) -> Vec<u8> {
    let mut frame = frame("", to, 60);
    frame[6..12].copy_from_slice(&from.0);
    frame
}

/// Returns once the switch has dealt with the frame.
pub fn send(port: &mut Port, frame: &[u8]) {
    port.send(frame).unwrap();
    await_event(port, Events::SENT);
}

/// The ports that have that address in the table.
pub fn owners(daemon: &Daemon, mac: Mac) -> Vec<String> {
    let table: pvio_control::Macs = daemon.call(&pvio_control::Request::Macs).unwrap();
    table.macs.into_iter().filter(|it| it.mac == mac).map(|it| it.port).collect()
}

/// How many frames the switch has given a port, read or not.
pub fn given(daemon: &Daemon, name: &str) -> u64 {
    let counters = daemon.port(name).counters;
    counters.rx_frames + counters.rx_queued
}
