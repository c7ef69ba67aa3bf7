// SPDX-License-Identifier: MIT

use super::*;
use crate::ports::harness::Harness;
use crate::sys::{enter_test_namespace, ip};

#[test]
fn the_link_follows_the_interface_and_a_deleted_one_is_asked_for_again() {
    if !enter_test_namespace() {
        return;
    }
    let mut harness = Harness::open(&KIND, |spec| spec.ifname = Some("named".into())).unwrap();
    assert!(harness.is_attached() && harness.down().is_some());
    ip("link set named up");
    harness.run();
    harness.restart();
    assert_eq!(harness.down(), None);
    ip("link del named");
    assert!(matches!(harness.send(Event::Review), Action::Reopen(_)));
}

#[test]
fn an_interface_in_our_namespace_changes_in_place() {
    if !enter_test_namespace() {
        return;
    }
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let index = ip("-o link show p").split(':').next().unwrap().to_owned();
    let edit = |spec: &mut PortSpec| (spec.mtu, spec.ifname) = (Some(9000), Some("q".into()));
    let Reconfigure::Run(job) = harness.reconfigure(edit) else { panic!("it has no job") };
    let undo = job().unwrap();
    let shown = ip("-o link show q");
    assert!(shown.starts_with(&format!("{index}: ")) && shown.contains("mtu 9000"), "{shown}");
    assert!(harness.port.unfinished_change().is_none());
    undo().unwrap();
    assert!(ip("-o link show dev p").contains("mtu 1500"));
}

#[test]
fn a_new_list_changes_the_interfaces_address_only_if_it_lacks_that() {
    if !enter_test_namespace() {
        return;
    }
    let mut harness = Harness::open(&KIND, |_| {}).unwrap();
    let [a, b] = ["a", "b"].map(Mac::of_name);
    for list in [vec![a], vec![b, a], vec![]] {
        harness.spec.tenant.allow = list;
        harness.send(Event::Review);
        assert!(ip("link show dev p").contains(&a.to_string()));
    }
}

#[test]
fn a_missing_namespace_is_waited_for_but_an_existing_interface_is_refused() {
    if !enter_test_namespace() {
        return;
    }
    let in_no_namespace = Harness::open(&KIND, |spec| spec.netns = Some("/nonexistent".into()));
    assert!(matches!(in_no_namespace, Err(OpenError::Missing(_))));
    ip("tuntap add name p mode tap");
    assert!(matches!(Harness::open(&KIND, |_| {}), Err(OpenError::Impossible(_))));
}
