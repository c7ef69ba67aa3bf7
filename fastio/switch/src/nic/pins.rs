// SPDX-License-Identifier: MIT
//! Other ports' slabs, pinned for zero-copy. They stay so until the card is done with them.

use std::collections::BTreeMap;

use pvio_control::ZeroCopy;
use pvio_core::abi::{SLAB_END, SLAB_POOL, SLAB_SPARES, SLAB_TX_BUFFERS};
use pvio_core::{Departure, Pin, PortId};

use super::NicPort;
use crate::fault::lock;
use crate::port::Port;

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

impl NicPort {
    /// Only for served programs and for guests: other ports have no buffers that could wait.
    pub(super) fn pin(&self, port: &Port) -> nix::Result<()> {
        let Some(tenancy) = port.tenancy.as_ref().filter(|it| it.signals.is_some()) else {
            return Ok(());
        };
        let parts = match self.zero_copy {
            _ if port.record.monitor.is_some() => return Ok(()),
            ZeroCopy::Tx => 1,
            ZeroCopy::Exposed => 2,
            _ => return Ok(()),
        };
        let (life, mut all) = (&tenancy.life, lock(&self.pins));
        let pins = all.present.entry(life.id()).or_default();
        // After a restart, the NIC is up before the ports that it already has.
        if !pins.is_empty() {
            return Ok(());
        }
        life.pin_for(&self.nic, || {
            for part in [SLAB_TX_BUFFERS..SLAB_POOL, SLAB_SPARES..SLAB_END].into_iter().take(parts)
            {
                pins.push(self.device.pin(life, part)?);
            }
            Ok(())
        })
    }

    /// Returns whether it has been the driver.
    pub(super) fn see_off(&self, id: PortId) -> bool {
        let Some(pins) = lock(&self.pins).present.remove(&id) else { return false };
        lock(&self.pins).departed.push((self.nic.departure(id), pins));
        // Nothing less makes a card give up descriptors that it has fetched.
        if self.zero_copy == ZeroCopy::Exposed && self.seize().has_borrowed(id) {
            let _ = self.reset();
        }
        self.unpin_departed()
    }

    /// Returns whether it has been the driver.
    pub(super) fn unpin_departed(&self) -> bool {
        let departed = &mut lock(&self.pins).departed;
        if departed.is_empty() {
            return false;
        }
        let driving = self.seize();
        let done: Vec<_> = departed.extract_if(.., |it| driving.is_done_with(&mut it.0)).collect();
        drop(driving);
        // SAFETY: the card has passed their last loans, and see_off() took back what it had borrowed.
        done.into_iter().flat_map(|it| it.1).for_each(|pin| unsafe { self.device.unpin(pin) });
        true
    }
}
