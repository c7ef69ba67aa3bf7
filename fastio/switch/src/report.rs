// SPDX-License-Identifier: MIT
//! The answers to `status` and `macs`.

use std::collections::BTreeMap;

use pvio_control::{Link, Mac, MacEntry, Macs, Mode, PortCounters, PortStatus, Status};
use pvio_core::{Counters, PortId, Reason};

use crate::device::Condition;
use crate::server::AGEING_TICKS;
use crate::switch::Switch;

/// Once a life has `ended`, the frames that were still queued are lost.
pub fn add_life(totals: &mut PortCounters, life: &Counters, ended: bool) {
    totals.tx_frames += life.tx_frames;
    totals.tx_bytes += life.tx_bytes;
    totals.tx_syncs += life.tx_syncs;
    totals.tx_flooded += life.tx_flooded;
    totals.not_learned += life.not_learned;
    totals.address_conflicts += life.address_conflicts;
    totals.probes += life.probes;
    totals.rx_frames += life.rx_frames;
    totals.rx_bytes += life.rx_bytes;
    totals.rx_syncs += life.rx_syncs;
    totals.rx_queued = if ended { 0 } else { life.rx_queued };
    for why in Reason::ALL {
        let unread = if ended && why == Reason::Unread { life.rx_queued } else { 0 };
        *totals.drops.entry(why.name().to_owned()).or_default() += life.dropped(why) + unread;
    }
}

impl Switch {
    fn describe(&self, id: PortId, wires: &BTreeMap<&str, &str>) -> PortStatus {
        let port = &self.ports[&id];
        let tenancy = port.tenancy.as_ref();
        let mut counters = port.record.totals.clone();
        add_life(
            &mut counters,
            &tenancy.map(|tenancy| tenancy.life.counters()).unwrap_or_default(),
            false,
        );
        let peer = wires.get(port.name());
        let Condition { down, advice, queues, pid } = port.condition();
        let down = match peer.map(|peer| (peer, self.find(peer))) {
            Some((peer, Err(_))) if port.has_inherited_peer => Some(format!(
                "its peer {peer} does not exist any more; add it again, or another with peer={}",
                port.name()
            )),
            Some((peer, Err(_))) => Some(format!("its peer {peer} does not exist yet")),
            Some((peer, Ok(id))) if down.is_none() => {
                self.ports[&id].condition().down.map(|_| format!("its peer {peer} is down"))
            }
            _ => down,
        };
        let gate = self.gate_status(id);
        let gated = gate.as_ref().is_some_and(|gate| gate.open);
        // On a host with no gates, only a port that has asked for one needs a word.
        let expected = port.record.spec.gate.is_some() || self.gates.is_ok();
        let no_gate = gate
            .as_ref()
            .filter(|_| expected)
            .and_then(|gate| Some(format!("served, since {}", gate.why.as_ref()?)));
        let link = if down.is_some() { Link::Down } else { Link::Up };
        let state = down.or(no_gate).or_else(|| tenancy?.record.fallback.clone());
        let notes = [self.loop_note(id), state, advice, self.stray_tag_note(id)];
        PortStatus {
            name: port.name().to_owned(),
            id: id.index() as u16,
            kind: if port.record.monitor.is_some() {
                "dump".to_owned()
            } else {
                port.record.spec.kind.to_string()
            },
            link,
            mode: tenancy.map(|tenancy| if gated { Mode::Gated } else { tenancy.record.mode }),
            peer: peer.map(|&peer| peer.to_owned()),
            socket: port.record.socket.as_ref().map(|file| file.path.clone()).or_else(|| {
                (port.record.spec.listen == Some(false))
                    .then(|| self.socket_path(&port.record.spec))
            }),
            pid,
            queues,
            temporary: port.record.is_temporary(),
            rules: port.record.spec.tenant.to_string(),
            note: notes.into_iter().flatten().reduce(|all, note| format!("{all}. Also, {note}")),
            blocked_vlans: self.loops.blocked(id).map(|(domain, _)| domain.vlan()).collect(),
            gate,
            nic: tenancy.and_then(|tenancy| Some(tenancy.nic.as_ref()?.counters())),
            counters,
        }
    }

    pub fn port_status(&self, id: PortId) -> PortStatus {
        self.describe(id, &self.wires())
    }

    pub fn status(&self) -> Status {
        let wires = self.wires();
        Status {
            release: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            keeper_pid: self.store.as_ref().map(|store| store.pid),
            allow_direct: self.config.allow_direct,
            ports: self.named().map(|(id, _)| self.describe(id, &wires)).collect(),
        }
    }

    pub fn macs(&self) -> Macs {
        let entries = self.view.addresses().filter_map(|address| {
            let port = self.ports.get(&PortId::new(address.port.into())?)?.name().to_owned();
            let age_seconds = (self.config.ageing / AGEING_TICKS * address.age.into()).as_secs();
            let (vlan, apart) = (address.domain.vlan(), address.domain.is_apart());
            Some(MacEntry { mac: Mac(address.mac), vlan, apart, port, age_seconds })
        });
        let mut macs: Vec<MacEntry> = entries.collect();
        macs.sort_by(|a, b| (&a.port, a.vlan, a.mac).cmp(&(&b.port, b.vlan, b.mac)));
        Macs { macs }
    }
}
