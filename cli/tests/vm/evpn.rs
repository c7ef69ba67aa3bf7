// SPDX-License-Identifier: MIT
//! The guide to several hosts, between namespaces. It needs FRR, but no guest: the switch adds the
//! VLAN tags, so the kernel need not have VLANs.

use crate::rig::*;

#[test]
fn the_guides_commands_join_three_switches_with_evpn() {
    let said = follow_apart("docs/hosts.md", "Join three", include_str!("evpn-checks"));
    assert_says(&said, "Every check has passed.");
}
