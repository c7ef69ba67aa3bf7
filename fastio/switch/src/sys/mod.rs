// SPDX-License-Identifier: MIT
//! The kernel's interfaces behind safe types. Nothing here knows of ports.

pub mod capabilities;
pub mod ethtool;
pub mod eventfd;
pub mod guest_file;
pub mod inherited;
pub mod interface;
pub mod netlink;
pub mod nftables;
pub mod poller;
pub mod signals;
pub mod socket;
pub mod socket_file;
pub mod tun;
pub mod xdp_program;

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use nix::libc::{EMFILE, ENFILE};
use pvio_control::{Code, Refusal};

/// The refusal for an error that means that the daemon has no descriptor left.
pub fn out_of_descriptors(error: &io::Error) -> Option<Refusal> {
    let fix = "the switch has run out of descriptors; raise its limit on open files (ulimit -Hn)";
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE)).then(|| Code::Limit.because(fix))
}

/// Locks a mutex. Poisoning is ignored, because a thread that could leave half-done work behind a
/// lock ends the daemon when it panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread without which the daemon would look alive and not work. If it panics the
/// process aborts, and the keeper holds the ports for the next daemon.
pub fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    Builder::new().name(name.into()).spawn(|| {
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            std::process::abort();
        }
    })
}

/// Moves the test's thread to a new network namespace. Without root it says so and returns false,
/// and in CI it fails.
#[cfg(test)]
pub fn enter_test_namespace() -> bool {
    use std::io::Write;
    let entered = nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET);
    if let Err(errno) = entered {
        assert!(std::env::var_os("CI").is_none(), "this test needs root: {errno}");
        let _ =
            writeln!(io::stderr(), "SKIPPED, it needs root: {:?}", std::thread::current().name());
    }
    entered.is_ok()
}

/// Runs `ip` with those arguments, in the calling thread's namespace.
#[cfg(test)]
pub fn ip(line: &str) -> String {
    let done = std::process::Command::new("ip").args(line.split(' ')).output().unwrap();
    assert!(done.status.success(), "{line}: {done:?}");
    String::from_utf8(done.stdout).unwrap()
}
