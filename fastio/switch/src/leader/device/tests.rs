// SPDX-License-Identifier: MIT

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use pvio_core::{Build, Domain, PortMemory, Rules, TxRing, View};

use super::*;
use crate::sys::lock;

/// A device that always has room, and keeps its frames back until it is flushed.
#[derive(Default)]
struct Recorder {
    kept_back: Mutex<Vec<Vec<u8>>>,
    delivered: Mutex<Vec<Vec<u8>>>,
    another_leader_keeps_frames: AtomicBool,
    /// How many frames a next daemon would have found in the slab, at each delivery.
    queued: Mutex<Vec<u64>>,
}

fn gathered(frame: &dyn Packet) -> Vec<u8> {
    let mut bytes = Vec::new();
    while bytes.len() < frame.slot().len as usize {
        // SAFETY: no other thread writes to the frame.
        bytes.extend(unsafe { &*frame.span(bytes.len()) });
    }
    bytes
}

impl Device for Recorder {
    fn queues(&self) -> u64 {
        0
    }

    fn transmit(&self, _: usize, _: &mut Sending) -> bool {
        false
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        bits(which).for_each(|i| _ = self.receive_one(port, &frames[i]));
        0
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        lock(&self.queued).push(port.counters().rx_queued);
        lock(&self.kept_back).push(gathered(frame));
        true
    }

    fn flush(&self, _: &MappedPort) {
        lock(&self.delivered).append(&mut lock(&self.kept_back));
    }

    fn is_flushed(&self) -> bool {
        !self.another_leader_keeps_frames.load(SeqCst)
    }

    fn always_has_room(&self) -> bool {
        true
    }

    fn offloads(&self) -> u32 {
        0
    }

    fn fall_asleep(&self, _: u64, _: bool) -> bool {
        true
    }
}

fn published_port(view: &Arc<View>, id: usize) -> Arc<MappedPort> {
    let (id, memory) = (PortId::new(id).unwrap(), PortMemory::create().unwrap());
    // SAFETY: only the test's thread runs the body.
    let port = unsafe { MappedPort::map(view, id, 1, &memory) }.unwrap();
    port.init(1, 0);
    view.publish(id, 1);
    port
}

fn broadcast(number: u8, len: usize) -> Vec<u8> {
    [vec![0xff; 6], vec![2; 6], vec![number; len - 12]].concat()
}

/// A sender with a slab, two devices, and the leader of all three.
struct Bench {
    sender: Arc<MappedPort>,
    tx: TxRing,
    devices: [(Arc<MappedPort>, Arc<Recorder>, DeviceDatapath); 2],
    sinks: Sinks,
}

impl Bench {
    fn new() -> Self {
        let (view, mut sinks) = (View::create(Build::Plain).unwrap().0, Sinks::new());
        let devices = [2, 3].map(|id| {
            let (port, device) = (published_port(&view, id), Arc::<Recorder>::default());
            sinks.set(port.id(), Some((port.clone(), device.clone())));
            let datapath = DeviceDatapath::new(device.clone(), &port, (0, 1), port.id()).unwrap();
            (port, device, datapath)
        });
        let sender = published_port(&view, 1);
        // SAFETY: these are its only rings.
        let (tx, _) = unsafe { sender.slab().rings() }.unwrap();
        Self { sender, tx, devices, sinks }
    }

    /// The frames wait in the devices' slabs, until those have been served once.
    fn send(&mut self, frames: &[Vec<u8>]) {
        frames.iter().for_each(|frame| self.tx.push_frame(frame, Slot::default()).unwrap());
        self.tx.ring_mut().publish_head();
        let mut leading = Leading { sink: &self.sinks, wakes: &mut Wakes::default() };
        while leading.txsync(&self.sender).again() {}
    }

    fn serve(&mut self) {
        let mut leading = Leading { sink: &self.sinks, wakes: &mut Wakes::default() };
        for (port, _, datapath) in &mut self.devices {
            (0..10).for_each(|_| _ = datapath.serve(port, &mut leading));
        }
    }

    fn delivered(&self) -> [Vec<Vec<u8>>; 2] {
        self.devices.each_ref().map(|(_, device, _)| lock(&device.delivered).clone())
    }
}

#[test]
fn each_device_that_a_sync_reaches_has_its_frames_when_the_sync_returns() {
    let (mut bench, frames) = (Bench::new(), vec![broadcast(1, 60), broadcast(2, 9000)]);
    bench.serve();
    bench.send(&frames);
    assert_eq!(bench.delivered(), [frames.clone(), frames]);
}

#[test]
fn frames_in_the_slab_wait_for_those_that_another_leader_keeps_back() {
    let (mut bench, frames) = (Bench::new(), vec![broadcast(1, 60)]);
    bench.devices[0].1.another_leader_keeps_frames.store(true, SeqCst);
    bench.send(&frames);
    bench.serve();
    assert_eq!(bench.delivered(), [vec![], frames.clone()]);
    bench.devices[0].1.another_leader_keeps_frames.store(false, SeqCst);
    bench.serve();
    assert_eq!(bench.delivered(), [frames.clone(), frames]);
}

#[test]
fn a_frame_has_left_the_slab_before_the_device_gets_it_so_that_a_kill_repeats_none() {
    let mut bench = Bench::new();
    bench.send(&[broadcast(1, 60), broadcast(2, 60), broadcast(3, 14)]);
    bench.serve();
    assert_eq!(*lock(&bench.devices[0].1.queued), [1, 1, 0]);
}

#[test]
fn frames_in_the_slab_obey_a_block_that_came_after_them() {
    let (mut bench, frames) = (Bench::new(), vec![broadcast(1, 60), broadcast(2, 9000)]);
    bench.send(&frames);
    bench.devices[0].0.set_rules(&Rules::NONE.block([Domain(0)]));
    bench.serve();
    assert_eq!(bench.delivered(), [vec![], frames]);
    assert_eq!(bench.devices[0].0.counters().dropped(Reason::Blocked), 2);
}

#[test]
fn a_gathered_frame_has_the_header_that_was_classified_although_its_sender_changes_it() {
    struct Meddler(*mut u8, Mutex<Vec<Vec<u8>>>);
    impl Sink for Meddler {
        fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64 {
            bits(which).for_each(|i| _ = self.take_one(receiver, &frames[i]));
            0
        }

        fn take_one(&self, _: PortId, frame: &dyn Packet) -> bool {
            // SAFETY: it is the frame's buffer, which no reference leads to now.
            unsafe { self.0.write_bytes(4, 16) };
            lock(&self.1).push(gathered(frame));
            true
        }
    }
    let mut bench = Bench::new();
    bench.serve();

    for parts in [1, 3] {
        let mut held = Held::new(&bench.sender, bench.sender.id());
        let mut buffer = broadcast(1, 3064);
        let meddler = Meddler(buffer.as_mut_ptr(), Mutex::default());
        let len = 3000 / parts;
        let piece = |part: u32| {
            let flags = if part + 1 < parts { pvio_core::abi::SLOT_MORE } else { 0 };
            let at = meddler.0.wrapping_add((part * len) as usize);
            Piece { at, slot: Slot { len, flags, ..Slot::default() } }
        };
        let mut leading = Leading { sink: &meddler, wakes: &mut Wakes::default() };
        // SAFETY: the buffer goes on for 64 bytes after the frame.
        unsafe { held.send(&mut leading, &Vec::from_iter((0..parts).map(piece))) };
        assert_eq!(lock(&meddler.1)[0], broadcast(1, 3000));
    }
}
