// SPDX-License-Identifier: MIT
//! How many queues a TAP interface gets, and how the keeper holds them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use crate::handover::{Descriptor, Received};
use crate::leader::device::QUEUES_MAX;
use crate::sys::tun::{Queues, Tun};

/// Linux spends over 6 MB on an interface with several queues, however few. So once this many have
/// several, further ones get one by default: so many ports spread over the leaders anyway.
const SEVERAL_MAX: usize = 16;

/// How many of this daemon's interfaces have several queues.
static HAVE_SEVERAL: AtomicUsize = AtomicUsize::new(0);
/// The keeper's names for the queues of such an interface.
static NAMES: LazyLock<[String; QUEUES_MAX]> =
    LazyLock::new(|| std::array::from_fn(|queue| format!("queue{queue}")));

/// Counts an interface among those with several queues, until it is dropped.
pub struct Counted(());

impl Counted {
    pub fn of(queues: &Queues) -> Option<Self> {
        (!queues.several.is_empty()).then(|| {
            HAVE_SEVERAL.fetch_add(1, Relaxed);
            Self(())
        })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        HAVE_SEVERAL.fetch_sub(1, Relaxed);
    }
}

/// How many queues a new interface should have. They cannot be added from outside its namespace, so
/// it keeps that number even under a later daemon with other leaders.
pub fn wanted(asked: Option<u16>, leaders: usize) -> usize {
    let default = if HAVE_SEVERAL.load(Relaxed) < SEVERAL_MAX { leaders } else { 1 };
    asked.map_or(default, usize::from)
}

/// Whether `queues=` going from `old` to `new` needs a new interface.
pub fn must_change(queues: &Queues, old: Option<u16>, new: Option<u16>) -> bool {
    ![old, Some(queues.readers().len() as u16)].contains(&new)
}

pub fn save(queues: &Queues) -> Vec<(&'static str, Descriptor)> {
    let several = NAMES.iter().map(String::as_str).zip(&queues.several);
    let all = [("tun", &queues.tun.0)].into_iter().chain(several);
    all.map(|(name, fd)| (name, fd.clone() as _)).collect()
}

/// Returns `None` if the keeper has no interface for the port.
pub fn restore(kept: &mut Received) -> Option<Queues> {
    let tun = Tun(Arc::new(kept.take("tun").ok()?));
    let several = NAMES.iter().map_while(|name| kept.take(name).ok()).map(Arc::new).collect();
    Some(Queues { tun, several })
}
