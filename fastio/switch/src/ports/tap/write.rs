// SPDX-License-Identifier: MIT
//! Writing a frame to a TAP interface, straight from its sender's memory.

use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, iovec};
use pvio_core::Packet;
use pvio_core::abi::CHAIN_MAX;

use crate::frame::net_header::header_from;

/// The virtio-net header, the classified copy of the frame's header, and the sender's buffers.
const PARTS_MAX: usize = 2 + CHAIN_MAX;

pub fn write(queue: &OwnedFd, frame: &(impl Packet + ?Sized)) -> nix::Result<()> {
    let part = |span: *const [u8]| iovec { iov_base: span.cast_mut().cast(), iov_len: span.len() };
    let (header, len) = (header_from(frame.slot()), frame.slot().len as usize);
    let mut parts = [MaybeUninit::uninit(); PARTS_MAX];
    parts[0].write(part(&header[..]));
    let (mut count, mut at) = (1, 0);
    while at < len {
        at += parts[count].write(part(frame.span(at))).iov_len;
        count += 1;
    }
    // SAFETY: that many parts are filled in, and the kernel only reads their bytes.
    Errno::result(unsafe { libc::writev(queue.as_raw_fd(), parts.as_ptr().cast(), count as _) })
        .map(drop)
}
