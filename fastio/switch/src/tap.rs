// SPDX-License-Identifier: MIT
//! `tap` ports. The leader plays the port's program too, between its rings and the kernel.

use std::io::{IoSlice, IoSliceMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use nix::errno::Errno;
use nix::sys::uio::{readv, writev};
use pvio_core::abi::FRAME_MAX;
use pvio_core::{Leading, Life, Reason, RxRing, SlabError, Slot, TxRing};

use crate::device::{self, BURST_BYTES};
use crate::net_header::{NetHeader, header_from, slot_from};
use crate::tun::Tun;

const BURST: u32 = device::BURST as u32;
/// One line more than any frame, so that a longer one shows as too long and not as cut.
const READ_ROOM: usize = FRAME_MAX + 64;

pub struct TapEnd {
    pub tun: Tun,
    tx: TxRing,
    rx: RxRing,
    pub gone: bool,
}

impl TapEnd {
    pub fn new(tun: Tun, life: &Arc<Life>) -> Result<Self, SlabError> {
        // SAFETY: a tap port has no client, so these are the slab's only rings.
        let (tx, rx) = unsafe { life.slab().rings() }?;
        Ok(Self { tun, tx, rx, gone: false })
    }

    fn write_frames(&mut self, life: &Life) -> bool {
        life.rxsync();
        self.rx.ring_mut().fetch_tail();
        let (mut frames, mut bytes) = (0, 0);
        for (written, frame) in (1..=BURST).zip(self.rx.frames()) {
            // Given back before it is written, so that a daemon killed here repeats nothing.
            // Its memory stays ours until our next rxsync, whose checked_head() this pairs with.
            self.rx.shared().head.store(self.rx.head().wrapping_add(written), Release);
            (frames, bytes) = (written, bytes + frame.data.len());
            match writev(
                &self.tun.0,
                &[IoSlice::new(&header_from(frame.slot)), IoSlice::new(frame.data)],
            ) {
                Ok(_) => {}
                Err(Errno::EIO | Errno::EBADFD) => life.count_drops(Reason::LinkDown, 1),
                Err(_) => life.count_drops(Reason::Refused, 1),
            }
            if bytes >= BURST_BYTES {
                break;
            }
        }
        self.rx.release(frames);
        frames > 0
    }

    fn read_frames(&mut self) {
        let mut used = 0;
        while used < BURST_BYTES && self.tx.pending() < BURST {
            let mut header = NetHeader::default();
            let (start, area) = self.tx.buffers();
            let mut parts =
                [IoSliceMut::new(&mut header), IoSliceMut::new(&mut area[used..used + READ_ROOM])];
            let len = match readv(&self.tun.0, &mut parts) {
                Ok(read) => read.saturating_sub(header.len()).min(READ_ROOM),
                Err(errno) => {
                    self.gone = matches!(errno, Errno::EBADFD | Errno::EFAULT);
                    return;
                }
            };
            self.tx.push_slot(Slot {
                offset: start + used as u32,
                len: len as u32,
                ..slot_from(header)
            });
            used += len.next_multiple_of(64);
        }
    }

    /// Returns whether anything moved.
    pub fn serve(&mut self, life: &Life, leading: &mut Leading) -> bool {
        let wrote = self.write_frames(life);
        // Each burst is packed from the start of the area, so the last must have gone.
        if self.tx.pending() == 0 && !self.gone {
            self.read_frames();
        }
        if self.tx.pending() == 0 {
            return wrote;
        }
        self.tx.ring_mut().publish_head();
        leading.txsync(life);
        self.tx.ring_mut().fetch_tail();
        true
    }
}
