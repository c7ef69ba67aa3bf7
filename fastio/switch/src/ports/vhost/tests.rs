// SPDX-License-Identifier: MIT

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use super::*;
use crate::ports::harness::{Harness, PATIENCE};

/// Connects, and returns the features that the port offers.
fn get_features(harness: &Harness) -> (UnixStream, u64) {
    let mut front_end = UnixStream::connect(harness.spec.socket_path(&harness.dir)).unwrap();
    front_end.set_read_timeout(Some(PATIENCE)).unwrap();
    // The request GET_FEATURES, in version 1, with no payload.
    front_end.write_all([1u32, 1, 0].map(u32::to_le_bytes).as_flattened()).unwrap();
    let mut reply = [0; 20];
    front_end.read_exact(&mut reply).unwrap();
    (front_end, u64::from_le_bytes(*reply.last_chunk().unwrap()))
}

#[test]
fn a_front_end_is_served_at_a_socket_that_has_moved() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    assert!(!harness.with_port(|port, context| port.is_in_use(context)));
    harness.spec.path = Some(harness.dir.0.join("moved"));
    harness.port.listener().unwrap().change(&harness.spec, &harness.dir).unwrap();
    let _front_end = get_features(&harness);
    assert!(harness.with_port(|port, context| port.is_in_use(context)));
    assert!(!harness.dir.port("p").exists());
}

#[test]
fn offloads_are_offered_unless_they_are_off_and_cannot_change_in_place() {
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let without = Harness::open(&KIND, |spec| spec.offload = Some(false)).unwrap();
    let has_checksums = |harness| get_features(harness).1 & 1 != 0;
    assert_eq!([&harness, &without].map(has_checksums), [true, false]);
    assert!(matches!(harness.reconfigure(|spec| spec.offload = Some(false)), Reconfigure::Reopen));
}
