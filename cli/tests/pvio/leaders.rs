// SPDX-License-Identifier: MIT
//! How the leaders divide the ports among them, and when they sleep.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use pvio::Slot;

use crate::rig::*;

fn two_leaders() -> Daemon {
    let cpus = pvio_rig::allowed_cpus().unwrap();
    assert!(cpus.len() > 1, "this test needs two CPUs");
    switch(&format!("--allow-direct --cpu {},{}", cpus[0], cpus[1]))
}

/// Sends numbered frames, and checks that each arrives and in order, until `is_over` is set. Each
/// frame costs the leader a long copy, and costs this thread four bytes.
fn stream(from: &mut Port, to: &mut Port, is_over: &AtomicBool) {
    const WINDOW: u32 = 32;
    let large = frame(from.name(), Mac::of_name(to.name()), 60_000);
    let (start, buffers) = from.tx().buffers();
    buffers.chunks_exact_mut(large.len()).take(WINDOW as usize).for_each(|buffer| {
        buffer.copy_from_slice(&large);
    });
    let (mut sent, mut received) = (0u32, 0u32);
    while !is_over.load(Relaxed) || received < sent {
        while sent - received < WINDOW && !is_over.load(Relaxed) {
            let at = (sent % WINDOW) as usize * large.len();
            from.tx().buffers().1[at + 14..][..4].copy_from_slice(&sent.to_be_bytes());
            let slot =
                Slot { offset: start + at as u32, len: large.len() as u32, ..Slot::default() };
            assert!(from.tx().push_slot(slot));
            sent += 1;
        }
        from.txsync().unwrap();
        if received < sent {
            await_event(to, Events::READ);
        }
        while let Some(frame) = to.rx().pop() {
            assert_eq!(frame.data[14..18], received.to_be_bytes());
            received += 1;
        }
        to.rxsync().unwrap();
    }
}

#[test]
fn two_busy_ports_of_one_leader_end_up_apart_with_no_frame_lost_or_reordered() {
    let daemon = two_leaders();
    let mut pairs = [("a", "x"), ("b", "y")].map(|(from, to)| {
        daemon.run(&format!("port add app:{from},peer={to}"));
        daemon.run(&format!("port add app:{to}"));
        (daemon.open(from, Mode::Served), daemon.open(to, Mode::Direct))
    });
    let are_apart = || daemon.port("a").leader != daemon.port("b").leader;
    assert_eq!(["a", "b", "x"].map(|name| daemon.port(name).leader), [Some(1), Some(1), None]);

    let is_over = &AtomicBool::new(false);
    thread::scope(|scope| {
        for (from, to) in &mut pairs {
            scope.spawn(move || stream(from, to, is_over));
        }
        let outcome = scope.spawn(|| {
            until("the ports to part", are_apart);
            ["x", "y"].into_iter().for_each(|name| daemon.await_frames(name, 1000));
        });
        let outcome = outcome.join();
        is_over.store(true, Relaxed);
        outcome.unwrap();
    });

    // Both still wake their leaders.
    await_sleeping_leaders(&daemon);
    for (from, to) in &mut pairs {
        let last = frame(from.name(), Mac::of_name(to.name()), 60);
        from.send(&last).unwrap();
        assert_eq!(next_frame(to), last);
    }
}

#[test]
fn a_steady_stream_that_is_served_in_batches_arrives_whole_and_leaves_no_timer_behind() {
    let daemon = two_leaders();
    let mut receiver = daemon.receiver("b", "--count 10000");
    daemon.run(&format!("gen tx --name a --dst {} --rate 20000 --count 10000", Mac::of_name("b")));
    let report: serde_json::Value = receiver.report().unwrap();
    assert_sound(&report);
    assert_eq!(report["frames"], 10_000);

    // This sender stays attached after its stream.
    let (mut sender, start) = (daemon.open("c", Mode::Served), Instant::now());
    for number in 0..5000 {
        while start.elapsed() < number * Duration::from_micros(50) {}
        await_event(&mut sender, Events::WRITE);
        sender.send(&frame("c", Mac::BROADCAST, 60)).unwrap();
    }
    await_event(&mut sender, Events::SENT);
    await_sleeping_leaders(&daemon);
}

/// Waits until each leader is in a system call whose fourth argument, epoll's timeout, is -1.
fn await_sleeping_leaders(daemon: &Daemon) {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
    let leaders: Vec<_> = threads
        .map(|thread| thread.unwrap().path())
        .filter(|thread| {
            fs::read_to_string(thread.join("comm")).is_ok_and(|it| it.contains("leader"))
        })
        .collect();
    assert_eq!(leaders.len(), 2);
    for leader in leaders {
        until("a leader to sleep with no timeout", || {
            let call = fs::read_to_string(leader.join("syscall")).unwrap();
            words(&call).get(4).is_some_and(|timeout| timeout.ends_with("ffffffff"))
        });
    }
}
