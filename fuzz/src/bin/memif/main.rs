// SPDX-License-Identifier: MIT
//! A memif client or server with one ring each way, wired to an honest port.
//!
//! An input is the peer's role and handshake, and then a list of steps. Until the peer breaks a rule,
//! every byte is checked. From then on it may lose its own frames, and nothing else.
#![no_main]

mod handshake;
mod ring;

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, socketpair};
use pvio_core::Reason;
use pvio_core::abi::{CHAIN_MAX, FRAME_MAX, OFFLOAD_ALL};
use pvio_fuzz::{Frame, Leader, Network, SharedFile, Tape, Tenant, assert_among, frame};
use pvio_switch::fuzzing::{Device, Memif, Terms, as_client, as_server};

use crate::handshake::{ID, SECRET, play_client, play_server, read_clients_rings};
use crate::ring::{LOG2_SIZE_MAX, REGION, Ring};

const PEER: usize = 0;
const PROGRAM: usize = 1;
const TX: usize = 0;
const RX: usize = 1;
/// Steps for one input.
const STEPS_MAX: usize = 100;
/// What follows a client's region in its file.
const CANARY: [u8; 4096] = [0xa5; _];

struct Peer<'a> {
    network: &'a mut Network,
    device: Arc<Memif>,
    leader: Leader,
    memory: SharedFile,
    rings: [Ring; 2],
    /// The length of the buffers that a client offers.
    buffer_len: u32,
    honest: bool,
    /// The frames that are still on its ring, each with its number of slots.
    unsent: VecDeque<(Vec<u8>, u16)>,
    received: Vec<Frame>,
    /// Frames that the program got.
    delivered: u64,
}

impl Peer<'_> {
    fn send(&mut self, tape: &mut Tape) {
        let (bytes, cut) = (frame(tape, PEER).bytes, tape.pick(&[2048, 2048, 1, 13, 100]));
        for _ in (0..tape.pick(&[1, 1, 2, 70])).filter(|_| bytes.len() <= FRAME_MAX) {
            let slots = self.rings[TX].send(&mut self.memory, &bytes, cut);
            self.unsent.extend(slots.map(|slots| (bytes.clone(), slots)));
        }
    }

    /// Checks all that the switch has just done.
    fn check(&mut self) {
        if !self.honest {
            self.delivered += self.network.drain(PROGRAM).len() as u64;
            return;
        }
        assert_eq!(self.device.fault.reason(), None);
        let taken = self.rings[TX].size - self.rings[TX].room(&mut self.memory);
        while self.unsent.iter().map(|it| it.1).sum::<u16>() > taken {
            let (bytes, slots) = self.unsent.pop_front().unwrap();
            let frame = match usize::from(slots) {
                ..=CHAIN_MAX => Frame::from_virtio([0; 10], bytes),
                _ => Err(Reason::BadChain),
            };
            self.network.reference.send(PEER, frame);
        }
        self.delivered += self.network.check_receiver(PROGRAM, PEER).len() as u64;
        let frames = self.rings[RX].receive(&mut self.memory, self.buffer_len).into_iter();
        self.received.extend(frames.map(|bytes| Frame { bytes, slot: Default::default() }));
    }

    fn serve(&mut self) -> bool {
        let moved = self.leader.serve();
        self.check();
        moved
    }

    fn send_to_peer(&mut self, tape: &mut Tape) {
        let (frame, led) = (frame(tape, PROGRAM), tape.flag());
        (0..tape.pick(&[1, 1, 3, 70])).for_each(|_| self.network.push(PROGRAM, &frame));
        match led {
            true => while self.leader.lead(&self.network.ports[PROGRAM].mapped) {},
            false => while self.network.txsync(PROGRAM, false).again() {},
        }
        self.check();
    }

    /// A frame that goes on past the end of its region must stop the port, and reach nobody.
    fn overreach(&mut self, tape: &mut Tape, end: usize) {
        if self.honest && self.unsent.is_empty() {
            let (before, inside) = (self.delivered, tape.u8());
            let len = u32::from(inside) + 1 + u32::from(tape.u8());
            self.rings[TX].push(&mut self.memory, false, len, end - usize::from(inside));
            self.honest = false;
            self.serve();
            assert!(self.device.fault.is_raised() && self.delivered == before);
        }
    }

    fn check_accounts(&mut self) {
        let dropped = self.network.check_device(PEER, PROGRAM);
        let counters = self.network.ports[PEER].mapped.counters();
        assert_eq!(counters.tx_frames, dropped + self.delivered);
        if self.honest {
            self.network.check_sender(PEER);
            assert_among(&self.received, &self.network.reference.ports[PEER].frames);
            assert_eq!(counters.rx_frames, self.received.len() as u64);
        }
    }

    fn run(&mut self, tape: &mut Tape, end: usize) {
        for _ in 0..STEPS_MAX {
            if tape.is_over() || self.network.reference.is_tired() {
                break;
            }
            let step = tape.u8();
            let (ring, flag) = (usize::from(step >> 7), step & 0x40 != 0);
            match step % 16 {
                0..3 => self.send(tape),
                3 | 4 => self.rings[RX].offer(&mut self.memory, tape.u8().into(), self.buffer_len),
                5..8 => self.send_to_peer(tape),
                8..11 => _ = self.serve(),
                11 => {
                    self.device.fall_asleep(u64::MAX, flag);
                    self.device.wake_after(u64::MAX, flag);
                }
                12 => self.rings[RX].mask_interrupt(&mut self.memory, flag),
                13 => self.overreach(tape, end),
                _ => {
                    self.honest = false;
                    self.rings[ring].scribble(&mut self.memory, tape);
                }
            }
        }
        let settled = (0..8).any(|_| !self.serve());
        assert!(!settled || !self.honest || self.unsent.is_empty(), "frames stay on the ring");
        self.check_accounts();
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let tape = &mut Tape(input);
    let (is_client, plain_build, log2_size) =
        (tape.flag(), tape.flag(), tape.below(LOG2_SIZE_MAX + 1) as u8);
    let pair = socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::empty());
    let [ours, ports] = <[_; 2]>::from(pair.unwrap()).map(|fd| Arc::new(UnixStream::from(fd)));
    let terms = Terms { id: Some(ID), secret: Some(SECRET), queues: 1 };
    let (honest, connection, made) = if is_client {
        let mut memory = SharedFile::create(REGION + CANARY.len());
        memory.put(REGION, &CANARY);
        let rings = [TX, RX].map(|nth| Ring::make(&mut memory, nth, 1 << log2_size));
        (
            play_client(tape, &ours, &memory, &rings),
            as_server(&ports, &terms),
            Some((memory, rings)),
        )
    } else {
        (play_server(tape, &ours, log2_size), as_client(&ports, &terms), None)
    };
    let Ok(connection) = connection.inspect_err(|why| assert!(!honest, "{why:?}")) else { return };
    let (mut memory, rings) = made.unwrap_or_else(|| read_clients_rings(&ours));
    let end = if is_client { REGION } else { memory.bytes().len() };

    let tenants = [(0, PROGRAM), (OFFLOAD_ALL, PEER)].map(|(offloads, peer)| Tenant {
        offloads,
        is_linux: peer == PROGRAM,
        peer: Some(peer),
        ..Tenant::default()
    });
    Network::with(plain_build, tenants.into(), |network| {
        let (device, leader) = Leader::of(&network.ports[PEER].mapped, |wiring, notifier| {
            Memif::new(Arc::new(connection), &wiring, &notifier).unwrap()
        });
        device.open();
        let buffer_len = tape.pick(&[2048, 2048, 1514, 100, 1, 0]);
        let (unsent, received, delivered) = Default::default();
        let mut peer = Peer {
            network,
            device,
            leader,
            memory,
            rings,
            buffer_len,
            honest,
            unsent,
            received,
            delivered,
        };
        peer.run(tape, end);
        // A changed handshake may have shared more of the file.
        assert!(!is_client || !honest || peer.memory.bytes()[REGION..] == CANARY);
    });
});
