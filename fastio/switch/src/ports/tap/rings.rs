// SPDX-License-Identifier: MIT
//! The datapath of a `tap` port. The port has no client, so the leader itself moves frames between
//! the slab's rings and the kernel.

use std::io::{self, IoSlice, IoSliceMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::fence;

use nix::errno::Errno;
use nix::sys::uio::{readv, writev};
use pvio_core::abi::{GSO_MAX, SLOT_CSUM, SLOT_GSO_MASK};
use pvio_core::{Leading, MappedPort, Reason, RxRing, Slot, TxRing, Wakes};

use crate::fabric::Notifier;
use crate::frame::net_header::{NetHeader, finish_unsupported_checksum, header_from, slot_from};
use crate::frame::transport::Checksum;
use crate::leader::device::{self, BURST_BYTES};
use crate::leader::{Datapath, Doorbell, Turn, set_sleep_ticket};
use crate::sys::tun::Tun;

const BURST: u32 = device::BURST as u32;
/// One cache line more than the longest frame, so that an oversized frame is dropped as too long
/// instead of being truncated.
const READ_ROOM: usize = GSO_MAX + 64;

/// Linux hands over a frame that a NIC has coalesced and verified (LRO or GRO) as a GSO frame with
/// no partial checksum. Segmenting it needs one, so this writes the pseudo-header's sum into the
/// frame and asks for the checksum, as a local sender would. Any other frame is left as it is.
fn with_partial_checksum(slot: Slot, frame: &mut [u8]) -> Slot {
    let lacks_checksum = slot.flags & SLOT_GSO_MASK != 0 && slot.flags & SLOT_CSUM == 0;
    let Some(checksum) = lacks_checksum.then(|| Checksum::of(frame)).flatten() else { return slot };
    frame[checksum.field()..][..2].copy_from_slice(&checksum.pseudo_sum.to_be_bytes());
    Slot { flags: slot.flags | SLOT_CSUM, gso_size: slot.gso_size, ..checksum.slot() }
}

pub struct TapDatapath {
    tun: Tun,
    tx: TxRing,
    rx: RxRing,
    notifier: Notifier,
    /// The interface has been deleted.
    is_deleted: bool,
}

impl TapDatapath {
    pub fn new(tun: Tun, port: &Arc<MappedPort>, notifier: Notifier) -> io::Result<Self> {
        // SAFETY: a tap port has no client, so these are the slab's only rings.
        let (tx, rx) = unsafe { port.slab().rings() }.map_err(io::Error::other)?;
        Ok(Self { tun, tx, rx, notifier, is_deleted: false })
    }

    fn write_frames(&mut self, port: &MappedPort) -> bool {
        port.rxsync();
        self.rx.ring_mut().fetch_tail();
        let (mut frames, mut bytes, mut is_down) = (0, 0, false);
        let has_blocks = self.rx.space() > 0 && port.has_blocks();
        for (written, frame) in (1..=BURST).zip(self.rx.frames()) {
            // Release the frame before writing it, so that a daemon killed here sends nothing
            // twice. Its memory stays ours until our next rxsync, whose checked_head() this store
            // pairs with.
            self.rx.shared().head.store(self.rx.head().wrapping_add(written), Release);
            (frames, bytes) = (written, bytes + frame.data.len());
            // Apply new blocks to queued frames too: a broadcast storm can leave a hundred thousand
            // frames here, and each would go round the loop once more.
            if has_blocks && port.withhold(frame.data) {
                continue;
            }
            match writev(
                &self.tun.0,
                &[IoSlice::new(&header_from(frame.slot)), IoSlice::new(frame.data)],
            ) {
                Ok(_) => {}
                Err(Errno::EIO | Errno::EBADFD) => {
                    is_down = true;
                    port.count_drops(Reason::LinkDown, 1)
                }
                Err(_) => port.count_drops(Reason::Refused, 1),
            }
            if bytes >= BURST_BYTES {
                break;
            }
        }
        self.rx.release(frames);
        // Have the link checked. Without CAP_NET_BROADCAST, we get no netlink event when an
        // interface goes down in a container's namespace.
        if is_down && port.is_link_up() {
            self.notifier.notify();
        }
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
                    self.is_deleted = matches!(errno, Errno::EBADFD | Errno::EFAULT);
                    return;
                }
            };
            let frame = &mut area[used..used + len];
            finish_unsupported_checksum(&mut header, frame);
            let slot = with_partial_checksum(slot_from(header), frame);
            self.tx.push_slot(Slot { offset: start + used as u32, len: len as u32, ..slot });
            used += len.next_multiple_of(64);
        }
    }
}

impl Datapath for TapDatapath {
    fn doorbell(&self) -> Option<Doorbell<'_>> {
        Some(Doorbell::Level(&self.tun.0))
    }

    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        let wrote = self.write_frames(port);
        // Each burst is read into the start of the buffer area, so the previous one must have been
        // sent.
        if self.tx.pending() == 0 && !self.is_deleted {
            self.read_frames();
        }
        if self.tx.pending() == 0 {
            return wrote.into();
        }
        self.tx.ring_mut().publish_head();
        leading.txsync(port);
        self.tx.ring_mut().fetch_tail();
        true.into()
    }

    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool {
        set_sleep_ticket(port, ticket);
        // Pairs with the fence in writer_close().
        fence(SeqCst);
        !self.serve(port, leading).moved
    }

    /// The descriptor of a deleted interface is always ready, so it must not stay watched.
    fn on_doorbell(&mut self, _: &MappedPort, _: usize, _: &mut Wakes) -> bool {
        if self.is_deleted {
            self.notifier.notify();
        }
        !self.is_deleted
    }
}

#[cfg(test)]
mod tests {
    use pvio_core::abi::SLOT_GSO_TCP4;

    use super::*;
    use crate::frame::transport::tests::{ethernet, ipv4};

    #[test]
    fn segments_that_come_with_no_checksum_to_finish_get_one() {
        let mut frame = ethernet(&[8, 0], &ipv4(6, &[], &[0xee; 3000]));
        let coalesced = Slot { flags: SLOT_GSO_TCP4, gso_size: 1000, ..Slot::default() };
        let flags = SLOT_GSO_TCP4 | SLOT_CSUM;
        assert_eq!(
            with_partial_checksum(coalesced, &mut frame),
            Slot { flags, csum_start: 34, csum_offset: 16, ..coalesced }
        );
        assert_eq!(frame[50..52], (0x1403u16 + 6 + 3000).to_be_bytes());
    }
}
