// SPDX-License-Identifier: MIT
//! The files of the boot in which host and guest both run Debian's own kernel.

use anyhow::Result;
use pvio_builder::versions::LINUX;
use pvio_builder::{Cache, DebianKernel};

use crate::initramfs::Initramfs;

const FOR_HOST: [&str; 3] = ["virt/lib/irqbypass", "drivers/net/tun", "drivers/crypto/ccp/ccp"];
const FOR_GUEST: [&str; 3] = ["virt/lib/irqbypass", "arch/x86/kvm/kvm", "arch/x86/kvm/kvm-intel"];

pub fn kernel(cache: &Cache) -> Result<DebianKernel<'_>> {
    DebianKernel::get(cache, &format!("{LINUX}-amd64"))
}

/// `root` has only the scenarios so far.
pub fn add_to(cache: &Cache, root: &mut Initramfs) -> Result<()> {
    let (kernel, mut guest) = (kernel(cache)?, root.clone());
    guest.remove(&["bin/pvio", "lib", "lib64"]);
    guest.copy("pvio.ko", &kernel.driver()?)?;
    for (to, names) in [(&mut guest, FOR_GUEST), (root, FOR_HOST)] {
        for name in names {
            let file = name.rsplit('/').next().unwrap_or(name);
            to.copy(format!("modules/{file}.ko"), &kernel.module(name)?)?;
        }
    }
    let ours = kernel.kvm_modules()?;
    for name in ["kvm.ko", "kvm-intel.ko", "kvm-amd.ko"] {
        root.copy(format!("modules/release/{name}"), &ours.join(name))?;
    }
    root.add("guest/initramfs", guest.archive()?);
    root.copy("guest/vmlinuz", &kernel.image())
}
