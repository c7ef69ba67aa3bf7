// SPDX-License-Identifier: MIT
//! Sleeping until a ring has moved.
#![forbid(unsafe_code)]

use std::ops::BitOr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use pvio_core::abi::{BUF_SIZE, FRAME_MAX};

use crate::port::CHECK_EVERY;
use crate::{Error, Port};

/// A set of conditions to wait for. Combine them with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Events(pub(crate) u32);

impl Events {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// The receive ring has a frame.
    pub const READ: Self = Self(1);
    /// The transmit ring has room for a frame of any size.
    pub const WRITE: Self = Self(2);
    /// The switch has taken every slot that was pushed.
    pub const SENT: Self = Self(4);

    /// Returns whether the two sets have a condition in common.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Events {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

const WAKEUP: u64 = 0;
const CONNECTION: u64 = 1;
const RETRY: u64 = 2;

/// The epoll instance behind a port's descriptor, which stays the same when the port reconnects.
pub(crate) struct Waiter {
    epoll: Epoll,
    /// Fires periodically while there is no connection, so that a sleeping program tries to
    /// reconnect.
    retry: TimerFd,
    /// Whether a wake-up was requested, which the next sync must then clear.
    pub armed: bool,
}

impl Waiter {
    pub fn new() -> nix::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let retry = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
        )?;
        epoll.add(&retry, EpollEvent::new(EpollFlags::EPOLLIN, RETRY))?;
        Ok(Self { epoll, retry, armed: false })
    }

    /// Starts watching a new attachment's descriptors, and stops the retry timer.
    pub fn watch(&self, wakeup: BorrowedFd<'_>, connection: BorrowedFd<'_>) -> nix::Result<()> {
        self.epoll.add(wakeup, EpollEvent::new(EpollFlags::EPOLLIN, WAKEUP))?;
        self.epoll.add(connection, EpollEvent::new(EpollFlags::EPOLLRDHUP, CONNECTION))?;
        self.retry.unset()
    }

    /// Stops watching an attachment's descriptors, and starts the retry timer.
    pub fn unwatch(&self, wakeup: BorrowedFd<'_>, connection: BorrowedFd<'_>) {
        // None of these can fail on descriptors that watch() took.
        let _ = (self.epoll.delete(wakeup), self.epoll.delete(connection));
        let _ =
            self.retry.set(Expiration::Interval(CHECK_EVERY.into()), TimerSetTimeFlags::empty());
    }
}

impl Port {
    fn ready(&self, wanted: Events) -> Events {
        let when = |holds: bool, event: Events| if holds { event.0 } else { 0 };
        let ready = when(self.rx.space() > 0, Events::READ)
            | when(
                self.is_connected() && self.tx.space() as usize >= FRAME_MAX / BUF_SIZE,
                Events::WRITE,
            )
            | when(self.tx.pending() == 0, Events::SENT);
        Events(ready & wanted.0)
    }

    fn set_sleeping(&mut self, events: Events) {
        self.waiter.armed = events != Events::NONE;
        if let Some(attachment) = &mut self.attachment {
            attachment.set_sleeping(events, &self.tx, &self.rx);
        }
    }

    /// Waits until the port's descriptor is readable or the timeout passes, and clears what made it
    /// readable. Returns false if a signal came first.
    pub(crate) fn await_event(&mut self, timeout: Option<Duration>) -> bool {
        let rounded_up = |time: Duration| {
            EpollTimeout::try_from(time.as_micros().div_ceil(1000)).unwrap_or(EpollTimeout::MAX)
        };
        let mut fired = [EpollEvent::empty(); 3];
        let count =
            self.waiter.epoll.wait(&mut fired, timeout.map_or(EpollTimeout::NONE, rounded_up));
        self.set_sleeping(Events::NONE);
        for event in &fired[..count.unwrap_or(0)] {
            match event.data() {
                WAKEUP => self.attachment.iter().for_each(|attachment| attachment.clear_wakeup()),
                CONNECTION => self.disconnect(),
                _ => drop(self.waiter.retry.wait()),
            }
        }
        count.is_ok()
    }

    /// Syncs both rings and returns those of `events` that hold. If none does, the port's
    /// descriptor will become readable when one may. Call this before each `poll`. It fails as
    /// [`sync`](Self::sync) does.
    pub fn prepare_wait(&mut self, events: Events) -> Result<Events, Error> {
        self.sync()?;
        if self.ready(events) == Events::NONE {
            self.set_sleeping(events);
            self.waiter.armed = true;
            self.run_sync(true, true);
        }
        Ok(self.ready(events))
    }

    /// Syncs both rings and sleeps until one of `events` holds. Returns those that hold, or
    /// [`Events::NONE`] after the timeout or a signal. With no timeout it waits without limit. It
    /// fails as [`sync`](Self::sync) does.
    pub fn wait(&mut self, events: Events, timeout: Option<Duration>) -> Result<Events, Error> {
        Ok(self.wait_or_signal(events, timeout)?.unwrap_or_default())
    }

    /// Does what [`wait`](Self::wait) does, but returns `None` after a signal.
    pub(crate) fn wait_or_signal(
        &mut self,
        events: Events,
        timeout: Option<Duration>,
    ) -> Result<Option<Events>, Error> {
        if timeout == Some(Duration::ZERO) {
            self.sync()?;
            return Ok(Some(self.ready(events)));
        }
        let mut started = None;
        loop {
            let ready = self.prepare_wait(events)?;
            if ready != Events::NONE {
                return Ok(Some(ready));
            }
            let left = timeout.map(|timeout| {
                timeout.saturating_sub(started.get_or_insert_with(Instant::now).elapsed())
            });
            if left == Some(Duration::ZERO) {
                return Ok(Some(Events::NONE));
            }
            if !self.await_event(left) {
                return Ok(None);
            }
        }
    }
}

impl AsFd for Port {
    /// Returns a descriptor for `poll` and the like, to be used after
    /// [`prepare_wait`](Port::prepare_wait). Never read from it.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.waiter.epoll.0.as_fd()
    }
}
