// SPDX-License-Identifier: MIT
//! A port's shared memory, for as long as one program, guest or device has the port.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use pvio_control::Mode;
use pvio_core::{Claim, MappedPort, PortId, PortMemory, View};
use serde::{Deserialize, Serialize};

use crate::handover::Descriptor;
use crate::sys::poller::Bell;

/// What the keeper stores of an attachment. Its fields may only be added to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttachmentRecord {
    /// Tells this attachment from the others that its port's ID has had.
    pub generation: u32,
    pub mode: Mode,
    pub pid: Option<u32>,
    /// Why the mode is not the one that its program asked for.
    pub fallback: Option<String>,
}

/// Who else may reach an attachment's memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// The `GATE_` number of the gate that its guest may use, or 0.
    pub gate: u32,
    /// Its frames stay in its slab until they are sent, so a NIC may take them from there.
    pub lends_buffers: bool,
}

pub struct Attachment {
    pub record: AttachmentRecord,
    pub port: Arc<MappedPort>,
    pub memory: Arc<PortMemory>,
    /// Wakes whoever runs the port's rxsync.
    pub bell: Bell,
    /// `None` until its port has started it.
    pub sharing: Option<Sharing>,
}

/// One of a port's two files.
struct MemoryFile(Arc<PortMemory>, fn(&PortMemory) -> &OwnedFd);

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1(&self.0).as_fd()
    }
}

impl Attachment {
    /// Only the fabric may call this, and it must own the result.
    #[allow(unsafe_code, reason = "it maps a port's rings")]
    pub(super) fn map(
        view: &Arc<View>,
        id: PortId,
        record: AttachmentRecord,
        memory: PortMemory,
        bell: Bell,
    ) -> io::Result<Self> {
        // SAFETY: the fabric gives an attachment up only in `detach`, which waits for the leaders,
        // or after they have stopped.
        let port = unsafe { MappedPort::map(view, id, record.generation, &memory) }?;
        Ok(Self { record, port, memory: Arc::new(memory), bell, sharing: None })
    }

    pub fn is_direct(&self) -> bool {
        self.record.mode == Mode::Direct
    }

    /// Whether its program or guest runs the body itself, so that frames move while leaders sleep.
    pub fn runs_the_body(&self) -> bool {
        self.is_direct() || self.port.claim() == Claim::Gated
    }

    /// Leaves a `SLAB_` state in the slab's header, which tells its client what became of the port.
    pub fn set_slab_state(&self, state: u32) {
        // Its readers take nothing else from it, so it needs no acquire.
        self.port.slab().header().state.store(state, Release);
    }

    /// What a direct program needs to send to this port: its slab, its state and its bell.
    pub fn trusted_fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.memory.slab.as_fd(), self.memory.state.as_fd(), self.bell.0.as_fd()]
    }

    /// The same, by the names that the keeper holds them under.
    pub fn descriptors(&self) -> [(&'static str, Descriptor); 3] {
        [
            ("slab", Arc::new(MemoryFile(self.memory.clone(), |memory| &memory.slab))),
            ("state", Arc::new(MemoryFile(self.memory.clone(), |memory| &memory.state))),
            ("bell", self.bell.0.clone()),
        ]
    }
}
