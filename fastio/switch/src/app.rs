// SPDX-License-Identifier: MIT
//! Served `app` ports: the leader's side of a slab whose program is hostile.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};
use pvio_core::{Life, Synced, Ticket, Wakes};

/// What came of serving a port.
#[derive(Clone, Copy, Default)]
pub struct Turn {
    pub moved: bool,
    /// Its receive ring has just become full.
    pub filled: bool,
}

pub struct AppEnd {
    /// A socket, since the program could make a write to a shared eventfd block.
    pub doorbell: Arc<OwnedFd>,
    rung_tx: Ticket,
    rung_rx: Ticket,
}

impl AppEnd {
    pub fn new(doorbell: Arc<OwnedFd>) -> Self {
        Self { doorbell, rung_tx: Ticket::default(), rung_rx: Ticket::default() }
    }

    /// Also returns how the receive ring stands.
    pub fn serve(&mut self, life: &Life, wakes: &mut Wakes) -> (Turn, Synced) {
        let rx = life.rxsync();
        let tx = life.txsync(wakes);
        if rx.moved() || tx.moved() {
            // Pairs with the fence in the library's set_sleeping().
            fence(SeqCst);
            let queue = life.queue();
            let sent = tx.moved() && self.rung_tx.needs_ring(&queue.tx.port_sleeps);
            let received = rx.moved() && self.rung_rx.needs_ring(&queue.rx.port_sleeps);
            if sent || received {
                self.ring();
            }
        }
        (
            Turn { moved: rx.moved() || tx.moved() || tx.again(), filled: rx.moved() && rx.full() },
            rx,
        )
    }

    pub fn ring(&self) {
        let _ =
            send(self.doorbell.as_raw_fd(), &[1], MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
    }

    /// Takes the program's rings off the doorbell. Returns false once it has closed its end.
    pub fn silence(&self) -> bool {
        matches!(
            recv(self.doorbell.as_raw_fd(), &mut [0; 256], MsgFlags::MSG_DONTWAIT),
            Ok(1..) | Err(Errno::EAGAIN)
        )
    }

    /// Asks the program to ring when it moves those heads; 0 is for not.
    pub fn set_sleeping(life: &Life, tx: u32, rx: u32) {
        life.queue().tx.switch_sleeps.store(tx, Relaxed);
        life.queue().rx.switch_sleeps.store(rx, Relaxed);
    }
}
