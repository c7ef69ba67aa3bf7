// SPDX-License-Identifier: MIT
//! The lives of a port: who may start one, starting it, and clearing up after it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use pvio_control::{
    Attach, Attached, Code, Kind, Mode, PEERS_MAX, Peers, PortSpec, Refusal, Request,
};
use pvio_core::abi::{LAYOUT, MONITORS, OFFLOAD_ALL};
use pvio_core::{Claim, Life, LifeMemory, PortId};
use tracing::{info, warn};

use crate::app::{AppEnd, Signals};
use crate::connection::{Closed, Connection};
use crate::device::{Device, Wiring};
use crate::fault::Fault;
use crate::member::End;
use crate::nic::NicEnd;
use crate::poller::Bell;
use crate::port::{ATTACH_EVERY, LifeRecord, Monitor, Origin, Port, Tenancy};
use crate::report::add_life;
use crate::switch::{Switch, system_refusal};
use crate::tap::TapEnd;
use crate::vhost::{Meeting, Vhost};
use crate::vm::VmEnd;
use crate::xdp::Xdp;

/// A life that is ready for its client.
pub struct Offer {
    id: PortId,
    tenancy: Tenancy,
    /// The client's end.
    alarm: Option<OwnedFd>,
}

impl Tenancy {
    /// What a direct client needs of each port.
    fn trusted_fds(&self) -> [BorrowedFd<'_>; 3] {
        [self.memory.slab.as_fd(), self.memory.state.as_fd(), self.bell.0.as_fd()]
    }
}

impl Switch {
    pub fn new_tenancy(&mut self, id: PortId, mode: Mode, offloads: u32) -> io::Result<Tenancy> {
        self.last_generation = self.last_generation.wrapping_add(1).max(1);
        let generation = self.last_generation;
        let memory = LifeMemory::create()?;
        // SAFETY: once it is published, it is dropped only by end_life(), which waits for the
        // leader, or after the leader has stopped.
        let life = unsafe { Life::map(&self.view, id, generation, &memory) }?;
        life.init(generation, offloads);
        let record = LifeRecord { generation, mode, pid: None, fallback: None };
        Ok(self.tenancy_of(record, life, memory, Bell::new()?))
    }

    pub fn tenancy_of(
        &self,
        record: LifeRecord,
        life: Arc<Life>,
        memory: LifeMemory,
        bell: Bell,
    ) -> Tenancy {
        let fault = Arc::new(Fault::new(self.leaders.trouble.clone()));
        let (signals, client, device, nic) = (None, None, None, None);
        Tenancy { record, life, memory, bell, signals, client, device, nic, fault }
    }

    /// Hands a port's life to the leader, and lets others send to it.
    pub fn bring_up(&mut self, id: PortId) -> io::Result<()> {
        let (gate, port) = (self.show_to_gates(id)?, &self.ports[&id]);
        let Some(tenancy) = &port.tenancy else { return Ok(()) };
        let end = match (&port.tun, &tenancy.signals) {
            (Some(tun), _) => End::Tap(Box::new(
                TapEnd::new(tun.clone(), &tenancy.life).map_err(io::Error::other)?,
            )),
            (None, Some(signals)) if signals.for_vm => {
                End::Vm(VmEnd::new(port, signals.clone(), tenancy.fault.clone(), gate))
            }
            (None, Some(signals)) => End::App(AppEnd::new(signals.clone())),
            (None, None) => match &tenancy.nic {
                Some(nic) => End::Nic(NicEnd::new(nic.clone(), &self.leaders.pollers)?),
                None => End::Elsewhere,
            },
        };
        self.enforce(id);
        self.pin_for_nic(id);
        match &tenancy.device {
            Some(device) => self.leaders.join_device(tenancy, device)?,
            None => self.leaders.join(tenancy, end)?,
        }
        if !port.record.deleted {
            self.view.publish(id, tenancy.record.generation);
        }
        Ok(())
    }

    fn open_device(&self, id: PortId, bell: Bell) -> Result<Option<Arc<dyn Device>>, Refusal> {
        let (port, pollers) = (&self.ports[&id], self.leaders.pollers.clone());
        let (spec, wiring) = (
            &port.record.spec,
            Wiring { id, pollers, bell, trouble: self.leaders.trouble.clone() },
        );
        Ok(match port.kind() {
            Kind::VhostUser => {
                let meeting = match &port.listener {
                    Some((listener, _)) => Meeting::Listen(listener.clone()),
                    None => Meeting::Connect(self.socket_path(spec)),
                };
                Some(
                    Vhost::start(meeting, spec.offload != Some(false), wiring)
                        .map_err(system_refusal)?,
                )
            }
            Kind::Xdp => Some(Arc::new(Xdp::open(&spec.name, &wiring, &self.poller)?)),
            _ => None,
        })
    }

    /// For a port whose slab has no client, and so has one life for as long as it exists.
    pub fn start_life(&mut self, id: PortId) -> Result<(), Refusal> {
        let offloads = self.port(id).record.tap_offloads;
        let mut tenancy = self.new_tenancy(id, Mode::Served, offloads).map_err(system_refusal)?;
        tenancy.device = self.open_device(id, tenancy.bell.clone())?;
        tenancy.nic = self.open_nic(id, &tenancy)?;
        self.port(id).tenancy = Some(tenancy);
        self.keep(id);
        self.bring_up(id).map_err(system_refusal)
    }

    fn check_direct(&self, socket: Option<PortId>) -> Result<(), Refusal> {
        if !self.config.allow_direct {
            return Err(Code::Denied.because("this switch does not allow direct mode; start it with --allow-direct, or use served mode"));
        }
        // Being root proves nothing here: a container's root has the port's socket too.
        if socket.is_some_and(|id| self.ports[&id].record.spec.direct != Some(true)) {
            let message = "direct mode opens the whole switch, so it needs the control socket or a port with direct=on; use served mode";
            return Err(Code::Denied.because(message));
        }
        Ok(())
    }

    fn add_temporary(&mut self, name: &str, monitor: Option<Monitor>) -> Result<PortId, Refusal> {
        let mut port = Port::new(PortSpec::new(Kind::App, name), Origin::Client);
        port.record.monitor = monitor;
        self.add(port)
    }

    /// A killed client's connection may have closed without our having seen it yet.
    pub fn notice_departure(&mut self, id: PortId) {
        if self.port(id).client().is_some_and(|client| client.has_hung_up()) {
            self.detach(id);
        }
    }

    fn vacant_port(&mut self, socket: Option<PortId>, attach: &Attach) -> Result<PortId, Refusal> {
        let name = match (socket, &attach.name) {
            (Some(id), _) => self.port(id).name().to_owned(),
            (None, Some(name)) => name.clone(),
            (None, None) => {
                return Err(Code::Invalid.because("attach needs a name on the control socket"));
            }
        };
        if let Ok(id) = self.find(&name) {
            self.notice_departure(id);
        }
        let id = match self.find(&name) {
            Err(_) if attach.create => self.add_temporary(&name, None)?,
            found => found?,
        };
        let port = self.port(id);
        if port.record.spec.kind != Kind::App {
            return Err(Code::Taken.because(format!(
                "{name} is a {} port; programs attach to app ports",
                port.record.spec.kind
            )));
        }
        if let Some(tenancy) = &port.tenancy {
            let who = tenancy
                .record
                .pid
                .map_or("another program".to_owned(), |pid| format!("process {pid}"));
            return Err(Code::Taken.because(format!(
                "port {name} is in use by {who}; stop that, or choose another name"
            )));
        }
        Ok(id)
    }

    fn monitor_port(&mut self, watch: Option<String>) -> Result<PortId, Refusal> {
        watch.as_deref().map(|name| self.find(name)).transpose()?;
        let used = |index| {
            self.named().any(|(_, port)| {
                port.record.monitor.as_ref().is_some_and(|monitor| monitor.index == index)
            })
        };
        let Some(index) = (0..MONITORS).find(|&index| !used(index)) else {
            return Err(Code::Limit.because(format!(
                "{MONITORS} dumps are running, which is the limit; stop one first"
            )));
        };
        let name = (index..)
            .map(|n| format!("dump.{n}"))
            .find(|name| self.find(name).is_err())
            .unwrap_or_default();
        self.add_temporary(&name, Some(Monitor { index, watch }))
    }

    fn make_offer(&mut self, id: PortId, mode: Mode, offloads: u32) -> io::Result<Offer> {
        let mut tenancy = self.new_tenancy(id, mode, offloads)?;
        let alarm;
        (tenancy.signals, alarm) = (mode == Mode::Served).then(Signals::new).transpose()?.unzip();
        Ok(Offer { id, tenancy, alarm })
    }

    fn offer(&mut self, id: PortId, mode: Mode, offloads: u32) -> Result<Offer, Refusal> {
        self.make_offer(id, mode, offloads).map_err(|error| {
            self.detach(id);
            system_refusal(error)
        })
    }

    /// `socket` is the port whose own socket the request came on, if not the control socket.
    pub fn offer_attach(
        &mut self,
        socket: Option<PortId>,
        attach: &Attach,
    ) -> Result<Offer, Refusal> {
        let mut fallback = None;
        if attach.mode == Mode::Gated {
            return Err(
                Code::Invalid.because("only a guest can be gated; ask for served or direct")
            );
        }
        if attach.mode == Mode::Direct {
            self.check_direct(socket)?;
            if attach.layout != Some(format!("{LAYOUT:016x}")) {
                fallback = Some("served, since the program's libpvio was built for another release of the switch".to_owned());
            }
        }
        let id = self.vacant_port(socket, attach)?;
        if attach.mode == Mode::Direct && !self.port(id).record.spec.tenant.is_free() {
            return Err(Code::Denied.because(
                "this port has rules, which cannot hold in direct mode; use served mode",
            ));
        }
        if socket.is_some() && !self.port(id).may_attach() {
            let every = ATTACH_EVERY.as_millis();
            return Err(Code::Limit.because(format!(
                "this port is being opened too often; wait {every} ms between tries"
            )));
        }
        let mut offer = self.offer(
            id,
            if fallback.is_some() { Mode::Served } else { attach.mode },
            attach.offloads,
        )?;
        offer.tenancy.record.fallback = fallback;
        Ok(offer)
    }

    pub fn offer_monitor(&mut self, watch: Option<String>) -> Result<Offer, Refusal> {
        let id = self.monitor_port(watch)?;
        self.offer(id, Mode::Served, OFFLOAD_ALL)
    }

    /// Makes the port the client's, until its connection closes.
    pub fn accept(&mut self, offer: Offer, client: Connection) {
        let Offer { id, mut tenancy, alarm } = offer;
        tenancy.record.pid = client.pid();
        tenancy.set_client(client);
        let LifeRecord { generation, mode, fallback, .. } = tenancy.record.clone();
        let name = self.port(id).name().to_owned();
        info!("port {name} is up, {mode}");
        self.port(id).tenancy = Some(tenancy);
        self.keep(id);
        let attached = Attached { name, id: id.index() as u16, mode, fallback, generation };
        let result = self.bring_up(id).map(|()| attached).map_err(system_refusal);
        let failed = result.is_err();
        let replied = self.with_client(id, |switch, tenancy, client| {
            let fds = match tenancy.signals.as_ref().zip(alarm.as_ref()) {
                _ if failed => Vec::new(),
                Some((signals, alarm)) => {
                    vec![tenancy.memory.slab.as_fd(), signals.doorbell.as_fd(), alarm.as_fd()]
                }
                None => [&tenancy.trusted_fds()[..], &[switch.state.as_fd()]].concat(),
            };
            client.reply(result, &fds)
        });
        if failed || replied.is_err() {
            self.detach(id);
        }
    }

    fn with_client(
        &mut self,
        id: PortId,
        act: impl FnOnce(&Self, &Tenancy, &mut Connection) -> Result<(), Closed>,
    ) -> Result<(), Closed> {
        let mut client = self
            .port(id)
            .tenancy
            .as_mut()
            .and_then(|tenancy| tenancy.client.take())
            .ok_or(Closed)?;
        let result = act(self, self.ports[&id].tenancy.as_ref().ok_or(Closed)?, &mut client);
        self.port(id).tenancy.as_mut().ok_or(Closed)?.client = Some(client);
        result
    }

    /// Answers a client that has its port.
    pub fn serve_client(&mut self, id: PortId) {
        // QEMU never speaks, so it has gone.
        if self.port(id).kind() == Kind::Vm {
            return self.detach(id);
        }
        let served = self.with_client(id, |switch, tenancy, client| match client.request()? {
            Some(Request::Peers { ids }) if tenancy.record.mode == Mode::Direct => {
                let up = |&id: &u16| {
                    switch
                        .ports
                        .get(&PortId::new(id.into())?)?
                        .tenancy
                        .as_ref()
                        .map(|peer| (id, peer))
                };
                let found: Vec<_> = ids.iter().take(PEERS_MAX).filter_map(up).collect();
                let peers = found.iter().map(|(id, peer)| (*id, peer.record.generation)).collect();
                client.reply(
                    Ok(Peers { peers }),
                    &found.iter().flat_map(|(_, peer)| peer.trusted_fds()).collect::<Vec<_>>(),
                )
            }
            Some(_) => client.refuse(
                Code::Denied
                    .because("this connection belongs to a port; open another for other requests"),
            ),
            None => Ok(()),
        });
        if served.is_ok() {
            return;
        }
        let port = self.port(id);
        let direct =
            port.tenancy.as_ref().is_some_and(|tenancy| tenancy.record.mode == Mode::Direct);
        match port.client() {
            // Only a closed connection shows that a direct client has left the body.
            Some(client) if direct && !client.has_hung_up() => client.await_hang_up(),
            _ => self.detach(id),
        }
    }

    /// Clears up after a client that has gone.
    pub fn detach(&mut self, id: PortId) {
        if let Some(tenancy) = self.end_life(id) {
            info!("port {} is down", self.port(id).name());
            // That would clear a huge page in place, and a NIC may still be reading it.
            if let Some(Err(error)) = self.nic.is_none().then(|| tenancy.memory.discard()) {
                warn!("cannot free a slab: {error}");
            }
        }
        match &self.port(id).record {
            record if record.deleted => self.remove(id),
            record if record.is_temporary() => self.delete(id),
            _ => self.keep(id),
        }
    }

    /// Takes a port down. A direct client must be known to have left the body.
    pub fn end_life(&mut self, id: PortId) -> Option<Tenancy> {
        let mut tenancy = self.port(id).tenancy.take()?;
        tenancy.dismiss_client();
        self.port(id).was_up = false;
        tenancy.nic.iter().for_each(|nic| nic.stop());
        self.view.publish(id, 0);
        self.leaders.leave(id);
        self.hide_from_gates(id);
        self.view.recover(id);
        self.part_from_nic(id, &mut tenancy);
        self.view.forget(id);
        if tenancy.record.mode == Mode::Direct || tenancy.life.claim() == Claim::Gated {
            // It may have died between publishing frames and ringing for them.
            self.ring_everybody();
        }
        add_life(&mut self.port(id).record.totals, &tenancy.life.counters(), true);
        Some(tenancy)
    }

    pub fn ring_everybody(&self) {
        for tenancy in self.ports.values().filter_map(|port| port.tenancy.as_ref()) {
            if tenancy.life.counters().rx_queued > 0 || tenancy.life.has_returns() {
                tenancy.bell.ring();
            }
        }
    }
}
