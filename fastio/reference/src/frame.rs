// SPDX-License-Identifier: MIT
//! Frames with offloads, and a slow and simple way to check and finish them (virtio 1.2, 5.1.6.2).

use std::fmt;

use pvio_core::abi::{
    FRAME_MAX, FRAME_MIN, GSO_MAX, SLOT_CSUM, SLOT_GSO_ECN, SLOT_GSO_MASK, SLOT_GSO_TCP4,
    SLOT_GSO_TCP6, SLOT_GSO_UDP, SLOT_MORE, SLOT_VLAN,
};
use pvio_core::{Reason, Slot};

/// All that a slot may have.
pub const SLOT_FLAGS: u8 = SLOT_MORE | SLOT_CSUM | SLOT_VLAN | SLOT_GSO_MASK | SLOT_GSO_ECN;
pub(crate) const CTAG: u16 = 0x8100;
const STAG: u16 = 0x88a8;
/// The Ethernet types of tags: 802.1Q's first, and then those of service tags.
pub const TAGS: [u16; 3] = [CTAG, STAG, 0x9100];
const HEADERS_MAX: usize = 0xffff - 4;
const TAGS_MAX: usize = 8;

/// A frame of our own.
#[derive(Clone, PartialEq)]
pub struct Frame {
    /// From the Ethernet header on.
    pub bytes: Vec<u8>,
    /// What is unfinished. Its offset and length are 0.
    pub slot: Slot,
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, start) = (self.bytes.len(), &self.bytes[..self.bytes.len().min(128)]);
        write!(f, "{len} bytes, {:?}: {start:02x?}", self.slot)
    }
}

/// Of a frame that is to be segmented.
struct Headers {
    ipv6: bool,
    payload: usize,
}

/// Returns the `N` bytes at `at`, with zeros for those past the end.
fn padded<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let (mut array, rest) = ([0; N], bytes.get(at..).unwrap_or_default());
    let len = rest.len().min(N);
    array[..len].copy_from_slice(&rest[..len]);
    array
}

/// The ones' complement sum of RFC 1071.
fn sum(bytes: &[u8], start: usize) -> u16 {
    // In blocks, since each turn of a loop costs a call of libFuzzer.
    let block = |bytes: &[u8; 32]| {
        let word = |i: usize| usize::from(u16::from_be_bytes([bytes[2 * i], bytes[2 * i + 1]]));
        (0..16).map(word).fold(0, usize::wrapping_add)
    };
    let (blocks, rest) = bytes.as_chunks();
    let mut total = blocks.iter().map(block).fold(start, usize::wrapping_add);
    total += block(&padded(rest, 0));
    if total == 0 { 0 } else { ((total - 1) % 0xffff + 1) as u16 }
}

/// The most bytes that a frame may be sent with, by its first slot's flags.
pub fn longest(flags: u8) -> usize {
    if flags & SLOT_GSO_MASK != 0 { GSO_MAX } else { FRAME_MAX }
}

impl Frame {
    /// What the switch should make of those bytes, sent with that slot.
    pub fn checked(bytes: Vec<u8>, slot: Slot) -> Result<Self, Reason> {
        Self::checked_up_to(FRAME_MAX, bytes, slot)
    }

    /// `most` is the sender's limit for a frame that stands for no segments.
    fn checked_up_to(most: usize, mut bytes: Vec<u8>, mut slot: Slot) -> Result<Self, Reason> {
        let tag = if slot.flags & SLOT_VLAN != 0 { 4 } else { 0 };
        if bytes.len() < FRAME_MIN || bytes.len() + tag > longest(slot.flags).max(most) {
            return Err(Reason::BadLength);
        }
        if tag != 0 {
            bytes.splice(12..12, [CTAG, slot.vlan_tci].map(u16::to_be_bytes).concat());
        }
        let flags = slot.flags & !(SLOT_MORE | SLOT_VLAN);
        if flags == 0 {
            return Ok(Self { bytes, slot: Slot::default() });
        }
        let start = usize::from(slot.csum_start) + tag;
        let fits = (34..=HEADERS_MAX).contains(&start)
            && bytes.len() <= start + 0xffff
            && start + usize::from(slot.csum_offset) + 2 <= bytes.len();
        slot = Slot { offset: 0, len: 0, flags, csum_start: start as u16, vlan_tci: 0, ..slot };
        if flags == SLOT_CSUM {
            slot.gso_size = 0;
        }
        let mut frame = Self { bytes, slot };
        if !fits || flags != SLOT_CSUM && frame.headers().is_none() {
            return Err(Reason::BadOffload);
        } else if frame.segments() == 0 {
            (frame.slot.flags, frame.slot.gso_size) = (SLOT_CSUM, 0);
        }
        Ok(frame)
    }

    /// The same for a `struct virtio_net_hdr` and what follows it.
    pub fn from_virtio(header: [u8; 10], bytes: Vec<u8>) -> Result<Self, Reason> {
        Self::from_virtio_up_to(FRAME_MAX, header, bytes)
    }

    /// For a sender that may send frames of `most` bytes which stand for no segments.
    pub fn from_virtio_up_to(
        most: usize,
        header: [u8; 10],
        bytes: Vec<u8>,
    ) -> Result<Self, Reason> {
        let (needs_csum, kind) = (header[0] & 1 != 0, header[1]);
        let [gso_size, csum_start, csum_offset] =
            [4, 6, 8].map(|at| u16::from_le_bytes(padded(&header, at)));
        let is_sendable = (FRAME_MIN..=most).contains(&bytes.len());
        let refusal = if is_sendable { Reason::BadOffload } else { Reason::BadLength };
        let gso = match kind & 0x7f {
            0 if !needs_csum && kind == 0 => {
                return Self::checked_up_to(most, bytes, Slot::default());
            }
            0 => 0,
            1 => SLOT_GSO_TCP4,
            4 => SLOT_GSO_TCP6,
            5 => SLOT_GSO_UDP,
            _ => return Err(refusal),
        };
        let csum_offset =
            u8::try_from(if needs_csum { csum_offset } else { 0 }).map_err(|_| refusal)?;
        let slot = Slot {
            flags: if needs_csum { SLOT_CSUM } else { 0 }
                | gso
                | if kind & 0x80 != 0 { SLOT_GSO_ECN } else { 0 },
            csum_offset,
            csum_start,
            gso_size,
            ..Slot::default()
        };
        Self::checked_up_to(most, bytes, slot)
    }

    /// As a receiver without offloads should get it.
    pub fn finished(self) -> Vec<Self> {
        self.finished_for(0, false)
    }

    /// Zeros past the end.
    pub(crate) fn get(&self, at: usize) -> u16 {
        u16::from_be_bytes(padded(&self.bytes, at))
    }

    /// The destination and the source.
    pub(crate) fn addresses(&self) -> [[u8; 6]; 2] {
        [0, 6].map(|at| padded(&self.bytes, at))
    }

    fn put(&mut self, at: usize, value: usize) {
        self.bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
    }

    /// The VLAN of its tag, or else that one.
    pub fn vlan_or(&self, untagged: u16) -> u16 {
        let tagged = if self.get(12) == CTAG { self.get(14) & 0xfff } else { 0 };
        if tagged != 0 { tagged } else { untagged }
    }

    fn is_udp(&self) -> bool {
        self.slot.flags & SLOT_GSO_MASK == SLOT_GSO_UDP
    }

    fn headers(&self) -> Option<Headers> {
        let (slot, l4) = (self.slot, usize::from(self.slot.csum_start));
        let tags = (0..TAGS_MAX).take_while(|n| TAGS.contains(&self.get(12 + 4 * n))).count();
        let ip = 14 + 4 * tags;
        self.headers_from(ip).filter(|it| {
            let ip_fits = match (self.get(ip - 2), slot.flags & SLOT_GSO_MASK) {
                (0x86dd, SLOT_GSO_TCP6 | SLOT_GSO_UDP) => l4 >= ip + 40,
                (0x0800, SLOT_GSO_TCP4 | SLOT_GSO_UDP) => {
                    l4 >= ip + 20 && l4 == ip + 4 * usize::from(self.get(ip) >> 8 & 15)
                }
                _ => false,
            };
            ip_fits
                && slot.flags & SLOT_CSUM != 0
                && it.payload <= self.bytes.len().min(HEADERS_MAX)
                && slot.gso_size > 0
        })
    }

    /// How many frames it stands for.
    fn segments(&self) -> usize {
        let size = self.slot.gso_size.into();
        self.headers().map_or(1, |it| (self.bytes.len() - it.payload).div_ceil(size))
    }

    /// The length of the first of them.
    pub(crate) fn segment_len(&self) -> usize {
        let size = usize::from(self.slot.gso_size);
        self.headers().map_or(usize::MAX, |it| it.payload + size).min(self.bytes.len())
    }

    /// Whether it has so many segments that the switch will not flood it.
    pub(crate) fn is_too_costly_to_flood(&self) -> bool {
        let headers = self.headers().map_or(0, |it| it.payload);
        self.bytes.len() / 64 + self.segments() * (4 + headers / 64) > 65_536
    }

    fn headers_from(&self, ip: usize) -> Option<Headers> {
        let l4 = usize::from(self.slot.csum_start);
        let tcp_len = 4 * usize::from(self.get(l4 + 12) >> 12);
        let len = match (self.is_udp(), self.slot.csum_offset) {
            (true, 6) => 8,
            (false, 16) if tcp_len >= 20 => tcp_len,
            _ => return None,
        };
        Some(Headers { ipv6: self.get(ip - 2) == 0x86dd, payload: l4 + len })
    }

    /// With a tag for that VLAN, or with none, in place of any that it has.
    pub(crate) fn retagged(&self, vlan: Option<u16>) -> Result<Self, Reason> {
        let (old, new) = (4 * usize::from(self.get(12) == CTAG), 4 * usize::from(vlan.is_some()));
        let vlan = vlan.unwrap_or(0);
        if self.bytes.len() < FRAME_MIN + old || self.bytes.len() + new - old > GSO_MAX {
            return Err(Reason::BadLength);
        } else if vlan == 0 && TAGS.contains(&self.get(12 + old)) {
            return Err(Reason::WrongVlan);
        }
        let priority = if old != 0 { self.get(14) & 0xf000 } else { 0 };
        let tag = [CTAG, vlan | priority].map(u16::to_be_bytes);
        let bytes = [&self.bytes[..12], &tag.as_flattened()[..new], &self.bytes[12 + old..]];
        let mut slot = self.slot;
        if slot.flags != 0 {
            slot.csum_start = slot.csum_start - old as u16 + new as u16;
        }
        Ok(Self { bytes: bytes.concat(), slot })
    }

    fn with_checksum(mut self) -> Self {
        let Slot { csum_start, csum_offset, .. } = std::mem::take(&mut self.slot);
        let value = match !sum(&self.bytes[csum_start.into()..], 0) {
            0 if csum_offset == 6 => 0xffff,
            value => value,
        };
        self.put(usize::from(csum_start) + usize::from(csum_offset), value.into());
        self
    }

    /// As a receiver that takes those offloads should get it.
    pub(crate) fn finished_for(self, offloads: u32, is_linux: bool) -> Vec<Self> {
        let has_ecn = self.slot.flags & SLOT_GSO_ECN != 0;
        let linux_refuses =
            self.slot.gso_size == u16::MAX || self.is_udp() && (has_ecn || self.segments() > 64);
        let fits = (self.bytes.len() <= FRAME_MAX || self.slot.gso_size == 0)
            && !(is_linux && linux_refuses);
        if self.slot.offloads() & !offloads == 0 && fits {
            return vec![self];
        } else if self.slot.flags == SLOT_CSUM {
            return vec![self.with_checksum()];
        }
        let ip = (14..).step_by(4).find(|&ip| !TAGS.contains(&self.get(ip - 2))).unwrap();
        let Headers { ipv6, payload } = self.headers_from(ip).unwrap();
        let (l4, size) = (usize::from(self.slot.csum_start), usize::from(self.slot.gso_size));
        let field = l4 + usize::from(self.slot.csum_offset);
        let protocol = if self.is_udp() { 17 } else { 6 };
        let pseudo = match ipv6 {
            false if l4 == ip + 20 => sum(&self.bytes[ip + 12..ip + 20], protocol),
            true if l4 == ip + 40 => sum(&self.bytes[ip + 8..l4], protocol),
            // Only the sender knows what the options mean: take the length out of its sum.
            _ => sum(&self.bytes[field..field + 2], 0xffff - (self.bytes.len() - l4) % 0x10000),
        };
        let last = (self.bytes.len() - payload).div_ceil(size) - 1;
        let segment = |(n, data): (usize, &[u8])| {
            let mut out = Self { bytes: [&self.bytes[..payload], data].concat(), slot: self.slot };
            let len = out.bytes.len();
            if ipv6 {
                out.put(ip + 4, len - ip - 40);
            } else {
                out.put(ip + 2, len - ip);
                out.put(ip + 4, usize::from(self.get(ip + 4)) + n);
                out.put(ip + 10, 0);
                out.put(ip + 10, (!sum(&out.bytes[ip..l4], 0)).into());
            }
            if self.is_udp() {
                out.put(l4 + 4, len - l4);
            } else {
                let [high, low] = [4, 6].map(|at| usize::from(self.get(l4 + at)));
                let sequence = (high << 16 | low) + n * size;
                out.put(l4 + 4, sequence >> 16);
                out.put(l4 + 6, sequence);
                // CWR stays in the first segment, and FIN and PSH in the last.
                out.bytes[l4 + 13] &= !(u8::from(n > 0) * 0x80 + u8::from(n < last) * 0x09);
            }
            out.put(field, sum(&pseudo.to_be_bytes(), len - l4).into());
            out.with_checksum()
        };
        self.bytes[payload..].chunks(size).enumerate().map(segment).collect()
    }
}
