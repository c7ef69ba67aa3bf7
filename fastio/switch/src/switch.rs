// SPDX-License-Identifier: MIT
//! The set of ports: adding, wiring and deleting them.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use pvio_control::{Code, Kind, Lineup, Mode, PciAddress, PortSpec, Refusal};
use pvio_core::abi::{MONITORS, SLAB_DELETED, SLAB_STOPPED};
use pvio_core::{GateHost, PortId, Route, View};
use tracing::info;

use crate::configure::check_kind;
use crate::leaders::{Leaders, port_limit};
use crate::loops::Loops;
use crate::netlink::LinkEvents;
use crate::poller::{Poller, Watch};
use crate::port::Port;
use crate::server::Token;
use crate::store::Store;
use crate::tenants::Clock;
use crate::tun::Tun;
use crate::{Config, doorbell, hostile, listener};

/// Closing a TAP interface mostly waits, so many are closed side by side.
const CLOSING_THREADS: usize = 64;

pub struct Switch {
    /// First, so that they have stopped before any life is unmapped.
    pub leaders: Leaders,
    pub config: Config,
    pub view: Arc<View>,
    pub state: OwnedFd,
    pub ports: BTreeMap<PortId, Port>,
    pub poller: Poller,
    pub store: Option<Store>,
    pub last_generation: u32,
    /// Ports whose sockets have closed since the last event.
    pub closed: Vec<PortId>,
    /// While some port has a rate limit.
    pub clock: Option<Clock>,
    /// Added ports that could not be made at the start.
    pub dormant: Vec<PortSpec>,
    /// The port that has the NIC, while it has.
    pub nic: Option<PortId>,
    /// KVM's side, or why there is none.
    pub gates: Result<Arc<GateHost>, String>,
    pub loops: Loops,
    pub link_events: LinkEvents,
    pub _link_watch: Watch,
    /// A link or a wire has changed since the ports' carriers were set.
    pub carriers_are_stale: Cell<bool>,
    /// While a configuration is being applied: the name and the peer of each port that has one.
    pub planned_wires: Vec<(String, String)>,
}

/// For what the kernel refuses while a port is set up.
pub fn system_refusal(error: impl Into<io::Error>) -> Refusal {
    let error = error.into();
    if error.raw_os_error() == Some(nix::libc::EMFILE) {
        return Code::Limit.because(
            "the switch has run out of descriptors; raise its limit on open files (ulimit -Hn)",
        );
    }
    Code::Failed.because(format!("the switch cannot set up the port: {error}"))
}

impl Switch {
    /// The ports that users can see.
    pub fn named(&self) -> impl Iterator<Item = (PortId, &Port)> {
        self.ports.iter().filter(|(_, port)| !port.record.deleted).map(|(&id, port)| (id, port))
    }

    pub fn find(&self, name: &str) -> Result<PortId, Refusal> {
        let name = PciAddress::as_name(name);
        let found = self.named().find(|(_, port)| port.name() == name).map(|(id, _)| id);
        found.ok_or_else(|| {
            Code::NotFound
                .because(format!("there is no port {name:?}; `pvio status` lists the ports"))
        })
    }

    pub fn port(&mut self, id: PortId) -> &mut Port {
        self.ports.get_mut(&id).expect("IDs come from the map")
    }

    /// Each wired port's name, and its peer's. One side's `peer=` wires both.
    pub fn wires(&self) -> BTreeMap<&str, &str> {
        fn wire(spec: &PortSpec) -> Option<(&str, &str)> {
            Some((&spec.name, spec.peer.as_deref()?))
        }
        // A port must not be in the learning switch while the peer that names it is still to come.
        let planned = self.planned_wires.iter().map(|(port, peer)| (&port[..], &peer[..]));
        let coming: Vec<_> = self.dormant.iter().filter_map(wire).chain(planned).collect();
        let names: BTreeSet<&str> = match coming[..] {
            [] => BTreeSet::new(),
            _ => self.named().map(|(_, port)| port.name()).collect(),
        };
        let missing = coming.into_iter().filter(|(port, _)| !names.contains(port));
        let declared = missing.chain(self.named().filter_map(|(_, port)| wire(&port.record.spec)));
        declared.flat_map(|(port, peer)| [(port, peer), (peer, port)]).collect()
    }

    /// Brings the body's routes and monitors into line with the ports.
    pub fn rewire(&self) {
        self.carriers_are_stale.set(true);
        let wires = self.wires();
        let ids: BTreeMap<&str, PortId> =
            self.named().map(|(id, port)| (port.name(), id)).collect();
        let mut monitors = [(None, None); MONITORS];
        for (&id, port) in &self.ports {
            let mut route = wires
                .get(port.name())
                .map_or(Route::Switched, |peer| Route::Wired(ids.get(peer).copied()));
            if port.record.deleted || port.record.monitor.is_some() {
                route = Route::Wired(None);
            }
            if let Some(monitor) = &port.record.monitor {
                let watched = monitor.watch.as_deref().and_then(|name| ids.get(name).copied());
                monitors[monitor.index % MONITORS] = (Some(id), watched);
            }
            self.view.route(id, route);
        }
        for (index, (monitor, watched)) in monitors.into_iter().enumerate() {
            self.view.monitor(index, monitor, watched);
        }
    }

    fn check_new(&self, port: &Port) -> Result<(), Refusal> {
        let spec @ PortSpec { name, .. } = &port.record.spec;
        spec.check().map_err(|why| Code::Invalid.because(why))?;
        if self.find(name).is_ok() {
            let message = format!(
                "the name {name} is taken; choose another, or free it with `pvio port del {name}`"
            );
            return Err(Code::Taken.because(message));
        }
        if !port.record.is_temporary() {
            check_kind(spec, &self.config.kinds)?;
        }
        let mut lineup = Lineup::default();
        self.named().map(|it| &it.1.record.spec).chain([spec]).try_for_each(|it| lineup.add(it))
    }

    pub fn free_id(&self) -> Result<PortId, Refusal> {
        let leaders = self.leaders.own_ids();
        let free = PortId::all().find(|id| !self.ports.contains_key(id) && !leaders.contains(id));
        free.ok_or_else(|| {
            Code::Limit.because(format!(
                "the switch has {} ports, which is its limit; delete one first",
                port_limit(&self.config)
            ))
        })
    }

    pub fn socket_path(&self, spec: &PortSpec) -> PathBuf {
        spec.path.clone().unwrap_or_else(|| self.config.dir.port(&spec.name))
    }

    /// Gives a port its own socket.
    pub fn listen(&self, id: PortId, port: &mut Port) -> Result<(), Refusal> {
        let spec = &port.record.spec;
        let path = self.socket_path(spec);
        let has_it = |other: &&Port| other.record.socket.as_ref().is_some_and(|it| it.path == path);
        if let Some(other) = self.ports.values().find(has_it).map(Port::name) {
            let message =
                format!("the socket {path:?} is in use by port {other}; choose another path");
            return Err(Code::Taken.because(message));
        }
        let (fd, file) =
            listener::create(&path, spec.owner.unwrap_or_default(), spec.mode.unwrap_or_default())?;
        let fd = Arc::new(fd);
        let watch = (spec.kind != Kind::VhostUser).then(|| {
            hostile::refuse_descriptors(&fd);
            self.poller.watch(&fd, Token::Listener(Some(id)).into()).inspect_err(|_| file.remove())
        });
        port.listener = Some((fd, watch.transpose().map_err(system_refusal)?));
        port.record.socket = Some(file);
        Ok(())
    }

    pub fn add(&mut self, port: Port) -> Result<PortId, Refusal> {
        self.check_new(&port)?;
        self.make(port)
    }

    /// For a port that is known to fit the others.
    pub fn make(&mut self, mut port: Port) -> Result<PortId, Refusal> {
        let id = self.free_id()?;
        self.wind_clock(&port.record.spec.tenant).map_err(system_refusal)?;
        self.view.reset_rate_limit(id);
        let PortSpec { kind, name, peer, .. } = port.record.spec.clone();
        match kind {
            Kind::App if port.record.is_temporary() => {}
            Kind::VhostUser if port.record.spec.listen == Some(false) => {}
            Kind::App | Kind::Vm | Kind::VhostUser => self.listen(id, &mut port)?,
            Kind::Xdp | Kind::Nic => {}
            Kind::Tap => {
                let (tun, offloads) = Tun::create(&port.record.spec)?;
                (port.tun, port.record.tap_offloads) = (Some(tun), offloads);
            }
        }
        self.ports.insert(id, port);
        if matches!(kind, Kind::Vm | Kind::VhostUser) {
            doorbell::prepare();
            self.open_gates();
        }
        self.rewire();
        if let Some(peer) = peer.and_then(|peer| self.find(&peer).ok()) {
            // It has left the learning switch, so nothing may be sent to it by address.
            self.view.flush_addresses(peer);
        }
        match kind {
            Kind::App | Kind::Vm => self.keep(id),
            _ => self.start_life(id).inspect_err(|why| {
                info!("port {name} cannot start: {why}");
                self.delete(id)
            })?,
        }
        info!("port {name} added");
        Ok(id)
    }

    pub fn delete(&mut self, id: PortId) {
        let name = self.port(id).name().to_owned();
        let watches_it = |port: &Port| {
            port.record
                .monitor
                .as_ref()
                .is_some_and(|monitor| monitor.watch.as_ref() == Some(&name))
        };
        let monitors: Vec<PortId> =
            self.named().filter(|(_, port)| watches_it(port)).map(|(id, _)| id).collect();
        monitors.into_iter().for_each(|monitor| self.delete(monitor));

        self.closed.push(id);
        let port = self.port(id);
        port.close_socket();
        if let Some(tenancy) = &port.tenancy {
            tenancy.announce(SLAB_DELETED);
        }
        if let Some(tenancy) =
            port.tenancy.as_ref().filter(|tenancy| tenancy.record.mode == Mode::Direct)
        {
            // It may be stopped inside the body, so nobody else may have its ID yet.
            tenancy.bell.ring();
            port.record.deleted = true;
            self.view.publish(id, 0);
            self.rewire();
            self.view.flush_addresses(id);
            self.keep(id);
        } else {
            self.end_life(id);
            self.remove(id);
        }
        info!("port {name} deleted");
    }

    /// Frees the ID of a port that has no life.
    pub fn remove(&mut self, id: PortId) {
        let port = self.ports.remove(&id);
        self.rewire();
        // The keeper lets go first, so that a TAP interface has gone when this returns.
        self.keep(id);
        drop(port);
    }

    /// A clean stop: the ports end with the daemon.
    pub fn shut_down(mut self) {
        self.leaders.stop();
        self.gates = Err(String::new());
        if let Some(store) = self.store.take() {
            store.stop(&self.config);
        }
        let mut tuns = Vec::new();
        for mut port in std::mem::take(&mut self.ports).into_values() {
            port.close_socket();
            if let Some(mut tenancy) = port.tenancy.filter(|_| !port.record.deleted) {
                tenancy.announce(SLAB_STOPPED);
                tenancy.dismiss_client();
            }
            tuns.extend(port.tun);
        }
        let each = tuns.len().div_ceil(CLOSING_THREADS);
        std::thread::scope(|scope| {
            while !tuns.is_empty() {
                let some = tuns.split_off(tuns.len().saturating_sub(each));
                scope.spawn(move || drop(some));
            }
        });
    }
}
