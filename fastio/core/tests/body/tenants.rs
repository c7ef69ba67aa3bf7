// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! VLANs, lists of addresses, and caps on learning.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use proptest::prelude::*;
use pvio_core::abi::{ALLOWED, FRAME_MAX, SLAB_SIZE, SLOT_VLAN};
use pvio_core::{Mapping, Reason, Route, Rules, Slot};

use crate::bad_slots::with_meddler;
use crate::rig::*;
use crate::seed::seeded;

pub fn access(vlan: u16) -> Rules {
    Rules::NONE.vlans(vlan, [])
}

pub fn tagged(frame: &[u8], tci: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &tci.to_be_bytes(), &frame[12..]].concat()
}

/// Each port's VLAN with no tag, and those with one. The first port has them all.
const SETTINGS: [(u16, &[u16]); 6] =
    [(0, &[]), (10, &[]), (10, &[]), (20, &[]), (0, &[10, 20]), (10, &[20, 4094])];

/// IEEE 802.1Q, said another way: the frame as port `to` gets it.
fn expected(from: usize, to: usize, tci: Option<u16>, bare: &[u8]) -> Option<Vec<u8>> {
    let vlan = tci.map(|tci| tci & 0xfff).filter(|&vlan| vlan != 0).unwrap_or(SETTINGS[from].0);
    let has = |port: usize| {
        port == 0 || (vlan != 0 && (SETTINGS[port].0 == vlan || SETTINGS[port].1.contains(&vlan)))
    };
    (from != to && has(from) && has(to)).then(|| match tci {
        Some(tci) if vlan == 0 => tagged(bare, tci),
        _ if vlan == SETTINGS[to].0 => bare.to_vec(),
        _ => tagged(bare, tci.unwrap_or(0) & 0xf000 | vlan),
    })
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_frame_reaches_only_its_vlan_and_has_a_tag_where_one_belongs(
        build in 0..2usize,
        batches in prop::collection::vec((0..6usize, prop::collection::vec((
            prop::option::of(0..6usize),
            prop::option::of(prop::sample::select(vec![0, 0xa000, 10, 0x600a, 20, 30, 4094, 4095])),
            any::<bool>(),
            prop_oneof![14..30usize, 14..2000usize],
            prop_oneof![Just(1), 1..30u32],
        ), 1..8)), 40),
    ) {
        let switch = Switch::of(BUILDS[build]);
        let mut ports: [Port; 6] = switch.ports();
        for (port, (vlan, trunk)) in ports.iter().zip(SETTINGS) {
            port.mapped.set_rules(&Rules::NONE.vlans(vlan, trunk.iter().copied()));
        }
        ports[0].mapped.set_rules(&Rules::NONE.all_vlans());
        for (from, batch) in batches {
            let mut wanted = [const { Vec::new() }; 6];
            for (to, tci, by_slot, len, times) in batch {
                for number in 0..times {
                    let bare = frame(ports[from].mac, to.map_or(BROADCAST, |to| ports[to].mac), number, len);
                    match tci {
                        Some(vlan_tci) if by_slot => ports[from].tx.push_frame(&bare, Slot { flags: SLOT_VLAN, vlan_tci, ..Slot::default() }).unwrap(),
                        _ => ports[from].push(&tci.map_or(bare.clone(), |tci| tagged(&bare, tci))),
                    }
                    (0..6).for_each(|port| wanted[port].extend(expected(from, port, tci, &bare)));
                }
            }
            ports[from].txsync();
            for (port, wanted) in ports.iter_mut().zip(wanted) {
                let (got, own) = (port.drain(), port.mac);
                // Whether a frame for another port comes too depends on what has been learned.
                prop_assert!(got.iter().all(|frame| wanted.contains(frame)));
                let is_due = |frame: &Vec<u8>| frame[..6] == own || frame[..6] == BROADCAST;
                prop_assert!(got.into_iter().filter(is_due).eq(wanted.into_iter().filter(is_due)));
            }
        }
    }
}

#[test]
fn a_second_tag_or_another_kind_of_tag_leads_into_no_other_vlan() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.ports();
    a.mapped.set_rules(&access(10));
    b.mapped.set_rules(&Rules::NONE.vlans(10, [20]));
    let inner = tagged(&frame(a.mac, BROADCAST, 0, 60), 20);
    let of_type = |kind: u16| [&inner[..12], &kind.to_be_bytes(), &inner[14..]].concat();
    let [service, old] = [0x88a8, 0x9100].map(of_type);
    let tries = [tagged(&inner, 10), tagged(&inner, 0), tagged(&service, 10), service, old, inner];
    tries.iter().for_each(|frame| a.send(frame));
    assert_eq!((b.drain().len(), a.dropped(Reason::WrongVlan)), (0, 6));
}

#[test]
fn no_kind_of_tag_passes_between_a_port_with_no_vlan_setting_and_one_with_any() {
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut a, mut b, mut all, mut tenant] = switch.ports();
        all.mapped.set_rules(&Rules::NONE.all_vlans());
        tenant.mapped.set_rules(&access(10));
        // Each has the same address, in a domain of its own.
        let hidden = |to| {
            let ten = tagged(&frame(mac(99), to, 0, 60), 10);
            let service = [&ten[..12], &[0x88, 0xa8], &ten[14..]].concat();
            [tagged(&ten, 0xa000), service, ten]
        };
        tenant.send(&frame(tenant.mac, tenant.mac, 0, 60));
        all.send(&frame(all.mac, all.mac, 0, 60));
        for to in [BROADCAST, tenant.mac, all.mac] {
            let sent: Vec<_> = hidden(to).iter().flat_map(|it| vec![it.clone(); 20]).collect();
            sent.iter().for_each(|frame| a.push(frame));
            a.txsync();
            assert_eq!((all.drain().len(), tenant.drain().len()), (0, 0));
            assert!(b.drain().ends_with(&sent[20..]));
        }
        hidden(BROADCAST).iter().for_each(|frame| all.send(frame));
        tenant.send(&frame(tenant.mac, BROADCAST, 0, 60));
        assert_eq!(
            [&mut a, &mut b, &mut all, &mut tenant].map(|it| it.drain().len()),
            [0, 0, 1, 1]
        );

        let bare = frame(a.mac, BROADCAST, 0, 60);
        let in_no_vlan = [tagged(&bare, 0xa000), bare];
        in_no_vlan.iter().for_each(|frame| a.send(frame));
        assert_eq!(all.drain(), in_no_vlan);
        assert_eq!(Vec::from_iter(a.mapped.tags_sent()), [10]);
    }
}

#[test]
fn a_frame_that_cannot_take_or_lose_a_tag_or_that_nobody_gets_is_counted() {
    let switch = Switch::new();
    let [mut a, mut plain] = switch.ports();
    a.mapped.set_rules(&access(10));
    plain.mapped.set_rules(&Rules::NONE.all_vlans());
    a.send(&frame(a.mac, BROADCAST, 0, FRAME_MAX - 3));
    plain.send(&tagged(&frame(plain.mac, BROADCAST, 0, 60), 10)[..17]);
    plain.send(&frame(plain.mac, BROADCAST, 0, 60));
    assert_eq!((a.drain().len(), plain.drain().len()), (0, 0));
    assert_eq!([&a, &plain].map(|port| port.dropped(Reason::BadLength)), [1, 1]);
    assert_eq!(plain.dropped(Reason::NoReceiver), 1);
}

#[test]
fn a_flooded_frame_that_nobody_gets_is_counted_though_its_flood_takes_several_calls() {
    let switch = Switch::new();
    let mut ports: [Port; 40] = switch.ports();
    ports.iter().for_each(|port| port.mapped.set_rules(&access(10)));
    let a = &mut ports[0];
    a.mapped.set_rules(&Rules::NONE.all_vlans());
    (0..64).for_each(|n| a.push(&tagged(&frame(a.mac, BROADCAST, 0, 2000), 10 + n % 2)));
    assert!(a.txsync_once().again());
    a.txsync();
    assert_eq!(a.dropped(Reason::NoReceiver), 32);
}

#[test]
fn rules_hold_on_a_wire_too() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.ports();
    switch.0.route(a.id(), Route::Wired(Some(b.id())));
    a.mapped.set_rules(&Rules::NONE.allow([a.mac]));
    b.mapped.set_rules(&Rules::NONE.vlans(0, [10]));
    let frames = [(a.mac, 10), (mac(99), 10), (a.mac, 20), (a.mac, 10)]
        .map(|(from, vlan)| tagged(&frame(from, b.mac, 0, 60), vlan));
    frames.iter().for_each(|frame| a.push(frame));
    a.txsync();
    assert_eq!(b.drain(), [frames[0].clone(), frames[3].clone()]);
    assert_eq!([Reason::NotAllowed, Reason::WrongVlan].map(|why| a.dropped(why)), [1, 1]);
}

#[test]
fn only_listed_addresses_send_or_are_learned() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.known_ports();
    a.mapped.set_rules(&Rules::NONE.allow((100..100 + ALLOWED).map(mac)));
    for from in (99..101 + ALLOWED).map(mac).chain([b.mac, [0; 6]]) {
        a.send(&frame(from, b.mac, 0, 60));
    }
    assert_eq!((b.drain().len(), a.dropped(Reason::NotAllowed)), (ALLOWED, 4));
    assert_eq!(switch.0.addresses().count(), ALLOWED + 2);
}

#[test]
fn an_address_that_stays_allowed_loses_nothing_while_its_list_changes() {
    let switch = Switch::new();
    let [mut a, mut b] = switch.known_ports();
    let (mapped, own) = (a.mapped.clone(), a.mac);
    let others = |first| (first..first + ALLOWED - 1).map(mac);
    let lists = [
        Rules::NONE.allow(others(100).chain([own])),
        Rules::NONE.allow([own].into_iter().chain(others(130))),
        Rules::NONE,
        Rules::NONE.allow([own]),
    ];
    std::thread::scope(|scope| {
        let changing =
            scope.spawn(|| lists.iter().cycle().take(100_000).for_each(|it| mapped.set_rules(it)));
        while !changing.is_finished() {
            // Headers that differ are each checked.
            [b.mac, BROADCAST].repeat(32).iter().for_each(|&to| a.push(&frame(own, to, 0, 60)));
            a.txsync();
            assert_eq!(b.drain().len(), 64);
        }
    });
    others(130).for_each(|from| a.send(&frame(from, b.mac, 0, 60)));
    assert_eq!(a.dropped(Reason::NotAllowed), ALLOWED as u64 - 1);
}

#[test]
fn a_port_teaches_no_more_than_its_cap_until_its_addresses_have_aged() {
    let switch = Switch::new();
    let [mut a] = switch.ports();
    let mut b = switch.known_port(9, 0);
    a.mapped.set_rules(&Rules::NONE.max_addresses(5));
    let taught = || switch.0.addresses().filter(|it| it.port == 2).count();
    for first in [100, 200] {
        (first..first + 20).for_each(|n| a.send(&frame(mac(n), b.mac, 0, 60)));
        switch.0.tick(1);
        // Nor can it take over an address that another port has taught.
        b.send(&frame(b.mac, b.mac, 0, 60));
        a.send(&frame(b.mac, BROADCAST, 0, 60));
        assert_eq!((taught(), b.drain().len()), (5, 21));
        switch.0.tick(1);
        assert_eq!(taught(), 0);
    }
}

#[test]
fn a_header_that_is_edited_after_the_check_gains_nothing() {
    for (build, len) in BUILDS.into_iter().flat_map(|build| [(build, 60), (build, 200)]) {
        let switch = Switch::of(build);
        let [mut a, mut same, mut trunk] = switch.ports();
        a.mapped.set_rules(&access(10).allow([a.mac]));
        same.mapped.set_rules(&Rules::NONE.vlans(10, [20]));
        trunk.mapped.set_rules(&Rules::NONE.all_vlans());
        let honest = frame(a.mac, BROADCAST, 0, len);
        let forged = [frame(mac(99), BROADCAST, 0, len), tagged(&honest, 20)];
        let forged = [&forged[..], &[tagged(&forged[1], 10), honest.clone()]].concat();
        same.send(&frame(same.mac, same.mac, 0, 60));
        trunk.send(&tagged(&frame(trunk.mac, trunk.mac, 0, 60), 10));
        let (start, _) = a.tx.buffers();
        let targets = [BROADCAST, same.mac, trunk.mac];
        let turn = AtomicU64::new(0);
        let edit = |words: &[AtomicU64]| {
            let to = targets[turn.load(Relaxed) as usize % 3];
            for frame in &forged {
                let head = [&to, &frame[6..24]].concat();
                for (word, bytes) in words[start as usize / 8..].iter().zip(head.chunks(8)) {
                    word.store(u64::from_le_bytes(bytes.try_into().unwrap()), Relaxed);
                }
            }
        };
        with_meddler(Mapping::of(a.memory.slab.as_fd(), SLAB_SIZE).unwrap(), edit, || {
            let has_met_all = |a: &Port, same: &Port, trunk: &Port| {
                [Reason::NotAllowed, Reason::WrongVlan].iter().all(|&why| a.dropped(why) > 0)
                    && [same, trunk].iter().all(|port| port.counters().rx_frames > 0)
            };
            while turn.fetch_add(1, Relaxed) < 2000 || !has_met_all(&a, &same, &trunk) {
                let slot = Slot { offset: start, len: len as u32, ..Slot::default() };
                (0..100).for_each(|_| assert!(a.tx.push_slot(slot)));
                a.txsync();
                assert!(
                    same.drain().iter().all(|it| it[6..12] == a.mac && it[12..14] != [0x81, 0])
                );
                assert!(trunk.drain().iter().all(|it| it[6..16] == tagged(&honest, 10)[6..16]));
            }
        });
    }
}
