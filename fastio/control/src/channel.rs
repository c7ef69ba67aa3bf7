// SPDX-License-Identifier: MIT
//! Lines of JSON with descriptors, over a Unix stream to a peer that is trusted.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's `SCM_MAX_FD`.
const FDS_MAX: usize = 253;

/// Encodes a message as one line of JSON, with its newline.
pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Sends as many of the bytes as fit without blocking, with the descriptors attached. Returns how
/// many bytes were sent.
pub fn send_with_fds(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    let flags = MsgFlags::MSG_NOSIGNAL | MsgFlags::MSG_DONTWAIT;
    Ok(sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, flags, None)?)
}

/// One end of a connection on which the two sides take turns.
#[derive(Debug)]
pub struct Channel {
    stream: UnixStream,
    line: Vec<u8>,
    fds: Vec<OwnedFd>,
}

impl Channel {
    /// Takes over a connected stream.
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, line: Vec::new(), fds: Vec::new() }
    }

    fn await_ready(&self, events: PollFlags, deadline: Instant) -> io::Result<()> {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let timeout =
            PollTimeout::try_from(left + Duration::from_millis(1)).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(self.as_fd(), events)], timeout) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Sends a whole message with its descriptors. Fails with `TimedOut` if that takes longer than
    /// `timeout`, in which case part of the message may have been sent.
    pub fn send(
        &self,
        message: &impl Serialize,
        mut fds: &[BorrowedFd<'_>],
        timeout: Duration,
    ) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        let line = encode(message)?;
        let mut rest = &line[..];
        while !rest.is_empty() {
            match send_with_fds(self.as_fd(), rest, fds) {
                Ok(sent) => (rest, fds) = (&rest[sent..], &[]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.await_ready(PollFlags::POLLOUT, deadline)?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    #[allow(unsafe_code, reason = "nix gives received descriptors as plain numbers")]
    fn read_some(&mut self) -> io::Result<()> {
        let mut bytes = [0; 8192];
        let mut space = nix::cmsg_space!([RawFd; FDS_MAX]);
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_DONTWAIT;
        let got = recvmsg::<()>(self.stream.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
        // The buffer holds any message's descriptors, so they are truncated only if we have reached
        // the limit on open files.
        let messages = got.cmsgs().map_err(|_| Errno::EMFILE)?;
        for message in messages {
            if let ControlMessageOwned::ScmRights(fds) = message {
                // SAFETY: the kernel has just made these for us.
                self.fds.extend(fds.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        let count = got.bytes;
        self.line.extend(&bytes[..count]);
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// Waits up to `timeout` for a message, and returns it with its descriptors. If several
    /// messages are read together, only the last is returned. After `TimedOut` it may be called
    /// again, and no bytes are lost.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        timeout: Duration,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let deadline = Instant::now() + timeout;
        while self.line.last() != Some(&b'\n') {
            match self.read_some() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.await_ready(PollFlags::POLLIN, deadline)?
                }
                other => other?,
            }
        }
        let (line, fds) = (std::mem::take(&mut self.line), std::mem::take(&mut self.fds));
        // Late replies to requests that timed out can arrive in one read with the reply that we
        // want. The kernel ends a read at a message with descriptors, so any belong to the last
        // line.
        let last = line.trim_ascii_end().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        Ok((serde_json::from_slice(last)?, fds))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
