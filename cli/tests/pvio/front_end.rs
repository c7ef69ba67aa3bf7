// SPDX-License-Identifier: MIT
//! A vhost-user front end and virtio-net driver in one, written from the two specifications. It
//! shares no code with the switch's side, and reaches its memory only by reads and writes.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::rig::*;

pub const CSUM: u64 = 1 << 0;
pub const GUEST_CSUM: u64 = 1 << 1;
pub const MTU: u64 = 1 << 3;
/// TCP over IPv4 and IPv6, with ECN, and UDP. They all require `GUEST_CSUM`.
pub const GUEST_SEGMENTS: u64 = 7 << 7 | 3 << 54;
pub const MERGEABLE: u64 = 1 << 15;
pub const LOG_ALL: u64 = 1 << 26;
pub const EVENT_INDEX: u64 = 1 << 29;
pub const PACKED: u64 = 1 << 34;
pub const IN_ORDER: u64 = 1 << 35;
/// Indirect descriptors, protocol features, and version 1.
const BASIC: u64 = 1 << 28 | 1 << 30 | 1 << 32;

/// Several queues, the dirty log, RARP, acknowledgements, the MTU, and memory slots.
const PROTOCOL: u64 = 0x1f | 1 << 15;

pub const GET_FEATURES: u32 = 1;
pub const SET_FEATURES: u32 = 2;
pub const RESET_OWNER: u32 = 4;
pub const SET_LOG_FD: u32 = 7;
pub const GET_VRING_BASE: u32 = 11;
pub const SET_VRING_ERR: u32 = 14;
pub const SET_VRING_ENABLE: u32 = 18;
pub const NET_SET_MTU: u32 = 20;
pub const GET_MAX_MEM_SLOTS: u32 = 36;
pub const ADD_MEM_REG: u32 = 37;
pub const REM_MEM_REG: u32 = 38;

pub const NEXT: u16 = 1;
pub const WRITE: u16 = 2;
pub const INDIRECT: u16 = 4;

pub const ALL: Mac = Mac([0xff; 6]);
pub const LAYOUTS: [u64; 3] = [0, EVENT_INDEX, PACKED];

pub const SIZE: u16 = 64;
pub const MEMORY: u64 = 64 << 20;
/// Guest memory is two regions, which meet here.
pub const SEAM: u64 = 32 << 20;
pub const USER: u64 = 0x7000_0000_0000;
const BUFFER: u64 = 2048;

/// An address, a length and flags.
pub type Part = (u64, u32, u16);

pub struct Ring {
    /// Of the descriptors. The driver's area and the device's follow, a page each.
    pub at: u64,
    pub kick: EventFd,
    pub call: EventFd,
    /// Descriptors, and buffers, that were offered and that came back.
    pub offered: (u16, u16),
    pub taken: (u16, u16),
    /// What the front end says in SET_VRING_BASE.
    pub base: u16,
    pub in_flight: VecDeque<Vec<Part>>,
}

pub struct FrontEnd {
    pub stream: UnixStream,
    pub memory: File,
    /// RX and TX of each pair.
    pub rings: Vec<Ring>,
    pub features: u64,
    next_buffer: u64,
}

pub fn memory_file(size: u64) -> File {
    let file = File::from(memfd_create("guest", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(size).unwrap();
    file
}

pub fn connect(daemon: &Daemon, name: &str) -> UnixStream {
    UnixStream::connect(daemon.dir().join(format!("{name}.sock"))).unwrap()
}

/// A guest on that port, with room for 32 frames.
pub fn guest(daemon: &Daemon, name: &str, features: u64) -> FrontEnd {
    let mut guest = FrontEnd::new(connect(daemon, name), features, 1);
    guest.make_room(0, 32, 1);
    guest
}

pub fn numbered(from: &str, to: Mac, number: u32) -> Vec<u8> {
    [frame(from, to, 56), number.to_le_bytes().into()].concat()
}

/// Waits until the port is down, and both its status and the log say that.
pub fn await_note(daemon: &Daemon, name: &str, part: &str) {
    until(part, || daemon.port(name).note.is_some_and(|note| note.contains(part)));
    until("the log", || daemon.process.errors().contains(part));
    assert_eq!(daemon.port(name).link, Link::Down);
}

pub fn descriptor(address: u64, len: u32, words: [u16; 2]) -> Vec<u8> {
    [&address.to_le_bytes()[..], &len.to_le_bytes(), words.map(u16::to_le_bytes).as_flattened()]
        .concat()
}

impl FrontEnd {
    pub fn new(stream: UnixStream, features: u64, pairs: u64) -> Self {
        let eventfd =
            || EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).unwrap();
        let ring = |i| Ring {
            at: 0x10000 * (i + 1),
            kick: eventfd(),
            call: eventfd(),
            offered: (0, 0),
            taken: (0, 0),
            base: if features & PACKED != 0 { 1 << 15 } else { 0 },
            in_flight: VecDeque::new(),
        };
        let rings = (0..2 * pairs).map(ring).collect();
        let it = Self {
            stream,
            memory: memory_file(MEMORY),
            rings,
            features: features | BASIC,
            next_buffer: 0,
        };
        it.start();
        it
    }

    pub fn tell(&self, request: u32, payload: &[u64], fds: &[BorrowedFd]) {
        self.write_message(request, 1, payload, fds);
    }

    fn write_message(&self, request: u32, flags: u32, payload: &[u64], fds: &[BorrowedFd]) {
        let header = [request, flags, 8 * payload.len() as u32].map(u32::to_le_bytes);
        let payload = payload.iter().flat_map(|word| word.to_le_bytes());
        let message: Vec<u8> = header.into_iter().flatten().chain(payload).collect();
        pvio_control::send_with_fds(self.stream.as_fd(), &message, fds).unwrap();
    }

    /// The first word of the reply.
    pub fn ask(&self, request: u32, payload: &[u64], fds: &[BorrowedFd]) -> u64 {
        self.tell(request, payload, fds);
        self.read_reply(request)
    }

    /// Asks for an acknowledgement, and returns whether that says yes.
    pub fn agrees(&self, request: u32, payload: &[u64], fds: &[BorrowedFd]) -> bool {
        self.write_message(request, 1 | 1 << 3, payload, fds);
        self.read_reply(request) == 0
    }

    fn read_reply(&self, request: u32) -> u64 {
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut reply = [0; 64];
        assert!((&self.stream).read(&mut reply).unwrap() >= 20 && reply[0] == request as u8);
        u64::from_le_bytes(reply[12..20].try_into().unwrap())
    }

    /// As after a reconnect, it does not know where the rings stand.
    pub fn start(&self) {
        assert_eq!(self.ask(1, &[], &[]) & self.features, self.features);
        self.tell(16, &[self.ask(15, &[], &[]) & PROTOCOL], &[]);
        self.tell(2, &[self.features], &[]);
        let regions = [[0, SEAM, USER, 0], [SEAM, MEMORY - SEAM, USER + SEAM, SEAM]];
        self.tell(5, &[&[2], regions.as_flattened()].concat(), &[self.memory.as_fd(); 2]);
        for i in 0..self.rings.len() as u64 {
            self.set_up_ring(i);
            self.tell(18, &[i | 1 << 32], &[]);
        }
        self.ask(1, &[], &[]);
    }

    /// All but enabling it.
    pub fn set_up_ring(&self, i: u64) {
        let ring = &self.rings[i as usize];
        self.tell(8, &[i | u64::from(SIZE) << 32], &[]);
        self.tell(10, &[i | u64::from(ring.base) << 32], &[]);
        self.tell(9, &[i, USER + ring.at, USER + ring.at + 8192, USER + ring.at + 4096, 0], &[]);
        self.tell(13, &[i], &[ring.call.as_fd()]);
        assert!(self.agrees(12, &[i], &[ring.kick.as_fd()]));
    }

    pub fn write(&self, at: u64, bytes: &[u8]) {
        self.memory.write_all_at(bytes, at).unwrap();
    }

    pub fn read(&self, at: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read_exact_at(&mut bytes, at).unwrap();
        bytes
    }

    /// Read until it is steady, since the kernel may copy a byte at a time.
    fn word(&self, at: u64) -> u16 {
        loop {
            let [first, second] = [(); 2].map(|()| self.read(at, 2));
            if first == second {
                return u16::from_le_bytes([first[0], first[1]]);
            }
        }
    }

    pub fn buffer(&mut self) -> u64 {
        self.next_buffer += 1;
        (4 << 20) + self.next_buffer % 8192 * BUFFER
    }

    /// A split ring's descriptor.
    pub fn set_descriptor(&self, ring: usize, index: u16, (address, len, flags): Part, next: u16) {
        self.write(
            self.rings[ring].at + 16 * u64::from(index),
            &descriptor(address, len, [flags, next]),
        );
    }

    /// Puts a head on a split ring.
    pub fn make_available(&mut self, ring: usize, head: u16) {
        let Ring { at, offered, .. } = self.rings[ring];
        self.write(at + 4096 + 4 + 2 * u64::from(offered.1 % SIZE), &head.to_le_bytes());
        self.write(at + 4096 + 2, &offered.1.wrapping_add(1).to_le_bytes());
    }

    /// Offers one buffer, and kicks only if the switch has asked for that.
    pub fn offer(&mut self, ring: usize, parts: &[Part]) {
        let Ring { at, offered, .. } = self.rings[ring];
        for (i, &(address, len, flags)) in parts.iter().enumerate().rev() {
            let position = offered.0.wrapping_add(i as u16);
            let flags = flags | if i + 1 < parts.len() { NEXT } else { 0 };
            if self.features & PACKED == 0 {
                self.set_descriptor(
                    ring,
                    position % SIZE,
                    (address, len, flags),
                    position.wrapping_add(1) % SIZE,
                );
                continue;
            }
            let lap = if (position / SIZE).is_multiple_of(2) { 1 << 7 } else { 1 << 15 };
            let (bytes, place) = (
                descriptor(address, len, [offered.0 % SIZE, flags | lap]),
                at + 16 * u64::from(position % SIZE),
            );
            self.write(place, &bytes[..14]);
            self.write(place + 14, &bytes[14..]);
        }
        let wanted = if self.features & PACKED != 0 {
            self.word(at + 8192 + 2) != 1
        } else {
            self.make_available(ring, offered.0 % SIZE);
            match self.features & EVENT_INDEX {
                0 => self.word(at + 8192) == 0,
                _ => self.word(at + 8192 + 4 + 8 * u64::from(SIZE)) == offered.1,
            }
        };
        let ring = &mut self.rings[ring];
        ring.offered = (offered.0.wrapping_add(parts.len() as u16), offered.1.wrapping_add(1));
        ring.in_flight.push_back(parts.to_vec());
        if wanted {
            ring.kick.write(1).unwrap();
        }
    }

    /// The next used buffer's contents.
    pub fn take(&mut self, ring: usize) -> Option<Vec<u8>> {
        let Ring { at, taken, .. } = self.rings[ring];
        let (id, len) = if self.features & PACKED != 0 {
            let place = at + 16 * u64::from(taken.0 % SIZE);
            let lap = if (taken.0 / SIZE).is_multiple_of(2) { 0x8080 } else { 0 };
            let used =
                !self.rings[ring].in_flight.is_empty() && self.word(place + 14) & 0x8080 == lap;
            used.then(|| (self.word(place + 12), self.word(place + 8)))?
        } else {
            let place = at + 8192 + 4 + 8 * u64::from(taken.1 % SIZE);
            (self.word(at + 8192 + 2) != taken.1)
                .then(|| (self.word(place), self.word(place + 4)))?
        };
        assert_eq!(id, taken.0 % SIZE);
        let parts = self.rings[ring].in_flight.pop_front().unwrap();
        self.rings[ring].taken =
            (taken.0.wrapping_add(parts.len() as u16), taken.1.wrapping_add(1));
        Some(
            parts
                .iter()
                .flat_map(|part| self.read(part.0, part.1 as usize))
                .take(len.into())
                .collect(),
        )
    }

    pub fn await_used(&mut self, ring: usize) -> Vec<u8> {
        pvio_rig::await_some("a used buffer", || Ok(self.take(ring))).unwrap()
    }

    /// Sends a frame in parts of `cut` bytes, perhaps through an indirect table, and waits until it has gone.
    pub fn send(&mut self, pair: usize, frame: &[u8], cut: usize, indirect: bool) {
        self.post(pair, &[&[0; 12], frame].concat(), cut, indirect);
        self.await_used(2 * pair + 1);
    }

    /// As `send`, for a header and its frame, and without waiting.
    pub fn post(&mut self, pair: usize, bytes: &[u8], cut: usize, indirect: bool) {
        let mut parts = Vec::new();
        for bytes in bytes.chunks(cut.min(BUFFER as usize)) {
            parts.push((self.buffer(), bytes.len() as u32, 0));
            self.write(parts[parts.len() - 1].0, bytes);
        }
        if indirect {
            let entry = |(i, &(address, len, _)): (usize, &Part)| match self.features & PACKED {
                0 => descriptor(address, len, [u16::from(i + 1 < parts.len()), i as u16 + 1]),
                _ => descriptor(address, len, [0, 0]),
            };
            let table: Vec<u8> = parts.iter().enumerate().flat_map(entry).collect();
            parts = vec![(self.buffer(), table.len() as u32, INDIRECT)];
            self.write(parts[0].0, &table);
            self.next_buffer += table.len() as u64 / BUFFER;
        }
        self.offer(2 * pair + 1, &parts);
    }

    /// Offers that many buffers, each of `parts` descriptors.
    pub fn make_room(&mut self, pair: usize, buffers: usize, parts: usize) {
        for _ in 0..buffers {
            let parts: Vec<Part> =
                (0..parts).map(|_| (self.buffer(), BUFFER as u32, WRITE)).collect();
            self.offer(2 * pair, &parts);
        }
    }

    /// The next frame, whose buffers are offered again.
    pub fn try_receive(&mut self, pair: usize) -> Option<Vec<u8>> {
        Some(self.try_receive_with_header(pair)?.split_off(12))
    }

    pub fn try_receive_with_header(&mut self, pair: usize) -> Option<Vec<u8>> {
        let parts = self.rings[2 * pair].in_flight.front()?.len();
        let mut bytes = self.take(2 * pair)?;
        let buffers = bytes[10].into();
        (1..buffers)
            .for_each(|_| bytes.extend(self.take(2 * pair).expect("all of a frame at once")));
        self.make_room(pair, buffers, parts);
        Some(bytes)
    }

    pub fn receive(&mut self, pair: usize) -> Vec<u8> {
        pvio_rig::await_some("a frame", || Ok(self.try_receive(pair))).unwrap()
    }
}
