// SPDX-License-Identifier: MIT
//! Reading frames from a stream, and sending them into the switch.
//!
//! Only whole frames are taken off the socket, so a new daemon finds it at the start of one. The
//! exception is a frame that comes in parts, because its sender may be waiting for the room.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use pvio_core::{Piece, Reason, Slot};

use super::framing::{End, FRAME_MAX, PREFIX, frame_len, set_mid_frame};
use crate::leader::device::{BURST, BURST_BYTES, Sending};
use crate::sys::socket::{peek, take};

/// The body may read this far beyond a frame.
const SLACK: usize = 64;
const WINDOW_MIN: usize = 4096;
const _: () = assert!(BURST_BYTES >= PREFIX + FRAME_MAX);

thread_local! {
    /// Each leader reads all its ports' frames into one buffer, so an idle port costs no memory.
    static BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; BURST_BYTES + SLACK].into());
}

#[derive(Default)]
pub struct Reader {
    /// How many bytes to look at next: about a burst of the frames that have lately come.
    window: usize,
    /// What has been taken of a frame that comes in parts, with its prefix.
    part: Vec<u8>,
}

/// Copies waiting bytes, and leaves them on the socket. Returns 0 if there are none.
fn look(socket: &OwnedFd, bytes: &mut [u8]) -> Result<usize, End> {
    match peek(socket, bytes) {
        Ok(seen @ 1..) => Ok(seen),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
        Err(Errno::EPROTO) => Err(End::Fault("it sent a file descriptor; send only frames".into())),
        Ok(0) | Err(_) => Err(End::Closed),
    }
}

fn consume(socket: &OwnedFd, bytes: &mut [u8]) -> Result<(), End> {
    if take(socket, bytes) == Ok(bytes.len()) { Ok(()) } else { Err(End::Closed) }
}

fn piece(at: *const u8, len: usize) -> Piece {
    Piece { at, slot: Slot { len: len as u32, ..Slot::default() } }
}

impl Reader {
    /// Sends up to a burst of frames. Returns whether there was anything to read.
    pub fn transmit(&mut self, socket: &OwnedFd, to: &mut Sending) -> Result<bool, End> {
        BUFFER.with_borrow_mut(|buffer| {
            if self.part.is_empty() {
                return self.whole_frames(socket, buffer, to);
            }
            self.next_part(socket, buffer, to).inspect_err(|_| to.discard(Reason::BadLength, 1))
        })
    }

    fn whole_frames(
        &mut self,
        socket: &OwnedFd,
        buffer: &mut [u8],
        to: &mut Sending,
    ) -> Result<bool, End> {
        let window = self.window.clamp(WINDOW_MIN, BURST_BYTES);
        let seen = look(socket, &mut buffer[..window])?;
        let (mut lens, mut count, mut used) = ([0; BURST], 0, 0);
        while count < BURST {
            lens[count] = match frame_len(&buffer[used..seen]) {
                Ok(Some(len)) if used + PREFIX + len <= seen => len,
                // The frames before a bad length are sent first.
                Err(end) if count == 0 => return Err(end),
                _ => break,
            };
            (used, count) = (used + PREFIX + lens[count], count + 1);
        }
        if count == BURST {
            self.window = used;
        } else if seen == window {
            self.window = 2 * window;
        } else if count == 0 && seen > 0 {
            set_mid_frame(socket, true);
            return self.next_part(socket, buffer, to);
        }
        if count > 0 {
            consume(socket, &mut buffer[..used])?;
            let mut end = 0;
            let pieces = lens.map(|len| {
                end += PREFIX + len;
                piece(buffer.as_ptr().wrapping_add(end - len), len)
            });
            // SAFETY: each of those pieces lies in the window, and the buffer goes on for the slack.
            unsafe { to.send(&pieces[..count]) };
        }
        Ok(seen > 0)
    }

    /// Takes more of the prefix, or of the frame, and sends that once it is whole.
    fn next_part(
        &mut self,
        socket: &OwnedFd,
        buffer: &mut [u8],
        to: &mut Sending,
    ) -> Result<bool, End> {
        let lacking = PREFIX + frame_len(&self.part)?.unwrap_or(0) - self.part.len();
        let seen = look(socket, &mut buffer[..lacking])?;
        if seen == 0 {
            return Ok(false);
        }
        consume(socket, &mut buffer[..seen])?;
        self.part.extend_from_slice(&buffer[..seen]);
        if let Some(len) = frame_len(&self.part)?.filter(|len| PREFIX + len == self.part.len()) {
            set_mid_frame(socket, false);
            buffer[..len].copy_from_slice(&std::mem::take(&mut self.part)[PREFIX..]);
            // SAFETY: the buffer is longer than any frame and the slack.
            unsafe { to.send(&[piece(buffer.as_ptr(), len)]) };
        }
        Ok(true)
    }
}
