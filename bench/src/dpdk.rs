// SPDX-License-Identifier: MIT
//! DPDK's testpmd, driven at its prompt. Between runs it is stopped and uses no CPU, so that
//! runs can be short and close to ours.

use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pvio_rig::{Process, await_some};
use tempfile::TempDir;

use crate::Settings;

/// Each peer runs with each of these, and is credited with its best.
pub const BURSTS: [u32; 3] = [32, 64, 128];
const WARM_UP: Duration = Duration::from_millis(100);

/// Fails, with what to install, unless a program is there.
pub fn require(program: &str, package: &str) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|dir| dir.join(program).exists());
    ensure!(found, "{program} is missing; install Debian's {package}, or run `make bench`");
    Ok(())
}

/// A running testpmd.
pub struct Testpmd {
    process: Process,
    asked: usize,
}

impl Testpmd {
    /// No huge pages, and both of its threads on one CPU.
    pub fn start(
        dir: &Path,
        name: &str,
        cpu: usize,
        devices: &[String],
        args: &[&str],
    ) -> Result<Self> {
        require("dpdk-testpmd", "dpdk-dev")?;
        let mut command = Command::new("stdbuf");
        command.env("RUNTIME_DIRECTORY", dir).args([
            "-oL",
            "dpdk-testpmd",
            "--lcores",
            &format!("0@{cpu},1@{cpu}"),
        ]);
        command.args([
            "--no-huge",
            "-m",
            "512",
            // memif's zero-copy mode asks for this, although it holds anyway with no huge pages.
            "--single-file-segments",
            "--no-pci",
            "--no-telemetry",
            "--file-prefix",
            name,
        ]);
        command.args(devices.iter().flat_map(|device| ["--vdev", device]));
        command
            .args(["--", "-i", "--total-num-mbufs", "16384", "--rxd", "1024", "--txd", "1024"])
            .args(args);
        let mut testpmd = Self { process: Process::start(&mut command)?, asked: 0 };
        testpmd.tell("")?;
        Ok(testpmd)
    }

    /// Runs commands, and returns what they printed.
    pub fn tell(&mut self, commands: &str) -> Result<String> {
        // It has no way to say that it is done, so we add a command whose output we know.
        const DONE: &str = "packet forwarding - ports=";
        let from = self.process.output().len();
        writeln!(
            self.process.child.stdin.as_ref().context("testpmd's input")?,
            "{commands}\nshow config fwd"
        )?;
        self.asked += 1 + commands.matches("start").count();
        await_some("testpmd", || {
            self.process.check_alive()?;
            let output = self.process.output();
            Ok((output.matches(DONE).count() >= self.asked).then(|| output[from..].to_owned()))
        })
    }

    /// Whether all its ports have their links up.
    pub fn has_links(&mut self) -> Result<bool> {
        Ok(!self.tell("show port info all")?.contains("Link status: down"))
    }

    /// Waits until they have.
    pub fn await_links(&mut self) -> Result<()> {
        await_some("testpmd's links", || Ok(self.has_links()?.then_some(())))
    }

    /// What its ports receive together over the next `time`, in Mpps.
    pub fn rate(&mut self, time: Duration) -> Result<f64> {
        sleep(WARM_UP);
        self.tell("show port stats all")?;
        sleep(time);
        let stats = self.tell("show port stats all")?;
        let rates = stats
            .split("Rx-pps:")
            .skip(1)
            .filter_map(|rest| rest.split_whitespace().next()?.parse::<f64>().ok());
        let total: f64 = rates.sum();
        ensure!(total > 0.0, "testpmd received nothing");
        Ok(total / 1e6)
    }
}

/// Two testpmd processes joined by memif, each on its own CPU.
pub(crate) struct Memif {
    sender: Testpmd,
    receiver: Testpmd,
    _dir: TempDir,
}

impl Memif {
    pub fn start(settings: &Settings) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let device = |role| {
            [format!(
                "net_memif0,role={role},socket={}/memif,socket-abstract=no",
                dir.path().display()
            )]
        };
        let receiver = Testpmd::start(dir.path(), "rx", settings.cpus[1], &device("server"), &[])?;
        let mut sender =
            Testpmd::start(dir.path(), "tx", settings.cpus[0], &device("client"), &[])?;
        sender.await_links()?;
        Ok(Self { sender, receiver, _dir: dir })
    }

    fn run(&mut self, settings: &Settings, receiver: &str, sender: &str) -> Result<f64> {
        self.receiver.tell(receiver)?;
        self.sender.tell(sender)?;
        let rate = self.receiver.rate(settings.time);
        self.sender.tell("stop")?;
        self.receiver.tell("stop")?;
        rate
    }

    /// One run, in Mpps.
    pub fn throughput(&mut self, settings: &Settings, size: usize, burst: u32) -> Result<f64> {
        let receiver = format!("set fwd rxonly\nset burst {burst}\nstart");
        self.run(
            settings,
            &receiver,
            &format!("set fwd txonly\nset txpkts {size}\nset burst {burst}\nstart"),
        )
    }

    /// The mean time, in microseconds, in which one frame that both ends send back goes round.
    pub fn round_trip(&mut self, settings: &Settings) -> Result<f64> {
        let echo = "set fwd io\nset txpkts 60\nset burst 1\nstart";
        Ok(1.0 / self.run(settings, echo, &format!("{echo} tx_first 1"))?)
    }
}
