// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The body's part in breaking loops: what it reports, and what a block stops.

use pvio_core::abi::APART;
use pvio_core::{Domain, Reason, Rules};

use crate::rig::*;
use crate::tenants::{access, tagged};

const BPDU: [u8; 6] = [1, 0x80, 0xc2, 0, 0, 0];

#[test]
fn a_move_is_reported_once_and_a_new_address_not_at_all() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.ports();
    a.send(&tagged(&frame(mac(99), BROADCAST, 0, 60), 7));
    assert!(!switch.0.is_alerted());
    (0..3).for_each(|_| b.send(&tagged(&frame(mac(99), BROADCAST, 0, 60), 7)));
    assert_eq!([(); 2].map(|()| switch.0.notice_alert()), [true, false]);
    let take = || {
        let (moves, domains) = b.mapped.take_moves();
        (moves, Vec::from_iter(domains))
    };
    assert_eq!([take(), take()], [(1, vec![Domain(APART + 7)]), (0, vec![])]);
}

#[test]
fn a_probe_reaches_one_port_and_ends_where_it_comes_back_whatever_that_port_allows() {
    let switch = Switch::new();
    let [mut a, mut b, mut c] = switch.ports();
    let (source, group) = (mac(99), [3, 1, 2, 3, 4, 5]);
    switch.0.set_probe_source(source);
    b.mapped.set_rules(&access(10).allow([b.mac]).block([Domain(10)]));
    c.mapped.set_rules(&access(10));
    let probe = frame(source, group, 0, 60);
    a.mapped.send_probe(probe[..].try_into().unwrap());
    assert_eq!((a.drain(), a.counters().probes), (vec![probe.clone()], 1));
    b.send(&probe);
    b.send(&tagged(&probe, 20));
    assert_eq!(Vec::from_iter(b.mapped.take_probes()), [(group, Domain(10))]);
    assert_eq!(
        (c.drain().len(), b.dropped(Reason::Probe), switch.0.addresses().count()),
        (0, 1, 0)
    );
}

#[test]
fn a_probe_to_its_own_source_counts_only_on_the_port_that_it_was_sent_to() {
    let [mut a, mut b] = Switch::new().ports();
    let echo = frame(mac(99), mac(99), 0, 60);
    a.mapped.send_probe(echo[..].try_into().unwrap());
    [&mut a, &mut b].into_iter().for_each(|port| port.send(&echo));
    assert_eq!([&a, &b].map(|it| it.mapped.take_probes().next().is_some()), [true, false]);
}

#[test]
fn frames_that_waited_for_a_port_before_its_block_are_withheld_and_probes_are_not() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.ports();
    switch.0.set_probe_source(mac(99));
    let bare = frame(a.mac, BROADCAST, 0, 60);
    [&bare, &tagged(&bare, 7), &frame(a.mac, BPDU, 0, 60)].iter().for_each(|it| a.send(it));
    b.mapped.send_probe(frame(mac(99), BROADCAST, 0, 60)[..].try_into().unwrap());
    b.mapped.set_rules(&Rules::NONE.block([Domain(0)]));
    let withheld = b.drain().into_iter().filter(|frame| b.mapped.withhold(frame));
    assert_eq!(Vec::from_iter(withheld), [bare]);
    assert_eq!((b.counters().rx_frames, b.dropped(Reason::Blocked)), (3, 1));
}

#[test]
fn a_block_stops_one_vlan_both_ways_but_for_a_few_bpdus() {
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut a, mut b] = switch.ports();
        a.mapped.set_rules(&Rules::NONE.all_vlans());
        b.mapped.set_rules(&Rules::NONE.all_vlans().block([Domain(0), Domain(10)]));
        b.mapped.allow_bpdus(2);
        for _ in 0..2 {
            let bare = frame(a.mac, BROADCAST, 0, 60);
            let (other_vlan, bpdu) = (tagged(&bare, 20), frame(a.mac, BPDU, 0, 60));
            let sent = [&bare, &tagged(&bare, 10), &other_vlan, &bpdu, &bpdu, &bpdu];
            sent.iter().for_each(|frame| a.send(frame));
            assert_eq!(b.drain(), [other_vlan, bpdu.clone(), bpdu]);
            std::mem::swap(&mut a, &mut b);
        }
        assert_eq!(b.dropped(Reason::Blocked), 3);
        assert_eq!(switch.0.addresses().filter(|it| it.mac == b.mac).count(), 1);
    }
}
