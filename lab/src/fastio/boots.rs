// SPDX-License-Identifier: MIT
//! The lab's boots, and what each has in its file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::bodies;
use crate::bochs::Machine;
use crate::initramfs::Initramfs;
use crate::kvm::{Builder, MODULES};
use crate::{Cache, files, guest};

const QEMU: &str = "qemu-system-x86_64";
const FIRMWARE: [&str; 3] =
    ["/usr/share/seabios/bios-256k.bin", "/usr/share/qemu/pvh.bin", "/usr/share/qemu/kvmvapic.bin"];
/// The same code runs in the tiny guests, which have no vector registers and no C library.
const FOR_TINY_GUESTS: [&str; 5] = [
    "-fno-pie",
    "-mgeneral-regs-only",
    "-mno-red-zone",
    "-fno-stack-protector",
    "-fno-tree-loop-distribute-patterns",
];

/// Its script is `kvm-` and its name, in guest/root/scenarios. The longest come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boot {
    /// Gated guests lose their gates and get them back.
    Life,
    /// The tiny guests.
    Hostile,
    /// Counts for ring programs and whole jobs.
    Rings,
    /// Counts for sockets, with page-table isolation.
    Sockets,
    /// KVM's own tests.
    Selftests,
    /// Two gated guests, and a shell on their host.
    Shell,
}

impl Boot {
    /// Those that need nobody at a terminal.
    pub const ALL: [Self; 5] =
        [Self::Life, Self::Hostile, Self::Rings, Self::Sockets, Self::Selftests];

    /// As on the command line.
    pub fn name(self) -> &'static str {
        ["life", "hostile", "rings", "sockets", "selftests", "shell"][self as usize]
    }
}

pub struct Rig<'a> {
    cache: &'a Cache,
    builder: Builder<'a>,
    pvio: &'a Path,
    bzimage: PathBuf,
}

impl<'a> Rig<'a> {
    pub fn build(cache: &'a Cache, pvio: &'a Path) -> Result<Self> {
        let builder = Builder::new(cache)?;
        Ok(Self { cache, bzimage: builder.kernel.join("bzImage"), builder, pvio })
    }

    fn program(&self, name: &str, flags: &[&str], root: &mut Initramfs) -> Result<()> {
        let source = [files::list(&files::GUEST, name), files::headers()].concat();
        let flags = [&["-static", "-s", "-Iinclude"], flags].concat();
        root.copy(format!("bin/{name}"), &guest::compile(self.cache, name, &source, &flags)?)
    }

    fn add_guests(&self, root: &mut Initramfs) -> Result<()> {
        let mut inner = guest::scenarios(self.cache, self.pvio)?;
        inner.copy("pvio.ko", &self.builder.driver()?)?;
        self.program("exercise", &[], &mut inner)?;
        root.add("guest/initramfs", inner.archive()?);
        root.copy("guest/vmlinux", &self.builder.kernel.join("vmlinux"))?;
        let path = std::env::var_os("PATH").unwrap_or_default();
        let qemu = std::env::split_paths(&path).map(|dir| dir.join(QEMU)).find(|it| it.exists());
        let qemu = qemu.context("QEMU is not installed")?;
        root.copy_program(&format!("bin/{QEMU}"), &qemu, &qemu)?;
        FIRMWARE.map(Path::new).into_iter().try_for_each(|from| {
            root.copy(Path::new("bios").join(from.file_name().unwrap_or_default()), from)
        })
    }

    pub fn root(&self, boot: Boot) -> Result<Initramfs> {
        let (mut root, kernel) = (guest::scenarios(self.cache, self.pvio)?, &self.builder.kernel);
        let ours = self.builder.modules()?;
        root.copy("modules/irqbypass.ko", &kernel.join("irqbypass.ko"))?;
        for (build, dir) in
            [("stock", kernel), ("release", &ours.join("release")), ("test", &ours.join("test"))]
        {
            for name in MODULES {
                root.copy(format!("modules/{build}/{name}"), &dir.join(name))?;
            }
        }
        if matches!(boot, Boot::Hostile | Boot::Selftests) {
            self.program("hostile", &FOR_TINY_GUESTS, &mut root)?;
            bodies::add_to(&mut root)?;
        } else {
            self.add_guests(&mut root)?;
        }
        if boot == Boot::Selftests {
            for test in self.builder.selftests()? {
                let name = test.file_name().unwrap_or_default().to_string_lossy();
                root.copy_program(&format!("selftests/{name}"), &test, &test)?;
            }
        }
        Ok(root)
    }

    pub fn machine<'b>(&'b self, boot: Boot, root: &'b Initramfs, quick: bool) -> Machine<'b> {
        Machine {
            // The counts are of one CPU's time.
            cpus: if boot == Boot::Hostile { 2 } else { 1 },
            kernel: &self.bzimage,
            options: format!(
                "scenario=kvm-{} workloads={}",
                boot.name(),
                if quick { "quick" } else { "all" }
            ),
            root,
        }
    }
}
