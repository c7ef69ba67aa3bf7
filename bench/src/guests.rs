// SPDX-License-Identifier: MIT
//! Two guests under KVM that run `pvio gen`: served, and behind each gate.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pvio_core::GateHost;
use serde_json::Value;

use crate::Settings;
use crate::rig::{Daemon, Process, await_some};

/// Each guest has a port for each. A guest has one gate open at a time, since its interfaces are down.
pub const GATES: [&str; 3] = ["off", "vmfunc", "cr3"];
const RECEIVER: &str = "02:00:00:00:00:99";

struct Guest {
    qemu: Process,
    /// How much of its console has been dealt with.
    read: usize,
}

impl Guest {
    fn start(files: &Path, daemon: &Daemon, name: &str) -> Result<Self> {
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(
            "-accel kvm -cpu host,pmu=off -m 256 -nodefaults -display none -serial stdio"
                .split(' '),
        );
        qemu.arg("-kernel").arg(files.join("vmlinuz")).arg("-initrd").arg(files.join("initramfs"));
        qemu.args(["-append", "console=ttyS0 quiet no5lvl panic=-1", "-no-reboot"]);
        for gate in GATES {
            let socket = daemon.dir().join(format!("{name}-{gate}.sock"));
            qemu.arg("-chardev").arg(format!("socket,id={gate},path={}", socket.display()));
            qemu.arg("-device").arg(format!("ivshmem-doorbell,chardev={gate},vectors=1"));
        }
        Ok(Self { qemu: Process::start(&mut qemu)?, read: 0 })
    }

    fn say(&mut self, line: &str) -> Result<()> {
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
    }
}

pub struct Guests {
    /// The sender and the receiver.
    guests: [Guest; 2],
    daemon: Daemon,
}

impl Guests {
    pub fn start(settings: &Settings, files: &Path) -> Result<Self> {
        let device = GateHost::DEVICE;
        ensure!(Path::new(device).exists(), "this host has no {device}; load pvio's KVM modules");
        let ports = ["tx", "rx"]
            .map(|name| GATES.map(|gate| format!("--port=vm:{name}-{gate},gate={gate}")));
        let args: Vec<&str> =
            ports.iter().flatten().map(String::as_str).chain(["--keep=0"]).collect();
        let daemon = Daemon::start(&settings.program, &args, None)?;
        let mut guests = [Guest::start(files, &daemon, "tx")?, Guest::start(files, &daemon, "rx")?];
        guests.iter_mut().try_for_each(|guest| guest.hear("The guest is ready").map(drop))?;
        Ok(Self { guests, daemon })
    }

    /// One run, in Mpps that the receiver has checked.
    pub fn throughput(&mut self, settings: &Settings, gate: &str, size: usize) -> Result<f64> {
        let ([sender, receiver], seconds) = (&mut self.guests, settings.time.as_secs_f64());
        receiver.say(&format!(
            "pvio gen rx --json --name rx-{gate} --mac {RECEIVER} --seconds {seconds}"
        ))?;
        self.daemon.await_address(&format!("rx-{gate}"))?;
        let port =
            self.daemon.status()?.ports.into_iter().find(|it| it.name == format!("rx-{gate}"));
        let why = port.and_then(|it| it.gate?.why);
        ensure!(why.is_none(), "the {gate} gate is not open: {}", why.unwrap_or_default());
        sender
            .say(&format!("pvio gen tx --json --name tx-{gate} --dst {RECEIVER} --size {size}"))?;
        let report: Value = serde_json::from_str(&receiver.hear("{\"")?)?;
        // Ctrl-C
        sender.say("\x03")?;
        sender.hear("{\"")?;
        ensure!(report["corrupt"] == 0, "a guest received corrupt frames: {report}");
        report["mpps"].as_f64().context("the receiver gave no rate")
    }
}
