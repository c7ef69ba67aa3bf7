// SPDX-License-Identifier: MIT
//! Converts between the offload fields of a virtio-net header and those of a slot.

use pvio_core::Slot;
use pvio_core::abi::{
    SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK, SLOT_GSO_TCP4, SLOT_GSO_TCP6, SLOT_GSO_UDP,
};

/// `struct virtio_net_hdr` (virtio 1.2, 5.1.6).
pub type NetHeader = [u8; 10];
const NEEDS_CSUM: u8 = 1;
const GSO_ECN: u8 = 0x80;
const GSO_TYPES: [(u8, u8); 4] =
    [(0, 0), (1, SLOT_GSO_TCP4), (4, SLOT_GSO_TCP6), (5, SLOT_GSO_UDP)];
/// The body completes no checksum that starts before the end of an Ethernet and a minimal IP
/// header.
const CSUM_START_MIN: usize = 34;
/// The offsets of the checksum in a TCP and a UDP header.
const TCP_CSUM: u8 = 16;
const UDP_CSUM: usize = 6;
const TCP_HEADER_MAX: u16 = 60;

/// Sums big-endian 16-bit words, and leaves the carries to be folded in (RFC 1071).
pub fn sum_words(bytes: &[u8]) -> u64 {
    let (pairs, odd) = bytes.as_chunks();
    let whole: u64 = pairs.iter().map(|&pair| u64::from(u16::from_be_bytes(pair))).sum();
    whole + odd.first().map_or(0, |&byte| u64::from(byte) << 8)
}

/// Folds the carries of a sum back into its low 16 bits.
pub fn fold(mut sum: u64) -> u16 {
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    sum as u16
}

/// Completes a partial checksum. Returns false, and changes nothing, if it lies outside the frame.
fn finish_checksum(frame: &mut [u8], start: usize, offset: usize) -> bool {
    let Some(covered) = frame.get_mut(start..).filter(|covered| offset + 2 <= covered.len()) else {
        return false;
    };
    let checksum = match !fold(sum_words(covered)) {
        // In UDP, 0 means that there is no checksum.
        0 if offset == UDP_CSUM => 0xffff,
        checksum => checksum,
    };
    covered[offset..offset + 2].copy_from_slice(&checksum.to_be_bytes());
    true
}

/// Returns the start and offset of the checksum that the header asks for, if virtio allows it but
/// the body cannot complete it.
#[inline]
pub fn unsupported_checksum(header: NetHeader) -> Option<(usize, usize)> {
    let field = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
    let (start, offset) = (field(6), field(8));
    let unsupported = start < CSUM_START_MIN || offset > u8::MAX.into();
    (header[0] & NEEDS_CSUM != 0 && header[1] == 0 && unsupported).then_some((start, offset))
}

/// If the header asks for an [`unsupported_checksum`] that lies within the frame, completes it in
/// software and clears the header.
pub fn finish_unsupported_checksum(header: &mut NetHeader, frame: &mut [u8]) {
    if unsupported_checksum(*header)
        .is_some_and(|(start, offset)| finish_checksum(frame, start, offset))
    {
        *header = NetHeader::default();
    }
}

/// Returns a slot with the header's offload fields, and with no offset or length.
#[inline]
pub fn slot_from(header: NetHeader) -> Slot {
    // A field that the flags do not call for may hold anything (5.1.6.2.2).
    let field = |at: usize, used: bool| {
        if used { u16::from_le_bytes([header[at], header[at + 1]]) } else { 0 }
    };
    let needs_csum = header[0] & NEEDS_CSUM != 0;
    let kind = GSO_TYPES.iter().find(|(virtio, _)| *virtio == header[1] & !GSO_ECN);
    let (Some(&(_, gso)), Ok(csum_offset)) = (kind, field(8, needs_csum).try_into()) else {
        // A slot cannot express this header. ECN without GSO is invalid, so the body will drop the
        // frame and count it as a bad offload.
        return Slot { flags: SLOT_GSO_ECN, ..Slot::default() };
    };
    let when = |holds: bool, flag: u8| if holds { flag } else { 0 };
    let flags = gso | when(needs_csum, SLOT_CSUM) | when(header[1] & GSO_ECN != 0, SLOT_GSO_ECN);
    let (csum_start, gso_size) = (field(6, needs_csum), field(4, gso != 0));
    Slot { flags, csum_offset, csum_start, gso_size, ..Slot::default() }
}

/// Returns the virtio-net header that asks for the same offloads as the slot.
#[inline]
pub fn header_from(slot: Slot) -> NetHeader {
    let kind = GSO_TYPES
        .iter()
        .find(|(_, ours)| *ours == slot.flags & SLOT_GSO_MASK)
        .map_or(0, |(virtio, _)| *virtio);
    let mut header = NetHeader::default();
    header[0] = if slot.flags & SLOT_CSUM != 0 { NEEDS_CSUM } else { 0 };
    header[1] = kind | if slot.flags & SLOT_GSO_ECN != 0 { GSO_ECN } else { 0 };
    // `hdr_len` should cover all the headers, including the transport's (5.1.6.4.1). The kernel
    // refuses a value beyond the frame's end, and with 0 it would put the whole frame in one
    // contiguous allocation.
    if slot.flags & SLOT_CSUM != 0 {
        let to_checksum = slot.csum_start.saturating_add(u16::from(slot.csum_offset) + 2);
        let tcp = if slot.csum_offset == TCP_CSUM { TCP_HEADER_MAX } else { 0 };
        let len = slot.len.try_into().unwrap_or(u16::MAX);
        let headers = slot.csum_start.saturating_add(tcp).min(len).max(to_checksum);
        header[2..4].copy_from_slice(&headers.to_le_bytes());
    }
    header[4..6].copy_from_slice(&slot.gso_size.to_le_bytes());
    header[6..8].copy_from_slice(&slot.csum_start.to_le_bytes());
    header[8] = slot.csum_offset;
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_that_the_flags_do_not_call_for_are_ignored() {
        for flags in (0..=u8::MAX).filter(|flags| flags & NEEDS_CSUM == 0) {
            let mut header = [0xff; 10];
            header[..2].copy_from_slice(&[flags, 0]);
            assert_eq!(slot_from(header), Slot::default());
        }
        let checksum = Slot { flags: SLOT_CSUM, csum_start: 34, csum_offset: 6, ..Slot::default() };
        assert_eq!(slot_from([NEEDS_CSUM, 0, 0xff, 0xff, 0xff, 0xff, 34, 0, 6, 0]), checksum);
    }
}
