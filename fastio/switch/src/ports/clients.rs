// SPDX-License-Identifier: MIT
//! Accepting clients on a port's own socket, with a bound on all that they can make the daemon hold
//! or do. A tenant that reaches a bound suffers alone.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_control::{Code, Refusal};

use super::{Context, Listener};
use crate::connection::{Connection, Quota};
use crate::handover::Descriptor;
use crate::sys::poller::Watch;
use crate::sys::socket::has_unread_output;

/// A port may be attached this many times at once, and then once in each `ATTACH_EVERY`. Each new
/// attachment costs every direct sender a request.
const ATTACH_BURST: u32 = 200;
const ATTACH_EVERY: Duration = Duration::from_millis(20);
/// No more connections are accepted while this many are open or still being closed.
const CONNECTIONS_MAX: usize = 8;
/// How often a port that has reached that looks whether it can accept again.
const PAUSE: Duration = Duration::from_millis(100);
/// No more attachments are granted while this many former clients leave their replies unread.
const UNREAD_MAX: usize = 2;

pub struct Acceptor {
    pub listener: Arc<Listener>,
    /// `None` while it is paused, or the listener has no socket.
    watch: Option<Watch>,
    quota: Quota,
    /// Former clients that have not read the descriptors which we sent them.
    unread: Vec<Arc<OwnedFd>>,
    /// When the attachments so far will have been paid for.
    paid_until: Instant,
}

impl Acceptor {
    pub fn new(listener: Arc<Listener>) -> Self {
        let (quota, unread) = Default::default();
        Self { listener, watch: None, quota, unread, paid_until: Instant::now() }
    }

    fn is_full(&self) -> bool {
        self.quota.in_use() >= CONNECTIONS_MAX
    }

    /// Watches the listener's present socket, unless the port has too many connections.
    pub fn review(&mut self, context: Context<'_>) {
        let fd = self.listener.fd().filter(|_| !self.is_full());
        if self.watch.as_ref().map(|watch| watch.fd().as_raw_fd())
            != fd.as_ref().map(|it| it.as_raw_fd())
        {
            self.watch = fd.and_then(|fd| context.watch(&fd).ok());
        }
    }

    /// Accepts no more clients, until the next review.
    pub fn pause(&mut self) {
        self.watch = None;
    }

    /// For [`Port::next_review`](super::Port::next_review).
    pub fn next_review(&self) -> Option<Duration> {
        (self.watch.is_none() && self.listener.fd().is_some()).then_some(PAUSE)
    }

    /// Returns a new client, if that ready descriptor is the listener and has one.
    pub fn accept(&mut self, context: Context<'_>, ready: RawFd) -> Option<Connection> {
        let fd = self.watch.as_ref().map(Watch::fd).filter(|fd| fd.as_raw_fd() == ready)?;
        let client = Connection::accept(fd, &context.fabric.poller, context.owner(), &self.quota);
        self.review(context);
        client
    }

    /// Counts an attachment through this socket, or refuses it.
    pub fn allow_attach(&mut self) -> Result<(), Refusal> {
        self.unread.retain(has_unread_output);
        if self.unread.len() >= UNREAD_MAX {
            return Err(Code::Limit.because(format!(
                "{UNREAD_MAX} earlier clients of this port have not read their replies; close their connections first"
            )));
        }
        let now = Instant::now();
        let paid_until = self.paid_until.max(now) + ATTACH_EVERY;
        if paid_until - now > ATTACH_BURST * ATTACH_EVERY {
            let every = ATTACH_EVERY.as_millis();
            return Err(Code::Limit.because(format!(
                "this port is being opened too often; wait {every} ms between tries"
            )));
        }
        self.paid_until = paid_until;
        Ok(())
    }

    /// Notes a client that is being disconnected, in case it never reads what it was sent.
    fn remember(&mut self, client: &Connection) {
        if self.unread.len() < UNREAD_MAX && has_unread_output(client.fd()) {
            self.unread.push(client.fd().clone());
        }
    }
}

/// The connection of the program or QEMU that has a port. It outlives the daemon.
#[derive(Default)]
pub struct Client {
    pub connection: Option<Connection>,
    /// One from an earlier daemon, until the port has an ID to watch it under.
    kept: Option<OwnedFd>,
}

impl Client {
    pub fn restore(kept: Option<OwnedFd>) -> Self {
        Self { connection: None, kept }
    }

    /// For [`Event::Opened`](super::Event). A client whose attachment was not restored is
    /// disconnected, so that it attaches anew.
    pub fn resume(&mut self, context: Context<'_>) {
        let Some(fd) = self.kept.take() else { return };
        let connection =
            Connection::new(fd, &context.fabric.poller, context.owner(), &Quota::default());
        self.set(connection.ok().filter(|_| context.attachment().is_some()));
    }

    /// Takes a new client, if there is one.
    pub fn set(&mut self, connection: Option<Connection>) {
        if let Some(mut connection) = connection {
            connection.is_kept = true;
            self.connection = Some(connection);
        }
    }

    /// Whether there is no client, or it has closed its connection. That may be so before the
    /// event which says it has come.
    pub fn has_left(&self) -> bool {
        self.connection.as_ref().is_none_or(Connection::has_hung_up)
    }

    /// For the keeper.
    pub fn descriptor(&self) -> Option<(&'static str, Descriptor)> {
        Some(("client", self.connection.as_ref()?.fd().clone()))
    }

    pub fn disconnect(&mut self, acceptor: Option<&mut Acceptor>) {
        if let Some(mut connection) = self.connection.take() {
            acceptor.into_iter().for_each(|acceptor| acceptor.remember(&connection));
            connection.is_kept = false;
        }
    }
}
