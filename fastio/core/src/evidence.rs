// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What is kept of dropped frames. See `body/tx/evidence.h`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::abi::OFFENDER_HEAD;
use crate::{MappedPort, Packet, Reason, View, Wakes, sys};

/// The last time that a port dropped a frame for one reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offender {
    /// On the switch's clock.
    pub at: Duration,
    /// The frame's length, or 0 if the switch did not see it.
    pub len: u32,
    /// Its first bytes. There are none if it could not be read.
    pub head: Vec<u8>,
    /// The VLAN that it is in if it has no tag, or 0.
    pub vlan: u16,
}

/// A dropped frame, as a monitor of drops gets it.
#[derive(Debug, PartialEq, Eq)]
pub struct DropRecord<'a> {
    /// The name of the port that has counted it.
    pub port: &'a str,
    /// Why it was dropped.
    pub reason: Reason,
    /// The VLAN that it is in if it has no tag, or 0.
    pub vlan: u16,
    /// Its whole length.
    pub len: u32,
    /// Its bytes, which may be fewer.
    pub frame: &'a [u8],
}

impl<'a> DropRecord<'a> {
    /// Returns `None` if the bytes are no record of this release.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (front, frame) = bytes.split_at_checked(size_of::<sys::pvio_drop_record>())?;
        // SAFETY: it has that many bytes, and any bytes make a record.
        let record = unsafe { front.as_ptr().cast::<sys::pvio_drop_record>().read_unaligned() };
        let port = str::from_utf8(&front[..size_of_val(&record.port)]).ok()?.trim_end_matches('\0');
        let reason = *Reason::ALL.get(usize::from(record.reason))?;
        Some(Self { port, reason, vlan: record.vlan, len: record.len, frame })
    }
}

/// The lanes in which leaders give dumps the frames that devices have dropped.
#[derive(Default)]
pub(crate) struct DumpLanes {
    /// The dumps to wake. Whoever has the lock may write to the lanes.
    wakes: Mutex<Wakes>,
    has_wakes: AtomicBool,
}

impl DumpLanes {
    fn lock(&self) -> MutexGuard<'_, Wakes> {
        self.wakes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl View {
    /// Returns the dumps that [`MappedPort::drop_frame`] has given frames while they slept.
    #[inline]
    pub fn dumps_to_wake(&self) -> Option<Wakes> {
        let lanes = &self.dump_lanes;
        (lanes.has_wakes.load(Relaxed) && lanes.has_wakes.swap(false, Acquire))
            .then(|| std::mem::take(&mut *lanes.lock()))
    }
}

impl MappedPort {
    /// Counts and records a frame that the port's device cannot take, or with a sender's reason,
    /// one that the body will never see. It is for leaders alone, who must then ask
    /// [`View::dumps_to_wake`].
    #[cold]
    pub fn drop_frame(&self, why: Reason, frame: &(impl Packet + ?Sized)) {
        let (view, id, len) = (&self.view.raw, self.id().raw(), frame.slot().len);
        let mut head = [0; OFFENDER_HEAD];
        // SAFETY: each copy is within the frame and its buffer, and the port's memory is mapped.
        unsafe {
            frame.copy_to(head.as_mut_ptr(), 0, OFFENDER_HEAD.min(len as usize));
            if sys::fastio_port_drop_frame(view, id, why as u32, &head, len) {
                let (mut whole, lanes) = (vec![0; len as usize], &self.view.dump_lanes);
                frame.copy_to(whole.as_mut_ptr(), 0, whole.len());
                let wakes = &mut lanes.lock().0;
                sys::fastio_port_dump_drop(view, id, why as u32, whole.as_ptr(), len, wakes);
                lanes.has_wakes.store(true, Release);
            }
        }
    }

    /// Does [`drop_frame`](Self::drop_frame) for each frame whose bit is set in `which`.
    #[cold]
    pub fn drop_frames<'a, P: Packet + ?Sized + 'a>(
        &self,
        why: Reason,
        frame: impl Fn(usize) -> &'a P,
        which: u64,
    ) {
        crate::domain::set_bits([which]).for_each(|i| self.drop_frame(why, frame(i.into())));
    }

    /// Returns what is known of this attachment's last drop for that reason, if it has had one.
    pub fn last_drop(&self, why: Reason) -> Option<Offender> {
        let mut raw = sys::pvio_offender::default();
        // SAFETY: the port's memory is mapped for as long as `self` lives.
        let at = unsafe {
            sys::fastio_port_last_drop(&self.view.raw, self.id().raw(), why as u32, &mut raw)
        };
        let head = raw.head.into_iter().flat_map(u64::to_le_bytes).take(raw.head_len.into());
        (at != 0).then(|| Offender {
            at: Duration::from_nanos(at),
            len: raw.len,
            head: head.collect(),
            vlan: raw.vlan,
        })
    }
}
