// SPDX-License-Identifier: MIT
//! Why a port does not work. Any thread may find that out, and the control thread logs it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::warn;

use crate::fabric::Notifier;
use crate::sys::lock;

#[derive(Default)]
struct Reasons {
    present: Option<String>,
    unlogged: Option<String>,
}

/// A condition with a reason. Each change has the port reviewed.
pub struct Fault {
    raised: AtomicBool,
    reasons: Mutex<Reasons>,
    notifier: Notifier,
}

impl Fault {
    pub fn new(notifier: &Notifier) -> Self {
        Self { raised: false.into(), reasons: Mutex::default(), notifier: notifier.clone() }
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    /// If it is raised already, the first reason stays.
    #[cold]
    pub fn raise(&self, reason: impl ToString) {
        let mut reasons = lock(&self.reasons);
        if !self.raised.swap(true, Relaxed) {
            let reason = Some(reason.to_string());
            *reasons = Reasons { present: reason.clone(), unlogged: reason };
            self.notifier.notify();
        }
    }

    pub fn clear(&self) {
        let mut reasons = lock(&self.reasons);
        reasons.present = None;
        if self.raised.swap(false, Relaxed) {
            self.notifier.notify();
        }
    }

    /// Raises it for that reason or clears it, unless it stands so already. A failure that repeats
    /// is thus logged once.
    pub fn set(&self, reason: Option<String>) {
        if reason != self.reason() {
            self.clear();
            reason.into_iter().for_each(|reason| self.raise(reason));
        }
    }

    pub fn reason(&self) -> Option<String> {
        lock(&self.reasons).present.clone()
    }

    /// Logs the last reason under that port's name, unless that has been done.
    pub fn log(&self, port: &str) {
        lock(&self.reasons).unlogged.take().inspect(|reason| warn!("port {port}: {reason}"));
    }
}
