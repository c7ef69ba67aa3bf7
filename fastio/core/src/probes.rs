// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Loop detection: the body's reports of MAC moves, and the daemon's probes. See `body/table/loop.h`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{ALERT_NOTICED, ALERT_QUIET, ALERT_RAISED, DOMAINS, HEARD, MOVES};
use crate::domain::set_bits;
use crate::{Address, Domain, MappedPort, View, sys};

impl View {
    fn alert(&self) -> &AtomicU32 {
        // SAFETY: switch state is mapped for as long as the view lives.
        unsafe { AtomicU32::from_ptr(sys::fastio_alert(self.raw.sw)) }
    }

    /// Returns whether an address has moved between ports, or could not be learned, since
    /// [`clear_alert`](Self::clear_alert).
    pub fn is_alerted(&self) -> bool {
        self.alert().load(SeqCst) != ALERT_QUIET
    }

    /// Returns true once for each alert. The leader that gets true must wake the control thread.
    #[inline]
    pub fn notice_alert(&self) -> bool {
        let alert = self.alert();
        alert.load(Relaxed) == ALERT_RAISED
            && alert.compare_exchange(ALERT_RAISED, ALERT_NOTICED, SeqCst, Relaxed).is_ok()
    }

    /// Lets the body raise a new alert. Call [`MappedPort::take_moves`] on each port afterwards,
    /// because moves made while the old alert stood raised no new one.
    pub fn clear_alert(&self) {
        self.alert().store(ALERT_QUIET, SeqCst);
    }

    /// Sets the source address of the daemon's probes. The body reports frames from that address
    /// through [`MappedPort::take_probes`], and does not forward them.
    pub fn set_probe_source(&self, [a, b, c, d, e, f]: [u8; 6]) {
        // SAFETY: see alert().
        unsafe {
            sys::fastio_probe_source(self.raw.sw, u64::from_le_bytes([a, b, c, d, e, f, 0, 0]))
        }
    }
}

impl MappedPort {
    /// Queues a probe for this port alone, or drops it if the slab is full. The caller must then
    /// wake the port.
    ///
    /// A port's probes share one lane, which allows [one caller at a time](crate#concurrent-calls).
    pub fn send_probe(&self, frame: &[u8; 60]) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe { sys::fastio_probe_send(&self.view.raw, self.id().raw(), frame) }
    }

    /// Returns the destination address and the domain of each probe that has come in through this
    /// port since the last call.
    pub fn take_probes(&self) -> impl Iterator<Item = ([u8; 6], Domain)> + use<> {
        let mut heard = [0; HEARD];
        // SAFETY: see send_probe().
        let count = unsafe { sys::fastio_probes_take(&self.view.raw, self.id().raw(), &mut heard) };
        heard.into_iter().take(count as usize).map(|word| {
            let [to @ .., low, high] = word.to_le_bytes();
            (to, Domain(u16::from_le_bytes([low, high]) % DOMAINS as u16))
        })
    }

    /// Returns how often the port took another port's address, or tried to, since the last call.
    /// Also returns the domains where it did, or where one of its sources could not be learned.
    pub fn take_moves(&self) -> (u32, impl Iterator<Item = Domain> + use<>) {
        let mut domains = [0; DOMAINS / 64];
        // SAFETY: see send_probe().
        let moves =
            unsafe { sys::fastio_moves_take(&self.view.raw, self.id().raw(), &mut domains) };
        (moves, set_bits(domains).map(Domain))
    }

    /// Returns how many addresses have moved to the port since the last call, and the last few of
    /// them, each with the port that it came from. That is 0 for a new VRRP address.
    pub fn take_moved(&self) -> (u32, impl Iterator<Item = Address> + use<>) {
        let mut moved = [sys::pvio_address::default(); MOVES];
        // SAFETY: see send_probe().
        let count = unsafe { sys::fastio_moved_take(&self.view.raw, self.id().raw(), &mut moved) };
        (count, moved.into_iter().filter(|it| it.mac != [0; 6]).map(Address::of))
    }

    /// Returns whether the port is blocked in any domain.
    #[inline]
    pub fn has_blocks(&self) -> bool {
        // SAFETY: see send_probe().
        unsafe { sys::fastio_port_has_blocks(&self.view.raw, self.id().raw()) }
    }

    /// Checks a frame that waits in the port's slab against blocks set since it was queued. Returns
    /// true if the frame is blocked: it is then counted as dropped, and the leader must not pass it
    /// on.
    pub fn withhold(&self, frame: &[u8]) -> bool {
        // SAFETY: see send_probe().
        frame.first_chunk().is_some_and(|header| unsafe {
            sys::fastio_port_withhold(&self.view.raw, self.id().raw(), header)
        })
    }

    /// Lets the next `frames` BPDUs cross the port's blocks, in each direction. This replaces what
    /// was left of the previous allowance.
    pub fn allow_bpdus(&self, frames: u32) {
        // SAFETY: see send_probe().
        unsafe { sys::fastio_bpdus_allow(&self.view.raw, self.id().raw(), frames) }
    }
}
