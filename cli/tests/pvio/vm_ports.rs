// SPDX-License-Identifier: MIT
//! What a `vm` port refuses. Real guests are in the `vm` tests.

use std::os::unix::fs::FileExt;

use pvio_core::abi::OFFLOAD_ALL;

use crate::ivshmem::Ivshmem;
use crate::rig::*;

/// Its place in a slab, by docs/protocol.md.
const OFFLOADS: u64 = 20;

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
        let mut granted = [0; 4];
        claimed(&daemon, name, u32::MAX).slab.read_exact_at(&mut granted, OFFLOADS).unwrap();
        assert_eq!(u32::from_le_bytes(granted), allowed);
    }
}
