// SPDX-License-Identifier: MIT
//! The leaders: the threads that run the body for served ports. Each knows every port, so that it
//! can wake any, and serves its share of them.

#[forbid(unsafe_code)]
mod alarms;
#[forbid(unsafe_code)]
mod balance;
#[forbid(unsafe_code)]
mod datapath;
#[allow(unsafe_code, reason = "it works on rings in shared memory")]
pub mod device;
#[allow(unsafe_code, reason = "it copies frames from a device's memory")]
mod held;
#[forbid(unsafe_code)]
mod moderation;
#[forbid(unsafe_code)]
mod polling;
#[forbid(unsafe_code)]
mod schedule;
#[forbid(unsafe_code)]
mod share;
#[forbid(unsafe_code)]
mod team;
mod thread;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use pvio_core::{MappedPort, PortId};

pub use self::datapath::{Datapath, Service, Turn, set_sleep_ticket, token};
use self::device::DeviceDatapath;
use self::share::Share;
use self::team::{Command, Team};
use self::thread::Leader;
use crate::sys::poller::{Bell, WatchGroup};
use crate::sys::spawn_vital;

/// The most leaders that a switch may have.
pub const LEADERS_MAX: usize = 64;
/// A longer `--spin` is cut to this, so that sums of times cannot overflow.
const SPIN_MAX: Duration = Duration::from_secs(365 * 24 * 3600);

/// Nanoseconds: a duration, or the time since the leaders started.
type Nanos = u64;

/// Which of that many leaders gets a queue when its port joins. The leader of queue 0 is the port's
/// *home*, and its queues may later pass to another leader together.
pub fn leader_of(id: PortId, queue: usize, leaders: usize) -> usize {
    (id.index() + queue) % leaders
}

/// What a port needs to wake the leaders.
#[derive(Clone)]
pub struct Wiring {
    pub id: PortId,
    /// One for each leader's share of the port.
    pub pollers: Arc<[WatchGroup]>,
    /// Wakes the port's home leader.
    pub bell: Bell,
}

impl Wiring {
    /// Where to watch a descriptor so that it wakes whichever leader serves that queue.
    pub fn poller(&self, queue: usize) -> &WatchGroup {
        &self.pollers[leader_of(self.id, queue, self.pollers.len())]
    }
}

fn pin(cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

/// All the leaders. Dropping this stops them.
pub struct Leaders {
    team: Arc<Team>,
    threads: Vec<JoinHandle<()>>,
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
    /// They poll a silent port for at most `spin`, and ring `alert` when addresses have moved between
    /// ports.
    pub fn start(cpus: &[usize], spin: Duration, alert: &Bell) -> Result<Self> {
        let (cpus, spin) = (places(cpus), spin.min(SPIN_MAX).as_nanos() as Nanos);
        ensure!(cpus.len() <= LEADERS_MAX, "--cpu may name at most {LEADERS_MAX} CPUs");
        let (team, commands) = Team::new(cpus.len())?;
        let mut leaders = Self { team, threads: Vec::new() };
        for (number, (cpu, commands)) in cpus.into_iter().zip(commands).enumerate() {
            let leader = Leader::new((leaders.team.clone(), number), commands, spin, alert.clone());
            let (report, refused_cpu) = sync_channel(1);
            leaders.threads.push(spawn_vital("pvio-leader", move || {
                let _ = report.send(cpu.filter(|&cpu| pin(cpu).is_err()));
                leader.run()
            })?);
            if let Some(cpu) = refused_cpu.recv()? {
                bail!("cannot run on CPU {cpu}; give --cpu some that this process may use");
            }
        }
        Ok(leaders)
    }

    pub fn count(&self) -> usize {
        self.team.members.len()
    }

    /// The time that each has spent on turns with work.
    pub fn busy_times(&self) -> impl Iterator<Item = Duration> {
        self.team.loads.iter().map(|load| Duration::from_nanos(load.busy_time()))
    }

    /// Ports have the IDs from 1 to this. The rest are the leaders' own.
    pub fn port_limit(&self) -> usize {
        ids_for_ports(self.team.members.len())
    }

    /// How the port's devices wake the leaders. `bell` wakes whoever runs its rxsync.
    pub fn wiring(&self, id: PortId, bell: &Bell) -> Wiring {
        let pollers = (0..self.team.members.len()).map(|leader| self.team.watches(id, leader));
        Wiring { id, pollers: pollers.collect(), bell: bell.clone() }
    }

    /// The number of the leader that is a served port's home now.
    pub fn home_of(&self, id: PortId) -> usize {
        self.team.home_of(id)
    }

    /// Has the leaders serve a port. `bell` wakes whoever runs its rxsync.
    pub fn join(&self, port: &Arc<MappedPort>, bell: &Bell, service: Service) -> io::Result<()> {
        let (id, count) = (port.id(), self.team.members.len());
        let (mut single, device) = match service {
            Service::Direct => (None, None),
            Service::Single(datapath) => (Some(datapath), None),
            Service::Device(device) => (None, Some(device)),
        };
        // The last port with this ID may have moved.
        let home = leader_of(id, 0, count);
        self.team.set_home(id, home)?;
        let mut shares = Vec::new();
        for leader in 0..count {
            let mut datapath = single.take_if(|_| leader == home);
            if let Some(device) = &device {
                let own_id = PortId::new(self.port_limit() + 1 + leader).unwrap_or(id);
                let part = DeviceDatapath::new(device.clone(), port, (leader, count), own_id);
                datapath = Some(Box::new(part.map_err(io::Error::other)?));
            }
            let (bell, watches) = ((leader == home).then_some(bell), self.team.watches(id, leader));
            shares.push(datapath.map(|it| Share::new(port, it, bell, watches)).transpose()?);
        }
        for (member, share) in self.team.members.iter().zip(shares) {
            let (port, bell, device) = (port.clone(), bell.clone(), device.clone());
            member.send(Command::Join { port, bell, device, share });
        }
        self.team.allow_moves(id, true);
        Ok(())
    }

    /// Returns once each leader has let go of the port, and left any call that it was in.
    pub fn leave(&self, id: PortId) {
        self.team.allow_moves(id, false);
        let (done, wait) = sync_channel(self.team.members.len());
        self.team.members.iter().for_each(|member| member.send(Command::Leave(id, done.clone())));
        drop(done);
        wait.iter().count();
    }

    pub fn stop(&mut self) {
        self.team.members.iter().for_each(|member| member.send(Command::Stop));
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Drop for Leaders {
    fn drop(&mut self) {
        self.stop();
    }
}
