// SPDX-License-Identifier: MIT
//! Reading frames from a TAP interface, and sending them into the switch.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use pvio_core::abi::{GSO_MAX, SLOT_CSUM, SLOT_GSO_MASK};
use pvio_core::{Piece, Reason, Slot};

use crate::frame::net_header::{NetHeader, finish_unsupported_checksum, slot_from};
use crate::frame::transport::Checksum;
use crate::leader::device::{BURST, BURST_BYTES, Sending};

const LINE: usize = 64;
const HEADER: usize = size_of::<NetHeader>();
/// One cache line more than the longest frame, so that an oversized frame is dropped as too long
/// instead of being truncated.
const READ_ROOM: usize = GSO_MAX + LINE;
/// A burst, the frame that ends it, and a line each for alignment, a header and the body's reads.
const BUFFER_LEN: usize = BURST_BYTES + READ_ROOM + 3 * LINE;

thread_local! {
    /// Each leader reads all its ports' frames into one buffer, so an idle port costs no memory.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BUFFER_LEN].into());
}

/// Linux hands over a frame that a NIC has coalesced and verified (LRO or GRO) as a GSO frame with
/// no partial checksum. Segmenting it needs one, so this writes the pseudo-header's sum into the
/// frame and asks for the checksum, as a local sender would. Any other frame is left as it is.
fn with_partial_checksum(slot: Slot, frame: &mut [u8]) -> Slot {
    let lacks_checksum = slot.flags & SLOT_GSO_MASK != 0 && slot.flags & SLOT_CSUM == 0;
    let Some(checksum) = lacks_checksum.then(|| Checksum::of(frame)).flatten() else { return slot };
    frame[checksum.field()..][..2].copy_from_slice(&checksum.pseudo_sum.to_be_bytes());
    Slot { flags: slot.flags | SLOT_CSUM, gso_size: slot.gso_size, ..checksum.slot() }
}

/// Reads one frame into `area`, where it starts after one cache line. Returns its slot.
fn read_frame(queue: &OwnedFd, area: &mut [u8]) -> nix::Result<Slot> {
    let area = &mut area[LINE - HEADER..LINE + READ_ROOM];
    let len = nix::unistd::read(queue, area)?.min(area.len());
    let (header, frame) = area[..len].split_first_chunk_mut().ok_or(Errno::EINVAL)?;
    finish_unsupported_checksum(header, frame);
    Ok(Slot { len: frame.len() as u32, ..with_partial_checksum(slot_from(*header), frame) })
}

/// Sends up to `most` of the queue's frames, and no more than a burst. Fails if there is not even one.
pub fn transmit(queue: &OwnedFd, most: usize, to: &mut Sending) -> nix::Result<()> {
    BUFFER.with_borrow_mut(|buffer| {
        let mut pieces = [Piece { at: std::ptr::null(), slot: Slot::default() }; BURST];
        let aligned = buffer.as_ptr().align_offset(LINE);
        let (mut rest, mut used, mut count) = (&mut buffer[aligned..], 0, 0);
        while count < most.min(BURST) && used < BURST_BYTES {
            let slot = match read_frame(queue, rest) {
                Ok(slot) => slot,
                // The kernel has dropped a frame that no header can describe, as LRO can make.
                Err(Errno::EINVAL) => {
                    to.discard(Reason::BadOffload, 1);
                    break;
                }
                Err(errno) if count == 0 => return Err(errno),
                Err(_) => break,
            };
            let area;
            (area, rest) = rest.split_at_mut(LINE + (slot.len as usize).next_multiple_of(LINE));
            pieces[count] = Piece { at: area[LINE..].as_ptr(), slot };
            (used, count) = (used + area.len(), count + 1);
        }
        // SAFETY: each piece lies in the buffer, which goes on for a line after the last.
        unsafe { to.send(&pieces[..count]) };
        Ok(())
    })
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
