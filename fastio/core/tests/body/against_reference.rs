// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The body beside the reference switch, while rules, links and attachments change.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use pvio_core::abi::APART;
use pvio_core::{Domain, Reason, Route, Slot};
use pvio_reference::{Entry, Frame, PREFIXES, Reference, Tenant};

use crate::rig::*;
use crate::seed::seeded;
use crate::tenants::tagged;

/// The last two are wired to each other. Enough of them that idle lanes get closed.
const PORTS: usize = 13;
const SWITCHED: usize = PORTS - 2;
const OLDEST: u32 = 2;

#[derive(Clone, Debug)]
struct Burst {
    from: [u8; 6],
    to: [u8; 6],
    vlan: Option<u16>,
    len: usize,
    frames: usize,
    after_bad_slot: bool,
}

/// Unlike the daemon, the steps flush no addresses when a rule or a link changes.
#[derive(Clone, Debug)]
enum Step {
    Rule(usize, Tenant),
    Link(usize, bool),
    Send(usize, Vec<Burst>),
    Take(usize, usize),
    Tick,
    Reopen(usize),
}

fn link_local(last: u8) -> [u8; 6] {
    [1, 0x80, 0xc2, 0, 0, last]
}

fn settings() -> impl Strategy<Value = Tenant> {
    use prop::option::weighted;
    let vlans = prop_oneof![Just((false, 0)), Just((true, 0)), (Just(false), 1..3u16)];
    let allow = weighted(0.3, prop::sample::subsequence(Vec::from_iter((1..7).map(mac)), 1..4));
    let blocked = weighted(0.2, prop::sample::select(vec![0, 1, APART + 1]));
    let cap = weighted(0.2, 1..3u32);
    let inside = (prop::bool::weighted(0.3), prop::bool::weighted(0.3));
    (vlans, allow, cap, blocked, inside).prop_map(
        |((all_vlans, vlan), allow, cap, blocked, (isolated, ip))| Tenant {
            isolated,
            allowed_ip: Vec::from_iter(PREFIXES.into_iter().filter(|_| ip)),
            all_vlans,
            vlan,
            allowed: allow.unwrap_or_default(),
            max_addresses: cap.unwrap_or(0),
            blocked: Vec::from_iter(blocked.map(Domain)),
            ..Tenant::default()
        },
    )
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let address = || prop_oneof![12 => (1..7usize).prop_map(mac), 1 => Just(BROADCAST), 1 => Just([0x33; 6]), 1 => (0..3u8).prop_map(link_local)];
    let size = prop_oneof![4 => (24..130usize, 1..70usize), 2 => (24..2048usize, 1..20usize), 1 => (2048..65_000usize, 1..2usize)];
    let burst = (
        address(),
        address(),
        prop::option::weighted(0.3, 0..3u16),
        size,
        prop::bool::weighted(0.1),
    )
        .prop_map(|(from, to, vlan, (len, frames), after_bad_slot)| Burst {
            from,
            to,
            vlan,
            len,
            frames,
            after_bad_slot,
        });
    let step = prop_oneof![
        10 => (0..PORTS, prop::collection::vec(burst, 1..6)).prop_map(|(port, bursts)| Step::Send(port, bursts)),
        10 => (0..PORTS, 0..600usize).prop_map(|(port, most)| Step::Take(port, most)),
        5 => (0..SWITCHED, settings()).prop_map(|(port, setting)| Step::Rule(port, setting)),
        2 => (0..SWITCHED, any::<bool>()).prop_map(|(port, up)| Step::Link(port, up)),
        1 => Just(Step::Tick),
        1 => (0..PORTS).prop_map(Step::Reopen),
    ];
    prop::collection::vec(step, 1..80)
}

/// What one receiver should still get from each sender.
type Lanes = [VecDeque<Frame>; PORTS];

/// Returns whether each frame was the next of some sender. Senders may come in any order.
fn receive(lanes: &mut Lanes, frames: Vec<Vec<u8>>) -> bool {
    frames.into_iter().all(|got| {
        let is_next = |lane: &&mut VecDeque<Frame>| lane.front().is_some_and(|it| it.bytes == got);
        lanes.iter_mut().find(is_next).and_then(VecDeque::pop_front).is_some()
    })
}

fn with_tag(bare: &[u8], tag: Option<u16>) -> Vec<u8> {
    tag.map_or(bare.to_vec(), |tag| tagged(bare, tag))
}

fn open(switch: &Switch, port: usize) -> Port {
    switch.port_with(79 * port + 1, 0)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_body_does_what_the_reference_does(steps in steps(), build in 0..2usize) {
        let (switch, mut reference, mut serial) = (Switch::of(BUILDS[build]), Reference::new(vec![Tenant::default(); PORTS]), 0);
        let mut lanes: [Lanes; PORTS] = Default::default();
        let mut ports: Vec<Option<Port>> = (0..PORTS).map(|port| Some(open(&switch, port))).collect();
        for (port, peer) in [(SWITCHED, SWITCHED + 1), (SWITCHED + 1, SWITCHED)] {
            let [id, peer_id] = [port, peer].map(|port| ports[port].as_ref().unwrap().id());
            switch.0.route(id, Route::Wired(Some(peer_id)));
            reference.ports[port].tenant.peer = Some(peer);
        }
        for step in steps {
            match step {
                Step::Send(sender, bursts) => {
                    let port = ports[sender].as_mut().unwrap();
                    for burst in bursts {
                        if burst.after_bad_slot {
                            port.tx.push_slot(Slot { len: 60, ..Slot::default() });
                            reference.send(sender, Err(Reason::BadOffset));
                        }
                        for _ in 0..burst.frames {
                            serial += 1;
                            let bytes = with_tag(&frame(burst.from, burst.to, serial, burst.len), burst.vlan);
                            port.push(&bytes);
                            reference.send(sender, Frame::checked(bytes, Slot::default()));
                        }
                    }
                    port.txsync();
                    for (lanes, receiver) in lanes.iter_mut().zip(&mut reference.ports) {
                        lanes[sender].extend(receiver.frames.drain(..));
                    }
                }
                Step::Rule(port, setting) => {
                    ports[port].as_ref().unwrap().mapped.set_rules(&setting.rules());
                    reference.ports[port].tenant = setting;
                }
                Step::Link(port, up) => {
                    switch.0.set_link(ports[port].as_ref().unwrap().id(), up);
                    reference.ports[port].is_down = !up;
                }
                Step::Take(port, most) => prop_assert!(receive(&mut lanes[port], ports[port].as_mut().unwrap().take(most))),
                Step::Tick => {
                    switch.0.tick(OLDEST);
                    reference.tick(OLDEST);
                }
                Step::Reopen(port) => {
                    let id = ports[port].take().unwrap().id();
                    switch.0.publish(id, 0);
                    switch.0.recover(id);
                    switch.0.flush_addresses(id);
                    ports[port].insert(open(&switch, port)).mapped.set_rules(&reference.ports[port].tenant.rules());
                    reference.reattach(port);
                    lanes[port] = Lanes::default();
                }
            }
        }
        for (index, port) in ports.iter_mut().flatten().enumerate() {
            prop_assert!(receive(&mut lanes[index], port.drain()));
            prop_assert!(lanes[index].iter().all(VecDeque::is_empty));
            let expected = &reference.ports[index];
            prop_assert_eq!(Reason::ALL.map(|why| port.dropped(why)), expected.drops);
            prop_assert_eq!(port.counters().tx_frames, expected.sent);
        }
        let learned = switch.0.addresses().map(|entry| ((entry.domain, entry.mac), Entry { port: usize::from(entry.port) / 79, age: entry.age.into() }));
        prop_assert_eq!(learned.collect::<BTreeMap<_, _>>(), reference.table);
    }
}
