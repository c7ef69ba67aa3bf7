// SPDX-License-Identifier: MIT
//! The bound for one copy between two cores: a ring with one sender, no lookup and no checks.
//! The sender numbers a frame and copies it in; the receiver reads one word of each line.

use std::cell::UnsafeCell;
use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::Settings;
use crate::threads::{Apart, on_both_cpus};

const SLOTS: usize = 1024;
const BATCH: usize = 128;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line([u64; 8]);

struct Ring {
    written: Apart<AtomicUsize>,
    read: Apart<AtomicUsize>,
    lines: Box<[UnsafeCell<Line>]>,
}

// SAFETY: the two indices give each line to one thread at a time.
unsafe impl Sync for Ring {}

impl Ring {
    #[inline(always)]
    fn frame(&self, number: usize, lines: usize) -> &[UnsafeCell<Line>] {
        &self.lines[number % SLOTS * lines..][..lines]
    }

    #[inline(always)]
    fn send(&self, lines: usize, over: &AtomicBool) {
        let mut frames = vec![Line([0; 8]); BATCH * lines];
        for first in (0..).step_by(BATCH) {
            for (i, frame) in frames.chunks_exact_mut(lines).enumerate() {
                frame[0].0[2] = (first + i) as u64;
            }
            while first + BATCH - self.read.0.load(Acquire) > SLOTS {
                if over.load(Relaxed) {
                    return;
                }
                spin_loop();
            }
            // A batch never crosses the ring's end.
            let room = &self.lines[first % SLOTS * lines..][..BATCH * lines];
            for (to, from) in room.iter().zip(black_box(&frames)) {
                // SAFETY: the receiver is done with these slots. The empty statement keeps the
                // compiler from making a call to memcpy of this, which is slower here.
                unsafe {
                    *to.get() = *from;
                    std::arch::asm!("", options(nostack, preserves_flags));
                }
            }
            self.written.0.store(first + BATCH, Release);
        }
    }

    #[target_feature(enable = "avx2")]
    fn send_with_avx2(&self, lines: usize, over: &AtomicBool) {
        self.send(lines, over);
    }

    fn receive(&self, lines: usize, settings: &Settings) -> Result<f64> {
        let (start, mut next) = (Instant::now(), 0usize);
        while !next.is_multiple_of(16 * SLOTS) || start.elapsed() < settings.time {
            while self.written.0.load(Acquire) == next {
                spin_loop();
            }
            for number in next..next + BATCH {
                // SAFETY: the sender has published these slots.
                let word = |line: &UnsafeCell<Line>| unsafe {
                    (&raw const (*line.get()).0[2]).read_volatile()
                };
                let frame = self.frame(number, lines);
                ensure!(word(&frame[0]) == number as u64, "the bare ring lost its order");
                frame[1..].iter().for_each(|line| _ = word(line));
            }
            next += BATCH;
            self.read.0.store(next, Release);
        }
        Ok(next as f64 / start.elapsed().as_secs_f64() / 1e6)
    }
}

/// One run, in Mpps.
pub fn measure(settings: &Settings, size: usize) -> Result<f64> {
    let lines = size.div_ceil(64);
    let slots = (0..SLOTS * lines).map(|_| UnsafeCell::new(Line([0; 8]))).collect();
    let ring = Ring { written: Apart::default(), read: Apart::default(), lines: slots };
    let send = |over: &AtomicBool| {
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has it.
            unsafe { ring.send_with_avx2(lines, over) }
        } else {
            ring.send(lines, over);
        }
        Ok(())
    };
    Ok(on_both_cpus(settings, |over| send(over), |_| ring.receive(lines, settings))?.1)
}
