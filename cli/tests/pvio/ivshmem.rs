// SPDX-License-Identifier: MIT
//! In the place of a `vm` port's QEMU.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::rig::*;

/// Its place in a slab, by docs/protocol.md.
const CLAIM: u64 = 512;

pub struct Ivshmem {
    pub slab: File,
    pub doorbell: OwnedFd,
    pub stream: UnixStream,
}

/// The descriptor in the next message.
fn next_descriptor(stream: &UnixStream) -> Option<OwnedFd> {
    let (mut bytes, mut space) = ([0; 8], nix::cmsg_space!(i32));
    let (mut parts, flags) = ([IoSliceMut::new(&mut bytes)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut space), flags).unwrap();
    let ControlMessageOwned::ScmRights(fds) = message.cmsgs().unwrap().next()? else { return None };
    // SAFETY: it has just been received.
    Some(unsafe { OwnedFd::from_raw_fd(fds[0]) })
}

pub fn ring(doorbell: &OwnedFd) {
    nix::unistd::write(doorbell, &1u64.to_ne_bytes()).unwrap();
}

impl Ivshmem {
    /// `None` if it is turned away.
    pub fn connect(daemon: &Daemon, name: &str) -> Option<Self> {
        let stream = UnixStream::connect(daemon.dir().join(format!("{name}.sock"))).unwrap();
        let [_, _, slab, doorbell, _] = [(); 5].map(|()| next_descriptor(&stream));
        Some(Self { slab: slab?.into(), doorbell: doorbell?, stream })
    }

    /// Asks for the rings, as the guest's driver does.
    pub fn claim(&self, offloads: u32) {
        self.slab
            .write_all_at([1, offloads].map(u32::to_le_bytes).as_flattened(), CLAIM + 4)
            .unwrap();
        self.slab.write_all_at(&[1], CLAIM).unwrap();
        ring(&self.doorbell);
    }
}
