// SPDX-License-Identifier: MIT
//! Rate limits, and floods that take several turns, on a running switch.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::front_end::{MERGEABLE, guest, numbered};
use crate::rig::*;

/// At 100 frames a second, ten frames are a burst and ten more may wait.
const LIMITED: &str = "rate=100 --port app:b";

fn number_of(frame: &[u8]) -> u32 {
    u32::from_le_bytes(*frame.last_chunk().unwrap())
}

/// Sends a burst that must wait in part and then one that is far too large, from port a.
fn check_shaping(daemon: &Daemon, mut send: impl FnMut(Vec<u8>)) {
    let mut b = daemon.open("b", Mode::Served);
    let mut send_all = |numbers: std::ops::Range<u32>| {
        numbers.for_each(|number| send(numbered("a", Mac::BROADCAST, number)));
    };
    let start = Instant::now();
    send_all(0..20);
    (0..20).for_each(|number| assert_eq!(number_of(&next_frame(&mut b)), number));
    assert!(start.elapsed() >= Duration::from_millis(100));

    send_all(20..500);
    let mut got = vec![19];
    while got.last() != Some(&499) {
        got.push(number_of(&next_frame(&mut b)));
    }
    assert!(got.is_sorted_by(|a, b| a < b), "{got:?}");
    let (passed, counters) = (19 + got.len() as u64, daemon.port("a").counters);
    assert!(passed as f64 <= 100.0 * start.elapsed().as_secs_f64() + 10.0, "{passed}");
    assert_eq!((counters.tx_frames, counters.drops["over_rate"]), (500, 500 - passed));
}

#[test]
fn a_programs_frames_wait_for_its_rate_and_go_with_no_further_sync() {
    let daemon = switch(&format!("--port app:a,{LIMITED}"));
    let mut a = daemon.open("a", Mode::Served);
    check_shaping(&daemon, |frame| a.send(&frame).unwrap());
}

#[test]
fn a_virtio_guests_frames_wait_for_its_rate_and_its_buffers_come_back_at_once() {
    let daemon = switch(&format!("--port vhost-user:a,{LIMITED}"));
    let mut a = guest(&daemon, "a", MERGEABLE);
    check_shaping(&daemon, |frame| a.send(0, &frame, 30, false));
}

#[test]
fn a_containers_burst_is_delayed_and_not_dropped() {
    if !has_root() {
        return;
    }
    let [middle, ends @ ..] = [(); 3].map(|()| Namespace::new().unwrap());
    let args = words("--port tap:t0,bitrate=1M --port tap:t1");
    let daemon = Daemon::start(Path::new(PVIO), &args, Some(&middle)).unwrap();
    for (n, end) in ends.iter().enumerate() {
        end.adopt(&middle, &format!("t{n}"), &format!("198.18.0.{}/24", n + 1)).unwrap();
    }
    ends[0].run("ping -c 1 -w 30 198.18.0.2").unwrap();
    // A burst is 12,500 bytes.
    ends[0].run("ping -c 20 -l 20 -s 1000 -w 30 198.18.0.2").unwrap();
    assert_eq!(daemon.port("t0").counters.drops.get("over_rate").unwrap_or(&0), &0);
}

#[test]
fn a_frame_that_would_wait_for_minutes_is_dropped() {
    let daemon = switch("--port app:a,bitrate=1k --port app:b");
    let [mut a, _b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    [60_000, 60].into_iter().for_each(|len| a.send(&frame("a", Mac::BROADCAST, len)).unwrap());
    await_event(&mut a, Events::SENT);
    assert_eq!(daemon.port("a").counters.drops["over_rate"], 1);
}

#[test]
fn frames_that_wait_are_sent_when_their_program_closes() {
    let daemon = switch(&format!("--port app:a,{LIMITED}"));
    let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    (0..19).for_each(|number| a.send(&numbered("a", Mac::BROADCAST, number)).unwrap());
    drop(a);
    (0..19).for_each(|number| assert_eq!(number_of(&next_frame(&mut b)), number));
}

#[test]
fn a_guests_frames_that_wait_are_sent_when_it_leaves_or_the_daemon_restarts() {
    let args = format!("--port vhost-user:a,{LIMITED}");
    let mut daemon = switch(&args);
    let mut b = daemon.open("b", Mode::Served);
    for restarts in [true, false] {
        let mut a = guest(&daemon, "a", MERGEABLE);
        (0..15).for_each(|n| a.send(0, &numbered("a", Mac::BROADCAST, n), usize::MAX, false));
        if restarts {
            daemon.process.signal(Signal::SIGUSR2).unwrap();
            daemon.start_again(&words(&args), None).unwrap();
            daemon.run("port set a rate=101");
        } else {
            daemon.run("port del a");
        }
        (0..15).for_each(|number| assert_eq!(number_of(&next_frame(&mut b)), number));
    }
}

#[test]
fn an_idle_port_with_a_limit_wakes_no_thread() {
    let daemon = switch(&format!("--port app:a,{LIMITED}"));
    let [mut a, _b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    (0..15).for_each(|number| a.send(&numbered("a", Mac::BROADCAST, number)).unwrap());
    await_event(&mut a, Events::SENT);
    await_stillness(daemon.process.pid(), || std::thread::sleep(Duration::from_millis(500)));
}

#[test]
fn a_guests_flood_that_takes_many_turns_reaches_every_port_once_and_in_order() {
    let daemon = switch("--port vhost-user:a");
    let mut a = guest(&daemon, "a", MERGEABLE);
    let mut ports = Vec::from_iter((0..40).map(|n| daemon.open(&format!("p{n}"), Mode::Served)));
    // Each takes over 1 MiB to flood. The guest reuses its buffers for the next ones.
    let frames = Vec::from_iter((0..12).map(|n| frame("a", Mac::BROADCAST, 40_000 + n)));
    frames.iter().for_each(|frame| a.send(0, frame, usize::MAX, false));
    for port in &mut ports {
        frames.iter().for_each(|frame| assert!(next_frame(port) == *frame));
    }
    let counters = daemon.port("a").counters;
    assert_eq!((counters.tx_frames, counters.tx_flooded), (12, 12));
    assert!(counters.tx_syncs >= 24, "{counters:?}");
}
