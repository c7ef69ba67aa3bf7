// SPDX-License-Identifier: MIT
//! Writing frames to a stream. Each write is of whole frames, and is taken whole or not at all, so
//! nothing is left over for a new daemon to finish.

use std::cell::RefCell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, send};
use pvio_core::Packet;

use super::framing::{End, PREFIX};
use crate::frame::flow::bits;

/// A Unix socket takes up to this many bytes in one buffer, and so never takes only some of them.
const WHOLE_MAX: usize = 32 << 10;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn append(buffer: &mut Vec<u8>, frame: &(impl Packet + ?Sized)) {
    let len = frame.slot().len;
    buffer.extend_from_slice(&len.to_be_bytes());
    buffer.reserve(len as usize);
    // SAFETY: the room is reserved, and the copy fills what the new length adds.
    unsafe {
        frame.copy_to(buffer.as_mut_ptr().add(buffer.len()), 0, len as usize);
        buffer.set_len(buffer.len() + len as usize);
    }
}

/// It polls as writable while three quarters of its room are free, which is over 150 KB by default.
fn is_nearly_empty(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}

/// Returns false if there was no room.
fn write_whole(socket: &OwnedFd, bytes: &[u8]) -> Result<bool, End> {
    if bytes.len() > WHOLE_MAX && !is_nearly_empty(socket) {
        return Ok(false);
    }
    match send(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
        Ok(sent) if sent == bytes.len() => Ok(true),
        Ok(_) => Err(End::Fault(
            "its socket took only a part of a frame; raise the sysctl net.core.wmem_default to 212992".into(),
        )),
        Err(Errno::EAGAIN | Errno::ENOBUFS | Errno::ENOMEM) => Ok(false),
        Err(_) => Err(End::Closed),
    }
}

/// Writes the frames in the bitmask `left`, in order and while there is room, and clears their bits.
/// Only one thread at a time may call it for one socket.
pub fn write<'a, P: Packet + ?Sized + 'a>(
    socket: &OwnedFd,
    frame: impl Fn(usize) -> &'a P,
    left: &mut u64,
) -> Result<(), End> {
    BUFFER.with_borrow_mut(|buffer| {
        while *left != 0 {
            let mut packed = 0;
            buffer.clear();
            for i in bits(*left) {
                if packed != 0 && buffer.len() + PREFIX + frame(i).slot().len as usize > WHOLE_MAX {
                    break;
                }
                append(buffer, frame(i));
                packed |= 1 << i;
            }
            if !write_whole(socket, buffer)? {
                break;
            }
            *left &= !packed;
        }
        Ok(())
    })
}
