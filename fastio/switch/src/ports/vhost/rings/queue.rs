// SPDX-License-Identifier: MIT
//! One virtqueue that is running: its ring, its memory and its eventfds.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use pvio_core::{Packet, Piece};

use super::layout::{Layout, Used, VringConfig};
use super::memory::{Memory, RingError, Span};
use super::packed::Packed;
use super::receive::{PARTS_ROOM, receive};
use super::split::Split;
use super::transmit::{PIECES_ROOM, discard, transmit};
use crate::leader::device::Sending;
use crate::ports::batch::{Batch, StallTimer};
use crate::ports::vhost::features::Features;
use crate::sys::eventfd::{self, FloodDetector};
use crate::sys::poller::Watch;

pub struct Pieces(pub Vec<Piece>);

// SAFETY: they point into the memory that their context holds.
unsafe impl Send for Pieces {}

/// A queue's state apart from its ring, so that the two can be borrowed separately. The vectors are
/// scratch space for one burst, and never outgrow their initial capacity.
pub struct Context {
    pub memory: Memory,
    pub features: Features,
    pub size: usize,
    /// The longest untagged frame that the guest's MTU allows.
    pub frame_max: u32,
    /// The longest GSO frame that the guest has had room for so far.
    pub longest_gso_taken: u32,
    /// The guest has sent a frame from a region that we do not map.
    pub sent_from_unmapped: bool,
    pub used: Vec<Used>,
    pub spans: Vec<Span>,
    pub pieces: Pieces,
}

enum Ring {
    Split(Split),
    Packed(Packed),
}

/// Dispatches on the layout once, so that the loops in `$work` are compiled separately for each.
macro_rules! with_ring {
    ($ring:expr, $name:ident => $work:expr) => {
        match $ring {
            Ring::Split($name) => $work,
            Ring::Packed($name) => $work,
        }
    };
}

/// What becomes of the frames on a transmit ring (vhost-user, "Ring states").
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Enabled,
    /// Frames are taken from the ring and discarded.
    Disabled,
    /// Frames stay on the ring. It is disabled and has not been kicked, so the front end is
    /// probably about to enable it.
    AwaitsKick,
}

pub struct Queue {
    pub state: State,
    ring: Ring,
    context: Context,
    wants_kicks: Option<bool>,
    pub kick: Arc<OwnedFd>,
    pub watch: Option<Watch>,
    pub call: Option<Arc<OwnedFd>>,
    pub error: Option<Arc<OwnedFd>>,
    pub flood: FloodDetector,
    stall: StallTimer,
}

impl Queue {
    /// Checks that the ring lies in guest memory, and creates an enabled queue. Call
    /// [`Queue::resume`] before using it.
    pub fn new(
        memory: Memory,
        features: Features,
        vring: VringConfig,
        frame_max: u32,
        kick: Arc<OwnedFd>,
    ) -> Result<Self, RingError> {
        let addresses = vring.addresses.ok_or("a ring has no address")?;
        let ring = if features.packed() {
            Ring::Packed(Packed::new(&memory, vring.size, addresses)?)
        } else {
            Ring::Split(Split::new(&memory, vring.size, addresses, features)?)
        };
        let context = Context {
            memory,
            features,
            size: vring.size.into(),
            frame_max,
            longest_gso_taken: 0,
            sent_from_unmapped: false,
            used: Vec::with_capacity(PARTS_ROOM),
            spans: Vec::with_capacity(PARTS_ROOM),
            pieces: Pieces(Vec::with_capacity(PIECES_ROOM)),
        };
        Ok(Self {
            state: State::Enabled,
            ring,
            context,
            wants_kicks: None,
            kick,
            watch: None,
            call: None,
            error: None,
            flood: FloodDetector::new(),
            stall: StallTimer::default(),
        })
    }

    /// As [`Layout::resume`].
    pub fn resume(&mut self, receives: bool, base: u32) -> Result<usize, RingError> {
        with_ring!(&mut self.ring, ring => ring.resume(&self.context.memory, receives, base))
    }

    /// As [`Layout::erase_record`].
    pub fn erase_record(&mut self) {
        with_ring!(&mut self.ring, ring => ring.erase_record(&self.context.memory));
    }

    #[inline]
    pub fn has_sent_from_unmapped(&self) -> bool {
        self.context.sent_from_unmapped
    }

    pub fn interrupt(&self) {
        self.call.iter().for_each(|call| eventfd::ring(call));
    }

    /// Ends a burst, and interrupts the guest if it wants that. Returns whether any buffer was
    /// used.
    #[inline]
    fn finish_burst(&mut self, interrupt: Result<bool, RingError>) -> Result<bool, RingError> {
        let buffers = self.context.used.len();
        self.context.used.clear();
        // Check this first: a truncated file reads as zeros, which would show up as some other
        // error.
        if self.context.memory.has_shrunk() {
            return Err("a file of guest memory has shrunk");
        }
        if interrupt? {
            self.interrupt();
        }
        self.flood.credit(buffers);
        Ok(buffers > 0)
    }

    /// Takes one burst from a transmit ring, as its [`State`] says. Returns whether there was any.
    #[inline]
    pub fn transmit(&mut self, to: &mut Sending) -> Result<bool, RingError> {
        let context = &mut self.context;
        let interrupt = match self.state {
            State::Enabled => with_ring!(&mut self.ring, ring => transmit(ring, context, to)),
            State::Disabled => with_ring!(&mut self.ring, ring => discard(ring, context, to)),
            State::AwaitsKick => Ok(false),
        };
        self.finish_burst(interrupt)
    }

    /// Writes frames of `batch` into a receive ring, and returns whether any buffer was used.
    /// Unless this is the port's `only_queue`, the frames that find no room are moved to
    /// `batch.stalled` once the ring has been full for too long.
    #[inline]
    pub fn receive<'a, P: Packet + ?Sized + 'a>(
        &mut self,
        frame: impl Fn(usize) -> &'a P,
        batch: &mut Batch,
        only_queue: bool,
    ) -> Result<bool, RingError> {
        let interrupt =
            with_ring!(&mut self.ring, ring => receive(ring, &mut self.context, frame, batch));
        self.stall.judge(batch, only_queue || !self.context.used.is_empty());
        self.finish_burst(interrupt)
    }

    pub fn ask_for_kicks(&mut self, on: bool) {
        if self.wants_kicks.replace(on) != Some(on) {
            with_ring!(&mut self.ring, ring => ring.ask_for_kicks(&self.context.memory, on));
        }
    }

    pub fn base(&self) -> u32 {
        with_ring!(&self.ring, ring => ring.base())
    }

    pub fn is_blank(&self) -> bool {
        with_ring!(&self.ring, ring => ring.is_blank())
    }
}
