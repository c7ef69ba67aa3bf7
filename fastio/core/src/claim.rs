// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The switch's side of the handshake by which a guest claims its port's rings. `struct
//! pvio_slab_claim` describes the protocol.

use crate::{MappedPort, Reason, Wakes, abi, sys};

/// Who runs the syncs of a `vm` port, as its guest last requested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Claim {
    /// Nobody: the guest has no driver yet, or is still migrating here.
    None = abi::CLAIM_NONE,
    /// The guest uses the rings, and a leader runs their syncs.
    Running = abi::CLAIM_RUNNING,
    /// The guest runs the syncs itself, behind a gate.
    Gated = abi::CLAIM_GATED,
    /// The guest has given the rings up and taken its link down.
    GivenUp = abi::CLAIM_GIVEN_UP,
}

impl Claim {
    #[inline]
    fn of(raw: u32) -> Self {
        match raw {
            abi::CLAIM_NONE => Self::None,
            abi::CLAIM_RUNNING => Self::Running,
            abi::CLAIM_GATED => Self::Gated,
            _ => Self::GivenUp,
        }
    }
}

impl MappedPort {
    /// Writes the port's name and MAC address into the slab, and tells the guest that it must claim
    /// the rings before it uses them. A name of over 71 bytes is cut short.
    pub fn offer_claim(&self, name: &str, mac: [u8; 6]) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe {
            sys::fastio_claim_offer(
                &self.view.raw,
                self.id().raw(),
                name.as_ptr(),
                name.len() as u32,
                &mac,
            )
        }
    }

    /// Returns the state that [`set_claim`](Self::set_claim) last stored.
    #[inline]
    pub fn claim(&self) -> Claim {
        // SAFETY: see offer_claim().
        Claim::of(unsafe { sys::fastio_claim_state(&self.view.raw, self.id().raw()) })
    }

    /// Marks the rings as stale if another switch granted them, as after a migration, so that the
    /// guest claims them again. Returns whether it did.
    pub fn mark_stale(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe { sys::fastio_claim_mark_stale(&self.view.raw, self.id().raw()) }
    }

    /// Returns the number of the guest's pending request, or `None` if the last one was granted.
    pub fn claim_request(&self) -> Option<u32> {
        // SAFETY: see offer_claim().
        Some(unsafe { sys::fastio_claim_request(&self.view.raw, self.id().raw()) })
            .filter(|&it| it != 0)
    }

    /// Records who runs the port's syncs. Only the port's leader may call this.
    pub fn set_claim(&self, claim: Claim) {
        // SAFETY: see offer_claim().
        unsafe { sys::fastio_claim_set(&self.view.raw, self.id().raw(), claim as u32) }
    }

    /// Drops all queued frames, resets both rings, and returns the state that the guest requests.
    /// The port gets those of `offloads_allowed` that the guest asked for.
    ///
    /// Only the port's leader may call this, and no sync of the port may be under way.
    pub fn restart_rings(&self, offloads_allowed: u32) -> Claim {
        // SAFETY: see offer_claim().
        Claim::of(unsafe {
            sys::fastio_claim_restart(&self.view.raw, self.id().raw(), offloads_allowed)
        })
    }

    /// Answers `request` with the present state, and copies the signed `body` into the slab for the
    /// guest to register. An empty `body` offers no gate. Only the port's leader may call this.
    pub fn grant_claim(&self, request: u32, body: &[u8]) {
        let (id, size) = (self.id().raw(), body.len() as u32);
        // SAFETY: see offer_claim().
        unsafe { sys::fastio_claim_grant(&self.view.raw, id, request, body.as_ptr(), size) }
    }

    /// Takes over both syncs from a guest that may have been cut short in the middle of one. It
    /// adds every port to `wakes`, since the guest may have delivered frames without reporting it.
    ///
    /// Only the port's leader may call this, once KVM has revoked the guest's gate.
    pub fn take_back(&self, wakes: &mut Wakes) {
        self.view.recover(self.id());
        self.resume();
        self.set_claim(Claim::Running);
        wakes.add_everybody();
    }

    /// Moves into `wakes` the sleeping ports that this port's gated guest has sent to, because a
    /// guest cannot ring them itself. Returns whether there were any.
    #[inline]
    pub fn relay(&self, wakes: &mut Wakes) -> bool {
        // SAFETY: see offer_claim().
        unsafe { sys::fastio_port_relay(&self.view.raw, self.id().raw(), &mut wakes.0) }
    }

    /// Drops up to a ringful of received frames as [`Reason::LinkDown`], and returns whether there
    /// were any. The port's leader calls it instead of rxsync while the guest has no claim.
    pub fn discard(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe {
            sys::fastio_port_discard(&self.view.raw, self.id().raw(), Reason::LinkDown as u32)
        }
    }
}
