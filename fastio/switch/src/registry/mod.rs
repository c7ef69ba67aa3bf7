// SPDX-License-Identifier: MIT
//! The ports that are wanted, those that exist, and the one step that makes the two agree.
//!
//! Two threads share the [`Registry`] under a lock. The control thread passes events to the ports.
//! The [`Reconciler`] changes which ports there are. It does all that may wait, such as opening and
//! closing ports and using files, without the lock.

mod added;
mod attachments;
mod commands;
mod drops;
mod events;
mod links;
mod monitors;
mod plan;
mod pods;
mod programs;
mod reconciler;
mod report;
mod table;
mod takeover;
mod wanted;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_control::Refusal;
use pvio_core::abi::{MONITORS, SLAB_DELETED, SLAB_STOPPED};
use pvio_core::{Monitor, PortId};

use self::attachments::Unconfirmed;
pub use self::reconciler::Reconciler;
use self::table::{Entry, Key, Retry, Table, Waiting};
pub use self::worker::ReconcilerThread;
use crate::config::at_port_limit;
use crate::event_log::EventLog;
use crate::fabric::Fabric;
use crate::handover::Store;
use crate::loops::Loops;
use crate::ports::{Context, Event, Listener, Port};

/// Closing a TAP interface mostly waits, so many are closed side by side.
const CLOSING_THREADS: usize = 64;

/// A fair lock, so that the control thread gets its turn between the steps of a long reload.
pub type SharedRegistry = Arc<parking_lot::Mutex<Registry>>;

pub struct Registry {
    pub fabric: Fabric,
    pub store: Store,
    table: Table,
    loops: Loops,
    log: EventLog,
    /// What the body was last told, or `None` if that was by an earlier daemon.
    monitors: Option<[Option<Monitor>; MONITORS]>,
    ageing: Duration,
    next_ageing: Instant,
    /// The ports' timers.
    reviews: BTreeSet<(Instant, PortId)>,
    unconfirmed: Vec<Unconfirmed>,
    /// The ports whose kind has `hears_neighbors`.
    neighbor_listeners: BTreeSet<PortId>,
    /// A link or a wire has changed since the ports' carriers were set.
    carriers_are_stale: bool,
    /// Ports that have stopped working, for the reconciler to finish closing.
    broken: Vec<Closing>,
}

/// What is left to do for a port that has been closed. It may wait, so it is done without the lock.
#[derive(Default)]
#[must_use]
pub struct Closing {
    listener: Option<Arc<Listener>>,
    _port: Option<Box<dyn Port>>,
}

impl Closing {
    fn of(port: Box<dyn Port>) -> Self {
        Self { listener: port.listener().cloned(), _port: Some(port) }
    }

    /// Removes the ports' sockets and releases the rest. The keeper must have let go of them, or
    /// their interfaces would outlast this call.
    pub fn finish_all(mut all: Vec<Self>) {
        let finish = |some: Vec<Self>| {
            some.into_iter().for_each(|it| it.listener.iter().for_each(|socket| socket.close()))
        };
        let each = all.len().div_ceil(CLOSING_THREADS);
        std::thread::scope(|scope| {
            while all.len() > each {
                let some = all.split_off(all.len() - each);
                // If no thread can be started, dropping its work still releases the ports.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || finish(some));
            }
            finish(all);
        });
    }
}

impl Registry {
    fn new(fabric: Fabric, store: Store, ageing: Duration) -> Self {
        Self {
            loops: Loops::new(&fabric.view),
            fabric,
            store,
            table: Table::default(),
            log: EventLog::default(),
            monitors: None,
            ageing,
            next_ageing: Instant::now() + ageing / events::AGEING_TICKS,
            reviews: BTreeSet::new(),
            unconfirmed: Vec::new(),
            neighbor_listeners: BTreeSet::new(),
            carriers_are_stale: true,
            broken: Vec::new(),
        }
    }

    /// Calls the open port with that ID, if there is one.
    fn with_port<T>(
        &mut self,
        id: PortId,
        call: impl FnOnce(&mut dyn Port, Context<'_>) -> T,
    ) -> Option<T> {
        let Entry { wanted, open, .. } = self.table.by_id_mut(id)?;
        Some(call(
            &mut *open.as_mut()?.port,
            Context { id, spec: &wanted.spec, fabric: &self.fabric },
        ))
    }

    /// An entry's port and what it sees, if it is open.
    fn port_of<'a>(&'a self, entry: &'a Entry) -> Option<(&'a dyn Port, Context<'a>)> {
        let open = entry.open.as_ref()?;
        Some((&*open.port, Context { id: open.id, spec: &entry.wanted.spec, fabric: &self.fabric }))
    }

    fn at_port_limit(&self) -> Refusal {
        at_port_limit(self.fabric.port_limit())
    }

    /// Gives an entry its open port and that ID. It gets no attachment until it is reviewed.
    fn place(&mut self, key: Key, id: PortId, port: Box<dyn Port>) {
        self.table.set_open(key, id, port);
        if self.table.get(key).is_some_and(|entry| entry.wanted.kind.hears_neighbors) {
            self.neighbor_listeners.insert(id);
        }
        self.with_port(id, |port, context| port.on_event(context, Event::Opened));
    }

    /// Puts a port that has just been opened to work. If it cannot start, it ends up in `broken`.
    fn install(&mut self, key: Key, port: Box<dyn Port>) {
        match self.table.free_id(self.fabric.port_limit()).ok_or_else(|| self.at_port_limit()) {
            Ok(id) => {
                self.fabric.view.reset_rate_limit(id);
                self.place(key, id, port);
                self.update_routes_around(key);
                self.dispatch(id, Event::Review);
                self.save(key);
            }
            Err(refusal) => {
                self.broken.push(Closing::of(port));
                self.set_waiting(key, Waiting { why: refusal.message, retry: Retry::Regularly });
            }
        }
    }

    /// Notes why a port is not open, and logs that if it is news.
    fn set_waiting(&mut self, key: Key, waiting: Waiting) {
        let Some(entry) = self.table.get_mut(key) else { return };
        if entry.waiting.why != waiting.why {
            tracing::warn!("port {} is down: {}", entry.name(), waiting.why);
        }
        entry.waiting = waiting;
        self.save(key);
    }

    /// Closes an entry's port. Afterwards the port's name belongs to an entry that is not open, and
    /// its peer is still wired to that.
    fn close(&mut self, key: Key) -> Closing {
        let Some(id) = self.table.get(key).and_then(Entry::id) else { return Closing::default() };
        if let Some(attachment) = self.fabric.attachment(id) {
            attachment.set_slab_state(SLAB_DELETED);
            if attachment.is_direct() {
                attachment.bell.ring();
                return self.retire_direct(key, id);
            }
        }
        self.end_attachment(id);
        self.release_id(key)
    }

    fn release_id(&mut self, key: Key) -> Closing {
        let id = self.table.get(key).and_then(Entry::id);
        id.and_then(|id| self.with_port(id, |port, context| port.on_event(context, Event::Closed)));
        let Some(open) = self.table.take_open(key) else { return Closing::default() };
        self.reviews.retain(|&(_, id)| id != open.id);
        self.neighbor_listeners.remove(&open.id);
        self.update_routes_around(key);
        self.save(key);
        Closing::of(open.port)
    }

    /// A direct program may be stopped inside the body, so nobody else may have its ID until its
    /// connection closes. Its entry stays for that, and a new entry takes over the name.
    fn retire_direct(&mut self, key: Key, id: PortId) -> Closing {
        self.fabric.view.publish(id, 0);
        self.table.mark_deleted(key);
        let listener = self.with_port(id, |port, _| port.listener().cloned()).flatten();
        let successor = self.table.get(key).map(|entry| Entry::new(entry.wanted.clone()));
        let successor = successor.map(|entry| self.table.insert(None, entry));
        for key in [key].into_iter().chain(successor) {
            self.update_routes_around(key);
            self.save(key);
        }
        self.update_link(id);
        Closing { listener, _port: None }
    }

    /// Removes an entry that is not open, and the dumps that watch it.
    fn remove(&mut self, key: Key) {
        let was_named = self.table.get(key).is_some_and(|entry| !entry.is_deleted);
        let Some(entry) = self.table.remove(key) else { return };
        self.save(key);
        let watches_it = |monitor: &table::Monitor| monitor.watch.as_deref() == Some(entry.name());
        let dumps =
            self.table.named().filter(|(_, it)| it.monitor.as_ref().is_some_and(watches_it));
        for dump in Vec::from_iter(dumps.map(|(key, _)| key).filter(|_| was_named)) {
            drop(self.close(dump));
            self.remove(dump);
        }
    }

    /// A clean stop, after which the ports end with the daemon.
    pub fn shut_down(&mut self) -> Vec<Closing> {
        self.fabric.stop_leaders();
        let mut closings = std::mem::take(&mut self.broken);
        for (key, id) in self
            .table
            .ids()
            .into_iter()
            .flat_map(|id| Some((self.table.key_of(id)?, id)))
            .collect::<Vec<_>>()
        {
            let is_named = self.table.get(key).is_some_and(|entry| !entry.is_deleted);
            if let Some(attachment) = self.fabric.attachment(id).filter(|_| is_named) {
                attachment.set_slab_state(SLAB_STOPPED);
                self.with_port(id, |port, context| port.stop(context));
            }
            closings.extend(self.table.take_open(key).map(|open| Closing::of(open.port)));
        }
        closings
    }

    /// Lets go of the ports and disturbs none, so that the next daemon can take them from the keeper.
    pub fn hand_over(&mut self) {
        self.fabric.stop_leaders();
        (self.table, self.broken) = Default::default();
    }
}
