// SPDX-License-Identifier: MIT
//! Ctrl-C and SIGTERM: all that we started ends first, so that the cache is locked until it is still.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::step::say;

/// Time for make to delete what it had half made. Bochs ignores the request.
const GRACE: Duration = Duration::from_secs(2);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, either signal ends our descendants and then us.
pub fn watch() -> Result<()> {
    // Orphans become our children, so none is lost.
    nix::sys::prctl::set_child_subreaper(true)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    thread::spawn(move || {
        if let Some(signal) = signals.forever().next() {
            end_descendants();
            say("interrupted; run it again to carry on");
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

/// After a signal it never returns: nothing more is to start, and no failure is worth reporting.
pub fn stop_if_interrupted() {
    while INTERRUPTED.load(Ordering::SeqCst) {
        thread::park();
    }
}

fn end_descendants() {
    let (start, mut asked) = (Instant::now(), Vec::new());
    while waitpid(None, Some(WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD) {
        for pid in descendants() {
            if start.elapsed() > GRACE {
                let _ = kill(pid, Signal::SIGKILL);
            } else if !asked.contains(&pid) {
                // Only once, since a second signal would cut its cleaning short.
                let _ = kill(pid, Signal::SIGTERM);
                asked.push(pid);
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
}

fn descendants() -> Vec<Pid> {
    let with_parent = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        // After the program's name come its state and its parent.
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()?;
        Some((Pid::from_raw(pid), Pid::from_raw(parent)))
    };
    let all: Vec<_> =
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect();
    let (mut found, mut next) = (vec![Pid::this()], 0);
    while let Some(&parent) = found.get(next) {
        found.extend(all.iter().filter(|it| it.1 == parent).map(|it| it.0));
        next += 1;
    }
    found.split_off(1)
}
