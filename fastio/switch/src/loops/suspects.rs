// SPDX-License-Identifier: MIT
//! Where to look for a loop. Every loop makes addresses move between ports, but so do a migration
//! and a failover. Moves therefore only decide where probes are sent, and never what is blocked.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pvio_core::{Domain, MappedPort, PortId};

/// For how many rounds an address move is remembered.
const MOVE_LIFETIME: u64 = 50;
/// For how many rounds after a move the mirrors are probed, in case a probe is lost.
const RECENT_ROUNDS: u64 = 3;
/// A port is probed once this many addresses have moved to it (MAC flapping).
const FLAPPING_MOVES: u32 = 6;
/// The number of flooded frames in one round that counts as a storm, on a port that has had an
/// address move or a source address that could not be learned. Such a port may be the far end of a
/// one-way loop. Its own probes would not return, so all the ports of its domains are probed.
const STORM_FRAMES: u64 = 40;
/// The most domains of one port that are probed for a storm in a round.
const STORMS_PER_ROUND: usize = 8;

struct Suspect {
    moves: u32,
    last_move: u64,
    /// The domains in which addresses have moved, each with the round of its last move.
    domains: BTreeMap<Domain, u64>,
    /// The same domains, in the order in which they will be probed.
    turns: VecDeque<Domain>,
    /// The port's `tx_flooded` counter in the previous round.
    flooded: u64,
}

/// What to probe for one port in one round.
#[derive(Default)]
pub struct ProbeTargets {
    /// The domains in which to probe the port itself.
    pub own: Vec<Domain>,
    /// The domains in which to probe every port.
    pub storms: Vec<Domain>,
}

#[derive(Default)]
pub struct Suspects(BTreeMap<PortId, Suspect>);

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Collects the port's address moves since the last round, and returns what to probe because of
    /// them, in at most `most` domains. Call it once for each port in each round.
    pub fn review(&mut self, port: &MappedPort, round: u64, most: usize) -> ProbeTargets {
        let (id, (moves, domains)) = (port.id(), port.take_moves());
        let mut domains = domains.peekable();
        if domains.peek().is_none() && !self.0.contains_key(&id) {
            return ProbeTargets::default();
        }
        let flooded = port.counters().tx_flooded;
        let suspect = self.0.entry(id).or_insert_with(|| {
            let (domains, turns) = Default::default();
            Suspect { moves: 0, last_move: round, domains, turns, flooded }
        });
        suspect.moves = suspect.moves.saturating_add(moves);
        for domain in domains {
            suspect.last_move = round;
            if suspect.domains.insert(domain, round).is_none() {
                suspect.turns.push_front(domain);
            }
        }
        suspect.domains.retain(|_, last| round - *last < MOVE_LIFETIME);
        suspect.turns.retain(|domain| suspect.domains.contains_key(domain));

        let is_storm = flooded.saturating_sub(std::mem::replace(&mut suspect.flooded, flooded))
            >= STORM_FRAMES;
        let due = if is_storm || suspect.moves >= FLAPPING_MOVES {
            most.min(suspect.turns.len())
        } else {
            0
        };
        let own: Vec<Domain> = suspect.turns.drain(..due).collect();
        // Requeue them rotated, because only the first few are probed for a storm and each domain
        // must get its turn there.
        suspect.turns.extend(own.iter().cycle().skip(STORMS_PER_ROUND).take(due));
        let storms =
            own.iter().copied().take(if is_storm { STORMS_PER_ROUND } else { 0 }).collect();
        if round - suspect.last_move >= MOVE_LIFETIME {
            self.0.remove(&id);
        }
        ProbeTargets { own, storms }
    }

    /// The domains in which an address has moved in this round, or in the last few.
    pub fn new_domains(&self, round: u64) -> impl Iterator<Item = Domain> {
        let moves = self.0.values().flat_map(|suspect| &suspect.domains);
        let recent = moves.filter(|&(_, last)| round - last < RECENT_ROUNDS).map(|(&it, _)| it);
        BTreeSet::from_iter(recent).into_iter()
    }

    pub fn retain(&mut self, exists: impl Fn(PortId) -> bool) {
        self.0.retain(|&id, _| exists(id));
    }
}
