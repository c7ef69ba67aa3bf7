// SPDX-License-Identifier: MIT
//! Counting the frames that were sent to an `xdp` port and never reached the switch.
//!
//! A frame is lost either before the XDP program or after it, so those two counts can be added. The
//! interface's own `rx_dropped` is not used, because a veth counts both kinds there again.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nix::libc::ENETDOWN;
use nix::sys::socket::{getsockopt, sockopt::SocketError};

use super::advice::other_end;
use super::rings::losses;
use crate::sys::ethtool::Interface;
use crate::sys::netlink::Link;

pub struct Overruns {
    sockets: Vec<Arc<OwnedFd>>,
    /// The kernel's counts, as they were last read.
    before_program: AtomicU64,
    at_sockets: AtomicU64,
    /// The frames that we have discarded ourselves since the last `take`.
    discarded: AtomicU64,
}

/// Returns how many frames were lost before the XDP program ran. A NIC with no free descriptor
/// counts them in `rx_missed_errors`, and a veth with a full ring in its peer's `tx_dropped`.
fn lost_before_program(nic: &Interface) -> Option<u64> {
    let link = nic.describe().ok()?;
    match other_end(&link) {
        Some(sender) => Some(Link::by_id(sender).ok()?.stats.tx_dropped),
        None => Some(link.stats.rx_missed_errors),
    }
}

impl Overruns {
    /// Starts counting. Frames that the interface lost earlier are not included.
    pub fn new(sockets: Vec<Arc<OwnedFd>>, nic: &Interface) -> Self {
        let before_program = lost_before_program(nic).unwrap_or(0).into();
        Self { sockets, before_program, at_sockets: 0.into(), discarded: 0.into() }
    }

    /// Counts frames that we took from a socket and discarded.
    pub fn add(&self, discarded: usize) {
        self.discarded.fetch_add(discarded as u64, Relaxed);
    }

    /// Returns whether the kernel has unbound a socket from its interface, which it reports as
    /// ENETDOWN.
    pub fn is_unbound(&self) -> bool {
        self.sockets.iter().any(|socket| getsockopt(socket, SocketError) == Ok(ENETDOWN))
    }

    /// Returns whether any socket has ever dropped a frame that was longer than its buffers.
    pub fn any_too_long(&self) -> bool {
        self.sockets.iter().any(|socket| losses(socket).is_ok_and(|lost| lost.too_long > 0))
    }

    /// Returns how many frames were lost since the last call.
    pub fn take(&self, nic: &Interface) -> u64 {
        // A driver may clear its counts when it resets the NIC.
        let growth = |last: &AtomicU64, now: Option<u64>| {
            now.map_or(0, |now| now.saturating_sub(last.swap(now, Relaxed)))
        };
        let at_sockets = self.sockets.iter().map(|socket| Some(losses(socket).ok()?.all)).sum();
        growth(&self.before_program, lost_before_program(nic))
            + growth(&self.at_sockets, at_sockets)
            + self.discarded.swap(0, Relaxed)
    }
}
