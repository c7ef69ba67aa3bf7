// SPDX-License-Identifier: MIT
//! Descriptors in an epoll set.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

#[derive(Clone)]
pub struct Poller(Arc<Epoll>);

/// Keeps a descriptor in the set until this is dropped. Closing a descriptor would not take it out,
/// because the keeper has a copy.
pub struct Watch {
    poller: Poller,
    fd: Arc<OwnedFd>,
    token: u64,
}

fn owned_token(owner: u32, fd: &OwnedFd) -> u64 {
    u64::from(owner) << 32 | fd.as_raw_fd() as u64
}

/// The owner and the descriptor of a token from [`Poller::watch_for`].
pub fn split_token(token: u64) -> (u32, RawFd) {
    ((token >> 32) as u32, token as RawFd)
}

impl Poller {
    pub fn new() -> nix::Result<Self> {
        Ok(Self(Arc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?)))
    }

    pub fn watch(&self, fd: &Arc<OwnedFd>, token: u64) -> nix::Result<Watch> {
        self.0.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        Ok(Watch { poller: self.clone(), fd: fd.clone(), token })
    }

    /// Watches a descriptor under a token that [`split_token`] turns back into `owner` and its number.
    pub fn watch_for(&self, owner: u32, fd: &Arc<OwnedFd>) -> nix::Result<Watch> {
        self.watch(fd, owned_token(owner, fd))
    }

    /// The tokens that are ready; none after a signal.
    pub fn wait<'a>(
        &self,
        events: &'a mut [EpollEvent],
        timeout: Option<Duration>,
    ) -> impl Iterator<Item = u64> + use<'a> {
        let rounded_up = |time: Duration| {
            EpollTimeout::try_from(time.as_micros().div_ceil(1000)).unwrap_or(EpollTimeout::MAX)
        };
        let count =
            self.0.wait(events, timeout.map_or(EpollTimeout::NONE, rounded_up)).unwrap_or(0);
        events[..count].iter().map(EpollEvent::data)
    }
}

impl Watch {
    pub fn fd(&self) -> &Arc<OwnedFd> {
        &self.fd
    }

    /// Gives it to another owner, from the next [`Watch::change`] on.
    pub fn set_owner(&mut self, owner: u32) {
        self.token = owned_token(owner, &self.fd);
    }

    pub fn change(&self, interest: EpollFlags) -> nix::Result<()> {
        self.poller.0.modify(&self.fd, &mut EpollEvent::new(interest, self.token))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.poller.0.delete(&self.fd);
    }
}

/// An eventfd. Only trusted parties get one, since any holder can make a write to it block.
#[derive(Clone)]
pub struct Bell(pub Arc<OwnedFd>);

impl Bell {
    pub fn new() -> nix::Result<Self> {
        Ok(Self(Arc::new(
            EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into(),
        )))
    }

    pub fn ring(&self) {
        let _ = nix::unistd::write(self.0.as_fd(), &1u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        let _ = nix::unistd::read(self.0.as_fd(), &mut [0; 8]);
    }
}
