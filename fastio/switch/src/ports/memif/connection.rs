// SPDX-License-Identifier: MIT
//! All that a handshake has agreed on: the regions, and the rings in them. The keeper holds it too,
//! because DPDK's client never connects a second time.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, LazyLock, Mutex};

use serde::{Deserialize, Serialize};

use super::channel::Ending;
use super::message::RingPlace;
use super::rings::{Inbound, Outbound, Ring};
use crate::handover::{Descriptor, Received};
use crate::leader::device::QUEUES_MAX;
use crate::ports::Saved;
use crate::sys::eventfd::is_eventfd;
use crate::sys::guest_file::{self, GuestFile};
use crate::sys::lock;

/// The keeper takes 253 descriptors for a port, of which the rings may need 128.
pub const REGIONS_MAX: usize = 64;
/// A descriptor's offset has 32 bits, so the rest of a larger region is out of its reach.
const REACH: u64 = u32::MAX as u64;

/// The keeper's names for the regions' files and then the rings' eventfds.
static FD_NAMES: LazyLock<Vec<String>> =
    LazyLock::new(|| (0..REGIONS_MAX + 2 * QUEUES_MAX).map(|n| format!("memif-{n}")).collect());

/// What the keeper records. Later releases must be able to read it.
#[derive(Default, Serialize, Deserialize)]
pub struct Layout {
    is_server: bool,
    region_sizes: Vec<u64>,
    rings: Vec<RingPlace>,
}

/// Whether a connection's rings are new, or an earlier daemon has used them.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    New,
    Resumed,
}

/// The regions and rings of a connection, each checked as it is added.
#[derive(Default)]
pub struct Parts {
    layout: Layout,
    files: Vec<Arc<File>>,
    maps: Vec<Arc<GuestFile>>,
    interrupts: Vec<Arc<OwnedFd>>,
}

impl Parts {
    pub fn new(is_server: bool) -> Self {
        Self { layout: Layout { is_server, ..Layout::default() }, ..Self::default() }
    }

    /// Each region's size and file.
    pub fn regions(&self) -> impl Iterator<Item = (u64, &Arc<File>)> {
        self.layout.region_sizes.iter().copied().zip(&self.files)
    }

    /// The rings of one direction in order, each with its eventfd.
    pub fn rings(&self, is_to_server: bool) -> impl Iterator<Item = (RingPlace, &Arc<OwnedFd>)> {
        let all = self.layout.rings.iter().copied().zip(&self.interrupts);
        all.filter(move |(place, _)| place.is_to_server == is_to_server)
    }

    pub fn add_region(&mut self, index: usize, file: File, size: u64) -> Result<(), Ending> {
        if index != self.files.len() || index >= REGIONS_MAX {
            return Err(Ending::Refused(format!(
                "region {index} is out of order, or beyond the limit of {REGIONS_MAX} regions"
            )));
        }
        guest_file::check_room(self.maps.iter().map(|map| map.size), size.min(REACH))?;
        self.maps.push(Arc::new(GuestFile::new(&file, 0, size.min(REACH))?));
        self.files.push(Arc::new(file));
        self.layout.region_sizes.push(size);
        Ok(())
    }

    pub fn add_ring(&mut self, index: usize, place: RingPlace, fd: OwnedFd) -> Result<(), Ending> {
        if index != self.rings(place.is_to_server).count() || index >= QUEUES_MAX {
            return Err(Ending::Refused(format!(
                "ring {index} is out of order, or beyond the limit of {QUEUES_MAX} each way"
            )));
        }
        if !is_eventfd(&fd) {
            return Err("a ring's interrupt descriptor is not an eventfd".into());
        }
        self.layout.rings.push(place);
        self.interrupts.push(Arc::new(fd));
        Ok(())
    }

    fn open_rings(&self, is_to_server: bool) -> Result<Vec<Ring>, &'static str> {
        let open = |(place, fd): (_, &Arc<OwnedFd>)| {
            Ring::new(&self.maps, place, self.layout.is_server, fd.clone())
        };
        self.rings(is_to_server).map(open).collect()
    }

    /// Prepares rings that we have made ourselves, before the server sees them.
    pub fn format_rings(&self) -> Result<(), Ending> {
        for is_to_server in [true, false] {
            self.open_rings(is_to_server)?.iter().for_each(Ring::format);
        }
        Ok(())
    }

    /// Checks the rings, and makes them ready for the leaders.
    pub fn connect(self, stream: &Arc<UnixStream>, start: Start) -> Result<Connection, Ending> {
        let is_server = self.layout.is_server;
        let (inbound, outbound) = (self.open_rings(is_server)?, self.open_rings(!is_server)?);
        if inbound.is_empty() && outbound.is_empty() {
            return Err("it has no rings; give it a queue in each direction".into());
        }
        if !inbound.iter().chain(&outbound).all(Ring::has_cookie) {
            return Err("a ring does not begin with memif's cookie".into());
        }
        let mut inbound = Vec::from_iter(inbound.into_iter().map(Inbound::new));
        let mut skipped = 0;
        match start {
            Start::New => inbound.iter_mut().for_each(Inbound::begin),
            Start::Resumed => skipped = inbound.iter_mut().map(Inbound::resume).sum(),
        }
        Ok(Connection {
            stream: stream.clone(),
            owes_answer: is_server && start == Start::New,
            skipped,
            inbound: inbound.into_iter().map(Mutex::new).collect(),
            outbound: outbound.into_iter().map(|ring| Outbound::new(ring).into()).collect(),
            parts: self,
        })
    }
}

/// A connected peer. Only its port's thread and the leaders take a ring's lock.
pub struct Connection {
    pub stream: Arc<UnixStream>,
    /// The client waits for our CONNECTED.
    pub owes_answer: bool,
    /// How many buffers an earlier daemon was sending when it was killed.
    pub skipped: usize,
    /// The rings on which the peer sends.
    pub inbound: Box<[Mutex<Inbound>]>,
    /// The rings on which the peer receives.
    pub outbound: Box<[Mutex<Outbound>]>,
    parts: Parts,
}

impl Connection {
    /// The eventfds by which the peer wakes us, in the order of `inbound`.
    pub fn doorbells(&self) -> impl Iterator<Item = &Arc<OwnedFd>> {
        self.parts.rings(self.parts.layout.is_server).map(|(_, fd)| fd)
    }

    /// Whether the peer has sent frames that no leader has taken yet.
    pub fn has_unsent_frames(&self) -> bool {
        self.inbound.iter().any(|ring| lock(ring).has_frames())
    }

    /// Adds what [`Connection::restore`] needs.
    pub fn save(&self, saved: &mut Saved) {
        let Parts { layout, files, interrupts, .. } = &self.parts;
        saved.state["memif"] = serde_json::to_value(layout).unwrap_or_default();
        let files = files.iter().map(|file| file.clone() as Descriptor);
        let fds = files.chain(interrupts.iter().map(|fd| fd.clone() as Descriptor));
        saved.descriptors.extend(FD_NAMES.iter().map(String::as_str).zip(fds));
        saved.descriptors.push(("connection", self.stream.clone()));
    }

    /// Carries on with the peer at `stream`, which an earlier daemon has left. Its memory is checked
    /// again, since the peer has had it meanwhile.
    pub fn restore(stream: &Arc<UnixStream>, kept: &mut Received) -> Result<Self, Ending> {
        let layout = Layout::deserialize(&kept.record["memif"])
            .map_err(|_| "the switch was restarted, and cannot read the last one's record")?;
        let mut parts = Parts::new(layout.is_server);
        let mut fds = FD_NAMES.iter().map(|name| kept.take(name));
        for (size, fd) in layout.region_sizes.into_iter().zip(&mut fds) {
            parts.add_region(parts.files.len(), fd?.into(), size)?;
        }
        for (place, fd) in layout.rings.into_iter().zip(&mut fds) {
            parts.add_ring(parts.rings(place.is_to_server).count(), place, fd?)?;
        }
        parts.connect(stream, Start::Resumed)
    }
}
