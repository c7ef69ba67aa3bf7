// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The daemon's side of our KVM modules: see `pvio/gate_host.h`.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

use crate::abi::{self, HOST_COUNTERS, HOST_COUNTERS_MAX, HOST_KEY_SIZE, HOST_KEYS, LAYOUT};
use crate::{Nic, PortId, PortMemory};

/// The gates and the body, as a guest runs them. The build has checked it.
pub const GATE_CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate.bin"));

/// An uncompressed P-256 point.
pub type GateKey = [u8; HOST_KEY_SIZE];

#[repr(C)]
pub(crate) struct HostSetup {
    pub version: u32,
    pub lowest_body: u32,
    pub layout: u64,
    pub state_fd: i32,
    pub event_fd: i32,
    pub key_count: u32,
    pub reserved: u32,
    pub keys: [GateKey; HOST_KEYS],
}

#[repr(C)]
pub(crate) struct HostPort {
    pub id: u32,
    pub gate: u32,
    pub slab_fd: i32,
    pub state_fd: i32,
}

/// What KVM knows of one port's gate.
#[repr(C)]
pub struct HostStatus {
    pub(crate) id: u32,
    pub(crate) registered: u32,
    pub(crate) counters: [u64; HOST_COUNTERS_MAX],
    pub(crate) why: [u8; 120],
}

impl HostStatus {
    /// Whether its guest has the gate open.
    pub fn is_registered(&self) -> bool {
        self.registered != 0
    }

    /// Why the gate last closed, or was refused.
    pub fn why(&self) -> Option<&str> {
        CStr::from_bytes_until_nul(&self.why).ok()?.to_str().ok().filter(|it| !it.is_empty())
    }

    /// Its VM's counters, by name.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        HOST_COUNTERS.split_whitespace().zip(self.counters)
    }
}

/// One switch, as KVM knows it. Dropping this closes the gates of all its guests.
pub struct GateHost(File);

impl GateHost {
    /// Where our KVM modules listen.
    pub const DEVICE: &str = "/dev/pvio-gate";

    /// Any gate that an earlier daemon opened on this `state` has closed when this returns.
    pub fn open(
        state: BorrowedFd<'_>,
        event: BorrowedFd<'_>,
        keys: &[GateKey],
        lowest_body: u32,
    ) -> io::Result<Self> {
        let host = Self(File::options().read(true).write(true).open(Self::DEVICE)?);
        let setup = HostSetup {
            version: 1,
            lowest_body,
            layout: LAYOUT,
            state_fd: state.as_raw_fd(),
            event_fd: event.as_raw_fd(),
            key_count: keys.len() as u32,
            reserved: 0,
            keys: std::array::from_fn(|i| keys.get(i).copied().unwrap_or([0; _])),
        };
        // SAFETY: here and below, the argument is what the command takes.
        unsafe { host.call(abi::HOST_SETUP, (&raw const setup).expose_provenance()) }?;
        Ok(host)
    }

    unsafe fn call(&self, command: u32, argument: usize) -> nix::Result<()> {
        // SAFETY: passed on to the caller.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), command.into(), argument) })
            .map(drop)
    }

    /// Before the life is published. The VM that has its slab may register for `gate`, unless that is 0.
    pub fn add(&self, id: PortId, memory: &PortMemory, gate: u32) -> nix::Result<()> {
        let (slab_fd, state_fd) = (memory.slab.as_raw_fd(), memory.state.as_raw_fd());
        let port = HostPort { id: id.raw(), gate, slab_fd, state_fd };
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_ADD, (&raw const port).expose_provenance()) }
    }

    /// After the life was taken down. Once this returns, no guest touches its memory.
    pub fn remove(&self, id: PortId) {
        // SAFETY: see open(). It fails only for a port that KVM does not have.
        let _ = unsafe { self.call(abi::HOST_REMOVE, id.index()) };
    }

    /// Lets the port's guest run its syncs. Returns false unless that has registered.
    pub fn allow(&self, id: PortId) -> bool {
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_ALLOW, id.index()) }.is_ok()
    }

    /// Takes the syncs back, even from the middle of a call.
    pub fn revoke(&self, id: PortId) {
        // SAFETY: see remove().
        let _ = unsafe { self.call(abi::HOST_REVOKE, id.index()) };
    }

    /// Returns once no call that the port's VM has begun can run on.
    pub fn cut_short(&self, id: PortId) {
        // SAFETY: see remove().
        let _ = unsafe { self.call(abi::HOST_CUT_SHORT, id.index()) };
    }

    /// Gives guests a NIC's registers before its port is published, or takes them back after its end.
    pub fn set_nic(&self, nic: Option<&Nic>) -> nix::Result<()> {
        // SAFETY: see open(). KVM checks what is mapped there.
        unsafe { self.call(abi::HOST_NIC, nic.map_or(0, |it| it.registers().addr().get())) }
    }

    /// `None` for a port that KVM does not have.
    pub fn status(&self, id: PortId) -> Option<HostStatus> {
        let mut status = HostStatus { id: id.raw(), registered: 0, counters: [0; _], why: [0; _] };
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_STATUS, (&raw mut status).expose_provenance()) }.ok()?;
        Some(status)
    }
}
