// SPDX-License-Identifier: MIT
//! Whether a frame fits a link's MTU, which counts neither the Ethernet header nor VLAN tags.

use pvio_core::Packet;
use pvio_core::abi::{SLOT_GSO_MASK, SLOT_GSO_UDP};

const ETHERNET_HEADER: u32 = 14;

/// Returns whether one or two VLAN tags account for the `excess` bytes by which a frame exceeds an
/// MTU.
#[cold]
pub fn excess_is_vlan_tags(frame: &(impl Packet + ?Sized), excess: u32) -> bool {
    let mut tags = [0; 8];
    if excess as usize > tags.len() || frame.slot().len < 20 {
        return false;
    }
    // SAFETY: within both, by the test above.
    unsafe { frame.copy_to(tags.as_mut_ptr(), 12, tags.len()) };
    let mut needed = tags.chunks(4).take(excess.div_ceil(4) as usize);
    needed.all(|tag| matches!(tag, [0x81, 0x00, ..] | [0x88, 0xa8, ..]))
}

/// Returns whether the frame fits, or else the segments that it stands for. TCP's options are not
/// counted, so those may be up to 40 bytes too long.
#[inline]
pub fn fits(frame: &(impl Packet + ?Sized), mtu: u32) -> bool {
    let slot = frame.slot();
    let segment = |header: u32| u32::from(slot.csum_start) + header + u32::from(slot.gso_size);
    let longest = match slot.flags & SLOT_GSO_MASK {
        0 => slot.len,
        SLOT_GSO_UDP => segment(8).min(slot.len),
        _ => segment(20).min(slot.len),
    };
    let excess = longest.saturating_sub(ETHERNET_HEADER).saturating_sub(mtu);
    excess == 0 || excess_is_vlan_tags(frame, excess)
}
