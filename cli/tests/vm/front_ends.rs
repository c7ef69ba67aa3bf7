// SPDX-License-Identifier: MIT
//! `vhost-user` ports under both QEMUs: memory, features, and crashes of the daemon.

use serde_json::json;

use crate::guest::*;
use crate::rig::*;

fn arguments(line: &str) -> Vec<String> {
    words(line).into_iter().map(str::to_owned).collect()
}

/// With twelve DIMMs, an NVDIMM on a disk, and two pairs of queues, for which QEMU repeats requests.
fn memory_is_plugged_and_unplugged_under_traffic(qemu: Qemu) {
    let switch = host("");
    let (daemon, peer) = (&switch.0, tap(&switch, "peer", 2));
    let nvdimm = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut args = qemu.add_port(daemon, "vhost-user:a", ",mq=on");
    args.extend(arguments("-m 256,slots=16,maxmem=4G -machine nvdimm=on"));
    for n in 0..12 {
        args.extend(arguments(&format!(
            "-object memory-backend-memfd,id=m{n},size=2M,share=on -device pc-dimm,memdev=m{n}"
        )));
    }
    args.extend(arguments(&format!(
        "-object memory-backend-file,id=nv,size=2M,share=on,mem-path={} -device nvdimm,memdev=nv",
        nvdimm.path().display()
    )));
    let kernel = "address=198.18.0.1/24 memhp_default_state=online_movable";
    let guest = qemu.start(0, &args, kernel, true).ready();
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    let regions = || maps().matches("memory-backend").count();
    let memory = || guest.sh("grep MemTotal /proc/meminfo");
    ping(&guest, 2);
    let (regions_before, memory_before) = (regions(), memory());
    assert!(regions_before > 12 && !maps().contains(nvdimm.path().to_str().unwrap()));

    guest.sh("touch /tmp/go");
    let transfer = Transfer::start(&guest, &peer, 2, None);
    daemon.await_frames("a", 20);
    let backend =
        json!({"qom-type": "memory-backend-memfd", "id": "hot", "size": 128 << 20, "share": true});
    guest.qmp("object-add", backend);
    let dimm = json!({"driver": "pc-dimm", "id": "dimm", "memdev": "hot", "addr": 5u64 << 30});
    guest.qmp("device_add", dimm);
    until("the guest to use it", || memory() != memory_before);
    assert_eq!(regions(), regions_before + 1);
    Transfer::start(&peer, &guest, 1, Some(2)).finish(&peer, &guest);
    // A guest keeps a DIMM for as long as a frame lies in it.
    until("the guest to give it up", || {
        guest.try_qmp("device_del", json!({"id": "dimm"}));
        memory() == memory_before && regions() == regions_before
    });
    daemon.await_frames("a", 20);
    guest.sh("rm /tmp/go");
    transfer.finish(&guest, &peer);
    assert_eq!(daemon.process.errors().matches("port a is up").count(), 1);
    assert!(!daemon.process.errors().contains("port a:"), "{}", daemon.process.errors());
}

/// One guest has three devices: with the printed arguments and `host_mtu`, on a port without
/// offloads, and with no control queue.
fn the_mtu_holds_and_xdp_stalls_no_tcp(qemu: Qemu) {
    let switch = host("");
    let (daemon, peer) = (&switch.0, tap(&switch, "peer", 2));
    let uncontrolled = ",ctrl_vq=off,ctrl_rx=off,ctrl_rx_extra=off,ctrl_vlan=off,ctrl_mac_addr=off,guest_announce=off";
    let args = [
        qemu.add_port(daemon, "vhost-user:a", ",host_mtu=1500"),
        qemu.add_port(daemon, "vhost-user:b,offload=off", ""),
        qemu.add_port(daemon, "vhost-user:c", uncontrolled),
    ];
    let guest = qemu.at(1, &args.concat()).ready();
    ping(&guest, 2);

    let to_guest = format!("gen tx --name big --dst {} --count 5", Mac::of_name("a"));
    daemon.run(&format!("{to_guest} --size 8000"));
    daemon.run(&format!("{to_guest} --size 1514"));
    until("the drops", || daemon.port("a").counters.drops["too_long"] == 5);

    for (interface, xdp) in [("eth0", "refused"), ("eth1", "attached"), ("eth2", "refused")] {
        guest.sh(&format!(
            "for i in eth0 eth1 eth2; do ip address flush dev $i; done; \
             ip address add 198.18.0.1/24 dev {interface} && ip link set {interface} up"
        ));
        peer.run("ip neighbour flush dev eth0").unwrap();
        guest.sh(&format!("(xdp_pass {interface} 2>/tmp/{interface} &)"));
        let said = guest
            .sh(&format!("until [ -s /tmp/{0} ]; do sleep 0.1; done; cat /tmp/{0}", interface));
        ping(&guest, 2);
        Transfer::start(&peer, &guest, 1, Some(2)).finish(&peer, &guest);
        assert_says(&said, xdp);
    }
}

/// The guests fill their transmit rings while the daemon is away, and QEMU discards from them.
fn crashes_repeat_no_frame_and_need_no_reset(qemu: Qemu) {
    let (mut daemon, namespace) = host("");
    let devices = [("a", ""), ("b", ",packed=on,indirect_desc=off")];
    let guests = [0, 1]
        .map(|i| {
            let (name, device) = devices[i];
            qemu.at(i + 1, &qemu.add_port(&daemon, &format!("vhost-user:{name}"), device))
        })
        .map(Guest::ready);
    ping(&guests[0], 2);
    let transfers = [0, 1].map(|i| {
        // ping ends when a full ring makes its send fail.
        let flood = format!("ping -w 2 -i 0.003 -s 1400 198.18.0.{} 2>&1", 2 - i);
        guests[i].sh(&format!(
            "touch /tmp/go; ((while [ -e /tmp/go ]; do {flood}; done; echo ended) >/tmp/ping &)"
        ));
        Transfer::start(&guests[i], &guests[1 - i], 2 - i, None)
    });
    for _ in 0..5 {
        ["a", "b"].iter().for_each(|name| daemon.await_frames(name, 300));
        daemon.process.signal(Signal::SIGKILL).unwrap();
        daemon.start_again(&[], Some(&namespace)).unwrap();
    }
    for (i, guest) in guests.iter().enumerate() {
        ping(guest, 2 - i);
        guest.sh("rm /tmp/go; until grep -q ended /tmp/ping; do sleep 0.1; done");
        guest.sh("grep -q 'bytes from' /tmp/ping && ! grep DUP /tmp/ping");
    }
    for (i, transfer) in transfers.into_iter().enumerate() {
        transfer.finish(&guests[i], &guests[1 - i]);
        assert_no_bad_checksums(&guests[i]);
    }
    assert!(!daemon.process.errors().contains("disabled"), "{}", daemon.process.errors());
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn on_the_hosts_qemu() {
                super::$test(super::Qemu::Hosts);
            }

            #[test]
            fn on_qemu_10() {
                super::$test(super::Qemu::Backported);
            }
        }
    )*};
}

on_both!(
    memory_is_plugged_and_unplugged_under_traffic,
    the_mtu_holds_and_xdp_stalls_no_tcp,
    crashes_repeat_no_frame_and_need_no_reset
);
