// SPDX-License-Identifier: MIT
//! Guests under KVM that run `pvio gen`, with a port for each gate.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pvio_control::{Mac, Macs, Request};
use pvio_core::GateHost;
use pvio_rig::{Daemon, Process, await_some};
use pvio_traffic::Received;

use crate::Settings;

fn port_name(guest: usize, gate: &str) -> String {
    format!("guest{guest}-{gate}")
}

struct Guest {
    qemu: Process,
    /// How much of its console has been dealt with.
    read: usize,
}

impl Guest {
    fn start(files: &Path, daemon: &Daemon, number: usize, gates: &[&str]) -> Result<Self> {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args("-accel kvm -cpu host -m 256 -nodefaults -display none -serial stdio".split(' '));
        qemu.arg("-kernel").arg(files.join("vmlinuz")).arg("-initrd").arg(files.join("initramfs"));
        // The cr3 gate takes only four levels of page tables.
        qemu.args(["-append", "console=ttyS0 quiet no5lvl panic=-1", "-no-reboot"]);
        for gate in gates {
            let socket = daemon.dir().join(port_name(number, gate) + ".sock");
            qemu.arg("-chardev").arg(format!("socket,id={gate},path={}", socket.display()));
            qemu.arg("-device").arg(format!("ivshmem-doorbell,chardev={gate},vectors=1"));
        }
        Ok(Self { qemu: Process::start(&mut qemu)?, read: 0 })
    }

    /// All that it has printed since it was last heard, such as its kernel's panic.
    fn last_words(&self) -> String {
        format!("the guest last said: {}{}", &self.qemu.output()[self.read..], self.qemu.errors())
    }

    fn say(&mut self, line: &str) -> Result<()> {
        self.qemu.check_alive().with_context(|| self.last_words())?;
        Ok(writeln!(self.qemu.child.stdin.as_ref().context("no console")?, "{line}")?)
    }

    /// The rest of the next whole line that has `start`, from there on.
    fn hear(&mut self, start: &str) -> Result<String> {
        await_some(&format!("{start:?} from a guest"), || {
            self.qemu.check_alive()?;
            let console = self.qemu.output();
            let Some(at) = console[self.read..].find(start).map(|at| self.read + at) else {
                return Ok(None);
            };
            let line = console[at..].split_once('\n').map(|it| it.0.trim().to_owned());
            self.read = if line.is_some() { at + start.len() } else { at };
            Ok(line)
        })
        .with_context(|| self.last_words())
    }
}

pub struct Guests {
    guests: Vec<Guest>,
    pub daemon: Daemon,
    addresses: u32,
}

impl Guests {
    pub fn start(settings: &Settings, files: &Path, count: usize, gates: &[&str]) -> Result<Self> {
        let device = GateHost::DEVICE;
        ensure!(Path::new(device).exists(), "this host has no {device}; load pvio's KVM modules");
        let of_guest = |guest| {
            gates
                .iter()
                .map(move |gate| format!("--port=vm:{},gate={gate}", port_name(guest, gate)))
        };
        let ports: Vec<_> = (0..count).flat_map(of_guest).collect();
        let args: Vec<&str> = ports.iter().map(String::as_str).chain(["--keep=0"]).collect();
        let daemon = Daemon::start(&settings.program, &args, None)?;
        let mut guests = (0..count)
            .map(|it| Guest::start(files, &daemon, it, gates))
            .collect::<Result<Vec<_>>>()?;
        guests.iter_mut().try_for_each(|guest| guest.hear("The guest is ready").map(drop))?;
        Ok(Self { guests, daemon, addresses: 0 })
    }

    pub fn fresh_address(&mut self) -> Mac {
        self.addresses += 1;
        Mac::of_name(&format!("bench{}", self.addresses))
    }

    /// Whether the switch has learned it.
    pub fn knows(&self, mac: Mac) -> Result<bool> {
        Ok(self.daemon.call::<Macs>(&Request::Macs)?.macs.iter().any(|it| it.mac == mac))
    }

    /// Runs `pvio gen` with a new address, and waits until that has come through the gate.
    fn generate(&mut self, guest: usize, gate: &str, args: &str) -> Result<Mac> {
        let (name, mac) = (port_name(guest, gate), self.fresh_address());
        self.guests[guest].say(&format!("pvio gen --json --name {name} --mac {mac} {args}"))?;
        let came = await_some(&format!("a frame from {name}"), || {
            self.guests[guest].qemu.check_alive()?;
            Ok(self.knows(mac)?.then_some(()))
        });
        came.with_context(|| self.guests[guest].last_words())?;
        let port = self.daemon.status()?.ports.into_iter().find(|it| it.name == name);
        let why = port.and_then(|it| it.gate?.why);
        ensure!(why.is_none(), "the {gate} gate is not open: {}", why.unwrap_or_default());
        Ok(mac)
    }

    /// For that long from its first frame. Returns its address.
    pub fn receive(&mut self, guest: usize, gate: &str, time: Duration) -> Result<Mac> {
        self.generate(guest, gate, &format!("rx --seconds {} --timeout 60", time.as_secs_f64()))
    }

    pub fn received(&mut self, guest: usize) -> Result<Received> {
        Ok(serde_json::from_str(&self.guests[guest].hear("{\"")?)?)
    }

    pub fn send(&mut self, guest: usize, gate: &str, to: Mac, size: usize) -> Result<()> {
        self.generate(guest, gate, &format!("tx --dst {to} --size {size}")).map(drop)
    }

    pub fn stop_sending(&mut self, guest: usize) -> Result<()> {
        // Ctrl-C
        self.guests[guest].say("\x03")?;
        self.guests[guest].hear("{\"").map(drop)
    }
}
