// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A leader's calls into the body. Unlike other callers, a leader can pass frames straight from and
//! to devices that have rings of their own, such as vhost-user and AF_XDP ports.

use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::ffi::c_void;
use std::ptr::{copy_nonoverlapping, slice_from_raw_parts, with_exposed_provenance};
use std::slice::from_raw_parts;
use std::time::Duration;

use crate::abi::{self, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK};
use crate::{Frame, MappedPort, Piece, Plain, PortId, Slot, Synced, Wakes, sys};

/// A frame on its way to a device. Its sender may still be writing to it, so its bytes can be
/// copied but never borrowed.
pub trait Packet {
    /// Returns the frame's length and offload fields. The offset means nothing.
    fn slot(&self) -> Slot;

    /// Starts to fetch the frame into the cache, because it is about to be copied.
    #[inline]
    fn prefetch(&self) {}

    /// Copies `len` bytes, starting `at` bytes into the frame, to `to`.
    ///
    /// # Safety
    /// The bytes must lie within the frame, and `to` must have room for them.
    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize);

    /// Returns the bytes that lie together in memory from `at` on, for a gathering write. They are
    /// readable while `self` is, and the header among them is the copy that was classified. `at`
    /// must not exceed the frame's length, at which the span is empty.
    fn span(&self, at: usize) -> *const [u8];
}

impl Plain {
    /// A frame of no bytes, to fill an array with.
    pub const NONE: Self = Self {
        header: sys::header { low: 0, high: 0 },
        at: std::ptr::dangling(),
        len: 0,
        guarded: 0,
    };

    /// Describes a received frame without copying it. Returns `None` if the frame is shorter than
    /// 16 bytes or needs offload work.
    ///
    /// # Safety
    /// The result must not be used once the frame has been released from its ring.
    #[inline]
    pub unsafe fn of(frame: Frame<'_>) -> Option<Self> {
        let bytes: &[u8; 16] = frame.data.first_chunk().filter(|_| frame.slot.flags == 0)?;
        // SAFETY: a header is 16 bytes, and any bytes make one.
        let header = unsafe { bytes.as_ptr().cast::<sys::header>().read_unaligned() };
        Some(Self { header, at: frame.data.as_ptr(), len: frame.data.len() as u32, guarded: 0 })
    }

    /// The private copy of the bytes that were checked.
    #[inline(always)]
    fn checked_bytes(&self) -> &[u8] {
        // SAFETY: a header has no padding. Only the body sets `guarded`, in a run that it lends us
        // whole, and safe code cannot move a frame out of there.
        unsafe {
            match self.guarded as usize {
                0 => from_raw_parts((&raw const self.header).cast(), size_of::<sys::header>()),
                distance => {
                    let copy = with_exposed_provenance((&raw const *self).addr() + distance);
                    from_raw_parts(copy, self.len.min(64) as usize)
                }
            }
        }
    }
}

impl Packet for Plain {
    #[inline]
    fn prefetch(&self) {
        for line in (64..self.len as usize).step_by(64).map(|at| self.at.wrapping_add(at)) {
            // SAFETY: a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
        }
    }

    #[inline]
    fn slot(&self) -> Slot {
        Slot { len: self.len, ..Slot::default() }
    }

    #[inline(always)]
    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise; each copy stays within the `len` bytes.
        unsafe {
            if at == 0 && (48..=80).contains(&len) && self.guarded == 0 {
                // Copies of fixed sizes need no call.
                copy_nonoverlapping(self.checked_bytes().as_ptr(), to, 16);
                copy_nonoverlapping(self.at.add(16), to.add(16), 32);
                copy_nonoverlapping(self.at.add(len - 32), to.add(len - 32), 32);
                return;
            }
            copy_nonoverlapping(self.at.add(at), to, len);
            // Deliver the bytes that were checked: the sender may have changed its buffer since.
            match self.checked_bytes().get(at..) {
                Some(all) if all.len() == 16 && len >= 16 => {
                    copy_nonoverlapping(all.as_ptr(), to, 16)
                }
                Some(rest) => copy_nonoverlapping(rest.as_ptr(), to, rest.len().min(len)),
                None => {}
            }
        }
    }

    fn span(&self, at: usize) -> *const [u8] {
        match self.checked_bytes().get(at..) {
            Some(header @ [_, ..]) => header,
            _ => slice_from_raw_parts(self.at.wrapping_add(at), self.len as usize - at),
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

    fn span(&self, at: usize) -> *const [u8] {
        &self.data[at..]
    }
}

impl Frame<'_> {
    /// Segments the frame and completes its checksums, as for a port without offloads, and returns
    /// segment number `nth`. A frame without segmentation offload is one segment.
    ///
    /// Returns `None` past the last segment, or if the offload fields do not fit the frame.
    pub fn finished(&self, nth: u32) -> Option<Vec<u8>> {
        let (piece, mut out) =
            (Piece { at: self.data.as_ptr(), slot: Packet::slot(self) }, vec![0; self.data.len()]);
        // SAFETY: it reads the frame's own bytes alone, and writes no more than that many.
        let len = unsafe { sys::fastio_frame_finish(&piece, nth, out.as_mut_ptr()) };
        out.truncate(len as usize);
        (len > 0).then_some(out)
    }
}

/// Bytes that need no offload work.
impl<T: AsRef<[u8]> + ?Sized> Packet for T {
    fn slot(&self) -> Slot {
        Slot { len: self.as_ref().len() as u32, ..Slot::default() }
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { copy_nonoverlapping(self.as_ref()[at..][..len].as_ptr(), to, len) }
    }

    fn span(&self, at: usize) -> *const [u8] {
        &self.as_ref()[at..]
    }
}

struct Chain(*const c_void, Slot);

impl Packet for Chain {
    fn slot(&self) -> Slot {
        self.1
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise, and a chain lives for the sink's call.
        unsafe { sys::fastio_chain_copy(self.0, to, at as u32, len as u32) }
    }

    fn span(&self, at: usize) -> *const [u8] {
        let mut len = 0;
        // SAFETY: a chain lives for the sink's call.
        let start = unsafe { sys::fastio_chain_span(self.0, at as u32, &mut len) };
        slice_from_raw_parts(start, len as usize)
    }
}

impl Slot {
    /// Returns the `OFFLOAD_` flags that a receiver needs to take this frame as it is.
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

/// Writes frames straight into the devices of the ports that have [`MappedPort::set_bypass`] on.
/// The body calls it during a leader's sync, and queues in the slab whatever it refuses.
pub trait Sink {
    /// Delivers `frames[i]` to `receiver` for each bit `i` that is set in `which`, in order.
    /// Returns the bits of the frames that the device had no room for.
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64;

    /// Delivers one frame, which may need offloads that `receiver` accepts. Returns false if the
    /// device had no room for it.
    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool;

    /// Follows each call into the body. Until then the sink may keep copies of frames back, to
    /// deliver several at once.
    fn flush(&self) {}
}

unsafe extern "C" fn take(
    context: *mut c_void,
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
        let frames = unsafe { from_raw_parts(plain, 64 - which.leading_zeros() as usize) };
        return sink.take_plain(receiver, frames, which);
    }
    let mut slot = Slot::default();
    // SAFETY: the body's chain lives for this call.
    unsafe { sys::fastio_chain_describe(chain, &mut slot) };
    u64::from(!sink.take_one(receiver, &Chain(chain, slot)))
}

/// What a leader passes to each of its calls into the body.
pub struct Leading<'a> {
    /// The devices that the leader can write to directly.
    pub sink: &'a dyn Sink,
    /// Collects the sleeping receivers, which the leader must wake after the call.
    pub wakes: &'a mut Wakes,
}

impl Leading<'_> {
    fn raw(&self) -> sys::pvio_sink {
        sys::pvio_sink { take: Some(take), context: (&raw const self.sink).cast_mut().cast() }
    }

    /// Does what [`MappedPort::txsync`] does, but passes frames to the sink where it can.
    #[inline]
    pub fn txsync(&mut self, port: &MappedPort) -> Synced {
        let (lead, sink) = (
            if port.view.avx2 { sys::fastio_lead_avx2 } else { sys::fastio_lead_plain },
            self.raw(),
        );
        // SAFETY: as in MappedPort::txsync().
        let synced = unsafe { lead(&port.view.raw, port.id().raw(), &mut self.wakes.0, &sink) };
        self.sink.flush();
        Synced(synced)
    }

    /// Switches frames that lie in a device's memory, as sent by `port`. Returns how many of the
    /// pieces it is done with. It leaves some when a flood has used up the budget or a rate limit
    /// delays them. The next call with that `bookmark` must then start with those, or their copies.
    ///
    /// The frames travel in the lanes of the ID `lane`, which allow [one caller at a
    /// time](crate#concurrent-calls).
    ///
    /// # Safety
    /// Each piece, and the 63 bytes after it, must be readable.
    #[inline]
    pub unsafe fn send(
        &mut self,
        port: &MappedPort,
        lane: PortId,
        pieces: &[Piece],
        Bookmark(bookmark): &mut Bookmark,
    ) -> usize {
        let (send, sink) = (
            if port.view.avx2 { sys::fastio_send_avx2 } else { sys::fastio_send_plain },
            self.raw(),
        );
        let (view, id, count) = (&port.view.raw, port.id().raw(), pieces.len() as u32);
        // SAFETY: as in MappedPort::txsync(), and the caller's promise. Any bits make a progress.
        unsafe {
            send(view, id, &mut self.wakes.0, &sink, lane.raw(), pieces.as_ptr(), count, bookmark);
            self.sink.flush();
            std::mem::take(&mut bookmark.progress.__bindgen_anon_1.slot) as usize
        }
    }
}

/// What one [`Leading::send`] leaves for the next.
#[derive(Default)]
pub struct Bookmark(sys::pvio_bookmark);

impl Bookmark {
    /// Returns the time on the switch's clock until which a rate limit delays the next frame.
    #[inline]
    pub fn due(&self) -> Option<Duration> {
        crate::rules::due_time(self.0.due)
    }
}

impl MappedPort {
    /// Returns whether an rxsync would find new frames. The answer is reliable only for the thread
    /// that runs the port's rxsync.
    #[inline]
    pub fn has_queued(&self) -> bool {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { sys::fastio_port_has_queued(&self.view.raw, self.id().raw()) }
    }

    /// Sets whether leaders may give this port's frames to their [`Sink`] instead of its slab.
    ///
    /// Turn it off before an rxsync, and on again only when that sync's frames have all gone to the
    /// device. Otherwise later frames would overtake them.
    pub fn set_bypass(&self, on: bool) {
        // SAFETY: see has_queued().
        unsafe { sys::fastio_port_bypass(&self.view.raw, self.id().raw(), on) }
    }

    /// Sets the `OFFLOAD_` flags that the port accepts, for frames sent from now on. It also marks
    /// the port as leading to Linux, so frames that Linux would refuse are segmented anyway.
    pub fn accept(&self, offloads: u32) {
        // SAFETY: see has_queued().
        unsafe { sys::fastio_port_accept(&self.view.raw, self.id().raw(), offloads) }
    }
}
