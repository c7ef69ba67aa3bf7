// SPDX-License-Identifier: MIT

use std::io::Read;
use std::os::unix::net::UnixStream;

use pvio_control::Mac;

use super::*;
use crate::ports::harness::Harness;

/// Connects as QEMU does, and returns what the port has sent by the time that it has closed or is done.
fn connect(harness: &mut Harness) -> (UnixStream, Vec<i64>) {
    let mut qemu = UnixStream::connect(harness.dir.port("p")).unwrap();
    harness.run();
    qemu.set_nonblocking(true).unwrap();
    let mut bytes = Vec::new();
    let _ = qemu.read_to_end(&mut bytes);
    (qemu, bytes.as_chunks().0.iter().map(|&word| i64::from_le_bytes(word)).collect())
}

#[test]
fn the_first_qemu_is_greeted_and_a_second_is_turned_away() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let (_qemu, greeting) = connect(&mut harness);
    assert_eq!(greeting, [0, 0, -1, 1, 0]);
    assert!(harness.down().unwrap().contains("no driver"));
    assert!(connect(&mut harness).1.is_empty());
}

#[test]
fn an_address_changes_in_place_only_while_no_guest_has_been_told_the_old_one() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let set_mac = |spec: &mut PortSpec| spec.mac = Some(Mac::of_name("new"));
    assert!(matches!(harness.reconfigure(set_mac), Reconfigure::Nothing));
    let _qemu = connect(&mut harness);
    assert!(matches!(harness.reconfigure(set_mac), Reconfigure::Reopen));
    assert!(matches!(harness.reconfigure(|spec| spec.tenant.vlan = Some(5)), Reconfigure::Nothing));
}
