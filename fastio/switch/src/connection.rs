// SPDX-License-Identifier: MIT
//! The daemon's end of a connection. The client is hostile, so nothing here waits for it.

use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::EpollFlags;
use nix::sys::socket::{getsockopt, sockopt};
use pvio_control::{
    Code, REQUEST_MAX, Refusal, Reply, Request, VERSION, Versioned, encode, send_with_fds,
};
use serde::Serialize;

use crate::hostile;
use crate::poller::{Poller, Watch};
use crate::server::Token;

/// The connection is over.
pub struct Closed;

pub struct Connection {
    pub fd: Arc<OwnedFd>,
    /// It is left open when this is dropped, for the next daemon.
    pub kept: bool,
    watch: Watch,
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
    pub fn new(fd: OwnedFd, poller: &Poller) -> nix::Result<Self> {
        hostile::prepare(&fd)?;
        let fd = Arc::new(fd);
        let watch = poller.watch(&fd, Token::Connection(fd.as_raw_fd()).into())?;
        Ok(Self { fd, kept: false, watch, input: Vec::new(), output: Vec::new() })
    }

    /// The client's process, unless it is in a PID namespace that we cannot see.
    pub fn pid(&self) -> Option<u32> {
        let pid = getsockopt(&self.fd, sockopt::PeerCredentials).ok()?.pid();
        u32::try_from(pid).ok().filter(|&pid| pid != 0)
    }

    pub fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self.fd.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }

    /// From now on, the connection is ready only once it has closed.
    pub fn await_hang_up(&self) {
        let _ = self.watch.change(EpollFlags::empty());
    }

    fn flush(&mut self, fds: &[BorrowedFd<'_>]) -> Result<(), Closed> {
        match send_with_fds(self.fd.as_fd(), &self.output, fds) {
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
        let seen = match hostile::peek(&self.fd, &mut bytes) {
            Err(Errno::EAGAIN) => return Ok(None),
            Ok(0) | Err(_) => return Err(Closed),
            Ok(seen) => seen,
        };
        let wanted =
            bytes[..seen].iter().position(|&byte| byte == b'\n').map_or(seen, |end| end + 1);
        let taken = hostile::take(&self.fd, &mut bytes[..wanted]).map_err(|_| Closed)?;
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
        if !self.kept {
            hostile::dismiss(&self.fd);
        }
    }
}
