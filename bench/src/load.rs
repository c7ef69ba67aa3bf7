// SPDX-License-Identifier: MIT
//! What a sender sends.

use anyhow::{Result, ensure};
use pvio_control::Mac;
use pvio_traffic::{Generator, Mix, Plan, Sizes, Source, Tally};

/// The addresses on each side of mixed traffic.
pub const ADDRESSES: u32 = 1024;
/// The largest batch of an end that shares its core with the other.
pub const SERVED_BATCH: u32 = 128;

#[derive(Clone)]
pub struct Load {
    pub sizes: Sizes,
    /// On each side.
    pub addresses: u32,
    pub batch: u32,
    /// It writes only each frame's header anew, as the peers' senders do, and not every byte.
    pub stamp: bool,
    /// Frames between different addresses may overtake each other.
    pub may_reorder: bool,
}

/// The address of end 0 or 1.
pub fn address(end: usize) -> Mac {
    Mac::of_name(["a", "b"][end])
}

impl Load {
    /// One size between one pair of addresses, in the batches that suit a sender with its own core.
    pub fn of(size: usize) -> Self {
        Self {
            sizes: size.into(),
            addresses: 1,
            batch: Plan::best_batch(size),
            stamp: false,
            may_reorder: false,
        }
    }

    /// As [`Load::of`], for ends that share a core.
    pub fn served(size: usize) -> Self {
        Self { batch: Plan::best_batch(size).min(SERVED_BATCH), ..Self::of(size) }
    }

    pub fn imix() -> Self {
        Self { sizes: Sizes::imix(), addresses: ADDRESSES, ..Self::served(60) }
    }

    /// This load, and for frames that are more than a header, also its stamped form.
    pub fn and_stamped(self) -> Vec<Self> {
        let stamped = (self.sizes.largest() > 64).then(|| Self { stamp: true, ..self.clone() });
        [self].into_iter().chain(stamped).collect()
    }

    pub fn describe(&self, layout: &str) -> String {
        format!("{layout}, {} B{}", self.sizes.mean(), if self.stamp { " stamped" } else { "" })
    }

    /// Fails if a frame was wrong, or out of order where it may not be.
    pub fn ensure_sound(&self, tally: &Tally) -> Result<()> {
        let reordered = if self.may_reorder { 0 } else { tally.reordered };
        ensure_sound(&Tally { reordered, ..*tally })
    }

    /// Frames from end 0 or 1 to the other.
    pub fn generator(&self, end: usize) -> Box<dyn Generator + Send> {
        let (from, to) = (address(end), address(1 - end));
        match self.sizes.single().filter(|_| self.addresses == 1) {
            Some(size) => Box::new(Source::new(from, to, size).stamping(self.stamp)),
            None => {
                Box::new(Mix::new(from, &[to], &self.sizes, self.addresses).stamping(self.stamp))
            }
        }
    }
}

/// The frames that are missing from a stream: its gaps, less those that a late frame has filled.
pub fn missing(tally: &Tally) -> u64 {
    tally.lost.saturating_sub(tally.reordered)
}

/// Fails if a frame was wrong or out of order.
pub fn ensure_sound(tally: &Tally) -> Result<()> {
    ensure!(tally.corrupt + tally.reordered == 0, "the receiver's check failed: {tally:?}");
    Ok(())
}
