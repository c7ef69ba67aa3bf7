// SPDX-License-Identifier: MIT
//! Probes, and what they have shown of the paths that lead out of the switch and back in.
//!
//! A probe leaves by one port, addressed to a random multicast group that only that port sees. A
//! port therefore cannot fake a path from another port: frames must really take it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use pvio_core::abi::PORTS;
use pvio_core::{Domain, PortId};

use super::tree::Endpoint;

/// The EtherType of the Ethernet loopback protocol, which hosts ignore.
const ETHER_TYPE: [u8; 2] = [0x90, 0x00];
/// A probe that has not returned after this many rounds is ignored.
const PROBE_LIFETIME: u64 = 15;
/// A path expires once it has missed between this many and twice this many probes in a row. The
/// number is random, so that two switches that both block one loop unblock at different times.
const MISSES: u64 = 5;
/// The most paths kept from one endpoint. That is enough to keep any number of ports on one network
/// connected in the graph.
const PATHS_KEPT: usize = 4;

pub struct Paths {
    /// The source address of the multicast probes.
    pub source: [u8; 6],
    secret: RandomState,
    drawn: u64,
    /// How often each port ID has lost its link. It goes into the echo address, so that the ID's
    /// next owner gets a different one.
    links_lost: Vec<u32>,
    /// The probes in flight, by destination address: the endpoint that each left by, and the round.
    in_flight: BTreeMap<[u8; 6], (Endpoint, u64)>,
    known: BTreeMap<Endpoint, Exit>,
}

/// An endpoint whose probes have come back.
#[derive(Default)]
struct Exit {
    /// The endpoints where they came back in, each with the number of probes left until it expires.
    entries: BTreeMap<Endpoint, u64>,
    /// The same countdown for echo probes, which are addressed to their own source. It is 0 if none
    /// has come back lately.
    echoes: u64,
    last_probed: u64,
}

/// Makes a locally administered MAC address: multicast if `group` is 1, and unicast if it is 0.
fn local_address(random: u64, group: u8) -> [u8; 6] {
    let [first, b, c, d, e, f, ..] = random.to_le_bytes();
    [first & !3 | 2 | group, b, c, d, e, f]
}

impl Paths {
    pub fn new() -> Self {
        let (in_flight, known) = Default::default();
        let mut paths = Self {
            source: [0; 6],
            secret: RandomState::new(),
            drawn: 0,
            links_lost: vec![0; PORTS],
            in_flight,
            known,
        };
        paths.source = local_address(paths.random(), 0);
        paths
    }

    fn random(&mut self) -> u64 {
        self.drawn += 1;
        self.secret.hash_one(self.drawn)
    }

    /// Returns the secret address of a port's echo probes. It stays the same while the link is up,
    /// so that a bridge behind the port learns only one address.
    fn echo_address(&self, id: PortId) -> [u8; 6] {
        local_address(self.secret.hash_one((id, self.links_lost[id.index()])), 0)
    }

    fn frame(to: [u8; 6], from: [u8; 6], tag: Option<Domain>) -> [u8; 60] {
        let tag =
            tag.map(|domain| [if domain.vlan() == 0 { 0x88a8 } else { 0x8100 }, domain.vlan()]);
        let tag: Vec<u8> = tag.into_iter().flatten().flat_map(u16::to_be_bytes).collect();
        let bytes = [&to[..], &from, &tag, &ETHER_TYPE, &[0; 4], b"pvio loop probe"].concat();
        let mut frame = [0; 60];
        frame[..bytes.len()].copy_from_slice(&bytes);
        frame
    }

    /// Returns the probes to send out of an endpoint in this round, and ages the paths from it.
    ///
    /// A probe that comes back where it left proves no loop: the port may be an uplink, with a
    /// tenant far behind it who replays what it hears. So an echo probe follows, from a secret
    /// address to itself. No switch forwards that, so it returns only if the port's own far side
    /// reflects frames.
    pub fn probe(&mut self, out: Endpoint, is_tagged: bool, round: u64) -> Vec<[u8; 60]> {
        let (to, tag) = (local_address(self.random(), 1), is_tagged.then_some(out.1));
        self.in_flight.insert(to, (out, round));
        let mut frames = vec![Self::frame(to, self.source, tag)];
        if self.known.get(&out).is_some_and(|exit| exit.entries.contains_key(&out)) {
            let echo = self.echo_address(out.0);
            frames.push(Self::frame(echo, echo, tag));
        }
        if let Some(exit) = self.known.get_mut(&out) {
            (exit.last_probed, exit.echoes) = (round, exit.echoes.saturating_sub(1));
            exit.entries.values_mut().for_each(|left| *left -= 1);
            exit.entries.retain(|_, left| *left > 0);
        }
        frames
    }

    /// Records that a probe with destination `to` has come in at `at`. An unknown one is ignored.
    pub fn record_return(&mut self, to: [u8; 6], at: Endpoint) {
        let left = 1 + MISSES + self.random() % MISSES;
        if to == self.echo_address(at.0) {
            self.known.get_mut(&at).into_iter().for_each(|exit| exit.echoes = left);
        } else if let Some(&(out, _)) = self.in_flight.get(&to) {
            let entries = &mut self.known.entry(out).or_default().entries;
            if entries.len() < PATHS_KEPT || entries.contains_key(&at) || at == out {
                entries.insert(at, left);
            }
        }
    }

    /// Drops expired probes, and all probes and paths of the endpoints for which `exists` is false.
    pub fn retain(&mut self, round: u64, exists: impl Fn(Endpoint) -> bool) {
        self.in_flight.retain(|_, &mut (out, sent)| round - sent < PROBE_LIFETIME && exists(out));
        self.known.retain(|&out, exit| {
            exit.entries.retain(|&back, _| exists(back));
            exists(out) && !exit.entries.is_empty()
        });
    }

    /// Returns the endpoints that paths start from, each with the round in which it was last
    /// probed.
    pub fn exits(&self) -> impl Iterator<Item = (Endpoint, u64)> {
        self.known.iter().map(|(&out, exit)| (out, exit.last_probed))
    }

    /// Returns every proven path: the endpoint that frames leave by, and the one where they return.
    pub fn all(&self) -> impl Iterator<Item = (Endpoint, Endpoint)> {
        self.known.iter().flat_map(|(&out, exit)| {
            let is_proven = move |back: &Endpoint| *back != out || exit.echoes > 0;
            exit.entries.keys().copied().filter(is_proven).map(move |back| (out, back))
        })
    }

    /// Drops a port's probes and paths, and changes its echo address.
    pub fn clear_paths(&mut self, round: u64, id: PortId) {
        self.links_lost[id.index()] = self.links_lost[id.index()].wrapping_add(1);
        self.retain(round, |(port, _)| port != id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoints() -> [Endpoint; 2] {
        [1, 2].map(|port| (PortId::new(port).unwrap(), Domain(0)))
    }

    fn destination(frame: [u8; 60]) -> [u8; 6] {
        *frame.first_chunk().unwrap()
    }

    #[test]
    fn a_path_lasts_while_probes_take_it_and_none_can_be_guessed_or_inherited() {
        let (mut paths, [a, b]) = (Paths::new(), endpoints());
        let to = destination(paths.probe(a, false, 0)[0]);
        paths.record_return([to[0], to[1], to[2], to[3], to[4], !to[5]], b);
        assert_eq!(paths.all().count(), 0);
        paths.record_return(to, b);
        let lasted =
            (0..).take_while(|_| paths.all().eq([(a, b)]) && paths.probe(a, false, 1).len() == 1);
        assert!((MISSES + 1..=2 * MISSES).contains(&(lasted.count() as u64)));
        paths.clear_paths(1, a.0);
        paths.record_return(to, b);
        assert_eq!(paths.all().count(), 0);
    }

    #[test]
    fn a_probe_that_returns_to_its_port_counts_only_if_one_to_its_own_source_does_too() {
        let (mut paths, [a, _]) = (Paths::new(), endpoints());
        let first = paths.probe(a, false, 0);
        paths.record_return(destination(first[0]), a);
        assert_eq!(paths.all().count(), 0);
        let second = paths.probe(a, false, 1);
        // All that a tenant behind the port can know.
        paths.record_return(paths.source, a);
        assert_eq!(paths.all().count(), 0);
        paths.record_return(destination(second[1]), a);
        assert!(paths.all().eq([(a, a)]));
    }
}
