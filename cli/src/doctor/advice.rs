// SPDX-License-Identifier: MIT
//! What follows from the facts, for each part of pvio.

use pvio_builder::versions::{KVM_LINUXES, LINUX, XENS, is_in_series};
use serde::Serialize;

use super::host::{Host, Iommu};

#[derive(Serialize)]
pub struct Advice {
    /// Whether this host can use that part, or for IOSUP, would gain by it. `None` is unknown.
    pub applies: Option<bool>,
    /// Whether it is set up.
    pub ready: bool,
    pub why: String,
    pub next: String,
}

fn to_do(why: impl Into<String>, next: impl Into<String>) -> Advice {
    Advice { applies: Some(true), ready: false, why: why.into(), next: next.into() }
}

fn ready(why: impl Into<String>, next: &str) -> Advice {
    Advice { ready: true, ..to_do(why, next) }
}

fn not_here(why: impl Into<String>, lab: &str) -> Advice {
    let why = format!("{} An emulator shows it:", why.into());
    Advice { applies: Some(false), ..to_do(why, format!("pvio lab {lab} --quick")) }
}

pub fn switch(host: &Host) -> Advice {
    let tap = if host.tun { "" } else { " A tap port needs /dev/net/tun: modprobe tun." };
    let xdp = if host.af_xdp { "" } else { " An xdp port needs a kernel with CONFIG_XDP_SOCKETS." };
    ready(format!("It runs here.{tap}{xdp}"), "pvio demo")
}

pub fn labs(host: &Host) -> Advice {
    match host.missing_packages.join(" ").as_str() {
        "" => ready("Their packages are installed.", "pvio lab iosup --quick"),
        missing => to_do("They need more packages.", format!("sudo apt-get install {missing}")),
    }
}

pub fn has_linux_for_gates(host: &Host) -> bool {
    KVM_LINUXES.iter().any(|series| is_in_series(&host.kernel, series))
}

pub fn gates(host: &Host) -> Advice {
    if !host.vtx {
        return not_here(
            "They need Intel VT-x, which this CPU lacks or has switched off.",
            "fastio",
        );
    }
    let has_cr3 = host.cr3_targets.map(|it| it >= 2);
    if !host.ept || [has_cr3, host.vmfunc] == [Some(false); 2] {
        return not_here("They need the VT-x of Haswell or later.", "fastio");
    }
    if let Some(why) = &host.gates_unsafe {
        return not_here(format!("None is offered here: {why}."), "fastio");
    }
    let unknown = match host.vmfunc {
        None => " To see which gates this CPU has: sudo modprobe msr; sudo pvio doctor.",
        Some(_) => "",
    };
    let signing = match host.secure_boot {
        Some(true) => " With Secure Boot, what you build must be signed.",
        _ => "",
    };
    let needed = |what: &str| format!("They need {what}.{unknown}{signing}");
    if host.gate_modules {
        let gate = if host.vmfunc == Some(false) { "cr3" } else { "vmfunc" };
        let why = format!(
            "pvio's KVM modules are loaded.{unknown} A gate opens side channels between guests, so \
             add gate={gate} only for a guest that may learn about the others' traffic."
        );
        ready(why, "sudo pvio switch --port vm:guest")
    } else if !has_linux_for_gates(host) {
        let debians = format!("sudo apt-get install linux-{{image,headers}}-{LINUX}-amd64");
        let next = if host.is_debian_12 { &debians } else { "pvio build linux" };
        to_do(needed(&format!("Linux {}", KVM_LINUXES.join(" or "))), next)
    } else if !host.kernel_headers {
        let install = format!("sudo apt-get install linux-headers-{}", host.kernel);
        to_do(needed("pvio's KVM modules, and those need the kernel's headers"), install)
    } else {
        to_do(needed("pvio's KVM modules"), "pvio build kvm")
    }
}

pub fn iosup(host: &Host) -> Advice {
    let Some(xen) = host.xen.as_ref().filter(|it| it.guest_type == "PV") else {
        return not_here("It would not help: this is no Xen PV domain.", "iosup");
    };
    let gain = match xen.iommu {
        Some(Iommu::Off) => {
            return not_here("It would not help: no IOMMU serves this domain.", "iosup");
        }
        Some(Iommu::Strict) => "It would help: each new page table costs an IOTLB flush.",
        Some(Iommu::Relaxed) => {
            "It would make dom0-iommu=strict free; now devices can reach page tables."
        }
        None => "It helps if Xen has an IOMMU, which `xl info` would tell root.",
    };
    let needed = |what: &str| format!("{gain} It needs {what}.");
    let advice = match (xen.ptcache, xen.safe_pages) {
        _ if !XENS.contains(&xen.version.as_str()) => {
            let why = format!(
                "Our patches are for Xen {}, and this is {}.",
                XENS.join(" and "),
                xen.version
            );
            return not_here(why, "iosup");
        }
        (None, _) => to_do(needed("our Linux, and our Xen"), "pvio build linux"),
        (_, Some(false) | None) => to_do(needed("our Xen, with safe-pages on"), "pvio build xen"),
        _ if xen.iommu == Some(Iommu::Relaxed) => to_do(
            format!("{gain} Add that option to GRUB_CMDLINE_XEN_DEFAULT, and reboot."),
            "sudoedit /etc/default/grub.d/xen.cfg && sudo update-grub",
        ),
        (Some(false), _) => to_do(needed("only to be switched on"), "sudo pvio ptcache on"),
        (Some(true), _) => ready("It is on, and page tables are protected.", "pvio ptcache status"),
    };
    Advice { applies: xen.iommu.map(|_| true), ..advice }
}
