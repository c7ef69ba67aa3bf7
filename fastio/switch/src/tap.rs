// SPDX-License-Identifier: MIT
//! `tap` ports. The leader plays the port's program too, between its rings and the kernel.

use std::io::{IoSlice, IoSliceMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use nix::errno::Errno;
use nix::sys::uio::{readv, writev};
use pvio_core::abi::{
    FRAME_MAX, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK, SLOT_GSO_TCP4, SLOT_GSO_TCP6, SLOT_GSO_UDP,
};
use pvio_core::{Life, Reason, RxRing, SlabError, Slot, TxRing, Wakes};

use crate::tun::Tun;

/// A turn ends after this many frames each way, so that other ports get theirs.
const BURST: u32 = 64;
/// Or after this many bytes, which then still are in the cache when they are copied.
const BURST_BYTES: usize = 128 << 10;
/// One line more than any frame, so that a longer one shows as too long and not as cut.
const READ_ROOM: usize = FRAME_MAX + 64;

/// `struct virtio_net_hdr` (virtio 1.2, 5.1.6).
type NetHeader = [u8; 10];
const NEEDS_CSUM: u8 = 1;
const GSO_ECN: u8 = 0x80;
const GSO_TYPES: [(u8, u8); 4] =
    [(0, 0), (1, SLOT_GSO_TCP4), (4, SLOT_GSO_TCP6), (5, SLOT_GSO_UDP)];

fn slot_from(header: NetHeader) -> Slot {
    let field = |at: usize| u16::from_le_bytes([header[at], header[at + 1]]);
    let kind = GSO_TYPES.iter().find(|(virtio, _)| *virtio == header[1] & !GSO_ECN);
    let (Some(&(_, gso)), Ok(csum_offset)) = (kind, field(8).try_into()) else {
        // What a slot cannot say, the body drops and counts as a bad offload.
        return Slot { flags: SLOT_GSO_ECN, ..Slot::default() };
    };
    let when = |holds: bool, flag: u8| if holds { flag } else { 0 };
    let flags = gso
        | when(header[0] & NEEDS_CSUM != 0, SLOT_CSUM)
        | when(header[1] & GSO_ECN != 0, SLOT_GSO_ECN);
    Slot { flags, csum_offset, csum_start: field(6), gso_size: field(4), ..Slot::default() }
}

fn header_from(slot: Slot) -> NetHeader {
    let kind = GSO_TYPES
        .iter()
        .find(|(_, ours)| *ours == slot.flags & SLOT_GSO_MASK)
        .map_or(0, |(virtio, _)| *virtio);
    let mut header = NetHeader::default();
    header[0] = if slot.flags & SLOT_CSUM != 0 { NEEDS_CSUM } else { 0 };
    header[1] = kind | if slot.flags & SLOT_GSO_ECN != 0 { GSO_ECN } else { 0 };
    // With no header length, the kernel would want a large frame in one contiguous allocation.
    if slot.flags & SLOT_CSUM != 0 {
        let headers = slot.csum_start.saturating_add(u16::from(slot.csum_offset) + 2);
        header[2..4].copy_from_slice(&headers.to_le_bytes());
    }
    header[4..6].copy_from_slice(&slot.gso_size.to_le_bytes());
    header[6..8].copy_from_slice(&slot.csum_start.to_le_bytes());
    header[8] = slot.csum_offset;
    header
}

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
            // Its memory stays ours until our next rxsync.
            self.rx.shared().head.store(self.rx.head().wrapping_add(written), Release);
            (frames, bytes) = (written, bytes + frame.data.len());
            match writev(
                &self.tun.0,
                &[IoSlice::new(&header_from(frame.slot)), IoSlice::new(frame.data)],
            ) {
                Ok(_) => {}
                Err(Errno::EIO | Errno::EBADFD) => life.count_drop(Reason::LinkDown),
                Err(_) => life.count_drop(Reason::Refused),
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
    pub fn serve(&mut self, life: &Life, wakes: &mut Wakes) -> bool {
        let wrote = self.write_frames(life);
        // Each burst is packed from the start of the area, so the last must have gone.
        if self.tx.pending() == 0 && !self.gone {
            self.read_frames();
        }
        if self.tx.pending() == 0 {
            return wrote;
        }
        self.tx.ring_mut().publish_head();
        life.txsync(wakes);
        self.tx.ring_mut().fetch_tail();
        true
    }
}
