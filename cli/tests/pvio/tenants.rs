// SPDX-License-Identifier: MIT
//! Rules on a running switch. The body's own tests have each rule's details.

use std::path::Path;
use std::time::Instant;

use crate::front_end::{FrontEnd, MERGEABLE, connect};
use crate::rig::*;

pub fn tagged(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}

#[test]
fn a_virtio_guest_gets_its_vlan_with_no_tag_and_sends_from_its_address_alone() {
    let daemon = switch(&format!(
        "--port vhost-user:guest,vlan=10,allow={} --port app:up,trunk=10,20 --port app:other,vlan=20",
        Mac::of_name("guest")
    ));
    let mut guest = FrontEnd::new(connect(&daemon, "guest"), MERGEABLE, 1);
    guest.make_room(0, 32, 1);
    let [mut up, mut other] = ["up", "other"].map(|name| daemon.open(name, Mode::Served));
    for len in [60, 1514, 9000] {
        let (ours, theirs) =
            (frame("guest", Mac::BROADCAST, len), frame("up", Mac::BROADCAST, len));
        for sent in [&frame("up", Mac::BROADCAST, len), &tagged(&ours, 20), &ours] {
            guest.send(0, sent, usize::MAX, false);
        }
        assert_eq!(next_frame(&mut up), tagged(&ours, 10));
        let for_other = frame("up", Mac::BROADCAST, len + 1);
        up.send(&tagged(&for_other, 20)).unwrap();
        up.send(&tagged(&theirs, 10)).unwrap();
        assert_eq!((guest.receive(0), next_frame(&mut other)), (theirs, for_other));
    }
    let drops = daemon.port("guest").counters.drops;
    assert_eq!([drops["not_allowed"], drops["wrong_vlan"]], [3, 3]);
    assert_says(&daemon.run("status"), "trunk=10+20");
}

#[test]
fn tcp_with_offloads_crosses_a_trunk_and_no_other_vlan_hears_it() {
    if !has_root() {
        return;
    }
    let [near, far, ends @ ..] = [(); 5].map(|()| Namespace::new().unwrap());
    far.wire_for_xdp(&near, "nic", "198.18.1.1/24").unwrap();
    let start = |args, at| Daemon::start(Path::new(PVIO), &words(args), Some(at)).unwrap();
    let _switches = [
        start("--port xdp:nic,trunk=10-20 --port tap:t0,vlan=10", &near),
        start("--port xdp:eth0,trunk=all --port tap:t1,vlan=10 --port tap:t2,vlan=20", &far),
    ];
    for (n, (end, from)) in ends.iter().zip([&near, &far, &far]).enumerate() {
        end.adopt(from, &format!("t{n}"), &format!("198.18.0.{}/24", n + 1)).unwrap();
    }
    let server = Process::start(ends[1].command("iperf3").args(["-s", "--forceflush"])).unwrap();
    until("iperf3", || server.output().contains("listening"));
    ends[0].run("iperf3 -c 198.18.0.2 -n 20M").unwrap();
    let counts = ends[1].run("grep ^Tcp: /proc/net/snmp").unwrap();
    assert!(counts.trim_end().ends_with(" 0"), "bad checksums: {counts}");
    assert!(ends[0].run("ping -c 1 -W 0.2 198.18.0.3").is_err());
    assert_says(&ends[2].run("grep eth0 /proc/net/dev").unwrap(), "eth0:       0       0");
}

#[test]
fn a_guest_is_given_an_address_that_its_port_allows() {
    let (daemon, allowed) = (switch(""), "52:54:00:12:34:56");
    let said = daemon.run(&format!("port add vhost-user:web,allow={allowed}"));
    assert_says(&said, &format!("mac={allowed}"));
    assert!(!said.contains(&Mac::of_name("web").to_string()), "{said}");
    let other = format!("port add vm:db,mac=02:00:00:00:00:01,allow={allowed}");
    let said = refusal(std::process::Command::new(PVIO).args(words(&other)), 2);
    assert_says(&said, "add 02:00:00:00:00:01 to allow");
}

#[test]
fn a_rate_limit_is_refilled_and_never_passed() {
    let start = Instant::now();
    let daemon = switch("--port app:a,rate=10k --port app:b");
    let _receiver = daemon.receiver("b", "");
    let mut sender = daemon.start("gen tx --json --name a --rate 200k");
    // Five bursts.
    daemon.await_frames("b", 5000);
    let sent = stop(&mut sender)["frames"].as_u64().unwrap();
    let passed = sent - daemon.port("a").counters.drops["over_rate"];
    assert!(passed as f64 <= 10e3 * (start.elapsed().as_secs_f64() + 0.1) + 1.0, "{passed}");
    assert!(passed < sent);
}

#[test]
fn a_cap_on_addresses_is_shown_and_outlasts_a_crash() {
    let args = "--port app:a,max-addresses=3";
    let mut daemon = switch(args);
    let mut a = daemon.open("a", Mode::Served);
    for round in 0..2 {
        (0..10).for_each(|n| a.send(&frame(&format!("{round}{n}"), Mac::BROADCAST, 60)).unwrap());
        await_event(&mut a, Events::SENT);
        assert_eq!(daemon.json("macs")["macs"].as_array().unwrap().len(), 3);
        assert_says(&daemon.run("status"), "its cap");
        daemon.process.signal(Signal::SIGKILL).unwrap();
        daemon.start_again(&words(args), None).unwrap();
    }
}

#[test]
fn rules_are_refused_with_direct_mode_and_with_zero_copy_receive() {
    let daemon = switch("--allow-direct --port app:a,vlan=5");
    daemon.refuses("gen tx --name a --mode direct --count 1", "cannot hold in direct mode");
    daemon.refuses("port add nic:00:1f.7,zero-copy=exposed", "the rules of port a cannot hold");
    let both = "switch --check --port nic:00:1f.7,zero-copy=exposed --port vm:b,rate=5";
    daemon.refuses(both, "the rules of port b cannot hold");
}

#[test]
fn real_hosts_work_with_their_listed_addresses_and_cannot_use_a_neighbours() {
    if !has_root() {
        return;
    }
    let [home, hosts @ ..] = [(); 4].map(|()| Namespace::new().unwrap());
    let args = words(
        "--port tap:t0 --port tap:t1,isolated=on,allow-ip=198.18.0.2+2001:db8::2 --port tap:t2,isolated=on",
    );
    let daemon = Daemon::start(Path::new(PVIO), &args, Some(&home)).unwrap();
    for (n, host) in hosts.iter().enumerate() {
        host.adopt(&home, &format!("t{n}"), &format!("198.18.0.{}/24", n + 1)).unwrap();
        host.run(&format!("ip address add 2001:db8::{}/64 dev eth0 nodad", n + 1)).unwrap();
    }
    let [router, tenant, _] = &hosts;
    for address in ["198.18.0.1", "2001:db8::1"] {
        tenant.run(&format!("ping -c 1 -w 20 -s 4000 {address}")).unwrap();
        let server =
            Process::start(router.command("iperf3").args(["-s1", "--forceflush"])).unwrap();
        until("iperf3", || server.output().contains("listening"));
        tenant.run(&format!("iperf3 -c {address} -n 5M")).unwrap();
    }
    assert_eq!(daemon.port("t1").counters.drops["ip_not_allowed"], 0, "{}", daemon.run("status"));
    assert!(tenant.run("ping -c 1 -W 0.2 198.18.0.3").is_err());
    for (forged, to) in [("198.18.0.3", "198.18.0.1"), ("2001:db8::3", "2001:db8::1")] {
        tenant.run(&format!("ip address add {forged} dev eth0 nodad")).unwrap();
        assert!(tenant.run(&format!("ping -c 1 -W 0.2 -I {forged} {to}")).is_err());
        let drops = daemon.port("t1").last_drops;
        assert!(drops.iter().any(|drop| drop.ip == forged.parse().ok()), "{drops:?}");
    }
}

#[test]
fn the_checked_bytes_of_a_guarded_frame_reach_a_guest_whole() {
    let daemon = switch("--port vhost-user:guest --port app:a,allow-ip=10.0.0.1");
    let mut guest = FrontEnd::new(connect(&daemon, "guest"), MERGEABLE, 1);
    guest.make_room(0, 32, 1);
    let mut a = daemon.open("a", Mode::Served);
    for len in [16, 60, 64, 65, 80, 1514, 9000] {
        a.send(&frame("a", Mac::BROADCAST, len)).unwrap();
        assert_eq!(guest.receive(0), frame("a", Mac::BROADCAST, len));
    }
}
