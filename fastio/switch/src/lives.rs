// SPDX-License-Identifier: MIT
//! The lives of a port: starting one, and clearing up after it.

use std::io;
use std::sync::Arc;

use pvio_control::{Kind, Mode, Refusal};
use pvio_core::{Claim, MappedPort, PortId, PortMemory};
use tracing::{info, warn};

use crate::app::AppEnd;
use crate::device::{Device, Wiring};
use crate::fault::Fault;
use crate::member::End;
use crate::nic::NicEnd;
use crate::poller::Bell;
use crate::port::{LifeRecord, Tenancy};
use crate::report::add_life;
use crate::switch::{Switch, system_refusal};
use crate::tap::TapEnd;
use crate::vhost::{Meeting, Vhost};
use crate::vm::VmEnd;
use crate::xdp::Xdp;

impl Switch {
    pub fn new_tenancy(&mut self, id: PortId, mode: Mode, offloads: u32) -> io::Result<Tenancy> {
        self.last_generation = self.last_generation.wrapping_add(1).max(1);
        let generation = self.last_generation;
        let memory = PortMemory::create()?;
        // SAFETY: once it is published, it is dropped only by end_life(), which waits for the
        // leader, or after the leader has stopped.
        let life = unsafe { MappedPort::map(&self.view, id, generation, &memory) }?;
        life.init(generation, offloads);
        let record = LifeRecord { generation, mode, pid: None, fallback: None };
        Ok(self.tenancy_of(record, life, memory, Bell::new()?))
    }

    pub fn tenancy_of(
        &self,
        record: LifeRecord,
        life: Arc<MappedPort>,
        memory: PortMemory,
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
            (Some(tun), _) => {
                tenancy.life.accept(port.record.tap_offloads);
                let end = TapEnd::new(tun.clone(), &tenancy.life, self.leaders.trouble.clone());
                End::Tap(Box::new(end.map_err(io::Error::other)?))
            }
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
        self.start_link(id);
        let port = &self.ports[&id];
        if let Some(tenancy) = port.tenancy.as_ref().filter(|_| !port.record.deleted) {
            self.view.publish(id, tenancy.record.generation);
            self.reserve_addresses(id);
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
        self.count_overruns(id);
        let mut tenancy = self.port(id).tenancy.take()?;
        tenancy.dismiss_client();
        self.end_link(id);
        tenancy.nic.iter().for_each(|nic| nic.stop());
        self.view.publish(id, 0);
        self.leaders.leave(id);
        self.hide_from_gates(id);
        self.view.recover(id);
        self.part_from_nic(id, &mut tenancy);
        self.view.flush_addresses(id);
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
