// SPDX-License-Identifier: MIT
//! What the manual and `pvio port add` tell people to do.

use std::process::Command;

use crate::guest::*;
use crate::rig::*;

#[test]
fn the_guides_commands_end_with_two_guests_that_ping() {
    std::sync::LazyLock::force(&IMAGE);
    assert_says(&follow("docs/vms.md", "Two guests"), "64 bytes from 192.0.2.2");
}

#[test]
fn a_guest_boots_through_libvirt_with_the_xml_that_port_add_prints() {
    let switch = host("");
    let (daemon, peer) = (&switch.0, tap(&switch, "peer", 2));
    let [vhost, vm] = ["vhost-user:a", "vm:b"].map(|spec| daemon.json(&format!("port add {spec}")));
    let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    // Without KVM, QEMU 7.2 crashes on a vhost-user device that has MSI-X.
    let domain = format!(
        "<domain type='qemu'><name>pvio</name><memory unit='MiB'>256</memory>{backing}\
         <os><type arch='x86_64' machine='pc'>hvm</type><kernel>{image}/vmlinuz</kernel>\
         <initrd>{image}/initramfs</initrd><cmdline>console=ttyS0 pci=nomsi {clock} address=198.18.0.1/24</cmdline></os>\
         <devices>{}{}<serial type='null'/></devices></domain>",
        text(&vhost["libvirt_device"]),
        text(&vm["libvirt_device"]),
        backing = text(&vhost["libvirt_domain"]),
        image = IMAGE.display(),
        clock = *STEADY_CLOCK,
    );
    let root = tempfile::tempdir().unwrap();
    let file = root.path().join("domain.xml");
    std::fs::write(&file, domain).unwrap();
    Process::run(Command::new("virt-xml-validate").arg(&file).arg("domain")).unwrap();

    // libvirt's own QEMU driver, inside virsh, with all its files under one directory.
    std::fs::create_dir(root.path().join("etc")).unwrap();
    let settings = "user = \"root\"\ngroup = \"root\"\nsecurity_driver = \"none\"\nstdio_handler = \"file\"\n\
                    namespaces = []\ncgroup_controllers = []\nremember_owner = 0\ndynamic_ownership = 0\n";
    std::fs::write(root.path().join("etc/qemu.conf"), settings).unwrap();
    let mut virsh = Command::new("unshare");
    // It wants a user that only its daemon's package makes. With no device there, it probes no
    // KVM. Ending the shell ends all in its PID namespace.
    let line = "for file in passwd group; do \
                    { cat /etc/$file; sed -n s/^root:/libvirt-qemu:/p /etc/$file; } >$file; \
                    mount --bind $file /etc/$file; \
                done; \
                [ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm; \
                virsh -c qemu:///embed?root=$PWD create domain.xml && sleep 1000";
    virsh.args(words("--pid --fork --kill-child --mount-proc sh -c")).arg(line).current_dir(&root);
    let virsh = Process::start(&mut virsh).unwrap();
    let answered = || {
        Ok((virsh.output().contains("created") || virsh.errors().contains("\nerror:"))
            .then_some(()))
    };
    let _ = pvio_rig::await_some("the domain", answered);
    assert!(virsh.output().contains("created"), "{}", virsh.errors());
    ping(&peer, 1);
    assert_says(&daemon.port("b").note.unwrap(), "QEMU has it");
}
