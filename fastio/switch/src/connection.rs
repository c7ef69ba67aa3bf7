// SPDX-License-Identifier: MIT
//! The daemon's end of a connection that speaks the control protocol. The client is hostile, so
//! nothing here waits for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::EpollFlags;
use nix::sys::socket::{getsockopt, sockopt};
use pvio_control::{
    Code, REQUEST_MAX, Refusal, Reply, Request, VERSION, Versioned, encode, send_with_fds,
};
use serde::Serialize;

use crate::sys::poller::{Poller, Watch};
use crate::sys::{lock, out_of_descriptors, socket};

/// Given up to accept and refuse a client when there are no descriptors left.
static SPARE: Mutex<Option<File>> = Mutex::new(None);

/// Counts the connections that one socket's clients make the daemon hold. A connection counts until
/// it is closed, which its client can delay.
#[derive(Clone, Default)]
pub struct Quota(Arc<()>);

impl Quota {
    pub fn in_use(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// The connection is over.
pub struct Closed;

pub struct Connection {
    /// If set, dropping this leaves the connection open, so that the next daemon can have it.
    pub is_kept: bool,
    watch: Watch,
    quota: Quota,
    input: Vec<u8>,
    output: Vec<u8>,
}

fn parse(line: &[u8]) -> Result<Request, Refusal> {
    #[derive(serde::Deserialize)]
    struct Head {
        version: u32,
    }
    let invalid = |error| {
        Code::Invalid
            .because(format!("cannot read the request: {error}").replace(char::is_control, " "))
    };
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let Head { version } = serde_json::from_slice(line).map_err(invalid)?;
    if version != VERSION {
        let message = format!(
            "this switch speaks protocol version {VERSION}, not {version}; use a client of the same release"
        );
        return Err(Code::Version.because(message));
    }
    serde_json::from_slice(line).map_err(invalid)
}

impl Connection {
    /// Its events come under that `owner`, as [`Poller::watch_for`] says.
    pub fn new(fd: OwnedFd, poller: &Poller, owner: u32, quota: &Quota) -> nix::Result<Self> {
        let fd = Arc::new(fd);
        let watch = socket::prepare(&fd).and_then(|()| poller.watch_for(owner, &fd));
        let watch = watch.inspect_err(|_| socket::dismiss(&fd, quota.clone()))?;
        let (input, output) = Default::default();
        Ok(Self { is_kept: false, watch, quota: quota.clone(), input, output })
    }

    /// Sets a descriptor aside, with which [`Connection::accept`] can still say that there are none.
    pub fn reserve_descriptor() {
        let spare = &mut *lock(&SPARE);
        *spare = spare.take().or_else(|| File::open("/dev/null").ok());
    }

    /// Takes a waiting client, if there is one. With no descriptor for it, it is told so and closed.
    pub fn accept(listener: &OwnedFd, poller: &Poller, owner: u32, quota: &Quota) -> Option<Self> {
        let accept = || socket::accept(listener).and_then(|fd| Self::new(fd, poller, owner, quota));
        let refusal = match accept() {
            Ok(connection) => return Some(connection),
            Err(errno) => out_of_descriptors(&errno.into())?,
        };
        lock(&SPARE).take();
        let _ = accept().map(|mut connection| connection.refuse(refusal));
        Self::reserve_descriptor();
        None
    }

    pub fn fd(&self) -> &Arc<OwnedFd> {
        self.watch.fd()
    }

    /// Whether an event on that descriptor is this connection's.
    pub fn is(&self, fd: RawFd) -> bool {
        self.fd().as_raw_fd() == fd
    }

    /// From now on its events come under that owner. As after [`Connection::pause`], there is none
    /// until it closes or gets a reply.
    pub fn hand_to(&mut self, owner: u32) {
        self.watch.set_owner(owner);
        self.pause();
    }

    /// The client's process, unless it is in a PID namespace that we cannot see.
    pub fn pid(&self) -> Option<u32> {
        let pid = getsockopt(self.fd(), sockopt::PeerCredentials).ok()?.pid();
        u32::try_from(pid).ok().filter(|&pid| pid != 0)
    }

    /// The user that the client ran as when it connected.
    pub fn user(&self) -> Option<u32> {
        Some(getsockopt(self.fd(), sockopt::PeerCredentials).ok()?.uid())
    }

    fn polls_as(&self, events: PollFlags) -> bool {
        poll(&mut [PollFd::new(self.fd().as_fd(), events)], PollTimeout::ZERO) == Ok(1)
    }

    pub fn has_hung_up(&self) -> bool {
        self.polls_as(PollFlags::empty())
    }

    /// Whether it has sent something, or will send no more.
    pub fn is_readable(&self) -> bool {
        self.polls_as(PollFlags::POLLIN)
    }

    /// Reads no more requests until the next reply. Meanwhile it is ready only if it has closed.
    pub fn pause(&self) {
        let _ = self.watch.change(EpollFlags::empty());
    }

    /// Another thread reads it from now on, so there is no event but one when it closes.
    pub fn leave_to_another_thread(&self) {
        let _ = self.watch.change(EpollFlags::EPOLLET);
    }

    fn flush(&mut self, fds: &[BorrowedFd<'_>]) -> Result<(), Closed> {
        match send_with_fds(self.fd().as_fd(), &self.output, fds) {
            Ok(sent) => drop(self.output.drain(..sent)),
            // Descriptors are not queued: only a client that reads no replies gets here with them.
            Err(error) if error.kind() == ErrorKind::WouldBlock && fds.is_empty() => {}
            Err(_) => return Err(Closed),
        }
        let interest =
            if self.output.is_empty() { EpollFlags::EPOLLIN } else { EpollFlags::EPOLLOUT };
        self.watch.change(interest).map_err(|_| Closed)
    }

    /// Takes one request off the socket and no more, so that the rest keeps it readable.
    fn read_line(&mut self) -> Result<Option<Vec<u8>>, Closed> {
        let mut bytes = [0; 4096];
        let seen = match socket::peek(self.fd(), &mut bytes) {
            Err(Errno::EAGAIN) => return Ok(None),
            Ok(0) | Err(_) => return Err(Closed),
            Ok(seen) => seen,
        };
        let wanted =
            bytes[..seen].iter().position(|&byte| byte == b'\n').map_or(seen, |end| end + 1);
        let taken = socket::take(self.fd(), &mut bytes[..wanted]).map_err(|_| Closed)?;
        self.input.extend(&bytes[..taken]);
        if self.input.len() > REQUEST_MAX {
            self.refuse(
                Code::Limit.because(format!("a request may have at most {REQUEST_MAX} bytes")),
            )?;
            return Err(Closed);
        }
        Ok(self.input.ends_with(b"\n").then(|| std::mem::take(&mut self.input)))
    }

    /// Call when the socket is ready. No request is read while a reply is still going out.
    pub fn request(&mut self) -> Result<Option<Request>, Closed> {
        if !self.output.is_empty() {
            return self.flush(&[]).map(|()| None);
        }
        match self
            .read_line()?
            .filter(|line| !line.trim_ascii().is_empty())
            .map(|line| parse(&line))
        {
            Some(Err(refusal)) => self.refuse(refusal).map(|()| None),
            request => Ok(request.and_then(Result::ok)),
        }
    }

    pub fn reply(
        &mut self,
        result: Result<impl Serialize, Refusal>,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(), Closed> {
        self.output = encode(&Versioned::new(result.map_or_else(Reply::Error, Reply::Ok)))
            .map_err(|_| Closed)?;
        self.flush(fds)
    }

    pub fn refuse(&mut self, refusal: Refusal) -> Result<(), Closed> {
        self.reply(Err::<(), _>(refusal), &[])
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_kept {
            socket::dismiss(self.fd(), self.quota.clone());
        }
    }
}

/// The connections on one socket that have no port yet, oldest first.
#[derive(Default)]
pub struct Visitors(VecDeque<Connection>);

impl Visitors {
    /// Adds one. Beyond `limit` the oldest is closed, so that silent clients lock nobody out.
    pub fn push(&mut self, connection: Connection, limit: usize) {
        self.0.push_back(connection);
        if self.0.len() > limit
            && let Some(mut oldest) = self.0.pop_front()
        {
            let _ = oldest.refuse(Code::Limit.because(format!(
                "over {limit} connections were waiting on this socket, and this was the oldest; try again"
            )));
        }
    }

    /// Takes out the connection with that descriptor.
    pub fn take(&mut self, fd: RawFd) -> Option<Connection> {
        self.0.remove(self.0.iter().position(|connection| connection.is(fd))?)
    }
}
