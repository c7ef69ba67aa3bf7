// SPDX-License-Identifier: MIT
//! Direct mode: this process runs the body, and so keeps every other port mapped.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_control::{Attached, Client, PEERS_MAX, Peers, Request};
use pvio_core::abi::{FRAME_MIN, PORTS};
use pvio_core::{Build, MappedPort, PortId, PortMemory, SlabError, Ticket, View, Wakes};

use crate::Error;

/// The longest that a txsync waits for the daemon to hand over a new port.
const FIRST_WAIT: Duration = Duration::from_secs(1);
/// Once the daemon has missed that deadline, txsync asks again this often, without waiting.
const RETRY: Duration = Duration::from_millis(250);

/// Another port that this process can send to.
struct Peer {
    port: Arc<MappedPort>,
    wakeup: OwnedFd,
    ticket: Ticket,
}

/// A direct port's own mapping of the switch.
pub(crate) struct Direct {
    pub port: Arc<MappedPort>,
    pub wakeup: OwnedFd,
    view: Arc<View>,
    peers: Vec<Option<Peer>>,
    /// The switch's topology number when `peers` was last complete.
    topology: Option<u32>,
    retry_at: Option<Instant>,
    wakes: Wakes,
}

impl Direct {
    /// Maps the switch's state and this port's memory. Other ports are mapped by the first txsync.
    pub fn new(
        attached: &Attached,
        memory: &PortMemory,
        wakeup: OwnedFd,
        switch: BorrowedFd<'_>,
    ) -> Result<Self, Error> {
        let view = View::open(switch, Build::Best)?;
        let id = PortId::new(attached.id.into()).ok_or(SlabError)?;
        // SAFETY: the view is this port's own, and only `&mut self` calls the body on it.
        let port = unsafe { MappedPort::map(&view, id, attached.generation, memory) }?;
        let peers = (0..PORTS).map(|_| None).collect();
        Ok(Self {
            port,
            wakeup,
            view,
            peers,
            topology: None,
            retry_at: None,
            wakes: Wakes::default(),
        })
    }

    /// If ports have come or gone, asks the daemon for their memory through `client`.
    #[inline]
    pub fn follow_topology(&mut self, client: &mut Client) {
        if self.topology != Some(self.view.topology()) {
            self.refresh(client);
        }
    }

    /// Sends all that is on the transmit ring, and wakes the receivers that sleep.
    #[inline]
    pub fn txsync(&mut self, client: &mut Client) {
        loop {
            let synced = self.port.txsync(&mut self.wakes);
            if synced.wake() {
                self.ring_sleepers();
            }
            if !synced.again() {
                return;
            }
            self.follow_topology(client);
        }
    }

    /// See [`MappedPort::send_in_place`].
    #[inline]
    pub fn send_in_place(
        &mut self,
        header: &[u8; FRAME_MIN],
        frames: (u32, usize),
        fill: impl FnMut(&mut [u8]),
    ) -> u32 {
        let sent = self.port.send_in_place(&mut self.wakes, header, frames, fill);
        self.ring_sleepers();
        sent
    }

    fn ring_sleepers(&mut self) {
        for id in &mut self.wakes {
            if let Some(peer) = &mut self.peers[id.index()]
                && peer.ticket.needs_ring(peer.port.sleeps())
            {
                let _ = nix::unistd::write(&peer.wakeup, &1u64.to_ne_bytes());
            }
        }
    }

    /// Unmaps the attachments that have ended. Returns the IDs of published ports that are not
    /// mapped, up to as many as one request may name.
    fn missing(&mut self) -> Vec<u16> {
        let mut missing = Vec::new();
        for id in PortId::all().filter(|&id| id != self.port.id()) {
            let (peer, generation) = (&mut self.peers[id.index()], self.view.generation(id));
            peer.take_if(|peer| peer.port.generation() != generation);
            if peer.is_none() && generation != 0 && missing.len() < PEERS_MAX {
                missing.push(id.index() as u16);
            }
        }
        missing
    }

    /// Asks the daemon for those ports' memory, and maps what it sends within `timeout`.
    fn fetch(
        &mut self,
        client: &mut Client,
        ids: Vec<u16>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let asked = client.ask(&Request::Peers { ids });
        let (reply, fds) = client.reply::<Peers>(timeout)?;
        let mut fds = fds.into_iter();
        let mut fd = || fds.next().ok_or(SlabError);
        for (id, generation) in reply.peers {
            let id = PortId::new(id.into()).ok_or(SlabError)?;
            let (memory, wakeup) = (PortMemory { slab: fd()?, state: fd()? }, fd()?);
            if self.peers[id.index()].is_none() {
                // SAFETY: as in new().
                let port = unsafe { MappedPort::map(&self.view, id, generation, &memory) }?;
                self.peers[id.index()] = Some(Peer { port, wakeup, ticket: Ticket::default() });
            }
        }
        Ok(asked?)
    }

    /// Brings the mapped peers up to date. If that fails, the body drops and counts the frames for
    /// ports that are not mapped, and a later txsync tries again.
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
            let timeout = if self.retry_at.is_some() { Duration::ZERO } else { FIRST_WAIT };
            if self.fetch(client, ids, timeout).is_err() {
                self.retry_at = Some(Instant::now() + RETRY);
                return;
            }
            self.retry_at = None;
        }
    }
}
