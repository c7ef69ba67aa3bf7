// SPDX-License-Identifier: MIT
//! Packets near every line that `allow-ip=` draws, for the property tests and the fuzzers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pvio_core::Slot;
use pvio_core::abi::{SLOT_CSUM, SLOT_GSO_TCP6, SLOT_GSO_UDP};

use crate::ip::{EXTENSIONS, link_local_of};

/// A list that allows some of the addresses in [`any_packet`]'s packets.
pub const PREFIXES: [(IpAddr, u8); 4] = [
    (IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1)), 32),
    (IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1)), 128),
    (IpAddr::V4(Ipv4Addr::new(10, 0, 2, 0)), 23),
    (IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 2, 0, 0, 0, 0, 0)), 47),
];

/// Returns a number below its argument.
type Choose<'a> = &'a mut dyn FnMut(usize) -> usize;

struct Maker<'a> {
    choose: Choose<'a>,
    bytes: &'a mut Vec<u8>,
}

impl Maker<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[(self.choose)(choices.len())]
    }

    fn word(&mut self, choices: &[u16]) {
        let word = self.pick(choices);
        self.bytes.extend(word.to_be_bytes());
    }

    fn ipv4_address(&mut self) {
        let address =
            self.pick(&[[10, 0, 0, 1], [10, 0, 3, 9], [10, 0, 0, 2], [10, 0, 4, 9], [0; 4]]);
        self.bytes.extend(address);
    }

    fn ipv6_address(&mut self) {
        let global = |net, host| Ipv6Addr::new(0x2001, 0xdb8, net, 0, 0, 0, 0, host);
        let own = link_local_of(self.bytes[6..12].try_into().expect("an address"));
        let others = [
            link_local_of([2; 6]),
            Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1),
            Ipv6Addr::UNSPECIFIED,
            global(0, 2),
            global(4, 1),
        ];
        let address = self.pick(&[&[global(0, 1), global(3, 7), own][..], &others].concat());
        self.bytes.extend(address.octets());
    }

    fn mac_address(&mut self) {
        let own: [u8; 6] = self.bytes[6..12].try_into().expect("an address");
        let mac = self.pick(&[own, own, [2; 6]]);
        self.bytes.extend(mac);
    }

    /// Returns where the checksum is, from the header's start.
    fn transport(&mut self, protocol: u8) -> u8 {
        if protocol == 17 {
            self.word(&[1000, 68, 546, 67, 547]);
            self.word(&[1000, 67, 547, 67, 547, 68, 546]);
            let first = self.pick(&[1, 1, 2, 12, 13]);
            self.bytes.extend([0, 9, 0, 0, first]);
            return 6;
        }
        let kind = self.pick(&[128, 135, 136, 135, 136, 133, 134, 137, 131, 143, 130, 5, 9]);
        self.bytes.extend([kind, 0, 0, 0, 0, 0, 0, 0]);
        if kind != 133 {
            self.ipv6_address();
        }
        for _ in 0..self.pick(&[0, 1, 1, 2]) {
            self.word(&[0x101, 0x201, 0xe01, 0x101, 0x100, 0x102]);
            self.mac_address();
        }
        if protocol == 6 { 16 } else { 2 }
    }

    fn ipv4(&mut self, protocol: u8) {
        let words = self.pick(&[5, 5, 5, 6, 15, 4]);
        self.bytes.extend([8, 0, 0x40 | words, 0]);
        self.word(&[200, 200, 20, 27, 28]);
        self.word(&[0]);
        self.word(&[0x4000, 0, 0, 0, 0x2000, 0x2001, 1]);
        self.bytes.extend([64, protocol, 0, 0]);
        (0..2).for_each(|_| self.ipv4_address());
        self.bytes.extend(vec![1; 4 * usize::from(words.saturating_sub(5))]);
    }

    fn ipv6(&mut self, protocol: u8) {
        let count = self.pick(&[0, 0, 0, 0, 1, 1, 1, 2, 8, 9]);
        let choices = [&EXTENSIONS[..], &[44; 3]].concat();
        let kinds = Vec::from_iter((0..count).map(|_| self.pick(&choices)).chain([protocol]));
        self.bytes.extend([0x86, 0xdd, 0x60, 0, 0, 0]);
        self.word(&[200, 0, 24, 32, 15, 16]);
        self.bytes.extend([kinds[0], 255]);
        (0..2).for_each(|_| self.ipv6_address());
        for pair in kinds.windows(2) {
            let length = if pair[0] == 44 { 0 } else { self.pick(&[0, 0, 0, 1, 21, 30]) };
            self.bytes.extend([pair[1], length]);
            self.word(&[1, 0, 9]);
            self.bytes.extend(vec![0; 4 + usize::from(length) * if pair[0] == 51 { 4 } else { 8 }]);
        }
    }

    fn packet(&mut self) -> Slot {
        let protocol = self.pick(&[17, 17, 58, 58, 1, 6]);
        let (ip, shape) = (self.bytes.len() + 2, (self.choose)(8));
        match shape {
            0..3 => self.ipv6(protocol),
            3..6 => self.ipv4(protocol),
            6 => {
                self.bytes.extend([8, 6, 0, 1, 8, 0]);
                self.word(&[0x604, 0x604, 0x604, 0x804]);
                self.word(&[1, 2]);
                for _ in 0..2 {
                    self.mac_address();
                    self.ipv4_address();
                }
            }
            _ => {
                self.word(&[0x88b5, 100, 0x8870, 0x8847, 0x9200]);
                self.word(&[0x4242, 0xaaaa, 0x0606]);
            }
        }
        let start = self.bytes.len() as u16;
        let csum_offset = self.transport(protocol);
        if shape < 2 {
            let payload = (self.bytes.len() - ip - 40) as u16;
            self.bytes[ip + 4..ip + 6].copy_from_slice(&payload.to_be_bytes());
        }
        let flags = self.pick(&[
            0,
            0,
            0,
            0,
            0,
            SLOT_CSUM,
            SLOT_CSUM,
            SLOT_CSUM | SLOT_GSO_UDP,
            SLOT_CSUM | SLOT_GSO_TCP6,
        ]);
        let csum_start = self.pick(&[start, start, start, 34, start + 4]);
        let csum_offset = self.pick(&[csum_offset, csum_offset, csum_offset, 0]);
        Slot { flags, csum_start, csum_offset, gso_size: 40, ..Slot::default() }
    }
}

/// Adds a packet's headers to a frame's addresses and tags, and returns the slot to send it with.
pub fn any_packet(bytes: &mut Vec<u8>, choose: Choose<'_>) -> Slot {
    Maker { choose, bytes }.packet()
}
