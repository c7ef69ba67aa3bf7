// SPDX-License-Identifier: MIT
//! One life of a port as its client has it: the connection, the slab, and who runs the body.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use pvio_control::{Attached, Client, Mode, PATIENCE, Request};
use pvio_core::{PortMemory, Ring, Slab, SlabError, Ticket};

use crate::direct::Direct;
use crate::options::Target;
use crate::{Error, Events, guest};

enum Runner {
    Served {
        doorbell: OwnedFd,
        alarm: OwnedFd,
        rung_tx: Ticket,
        rung_rx: Ticket,
    },
    Direct(Box<Direct>),
    /// The driver's device.
    Gated(OwnedFd),
}

impl Runner {
    fn served(doorbell: OwnedFd, alarm: OwnedFd) -> Self {
        Self::Served { doorbell, alarm, rung_tx: Ticket::default(), rung_rx: Ticket::default() }
    }
}

/// What makes the port ours for as long as it is open.
enum Hold {
    Switch(Client),
    /// Inside a guest.
    Driver(OwnedFd),
}

pub(crate) struct Attachment {
    hold: Hold,
    runner: Runner,
    ticket: Ticket,
    process: u32,
}

impl Drop for Attachment {
    /// Closing is not enough to free the port while a forked child, or a mapping, has a copy.
    fn drop(&mut self) {
        match &self.hold {
            _ if self.process != std::process::id() => {}
            Hold::Switch(client) => drop(shutdown(client.as_fd().as_raw_fd(), Shutdown::Both)),
            Hold::Driver(device) => guest::detach(device),
        }
    }
}

impl Attachment {
    fn of(hold: Hold, runner: Runner) -> Self {
        Self { hold, runner, ticket: Ticket::fresh(), process: std::process::id() }
    }

    pub fn new(target: &Target) -> Result<(Self, Attached, Slab), Error> {
        if let (Some(path), Request::Attach(attach)) = (&target.device, &target.request) {
            let (device, about, slab) = guest::attach(path, attach)?;
            let runner = match about.mode {
                Mode::Gated => Runner::Gated(device.try_clone()?),
                _ => Runner::served(device.try_clone()?, device.try_clone()?),
            };
            return Ok((Self::of(Hold::Driver(device), runner), about, slab));
        }
        let mut client = target.connect()?;
        client.ask(&target.request)?;
        let (about, fds) = client.reply::<Attached>(PATIENCE)?;
        let mut fds = fds.into_iter();
        let mut fd = || fds.next().ok_or(SlabError);
        let (runner, slab) = if about.mode == Mode::Direct {
            let direct = Direct::new(
                &about,
                &PortMemory { slab: fd()?, state: fd()? },
                fd()?,
                fd()?.as_fd(),
            )?;
            let slab = direct.life.slab();
            (Runner::Direct(Box::new(direct)), slab)
        } else {
            let slab = Slab::map(fd()?.as_fd())?;
            (Runner::served(fd()?, fd()?), slab)
        };
        Ok((Self::of(Hold::Switch(client), runner), about, slab))
    }

    /// It hangs up when the port is no longer ours.
    pub fn connection(&self) -> BorrowedFd<'_> {
        match &self.hold {
            Hold::Switch(client) => client.as_fd(),
            Hold::Driver(device) => device.as_fd(),
        }
    }

    /// Syncs the rings that are given.
    #[inline]
    pub fn sync(&mut self, mut tx: Option<&mut Ring>, mut rx: Option<&mut Ring>) {
        let sent = tx.as_mut().is_some_and(|ring| ring.publish_head());
        let returned = rx.as_mut().is_some_and(|ring| ring.publish_head());
        match &mut self.runner {
            Runner::Direct(direct) => {
                if let (Some(_), Hold::Switch(client)) = (&tx, &mut self.hold) {
                    direct.txsync(client);
                }
                if rx.is_some() {
                    direct.life.rxsync();
                }
            }
            Runner::Gated(device) => {
                // Also with nothing new to send: only a txsync gives back what a NIC had borrowed.
                let has_slots_out = tx.as_ref().is_some_and(|ring| ring.space() < ring.slots());
                guest::sync(device, has_slots_out, rx.is_some());
            }
            Runner::Served { doorbell, rung_tx, rung_rx, .. } if sent || returned => {
                // Pairs with the leader's fence before it leaves a port: it sees our head, or we see its ticket.
                fence(SeqCst);
                let asleep = |ring: &Option<&mut Ring>, rung: &mut Ticket| {
                    ring.as_ref().is_some_and(|ring| rung.needs_ring(&ring.shared().switch_sleeps))
                };
                if (sent && asleep(&tx, rung_tx)) | (returned && asleep(&rx, rung_rx)) {
                    let _ = nix::unistd::write(doorbell, &1u64.to_ne_bytes());
                }
            }
            Runner::Served { .. } => {}
        }
        [tx, rx].into_iter().flatten().for_each(Ring::fetch_tail);
    }

    /// Asks to be rung for those events, or for none.
    pub fn set_sleeping(&mut self, events: Events, tx: &Ring, rx: &Ring) {
        let ticket = self.ticket.issue();
        let word = |wanted: Events| if events.intersects(wanted) { ticket } else { 0 };
        match &self.runner {
            Runner::Direct(direct) => direct.life.sleeps().store(word(Events::READ), Relaxed),
            Runner::Served { .. } | Runner::Gated(_) => {
                rx.shared().port_sleeps.store(word(Events::READ), Relaxed);
                tx.shared().port_sleeps.store(word(Events::WRITE | Events::SENT), Relaxed);
            }
        }
        // Pairs with the waker's fence: we see its frames, or it sees our ticket.
        fence(SeqCst);
    }

    /// Readable once we have been rung.
    pub fn bell(&self) -> BorrowedFd<'_> {
        match &self.runner {
            Runner::Served { alarm, .. } | Runner::Gated(alarm) => alarm.as_fd(),
            Runner::Direct(direct) => direct.bell.as_fd(),
        }
    }

    pub fn silence_bell(&self) {
        let mut rings = [0; 64];
        let _ = match (&self.runner, &self.hold) {
            (Runner::Served { alarm, .. }, Hold::Switch(_)) => {
                recv(alarm.as_raw_fd(), &mut rings, MsgFlags::MSG_DONTWAIT)
            }
            _ => nix::unistd::read(self.bell(), &mut rings),
        };
    }

    /// The keeper holds the other end through a restart, so this means that it is gone too.
    pub fn is_cut_off(&self) -> bool {
        poll(&mut [PollFd::new(self.connection(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}
