// SPDX-License-Identifier: MIT
//! The leader: the thread that runs the body for served ports. It polls those that have been
//! busy lately, and sleeps when there are none.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::epoll::{EpollEvent, EpollFlags};
use nix::unistd::Pid;
use pvio_core::abi::{PORTS, RING_SLOTS};
use pvio_core::{Life, PortId, Ticket, Wakes};

use crate::Config;
use crate::app::{AppEnd, Turn};
use crate::poller::{Bell, Poller, Watch};
use crate::tap::TapEnd;

/// How often a busy leader looks for ports that have woken up.
const LOOK_EVERY: Duration = Duration::from_micros(25);
const LONG_ABSENCE: Duration = Duration::from_millis(1);
const ORDERS: u64 = 0;
/// Added to a port's ID, which alone stands for its bell.
const END: u64 = 1 << 16;

/// What is on the far side of a port's rings.
pub enum End {
    App(AppEnd),
    Tap(Box<TapEnd>),
    /// The leader only rings its bell.
    Direct(Ticket),
}

struct Member {
    life: Arc<Life>,
    bell: Bell,
    end: End,
    _bell_watch: Option<Watch>,
    end_watch: Option<Watch>,
    active: bool,
    moved: bool,
    last_moved: Instant,
}

impl Member {
    fn serve(&mut self, wakes: &mut Wakes) -> Turn {
        match &mut self.end {
            End::App(app) => app.serve(&self.life, wakes).0,
            End::Tap(tap) => Turn { moved: tap.serve(&self.life, wakes), filled: false },
            End::Direct(_) => Turn::default(),
        }
    }

    fn stay_awake(&mut self) {
        self.life.sleeps().store(0, Relaxed);
        AppEnd::set_sleeping(&self.life, 0, 0);
    }

    /// Asks to be rung, and looks once more. Returns false if that found work.
    fn fall_asleep(&mut self, ticket: u32, wakes: &mut Wakes) -> bool {
        self.life.sleeps().store(ticket, Relaxed);
        AppEnd::set_sleeping(&self.life, ticket, ticket);
        // Pairs with the fences in writer_close() and in the library's sync.
        fence(SeqCst);
        let End::App(app) = &mut self.end else { return !self.serve(wakes).moved };
        let (turn, rx) = app.serve(&self.life, wakes);
        if rx.full() {
            // Only the port can make room, so its senders need not pay for waking us.
            self.life.sleeps().store(0, Relaxed);
        } else if !rx.holds() {
            // The slots that it gives back can wait until more frames come.
            AppEnd::set_sleeping(&self.life, ticket, 0);
        }
        !turn.moved
    }
}

enum Order {
    Join(PortId, Box<Member>),
    Leave(PortId, SyncSender<()>),
    Stop,
}

struct Leader {
    members: Vec<Option<Box<Member>>>,
    active: Vec<PortId>,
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
    /// Gets whoever runs the port's rxsync to run it.
    fn wake(&mut self, id: PortId) {
        let Some(member) = &mut self.members[id.index()] else { return };
        if let End::Direct(rung) = &mut member.end {
            if rung.needs_ring(member.life.sleeps()) {
                member.bell.ring();
            }
        } else if !member.active {
            (member.active, member.moved) = (true, true);
            member.stay_awake();
            self.active.push(id);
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
            let turn = member.serve(&mut self.wakes);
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

    fn leave_idle_ports(&mut self, now: Instant) {
        self.active.retain(|id| {
            let Some(member) = &mut self.members[id.index()] else { return false };
            if std::mem::take(&mut member.moved) {
                member.last_moved = now;
            } else if now - member.last_moved >= self.spin {
                member.active = !member.fall_asleep(self.ticket.issue(), &mut self.wakes);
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
        let Some(id) = PortId::new((token % END) as usize) else { return };
        let Some(member) = &mut self.members[id.index()] else { return };
        match &member.end {
            _ if token < END => member.bell.silence(),
            End::Tap(tap) if tap.gone => {
                member.end_watch = None;
                self.trouble.ring();
            }
            _ => {}
        }
        self.wake(id);
    }

    /// Returns false when told to stop.
    fn obey(&mut self) -> bool {
        self.orders_bell.silence();
        while let Ok(order) = self.orders.try_recv() {
            match order {
                Order::Join(id, member) => {
                    self.members[id.index()] = Some(member);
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

    /// Sends what a program left on its ring, and no more than that if it is still adding.
    fn see_off(&mut self, id: PortId) {
        self.active.retain(|&active| active != id);
        let Some(member) = self.members[id.index()].take() else { return };
        if let End::App(_) = member.end {
            let sent = || member.life.counters().tx_frames;
            let (enough, mut others) = (sent() + u64::from(RING_SLOTS), Wakes::default());
            while member.life.txsync(&mut others).again() && sent() < enough {
                self.pass(&mut Turn::default());
            }
            others.for_each(|id| self.wake(id));
        }
    }

    fn run(mut self) {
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
            self.leave_idle_ports(now);
            if (turns.filled || !turns.moved) && !self.active.is_empty() {
                self.offer_cpu(now);
            }
            let timeout = (!self.active.is_empty()).then_some(Duration::ZERO);
            for token in self.poller.wait(&mut events, timeout) {
                if token != ORDERS {
                    self.handle(token);
                } else if !self.obey() {
                    return;
                }
            }
            looked = Instant::now();
        }
    }
}

/// The control thread's handle on the leader. Dropping it stops the leader.
pub struct LeaderHandle {
    orders: Sender<Order>,
    bell: Bell,
    poller: Poller,
    thread: Option<JoinHandle<()>>,
    _watch: Watch,
}

fn pin(cpus: &[usize]) -> nix::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| set.set(cpu))?;
    if cpus.is_empty() { Ok(()) } else { sched_setaffinity(Pid::from_raw(0), &set) }
}

impl LeaderHandle {
    /// `trouble` is rung when a TAP interface has gone.
    pub fn start(config: &Config, trouble: Bell) -> Result<Self> {
        let (poller, bell) = (Poller::new()?, Bell::new()?);
        let watch = poller.watch(&bell.0, ORDERS)?;
        let (orders, received) = channel();
        let leader = Leader {
            members: (0..PORTS).map(|_| None).collect(),
            active: Vec::with_capacity(PORTS),
            wakes: Wakes::default(),
            ticket: Ticket::fresh(),
            spin: config.spin,
            next_offer: Instant::now(),
            poller: poller.clone(),
            orders: received,
            orders_bell: bell.clone(),
            trouble,
        };
        let (report, pinned) = sync_channel(1);
        let cpus = config.cpus.clone();
        let thread = thread::Builder::new().name("pvio-leader".into()).spawn(move || {
            let _ = report.send(pin(&cpus));
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| leader.run())).is_err() {
                // A daemon with no leader would look alive. The keeper has the ports for the next.
                std::process::abort();
            }
        })?;
        let handle = Self { orders, bell, poller, thread: Some(thread), _watch: watch };
        pinned.recv()?.map_err(|_| {
            anyhow!(
                "cannot run on CPUs {:?}; give --cpu some that this process may use",
                config.cpus
            )
        })?;
        Ok(handle)
    }

    fn order(&self, order: Order) {
        let _ = self.orders.send(order);
        self.bell.ring();
    }

    pub fn join(&self, life: Arc<Life>, bell: Bell, end: End) -> nix::Result<()> {
        let (id, token) = (life.id(), life.id().index() as u64);
        let far_side = match &end {
            End::App(app) => Some(&app.signals.doorbell),
            End::Tap(tap) => Some(&tap.tun.0),
            End::Direct(_) => None,
        };
        let end_watch = far_side.map(|fd| self.poller.watch(fd, token + END)).transpose()?;
        if let (End::App(_), Some(watch)) = (&end, &end_watch) {
            watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET)?;
        }
        let _bell_watch = far_side.map(|_| self.poller.watch(&bell.0, token)).transpose()?;
        let member = Member {
            life,
            bell,
            end,
            _bell_watch,
            end_watch,
            active: false,
            moved: false,
            last_moved: Instant::now(),
        };
        self.order(Order::Join(id, Box::new(member)));
        Ok(())
    }

    /// Returns once the leader has let go of the port, and left any call that it was in.
    pub fn leave(&self, id: PortId) {
        let (done, wait) = sync_channel(1);
        self.order(Order::Leave(id, done));
        let _ = wait.recv();
    }

    pub fn stop(&mut self) {
        self.order(Order::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Drop for LeaderHandle {
    fn drop(&mut self) {
        self.stop();
    }
}
