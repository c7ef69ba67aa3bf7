// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The body beside the simplest switch that could be right.

use std::collections::{HashMap, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use pvio_core::{Reason, Route, Slot};

use crate::rig::*;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` names others.
pub fn seeded(cases: u32) -> Config {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 300, ..Config::default() };
    Config {
        rng_seed: if config.rng_seed == RngSeed::Random {
            RngSeed::Fixed(2016)
        } else {
            config.rng_seed
        },
        ..config
    }
}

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

#[derive(Clone, Debug)]
enum Step {
    Send(usize, Vec<Burst>),
    Take(usize, usize),
    Tick,
    Reopen(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let address =
        || prop_oneof![12 => (1..7usize).prop_map(mac), 1 => Just(BROADCAST), 1 => Just([0x33; 6])];
    let size = prop_oneof![4 => (24..130usize, 1..70usize), 2 => (24..2048usize, 1..20usize), 1 => (2048..65_000usize, 1..2usize)];
    let burst = (
        address(),
        address(),
        prop::option::weighted(0.2, 0..3u16),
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
        1 => Just(Step::Tick),
        1 => (0..PORTS).prop_map(Step::Reopen),
    ];
    prop::collection::vec(step, 1..80)
}

#[derive(Default)]
struct Reference {
    /// Port and age.
    table: HashMap<(u16, [u8; 6]), (usize, u32)>,
    /// For each receiver, what each sender has under way.
    queues: [[VecDeque<Vec<u8>>; PORTS]; PORTS],
    /// Bad offsets, bad sources, and frames for the same port.
    drops: [[u64; 3]; PORTS],
}

impl Reference {
    fn receivers(&mut self, sender: usize, burst: &Burst) -> Vec<usize> {
        let vlan = burst.vlan.unwrap_or(0);
        if sender >= SWITCHED {
            return vec![2 * SWITCHED + 1 - sender];
        }
        if burst.from[0] & 1 == 1 {
            self.drops[sender][1] += 1;
            return vec![];
        }
        self.table.insert((vlan, burst.from), (sender, 0));
        match self.table.get(&(vlan, burst.to)) {
            Some(&(owner, _)) if owner == sender => self.drops[sender][2] += 1,
            Some(&(owner, _)) => return vec![owner],
            None => return (0..SWITCHED).filter(|&port| port != sender).collect(),
        }
        vec![]
    }

    /// Senders may come in any order, but each one's frames in theirs.
    fn receive(&mut self, port: usize, frames: Vec<Vec<u8>>) -> bool {
        frames.into_iter().all(|got| {
            self.queues[port]
                .iter_mut()
                .any(|queue| queue.front() == Some(&got) && queue.pop_front().is_some())
        })
    }
}

fn open(switch: &Switch, port: usize) -> Port {
    switch.port_with(79 * port + 1, 0)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn the_body_does_what_the_reference_does(steps in steps(), build in 0..2usize) {
        let (switch, mut reference, mut serial) = (Switch::of(BUILDS[build]), Reference::default(), 0);
        let mut ports: Vec<Option<Port>> = (0..PORTS).map(|port| Some(open(&switch, port))).collect();
        let [left, right] = [SWITCHED, SWITCHED + 1].map(|port| ports[port].as_ref().unwrap().id());
        switch.0.route(left, Route::Wired(Some(right)));
        switch.0.route(right, Route::Wired(Some(left)));
        for step in steps {
            match step {
                Step::Send(sender, bursts) => {
                    let port = ports[sender].as_mut().unwrap();
                    for burst in bursts {
                        if burst.after_bad_slot {
                            port.tx.push_slot(Slot { len: 60, ..Slot::default() });
                            reference.drops[sender][0] += 1;
                        }
                        for _ in 0..burst.frames {
                            serial += 1;
                            let mut frame = frame(burst.from, burst.to, serial, burst.len);
                            burst.vlan.inspect(|vlan| frame[12..16].copy_from_slice(&[0x81, 0, 0, *vlan as u8]));
                            port.push(&frame);
                            for receiver in reference.receivers(sender, &burst) {
                                reference.queues[receiver][sender].push_back(frame.clone());
                            }
                        }
                    }
                    port.txsync();
                }
                Step::Take(port, most) => prop_assert!(reference.receive(port, ports[port].as_mut().unwrap().take(most))),
                Step::Tick => {
                    switch.0.tick(OLDEST);
                    reference.table.values_mut().for_each(|(_, age)| *age += 1);
                    reference.table.retain(|_, (_, age)| *age <= OLDEST);
                }
                Step::Reopen(port) => {
                    let id = ports[port].take().unwrap().id();
                    switch.0.publish(id, 0);
                    switch.0.recover(id);
                    switch.0.forget(id);
                    ports[port] = Some(open(&switch, port));
                    reference.table.retain(|_, (owner, _)| *owner != port);
                    (reference.queues[port], reference.drops[port]) = Default::default();
                }
            }
        }
        for (index, port) in ports.iter_mut().flatten().enumerate() {
            prop_assert!(reference.receive(index, port.drain()));
            prop_assert!(reference.queues[index].iter().all(VecDeque::is_empty));
            prop_assert_eq!([Reason::BadOffset, Reason::BadSource, Reason::SamePort].map(|why| port.dropped(why)), reference.drops[index]);
        }
        let learned = switch.0.addresses().map(|entry| ((entry.vlan, entry.mac), (usize::from(entry.port) / 79, entry.age.into())));
        prop_assert_eq!(learned.collect::<HashMap<_, _>>(), reference.table);
    }
}
