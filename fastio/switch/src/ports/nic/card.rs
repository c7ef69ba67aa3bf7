// SPDX-License-Identifier: MIT
//! A running card: starting, resetting and stopping it, each of which needs its driver's lock.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use pvio_control::ZeroCopy;
use pvio_core::abi::{SLAB_END, SLAB_TX_BUFFERS};
use pvio_core::{Driving, MappedPort, Nic, NicDevice, NicLock};

use super::pins::Pins;
use crate::fabric::Gates;
use crate::sys::lock;
use crate::sys::poller::Bell;

/// How long a guest may take for one turn as the driver.
pub const TURN: Duration = Duration::from_millis(1);

pub struct Card {
    pub nic: Arc<Nic>,
    pub device: Arc<NicDevice>,
    pub interrupt: Bell,
    pub zero_copy: ZeroCopy,
    pub pins: Mutex<Pins>,
    gates: Arc<Gates>,
}

impl Card {
    /// Gives the card its rings, in the slab of that fresh attachment.
    pub fn start(
        (device, interrupt): (Arc<NicDevice>, Bell),
        port: &Arc<MappedPort>,
        zero_copy: ZeroCopy,
        gates: Arc<Gates>,
    ) -> io::Result<Self> {
        // The card's own buffers stay pinned for as long as we have the card.
        let _pin = device.pin(port, SLAB_TX_BUFFERS..SLAB_END)?;
        // SAFETY: a `nic` port's attachment is never resumed, so it is fresh. The registry opens no
        // second port with the same resource, so the view has no other NIC.
        let nic = unsafe {
            Nic::new(port.clone(), device.as_fd(), device.card, zero_copy == ZeroCopy::Exposed)
        }?;
        nic.first_driver().start(false);
        Ok(Self { nic: Arc::new(nic), device, interrupt, zero_copy, pins: Mutex::default(), gates })
    }

    /// Takes the lock from the guest that has it, if any has. It fails if the lock has changed hands.
    pub fn take_over(&self, seen: NicLock) -> Option<Driving<'_>> {
        if let Some((id, host)) = seen.guest().zip(self.gates.host()) {
            host.cut_short(id);
        }
        self.nic.seize(seen)
    }

    /// Gets the lock, after giving a guest its [`TURN`] to finish. Others may find the card busy
    /// meanwhile, so the caller must wake all ports afterwards.
    pub fn seize(&self) -> Driving<'_> {
        let start = Instant::now();
        loop {
            let seen = self.nic.lock();
            let may = seen.guest().is_none() || start.elapsed() >= TURN;
            if let Some(driving) = may.then(|| self.take_over(seen)).flatten() {
                return driving;
            }
            thread::yield_now();
        }
    }

    /// Ends its DMA, and lets nobody drive it again.
    pub fn stop(&self) {
        std::mem::forget(self.seize());
        let _ = self.device.reset();
    }

    pub fn reset(&self) -> nix::Result<()> {
        let driving = self.seize();
        let result = self.device.reset();
        driving.start(true);
        result
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        let pinned = ("pinned_slabs", lock(&self.pins).count() as u64);
        self.nic.counters().chain([pinned]).map(|(name, count)| (name.to_owned(), count)).collect()
    }
}
