// SPDX-License-Identifier: MIT
//! A program and its port: who may attach, and the connection of one that has.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use pvio_control::{
    Attach, Attached, Code, Kind, Mode, PEERS_MAX, Peers, PortSpec, Refusal, Request,
};
use pvio_core::PortId;
use pvio_core::abi::{LAYOUT, MONITORS, OFFLOAD_ALL};
use tracing::info;

use crate::app::Signals;
use crate::connection::{Closed, Connection};
use crate::port::{ATTACH_EVERY, LifeRecord, Monitor, Origin, Port, Tenancy};
use crate::switch::{Switch, system_refusal};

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
}
