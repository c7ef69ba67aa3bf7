// SPDX-License-Identifier: MIT
//! A leader's loop. It polls the ports that have been busy lately, and sleeps when there are none.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::epoll::{EpollEvent, EpollFlags};
use pvio_core::abi::{PORTS, RING_SLOTS};
use pvio_core::{Leading, MappedPort, PortId, Ticket, Wakes};

use super::alarms::Alarms;
use super::datapath::{Datapath, Doorbell, Turn, from_token, token};
use super::device::{Device, Sinks};
use crate::sys::poller::{Bell, Poller, Watch};

/// How often a busy leader looks for ports that have woken up.
const LOOK_EVERY: Duration = Duration::from_micros(25);
/// A yield that took longer than this gave the CPU to something that keeps it.
const LONG_ABSENCE: Duration = Duration::from_millis(1);
/// The token of the bell for commands, which is no port's.
pub const COMMANDS: u64 = 0;

pub enum Command {
    Join(Box<ServedPort>, Option<Arc<dyn Device>>),
    Leave(PortId, SyncSender<()>),
    Stop,
}

/// A port as one leader has it.
pub struct ServedPort {
    port: Arc<MappedPort>,
    bell: Bell,
    /// `None` if the port is direct, or another leader's.
    datapath: Option<Box<dyn Datapath>>,
    /// Only the leader that runs the port's rxsync has this.
    bell_watch: Option<Watch>,
    doorbell_watch: Option<Watch>,
    /// The last ticket for which we rang whoever else runs its rxsync.
    rung: Ticket,
    is_polled: bool,
    has_moved: bool,
    last_moved: Instant,
}

impl ServedPort {
    pub fn new(
        port: &Arc<MappedPort>,
        bell: &Bell,
        datapath: Option<Box<dyn Datapath>>,
        is_home: bool,
        poller: &Poller,
    ) -> nix::Result<Self> {
        let doorbell_watch = datapath.as_ref().and_then(|it| it.doorbell()).map(|doorbell| {
            let (Doorbell::Level(fd) | Doorbell::Edge(fd)) = doorbell;
            poller.watch(fd, token(port.id(), Some(0)))
        });
        let runs_rxsync = is_home && datapath.is_some();
        let bell_watch = runs_rxsync.then(|| poller.watch(&bell.0, token(port.id(), None)));
        Ok(Self {
            port: port.clone(),
            bell: bell.clone(),
            datapath,
            bell_watch: bell_watch.transpose()?,
            doorbell_watch: doorbell_watch.transpose()?,
            rung: Ticket::default(),
            is_polled: false,
            has_moved: false,
            last_moved: Instant::now(),
        })
    }

    /// Done only once the leader has the port, because an edge that came earlier would be lost.
    fn switch_to_edges(&self) {
        let doorbell = self.datapath.as_ref().and_then(|it| it.doorbell());
        if let (Some(Doorbell::Edge(_)), Some(watch)) = (doorbell, &self.doorbell_watch) {
            // It is in the set, so this cannot fail.
            let _ = watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET);
        }
    }
}

pub struct Leader {
    ports: Vec<Option<Box<ServedPort>>>,
    polled: Vec<PortId>,
    alarms: Alarms,
    sinks: Sinks,
    wakes: Wakes,
    ticket: Ticket,
    spin: Duration,
    next_yield: Instant,
    poller: Poller,
    commands: Receiver<Command>,
    commands_bell: Bell,
    alert: Bell,
}

impl Leader {
    pub fn new(
        spin: Duration,
        poller: Poller,
        (commands, commands_bell): (Receiver<Command>, Bell),
        alert: Bell,
    ) -> Self {
        Self {
            ports: (0..PORTS).map(|_| None).collect(),
            polled: Vec::with_capacity(PORTS),
            alarms: Alarms::new(),
            sinks: Sinks::new(),
            wakes: Wakes::default(),
            ticket: Ticket::fresh(),
            spin,
            next_yield: Instant::now(),
            poller,
            commands,
            commands_bell,
            alert,
        }
    }

    fn start_polling(&mut self, id: PortId) {
        let Some(served) = &mut self.ports[id.index()] else { return };
        if let Some(datapath) = served.datapath.as_mut().filter(|_| !served.is_polled) {
            (served.is_polled, served.has_moved) = (true, true);
            datapath.stay_awake(&served.port);
            self.polled.push(id);
        }
    }

    /// Gets whoever runs the port's rxsync to run it.
    fn wake(&mut self, id: PortId) {
        let Some(served) = &mut self.ports[id.index()] else { return };
        if served.bell_watch.is_some() {
            self.start_polling(id);
        } else if served.rung.needs_ring(served.port.sleeps()) || served.port.has_returns() {
            served.bell.ring();
        }
    }

    fn wake_receivers(&mut self) {
        while let Some(id) = self.wakes.next() {
            self.wake(id);
        }
    }

    /// Gives each polled port one turn, and adds the turns to `all`.
    fn serve_all(&mut self, all: &mut Turn) {
        let mut i = 0;
        while let Some(&id) = self.polled.get(i) {
            i += 1;
            let Some(served) = &mut self.ports[id.index()] else { continue };
            let Some(datapath) = &mut served.datapath else { continue };
            let mut leading = Leading { sink: &self.sinks, wakes: &mut self.wakes };
            let turn = datapath.serve(&served.port, &mut leading);
            if turn.moved {
                (served.has_moved, all.moved) = (true, true);
                all.filled |= turn.filled;
                self.wake_receivers();
            }
        }
    }

    /// The program that we wait for may be waiting for this CPU. But if something else takes the CPU
    /// and keeps it, yielding again soon would only starve the ports.
    fn yield_cpu(&mut self, now: Instant) {
        if now >= self.next_yield {
            thread::yield_now();
            let away = now.elapsed();
            if away > LONG_ABSENCE {
                self.next_yield = now + (3 * away).min(Duration::from_secs(1));
            }
        }
    }

    /// The body makes no system call, so we wake the control thread when addresses have moved.
    fn pass_on_alert(&self) {
        let any = self.polled.first().and_then(|id| self.ports[id.index()].as_ref());
        if any.is_some_and(|served| served.port.view().notice_alert()) {
            self.alert.ring();
        }
    }

    fn stop_polling_idle_ports(&mut self, now: Instant) {
        self.polled.retain(|id| {
            let Some(served) = &mut self.ports[id.index()] else { return false };
            let Some(datapath) = &mut served.datapath else { return false };
            let is_needless = datapath.is_polled_by_guests();
            if std::mem::take(&mut served.has_moved) && !is_needless {
                served.last_moved = now;
            } else if now - served.last_moved >= self.spin || is_needless {
                let mut leading = Leading { sink: &self.sinks, wakes: &mut self.wakes };
                served.is_polled =
                    !datapath.fall_asleep(&served.port, self.ticket.issue(), &mut leading);
                if served.is_polled {
                    datapath.stay_awake(&served.port);
                    served.last_moved = now;
                } else {
                    self.alarms.set(*id, datapath.wake_after(&served.port).map(|time| now + time));
                }
            }
            served.is_polled
        });
        self.wake_receivers();
    }

    fn handle_event(&mut self, token: u64) {
        let Some((id, doorbell)) = from_token(token) else { return };
        let Some(served) = &mut self.ports[id.index()] else { return };
        match (doorbell, &mut served.datapath) {
            (Some(number), Some(datapath)) => {
                if !datapath.on_doorbell(&served.port, number, &mut self.wakes) {
                    served.doorbell_watch = None;
                }
            }
            (Some(_), None) => {}
            (None, _) => served.bell.silence(),
        }
        self.start_polling(id);
        self.wake_receivers();
    }

    /// Returns false when told to stop.
    fn run_commands(&mut self) -> bool {
        self.commands_bell.silence();
        while let Ok(command) = self.commands.try_recv() {
            match command {
                Command::Join(served, device) => {
                    let id = served.port.id();
                    self.sinks.set(id, device.map(|device| (served.port.clone(), device)));
                    served.switch_to_edges();
                    self.ports[id.index()] = Some(served);
                    self.start_polling(id);
                    self.wake(id);
                }
                Command::Leave(id, done) => {
                    self.drain_and_remove(id);
                    let _ = done.send(());
                }
                Command::Stop => return false,
            }
        }
        true
    }

    /// Sends what a program or guest left on its ring, but one ring's worth at most, since it may
    /// still be adding frames.
    fn drain_and_remove(&mut self, id: PortId) {
        self.polled.retain(|&polled| polled != id);
        self.alarms.set(id, None);
        self.sinks.set(id, None);
        let Some(served) = self.ports[id.index()].take() else { return };
        if served.datapath.as_ref().is_some_and(|it| it.drains_on_removal(&served.port)) {
            let sent = || served.port.counters().tx_frames;
            let (enough, mut receivers) = (sent() + u64::from(RING_SLOTS), Wakes::default());
            crate::rules::advance_clock(&served.port);
            served.port.without_delay(|| {
                while served.port.txsync(&mut receivers).again() && sent() < enough {
                    self.serve_all(&mut Turn::default());
                }
            });
            receivers.for_each(|id| self.wake(id));
        }
    }

    /// Takes a batch of events, and sleeps for one if no port is polled. Returns false when told to
    /// stop.
    fn take_events(&mut self, events: &mut [EpollEvent]) -> bool {
        let timeout = match self.polled.is_empty() {
            true => self.alarms.earliest().map(|at| at.saturating_duration_since(Instant::now())),
            false => Some(Duration::ZERO),
        };
        let mut has_commands = false;
        for token in self.poller.wait(events, timeout) {
            match token {
                COMMANDS => has_commands = true,
                _ => self.handle_event(token),
            }
        }
        // Commands come last. Otherwise an event of a port that has left could silence the bell of
        // the next port with its ID.
        !has_commands || self.run_commands()
    }

    pub fn run(mut self) {
        let mut events = [EpollEvent::empty(); 64];
        let mut looked = Instant::now();
        loop {
            let mut turns = Turn::default();
            let now = loop {
                self.serve_all(&mut turns);
                let now = Instant::now();
                if self.polled.is_empty() || now - looked >= LOOK_EVERY {
                    break now;
                }
            };
            self.pass_on_alert();
            self.stop_polling_idle_ports(now);
            if (turns.filled || !turns.moved) && !self.polled.is_empty() {
                self.yield_cpu(now);
            }
            if !self.take_events(&mut events) {
                return;
            }
            looked = Instant::now();
            while let Some(id) = self.alarms.pop_due(looked) {
                self.start_polling(id);
            }
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code, reason = "it maps a port's rings")]
mod tests {
    use std::sync::mpsc::{channel, sync_channel};

    use pvio_core::{Build, PortMemory, View};

    use super::*;

    #[test]
    fn an_event_of_a_port_that_has_left_does_not_silence_its_ids_next_owner() {
        let (id, view) = (PortId::new(1).unwrap(), View::create(Build::Plain).unwrap().0);
        // SAFETY: nothing runs the body.
        let port =
            unsafe { MappedPort::map(&view, id, 1, &PortMemory::create().unwrap()) }.unwrap();
        port.init(1, 0);
        let [commands_bell, old, new, alert] = [(); 4].map(|()| Bell::new().unwrap());
        let (poller, (commands, received)) = (Poller::new().unwrap(), channel());
        let join = |bell: &Bell| {
            Command::Join(
                Box::new(ServedPort::new(&port, bell, None, true, &poller).unwrap()),
                None,
            )
        };
        let _watches = [(&commands_bell, COMMANDS), (&old, token(id, None))]
            .map(|(bell, token)| poller.watch(&bell.0, token).unwrap());
        let mut leader =
            Leader::new(Duration::ZERO, poller.clone(), (received, commands_bell.clone()), alert);
        commands.send(join(&old)).unwrap();
        leader.run_commands();

        commands.send(Command::Leave(id, sync_channel(1).0)).unwrap();
        commands.send(join(&new)).unwrap();
        // Epoll reports in the order of ringing.
        [&commands_bell, &old, &new].into_iter().for_each(Bell::ring);
        assert!(leader.take_events(&mut [EpollEvent::empty(); 2]));
        assert_eq!(nix::unistd::read(&new.0, &mut [0; 8]), Ok(8));
    }
}
