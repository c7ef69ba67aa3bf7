// SPDX-License-Identifier: MIT
//! Keeping the body's routes, link states and carriers in line with the table.

use std::time::Instant;

use pvio_core::{PortId, Route};

use super::Registry;
use super::table::{Entry, Key, Table};
use crate::event_log::Topic;

fn route_of(entry: &Entry, table: &Table) -> Route {
    let gets_copies = entry.monitor.is_some() || entry.wanted.spec.is_mirror();
    if entry.is_deleted || gets_copies || entry.wanted.is_disabled {
        return Route::Wired(None);
    }
    table.peer_of(entry.name()).map_or(Route::Switched, |peer| {
        Route::Wired(
            table.by_name(peer).filter(|peer| !peer.wanted.is_disabled).and_then(Entry::id),
        )
    })
}

/// As on a veth, a wired port has a carrier only while its peer's own link is up.
fn has_carrier(entry: &Entry, table: &Table) -> bool {
    let is_up = |peer| table.by_name(peer).is_some_and(Entry::is_up);
    !entry.wanted.is_disabled && table.peer_of(entry.name()).is_none_or(is_up)
}

impl Registry {
    fn update_route(&mut self, id: PortId) {
        let Some(route) = self.table.by_id(id).map(|entry| route_of(entry, &self.table)) else {
            return;
        };
        let before = self.table.open_mut(id).and_then(|open| open.route.replace(route));
        if before != Some(route) {
            self.fabric.view.route(id, route);
        }
        if before == Some(Route::Switched) && route != Route::Switched {
            // It has left the learning switch, so nothing may be sent to it by address.
            self.fabric.view.flush_addresses(id);
        }
    }

    /// For an entry that has got or lost its ID: updates its own route, its peer's, and the monitors.
    pub(super) fn update_routes_around(&mut self, key: Key) {
        let Some(entry) = self.table.get(key) else { return };
        let peer = self.table.peer_of(entry.name()).and_then(|peer| self.table.by_name(peer));
        let ids = [entry.id(), peer.and_then(Entry::id)];
        ids.into_iter().flatten().for_each(|id| self.update_route(id));
        self.update_monitors();
        self.carriers_are_stale = true;
    }

    /// For when wires may have changed anywhere.
    pub(super) fn update_all_routes(&mut self) {
        self.table.update_wires();
        self.table.ids().into_iter().for_each(|id| self.update_route(id));
        self.update_monitors();
        self.carriers_are_stale = true;
    }

    /// Takes the addresses on the port's `allow=` list away from the ports that do not list them.
    pub(super) fn reserve_addresses(&self, id: PortId) {
        if self.table.by_id(id).is_some_and(|entry| !entry.wanted.spec.tenant.allow.is_empty()) {
            self.fabric.view.evict_reserved();
        }
    }

    /// Acts on a port's link if it has changed. Returns whether it is up.
    pub(super) fn update_link(&mut self, id: PortId) -> bool {
        let Some(link) = self.with_port(id, |port, context| port.link(context)) else {
            return false;
        };
        let is_attached = self.fabric.attachment(id).is_some();
        let Some(Entry { wanted, is_deleted, link_changes, open: Some(open), .. }) =
            self.table.by_id_mut(id)
        else {
            return false;
        };
        let is_up = link.down.is_none() && is_attached && !wanted.is_disabled && !*is_deleted;
        open.side = link.side;
        if is_up == open.up_since.is_some() {
            return is_up;
        }
        open.up_since = is_up.then(Instant::now);
        *link_changes += 1;
        // A temporary port's link lasts as long as the port, whose coming and going is logged.
        if !wanted.is_temporary() {
            let name = wanted.name();
            let line = match link.down {
                _ if is_up => format!("port {name} is up"),
                Some(why) => format!("port {name} is down: {why}"),
                None => format!("port {name} is down"),
            };
            self.log.write(name, Topic::Link, line);
        }
        self.fabric.view.set_link(id, is_up);
        self.carriers_are_stale = true;
        if is_up {
            self.reserve_addresses(id);
        } else {
            // Its hosts may turn up behind another port.
            self.fabric.view.flush_addresses(id);
            self.loops.clear_paths(id);
        }
        is_up
    }

    pub(super) fn update_carriers(&mut self) {
        if !std::mem::take(&mut self.carriers_are_stale) {
            return;
        }
        let changed = self.table.named().filter_map(|(_, entry)| {
            let (open, is_on) = (entry.open.as_ref()?, has_carrier(entry, &self.table));
            (open.carrier != Some(is_on)).then_some((open.id, is_on))
        });
        for (id, is_on) in Vec::from_iter(changed) {
            self.table.open_mut(id).map(|open| open.carrier.replace(is_on));
            self.with_port(id, |port, context| {
                context.attachment().inspect(|attachment| attachment.port.set_carrier(is_on));
                port.set_carrier(context, is_on);
            });
            self.collect_kernel_drops(id);
        }
    }
}
