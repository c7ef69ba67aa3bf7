// SPDX-License-Identifier: MIT
//! Network namespaces, and the interfaces between them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, setns, unshare};

use crate::{Process, aside};

/// A network namespace with no name, which goes once this and its processes have.
pub struct Namespace(File);

impl Namespace {
    /// Makes one. That needs root.
    pub fn new() -> Result<Self> {
        aside(|| {
            if let Err(errno) = unshare(CloneFlags::CLONE_NEWNET) {
                bail!("cannot make a network namespace ({errno}); run as root");
            }
            Ok(Self(File::open("/proc/thread-self/ns/net")?))
        })
    }

    /// What `ip link set ... netns` takes for it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// A command that will run inside.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg(program);
        command
    }

    /// Runs a command inside, whose words are split at spaces.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split(' ');
        Process::run(self.command(words.next().unwrap_or_default()).args(words))
            .with_context(|| line.to_owned())
    }

    /// Runs `work` inside. The sockets that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        aside(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Makes a veth with four queues, whose end `interface` is in `near`, for an `xdp` port.
    pub fn wire_for_xdp(&self, near: &Self, interface: &str, address: &str) -> Result<()> {
        let queues = "numrxqueues 4 numtxqueues 4";
        near.run(&format!(
            "ip link add name {interface} up {queues} type veth peer name far {queues}"
        ))?;
        // A real wire carries no frame whose checksum or tag is still to be filled in.
        near.run("ethtool -K far tx off txvlan off")?;
        self.adopt(near, "far", address)
    }

    /// Takes an interface from another namespace, names it eth0, and brings it up at `address`.
    pub fn adopt(&self, from: &Self, interface: &str, address: &str) -> Result<()> {
        from.run(&format!("ip link set dev {interface} netns {} name eth0", self.path()))?;
        self.run(&format!("ip address add {address} dev eth0"))?;
        self.run("ip link set eth0 up").map(drop)
    }
}
