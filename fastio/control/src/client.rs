// SPDX-License-Identifier: MIT
//! The client's side of the control protocol.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, UnixAddr, connect, getsockopt, socket, sockopt,
};
use serde::de::DeserializeOwned;

use crate::{Channel, Refusal, Reply, Request, Versioned, with_short_path};

/// How long a client waits for an answer.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long it waits for a change, which may be behind a reload that closes many TAP interfaces.
pub const CHANGE_PATIENCE: Duration = Duration::from_secs(120);

/// Why a request failed. Each variant prints as one line with the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Nobody listens on that socket.
    #[error(
        "no switch is running at {0:?}; start one with `pvio switch`, or name its directory with --dir or PVIO_DIR"
    )]
    NoSwitch(PathBuf),
    /// The socket's permissions do not let this user connect.
    #[error(
        "no permission to use {0:?}; run as its owner, or ask for an app port with owner= set to you"
    )]
    Permission(PathBuf),
    /// The daemon did not answer in time: it is suspended, or being restarted.
    #[error(
        "the switch at {0:?} does not answer; check that `pvio switch` is running and not stopped"
    )]
    Silent(PathBuf),
    /// The daemon refused the request.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Any other I/O error, or a reply that could not be parsed.
    #[error("cannot talk to the switch at {0:?}: {1}")]
    Io(PathBuf, io::Error),
}

impl Error {
    fn at(path: &Path, error: io::Error) -> Self {
        let path = path.to_owned();
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::NotADirectory => {
                Self::NoSwitch(path)
            }
            ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                Self::NoSwitch(path)
            }
            ErrorKind::PermissionDenied => Self::Permission(path),
            ErrorKind::TimedOut | ErrorKind::WouldBlock => Self::Silent(path),
            _ => Self::Io(path, error),
        }
    }
}

/// A daemon that does not know a request or an option can only say that it cannot read it.
fn with_upgrade_hint(mut refusal: Refusal) -> Refusal {
    if refusal.message.starts_with("cannot read the request: unknown ") {
        refusal.message.insert_str(
            0,
            "the running switch is older than this program, so restart it first; it says: ",
        );
    }
    refusal
}

/// A connection to the control socket, or to a port's own.
#[derive(Debug)]
pub struct Client {
    channel: Channel,
    path: PathBuf,
}

impl Client {
    /// Connects to the socket at `path`. If its listen backlog is full, this fails with
    /// [`Error::Silent`] instead of waiting.
    pub fn connect(path: &Path) -> Result<Self, Error> {
        let connected = with_short_path(path, |short| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
            connect(socket.as_raw_fd(), &UnixAddr::new(short)?)?;
            Ok(socket)
        });
        let socket = connected.map_err(|error| Error::at(path, error))?;
        Ok(Self { channel: Channel::new(socket.into()), path: path.to_owned() })
    }

    /// The user whom the daemon runs as.
    pub fn daemons_user(&self) -> Result<u32, Error> {
        let peer = getsockopt(&self.channel, sockopt::PeerCredentials);
        peer.map(|peer| peer.uid()).map_err(|errno| Error::at(&self.path, errno.into()))
    }

    /// Sends a request without blocking. Read the answer with [`Client::reply`].
    pub fn ask(&self, request: &Request) -> Result<(), Error> {
        self.channel
            .send(&Versioned::new(request), &[], Duration::ZERO)
            .map_err(|error| Error::at(&self.path, error))
    }

    /// Waits up to `timeout` for a reply, and returns it with its descriptors. After
    /// [`Error::Silent`] it may be called again.
    pub fn reply<T: DeserializeOwned>(
        &mut self,
        timeout: Duration,
    ) -> Result<(T, Vec<OwnedFd>), Error> {
        let received = self.channel.receive::<Versioned<Reply<T>>>(timeout);
        match received.map_err(|error| Error::at(&self.path, error))? {
            (Versioned { body: Reply::Ok(body), .. }, fds) => Ok((body, fds)),
            (Versioned { body: Reply::Error(refusal), .. }, _) => {
                Err(with_upgrade_hint(refusal).into())
            }
        }
    }

    /// Sends a request, and waits up to [`PATIENCE`] for its reply. Any descriptors are closed.
    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Error> {
        self.ask(request)?;
        Ok(self.reply(PATIENCE)?.0)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
