// SPDX-License-Identifier: MIT
//! Joining consecutive frames of one TCP or UDP flow into one frame with segmentation offload, which
//! takes one write and one pass through the kernel's stack.
//!
//! Frames are joined only if segmenting the result gives them back byte for byte. All that is read
//! here is a private copy. A *packet* is a virtio-net header followed by its frame.

use pvio_core::Slot;
use pvio_core::abi::{SLOT_CSUM, SLOT_GSO_TCP4, SLOT_GSO_TCP6, SLOT_GSO_UDP};

use crate::frame::net_header::{NetHeader, fold, header_from, slot_from, sum_words};
use crate::frame::transport::{Checksum, ETH_IPV4, IpPayload, UDP, word};

/// The most segments that every Linux takes in one UDP frame.
pub const SEGMENTS_MAX: usize = 64;
/// Shorter runs are written frame by frame. They would gain little, and so a program on a packet
/// socket, such as a DHCP client, sees a few replies in a row as they were sent.
const SEGMENTS_MIN: usize = 4;
const NET_HEADER: usize = size_of::<NetHeader>();
/// Where the IP header starts. Tagged frames are not joined.
const IP: usize = 14;
/// Ethernet, IPv6, and TCP with all options.
const HEADERS_MAX: usize = IP + 40 + 60;
const TCP_ACK: u8 = 0x10;
const TCP_PSH: u8 = 0x08;

fn put(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// Where a frame's headers lie.
#[derive(Clone, Copy)]
struct Layout {
    checksum: Checksum,
    is_ipv4: bool,
    is_udp: bool,
    payload_at: usize,
}

impl Layout {
    /// Returns `None` unless segmentation could have made this frame. That rules out padding, IP
    /// options, fragments, and lengths or checksums that are wrong.
    fn of(slot: Slot, frame: &[u8]) -> Option<Self> {
        let ethertype = word(frame, 12).filter(|_| frame[0] & 1 == 0)?;
        let ip = IpPayload::behind_ip(frame, IP, ethertype)?;
        let (checksum, l4) = (ip.checksum()?, ip.range.start);
        let (is_ipv4, is_udp) = (ethertype == ETH_IPV4, ip.protocol == UDP);
        let has_length = |at, from| word(frame, at).map(usize::from) == Some(frame.len() - from);
        let is_ip_plain = if is_ipv4 {
            // A checksum of 0xffff is valid in place of 0, but would come back as 0.
            let is_intact = fold(sum_words(&frame[IP..l4])) == 0xffff;
            l4 == IP + 20 && has_length(IP + 2, IP) && is_intact && word(frame, IP + 10)? != 0xffff
        } else {
            l4 == IP + 40 && has_length(IP + 4, l4)
        };
        let (payload_at, is_transport_plain) = if is_udp {
            (l4 + 8, has_length(l4 + 4, l4))
        } else {
            let (words, flags) = (frame[l4 + 12] >> 4, word(frame, l4 + 12)? & 0xfff);
            (
                l4 + usize::from(words) * 4,
                words >= 5 && flags & !u16::from(TCP_PSH) == u16::from(TCP_ACK),
            )
        };
        if !is_ip_plain || !is_transport_plain || payload_at >= frame.len() {
            return None;
        }
        let field = word(frame, checksum.field())?;
        let is_right = if slot.flags == 0 {
            // 0 means that UDP has no checksum, and in TCP either value can stand for the other.
            let sum = || sum_words(&frame[l4..]) + u64::from(checksum.pseudo_sum);
            !matches!(field, 0 | 0xffff) && fold(sum()) == 0xffff
        } else {
            slot == checksum.slot() && field == checksum.pseudo_sum
        };
        is_right.then_some(Self { checksum, is_ipv4, is_udp, payload_at })
    }

    fn l4(self) -> usize {
        self.checksum.csum_start.into()
    }

    /// Returns the offload fields of a frame that stands for segments like this one.
    fn slot(self) -> Slot {
        let tcp = if self.is_ipv4 { SLOT_GSO_TCP4 } else { SLOT_GSO_TCP6 };
        let flags = SLOT_CSUM | if self.is_udp { SLOT_GSO_UDP } else { tcp };
        Slot { flags, ..self.checksum.slot() }
    }

    /// Only the last segment has TCP's push flag.
    fn is_pushed(self, frame: &[u8]) -> bool {
        !self.is_udp && frame[self.l4() + 13] & TCP_PSH != 0
    }

    /// Undoes what segmentation does to the headers of segment number `nth`, if those before it have
    /// `size` bytes of payload each. All segments of one frame then have equal headers, with no
    /// lengths, checksums or push flag.
    fn template(self, frame: &[u8], nth: usize, size: usize) -> [u8; HEADERS_MAX] {
        let (mut headers, l4) = ([0; HEADERS_MAX], self.l4());
        headers[..self.payload_at].copy_from_slice(&frame[..self.payload_at]);
        if self.is_ipv4 {
            let id = u16::from_be_bytes([frame[IP + 4], frame[IP + 5]]);
            put(&mut headers, IP + 2, 0);
            put(&mut headers, IP + 4, id.wrapping_sub(nth as u16));
            put(&mut headers, IP + 10, 0);
        } else {
            put(&mut headers, IP + 4, 0);
        }
        if self.is_udp {
            put(&mut headers, l4 + 4, 0);
        } else {
            let sequence = u32::from_be_bytes([4, 5, 6, 7].map(|at| frame[l4 + at]));
            let first = sequence.wrapping_sub((nth * size) as u32);
            headers[l4 + 4..l4 + 8].copy_from_slice(&first.to_be_bytes());
            headers[l4 + 13] &= !TCP_PSH;
        }
        put(&mut headers, self.checksum.field(), 0);
        headers
    }
}

/// A packet that may be joined with others.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    packet: &'a [u8],
    layout: Layout,
}

impl<'a> Segment<'a> {
    /// Returns `None` if the packet must be written by itself, to an interface that takes joined
    /// frames with those `OFFLOAD_` flags.
    pub fn of(packet: &'a [u8], offloads: u32) -> Option<Self> {
        let (header, frame) = packet.split_first_chunk().filter(|_| offloads != 0)?;
        let layout = Layout::of(slot_from(*header), frame)?;
        (layout.slot().offloads() & !offloads == 0).then_some(Self { packet, layout })
    }
}

/// What the first segment of a run decides.
struct First {
    layout: Layout,
    template: [u8; HEADERS_MAX],
    /// Its payload's length, which all but the last segment must have.
    size: usize,
}

/// Copies of consecutive segments.
#[derive(Default)]
pub struct Run {
    packets: Vec<u8>,
    count: usize,
    first: Option<First>,
    /// The last segment is short or pushed, so no other can follow.
    has_ended: bool,
}

impl Run {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Adds the segment if it continues the run, as any does an empty one. Returns whether it did.
    pub fn push(&mut self, Segment { packet, layout }: Segment) -> bool {
        let frame = &packet[NET_HEADER..];
        let size = frame.len() - layout.payload_at;
        let template =
            layout.template(frame, self.count, self.first.as_ref().map_or(0, |it| it.size));
        let first = self.first.get_or_insert(First { layout, template, size });
        let has_room = self.count < SEGMENTS_MAX
            && self.count * first.size + frame.len() <= usize::from(u16::MAX);
        if self.has_ended || !has_room || size > first.size || template != first.template {
            return false;
        }
        self.has_ended = size < first.size || layout.is_pushed(frame);
        self.packets.extend_from_slice(packet);
        self.count += 1;
        true
    }

    /// Returns the packets as they were added.
    pub fn packets(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let len = self.first.as_ref().map_or(1, |it| NET_HEADER + it.layout.payload_at + it.size);
        self.packets.chunks(len)
    }

    /// Returns the parts of one packet that stands for the whole run, unless the run is too short
    /// for that. The first part is made in `headers`.
    pub fn joined<'a>(
        &'a self,
        headers: &'a mut Headers,
    ) -> Option<impl Iterator<Item = &'a [u8]>> {
        let &First { layout, template, size } =
            self.first.as_ref().filter(|_| self.count >= SEGMENTS_MIN)?;
        let (end, l4) = (NET_HEADER + layout.payload_at, layout.l4());
        let len = self.packets.len() - self.count * end + layout.payload_at;
        let (net_header, frame) = headers.0.split_at_mut(NET_HEADER);
        let slot = Slot { len: len as u32, gso_size: size as u16, ..layout.slot() };
        net_header.copy_from_slice(&header_from(slot));
        frame.copy_from_slice(&template);
        if layout.is_ipv4 {
            put(frame, IP + 2, (len - IP) as u16);
            let checksum = !fold(sum_words(&frame[IP..l4]));
            put(frame, IP + 10, checksum);
        } else {
            put(frame, IP + 4, (len - l4) as u16);
        }
        if layout.is_udp {
            put(frame, l4 + 4, (len - l4) as u16);
        } else if layout.is_pushed(&self.packets().next_back()?[NET_HEADER..]) {
            frame[l4 + 13] |= TCP_PSH;
        }
        // The first segment's pseudo-header has its own payload in its length already.
        let further = (len - layout.payload_at - size) as u64;
        put(frame, layout.checksum.field(), fold(u64::from(layout.checksum.pseudo_sum) + further));
        Some([&headers.0[..end]].into_iter().chain(self.packets().map(move |it| &it[end..])))
    }

    /// Empties the run, and keeps its memory.
    pub fn clear(&mut self) {
        self.packets.clear();
        (self.count, self.first, self.has_ended) = (0, None, false);
    }
}

/// Room for the headers of a joined packet.
pub struct Headers([u8; NET_HEADER + HEADERS_MAX]);

impl Headers {
    pub const EMPTY: Self = Self([0; _]);
}

#[cfg(test)]
mod tests;
