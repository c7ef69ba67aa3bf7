// SPDX-License-Identifier: MIT
//! A leader's side of a NIC. It drives when guests do not, and takes over from one that has stalled.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use pvio_core::{Leading, MappedPort, NicLock, Wakes};

use super::card::{Card, TURN};
use crate::leader::{Datapath, Turn, Wiring, token};
use crate::rules;
use crate::sys::poller::{Bell, Watch};

/// Guests that have had this many turns since we last fell asleep are polling.
const POLLING_TURNS: u64 = 4;
/// Our second doorbell. The first is the interrupt.
const TIMER: usize = 1;

pub struct NicDatapath {
    card: Arc<Card>,
    timer: TimerFd,
    /// The timer again, to watch and to silence.
    alarm: (Bell, Watch),
    /// A guest's turn, and when we first saw it.
    suspect: Option<(NicLock, Instant)>,
    guest_turns: u64,
}

impl NicDatapath {
    pub fn new(card: Arc<Card>, wiring: &Wiring) -> std::io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let bell = Bell(Arc::new(timer.as_fd().try_clone_to_owned()?));
        let watch = wiring.poller(0).watch(&bell.0, token(wiring.id, Some(TIMER)))?;
        Ok(Self { card, timer, alarm: (bell, watch), suspect: None, guest_turns: 0 })
    }

    /// Returns whether it has taken over.
    #[cold]
    fn watch_driver(&mut self, wakes: &mut Wakes) -> bool {
        let seen = self.card.nic.lock();
        let (_, since) = *self
            .suspect
            .insert(self.suspect.filter(|it| it.0 == seen).unwrap_or((seen, Instant::now())));
        let stalled = seen.guest().is_some() && since.elapsed() >= TURN;
        let took_over = stalled && self.card.take_over(seen).is_some();
        if took_over {
            wakes.add_everybody();
        }
        took_over
    }

    /// Returns whether anything moved.
    fn drive(&mut self, port: &MappedPort, wakes: &mut Wakes) -> bool {
        rules::advance_clock(port);
        let driven = self.card.nic.drive(None, wakes);
        if driven.busy() {
            return self.watch_driver(wakes);
        }
        self.suspect = None;
        driven.moved() || driven.again()
    }
}

impl Datapath for NicDatapath {
    fn doorbell(&self) -> Option<&Arc<OwnedFd>> {
        Some(&self.card.interrupt.0)
    }

    fn on_doorbell(&mut self, _: &MappedPort, number: usize, _: &mut Wakes) -> bool {
        if number == TIMER {
            self.alarm.0.silence();
        }
        true
    }

    fn is_polled_by_guests(&self) -> bool {
        self.card.nic.guest_turns() - self.guest_turns >= POLLING_TURNS
    }

    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        self.drive(port, leading.wakes).into()
    }

    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool {
        let guests_poll = !self.card.nic.is_leader_wanted() && self.is_polled_by_guests();
        self.guest_turns = self.card.nic.guest_turns();
        let nic = &self.card.nic;
        port.sleeps().store(if guests_poll { 0 } else { ticket }, Relaxed);
        if !guests_poll {
            nic.want_interrupt();
        }
        // Pairs with the fence in writer_close().
        fence(SeqCst);
        let moved = self.drive(port, leading.wakes);
        if guests_poll || self.suspect.is_some() {
            // It fails only for a time that is not valid.
            let _ = self.timer.set(Expiration::OneShot(TURN.into()), TimerSetTimeFlags::empty());
        }
        guests_poll || !moved
    }
}
