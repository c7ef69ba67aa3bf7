// SPDX-License-Identifier: MIT
//! Writing frames to a TAP interface. A large frame goes straight from its sender's memory. A small
//! one is copied, and may wait until the end of its burst to share a write with those that follow.

use std::cell::RefCell;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use nix::errno::Errno;
use nix::libc::{self, iovec};
use nix::sys::uio::writev;
use pvio_core::abi::CHAIN_MAX;
use pvio_core::{MappedPort, Packet, Reason};

use super::coalesce::{Headers, Run, SEGMENTS_MAX, Segment};
use crate::fabric::Notifier;
use crate::frame::net_header::{NetHeader, header_from};
use crate::sys::tun::Tun;

const HEADER: usize = size_of::<NetHeader>();
/// Up to this length, copying a frame costs less than having the kernel gather its parts.
const SMALL: usize = 2048;
/// The virtio-net header, the classified copy of the frame's header, and the sender's buffers.
const PARTS_MAX: usize = 2 + CHAIN_MAX;

thread_local! {
    /// The frames that this leader has taken for the port that it last wrote to, and not flushed.
    static RUN: RefCell<Run> = RefCell::default();
}

pub struct Writer {
    tun: Tun,
    notifier: Notifier,
    /// How many leaders have frames for this interface in their runs.
    open_runs: AtomicU32,
}

impl Writer {
    pub fn new(tun: Tun, notifier: Notifier) -> Self {
        Self { tun, notifier, open_runs: 0.into() }
    }

    /// Writes a frame, or drops and counts it, by the next [`Self::flush`] at the latest. It may
    /// join frames in the ways that the `OFFLOAD_` flags in `joins` stand for.
    pub fn write(&self, port: &MappedPort, frame: &(impl Packet + ?Sized), joins: u32) {
        let len = frame.slot().len as usize;
        if len > SMALL {
            self.flush(port);
            return self.count(port, frame, self.gather(frame));
        }
        let mut copy = MaybeUninit::<[u8; HEADER + SMALL]>::uninit();
        // SAFETY: the header and the frame fit, and the slice has only the bytes that they fill.
        let packet = unsafe {
            let start = copy.as_mut_ptr().cast::<u8>();
            start.cast::<NetHeader>().write(header_from(frame.slot()));
            frame.copy_to(start.add(HEADER), 0, len);
            std::slice::from_raw_parts(start, HEADER + len)
        };
        let Some(segment) = Segment::of(packet, joins) else {
            self.flush(port);
            return self.write_packet(port, packet);
        };
        RUN.with_borrow_mut(|run| {
            if run.is_empty() || !run.push(segment) {
                self.write_run(port, run);
                self.open_runs.fetch_add(1, Relaxed);
                run.push(segment);
            }
        })
    }

    /// Writes the frames that this thread has kept back.
    pub fn flush(&self, port: &MappedPort) {
        RUN.with_borrow_mut(|run| self.write_run(port, run));
    }

    /// Returns whether no thread keeps any frames back.
    pub fn is_flushed(&self) -> bool {
        // Pairs with the release in write_run().
        self.open_runs.load(Acquire) == 0
    }

    fn write_run(&self, port: &MappedPort, run: &mut Run) {
        if run.is_empty() {
            return;
        }
        let mut headers = Headers::EMPTY;
        let is_written = run.joined(&mut headers).is_some_and(|joined| {
            let mut parts = [IoSlice::new(&[]); 1 + SEGMENTS_MAX];
            let count = parts.iter_mut().zip(joined).map(|(to, it)| *to = IoSlice::new(it)).count();
            writev(&self.tun.0, &parts[..count]).is_ok()
        });
        // A write that fails delivers nothing, so each frame can still be tried, or else counted.
        if !is_written {
            run.packets().for_each(|packet| self.write_packet(port, packet));
        }
        run.clear();
        self.open_runs.fetch_sub(1, Release);
    }

    fn write_packet(&self, port: &MappedPort, packet: &[u8]) {
        self.count(port, &packet[HEADER..], nix::unistd::write(&self.tun.0, packet).map(drop));
    }

    fn gather(&self, frame: &(impl Packet + ?Sized)) -> nix::Result<()> {
        let part =
            |span: *const [u8]| iovec { iov_base: span.cast_mut().cast(), iov_len: span.len() };
        let (header, len) = (header_from(frame.slot()), frame.slot().len as usize);
        let mut parts = [MaybeUninit::uninit(); PARTS_MAX];
        parts[0].write(part(&header[..]));
        let (mut count, mut at) = (1, 0);
        while at < len {
            at += parts[count].write(part(frame.span(at))).iov_len;
            count += 1;
        }
        let fd = self.tun.0.as_raw_fd();
        // SAFETY: that many parts are filled in, and the kernel only reads their bytes.
        Errno::result(unsafe { libc::writev(fd, parts.as_ptr().cast(), count as _) }).map(drop)
    }

    /// Counts a frame as dropped if its write has failed.
    fn count(&self, port: &MappedPort, frame: &(impl Packet + ?Sized), written: nix::Result<()>) {
        match written {
            Ok(()) => {}
            Err(Errno::EIO | Errno::EBADFD) => {
                port.drop_frame(Reason::LinkDown, frame);
                // Have the link checked. Without CAP_NET_BROADCAST, we get no netlink event when an
                // interface goes down in a container's namespace.
                if port.is_link_up() {
                    self.notifier.notify();
                }
            }
            Err(_) => port.drop_frame(Reason::Refused, frame),
        }
    }
}
