// SPDX-License-Identifier: MIT
//! Direct mode: this process runs the body, and so keeps every other port mapped.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_control::{Attached, Client, PEERS_MAX, Peers, Request};
use pvio_core::abi::PORTS;
use pvio_core::{Build, MappedPort, PortId, PortMemory, SlabError, Ticket, View, Wakes};

use crate::Error;

/// The longest that a txsync waits for the daemon to hand over a new port.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// After that it asks again this often, and does not wait.
const RETRY: Duration = Duration::from_millis(250);

struct Peer {
    life: Arc<MappedPort>,
    bell: OwnedFd,
    rung: Ticket,
}

pub(crate) struct Direct {
    pub life: Arc<MappedPort>,
    pub bell: OwnedFd,
    view: Arc<View>,
    peers: Vec<Option<Peer>>,
    topology: Option<u32>,
    retry_at: Option<Instant>,
    wakes: Wakes,
}

impl Direct {
    pub fn new(
        about: &Attached,
        memory: &PortMemory,
        bell: OwnedFd,
        switch: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        let view = View::open(switch, Build::Best)?;
        let id = PortId::new(about.id.into()).ok_or(SlabError)?;
        // SAFETY: the view is this port's own, and only `&mut self` calls the body on it.
        let life = unsafe { MappedPort::map(&view, id, about.generation, memory) }?;
        let peers = (0..PORTS).map(|_| None).collect();
        Ok(Self {
            life,
            bell,
            view,
            peers,
            topology: None,
            retry_at: None,
            wakes: Wakes::default(),
        })
    }

    #[inline]
    pub fn txsync(&mut self, client: &mut Client) {
        loop {
            if self.topology != Some(self.view.topology()) {
                self.refresh(client);
            }
            let synced = self.life.txsync(&mut self.wakes);
            if synced.wake() {
                self.ring_sleepers();
            }
            if !synced.again() {
                return;
            }
        }
    }

    fn ring_sleepers(&mut self) {
        for id in &mut self.wakes {
            if let Some(peer) = &mut self.peers[id.index()]
                && peer.rung.needs_ring(peer.life.sleeps())
            {
                let _ = nix::unistd::write(&peer.bell, &1u64.to_ne_bytes());
            }
        }
    }

    /// Unmaps the lives that have ended, and lists some that are not mapped yet.
    fn missing(&mut self) -> Vec<u16> {
        let mut missing = Vec::new();
        for id in PortId::all().filter(|&id| id != self.life.id()) {
            let (peer, generation) = (&mut self.peers[id.index()], self.view.generation(id));
            peer.take_if(|peer| peer.life.generation() != generation);
            if peer.is_none() && generation != 0 && missing.len() < PEERS_MAX {
                missing.push(id.index() as u16);
            }
        }
        missing
    }

    fn fetch(
        &mut self,
        client: &mut Client,
        ids: Vec<u16>,
        patience: Duration,
    ) -> Result<(), Error> {
        let asked = client.ask(&Request::Peers { ids });
        let (reply, fds) = client.reply::<Peers>(patience)?;
        let mut fds = fds.into_iter();
        let mut fd = || fds.next().ok_or(SlabError);
        for (id, generation) in reply.peers {
            let id = PortId::new(id.into()).ok_or(SlabError)?;
            let (memory, bell) = (PortMemory { slab: fd()?, state: fd()? }, fd()?);
            if self.peers[id.index()].is_none() {
                // SAFETY: as in new().
                let life = unsafe { MappedPort::map(&self.view, id, generation, &memory) }?;
                self.peers[id.index()] = Some(Peer { life, bell, rung: Ticket::default() });
            }
        }
        Ok(asked?)
    }

    /// If this fails, the body drops and counts the frames for the ports that it lacks.
    #[cold]
    fn refresh(&mut self, client: &mut Client) {
        if self.retry_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        for _ in 0..2 * PORTS / PEERS_MAX {
            let topology = self.view.topology();
            let ids = self.missing();
            if ids.is_empty() {
                self.topology = Some(topology);
                self.retry_at = None;
                return;
            }
            let patience = if self.retry_at.is_some() { Duration::ZERO } else { FIRST_WAIT };
            if self.fetch(client, ids, patience).is_err() {
                self.retry_at = Some(Instant::now() + RETRY);
                return;
            }
            self.retry_at = None;
        }
    }
}
