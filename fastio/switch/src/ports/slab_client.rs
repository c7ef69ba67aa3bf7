// SPDX-License-Identifier: MIT
//! Serving a slab whose rings a hostile client writes: an `app` port's program, or a `vm` port's
//! guest.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use nix::sys::socket::{MsgFlags, send};
use pvio_core::{Leading, MappedPort, Synced, Ticket};

use crate::handover::{Descriptor, Received};
use crate::leader::{Datapath, Turn, set_sleep_ticket};
use crate::rules;
use crate::sys::eventfd;
use crate::sys::poller::Bell;

/// What kind of descriptor wakes a client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Alarm {
    /// A socket that only we can write, so that the client cannot make our write block.
    Socket,
    /// QEMU takes nothing else.
    Eventfd,
}

/// How the leader and a client wake each other. We make both descriptors, because a client could
/// hand over one that blocks when it is read, written or closed.
#[derive(Clone)]
pub struct Signals {
    /// An eventfd that the client writes.
    pub doorbell: Arc<OwnedFd>,
    pub alarm: Arc<OwnedFd>,
    kind: Alarm,
}

impl Signals {
    /// Also returns the program's end of the alarm.
    pub fn for_program() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.shutdown(Shutdown::Read)?;
        let (doorbell, alarm) = (Bell::new()?.0, Arc::new(ours.into()));
        Ok((Self { doorbell, alarm, kind: Alarm::Socket }, theirs.into()))
    }

    pub fn for_guest() -> io::Result<Self> {
        Ok(Self { doorbell: Bell::new()?.0, alarm: Bell::new()?.0, kind: Alarm::Eventfd })
    }

    pub fn restore(kept: &mut Received, kind: Alarm) -> Option<Self> {
        let mut take = |name| kept.take(name).ok().map(Arc::new);
        Some(Self { doorbell: take("doorbell")?, alarm: take("alarm")?, kind })
    }

    pub fn descriptors(&self) -> [(&'static str, Descriptor); 2] {
        [("doorbell", self.doorbell.clone()), ("alarm", self.alarm.clone())]
    }

    pub fn wake_client(&self) {
        if self.kind == Alarm::Eventfd {
            return eventfd::ring(&self.alarm);
        }
        // If the socket is full, the client has been woken already.
        let _ = send(self.alarm.as_raw_fd(), &[1], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    }
}

pub struct SlabDatapath {
    pub signals: Signals,
    /// The last tickets for which we woke the client.
    rung_tx: Ticket,
    rung_rx: Ticket,
}

/// Asks the client to ring when it moves the heads of those rings; 0 is for not ringing.
fn ask_for_doorbell(port: &MappedPort, tx: u32, rx: u32) {
    port.queue().tx.switch_sleeps.store(tx, Relaxed);
    port.queue().rx.switch_sleeps.store(rx, Relaxed);
}

/// [`Datapath::fall_asleep`], with `sync` for the last look.
pub fn fall_asleep(port: &MappedPort, ticket: u32, sync: impl FnOnce() -> (Turn, Synced)) -> bool {
    set_sleep_ticket(port, ticket);
    ask_for_doorbell(port, ticket, ticket);
    // Pairs with the fences in writer_close() and in the client's sync.
    fence(SeqCst);
    let (turn, rx) = sync();
    if rx.full() {
        // Only the client can make room, so its senders need not pay for waking us.
        set_sleep_ticket(port, 0);
    } else if !rx.holds() {
        // The slots that it gives back can wait until more frames come.
        ask_for_doorbell(port, ticket, 0);
    }
    !turn.moved
}

impl SlabDatapath {
    pub fn new(signals: Signals) -> Self {
        Self { signals, rung_tx: Ticket::default(), rung_rx: Ticket::default() }
    }

    /// Runs both syncs, and wakes the client if it waits for them. It also returns how the receive
    /// ring stands.
    #[inline]
    pub fn sync(&mut self, port: &MappedPort, leading: &mut Leading) -> (Turn, Synced) {
        let rx = port.rxsync();
        rules::advance_clock(port);
        let tx = leading.txsync(port);
        if rx.moved() || tx.moved() {
            // Pairs with the fence in the library's set_sleeping().
            fence(SeqCst);
            let queue = port.queue();
            let sent = tx.moved() && self.rung_tx.needs_ring(&queue.tx.port_sleeps);
            let received = rx.moved() && self.rung_rx.needs_ring(&queue.rx.port_sleeps);
            if sent || received {
                self.signals.wake_client();
            }
        }
        let moved = rx.moved() || tx.moved() || tx.again();
        (Turn { moved, filled: rx.moved() && rx.full() }, rx)
    }
}

impl Datapath for SlabDatapath {
    fn doorbell(&self) -> Option<&Arc<OwnedFd>> {
        Some(&self.signals.doorbell)
    }

    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        self.sync(port, leading).0
    }

    fn stay_awake(&mut self, port: &MappedPort) {
        set_sleep_ticket(port, 0);
        ask_for_doorbell(port, 0, 0);
    }

    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool {
        fall_asleep(port, ticket, || self.sync(port, leading))
    }

    fn drains_on_removal(&self, _: &MappedPort) -> bool {
        true
    }
}
