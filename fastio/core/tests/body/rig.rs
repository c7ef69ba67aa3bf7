// SPDX-License-Identifier: GPL-2.0-only OR MIT

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pvio_core::{
    Build, Counters, MappedPort, PortId, PortMemory, Reason, RxRing, Slot, Synced, TxRing, View,
    Wakes,
};

pub const BROADCAST: [u8; 6] = [0xff; 6];
pub const BUILDS: [Build; 2] = [Build::Plain, Build::Best];

pub fn mac(n: usize) -> [u8; 6] {
    [2, 0, 0, (n >> 16) as u8, (n >> 8) as u8, n as u8]
}

/// Every byte after the header depends on the number.
pub fn frame(from: [u8; 6], to: [u8; 6], number: u32, len: usize) -> Vec<u8> {
    let mut frame = [&to[..], &from, &[0x88, 0xb5, 0, 0], &number.to_le_bytes()].concat();
    frame.extend((20..len as u32).map(|at| ((at + number).wrapping_mul(0x9e37_79b9) >> 24) as u8));
    frame.truncate(len);
    frame
}

pub fn number(frame: &[u8]) -> u32 {
    u32::from_le_bytes(frame[16..20].try_into().unwrap())
}

pub struct Switch(pub Arc<View>, pub OwnedFd);

pub struct Port {
    pub mapped: Arc<MappedPort>,
    pub memory: PortMemory,
    pub tx: TxRing,
    pub rx: RxRing,
    pub wakes: Wakes,
    pub mac: [u8; 6],
}

impl Switch {
    pub fn new() -> Self {
        Self::of(Build::Best)
    }

    pub fn of(build: Build) -> Self {
        let (view, file) = View::create(build).unwrap();
        Self(view, file)
    }

    pub fn port_with(&self, id: usize, offloads: u32) -> Port {
        static GENERATION: AtomicU32 = AtomicU32::new(1);
        let (memory, generation) =
            (PortMemory::create().unwrap(), GENERATION.fetch_add(1, Relaxed));
        // SAFETY: no test drops a port while another thread is in the body.
        let mapped =
            unsafe { MappedPort::map(&self.0, PortId::new(id).unwrap(), generation, &memory) }
                .unwrap();
        mapped.init(generation, offloads);
        self.0.publish(mapped.id(), generation);
        // SAFETY: the only pair.
        let (tx, rx) = unsafe { mapped.slab().rings() }.unwrap();
        Port { mapped, memory, tx, rx, wakes: Wakes::default(), mac: mac(id) }
    }

    /// The IDs leave gaps, so that an access just outside a slab faults.
    pub fn ports<const N: usize>(&self) -> [Port; N] {
        std::array::from_fn(|i| self.port_with(2 * i + 2, 0))
    }

    /// Ports whose addresses the switch knows.
    pub fn known_ports<const N: usize>(&self) -> [Port; N] {
        std::array::from_fn(|i| self.known_port(2 * i + 2, 0))
    }

    /// It teaches its address with a frame to itself, which nobody else gets.
    pub fn known_port(&self, id: usize, offloads: u32) -> Port {
        let mut port = self.port_with(id, offloads);
        port.send(&frame(port.mac, port.mac, 0, 60));
        port
    }
}

impl Port {
    pub fn id(&self) -> PortId {
        self.mapped.id()
    }

    pub fn txsync_once(&mut self) -> Synced {
        self.tx.ring_mut().publish_head();
        let synced = self.mapped.txsync(&mut self.wakes);
        self.tx.ring_mut().fetch_tail();
        synced
    }

    pub fn txsync(&mut self) {
        while self.txsync_once().again() {}
    }

    pub fn rxsync(&mut self) -> Synced {
        self.rx.ring_mut().publish_head();
        let synced = self.mapped.rxsync();
        self.rx.ring_mut().fetch_tail();
        synced
    }

    pub fn push(&mut self, frame: &[u8]) {
        self.tx.push_frame(frame, Slot::default()).unwrap();
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.push(frame);
        self.txsync();
    }

    /// Sends numbered frames in one sync.
    pub fn send_numbers(&mut self, to: [u8; 6], numbers: std::ops::Range<u32>, len: usize) {
        numbers.for_each(|number| self.push(&frame(self.mac, to, number, len)));
        self.txsync();
    }

    /// One rxsync, and up to `most` frames.
    pub fn take(&mut self, most: usize) -> Vec<Vec<u8>> {
        self.rxsync();
        (0..most).map_while(|_| self.rx.pop().map(|frame| frame.data.to_vec())).collect()
    }

    pub fn drain(&mut self) -> Vec<Vec<u8>> {
        std::iter::repeat_with(|| self.take(usize::MAX))
            .take_while(|frames| !frames.is_empty())
            .flatten()
            .collect()
    }

    pub fn drain_numbers(&mut self) -> Vec<u32> {
        self.drain().iter().map(|frame| number(frame)).collect()
    }

    pub fn counters(&self) -> Counters {
        self.mapped.counters()
    }

    pub fn dropped(&self, why: Reason) -> u64 {
        self.counters().dropped(why)
    }

    /// Bytes of the slab that take memory.
    pub fn resident(&self) -> i64 {
        nix::sys::stat::fstat(&self.memory.slab).unwrap().st_blocks * 512
    }
}
