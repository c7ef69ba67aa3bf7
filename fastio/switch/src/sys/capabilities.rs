// SPDX-License-Identifier: MIT
//! Giving up the capabilities that a process will not need.

use std::io;

use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

/// Gives up all others for good. Capabilities belong to a thread, so call it before there is a second.
pub fn keep_only(needed: Set) -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let had = thread::capabilities(None)?;
    if had.effective.contains(Set::SETPCAP) {
        for bit in (0..u64::BITS).map(|bit| Set::from_bits_retain(1 << bit)) {
            // It fails for those that this kernel lacks.
            let _ =
                (!needed.contains(bit)).then(|| thread::remove_capability_from_bounding_set(bit));
        }
    }
    let kept = had.permitted & needed;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: Set::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}
