// SPDX-License-Identifier: MIT
//! A machine with VT-x, under Bochs.

use std::fmt;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use pvio_builder::files;
use pvio_builder::step::{output, spawn_ending_by};

use crate::console::Console;
use crate::initramfs::Initramfs;

/// Bochs's CPUID gives threads that do not add up, Linux finds its AMX state wrong, and its MWAIT can
/// miss an interrupt. The test of the entropy source takes ten seconds.
const OPTIONS: &str = "console=ttyS0,115200 loglevel=5 clearcpuid=ht,amx_tile idle=halt \
                       initcall_blacklist=jent_mod_init rcupdate.rcu_expedited=1";
/// The CPU from which the lab's counts come.
pub const HASWELL: &str = "corei7_haswell_4770";

/// A kind of NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Card {
    /// Bochs's own 82540EM.
    E1000,
    /// Our model of an X540.
    #[default]
    Ixgbe,
}

impl Card {
    /// As on the command line, which is the name of Linux's driver.
    pub const fn name(self) -> &'static str {
        match self {
            Self::E1000 => "e1000",
            Self::Ixgbe => "ixgbe",
        }
    }
}

/// The message with which Bochs, or one of its devices, ended the machine.
#[derive(Debug)]
pub struct Panic(pub String);

impl fmt::Display for Panic {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "Bochs panicked: {}", self.0)
    }
}

impl std::error::Error for Panic {}

impl Panic {
    /// Bochs logs a power-off as a panic too, and ends with the same status after both.
    fn in_log(log: &str) -> Option<Self> {
        let message = log.lines().find_map(|line| line.split_once(">>PANIC<< "))?.1;
        (!message.contains("soft power off")).then(|| Self(message.into()))
    }
}

pub struct Machine<'a> {
    pub program: &'a Path,
    pub model: &'a str,
    pub cpus: usize,
    /// Its clock counts instructions. With more, timers disturb counts less, and sleeping takes longer.
    pub instructions_a_second: f64,
    pub card: Card,
    /// For each card, the socket of its wire's far end.
    pub wires: &'a [&'a Path],
    pub kernel: &'a Path,
    pub options: String,
    pub root: &'a Initramfs,
    pub time_limit: Duration,
}

/// Bochs ignores the signals that ask it to end.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Machine<'_> {
    /// Bochs boots only from a disk.
    fn make_disk(&self, dir: &Path) -> Result<()> {
        let disk = dir.join("disk");
        // Linux's first guess at the TSC's rate can be far off. KVM keeps it, and guests' timers then stop.
        let boot = format!(
            "DEFAULT linux\nLABEL linux\nKERNEL kernel\nAPPEND initrd=root {OPTIONS} tsc_early_khz={:.0} {}\n",
            self.instructions_a_second / 1e3,
            self.options
        );
        files::write(&disk.join("isolinux.cfg"), boot.as_bytes())?;
        files::write(&disk.join("root"), &self.root.archive()?)?;
        for (name, from) in [
            ("kernel", self.kernel),
            ("isolinux.bin", "/usr/lib/ISOLINUX/isolinux.bin".as_ref()),
            ("ldlinux.c32", "/usr/lib/syslinux/modules/bios/ldlinux.c32".as_ref()),
        ] {
            files::write(&disk.join(name), &files::read(from)?)?;
        }
        let options = "-as mkisofs -o disk.iso -b isolinux.bin -no-emul-boot -boot-load-size 4";
        let mut xorriso = Command::new("xorriso");
        output(
            xorriso.args(options.split(' ')).args(["-boot-info-table", "disk"]).current_dir(dir),
        )?;
        Ok(fs::remove_dir_all(disk)?)
    }

    /// `serial` is the rest of Bochs's line for the serial port. Its files stay in `dir`.
    pub fn start(&self, dir: &Path, serial: &str) -> Result<Running> {
        files::fresh_dir(dir)?;
        self.make_disk(dir)?;
        let mut nics = String::new();
        for (n, wire) in self.wires.iter().enumerate() {
            // A socket's path must be short.
            std::os::unix::fs::symlink(wire, dir.join(format!("wire{n}")))?;
            let device = match self.card {
                Card::E1000 => format!("e1000: card={n}, enabled=1,"),
                Card::Ixgbe => "x540:".into(),
            };
            nics += &format!("{device} mac=52:54:00:12:34:5{n}, ethmod=wire, ethdev=wire{n}\n");
        }
        let settings = format!(
            "{}cpu: model={}, count=1:{}:1, ips={}, \
             reset_on_triple_fault=0, ignore_bad_msrs=1\ncom1: enabled=1, {serial}\n{}",
            include_str!("../bochsrc"),
            self.model,
            self.cpus,
            self.instructions_a_second,
            nics
        );
        files::write(&dir.join("bochsrc"), settings.as_bytes())?;
        let log = File::create(dir.join("bochs.log"))?;
        let mut bochs = Command::new(self.program);
        bochs.args(["-q", "-f", "bochsrc"]).current_dir(dir);
        bochs.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        spawn_ending_by(Signal::SIGKILL, &mut bochs).map(Running)
    }

    /// Runs it until it powers off. The error is a [`Panic`] if Bochs ends it.
    pub fn run(&self, dir: &Path) -> Result<Console> {
        let (console, start) = (dir.join("console"), Instant::now());
        let mut bochs = self.start(dir, "mode=file, dev=console")?;
        let has_panicked = || Console::read(&console).is_ok_and(|it| it.has("end Kernel panic"));
        while bochs.0.try_wait()?.is_none() && !has_panicked() {
            ensure!(
                start.elapsed() < self.time_limit,
                "the machine hung; see {}",
                console.display()
            );
            thread::sleep(Duration::from_millis(500));
        }
        fs::remove_file(dir.join("disk.iso"))?;
        let log = dir.join("bochs.log");
        if let Some(panic) = Panic::in_log(&files::read_text(&log)?) {
            return Err(panic).with_context(|| format!("see {}", console.display()));
        }
        Console::read(&console).with_context(|| format!("see {}", log.display()))
    }
}

/// Fails unless Bochs has a CPU of that name.
pub fn check_model(program: &Path, model: &str) -> Result<()> {
    let said = Command::new(program).args(["--help", "cpu"]).stdin(Stdio::null()).output()?;
    let said = String::from_utf8_lossy(&said.stderr);
    let is_name = |line: &&str| !line.is_empty() && !line.contains([' ', '=']);
    let models = Vec::from_iter(said.lines().filter(is_name));
    ensure!(
        models.contains(&model),
        "Bochs has no CPU {model:?}; give --cpu one of {}",
        models.join(", ")
    );
    Ok(())
}
