// SPDX-License-Identifier: MIT
//! Detects partial checksums: those that a sender left to hardware, on a software interface such as
//! a veth, which has no hardware to complete them.
//!
//! XDP does not say that a checksum is partial, but its field then holds the pseudo-header's sum. A
//! correct checksum that happens to equal that sum comes out the same when it is computed again. A
//! corrupt frame could be given a valid checksum, so do not use this on frames from a real wire.

use crate::frame::transport::{Checksum, ETH_IPV4, ETH_IPV6, IpPayload, UDP, word};

const IP_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const GRE: u8 = 47;
const SCTP: u8 = 132;
/// The EtherType of an Ethernet frame in a tunnel.
const BRIDGED: u16 = 0x6558;

#[derive(Debug, PartialEq, Eq)]
pub enum Unfinished {
    TcpOrUdp(Checksum),
    /// SCTP's checksum is a CRC, which a slot cannot ask for.
    Sctp,
}

/// Returns the inner packet's payload, if `outer` is a tunnel. A tunnel over UDP may use any port,
/// so it is recognised by its header, and by an inner packet that ends where the outer one does.
fn tunnel_payload(frame: &[u8], outer: &IpPayload) -> Option<IpPayload> {
    let bytes = &frame[outer.range.clone()];
    let (header_len, ethertype) = match (outer.protocol, bytes) {
        (IP_IN_IP, _) => (0, ETH_IPV4),
        (IPV6_IN_IP, _) => (0, ETH_IPV6),
        // A checksum, a key and a sequence number take four bytes each (RFC 2890).
        (GRE, [flags, ..]) => (4 + 4 * (flags & 0xb0).count_ones() as usize, word(bytes, 2)?),
        (UDP, _) => match *bytes.get(8..12)? {
            // Geneve (RFC 8926), whose first byte has the length of its options.
            [options @ ..64, _, 0x65, 0x58] => (16 + 4 * usize::from(options), BRIDGED),
            // VXLAN (RFC 7348), perhaps with a group policy.
            [0x08 | 0x88, ..] => (16, BRIDGED),
            _ => return None,
        },
        _ => return None,
    };
    let inner = match (ethertype, outer.range.start + header_len) {
        (BRIDGED, at) => IpPayload::behind_ethernet(frame, at),
        (_, at) => IpPayload::behind_ip(frame, at, ethertype),
    };
    inner.filter(|inner| inner.range.end == outer.range.end)
}

/// Returns the frame's partial checksum, if it has one. Linux leaves at most one in a frame. If
/// that is inside a tunnel, Linux has already set the outer checksums to the values that will be
/// right once it is completed ("local checksum offload").
#[inline]
pub fn find(frame: &[u8]) -> Option<Unfinished> {
    let mut payload = IpPayload::behind_ethernet(frame, 0)?;
    // A checksum is completed over the rest of the frame, so any padding must be zeros.
    if frame[payload.range.end..].iter().any(|&byte| byte != 0) {
        return None;
    }
    loop {
        if let Some(checksum) = payload.checksum()
            && word(frame, checksum.field()) == Some(checksum.pseudo_sum)
        {
            return Some(Unfinished::TcpOrUdp(checksum));
        }
        if payload.protocol == SCTP {
            return (frame[payload.range].get(8..12)? == [0; 4]).then_some(Unfinished::Sctp);
        }
        payload = tunnel_payload(frame, &payload)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::transport::tests::{ethernet, ipv4, ipv6};

    fn datagram(checksum: u16) -> Vec<u8> {
        ipv4(UDP, &[], &[&[0, 1, 0, 2, 0, 8][..], &checksum.to_be_bytes()].concat())
    }

    const PSEUDO_SUM: u16 = 0x1403 + 17 + 8;

    #[test]
    fn only_a_field_that_holds_the_pseudo_headers_sum_is_unfinished_in_any_tunnel() {
        for field in [PSEUDO_SUM, PSEUDO_SUM + 1, 0] {
            let (packet, udp) = (datagram(field), [0; 8]);
            let bridged = ethernet(&[8, 0], &packet);
            for outer in [
                packet.clone(),
                ipv4(IP_IN_IP, &[], &packet),
                ipv4(IPV6_IN_IP, &[], &ipv6(IP_IN_IP, &packet)),
                ipv4(GRE, &[], &[&[0, 0, 8, 0][..], &packet].concat()),
                ipv4(GRE, &[], &[&[0xa0, 0, 0x65, 0x58][..], &[0; 8], &bridged].concat()),
                ipv4(UDP, &[], &[&udp[..], &[8, 0, 0, 0, 0, 0, 1, 0], &bridged].concat()),
                ipv4(UDP, &[], &[&udp[..], &[1, 0, 0x65, 0x58], &[0; 8], &bridged].concat()),
            ] {
                let frame = ethernet(&[8, 0], &outer);
                let csum_start = frame.len() as u16 - 8;
                let inner = Checksum { csum_start, csum_offset: 6, pseudo_sum: PSEUDO_SUM };
                assert_eq!(
                    find(&frame),
                    (field == PSEUDO_SUM).then_some(Unfinished::TcpOrUdp(inner))
                );
            }
        }
    }

    #[test]
    fn a_frame_with_more_than_zeros_after_its_packet_is_left_alone() {
        let padded = |byte| [ethernet(&[8, 0], &datagram(PSEUDO_SUM)), vec![byte; 18]].concat();
        assert!(find(&padded(0)).is_some() && find(&padded(1)).is_none());
    }
}
