// SPDX-License-Identifier: MIT
//! Loops: which are broken, where, and what is never taken for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::hosts::*;
use crate::rig::*;
use crate::tenants::tagged;

const ALL: Mac = Mac::BROADCAST;

/// The ports that a frame from that port goes out of.
type Route = fn(usize, &[u8]) -> Vec<usize>;

/// A program that passes frames between ports, until it is dropped. The ports stay open.
struct Cable(Arc<AtomicBool>, Option<JoinHandle<Vec<Port>>>);

impl Cable {
    fn new(mut ports: Vec<Port>, route: Route) -> Self {
        let is_cut = Arc::new(AtomicBool::new(false));
        let stop = is_cut.clone();
        let pass_on = move || {
            while !stop.load(Relaxed) {
                for from in 0..ports.len() {
                    ports[from].wait(Events::READ, Some(Duration::from_micros(100))).unwrap();
                    while let Some(frame) = ports[from].rx().pop().map(|it| it.data.to_vec()) {
                        route(from, &frame).into_iter().for_each(|to| _ = ports[to].send(&frame));
                    }
                }
            }
            ports
        };
        Self(is_cut, Some(std::thread::spawn(pass_on)))
    }

    fn between(ports: [Port; 2]) -> Self {
        Self::new(ports.into(), |from, _| vec![1 - from])
    }

    fn cut(&mut self) -> Option<Vec<Port>> {
        self.0.store(true, Relaxed);
        self.1.take()?.join().ok()
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.cut();
    }
}

/// Each blocked port, as NAME:VLAN.
fn blocked(daemon: &Daemon) -> Vec<String> {
    let ports = daemon.status().unwrap().ports;
    let of_port = |it: &PortStatus| {
        Vec::from_iter(it.blocked_vlans.iter().map(|vlan| format!("{}:{vlan}", it.name)))
    };
    ports.iter().flat_map(of_port).collect()
}

fn await_blocked(daemon: &Daemon, wanted: &[&str]) {
    until(&format!("{wanted:?} to be blocked"), || blocked(daemon) == wanted);
}

/// Waits for that many more probes to the port, which come at least a round apart.
fn await_probes(daemon: &Daemon, name: &str, more: u64, mut meanwhile: impl FnMut()) {
    let enough = daemon.port(name).counters.probes + more;
    until("probes", || (meanwhile(), daemon.port(name).counters.probes >= enough).1);
}

/// No frames but the probes move from one of those to the next.
fn await_calm(daemon: &Daemon, probed: &str) {
    let flooded =
        || daemon.status().unwrap().ports.iter().map(|it| it.counters.tx_flooded).sum::<u64>();
    until("the storm to end", || {
        let before = flooded();
        await_probes(daemon, probed, 2, || {});
        flooded() == before
    });
}

/// Two new `tap` ports, both in a Linux bridge with those options.
fn bridge_two_taps(site: &Site, options: &str) {
    site.run(&[&format!("ip link add span up type bridge mcast_snooping 0 {options}")]);
    for name in ["first", "second"] {
        site.daemon.run(&format!("port add tap:{name}"));
        site.run(&[&format!("ip link set {name} up master span")]);
        until("its link", || site.daemon.port(name).link == Link::Up);
    }
}

#[test]
fn of_two_taps_that_are_cabled_together_the_later_is_blocked_until_the_cable_goes() {
    let Some(site) = Site::new("") else { return };
    let hosts = [site.host("a", 1), site.host("b", 2)];
    bridge_two_taps(&site, "stp_state 0");
    ping(&hosts[0], 2);
    await_blocked(&site.daemon, &["second:0"]);
    assert_says(
        &site.daemon.run("status"),
        "second: it is blocked for untagged frames, because it makes a loop with port first",
    );
    assert_says(&site.daemon.process.errors(), "loop with port first");
    assert_says(&site.daemon.run("metrics"), "pvio_port_blocked_vlans{port=\"second\"} 1");
    await_calm(&site.daemon, "first");
    hosts[0].run("ping -c 3 -i 0.01 -w 30 198.18.0.2").unwrap();

    site.run(&["ip link set second nomaster", "ip address add 198.18.0.3/24 dev second"]);
    ping(&hosts[0], 3);
    assert!(!site.daemon.run("status").contains("loop"));
}

#[test]
fn so_it_is_with_a_veth_between_two_xdp_ports() {
    let Some(site) = Site::new("") else { return };
    site.run(&["ip link add one up type veth peer name two", "ip link set two up"]);
    ["port add xdp:one", "port add xdp:two"].into_iter().for_each(|it| drop(site.daemon.run(it)));
    let hosts = [site.host("a", 1), site.host("b", 2)];
    ping(&hosts[0], 2);
    await_blocked(&site.daemon, &["two:0"]);
    await_calm(&site.daemon, "one");
}

#[test]
fn a_loop_through_a_program_is_broken_in_either_mode_and_if_it_runs_only_one_way() {
    let routes: [Route; 2] =
        [|from, _| vec![1 - from], |from, _| Vec::from_iter((from == 0).then_some(1))];
    for (mode, route) in MODES.into_iter().flat_map(|mode| routes.map(|it| (mode, it))) {
        let daemon = switch("--allow-direct");
        let [mut host, left, right] = ["host", "left", "right"].map(|name| daemon.open(name, mode));
        let _cable = Cable::new(vec![left, right], route);
        send(&mut host, &frame("host", ALL, 60));
        await_blocked(&daemon, &["right:0"]);
        await_calm(&daemon, "left");
    }
}

#[test]
fn so_is_one_whose_frames_come_from_an_address_that_no_port_may_learn() {
    let names = ["host", "left", "right"];
    let daemon = switch(&names.map(|it| format!("--port app:{it},max-addresses=1")).join(" "));
    let [mut host, left, right] = names.map(|name| {
        let mut port = daemon.open(name, Mode::Served);
        send(&mut port, &frame(name, Mac::of_name(name), 60));
        port
    });
    let _cable = Cable::between([left, right]);
    send(&mut host, &frame("unlearned", ALL, 60));
    await_blocked(&daemon, &["right:0"]);
}

#[test]
fn a_trunk_is_blocked_only_in_the_vlan_that_loops_and_a_restart_finds_it_again() {
    let args = "--port app:host,trunk=all --port app:left,trunk=10+20 --port app:right,trunk=10+30";
    let mut daemon = switch(args);
    let [mut host, left, right] = ["host", "left", "right"].map(|it| daemon.open(it, Mode::Served));
    let mut cable = Cable::between([left, right]);
    for _ in 0..2 {
        send(&mut host, &tagged(&frame("host", ALL, 60), 10));
        await_blocked(&daemon, &["right:10"]);
        daemon.process.signal(Signal::SIGKILL).unwrap();
        daemon.start_again(&words(args), None).unwrap();
    }
    send(&mut host, &tagged(&frame("host", ALL, 60), 10));
    await_blocked(&daemon, &["right:10"]);
    let (mut ports, other) = (cable.cut().unwrap(), tagged(&frame("host", ALL, 61), 30));
    send(&mut host, &other);
    until("its other VLAN's frame", || next_frame(&mut ports[1]) == other);
    await_blocked(&daemon, &[]);
}

#[test]
fn one_bridge_between_two_vlans_is_left_alone_and_a_second_is_blocked() {
    let daemon = switch(
        "--port app:host,vlan=10 --port app:twin,vlan=10 --port app:a10,vlan=10 --port app:a20,vlan=20 \
         --port app:b10,vlan=10 --port app:b20,vlan=20",
    );
    let open = |name| daemon.open(name, Mode::Served);
    let (mut hosts, _first) =
        (["host", "twin"].map(open), Cable::between(["a10", "a20"].map(open)));
    // An address that flaps in a flood has every port of the VLAN probed.
    await_probes(&daemon, "a10", 4, || {
        (0..100).for_each(|n| send(&mut hosts[n % 2], &frame("host", ALL, 60)));
    });
    assert!(!daemon.process.errors().contains("loop"));
    let _second = Cable::between(["b10", "b20"].map(open));
    send(&mut hosts[0], &frame("host", ALL, 60));
    await_blocked(&daemon, &["b20:20"]);
    assert_says(
        &daemon.run("status"),
        "port b10 and another bridge between their VLANs, at port a20",
    );
}

#[test]
fn an_address_that_flaps_gets_nothing_blocked_and_a_service_chain_is_not_even_probed() {
    let daemon = switch("--port app:in,peer=left --port app:out,peer=right");
    let open = |name| daemon.open(name, Mode::Served);
    let (mut ends, _chain) = (["in", "out"].map(open), Cable::between(["left", "right"].map(open)));
    let mut routers = ["master", "backup"].map(open);
    await_probes(&daemon, "backup", 5, || {
        for port in routers.iter_mut().chain(&mut ends) {
            (0..20).for_each(|_| send(port, &frame("shared", ALL, 60)));
        }
    });
    assert!(!daemon.process.errors().contains("loop"));
    assert_eq!(["in", "left"].map(|name| daemon.port(name).counters.probes), [0, 0]);
}

#[test]
fn a_tenant_that_repeats_what_it_hears_gets_only_itself_blocked() {
    let daemon = switch("");
    // It was there first, so that seniority does not decide.
    let mirror = Cable::new(vec![daemon.open("tenant", Mode::Served)], |_, _| vec![0]);
    let mut victim = daemon.open("victim", Mode::Served);
    until("the block", || {
        (0..10).for_each(|_| send(&mut victim, &frame("victim", ALL, 60)));
        !blocked(&daemon).is_empty()
    });
    assert_eq!(blocked(&daemon), ["tenant:0"]);
    drop(mirror);
    assert!(!daemon.process.errors().contains("port victim: it is blocked"));
}

#[test]
fn a_tenant_that_joins_its_port_to_the_far_side_of_an_uplink_loses_its_own() {
    let daemon =
        switch("--port app:tenant,vlan=10 --port app:up,vlan=10,trunk=20 --port app:host,vlan=10");
    let [tenant, up, mut host] = ["tenant", "up", "host"].map(|it| daemon.open(it, Mode::Served));
    let _cable = Cable::between([tenant, up]);
    send(&mut host, &frame("host", ALL, 60));
    await_blocked(&daemon, &["tenant:10"]);
}

#[test]
fn a_tenant_of_another_switch_cannot_get_the_uplink_to_it_blocked() {
    let [near, far] = [(); 2].map(|()| switch(""));
    let _uplink = Cable::between([&near, &far].map(|it| it.open("up", Mode::Served)));
    // It keeps the far switch's own probes to itself, so it is not blocked there.
    let _tenant = Cable::new(vec![far.open("tenant", Mode::Served)], |_, frame| {
        Vec::from_iter((frame[..6] != frame[6..12]).then_some(0))
    });
    let mut host = near.open("host", Mode::Served);
    await_probes(&near, "up", 10, || send(&mut host, &frame("host", ALL, 60)));
    assert!(near.port("up").counters.drops["probe"] > 0);
    assert!(!near.process.errors().contains("loop"));
}

#[test]
fn nor_can_one_that_shares_an_uplink_which_filters_no_frame_that_it_sends() {
    let daemon = switch("");
    let [mut host, mut up] = ["host", "up"].map(|name| daemon.open(name, Mode::Served));
    // As behind a macvlan: it hears only groups, and answers each in both of the ways that it can.
    await_probes(&daemon, "up", 10, || {
        send(&mut host, &frame("host", ALL, 60));
        while let Some(heard) = up.recv().unwrap().map(|it| it.data.to_vec()) {
            let to_itself = [&heard[6..12], &heard[6..]].concat();
            [&heard, &to_itself]
                .iter()
                .filter(|_| heard[0] & 1 == 1)
                .for_each(|it| _ = up.send(it));
        }
    });
    assert!(daemon.port("up").counters.drops["probe"] > 0);
    assert!(!daemon.process.errors().contains("loop"));
}

#[test]
fn two_switches_with_two_links_between_them_settle_on_blocking_one() {
    let [near, far] = [(); 2].map(|()| switch(""));
    // Each prefers the link that the other blocks.
    let ([near_a, near_b], [far_b, far_a]) = (
        ["a", "b"].map(|it| near.open(it, Mode::Served)),
        ["b", "a"].map(|it| far.open(it, Mode::Served)),
    );
    let _links = [Cable::between([near_a, far_a]), Cable::between([near_b, far_b])];
    let [mut host, _other] = [&near, &far].map(|it| it.open("host", Mode::Served));
    let blocks = || [&near, &far].map(blocked).concat();
    until("one block that lasts", || {
        send(&mut host, &frame("host", ALL, 60));
        let before = blocks();
        let heard =
            || [(&near, "b"), (&far, "a")].map(|(it, name)| it.port(name).counters.drops["probe"]);
        let start = heard();
        until("probes", || {
            blocks() != before
                || before.len() != 1
                || heard().iter().zip(start).any(|(now, then)| *now > then + 3)
        });
        before.len() == 1 && blocks() == before
    });
}

#[test]
fn a_bridge_that_runs_spanning_tree_breaks_its_own_loop_even_one_that_we_have_blocked() {
    for is_on_from_the_start in [true, false] {
        let Some(site) = Site::new("") else { return };
        let hosts = [site.host("a", 1), site.host("b", 2)];
        let stp = format!(
            "stp_state {} hello_time 100 forward_delay 200",
            u8::from(is_on_from_the_start)
        );
        bridge_two_taps(&site, &stp);
        ping(&hosts[0], 2);
        if !is_on_from_the_start {
            await_blocked(&site.daemon, &["second:0"]);
            site.run(&["ip link set span type bridge stp_state 1"]);
        }
        until("its own block", || {
            site.namespace.run("bridge link").unwrap().contains("state blocking")
        });
        await_blocked(&site.daemon, &[]);
        assert_eq!(site.daemon.process.errors().contains("loop"), !is_on_from_the_start);
    }
}
