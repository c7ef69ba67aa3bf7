// SPDX-License-Identifier: MIT
//! Why a port does not work. Any thread may find that out, and the control thread logs it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::poller::Bell;

/// A leader that panics aborts the daemon, so nobody meets half-done work behind a lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Fault {
    raised: AtomicBool,
    /// The reason, and the one that is still to be logged.
    reasons: Mutex<(Option<String>, Option<String>)>,
    trouble: Bell,
}

impl Fault {
    pub fn new(trouble: Bell) -> Self {
        Self { raised: AtomicBool::new(false), reasons: Mutex::default(), trouble }
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.raised.load(Relaxed)
    }

    /// The first reason stays.
    #[cold]
    pub fn raise(&self, reason: impl ToString) {
        let mut reasons = lock(&self.reasons);
        if !self.raised.swap(true, Relaxed) {
            *reasons = (Some(reason.to_string()), Some(reason.to_string()));
            self.report();
        }
    }

    pub fn clear(&self) {
        let mut reasons = lock(&self.reasons);
        reasons.0 = None;
        if self.raised.swap(false, Relaxed) {
            self.report();
        }
    }

    /// Has the control thread look at the ports' links.
    pub fn report(&self) {
        self.trouble.ring();
    }

    pub fn reason(&self) -> Option<String> {
        lock(&self.reasons).0.clone()
    }

    pub fn take_unlogged(&self) -> Option<String> {
        lock(&self.reasons).1.take()
    }
}
