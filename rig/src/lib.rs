// SPDX-License-Identifier: MIT
//! Processes, switches and network namespaces that end with their owner. The benchmark, the
//! demo and the tests all set up with these.

mod daemon;
mod namespace;
mod process;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
pub use daemon::Daemon;
pub use namespace::Namespace;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
pub use process::Process;

/// How long anything here may take.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` finds something.
pub fn await_some<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// The CPUs that this thread may use.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// Keeps this thread on one CPU.
pub fn pin(cpu: usize) -> Result<()> {
    confine(&[cpu])
        .map_err(|_| anyhow!("cannot run on CPU {cpu}; give --cpu one that this process may use"))
}

/// Keeps this thread on those CPUs, and the threads and processes that it then starts.
pub fn confine(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    Ok(sched_setaffinity(Pid::from_raw(0), &set)?)
}

/// Runs `work` in a thread of its own, so that this one's CPU and namespace stay as they are.
pub fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
