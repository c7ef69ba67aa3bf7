// SPDX-License-Identifier: MIT
//! Traffic between all kinds of port.

use crate::guest::*;
use crate::rig::*;

#[test]
fn every_pair_of_port_kinds_carries_traffic_with_and_without_offloads() {
    let cpus = pvio_rig::allowed_cpus().unwrap();
    let switch = host(&format!("--allow-direct --cpu {},{}", cpus[0], cpus[cpus.len() - 1]));
    let (daemon, near) = &switch;
    let guests = [
        Guest::at(1, &add_port(daemon, "vhost-user:v1", "")),
        Guest::at(2, &add_port(daemon, "vhost-user:v2,offload=off", ",packed=on,mrg_rxbuf=off")),
        Guest::start(
            &[
                add_port(daemon, "vhost-user:v3", ",packed=on,mq=on"),
                vec!["-smp".into(), "2".into()],
            ]
            .concat(),
            "address=198.18.0.3/24",
            true,
        ),
        Guest::at(4, &add_port(daemon, "vm:v4", "")),
        Guest::at(5, &add_port(daemon, "vm:v5,offload=off", "")),
    ]
    .map(Guest::ready);
    guests[3].sh("echo 1 >/sys/module/pvio/parameters/rx_offload; ip link set eth0 down; ip link set eth0 up");
    guests[4].sh("ethtool -K eth0 tx off");
    assert_eq!(daemon.port("v3").queues, 2);
    let nic = |number| {
        let far = Namespace::new().unwrap();
        far.wire_for_xdp(near, &format!("nic{number}"), &format!("198.18.0.{number}/24")).unwrap();
        daemon.run(&format!("port add xdp:nic{number}"));
        far
    };
    let namespaces = [tap(&switch, "t6", 6), tap(&switch, "t7,offload=off", 7), nic(8), nic(9)];
    let ends: Vec<&dyn Shell> =
        guests.iter().map(|it| it as _).chain(namespaces.iter().map(|it| it as _)).collect();

    for (i, &from) in ends.iter().enumerate() {
        let others = || ends.iter().enumerate().filter(|it| it.0 != i);
        let transfers: Vec<_> =
            others().map(|(j, &to)| Transfer::start(from, to, j + 1, Some(1))).collect();
        transfers.into_iter().zip(others()).for_each(|(it, (_, &to))| it.finish(from, to));
    }
    ends.iter().for_each(|&end| assert_no_bad_checksums(end));
    for port in daemon.status().unwrap().ports {
        assert!(
            port.counters
                .drops
                .iter()
                .all(|(why, &frames)| frames == 0 || !why.starts_with("bad") && why != "too_long"),
            "{port:?}"
        );
    }

    // Large frames reach just those ports that take them.
    for (name, number, large) in [
        ("v1", 1, true),
        ("v2", 2, false),
        ("v3", 3, true),
        ("v4", 4, true),
        ("v5", 5, false),
        ("nic8", 8, false),
    ] {
        let before = daemon.port(name).counters;
        Transfer::start(ends[5], ends[number - 1], number, Some(3))
            .finish(ends[5], ends[number - 1]);
        let after = daemon.port(name).counters;
        assert_eq!(
            (after.rx_bytes - before.rx_bytes) / (after.rx_frames - before.rx_frames) > 1514,
            large,
            "{name}"
        );
    }

    // A program asks each end for its address.
    for mode in MODES {
        let mut app = daemon.open("app", mode);
        for number in 1..=ends.len() as u8 {
            let arp = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
            let mac = Mac::of_name("app").0;
            app.send(
                &[
                    &[0xff; 6][..],
                    &mac,
                    &arp,
                    &mac,
                    &[198, 18, 0, 99],
                    &[0; 6],
                    &[198, 18, 0, number],
                ]
                .concat(),
            )
            .unwrap();
            until("its reply", || {
                next_frame(&mut app)
                    .get(20..32)
                    .is_some_and(|it| it[..2] == [0, 2] && it[11] == number)
            });
        }
    }
}

#[test]
fn a_chain_runs_through_a_bridging_guest_on_wired_ports_of_both_kinds() {
    let switch = host("");
    let ends = [tap(&switch, "left", 1), tap(&switch, "right", 2)];
    let ports =
        ["vhost-user:in,peer=left", "vm:out,peer=right"].map(|spec| add_port(&switch.0, spec, ""));
    let bridge = Guest::start(&ports.concat(), "", true).ready();
    assert!(ends[0].run("ping -c 1 -W 0.3 198.18.0.2").is_err());
    bridge.sh("ip link add br type bridge && for i in eth0 eth1; do ip link set $i master br up; done; ip link set br up");
    ping(&ends[0], 2);
    for (from, to) in [(0, 1), (1, 0)] {
        Transfer::start(&ends[from], &ends[to], to + 1, Some(8)).finish(&ends[from], &ends[to]);
        assert_no_bad_checksums(&ends[to]);
    }
    assert_eq!(switch.0.json("macs")["macs"], serde_json::json!([]));

    // Our driver's carrier follows the far end of its wire, and the far end's follows the guest.
    let ours = "/sys/bus/pci/drivers/pvio/*/net/*";
    for (state, carrier) in [("down", 0), ("up", 1)] {
        ends[1].run(&format!("ip link set eth0 {state}")).unwrap();
        bridge.sh(&format!("until grep -q {carrier} {ours}/carrier; do sleep 0.1; done"));
    }
    bridge.sh(&format!("ip link set $(basename {ours}) down"));
    until("no carrier", || ends[1].run("ip link show eth0").unwrap().contains("NO-CARRIER"));
}

#[test]
fn programs_run_unchanged_in_a_guest_and_give_the_rings_back_to_its_interface() {
    let switch = host("");
    let (daemon, peer) = (&switch.0, tap(&switch, "peer", 2));
    let guest = Guest::at(1, &add_port(daemon, "vm:a,mac=02:00:00:00:00:77", "")).ready();
    assert_says(&guest.sh("ip link show eth0"), "02:00:00:00:00:77");

    let mut receiver = daemon.receiver("b", "--count 20000 --timeout 60");
    guest.sh(&format!(
        "pvio gen tx --name a --dst {} --count 20000 --size 1500 --rate 20k",
        Mac::of_name("b")
    ));
    assert_sound(&stop(&mut receiver));

    // One that the switch has not learned from the sender above.
    let mac = Mac::of_name("receiver").to_string();
    guest.sh(&format!(
        "(pvio gen rx --name a --mac {mac} --count 5000 --timeout 60 --json >/tmp/rx &)"
    ));
    until("the program's address", || daemon.run("macs").contains(&mac));
    assert_says(&guest.sh("! pvio gen tx --name a --count 1"), "in use by another program");
    daemon.run(&format!("gen tx --name b --dst {mac} --count 5000"));
    let report: serde_json::Value =
        serde_json::from_str(&guest.sh("until [ -s /tmp/rx ]; do sleep 0.1; done; cat /tmp/rx"))
            .unwrap();
    assert_sound(&report);
    assert_eq!((&report["frames"], &report["lost"]), (&5000.into(), &0.into()));

    let sent = daemon.port("a").counters.tx_frames;
    guest.sh("send a 3000");
    assert!(daemon.port("a").counters.tx_frames >= sent + 3000);
    ping(&peer, 1);
    let counters = guest.sh("ethtool -S eth0");
    assert!(
        ["doorbells", "interrupts", "claims"]
            .iter()
            .all(|it| counters.contains(it) && !counters.contains(&format!("{it}: 0")))
    );
}
