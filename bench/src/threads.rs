// SPDX-License-Identifier: MIT
//! Running the ends of a test side by side, and timing them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pvio_rig::{PATIENCE, aside, pin};

use crate::Settings;

/// Set once either of two threads has ended.
pub type Over = Arc<AtomicBool>;

/// Runs `work` on the first CPU.
pub fn on_first_cpu<T: Send>(
    settings: &Settings,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    aside(|| pin(settings.cpus[0]).and_then(|()| work()))
}

/// Runs two threads wherever the scheduler puts them.
pub fn side_by_side<A: Send, B: Send>(
    first: impl FnOnce(&Over) -> Result<A> + Send,
    second: impl FnOnce(&Over) -> Result<B> + Send,
) -> Result<(A, B)> {
    /// Also ends the other thread after a panic.
    struct Ending<'a>(&'a Over);
    impl Drop for Ending<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let over = Over::default();
    thread::scope(|scope| {
        let first = scope.spawn(|| first(Ending(&over).0));
        let second = aside(|| second(Ending(&over).0));
        let first = first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((first?, second?))
    })
}

/// Runs a thread on each of the two CPUs.
pub fn on_both_cpus<A: Send, B: Send>(
    settings: &Settings,
    first: impl FnOnce(&Over) -> Result<A> + Send,
    second: impl FnOnce(&Over) -> Result<B> + Send,
) -> Result<(A, B)> {
    side_by_side(
        |over| pin(settings.cpus[0]).and_then(|()| first(over)),
        |over| pin(settings.cpus[1]).and_then(|()| second(over)),
    )
}

/// Repeats `step` until the other thread has ended.
#[inline]
pub fn until_over(over: &Over, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    while !over.load(Relaxed) {
        step()?;
    }
    Ok(())
}

/// Repeats `step`, which says how much it got done, and returns how much that is in a second. The
/// time starts after a warm-up of a quarter of it, and not before something has been done.
#[inline]
pub fn per_second(time: Duration, mut step: impl FnMut() -> Result<u64>) -> Result<f64> {
    let (start, mut done) = (Instant::now(), 0);
    while done == 0 || start.elapsed() < time / 4 {
        ensure!(done > 0 || start.elapsed() < PATIENCE, "nothing arrived");
        done += step()?;
    }
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed() < time {
        done += step()?;
    }
    Ok(done as f64 / start.elapsed().as_secs_f64())
}

/// Keeps a value out of its neighbours' cache lines, which another core may be writing.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(pub T);
