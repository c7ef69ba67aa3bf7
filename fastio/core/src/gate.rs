// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The daemon's interface to pvio's KVM modules, which `pvio/gate_host.h` defines.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;
use nix::libc;

use crate::abi::{self, HOST_COUNTER_NAMES, HOST_KEY_SIZE};
use crate::{Nic, PortId, PortMemory, sys};

/// The machine code that a guest runs: the gates and the body. The build has checked that it has no
/// writable data, and loads CR3 only in the gate.
pub const GATE_CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/gate.bin"));

/// Identifies [`GATE_CODE`] together with the [layout](abi::LAYOUT) that it works on.
///
/// Signing puts it into the image's header, and KVM refuses an image whose ID is not the daemon's.
/// A guest therefore cannot run the body of a build with other code, even one with the same layout
/// and a valid signature.
pub const BODY_ID: u64 = include!(concat!(env!("OUT_DIR"), "/body_id.rs"));

/// A public key that KVM checks signed bodies with: an uncompressed P-256 point.
pub type GateKey = [u8; HOST_KEY_SIZE];

/// What KVM reports about one port's gate.
pub struct HostStatus(sys::pvio_host_status);

impl HostStatus {
    /// Returns whether the port's guest has registered a body, and so has the gate open.
    pub fn is_registered(&self) -> bool {
        self.0.registered != 0
    }

    /// Returns why the gate last closed or was refused, or `None` if neither has happened.
    pub fn why(&self) -> Option<&str> {
        // SAFETY: the array is of C characters, which are bytes.
        let bytes =
            unsafe { std::slice::from_raw_parts(self.0.why.as_ptr().cast(), self.0.why.len()) };
        CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok().filter(|it| !it.is_empty())
    }

    /// Returns the name and value of each counter that KVM keeps for the port's whole VM.
    pub fn counters(&self) -> impl Iterator<Item = (&'static str, u64)> {
        HOST_COUNTER_NAMES.split_whitespace().zip(self.0.counters)
    }
}

/// A switch's registration with KVM. Dropping it closes the gates of all the switch's guests.
pub struct GateHost(File);

impl GateHost {
    /// The device that pvio's KVM modules create.
    pub const DEVICE: &str = "/dev/pvio-gate";

    /// Registers the switch whose state is in the file `state`. KVM will run only this build's
    /// body, signed by one of `keys` with a version of at least `lowest_body`. It signals the
    /// eventfd `event` whenever a gate closes or is refused.
    ///
    /// When this returns, every gate that an earlier daemon opened on the same state has closed. It
    /// fails if the modules are not loaded, or if the device may not be opened.
    pub fn open(
        state: BorrowedFd<'_>,
        event: BorrowedFd<'_>,
        keys: &[GateKey],
        lowest_body: u32,
    ) -> io::Result<Self> {
        let host = Self(File::options().read(true).write(true).open(Self::DEVICE)?);
        let setup = sys::pvio_host_setup {
            version: abi::HOST_VERSION,
            lowest_body,
            layout: BODY_ID,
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

    /// Gives KVM an attachment's memory, so that gated guests can send to it. Call this before
    /// [`View::publish`](crate::View::publish). The VM that maps the slab may then register for
    /// `gate`, which is `GATE_CR3` or `GATE_VMFUNC`; 0 offers no gate.
    pub fn add(&self, id: PortId, memory: &PortMemory, gate: u32) -> nix::Result<()> {
        let (slab_fd, state_fd) = (memory.slab.as_raw_fd(), memory.state.as_raw_fd());
        let port = sys::pvio_host_port { id: id.raw(), gate, slab_fd, state_fd };
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_ADD, (&raw const port).expose_provenance()) }
    }

    /// Takes an attachment's memory away from KVM. Call this after the port was unpublished. Once
    /// it returns, no guest touches that memory.
    pub fn remove(&self, id: PortId) {
        // SAFETY: see open(). It fails only for a port that KVM does not have.
        let _ = unsafe { self.call(abi::HOST_REMOVE, id.index()) };
    }

    /// Lets the port's guest run its own syncs. Returns false if the guest has not registered.
    pub fn allow(&self, id: PortId) -> bool {
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_ALLOW, id.index()) }.is_ok()
    }

    /// Stops the port's guest from running its syncs, even in the middle of a call.
    pub fn revoke(&self, id: PortId) {
        // SAFETY: see remove().
        let _ = unsafe { self.call(abi::HOST_REVOKE, id.index()) };
    }

    /// Ends the gate calls that the port's VM has begun, and returns once none of them can
    /// continue.
    pub fn cut_short(&self, id: PortId) {
        // SAFETY: see remove().
        let _ = unsafe { self.call(abi::HOST_CUT_SHORT, id.index()) };
    }

    /// Maps a NIC's registers for gated guests, or with `None` unmaps them. Map them before the
    /// NIC's port is published, and unmap them after it is unpublished.
    pub fn set_nic(&self, nic: Option<&Nic>) -> nix::Result<()> {
        // SAFETY: see open(). KVM checks what is mapped there.
        unsafe { self.call(abi::HOST_NIC, nic.map_or(0, |it| it.registers().addr().get())) }
    }

    /// Returns the state of the port's gate, or `None` if the port was not [added](Self::add).
    pub fn status(&self, id: PortId) -> Option<HostStatus> {
        let mut status = sys::pvio_host_status { id: id.raw(), ..Default::default() };
        // SAFETY: see open().
        unsafe { self.call(abi::HOST_STATUS, (&raw mut status).expose_provenance()) }.ok()?;
        Some(HostStatus(status))
    }
}
