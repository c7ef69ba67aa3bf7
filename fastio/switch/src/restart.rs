// SPDX-License-Identifier: MIT
//! Leaving ports with the keeper, and taking over those that an earlier daemon left.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use anyhow::{Context, Result};
use pvio_control::{Kind, Mode};
use pvio_core::abi::{LAYOUT, SLAB_STOPPED};
use pvio_core::{Build, Claim, MappedPort, PortId, PortMemory, Slab, View};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::Config;
use crate::app::Signals;
use crate::connection::Connection;
use crate::leaders::Leaders;
use crate::loops::Loops;
use crate::netlink::LinkEvents;
use crate::poller::{Bell, Poller};
use crate::port::{LifeRecord, Port, PortRecord, Tenancy};
use crate::server::Token;
use crate::store::{Kept, Store};
use crate::switch::Switch;
use crate::tun::{Carrier, Tun};

/// The key of the switch's own item. A port's is its ID.
const SWITCH: u32 = 0;

#[derive(Serialize, Deserialize)]
struct SwitchItem {
    layout: String,
    allow_direct: bool,
}

#[derive(Serialize, Deserialize)]
struct PortItem {
    port: PortRecord,
    life: Option<LifeRecord>,
}

impl SwitchItem {
    fn of(config: &Config) -> Self {
        Self { layout: format!("{LAYOUT:016x}"), allow_direct: config.allow_direct }
    }

    /// Kept state is of no use in another layout, nor while clients that are no longer
    /// trusted have it mapped.
    fn suits(&self, config: &Config) -> bool {
        self.layout == Self::of(config).layout && (config.allow_direct || !self.allow_direct)
    }
}

impl Switch {
    /// Returns the switch, and whether it has taken ports over.
    pub fn open(
        config: Config,
        poller: Poller,
        trouble: Bell,
        link_events: LinkEvents,
    ) -> Result<(Self, bool)> {
        let leaders = Leaders::start(&config, trouble)?;
        let no_answer = "cannot take over from the pvio-keeper process; if it is stopped, let it \
                         continue, or kill it to give up its ports";
        let mut store = match Store::find(&config, &poller) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                return Err(error).context(no_answer);
            }
            found => found.ok(),
        };
        let mut kept = store
            .as_mut()
            .map(Store::everything)
            .transpose()
            .context(no_answer)?
            .unwrap_or_default();
        let usable = |item: &Kept| {
            SwitchItem::deserialize(&item.record).is_ok_and(|item| item.suits(&config))
        };
        let old_state =
            kept.remove(&SWITCH).filter(usable).map(|mut item| item.take("state")).transpose()?;
        let same_state = old_state.is_some();
        let (view, state) = match old_state {
            Some(state) => (View::open(state.as_fd(), Build::Best)?, state),
            None => View::create(Build::Best)
                .context("cannot map the switch; it needs 17 GiB of address space (ulimit -v)")?,
        };
        // At random, so that a client sees a new epoch on a new switch.
        let last_generation = RandomState::new().hash_one(0) as u32;
        let loops = Loops::new(&view);
        let _link_watch = poller.watch(&link_events.fd, Token::LinkEvents.into())?;
        let mut switch = Self {
            leaders,
            config,
            view,
            state,
            ports: BTreeMap::new(),
            poller,
            store,
            last_generation,
            closed: Vec::new(),
            clock: None,
            dormant: Vec::new(),
            nic: None,
            gates: Err(String::new()),
            loops,
            link_events,
            _link_watch,
            carriers_are_stale: true.into(),
            planned_wires: Vec::new(),
        };
        let taken_over = !kept.is_empty();
        switch
            .take_over(kept, same_state)
            .context("cannot take over the ports of the last switch")?;
        Ok((switch, taken_over))
    }

    /// Without `same_state` only the slab is of use, which is all that a virtual machine has.
    fn restore_tenancy(
        &self,
        (id, port): (PortId, &Port),
        record: LifeRecord,
        kept: &mut Kept,
        same_state: bool,
    ) -> io::Result<Tenancy> {
        let state = if same_state { kept.take("state")? } else { PortMemory::create()?.state };
        let memory = PortMemory { slab: kept.take("slab")?, state };
        // SAFETY: as in new_tenancy().
        let life = unsafe { MappedPort::map(&self.view, id, record.generation, &memory) }?;
        if !same_state {
            life.init(self.last_generation, 0);
            life.mark_stale();
        }
        let mut shared = |name| kept.take(name).map(Arc::new);
        let mut tenancy = self.tenancy_of(record, life, memory, Bell(shared("bell")?));
        let for_vm = port.kind() == Kind::Vm;
        tenancy.signals = shared("doorbell")
            .and_then(|doorbell| Ok(Signals { doorbell, alarm: shared("alarm")?, for_vm }))
            .ok();
        if let Ok(fd) = kept.take("client") {
            tenancy.set_client(Connection::new(fd, &self.poller)?);
        }
        Ok(tenancy)
    }

    fn restore_port(&self, id: PortId, mut kept: Kept, same_state: bool) -> io::Result<Port> {
        let PortItem { port: record, life } = PortItem::deserialize(&kept.record)?;
        let mut port = Port::from(record);
        port.tun = kept.take("tun").ok().map(|fd| Tun(Arc::new(fd)));
        let has_file = port.record.socket.as_ref().is_some_and(|file| file.exists());
        if let Some(fd) = kept.take("listener").ok().filter(|_| has_file).map(Arc::new) {
            let watch = self.poller.watch(&fd, Token::Listener(Some(id)).into())?;
            port.listener = Some((fd, Some(watch)));
        } else if port.record.socket.take().is_some()
            && let Err(refusal) = self.listen(id, &mut port)
        {
            warn!("port {}: {refusal}", port.name());
        }
        match life {
            Some(life) if same_state || port.kind() == Kind::Vm => {
                port.tenancy =
                    Some(self.restore_tenancy((id, &port), life, &mut kept, same_state)?)
            }
            // Its client will ask for a new slab.
            Some(_) if !port.record.deleted => {
                Slab::map(kept.take("slab")?.as_fd())?.header().state.store(SLAB_STOPPED, Release)
            }
            _ => {}
        }
        Ok(port)
    }

    fn take_over(&mut self, kept: BTreeMap<u32, Kept>, same_state: bool) -> io::Result<()> {
        for (key, item) in kept {
            let id = PortId::new(key as usize).ok_or(io::ErrorKind::InvalidData)?;
            if self.leaders.own_ids().contains(&id) {
                return Err(io::Error::other(
                    "they leave no IDs for several leaders; give --cpu one CPU",
                ));
            }
            let port = self.restore_port(id, item, same_state)?;
            self.wind_clock(&port.record.spec.tenant)?;
            self.ports.insert(id, port);
        }
        // First, so that no guest is still in the body.
        self.open_gates();
        // The last daemon may have been killed at any instruction.
        for id in PortId::all() {
            match self.ports.get(&id).and_then(|port| port.tenancy.as_ref()) {
                Some(tenancy) if tenancy.record.mode == Mode::Served => {
                    self.view.recover(id);
                    tenancy.life.resume();
                    if tenancy.life.claim() == Claim::Gated {
                        tenancy.life.set_claim(Claim::Running);
                    }
                }
                None if self.view.generation(id) != 0 => self.view.publish(id, 0),
                // It may have been a leader's own.
                None => self.view.recover(id),
                _ => {}
            }
        }
        self.rewire();
        self.resume_ports()?;
        if !self.ports.is_empty() {
            info!("took over {} ports from the last switch", self.ports.len());
        }
        Ok(())
    }

    fn resume_ports(&mut self) -> io::Result<()> {
        let has_device =
            |port: &Port| matches!(port.kind(), Kind::VhostUser | Kind::Xdp | Kind::Nic);
        let (kept, anew): (Vec<PortId>, Vec<PortId>) = self.ports.keys().partition(|id| {
            let port = &self.ports[id];
            port.tenancy.is_some() && !has_device(port)
        });
        for &id in &anew {
            self.end_life(id);
        }
        // These first, or the frames that have waited on the others' rings would pass them by.
        for id in anew {
            let Some(port) = self.ports.get(&id) else { continue };
            match &port.tun {
                Some(tun) if tun.carrier() != Carrier::Gone => {
                    self.start_life(id).map_err(io::Error::other)?
                }
                None if has_device(port) => {
                    if let Err(refusal) = self.start_life(id) {
                        warn!("port {}: {refusal}", self.port(id).name());
                    }
                }
                _ => self.detach(id),
            }
        }
        for id in kept {
            self.bring_up(id)?;
            let tenancy = &self.port(id).tenancy;
            tenancy.iter().flat_map(|tenancy| &tenancy.signals).for_each(Signals::ring);
        }
        self.ring_everybody();
        Ok(())
    }

    fn put(&self, store: &mut Store, id: PortId) -> io::Result<()> {
        let Some(port) = self.ports.get(&id) else { return store.forget(id.index() as u32) };
        let item = PortItem {
            port: port.record.clone(),
            life: port.tenancy.as_ref().map(|tenancy| tenancy.record.clone()),
        };
        store.put(id.index() as u32, &item, &port.descriptors())
    }

    /// Tells the keeper how a port stands now.
    pub fn keep(&mut self, id: PortId) {
        let Some(mut store) = self.store.take() else { return };
        let result = self.put(&mut store, id);
        self.store = Some(store);
        if result.is_err() {
            self.replace_keeper();
        }
    }

    /// Only once the start has succeeded: until then the last daemon's ports need it.
    pub fn stop_needless_keeper(&mut self) {
        if let Some(store) = self.store.take_if(|_| self.config.keep.is_zero()) {
            store.stop(&self.config);
        }
    }

    /// Has a keeper hold everything, if there is one or the configuration asks for one.
    pub fn start_keeping(&mut self) {
        if self.config.keep.is_zero() && self.store.is_none() {
            return;
        }
        let filled = self
            .store
            .take()
            .map_or_else(|| Store::start(&self.config, &self.poller), Ok)
            .and_then(|mut store| {
                store.put(
                    SWITCH,
                    &SwitchItem::of(&self.config),
                    &[("state", self.state.as_fd())],
                )?;
                self.ports.keys().try_for_each(|&id| self.put(&mut store, id))?;
                Ok(store)
            });
        self.store = filled
            .inspect_err(|error| {
                warn!("no keeper, so the ports will not outlive this daemon: {error}")
            })
            .ok();
    }

    pub fn replace_keeper(&mut self) {
        warn!("the keeper has gone; starting another");
        if let Some(store) = self.store.take() {
            store.stop(&self.config);
        }
        self.start_keeping();
    }
}
