// SPDX-License-Identifier: MIT
//! One virtqueue that is running: its ring, its memory and its eventfds.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_core::{Packet, Piece};

use super::layout::{Layout, Place, Used};
use super::memory::{Memory, Offence, Span};
use super::packed::Packed;
use super::receive::{Batch, PARTS_ROOM, receive};
use super::split::Split;
use super::transmit::{PIECES_ROOM, discard, transmit};
use crate::leader::device::Sending;
use crate::ports::vhost::features::Features;
use crate::sys::eventfd::{self, Meter};
use crate::sys::poller::Watch;

/// How long a full queue may hold up the frames for the port's other queues.
const STALL: Duration = Duration::from_secs(2);

pub struct Pieces(pub Vec<Piece>);

// SAFETY: they point into the memory that their context holds.
unsafe impl Send for Pieces {}

/// All but the ring. The lists are one burst's, and never outgrow their first size.
pub struct Context {
    pub memory: Memory,
    pub features: Features,
    pub size: usize,
    /// The longest untagged frame that the guest's MTU allows.
    pub frame_max: u32,
    /// Of the frames that stand for segments, the longest that the guest has had room for.
    pub longest_taken: u32,
    /// The guest has sent a frame from a region that is left out.
    pub sent_from_left_out: bool,
    pub used: Vec<Used>,
    pub spans: Vec<Span>,
    pub pieces: Pieces,
}

enum Ring {
    Split(Split),
    Packed(Packed),
}

/// Each layout gets loops of its own.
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
    /// They are discarded.
    Disabled,
    /// They stay. It is disabled and has not been kicked, and is likely about to be enabled.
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
    pub meter: Meter,
    full_since: Option<Instant>,
}

impl Queue {
    pub fn new(
        memory: Memory,
        features: Features,
        place: Place,
        frame_max: u32,
        kick: Arc<OwnedFd>,
    ) -> Result<Self, Offence> {
        let addresses = place.addresses.ok_or("a ring has no address")?;
        let ring = if features.packed() {
            Ring::Packed(Packed::new(&memory, place.size, addresses)?)
        } else {
            Ring::Split(Split::new(&memory, place.size, addresses, features.event_index())?)
        };
        let context = Context {
            memory,
            features,
            size: place.size.into(),
            frame_max,
            longest_taken: 0,
            sent_from_left_out: false,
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
            meter: Meter::new(),
            full_since: None,
        })
    }

    /// As [`Layout::resume`].
    pub fn resume(&mut self, receives: bool, base: u32) -> Result<usize, Offence> {
        with_ring!(&mut self.ring, ring => ring.resume(&self.context.memory, receives, base))
    }

    /// As [`Layout::erase_record`].
    pub fn erase_record(&mut self) {
        with_ring!(&mut self.ring, ring => ring.erase_record(&self.context.memory));
    }

    #[inline]
    pub fn has_sent_from_left_out(&self) -> bool {
        self.context.sent_from_left_out
    }

    pub fn interrupt(&self) {
        self.call.iter().for_each(|call| eventfd::ring(call));
    }

    /// Returns whether any buffer was used.
    #[inline]
    fn finish(&mut self, interrupt: Result<bool, Offence>) -> Result<bool, Offence> {
        let buffers = self.context.used.len();
        self.context.used.clear();
        // First, since zeros in the place of a ring look like other offences.
        if self.context.memory.has_shrunk() {
            return Err("a file of guest memory has shrunk");
        }
        if interrupt? {
            self.interrupt();
        }
        self.meter.credit(buffers);
        Ok(buffers > 0)
    }

    #[inline]
    pub fn transmit(&mut self, to: &mut Sending) -> Result<bool, Offence> {
        let context = &mut self.context;
        let interrupt = match self.state {
            State::Enabled => with_ring!(&mut self.ring, ring => transmit(ring, context, to)),
            State::Disabled => with_ring!(&mut self.ring, ring => discard(ring, context, to)),
            State::AwaitsKick => Ok(false),
        };
        self.finish(interrupt)
    }

    /// A queue that is not `alone` gives up on frames once it has stalled.
    #[inline]
    pub fn receive<'a, P: Packet + ?Sized + 'a>(
        &mut self,
        frame: impl Fn(usize) -> &'a P,
        batch: &mut Batch,
        alone: bool,
    ) -> Result<bool, Offence> {
        let interrupt =
            with_ring!(&mut self.ring, ring => receive(ring, &mut self.context, frame, batch));
        if alone || !self.context.used.is_empty() {
            self.full_since = None;
        } else if batch.left != 0
            && self.full_since.get_or_insert_with(Instant::now).elapsed() > STALL
        {
            batch.stalled = std::mem::take(&mut batch.left);
        }
        self.finish(interrupt)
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
