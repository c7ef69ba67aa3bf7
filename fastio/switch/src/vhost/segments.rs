// SPDX-License-Identifier: MIT
//! Doing a frame's offloads for a guest that turns out not to take them (virtio 1.2, 5.1.6.2).
//!
//! The body does this for a receiver that has said so in advance. This is for the frames that it
//! has already queued whole: the guest's buffers are too small, or its driver has changed.

use pvio_core::abi::{SLOT_GSO_MASK, SLOT_GSO_UDP};
use pvio_core::{Frame, Packet, Slot};

use crate::net_header::{finish_checksum, fold, sum_words};

const IPV4_LEN: usize = 20;
const IPV6_LEN: usize = 40;
const UDP_LEN: usize = 8;
const TCP_LEN: usize = 20;
const TCP_FIN_PSH: u8 = 0x09;
const TCP_CWR: u8 = 0x80;

fn get(bytes: &[u8], at: usize) -> usize {
    u16::from_be_bytes([bytes[at], bytes[at + 1]]).into()
}

fn put(bytes: &mut [u8], at: usize, value: usize) {
    bytes[at..at + 2].copy_from_slice(&(value as u16).to_be_bytes());
}

/// A frame with nothing left to do.
pub struct Segment(Vec<u8>);

impl Packet for Segment {
    fn slot(&self) -> Slot {
        Slot { len: self.0.len() as u32, ..Slot::default() }
    }

    unsafe fn copy_to(&self, to: *mut u8, at: usize, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(self.0[at..].as_ptr(), len) }
    }
}

/// The finished frames that an unfinished one stands for.
pub struct Segments<'a> {
    slot: Slot,
    /// What each segment starts with. Empty if only the checksum is left to do.
    headers: &'a [u8],
    payload: &'a [u8],
    ip: usize,
    ipv6: bool,
}

impl<'a> Segments<'a> {
    /// `None` if the frame's headers do not fit its offloads.
    pub fn of(Frame { data, slot, .. }: Frame<'a>) -> Option<Self> {
        let (l4, kind) = (usize::from(slot.csum_start), slot.flags & SLOT_GSO_MASK);
        if kind == 0 {
            return Some(Self { slot, headers: &[], payload: data, ip: 0, ipv6: false });
        }
        let mut ip = 14;
        while let [0x81, 0x00] | [0x88, 0xa8] | [0x91, 0x00] = data.get(ip - 2..ip)? {
            ip += 4;
        }
        let ipv6 = get(data, ip - 2) == 0x86dd;
        let l4_len = match kind {
            SLOT_GSO_UDP => UDP_LEN,
            _ => TCP_LEN.max(usize::from(data.get(l4 + 12)? >> 4) * 4),
        };
        let (headers, payload) = data.split_at_checked(l4 + l4_len)?;
        let sound = l4 >= ip + if ipv6 { IPV6_LEN } else { IPV4_LEN }
            && usize::from(slot.csum_offset) + 2 <= l4_len
            && slot.gso_size > 0;
        sound.then_some(Self { slot, headers, payload, ip, ipv6 })
    }

    fn step(&self) -> usize {
        if self.headers.is_empty() { self.payload.len().max(1) } else { self.slot.gso_size.into() }
    }

    pub fn count(&self) -> usize {
        self.payload.len().div_ceil(self.step()).max(1)
    }

    /// The sum of the pseudo-header, without its length.
    fn pseudo_sum(&self) -> u64 {
        let (ip, l4) = (&self.headers[self.ip..], usize::from(self.slot.csum_start));
        let protocol = if self.slot.flags & SLOT_GSO_MASK == SLOT_GSO_UDP { 17 } else { 6 };
        if !self.ipv6 && l4 == self.ip + IPV4_LEN {
            sum_words(&ip[12..IPV4_LEN]) + protocol
        } else if self.ipv6 && l4 == self.ip + IPV6_LEN {
            sum_words(&ip[8..IPV6_LEN]) + protocol
        } else {
            // An option or extension header may hold the real destination, so start from the sender's sum.
            let whole = (self.headers.len() - l4 + self.payload.len()) as u64;
            get(self.headers, l4 + usize::from(self.slot.csum_offset)) as u64
                + u64::from(!fold(whole))
        }
    }

    /// Turns a copy of the frame's headers into those of segment `number`.
    fn adjust_headers(&self, segment: &mut [u8], number: usize) {
        let (ip, l4, len) = (self.ip, usize::from(self.slot.csum_start), segment.len());
        if self.ipv6 {
            put(segment, ip + 4, len - ip - IPV6_LEN);
        } else {
            put(segment, ip + 2, len - ip);
            put(segment, ip + 4, get(self.headers, ip + 4) + number);
            put(segment, ip + 10, 0);
            let checksum = !fold(sum_words(&segment[ip..l4]));
            put(segment, ip + 10, checksum.into());
        }
        if self.slot.flags & SLOT_GSO_MASK == SLOT_GSO_UDP {
            put(segment, l4 + 4, len - l4);
        } else {
            let first = get(self.headers, l4 + 4) << 16 | get(self.headers, l4 + 6);
            let sequence = first + number * self.step();
            put(segment, l4 + 4, sequence >> 16);
            put(segment, l4 + 6, sequence);
            if number > 0 {
                segment[l4 + 13] &= !TCP_CWR;
            }
            if number + 1 < self.count() {
                segment[l4 + 13] &= !TCP_FIN_PSH;
            }
        }
        let partial = fold(self.pseudo_sum() + (len - l4) as u64);
        put(segment, l4 + usize::from(self.slot.csum_offset), partial.into());
    }

    /// `number` must be less than [`Self::count`].
    pub fn get(&self, number: usize) -> Segment {
        let payload = self.payload.chunks(self.step()).nth(number).unwrap_or_default();
        let mut segment = [self.headers, payload].concat();
        if !self.headers.is_empty() {
            self.adjust_headers(&mut segment, number);
        }
        finish_checksum(&mut segment, self.slot.csum_start.into(), self.slot.csum_offset.into());
        Segment(segment)
    }
}
