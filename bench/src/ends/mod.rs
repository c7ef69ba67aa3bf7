// SPDX-License-Identifier: MIT
//! The programs' side of each kind of port, so that all kinds can be given the same frames.

mod socket;
mod stream;
mod virtio;

use std::time::Duration;

use anyhow::Result;
use pvio::{Events, Port};
use pvio_traffic::{Checker, Generator};
pub use socket::Socket;
pub use stream::Stream;
pub use virtio::Virtio;

/// The longest that an end sleeps.
pub const NAP: Duration = Duration::from_millis(10);

/// One end of a test.
pub trait End: Send {
    /// Queues up to `most` frames, and returns how many.
    fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32>;

    /// Checks up to `most` of the frames that the last sync found, and returns how many.
    fn check(&mut self, checker: &mut Checker, most: u32) -> Result<u32>;

    /// Hands over what was pushed and checked, and looks for new frames and free buffers.
    fn sync(&mut self) -> Result<()>;

    /// Sleeps until a frame may have arrived, for at most [`NAP`].
    fn wait(&mut self) -> Result<()>;
}

impl End for Port {
    fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32> {
        Ok(generator.fill(self.tx(), most))
    }

    fn check(&mut self, checker: &mut Checker, most: u32) -> Result<u32> {
        Ok(checker.check(self.rx(), most))
    }

    fn sync(&mut self) -> Result<()> {
        Ok(Port::sync(self)?)
    }

    fn wait(&mut self) -> Result<()> {
        Port::wait(self, Events::READ, Some(NAP))?;
        Ok(())
    }
}

/// Sleeps until the descriptor is readable, for at most [`NAP`].
fn await_readable(fd: std::os::fd::BorrowedFd<'_>) -> Result<()> {
    use nix::poll::{PollFd, PollFlags, poll};
    match poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], NAP.as_millis() as u16) {
        Ok(_) | Err(nix::errno::Errno::EINTR) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}
