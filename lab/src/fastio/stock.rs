// SPDX-License-Identifier: MIT
//! The files of the boots that run Debian's own kernel.

use anyhow::Result;
use pvio_builder::versions::LINUX;
use pvio_builder::{Cache, DebianKernel};

use crate::initramfs::Initramfs;

const FOR_HOST: [&str; 3] = ["virt/lib/irqbypass", "drivers/net/tun", "drivers/crypto/ccp/ccp"];
const FOR_GUEST: [&str; 3] = ["virt/lib/irqbypass", "arch/x86/kvm/kvm", "arch/x86/kvm/kvm-intel"];
const FOR_CARD: [&str; 9] = [
    "virt/lib/irqbypass",
    "drivers/net/tun",
    "net/llc/llc",
    "net/802/stp",
    "net/bridge/bridge",
    "drivers/dca/dca",
    "drivers/i2c/algos/i2c-algo-bit",
    "drivers/net/ethernet/intel/e1000/e1000",
    "drivers/net/ethernet/intel/igb/igb",
];
const FOR_X540: [&str; 8] = [
    "drivers/dca/dca",
    "drivers/net/mdio",
    "drivers/net/phy/libphy",
    "drivers/net/phy/mdio_devres",
    "net/xfrm/xfrm_algo",
    "drivers/net/ethernet/intel/ixgbe/ixgbe",
    "drivers/uio/uio",
    "drivers/uio/uio_pci_generic",
];

pub fn kernel(cache: &Cache) -> Result<DebianKernel<'_>> {
    DebianKernel::get(cache, &format!("{LINUX}-amd64"))
}

fn add_modules(kernel: &DebianKernel<'_>, names: &[&str], to: &mut Initramfs) -> Result<()> {
    names.iter().try_for_each(|name| {
        let file = name.rsplit('/').next().unwrap_or(name);
        to.copy(format!("modules/{file}.ko"), &kernel.module(name)?)
    })
}

pub fn add_for_card(cache: &Cache, root: &mut Initramfs) -> Result<()> {
    let kernel = kernel(cache)?;
    add_modules(&kernel, &FOR_CARD, root)?;
    add_for_x540(cache, root)?;
    root.copy("modules/pvio_nic.ko", &kernel.kvm_modules()?.join("pvio_nic.ko"))
}

pub fn add_for_x540(cache: &Cache, root: &mut Initramfs) -> Result<()> {
    add_modules(&kernel(cache)?, &FOR_X540, root)
}

/// `root` has only the scenarios so far.
pub fn add_to(cache: &Cache, root: &mut Initramfs) -> Result<()> {
    let (kernel, mut guest) = (kernel(cache)?, root.clone());
    guest.remove(&["bin/pvio", "lib", "lib64"]);
    guest.copy("pvio.ko", &kernel.driver()?)?;
    add_modules(&kernel, &FOR_GUEST, &mut guest)?;
    add_modules(&kernel, &FOR_HOST, root)?;
    let ours = kernel.kvm_modules()?;
    for name in ["kvm.ko", "kvm-intel.ko", "kvm-amd.ko"] {
        root.copy(format!("modules/release/{name}"), &ours.join(name))?;
    }
    root.add("guest/initramfs", guest.archive()?);
    root.copy("guest/vmlinuz", &kernel.image())
}
