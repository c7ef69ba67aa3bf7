// SPDX-License-Identifier: MIT
//! Descriptors in an epoll set.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::lock;

#[derive(Clone)]
pub struct Poller(Arc<Epoll>);

/// Watches that can pass from one poller to another together.
#[derive(Clone)]
pub struct WatchGroup(Arc<Mutex<Group>>);

struct Group {
    poller: Poller,
    watched: BTreeMap<RawFd, (Arc<OwnedFd>, EpollEvent)>,
    is_muted: bool,
}

fn is_level(event: &EpollEvent) -> bool {
    !event.events().contains(EpollFlags::EPOLLET)
}

impl Group {
    /// What epoll is asked for.
    fn in_effect(&self, event: EpollEvent) -> EpollEvent {
        match self.is_muted && is_level(&event) {
            true => EpollEvent::new(EpollFlags::empty(), event.data()),
            false => event,
        }
    }
}

/// Keeps a descriptor in the set until this is dropped. Closing a descriptor would not take it out,
/// because the keeper has a copy.
pub struct Watch {
    group: WatchGroup,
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
        WatchGroup::new(self).watch(fd, token)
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
        let count = match timeout {
            // Epoll counts in milliseconds before Linux 5.11.
            Some(time) if !time.is_zero() && time < Duration::from_millis(1) => {
                match ppoll(
                    &mut [PollFd::new(self.0.0.as_fd(), PollFlags::POLLIN)],
                    Some(time.into()),
                    None,
                ) {
                    Ok(1) => self.0.wait(events, EpollTimeout::ZERO),
                    _ => Ok(0),
                }
            }
            _ => self.0.wait(events, timeout.map_or(EpollTimeout::NONE, rounded_up)),
        };
        let count = count.unwrap_or(0);
        events[..count].iter().map(EpollEvent::data)
    }
}

impl WatchGroup {
    pub fn new(poller: &Poller) -> Self {
        Self(Arc::new(Mutex::new(Group {
            poller: poller.clone(),
            watched: BTreeMap::new(),
            is_muted: false,
        })))
    }

    pub fn watch(&self, fd: &Arc<OwnedFd>, token: u64) -> nix::Result<Watch> {
        let (mut group, event) = (lock(&self.0), EpollEvent::new(EpollFlags::EPOLLIN, token));
        group.poller.0.add(fd, group.in_effect(event))?;
        group.watched.insert(fd.as_raw_fd(), (fd.clone(), event));
        Ok(Watch { group: self.clone(), fd: fd.clone(), token })
    }

    /// Sets whether the level-triggered watches report only errors.
    pub fn mute_levels(&self, is_muted: bool) {
        let mut group = lock(&self.0);
        if std::mem::replace(&mut group.is_muted, is_muted) != is_muted {
            for (fd, event) in group.watched.values().filter(|(_, event)| is_level(event)) {
                // It is in the set, so this cannot fail.
                let _ = group.poller.0.modify(fd, &mut group.in_effect(*event));
            }
        }
    }

    /// Moves all the watches, or none. The new poller reports each descriptor that is ready, even if
    /// the old one has reported its edge.
    pub fn move_to(&self, poller: &Poller) -> nix::Result<()> {
        let mut group = lock(&self.0);
        if Arc::ptr_eq(&group.poller.0, &poller.0) {
            return Ok(());
        }
        let added = group
            .watched
            .values()
            .try_for_each(|(fd, event)| poller.0.add(fd, group.in_effect(*event)));
        let unused = match added {
            Ok(()) => std::mem::replace(&mut group.poller, poller.clone()),
            Err(_) => poller.clone(),
        };
        group.watched.values().for_each(|(fd, _)| _ = unused.0.delete(fd));
        added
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
        let (mut group, event) = (lock(&self.group.0), EpollEvent::new(interest, self.token));
        group.poller.0.modify(&self.fd, &mut group.in_effect(event))?;
        group.watched.insert(self.fd.as_raw_fd(), (self.fd.clone(), event));
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut group = lock(&self.group.0);
        let _ = group.poller.0.delete(&self.fd);
        group.watched.remove(&self.fd.as_raw_fd());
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
