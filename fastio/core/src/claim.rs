// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The switch's side of a slab that a virtual machine claims: see `struct pvio_slab_claim`.

use crate::view::RawView;
use crate::{Life, Reason, abi};

unsafe extern "C" {
    fn fastio_claim_offer(view: &RawView, id: u32, name: *const u8, name_len: u32, mac: &[u8; 6]);
    fn fastio_claim_state(view: &RawView, id: u32) -> u32;
    fn fastio_claim_mark_stale(view: &RawView, id: u32) -> bool;
    fn fastio_claim_answer(view: &RawView, id: u32, offloads_allowed: u32) -> bool;
    fn fastio_port_discard(view: &RawView, id: u32, why: u32) -> bool;
}

/// What the guest last asked of this switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Nothing: it has no driver yet, or is still migrating here.
    None,
    /// It uses the rings.
    Running,
    /// It has taken its link down.
    GivenUp,
}

impl Life {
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
        match unsafe { fastio_claim_state(&self.view.raw, self.id().raw()) } {
            abi::CLAIM_NONE => Claim::None,
            abi::CLAIM_RUNNING => Claim::Running,
            _ => Claim::GivenUp,
        }
    }

    /// Marks the rings as stale if another switch granted them, and returns whether it did.
    pub fn mark_stale(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_claim_mark_stale(&self.view.raw, self.id().raw()) }
    }

    /// Grants a new request, or marks stale rings. Returns whether it did either.
    /// Only for whoever runs the port's syncs.
    #[inline]
    pub fn answer_claim(&self, offloads_allowed: u32) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_claim_answer(&self.view.raw, self.id().raw(), offloads_allowed) }
    }

    /// In place of an rxsync: drops up to a ringful of frames, and returns whether there were any.
    pub fn discard(&self) -> bool {
        // SAFETY: see offer_claim().
        unsafe { fastio_port_discard(&self.view.raw, self.id().raw(), Reason::LinkDown as u32) }
    }
}
