// SPDX-License-Identifier: MIT
//! The control thread's handle on the leaders. Each knows every port, and serves its share.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use pvio_core::{PortId, Ticket};

use crate::Config;
use crate::device::{Device, DeviceEnd, leader_of};
use crate::leader::{Leader, ORDERS, Order};
use crate::member::{End, Member, token};
use crate::poller::{Bell, Poller, Watch};
use crate::port::Tenancy;

/// The most leaders that a switch may have.
pub const LEADERS_MAX: usize = 64;

struct Handle {
    orders: Sender<Order>,
    bell: Bell,
    thread: Option<JoinHandle<()>>,
    _watch: Watch,
}

fn pin(cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

impl Handle {
    fn start(config: &Config, cpu: Option<usize>, poller: &Poller, trouble: &Bell) -> Result<Self> {
        let (bell, (orders, received)) = (Bell::new()?, channel());
        let watch = poller.watch(&bell.0, ORDERS)?;
        let leader =
            Leader::new(config.spin, poller.clone(), (received, bell.clone()), trouble.clone());
        let (report, pinned) = sync_channel(1);
        let thread = thread::Builder::new().name("pvio-leader".into()).spawn(move || {
            let _ = report.send(cpu.filter(|&cpu| pin(cpu).is_err()));
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| leader.run())).is_err() {
                // A daemon with no leader would look alive. The keeper has the ports for the next.
                std::process::abort();
            }
        })?;
        let handle = Self { orders, bell, thread: Some(thread), _watch: watch };
        match pinned.recv()? {
            Some(cpu) => {
                Err(anyhow!("cannot run on CPU {cpu}; give --cpu some that this process may use"))
            }
            None => Ok(handle),
        }
    }

    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        self.bell.ring();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.order(Order::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Dropping this stops them.
pub struct Leaders {
    handles: Vec<Handle>,
    pub pollers: Arc<[Poller]>,
    /// Rung when a port's link or fault has changed.
    pub trouble: Bell,
}

/// One leader on each of the CPUs, or else one that may run anywhere.
fn places(config: &Config) -> Vec<Option<usize>> {
    let mut cpus: Vec<_> = config.cpus.iter().copied().map(Some).collect();
    cpus.sort();
    cpus.dedup();
    cpus.resize(cpus.len().max(1), None);
    cpus
}

/// A lane has one writer, so with several leaders each has an ID, which no port may have.
fn ids_for_ports(leaders: usize) -> usize {
    PortId::all().count() - if leaders > 1 { leaders } else { 0 }
}

pub fn port_limit(config: &Config) -> usize {
    ids_for_ports(places(config).len())
}

impl Leaders {
    pub fn start(config: &Config, trouble: Bell) -> Result<Self> {
        let cpus = places(config);
        ensure!(cpus.len() <= LEADERS_MAX, "--cpu may name at most {LEADERS_MAX} CPUs");
        let pollers: Arc<[Poller]> =
            cpus.iter().map(|_| Poller::new()).collect::<Result<_, _>>()?;
        let handles = cpus
            .iter()
            .zip(&*pollers)
            .map(|(&cpu, poller)| Handle::start(config, cpu, poller, &trouble));
        Ok(Self { handles: handles.collect::<Result<_>>()?, pollers, trouble })
    }

    pub fn own_ids(&self) -> Vec<PortId> {
        PortId::all().skip(ids_for_ports(self.pollers.len())).collect()
    }

    fn member(&self, leader: usize, tenancy: &Tenancy, end: End) -> nix::Result<Box<Member>> {
        let (id, poller) = (tenancy.life.id(), &self.pollers[leader]);
        let far_side = match &end {
            End::App(app) => Some(&app.signals.doorbell),
            End::Vm(vm) => Some(vm.doorbell()),
            End::Tap(tap) => Some(&tap.tun.0),
            End::Nic(nic) => Some(nic.interrupt()),
            End::Device(_) | End::Elsewhere => None,
        };
        let end_watch = far_side.map(|fd| poller.watch(fd, token(id, Some(0)))).transpose()?;
        let is_home =
            !matches!(end, End::Elsewhere) && leader == leader_of(id, 0, self.pollers.len());
        Ok(Box::new(Member {
            life: tenancy.life.clone(),
            bell: tenancy.bell.clone(),
            end,
            bell_watch: is_home
                .then(|| poller.watch(&tenancy.bell.0, token(id, None)))
                .transpose()?,
            end_watch,
            rung: Ticket::default(),
            active: false,
            moved: false,
            last_moved: Instant::now(),
        }))
    }

    fn join_each(
        &self,
        tenancy: &Tenancy,
        mut end: impl FnMut(usize) -> io::Result<End>,
    ) -> io::Result<()> {
        let members =
            (0..self.handles.len()).map(|leader| Ok(self.member(leader, tenancy, end(leader)?)?));
        for (handle, member) in self.handles.iter().zip(members.collect::<io::Result<Vec<_>>>()?) {
            handle.order(Order::Join(tenancy.life.id(), member));
        }
        Ok(())
    }

    /// For a port with one queue.
    pub fn join(&self, tenancy: &Tenancy, end: End) -> io::Result<()> {
        let (home, mut end) = (leader_of(tenancy.life.id(), 0, self.handles.len()), Some(end));
        self.join_each(tenancy, |leader| {
            Ok(end.take_if(|_| leader == home).unwrap_or(End::Elsewhere))
        })
    }

    pub fn join_device(&self, tenancy: &Tenancy, device: &Arc<dyn Device>) -> io::Result<()> {
        let (life, own_ids) = (&tenancy.life, self.own_ids());
        self.join_each(tenancy, |leader| {
            let spare_id = own_ids.get(leader).copied().unwrap_or(life.id());
            let end = DeviceEnd::new(device.clone(), life, (leader, self.handles.len()), spare_id);
            Ok(End::Device(Box::new(end.map_err(io::Error::other)?)))
        })
    }

    /// Returns once each leader has let go of the port, and left any call that it was in.
    pub fn leave(&self, id: PortId) {
        let (done, wait) = sync_channel(self.handles.len());
        self.handles.iter().for_each(|handle| handle.order(Order::Leave(id, done.clone())));
        drop(done);
        wait.iter().count();
    }

    pub fn stop(&mut self) {
        self.handles.clear();
    }
}
