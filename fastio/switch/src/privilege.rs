// SPDX-License-Identifier: MIT
//! Giving up the capabilities that a process will not need.

use std::io;

use pvio_control::{Kind, Owner};
use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

use crate::Config;

fn needed_for(kind: Kind) -> Set {
    match kind {
        // To put a socket in another user's directory, and give it to that user.
        Kind::App | Kind::VhostUser | Kind::Vm => Set::CHOWN | Set::DAC_OVERRIDE,
        Kind::Tap => Set::NET_ADMIN,
        Kind::Xdp => Set::NET_ADMIN | Set::NET_RAW | Set::BPF | Set::IPC_LOCK,
        Kind::Nic => Set::SYS_RAWIO | Set::IPC_LOCK,
    }
}

/// Capabilities belong to a thread, so call it before there is a second.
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

/// What the daemon's kinds of port need, and its control socket.
pub fn keep_for(config: &Config) -> io::Result<()> {
    let kinds = if config.kinds.is_empty() { &Kind::all()[..] } else { &config.kinds };
    let mut needed: Set = kinds.iter().copied().map(needed_for).collect();
    if config.control_owner != Owner::default() {
        needed |= needed_for(Kind::App);
    }
    keep_only(needed)
}
