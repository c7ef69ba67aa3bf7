// SPDX-License-Identifier: MIT
//! Other ports' slabs, pinned for zero-copy. They stay so until the card is done with them.

use std::collections::BTreeMap;

use pvio_control::ZeroCopy;
use pvio_core::abi::{SLAB_END, SLAB_POOL, SLAB_SPARES, SLAB_TX_BUFFERS};
use pvio_core::{Departure, Pin, PortId};

use super::card::Card;
use crate::fabric::Attachment;
use crate::sys::lock;

#[derive(Default)]
pub struct Pins {
    present: BTreeMap<PortId, Vec<Pin>>,
    departed: Vec<(Departure, Vec<Pin>)>,
}

impl Pins {
    pub fn count(&self) -> usize {
        self.present.len() + self.departed.len()
    }
}

impl Card {
    /// Pins the parts of a port's slab that the card may use, if it has any.
    pub(super) fn pin(&self, attachment: &Attachment) -> nix::Result<()> {
        let parts = match self.zero_copy {
            _ if !attachment.sharing.is_some_and(|sharing| sharing.lends_buffers) => return Ok(()),
            ZeroCopy::Tx => 1,
            ZeroCopy::Exposed => 2,
            _ => return Ok(()),
        };
        let (port, mut all) = (&attachment.port, lock(&self.pins));
        let pins = all.present.entry(port.id()).or_default();
        // After a restart, the NIC starts after the other ports are shared, and before they are published.
        if !pins.is_empty() {
            return Ok(());
        }
        port.pin_for(&self.nic, || {
            for part in [SLAB_TX_BUFFERS..SLAB_POOL, SLAB_SPARES..SLAB_END].into_iter().take(parts)
            {
                pins.push(self.device.pin(port, part)?);
            }
            Ok(())
        })
    }

    /// For a port whose attachment has ended. Returns whether it has driven the card meanwhile.
    pub(super) fn release_port(&self, id: PortId) -> bool {
        let Some(pins) = lock(&self.pins).present.remove(&id) else { return false };
        lock(&self.pins).departed.push((self.nic.departure(id), pins));
        // Nothing less makes a card give up descriptors that it has fetched.
        if self.zero_copy == ZeroCopy::Exposed && self.seize().has_borrowed(id) {
            let _ = self.reset();
        }
        self.unpin_departed()
    }

    /// Unpins the slabs that the card is done with. Returns whether it has driven the card meanwhile.
    pub(super) fn unpin_departed(&self) -> bool {
        let departed = &mut lock(&self.pins).departed;
        if departed.is_empty() {
            return false;
        }
        let driving = self.seize();
        let done: Vec<_> = departed.extract_if(.., |it| driving.is_done_with(&mut it.0)).collect();
        drop(driving);
        // SAFETY: the card has passed their last loans, and release_port() took back what it had borrowed.
        done.into_iter().flat_map(|it| it.1).for_each(|pin| unsafe { self.device.unpin(pin) });
        true
    }
}
