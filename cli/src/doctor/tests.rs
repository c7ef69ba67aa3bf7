// SPDX-License-Identifier: MIT
//! Hosts made of files. The labs run the doctor on emulated VT-x, and under Xen.

use std::fs;

use super::host::{Host, Iommu};
use super::{Report, describe};

type Files<'a> = &'a [(&'a str, &'a str)];

const MDS: &str = "sys/devices/system/cpu/vulnerabilities/mds";
const HASWELL: Files = &[
    (
        "proc/cpuinfo",
        "flags\t: vmx pdpe1gb\nvmx flags\t: ept_x_only ept_ad ept unrestricted_guest\n",
    ),
    ("proc/sys/kernel/osrelease", "6.12.9-amd64\n"),
    (MDS, "Not affected\n"),
];
const DOM0: Files = &[
    ("sys/hypervisor/type", "xen\n"),
    ("sys/hypervisor/guest_type", "PV\n"),
    ("sys/hypervisor/version/major", "4\n"),
    ("sys/hypervisor/version/minor", "17\n"),
    ("sys/hypervisor/properties/features", "000228f0\n"),
];

fn report(base: Files, changes: Files, xl_info: Option<&str>) -> Report {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in base.iter().chain(changes) {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    Report::of(Host::read(root.path(), || xl_info.map(Into::into), vec!["bochs"]))
}

#[test]
fn a_plain_host_is_sent_to_the_demo_and_told_what_it_lacks() {
    let report = report(&[], &[], None);
    assert_eq!([report.gates.applies, report.iosup.applies], [Some(false); 2]);
    let text = describe(&report);
    for part in ["modprobe tun", "CONFIG_XDP_SOCKETS", "apt-get install bochs", "Next: pvio demo"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_host_with_vtx_is_led_to_gates_step_by_step() {
    let next = |changes: Files| report(HASWELL, changes, None).next;
    let old = ("proc/sys/kernel/osrelease", "6.1.0-9-amd64");
    assert_eq!(report(HASWELL, &[old], None).gates.next, "pvio build linux");
    let on_debian = report(HASWELL, &[old, ("etc/debian_version", "12.5")], None);
    assert!(on_debian.gates.next.starts_with("sudo apt-get install linux-"));
    assert_eq!(on_debian.next, "pvio demo");
    assert_eq!(next(&[]), "sudo apt-get install linux-headers-6.12.9-amd64");
    assert_eq!(next(&[("lib/modules/6.12.9-amd64/build/Makefile", "")]), "pvio build kvm");
    assert_eq!(next(&[("dev/pvio-gate", "")]), "sudo pvio switch --port vm:guest");
    assert_eq!(next(&[("proc/cpuinfo", "flags : vmx ept")]), "pvio demo");
}

#[test]
fn a_vulnerability_that_rules_gates_out_is_named() {
    let gates =
        report(HASWELL, &[(MDS, "Mitigation: Clear CPU buffers; SMT disabled")], None).gates;
    assert!(gates.applies == Some(false) && gates.why.contains("CPU has mds"), "{}", gates.why);
}

#[test]
fn secure_boot_and_unread_registers_are_mentioned() {
    let variable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    let report = report(HASWELL, &[(variable, "\x06\0\0\0\x01")], None);
    assert_eq!((report.host.secure_boot, report.host.vmfunc), (Some(true), None));
    assert!(["modprobe msr", "must be signed"].iter().all(|it| report.gates.why.contains(it)));
}

#[test]
fn a_stock_dom0s_iommu_mode_comes_from_xl() {
    for (capabilities, options, mode) in [
        ("pv hvm_directio", "dom0_mem=4G", Iommu::Relaxed),
        ("pv hvm_directio", "dom0-iommu=map-reserved,strict", Iommu::Strict),
        ("pv hvm_directio", "dom0-iommu=strict dom0-iommu=strict=0", Iommu::Relaxed),
        ("pv hvm", "dom0-iommu=strict", Iommu::Off),
    ] {
        let info = format!("virt_caps : {capabilities}\nxen_commandline : {options}\n");
        let report = report(DOM0, &[], Some(&info));
        assert_eq!(report.iosup.applies, Some(mode != Iommu::Off));
        assert_eq!(report.host.xen.unwrap().iommu, Some(mode), "{info}");
    }
    assert_eq!(report(DOM0, &[], None).iosup.applies, None);
}

#[test]
fn iosup_helps_a_guest_only_with_a_device_and_our_xen() {
    let guest = ("sys/hypervisor/properties/features", "000020f0");
    let device = ("sys/bus/pci/devices/0000:00:00.0/class", "");
    let applies = |changes: Files| report(DOM0, changes, None).iosup.applies;
    assert_eq!(applies(&[guest]), Some(false));
    assert_eq!(applies(&[guest, device]), Some(true));
    assert_eq!(applies(&[guest, device, ("sys/hypervisor/version/minor", "19")]), Some(false));
}
