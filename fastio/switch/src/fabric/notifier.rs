// SPDX-License-Identifier: MIT
//! How any thread gets the control thread to look at a port.

use std::sync::{Arc, Mutex};

use pvio_core::PortId;
use pvio_core::abi::PORTS;

use crate::sys::lock;
use crate::sys::poller::Bell;

/// The ports that have asked to be looked at.
#[derive(Clone)]
pub struct Inbox {
    /// Wakes the control thread.
    pub bell: Bell,
    has_asked: Arc<Mutex<[bool; PORTS]>>,
}

/// One port's way into the [`Inbox`].
#[derive(Clone)]
pub struct Notifier(Inbox, PortId);

impl Inbox {
    pub fn new() -> nix::Result<Self> {
        Ok(Self { bell: Bell::new()?, has_asked: Arc::new(Mutex::new([false; PORTS])) })
    }

    pub fn notifier(&self, id: PortId) -> Notifier {
        Notifier(self.clone(), id)
    }

    /// Returns the ports that have asked since the last call.
    pub fn take(&self) -> Vec<PortId> {
        self.bell.silence();
        let has_asked = std::mem::replace(&mut *lock(&self.has_asked), [false; PORTS]);
        PortId::all().filter(|id| has_asked[id.index()]).collect()
    }
}

impl Notifier {
    /// Has the control thread review the port soon. It does not allocate, so leaders may call it.
    #[cold]
    pub fn notify(&self) {
        lock(&self.0.has_asked)[self.1.index()] = true;
        self.0.bell.ring();
    }
}
