// SPDX-License-Identifier: MIT
//! Where to look for a loop. Every loop makes addresses move between ports, but so do a migration
//! and a failover. Moves therefore only decide where probes are sent, and never what is blocked.

use std::collections::{BTreeMap, VecDeque};

use pvio_core::{Domain, MappedPort, PortId};

/// The rounds for which a move is remembered.
const MEMORY: u64 = 50;
/// A port to which addresses have moved this often is probed.
const FLAPPING: u32 = 6;
/// A port that floods this many frames in a round, after a move or from a source that it could not
/// teach, may be the far end of a loop that runs one way. Its probes would not return, so all the ports of its domains are probed.
const STORM: u64 = 40;
/// The most domains of one port for which that is done in a round.
const STORMS_A_ROUND: usize = 8;

struct Suspect {
    moves: u32,
    last_move: u64,
    /// Where addresses have moved, and in which round last. They take turns to be probed.
    domains: BTreeMap<Domain, u64>,
    turns: VecDeque<Domain>,
    flooded: u64,
}

/// What to probe for one port in one round.
#[derive(Default)]
pub struct Suspicion {
    /// The port itself, in these domains.
    pub own: Vec<Domain>,
    /// Every port of these domains.
    pub storms: Vec<Domain>,
}

#[derive(Default)]
pub struct Suspects(BTreeMap<PortId, Suspect>);

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the port's moves since the last round, and names up to `most` domains of its own.
    pub fn review(&mut self, port: &MappedPort, round: u64, most: usize) -> Suspicion {
        let (id, (moves, domains)) = (port.id(), port.take_moves());
        let mut domains = domains.peekable();
        if domains.peek().is_none() && !self.0.contains_key(&id) {
            return Suspicion::default();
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
        suspect.domains.retain(|_, last| round - *last < MEMORY);
        suspect.turns.retain(|domain| suspect.domains.contains_key(domain));

        let is_storm =
            flooded.saturating_sub(std::mem::replace(&mut suspect.flooded, flooded)) >= STORM;
        let due =
            if is_storm || suspect.moves >= FLAPPING { most.min(suspect.turns.len()) } else { 0 };
        let own: Vec<Domain> = suspect.turns.drain(..due).collect();
        // One more step, so that each domain gets its turn among the first few too.
        suspect.turns.extend(own.iter().cycle().skip(STORMS_A_ROUND).take(due));
        let storms = own.iter().copied().take(if is_storm { STORMS_A_ROUND } else { 0 }).collect();
        if round - suspect.last_move >= MEMORY {
            self.0.remove(&id);
        }
        Suspicion { own, storms }
    }

    pub fn retain(&mut self, exists: impl Fn(PortId) -> bool) {
        self.0.retain(|&id, _| exists(id));
    }
}
