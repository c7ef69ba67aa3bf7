// SPDX-License-Identifier: MIT
//! When to probe a mirror although no address has moved. Copies that come back into another VLAN,
//! or through the port that sent them, circle without a move. They do keep the mirror busy.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pvio_core::{MappedPort, PortId};

const LOOK: Duration = Duration::from_secs(1);
/// A mirror that gets this many frames between two looks is busy.
const BUSY_FRAMES: u64 = 500;
/// A mirror that stays busy is probed at this look, and again after each `REPEAT_LOOKS` more. Its
/// reader sees the probes, so they are rare.
const FIRST_LOOK: u64 = 3;
const REPEAT_LOOKS: u64 = 10;
/// For how many rounds its probe is awaited.
const ROUNDS: u32 = 3;

#[derive(Default)]
pub struct BusyMirrors {
    /// For each mirror: the frames that it had got at the last look, and its busy looks in a row.
    seen: BTreeMap<PortId, (u64, u64)>,
    next_look: Option<Instant>,
    due: Vec<PortId>,
    rounds_left: u32,
}

impl BusyMirrors {
    /// Looks at the mirrors if that is due. Returns when to call it again, if there are any.
    pub fn look<'a>(
        &mut self,
        now: Instant,
        mirrors: impl Iterator<Item = &'a MappedPort>,
    ) -> Option<Instant> {
        if self.next_look.is_none_or(|next| next <= now) {
            let before = std::mem::take(&mut self.seen);
            for mirror in mirrors {
                let counters = mirror.counters();
                let frames = counters.rx_frames + counters.rx_queued;
                let (earlier, looks) = before.get(&mirror.id()).copied().unwrap_or((frames, 0));
                let looks = if frames >= earlier + BUSY_FRAMES { looks + 1 } else { 0 };
                self.seen.insert(mirror.id(), (frames, looks));
                if looks % REPEAT_LOOKS == FIRST_LOOK {
                    self.due.push(mirror.id());
                    self.rounds_left = ROUNDS;
                }
            }
            self.next_look = (!self.seen.is_empty()).then(|| now + LOOK);
        }
        self.next_look
    }

    /// Whether a probe is to be sent, or awaited.
    pub fn needs_rounds(&self) -> bool {
        self.rounds_left > 0
    }

    /// Returns the mirrors to probe in this round.
    pub fn begin_round(&mut self) -> Vec<PortId> {
        self.rounds_left = self.rounds_left.saturating_sub(1);
        std::mem::take(&mut self.due)
    }
}
