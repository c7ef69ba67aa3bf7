// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Which port may have an address, and what becomes of entries that are no longer true.

use pvio_core::abi::TABLE_ENTRIES;
use pvio_core::{Domain, Rules};

use crate::rig::*;
use crate::tenants::access;

fn teach(port: &mut Port, addresses: impl IntoIterator<Item = [u8; 6]>) {
    addresses.into_iter().for_each(|it| port.send(&frame(it, it, 0, 60)));
}

fn entries(switch: &Switch, port: &Port) -> usize {
    switch.0.addresses().filter(|it| usize::from(it.port) == port.id().index()).count()
}

fn owner(switch: &Switch, mac: [u8; 6]) -> Option<usize> {
    switch.0.addresses().find(|it| it.mac == mac).map(|it| it.port.into())
}

#[test]
fn a_port_that_cycles_through_addresses_loses_its_own_entries_and_nobody_elses() {
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut early, mut late, mut cycling] = switch.ports();
        cycling.mapped.set_rules(&access(20));
        let table = TABLE_ENTRIES as usize;
        teach(&mut early, (0..500).map(mac));
        teach(&mut cycling, (0..2 * table).map(mac));
        teach(&mut late, (1000..3000).map(mac));
        teach(&mut cycling, (2 * table..3 * table).map(mac));
        assert_eq!([&early, &late].map(|it| entries(&switch, it)), [500, 2000]);
        assert!(entries(&switch, &cycling) > table - 3000);
        assert_eq!([&early, &late].map(|it| it.counters().not_learned), [0, 0]);
    }
}

#[test]
fn two_ports_that_both_want_the_whole_table_get_half_each() {
    let switch = Switch::new();
    let [mut first, mut second] = switch.ports();
    let table = TABLE_ENTRIES as usize;
    teach(&mut first, (0..2 * table).map(mac));
    teach(&mut second, (2 * table..4 * table).map(mac));
    assert!(entries(&switch, &first).abs_diff(entries(&switch, &second)) < table / 100);
}

#[test]
fn a_listed_address_is_learned_only_on_ports_that_list_it_while_one_of_them_is_up() {
    let switch = Switch::new();
    let [mut first, mut second, mut stranger, mut elsewhere] = switch.ports();
    let (shared, ids) = (mac(99), [&first, &second, &stranger].map(|it| Some(it.id().index())));
    teach(&mut stranger, [shared]);
    [&first, &second]
        .iter()
        .for_each(|it| it.mapped.set_rules(&Rules::NONE.allow([it.mac, shared])));
    switch.0.evict_reserved();
    teach(&mut stranger, [shared]);
    assert!(owner(&switch, shared).is_none() && stranger.counters().address_conflicts > 0);

    for (port, id) in [(&mut first, ids[0]), (&mut second, ids[1])] {
        teach(port, [shared]);
        stranger.send(&frame(shared, BROADCAST, 0, 60));
        switch.0.evict_reserved();
        assert_eq!((owner(&switch, shared), port.drain().is_empty()), (id, false));
    }
    for (port, id) in [(&second, ids[1]), (&first, ids[2])] {
        switch.0.set_link(port.id(), false);
        teach(&mut stranger, [shared]);
        assert_eq!(owner(&switch, shared), id);
    }

    // A list reserves nothing in another VLAN.
    switch.0.set_link(first.id(), true);
    elsewhere.mapped.set_rules(&access(10));
    teach(&mut elsewhere, [first.mac]);
    assert_eq!(owner(&switch, first.mac), Some(elsewhere.id().index()));
}

#[test]
fn a_router_that_has_handed_over_to_one_behind_an_uplink_stops_getting_its_frames() {
    let switch = Switch::new();
    let [mut router, mut uplink] = switch.ports();
    let (vrrp, own) = ([0, 0, 0x5e, 0, 1, 7], router.mac);
    router.mapped.set_rules(&Rules::NONE.allow([own, vrrp]));
    teach(&mut router, [own, vrrp]);
    for is_kept in [true, false] {
        switch.0.tick(60);
        teach(&mut uplink, [own, vrrp]);
        assert_eq!([own, vrrp].map(|it| owner(&switch, it).is_some()), [true, is_kept]);
    }
}

#[test]
fn whatever_has_happened_to_its_port_an_entry_that_is_left_draws_no_frame() {
    type Mishap = fn(&Switch, &Port, &mut Port);
    let mishaps: [(&str, Mishap); 6] = [
        ("down", |switch, old, _| switch.0.set_link(old.id(), false)),
        ("deleted", |switch, old, _| switch.0.publish(old.id(), 0)),
        ("in a new VLAN", |_, old, _| old.mapped.set_rules(&access(20))),
        ("in no VLAN", |_, old, _| old.mapped.set_rules(&Rules::NONE)),
        ("blocked", |_, old, _| old.mapped.set_rules(&access(10).block([Domain(10)]))),
        ("left for a port at its cap", |_, old, new| {
            new.mapped.set_rules(&access(10).max_addresses(1));
            teach(new, [new.mac, old.mac]);
        }),
    ];
    for ((what, mishap), build) in mishaps.iter().flat_map(|it| BUILDS.map(|build| (it, build))) {
        let switch = Switch::of(build);
        let [mut a, mut old, mut new] = switch.ports();
        [&a, &old, &new].iter().for_each(|it| it.mapped.set_rules(&access(10)));
        let address = old.mac;
        teach(&mut old, [address]);
        mishap(&switch, &old, &mut new);
        a.send_numbers(address, 0..20, 60);
        assert_eq!((new.drain().len(), a.counters().tx_flooded), (20, 20), "{what}");
    }
}
