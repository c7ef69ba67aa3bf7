// SPDX-License-Identifier: MIT
//! QEMU's `-netdev stream`: each frame follows its length, as 4 big-endian bytes.

use std::os::fd::OwnedFd;

use nix::sys::socket::{getsockopt, setsockopt, sockopt};

pub const PREFIX: usize = 4;
/// QEMU's own limit, `NET_BUFSIZE`.
pub const FRAME_MAX: usize = 4096 + 65536;

/// Why a connection carries no more frames.
#[derive(Clone)]
pub enum End {
    Closed,
    /// What the client did wrong, and the fix.
    Fault(String),
}

/// Returns the length of the frame whose prefix starts those bytes, once all of that is there.
pub fn frame_len(bytes: &[u8]) -> Result<Option<usize>, End> {
    match bytes.first_chunk().map(|&prefix| u32::from_be_bytes(prefix) as usize) {
        Some(len) if len > FRAME_MAX => Err(End::Fault(format!(
            "it announced a frame of {len} bytes, and the most is {FRAME_MAX}; send each frame after its length as 4 big-endian bytes, as QEMU's -netdev stream does"
        ))),
        len => Ok(len),
    }
}

/// Marks a socket from which only a part of a frame has been read, so that no later daemon takes the
/// rest for a length. The mark is the socket's priority, which means nothing else on a Unix socket.
pub fn set_mid_frame(socket: &OwnedFd, is_so: bool) {
    let _ = setsockopt(socket, sockopt::Priority, &is_so.into());
}

pub fn is_mid_frame(socket: &OwnedFd) -> bool {
    getsockopt(socket, sockopt::Priority) != Ok(0)
}
