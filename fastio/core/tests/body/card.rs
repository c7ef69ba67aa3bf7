// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A stand-in for the NIC that works only when the test says so. The emulators' are never slow.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use etherparse::checksum::Sum16BitWords;
use pvio_core::abi::*;
use pvio_core::{Mapping, Nic, NicCard, PortMemory};

use crate::rig::*;

pub const FAR: [u8; 6] = [2, 0, 0, 0, 9, 9];
const DONE: u64 = 1 << 32;
const BUFFER: usize = 2048;

pub const CARDS: [u32; 3] = [CARD_E1000, CARD_IGB, CARD_IXGBE];

/// Where a kind of card has its registers.
#[derive(Clone, Copy)]
pub struct Map {
    pub receive: usize,
    transmit: usize,
    pub link: usize,
    pub missed: usize,
    pub unmask: usize,
}

pub struct Card {
    is_advanced: bool,
    pub map: Map,
    pub nic: Nic,
    pub port: Port,
    pub file: OwnedFd,
    /// And the rings.
    registers: Mapping,
    /// DMA reaches only these.
    pub slabs: Vec<Mapping>,
    /// Cut from one frame, and not yet sent.
    segments: VecDeque<Vec<u8>>,
    /// The frames that it has finished itself.
    pub offloaded: usize,
}

/// Adds `extra` and the bytes from `start` to `end` to the checksum at `at`, and finishes it.
fn finish_sum(frame: &mut [u8], (start, end): (usize, usize), at: usize, extra: usize) {
    let sum = Sum16BitWords::new().add_2bytes((extra as u16).to_be_bytes());
    let sum = sum.add_slice(&frame[start..end]).ones_complement();
    let sum = if sum == 0 && at - start == 6 { 0xffff } else { sum };
    frame[at..][..2].copy_from_slice(&sum.to_ne_bytes());
}

/// Does what a context descriptor and a data descriptor's `word` ask for, going by their fields alone.
fn offload(mut frame: Vec<u8>, [lengths, context]: [u64; 2], word: u64) -> Vec<Vec<u8>> {
    let (ip, is_ipv4) = (lengths as usize >> 9, context & 1 << 10 != 0);
    let (l4, whole) = (ip + lengths as usize % 512, frame.len());
    let field = l4 + if context & 1 << 11 != 0 { 16 } else { 6 };
    assert_ne!(word & 1 << 41, 0);
    if word & 1 << 31 == 0 {
        assert_eq!(word as usize >> 46, whole);
        finish_sum(&mut frame, (l4, whole), field, 0);
        return vec![frame];
    }
    let (headers, payload) = frame.split_at(l4 + usize::from((context >> 40) as u8));
    let size = context as usize >> 48;
    assert_eq!((word as usize >> 46, word & 1 << 40 != 0), (payload.len(), is_ipv4));
    let segment = |(n, part): (usize, &[u8])| {
        let (mut it, len) = ([headers, part].concat(), headers.len() + part.len());
        let mut add = |at: usize, bytes: usize, more: usize| {
            let old = it[at..][..bytes].iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
            it[at..][..bytes].copy_from_slice(&(old + more).to_be_bytes()[8 - bytes..]);
        };
        add(l4 + 4, 4, n * size);
        if is_ipv4 {
            add(ip + 2, 2, len - ip);
            add(ip + 4, 2, n);
            finish_sum(&mut it, (ip, l4), ip + 10, 0);
        } else {
            add(ip + 4, 2, len - l4);
        }
        // FIN and PSH.
        it[l4 + 13] &= if (n + 1) * size < payload.len() { !9 } else { !0 };
        finish_sum(&mut it, (l4, len), field, len - l4);
        it
    };
    payload.chunks(size).enumerate().map(segment).collect()
}

impl Card {
    pub fn new(switch: &Switch, kind: u32, borrows: bool) -> Self {
        let (port, file) = (switch.port_with(1, 0), PortMemory::create().unwrap().slab);
        let registers = Mapping::of(file.as_fd(), VIEW_NIC_SIZE).unwrap();
        let rings = registers.at(NIC_REGISTERS_SIZE as usize).as_ptr().expose_provenance() as u64;
        // SAFETY: the port is fresh.
        let nic = unsafe {
            Nic::new(port.mapped.clone(), file.as_fd(), NicCard { kind, rings }, borrows)
        };
        let [receive, transmit, link, missed, unmask] = match kind {
            CARD_IXGBE => [0x1000, 0x6000, 0x42a4, 0x3fa0, 0x880],
            _ => [0x2800, 0x3800, 0x8, 0x4010, 0xd0],
        };
        let mut card = Self {
            is_advanced: kind != CARD_E1000,
            map: Map { receive, transmit, link, missed, unmask },
            nic: nic.unwrap(),
            slabs: vec![give_addresses(&port, SLAB_END)],
            port,
            file,
            registers,
            segments: VecDeque::new(),
            offloaded: 0,
        };
        *card.register(link) = if kind == CARD_IXGBE { 1 << 30 } else { 2 };
        card.nic.first_driver().start(false);
        assert!(card.nic.review());
        card.drive();
        card.receive(&frame(FAR, FAR, 0, 60));
        card.drive();
        card
    }

    pub fn pin(&mut self, port: &Port, end: usize) {
        let Ok(()) = port.mapped.pin_for::<Infallible>(&self.nic, || {
            self.slabs.push(give_addresses(port, end));
            Ok(())
        });
    }

    pub fn register(&mut self, at: usize) -> &mut u32 {
        // SAFETY: it is mapped, and one thread uses it.
        unsafe { self.registers.at(at).cast().as_mut() }
    }

    pub fn dma(&mut self, address: u64, len: usize) -> &mut [u8] {
        let holds = |it: &Mapping, size| {
            (address as usize).wrapping_sub(it.at(0).addr().get()) <= size - len
        };
        let is_lent = self.slabs.iter().any(|it| holds(it, SLAB_SIZE));
        assert!(is_lent || holds(&self.registers, VIEW_NIC_SIZE), "DMA at {address:#x}");
        assert!(address as usize % DMA_PAGE + len <= DMA_PAGE, "pinned pages are not adjacent");
        // SAFETY: as just checked.
        unsafe {
            std::slice::from_raw_parts_mut(
                std::ptr::with_exposed_provenance_mut(address as usize),
                len,
            )
        }
    }

    /// Takes the next descriptor, if the card has one, and returns it as it was.
    fn complete(&mut self, ring: usize, word: impl FnOnce(u64) -> u64) -> Option<[u64; 2]> {
        let [low, high, size, head, tail] =
            [0, 4, 8, 0x10, 0x18].map(|at| u64::from(*self.register(ring + at)));
        let descriptor =
            self.dma((high << 32 | low) + 16 * Some(head).filter(|&it| it != tail)?, 16);
        let old = [0, 8].map(|at| u64::from_le_bytes(descriptor[at..][..8].try_into().unwrap()));
        descriptor[8..].copy_from_slice(&word(old[1]).to_le_bytes());
        *self.register(ring + 0x10) = ((head + 1) % (size / 16)) as u32;
        Some(old)
    }

    pub fn send_one(&mut self) -> Option<Vec<u8>> {
        let (mut frame, mut context) = (Vec::new(), None);
        while self.segments.is_empty() {
            let report = |word| if word & 1 << 27 != 0 { word | DONE } else { word };
            let [address, word] = self.complete(self.map.transmit, report)?;
            if word & 0x2030_0000 == 0x2020_0000 {
                context = Some([address, word]);
                continue;
            }
            frame.extend_from_slice(self.dma(address, word as u16 as usize));
            assert_eq!(word & 0x2030_0000 == 0x2030_0000, self.is_advanced);
            if word & 1 << 24 == 0 {
                assert_eq!(word & 1 << 27, 0, "only a frame's end can be reported");
            } else if let Some(context) = context {
                self.segments.extend(offload(std::mem::take(&mut frame), context, word));
                self.offloaded += 1;
            } else {
                assert_eq!(word as usize >> 46, if self.is_advanced { frame.len() } else { 0 });
                return Some(frame);
            }
        }
        self.segments.pop_front()
    }

    pub fn send(&mut self, most: usize) -> Vec<Vec<u8>> {
        (0..most).map_while(|_| (self.drive(), self.send_one()).1).collect()
    }

    pub fn receive(&mut self, frame: &[u8]) {
        for (n, part) in frame.chunks(BUFFER).enumerate() {
            let status = if (n + 1) * BUFFER < frame.len() { 1 } else { 3 };
            let address = self.write_back(part.len() as u64, status, 0);
            self.dma(address, part.len()).copy_from_slice(part);
        }
    }

    /// Completes a receive descriptor, and returns its buffer.
    pub fn write_back(&mut self, len: u64, status: u64, errors: u64) -> u64 {
        let [legacy, advanced] =
            [len | status << 32 | errors << 40, status | errors << 24 | len << 32];
        let word = if self.is_advanced { advanced } else { legacy };
        self.complete(self.map.receive, |_| word).unwrap()[0]
    }

    pub fn drive(&mut self) {
        while self.nic.drive(None, &mut self.port.wakes).again() {}
    }

    pub fn count(&self, name: &str) -> u64 {
        self.nic.counters().find(|it| it.0 == name).unwrap().1
    }
}

/// The card's addresses are those of another mapping of the slab.
fn give_addresses(port: &Port, end: usize) -> Mapping {
    let slab = Mapping::of(port.memory.slab.as_fd(), SLAB_SIZE).unwrap();
    for at in (SLAB_TX_BUFFERS..end).step_by(DMA_PAGE) {
        port.mapped.dma()[at / DMA_PAGE]
            .store(slab.at(at).as_ptr().expose_provenance() as u64, Relaxed);
    }
    slab
}

pub fn rig<const N: usize>(borrows: bool) -> (Switch, Card, [Port; N]) {
    rig_of(CARD_IXGBE, borrows)
}

pub fn rig_of<const N: usize>(card: u32, borrows: bool) -> (Switch, Card, [Port; N]) {
    let switch = Switch::new();
    let (mut card, ports) = (Card::new(&switch, card, borrows), switch.known_ports());
    ports.iter().for_each(|port| card.pin(port, if borrows { SLAB_END } else { SLAB_POOL }));
    (switch, card, ports)
}
