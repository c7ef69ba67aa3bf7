// SPDX-License-Identifier: MIT
//! A leader's handling of ports that move, leave and sleep, with scripted ports.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;

use pvio_core::{Build, PortMemory, View};

use super::super::{Datapath, Leaders, Service, Turn, token};
use super::*;
use crate::sys::lock;

/// What a port does, and what has been done to it.
#[derive(Default)]
struct Script {
    refuses_sleep: bool,
    wake_after: Option<Duration>,
    turns: usize,
    doorbells: usize,
    tickets: Vec<u32>,
}

#[derive(Clone)]
struct Scripted(Bell, Arc<Mutex<Script>>);

impl Datapath for Scripted {
    fn doorbell(&self) -> Option<&Arc<OwnedFd>> {
        Some(&self.0.0)
    }

    fn serve(&mut self, _: &MappedPort, _: &mut Leading) -> Turn {
        lock(&self.1).turns += 1;
        Turn::default()
    }

    fn fall_asleep(&mut self, _: &MappedPort, ticket: u32, _: &mut Leading) -> bool {
        let mut script = lock(&self.1);
        script.tickets.push(ticket);
        !script.refuses_sleep
    }

    fn wake_after(&self, _: &MappedPort) -> Option<Duration> {
        lock(&self.1).wake_after.take()
    }

    fn on_doorbell(&mut self, _: &MappedPort, _: usize, _: &mut Wakes) -> bool {
        lock(&self.1).doorbells += 1;
        true
    }
}

/// Two leaders with no threads, which the test steps, and a port whose home is the first.
struct Bench {
    leaders: [Leader; 2],
    control: Leaders,
    port: Arc<MappedPort>,
    slot: usize,
}

impl Bench {
    fn new() -> Self {
        let (id, view) = (PortId::new(2).unwrap(), View::create(Build::Plain).unwrap().0);
        // SAFETY: nothing runs the body.
        let port =
            unsafe { MappedPort::map(&view, id, 1, &PortMemory::create().unwrap()) }.unwrap();
        port.init(1, 0);
        let (team, mut commands) = Team::new(2).unwrap();
        let leaders = [0, 1].map(|number| {
            Leader::new((team.clone(), number), commands.remove(0), 0, Bell::new().unwrap())
        });
        Self { leaders, control: Leaders { team, threads: Vec::new() }, port, slot: home_slot(id) }
    }

    fn join(&self) -> Scripted {
        let port = Scripted(Bell::new().unwrap(), Arc::default());
        let service = Service::Single(Box::new(port.clone()));
        self.control.join(&self.port, &Bell::new().unwrap(), service).unwrap();
        port
    }

    /// Takes a leader's events without sleeping, and gives turns until its ports sleep.
    fn step(&mut self, number: usize) {
        self.control.team.members[number].bell.ring();
        assert!(self.leaders[number].take_events(&mut [EpollEvent::empty(); 8]));
        (0..100).find(|_| !self.leaders[number].give_turn());
    }

    fn joined() -> (Self, Scripted) {
        let mut bench = Self::new();
        let port = bench.join();
        (0..2).for_each(|number| bench.step(number));
        (bench, port)
    }

    fn start_move(&mut self) {
        let share = self.leaders[0].take_share(self.slot).unwrap();
        self.leaders[0].hand_over(share, 1);
    }

    fn start_leave(&self, number: usize) {
        self.control.team.allow_moves(self.port.id(), false);
        self.control.team.members[number].send(Command::Leave(self.port.id(), sync_channel(1).0));
    }

    fn holders(&self) -> [bool; 2] {
        self.leaders.each_ref().map(|leader| leader.shares[self.slot].is_some())
    }
}

#[test]
fn an_event_of_a_port_that_has_left_does_not_reach_its_ids_next_owner() {
    let (mut bench, old) = Bench::joined();
    bench.start_leave(0);
    let new = bench.join();
    // Epoll reports in the order of ringing, so the commands come first.
    old.0.ring();
    bench.step(0);
    assert_eq!([old, new].map(|port| lock(&port.1).doorbells), [1, 0]);
}

#[test]
fn a_doorbell_that_rings_during_a_move_is_answered_by_the_new_leader() {
    let (mut bench, port) = Bench::joined();
    bench.start_move();
    port.0.ring();
    [0, 1, 1].into_iter().for_each(|number| bench.step(number));
    assert_eq!((bench.holders(), bench.control.home_of(bench.port.id())), ([false, true], 1));
    let script = lock(&port.1);
    assert_eq!(script.doorbells, 1);
    assert!(script.tickets.len() > 1 && script.tickets.windows(2).all(|two| two[0] != two[1]));
}

#[test]
fn the_next_port_with_a_moved_ports_id_wakes_its_own_leader() {
    let (mut bench, _) = Bench::joined();
    bench.start_move();
    (0..2).for_each(|number| bench.start_leave(number));
    (0..2).for_each(|number| bench.step(number));
    assert_eq!(bench.holders(), [false; 2]);
    let port = bench.join();
    bench.step(0);
    port.0.ring();
    bench.step(0);
    assert_eq!(lock(&port.1).doorbells, 1);
}

#[test]
fn a_port_does_not_move_to_a_leader_that_it_has_left() {
    let (mut bench, _) = Bench::joined();
    bench.start_leave(1);
    bench.start_move();
    bench.start_leave(0);
    (0..2).for_each(|number| bench.step(number));
    assert_eq!(bench.holders(), [false; 2]);
}

#[test]
fn a_port_whose_doorbell_the_new_leader_cannot_watch_goes_back() {
    let (mut bench, port) = Bench::joined();
    let _in_the_way = bench.control.team.members[1].poller.watch(&port.0.0, COMMANDS).unwrap();
    bench.start_move();
    [1, 0].into_iter().for_each(|number| bench.step(number));
    port.0.ring();
    bench.step(0);
    assert_eq!((bench.holders(), lock(&port.1).doorbells), ([true, false], 1));
}

#[test]
fn the_next_port_with_the_id_of_one_that_left_in_a_nap_is_heard() {
    let mut bench = Bench::new();
    let (id, level) = (bench.port.id(), Bell::new().unwrap());
    let watches = bench.control.team.watches(id, 0);
    watches.mute_levels(true);
    let _watch = watches.watch(&level.0, token(id, Some(1))).unwrap();
    level.ring();
    let poller = bench.control.team.members[0].poller.clone();
    assert_eq!(poller.wait(&mut [EpollEvent::empty()], Some(Duration::ZERO)).count(), 0);
    let port = bench.join();
    (0..2).for_each(|_| bench.step(0));
    assert_eq!(lock(&port.1).doorbells, 1);
}

#[test]
fn a_port_that_cannot_sleep_is_still_served() {
    let mut bench = Bench::new();
    let port = bench.join();
    lock(&port.1).refuses_sleep = true;
    bench.step(0);
    assert_eq!(lock(&port.1).turns, 50);
}

#[test]
fn a_sleeping_port_is_served_once_more_when_it_has_asked_for_that() {
    let mut bench = Bench::new();
    let port = bench.join();
    lock(&port.1).wake_after = Some(Duration::from_millis(2));
    bench.step(0);
    let leader = &mut bench.leaders[0];
    assert!(leader.alarms.earliest().is_some());
    assert!(leader.take_events(&mut [EpollEvent::empty(); 8]));
    while leader.give_turn() {}
    assert_eq!((lock(&port.1).turns, leader.alarms.earliest()), (2, None));
}
