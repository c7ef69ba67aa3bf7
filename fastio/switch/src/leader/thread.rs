// SPDX-License-Identifier: MIT
//! A leader's loop. It gives turns to the ports that have been busy lately, looks for ports that
//! have woken up, and sleeps when polling does not pay.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use nix::sys::epoll::EpollEvent;
use pvio_core::abi::{PORTS, RING_SLOTS};
use pvio_core::{Leading, MappedPort, PortId, Ticket, Wakes, Yielder};

use super::Nanos;
use super::alarms::Alarms;
use super::balance::{Balancer, SETTLING, Usage};
use super::datapath::from_token;
use super::device::Sinks;
use super::polling::Polling;
use super::schedule::Schedule;
use super::share::{SHARES, Share, home_slot, queues_slot};
use super::team::{COMMANDS, Command, Team};
use crate::sys::poller::Bell;

/// How often a leader looks for ports that have woken up, while it has work and while it has none.
const LOOK_WHEN_BUSY: Nanos = 25_000;
const LOOK_WHEN_IDLE: Nanos = 2_000;
/// How exactly the time of a drop is known.
const CLOCK_STEP: Nanos = 10_000_000;

/// A port that this leader may send to, and so may have to wake.
struct Known {
    port: Arc<MappedPort>,
    bell: Bell,
    /// The last ticket for which we rang whoever else runs its rxsync.
    rung: Ticket,
}

pub struct Leader {
    number: usize,
    team: Arc<Team>,
    commands: Receiver<Command>,
    alert: Bell,
    ports: Box<[Option<Known>]>,
    shares: Box<[Option<Box<Share>>]>,
    sinks: Sinks,
    wakes: Wakes,
    schedule: Schedule,
    polling: Polling,
    balancer: Balancer,
    alarms: Alarms,
    yielder: Yielder,
    spin: Nanos,
    /// The clock's last reading.
    now: Nanos,
    last_work: Nanos,
    last_look: Nanos,
    next_clock_step: Nanos,
    /// All the time that has gone on turns with work.
    busy_time: Nanos,
    last_served: usize,
    /// The turns in a row that found no work, since a port last woke up.
    empty_turns: usize,
    /// Every polled port has been found to have no work since `last_work`.
    is_in_gap: bool,
    /// A receive ring has become full since the last look.
    has_filled: bool,
}

impl Leader {
    pub fn new(
        (team, number): (Arc<Team>, usize),
        commands: Receiver<Command>,
        spin: Nanos,
        alert: Bell,
    ) -> Self {
        Self {
            number,
            team,
            commands,
            alert,
            ports: (0..PORTS).map(|_| None).collect(),
            shares: (0..SHARES).map(|_| None).collect(),
            sinks: Sinks::new(),
            wakes: Wakes::default(),
            schedule: Schedule::new(SHARES),
            polling: Polling::new(spin),
            balancer: Balancer::new(number),
            alarms: Alarms::new(),
            yielder: Yielder::default(),
            spin,
            now: 0,
            last_work: 0,
            last_look: 0,
            next_clock_step: 0,
            busy_time: 0,
            last_served: 0,
            empty_turns: 0,
            is_in_gap: false,
            has_filled: false,
        }
    }

    fn start_polling(&mut self, slot: usize) {
        let Some(share) = &mut self.shares[slot] else { return };
        (self.empty_turns, share.is_quiet) = (0, false);
        (share.last_work, share.next_review) = (self.now, self.now + LOOK_WHEN_BUSY);
        if !std::mem::replace(&mut share.is_polled, true) {
            share.datapath.stay_awake(&share.port);
            self.schedule.add(slot, share.port.vlan());
        }
    }

    /// Gets whoever runs the port's rxsync to run it.
    fn wake(&mut self, id: PortId) {
        if self.shares[home_slot(id)].is_some() {
            self.start_polling(home_slot(id));
        } else if let Some(Known { port, bell, rung }) = &mut self.ports[id.index()]
            && (rung.needs_ring(port.sleeps()) || port.has_returns())
        {
            bell.ring();
        }
    }

    fn wake_receivers(&mut self) {
        while let Some(id) = self.wakes.next() {
            self.wake(id);
        }
    }

    /// Whether each polled port has just been found to have no work.
    fn is_idle(&self) -> bool {
        self.empty_turns >= self.schedule.count()
    }

    fn should_sleep(&self) -> bool {
        self.is_idle() && self.now - self.last_work >= self.polling.limit()
    }

    /// Gives the next port a turn, which may be its last before it sleeps. Returns false if no port
    /// is polled.
    #[inline(always)]
    fn give_turn(&mut self) -> bool {
        let Some(slot) = self.schedule.pick() else { return false };
        let (start, should_sleep) = (self.now, self.should_sleep());
        let share = self.shares[slot].as_mut().expect("only shares are in the schedule");
        let is_reviewed = start >= share.next_review;
        if is_reviewed {
            share.next_review = start + LOOK_WHEN_BUSY;
        }
        let is_last = (share.is_quiet && (should_sleep || start - share.last_work >= self.spin))
            || (is_reviewed && share.datapath.is_polled_by_guests());
        let mut leading = Leading { sink: &self.sinks, wakes: &mut self.wakes };
        let (turn, alarm) = if is_last {
            let may_nap = self.spin > 0 && !share.datapath.is_polled_by_guests();
            share.rest(start, may_nap, &mut leading)
        } else {
            (share.datapath.serve(&share.port, &mut leading), None)
        };

        // An empty turn can be quicker than the clock, so only every second one is timed.
        self.empty_turns = if turn.moved { 0 } else { self.empty_turns + 1 };
        if self.empty_turns.is_multiple_of(2) {
            self.now = self.team.now();
        }
        self.schedule.charge(slot, self.now - start, turn.moved);
        (self.last_served, share.is_quiet) = (slot, !turn.moved);
        if turn.moved {
            if std::mem::take(&mut self.is_in_gap) {
                self.polling.record(start - self.last_work);
            }
            share.busy += self.now - start;
            self.busy_time += self.now - start;
            (share.last_work, self.last_work) = (self.now, self.now);
            self.has_filled |= turn.filled;
        }
        if !share.is_polled {
            self.schedule.remove(slot);
            self.alarms.set(slot, alarm);
        } else if is_reviewed {
            self.schedule.set_vlan(slot, share.port.vlan());
        }
        if turn.moved || is_last {
            self.wake_receivers();
        }
        self.is_in_gap |= self.is_idle();
        true
    }

    fn is_time_to_look(&self) -> bool {
        self.now - self.last_look >= LOOK_WHEN_BUSY
            || (self.now - self.last_look.max(self.last_work) >= LOOK_WHEN_IDLE
                && self.is_idle()
                && !self.should_sleep())
    }

    /// The body makes no system call, so we wake the control thread when addresses have moved, and
    /// the dumps of the frames that devices have dropped.
    fn pass_on_alerts(&mut self) {
        let Some(view) = self.shares[self.last_served].as_ref().map(|it| it.port.view()) else {
            return;
        };
        if view.notice_alert() {
            self.alert.ring();
        }
        view.dumps_to_wake().into_iter().flatten().for_each(|id| self.wake(id));
    }

    /// The body stamps drops with the switch's clock.
    fn advance_clock(&mut self) {
        if self.now >= self.next_clock_step
            && let Some(known) = self.ports.iter().flatten().next()
        {
            known.port.view().set_clock(crate::rules::now());
            self.next_clock_step = self.now + CLOCK_STEP;
        }
    }

    /// A token does not say which of a device's shares it is for, so both are polled.
    fn handle_event(&mut self, token: u64) {
        let Some((id, doorbell)) = from_token(token) else { return };
        let shares = &mut self.shares[home_slot(id)..=queues_slot(id)];
        for share in shares.iter_mut().flatten().filter(|share| !share.is_polled) {
            share.moderation.count_wake_up();
        }
        if let (Some(number), Some(share)) = (doorbell, shares.iter_mut().flatten().next()) {
            share.on_doorbell(number, &mut self.wakes);
            self.start_polling(queues_slot(id));
        }
        self.start_polling(home_slot(id));
        self.wake_receivers();
    }

    fn add_share(&mut self, share: Box<Share>) {
        let slot = share.slot();
        self.shares[slot] = Some(share);
        self.start_polling(slot);
    }

    fn take_share(&mut self, slot: usize) -> Option<Box<Share>> {
        let mut share = self.shares[slot].take()?;
        if std::mem::take(&mut share.is_polled) {
            self.schedule.remove(slot);
        }
        self.alarms.set(slot, None);
        Some(share)
    }

    /// Gives a home share to another leader, or keeps it if its port is joining or leaving.
    fn hand_over(&mut self, mut share: Box<Share>, leader: usize) {
        share.settled_at = self.now + SETTLING;
        if let Some(share) = self.team.hand_over(share, leader) {
            self.add_share(share);
        }
    }

    fn adopt(&mut self, share: Box<Share>) {
        let id = share.port.id();
        match self.team.set_home(id, self.number) {
            Ok(()) => self.add_share(share),
            Err(_) => self.hand_over(share, self.team.home_of(id)),
        }
    }

    fn balance(&mut self) {
        // At each look, and so before each sleep, since a period may not end for a long time.
        self.team.loads[self.number].set_busy_time(self.busy_time);
        if self.team.members.len() == 1 || !self.balancer.is_due(self.now) {
            return;
        }
        let usage = self.shares.iter().flatten().map(|share| Usage {
            port: share.slot(),
            time: share.busy,
            may_move: share.is_home() && self.now >= share.settled_at,
        });
        let chosen = self.balancer.end_period(self.now, &self.team.loads, usage);
        self.shares.iter_mut().flatten().for_each(|share| share.busy = 0);
        if let Some((slot, leader)) = chosen
            && let Some(share) = self.take_share(slot)
        {
            self.hand_over(share, leader);
        }
    }

    /// Returns false when told to stop.
    fn run_commands(&mut self) -> bool {
        self.team.members[self.number].bell.silence();
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::Join { port, bell, device, share } => {
                    let id = port.id();
                    self.sinks.set(id, device.map(|device| (port.clone(), device)));
                    self.ports[id.index()] = Some(Known { port, bell, rung: Ticket::default() });
                    if let Some(share) = share {
                        share.switch_to_edges();
                        self.add_share(share);
                    }
                    self.wake(id);
                }
                Command::Adopt(share) => self.adopt(share),
                Command::Leave(id, done) => {
                    self.drain_and_remove(id);
                    let _ = done.send(());
                }
                Command::Stop => {
                    let mut shares =
                        Vec::from_iter((0..SHARES).filter_map(|slot| self.take_share(slot)));
                    shares.iter_mut().for_each(|share| self.flush(share));
                    return false;
                }
            }
        }
        true
    }

    /// Sends the frames that a share holds copies of. The other ports have their turns meanwhile.
    fn flush(&mut self, share: &mut Share) {
        while share
            .datapath
            .flush(&share.port, &mut Leading { sink: &self.sinks, wakes: &mut self.wakes })
        {
            self.give_each_a_turn();
        }
        self.wake_receivers();
    }

    fn give_each_a_turn(&mut self) {
        self.now = self.team.now();
        (0..self.schedule.count()).for_each(|_| _ = self.give_turn());
    }

    /// Sends what a program or guest left on its ring, but one ring's worth at most, since it may
    /// still be adding frames.
    fn drain_and_remove(&mut self, id: PortId) {
        self.sinks.set(id, None);
        self.ports[id.index()] = None;
        let mut shares = [queues_slot(id), home_slot(id)].map(|slot| self.take_share(slot));
        shares.iter_mut().flatten().for_each(|share| self.flush(share));
        let [_, Some(share)] = shares else { return };
        if share.datapath.drains_on_removal(&share.port) {
            let sent = || share.port.counters().tx_frames;
            let (enough, mut receivers) = (sent() + u64::from(RING_SLOTS), Wakes::default());
            crate::rules::advance_clock(&share.port);
            share.port.without_delay(|| {
                while share.port.txsync(&mut receivers).again() && sent() < enough {
                    self.give_each_a_turn();
                }
            });
            receivers.for_each(|id| self.wake(id));
        }
    }

    /// Takes a batch of events, and sleeps for one if no port is polled. Returns false when told to
    /// stop.
    fn take_events(&mut self, events: &mut [EpollEvent]) -> bool {
        let timeout = match self.schedule.count() {
            0 => self.alarms.earliest().map(|at| at.saturating_sub(self.now)),
            _ => Some(0),
        };
        let poller = &self.team.members[self.number].poller;
        let tokens = poller.wait(events, timeout.map(Duration::from_nanos));
        self.now = self.team.now();
        let mut has_commands = false;
        for token in tokens {
            match token {
                COMMANDS => has_commands = true,
                _ => self.handle_event(token),
            }
        }
        while let Some(slot) = self.alarms.pop_due(self.now) {
            self.start_polling(slot);
        }
        // Commands come last. Otherwise an event of a port that has left could reach the next port
        // with its ID.
        !has_commands || self.run_commands()
    }

    pub fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        loop {
            while self.give_turn() && !self.is_time_to_look() {}
            self.pass_on_alerts();
            self.balance();
            // The program that we wait for may be waiting for this CPU.
            let is_waiting = self.is_idle() && self.now - self.last_work >= LOOK_WHEN_IDLE;
            if (std::mem::take(&mut self.has_filled) || is_waiting) && self.schedule.count() > 0 {
                self.yielder.offer_cpu();
            }
            if !self.take_events(&mut events) {
                return;
            }
            self.now = self.team.now();
            self.last_look = self.now;
            self.advance_clock();
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code, reason = "it maps a port's rings")]
mod tests;
