// SPDX-License-Identifier: MIT
//! What the registry tells the operator: the status, the address table, and notes about ports.

use std::os::fd::OwnedFd;
use std::time::Duration;

use pvio_control::{
    Flushed, InterfaceChange, LeaderStatus, Link, Mac, MacEntry, Macs, PortDetails, PortNote,
    PortStatus, Refusal, Status, Tenant,
};
use pvio_core::PortId;
use pvio_core::abi::TABLE_ENTRIES;
use tracing::{info, warn};

use super::Registry;
use super::events::AGEING_TICKS;
use super::table::{Entry, Table};
use crate::fabric::Attachment;
use crate::ports::LinkReport;

/// For an entry that is not open.
pub fn why_closed(entry: &Entry) -> &str {
    match (&entry.wanted.conflict, &entry.waiting.why[..]) {
        (Some(conflict), _) => conflict,
        (None, "") => "it is being opened",
        (None, why) => why,
    }
}

/// A note for a port that has sent the tag of a VLAN which other ports have and it lacks.
fn stray_tag_note(entry: &Entry, attachment: &Attachment, table: &Table) -> Option<String> {
    let port = Some(&attachment.port).filter(|_| !entry.wanted.spec.tenant.has_vlan_setting())?;
    let tags: Vec<u16> = port.tags_sent().collect();
    tags.first()?;
    let first_in = |(first, last): (u16, u16)| {
        tags.get(tags.partition_point(|&tag| tag < first)).filter(|&&tag| tag <= last.min(4094))
    };
    let vlan = table.named().find_map(|(_, other)| {
        let Tenant { vlan, trunk, .. } = &other.wanted.spec.tenant;
        vlan.iter().map(|&vlan| (vlan, vlan)).chain(trunk.iter().copied()).find_map(first_in)
    })?;
    Some(format!(
        "it has sent frames with the tag of VLAN {vlan}, which it is not in, so they reach only ports with no VLAN setting; if it is an uplink, give it trunk={vlan} or trunk=all"
    ))
}

impl Registry {
    /// Counts the frames that the kernel's or a NIC's queue has lost on their way from the port.
    pub(super) fn collect_kernel_drops(&mut self, id: PortId) {
        let drops = self.with_port(id, |port, context| port.take_kernel_drops(context));
        for (why, frames) in drops.into_iter().flatten().filter(|&(_, frames)| frames > 0) {
            if let Some(Entry { totals, last_drops, .. }) = self.table.by_id_mut(id) {
                totals.tx_frames += frames;
                totals.add_drops(why, frames);
                last_drops.stamp(why);
            }
            self.table.key_of(id).map(|key| self.save(key));
        }
    }

    /// A port's link, without regard to its peer's.
    fn own_link(&self, entry: &Entry) -> LinkReport {
        let closed =
            || LinkReport { down: Some(why_closed(entry).to_owned()), ..LinkReport::default() };
        let link = self.port_of(entry).map_or_else(closed, |(port, context)| port.link(context));
        let disabled =
            || format!("it has been taken down; `pvio port up {}` brings it back", entry.name());
        LinkReport { down: entry.wanted.is_disabled.then(disabled).or(link.down), ..link }
    }

    /// As `own_link`, but a wired port is down while its peer is.
    fn link(&self, entry: &Entry) -> LinkReport {
        let link = self.own_link(entry);
        let is_usable = entry.open.is_some() && !entry.wanted.is_disabled;
        let Some(name) = self.table.peer_of(entry.name()).filter(|_| is_usable) else {
            return link;
        };
        let down = match self.table.by_name(name) {
            None if entry.wanted.has_inherited_peer => Some(format!(
                "its peer {name} does not exist any more; add it again, or another with peer={}",
                entry.name()
            )),
            None => Some(format!("its peer {name} does not exist yet")),
            Some(_) if link.down.is_some() => link.down,
            Some(peer) => self.own_link(peer).down.map(|_| format!("its peer {name} is down")),
        };
        LinkReport { down, ..link }
    }

    fn describe(&self, entry: &Entry) -> PortStatus {
        let (spec, id) = (&entry.wanted.spec, entry.id());
        let attachment = id.and_then(|id| self.fabric.attachment(id));
        let mut counters = entry.totals.clone();
        counters.add(&attachment.map(|it| it.port.counters()).unwrap_or_default());
        let mut last_drops = entry.last_drops.clone();
        attachment.inspect(|attachment| last_drops.add(&attachment.port));
        let LinkReport { down, advice, .. } = self.link(entry);
        let blocked = id.into_iter().flat_map(|id| self.loops.blocked(id));
        let listener = self.port_of(entry).and_then(|(port, _)| port.listener());
        let mut status = PortStatus {
            name: spec.name.clone(),
            id: id.map_or(0, |id| id.index() as u16),
            kind: if entry.monitor.is_some() { "dump".to_owned() } else { spec.kind.clone() },
            description: spec.description.clone().filter(|text| !text.is_empty()),
            link: if down.is_some() { Link::Down } else { Link::Up },
            mode: attachment.map(|attachment| attachment.record.mode),
            peer: self.table.peer_of(&spec.name).map(str::to_owned),
            socket: listener.map(|listener| listener.path()),
            pid: attachment.and_then(|attachment| attachment.record.pid),
            queues: attachment.is_some().into(),
            leader: attachment.and_then(|attachment| self.fabric.leader_of(attachment)),
            temporary: entry.wanted.is_temporary(),
            origin: entry.wanted.origin.name().to_owned(),
            pod: spec.pod.clone(),
            disabled: entry.wanted.is_disabled,
            options: spec.options_text(),
            rules: spec.rules_text(),
            note: down.or_else(|| attachment?.record.fallback.clone()),
            blocked_vlans: blocked.map(|(domain, _)| domain.vlan()).collect(),
            link_changes: entry.link_changes,
            last_drops: last_drops.describe(),
            counters,
            ..PortStatus::default()
        };
        self.port_of(entry).inspect(|(port, context)| port.describe(*context, &mut status));
        let notes = [
            id.and_then(|id| self.loops.note((id, spec), |id| Some(self.table.by_id(id)?.name()))),
            listener.and_then(|listener| listener.problem()),
            status.note.take(),
            advice,
            super::monitors::waiting_note(entry, &self.table),
            entry.held_back.clone(),
            (entry.wanted.is_disabled && id.is_none()).then(|| why_closed(entry).to_owned()),
            attachment.and_then(|attachment| stray_tag_note(entry, attachment, &self.table)),
        ];
        let note = notes.into_iter().flatten().reduce(|all, note| format!("{all}. Also, {note}"));
        PortStatus { note, ..status }
    }

    pub fn port_details(&mut self, name: &str) -> Result<PortDetails, Refusal> {
        let key = self.table.find(name)?;
        self.table.get(key).and_then(Entry::id).inspect(|&id| self.collect_kernel_drops(id));
        let entry = self.table.get(key).ok_or_else(|| super::wanted::no_such_port(name))?;
        Ok(PortDetails { status: self.describe(entry), spec: entry.wanted.spec.clone() })
    }

    pub fn status(&mut self) -> Status {
        self.table.ids().into_iter().for_each(|id| self.collect_kernel_drops(id));
        self.status_with(self.table.named().map(|(_, entry)| self.describe(entry)).collect())
    }

    /// The status with only those of the named ports that exist.
    pub fn status_of(&mut self, names: &[String]) -> Status {
        let ports = names.iter().filter_map(|name| Some(self.port_details(name).ok()?.status));
        let ports = ports.collect();
        self.status_with(ports)
    }

    fn status_with(&self, ports: Vec<PortStatus>) -> Status {
        let keeper = self.store.health();
        let leader = |busy: Duration| LeaderStatus { busy_seconds: busy.as_secs_f64() };
        Status {
            release: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            keeper_pid: keeper.pid,
            keepers_lost: keeper.times_lost,
            keeper_error: keeper.error,
            log_lines_lost: crate::log::lines_lost(),
            allow_direct: self.fabric.allow_direct,
            port_limit: self.fabric.port_limit(),
            addresses: self.fabric.view.addresses().count(),
            address_limit: TABLE_ENTRIES as usize,
            leaders: self.fabric.leaders_busy_times().map(leader).collect(),
            ports,
        }
    }

    pub fn macs(&self, name: Option<&str>, vlan: Option<u16>) -> Result<Macs, Refusal> {
        let key = name.map(|name| self.table.find(name)).transpose()?;
        let only = key.map(|key| self.table.get(key).and_then(Entry::id));
        let wanted = self.fabric.view.addresses().filter(|address| {
            only.is_none_or(|id| id == PortId::new(address.port.into()))
                && vlan.is_none_or(|vlan| vlan == address.domain.vlan())
        });
        let entries = wanted.filter_map(|address| {
            let port = self.table.by_id(PortId::new(address.port.into())?)?.name().to_owned();
            let age_seconds = (self.ageing / AGEING_TICKS * address.age.into()).as_secs();
            let (vlan, apart) = (address.domain.vlan(), address.domain.is_apart());
            Some(MacEntry { mac: Mac(address.mac), vlan, apart, port, age_seconds })
        });
        let mut macs: Vec<MacEntry> = entries.collect();
        macs.sort_by(|a, b| (&a.port, a.vlan, a.mac).cmp(&(&b.port, b.vlan, b.mac)));
        Ok(Macs { macs })
    }

    /// Removes the addresses that were learned on one port, or on all.
    pub fn flush_macs(&self, name: Option<&str>) -> Result<Flushed, Refusal> {
        let view = &self.fabric.view;
        let Some(name) = name else {
            let flushed = view.addresses().count();
            // After a tick every entry is older than 0, so this takes one sweep, not one for each port.
            view.tick(0);
            info!("all addresses are flushed by request");
            return Ok(Flushed { flushed });
        };
        let Some(id) = self.table.get(self.table.find(name)?).and_then(Entry::id) else {
            return Ok(Flushed { flushed: 0 });
        };
        let flushed =
            view.addresses().filter(|entry| usize::from(entry.port) == id.index()).count();
        view.flush_addresses(id);
        info!("the addresses of port {name} are flushed by request");
        Ok(Flushed { flushed })
    }

    /// What must still be done to a port's interface from inside its namespace, with that namespace.
    pub fn unfinished_change(
        &mut self,
        name: &str,
    ) -> Result<Option<(InterfaceChange, OwnedFd)>, Refusal> {
        let id = self.table.get(self.table.find(name)?).and_then(Entry::id);
        // The interface may have been moved or changed, and the event may be still to come.
        id.inspect(|&id| self.dispatch(id, crate::ports::Event::Review));
        Ok(id.and_then(|id| self.with_port(id, |port, _| port.unfinished_change())?))
    }

    /// The ports that are not open, each with the reason.
    pub(super) fn waiting_notes(&self) -> Vec<PortNote> {
        let closed = self.table.named().filter(|(_, entry)| entry.open.is_none());
        let note = |entry: &Entry| PortNote {
            port: entry.name().to_owned(),
            note: why_closed(entry).to_owned(),
        };
        closed.map(|(_, entry)| note(entry)).collect()
    }

    /// The ports that have an [unfinished change](Self::unfinished_change), each with what to run.
    pub(super) fn unfinished_notes(&self) -> Vec<PortNote> {
        let notes = self.table.named().filter_map(|(_, entry)| {
            let (port, context) = self.port_of(entry)?;
            port.unfinished_change()?;
            Some(PortNote { port: entry.name().to_owned(), note: port.link(context).advice? })
        });
        notes.collect()
    }

    /// Names the ports that an operator may have expected to be in every VLAN.
    pub(super) fn log_ports_outside_vlans(&self) {
        let wanted = self.table.named().map(|(_, entry)| &entry.wanted);
        let (inside, outside): (Vec<_>, Vec<_>) = wanted
            .filter(|port| !port.is_temporary() && self.table.peer_of(port.name()).is_none())
            .filter(|port| !port.spec.is_mirror())
            .partition(|port| port.spec.tenant.has_vlan_setting());
        if !inside.is_empty() && !outside.is_empty() {
            let names: Vec<_> = outside.into_iter().map(|port| port.name()).collect();
            warn!(
                "these ports have no VLAN setting, so they are in no tenant's VLAN: {}; give an uplink trunk=LIST or trunk=all",
                names.join(", ")
            );
        }
    }
}
