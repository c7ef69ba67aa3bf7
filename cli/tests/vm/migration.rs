// SPDX-License-Identifier: MIT
//! Live migration between two switches:
//!
//! ```text
//!        host 0                                             host 1
//! peer - pvio switch - tap:uplink - bridge - VXLAN - bridge - tap:uplink - pvio switch
//!            guest  ------------------ migrates ------------------------>  guest
//! ```

use serde_json::json;

use crate::guest::*;
use crate::rig::*;

/// As in docs/vms.md.
fn two_hosts() -> [(Daemon, Namespace); 2] {
    let hosts = [(); 2].map(|()| host("--port tap:uplink"));
    hosts[0]
        .1
        .run(&format!(
            "ip link add wire mtu 1600 type veth peer name wire mtu 1600 netns {}",
            hosts[1].1.path()
        ))
        .unwrap();
    for (n, (_, host)) in hosts.iter().enumerate() {
        for line in [
            "sysctl -qw net.ipv6.conf.all.disable_ipv6=1 net.ipv6.conf.default.disable_ipv6=1",
            &format!("ip address add 192.0.2.{}/24 dev wire", n + 1),
            "ip link set wire up",
            "ip link add span up type bridge mcast_snooping 0",
            &format!(
                "ip link add vx0 up mtu 1500 master span type vxlan id 42 remote 192.0.2.{} dstport 4789",
                2 - n
            ),
            "ip link set uplink up master span",
        ] {
            host.run(line).unwrap();
        }
    }
    hosts
}

fn migrate(qemu: Qemu, from: &Guest, args: &[String]) -> Guest {
    let dir = tempfile::tempdir().unwrap();
    let uri = format!("unix:{}/migration", dir.path().display());
    let to = qemu.at(1, &[args, &["-incoming".into(), uri.clone()]].concat());
    to.qmp("query-status", json!({}));
    until("its socket", || dir.path().join("migration").exists());
    // Slowly at first, so that frames arrive in pages that have been copied already.
    from.qmp("migrate-set-parameters", json!({"max-bandwidth": 60 << 20, "downtime-limit": 300}));
    from.qmp("migrate", json!({"uri": uri}));
    until("the migration", || {
        let status = from.qmp("query-migrate", json!({}))["status"].take();
        assert_ne!(status, "failed", "{}", to.said());
        status == "completed"
    });
    until("the guest to run", || to.qmp("query-status", json!({}))["running"] == true);
    to
}

fn there_and_back(qemu: Qemu, spec: &str, device: &str) {
    let hosts = two_hosts();
    let args = hosts.each_ref().map(|host| qemu.add_port(&host.0, spec, device));
    let peer = tap(&hosts[0], "peer", 2);
    peer.run("sysctl -qw net.ipv6.conf.all.disable_ipv6=1").unwrap();
    let other = Guest::at(3, &add_port(&hosts[0].0, "vhost-user:other", "")).ready();
    let guest = qemu.at(1, &args[0]).ready();

    // A transfer each way.
    [&guest, &other].iter().for_each(|it| drop(it.sh("touch /tmp/go")));
    let (inward, outward) =
        (Transfer::start(&other, &guest, 1, None), Transfer::start(&guest, &other, 3, None));
    hosts[0].0.await_frames("g", 200);
    // The first QEMU stays, as it does until somebody ends it. It must not hold the address.
    let (left, guest) = (&guest, migrate(qemu, &guest, &args[1]));
    hosts[1].0.await_frames("g", 200);
    [&guest, &other].iter().for_each(|it| drop(it.sh("rm /tmp/go")));
    inward.finish(&other, &guest);
    outward.finish(&guest, &other);
    drop(other);
    left.qmp("quit", json!({}));
    until("its port to be free", || hosts[0].0.port("g").pid.is_none());

    // Host 0 now has the guest's address on its uplink, and nothing here makes the guest speak.
    let mac = guest.sh("cat /sys/class/net/eth0/address");
    peer.run(&format!("ip neighbour replace 198.18.0.1 lladdr {} dev eth0", mac.trim())).unwrap();
    ping(&peer, 1);
    guest.sh("ip address flush dev eth0");
    let guest = migrate(qemu, &guest, &args[0]);
    let owner = |daemon: &Daemon| {
        daemon
            .run("macs")
            .lines()
            .find(|it| it.contains(mac.trim()))
            .map(|it| words(it)[2].to_owned())
    };
    until("the silent guest to be found", || owner(&hosts[0].0).as_deref() == Some("g"));
    guest.sh("ip address add 198.18.0.1/24 dev eth0");
    ping(&peer, 1);
}

#[test]
fn a_virtio_guest_migrates_with_tcp_running_and_is_found_when_silent() {
    there_and_back(Qemu::Hosts, "vhost-user:g,allow=02:00:00:00:00:77", ",guest_announce=off");
}

#[test]
fn so_does_one_with_packed_rings() {
    there_and_back(Qemu::Hosts, "vhost-user:g", ",guest_announce=off,packed=on");
}

#[test]
fn so_does_one_with_packed_rings_on_qemu_10() {
    there_and_back(Qemu::Backported, "vhost-user:g", ",guest_announce=off,packed=on");
}

#[test]
fn so_does_one_with_our_driver() {
    there_and_back(Qemu::Hosts, "vm:g,allow=02:00:00:00:00:77", "");
}
