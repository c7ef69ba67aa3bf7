// SPDX-License-Identifier: MIT
//! The lab's boots, what each has in its file system, and running one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use pvio_builder::bochs::{self, Bochs};
use pvio_builder::kvm::{Builder, MODULES};
use pvio_builder::step::say;
use pvio_builder::xen::Image;
use pvio_builder::{Cache, files, needs, ours, recent_qemu};

use super::peer::{self, Tally};
use super::wire::{self, Socket};
use super::{Host, bodies, libpvio, stock, x540};
use crate::bochs::{Card, Machine, check_model};
use crate::console::Console;
use crate::initramfs::Initramfs;
use crate::qemu::PROGRAM as QEMU;
use crate::{Iommu, guest, qemu, sources};

const FIRMWARE: [&str; 4] = [
    "/usr/share/seabios/bios-256k.bin",
    "/usr/share/qemu/linuxboot_dma.bin",
    "/usr/share/qemu/pvh.bin",
    "/usr/share/qemu/kvmvapic.bin",
];
/// The same code runs in the tiny guests, which have no C library.
const FOR_TINY_GUESTS: [&str; 2] = ["-fno-pie", "-mno-red-zone"];

/// Its script is `kvm-` and its name, in guest/root/scenarios. The longest come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boot {
    /// Counts for guests that share a NIC, on two CPUs.
    NicSmp,
    /// The same on one.
    Nic,
    /// Gated guests lose their gates and get them back.
    Life,
    /// Debian's own kernel as host and guest, with default settings.
    Stock,
    /// Linux's and DPDK's drivers on our model of an X540.
    X540,
    /// The tiny guests.
    Hostile,
    /// Counts for ring programs and whole jobs.
    Rings,
    /// Counts for sockets, with page-table isolation.
    Sockets,
    /// `pvio bench` with guests.
    Bench,
    /// `pvio lab hardware`.
    Hardware,
    /// KVM's own tests.
    Selftests,
    /// A NIC's faults, under QEMU, which honours the bus-master bit.
    Card,
    /// The same for an igb, with Debian's kernel and an IOMMU.
    Igb,
    /// The same for our model of an X540, under Bochs, and our register trace beside Linux's.
    Ixgbe,
    /// Two gated guests, and a shell on their host.
    Shell,
}

impl Boot {
    /// Those that need nobody at a terminal.
    pub const ALL: [Self; 14] = [
        Self::NicSmp,
        Self::Nic,
        Self::Life,
        Self::Stock,
        Self::X540,
        Self::Hostile,
        Self::Rings,
        Self::Sockets,
        Self::Bench,
        Self::Hardware,
        Self::Selftests,
        Self::Card,
        Self::Igb,
        Self::Ixgbe,
    ];

    /// As on the command line.
    pub fn name(self) -> &'static str {
        [
            "nic-smp",
            "nic",
            "life",
            "stock",
            "x540",
            "hostile",
            "rings",
            "sockets",
            "bench",
            "hardware",
            "selftests",
            "card",
            "igb",
            "ixgbe",
            "shell",
        ][self as usize]
    }

    /// A boot of the tiny guests takes one gate.
    pub(super) fn plans(self, gates: &[&'static str]) -> Vec<Plan> {
        let plan = |gates: &[&'static str], cpus, millions: f64| Plan {
            boot: self,
            gates: gates.into(),
            cpus,
            instructions_a_second: millions * 1e6,
        };
        match self {
            Self::Nic | Self::NicSmp if !gates.contains(&"vmfunc") => Vec::new(),
            Self::NicSmp => vec![plan(gates, 2, 200.0)],
            Self::Hostile => gates.iter().map(|&gate| plan(&[gate], 2, 20.0)).collect(),
            Self::Bench | Self::Hardware => vec![plan(gates, 2, 50.0)],
            Self::X540 | Self::Ixgbe => vec![plan(gates, 1, 50.0)],
            Self::Nic | Self::Rings | Self::Sockets => vec![plan(gates, 1, 400.0)],
            _ => vec![plan(gates, 1, 100.0)],
        }
    }
}

pub struct Plan {
    pub boot: Boot,
    pub gates: Vec<&'static str>,
    pub cpus: usize,
    pub instructions_a_second: f64,
}

impl Plan {
    fn name(&self) -> String {
        match self.boot {
            Boot::Hostile => format!("hostile-{}", self.gates[0]),
            boot => boot.name().into(),
        }
    }
}

/// What came of a plan.
pub struct Run<'a> {
    pub plan: &'a Plan,
    pub console: Console,
    pub wire: Option<Tally>,
}

pub struct Rig<'a> {
    cache: &'a Cache,
    builder: Builder<'a>,
    pvio: &'a Path,
    pub bochs: Bochs,
    cpu: &'a str,
    card: Card,
    bzimage: PathBuf,
    quick: bool,
}

/// Compiles `exercise` or `hostile`, and returns where it is.
pub fn program(cache: &Cache, name: &str) -> Result<PathBuf> {
    let (body, flags) = match name {
        "hostile" => (Vec::new(), &FOR_TINY_GUESTS[..]),
        _ => (sources::body(), &[][..]),
    };
    let source = [files::list(&sources::GUEST, name), ours::headers(), body].concat();
    let flags = [&["-static", "-s", "-Iinclude"], pvio_core::PLAIN_FLAGS, flags].concat();
    guest::compile(cache, name, &source, &flags)
}

fn add_qemu(root: &mut Initramfs) -> Result<()> {
    let qemu = needs::find(QEMU).context("QEMU is not installed")?;
    root.copy_program(&format!("usr/bin/{QEMU}"), &qemu, &qemu)?;
    FIRMWARE.into_iter().try_for_each(|path| root.copy(path, path.as_ref()))
}

/// Gives the machine two cards on one cable.
fn with_cable(
    machine: Machine<'_>,
    run: impl FnOnce(&Machine<'_>) -> Result<Console>,
) -> Result<Console> {
    let ends = [Socket::new()?, Socket::new()?];
    let machine = Machine { wires: &[&ends[0].path, &ends[1].path], ..machine };
    Ok(wire::beside(|| run(&machine), |ended| wire::cable(&ends, ended))?.0)
}

impl<'a> Rig<'a> {
    pub fn build(cache: &'a Cache, pvio: &'a Path, host: &'a Host, quick: bool) -> Result<Self> {
        let Host { cpu, linux, card } = host;
        let bochs = bochs::build(cache)?;
        check_model(&bochs.program, cpu)?;
        let builder = Builder::new(cache, linux)?;
        Ok(Self {
            cache,
            bzimage: builder.kernel.join("bzImage"),
            builder,
            pvio,
            bochs,
            cpu,
            card: *card,
            quick,
        })
    }

    fn add_guests(&self, boot: Boot, root: &mut Initramfs) -> Result<()> {
        let mut inner = guest::scenarios(self.cache, self.pvio)?;
        match boot {
            Boot::Bench | Boot::Hardware => {
                inner.add("init", files::get(&sources::GUEST, "vm/init").to_vec())
            }
            Boot::Life => libpvio::add_netmap(self.cache, self.pvio, &mut inner)?,
            Boot::Shell => {}
            // Unpacking them takes longer than all the rest of a boot.
            _ => inner.remove(&["bin/pvio", "lib", "lib64"]),
        }
        inner.copy("pvio.ko", &self.builder.module("pvio", &ours::driver())?)?;
        let exercise = program(self.cache, "exercise")?;
        inner.copy("bin/exercise", &exercise)?;
        root.copy("bin/exercise", &exercise)?;
        root.add("guest/initramfs", inner.archive()?);
        root.copy("guest/vmlinuz", &self.builder.kernel.join("vmlinux"))?;
        add_qemu(root)
    }

    pub fn root(&self, boot: Boot) -> Result<Initramfs> {
        let (mut root, kernel) = (guest::scenarios(self.cache, self.pvio)?, &self.builder.kernel);
        if boot == Boot::Stock {
            stock::add_to(self.cache, &mut root)?;
            return add_qemu(&mut root).map(|()| root);
        }
        if matches!(boot, Boot::Card | Boot::Igb | Boot::Ixgbe) {
            return stock::add_for_card(self.cache, &mut root).map(|()| root);
        }
        if boot == Boot::X540 {
            return x540::add_drivers(self.cache, &mut root).map(|()| root);
        }
        let patched = self.builder.modules()?;
        root.copy("modules/irqbypass.ko", &kernel.join("irqbypass.ko"))?;
        root.copy("modules/pvio_nic.ko", &self.builder.module("pvio_nic", &ours::nic_module())?)?;
        for (build, dir) in [
            ("stock", kernel),
            ("release", &patched.join("release")),
            ("test", &patched.join("test")),
        ] {
            for name in MODULES {
                root.copy(format!("modules/{build}/{name}"), &dir.join(name))?;
            }
        }
        if matches!(boot, Boot::Hostile | Boot::Selftests) {
            root.copy("bin/hostile", &program(self.cache, "hostile")?)?;
            bodies::all()?.into_iter().for_each(|(path, body)| root.add(path, body));
        } else {
            self.add_guests(boot, &mut root)?;
        }
        if matches!(boot, Boot::Nic | Boot::NicSmp) {
            libpvio::add_host_agent(self.cache, self.pvio, &mut root)?;
        }
        if boot == Boot::Hardware {
            root.copy("guest/hostile", &program(self.cache, "hostile")?)?;
        }
        if matches!(boot, Boot::Bench | Boot::Hardware) {
            // `pvio bench` executes the `pvio-lab` that is beside it.
            let lab = self.pvio.with_file_name("pvio-lab");
            guest::add_stripped(self.cache, "bin/pvio-lab", &lab, &mut root)?;
        }
        if boot == Boot::Selftests {
            let msr = self.builder.module("msr", &files::list(&sources::GUEST, "msr"))?;
            root.copy("modules/msr.ko", &msr)?;
            for test in self.builder.selftests()? {
                let name = test.file_name().unwrap_or_default().to_string_lossy();
                root.copy_program(&format!("selftests/{name}"), &test, &test)?;
            }
        }
        Ok(root)
    }

    pub fn machine<'b>(&'b self, plan: &Plan, root: &'b Initramfs) -> Machine<'b> {
        let name = plan.boot.name().trim_end_matches("-smp");
        let workloads = if self.quick { "quick" } else { "all" };
        let options = if plan.boot == Boot::Stock { "" } else { "mitigations=off" };
        Machine {
            program: &self.bochs.program,
            model: self.cpu,
            cpus: plan.cpus,
            instructions_a_second: plan.instructions_a_second,
            card: match plan.boot {
                Boot::Nic | Boot::NicSmp => self.card,
                Boot::X540 | Boot::Ixgbe => Card::Ixgbe,
                _ => Card::E1000,
            },
            wires: &[],
            kernel: &self.bzimage,
            options: format!(
                "{options} scenario=kvm-{name} workloads={workloads} gates={}",
                plan.gates.join(",")
            ),
            root,
            time_limit: Duration::from_secs(
                60 * if matches!(plan.boot, Boot::Bench | Boot::Hardware) { 45 } else { 15 },
            ),
        }
    }

    /// With two cards on one wire.
    fn run_under_qemu(&self, boot: Boot, machine: Machine<'_>, dir: &Path) -> Result<Console> {
        let card = if boot == Boot::Igb { "igb" } else { "e1000" };
        let (program, file) = (recent_qemu(self.cache)?, stock::kernel(self.cache)?.image());
        let initramfs = dir.with_extension("cpio");
        files::write(&initramfs, &machine.root.archive()?)?;
        // The scenario sends the card astray through /dev/mem.
        let options = format!("{} intel_iommu=on iomem=relaxed", machine.options);
        let linux = (&Image { symbols: file.clone(), file }, options);
        let machine =
            qemu::Machine { iommu: Iommu::Intel, cpus: 1, xen: None, linux, initramfs: &initramfs };
        let mut command = machine.command(&program, dir)?;
        command.args(["-m", "512"]);
        // The virtual functions of neighbouring igbs would overlap.
        for slot in [5, 7] {
            command.args(["-netdev", &format!("hubport,id=n{slot},hubid=0")]);
            command.args(["-device", &format!("{card},addr={slot},netdev=n{slot},romfile=")]);
        }
        qemu::run(command, dir)
    }

    pub fn run<'b>(&self, plan: &'b Plan, root: &Initramfs) -> Result<Run<'b>> {
        say(format_args!("running {}", plan.name()));
        let (machine, dir) =
            (self.machine(plan, root), self.cache.path(format!("runs/kvm-{}", plan.name())));
        let (console, wire) = match plan.boot {
            Boot::Card | Boot::Igb => (self.run_under_qemu(plan.boot, machine, &dir)?, None),
            Boot::Stock => {
                let kernel = &stock::kernel(self.cache)?.image();
                (Machine { kernel, ..machine }.run(&dir)?, None)
            }
            Boot::Nic | Boot::NicSmp | Boot::Life => {
                let socket = Socket::new()?;
                let run = || Machine { wires: &[&socket.path], ..machine }.run(&dir);
                let (console, tally) = wire::beside(run, |ended| peer::talk(&socket, ended))?;
                (console, (plan.boot != Boot::Life).then_some(tally))
            }
            Boot::Bench => (with_cable(machine, |it| it.run(&dir))?, None),
            Boot::X540 | Boot::Ixgbe => {
                let kernel = &stock::kernel(self.cache)?.image();
                let run = match plan.boot {
                    Boot::X540 => x540::run_until_fatal,
                    _ => x540::run_and_compare,
                };
                (with_cable(Machine { kernel, ..machine }, |it| run(it, &dir))?, None)
            }
            _ => (machine.run(&dir)?, None),
        };
        Ok(Run { plan, console, wire })
    }
}
