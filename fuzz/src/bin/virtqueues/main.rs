// SPDX-License-Identifier: MIT
//! A guest with a receive and a transmit queue, wired to an honest port.
//!
//! An input is the guest's features and memory, and then a list of steps. Until a step breaks a
//! rule, every byte is checked. From then on the guest may lose its own frames, and nothing else.
#![no_main]

mod driver;
mod front_end;
mod memory;

use std::cell::RefCell;

use pvio_core::Reason;
use pvio_core::abi::{
    FRAME_MAX, GSO_MAX, OFFLOAD_ALL, OFFLOAD_CSUM, OFFLOAD_ECN, OFFLOAD_TCP4, OFFLOAD_TCP6,
    OFFLOAD_UDP,
};
use pvio_fuzz::{Frame, Network, Tape, Tenant, assert_among, frame, net_header};
use virtio_bindings::virtio_config::{VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1};
use virtio_bindings::virtio_net::*;
use virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX;

use crate::driver::Driver;
use crate::front_end::FrontEnd;
use crate::memory::{Memory, Part, REGION};

const GUEST: usize = 0;
const PEER: usize = 1;
const RX: usize = 0;
const TX: usize = 1;
const VHOST_F_LOG_ALL: u32 = 26;
/// Each choice of features, and the offload that it has the guest take.
const FEATURES: [(u64, u32); 12] = [
    (1 << VIRTIO_F_RING_PACKED, 0),
    (1 << VIRTIO_F_VERSION_1, 0),
    (1 << VIRTIO_NET_F_MRG_RXBUF, 0),
    (1 << VIRTIO_RING_F_EVENT_IDX, 0),
    (1 << VHOST_F_LOG_ALL, 0),
    (1 << VIRTIO_NET_F_CSUM, 0),
    (1 << VIRTIO_NET_F_GUEST_CSUM, OFFLOAD_CSUM),
    (1 << VIRTIO_NET_F_GUEST_TSO4, OFFLOAD_TCP4),
    (1 << VIRTIO_NET_F_GUEST_TSO6, OFFLOAD_TCP6),
    (1 << VIRTIO_NET_F_GUEST_ECN, OFFLOAD_ECN),
    (1 << VIRTIO_NET_F_GUEST_USO4 | 1 << VIRTIO_NET_F_GUEST_USO6, OFFLOAD_UDP),
    (1 << VIRTIO_F_IN_ORDER, 0),
];
/// Turns of the leader for one input.
const TURNS_MAX: usize = 64;

/// A frame that a guest sends, as it should reach the switch. A checksum that lies where no slot
/// can say is done on the way.
fn as_sent(header: [u8; 10], mut bytes: Vec<u8>) -> Result<Frame, Reason> {
    let [start, offset] = [6, 8].map(|at| usize::from(Tape(&header[at..]).u16()));
    let only_checksum = header[0] & 1 != 0 && header[1] == 0;
    if !only_checksum || start >= 34 && offset < 256 || start + offset + 2 > bytes.len() {
        return Frame::from_virtio_up_to(GSO_MAX, header, bytes);
    }
    let word = |pair: &[u8]| u64::from(u16::from_be_bytes(Tape(pair).array()));
    let checksum = match bytes[start..].chunks(2).map(word).sum::<u64>() {
        0 => 0xffff,
        sum if sum % 0xffff == 0 && offset == 6 => 0xffff,
        sum => !(((sum - 1) % 0xffff + 1) as u16),
    };
    bytes[start + offset..][..2].copy_from_slice(&checksum.to_be_bytes());
    Frame::from_virtio_up_to(GSO_MAX, [0; 10], bytes)
}

struct Guest<'a> {
    network: &'a mut Network,
    memory: &'a mut Memory,
    front_end: FrontEnd,
    features: u64,
    queues: [Driver; 2],
    /// Where the next buffer goes.
    free: u64,
    honest: bool,
    received: Vec<Frame>,
    /// Frames that its peer got.
    delivered: u64,
    /// It has sent a frame that is too long for its peer, which therefore gets the segments.
    has_sent_oversized: bool,
    turns: usize,
}

impl Guest<'_> {
    fn has(&self, feature: u32) -> bool {
        self.features & 1 << feature != 0
    }

    fn header_len(&self) -> usize {
        if self.has(VIRTIO_F_VERSION_1) || self.has(VIRTIO_NET_F_MRG_RXBUF) { 12 } else { 10 }
    }

    /// Offers copies of a buffer that is cut into parts, for as long as there is room.
    fn offer(&mut self, tape: &mut Tape, queue: usize, len: u64, bytes: &[u8]) {
        let (cuts, step) = (tape.pick(&[0, 0, 1, 2, 9, 63, 64, 70]), u64::from(tape.u8()));
        let direct = tape.pick(&[usize::MAX, 0, 1]);
        if self.queues.iter().all(Driver::is_idle) {
            // Just before the end of a region, so that small buffers cross it too.
            self.free = self.memory.buffers().start + tape.pick(&[REGION - 40, 0]);
        }
        for _ in 0..tape.pick(&[1, 1, 2, 7, 70, 300]) {
            let (start, cut) = (self.free, |i: u64| if i > cuts { len } else { len.min(i * step) });
            if len >= self.memory.buffers().end - start {
                return;
            }
            let parts = (0..=cuts).map(|i| start + cut(i)..start + cut(i + 1)).collect();
            if !self.queues[queue].offer(self.memory, parts, direct) {
                return;
            }
            self.memory.write(start, bytes);
            self.free += len + 1;
        }
    }

    fn offer_frame(&mut self, tape: &mut Tape) {
        let Frame { bytes, slot } = frame(tape, GUEST);
        let bytes =
            [&net_header(tape, slot)[..], &[0; 2][..self.header_len() - 10], &bytes].concat();
        let len = if tape.below(16) == 15 { tape.below(14).min(bytes.len()) } else { bytes.len() };
        self.offer(tape, TX, len as u64, &bytes[..len]);
    }

    fn take_back_sent(&mut self) {
        while let Some((parts, _)) = self.queues[TX].take_back(self.memory) {
            let whole = parts[0].start..parts[parts.len() - 1].end;
            let (bytes, after) = (self.memory.read(&whole), self.header_len());
            let header = if self.has(VIRTIO_NET_F_CSUM) { Tape(&bytes).array() } else { [0; 10] };
            let frame = as_sent(header, bytes[after.min(bytes.len())..].into());
            self.has_sent_oversized |= frame.as_ref().is_ok_and(|it| it.bytes.len() > FRAME_MAX);
            self.network.reference.send(GUEST, frame);
        }
    }

    /// Adds to `written` what the device says that it wrote.
    fn take_back_received(&mut self, written: &mut Vec<Part>) {
        let mergeable = self.has(VIRTIO_NET_F_MRG_RXBUF);
        let (mut bytes, mut buffers) = (Vec::new(), 0);
        while let Some((parts, len)) = self.queues[RX].take_back(self.memory) {
            let part = parts[0].start..parts[0].start + len;
            assert!(part.end <= parts[parts.len() - 1].end, "it says that it overfilled a buffer");
            bytes.extend(self.memory.read(&part));
            written.push(part);
            buffers += 1;
            if !mergeable || Tape(&bytes[10..]).u16() == buffers {
                let frame = bytes[self.header_len()..].to_vec();
                self.received.push(Frame::from_virtio(Tape(&bytes).array(), frame).unwrap());
                (bytes, buffers) = (Vec::new(), 0);
            }
        }
        assert_eq!(buffers, 0, "only a part of a frame came");
    }

    /// Lets the switch do something, and checks all that it did.
    fn watch<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.turns += 1;
        self.memory.remember();
        let result = work(self);
        if self.has(VHOST_F_LOG_ALL) {
            self.memory.check_log();
        }
        let mut allowed = self.memory.all();
        if self.honest {
            assert_eq!(self.front_end.why_down(), None);
            allowed = self.queues.iter().flat_map(Driver::device_areas).collect();
            self.take_back_sent();
            self.take_back_received(&mut allowed);
            self.delivered += self.network.check_receiver(PEER, GUEST).len() as u64;
        } else {
            self.delivered += self.network.drain(PEER).len() as u64;
        }
        self.memory.check_writes(&allowed);
        result
    }

    fn serve(&mut self) -> bool {
        self.watch(|it| it.front_end.leader.serve())
    }

    fn send_to_guest(&mut self, tape: &mut Tape) {
        let (frame, led) = (frame(tape, PEER), tape.flag());
        for _ in 0..tape.pick(&[1, 1, 1, 3, 70]) {
            self.network.push(PEER, &frame);
        }
        self.watch(|Self { network, front_end, .. }| match led {
            true => while front_end.leader.lead(&network.ports[PEER].mapped) {},
            false => while network.txsync(PEER, false).again() {},
        });
    }

    /// After a crash of the switch, the queue was not stopped, and the front end has no base.
    fn restart(&mut self, queue: usize, crashed: bool) {
        let (size, addresses) = (self.queues[queue].size, self.queues[queue].addresses());
        self.watch(|it| {
            let base = if crashed { 0 } else { it.front_end.stop(queue) };
            it.front_end.start(queue, size, addresses, base);
        });
    }

    fn move_queue(&mut self, tape: &mut Tape, queue: usize) {
        let size = tape.near(&[self.queues[queue].size, 4096, 32768]);
        let addresses = self.queues[queue].addresses().map(|it| tape.near(&[it, 0, REGION]));
        self.honest = false;
        self.watch(|it| {
            it.front_end.stop(queue);
            it.front_end.start(queue, size, addresses, tape.u32());
        });
    }

    /// A frame that goes on past the end of memory must stop the port, and reach nobody.
    fn overreach(&mut self, tape: &mut Tape) {
        let start = self.memory.buffers().end - u64::from(tape.u8());
        let part = start..self.memory.buffers().end.wrapping_add(1 + u64::from(tape.u8()));
        let ready = self.honest && self.queues[TX].is_idle();
        if ready && self.queues[TX].offer(self.memory, vec![part], tape.below(2)) {
            let before = self.delivered;
            self.honest = false;
            self.serve();
            assert!(self.front_end.why_down().is_some() && self.delivered == before);
        }
    }

    fn check_accounts(&mut self) {
        use Reason::*;
        let accounted = self.network.check_device(GUEST, PEER) + self.delivered;
        let guest = self.network.ports[GUEST].mapped.counters();
        let expected = &self.network.reference.ports[GUEST].frames;
        // What a dishonest guest has sent is not known.
        let may_be_segmented =
            self.has_sent_oversized || !self.honest && guest.tx_bytes > FRAME_MAX as u64;
        assert!(guest.tx_frames == accounted || may_be_segmented && guest.tx_frames < accounted);
        if self.honest {
            self.network.check_sender(GUEST);
            // A frame that does not fit the guest's buffers may come as its segments.
            let forms = |frame: &Frame| match frame.slot.flags {
                0 => vec![frame.clone()],
                _ => [vec![frame.clone()], frame.clone().finished()].concat(),
            };
            assert_among(&self.received, &expected.iter().flat_map(forms).collect::<Vec<_>>());
            assert_eq!(guest.dropped(LinkDown) + guest.dropped(Refused), 0);
            assert!(guest.rx_frames <= self.received.len() as u64, "a frame was lost uncounted");
        }
    }

    fn run(&mut self, tape: &mut Tape) {
        for (queue, driver) in self.queues.iter().enumerate() {
            assert!(self.front_end.start(queue, driver.size, driver.addresses(), 1 << 15));
        }
        while !tape.is_over() && self.turns < TURNS_MAX && !self.network.reference.is_tired() {
            let step = tape.u8();
            let (queue, flag) = (usize::from(step >> 7), step & 0x40 != 0);
            match step % 16 {
                0 | 1 => self.offer_frame(tape),
                2 | 3 => {
                    let len = tape.near(&[128, 128, 1530, 4096, 65548]);
                    self.offer(tape, RX, len, &[]);
                }
                4 | 5 => self.send_to_guest(tape),
                6..9 => _ = self.serve(),
                9 => self.watch(|it| it.front_end.doze(flag)),
                10 => self.restart(queue, flag),
                11 => self.queues[queue].ask_for_interrupts(self.memory, tape),
                12 if flag => self.move_queue(tape, queue),
                12 => self.overreach(tape),
                _ => {
                    self.honest = false;
                    self.queues[queue].scribble(self.memory, tape);
                }
            }
        }
        let settled = (0..4).any(|_| !self.serve());
        assert!(!settled || !self.honest || self.queues[TX].is_idle(), "frames stay on the ring");
        self.check_accounts();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    thread_local!(static MEMORY: RefCell<Memory> = Memory::new().into());
    let tape = &mut Tape(input);
    let choice = tape.u16();
    let chosen = FEATURES.iter().enumerate().filter(|(i, _)| choice & 1 << i != 0);
    let (features, offloads) = chosen.fold((0, 0), |all, (_, it)| (all.0 | it.0, all.1 | it.1));
    let tenants = [(offloads, PEER), (OFFLOAD_ALL, GUEST)].map(|(offloads, peer)| Tenant {
        offloads,
        is_linux: peer == PEER,
        peer: Some(peer),
        ..Tenant::default()
    });
    let packed = features & 1 << VIRTIO_F_RING_PACKED != 0;
    let queues = [true, false].map(|writable| Driver::new(tape, packed, writable));
    Network::with(choice >> 15 != 0, tenants.into(), |network| {
        MEMORY.with_borrow_mut(|memory| {
            memory.start(tape);
            let front_end = FrontEnd::connect(&network.ports[GUEST].mapped, features, memory);
            let (free, honest, received) = (0, true, Vec::new());
            let mut guest = Guest {
                network,
                memory,
                front_end,
                features,
                queues,
                free,
                honest,
                received,
                delivered: 0,
                has_sent_oversized: false,
                turns: 0,
            };
            guest.run(tape);
        });
    });
});
