// SPDX-License-Identifier: MIT
//! The real body and its ports, beside the reference that they must agree with.

use std::cell::RefCell;
use std::sync::Arc;

use pvio_core::{
    Build, Leading, MappedPort, Packet, Plain, PortId, PortMemory, Reason, Route, RxRing, Sink,
    Slot, Synced, TxRing, View, Wakes,
};

use crate::{Frame, Reference, SLOT_FLAGS, SharedFile, Tenant};

/// They leave gaps, so that an access just outside a slab faults.
const IDS: [usize; 4] = [2, 4, 66, 1022];

/// The program's side of a port, and the switch's.
pub struct Port {
    /// For calls of the body.
    pub mapped: Arc<MappedPort>,
    /// All that its program can write.
    pub slab: SharedFile,
    state: SharedFile,
    /// Its rings, as an honest program uses them.
    pub rings: (TxRing, RxRing),
    /// Of the frames that it had no room for, those already accounted for.
    missed: u64,
}

/// What leaders gave straight to the ports that have bypass on.
#[derive(Default)]
pub struct Devices(RefCell<Vec<(PortId, Frame)>>);

impl Sink for Devices {
    fn take_plain(&self, receiver: PortId, frames: &[Plain], which: u64) -> u64 {
        for (_, frame) in frames.iter().enumerate().filter(|(i, _)| which & 1 << i != 0) {
            self.take_one(receiver, frame);
        }
        0
    }

    fn take_one(&self, receiver: PortId, frame: &dyn Packet) -> bool {
        let (slot, len) = (Slot { len: 0, ..frame.slot() }, frame.slot().len as usize);
        let (mut bytes, cut) = (vec![0; len], len * len % 331 % len);
        // SAFETY: the two parts make up the frame, and the vector is as long.
        unsafe {
            frame.copy_to(bytes.as_mut_ptr(), 0, cut);
            frame.copy_to(bytes[cut..].as_mut_ptr(), cut, len - cut);
        }
        self.0.borrow_mut().push((receiver, Frame { bytes, slot: Slot { offset: 0, ..slot } }));
        true
    }
}

/// Fails unless the frames are some of those expected, in their order.
pub fn assert_among(frames: &[Frame], expected: &[Frame]) {
    let mut rest = expected.iter();
    for frame in frames {
        let next = rest.as_slice().first();
        assert!(rest.any(|it| it == frame), "it got\n{frame:?}\nwhere the next is\n{next:?}");
    }
}

/// It is mapped once, and wiped for each input.
pub struct Network {
    /// The switch.
    pub view: Arc<View>,
    state: SharedFile,
    /// By index.
    pub ports: Vec<Port>,
    /// What should have happened.
    pub reference: Reference,
    devices: Devices,
}

impl Network {
    fn new(build: Build, ports: usize) -> Self {
        let (view, state) = View::create(build).unwrap();
        let port = |&id: &usize| {
            let memory = PortMemory::create().unwrap();
            // SAFETY: there is one thread.
            let mapped =
                unsafe { MappedPort::map(&view, PortId::new(id).unwrap(), 1, &memory) }.unwrap();
            mapped.init(1, 0);
            // SAFETY: the only pair.
            let rings = unsafe { mapped.slab().rings() }.unwrap();
            let [slab, state] = [memory.slab, memory.state].map(SharedFile::of);
            Port { mapped, slab, state, rings, missed: 0 }
        };
        let ports = IDS[..ports].iter().map(port).collect();
        let state = SharedFile::of(state);
        Self { view, state, ports, reference: Reference::new(vec![]), devices: Devices::default() }
    }

    /// Lends out a switch as good as new. A fuzzer always asks for the same number of ports.
    pub fn with(plain_build: bool, tenants: Vec<Tenant>, work: impl FnOnce(&mut Self)) {
        thread_local!(static BUILDS: RefCell<[Option<Network>; 2]> = RefCell::default());
        BUILDS.with_borrow_mut(|builds| {
            let build = if plain_build { Build::Plain } else { Build::Best };
            let network =
                builds[build as usize].get_or_insert_with(|| Self::new(build, tenants.len()));
            network.start(tenants);
            work(network);
        });
    }

    fn start(&mut self, tenants: Vec<Tenant>) {
        // The table's seed goes too, so that a finding repeats.
        self.state.wipe();
        for (port, tenant) in self.ports.iter_mut().zip(&tenants) {
            let (id, peer) = (port.mapped.id(), tenant.peer.and_then(|it| PortId::new(IDS[it])));
            port.slab.wipe();
            port.state.wipe();
            port.mapped.init(1, tenant.offloads);
            tenant.is_linux.then(|| port.mapped.accept(tenant.offloads));
            port.mapped.set_rules(&tenant.rules());
            if tenant.monitor || peer.is_some() {
                self.view.route(id, Route::Wired(peer));
            }
            if tenant.monitor {
                self.view.monitor(0, Some(&pvio_core::Monitor::of_all(id)));
            }
            self.view.publish(id, 1);
            // SAFETY: they replace the only other pair.
            (port.rings, port.missed) = (unsafe { port.mapped.slab().rings() }.unwrap(), 0);
        }
        self.devices = Devices::default();
        self.reference = Reference::new(tenants);
    }

    /// Does a leader's work for that port.
    pub fn lead<T>(&self, port: usize, work: impl FnOnce(&mut Leading, &MappedPort) -> T) -> T {
        let mut leading = Leading { sink: &self.devices, wakes: &mut Wakes::default() };
        work(&mut leading, &self.ports[port].mapped)
    }

    /// One txsync, by a leader or by the port itself.
    pub fn txsync(&self, port: usize, led: bool) -> Synced {
        self.lead(port, |leading, mapped| match led {
            true => leading.txsync(mapped),
            false => mapped.txsync(leading.wakes),
        })
    }

    /// Puts a frame on an honest port's ring, if it fits, and tells the reference.
    pub fn push(&mut self, port: usize, frame: &Frame) {
        let tx = &mut self.ports[port].rings.0;
        let slot = Slot { flags: frame.slot.flags & SLOT_FLAGS, ..frame.slot };
        if tx.push_frame(&frame.bytes, slot).is_ok() {
            tx.ring_mut().publish_head();
            self.reference.send(port, Frame::checked(frame.bytes.clone(), slot));
        }
    }

    /// All that has come for an honest port.
    pub fn drain(&mut self, port: usize) -> Vec<Frame> {
        let Port { mapped, slab, rings: (tx, rx), .. } = &mut self.ports[port];
        let mut direct = self.devices.0.borrow_mut();
        let mut frames: Vec<_> =
            direct.extract_if(.., |it| it.0 == mapped.id()).map(|it| it.1).collect();
        tx.ring_mut().fetch_tail();
        loop {
            rx.ring_mut().publish_head();
            mapped.rxsync();
            rx.ring_mut().fetch_tail();
            if rx.space() == 0 {
                return frames;
            }
            while let Some(slot) = rx.pop().map(|it| it.slot) {
                let (start, len) = (slot.offset as usize, slot.len as usize);
                let (bytes, after) =
                    slab.bytes()[start..][..len.next_multiple_of(64)].split_at(len);
                assert!(*after == [0; 64][..after.len()], "bytes from beyond a frame's end came");
                frames.push(Frame {
                    bytes: bytes.to_vec(),
                    slot: Slot { offset: 0, len: 0, ..slot },
                });
                // With the line that told of its offloads, so that later frames land on zeros.
                slab.bytes()[start - 64 * usize::from(slot.flags != 0)..start + len].fill(0);
            }
        }
    }

    /// Fails unless an honest port got just what it should from that sender, or counted the loss.
    pub fn check_receiver(&mut self, port: usize, sender: usize) -> Vec<Frame> {
        let frames = self.drain(port);
        let expected = std::mem::take(&mut self.reference.ports[port].frames);
        assert_among(&frames, &expected);
        if frames.len() < expected.len() {
            let Port { mapped, missed, .. } = &mut self.ports[port];
            let before = std::mem::replace(missed, mapped.counters().dropped(Reason::RxFull));
            let accounted = frames.len() + (*missed - before) as usize == expected.len();
            let limited = self.reference.ports[sender].tenant.rate != (0, 0);
            assert!(accounted || limited, "port {port} got {} of {}", frames.len(), expected.len());
        }
        frames
    }

    /// Fails unless each frame that an honest port sent to a device was received, queued or dropped.
    /// Returns how many of the device's own frames were dropped on their way to that port.
    pub fn check_device(&self, device: usize, honest: usize) -> u64 {
        use Reason::*;
        let [ours, theirs] = [device, honest].map(|it| self.ports[it].mapped.counters());
        let lost: u64 =
            [RxFull, LinkDown, Refused, TooLong].map(|it| ours.dropped(it)).iter().sum();
        let expected = self.reference.ports[device].frames.len() as u64;
        assert_eq!(ours.rx_frames + ours.rx_queued + lost, expected);
        self.check_sender(honest);
        Reason::ALL.map(|it| ours.dropped(it)).iter().sum::<u64>() - lost + theirs.dropped(RxFull)
    }

    /// Fails unless the port has counted each frame that it sent, and each drop for its reason.
    pub fn check_sender(&self, port: usize) {
        use Reason::*;
        let (counters, expected) =
            (self.ports[port].mapped.counters(), &self.reference.ports[port]);
        assert_eq!(counters.tx_frames, expected.sent);
        let unreadable = [BadOffset, BadChain, BadFlags];
        let refused = [
            BadOffload, LinkLocal, BadLength, BadSource, SamePort, NoReceiver, WrongVlan,
            NotAllowed, OverRate,
        ];
        // Which frames a rate limit takes is the body's choice.
        for &why in
            unreadable.iter().chain(refused.iter().filter(|_| expected.tenant.rate == (0, 0)))
        {
            assert_eq!(counters.dropped(why), expected.drops[why as usize], "{why:?}");
        }
    }
}
