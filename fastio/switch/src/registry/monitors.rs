// SPDX-License-Identifier: MIT
//! Keeping the body's monitors in line with the table's mirrors and dumps.

use pvio_core::abi::{APART, DUMPS, MONITORS};
use pvio_core::{Domain, Monitor};

use super::Registry;
use super::table::{Entry, Table};

/// A dump also shows the frames with its VLAN's tag that are kept out of that VLAN.
fn dump_of(entry: &Entry, table: &Table) -> Option<(usize, Monitor)> {
    let dump = entry.monitor.as_ref()?;
    let watched = dump.watch.as_deref().map(|name| table.by_name(name).and_then(Entry::id));
    let monitor = Monitor {
        port: entry.id()?,
        watched: watched.map(Vec::from_iter),
        domains: dump.vlan.map(|vlan| vec![Domain(vlan), Domain(APART + vlan)]),
        of_drops: dump.drops,
    };
    Some((dump.index % DUMPS, monitor))
}

fn mirror_of(entry: &Entry, table: &Table) -> Option<Monitor> {
    let spec = Some(&entry.wanted.spec).filter(|it| it.is_mirror() && !entry.wanted.is_disabled)?;
    let watched = spec.mirrored_ports().filter_map(|name| table.by_name(name)?.id());
    let vlans = spec.mirror_vlan.iter().flat_map(|&(first, last)| first..=last);
    let tenant = &spec.tenant;
    // Otherwise a port with no VLAN setting could pass for one of the mirror's own VLANs.
    let own = (1..APART).filter(|&vlan| tenant.has_vlan(vlan)).map(Domain);
    let own = (tenant.has_vlan_setting() && !tenant.has_all_vlans()).then(|| own.collect());
    Some(Monitor {
        port: entry.id()?,
        watched: (!spec.mirrors_all_ports()).then(|| watched.collect()),
        domains: (!spec.mirror_vlan.is_empty()).then(|| vlans.map(Domain).collect()).or(own),
        of_drops: false,
    })
}

/// A note for a mirror that names ports which do not exist.
pub fn waiting_note(entry: &Entry, table: &Table) -> Option<String> {
    let named = entry.wanted.spec.mirrored_ports();
    let missing = Vec::from_iter(named.filter(|name| table.by_name(name).is_none()));
    let verb = if missing.len() == 1 { "does" } else { "do" };
    (!missing.is_empty()).then(|| {
        format!("it waits to mirror {}, which {verb} not exist yet", missing.join(" and "))
    })
}

impl Registry {
    pub(super) fn update_monitors(&mut self) {
        let mut next = [const { None }; MONITORS];
        let entries = || self.table.named().map(|(_, entry)| entry);
        for (index, dump) in entries().filter_map(|entry| dump_of(entry, &self.table)) {
            next[index] = Some(dump);
        }
        // A mirror keeps its place, so that it misses no frame when another comes or goes.
        let old = self.monitors.take();
        let old_place = |mirror: &Monitor| {
            let is_same =
                |it: &Option<Monitor>| it.as_ref().is_some_and(|it| it.port == mirror.port);
            (DUMPS..MONITORS).find(|&index| old.as_ref().is_some_and(|old| is_same(&old[index])))
        };
        let mut mirrors = Vec::from_iter(entries().filter_map(|it| mirror_of(it, &self.table)));
        mirrors.sort_by_key(|mirror| old_place(mirror).is_none());
        for mirror in mirrors {
            let free = (DUMPS..MONITORS).find(|&index| next[index].is_none());
            if let Some(index) = old_place(&mirror).or(free) {
                next[index] = Some(mirror);
            }
        }
        for (index, monitor) in next.iter().enumerate() {
            if old.as_ref().is_none_or(|old| old[index] != *monitor) {
                self.fabric.view.monitor(index, monitor.as_ref());
            }
        }
        self.monitors = Some(next);
    }
}
