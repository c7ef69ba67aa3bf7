// SPDX-License-Identifier: MIT
//! Ports' settings of an input's choice.

use pvio_reference::{PREFIXES, Tenant};

use crate::Tape;

/// Few, so that ports and frames often have the same.
pub const VLANS: [u16; 4] = [0, 1, 64, 4094];

/// The address of the port with that index.
pub fn mac(port: usize) -> [u8; 6] {
    [2, 0, 0, 0, 0, port as u8]
}

/// Returns a port's settings with offloads and VLANs of the input's choice.
pub fn any_receiver(tape: &mut Tape) -> Tenant {
    Tenant { isolated: tape.below(4) == 3, ..any_vlans(tape) }
}

fn any_vlans(tape: &mut Tape) -> Tenant {
    let (offloads, vlans) = (tape.below(32) as u32, tape.below(64));
    match vlans {
        32..48 => return Tenant { offloads, all_vlans: true, ..Tenant::default() },
        48.. => return Tenant { offloads, ..Tenant::default() },
        _ => {}
    }
    let trunk = (1..4).filter(|i| vlans & 2 << i != 0).map(|i| VLANS[i]).collect();
    Tenant { offloads, vlan: VLANS[vlans % 4], trunk, ..Tenant::default() }
}

/// Returns a port's settings with any rules.
pub fn any_sender(tape: &mut Tape) -> Tenant {
    let receiver = any_receiver(tape);
    Tenant {
        allowed: (0..tape.pick(&[0, 0, 1, 2, 64])).map(|i| mac(4 * i)).collect(),
        allowed_ip: PREFIXES[..tape.pick(&[0, 0, 0, 1, 4, 4])].to_vec(),
        max_addresses: tape.pick(&[0, 0, 1, 3]),
        rate: tape.pick(&[(0, 0), (0, 0), (0, 0), (1, 0), (500, 0), (0, 1000), (9000, 1 << 24)]),
        ..receiver
    }
}
