// SPDX-License-Identifier: MIT
//! A leader: a thread that runs the body for served ports. It polls those that have been
//! busy lately, and sleeps when there are none.

use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::epoll::EpollEvent;
use pvio_core::abi::{PORTS, RING_SLOTS};
use pvio_core::{Claim, Leading, PortId, Ticket, Wakes};

use crate::app::Turn;
use crate::device::Sinks;
use crate::member::{End, Member, from_token};
use crate::poller::{Bell, Poller};

/// How often a busy leader looks for ports that have woken up.
const LOOK_EVERY: Duration = Duration::from_micros(25);
const LONG_ABSENCE: Duration = Duration::from_millis(1);
/// The token of the bell for orders, which is no port's.
pub const ORDERS: u64 = 0;

pub enum Order {
    Join(PortId, Box<Member>),
    Leave(PortId, SyncSender<()>),
    Stop,
}

pub struct Leader {
    members: Vec<Option<Box<Member>>>,
    active: Vec<PortId>,
    sinks: Sinks,
    wakes: Wakes,
    ticket: Ticket,
    spin: Duration,
    next_offer: Instant,
    poller: Poller,
    orders: Receiver<Order>,
    orders_bell: Bell,
    trouble: Bell,
}

impl Leader {
    pub fn new(
        spin: Duration,
        poller: Poller,
        orders: (Receiver<Order>, Bell),
        trouble: Bell,
    ) -> Self {
        Self {
            members: (0..PORTS).map(|_| None).collect(),
            active: Vec::with_capacity(PORTS),
            sinks: Sinks::new(),
            wakes: Wakes::default(),
            ticket: Ticket::fresh(),
            spin,
            next_offer: Instant::now(),
            poller,
            orders: orders.0,
            orders_bell: orders.1,
            trouble,
        }
    }

    fn activate(&mut self, id: PortId) {
        let Some(member) = &mut self.members[id.index()] else { return };
        if !member.active && !matches!(member.end, End::Elsewhere) {
            (member.active, member.moved) = (true, true);
            member.stay_awake();
            self.active.push(id);
        }
    }

    /// Gets whoever runs the port's rxsync to run it.
    fn wake(&mut self, id: PortId) {
        let Some(member) = &mut self.members[id.index()] else { return };
        if member.is_home() {
            self.activate(id);
        } else if member.rung.needs_ring(member.life.sleeps()) || member.life.has_returns() {
            member.bell.ring();
        }
    }

    fn wake_receivers(&mut self) {
        while let Some(id) = self.wakes.next() {
            self.wake(id);
        }
    }

    /// One turn for each active port, added to `all`.
    fn pass(&mut self, all: &mut Turn) {
        let mut i = 0;
        while let Some(&id) = self.active.get(i) {
            i += 1;
            let Some(member) = &mut self.members[id.index()] else { continue };
            let turn = member.serve(&mut Leading { sink: &self.sinks, wakes: &mut self.wakes });
            if turn.moved {
                (member.moved, all.moved) = (true, true);
                all.filled |= turn.filled;
                self.wake_receivers();
            }
        }
    }

    /// The program that we wait for may be waiting for this CPU. But if something else takes it
    /// and keeps it, offering it again would only starve the ports.
    fn offer_cpu(&mut self, now: Instant) {
        if now >= self.next_offer {
            thread::yield_now();
            let away = now.elapsed();
            if away > LONG_ABSENCE {
                self.next_offer = now + (3 * away).min(Duration::from_secs(1));
            }
        }
    }

    /// The body cannot ring, so we wake the control thread when addresses have moved.
    fn pass_on_alert(&self) {
        let any = self.active.first().and_then(|id| self.members[id.index()].as_ref());
        if any.is_some_and(|member| member.life.view().notice_alert()) {
            self.trouble.ring();
        }
    }

    fn leave_idle_ports(&mut self, now: Instant) {
        self.active.retain(|id| {
            let Some(member) = &mut self.members[id.index()] else { return false };
            let relieved = member.is_relieved();
            if std::mem::take(&mut member.moved) && !relieved {
                member.last_moved = now;
            } else if now - member.last_moved >= self.spin || relieved {
                member.active = !member.fall_asleep(
                    self.ticket.issue(),
                    &mut Leading { sink: &self.sinks, wakes: &mut self.wakes },
                );
                if member.active {
                    member.stay_awake();
                    member.last_moved = now;
                }
            }
            member.active
        });
        self.wake_receivers();
    }

    fn handle(&mut self, token: u64) {
        let Some((id, doorbell)) = from_token(token) else { return };
        if self.members[id.index()]
            .as_mut()
            .is_some_and(|member| member.hear(doorbell, &mut self.wakes))
        {
            self.trouble.ring();
        }
        self.activate(id);
        self.wake_receivers();
    }

    /// Returns false when told to stop.
    fn obey(&mut self) -> bool {
        self.orders_bell.silence();
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Join(id, member) => {
                    if let End::Device(end) = &member.end {
                        self.sinks.set(id, Some((member.life.clone(), end.device.clone())));
                    }
                    member.listen();
                    self.members[id.index()] = Some(member);
                    self.activate(id);
                    self.wake(id);
                }
                Order::Leave(id, done) => {
                    self.see_off(id);
                    let _ = done.send(());
                }
                Order::Stop => return false,
            }
        }
        true
    }

    /// Sends what a program or guest left on its ring, and no more than that if it is still adding.
    fn see_off(&mut self, id: PortId) {
        self.active.retain(|&active| active != id);
        self.sinks.set(id, None);
        let Some(member) = self.members[id.index()].take() else { return };
        if matches!(member.end, End::App(_)) || member.life.claim() == Claim::Running {
            let sent = || member.life.counters().tx_frames;
            let (enough, mut others) = (sent() + u64::from(RING_SLOTS), Wakes::default());
            while member.life.txsync(&mut others).again() && sent() < enough {
                self.pass(&mut Turn::default());
            }
            others.for_each(|id| self.wake(id));
        }
    }

    /// Takes a batch of events, and sleeps for one if no port is active. Returns false when told to stop.
    fn look(&mut self, events: &mut [EpollEvent]) -> bool {
        let timeout = (!self.active.is_empty()).then_some(Duration::ZERO);
        let mut has_orders = false;
        for token in self.poller.wait(events, timeout) {
            match token {
                ORDERS => has_orders = true,
                _ => self.handle(token),
            }
        }
        // Last, or an event of a port that has left could silence the bell of its ID's next owner.
        !has_orders || self.obey()
    }

    pub fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let mut looked = Instant::now();
        loop {
            let mut turns = Turn::default();
            let now = loop {
                self.pass(&mut turns);
                let now = Instant::now();
                if self.active.is_empty() || now - looked >= LOOK_EVERY {
                    break now;
                }
            };
            self.pass_on_alert();
            self.leave_idle_ports(now);
            if (turns.filled || !turns.moved) && !self.active.is_empty() {
                self.offer_cpu(now);
            }
            if !self.look(&mut events) {
                return;
            }
            looked = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::mpsc::{channel, sync_channel};

    use pvio_core::{Build, MappedPort, PortMemory, View};

    use super::*;
    use crate::member::token;

    #[test]
    fn an_event_of_a_port_that_has_left_does_not_silence_its_ids_next_owner() {
        let (id, view) = (PortId::new(1).unwrap(), View::create(Build::Plain).unwrap().0);
        // SAFETY: nothing runs the body.
        let life =
            unsafe { MappedPort::map(&view, id, 1, &PortMemory::create().unwrap()) }.unwrap();
        life.init(1, 0);
        let [orders_bell, old, new, trouble] = [(); 4].map(|()| Bell::new().unwrap());
        let join = |bell: &Bell| {
            let member = Member {
                life: Arc::clone(&life),
                bell: bell.clone(),
                end: End::Elsewhere,
                bell_watch: None,
                end_watch: None,
                rung: Ticket::default(),
                active: false,
                moved: false,
                last_moved: Instant::now(),
            };
            Order::Join(id, Box::new(member))
        };
        let (poller, (orders, received)) = (Poller::new().unwrap(), channel());
        let _watches = [(&orders_bell, ORDERS), (&old, token(id, None))]
            .map(|(bell, token)| poller.watch(&bell.0, token).unwrap());
        let mut leader =
            Leader::new(Duration::ZERO, poller, (received, orders_bell.clone()), trouble);
        orders.send(join(&old)).unwrap();
        leader.obey();

        orders.send(Order::Leave(id, sync_channel(1).0)).unwrap();
        orders.send(join(&new)).unwrap();
        // Epoll reports in the order of ringing.
        [&orders_bell, &old, &new].into_iter().for_each(Bell::ring);
        assert!(leader.look(&mut [EpollEvent::empty(); 2]));
        assert_eq!(nix::unistd::read(&new.0, &mut [0; 8]), Ok(8));
    }
}
