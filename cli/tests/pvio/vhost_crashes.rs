// SPDX-License-Identifier: MIT
//! The daemon is killed while it works on a `vhost-user` guest's rings.
//!
//! A kill at a random time almost never lands between two stores to a ring. So the leader is also
//! stepped through a burst, and a new daemon is given each state that the rings pass through.

use std::collections::VecDeque;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::front_end::*;
use crate::rig::*;

/// Guest memory up to here holds the rings of the first pair.
const RINGS_END: usize = 0x23000;
const RX: usize = 0;
const TX: usize = 1;

fn number_of(frame: &[u8]) -> u32 {
    u32::from_le_bytes(frame[56..60].try_into().unwrap())
}

fn post(guest: &mut FrontEnd, number: u32, cut: usize) {
    guest.post(0, &[vec![0; 12], numbered("a", ALL, number)].concat(), cut, false);
}

/// Long enough for that many buffers of 2,048 bytes.
fn long(number: u32, buffers: usize) -> Vec<u8> {
    [numbered("app", ALL, number), vec![number as u8; 2048 * (buffers - 1) + 100]].concat()
}

/// The daemon's leader, which runs only when it is told to.
struct Stepped(Pid);

impl Stepped {
    fn stop(daemon: &Daemon) -> Self {
        let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let read = |task: &std::fs::DirEntry, name| std::fs::read_to_string(task.path().join(name));
        let leader =
            tasks.flatten().find(|it| read(it, "comm").is_ok_and(|it| it.contains("leader")));
        let leader = leader.unwrap();
        until("the leader to sleep", || read(&leader, "stat").unwrap().contains(") S "));
        let thread = Pid::from_raw(leader.file_name().to_str().unwrap().parse().unwrap());
        ptrace::seize(thread, ptrace::Options::empty()).unwrap();
        ptrace::interrupt(thread).unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        Self(thread)
    }

    fn step(&self) {
        ptrace::step(self.0, None).unwrap();
        waitpid(self.0, Some(WaitPidFlag::__WALL)).unwrap();
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.0, None);
    }
}

/// A guest at one moment: its rings in memory, and what its driver remembers of them.
struct Snapshot {
    memory: Vec<u8>,
    rings: Vec<Bookkeeping>,
}

type Bookkeeping = ((u16, u16), (u16, u16), VecDeque<Vec<Part>>);

impl Snapshot {
    fn of(guest: &FrontEnd) -> Self {
        let rings = guest.rings.iter().map(|it| (it.offered, it.taken, it.in_flight.clone()));
        Self { memory: guest.read(0, RINGS_END), rings: rings.collect() }
    }

    /// Connects the guest again as it was, so that the switch knows only what the rings say.
    fn restore(&self, guest: &mut FrontEnd, daemon: &Daemon) {
        guest.stream.shutdown(std::net::Shutdown::Both).unwrap();
        until("the guest to be gone", || daemon.port("a").pid.is_none());
        guest.write(0, &self.memory);
        for (ring, kept) in guest.rings.iter_mut().zip(&self.rings) {
            (ring.offered, ring.taken, ring.in_flight) = kept.clone();
        }
        guest.stream = connect(daemon, "a");
        guest.start();
    }
}

/// Steps the leader until it has given back that many of a ring's buffers.
/// Returns each state of the ring, and whether `has_sent` held at any time in that state.
fn states(
    leader: Stepped,
    guest: &mut FrontEnd,
    ring: usize,
    buffers: usize,
    mut has_sent: impl FnMut() -> bool,
) -> Vec<(Snapshot, bool)> {
    let look = |guest: &FrontEnd| {
        let at = guest.rings[ring].at;
        [guest.read(at, 16 * usize::from(SIZE)), guest.read(at + 8192, 6 + 8 * usize::from(SIZE))]
    };
    let (mut states, mut last) = (vec![(Snapshot::of(guest), false)], look(guest));
    loop {
        leader.step();
        let now = look(guest);
        let changed = now != std::mem::replace(&mut last, now.clone());
        if changed {
            states.push((Snapshot::of(guest), false));
        }
        states.last_mut().unwrap().1 = has_sent();
        if changed {
            let kept = (guest.rings[ring].taken, guest.rings[ring].in_flight.clone());
            let done = std::iter::from_fn(|| guest.take(ring)).count() == buffers;
            (guest.rings[ring].taken, guest.rings[ring].in_flight) = kept;
            if done {
                return states;
            }
        }
    }
}

#[test]
fn after_any_instruction_of_a_burst_a_new_daemon_repeats_none_of_it_and_returns_every_buffer() {
    let daemon = switch("--spin 0 --port vhost-user:a,peer=b --port vhost-user:b");
    let mut b = guest(&daemon, "b", 0);
    for layout in LAYOUTS {
        let mut a = guest(&daemon, "a", layout);
        // The burst goes round the end of the ring.
        for number in 0..SIZE - 4 {
            a.send(0, &numbered("a", ALL, number.into()), 2048, false);
            b.receive(0);
        }
        let leader = Stepped::stop(&daemon);
        [30, 2048, 40].into_iter().for_each(|cut| post(&mut a, 1, cut));
        let mut sent = 0;
        let states = states(leader, &mut a, TX, 3, || {
            sent += std::iter::from_fn(|| b.try_receive(0)).count();
            sent > 0
        });
        assert!(sent == 3 && states.len() > 3, "{sent} {}", states.len());
        for (step, (state, has_sent)) in states.iter().enumerate() {
            state.restore(&mut a, &daemon);
            post(&mut a, 2, 40);
            (0..4).for_each(|_| _ = a.await_used(TX));
            let again =
                std::iter::repeat_with(|| number_of(&b.receive(0))).take_while(|&it| it == 1);
            let allowed: &[usize] = match (step, has_sent) {
                (_, true) => &[0],
                (0, false) => &[3],
                _ => &[0, 3],
            };
            assert!(allowed.contains(&again.count()), "{layout:x} {step}");
        }
    }
    assert_says(&daemon.process.errors(), "up to 3 of its frames may have been lost");
}

#[test]
fn after_any_instruction_of_a_delivery_a_guest_gets_whole_frames_and_its_ring_goes_on() {
    let daemon = switch("--spin 0 --port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    // Descriptors in a buffer, and buffers in the frame.
    for (layout, parts, buffers) in [(PACKED, 1, 3), (PACKED, 3, 1), (PACKED, 2, 3), (0, 2, 3)] {
        let mut a = FrontEnd::new(connect(&daemon, "a"), layout | MERGEABLE, 1);
        a.make_room(0, 16, parts);
        for number in 0..(usize::from(SIZE) - 1) / parts {
            app.send(&numbered("app", ALL, number as u32)).unwrap();
            a.receive(0);
        }
        let (leader, frame) = (Stepped::stop(&daemon), long(1, parts * buffers));
        app.send(&frame).unwrap();
        let states = states(leader, &mut a, RX, buffers, || false);
        let first = a.rings[RX].in_flight.iter().take(buffers).flatten();
        let written: Vec<_> = first.map(|part| (part.0, a.read(part.0, 2048))).collect();
        assert!(states.len() > 3, "{}", states.len());
        for (step, (state, _)) in states.iter().enumerate() {
            written.iter().for_each(|(address, bytes)| a.write(*address, bytes));
            state.restore(&mut a, &daemon);
            // A short frame, and a second crash before the rest of those buffers are used.
            app.send(&long(2, 1)).unwrap();
            let mut got = a.receive(0);
            if got == frame {
                got = a.receive(0);
            }
            assert!(got == long(2, 1), "{layout:x} {parts} {buffers} {step}");
            Snapshot::of(&a).restore(&mut a, &daemon);
            for number in 3..40 {
                app.send(&long(number, 3)).unwrap();
                assert!(a.receive(0) == long(number, 3), "{layout:x} {parts} {buffers} {step}");
            }
        }
    }
}

#[test]
fn a_packed_ring_goes_on_after_the_front_end_has_discarded_frames_from_its_old_base() {
    let daemon = switch("--port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    // Buffers wait from position 120 on, and the old base is 128, which is 0. In the last case the
    // ring is full, and its USED bit changes in one place, which is the wrong one.
    for (waiting, descriptors) in [(6, 2), (32, 2), (64, 1)] {
        let mut a = guest(&daemon, "a", PACKED);
        for number in 0..60 {
            a.send(0, &numbered("a", ALL, number), 40, false);
            next_frame(&mut app);
        }
        a.stream.shutdown(std::net::Shutdown::Both).unwrap();
        until("the guest to be gone", || daemon.port("a").pid.is_none());
        (0..waiting).for_each(|_| post(&mut a, 1, 80 / usize::from(descriptors)));
        // As QEMU does, it marks only the first descriptor of each.
        let discarded = waiting * descriptors - 8;
        for index in (0..discarded).step_by(descriptors.into()) {
            a.write(a.rings[TX].at + 16 * u64::from(index) + 14, &[0x80, 0x80]);
        }
        a.rings[TX].base = 1 << 15 | discarded;
        Snapshot::of(&a).restore(&mut a, &daemon);
        (0..waiting).for_each(|_| _ = a.await_used(TX));
        for number in 2..100 {
            a.send(0, &numbered("a", ALL, number), 40, false);
            assert_eq!(next_frame(&mut app), numbered("a", ALL, number));
        }
    }
}

#[test]
fn kills_under_load_repeat_no_frame_and_need_no_reset() {
    let args = words("--port vhost-user:a,peer=b --port vhost-user:b");
    let mut daemon = switch(&args.join(" "));
    for layout in LAYOUTS {
        let mut a = guest(&daemon, "a", layout);
        let mut b = FrontEnd::new(connect(&daemon, "b"), layout | MERGEABLE, 1);
        b.make_room(0, 32, 2);
        let (mut sent, mut last) = (0, 0);
        for round in 0..20 {
            let (enough, start) = (sent + 30, std::time::Instant::now());
            let mut fill = |a: &mut FrontEnd| {
                while a.take(TX).is_some() {}
                while a.rings[TX].in_flight.len() < 12 {
                    sent += 1;
                    a.post(
                        0,
                        &[vec![0; 12], long(sent, 1 + sent as usize % 5)].concat(),
                        2048,
                        false,
                    );
                }
            };
            while last < enough {
                assert!(start.elapsed() < PATIENCE, "{layout:x} has stalled in round {round}");
                fill(&mut a);
                while let Some(frame) = b.try_receive(0) {
                    let number = number_of(&frame);
                    assert!(number > last && frame == long(number, 1 + number as usize % 5));
                    last = number;
                }
            }
            // The daemon is woken with a full ring, and killed a little later each time.
            daemon.process.signal(Signal::SIGSTOP).unwrap();
            fill(&mut a);
            daemon.process.signal(Signal::SIGCONT).unwrap();
            (0..round * 5).for_each(|_| drop(a.read(0, 4096)));
            daemon.process.signal(Signal::SIGKILL).unwrap();
            daemon.start_again(&args, None).unwrap();
            for (guest, name) in [(&mut b, "b"), (&mut a, "a")] {
                guest.stream = connect(&daemon, name);
                guest.start();
            }
        }
    }
}

#[test]
fn a_packed_ring_goes_on_behind_a_chain_that_another_device_has_given_back() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, mut app) = (guest(&daemon, "a", PACKED), daemon.open("app", Mode::Served));
    a.ask(GET_VRING_BASE, &[TX as u64], &[]);
    post(&mut a, 1, 5);
    a.write(a.rings[TX].at + 14, &[0x80, 0x80]);
    a.rings[TX].base += a.rings[TX].offered.0;
    a.set_up_ring(TX as u64);
    a.await_used(TX);
    a.send(0, &numbered("a", ALL, 2), 40, false);
    assert_eq!(next_frame(&mut app), numbered("a", ALL, 2));
    until("the counters", || daemon.port("a").counters.tx_frames > 0);
    assert_eq!(daemon.port("a").counters.tx_frames, 1);
}
