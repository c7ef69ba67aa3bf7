// SPDX-License-Identifier: MIT
//! A small guest for the switch: Debian's own kernel, busybox, our driver and `pvio`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pvio_builder::{Cache, DebianKernel, files, needs};

use crate::initramfs::Initramfs;
use crate::{guest, sources};

/// In the order in which they load. Any that the kernel has built in is left out.
const MODULES: [&str; 11] = [
    "drivers/virtio/virtio_ring",
    "drivers/virtio/virtio",
    "drivers/virtio/virtio_pci_modern_dev",
    "drivers/virtio/virtio_pci_legacy_dev",
    "drivers/virtio/virtio_pci",
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "net/llc/llc",
    "net/802/stp",
    "net/bridge/bridge",
];

/// For VLANs, tunnels, bonds and a switch inside the guest. These load, in this order, only if the
/// kernel's command line has `modules=all`.
const MORE_MODULES: [&str; 26] = [
    "drivers/net/tun",
    "drivers/net/veth",
    "lib/libcrc32c",
    "net/netfilter/nfnetlink",
    "net/netfilter/nf_tables",
    "net/netfilter/nf_dup_netdev",
    "net/netfilter/nft_fwd_netdev",
    "net/802/mrp",
    "net/802/garp",
    "net/8021q/8021q",
    "net/tls/tls",
    "drivers/net/bonding/bonding",
    "drivers/net/team/team",
    "net/ipv4/udp_tunnel",
    "net/ipv6/ip6_udp_tunnel",
    "drivers/net/vxlan/vxlan",
    "drivers/net/geneve",
    "net/ipv4/ip_tunnel",
    "net/ipv4/tunnel4",
    "net/ipv4/ipip",
    "net/ipv6/sit",
    "net/ipv4/gre",
    "net/ipv4/ip_gre",
    "net/ipv6/tunnel6",
    "net/ipv6/ip6_tunnel",
    "net/ipv6/ip6_gre",
];

/// Writes `vmlinuz`, `initramfs`, `pvio.ko` and `busybox` into `to`. The guest gets `pvio`, and
/// the `programs` too.
pub fn make_guest(cache: &Cache, pvio: &Path, programs: &[PathBuf], to: &Path) -> Result<()> {
    needs::check(&[needs::BUILD])?;
    fs::create_dir_all(to).with_context(|| format!("cannot make {}", to.display()))?;
    let kernel = DebianKernel::get(cache, "cloud-amd64")?;
    let (driver, mut root) = (kernel.driver()?, Initramfs::default());
    let busybox = guest::add_basics(cache, pvio, &mut root)?;
    root.add("init", files::get(&sources::GUEST, "vm/init").to_vec());
    root.copy("pvio.ko", &driver)?;
    for (dir, names) in [("modules", &MODULES[..]), ("modules/more", &MORE_MODULES)] {
        for (order, name) in names.iter().enumerate() {
            let module = kernel.module(name)?;
            if module.exists() {
                root.copy(format!("{dir}/{order:02}.ko"), &module)?;
            }
        }
    }
    for program in programs {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        guest::add_stripped(cache, &format!("bin/{name}"), program, &mut root)?;
    }
    files::write(&to.join("initramfs"), &root.archive()?)?;
    for (name, from) in [("vmlinuz", kernel.image()), ("pvio.ko", driver), ("busybox", busybox)] {
        fs::copy(from, to.join(name))
            .with_context(|| format!("cannot write {name} in {}", to.display()))?;
    }
    Ok(())
}
