// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The switch's side of a slab that a virtual machine claims: see `struct pvio_slab_claim`.

use crate::view::RawView;
use crate::{MappedPort, Reason, Wakes, abi};

unsafe extern "C" {
    fn fastio_claim_offer(view: &RawView, id: u32, name: *const u8, name_len: u32, mac: &[u8; 6]);
    fn fastio_claim_state(view: &RawView, id: u32) -> u32;
    fn fastio_claim_mark_stale(view: &RawView, id: u32) -> bool;
    fn fastio_claim_request(view: &RawView, id: u32) -> u32;
    fn fastio_claim_set(view: &RawView, id: u32, claim: u32);
    fn fastio_claim_restart(view: &RawView, id: u32, offloads_allowed: u32) -> u32;
    fn fastio_claim_grant(view: &RawView, id: u32, request: u32, image: *const u8, size: u32);
    fn fastio_port_relay(view: &RawView, id: u32, wake: &mut [u64; abi::PORTS / 64]) -> bool;
    fn fastio_port_discard(view: &RawView, id: u32, why: u32) -> bool;
}

/// What the guest last asked of this switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Claim {
    /// Nothing: it has no driver yet, or is still migrating here.
    None = abi::CLAIM_NONE,
    /// It uses the rings, and the leader runs their syncs.
    Running = abi::CLAIM_RUNNING,
    /// It runs them itself, behind a gate.
    Gated = abi::CLAIM_GATED,
    /// It has taken its link down.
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
    /// Tells the guest its port's name and address, and that it must claim the rings.
    pub fn offer_claim(&self, name: &str, mac: [u8; 6]) {
        // SAFETY: here and below, the port's memory is mapped for as long as `self` lives.
        unsafe {
            fastio_claim_offer(
                &self.view.raw,
                self.id().raw(),
                name.as_ptr(),
                name.len() as u32,
                &mac,
            )
        }
    }

    /// How the claim stands.
    #[inline]
    pub fn claim(&self) -> Claim {
        // SAFETY: see offer_claim().
        Claim::of(unsafe { fastio_claim_state(&self.view.raw, self.id().raw()) })
    }

    /// Marks the rings as stale if another switch granted them, and returns whether it did.
    pub fn mark_stale(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_claim_mark_stale(&self.view.raw, self.id().raw()) }
    }

    /// A request that has not been granted.
    pub fn claim_request(&self) -> Option<u32> {
        // SAFETY: see offer_claim().
        Some(unsafe { fastio_claim_request(&self.view.raw, self.id().raw()) }).filter(|&it| it != 0)
    }

    /// This and all that follow are only for the port's leader.
    pub fn set_claim(&self, claim: Claim) {
        // SAFETY: see offer_claim().
        unsafe { fastio_claim_set(&self.view.raw, self.id().raw(), claim as u32) }
    }

    /// Has the rings start afresh, and returns what the guest asks for. No sync may be under way.
    pub fn restart_rings(&self, offloads_allowed: u32) -> Claim {
        // SAFETY: see offer_claim().
        Claim::of(unsafe {
            fastio_claim_restart(&self.view.raw, self.id().raw(), offloads_allowed)
        })
    }

    /// Tells the guest how the claim stands now, and offers it a signed `body`, or none.
    pub fn grant_claim(&self, request: u32, body: &[u8]) {
        let (id, size) = (self.id().raw(), body.len() as u32);
        // SAFETY: see offer_claim().
        unsafe { fastio_claim_grant(&self.view.raw, id, request, body.as_ptr(), size) }
    }

    /// Takes over both syncs from a guest that may have been cut short in them.
    pub fn take_back(&self, wakes: &mut Wakes) {
        self.view.recover(self.id());
        self.resume();
        self.set_claim(Claim::Running);
        wakes.add_everybody();
    }

    /// Takes the sleepers that a gated guest has sent to. Returns whether there were any.
    #[inline]
    pub fn relay(&self, wakes: &mut Wakes) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_port_relay(&self.view.raw, self.id().raw(), &mut wakes.0) }
    }

    /// In place of an rxsync: drops up to a ringful of frames, and returns whether there were any.
    pub fn discard(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_port_discard(&self.view.raw, self.id().raw(), Reason::LinkDown as u32) }
    }
}
