// SPDX-License-Identifier: MIT
//! Served `app` ports: the leader's side of a slab whose program is hostile.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use nix::sys::socket::{MsgFlags, send};
use pvio_core::{Leading, MappedPort, Synced, Ticket};

use crate::doorbell;
use crate::poller::Bell;

/// What came of serving a port.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub moved: bool,
    /// Its receive ring has just become full.
    pub filled: bool,
}

/// How the two sides wake each other. A program could make a read or write of anything that
/// both ends use block, or hand over a descriptor that blocks when it is closed.
#[derive(Clone)]
pub struct Signals {
    /// An eventfd that the program writes. We only watch its edges, and never read it.
    pub doorbell: Arc<OwnedFd>,
    /// A socket that only we can write. QEMU takes only an eventfd.
    pub alarm: Arc<OwnedFd>,
    pub for_vm: bool,
}

impl Signals {
    /// Also returns the program's end of the alarm.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.shutdown(Shutdown::Read)?;
        Ok((
            Self { doorbell: Bell::new()?.0, alarm: Arc::new(ours.into()), for_vm: false },
            theirs.into(),
        ))
    }

    pub fn for_vm() -> io::Result<Self> {
        Ok(Self { doorbell: Bell::new()?.0, alarm: Bell::new()?.0, for_vm: true })
    }

    pub fn ring(&self) {
        if self.for_vm {
            return doorbell::ring(&self.alarm);
        }
        // If the socket is full, it has been rung already.
        let _ = send(self.alarm.as_raw_fd(), &[1], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    }
}

pub struct AppEnd {
    pub signals: Signals,
    rung_tx: Ticket,
    rung_rx: Ticket,
}

impl AppEnd {
    pub fn new(signals: Signals) -> Self {
        Self { signals, rung_tx: Ticket::default(), rung_rx: Ticket::default() }
    }

    /// Also returns how the receive ring stands.
    pub fn serve(&mut self, life: &MappedPort, leading: &mut Leading) -> (Turn, Synced) {
        let rx = life.rxsync();
        let tx = leading.txsync(life);
        if rx.moved() || tx.moved() {
            // Pairs with the fence in the library's set_sleeping().
            fence(SeqCst);
            let queue = life.queue();
            let sent = tx.moved() && self.rung_tx.needs_ring(&queue.tx.port_sleeps);
            let received = rx.moved() && self.rung_rx.needs_ring(&queue.rx.port_sleeps);
            if sent || received {
                self.signals.ring();
            }
        }
        (
            Turn { moved: rx.moved() || tx.moved() || tx.again(), filled: rx.moved() && rx.full() },
            rx,
        )
    }

    /// Asks the program to ring when it moves those heads; 0 is for not.
    pub fn set_sleeping(life: &MappedPort, tx: u32, rx: u32) {
        life.queue().tx.switch_sleeps.store(tx, Relaxed);
        life.queue().rx.switch_sleeps.store(rx, Relaxed);
    }
}
