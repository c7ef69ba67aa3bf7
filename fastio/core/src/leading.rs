// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A leader's calls into the body, which can take frames from and to devices with rings of their own.

use std::ffi::c_void;
use std::ptr::copy_nonoverlapping;

use crate::abi::{self, PORTS, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK};
use crate::view::RawView;
use crate::{Frame, MappedPort, PortId, Slot, Synced, Wakes};

type WakeBits = [u64; PORTS / 64];

unsafe extern "C" {
    fn fastio_lead_plain(view: &RawView, id: u32, wake: &mut WakeBits, sink: &RawSink) -> u32;
    fn fastio_lead_avx2(view: &RawView, id: u32, wake: &mut WakeBits, sink: &RawSink) -> u32;
    fn fastio_send_plain(
        view: &RawView,
        id: u32,
        wake: &mut WakeBits,
        sink: &RawSink,
        lane: u32,
        pieces: *const Piece,
        count: u32,
    ) -> u32;
    fn fastio_send_avx2(
        view: &RawView,
        id: u32,
        wake: &mut WakeBits,
        sink: &RawSink,
        lane: u32,
        pieces: *const Piece,
        count: u32,
    ) -> u32;
    fn fastio_chain_describe(chain: *const c_void, out: &mut Slot);
    fn fastio_chain_copy(chain: *const c_void, to: *mut u8, at: u32, len: u32);
    fn fastio_frame_finish(frame: &Piece, n: u32, out: *mut u8) -> u32;
    fn fastio_port_has_queued(view: &RawView, id: u32) -> bool;
    fn fastio_port_bypass(view: &RawView, id: u32, on: bool);
    fn fastio_port_accept(view: &RawView, id: u32, offloads: u32);
}

/// `struct pvio_piece`: like a transmit slot, for memory that is no slab.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Piece {
    /// Its bytes.
    pub at: *const u8,
    /// Its length, and what is unfinished in its frame. The offset is unused.
    pub slot: Slot,
}

/// A frame on its way to a device. Its sender may still be writing it, so it is only ever copied.
pub trait Packet {
    /// Its length, and what is unfinished in it.
    fn slot(&self) -> Slot;

    /// Copies `len` bytes from position `at`.
    ///
    /// # Safety
    /// They must lie within the frame, and `to` must have room for them.
    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize);
}

/// `struct plain`: a frame in one piece, of at least 16 bytes, with nothing left to do.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Plain {
    pub(crate) header: [u8; 16],
    pub(crate) at: *const u8,
    pub(crate) len: u32,
}

impl Plain {
    /// A frame of no bytes, to fill an array with.
    pub const NONE: Self = Self { header: [0; 16], at: std::ptr::dangling(), len: 0 };

    /// `None` unless the frame is plain.
    ///
    /// # Safety
    /// The result must not be used once the frame has been given back.
    #[inline]
    pub unsafe fn of(frame: Frame<'_>) -> Option<Self> {
        let header = *frame.data.first_chunk().filter(|_| frame.slot.flags == 0)?;
        Some(Self { header, at: frame.data.as_ptr(), len: frame.data.len() as u32 })
    }
}

impl Packet for Plain {
    #[inline]
    fn slot(&self) -> Slot {
        Slot { len: self.len, ..Slot::default() }
    }

    #[inline(always)]
    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise; each copy stays within the `len` bytes.
        unsafe {
            if at == 0 && (48..=80).contains(&len) {
                // Copies of fixed sizes need no call.
                copy_nonoverlapping(self.header.as_ptr(), to, 16);
                copy_nonoverlapping(self.at.add(16), to.add(16), 32);
                copy_nonoverlapping(self.at.add(len - 32), to.add(len - 32), 32);
                return;
            }
            copy_nonoverlapping(self.at.add(at), to, len);
            // The header that was classified, and not what the sender's buffer holds by now.
            match self.header.get(at..) {
                Some(all) if at == 0 && len >= 16 => copy_nonoverlapping(all.as_ptr(), to, 16),
                Some(rest) => copy_nonoverlapping(rest.as_ptr(), to, rest.len().min(len)),
                None => {}
            }
        }
    }
}

impl Packet for Frame<'_> {
    fn slot(&self) -> Slot {
        Slot { len: self.data.len() as u32, ..self.slot }
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(self.data[at..].as_ptr(), to, len) }
    }
}

impl Frame<'_> {
    /// The `nth` of the finished frames that it stands for, as a port without offloads gets them.
    /// `None` past the last, or if its slot does not fit it.
    pub fn finished(&self, nth: u32) -> Option<Vec<u8>> {
        let (piece, mut out) =
            (Piece { at: self.data.as_ptr(), slot: Packet::slot(self) }, vec![0; self.data.len()]);
        // SAFETY: it reads the frame's own bytes alone, and writes no more than that many.
        let len = unsafe { fastio_frame_finish(&piece, nth, out.as_mut_ptr()) };
        out.truncate(len as usize);
        (len > 0).then_some(out)
    }
}

impl Packet for Vec<u8> {
    fn slot(&self) -> Slot {
        Slot { len: self.len() as u32, ..Slot::default() }
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(self[at..].as_ptr(), to, len) }
    }
}

struct Chain(*const c_void, Slot);

impl Packet for Chain {
    fn slot(&self) -> Slot {
        self.1
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise, and a chain lives for the sink's call.
        unsafe { fastio_chain_copy(self.0, to, at as u32, len as u32) }
    }
}

impl Slot {
    /// The `OFFLOAD_` flags that a receiver needs to take this frame as it is.
    pub fn offloads(self) -> u32 {
        let when = |flag: u8, offload: u32| if self.flags & flag != 0 { offload } else { 0 };
        let segments = match self.flags & SLOT_GSO_MASK {
            abi::SLOT_GSO_TCP4 => abi::OFFLOAD_TCP4,
            abi::SLOT_GSO_TCP6 => abi::OFFLOAD_TCP6,
            abi::SLOT_GSO_UDP => abi::OFFLOAD_UDP,
            _ => 0,
        };
        segments | when(SLOT_CSUM, abi::OFFLOAD_CSUM) | when(SLOT_GSO_ECN, abi::OFFLOAD_ECN)
    }
}

/// Takes frames straight to the devices of the ports that have [`MappedPort::set_bypass`] on.
pub trait Sink {
    /// Takes the frames whose bits are set in `which`. Returns those that found no room.
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64;

    /// Returns false if it found no room.
    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool;
}

/// `struct pvio_sink`.
#[repr(C)]
pub(crate) struct RawSink {
    pub take: unsafe extern "C" fn(*const c_void, u32, *const Plain, *const c_void, u64) -> u64,
    pub context: *const c_void,
}

unsafe extern "C" fn take(
    context: *const c_void,
    receiver: u32,
    plain: *const Plain,
    chain: *const c_void,
    which: u64,
) -> u64 {
    // SAFETY: Leading::raw() made the context, and its call is still under way.
    let sink = unsafe { *context.cast::<&dyn Sink>() };
    let Some(receiver) = PortId::new(receiver as usize) else { return which };
    if chain.is_null() {
        // SAFETY: the body has filled in each frame up to the last that it names.
        let frames =
            unsafe { std::slice::from_raw_parts(plain, 64 - which.leading_zeros() as usize) };
        return sink.take_plain(receiver, frames, which);
    }
    let mut slot = Slot::default();
    // SAFETY: the body's chain lives for this call.
    unsafe { fastio_chain_describe(chain, &mut slot) };
    u64::from(!sink.take_one(receiver, &Chain(chain, slot)))
}

/// What a leader brings to each call.
pub struct Leading<'a> {
    /// Its devices.
    pub sink: &'a dyn Sink,
    /// The sleepers that it must wake afterwards.
    pub wakes: &'a mut Wakes,
}

impl Leading<'_> {
    fn raw(&self) -> RawSink {
        RawSink { take, context: (&raw const self.sink).cast() }
    }

    /// As [`MappedPort::txsync`].
    #[inline]
    pub fn txsync(&mut self, life: &MappedPort) -> Synced {
        let (lead, sink) =
            (if life.view.avx2 { fastio_lead_avx2 } else { fastio_lead_plain }, self.raw());
        // SAFETY: as in MappedPort::txsync().
        Synced(unsafe { lead(&life.view.raw, life.id().raw(), &mut self.wakes.0, &sink) })
    }

    /// Sends frames as that port, in the lanes of `lane`, which nobody else may be using.
    /// Returns the cost, in cache lines.
    ///
    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(&mut self, life: &MappedPort, lane: PortId, pieces: &[Piece]) -> u32 {
        let (send, sink) =
            (if life.view.avx2 { fastio_send_avx2 } else { fastio_send_plain }, self.raw());
        let (view, id, count) = (&life.view.raw, life.id().raw(), pieces.len() as u32);
        // SAFETY: as in MappedPort::txsync(), and the caller's promise.
        unsafe { send(view, id, &mut self.wakes.0, &sink, lane.raw(), pieces.as_ptr(), count) }
    }
}

impl MappedPort {
    /// Whether an rxsync would find new frames. Only for whoever runs that.
    #[inline]
    pub fn has_queued(&self) -> bool {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { fastio_port_has_queued(&self.view.raw, self.id().raw()) }
    }

    /// Lets leaders pass the slab by. It must be off from before an rxsync until that sync's
    /// frames have gone to the device, or later frames would overtake them.
    pub fn set_bypass(&self, on: bool) {
        // SAFETY: see has_queued().
        unsafe { fastio_port_bypass(&self.view.raw, self.id().raw(), on) }
    }

    /// Changes the offloads that the port takes, for frames that are sent from now on. Frames that
    /// Linux would refuse are segmented for it all the same.
    pub fn accept(&self, offloads: u32) {
        // SAFETY: see has_queued().
        unsafe { fastio_port_accept(&self.view.raw, self.id().raw(), offloads) }
    }
}
