// SPDX-License-Identifier: MIT
//! The switching fabric: the shared memory that the body works on, and who may reach it. It knows
//! ports only by their IDs, and nothing of their names, kinds or options.
//!
//! An attachment goes through these steps in order: [`Fabric::attach`], [`Fabric::share`],
//! [`Fabric::join`], [`Fabric::publish`], and at its end [`Fabric::detach`].

mod attachment;
#[forbid(unsafe_code)]
mod gates;
#[forbid(unsafe_code)]
mod notifier;
mod vulnerabilities;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pvio_core::{Build, Claim, PortId, PortMemory, View};
use tracing::warn;

pub use self::attachment::{Attachment, AttachmentRecord, Sharing};
pub use self::gates::{Gates, Trust};
pub use self::notifier::{Inbox, Notifier};
pub use self::vulnerabilities::why_gates_are_unsafe;
use crate::handover::Received;
use crate::leader::{Leaders, Service, Wiring};
use crate::sys::poller::{Bell, Poller};

/// How to run a fabric.
#[derive(Clone, Default)]
pub struct Settings {
    /// Each of these CPUs gets a leader. If there are none, one leader runs anywhere.
    pub cpus: Vec<usize>,
    /// The longest that a leader polls a silent port.
    pub spin: Duration,
    /// Whether programs may run the body themselves.
    pub allow_direct: bool,
    /// For ports that offer a gate.
    pub trust: Trust,
}

pub struct Fabric {
    /// First, so that they have stopped before any attachment is unmapped.
    leaders: Leaders,
    pub view: Arc<View>,
    /// The file of the switch's state.
    pub state: Arc<OwnedFd>,
    pub gates: Arc<Gates>,
    pub inbox: Inbox,
    /// The control thread's.
    pub poller: Poller,
    pub allow_direct: bool,
    attachments: BTreeMap<PortId, Attachment>,
    last_generation: u32,
}

impl Fabric {
    /// Starts the leaders, on the state that an earlier daemon left or else on fresh state.
    pub fn start(settings: &Settings, state: Option<OwnedFd>) -> Result<Self> {
        let inbox = Inbox::new()?;
        let leaders = Leaders::start(&settings.cpus, settings.spin, &inbox.bell)?;
        let mapped = match state {
            Some(state) => View::open(state.as_fd(), Build::Best).map(|view| (view, state)),
            None => View::create(Build::Best),
        };
        let (view, state) = mapped
            .context("cannot map the switch; it needs 17 GiB of address space (ulimit -v)")?;
        Ok(Self {
            leaders,
            view,
            state: Arc::new(state),
            gates: Arc::new(Gates::new(settings.trust.clone())?),
            inbox,
            poller: Poller::new()?,
            allow_direct: settings.allow_direct,
            attachments: BTreeMap::new(),
            // At random, so that a client sees a new epoch on a new switch.
            last_generation: RandomState::new().hash_one(0) as u32,
        })
    }

    /// Ports have the IDs from 1 to this.
    pub fn port_limit(&self) -> usize {
        self.leaders.port_limit()
    }

    pub fn leader_count(&self) -> usize {
        self.leaders.count()
    }

    /// The time that each leader has spent moving frames.
    pub fn leaders_busy_times(&self) -> impl Iterator<Item = Duration> {
        self.leaders.busy_times()
    }

    pub fn attachment(&self, id: PortId) -> Option<&Attachment> {
        self.attachments.get(&id)
    }

    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.attachments.values()
    }

    /// How an attachment's devices wake the leaders.
    pub fn wiring(&self, attachment: &Attachment) -> Wiring {
        self.leaders.wiring(attachment.port.id(), &attachment.bell)
    }

    /// The number of the leader that is an attachment's home, unless it is direct.
    pub fn leader_of(&self, attachment: &Attachment) -> Option<usize> {
        (!attachment.is_direct()).then(|| self.leaders.home_of(attachment.port.id()))
    }

    /// Tries to reach KVM's gates, unless that has been done. Any gate that an earlier daemon
    /// opened on this state has closed when it succeeds.
    pub fn open_gates(&self) {
        self.gates.open(self.state.as_fd(), self.attachments());
    }

    /// Gives a port fresh memory and a new generation. It takes frames with those `OFFLOAD_` flags.
    pub fn attach(
        &mut self,
        id: PortId,
        record: AttachmentRecord,
        offloads: u32,
    ) -> io::Result<()> {
        self.last_generation = self.last_generation.wrapping_add(1).max(1);
        let record = AttachmentRecord { generation: self.last_generation, ..record };
        let attachment =
            Attachment::map(&self.view, id, record, PortMemory::create()?, Bell::new()?)?;
        attachment.port.init(self.last_generation, offloads);
        self.attachments.insert(id, attachment);
        Ok(())
    }

    /// As [`Fabric::attach`], with memory that an earlier daemon left. Unless this fabric has that
    /// daemon's state, only the slab is kept, and its guest is told to claim it anew.
    pub fn restore(
        &mut self,
        id: PortId,
        record: AttachmentRecord,
        kept: &mut Received,
        has_same_state: bool,
    ) -> io::Result<()> {
        let state = if has_same_state { kept.take("state")? } else { PortMemory::create()?.state };
        let memory = PortMemory { slab: kept.take("slab")?, state };
        let bell = Bell(Arc::new(kept.take("bell")?));
        let attachment = Attachment::map(&self.view, id, record, memory, bell)?;
        if !has_same_state {
            attachment.port.init(self.last_generation, 0);
            attachment.port.mark_stale();
        }
        // That daemon may have been killed while it gave memory back.
        attachment.port.release_chunks();
        self.attachments.insert(id, attachment);
        Ok(())
    }

    /// Finishes the syncs of an earlier daemon, which may have been killed at any instruction. Call
    /// it once all attachments are restored and no guest is in the body.
    pub fn recover(&self) {
        for id in PortId::all() {
            match self.attachment(id) {
                Some(attachment) if attachment.is_direct() => {}
                Some(Attachment { port, .. }) => {
                    self.view.recover(id);
                    port.resume();
                    if port.claim() == Claim::Gated {
                        port.set_claim(Claim::Running);
                    }
                }
                None if self.view.generation(id) != 0 => self.view.publish(id, 0),
                // It may have been a leader's own ID.
                None => self.view.recover(id),
            }
        }
    }

    /// Records who else may reach an attachment, and gives KVM its memory if gates are open.
    pub fn share(&mut self, id: PortId, sharing: Sharing) -> io::Result<()> {
        let attachment = self.attachments.get_mut(&id).ok_or(io::ErrorKind::NotFound)?;
        attachment.sharing = Some(sharing);
        Ok(self.gates.add(attachment)?)
    }

    /// Has the leaders serve an attachment.
    pub fn join(&self, id: PortId, service: Service) -> io::Result<()> {
        let attachment = self.attachment(id).ok_or(io::ErrorKind::NotFound)?;
        self.leaders.join(&attachment.port, &attachment.bell, service)
    }

    /// Lets other ports send to an attachment.
    pub fn publish(&self, id: PortId) {
        self.attachment(id).inspect(|it| self.view.publish(id, it.record.generation));
    }

    /// Ends an attachment, after which no leader or guest touches its memory. A direct program must
    /// be known to have left the body.
    pub fn detach(&mut self, id: PortId) -> Option<Attachment> {
        let attachment = self.attachments.remove(&id)?;
        self.view.publish(id, 0);
        self.leaders.leave(id);
        self.gates.host().inspect(|host| host.remove(id));
        self.view.recover(id);
        self.view.flush_addresses(id);
        if attachment.runs_the_body() {
            // It may have died between publishing frames and ringing for them.
            self.wake_all_receivers();
        }
        Some(attachment)
    }

    /// Frees the slab of an attachment that has ended, even if its client keeps it mapped.
    pub fn free_slab(&self, attachment: &Attachment) {
        // Freeing part of a huge page clears it in place, and a NIC may still be reading it.
        if let Some(Err(error)) = (!self.gates.has_nic()).then(|| attachment.memory.discard()) {
            warn!("cannot free a slab: {error}");
        }
    }

    /// Whether KVM or a NIC may have pinned pages of any slab. It would go on using a page that was
    /// given back, while everybody else got a fresh one.
    pub fn has_pinned_slabs(&self) -> bool {
        self.gates.host().is_some() || self.gates.has_nic()
    }

    /// Rings for each port that has frames or slots waiting, for when a ring may have been lost.
    pub fn wake_all_receivers(&self) {
        let has_work = |it: &&Attachment| it.port.counters().rx_queued > 0 || it.port.has_returns();
        self.attachments().filter(has_work).for_each(|attachment| attachment.bell.ring());
    }

    pub fn stop_leaders(&mut self) {
        self.leaders.stop();
    }
}
