// SPDX-License-Identifier: MIT
//! What the leaders have in common: a way to reach each, their loads, and which is each port's home.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use pvio_core::abi::PORTS;
use pvio_core::{MappedPort, PortId};

use super::balance::Load;
use super::device::Device;
use super::share::Share;
use super::{Nanos, leader_of};
use crate::sys::lock;
use crate::sys::poller::{Bell, Poller, Watch, WatchGroup};

/// The token of the bell for commands, which is no port's.
pub const COMMANDS: u64 = 0;

pub enum Command {
    /// Every leader gets this for every port, with a share if it has one to serve.
    Join {
        port: Arc<MappedPort>,
        bell: Bell,
        device: Option<Arc<dyn Device>>,
        share: Option<Box<Share>>,
    },
    /// A home share from another leader.
    Adopt(Box<Share>),
    Leave(PortId, SyncSender<()>),
    Stop,
}

/// How to reach one leader.
pub struct Member {
    pub poller: Poller,
    commands: Sender<Command>,
    pub bell: Bell,
    _watch: Watch,
}

impl Member {
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.bell.ring();
    }
}

/// Where the home share of the port with one ID is.
struct Home {
    leader: AtomicUsize,
    /// The descriptors that wake each share's leader, by the leader that first had the share.
    watches: Box<[WatchGroup]>,
    /// True from when every leader has been sent `Join` until any is sent `Leave`. `Adopt` is sent
    /// under this lock, so each leader gets it between those two.
    may_move: Mutex<bool>,
}

pub struct Team {
    pub members: Box<[Member]>,
    pub loads: Box<[Load]>,
    homes: Box<[Home]>,
    started: Instant,
}

impl Team {
    /// Also returns the commands for each leader.
    pub fn new(leaders: usize) -> nix::Result<(Arc<Self>, Vec<Receiver<Command>>)> {
        let (mut members, mut receivers) = (Vec::new(), Vec::new());
        for _ in 0..leaders {
            let (poller, bell, (commands, received)) = (Poller::new()?, Bell::new()?, channel());
            members.push(Member {
                _watch: poller.watch(&bell.0, COMMANDS)?,
                poller,
                commands,
                bell,
            });
            receivers.push(received);
        }
        let home = |index| {
            let leader = PortId::new(index).map_or(0, |id| leader_of(id, 0, leaders));
            let watches = members.iter().map(|member| WatchGroup::new(&member.poller)).collect();
            Home { leader: leader.into(), watches, may_move: false.into() }
        };
        let (homes, loads) =
            ((0..PORTS).map(home).collect(), (0..leaders).map(|_| Load::default()));
        let team = Self {
            members: members.into(),
            loads: loads.collect(),
            homes,
            started: Instant::now(),
        };
        Ok((Arc::new(team), receivers))
    }

    #[inline]
    pub fn now(&self) -> Nanos {
        self.started.elapsed().as_nanos() as Nanos
    }

    pub fn home_of(&self, id: PortId) -> usize {
        self.homes[id.index()].leader.load(Relaxed)
    }

    /// Where to watch the descriptors of the share that a port gives that leader when it joins.
    pub fn watches(&self, id: PortId, leader: usize) -> WatchGroup {
        self.homes[id.index()].watches[leader].clone()
    }

    pub fn allow_moves(&self, id: PortId, may_move: bool) {
        *lock(&self.homes[id.index()].may_move) = may_move;
    }

    /// Sends a home share to that leader. It gives the share back if its port is joining or leaving.
    pub fn hand_over(&self, share: Box<Share>, leader: usize) -> Option<Box<Share>> {
        let may_move = lock(&self.homes[share.port.id().index()].may_move);
        if !*may_move {
            return Some(share);
        }
        self.members[leader].send(Command::Adopt(share));
        None
    }

    /// Has the port's home descriptors wake that leader. Those that are ready wake it at once, so an
    /// event that the previous leader ignored is not lost. A failure changes nothing.
    pub fn set_home(&self, id: PortId, leader: usize) -> nix::Result<()> {
        let home = &self.homes[id.index()];
        home.watches[leader_of(id, 0, self.members.len())].move_to(&self.members[leader].poller)?;
        home.leader.store(leader, Relaxed);
        Ok(())
    }
}
