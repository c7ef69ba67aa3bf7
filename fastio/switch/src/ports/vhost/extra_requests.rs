// SPDX-License-Identifier: MIT
//! The requests that we handle without the `vhost` crate. The crate lacks SEND_RARP, NET_SET_MTU
//! and SET_LOG_FD, and refuses the SET_VRING_ENABLE that QEMU sends before it sets any features.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};
use vhost::vhost_user::message::{FrontendReq, VhostUserHeaderFlag};
use vhost::vhost_user::{Error, VhostUserBackendReqHandlerMut};

use super::backend::Backend;
use crate::sys::lock;

const HEADER_LEN: usize = 12;
const VERSION: u32 = 1;

fn word(message: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|at| message[4 * index + at]))
}

/// Waits for the next message, and handles it if it is one of these requests. Returns false, and
/// leaves the message unread, if the `vhost` crate must handle it.
pub fn handle_extra_request(
    mut stream: &UnixStream,
    backend: &Mutex<Backend>,
) -> Result<bool, Error> {
    use FrontendReq::{NET_SET_MTU, SEND_RARP, SET_LOG_FD, SET_VRING_ENABLE};
    let mut message = [0; HEADER_LEN + 8];
    match recv(stream.as_raw_fd(), &mut message[..HEADER_LEN], MsgFlags::MSG_PEEK) {
        Err(Errno::EINTR) => return Ok(true),
        Ok(0) | Err(_) => return Err(Error::Disconnected),
        Ok(_) => {}
    }
    let (request, len) = match (FrontendReq::try_from(word(&message, 0)), word(&message, 2)) {
        (Ok(request @ (NET_SET_MTU | SEND_RARP | SET_VRING_ENABLE)), len @ 8)
        | (Ok(request @ SET_LOG_FD), len @ (0 | 8)) => (request, len as usize),
        _ => return Ok(false),
    };
    // A plain read closes any descriptor that came with the message.
    stream.read_exact(&mut message[..HEADER_LEN + len]).map_err(|_| Error::PartialMessage)?;
    let (low, high, mut backend) = (word(&message, 3), word(&message, 4), lock(backend));
    let mut accepted = true;
    match request {
        NET_SET_MTU => accepted = backend.set_mtu(u64::from(high) << 32 | u64::from(low))?,
        SEND_RARP => backend.announce(std::array::from_fn(|at| message[HEADER_LEN + at])),
        SET_VRING_ENABLE => backend.set_vring_enable(low, high != 0)?,
        // SET_LOG_FD needs no action: signalling that the dirty log has changed is optional.
        _ => {}
    }
    if backend.acknowledges() && word(&message, 1) & VhostUserHeaderFlag::NEED_REPLY.bits() != 0 {
        let flags = VERSION | VhostUserHeaderFlag::REPLY.bits();
        let reply = [word(&message, 0), flags, 8, (!accepted).into(), 0];
        stream
            .write_all(reply.map(u32::to_le_bytes).as_flattened())
            .map_err(Error::SocketBroken)?;
    }
    Ok(true)
}
