// SPDX-License-Identifier: MIT
//! The leaders: the threads that run the body for served ports. Each knows every port, so that it
//! can wake any, and serves its share of them.

#[forbid(unsafe_code)]
mod alarms;
#[forbid(unsafe_code)]
mod datapath;
#[allow(unsafe_code, reason = "it works on rings in shared memory")]
pub mod device;
#[allow(unsafe_code, reason = "it copies frames from a device's memory")]
mod held;
mod thread;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use pvio_core::{MappedPort, PortId};

pub use self::datapath::{Datapath, Doorbell, Service, Turn, set_sleep_ticket, token};
use self::device::DeviceDatapath;
use self::thread::{COMMANDS, Command, Leader, ServedPort};
use crate::sys::poller::{Bell, Poller, Watch};
use crate::sys::spawn_vital;

/// The most leaders that a switch may have.
pub const LEADERS_MAX: usize = 64;

/// Which of that many leaders serves a queue. The leader of queue 0 is the port's *home*.
pub fn leader_of(id: PortId, queue: usize, leaders: usize) -> usize {
    (id.index() + queue) % leaders
}

/// What a port needs to wake the leaders.
#[derive(Clone)]
pub struct Wiring {
    pub id: PortId,
    /// Each leader's.
    pub pollers: Arc<[Poller]>,
    /// Wakes the port's home leader.
    pub bell: Bell,
}

impl Wiring {
    /// The poller of the leader that serves that queue.
    pub fn poller(&self, queue: usize) -> &Poller {
        &self.pollers[leader_of(self.id, queue, self.pollers.len())]
    }
}

/// One leader's thread. Dropping this stops it.
struct Handle {
    commands: Sender<Command>,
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
    fn start(cpu: Option<usize>, spin: Duration, poller: &Poller, alert: &Bell) -> Result<Self> {
        let (bell, (commands, received)) = (Bell::new()?, channel());
        let watch = poller.watch(&bell.0, COMMANDS)?;
        let leader = Leader::new(spin, poller.clone(), (received, bell.clone()), alert.clone());
        let (report, refused_cpu) = sync_channel(1);
        let thread = spawn_vital("pvio-leader", move || {
            let _ = report.send(cpu.filter(|&cpu| pin(cpu).is_err()));
            leader.run()
        })?;
        let handle = Self { commands, bell, thread: Some(thread), _watch: watch };
        match refused_cpu.recv()? {
            Some(cpu) => {
                Err(anyhow!("cannot run on CPU {cpu}; give --cpu some that this process may use"))
            }
            None => Ok(handle),
        }
    }

    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.bell.ring();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.send(Command::Stop);
        self.thread.take().map(JoinHandle::join);
    }
}

/// All the leaders. Dropping this stops them.
pub struct Leaders {
    handles: Vec<Handle>,
    pub pollers: Arc<[Poller]>,
}

/// One leader on each of the CPUs, or else one that may run anywhere.
fn places(cpus: &[usize]) -> Vec<Option<usize>> {
    let mut cpus: Vec<_> = cpus.iter().copied().map(Some).collect();
    cpus.sort();
    cpus.dedup();
    cpus.resize(cpus.len().max(1), None);
    cpus
}

/// A lane has one writer, so with several leaders each has an ID, which no port may have.
fn ids_for_ports(leaders: usize) -> usize {
    PortId::all().count().saturating_sub(if leaders > 1 { leaders } else { 0 })
}

/// How many ports a switch can have with leaders on those CPUs.
pub fn port_limit(cpus: &[usize]) -> usize {
    ids_for_ports(places(cpus).len())
}

impl Leaders {
    /// They poll a silent port for `spin`, and ring `alert` when addresses have moved between ports.
    pub fn start(cpus: &[usize], spin: Duration, alert: &Bell) -> Result<Self> {
        let cpus = places(cpus);
        ensure!(cpus.len() <= LEADERS_MAX, "--cpu may name at most {LEADERS_MAX} CPUs");
        let pollers: Arc<[Poller]> =
            cpus.iter().map(|_| Poller::new()).collect::<Result<_, _>>()?;
        let handles = cpus
            .iter()
            .zip(&*pollers)
            .map(|(&cpu, poller)| Handle::start(cpu, spin, poller, alert));
        Ok(Self { handles: handles.collect::<Result<_>>()?, pollers })
    }

    /// Ports have the IDs from 1 to this. The rest are the leaders' own.
    pub fn port_limit(&self) -> usize {
        ids_for_ports(self.pollers.len())
    }

    /// Has the leaders serve a port. `bell` wakes whoever runs its rxsync.
    pub fn join(&self, port: &Arc<MappedPort>, bell: &Bell, service: Service) -> io::Result<()> {
        let (id, count) = (port.id(), self.handles.len());
        let (mut single, device) = match service {
            Service::Direct => (None, None),
            Service::Single(datapath) => (Some(datapath), None),
            Service::Device(device) => (None, Some(device)),
        };
        let mut served = Vec::new();
        for leader in 0..count {
            let is_home = leader == leader_of(id, 0, count);
            let mut datapath = single.take_if(|_| is_home);
            if let Some(device) = &device {
                let own_id = PortId::new(self.port_limit() + 1 + leader).unwrap_or(id);
                let part = DeviceDatapath::new(device.clone(), port, (leader, count), own_id);
                datapath = Some(Box::new(part.map_err(io::Error::other)?));
            }
            served.push(ServedPort::new(port, bell, datapath, is_home, &self.pollers[leader])?);
        }
        for (handle, served) in self.handles.iter().zip(served) {
            handle.send(Command::Join(Box::new(served), device.clone()));
        }
        Ok(())
    }

    /// Returns once each leader has let go of the port, and left any call that it was in.
    pub fn leave(&self, id: PortId) {
        let (done, wait) = sync_channel(self.handles.len());
        self.handles.iter().for_each(|handle| handle.send(Command::Leave(id, done.clone())));
        drop(done);
        wait.iter().count();
    }

    pub fn stop(&mut self) {
        self.handles.clear();
    }
}
