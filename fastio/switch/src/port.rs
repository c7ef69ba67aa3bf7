// SPDX-License-Identifier: MIT
//! What the control thread knows of a port. The records are what the keeper stores, so their
//! fields may only be added to.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use pvio_control::{Kind, Mode, PortCounters, PortSpec};
use pvio_core::{MappedPort, PortMemory};
use serde::{Deserialize, Serialize};

use crate::app::Signals;
use crate::connection::Connection;
use crate::device::Device;
use crate::fault::Fault;
use crate::hostile;
use crate::links::LinkState;
use crate::listener::SocketFile;
use crate::nic::NicPort;
use crate::poller::{Bell, Watch};
use crate::tun::Tun;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Monitor {
    pub index: usize,
    pub watch: Option<String>,
}

/// What asked for a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    CommandLine,
    File,
    Added,
    /// It ends with its client.
    Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortRecord {
    pub spec: PortSpec,
    pub origin: Origin,
    /// It only keeps its ID, until its direct client is known to have left the body.
    pub deleted: bool,
    pub monitor: Option<Monitor>,
    pub socket: Option<SocketFile>,
    pub tap_offloads: u32,
    /// How many of the frames that the kernel has dropped on its interface are in the totals.
    #[serde(default)]
    pub tap_drops: u64,
    /// Of the lives that have ended.
    pub totals: PortCounters,
}

impl PortRecord {
    pub fn is_temporary(&self) -> bool {
        self.origin == Origin::Client
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LifeRecord {
    pub generation: u32,
    pub mode: Mode,
    pub pid: Option<u32>,
    pub fallback: Option<String>,
}

/// One life of a port: from a client's attach to its leaving, or the whole time of a port that
/// has no slab's client.
pub struct Tenancy {
    pub record: LifeRecord,
    pub life: Arc<MappedPort>,
    pub memory: PortMemory,
    /// Wakes whoever runs the port's rxsync.
    pub bell: Bell,
    pub signals: Option<Signals>,
    pub client: Option<Connection>,
    pub device: Option<Arc<dyn Device>>,
    pub nic: Option<Arc<NicPort>>,
    pub fault: Arc<Fault>,
}

impl Tenancy {
    pub fn set_client(&mut self, mut client: Connection) {
        client.kept = true;
        self.client = Some(client);
    }

    /// Leaves word in the slab of what became of the port.
    pub fn announce(&self, state: u32) {
        // Its readers take nothing else from it, so it needs no acquire.
        self.life.slab().header().state.store(state, Release);
        self.interrupt_guest();
    }

    /// Has a `vm` port's guest look at its slab's header.
    pub fn interrupt_guest(&self) {
        self.signals.iter().filter(|signals| signals.for_vm).for_each(Signals::ring);
    }

    pub fn dismiss_client(&mut self) {
        self.device.iter().for_each(|device| device.close());
        if let Some(mut client) = self.client.take() {
            client.kept = false;
        }
    }
}

/// Attaches on a port's own socket: this many at once, and then one for each `ATTACH_EVERY`.
/// Each new life costs every direct sender a request, so a port may not make them at will.
pub const ATTACH_BURST: u32 = 200;
pub const ATTACH_EVERY: Duration = Duration::from_millis(20);

pub struct Port {
    pub record: PortRecord,
    /// A `vhost-user` port watches its own.
    pub listener: Option<(Arc<OwnedFd>, Option<Watch>)>,
    pub tun: Option<Tun>,
    pub tenancy: Option<Tenancy>,
    pub link: LinkState,
    pub gate_logged: String,
    /// It was added before this start, and not since.
    pub is_restored: bool,
    /// Its `peer=` is not its own, but stands in for that of a peer that was deleted.
    pub has_inherited_peer: bool,
    /// When the attaches so far will have been paid for.
    paid_until: Instant,
}

impl From<PortRecord> for Port {
    fn from(record: PortRecord) -> Self {
        Self {
            record,
            listener: None,
            tun: None,
            tenancy: None,
            link: LinkState::default(),
            gate_logged: String::new(),
            is_restored: false,
            has_inherited_peer: false,
            paid_until: Instant::now(),
        }
    }
}

impl Port {
    pub fn new(spec: PortSpec, origin: Origin) -> Self {
        let totals = PortCounters::default();
        let record = PortRecord {
            spec,
            origin,
            deleted: false,
            monitor: None,
            socket: None,
            tap_offloads: 0,
            tap_drops: 0,
            totals,
        };
        Self::from(record)
    }

    pub fn may_attach(&mut self) -> bool {
        let now = Instant::now();
        let next = self.paid_until.max(now) + ATTACH_EVERY;
        let allowed = next - now <= ATTACH_BURST * ATTACH_EVERY;
        if allowed {
            self.paid_until = next;
        }
        allowed
    }

    pub fn close_socket(&mut self) {
        self.record.socket.take().inspect(|file| file.remove());
        self.listener.take().inspect(|(fd, _)| hostile::dismiss_listener(fd));
    }

    pub fn kind(&self) -> Kind {
        self.record.spec.kind
    }

    pub fn name(&self) -> &str {
        &self.record.spec.name
    }

    pub fn client(&mut self) -> Option<&mut Connection> {
        self.tenancy.as_mut()?.client.as_mut()
    }

    /// All that must outlive the daemon.
    pub fn descriptors(&self) -> Vec<(&'static str, BorrowedFd<'_>)> {
        let tenancy = self.tenancy.as_ref();
        let signals = tenancy.and_then(|tenancy| tenancy.signals.as_ref());
        // QEMU would stand still from connecting to a kept `vhost-user` socket until we answered.
        let listener = self.listener.as_ref().filter(|(_, watch)| watch.is_some());
        [
            ("listener", listener.map(|(fd, _)| fd.as_fd())),
            ("tun", self.tun.as_ref().map(|tun| tun.0.as_fd())),
            ("slab", tenancy.map(|tenancy| tenancy.memory.slab.as_fd())),
            ("state", tenancy.map(|tenancy| tenancy.memory.state.as_fd())),
            ("bell", tenancy.map(|tenancy| tenancy.bell.0.as_fd())),
            ("doorbell", signals.map(|signals| signals.doorbell.as_fd())),
            ("alarm", signals.map(|signals| signals.alarm.as_fd())),
            ("client", tenancy.and_then(|tenancy| Some(tenancy.client.as_ref()?.fd.as_fd()))),
        ]
        .into_iter()
        .filter_map(|(name, fd)| Some((name, fd?)))
        .collect()
    }
}
