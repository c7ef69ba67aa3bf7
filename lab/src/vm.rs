// SPDX-License-Identifier: MIT
//! A small guest for the switch: Debian's own kernel, busybox, our driver and `pvio`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pvio_builder::debian::Apt;
use pvio_builder::step::make;
use pvio_builder::{Cache, files, needs, ours};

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

/// Unpacks Debian's kernel for cloud guests, with its headers. Returns the place and the release.
fn debians_kernel(cache: &Cache) -> Result<(PathBuf, String)> {
    let dir = cache.product("debian-kernel", (), |dir| {
        let step = cache.step("debian-kernel", "getting Debian's kernel")?;
        let apt = Apt::update(cache, &step)?;
        let headers = apt.dependency("linux-headers-cloud-amd64", "linux-headers-")?;
        let others = [
            apt.dependency(&headers, "linux-headers-")?,
            apt.dependency(&headers, "linux-kbuild-")?,
            headers.replace("-headers-", "-image-"),
        ];
        others
            .iter()
            .chain([&headers])
            .try_for_each(|package| apt.unpack(package, dir).map(drop))?;
        files::write(&dir.join("release"), headers.trim_start_matches("linux-headers-").as_bytes())
    })?;
    let release = files::read_text(&dir.join("release"))?;
    Ok((dir, release))
}

fn driver(cache: &Cache, kernel: &Path, release: &str) -> Result<PathBuf> {
    let source = ours::driver();
    let dir = cache.product("driver", (release, &source), |dir| {
        let step =
            cache.step("driver", &format!("building the guest's driver for Linux {release}"))?;
        files::write_all(dir, &source)?;
        let headers = |name: &str| kernel.join(format!("usr/src/linux-headers-{name}"));
        // The headers' own Makefile only includes this one, by the path where apt would install it.
        let makefile = headers(&release.replace("cloud-amd64", "common")).join("Makefile");
        let mut make = make();
        make.arg("-C")
            .arg(headers(release))
            .arg("-f")
            .arg(makefile)
            .arg(format!("M={}", dir.display()));
        step.run(make.args(["KCFLAGS=-Werror", "modules"])).map(drop)
    })?;
    Ok(dir.join("pvio.ko"))
}

/// Writes `vmlinuz`, `initramfs`, `pvio.ko` and `busybox` into `to`. The guest gets `pvio`, and
/// the `programs` too.
pub fn make_guest(cache: &Cache, pvio: &Path, programs: &[PathBuf], to: &Path) -> Result<()> {
    needs::check(&[needs::BUILD])?;
    fs::create_dir_all(to).with_context(|| format!("cannot make {}", to.display()))?;
    let (kernel, release) = debians_kernel(cache)?;
    let (driver, mut root) = (driver(cache, &kernel, &release)?, Initramfs::default());
    let busybox = guest::add_basics(cache, pvio, &mut root)?;
    root.add("init", files::get(&sources::GUEST, "vm/init").to_vec());
    root.copy("pvio.ko", &driver)?;
    for (dir, names) in [("modules", &MODULES[..]), ("modules/more", &MORE_MODULES)] {
        for (order, name) in names.iter().enumerate() {
            let module = kernel.join(format!("lib/modules/{release}/kernel/{name}.ko"));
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
    for (name, from) in [
        ("vmlinuz", kernel.join(format!("boot/vmlinuz-{release}"))),
        ("pvio.ko", driver),
        ("busybox", busybox),
    ] {
        fs::copy(from, to.join(name))
            .with_context(|| format!("cannot write {name} in {}", to.display()))?;
    }
    Ok(())
}
