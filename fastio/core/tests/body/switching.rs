// SPDX-License-Identifier: GPL-2.0-only OR MIT

use std::sync::atomic::Ordering::Relaxed;

use pvio_core::abi::SLOT_VLAN;
use pvio_core::{Monitor, Reason, Route, Slot};

use crate::rig::*;

fn tagged(mut frame: Vec<u8>, tci: u16) -> Vec<u8> {
    frame.splice(12..12, [[0x81, 0], tci.to_be_bytes()].concat());
    frame
}

#[test]
fn an_unknown_address_is_flooded_until_it_has_sent() {
    let [mut a, mut b, mut c] = Switch::new().ports();
    a.send_numbers(b.mac, 0..1, 60);
    b.send_numbers(a.mac, 1..2, 60);
    a.send_numbers(b.mac, 2..3, 60);
    assert_eq!(
        [a.drain_numbers(), b.drain_numbers(), c.drain_numbers()],
        [vec![1], vec![0, 2], vec![0]]
    );
    assert_eq!(a.counters().tx_flooded, 1);
}

#[test]
fn broadcast_and_multicast_reach_all_but_the_sender() {
    let [mut a, mut b, mut c] = Switch::new().known_ports();
    a.send_numbers(BROADCAST, 0..1, 60);
    a.send_numbers([1, 0, 0x5e, 0, 0, 1], 1..2, 60);
    assert_eq!(
        [a.drain_numbers(), b.drain_numbers(), c.drain_numbers()],
        [vec![], vec![0, 1], vec![0, 1]]
    );
}

#[test]
fn of_the_reserved_groups_only_bpdus_cross_the_switch_and_all_cross_a_wire() {
    let switch = Switch::new();
    let [mut a, mut b, mut c, mut d] = switch.ports();
    switch.0.route(c.id(), Route::Wired(Some(d.id())));
    switch.0.route(d.id(), Route::Wired(Some(c.id())));
    for last in 0..=0x10 {
        let group = frame(mac(100 + last), [1, 0x80, 0xc2, 0, 0, last as u8], last as u32, 60);
        [&mut a, &mut c].into_iter().for_each(|port| port.send(&group));
    }
    assert_eq!([b.drain_numbers(), d.drain_numbers()], [vec![0, 0x10], (0..=0x10).collect()]);
    assert_eq!(a.dropped(Reason::LinkLocal), 15);
    assert!(
        switch.0.addresses().count() == 16 && switch.0.addresses().all(|it| it.mac != mac(101))
    );
}

#[test]
fn an_address_follows_its_latest_sender() {
    let [mut a, mut b, mut c] = Switch::new().known_ports();
    c.send(&frame(b.mac, a.mac, 0, 60));
    a.send_numbers(b.mac, 1..2, 60);
    assert_eq!([b.drain_numbers(), c.drain_numbers()], [vec![], vec![1]]);
}

#[test]
fn a_silent_address_ages_out_and_a_busy_one_stays() {
    let switch = Switch::new();
    let [mut a, b, mut c] = switch.known_ports();
    // More ticks than the stamps can count.
    for tick in 1..=200 {
        switch.0.tick(3);
        a.send_numbers(b.mac, tick..tick + 1, 60);
    }
    assert_eq!(c.drain_numbers(), (4..=200).collect::<Vec<_>>());
    assert_eq!(switch.0.addresses().map(|entry| entry.mac).collect::<Vec<_>>(), [a.mac]);
}

#[test]
fn one_address_may_be_on_different_ports_in_different_vlans() {
    let switch = Switch::new();
    let [mut a, mut b, mut c] = switch.ports();
    let shared = mac(99);
    b.send(&tagged(frame(shared, shared, 0, 60), 10));
    c.send(&tagged(frame(shared, shared, 0, 60), 0xefff));
    let [ten, last] = [0x200a, 4095].map(|tci| tagged(frame(a.mac, shared, 0, 60), tci));
    a.send(&ten);
    a.send(&last);
    assert_eq!([b.drain(), c.drain()], [[ten], [last]]);
    let mut entries: Vec<_> = switch
        .0
        .addresses()
        .filter(|entry| entry.mac == shared)
        .map(|entry| (entry.domain.vlan(), entry.port))
        .collect();
    entries.sort();
    assert_eq!(entries, [(10, 4), (4095, 6)]);
}

#[test]
fn a_slots_tag_is_put_into_the_frame() {
    let [mut a, mut b] = Switch::new().ports();
    for len in [14, 60, 252, 253, 9000, 65532] {
        let plain = frame(a.mac, BROADCAST, 7, len);
        a.tx.push_frame(&plain, Slot { flags: SLOT_VLAN, vlan_tci: 0x2005, ..Slot::default() })
            .unwrap();
        a.txsync();
        assert!(b.drain() == [tagged(plain, 0x2005)], "{len} bytes");
    }
}

#[test]
fn wired_ports_pass_everything_to_each_other_and_nothing_else() {
    let switch = Switch::new();
    let [mut a, mut b, mut c, mut d] = switch.ports();
    switch.0.route(a.id(), Route::Wired(Some(b.id())));
    switch.0.route(b.id(), Route::Wired(Some(a.id())));
    c.send_numbers(BROADCAST, 9..10, 60);
    let odd = [
        frame(a.mac, c.mac, 0, 60),
        frame(BROADCAST, BROADCAST, 1, 60),
        frame([0; 6], [0; 6], 2, 99),
        frame(a.mac, a.mac, 3, 14),
    ];
    odd.iter().for_each(|frame| a.push(frame));
    a.txsync();
    assert_eq!(b.drain(), odd);
    assert_eq!(
        [a.drain_numbers(), c.drain_numbers(), d.drain_numbers()],
        [vec![], vec![], vec![9]]
    );
    assert_eq!(switch.0.addresses().count(), 1);

    switch.0.publish(b.id(), 0);
    a.send_numbers(BROADCAST, 0..5, 60);
    assert_eq!(a.dropped(Reason::NoReceiver), 5);
}

#[test]
fn a_long_flood_takes_several_calls_and_reaches_each_port_once() {
    let switch = Switch::new();
    let mut a = switch.port_with(100, 0);
    let mut others: Vec<Port> =
        (1..200).filter(|&id| id != 100).map(|id| switch.port_with(id, 0)).collect();
    let frames = [
        frame(a.mac, mac(7), 0, 60_000),
        frame(a.mac, BROADCAST, 1, 1500),
        frame(a.mac, BROADCAST, 2, 60),
    ];
    frames.iter().for_each(|frame| a.push(frame));
    let mut calls = 1;
    while a.txsync_once().again() {
        // Learning the address halfway must not cut the flood short.
        others[6].send(&frame(mac(7), mac(7), 0, 60));
        calls += 1;
    }
    assert!(calls >= 10, "12 MB were copied in {calls} calls");
    assert!(others.iter_mut().all(|port| port.drain() == frames));
    assert_eq!(a.counters().tx_frames, 3);
}

#[test]
fn a_monitor_sees_what_one_port_sends_and_gets() {
    let switch = Switch::new();
    let [mut a, mut b, c] = switch.known_ports();
    let [mut of_b, mut of_all] = [20, 22].map(|id| switch.port_with(id, 0));
    for (index, monitor, watched) in [(0, of_b.id(), Some(b.id())), (3, of_all.id(), None)] {
        switch.0.route(monitor, Route::Wired(None));
        let watched = watched.map(|id| vec![id]);
        switch.0.monitor(index, Some(&Monitor { watched, ..Monitor::of_all(monitor) }));
    }
    for (number, to) in [b.mac, c.mac, BROADCAST].into_iter().enumerate() {
        a.push(&frame(a.mac, to, number as u32, 60));
    }
    a.txsync();
    b.send_numbers(c.mac, 3..4, 3000);
    assert_eq!(
        [of_b.drain_numbers(), of_all.drain_numbers(), b.drain_numbers()],
        [vec![0, 2, 3], vec![0, 1, 2, 3], vec![0, 2]]
    );
}

#[test]
fn only_a_sleeping_receiver_is_reported_for_waking() {
    let [mut a, b, _c] = Switch::new().known_ports();
    b.mapped.sleeps().store(1, Relaxed);
    a.send_numbers(BROADCAST, 0..1, 60);
    assert_eq!(a.wakes.collect::<Vec<_>>(), [b.id()]);
}

#[test]
fn a_sender_that_has_an_old_attachment_mapped_never_writes_there_or_to_the_new_one() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.known_ports();
    switch.0.publish(b.id(), b.mapped.generation() + 1_000_000);
    a.send_numbers(b.mac, 0..3, 60);
    assert_eq!((b.drain().len(), a.dropped(Reason::NoReceiver)), (0, 3));
}

#[test]
fn an_address_that_is_left_on_a_wired_port_is_not_switched_to() {
    let switch = Switch::new();
    let [mut a, mut wired, mut c] = switch.known_ports();
    switch.0.route(wired.id(), Route::Wired(None));
    a.send_numbers(wired.mac, 0..1, 60);
    assert_eq!([wired.drain_numbers(), c.drain_numbers()], [vec![], vec![0]]);
}
