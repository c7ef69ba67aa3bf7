// SPDX-License-Identifier: MIT
//! Sending and receiving memif's messages, and the ways in which a connection ends.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio_control::send_with_fds;

use super::message::{MESSAGE_LEN, Message};
use crate::sys::socket::take_message;

/// Why a connection ends.
#[derive(Debug)]
pub enum Ending {
    /// The peer has closed it.
    Closed,
    /// The peer has sent DISCONNECT, with that text.
    Told(String),
    /// We end it. The peer is told the first 95 bytes of the reason, so the cause comes first.
    Refused(String),
}

impl From<&str> for Ending {
    fn from(reason: &str) -> Self {
        Self::Refused(reason.to_owned())
    }
}

impl From<io::Error> for Ending {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Self::Closed,
            _ => Self::Refused(error.to_string()),
        }
    }
}

impl Ending {
    /// For a message that may not come now.
    pub fn unexpected(message: &Message) -> Self {
        Self::Refused(format!("the message {} came out of turn", message.name()))
    }

    /// What the port's status says of it. A peer's text is quoted, since it may hold anything.
    pub fn for_status(&self) -> Option<String> {
        match self {
            Self::Closed => None,
            Self::Told(text) => Some(format!("its program disconnected, saying {text:?}")),
            Self::Refused(reason) => Some(format!("its program was disconnected: {reason}")),
        }
    }
}

/// Sends a message without waiting.
pub fn send(
    stream: &UnixStream,
    message: &Message,
    fd: Option<BorrowedFd<'_>>,
) -> Result<(), Ending> {
    match send_with_fds(stream.as_fd(), &message.encode(), fd.as_slice()) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err("it does not read the switch's messages".into())
        }
        sent => Ok(sent.map(drop)?),
    }
}

/// Tells the peer why it is disconnected, and shuts the connection down. It never waits.
pub fn disconnect(stream: &UnixStream, reason: &str) {
    let _ = send(stream, &Message::Disconnect(reason.to_owned()), None);
    let _ = stream.shutdown(Shutdown::Both);
}

/// Waits for the next message and its descriptor. DISCONNECT comes as an error.
pub fn receive(
    stream: &UnixStream,
    deadline: Instant,
) -> Result<(Message, Option<OwnedFd>), Ending> {
    let mut bytes = [0; MESSAGE_LEN];
    let (len, fd) = loop {
        match take_message(stream, &mut bytes) {
            // The peer closed with a message of ours unread. Its own last words may still follow.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            taken => break taken?,
        }
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.ok_or("it connected, but did not finish memif's handshake in time")?;
        let timeout = PollTimeout::try_from(left.as_millis() + 1).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLIN)], timeout);
    };
    match (len, Message::decode(&bytes)) {
        (0, _) => Err(Ending::Closed),
        (MESSAGE_LEN, Ok(Message::Disconnect(text))) => Err(Ending::Told(text)),
        (MESSAGE_LEN, Ok(message)) => Ok((message, fd)),
        (MESSAGE_LEN, Err(kind)) => {
            Err(Ending::Refused(format!("a message has the unknown type {kind}")))
        }
        _ => Err(Ending::Refused(format!("a message has {len} bytes, not {MESSAGE_LEN}"))),
    }
}
