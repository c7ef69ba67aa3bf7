// SPDX-License-Identifier: MIT
//! Creating and ending processes in real time, with the cache off and on in turn.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use serde::Serialize;

use crate::PtCache;

/// Each is a name, and what the child runs, if anything.
const WORKLOADS: [(&str, &[&CStr]); 3] = [
    ("fork+exit", &[]),
    ("fork+exec", &[c"/bin/true"]),
    ("fork+sh", &[c"/bin/sh", c"-c", c"/bin/true"]),
];

/// The medians over the rounds, for one operation.
#[derive(Clone, Copy, Serialize)]
pub struct Cost {
    /// Time from fork to the end of the wait.
    pub microseconds: f64,
    /// IOTLB flushes that Xen asked for in this domain, whatever caused them.
    pub flushes: f64,
}

/// One workload's results.
#[derive(Serialize)]
pub struct Workload {
    /// Such as `fork+exit`.
    pub name: &'static str,
    /// With the cache off.
    pub off: Cost,
    /// With the cache on.
    pub on: Cost,
}

/// All results.
#[derive(Serialize)]
pub struct Results {
    /// Whether this domain has DMA protection. Without it there are no flushes to save.
    pub enforced: bool,
    /// Operations in each round.
    pub count: u32,
    /// Rounds with the cache off, and as many with it on.
    pub rounds: u16,
    /// In the order in which they ran.
    pub workloads: Vec<Workload>,
}

fn repeat(command: &[&CStr], count: u32, stop: &AtomicBool) -> Result<()> {
    let arguments: Vec<_> =
        command.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
    for _ in 0..count {
        // SAFETY: the child makes only system calls.
        match unsafe { fork() }.context("cannot fork")? {
            // SAFETY: `arguments` are C strings, and end with a null pointer.
            ForkResult::Child => unsafe {
                if !command.is_empty() {
                    libc::execv(arguments[0], arguments.as_ptr());
                }
                libc::_exit(i32::from(!command.is_empty()))
            },
            ForkResult::Parent { child } => {
                let status = waitpid(child, None);
                ensure!(!stop.load(Relaxed), "interrupted");
                ensure!(status == Ok(WaitStatus::Exited(child, 0)), "cannot run {command:?}");
            }
        }
    }
    Ok(())
}

fn median(costs: &[Cost]) -> Cost {
    let of = |part: fn(&Cost) -> f64| {
        let mut values: Vec<f64> = costs.iter().map(part).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Cost { microseconds: of(|it| it.microseconds), flushes: of(|it| it.flushes) }
}

/// Runs all workloads, and leaves the cache on or off as it found it, even if `stop` is set.
pub fn run(cache: &PtCache, count: u32, rounds: u16, stop: &AtomicBool) -> Result<Results> {
    ensure!(count > 0 && rounds > 0, "the count and the rounds must be above 0");
    let before = cache.status()?;
    cache.switch(true)?;

    let round = |command, on| -> Result<Cost> {
        cache.switch(on)?;
        repeat(command, count.div_ceil(2), stop)?;
        let (flushes, start) = (cache.number("xen/flushes")?, Instant::now());
        repeat(command, count, stop)?;
        let microseconds = start.elapsed().as_secs_f64() * 1e6 / f64::from(count);
        let flushes = (cache.number("xen/flushes")? - flushes) as f64 / f64::from(count);
        Ok(Cost { microseconds, flushes })
    };
    let workload = |(name, command)| {
        let (off, on): (Vec<Cost>, Vec<Cost>) = (0..rounds)
            .map(|_| Ok((round(command, false)?, round(command, true)?)))
            .collect::<Result<_>>()?;
        Ok(Workload { name, off: median(&off), on: median(&on) })
    };
    let workloads = WORKLOADS.into_iter().map(workload).collect::<Result<_>>();

    cache.switch(before.enabled)?;
    Ok(Results { enforced: before.xen.enforced, count, rounds, workloads: workloads? })
}
