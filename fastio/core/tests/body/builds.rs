// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The AVX2 build, which hosts run, beside the build that is proved. Both get the same seeded
//! traffic, in which every header differs and a few frames or slots are odd in some way.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::TestRng;
use pvio_core::abi::{SLAB_END, SLAB_TX_BUFFERS, SLOT_VLAN};
use pvio_core::{Build, Counters, Domain, Reason, Rules, Slot};

use crate::rig::*;
use crate::seed::seeded;
use crate::tenants::{access, tagged};

const PORTS: usize = 6;
/// For each port. No bucket of the table fills up, which would depend on each switch's seed.
const ADDRESSES: usize = 100;

fn below(random: &mut TestRng, limit: usize) -> usize {
    random.next_u32() as usize % limit
}

fn address_of(port: usize, random: &mut TestRng) -> [u8; 6] {
    mac(1000 * (port + 1) + below(random, ADDRESSES))
}

fn any_rules(random: &mut TestRng) -> Rules {
    match below(random, 8) {
        0 | 1 => access(10),
        2 => Rules::NONE.vlans(0, [10]),
        3 => Rules::NONE.all_vlans(),
        4 => Rules::NONE.allow((0..60).map(|n| mac(1000 + n))),
        5 => Rules::NONE.block([Domain(0)]),
        _ => Rules::NONE,
    }
}

/// Queues one frame or bad slot. One in `odds` is not plain unicast to another port.
fn push_any(port: &mut Port, sender: usize, (odds, longest): (usize, usize), random: &mut TestRng) {
    let other = (sender + 1 + below(random, PORTS - 1)) % PORTS;
    let (from, to) = (address_of(sender, random), address_of(other, random));
    let (number, len) = (random.next_u32(), 24 + below(random, longest));
    let between = |from, to| frame(from, to, number, len);
    let with_type = |kind: u16| [&to[..], &from, &kind.to_be_bytes(), &[0; 46]].concat();
    let mut slot = |offset: usize, len| {
        _ = port.tx.push_slot(Slot { offset: offset as u32, len, ..Slot::default() });
    };
    let bytes = match if below(random, odds) == 0 { below(random, 17) } else { usize::MAX } {
        0 => between(from, BROADCAST),
        1 => between(from, mac(7)),
        2 => between(from, [0; 6]),
        3 => between(from, address_of(sender, random)),
        4 => between(to, address_of(other, random)),
        5 => between(BROADCAST, to),
        6 => between([0; 6], to),
        7 => tagged(&between(from, to), 10),
        8 => with_type(0x88a8),
        9 => with_type(0x9100),
        10 => frame(from, to, number, 14 + below(random, 3)),
        11 => frame(from, to, number, 2047 + below(random, 3)),
        12 => return slot(SLAB_TX_BUFFERS - 1, 60),
        13 => return slot(SLAB_END - 59, 60),
        14 => return slot(SLAB_TX_BUFFERS, [0, 13, 65_537, u32::MAX][below(random, 4)]),
        15 => return slot(u32::MAX as usize - 30, 60),
        16 => {
            let like = Slot { flags: SLOT_VLAN, vlan_tci: 10, ..Slot::default() };
            return port.tx.push_frame(&between(from, to), like).unwrap();
        }
        _ => between(from, to),
    };
    port.push(&bytes);
}

/// All that a switch did: each port's frames and counters, and the table.
type Outcome = (Vec<Vec<Vec<u8>>>, Vec<[u64; 4]>, Vec<Vec<u64>>, BTreeMap<(Domain, [u8; 6]), u16>);

fn run(build: Build, mut random: TestRng) -> Outcome {
    let (switch, random) = (Switch::of(build), &mut random);
    let mut ports: [Port; PORTS] = switch.ports();
    let mut received = vec![Vec::new(); PORTS];
    if below(random, 3) == 0 {
        ports.iter().for_each(|port| port.mapped.set_rules(&access(10)));
    }
    for step in 0..30 {
        let sender = if step < PORTS { step } else { below(random, PORTS) };
        let port = &mut ports[sender];
        match if step < PORTS { 0 } else { below(random, 16) } {
            0..=2 => (0..ADDRESSES)
                .map(|n| mac(1000 * (sender + 1) + n))
                .for_each(|own| port.push(&frame(own, own, 0, 60))),
            3 => port.mapped.set_rules(&any_rules(random)),
            4 => switch.0.set_link(port.id(), below(random, 2) == 0),
            5 if below(random, 3) == 0 => switch.0.tick(5),
            _ => {
                let kind = ([20, 200, 100_000][below(random, 3)], [41, 1500][below(random, 2)]);
                (0..below(random, 400)).for_each(|_| push_any(port, sender, kind, random));
            }
        }
        port.txsync();
        received.iter_mut().zip(&mut ports).for_each(|(all, port)| all.extend(port.drain()));
    }
    let counters = ports.each_ref().map(Port::counters);
    let totals = |it: &Counters| [it.tx_frames, it.tx_bytes, it.tx_flooded, it.rx_bytes];
    (
        received,
        counters.iter().map(totals).collect(),
        counters.iter().map(|it| Reason::ALL.map(|why| it.dropped(why)).into()).collect(),
        switch.0.addresses().map(|entry| ((entry.domain, entry.mac), entry.port)).collect(),
    )
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_build_for_hosts_does_what_the_proved_one_does(random in Just(()).prop_perturb(|(), random| random)) {
        assert!(is_x86_feature_detected!("avx2"), "this CPU cannot run the build for hosts");
        let [proved, hosts] = BUILDS.map(|build| run(build, random.clone()));
        prop_assert_eq!((&proved.1, &proved.2, &proved.3), (&hosts.1, &hosts.2, &hosts.3));
        prop_assert!(proved.0 == hosts.0, "they delivered different frames");
    }
}
