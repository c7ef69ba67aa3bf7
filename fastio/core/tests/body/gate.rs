// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What the gate calls, on memory that lies as KVM lays it out: whom it has the leader wake.

use std::mem::offset_of;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use pvio_core::abi::*;
use pvio_core::sys::{fastio_gate, pvio_gate_cpu, pvio_gate_port};
use pvio_core::{Claim, Mapping, PortId, PortMemory, Rules, Wakes};

use crate::card::*;
use crate::rig::*;

const CPU_NUMBER: usize = VIEW_CPU + offset_of!(pvio_gate_cpu, number);
const TX_CALLER: usize = VIEW_PORTS + offset_of!(pvio_gate_port, caller);
/// Each of the two callers has a cache line.
const RX_CALLER: usize = TX_CALLER + 64;
const CALLERS: [(u32, usize); 2] = [(GATE_TX, TX_CALLER), (GATE_RX, RX_CALLER)];

pub struct Guest<'a> {
    view: Mapping,
    port: &'a Port,
}

impl<'a> Guest<'a> {
    pub fn new(switch: &Switch, card: &Card, port: &'a Port, other: &Port) -> Self {
        let view = Mapping::reserve(VIEW_SIZE).unwrap();
        // SAFETY: nothing uses the view yet.
        let place =
            |at, size, file: &OwnedFd| unsafe { view.place(at, size, Some(file.as_fd())) }.unwrap();
        place(0, VIEW_SWITCH, &PortMemory::create().unwrap().slab);
        place(VIEW_SWITCH, SWITCH_SIZE, &switch.1);
        place(VIEW_NIC, VIEW_NIC_SIZE, &card.file);
        for it in [&card.port, port, other] {
            let id = it.id().index();
            place(VIEW_STATES + id * PORT_STATE_SIZE, PORT_STATE_SIZE, &it.memory.state);
            place(VIEW_SLABS + id * SLAB_SIZE, SLAB_SIZE, &it.memory.slab);
        }
        let guest = Self { view, port };
        guest.write(CPU_NUMBER, 1);
        guest.write(VIEW_PORTS, port.id().index() as u32);
        guest
    }

    fn write(&self, at: usize, word: u32) {
        // SAFETY: it is mapped, and one thread uses it.
        unsafe { self.view.at(at).cast().write(word) }
    }

    pub fn call(&self, wanted: u32) -> u32 {
        // SAFETY: new() has mapped all that is published.
        unsafe { fastio_gate(self.view.at(0).as_ptr(), 0, wanted.into()) }.try_into().unwrap()
    }

    /// Whether one call has the leader wake that port.
    fn wakes(&self, wanted: u32, sleeper: PortId) -> bool {
        let (result, mut wakes) = (self.call(wanted), Wakes::default());
        self.port.mapped.relay(&mut wakes);
        result & GATE_RING != 0 && wakes.any(|it| it == sleeper)
    }
}

#[test]
fn a_lender_that_sleeps_on_is_woken_for_each_return_of_its_buffers() {
    for claim in [Claim::Gated, Claim::Running] {
        let (switch, mut card, [mut lender, poller]) = rig(false);
        let poller = Guest::new(&switch, &card, &poller, &lender);
        lender.mapped.set_claim(claim);
        for number in 0..10 {
            lender.send_numbers(FAR, number..number + 1, 60);
            card.drive();
        }
        let ring = &lender.mapped.queue().tx;
        if claim == Claim::Gated { &ring.port_sleeps } else { &ring.switch_sleeps }
            .store(7, Relaxed);
        for _ in 0..10 {
            assert!(!poller.wakes(GATE_RX, lender.id()));
            card.send_one().unwrap();
            assert!(poller.wakes(GATE_RX, lender.id()));
            lender.txsync();
        }
        assert_eq!(lender.tx.pending(), 0);
    }
}

#[test]
fn a_guest_that_goes_to_sleep_hands_the_nic_to_the_leader_and_one_that_polls_does_not() {
    let (switch, mut card, [port, other]) = rig(false);
    let (guest, queue) = (Guest::new(&switch, &card, &port, &other), port.mapped.queue());
    card.nic.is_leader_wanted();
    for (wanted, ring) in [(GATE_RX, &queue.rx), (GATE_TX, &queue.tx)] {
        for ticket in [7, 0] {
            *card.register(card.map.unmask) = 0;
            ring.port_sleeps.store(ticket, Relaxed);
            guest.call(wanted);
            let is_unmasked = *card.register(card.map.unmask) != 0;
            assert_eq!([is_unmasked, card.nic.is_leader_wanted()], [ticket != 0; 2]);
        }
    }
}

#[test]
fn the_call_after_one_that_was_cut_short_wakes_everybody() {
    let (switch, card, [guest, other]) = rig(false);
    let guest = Guest::new(&switch, &card, &guest, &other);
    for (wanted, caller) in CALLERS {
        guest.write(caller, GATE_CUT_SHORT);
        assert_eq!([(); 2].map(|()| guest.wakes(wanted, other.id())), [true, false]);
    }
}

#[test]
fn a_guest_whose_frames_are_delayed_rings_once_for_each_due_time_and_is_not_told_to_call_again() {
    let (switch, card, [mut sender, other]) = rig(false);
    sender.mapped.set_rules(&Rules::NONE.rate(0, 1_000_000));
    for _ in 0..3 {
        let results = [1000, 60, 700].map(|len| {
            (0..300).for_each(|n| sender.push(&frame(sender.mac, BROADCAST, n, len)));
            sender.tx.ring_mut().publish_head();
            let result = Guest::new(&switch, &card, &sender, &other).call(GATE_TX);
            sender.tx.ring_mut().fetch_tail();
            result
        });
        assert_eq!(results, [GATE_RING, 0, 0]);
        switch.0.set_clock(sender.mapped.due().unwrap());
    }
}
