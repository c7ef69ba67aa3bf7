// SPDX-License-Identifier: MIT
//! What the keeper holds for the registry, and taking that over from an earlier daemon. A daemon
//! must be able to read what any earlier release left, so these records' fields may only be added to.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result, ensure};
use pvio_control::{Code, PortCounters, PortSpec};
use pvio_core::abi::{LAYOUT, SLAB_STOPPED};
use pvio_core::{PortId, Slab};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tracing::info;

use super::table::{Entry, Key, Monitor};
use super::wanted::{Origin, Wanted};
use super::{Registry, pods};
use crate::config::Config;
use crate::fabric::{AttachmentRecord, Fabric};
use crate::handover::{Connection, Item, Received, SWITCH_KEY, Store};
use crate::ports::{Event, OpenError, Opening, Resume};

#[derive(Serialize, Deserialize)]
struct SwitchRecord {
    layout: String,
    allow_direct: bool,
}

#[derive(Serialize, Deserialize)]
struct PortRecord {
    spec: PortSpec,
    origin: Origin,
    deleted: bool,
    monitor: Option<Monitor>,
    totals: PortCounters,
    #[serde(default)]
    disabled: bool,
    #[serde(default)]
    has_inherited_peer: bool,
    #[serde(default)]
    conflict: Option<String>,
    /// What [`Port::save`](crate::ports::Port::save) gave.
    #[serde(flatten)]
    state: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct PortItem {
    /// 0 for a port that is not open. Without this field, the item's key is the ID.
    id: Option<u32>,
    port: PortRecord,
    #[serde(rename = "life")]
    attachment: Option<AttachmentRecord>,
}

impl SwitchRecord {
    fn of(allow_direct: bool) -> Self {
        Self { layout: format!("{LAYOUT:016x}"), allow_direct }
    }

    /// Kept state is of no use in another layout, nor while programs that are no longer trusted
    /// have it mapped.
    fn suits(&self, config: &Config) -> bool {
        let ours = Self::of(config.fabric.allow_direct);
        self.layout == ours.layout && (ours.allow_direct || !self.allow_direct)
    }
}

/// Connects to the keeper that an earlier daemon left, if there is one, and gets all that it holds.
fn find_keeper(config: &Config) -> Result<(Option<Connection>, BTreeMap<Key, Received>)> {
    let no_answer = "cannot take over from the pvio-keeper process; if it is stopped, let it \
                     continue, or kill it to give up its ports";
    let mut keeper = match Connection::to(&config.dir.keeper(), config.keep) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock) =>
        {
            return Err(error).context(no_answer);
        }
        found => found.ok(),
    };
    let held = keeper.as_mut().map(Connection::fetch_all).transpose().context(no_answer)?;
    Ok((keeper, held.unwrap_or_default()))
}

impl Registry {
    fn item_for(&self, entry: &Entry) -> Item {
        let mut saved = entry.open.as_ref().map(|open| open.port.save()).unwrap_or_default();
        let attachment = entry.id().and_then(|id| self.fabric.attachment(id));
        saved.descriptors.extend(attachment.iter().flat_map(|attachment| attachment.descriptors()));
        let Wanted { spec, origin, is_disabled, has_inherited_peer, conflict, .. } =
            entry.wanted.clone();
        let item = PortItem {
            id: Some(entry.id().map_or(0, |id| id.index() as u32)),
            port: PortRecord {
                spec,
                origin,
                deleted: entry.is_deleted,
                monitor: entry.monitor.clone(),
                totals: entry.totals.clone(),
                disabled: is_disabled,
                has_inherited_peer,
                conflict,
                state: saved.state.as_object().cloned().unwrap_or_default(),
            },
            attachment: attachment.map(|attachment| attachment.record.clone()),
        };
        Item {
            label: (!entry.is_deleted).then(|| entry.name().to_owned()),
            record: serde_json::to_value(item).expect("a port's paths are UTF-8"),
            descriptors: saved.descriptors,
        }
    }

    /// Has the keeper hold that entry as it is now, or forget it if it has gone. Returns a ticket
    /// for [`Store::is_done`].
    pub(super) fn save(&self, key: Key) -> u64 {
        self.store.set(key, self.table.get(key).map(|entry| self.item_for(entry)))
    }

    /// Restores an entry and its attachment. Returns its ID and what its port saved, if it was open.
    fn restore_entry(
        &mut self,
        key: Key,
        mut kept: Received,
        has_same_state: bool,
    ) -> Result<Option<(PortId, Received)>> {
        let PortItem { id, port, attachment } = PortItem::deserialize(&kept.record)?;
        let id = PortId::new(id.unwrap_or(key) as usize);
        ensure!(
            id.is_none_or(|id| id.index() <= self.fabric.port_limit()),
            "they leave no IDs for several leaders; give --cpu one CPU"
        );
        let wanted = Wanted {
            is_disabled: port.disabled,
            has_inherited_peer: port.has_inherited_peer,
            conflict: port.conflict,
            ..Wanted::new(port.spec, port.origin)?
        };
        match id.zip(attachment) {
            Some((id, record)) if has_same_state || wanted.kind.resume == Resume::Always => {
                self.fabric.restore(id, record, &mut kept, has_same_state)?
            }
            // This has its program ask for a new slab.
            Some(_) if !port.deleted => {
                Slab::map(kept.take("slab")?.as_fd())?.header().state.store(SLAB_STOPPED, Release)
            }
            _ => {}
        }
        let has_client = id.is_some_and(|id| self.fabric.attachment(id).is_some());
        if !has_client && (port.deleted || wanted.is_temporary()) {
            return Ok(None);
        }
        let (totals, monitor, is_deleted) = (port.totals, port.monitor, port.deleted);
        self.table.insert(Some(key), Entry { totals, monitor, is_deleted, ..Entry::new(wanted) });
        kept.record = Value::Object(port.state);
        Ok(id.map(|id| (id, kept)))
    }

    /// Opens a port from what it saved. One that cannot be opened waits like any other.
    fn reopen(&mut self, key: Key, id: PortId, kept: Received, config: &Config) {
        let Some(Entry { wanted, is_deleted, .. }) = self.table.get(key) else { return };
        // A deleted port's socket must not come back.
        let over = pods::why_over(&wanted.spec, &config.dir);
        let is_temporary = wanted.is_temporary() || *is_deleted || over.is_some();
        let opening = Opening {
            spec: &wanted.spec,
            dir: &config.dir,
            is_temporary,
            may_wait: true,
            may_use_pid: false,
            leaders: self.fabric.leader_count(),
            kept,
        };
        // A program may still be in the body for a port that resumes, so that is closed in good order.
        let opened = match over.filter(|_| wanted.kind.resume == Resume::Never) {
            Some(why) => Err(OpenError::Impossible(Code::NotFound.because(why))),
            None => (wanted.kind.open)(opening),
        };
        match opened {
            Ok(port) => self.place(key, id, port),
            Err(error) => {
                if let Some((attachment, entry)) =
                    self.fabric.detach(id).zip(self.table.get_mut(key))
                {
                    entry.totals.add_ended(&attachment.port.counters());
                }
                self.set_waiting(key, error.into());
            }
        }
    }

    fn take_over(
        &mut self,
        held: BTreeMap<Key, Received>,
        has_same_state: bool,
        config: &Config,
    ) -> Result<()> {
        let mut were_open = Vec::new();
        for (key, kept) in held {
            were_open.extend(self.restore_entry(key, kept, has_same_state)?.map(|it| (key, it)));
        }
        // This opens the gates, after which no guest is still in the body.
        were_open.into_iter().for_each(|(key, (id, kept))| self.reopen(key, id, kept, config));
        self.fabric.recover();
        self.update_all_routes();
        let (resumed, anew): (Vec<_>, Vec<_>) = self.table.ids().into_iter().partition(|&id| {
            let resumes = |entry: &Entry| entry.wanted.kind.resume != Resume::Never;
            self.fabric.attachment(id).is_some() && self.table.by_id(id).is_some_and(resumes)
        });
        anew.iter().for_each(|&id| drop(self.end_attachment(id)));
        // KVM and a NIC must have the memory of all ports before any of them runs.
        let services = resumed.iter().map(|&id| self.start(id).map_err(|error| error.refusal()));
        let services: Vec<_> = services.collect::<Result<_, _>>()?;
        // Devices come first, or the frames that have waited on the others' rings would miss them.
        anew.into_iter().for_each(|id| self.dispatch(id, Event::Review));
        for (&id, service) in resumed.iter().zip(services) {
            self.activate(id, service).map_err(|error| error.refusal())?;
        }
        resumed.into_iter().for_each(|id| self.dispatch(id, Event::Review));
        self.fabric.wake_all_receivers();
        Ok(())
    }

    /// Starts the fabric, and takes over the ports that a keeper holds. Also returns whether there
    /// were any. If it fails, the keeper still has them.
    pub fn open(config: &Config) -> Result<(Self, bool)> {
        let (keeper, mut held) = find_keeper(config)?;
        let store = Store::new(held.keys().copied())?;
        let is_usable = |item: &Received| {
            SwitchRecord::deserialize(&item.record).is_ok_and(|it| it.suits(config))
        };
        let state = held.remove(&SWITCH_KEY).filter(is_usable).map(|mut item| item.take("state"));
        let (has_same_state, count) = (state.is_some(), held.len());
        let fabric = Fabric::start(&config.fabric, state.transpose()?)?;
        let mut registry = Self::new(fabric, store.clone(), config.ageing);
        registry
            .take_over(held, has_same_state, config)
            .context("cannot take over the ports of the last switch")?;
        if count > 0 {
            info!("took over {count} ports from the last switch");
        }
        registry.table.keys().into_iter().for_each(|key| _ = registry.save(key));
        let record = serde_json::to_value(SwitchRecord::of(config.fabric.allow_direct))?;
        let descriptors = vec![("state", registry.fabric.state.clone() as _)];
        store.set(SWITCH_KEY, Some(Item { label: None, record, descriptors }));
        store.start(
            keeper,
            (config.dir.clone(), config.keep),
            registry.fabric.inbox.bell.clone(),
        )?;
        Ok((registry, count > 0))
    }
}
