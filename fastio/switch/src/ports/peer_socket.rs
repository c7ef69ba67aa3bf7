// SPDX-License-Identifier: MIT
//! How a port's own thread gets connected with one peer after another, by listening or by dialling.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{SockType, UnixCredentials, getsockopt, sockopt};
use pvio_control::PortStatus;

use super::Listener;
use super::fault::Fault;
use crate::fabric::Notifier;
use crate::sys::poller::Bell;
use crate::sys::{lock, socket};

/// The pause between attempts to connect, and after a peer has failed.
pub const PAUSE_MS: u16 = 200;

/// Whether we listen for the peer, or connect to it.
#[derive(Clone)]
pub enum SocketRole {
    Server(Arc<Listener>),
    Client(PathBuf),
}

impl SocketRole {
    /// For [`Port::listener`](super::Port::listener).
    pub fn listener(&self) -> Option<&Arc<Listener>> {
        match self {
            Self::Server(listener) => Some(listener),
            Self::Client(_) => None,
        }
    }

    /// Adds the socket that we connect to. The registry knows only of those that we listen on.
    pub fn describe(&self, status: &mut PortStatus) {
        if let Self::Client(path) = self {
            status.socket = Some(path.clone());
        }
    }
}

/// The connection to the peer, shared so that other threads can inspect and close it.
pub struct PeerSocket {
    pub role: SocketRole,
    kind: SockType,
    stream: Mutex<Option<Arc<UnixStream>>>,
    closed: AtomicBool,
    closing: Bell,
    /// Why connecting to the peer fails. It is not raised merely because nobody listens yet.
    pub unreachable: Fault,
}

impl PeerSocket {
    pub fn new(role: SocketRole, kind: SockType, notifier: &Notifier) -> io::Result<Self> {
        Ok(Self {
            role,
            kind,
            stream: Mutex::default(),
            closed: false.into(),
            closing: Bell::new()?,
            unreachable: Fault::new(notifier),
        })
    }

    /// Returns the reason to show in the port's status while no peer is connected. `who` is what
    /// such a peer is called.
    pub fn why_unconnected(&self, who: &str) -> String {
        self.unreachable.reason().unwrap_or_else(|| match &self.role {
            SocketRole::Server(_) => format!("no {who} is connected"),
            SocketRole::Client(path) => {
                format!("no {who} is connected: nothing listens at {path:?}")
            }
        })
    }

    fn connect(&self, path: &Path) -> Option<UnixStream> {
        use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied, WouldBlock};
        let result = socket::connect(self.kind, path);
        self.unreachable.set(result.as_ref().err().and_then(|error| {
            let fix = match error.kind() {
                NotFound | ConnectionRefused => return None,
                PermissionDenied => "let the switch's user write to it and search its directories",
                WouldBlock => "check that the program which listens there is running",
                _ => "check the port's path=",
            };
            Some(format!("cannot connect to {path:?}: {error}; {fix}"))
        }));
        result.ok()
    }

    /// Who the peer is, if one is connected.
    pub fn peer(&self) -> Option<UnixCredentials> {
        getsockopt(lock(&self.stream).as_deref()?, sockopt::PeerCredentials).ok()
    }

    /// The peer's process, if one is connected and we can see that.
    pub fn peer_pid(&self) -> Option<u32> {
        self.peer().map(|peer| peer.pid() as u32).filter(|&pid| pid != 0)
    }

    /// Records that the peer has gone, or that an earlier daemon has left us one.
    pub fn set_peer(&self, stream: Option<Arc<UnixStream>>) {
        let _old = std::mem::replace(&mut *lock(&self.stream), stream);
    }

    /// Tells the port's thread to end, but leaves the peer connected. It does not wait.
    pub fn leave(&self) {
        self.closed.store(true, SeqCst);
        self.closing.ring();
    }

    /// As `leave`, and disconnects the peer.
    pub fn close(&self) {
        self.leave();
        lock(&self.stream).iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    /// Whether the port's thread should end.
    pub fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    /// Waits until one of `fds` is readable, and returns the first that is. `leave` ends the wait.
    pub fn wait(&self, fds: &[BorrowedFd<'_>], timeout: PollTimeout) -> Option<usize> {
        let all = fds.iter().copied().chain([self.closing.0.as_fd()]);
        let mut all: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut all, timeout);
        all[..fds.len()].iter().position(|fd| fd.any() == Some(true))
    }

    /// Waits for `PAUSE_MS`.
    pub fn pause(&self) {
        self.wait(&[], PAUSE_MS.into());
    }

    /// Waits until a peer is connected. Returns `None` once the thread should end.
    pub fn next_peer(&self) -> Option<Arc<UnixStream>> {
        while !self.is_closed() {
            let stream = match &self.role {
                SocketRole::Server(listener) => listener
                    .fd()
                    .filter(|it| self.wait(&[it.as_fd()], PollTimeout::NONE).is_some())
                    .and_then(|listener| socket::accept(&listener).ok())
                    .map(UnixStream::from),
                SocketRole::Client(path) => self.connect(path),
            };
            if let Some(stream) = stream.map(Arc::new) {
                self.set_peer(Some(stream.clone()));
                return Some(stream).filter(|_| !self.is_closed());
            }
            self.pause();
        }
        None
    }
}
