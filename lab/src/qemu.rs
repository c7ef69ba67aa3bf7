// SPDX-License-Identifier: MIT
//! A machine with an IOMMU, under QEMU's software emulation.

use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use pvio_builder::files;
use pvio_builder::step::{cores, output, spawn};
use pvio_builder::xen::Image;
use serde::Serialize;

use crate::console::Console;

pub const PROGRAM: &str = "qemu-system-x86_64";
/// PV guests fault under QEMU's SMAP. Under `-icount`, reading the x2APIC's timer ends QEMU. And its
/// XSAVE and XRSTOR ignore CR0.TS, so where Xen switches the FPU lazily, Linux would save one vCPU's
/// registers as another's.
const CPU_FOR_XEN: &str = "max,smap=off,x2apic=off,xsave=off";
const DISK_SIZE: u64 = 16 << 20;
const TIME_LIMIT: Duration = Duration::from_secs(10 * 60);

/// Which IOMMU the machine has.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Iommu {
    /// Intel's.
    #[serde(rename = "VT-d")]
    Intel,
    /// AMD's.
    #[serde(rename = "AMD-Vi")]
    Amd,
}

pub struct Machine<'a> {
    pub iommu: Iommu,
    pub cpus: usize,
    /// With its options. Without it, Linux runs alone.
    pub xen: Option<(&'a Image, String)>,
    pub linux: (&'a Image, String),
    pub initramfs: &'a Path,
}

impl Machine<'_> {
    /// The command of that QEMU, to be run in `dir`. It lacks only a serial port.
    pub fn command(&self, program: &Path, dir: &Path) -> Result<Command> {
        // Short names, because QEMU splits the list of modules at commas and spaces.
        files::fresh_dir(dir)?;
        std::os::unix::fs::symlink(&self.linux.0.file, dir.join("vmlinux"))?;
        std::os::unix::fs::symlink(self.initramfs, dir.join("initramfs"))?;

        let mut qemu = Command::new(program);
        qemu.current_dir(dir);
        // Xen crashes on AMD-Vi with less memory.
        qemu.args(["-machine", "q35", "-m", "2048"]);
        qemu.args(["-cpu", if self.xen.is_some() { CPU_FOR_XEN } else { "max,smap=off" }]);
        qemu.args("-nodefaults -nic none -display none -no-reboot".split(' '));
        qemu.args(["-accel", "tcg", "-smp", &self.cpus.to_string()]);
        let (iommu, for_xen) = match self.iommu {
            Iommu::Intel => ("intel-iommu,intremap=on", ""),
            // QEMU 10's loses remapped interrupts, and with `pt` it translates nothing.
            Iommu::Amd => ("amd-iommu,intremap=off,pt=off", "iommu=no-intremap"),
        };
        qemu.args(["-device", iommu]);
        qemu.args(["-device", "edu,addr=04.0,dma_mask=0xffffffffffffffff"]);

        // Level 5 shows warnings.
        let linux = format!("loglevel=5 panic=-1 {}", self.linux.1);
        if let Some((xen, options)) = &self.xen {
            let console = "console=com1 loglvl=all guest_loglvl=all serial_tx_buffer=256k";
            qemu.arg("-kernel").arg(&xen.file).arg("-append");
            // Xen would scrub free memory whenever dom0 is idle, in the middle of what we count.
            qemu.arg(format!("{console} bootscrub=0 dom0_mem=512M,max:512M {for_xen} {options}"));
            qemu.args(["-initrd", &format!("vmlinux console=hvc0 {linux},initramfs")]);
        } else {
            qemu.args(["-kernel", "vmlinux", "-initrd", "initramfs"]);
            qemu.args(["-append", &format!("console=ttyS0 {linux}")]);
        }
        Ok(qemu)
    }
}

/// Gives a machine two NICs on one wire.
pub fn add_nics(qemu: &mut Command) {
    for name in ["a", "b"] {
        qemu.args(["-netdev", &format!("hubport,id={name},hubid=0")]);
        qemu.args(["-device", &format!("e1000,netdev={name},romfile=")]);
    }
}

/// Gives it two disks. They answer in real time, so that no two runs are quite alike.
pub fn add_disks(qemu: &mut Command, dir: &Path) -> Result<()> {
    for name in ["disk0", "disk1"] {
        File::create(dir.join(name))?.set_len(DISK_SIZE)?;
        qemu.args(["-drive", &format!("file={name},id={name},format=raw,if=none,cache=unsafe")]);
        qemu.args(["-device", &format!("nvme,drive={name},serial={name}")]);
    }
    Ok(())
}

fn await_exit(mut child: Child, console: &Path) -> Result<ExitStatus> {
    let start = Instant::now();
    while start.elapsed() < TIME_LIMIT {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        thread::sleep(Duration::from_millis(100));
    }
    let _ = (child.kill(), child.wait());
    bail!("the guest hung; see {}", console.display())
}

/// Runs a machine's command until the guest powers off. Its files stay in `dir`.
pub fn run(mut qemu: Command, dir: &Path) -> Result<Console> {
    let (log, console) = (File::create(dir.join("qemu.log"))?, dir.join("console"));
    qemu.args(["-serial", "file:console"])
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log);
    let status = await_exit(spawn(&mut qemu)?, &console)?;
    let said = files::read_text(&dir.join("qemu.log"))?;
    ensure!(status.success(), "QEMU failed ({status}): {}", said.trim());
    Console::read(&console)
}

/// Does the jobs, one on each core, and keeps their order.
pub fn in_parallel<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    let (next, done) = (Mutex::new(jobs.iter().enumerate()), Mutex::new(Vec::new()));
    let take = || next.lock().ok()?.next();
    thread::scope(|scope| {
        // Each emulator may use 2 GiB.
        for _ in 0..cores().min(4) {
            scope.spawn(|| {
                while let Some((index, job)) = take() {
                    let result = work(job);
                    done.lock().map(|mut done| done.push((index, result))).ok();
                }
            });
        }
    });
    let mut done = done.into_inner().unwrap_or_default();
    done.sort_by_key(|it| it.0);
    done.into_iter().map(|it| it.1).collect()
}

pub fn version(program: &Path) -> Result<String> {
    let said = output(Command::new(program).arg("--version"))?;
    Ok(said.split_whitespace().nth(3).context("QEMU gave no version")?.to_owned())
}
