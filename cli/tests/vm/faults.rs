// SPDX-License-Identifier: MIT
//! Restarts, reboots and mistakes.

use serde_json::json;

use std::os::unix::fs::PermissionsExt;

use crate::guest::*;
use crate::ivshmem::{Ivshmem, ring};
use crate::rig::*;

#[test]
fn guests_of_both_kinds_carry_a_transfer_through_restarts_of_the_daemon() {
    let (mut daemon, namespace) = host("");
    let ports = [("vhost-user:a", ""), ("vhost-user:b,listen=off", ",packed=on"), ("vm:c", "")];
    let guests = [0, 1, 2]
        .map(|i| Guest::at(i + 1, &add_port(&daemon, ports[i].0, ports[i].1)))
        .map(Guest::ready);
    let transfers = [0, 1, 2].map(|i| {
        guests[i].sh("touch /tmp/go");
        Transfer::start(&guests[i], &guests[(i + 1) % 3], (i + 1) % 3 + 1, None)
    });
    // Once direct clients have had the switch's state, a daemon that allows none makes it anew.
    for (signal, args) in
        [(Signal::SIGKILL, ""), (Signal::SIGUSR2, "--allow-direct"), (Signal::SIGKILL, "")]
    {
        ["a", "b", "c"].iter().for_each(|name| daemon.await_frames(name, 100));
        daemon.process.signal(signal).unwrap();
        daemon.start_again(&words(args), Some(&namespace)).unwrap();
    }
    ["a", "b", "c"].iter().for_each(|name| daemon.await_frames(name, 100));
    guests.iter().for_each(|guest| drop(guest.sh("rm /tmp/go")));
    for (i, transfer) in transfers.into_iter().enumerate() {
        transfer.finish(&guests[i], &guests[(i + 1) % 3]);
    }
}

#[test]
fn an_unloaded_driver_a_reboot_and_a_killed_qemu_under_traffic_leak_nothing() {
    let switch = host("");
    let (daemon, peer) = (&switch.0, tap(&switch, "peer", 9));
    let ports = [("vhost-user:a", "virtio_net", "/modules/07.ko"), ("vm:b", "pvio", "/pvio.ko")];
    let args = ports.map(|it| add_port(daemon, it.0, ""));
    let _flood = daemon.start(
        "gen tx --name flood --dst ff:ff:ff:ff:ff:ff --size 1000 --rate 1000 --seconds 1000",
    );
    daemon.await_address("flood").unwrap();
    let before = holdings(daemon.process.pid());
    let link_is = |name: &str, link| until("the link", || daemon.port(name).link == link);

    let mut guests = [0, 1].map(|i| Guest::at(i + 1, &args[i])).map(Guest::ready);
    for (i, (guest, (_, module, file))) in guests.iter().zip(ports).enumerate() {
        let name = ["a", "b"][i];
        for _ in 0..3 {
            ping(guest, 9);
            guest.sh(&format!("rmmod {module}"));
            link_is(name, Link::Down);
            guest.sh(&format!(
                "insmod {file} && ip address add 198.18.0.{}/24 dev eth0 && ip link set eth0 up",
                i + 1
            ));
        }
        ping(guest, 9);
        guest.qmp("system_reset", json!({}));
    }
    for (i, guest) in guests.iter_mut().enumerate() {
        guest.await_boot(2);
        ping(guest, 9);
        ping(&peer, i + 1);
        guest.process.signal(Signal::SIGKILL).unwrap();
        link_is(["a", "b"][i], Link::Down);
    }
    until("all to be given back", || holdings(daemon.process.pid()) <= before);
    until("their addresses to go", || daemon.json("macs")["macs"].as_array().unwrap().len() <= 2);
    assert!(
        !std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid()))
            .unwrap()
            .contains("memory-backend")
    );
}

#[test]
fn memory_that_is_not_shared_is_named_in_the_log_and_the_status() {
    let (daemon, _namespace) = host("");
    let guest =
        Guest::start(&add_port(&daemon, "vhost-user:a", ""), "address=198.18.0.1/24", false)
            .ready();
    guest.sh("! ping -c 1 -W 1 198.18.0.2");
    until("the log", || daemon.process.errors().contains("share=on"));
    assert_says(&daemon.run("status"), "share=on");
}

#[test]
fn idle_guests_do_not_wake_the_switch_and_a_flood_of_doorbells_disables_only_its_port() {
    let (daemon, _namespace) = host("");
    let guests = [(1, "vhost-user:a"), (2, "vm:b")]
        .map(|(i, spec)| Guest::at(i, &add_port(&daemon, spec, "")))
        .map(Guest::ready);
    ping(&guests[0], 2);
    await_stillness(daemon.process.pid(), || _ = guests[0].sh("sleep 1"));

    // A guest in an emulator cannot ring fast enough, so we stand in for its QEMU.
    daemon.run("port add vm:bad");
    let bad = Ivshmem::connect(&daemon, "bad").unwrap();
    until("the flood to be noticed", || {
        (0..20_000).for_each(|_| ring(&bad.doorbell));
        daemon.process.errors().contains("port bad: it is disabled, because its guest floods")
    });
    ping(&guests[1], 1);
}

#[test]
fn an_unprivileged_qemu_reaches_its_own_port_and_its_own_vlan_alone() {
    let switch = host("--port vm:private");
    let daemon = &switch.0;
    std::fs::set_permissions(daemon.dir(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let start = |host: usize, args: &[String]| {
        Guest::start_as(NOBODY, args, &format!("address=198.18.0.{host}/24"), true)
    };
    let ports = ["vhost-user:a", "vm:b"]
        .map(|port| add_port(daemon, &format!("{port},owner={NOBODY},vlan=10"), ""));
    let guests = [start(1, &ports[0]), start(2, &ports[1])].map(Guest::ready);
    let (_same, _other) = (tap(&switch, "t3,vlan=10", 3), tap(&switch, "t4,vlan=20", 4));
    for guest in &guests {
        [1, 2, 3].into_iter().for_each(|host| ping(guest, host));
        guest.sh("! ping -c 1 -W 1 198.18.0.4");
    }
    assert_eq!(daemon.port("t4").counters.rx_frames, 0);
    // The only slab that it has is its own.
    assert_eq!(guests.each_ref().map(|it| holdings(it.process.pid()).1), [0, 1]);

    for socket in ["private.sock", "switch.ctl", "keeper.ctl"] {
        let args: Vec<_> = ports[1].iter().map(|it| it.replace("b.sock", socket)).collect();
        let mut intruder = start(5, &args);
        assert!(!intruder.process.wait().unwrap().success());
        assert_says(&intruder.said(), "Permission denied");
    }
}
