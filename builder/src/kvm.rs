// SPDX-License-Identifier: MIT
//! Builds for a KVM host: its kernel, KVM's modules with and without fastio, and KVM's own tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::files::Files;
use crate::linux::{self, Kernel, kbuild};
use crate::step::{Step, make, output};
use crate::tree::{Tree, Variant};
use crate::versions::LINUX;
use crate::{Cache, files, ours};

/// Where KVM's source is in a Linux tree.
pub const KVM: &str = "arch/x86/kvm";
/// What KVM's modules are built from, beside a kernel's headers.
pub(crate) const PARTS: [&str; 4] = [KVM, "virt/kvm", "arch/x86/lib", "arch/x86/tools"];
/// The files of KVM's modules for an Intel host.
pub const MODULES: [&str; 2] = ["kvm.ko", "kvm-intel.ko"];

/// Turns the gates on, for a kernel whose configuration does not know of them.
pub const OPTION: &str = "CONFIG_KVM_FASTIO=y";

/// From tools/testing/selftests/kvm: those that touch what we hook, and are quick under Bochs.
const SELFTESTS: [&str; 16] = [
    "guest_print_test",
    "kvm_binary_stats_test",
    "x86/cr4_cpuid_sync_test",
    "x86/debug_regs",
    "x86/exit_on_emulation_failure_test",
    "x86/fix_hypercall_test",
    "x86/kvm_pv_test",
    "x86/set_sregs_test",
    "x86/smm_test",
    "x86/state_test",
    "x86/triple_fault_event_test",
    "x86/userspace_io_test",
    "x86/vmx_close_while_nested_test",
    "x86/vmx_dirty_log_test",
    "x86/vmx_set_nested_state_test",
    "x86/xcr0_cpuid_test",
];

fn strip(step: &Step, how: &str, from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    step.run(Command::new("strip").args([how, "-o"]).args([to, from])).map(drop)
}

/// KVM's part of Linux, apart from the rest, as a host's modules are built.
pub fn tree(cache: &Cache, series: &str) -> Result<Tree> {
    let product = format!("kvm-{series}-source");
    linux::tree_of(cache, series)?.part(cache, "KVM", &product, &PARTS, &ours::KVM)
}

/// Patches a tree of `PARTS`, and builds it with a kernel's `kbuild`. Returns the modules.
pub(crate) fn compile(
    tree: &Tree,
    mut kbuild: Command,
    flags: &str,
    step: &Step,
) -> Result<Vec<PathBuf>> {
    tree.switch_to(Variant::Ours, step)?;
    // A kernel's headers have neither the instruction decoder nor its tables.
    let (source, lib) = (tree.root().join(KVM), tree.root().join("arch/x86/lib"));
    let mut awk = Command::new("awk");
    awk.args(["-f", "../tools/gen-insn-attr-x86.awk", "x86-opcode-map.txt"]).current_dir(&lib);
    files::write(&lib.join("inat-tables.c"), output(&mut awk)?.as_bytes())?;

    kbuild.arg(format!("M={}", source.display())).arg(OPTION);
    step.run(kbuild.arg(format!("KCFLAGS=-I{} {flags}", lib.display())).arg("modules"))?;
    let order = files::read_text(&source.join("modules.order"))?;
    Ok(order.lines().map(|it| source.join(it).with_extension("ko")).collect())
}

/// The lab's KVM host kernel, and the builds that need it.
pub struct Builder<'a> {
    cache: &'a Cache,
    series: &'a str,
    linux: Tree,
    objects: PathBuf,
    /// Has `bzImage`, `vmlinux`, `irqbypass.ko`, and the stock `MODULES`.
    pub kernel: PathBuf,
}

impl<'a> Builder<'a> {
    /// Builds the kernel, unless the cache has it.
    pub fn new(cache: &'a Cache, series: &'a str) -> Result<Self> {
        let linux = linux::tree_of(cache, series)?;
        let name = format!("linux-kvm-{series}");
        let kernel = cache.product(&name, (&linux.version, Kernel::Kvm.options()), |dir| {
            let step = cache.step(&name, &format!("building Linux {series} for KVM"))?;
            let objects = linux::compile(&linux, Variant::Stock, Kernel::Kvm, &step)?;
            step.run(kbuild(&linux, &objects).args(["bzImage", "headers"]))?;
            fs::copy(objects.join("arch/x86/boot/bzImage"), dir.join("bzImage"))?;
            fs::copy(objects.join("virt/lib/irqbypass.ko"), dir.join("irqbypass.ko"))?;
            for name in MODULES {
                fs::copy(objects.join(KVM).join(name), dir.join(name))?;
            }
            strip(&step, "-s", &objects.join("vmlinux"), &dir.join("vmlinux"))
        })?;
        Ok(Self { cache, series, objects: linux.dir.join(Kernel::Kvm.name()), linux, kernel })
    }

    fn product(
        &self,
        name: &str,
        doing: &str,
        inputs: impl std::hash::Hash,
        build: impl FnOnce(&Step, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let name = &format!("{name}-{}", self.series);
        self.cache.product(name, (&self.linux.version, Kernel::Kvm.options(), inputs), |dir| {
            let step = self.cache.step(name, doing)?;
            self.linux.switch_to(Variant::Stock, &step)?;
            build(&step, dir)
        })
    }

    /// Has `MODULES` under `release`, and under `test` with guards that can be switched off.
    pub fn modules(&self) -> Result<PathBuf> {
        let tree = tree(self.cache, self.series)?;
        self.product(
            "kvm-modules",
            "building patched KVM",
            tree.inputs(Variant::Ours),
            |step, dir| {
                for (build, option) in
                    [("test", "FASTIO_TEST_BUILD=1"), ("release", "FASTIO_TEST_BUILD=")]
                {
                    let mut make = kbuild(&self.linux, &self.objects);
                    make.arg(option);
                    for module in compile(&tree, make, "-Werror", step)? {
                        let name = module.file_name().unwrap_or_default();
                        strip(step, "-g", &module, &dir.join(build).join(name))?;
                    }
                }
                Ok(())
            },
        )
    }

    /// `name` is the module's file, less its ending.
    pub fn module(&self, name: &str, source: &Files) -> Result<PathBuf> {
        let (product, doing) = (format!("kvm-{name}"), format!("building {name}.ko"));
        let dir = self.product(&product, &doing, source, |step, dir| {
            files::write_all(dir, source)?;
            let mut make = kbuild(&self.linux, &self.objects);
            make.arg(format!("M={}", dir.display())).args(["KCFLAGS=-Werror", "modules"]);
            step.run(&mut make).map(drop)
        })?;
        Ok(dir.join(format!("{name}.ko")))
    }

    /// Builds the selftests that the lab runs, and returns their programs.
    pub fn selftests(&self) -> Result<Vec<PathBuf>> {
        let name = |test: &str| test.rsplit('/').next().unwrap_or(test).to_owned();
        let dir =
            self.product("kvm-selftests", "building KVM's selftests", SELFTESTS, |step, dir| {
                let objects = dir.join("objects");
                // Their directory was renamed after Linux 6.12.
                let x86 = if self.series == LINUX { "x86_64/" } else { "x86/" };
                let tests = SELFTESTS.map(|test| test.replace("x86/", x86));
                fs::create_dir_all(objects.join(x86))?;
                let mut make = make();
                make.arg("-C").arg(self.linux.root().join("tools/testing/selftests/kvm"));
                make.arg(format!("OUTPUT={}", objects.display()));
                make.arg(format!("KHDR_INCLUDES=-isystem {}/usr/include", self.objects.display()));
                make.arg(format!("INSTALL_HDR_PATH={}/usr", self.objects.display()));
                step.run(make.args(tests.iter().map(|test| objects.join(test))))?;
                for test in &tests {
                    strip(step, "-s", &objects.join(test), &dir.join(name(test)))?;
                }
                Ok(fs::remove_dir_all(objects)?)
            })?;
        Ok(SELFTESTS.map(|test| dir.join(name(test))).into())
    }
}
