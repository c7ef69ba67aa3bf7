// SPDX-License-Identifier: MIT
//! A leader's side of a NIC. It drives when guests do not, and takes over from one that has stalled.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use pvio_core::{NicLock, Wakes};

use super::{NicPort, TURN};
use crate::device::leader_of;
use crate::member::token;
use crate::poller::{Bell, Poller, Watch};

/// Guests that have had this many turns since we last fell asleep are polling.
const RELIEF: u64 = 4;
/// Our second doorbell. The first is the interrupt.
const TIMER: usize = 1;

pub struct NicEnd {
    port: Arc<NicPort>,
    timer: TimerFd,
    /// The timer again, to watch and to silence.
    alarm: (Bell, Watch),
    /// A guest's turn, and when we first saw it.
    suspect: Option<(NicLock, Instant)>,
    guest_turns: u64,
}

impl NicEnd {
    pub fn new(port: Arc<NicPort>, pollers: &[Poller]) -> std::io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let (timer, id) = (TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?, port.nic.life.id());
        let bell = Bell(Arc::new(timer.as_fd().try_clone_to_owned()?));
        let watch =
            pollers[leader_of(id, 0, pollers.len())].watch(&bell.0, token(id, Some(TIMER)))?;
        Ok(Self { port, timer, alarm: (bell, watch), suspect: None, guest_turns: 0 })
    }

    pub fn interrupt(&self) -> &Arc<OwnedFd> {
        &self.port.interrupt.0
    }

    pub fn hear(&self, doorbell: usize) {
        if doorbell == TIMER { &self.alarm.0 } else { &self.port.interrupt }.silence();
    }

    fn guest_turns(&self) -> u64 {
        self.port.nic.counters().next().map_or(0, |it| it.1)
    }

    pub fn is_relieved(&self) -> bool {
        self.guest_turns() - self.guest_turns >= RELIEF
    }

    /// Returns whether it has taken over.
    #[cold]
    fn watch_driver(&mut self, wakes: &mut Wakes) -> bool {
        let seen = self.port.nic.lock();
        let (_, since) = *self
            .suspect
            .insert(self.suspect.filter(|it| it.0 == seen).unwrap_or((seen, Instant::now())));
        let stalled = seen.guest().is_some() && since.elapsed() >= TURN;
        let took_over = stalled && self.port.take_over(seen).is_some();
        if took_over {
            wakes.add_everybody();
        }
        took_over
    }

    /// Returns whether anything moved.
    pub fn serve(&mut self, wakes: &mut Wakes) -> bool {
        let driven = self.port.nic.drive(None, wakes);
        if driven.busy() {
            return self.watch_driver(wakes);
        }
        self.suspect = None;
        driven.moved() || driven.again()
    }

    /// Returns false if there is work.
    pub fn fall_asleep(&mut self, ticket: u32, wakes: &mut Wakes) -> bool {
        let relieved = self.is_relieved();
        self.guest_turns = self.guest_turns();
        let nic = &self.port.nic;
        nic.life.sleeps().store(if relieved { 0 } else { ticket }, Relaxed);
        if !relieved {
            nic.want_interrupt();
        }
        // Pairs with the fence in writer_close().
        fence(SeqCst);
        let moved = self.serve(wakes);
        if relieved || self.suspect.is_some() {
            // It fails only for a time that is not valid.
            let _ = self.timer.set(Expiration::OneShot(TURN.into()), TimerSetTimeFlags::empty());
        }
        relieved || !moved
    }
}
