// SPDX-License-Identifier: MIT
//! Eventfds that are shared with a virtual machine's process. That process can make a plain read or
//! write of one block, so these functions avoid both.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc::{self, c_long, syscall};
use tracing::warn;

/// A doorbell is flooded once it gets more than this many signals in a second, not counting those
/// that came with work.
pub const FLOOD: u64 = 50_000;
const AIO_EVENTS: usize = 64;

pub fn is_eventfd(fd: &OwnedFd) -> bool {
    std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))
        .is_ok_and(|target| target.as_os_str() == "anon_inode:[eventfd]")
}

/// Returns how often the eventfd was signalled since the last call, and resets it. It never blocks.
pub fn take_count(fd: &OwnedFd) -> u64 {
    let mut count = 0u64;
    let buffer = libc::iovec { iov_base: (&raw mut count).cast(), iov_len: size_of_val(&count) };
    // SAFETY: the buffer is `count`.
    match Errno::result(unsafe { libc::preadv2(fd.as_raw_fd(), &buffer, 1, -1, libc::RWF_NOWAIT) })
    {
        Ok(_) | Err(Errno::EAGAIN) => count,
        // Before Linux 5.12 an eventfd lacks RWF_NOWAIT, so count each wake-up as one signal.
        Err(_) => 1,
    }
}

/// Tells a busy doorbell from a flooded one, by counting the signals that brought no work.
#[derive(Clone, Copy)]
pub struct FloodDetector {
    since: Instant,
    needless: u64,
    /// All the signals that [`FloodDetector::is_flooded`] has counted.
    pub signals: u64,
}

impl FloodDetector {
    pub fn new() -> Self {
        Self { since: Instant::now(), needless: 0, signals: 0 }
    }

    /// Subtracts one signal from the count for each unit of useful work, such as a frame moved.
    #[inline]
    pub fn credit(&mut self, work: usize) {
        self.needless = self.needless.saturating_sub(work as u64);
    }

    /// Counts extra signals against the doorbell, for one signal that was unusually costly to
    /// handle.
    pub fn charge(&mut self, signals: u64) {
        self.needless += signals;
    }

    /// Drains and counts the doorbell's signals. Returns whether they exceed [`FLOOD`] in this
    /// second.
    pub fn is_flooded(&mut self, doorbell: &OwnedFd) -> bool {
        if self.since.elapsed() > Duration::from_secs(1) {
            (self.since, self.needless) = (Instant::now(), 0);
        }
        // Cap what one read counts: signals that piled up while nobody listened are not a flood.
        let signals = take_count(doorbell).min(FLOOD / 4);
        self.signals += signals;
        self.needless += signals;
        self.needless > FLOOD
    }
}

/// The AIO context that [`ring`] uses, and `/dev/null` for its empty reads.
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

/// Sets up what [`ring`] needs. Call it at start-up, before file descriptors can run out.
pub fn prepare() {
    LazyLock::force(&AIO);
}

/// Adds one to an eventfd. A plain write would block if the other process had filled the counter,
/// so we submit an empty AIO read, whose completion the kernel signals on the eventfd without
/// blocking. Only if AIO is unavailable does this fall back to a write.
pub fn ring(fd: &OwnedFd) {
    let Some((context, dev_null)) = &*AIO else {
        let _ = nix::unistd::write(fd, &1u64.to_ne_bytes());
        return;
    };
    // SAFETY: all zeros is a read of no bytes.
    let mut request: libc::iocb = unsafe { std::mem::zeroed() };
    const IOCB_FLAG_RESFD: u32 = 1;
    request.aio_fildes = dev_null.as_raw_fd() as u32;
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
            let none = take_count(&fd);
            (0..1000).for_each(|_| ring(&fd));
            let some = take_count(&fd);
            nix::unistd::write(&fd, &(u64::MAX - 1).to_ne_bytes()).unwrap();
            ring(&fd);
            done.send((none, some))
        });
        assert_eq!(wait.recv_timeout(Duration::from_secs(30)), Ok((0, 1000)));
    }
}
