// SPDX-License-Identifier: MIT
//! `vm` ports, against a stand-in for QEMU. Real guests are in the `vm` tests.

use pvio_core::abi::OFFLOAD_ALL;

use crate::hosts::{frame_from, owners, send};
use crate::ivshmem::{Ivshmem, ring};
use crate::rig::*;

/// Places in a slab, by docs/protocol.md.
const OFFLOADS: u64 = 20;
const TX_SWITCH_SLEEPS: u64 = 1024 + 448;

fn claimed(daemon: &Daemon, name: &str, offloads: u32) -> Ivshmem {
    let qemu = Ivshmem::connect(daemon, name).unwrap();
    qemu.claim(offloads);
    until("the link", || daemon.port(name).link == Link::Up);
    qemu
}

#[test]
fn a_second_qemu_is_turned_away_until_the_first_has_gone() {
    let daemon = switch("--port vm:a");
    let first = claimed(&daemon, "a", 0);
    assert!(Ivshmem::connect(&daemon, "a").is_none());
    until("the log", || daemon.process.errors().contains("give each its own port"));
    assert_eq!(daemon.port("a").link, Link::Up);
    drop(first);
    until("the port to be free", || Ivshmem::connect(&daemon, "a").is_some());
}

#[test]
fn a_guest_gets_no_offload_that_is_unknown_or_switched_off() {
    let daemon = switch("--port vm:a --port vm:b,offload=off");
    for (name, allowed) in [("a", OFFLOAD_ALL), ("b", 0)] {
        assert_eq!(claimed(&daemon, name, u32::MAX).word(OFFLOADS), allowed);
    }
}

#[test]
fn what_a_guest_has_sent_still_goes_when_it_claims_its_rings_anew_or_its_qemu_ends() {
    let daemon = switch("--spin 0 --port vm:a");
    let (qemu, mut app) = (claimed(&daemon, "a", 0), daemon.open("app", Mode::Served));
    let push_unseen = |len| {
        until("the leader to sleep", || qemu.word(TX_SWITCH_SLEEPS) != 0);
        qemu.push(&frame("a", Mac::BROADCAST, len));
    };
    push_unseen(60);
    qemu.claim(0);
    assert_eq!(next_frame(&mut app).len(), 60);
    push_unseen(61);
    drop(qemu);
    assert_eq!(next_frame(&mut app).len(), 61);
}

#[test]
fn a_guest_that_takes_no_frames_gives_up_its_listed_address_until_it_runs_again() {
    let own = Mac::of_name("a");
    let daemon = switch(&format!("--port vm:a,allow={own}"));
    let (qemu, mut uplink) = (claimed(&daemon, "a", 0), daemon.open("uplink", Mode::Served));
    until("the address to be learned where the guest has gone", || {
        send(&mut uplink, &frame_from(own, Mac::BROADCAST));
        owners(&daemon, own) == ["uplink"]
    });
    assert_says(&daemon.port("a").note.unwrap(), "has migrated away");
    until("it to come back", || {
        qemu.push(&frame_from(own, own));
        ring(&qemu.doorbell);
        daemon.port("a").link == Link::Up && owners(&daemon, own) == ["a"]
    });
}
