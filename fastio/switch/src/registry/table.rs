// SPDX-License-Identifier: MIT
//! The table of ports: one entry for each that is wanted, found by its key, its name or its ID.

use std::collections::BTreeMap;
use std::time::Instant;

use pvio_control::{PciAddress, PortCounters, Refusal};
use pvio_core::{PortId, Route};
use serde::{Deserialize, Serialize};

use super::drops::LastDrops;
use super::wanted::{Wanted, no_such_port, wires};
use crate::handover::SWITCH_KEY;
use crate::ports::{Port, Side};

/// Names an entry for as long as it exists, here and in the keeper. Newer entries have higher keys.
pub type Key = u32;

/// What a port of `pvio dump` gets copies of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Monitor {
    /// Which of the body's monitors it is.
    pub index: usize,
    /// A port's name, or `None` for all ports.
    pub watch: Option<String>,
    #[serde(default)]
    pub vlan: Option<u16>,
    /// It gets the frames that are dropped.
    #[serde(default)]
    pub drops: bool,
}

/// A port that has what it needs from the host, and what the registry last did about it.
pub struct OpenPort {
    pub id: PortId,
    pub port: Box<dyn Port>,
    /// `None` while its link is down.
    pub up_since: Option<Instant>,
    pub side: Side,
    /// What its far side was last told.
    pub carrier: Option<bool>,
    /// What the body was last told.
    pub route: Option<Route>,
    pub review_at: Option<Instant>,
}

/// When a port that waits is tried again, besides the regular tries.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Retry {
    /// Never, because a try that fails may itself cause link events.
    #[default]
    Regularly,
    /// At any link event, because a try that fails changes nothing on the host.
    AtLinkEvents,
    /// At once, because it has just broken. That try waits for the kernel to release what it held.
    AtOnce,
}

/// Why a wanted port is not open.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Waiting {
    pub why: String,
    pub retry: Retry,
}

pub struct Entry {
    pub wanted: Wanted,
    /// Of the attachments that have ended, and of the kernel's drops.
    pub totals: PortCounters,
    pub last_drops: LastDrops,
    pub link_changes: u64,
    pub monitor: Option<Monitor>,
    /// It has no name any more. It only keeps its ID, until its direct program has left the body.
    pub is_deleted: bool,
    pub open: Option<OpenPort>,
    pub waiting: Waiting,
    /// Why the start has not given it the options that the configuration has.
    pub held_back: Option<String>,
}

impl Entry {
    pub fn new(wanted: Wanted) -> Self {
        let (totals, waiting) = Default::default();
        Self {
            wanted,
            totals,
            last_drops: LastDrops::default(),
            link_changes: 0,
            monitor: None,
            is_deleted: false,
            open: None,
            waiting,
            held_back: None,
        }
    }

    pub fn name(&self) -> &str {
        self.wanted.name()
    }

    pub fn id(&self) -> Option<PortId> {
        self.open.as_ref().map(|open| open.id)
    }

    pub fn is_up(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.up_since.is_some())
    }
}

#[derive(Default)]
pub struct Table {
    entries: BTreeMap<Key, Entry>,
    names: BTreeMap<String, Key>,
    ids: BTreeMap<PortId, Key>,
    wires: BTreeMap<String, String>,
    last_key: Key,
}

impl Table {
    pub fn get(&self, key: Key) -> Option<&Entry> {
        self.entries.get(&key)
    }

    pub fn get_mut(&mut self, key: Key) -> Option<&mut Entry> {
        self.entries.get_mut(&key)
    }

    /// A PCI address may be written in any way.
    pub fn find(&self, name: &str) -> Result<Key, Refusal> {
        self.names.get(&PciAddress::as_name(name)).copied().ok_or_else(|| no_such_port(name))
    }

    pub fn by_name(&self, name: &str) -> Option<&Entry> {
        self.get(*self.names.get(name)?)
    }

    pub fn key_of(&self, id: PortId) -> Option<Key> {
        self.ids.get(&id).copied()
    }

    pub fn by_id(&self, id: PortId) -> Option<&Entry> {
        self.get(self.key_of(id)?)
    }

    pub fn by_id_mut(&mut self, id: PortId) -> Option<&mut Entry> {
        self.get_mut(self.key_of(id)?)
    }

    pub fn open_mut(&mut self, id: PortId) -> Option<&mut OpenPort> {
        self.by_id_mut(id)?.open.as_mut()
    }

    /// The ports that users can see, oldest first.
    pub fn named(&self) -> impl Iterator<Item = (Key, &Entry)> {
        self.entries.iter().filter(|(_, entry)| !entry.is_deleted).map(|(&key, entry)| (key, entry))
    }

    pub fn keys(&self) -> Vec<Key> {
        self.entries.keys().copied().collect()
    }

    /// Those of all open ports, deleted ones too.
    pub fn ids(&self) -> Vec<PortId> {
        self.ids.keys().copied().collect()
    }

    /// How many entries there are, deleted ones too.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The name of the port that this one is wired to. That port need not exist.
    pub fn peer_of(&self, name: &str) -> Option<&str> {
        self.wires.get(name).map(String::as_str)
    }

    /// Call it after any `peer=` has changed, come or gone.
    pub fn update_wires(&mut self) {
        self.wires = wires(self.named().map(|(_, entry)| &entry.wanted));
    }

    /// Adds an entry that is not open, under the key that an earlier daemon gave it or a new one.
    pub fn insert(&mut self, key: Option<Key>, entry: Entry) -> Key {
        let is_free = |key: &Key| *key != SWITCH_KEY && !self.entries.contains_key(key);
        let mut next_keys = (1..).map(|step| self.last_key.wrapping_add(step));
        let key = key.or_else(|| next_keys.find(is_free)).unwrap_or_default();
        self.last_key = key;
        self.names.extend((!entry.is_deleted).then(|| (entry.name().to_owned(), key)));
        self.entries.insert(key, entry);
        key
    }

    /// Frees an entry's name, and keeps the rest of it.
    pub fn mark_deleted(&mut self, key: Key) {
        if let Some(entry) = self.entries.get_mut(&key).filter(|entry| !entry.is_deleted) {
            entry.is_deleted = true;
            self.names.remove(entry.name());
        }
    }

    /// For an entry that is not open.
    pub fn remove(&mut self, key: Key) -> Option<Entry> {
        self.mark_deleted(key);
        self.entries.remove(&key)
    }

    /// The lowest of the first `limit` IDs that no port has.
    pub fn free_id(&self, limit: usize) -> Option<PortId> {
        let mut taken = self.ids.keys();
        PortId::all().take(limit).find(|id| taken.next() != Some(id))
    }

    pub fn set_open(&mut self, key: Key, id: PortId, port: Box<dyn Port>) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        let (up_since, side, carrier, route, review_at) = Default::default();
        entry.open = Some(OpenPort { id, port, up_since, side, carrier, route, review_at });
        self.ids.insert(id, key);
    }

    /// Frees an entry's ID.
    pub fn take_open(&mut self, key: Key) -> Option<OpenPort> {
        self.entries.get_mut(&key)?.open.take().inspect(|open| _ = self.ids.remove(&open.id))
    }
}
