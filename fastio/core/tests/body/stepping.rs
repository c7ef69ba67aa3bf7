// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A child process makes a real sync under ptrace, and is stopped or killed at each instruction.

use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use pvio_core::abi::{GATE_RX, SLAB_SPARES};
use pvio_core::{Build, Chunk, Claim, Counters, Wakes};

use crate::card::{Card, FAR, rig};
use crate::gate::Guest;
use crate::rig::*;

struct Child(Pid);

impl Child {
    /// It stops before `call`, and again after it.
    fn start(call: impl FnOnce()) -> Self {
        // SAFETY: the child makes only system calls and a sync, and takes no lock.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                let _ = (
                    ptrace::traceme(),
                    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL),
                    raise(Signal::SIGSTOP),
                );
                call();
                // SAFETY: an undefined instruction, which stops the child for good.
                unsafe { std::arch::asm!("ud2", options(noreturn)) }
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Stopped(child, Signal::SIGSTOP)));
                Self(child)
            }
        }
    }

    /// Runs one instruction. False once the call has returned.
    fn step(&self) -> bool {
        ptrace::step(self.0, None).unwrap();
        match waitpid(self.0, None).unwrap() {
            WaitStatus::Stopped(_, Signal::SIGTRAP) => true,
            WaitStatus::Stopped(_, Signal::SIGILL) => false,
            other => panic!("{other:?}"),
        }
    }
}

/// Instructions between tries, where each try needs a new child.
const STRIDE: usize = 23;

impl Child {
    /// False if the call returned within that many instructions.
    fn run(&self, steps: usize) -> bool {
        (0..steps).all(|_| self.step())
    }

    fn finish(self) {
        ptrace::cont(self.0, None).unwrap();
        assert_eq!(waitpid(self.0, None), Ok(WaitStatus::Stopped(self.0, Signal::SIGILL)));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = (kill(self.0, Signal::SIGKILL), waitpid(self.0, None));
    }
}

/// What a killed process leaves behind is the shared memory as it stands. So each stop is tried
/// as a kill on a copy, which is then put back.
struct Snapshot(Vec<(std::fs::File, Vec<Extent>)>);

type Extent = (u64, Vec<u8>);

impl Snapshot {
    fn of(ports: &[&Port]) -> Self {
        Self::of_files(ports.iter().flat_map(|port| [&port.memory.slab, &port.memory.state]))
    }

    fn is_like(&self, other: &Self) -> bool {
        self.0.iter().map(|file| &file.1).eq(other.0.iter().map(|file| &file.1))
    }

    fn of_files<'a>(files: impl IntoIterator<Item = &'a OwnedFd>) -> Self {
        use nix::unistd::{Whence, lseek};
        let saved = files.into_iter().map(|fd| {
            let (file, mut parts, mut end) =
                (std::fs::File::from(fd.try_clone().unwrap()), Vec::new(), 0);
            while let Ok(start) = lseek(&file, end, Whence::SeekData) {
                end = lseek(&file, start, Whence::SeekHole).unwrap();
                let mut bytes = vec![0; (end - start) as usize];
                file.read_exact_at(&mut bytes, start as u64).unwrap();
                parts.push((start as u64, bytes));
            }
            (file, parts)
        });
        Self(saved.collect())
    }

    fn restore(&self, ports: &mut [&mut Port]) {
        use nix::fcntl::{FallocateFlags, fallocate};
        for (file, parts) in &self.0 {
            fallocate(
                file,
                FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE,
                0,
                1 << 30,
            )
            .unwrap();
            parts.iter().for_each(|(start, bytes)| file.write_all_at(bytes, *start).unwrap());
        }
        ports.iter_mut().for_each(|port| port.reopen_rings());
    }
}

impl Port {
    fn reopen_rings(&mut self) {
        // SAFETY: the new pair replaces the old.
        (self.tx, self.rx) = unsafe { self.mapped.slab().rings() }.unwrap();
    }

    /// How many chunks a sender can get in this port: at most half of those that are free.
    fn room(&mut self, sender: &mut Port) -> u64 {
        let (start, area) = sender.tx.buffers();
        area[..60].copy_from_slice(&frame(mac(999), self.mac, 0, 60));
        (0..70).for_each(|_| {
            _ = sender.tx.push_slot(pvio_core::Slot {
                offset: start,
                len: 35_000,
                ..Default::default()
            })
        });
        let before = self.counters().rx_queued;
        sender.txsync();
        self.counters().rx_queued - before
    }
}

/// The victim's sync appends to an open chunk, claims another, floods, and sends a chain.
fn prepare(victim: &mut Port, to: [u8; 6]) -> Vec<Vec<u8>> {
    // All but two lines of a chunk.
    victim.send(&frame(victim.mac, to, 0, 65_536));
    victim.send(&frame(victim.mac, to, 0, 58 * 64));
    let lens = [(to, 60), (to, 60), (to, 100), (BROADCAST, 60), (to, 15)];
    let frames: Vec<_> = lens
        .into_iter()
        .zip(1..)
        .map(|((to, len), number)| frame(victim.mac, to, number, len))
        .collect();
    frames.iter().for_each(|frame| victim.push(frame));
    victim.tx.ring_mut().publish_head();
    frames
}

fn split(frames: Vec<Vec<u8>>, from: [u8; 6]) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
    frames.into_iter().partition(|frame| frame[6..12] == from)
}

/// Some may be missing, but none is wrong, repeated or out of order.
fn is_part_of(got: &[Vec<u8>], sent: &[Vec<u8>]) -> bool {
    let mut sent = sent.iter();
    got.iter().all(|frame| sent.any(|candidate| candidate == frame))
}

/// With that many lanes, the receiver closes each that it finds drained.
fn crowd(switch: &Switch) -> Vec<Port> {
    (100..110).map(|id| switch.known_port(id, 0)).collect()
}

#[test]
fn a_sender_that_is_stopped_at_any_instruction_stalls_nobody() {
    for (build, crowded) in BUILDS.into_iter().zip([true, false]) {
        let switch = Switch::of(build);
        let [mut victim, mut rx] = switch.known_ports();
        let mut others = if crowded { crowd(&switch) } else { vec![switch.known_port(100, 0)] };
        others
            .iter()
            .for_each(|port| switch.0.route(port.id(), pvio_core::Route::Wired(Some(rx.id()))));
        let sent = prepare(&mut victim, rx.mac);
        rx.drain();
        let child = Child::start(|| _ = victim.mapped.txsync(&mut Wakes::default()));
        let (mut steps, mut from_victim) = (0, Vec::new());
        while child.step() {
            others.iter_mut().for_each(|other| other.send_numbers(rx.mac, steps..steps + 1, 1500));
            let (victims, mut theirs) = split(rx.drain(), victim.mac);
            theirs.sort();
            assert!(
                theirs
                    .into_iter()
                    .eq(others.iter().map(|other| frame(other.mac, rx.mac, steps, 1500))),
                "step {steps}"
            );
            from_victim.extend(victims);
            steps += 1;
        }
        println!("{steps} instructions, {build:?}");
        assert!(steps > 500);
        assert_eq!(from_victim, sent);
    }
}

/// All that counts frames or bytes.
fn books(port: &Port) -> Counters {
    let mut counters = port.counters();
    (counters.tx_syncs, counters.rx_syncs) = (0, 0);
    counters
}

#[test]
fn a_sender_that_is_killed_at_any_instruction_leaks_and_repeats_nothing_and_a_guest_loses_nothing()
{
    for build in BUILDS {
        let switch = Switch::of(build);
        let [mut victim, mut rx, mut other] = switch.known_ports();
        let sent = prepare(&mut victim, rx.mac);
        rx.drain();
        let child = Child::start(|| _ = victim.mapped.txsync(&mut Wakes::default()));
        let (mut last, mut kills, mut first_books) = (Snapshot::of(&[]), 0, None);
        while child.step() {
            let snapshot = Snapshot::of(&[&victim, &rx, &other]);
            if snapshot.is_like(&last) {
                continue;
            }
            // What the daemon does, and then what a restarted one does for a served port.
            switch.0.recover(victim.id());
            let mut got = rx.drain();
            victim.txsync();
            got.extend(rx.drain());
            assert!(is_part_of(&got, &sent), "kill {kills}");
            if build == Build::Plain {
                let now = [&victim, &rx, &other].map(books);
                assert_eq!((&got, &now), (&sent, &*first_books.get_or_insert(now)), "kill {kills}");
            }
            victim.send_numbers(rx.mac, 9..10, 60);
            assert_eq!(rx.drain_numbers(), [9]);
            // The victim's one open chunk leaves 127, of which a sender gets 64.
            assert_eq!(rx.room(&mut other), 64, "kill {kills}");
            snapshot.restore(&mut [&mut victim, &mut rx, &mut other]);
            (last, kills) = (snapshot, kills + 1);
        }
        assert!(kills > 30);
    }
}

/// The card has sent some frames and has more to send. It has received some for each port, a flood,
/// a long one and a damaged one. The third port's are dropped.
fn give_work(card: &mut Card, [a, b, selfish]: &mut [Port; 3]) {
    selfish.mapped.set_claim(Claim::Gated);
    // Enough that the card has borrowed some of the first port's buffers.
    for to in [vec![selfish.mac; 4096], vec![a.mac; 129]].concat() {
        card.receive(&frame(FAR, to, 0, 60));
        card.drive();
    }
    [&mut *a, &mut *selfish].into_iter().for_each(|port| _ = port.drain());
    a.send_numbers(FAR, 0..2, 60);
    card.drive();
    assert!(card.send_one().and(card.send_one()).is_some());
    a.send_numbers(FAR, 2..4, 60);
    [5000, 9239].into_iter().for_each(|len| b.send(&frame(b.mac, FAR, 0, len)));
    let to =
        [(a.mac, 60), (b.mac, 60), (selfish.mac, 60), (a.mac, 10), (BROADCAST, 60), (b.mac, 2100)];
    (0..).zip(to).for_each(|(n, (to, len))| card.receive(&frame(FAR, to, n, len)));
}

#[test]
fn no_frame_is_lost_repeated_or_miscounted_when_the_nics_driver_is_cut_short_at_any_instruction() {
    for borrows in [false, true] {
        let (_switch, mut card, mut ports) = rig(borrows);
        give_work(&mut card, &mut ports);
        let child = Child::start(|| _ = card.nic.drive(Some(ports[0].id()), &mut Wakes::default()));
        let (mut last, mut first_outcome) = ((Snapshot::of(&[]), <_>::default()), None);
        let mut takeovers = 0;
        while child.step() {
            let [a, b, selfish] = &mut ports;
            let all = [&card.port, &*a, &*b, &*selfish].map(|port| &port.memory);
            // Slabs are too large to compare at each step. Of the NIC's, these are the driver's words.
            let words = [(0, 2048), (SLAB_SPARES, 1024)].map(|(at, len)| {
                let address = card.slabs[0].at(at).as_ptr();
                // SAFETY: it is mapped, and the child is stopped.
                unsafe { std::slice::from_raw_parts(address, len) }.to_vec()
            });
            let states = Snapshot::of_files(all.iter().map(|it| &it.state).chain([&card.file]));
            if states.is_like(&last.0) && words == last.1 {
                continue;
            }
            let slabs = Snapshot::of_files(all.map(|it| &it.slab));
            drop(card.nic.seize(card.nic.lock()).unwrap());
            takeovers += card.count("takeovers");
            let frames = [card.send(9), a.drain(), b.drain(), selfish.drain()];
            a.txsync();
            let copies =
                ["sent_in_place", "sent_from_copies", "received_in_place", "receive_copies"];
            let counts =
                (copies.map(|it| card.count(it)), [&card.port, &*a, &*b, &*selfish].map(books));
            assert_eq!((frames.each_ref().map(Vec::len), a.tx.pending()), ([3, 2, 3, 0], 0));
            let outcome = (frames, counts);
            assert_eq!(&outcome, first_outcome.get_or_insert(outcome.clone()), "at {takeovers}");
            slabs.restore(&mut []);
            states.restore(&mut [&mut card.port, a, b, selfish]);
            last = (states, words);
        }
        assert!(takeovers > 100, "{takeovers}");
    }
}

#[test]
fn a_guest_that_called_during_a_turn_that_is_undone_still_gets_its_frames() {
    let (switch, mut card, [driver, mut guest]) = rig(false);
    guest.mapped.set_claim(Claim::Gated);
    (0..9).for_each(|n| card.receive(&frame(FAR, guest.mac, n, 60)));
    let child = Child::start(|| _ = card.nic.drive(Some(driver.id()), &mut Wakes::default()));
    while guest.counters().rx_queued == 0 {
        assert!(child.run(8));
    }
    Guest::new(&switch, &card, &guest, &driver).call(GATE_RX);
    drop((child, card.nic.seize(card.nic.lock()).unwrap()));
    assert_eq!(guest.counters().rx_queued, 0);
    card.drive();
    assert_eq!(guest.drain_numbers(), Vec::from_iter(0..9));
}

#[test]
fn a_new_caller_takes_over_an_rxsync_that_was_killed_at_any_instruction() {
    let switch = Switch::new();
    let [mut rx, mut a] = switch.known_ports();
    let mut others = crowd(&switch);
    // Chunks to free, a lane that moves on to its next chunk, and lanes to close.
    a.send_numbers(rx.mac, 0..2, 40_000);
    rx.take(1);
    rx.rx.ring_mut().publish_head();
    a.send_numbers(rx.mac, 2..4, 40_000);
    others.iter_mut().for_each(|other| other.send_numbers(rx.mac, 0..1, 60));
    let child = Child::start(|| _ = rx.mapped.rxsync());
    let (mut last, mut kills) = (Snapshot::of(&[]), 0);
    while child.step() {
        if Snapshot::of(&[&rx]).0.get(1).map(|file| &file.1) == last.0.get(1).map(|file| &file.1) {
            continue;
        }
        last = Snapshot::of(&[&rx]);
        let snapshot = Snapshot::of(&[&rx, &a]);
        rx.mapped.resume();
        rx.rxsync();
        // Into whatever was freed, while frames are still on the ring.
        a.send_numbers(rx.mac, 4..9, 40_000);
        let (from_a, rest) = split(rx.drain(), a.mac);
        let numbers: Vec<u32> = from_a.iter().map(|frame| number(frame)).collect();
        let sent = (1..9).map(|n| frame(a.mac, rx.mac, n, 40_000));
        assert!(from_a.into_iter().eq(sent), "kill {kills}: {numbers:?}");
        let sent = others.iter().map(|other| frame(other.mac, rx.mac, 0, 60));
        assert!(rest.into_iter().eq(sent), "kill {kills}");
        snapshot.restore(&mut [&mut rx, &mut a]);
        kills += 1;
    }
    println!("{kills} different states");
    assert!(kills > 50);
}

#[test]
fn a_frame_that_changes_during_its_sync_costs_the_receiver_nothing() {
    type Change = fn(&std::fs::File, u64, u64) -> std::io::Result<()>;
    let changes: [Change; 2] = [
        |slab, slot, _| slab.write_all_at(&[0; 4], slot + 4),
        |slab, _, buffer| slab.write_all_at(&mac(2), buffer),
    ];
    for change in changes {
        for steps in 0.. {
            let switch = Switch::new();
            let [mut sender, mut rx, mut other] = switch.known_ports();
            let ring = sender.tx.shared();
            let slot = ring.slots_offset.load(Relaxed) + sender.tx.head() % sender.tx.slots() * 16;
            let buffer = sender.tx.buffers().0;
            sender.push(&frame(sender.mac, rx.mac, 0, 100));
            sender.tx.ring_mut().publish_head();
            let child = Child::start(|| _ = sender.mapped.txsync(&mut Wakes::default()));
            if !child.run(steps * STRIDE) {
                assert!(steps > 10);
                break;
            }
            change(&sender.memory.slab.try_clone().unwrap().into(), slot.into(), buffer.into())
                .unwrap();
            child.finish();

            other.send_numbers(rx.mac, 7..8, 1500);
            sender.reopen_rings();
            sender.send_numbers(rx.mac, 1..2, 1500);
            let got: Vec<_> = rx.drain().into_iter().filter(|frame| frame.len() == 1500).collect();
            let expected = [frame(sender.mac, rx.mac, 1, 1500), frame(other.mac, rx.mac, 7, 1500)];
            assert!(got == expected, "after {steps} strides");
            // With the other's open chunk, a sender gets 64 of 127, its own open one among them.
            assert_eq!(rx.room(&mut sender), 64, "after {steps} strides");
        }
    }
}

#[test]
fn the_daemon_takes_no_frame_from_a_receiver_that_is_stopped_at_any_instruction() {
    let [mut tx, mut rx] = Switch::new().known_ports();
    let chunk = Chunk::all().next().unwrap();
    tx.send_numbers(rx.mac, 0..3, 60);
    let child = Child::start(|| _ = rx.mapped.rxsync());
    while child.step() {
        assert!(!rx.mapped.hold_chunk(chunk, true));
    }
    assert_eq!(rx.drain_numbers(), [0, 1, 2]);
    assert!(rx.mapped.hold_chunk(chunk, true));
}

#[test]
fn a_frame_that_is_sent_at_any_point_while_the_daemon_takes_its_lanes_chunk_arrives() {
    let chunk = Chunk::all().next().unwrap();
    let mut outcomes = [0, 0];
    for steps in (0..).step_by(7) {
        let [mut tx, mut rx] = Switch::new().known_ports();
        tx.send_numbers(rx.mac, 0..1, 60);
        rx.drain();
        let child = Child::start(|| _ = rx.mapped.hold_chunk(chunk, true));
        if !child.run(steps) {
            break;
        }
        tx.send_numbers(rx.mac, 1..2, 60);
        child.finish();
        let is_held = rx.mapped.filled_by_lane(chunk) == 0;
        outcomes[usize::from(is_held)] += 1;
        if is_held {
            rx.memory.punch(chunk.bytes()).unwrap();
        }
        assert_eq!(rx.drain(), [frame(tx.mac, rx.mac, 1, 60)], "after {steps} instructions");
    }
    assert!(!outcomes.contains(&0), "{outcomes:?}");
}
