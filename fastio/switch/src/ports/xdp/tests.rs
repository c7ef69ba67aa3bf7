// SPDX-License-Identifier: MIT

use super::*;
use crate::ports::harness::Harness;
use crate::sys::{enter_test_namespace, ip};

#[test]
fn a_missing_interface_is_waited_for_and_one_that_outgrows_its_buffers_is_asked_for_again() {
    if !enter_test_namespace() {
        return;
    }
    assert!(matches!(Harness::open(&KIND, |_| {}), Err(OpenError::Missing(_))));
    let loopback = Harness::open(&KIND, |spec| spec.name = "lo".into());
    assert!(matches!(loopback, Err(OpenError::Impossible(_))));
    ip("link add p type veth peer name far");
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    assert!(harness.down().unwrap().contains("is down"));
    assert!(matches!(harness.send(Event::Review), Action::UpdateLink));
    ip("link set p mtu 3000");
    assert!(matches!(harness.send(Event::Review), Action::Reopen(_)));
}
