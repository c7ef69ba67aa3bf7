// SPDX-License-Identifier: MIT
//! One ring's indices and descriptors. Only this module turns a descriptor into a pointer.
//!
//! Whichever way its frames go, the client gives slots to the server by moving `head`, and the server
//! gives them back by moving `tail`. Both count up for ever in 16 bits. So the server may work on the
//! slots from `tail` up to `head`, and the client on those from `head` up to `tail` plus the size.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::fence;

use crate::ports::memif::message::RingPlace;
use crate::ports::span::Span;
use crate::sys::guest_file::{GuestFile, ShrinkWatch};

/// Why a ring cannot be used, worded for the peer and for the port's status.
pub type RingError = &'static str;
pub const OVERRUN: RingError = "a ring's index is more than a ring ahead, or went back";
const OUTSIDE: RingError = "a descriptor points outside the shared regions";

/// DPDK and VPP allow no more.
pub const LOG2_SIZE_MAX: u8 = 14;

const MAGIC: u32 = 0x3e3_1f20;
/// The offsets of a ring's fields.
const COOKIE: usize = 0;
const FLAGS: usize = 4;
const HEAD: usize = 6;
const TAIL: usize = 64;
const DESCRIPTORS: usize = 128;
/// How far the record lies after our own index, in padding that no implementation uses.
const RECORD: usize = 2;
const DESCRIPTOR_LEN: usize = 16;
/// In a ring's flags: its receiver polls, and wants no interrupt.
const MASK_INTERRUPT: u16 = 1;
/// In a descriptor's flags: the frame goes on in the next slot.
const NEXT: u16 = 1;

/// As a client we make the buffers, and put each ring's after its descriptors. They lie a cache line
/// more than their length apart, so that small frames do not all compete for a few cache sets.
const OWN_BUFFER_LEN: u32 = 2048;
const OWN_BUFFER_STEP: u32 = OWN_BUFFER_LEN + 64;

fn ring_len(log2_size: u8) -> u32 {
    (DESCRIPTORS + (DESCRIPTOR_LEN << log2_size)) as u32
}

/// The bytes that a ring of our own making takes, with its buffers.
pub fn own_ring_len(log2_size: u8) -> u32 {
    (ring_len(log2_size) + (OWN_BUFFER_STEP << log2_size)).next_multiple_of(64)
}

/// Our copy of a descriptor.
#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    pub has_next: bool,
    pub region: u16,
    pub len: u32,
    pub offset: u32,
}

/// Slots are numbered from the first that we have not given to the peer yet.
pub struct Ring {
    span: Span,
    pub size: usize,
    /// The offsets of the index that we move, and of the peer's.
    ours: usize,
    theirs: usize,
    /// Where the buffers begin, if we are the client and so have made them.
    own_buffers: Option<u32>,
    /// Our index. It is read from the ring only once.
    next: u16,
    /// How many slots we may work on, by the peer's index as we last read it.
    pub ready: usize,
    regions: Box<[Span]>,
    files: Box<[Arc<GuestFile>]>,
    shrinking: ShrinkWatch,
    pub interrupt: Arc<OwnedFd>,
}

impl Ring {
    /// Checks that the ring lies within one of the regions, none of which may reach 4 GiB.
    pub fn new(
        files: &[Arc<GuestFile>],
        place: RingPlace,
        is_server: bool,
        interrupt: Arc<OwnedFd>,
    ) -> Result<Self, RingError> {
        if place.log2_size > LOG2_SIZE_MAX {
            return Err("a ring has over 16384 slots");
        }
        let whole =
            |file: &Arc<GuestFile>| Span { at: file.start, address: 0, len: file.size as _ };
        let regions: Box<[Span]> = files.iter().map(whole).collect();
        let span = (regions.get(usize::from(place.region)))
            .and_then(|region| region.part(place.offset, ring_len(place.log2_size)))
            .filter(|span| span.at.addr().is_multiple_of(8))
            .ok_or("a ring is misaligned, or not within its region")?;
        let (ours, theirs) = if is_server { (TAIL, HEAD) } else { (HEAD, TAIL) };
        Ok(Self {
            span,
            size: 1 << place.log2_size,
            ours,
            theirs,
            own_buffers: (!is_server).then_some(place.offset + span.len),
            next: span.load(ours),
            ready: 0,
            regions,
            files: files.into(),
            shrinking: ShrinkWatch::default(),
            interrupt,
        })
    }

    /// Writes the cookie and the descriptors of a ring that we have made.
    pub fn format(&self) {
        self.span.store(COOKIE, MAGIC);
        (0..self.size).for_each(|slot| self.write(slot, self.empty_buffer(slot)));
    }

    pub fn has_cookie(&self) -> bool {
        self.span.load::<u32>(COOKIE) == MAGIC
    }

    #[inline]
    pub fn is_client(&self) -> bool {
        self.own_buffers.is_some()
    }

    /// Fails if the peer has truncated a file. That then reads as zeros, which can look like any
    /// other error, so this comes first.
    #[inline]
    pub fn check_files(&self) -> Result<(), RingError> {
        match self.shrinking.has_shrunk(self.files.iter().map(|file| &**file)) {
            true => Err("the file of a shared region has shrunk"),
            false => Ok(()),
        }
    }

    /// How many slots the peer's index gives us now. It has not been checked.
    #[inline]
    pub fn claimed(&self) -> usize {
        let lap = if self.is_client() { self.size as u16 } else { 0 };
        let theirs: u16 = self.span.load(self.theirs);
        // Pairs with the peer's release of its index.
        fence(Acquire);
        theirs.wrapping_add(lap).wrapping_sub(self.next).into()
    }

    /// Reads and checks the peer's index, unless `wanted` slots are known to be ready.
    #[inline]
    pub fn fetch(&mut self, wanted: usize) -> Result<(), RingError> {
        if self.ready < wanted {
            self.ready = Some(self.claimed()).filter(|&it| it <= self.size).ok_or(OVERRUN)?;
        }
        Ok(())
    }

    /// Gives the first `count` slots to the peer.
    #[inline]
    pub fn publish(&mut self, count: usize) {
        self.next = self.next.wrapping_add(count as u16);
        self.ready = self.ready.saturating_sub(count);
        // Pairs with the peer's acquire of our index.
        fence(Release);
        self.span.store(self.ours, self.next);
    }

    /// Notes for the next daemon that the first `count` slots are about to be sent.
    #[inline]
    pub fn record(&self, count: usize) {
        self.span.store(self.ours + RECORD, self.next.wrapping_add(count as u16));
    }

    /// How many slots were recorded and never published. It has not been checked.
    pub fn recorded(&self) -> usize {
        self.span.load::<u16>(self.ours + RECORD).wrapping_sub(self.next).into()
    }

    #[inline]
    pub fn wants_interrupt(&self) -> bool {
        self.span.load::<u16>(FLAGS) & MASK_INTERRUPT == 0
    }

    pub fn mask_interrupt(&self, is_masked: bool) {
        self.span.store(FLAGS, if is_masked { MASK_INTERRUPT } else { 0 });
    }

    #[inline(always)]
    fn position(&self, slot: usize) -> usize {
        (usize::from(self.next) + slot) & (self.size - 1)
    }

    #[inline(always)]
    fn offset_of(&self, slot: usize) -> usize {
        DESCRIPTORS + DESCRIPTOR_LEN * self.position(slot)
    }

    /// Starts to fetch the descriptors of the first `count` slots.
    #[inline(always)]
    pub fn prefetch(&self, count: usize, to_write: bool) {
        for at in (0..count).step_by(4).map(|slot| self.offset_of(slot)) {
            if to_write { self.span.prefetch_to_write(at) } else { self.span.prefetch(at) }
        }
    }

    /// Sends the lines that the descriptors of the first `count` slots complete to memory. See
    /// [`Span::evict`].
    #[inline]
    pub fn evict(&self, count: usize) {
        let ends = (0..count).filter(|&slot| self.position(slot) % 4 == 3);
        ends.for_each(|slot| self.span.evict(self.offset_of(slot)));
    }

    /// Reads a descriptor exactly once.
    #[inline(always)]
    pub fn read(&self, slot: usize) -> Descriptor {
        let (first, second) = self.span.load_pair(self.offset_of(slot));
        Descriptor {
            has_next: first as u16 & NEXT != 0,
            region: (first >> 16) as u16,
            len: (first >> 32) as u32,
            offset: second as u32,
        }
    }

    /// Writes a descriptor. Only the client says where a buffer is.
    #[inline(always)]
    pub fn write(&self, slot: usize, Descriptor { has_next, region, len, offset }: Descriptor) {
        let (at, flags) = (self.offset_of(slot), if has_next { NEXT } else { 0 });
        self.span.store(at, u64::from(flags) | u64::from(region) << 16 | u64::from(len) << 32);
        if self.is_client() {
            self.span.store(at + 8, u64::from(offset));
        }
    }

    /// Clears a descriptor's flags, and nothing else.
    pub fn unchain(&self, slot: usize) {
        self.span.store(self.offset_of(slot), 0u16);
    }

    /// The buffer that a slot offers for a frame to be written into.
    #[inline(always)]
    pub fn empty_buffer(&self, slot: usize) -> Descriptor {
        match self.own_buffers {
            Some(start) => {
                let offset = start + OWN_BUFFER_STEP * self.position(slot) as u32;
                Descriptor { has_next: false, region: 0, len: OWN_BUFFER_LEN, offset }
            }
            None => self.read(slot),
        }
    }

    /// Checks that a descriptor's bytes lie within its region.
    #[inline(always)]
    pub fn bytes(&self, descriptor: Descriptor) -> Result<Span, RingError> {
        let region = self.regions.get(usize::from(descriptor.region));
        region.and_then(|region| region.part(descriptor.offset, descriptor.len)).ok_or(OUTSIDE)
    }
}
