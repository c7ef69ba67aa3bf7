// SPDX-License-Identifier: MIT
//! Moves frames from a ring on which the peer sends into the switch.

use std::time::Duration;

use pvio_core::abi::{CHAIN_MAX, FRAME_MAX, SLOT_MORE};
use pvio_core::{Piece, Reason, Slot};

use super::backoff::{Backoff, LONGEST};
use super::distance::Distance;
use super::ring::{OVERRUN, Ring, RingError};
use crate::leader::device::{BURST, BURST_BYTES, Sending};
use crate::ports::span::{EVICT_FROM, Span};
use crate::sys::eventfd::FloodDetector;

/// The most slots in a burst, whose last frame may be the longest chain.
const SLOTS_MAX: usize = BURST + CHAIN_MAX;
/// The longest pause between looks at a ring whose peer sends frames but no interrupts.
const LONGEST_IN_USE: Duration = Duration::from_millis(4);

/// What is known of whether the peer interrupts us when it sends.
#[derive(Clone, Copy, PartialEq)]
enum Interrupts {
    /// It has sent neither a frame nor an interrupt.
    Unknown,
    /// It has sent only frames. A DPDK secondary process, for one, does not have the eventfd.
    Missing,
    Working,
    /// It has sent so many without frames that we no longer listen.
    Ignored,
}

pub struct Inbound {
    ring: Ring,
    /// Scratch space for one burst, which never outgrows its initial capacity.
    pieces: Vec<Piece>,
    /// The next slots are the rest of a chain that was dropped as too long.
    is_in_long_chain: bool,
    /// What we last wrote in the ring's flags, if anything.
    is_masked: Option<bool>,
    /// We have unmasked the interrupt, and have not asked for another look since.
    has_just_unmasked: bool,
    interrupts: Interrupts,
    flood: FloodDetector,
    backoff: Backoff,
    distance: Distance,
}

// SAFETY: the pieces point into memory that the ring holds.
unsafe impl Send for Inbound {}

impl Inbound {
    pub fn new(ring: Ring) -> Self {
        Self {
            ring,
            pieces: Vec::with_capacity(SLOTS_MAX),
            is_in_long_chain: false,
            is_masked: None,
            has_just_unmasked: false,
            interrupts: Interrupts::Unknown,
            flood: FloodDetector::new(),
            backoff: Backoff::default(),
            distance: Distance::new(),
        }
    }

    /// Starts a new ring. A client offers all its buffers only now, because a server may reset the
    /// indices as it connects.
    pub fn begin(&mut self) {
        if self.ring.is_client() {
            self.ring.publish(self.ring.size);
        }
        self.ring.record(0);
    }

    /// Carries on after an earlier daemon. The burst that it was sending is skipped, so that no
    /// frame is sent twice. Returns how many slots that had.
    pub fn resume(&mut self) -> usize {
        let count = self.ring.recorded();
        if count == 0 || count > self.ring.claimed().min(SLOTS_MAX) {
            return 0;
        }
        self.release(count, true);
        count
    }

    pub fn has_frames(&self) -> bool {
        self.ring.claimed() != 0
    }

    /// Gives slots back to the peer.
    #[inline]
    fn release(&mut self, count: usize, has_chains: bool) {
        let (ring, slots) = (&self.ring, 0..count.min(self.ring.size));
        if ring.is_client() {
            slots.for_each(|slot| ring.write(slot, ring.empty_buffer(slot)));
        } else if has_chains {
            // DPDK does not clear the flag in a frame's first descriptor. A lap later, it would
            // chain a frame of one buffer to the next.
            slots.for_each(|slot| ring.unchain(slot));
        }
        self.ring.publish(count);
    }

    /// Drops slots that cannot be sent.
    #[cold]
    fn skip(&mut self, count: usize) -> usize {
        self.ring.record(count);
        self.release(count, true);
        count
    }

    #[cold]
    fn skip_rest_of_chain(&mut self) -> usize {
        let most = self.ring.ready.min(SLOTS_MAX);
        let last = (0..most).find(|&slot| !self.ring.read(slot).has_next);
        self.is_in_long_chain = last.is_none();
        self.skip(last.map_or(most, |slot| slot + 1))
    }

    /// DPDK miscounts the room for a chain in a ring that is nearly full, and then writes over the
    /// frames that wait. It would not connect again, so a ring with chains loses only its frames.
    #[cold]
    fn recover_from_overrun(&mut self, to: &mut Sending) -> Result<usize, RingError> {
        let (ring, claimed) = (&self.ring, self.ring.claimed());
        let ends = (0..ring.size).filter(|&slot| !ring.read(slot).has_next).count();
        if ends == ring.size {
            return Err(OVERRUN);
        }
        // The frames that were overwritten are taken to be like those that are left.
        to.discard(Reason::BadIndex, (claimed * ends).div_ceil(ring.size).max(1) as u32);
        self.is_in_long_chain = false;
        Ok(self.skip(claimed))
    }

    /// Fills `pieces` with a burst of whole frames. Returns how many slots it has read, which may
    /// go on into a chain that is unfinished or too long, and whether it saw any chain.
    #[inline(always)]
    fn gather(&mut self) -> Result<(usize, bool), RingError> {
        let Self { ring, pieces, .. } = self;
        let (mut whole, mut bytes, mut has_chains) = (0, 0, false);
        pieces.clear();
        ring.prefetch(ring.ready.min(BURST), false);
        while pieces.len() < ring.ready.min(whole + CHAIN_MAX) {
            let descriptor = ring.read(pieces.len());
            let span = match ring.bytes(descriptor) {
                Ok(span) => span,
                Err(error) if whole == 0 => return Err(error),
                // The frames before it are sent. The next burst begins with this one.
                Err(_) => break,
            };
            span.prefetch(0);
            let flags = if descriptor.has_next { SLOT_MORE } else { 0 };
            pieces.push(Piece {
                at: span.at,
                slot: Slot { len: span.len, flags, ..Slot::default() },
            });
            bytes += span.len as usize;
            has_chains |= descriptor.has_next;
            if !descriptor.has_next {
                whole = pieces.len();
                if whole >= BURST || bytes >= BURST_BYTES {
                    break;
                }
            }
        }
        let read = pieces.len();
        pieces.truncate(whole);
        Ok((read, has_chains))
    }

    /// Spares a distant peer from taking back, one by one, the lines that it will write a lap later.
    /// A peer that copies its frames has their buffers in region 0, and rewrites those. One that does
    /// not may send our own lines back untouched, and is sure to rewrite only the descriptors.
    #[inline(never)]
    fn evict_burst(&self) {
        if self.ring.read(0).region != 0 {
            return self.ring.evict(self.pieces.len());
        }
        // A longer piece was dropped unread, and flushing it could take seconds.
        for Piece { at, slot } in self.pieces.iter().filter(|it| it.slot.len as usize <= FRAME_MAX)
        {
            let span = Span { at: at.cast_mut(), address: 0, len: slot.len };
            (0..slot.len as usize).step_by(64).for_each(|line| span.evict(line));
        }
    }

    /// Returns how many slots it has used.
    #[inline(always)]
    fn send_burst(&mut self, to: &mut Sending) -> Result<usize, RingError> {
        if self.ring.fetch(BURST).is_err() {
            return self.recover_from_overrun(to);
        }
        if self.ring.ready == 0 {
            return Ok(0);
        }
        if self.is_in_long_chain {
            return Ok(self.skip_rest_of_chain());
        }
        let last = self.ring.ready.min(BURST) - 1;
        let evicts = last + 1 >= EVICT_FROM && self.distance.is_far(|| self.ring.read(last));
        let (read, has_chains) = self.gather().inspect_err(|_| to.discard(Reason::BadOffset, 1))?;
        let count = self.pieces.len();
        if count > 0 {
            self.ring.record(count);
            // SAFETY: each piece lies in a mapping, after which a page is readable.
            unsafe { to.send(&self.pieces) };
            if evicts {
                self.evict_burst();
            }
            self.release(count, has_chains);
        } else if read == CHAIN_MAX.min(self.ring.size) {
            to.discard(Reason::BadChain, 1);
            self.is_in_long_chain = true;
            return Ok(self.skip(read));
        }
        Ok(count)
    }

    /// Sends at most one burst. Returns whether there was any.
    #[inline]
    pub fn transmit(&mut self, to: &mut Sending) -> Result<bool, RingError> {
        let used = self.send_burst(to);
        self.ring.check_files()?;
        let used = used?;
        if used > 0 {
            // Masking only now, and not whenever the leader looks, lets an idle ring stay unmasked.
            self.set_masked(true);
            self.flood.credit(used);
            self.backoff.reset();
            if self.interrupts == Interrupts::Unknown {
                self.interrupts = Interrupts::Missing;
            }
        }
        Ok(used > 0)
    }

    #[inline]
    fn set_masked(&mut self, is_masked: bool) {
        if self.is_masked.replace(is_masked) != Some(is_masked) {
            self.ring.mask_interrupt(is_masked);
            self.has_just_unmasked = !is_masked;
        }
    }

    /// Asks the peer to interrupt us when it sends.
    pub fn fall_asleep(&mut self) {
        self.set_masked(self.interrupts == Interrupts::Ignored);
    }

    /// When a sleeping leader should look at the ring, even if no interrupt comes.
    pub fn wake_after(&mut self) -> Option<Duration> {
        // DPDK and VPP have no fence between moving their index and reading the mask. They may have
        // seen the old mask while we saw the old index.
        let may_have_missed = std::mem::take(&mut self.has_just_unmasked);
        match self.interrupts {
            Interrupts::Working => may_have_missed.then_some(Duration::ZERO),
            Interrupts::Unknown => Some(self.backoff.next(LONGEST)),
            Interrupts::Missing | Interrupts::Ignored => Some(self.backoff.next(LONGEST_IN_USE)),
        }
    }

    /// Takes an interrupt. Returns false if they have become a flood, and should not be watched.
    pub fn on_interrupt(&mut self) -> bool {
        if self.flood.is_flooded(&self.ring.interrupt) {
            self.interrupts = Interrupts::Ignored;
        } else if self.interrupts != Interrupts::Ignored {
            self.interrupts = Interrupts::Working;
        }
        self.interrupts != Interrupts::Ignored
    }
}
