// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The body beside the simplest switch that could be right.

use std::collections::{HashMap, VecDeque};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use pvio_core::abi::APART;
use pvio_core::{Domain, Reason, Route, Rules, Slot};

use crate::rig::*;
use crate::tenants::tagged;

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

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Vlans {
    #[default]
    Unset,
    All,
    Access(u16),
}

#[derive(Clone, Debug, Default)]
struct Setting {
    vlans: Vlans,
    allow: Vec<[u8; 6]>,
    cap: Option<usize>,
    blocked: Option<u16>,
}

impl Setting {
    fn rules(&self) -> Rules {
        let vlans = match self.vlans {
            Vlans::Unset => Rules::NONE,
            Vlans::All => Rules::NONE.all_vlans(),
            Vlans::Access(vlan) => Rules::NONE.vlans(vlan, []),
        };
        let limited = vlans.allow(self.allow.clone()).max_addresses(self.cap.unwrap_or(0) as u32);
        limited.block(self.blocked.map(Domain))
    }

    fn has(&self, domain: u16) -> bool {
        match self.vlans {
            Vlans::Unset => domain == 0 || domain > APART,
            Vlans::All => domain < APART,
            Vlans::Access(vlan) => domain == vlan,
        }
    }

    fn forwards(&self, domain: u16) -> bool {
        self.has(domain) && self.blocked != Some(domain)
    }
}

/// Unlike the daemon, the steps flush no addresses when a rule or a link changes.
#[derive(Clone, Debug)]
enum Step {
    Rule(usize, Setting),
    Link(usize, bool),
    Send(usize, Vec<Burst>),
    Take(usize, usize),
    Tick,
    Reopen(usize),
}

fn link_local(last: u8) -> [u8; 6] {
    [1, 0x80, 0xc2, 0, 0, last]
}

fn settings() -> impl Strategy<Value = Setting> {
    use prop::option::weighted;
    let vlans =
        prop_oneof![Just(Vlans::Unset), Just(Vlans::All), (1..3u16).prop_map(Vlans::Access)];
    let allow = weighted(0.3, prop::sample::subsequence(Vec::from_iter((1..7).map(mac)), 1..4));
    let blocked = weighted(0.2, prop::sample::select(vec![0, 1, APART + 1]));
    (vlans, allow, weighted(0.2, 1..3usize), blocked).prop_map(|(vlans, allow, cap, blocked)| {
        Setting { vlans, allow: allow.unwrap_or_default(), cap, blocked }
    })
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

const REASONS: [Reason; 8] = {
    use Reason::*;
    [BadOffset, BadSource, SamePort, NoReceiver, WrongVlan, NotAllowed, LinkLocal, Blocked]
};

#[derive(Default)]
struct Reference {
    settings: [Setting; PORTS],
    is_down: [bool; PORTS],
    /// Port and age, by domain and address.
    table: HashMap<(u16, [u8; 6]), (usize, u32)>,
    /// For each receiver, what each sender has under way.
    queues: [[VecDeque<Vec<u8>>; PORTS]; PORTS],
    drops: [Vec<Reason>; PORTS],
}

impl Reference {
    fn learn(&mut self, sender: usize, domain: u16, mac: [u8; 6]) {
        let (key, settings) = ((domain, mac), &self.settings);
        let lists = |port: usize| settings[port].allow.contains(&mac);
        let reserves = |port| lists(port) && !self.is_down[port] && settings[port].has(domain);
        let entry = self.table.get(&key).copied();
        let is_ours = entry.is_some_and(|(owner, _)| owner == sender);
        let taught = self.table.values().filter(|(owner, _)| *owner == sender).count();
        if entry == Some((sender, 0)) {
            // The daemon's flush is what removes it, if a list has reserved it since.
        } else if !lists(sender) && (0..SWITCHED).any(reserves) {
            self.table.retain(|it, _| *it != key || !is_ours);
        } else if !is_ours && settings[sender].cap.is_some_and(|cap| taught >= cap) {
            self.table.remove(&key);
        } else {
            self.table.insert(key, (sender, 0));
        }
    }

    /// The frame's domain, and the ports that get it.
    fn receivers(&mut self, sender: usize, burst: &Burst) -> Result<(u16, Vec<usize>), Reason> {
        let setting = self.settings[sender].clone();
        let domain = match (setting.vlans, burst.vlan.unwrap_or(0)) {
            (Vlans::Access(vlan), 0) => vlan,
            (Vlans::Unset, vlan @ 1..) => APART + vlan,
            (_, vlan) => vlan,
        };
        if sender >= SWITCHED {
            return Ok((domain, vec![2 * SWITCHED + 1 - sender]));
        } else if !setting.has(domain) {
            return Err(Reason::WrongVlan);
        } else if !setting.allow.is_empty() && !setting.allow.contains(&burst.from) {
            return Err(Reason::NotAllowed);
        } else if burst.from[0] & 1 == 1 {
            return Err(Reason::BadSource);
        } else if !setting.forwards(domain) {
            return Err(Reason::Blocked);
        } else if burst.to != link_local(1) {
            self.learn(sender, domain, burst.from);
        }
        let forwards = |port: &usize| *port != sender && self.settings[*port].forwards(domain);
        let owner = self.table.get(&(domain, burst.to)).map(|(owner, _)| *owner);
        let receivers = match owner.filter(|owner| forwards(owner) && !self.is_down[*owner]) {
            _ if [1, 2].map(link_local).contains(&burst.to) => return Err(Reason::LinkLocal),
            _ if owner == Some(sender) || burst.to == burst.from => return Err(Reason::SamePort),
            Some(owner) => vec![owner],
            None => (0..SWITCHED).filter(forwards).collect(),
        };
        if receivers.is_empty() { Err(Reason::NoReceiver) } else { Ok((domain, receivers)) }
    }

    fn send(&mut self, sender: usize, burst: &Burst, bare: &[u8]) {
        let (domain, receivers) = self.receivers(sender, burst).unwrap_or_else(|why| {
            self.drops[sender].push(why);
            (0, vec![])
        });
        for receiver in receivers {
            let tag = match self.settings[receiver].vlans {
                Vlans::Access(_) => None,
                _ if domain == 0 => burst.vlan,
                _ => Some(domain % APART),
            };
            self.queues[receiver][sender].push_back(with_tag(bare, tag));
        }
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
                            reference.drops[sender].push(Reason::BadOffset);
                        }
                        for _ in 0..burst.frames {
                            serial += 1;
                            let bare = frame(burst.from, burst.to, serial, burst.len);
                            port.push(&with_tag(&bare, burst.vlan));
                            reference.send(sender, &burst, &bare);
                        }
                    }
                    port.txsync();
                }
                Step::Rule(port, setting) => {
                    ports[port].as_ref().unwrap().life.set_rules(&setting.rules());
                    reference.settings[port] = setting;
                }
                Step::Link(port, up) => {
                    switch.0.set_link(ports[port].as_ref().unwrap().id(), up);
                    reference.is_down[port] = !up;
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
                    switch.0.flush_addresses(id);
                    ports[port].insert(open(&switch, port)).life.set_rules(&reference.settings[port].rules());
                    reference.table.retain(|_, (owner, _)| *owner != port);
                    (reference.queues[port], reference.drops[port]) = Default::default();
                }
            }
        }
        for (index, port) in ports.iter_mut().flatten().enumerate() {
            prop_assert!(reference.receive(index, port.drain()));
            prop_assert!(reference.queues[index].iter().all(VecDeque::is_empty));
            let expected = |why| reference.drops[index].iter().filter(|it| **it == why).count() as u64;
            prop_assert_eq!(REASONS.map(|why| port.dropped(why)), REASONS.map(expected));
        }
        let learned = switch.0.addresses().map(|entry| ((entry.domain.0, entry.mac), (usize::from(entry.port) / 79, entry.age.into())));
        prop_assert_eq!(learned.collect::<HashMap<_, _>>(), reference.table);
    }
}
