// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A stand-in for the NIC that works only when the test says so. The emulators' are never slow.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use pvio_core::abi::{
    CARD_E1000, CARD_IGB, DMA_PAGE, SLAB_END, SLAB_POOL, SLAB_SIZE, SLAB_TX_BUFFERS, VIEW_NIC_SIZE,
};
use pvio_core::{Mapping, Nic, PortMemory};

use crate::rig::*;

pub const FAR: [u8; 6] = [2, 0, 0, 0, 9, 9];
const RECEIVE: usize = 0x2800;
const TRANSMIT: usize = 0x3800;
const DONE: u64 = 1 << 32;

pub const CARDS: [u32; 2] = [CARD_E1000, CARD_IGB];

pub struct Card {
    is_advanced: bool,
    pub nic: Nic,
    pub port: Port,
    pub file: OwnedFd,
    registers: Mapping,
    /// DMA reaches only these.
    pub slabs: Vec<Mapping>,
}

impl Card {
    pub fn new(switch: &Switch, card: u32, borrows: bool) -> Self {
        let (port, file) = (switch.port_with(1, 0), PortMemory::create().unwrap().slab);
        // SAFETY: the port is fresh.
        let nic = unsafe { Nic::new(port.mapped.clone(), file.as_fd(), card, borrows) }.unwrap();
        let registers = Mapping::of(file.as_fd(), VIEW_NIC_SIZE).unwrap();
        let slabs = vec![give_addresses(&port, SLAB_END)];
        let mut card = Self { is_advanced: card == CARD_IGB, nic, port, file, registers, slabs };
        *card.register(8) = 2;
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
        let holds = |it: &Mapping| {
            (address as usize).wrapping_sub(it.at(0).addr().get()) <= SLAB_SIZE - len
        };
        assert!(self.slabs.iter().any(holds), "DMA at {address:#x}");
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
        let [low, high, head, tail] =
            [0, 4, 0x10, 0x18].map(|at| u64::from(*self.register(ring + at)));
        let descriptor =
            self.dma((high << 32 | low) + 16 * Some(head).filter(|&it| it != tail)?, 16);
        let old = [0, 8].map(|at| u64::from_le_bytes(descriptor[at..][..8].try_into().unwrap()));
        descriptor[8..].copy_from_slice(&word(old[1]).to_le_bytes());
        *self.register(ring + 0x10) = (head as u32 + 1) % 256;
        Some(old)
    }

    pub fn send_one(&mut self) -> Option<Vec<u8>> {
        let mut frame = Vec::new();
        loop {
            let [address, word] = self.complete(TRANSMIT, |word| word | DONE)?;
            frame.extend_from_slice(self.dma(address, word as u16 as usize));
            assert_eq!(word & 0x2030_0000 == 0x2030_0000, self.is_advanced);
            if word & 1 << 24 != 0 {
                assert_eq!(word as usize >> 46, if self.is_advanced { frame.len() } else { 0 });
                return Some(frame);
            }
        }
    }

    pub fn send(&mut self, most: usize) -> Vec<Vec<u8>> {
        (0..most).map_while(|_| (self.drive(), self.send_one()).1).collect()
    }

    pub fn receive(&mut self, frame: &[u8]) {
        let address = self.write_back(frame.len() as u64 + 4, 3, 0);
        self.dma(address, frame.len()).copy_from_slice(frame);
    }

    /// Completes a receive descriptor, and returns its buffer.
    pub fn write_back(&mut self, len: u64, status: u64, errors: u64) -> u64 {
        let [legacy, advanced] =
            [len | status << 32 | errors << 40, status | errors << 24 | len << 32];
        let word = if self.is_advanced { advanced } else { legacy };
        self.complete(RECEIVE, |_| word).unwrap()[0]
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
    rig_of(CARD_IGB, borrows)
}

pub fn rig_of<const N: usize>(card: u32, borrows: bool) -> (Switch, Card, [Port; N]) {
    let switch = Switch::new();
    let (mut card, ports) = (Card::new(&switch, card, borrows), switch.known_ports());
    ports.iter().for_each(|port| card.pin(port, if borrows { SLAB_END } else { SLAB_POOL }));
    (switch, card, ports)
}
