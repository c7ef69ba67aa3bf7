// SPDX-License-Identifier: MIT
//! The client's side of one attachment to a port: its connection, and how it gets its syncs run.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, Shutdown, recv, shutdown};
use pvio_control::{Attached, Client, Mode, PATIENCE, Request};
use pvio_core::{PortMemory, Ring, Slab, SlabError, Ticket};

use crate::direct::Direct;
use crate::options::Target;
use crate::spinning::Spinning;
use crate::{Error, Events, guest};

/// Who runs the body for this port.
enum Runner {
    /// A leader of the daemon does. We ring `doorbell` to wake it, and it makes `wakeup` readable
    /// to wake us.
    Served { doorbell: OwnedFd, wakeup: OwnedFd, tx_ticket: Ticket, rx_ticket: Ticket },
    /// This process does.
    Direct(Box<Direct>),
    /// The guest's driver does, behind a gate, when we call its device.
    Gated(OwnedFd),
}

impl Runner {
    fn served(doorbell: OwnedFd, wakeup: OwnedFd) -> Self {
        Self::Served {
            doorbell,
            wakeup,
            tx_ticket: Ticket::default(),
            rx_ticket: Ticket::default(),
        }
    }
}

/// The descriptor that reserves the port for this process while it stays open.
enum Lease {
    /// A connection to the daemon.
    Switch(Client),
    /// Inside a guest, the driver's device.
    Driver(OwnedFd),
}

pub(crate) struct Attachment {
    lease: Lease,
    runner: Runner,
    ticket: Ticket,
    spinning: Spinning,
    process: u32,
}

impl Drop for Attachment {
    /// Detaches explicitly, since closing does not free the port while a forked child or a mapping
    /// still refers to the descriptor. A forked child leaves its parent's port attached.
    fn drop(&mut self) {
        match &self.lease {
            _ if self.process != std::process::id() => {}
            Lease::Switch(client) => drop(shutdown(client.as_fd().as_raw_fd(), Shutdown::Both)),
            Lease::Driver(device) => guest::detach(device),
        }
    }
}

impl Attachment {
    fn of(lease: Lease, runner: Runner) -> Self {
        Self {
            lease,
            runner,
            ticket: Ticket::fresh(),
            spinning: Spinning::new(),
            process: std::process::id(),
        }
    }

    /// Attaches to the target. Returns the attachment, the switch's description of it, and its
    /// slab.
    pub fn new(target: &Target) -> Result<(Self, Attached, Slab), Error> {
        if let (Some(path), Request::Attach(attach)) = (&target.device, &target.request) {
            let (device, attached, slab) = guest::attach(path, attach)?;
            let runner = match attached.mode {
                Mode::Gated => Runner::Gated(device.try_clone()?),
                _ => Runner::served(device.try_clone()?, device.try_clone()?),
            };
            return Ok((Self::of(Lease::Driver(device), runner), attached, slab));
        }
        let mut client = target.connect()?;
        client.ask(&target.request)?;
        let (attached, fds) = client.reply::<Attached>(PATIENCE)?;
        let mut fds = fds.into_iter();
        let mut fd = || fds.next().ok_or(SlabError);
        let (runner, slab) = if attached.mode == Mode::Direct {
            let direct = Direct::new(
                &attached,
                &PortMemory { slab: fd()?, state: fd()? },
                fd()?,
                fd()?.as_fd(),
            )?;
            let slab = direct.port.slab();
            (Runner::Direct(Box::new(direct)), slab)
        } else {
            let slab = Slab::map(fd()?.as_fd())?;
            (Runner::served(fd()?, fd()?), slab)
        };
        Ok((Self::of(Lease::Switch(client), runner), attached, slab))
    }

    /// Returns this process's mapping of the switch, if it runs the body.
    pub fn direct(&mut self) -> Option<&mut Direct> {
        if let Runner::Direct(direct) = &mut self.runner { Some(direct) } else { None }
    }

    /// Returns the descriptor that hangs up when the switch ends the attachment.
    pub fn connection(&self) -> BorrowedFd<'_> {
        match &self.lease {
            Lease::Switch(client) => client.as_fd(),
            Lease::Driver(device) => device.as_fd(),
        }
    }

    /// Publishes the heads of the given rings, has the body run for them, and fetches their tails.
    #[inline]
    pub fn sync(&mut self, mut tx: Option<&mut Ring>, mut rx: Option<&mut Ring>) {
        let sent = tx.as_mut().is_some_and(|ring| ring.publish_head());
        let returned = rx.as_mut().is_some_and(|ring| ring.publish_head());
        // A txsync is due even with nothing new to send: only that returns the slots that a NIC borrowed.
        let has_slots_out = sent || tx.as_ref().is_some_and(|ring| ring.space() < ring.slots());
        match &mut self.runner {
            Runner::Direct(direct) => {
                if let (Some(_), Lease::Switch(client)) = (&tx, &mut self.lease) {
                    direct.follow_topology(client);
                    if has_slots_out {
                        direct.txsync(client);
                    }
                }
                if rx.is_some() {
                    direct.port.rxsync();
                }
            }
            Runner::Gated(device) => {
                guest::sync(device, has_slots_out, rx.is_some());
            }
            Runner::Served { doorbell, tx_ticket, rx_ticket, .. } if sent || returned => {
                self.spinning.reset();
                // Pairs with the leader's fence before it leaves a port: it sees our head, or we see its ticket.
                fence(SeqCst);
                let asleep = |ring: &Option<&mut Ring>, ticket: &mut Ticket| {
                    ring.as_ref()
                        .is_some_and(|ring| ticket.needs_ring(&ring.shared().switch_sleeps))
                };
                if (sent && asleep(&tx, tx_ticket)) | (returned && asleep(&rx, rx_ticket)) {
                    let _ = nix::unistd::write(doorbell, &1u64.to_ne_bytes());
                }
            }
            Runner::Served { .. } => self.spinning.count_fruitless(),
        }
        [tx, rx].into_iter().flatten().for_each(Ring::fetch_tail);
    }

    /// Asks the switch to make [`Self::wakeup`] readable on those events. `Events::NONE` withdraws
    /// the request.
    pub fn set_sleeping(&mut self, events: Events, tx: &Ring, rx: &Ring) {
        self.spinning.reset();
        let ticket = self.ticket.issue();
        let word = |wanted: Events| if events.intersects(wanted) { ticket } else { 0 };
        match &self.runner {
            Runner::Direct(direct) => direct.port.sleeps().store(word(Events::READ), Relaxed),
            Runner::Served { .. } | Runner::Gated(_) => {
                rx.shared().port_sleeps.store(word(Events::READ), Relaxed);
                tx.shared().port_sleeps.store(word(Events::WRITE | Events::SENT), Relaxed);
            }
        }
        // Pairs with the waker's fence: we see its frames, or it sees our ticket.
        fence(SeqCst);
    }

    /// Returns the descriptor that becomes readable when the switch wakes this port.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        match &self.runner {
            Runner::Served { wakeup, .. } | Runner::Gated(wakeup) => wakeup.as_fd(),
            Runner::Direct(direct) => direct.wakeup.as_fd(),
        }
    }

    /// Reads the pending wake-ups, without waiting for any.
    pub fn clear_wakeup(&self) {
        let mut rings = [0; 64];
        let _ = match (&self.runner, &self.lease) {
            (Runner::Served { wakeup, .. }, Lease::Switch(_)) => {
                recv(wakeup.as_raw_fd(), &mut rings, MsgFlags::MSG_DONTWAIT)
            }
            _ => nix::unistd::read(self.wakeup(), &mut rings),
        };
    }

    /// Returns whether the connection has hung up. The keeper holds it open through a restart of
    /// the daemon, so this means that the switch has really gone.
    pub fn has_hung_up(&self) -> bool {
        poll(&mut [PollFd::new(self.connection(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }
}
