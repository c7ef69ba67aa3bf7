// SPDX-License-Identifier: MIT
//! Eventfds that a virtual machine has too. It can make a plain read or write of one block.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::{self, c_long, syscall};
use tracing::warn;

/// Rings in one second, beyond those that came with work, that make a flood.
pub const FLOOD: u64 = 50_000;
const AIO_EVENTS: usize = 64;

pub fn is_eventfd(fd: &OwnedFd) -> bool {
    std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))
        .is_ok_and(|target| target.as_os_str() == "anon_inode:[eventfd]")
}

/// How often it was rung since the last call.
pub fn take_rings(fd: &OwnedFd) -> u64 {
    let mut count = 0u64;
    let buffer = libc::iovec { iov_base: (&raw mut count).cast(), iov_len: size_of_val(&count) };
    // SAFETY: the buffer is `count`.
    match Errno::result(unsafe { libc::preadv2(fd.as_raw_fd(), &buffer, 1, -1, libc::RWF_NOWAIT) })
    {
        Ok(_) | Err(Errno::EAGAIN) => count,
        // Before Linux 5.12 we can only see edges.
        Err(_) => 1,
    }
}

/// Tells a busy doorbell from a flood.
#[derive(Clone, Copy)]
pub struct Meter {
    since: Instant,
    needless: u64,
    pub rings: u64,
}

impl Meter {
    pub fn new() -> Self {
        Self { since: Instant::now(), needless: 0, rings: 0 }
    }

    #[inline]
    pub fn credit(&mut self, work: usize) {
        self.needless = self.needless.saturating_sub(work as u64);
    }

    /// For a ring that cost as much as that many.
    pub fn charge(&mut self, rings: u64) {
        self.needless += rings;
    }

    /// Counts what has come, and returns whether that makes a flood.
    pub fn is_flooded(&mut self, doorbell: &OwnedFd) -> bool {
        if self.since.elapsed() > Duration::from_secs(1) {
            (self.since, self.needless) = (Instant::now(), 0);
        }
        // What has piled up while nobody listened is no sign of a flood.
        let rings = take_rings(doorbell).min(FLOOD / 4);
        self.rings += rings;
        self.needless += rings;
        self.needless > FLOOD
    }
}

/// An AIO context, and a file that is quick to read.
static AIO: LazyLock<Option<(c_long, File)>> = LazyLock::new(|| {
    let mut context: c_long = 0;
    // SAFETY: the kernel writes one word.
    let made = Errno::result(unsafe { syscall(libc::SYS_io_setup, AIO_EVENTS, &raw mut context) });
    let fix = "allow io_setup, and raise fs.aio-max-nr";
    made.inspect_err(|why| {
        warn!("no AIO ({why}), so a hostile QEMU could stall the switch; {fix}")
    })
    .ok()?;
    Some((context, File::open("/dev/null").ok()?))
});

/// Gets what ringing needs now, while there are descriptors to be had.
pub fn prepare() {
    LazyLock::force(&AIO);
}

/// Adds one to an eventfd. A write would block if its other holder had filled it, so the kernel
/// does it for us, to announce the end of an empty read.
pub fn ring(fd: &OwnedFd) {
    let Some((context, nothing)) = &*AIO else {
        let _ = nix::unistd::write(fd, &1u64.to_ne_bytes());
        return;
    };
    // SAFETY: all zeros is a read of no bytes.
    let mut request: libc::iocb = unsafe { std::mem::zeroed() };
    const IOCB_FLAG_RESFD: u32 = 1;
    request.aio_fildes = nothing.as_raw_fd() as u32;
    (request.aio_flags, request.aio_resfd) = (IOCB_FLAG_RESFD, fd.as_raw_fd() as u32);
    let (list, mut ended) = ([&raw mut request], [[0u64; 4]; AIO_EVENTS]);
    // SAFETY: the read ends within the call, and `ended` has room for that many `struct io_event`.
    unsafe {
        while Errno::result(syscall(libc::SYS_io_submit, *context, 1, &list)) == Err(Errno::EAGAIN)
        {
            syscall(libc::SYS_io_getevents, *context, 0, AIO_EVENTS, &raw mut ended, 0usize);
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::eventfd::EventFd;

    use super::*;

    #[test]
    fn neither_a_full_nor_an_empty_blocking_eventfd_holds_us_up() {
        let (done, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let fd = OwnedFd::from(EventFd::new().unwrap());
            let none = take_rings(&fd);
            (0..1000).for_each(|_| ring(&fd));
            let some = take_rings(&fd);
            nix::unistd::write(&fd, &(u64::MAX - 1).to_ne_bytes()).unwrap();
            ring(&fd);
            done.send((none, some))
        });
        assert_eq!(wait.recv_timeout(Duration::from_secs(30)), Ok((0, 1000)));
    }
}
