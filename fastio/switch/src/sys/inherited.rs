// SPDX-License-Identifier: MIT
//! Descriptors that a process got from its parent without being meant to.

use std::io;
use std::os::fd::RawFd;

/// Closes all but the standard three. Call it before the process has opened any that it keeps.
pub fn close_inherited_descriptors() -> io::Result<()> {
    let entries = std::fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|&fd| fd > nix::libc::STDERR_FILENO) {
        // SAFETY: nothing in this process owns it. The listing's own is closed already.
        unsafe { nix::libc::close(fd) };
    }
    Ok(())
}
