// SPDX-License-Identifier: MIT
//! When a run ends, how fast it goes, and how it waits.
#![forbid(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pvio::{Error, Events, Port};
use pvio_control::Mac;

use crate::Sizes;

/// The longest sleep, after which the limits and the stop flag are looked at.
pub(crate) const NAP: Duration = Duration::from_millis(50);
/// Polls between offers of the CPU to whoever shares it, and how many of those before sleeping.
const POLLS: u32 = 256;
const YIELDS: u32 = 64;

/// The settings of a run.
#[derive(Clone, Debug)]
pub struct Plan {
    /// This end's address.
    pub mac: Mac,
    /// How many addresses this end has, and the receivers have between them.
    pub addresses: u32,
    /// Where frames go: to each in turn, a batch at a time, or in a mix at random. Broadcast if
    /// empty.
    pub to: Vec<Mac>,
    /// Bytes in a frame.
    pub sizes: Sizes,
    /// Write only each frame's header anew.
    pub stamp: bool,
    /// Frames in a sync.
    pub batch: u32,
    /// End after this many frames.
    pub count: Option<u64>,
    /// End after this long. A receiver's time starts with its first frame.
    pub time: Option<Duration>,
    /// For a receiver: end after this long with no frame.
    pub silence: Option<Duration>,
    /// Frames a second.
    pub rate: Option<f64>,
    /// End when this is set.
    pub stop: Arc<AtomicBool>,
}

impl Plan {
    /// 60-byte broadcasts at full speed, until stopped.
    pub fn new(mac: Mac) -> Self {
        Self {
            mac,
            addresses: 1,
            to: Vec::new(),
            sizes: 60.into(),
            stamp: false,
            batch: 256,
            count: None,
            time: None,
            silence: None,
            rate: None,
            stop: Arc::default(),
        }
    }

    /// Whether it has several sizes or addresses.
    pub fn is_mixed(&self) -> bool {
        self.addresses > 1 || self.sizes.single().is_none()
    }

    /// The fastest batch for a frame size: as many as stay in the sender's cache.
    pub fn best_batch(size: usize) -> u32 {
        ((96 << 10) / size.next_multiple_of(64)).clamp(1, 256) as u32
    }

    /// How many frames are left, or `None` if the run is over.
    #[inline]
    pub(crate) fn left(&self, done: u64, elapsed: Duration) -> Option<u32> {
        let left = self.count.map_or(u64::MAX, |count| count.saturating_sub(done));
        let over =
            left == 0 || self.time.is_some_and(|time| elapsed >= time) || self.stop.load(Relaxed);
        (!over).then_some(left.try_into().unwrap_or(u32::MAX))
    }

    /// How many frames the rate allows now. If none, it has slept until about the next.
    #[inline]
    pub(crate) fn due(&self, done: u64, elapsed: Duration) -> u32 {
        let Some(rate) = self.rate else { return u32::MAX };
        let behind = elapsed.as_secs_f64() * rate - done as f64;
        if behind < 0.0 {
            thread::sleep(Duration::from_secs_f64((-behind / rate).min(NAP.as_secs_f64())));
            return 0;
        }
        (behind as u32).saturating_add(1)
    }
}

pub(crate) fn mpps(frames: u64, time: Duration) -> f64 {
    if time.is_zero() { 0.0 } else { frames as f64 / time.as_secs_f64() / 1e6 }
}

/// Syncs until an event holds: polling at first, then asleep for at most `NAP`.
#[inline]
pub(crate) fn poll_then_wait(port: &mut Port, events: Events) -> Result<bool, Error> {
    for _ in 0..YIELDS {
        for _ in 0..POLLS {
            if port.wait(events, Some(Duration::ZERO))? != Events::NONE {
                return Ok(true);
            }
        }
        thread::yield_now();
    }
    Ok(port.wait(events, Some(NAP))? != Events::NONE)
}

/// Waits until the switch has taken all that was pushed. False if it takes none for a second.
pub(crate) fn flush(port: &mut Port) -> Result<bool, Error> {
    let (mut pending, mut since) = (port.tx().pending(), Instant::now());
    while port.wait(Events::SENT, Some(NAP))? == Events::NONE {
        if port.tx().pending() != pending {
            (pending, since) = (port.tx().pending(), Instant::now());
        } else if since.elapsed() > Duration::from_secs(1) {
            return Ok(false);
        }
    }
    Ok(true)
}
