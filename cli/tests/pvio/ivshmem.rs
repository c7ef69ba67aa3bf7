// SPDX-License-Identifier: MIT
//! In the place of a `vm` port's QEMU.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use crate::rig::*;

/// Places in a slab, by docs/protocol.md.
const QUEUES_OFFSET: u64 = 28;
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

    pub fn word(&self, at: u64) -> u32 {
        let mut bytes = [0; 4];
        self.slab.read_exact_at(&mut bytes, at).unwrap();
        u32::from_le_bytes(bytes)
    }

    /// Puts a frame on the transmit ring, and does not ring.
    pub fn push(&self, frame: &[u8]) {
        let ring = u64::from(self.word(QUEUES_OFFSET));
        let [slots, count, buffer, head] = [0, 4, 8, 128].map(|at| self.word(ring + at));
        let slot = [buffer, frame.len() as u32, 0, 0].map(u32::to_le_bytes);
        self.slab.write_all_at(frame, buffer.into()).unwrap();
        self.slab.write_all_at(slot.as_flattened(), (slots + head % count * 16).into()).unwrap();
        self.slab.write_all_at(&head.wrapping_add(1).to_le_bytes(), ring + 128).unwrap();
    }

    /// Asks for the rings, as the guest's driver does.
    pub fn claim(&self, offloads: u32) {
        self.slab
            .write_all_at([1, offloads].map(u32::to_le_bytes).as_flattened(), CLAIM + 4)
            .unwrap();
        self.slab.write_all_at(&[self.word(CLAIM) as u8 + 1], CLAIM).unwrap();
        ring(&self.doorbell);
    }
}
