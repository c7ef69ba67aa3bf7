// SPDX-License-Identifier: MIT
//! Sending a batch of frames with one header, with no copy where that is possible and faster.
#![forbid(unsafe_code)]

use pvio_core::abi::{BUF_SIZE, FRAME_MAX, FRAME_MIN};
use pvio_core::{SendError, Slot};

use crate::{Error, Mode, Port};

/// Shorter frames are copied as fast as they could be built in place.
const IN_PLACE_MIN: usize = 256;

impl Port {
    /// Sends up to `count` frames of `len` bytes that all start with the Ethernet `header`, and
    /// calls `fill` with each frame's buffer in turn. `fill` must write every byte after the header.
    /// Returns how many were sent, which is fewer if the transmit ring fills up.
    ///
    /// On a direct port, the buffers of large frames may lie in the receiver's memory, so that
    /// nothing is copied. The receiver can see and change such a buffer at any time. So write to it
    /// only what is to be sent, and trust nothing that you read from it.
    ///
    /// It fails with [`Error::Send`] if `len` is not valid, and else as [`sync`](Self::sync) does.
    #[inline(always)]
    pub fn send_each(
        &mut self,
        header: &[u8; FRAME_MIN],
        count: u32,
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<u32, Error> {
        if !(FRAME_MIN..=FRAME_MAX).contains(&len) {
            return Err(SendError::Length.into());
        }
        let mut sent = 0;
        if self.mode() == Mode::Direct && len >= IN_PLACE_MIN {
            // Frames that were pushed go first, and new ports get mapped.
            self.txsync()?;
            let direct = self.attachment.as_mut().and_then(|attachment| attachment.direct());
            sent = direct.map_or(0, |it| it.send_in_place(header, (count, len), &mut fill));
            if sent == count {
                return Ok(sent);
            }
        }
        Ok(sent + self.send_each_by_ring(header, count - sent, len, fill)?)
    }

    #[inline(always)]
    fn send_each_by_ring(
        &mut self,
        header: &[u8; FRAME_MIN],
        count: u32,
        len: usize,
        mut fill: impl FnMut(&mut [u8]),
    ) -> Result<u32, Error> {
        let mut build = |frame: &mut [u8]| {
            fill(frame);
            frame[..FRAME_MIN].copy_from_slice(header);
        };
        let count = count.min(self.tx.space() / len.div_ceil(BUF_SIZE) as u32);
        if len <= BUF_SIZE {
            self.tx.write_each(count, len, build);
        } else {
            self.large_frame.resize(len, 0);
            for _ in 0..count {
                build(&mut self.large_frame);
                self.tx.push_frame(&self.large_frame, Slot::default())?;
            }
        }
        self.txsync().map(|()| count)
    }
}
