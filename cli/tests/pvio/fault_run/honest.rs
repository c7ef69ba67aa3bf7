// SPDX-License-Identifier: MIT
//! Two ports that exchange numbered frames, and two that must get none of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use pvio::Slot;

use crate::rig::*;

const NAMES: [&str; 4] = ["left", "right", "neighbour", "stranger"];

#[derive(Default)]
struct Progress {
    /// For each sender: how many it has sent, and the next number that its receiver expects.
    sent: [AtomicU64; 2],
    next: [AtomicU64; 2],
    lost: AtomicU64,
    stop: AtomicBool,
}

pub struct Honest {
    progress: Arc<Progress>,
    thread: Option<JoinHandle<()>>,
}

fn numbered(from: usize, number: u64) -> Vec<u8> {
    let mut frame = frame(NAMES[from], Mac::of_name(NAMES[1 - from]), 22);
    let len = if number.is_multiple_of(16) { 60 + number * 7 % 3000 } else { 60 };
    frame[14..].copy_from_slice(&number.to_le_bytes());
    frame.extend((22..len).map(|at| (number * 31 + at) as u8));
    frame
}

impl Progress {
    fn check(&self, port: usize, frame: &[u8]) {
        assert_ne!(NAMES[port], "stranger", "a frame has left its VLAN");
        let is_from = |from: &usize| frame[6..12] == Mac::of_name(NAMES[*from]).0;
        let Some(from) = (0..2).find(is_from) else { return };
        assert_eq!(port, 1 - from, "a frame has reached the wrong port");
        let number = u64::from_le_bytes(frame[14..22].try_into().unwrap());
        assert!(frame == numbered(from, number), "a frame is corrupt");
        let gap =
            number.checked_sub(self.next[from].load(SeqCst)).expect("a frame came twice, or late");
        self.lost.fetch_add(gap, SeqCst);
        self.next[from].store(number + 1, SeqCst);
    }

    fn exchange(&self, mut ports: [Port; 4]) {
        while !self.stop.load(SeqCst) {
            for (n, port) in ports.iter_mut().enumerate() {
                for sent in self.sent.get(n).into_iter().cycle().take(32) {
                    if port
                        .tx()
                        .push_frame(&numbered(n, sent.load(SeqCst)), Slot::default())
                        .is_ok()
                    {
                        sent.fetch_add(1, SeqCst);
                    }
                }
                port.sync().unwrap();
                while let Some(frame) = port.rx().pop() {
                    self.check(n, frame.data);
                }
            }
            thread::sleep(Duration::from_micros(50));
        }
    }
}

impl Honest {
    pub fn start(daemon: &Daemon) -> Self {
        let mut ports = NAMES.map(|name| daemon.open(name, Mode::Served));
        // Each teaches its address with a frame that goes nowhere, which is a drop but no loss.
        for (port, name) in ports.iter_mut().zip(&NAMES[..2]) {
            port.send(&frame(name, Mac::of_name(name), 60)).unwrap();
            await_event(port, Events::SENT);
        }
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        Self { progress, thread: Some(thread::spawn(move || shared.exchange(ports))) }
    }

    /// Waits for frames that are sent from now on, and returns how many have been lost so far.
    pub fn settle(&self) -> u64 {
        let Progress { sent, next, lost, .. } = &*self.progress;
        let marks = [0, 1].map(|it| sent[it].load(SeqCst));
        until("the honest ports' frames", || {
            assert!(self.thread.as_ref().is_some_and(|it| !it.is_finished()));
            (0..2).all(|it| next[it].load(SeqCst) > marks[it])
        });
        lost.load(SeqCst)
    }

    /// Returns how many frames were checked.
    pub fn finish(&mut self) -> u64 {
        let Progress { next, lost, stop, .. } = &*self.progress;
        stop.store(true, SeqCst);
        self.thread.take().unwrap().join().unwrap();
        next[0].load(SeqCst) + next[1].load(SeqCst) - lost.load(SeqCst)
    }
}
