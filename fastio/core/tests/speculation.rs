// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The masks of `body/mask.h`, checked on the machine code that we ship.
//!
//! A call is single-stepped. After each conditional branch, a forked copy takes the other side, as
//! a CPU does when it mispredicts. Slots, frames and the unused stack all point at a slab that is
//! not mapped, so a wrong path that follows one of them faults there.
//!
//! This is a program of its own, so that no wrong path can write to another test's memory.
#![cfg(not(feature = "sanitize"))]

#[allow(dead_code)]
#[path = "body/card.rs"]
mod card;
#[allow(dead_code)]
#[path = "body/rig.rs"]
mod rig;
#[path = "speculation/wrong_paths.rs"]
mod wrong_paths;

use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use nix::libc::{self, MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use pvio_core::abi::*;
use pvio_core::sys::*;
use pvio_core::{GATE_CODE, Mapping, Monitor, Rules};

use card::{Card, FAR};
use rig::*;

/// The sender is port 2, and the ports that it sends to are 4 and 6.
const SENDER: usize = 2;
/// As an offset or as a length, this leads from a port's slab to the next.
const TOO_FAR: u32 = SLAB_SIZE as u32 + 4096;

type Stack = [usize; 8192];

/// An address in a slab that is not mapped. Its low half also passes for a frame's length.
fn victim(view: &Mapping) -> usize {
    (view.at(VIEW_SLABS + 16 * SLAB_SIZE).as_ptr() as usize).next_multiple_of(1 << 32) + 64
}

/// What a port queues for one call. It is given the receivers' addresses, and the victim's.
type Traffic = fn(&mut Port, [[u8; 6]; 2], u64);

/// Each aligned word after the header is the pointer.
fn pointers(from: [u8; 6], to: [u8; 6], len: usize, pointer: u64) -> Vec<u8> {
    let rest = pointer.to_le_bytes().into_iter().cycle();
    frame(from, to, 0, 16).into_iter().chain(rest).take(len).collect()
}

fn push_plain(port: &mut Port, to: &[[u8; 6]], frames: usize, len: usize, pointer: u64) {
    (0..frames).for_each(|n| port.push(&pointers(port.mac, to[n % to.len()], len, pointer)));
}

/// Queues a TCP frame that stands for segments, in two slots.
fn push_segments(port: &mut Port, to: [u8; 6], flags: u8, pointer: u64) {
    let mut bytes = pointers(port.mac, to, 2100, pointer);
    bytes[12..15].copy_from_slice(&[8, 0, 0x45]);
    bytes[46] = 0x50;
    let flags = flags | SLOT_CSUM | SLOT_GSO_TCP4;
    let like = Slot {
        flags,
        csum_start: 34,
        csum_offset: 16,
        gso_size: 1400,
        vlan_tci: 10,
        ..Slot::default()
    };
    port.tx.push_frame(&bytes, like).unwrap();
}

const NOTHING: Traffic = |_, _, _| ();
const SHORT: Traffic = |port, to, pointer| push_plain(port, &to[..1], 3, 60, pointer);
const LONG: Traffic = |port, to, pointer| push_plain(port, &to[..1], 3, 200, pointer);
const MIXED: Traffic = |port, to, pointer| push_plain(port, &to, 2, 60, pointer);
const BATCH: Traffic = |port, to, pointer| push_plain(port, &to, 9, 60, pointer);
const TRAIN: Traffic = |port, to, pointer| push_plain(port, &to, 73, 60, pointer);
const FLOOD: Traffic = |port, _, pointer| push_plain(port, &[BROADCAST], 2, 60, pointer);
const SEGMENTS: Traffic = |port, to, pointer| {
    push_segments(port, to[0], 0, pointer);
    push_segments(port, to[1], SLOT_VLAN, pointer);
};

/// IPv6 from no address: a solicitation behind an extension header, and a packet that is refused.
const GUARDED: Traffic = |port, to, pointer| {
    push_plain(port, &to[..1], 1, 60, pointer);
    for next in [60, 17] {
        let mut bytes = pointers(port.mac, to[0], 100, pointer);
        bytes[12..21].copy_from_slice(&[0x86, 0xdd, 0x60, 0, 0, 0, 0, 46, next]);
        bytes[22..38].fill(0);
        (bytes[54], bytes[55], bytes[62]) = (58, 0, 135);
        port.push(&bytes);
    }
};

const CASES: [(Traffic, Bad, Setting); 16] = [
    (NOTHING, Bad::Offset, Setting::Plain),
    (NOTHING, Bad::Length, Setting::Plain),
    (SHORT, Bad::Offset, Setting::Plain),
    (LONG, Bad::Offset, Setting::Plain),
    (LONG, Bad::Length, Setting::Plain),
    (MIXED, Bad::Offset, Setting::Plain),
    (MIXED, Bad::Length, Setting::Plain),
    (BATCH, Bad::Offset, Setting::Plain),
    (TRAIN, Bad::Length, Setting::Plain),
    (FLOOD, Bad::Length, Setting::Plain),
    (SEGMENTS, Bad::Offset, Setting::Plain),
    (MIXED, Bad::Offset, Setting::Vlans),
    (SEGMENTS, Bad::Length, Setting::Vlans),
    (GUARDED, Bad::Offset, Setting::Watched),
    (MIXED, Bad::Offset, Setting::Nic),
    (FLOOD, Bad::Length, Setting::Nic),
];

/// The slot that follows the traffic.
#[derive(Clone, Copy)]
enum Bad {
    Offset,
    Length,
}

/// What lies between the sender and its receivers.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Plain,
    Vlans,
    /// The sender has `allow-ip`, and the last port is a mirror and a dump of drops.
    Watched,
    Nic,
}

/// Maps a private copy of a file, or zeros, so that each forked process has its own.
fn map_private(view: &Mapping, at: usize, size: usize, file: Option<&OwnedFd>) {
    let flags = MAP_FIXED | MAP_PRIVATE | if file.is_some() { 0 } else { MAP_ANONYMOUS };
    let access = PROT_READ | PROT_WRITE | if at == 0 { PROT_EXEC } else { 0 };
    let (start, file) = (view.at(at).as_ptr().cast(), file.map_or(-1, AsRawFd::as_raw_fd));
    // SAFETY: the range is within the reservation, and nothing refers to it yet.
    assert_eq!(unsafe { libc::mmap(start, size, access, flags, file, 0) }, start);
}

/// Lays out a gate's view, in which the sender has queued that traffic.
fn view_with(traffic: Traffic, bad: Bad, setting: Setting) -> Mapping {
    let view = Mapping::reserve(VIEW_SIZE).unwrap();
    let switch = Switch::new();
    let mut ports: [Port; 3] = switch.known_ports();
    let mut card =
        (setting == Setting::Nic).then(|| Card::new(&switch, pvio_core::abi::CARD_IXGBE, true));
    let (pointer, mut to) = (victim(&view) as u64, [ports[1].mac, ports[2].mac]);
    if let Some(card) = &mut card {
        ports.iter().for_each(|port| card.pin(port, SLAB_END));
        // After a ringful of frames, the card has borrowed its buffers from their receiver.
        for _ in 0..256 {
            card.receive(&pointers(FAR, to[0], 60, pointer));
            card.drive();
        }
        for to in [to[0], to[1], BROADCAST] {
            card.receive(&pointers(FAR, to, 200, pointer));
        }
        to[1] = FAR;
    }
    if setting == Setting::Vlans {
        for (port, untagged) in ports.iter_mut().zip([10, 20, 10]) {
            port.mapped.set_rules(&Rules::NONE.vlans(untagged, [30 - untagged]));
            let own = frame(port.mac, port.mac, 0, 60);
            port.send(&[&own[..12], &[0x81, 0, 0, 10], &own[12..]].concat());
        }
    }
    // The sender has frames to receive as well.
    push_segments(&mut ports[2], mac(SENDER), 0, pointer);
    ports[2].txsync();
    if setting == Setting::Watched {
        ports[0].mapped.set_rules(&Rules::NONE.allow_ip(pvio_reference::PREFIXES));
        for (index, of_drops) in [false, true].into_iter().enumerate() {
            switch.0.monitor(index, Some(&Monitor { of_drops, ..Monitor::of_all(ports[2].id()) }));
        }
    }
    let sender = &mut ports[0];
    traffic(sender, to, pointer);
    // It has the first frame's header, so that only its bad field can end a streak.
    let index = sender.tx.ring_mut().head();
    sender.push(&pointers(sender.mac, to[0], 60, pointer));
    push_plain(sender, &to[..1], 2, 60, pointer);
    sender.tx.ring_mut().publish_head();
    let slots_offset = sender.tx.ring_mut().shared().slots_offset.load(Relaxed) as usize;

    map_private(&view, 0, IMAGE_CODE_MAX, None);
    map_private(&view, VIEW_PORTS, VIEW_SWITCH - VIEW_PORTS, None);
    map_private(&view, VIEW_SWITCH, SWITCH_SIZE, Some(&switch.1));
    map_private(&view, VIEW_NIC, VIEW_NIC_SIZE, card.as_ref().map(|card| &card.file));
    for port in ports.iter().chain(card.as_ref().map(|card| &card.port)) {
        let (id, memory) = (port.id().index(), &port.memory);
        map_private(
            &view,
            VIEW_STATES + id * PORT_STATE_SIZE,
            PORT_STATE_SIZE,
            Some(&memory.state),
        );
        map_private(&view, VIEW_SLABS + id * SLAB_SIZE, SLAB_SIZE, Some(&memory.slab));
    }
    let slots = view.at(VIEW_SLABS + SENDER * SLAB_SIZE + slots_offset).cast::<Slot>();
    // SAFETY: all of this has just been mapped, and one thread uses it.
    unsafe {
        view.at(0).as_ptr().copy_from(GATE_CODE.as_ptr(), GATE_CODE.len());
        view.at(VIEW_PORTS).cast().write(SENDER as u32);
        view.at(VIEW_CPU + offset_of!(pvio_gate_cpu, number)).cast().write(1u32);
        let slot = slots.add(index as usize % RING_SLOTS as usize).as_mut();
        *match bad {
            Bad::Offset => &mut slot.offset,
            Bad::Length => &mut slot.len,
        } = TOO_FAR;
    }
    view
}

/// Tries each case on the call that `prepare` returns: a function and its arguments.
fn check(prepare: impl Fn(&Mapping, &pvio_view) -> (usize, [usize; 4])) {
    for (number, (traffic, bad, setting)) in CASES.into_iter().enumerate() {
        let view = view_with(traffic, bad, setting);
        let at = |offset| view.at(offset).as_ptr();
        let sw = at(VIEW_SWITCH).cast();
        // SAFETY: it only computes an address.
        let mapped = unsafe { fastio_generations(sw) };
        let host_view = pvio_view { sw, states: at(VIEW_STATES), slabs: at(VIEW_SLABS), mapped };
        // SAFETY: view_with() has mapped it, and nothing else lies there.
        let stack = unsafe { &mut *at(VIEW_CPU - size_of::<Stack>()).cast::<Stack>() };
        stack.fill(victim(&view));
        // No port has ID 0, and a wrong path may take "no port" for it.
        let slabs = at(VIEW_SLABS + SLAB_SIZE) as usize..at(VIEW_SIZE - 1) as usize;
        let (function, arguments) = prepare(&view, &host_view);
        let escapes = wrong_paths::explore(function, arguments, stack, slabs);
        assert!(escapes.is_empty(), "in case {number}, wrong paths left their slabs: {escapes:#?}");
    }
}

#[test]
fn no_wrong_path_of_the_gates_image_leaves_a_slab() {
    // The cr3 gate calls fastio_gate() just after a LEA of the view's base into RDI.
    let call = GATE_CODE.windows(8).position(|it| it[..3] == [0x48, 0x8d, 0x3d] && it[7] == 0xe8);
    let next = call.unwrap() + 12;
    let entry = next + u32::from_le_bytes(GATE_CODE[next - 4..next].try_into().unwrap()) as usize;
    check(|view, _| {
        let base = view.at(0).as_ptr() as usize;
        // It names the first port, and leads to the victim unless it is masked.
        let handle = (victim(view) - base) / size_of::<pvio_gate_port>() / PORTS * PORTS;
        (base + entry, [base, handle, (GATE_TX | GATE_RX) as usize, 0])
    });
}

fn check_host(function: *const ()) {
    check(|view, host_view| {
        let wake = view.at(VIEW_CPU + 4096).as_ptr() as usize;
        (function as usize, [&raw const *host_view as usize, SENDER, wake, 0])
    });
}

#[test]
fn no_wrong_path_of_the_hosts_plain_builds_leaves_a_slab() {
    check_host(fastio_txsync_plain as _);
    check_host(fastio_lead_plain as _);
}

#[test]
fn no_wrong_path_of_the_hosts_avx2_builds_leaves_a_slab() {
    assert!(is_x86_feature_detected!("avx2"), "this CPU cannot run the build for hosts");
    check_host(fastio_txsync_avx2 as _);
    check_host(fastio_lead_avx2 as _);
}
