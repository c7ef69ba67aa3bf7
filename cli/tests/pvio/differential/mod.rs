// SPDX-License-Identifier: MIT
//! Whatever crosses a bare veth pair must cross the switch. `make test-vm` does the same in a
//! guest, with the VLANs and tunnels that a host's kernel may lack.

mod compare;
mod flow;
mod network;

use crate::rig::has_root;

#[test]
fn random_tcp_and_udp_that_cross_a_veth_cross_the_switch() {
    if has_root() {
        compare::compare(&network::PLAIN_AND_VXLAN, 250);
    }
}
