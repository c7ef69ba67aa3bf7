// SPDX-License-Identifier: MIT
//! Finding a frame's TCP or UDP checksum, behind its tags, IP options and extension headers.

use std::ops::Range;

use pvio_core::Slot;
use pvio_core::abi::SLOT_CSUM;

pub const ETH_IPV4: u16 = 0x0800;
pub const ETH_IPV6: u16 = 0x86dd;
const ETH_TAGS: [u16; 2] = [0x8100, 0x88a8];
const TCP: u8 = 6;
pub const UDP: u8 = 17;
/// IPv6's extension headers (RFC 8200, section 4).
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const DESTINATION_OPTIONS: u8 = 60;

/// Returns the big-endian 16-bit number at that offset, or `None` if it is out of bounds.
pub fn word(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn sum(address: &[u8]) -> u32 {
    address.as_chunks().0.iter().map(|&pair| u32::from(u16::from_be_bytes(pair))).sum()
}

/// What an IP packet carries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IpPayload {
    pub protocol: u8,
    /// Where the payload lies in the frame. Anything after it is padding.
    pub range: Range<usize>,
    /// The sum of the source and the final destination address, as the pseudo-header has them.
    address_sum: u32,
}

/// The position of a TCP or UDP checksum, in the terms of a slot's offload fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub csum_start: u16,
    pub csum_offset: u8,
    /// The pseudo-header's sum, including the length, folded and not inverted. A frame with a
    /// partial checksum holds this in its checksum field, in big-endian order.
    pub pseudo_sum: u16,
}

/// Returns the final destination of an IPv4 source route that still has hops left (RFC 791, 3.1).
fn end_of_source_route(mut options: &[u8]) -> Option<&[u8]> {
    loop {
        options = match *options {
            [1, ref rest @ ..] => rest,
            [131 | 137, len @ 7..=255, next, ..] if next <= len => {
                return options.get(usize::from(len) - 4..len.into());
            }
            [2..=255, len @ 2..=255, ..] => options.get(len.into()..)?,
            _ => return None,
        }
    }
}

impl IpPayload {
    /// Parses the packet behind the Ethernet header at offset `at`. Returns `None` for an IPv4
    /// fragment, and for anything that is not well-formed IP.
    #[inline]
    pub fn behind_ethernet(frame: &[u8], mut at: usize) -> Option<Self> {
        while ETH_TAGS.contains(&word(frame, at + 12)?) {
            at += 4;
        }
        Self::behind_ip(frame, at + 14, word(frame, at + 12)?)
    }

    /// As [`Self::behind_ethernet`], for an IP header at offset `at`.
    #[inline]
    pub fn behind_ip(frame: &[u8], at: usize, ethertype: u16) -> Option<Self> {
        let payload = match ethertype {
            ETH_IPV4 => Self::behind_ipv4(frame, at),
            ETH_IPV6 => Self::behind_ipv6(frame, at),
            _ => None,
        };
        payload.filter(|payload| frame.get(payload.range.clone()).is_some())
    }

    fn behind_ipv4(frame: &[u8], at: usize) -> Option<Self> {
        let ip = frame.get(at..)?;
        let header = ip.get(..usize::from(ip.first()? & 15) * 4)?;
        let (options, is_fragment) = (header.get(20..)?, word(header, 6)? & 0x3fff != 0);
        let destination = end_of_source_route(options).unwrap_or(&header[16..20]);
        // Linux sets the length to 0 in a packet of over 64 KiB.
        let len = word(header, 2).filter(|&len| len != 0).map_or(ip.len(), usize::from);
        (header[0] >> 4 == 4 && !is_fragment).then(|| Self {
            protocol: header[9],
            range: at + header.len()..at + len,
            address_sum: sum(&header[12..16]) + sum(destination),
        })
    }

    fn behind_ipv6(frame: &[u8], at: usize) -> Option<Self> {
        let header = frame.get(at..at + 40).filter(|header| header[0] >> 4 == 6)?;
        let (mut protocol, mut start, mut destination) = (header[6], at + 40, &header[24..]);
        let len = word(header, 4).filter(|&len| len != 0);
        let end = len.map_or(frame.len(), |len| start + usize::from(len));
        while matches!(protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
            let extension =
                frame.get(start..start + 8 + 8 * usize::from(*frame.get(start + 1)?))?;
            if protocol == ROUTING && extension[3] > 0 {
                // The routing headers of Mobile IPv6 (RFC 6275) and segment routing (RFC 8754) list
                // the final destination first.
                destination = extension.get(8..24).filter(|_| matches!(extension[2], 2 | 4))?;
            }
            (protocol, start) = (extension[0], start + extension.len());
        }
        let address_sum = sum(&header[8..24]) + sum(destination);
        Some(Self { protocol, range: start..end, address_sum })
    }

    /// Locates the checksum. Returns `None` unless the payload has a whole TCP or UDP header.
    #[inline]
    pub fn checksum(&self) -> Option<Checksum> {
        let csum_offset = match (self.protocol, self.range.len()) {
            (TCP, 20..) => 16,
            (UDP, 8..) => 6,
            _ => return None,
        };
        let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
        let pseudo_sum = self.address_sum + u32::from(self.protocol) + self.range.len() as u32;
        Some(Checksum {
            csum_start: self.range.start.try_into().ok()?,
            csum_offset,
            pseudo_sum: fold(fold(pseudo_sum)) as u16,
        })
    }
}

impl Checksum {
    /// Locates the checksum of a frame's outermost TCP or UDP header. The field is sure to lie
    /// within the frame.
    pub fn of(frame: &[u8]) -> Option<Self> {
        IpPayload::behind_ethernet(frame, 0)?.checksum()
    }

    /// Returns the offset of the checksum field in the frame.
    pub fn field(self) -> usize {
        usize::from(self.csum_start) + usize::from(self.csum_offset)
    }

    /// Returns a slot whose offload fields ask for this checksum to be completed.
    pub fn slot(self) -> Slot {
        let Self { csum_start, csum_offset, .. } = self;
        Slot { flags: SLOT_CSUM, csum_start, csum_offset, ..Slot::default() }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn ethernet(types: &[u8], packet: &[u8]) -> Vec<u8> {
        [&[2; 12], types, packet].concat()
    }

    /// From 10.0.0.1 to 10.0.0.2.
    pub fn ipv4(protocol: u8, options: &[u8], payload: &[u8]) -> Vec<u8> {
        let [high, low] = ((20 + options.len() + payload.len()) as u16).to_be_bytes();
        let start = [0x45 + options.len() as u8 / 4, 0, high, low, 0, 0, 0x40, 0, 64, protocol];
        [&start[..], &[0, 0, 10, 0, 0, 1, 10, 0, 0, 2], options, payload].concat()
    }

    /// From ::1 to ::2.
    pub fn ipv6(protocol: u8, payload: &[u8]) -> Vec<u8> {
        let [high, low] = (payload.len() as u16).to_be_bytes();
        let start = [0x60, 0, 0, 0, high, low, protocol, 64];
        [&start[..], &1u128.to_be_bytes(), &2u128.to_be_bytes(), payload].concat()
    }

    fn samples() -> [(Vec<u8>, (u16, u8, u16)); 5] {
        let (tags, route) = ([0x88, 0xa8, 0, 1, 0x81, 0, 0, 2, 8, 0], [1, 131, 7, 4, 10, 0, 0, 9]);
        let options = [&[ROUTING, 1][..], &[0; 14]].concat();
        let segments = [&[UDP, 2, 4, 1, 0, 0, 0, 0][..], &7u128.to_be_bytes()].concat();
        let extended = [options, segments, vec![0; 8]].concat();
        [
            (ethernet(&[8, 0], &ipv4(TCP, &[], &[0; 20])), (34, 16, 0x1403 + 6 + 20)),
            (ethernet(&tags, &ipv4(UDP, &[1; 40], &[0; 9])), (82, 6, 0x1403 + 17 + 9)),
            (ethernet(&[8, 0], &ipv4(UDP, &route, &[0; 8])), (42, 6, 0x140a + 17 + 8)),
            (ethernet(&[0x86, 0xdd], &ipv6(TCP, &[0; 30])), (54, 16, 3 + 6 + 30)),
            (ethernet(&[0x86, 0xdd], &ipv6(HOP_BY_HOP, &extended)), (94, 6, 8 + 17 + 8)),
        ]
    }

    #[test]
    fn the_checksum_is_found_behind_tags_options_and_routes_and_padding_is_left_out() {
        for (frame, (csum_start, csum_offset, pseudo_sum)) in samples() {
            let right = Some(Checksum { csum_start, csum_offset, pseudo_sum });
            assert_eq!(Checksum::of(&frame), right);
            assert_eq!(Checksum::of(&[frame, vec![0; 5]].concat()), right);
        }
    }

    #[test]
    fn a_fragment_or_a_cut_frame_has_none_and_no_damage_puts_it_outside_the_frame() {
        let mut fragment = samples()[0].0.clone();
        fragment[20] = 0x20;
        assert_eq!(Checksum::of(&fragment), None);
        for (frame, _) in samples() {
            for at in 0..frame.len() {
                assert_eq!(Checksum::of(&frame[..at]), None);
                let mut damaged = frame.clone();
                for byte in 0..=u8::MAX {
                    damaged[at] = byte;
                    assert!(
                        Checksum::of(&damaged).is_none_or(|found| found.field() + 2 <= frame.len())
                    );
                }
            }
        }
    }
}
