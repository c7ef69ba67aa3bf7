// SPDX-License-Identifier: MIT
//! Starting and ending attachments, in the one order that is safe for every kind of port.

use std::time::{Duration, Instant};

use pvio_control::PortSpec;
use pvio_core::{PortId, Reason};
use tracing::info;

use super::Registry;
use super::table::Entry;
use crate::fabric::{Attachment, AttachmentRecord};
use crate::leader::Service;
use crate::ports::{Event, OpenError};
use crate::rules;

/// How long a client's reply waits for a keeper that is slow.
const KEEPER_PATIENCE: Duration = Duration::from_millis(200);

/// An attachment whose client has not been told of it, because a crash now would lose it.
pub struct Unconfirmed {
    id: PortId,
    /// For [`Store::is_done`](crate::handover::Store::is_done).
    ticket: u64,
    /// A direct program has none. The next daemon would give its ID away if it did not know of it.
    deadline: Option<Instant>,
}

impl Registry {
    /// Has a port take up the attachment that the fabric has for it.
    pub(super) fn start(&mut self, id: PortId) -> Result<Service, OpenError> {
        let started =
            self.with_port(id, |port, context| Some(port.start(context, context.attachment()?)));
        let (service, mut sharing) = started.flatten().ok_or(nix::Error::ENOENT)??;
        sharing.lends_buffers &= self.table.by_id(id).is_some_and(|entry| entry.monitor.is_none());
        self.fabric.share(id, sharing)?;
        Ok(service)
    }

    /// Gives the body a port's rules: before it is published, and whenever they change.
    pub(super) fn enforce_rules(&self, id: PortId) {
        if let Some((entry, attachment)) = self.table.by_id(id).zip(self.fabric.attachment(id)) {
            let blocked = self.loops.blocked(id).map(|(domain, _)| domain);
            rules::enforce(&attachment.port, &entry.wanted.spec, blocked);
        }
    }

    /// Lets frames flow to and from an attachment that has been started.
    pub(super) fn activate(&mut self, id: PortId, service: Service) -> Result<(), OpenError> {
        self.enforce_rules(id);
        for listener in self.neighbor_listeners.clone() {
            self.with_port(listener, |port, context| {
                let neighbor = context.fabric.attachment(id);
                neighbor.map(|neighbor| port.on_event(context, Event::NeighborAttached(neighbor)))
            });
        }
        self.fabric.join(id, service)?;
        // An earlier daemon may have left the link up.
        if !self.update_link(id) {
            self.fabric.view.set_link(id, false);
        }
        self.table.open_mut(id).and_then(|open| open.carrier.take());
        self.carriers_are_stale = true;
        if self.table.by_id(id).is_some_and(|entry| !entry.is_deleted) {
            self.fabric.publish(id);
            self.reserve_addresses(id);
        }
        let ticket = self.table.key_of(id).map_or(0, |key| self.save(key));
        let is_direct = self.fabric.attachment(id).is_some_and(Attachment::is_direct);
        let deadline = (!is_direct).then(|| Instant::now() + KEEPER_PATIENCE);
        self.unconfirmed.push(Unconfirmed { id, ticket, deadline });
        Ok(())
    }

    /// Gives a port a new attachment, in place of any that it has. If that fails, it has none.
    pub(super) fn attach(
        &mut self,
        id: PortId,
        record: AttachmentRecord,
        offloads: u32,
    ) -> Result<(), OpenError> {
        self.end_and_free(id);
        self.fabric.attach(id, record, offloads)?;
        let attached = self.start(id).and_then(|service| self.activate(id, service));
        attached.inspect_err(|_| drop(self.end_attachment(id)))
    }

    pub(super) fn attach_client(&mut self, id: PortId, record: AttachmentRecord, offloads: u32) {
        if self.table.by_id(id).is_some_and(|entry| entry.is_deleted) {
            return self.detach_client(id);
        }
        if let Err(error) = self.attach(id, record, offloads) {
            self.dispatch(id, Event::Attached(Err(error.refusal())));
            self.detach_client(id);
        }
    }

    /// Tells the ports whose attachments the keeper has by now. Returns when it must be called again
    /// at the latest.
    pub(super) fn confirm_attachments(&mut self, now: Instant) -> Option<Instant> {
        let store = &self.store;
        let done = self.unconfirmed.extract_if(.., |it| {
            it.deadline.is_some_and(|at| at <= now) || store.is_done(it.ticket)
        });
        for Unconfirmed { id, .. } in Vec::from_iter(done) {
            self.dispatch(id, Event::Attached(Ok(())));
        }
        self.unconfirmed.iter().filter_map(|it| it.deadline).min()
    }

    /// Does nothing if the port has none. A direct program must be known to have left the body.
    pub(super) fn end_attachment(&mut self, id: PortId) -> Option<Attachment> {
        self.fabric.attachment(id)?;
        self.collect_kernel_drops(id);
        self.with_port(id, |port, context| port.stop(context));
        self.unconfirmed.retain(|it| it.id != id);
        let attachment = self.fabric.detach(id)?;
        self.with_port(id, |port, context| port.on_event(context, Event::Detached));
        for listener in self.neighbor_listeners.clone() {
            self.with_port(listener, |port, context| {
                port.on_event(context, Event::NeighborDetached(id))
            });
        }
        self.update_link(id);
        self.loops.remove_port(id);
        if let Some(entry) = self.table.by_id_mut(id) {
            let counters = attachment.port.counters();
            entry.totals.add_ended(&counters);
            entry.last_drops.add(&attachment.port);
            if counters.rx_queued > 0 {
                entry.last_drops.stamp(Reason::Unread);
            }
        }
        Some(attachment)
    }

    /// As `end_attachment`, for a client that has left. It must not keep its slab's memory resident by
    /// keeping it mapped.
    fn end_and_free(&mut self, id: PortId) {
        self.end_attachment(id).inspect(|attachment| self.fabric.free_slab(attachment));
    }

    /// Clears up after a client that has gone. A port that was only there for it goes too.
    pub(super) fn detach_client(&mut self, id: PortId) {
        self.end_and_free(id);
        let Some((key, entry)) = self.table.key_of(id).zip(self.table.by_id(id)) else { return };
        if !entry.is_deleted && !entry.wanted.is_temporary() {
            self.save(key);
            return;
        }
        let (is_named, PortSpec { name, peer, .. }) =
            (!entry.is_deleted, entry.wanted.spec.clone());
        if is_named {
            info!("port {name} deleted");
        }
        // Neither sort of port has a socket by now, so this does not wait.
        drop(self.release_id(key));
        self.remove(key);
        // As after `port del`, its peer must not fall into the learning switch.
        let Some(peer) = peer.filter(|_| is_named) else { return };
        let heir = self.table.find(&peer).ok();
        if let Some((key, Entry { wanted, .. })) =
            heir.and_then(|key| Some((key, self.table.get_mut(key)?)))
        {
            wanted.has_inherited_peer |= wanted.spec.peer.is_none();
            wanted.spec.peer.get_or_insert(name);
            self.save(key);
        }
        self.update_all_routes();
    }
}
