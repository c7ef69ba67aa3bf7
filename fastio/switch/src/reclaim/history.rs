// SPDX-License-Identifier: MIT
//! Which of a slab's chunks to give back. It has no clock: time is counted in looks at the slab.

use std::collections::BTreeMap;

use pvio_core::abi::{FIRST_INDEX, ROTATION};
use pvio_core::{Chunk, MappedPort};

/// A sender of a few frames at a time takes turns with this many of the lowest chunks.
const ALTERNATION: u32 = 2;
/// A bulk sender's rotation counts as in use for this many looks. A slow one may spend two of them
/// in the chunks that every sender uses.
const ROTATION_LOOKS: u8 = 3;
/// An idle lane keeps a chunk of which it has filled less, or a rare frame would cost page faults
/// each time.
const LANE_KEEPS: usize = 16 << 10;

#[derive(Clone, Copy, Default)]
struct Seen {
    last_use: u64,
    /// It has been used since it was last given back.
    is_resident: bool,
}

/// What has been seen of one attachment's slab.
#[derive(Default)]
pub struct History {
    /// The receive ring's head and tail at the last look.
    indices: Option<(u32, u32)>,
    /// No frame arrived between the last two looks.
    is_quiet: bool,
    rotation_looks: u8,
    chunks: BTreeMap<Chunk, Seen>,
}

impl History {
    /// Whether a look could find anything new. This is all that an idle port costs.
    pub fn needs_look(&self, port: &MappedPort) -> bool {
        let now = port.rx_indices();
        match self.indices {
            None => now != (FIRST_INDEX, FIRST_INDEX),
            Some(before) => !self.is_quiet || before != now,
        }
    }

    /// Whether no frame has arrived since the look before the last, so that lanes may be closed.
    pub fn is_quiet(&self) -> bool {
        self.is_quiet
    }

    /// Notes what has been used. Returns the chunks to give back, lowest first, and whether any
    /// more take memory.
    pub fn look(&mut self, port: &MappedPort) -> (Vec<Chunk>, bool) {
        let (head, tail) = port.rx_indices();
        self.is_quiet = self.indices.replace((head, tail)).is_some_and(|before| before.1 == tail);
        self.rotation_looks = self.rotation_looks.saturating_sub(1);
        let (mut unused, mut has_more) = (Vec::new(), false);
        for chunk in Chunk::all() {
            let (last_use, seen) = (port.last_use(chunk), self.chunks.get(&chunk));
            let seen = seen.copied().unwrap_or_default();
            let is_used = last_use != seen.last_use;
            if is_used {
                self.chunks.insert(chunk, Seen { last_use, is_resident: true });
                if (ALTERNATION..ROTATION).contains(&chunk.number()) {
                    self.rotation_looks = ROTATION_LOOKS;
                }
            }
            if is_used && !self.is_quiet {
                has_more = true;
            } else if is_used || seen.is_resident || port.filled_by_lane(chunk) >= LANE_KEEPS {
                unused.push(chunk);
            }
        }
        // Traffic that goes on would soon take these again.
        let kept = match self.rotation_looks {
            _ if self.is_quiet => 0,
            0 => ALTERNATION,
            _ => ROTATION,
        };
        has_more |= unused.extract_if(.., |chunk| chunk.number() < kept).count() > 0;
        (unused, has_more)
    }

    /// For a chunk that is held, and about to be given back.
    pub fn note_given_back(&mut self, port: &MappedPort, chunk: Chunk) {
        self.chunks.insert(chunk, Seen { last_use: port.last_use(chunk), is_resident: false });
    }
}
