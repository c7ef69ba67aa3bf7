// SPDX-License-Identifier: MIT
//! Signals as readable descriptors.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::sys::signal::{SigHandler, Signal, signal};
use nix::sys::socket::{MsgFlags, recv};

/// Ignores SIGHUP until a [`SignalPipe`] takes it. Returns whether it was ignored before, as it is
/// under `nohup`.
pub fn ignore_hang_up() -> nix::Result<bool> {
    // SAFETY: no handler is installed.
    Ok(matches!(unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?, SigHandler::SigIgn))
}

/// Becomes readable when one of its signals has come.
pub struct SignalPipe {
    pub fd: Arc<OwnedFd>,
    /// Without it, a pipe for no signals would read as closed.
    _write: UnixStream,
}

impl SignalPipe {
    pub fn new(signals: &[i32]) -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        for &signal in signals {
            signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
        }
        Ok(Self { fd: Arc::new(read.into()), _write: write })
    }

    /// Discards the signals that have come so far.
    pub fn drain(&self) {
        while recv(self.fd.as_raw_fd(), &mut [0; 64], MsgFlags::MSG_DONTWAIT).is_ok() {}
    }
}
