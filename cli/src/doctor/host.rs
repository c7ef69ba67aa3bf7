// SPDX-License-Identifier: MIT
//! Facts about a host. They are only read: opening `/dev/kvm` or `/dev/net/tun`, or making a
//! socket, could load a module.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Serialize, Serializer};

/// Intel's SDM, volume 3, appendix A.
const MSR_VMX_MISC: u64 = 0x485;
const MSR_VMX_PROCBASED_CTLS2: u64 = 0x48b;
const MAY_ENABLE_VMFUNC: u64 = 1 << (32 + 13);

/// What both gates need beside VT-x, as /proc/cpuinfo names it. Haswell has all of it.
const GATE_FLAGS: [&str; 5] = ["ept", "ept_x_only", "ept_ad", "unrestricted_guest", "pdpe1gb"];

const SECURE_BOOT: &str =
    "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
const XENFEAT_DOM0: u32 = 1 << 11;

/// `None` is what could not be found out.
#[derive(Serialize)]
pub struct Host {
    pub kernel: String,
    #[serde(skip)]
    pub is_debian_12: bool,
    pub secure_boot: Option<bool>,
    pub vtx: bool,
    /// With all the features that a gate needs.
    pub ept: bool,
    pub cr3_targets: Option<u64>,
    pub vmfunc: Option<bool>,
    /// Whether pvio's KVM is loaded.
    pub gate_modules: bool,
    /// Why this CPU's vulnerabilities rule gates out.
    pub gates_unsafe: Option<String>,
    pub kernel_headers: bool,
    pub xen: Option<Xen>,
    pub tun: bool,
    pub af_xdp: bool,
    pub missing_packages: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct Xen {
    pub version: String,
    /// PV, PVH or HVM.
    pub guest_type: String,
    pub dom0: bool,
    pub iommu: Option<Iommu>,
    /// Only a kernel with the cache can tell.
    pub safe_pages: Option<bool>,
    /// Whether the cache is on, if the kernel has one.
    pub ptcache: Option<bool>,
}

/// What keeps this domain's devices from its page tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Iommu {
    Strict,
    /// Nothing does. Without `xl`, a missing IOMMU looks like this too.
    Relaxed,
    /// Xen uses no IOMMU, or this guest has no device.
    Off,
}

impl Iommu {
    pub fn name(self) -> &'static str {
        ["strict", "relaxed", "off"][self as usize]
    }

    fn of_dom0(xl_info: &str) -> Option<Self> {
        if !field(xl_info, "virt_caps")?.contains("directio") {
            return Some(Self::Off);
        }
        let options = field(xl_info, "xen_commandline")?.split_whitespace();
        let values =
            options.filter_map(|it| it.strip_prefix("dom0-iommu=")).flat_map(|it| it.split(','));
        let is_strict = |value: &str| match value.split_once('=').unwrap_or((value, "1")) {
            ("strict", value) => Some(["1", "yes", "on", "true", "enable"].contains(&value)),
            ("no-strict", _) => Some(false),
            _ => None,
        };
        let last = values.filter_map(is_strict).next_back();
        Some(if last == Some(true) { Self::Strict } else { Self::Relaxed })
    }
}

impl Serialize for Iommu {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

/// The value in the first line that reads `name : value`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    Some(fields.find(|it| it.0.trim() == name)?.1.trim())
}

fn text(root: &Path, path: &str) -> Option<String> {
    Some(fs::read_to_string(root.join(path)).ok()?.trim().to_owned())
}

/// It takes root, and the `msr` module.
fn msr(root: &Path, number: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    File::open(root.join("dev/cpu/0/msr")).ok()?.read_exact_at(&mut bytes, number).ok()?;
    Some(u64::from_le_bytes(bytes))
}

fn secure_boot(root: &Path) -> Option<bool> {
    match fs::read(root.join(SECURE_BOOT)) {
        // Four bytes of attributes come first.
        Ok(variable) => Some(*variable.get(4)? == 1),
        Err(_) if !root.join("sys/firmware/efi").exists() => Some(false),
        Err(_) => None,
    }
}

impl Xen {
    fn read(root: &Path, xl_info: impl FnOnce() -> Option<String>) -> Option<Self> {
        let of_xen = |name: &str| text(root, &format!("sys/hypervisor/{name}")).unwrap_or_default();
        let of_cache =
            |name| Some(text(root, &format!("sys/kernel/mm/xen_ptcache/{name}"))? == "1");
        if of_xen("type") != "xen" {
            return None;
        }
        // The lowest word is printed last.
        let features = of_xen("properties/features");
        let features = features.get(features.len().saturating_sub(8)..).unwrap_or_default();
        let dom0 = u32::from_str_radix(features, 16).is_ok_and(|it| it & XENFEAT_DOM0 != 0);
        let safe_pages = of_cache("xen/available");
        let iommu = match of_cache("xen/enforced").filter(|_| safe_pages == Some(true)) {
            Some(true) => Some(Iommu::Strict),
            enforced if dom0 => {
                xl_info().and_then(|it| Iommu::of_dom0(&it)).or(enforced.map(|_| Iommu::Relaxed))
            }
            _ => {
                let devices = fs::read_dir(root.join("sys/bus/pci/devices"));
                Some(if devices.is_ok_and(|it| it.count() > 0) {
                    Iommu::Strict
                } else {
                    Iommu::Off
                })
            }
        };
        Some(Self {
            version: format!("{}.{}", of_xen("version/major"), of_xen("version/minor")),
            guest_type: of_xen("guest_type"),
            dom0,
            iommu,
            safe_pages,
            ptcache: of_cache("enabled"),
        })
    }
}

impl Host {
    /// `xl_info` is asked only in dom0.
    pub fn read(
        root: &Path,
        xl_info: impl FnOnce() -> Option<String>,
        missing_packages: Vec<&'static str>,
    ) -> Self {
        let cpuinfo = text(root, "proc/cpuinfo").unwrap_or_default();
        let flags = ["flags", "vmx flags"].map(|name| field(&cpuinfo, name).unwrap_or_default());
        let has = |flag: &&str| flags.iter().any(|it| it.split(' ').any(|it| it == *flag));
        let vtx = has(&"vmx");
        let capability = |number| if vtx { msr(root, number) } else { Some(0) };
        let kernel = text(root, "proc/sys/kernel/osrelease").unwrap_or_default();
        let protocols = text(root, "proc/net/protocols").unwrap_or_default();
        Self {
            is_debian_12: text(root, "etc/debian_version").is_some_and(|it| it.starts_with("12.")),
            secure_boot: secure_boot(root),
            vtx,
            ept: vtx && GATE_FLAGS.iter().all(has),
            cr3_targets: capability(MSR_VMX_MISC).map(|it| it >> 16 & 0x1ff),
            vmfunc: capability(MSR_VMX_PROCBASED_CTLS2).map(|it| it & MAY_ENABLE_VMFUNC != 0),
            gate_modules: root.join(pvio_core::GateHost::DEVICE.trim_start_matches('/')).exists(),
            gates_unsafe: vtx.then(|| pvio_switch::why_gates_are_unsafe(root)).flatten(),
            kernel_headers: root.join(format!("lib/modules/{kernel}/build")).exists(),
            xen: Xen::read(root, xl_info),
            tun: root.join("dev/net/tun").exists(),
            af_xdp: protocols.lines().any(|it| it.starts_with("XDP ")),
            kernel,
            missing_packages,
        }
    }
}
