// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! What the daemon needs to find loops: see `body/loop.h`.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{DOMAINS, HEARD};
use crate::domain::set_bits;
use crate::view::RawView;
use crate::{Domain, MappedPort, View};

unsafe extern "C" {
    fn fastio_alert(sw: *mut c_void) -> *const AtomicU32;
    fn fastio_probe_source(sw: *mut c_void, mac: u64);
    fn fastio_probe_send(view: &RawView, id: u32, frame: &[u8; 60]);
    fn fastio_probes_take(view: &RawView, id: u32, out: &mut [u64; HEARD]) -> u32;
    fn fastio_moves_take(view: &RawView, id: u32, domains: &mut [u64; DOMAINS / 64]) -> u32;
    fn fastio_port_has_blocks(view: &RawView, id: u32) -> bool;
    fn fastio_port_withhold(view: &RawView, id: u32, header: &[u8; 16]) -> bool;
    fn fastio_bpdus_allow(view: &RawView, id: u32, frames: u32);
}

/// The values of the alert word.
const QUIET: u32 = 0;
const RAISED: u32 = 1;
const NOTICED: u32 = 2;

impl View {
    fn alert(&self) -> &AtomicU32 {
        // SAFETY: switch state is mapped for as long as the view lives.
        unsafe { &*fastio_alert(self.raw.sw) }
    }

    /// Whether an address has moved since [`clear_alert`](Self::clear_alert).
    pub fn is_alerted(&self) -> bool {
        self.alert().load(SeqCst) != QUIET
    }

    /// The same, but true only once, for the leader that is to wake the control thread.
    #[inline]
    pub fn notice_alert(&self) -> bool {
        let alert = self.alert();
        alert.load(Relaxed) == RAISED
            && alert.compare_exchange(RAISED, NOTICED, SeqCst, Relaxed).is_ok()
    }

    /// Take each port's moves after this, since those before it raised no new alert.
    pub fn clear_alert(&self) {
        self.alert().store(QUIET, SeqCst);
    }

    /// Frames from this address are reported as probes, and go no further.
    pub fn set_probe_source(&self, [a, b, c, d, e, f]: [u8; 6]) {
        // SAFETY: see alert().
        unsafe { fastio_probe_source(self.raw.sw, u64::from_le_bytes([a, b, c, d, e, f, 0, 0])) }
    }
}

impl MappedPort {
    /// Queues a frame for this port alone, which must then be rung. One caller at a time.
    pub fn send_probe(&self, frame: &[u8; 60]) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { fastio_probe_send(&self.view.raw, self.id().raw(), frame) }
    }

    /// The probes that have come in since the last call: each one's destination, and its domain.
    pub fn take_probes(&self) -> impl Iterator<Item = ([u8; 6], Domain)> + use<> {
        let mut heard = [0; HEARD];
        // SAFETY: see send_probe().
        let count = unsafe { fastio_probes_take(&self.view.raw, self.id().raw(), &mut heard) };
        heard.into_iter().take(count as usize).map(|word| {
            let [to @ .., low, high] = word.to_le_bytes();
            (to, Domain(u16::from_le_bytes([low, high]) % DOMAINS as u16))
        })
    }

    /// How often it took another port's address, or tried to, since the last call. Also the domains
    /// where it did, or where a source of its could not be learned.
    pub fn take_moves(&self) -> (u32, impl Iterator<Item = Domain> + use<>) {
        let mut domains = [0; DOMAINS / 64];
        // SAFETY: see send_probe().
        let moves = unsafe { fastio_moves_take(&self.view.raw, self.id().raw(), &mut domains) };
        (moves, set_bits(domains).map(Domain))
    }

    /// Whether it is blocked in any domain.
    #[inline]
    pub fn has_blocks(&self) -> bool {
        // SAFETY: see send_probe().
        unsafe { fastio_port_has_blocks(&self.view.raw, self.id().raw()) }
    }

    /// For a frame that waits in its slab: whether a block has come since that is meant for it.
    /// If so the frame is counted as dropped, and its leader must not pass it on.
    pub fn withhold(&self, frame: &[u8]) -> bool {
        // SAFETY: see send_probe().
        frame.first_chunk().is_some_and(|header| unsafe {
            fastio_port_withhold(&self.view.raw, self.id().raw(), header)
        })
    }

    /// Lets that many BPDUs through its blocks from now on, in each direction.
    pub fn allow_bpdus(&self, frames: u32) {
        // SAFETY: see send_probe().
        unsafe { fastio_bpdus_allow(&self.view.raw, self.id().raw(), frames) }
    }
}
