// SPDX-License-Identifier: MIT
//! Traffic one way at a set rate: whether all of it arrives, how long it takes, and what it costs.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use pvio_traffic::{Checker, Generator};

use crate::Settings;
use crate::ends::End;
use crate::exchange::GIVE_UP;
use crate::load::{Load, missing};
use crate::threads::{Apart, on_both_cpus, on_first_cpu, until_over};

/// About how many frames of a trial are timed.
const TIMED: f64 = 4000.0;
/// A sender that gets fewer of its frames out has been held back, which fails a trial as loss does.
const KEPT_UP: f64 = 0.98;
const STILL_SENDING: u64 = u64::MAX;

/// Where the ends run.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    /// In one thread on the first CPU.
    OneThread,
    /// On a CPU each, polling.
    Polling,
    /// On a CPU each, with a receiver that sleeps whenever it has no frame.
    Sleeping,
}

pub struct Trial<'a> {
    pub load: &'a Load,
    /// Frames a second, evenly paced; or as many as the sender can.
    pub rate: Option<f64>,
    pub time: Duration,
    pub layout: Layout,
}

pub struct Outcome {
    pub sent: u64,
    pub checked: u64,
    /// The sender kept the rate, and every frame arrived.
    pub passed: bool,
    /// The time that the two ends spent in calls that moved frames.
    pub busy: Duration,
    /// Microseconds from before a frame was written until it had been checked.
    pub latencies: Vec<f64>,
}

/// The value that this share of the values does not exceed. With no values it is not a number.
pub fn percentile(values: &mut [f64], share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

/// When every so many frames passed one end, and how long that end was busy.
struct Log {
    every: u64,
    times: Vec<Instant>,
    busy: Duration,
}

impl Log {
    fn passed(&mut self, frames: u64, now: Instant) {
        while self.times.len() as u64 * self.every < frames {
            self.times.push(now);
        }
    }
}

struct Sender<'a> {
    end: &'a mut dyn End,
    trial: &'a Trial<'a>,
    generator: Box<dyn Generator + Send>,
    start: Option<Instant>,
    log: Log,
    total: &'a AtomicU64,
}

impl Sender<'_> {
    fn step(&mut self) -> Result<()> {
        let now = Instant::now();
        let (elapsed, made) = (now - *self.start.get_or_insert(now), self.generator.made());
        let due = match self.trial.rate {
            _ if elapsed >= self.trial.time => {
                self.total.store(made, Relaxed);
                0
            }
            Some(rate) => ((elapsed.as_secs_f64() * rate) as u64 + 1).saturating_sub(made),
            None => u64::MAX,
        };
        let most = due.min(self.trial.load.batch.into()) as u32;
        let pushed = if most > 0 { self.end.push(&mut *self.generator, most)? } else { 0 };
        self.end.sync()?;
        if pushed > 0 {
            self.log.passed(self.generator.made(), now);
            self.log.busy += now.elapsed();
        }
        Ok(())
    }
}

struct Receiver<'a> {
    end: &'a mut dyn End,
    sleeps: bool,
    checker: Checker,
    /// When a frame last came, or the sender was last seen sending.
    last: Instant,
    log: Log,
    total: &'a AtomicU64,
}

impl Receiver<'_> {
    /// Returns false once no more frames can be expected.
    fn step(&mut self) -> Result<bool> {
        let (before, total) = (Instant::now(), self.total.load(Relaxed));
        self.end.sync()?;
        let found = self.end.check(&mut self.checker, 256)? > 0;
        let passed = self.checker.tally.checked + missing(&self.checker.tally);
        if found {
            self.last = Instant::now();
            self.log.passed(passed, self.last);
            self.log.busy += self.last - before;
        } else if total == STILL_SENDING {
            self.last = before;
        }
        if !found && self.sleeps && passed < total {
            self.end.wait()?;
        }
        Ok(passed < total && before.saturating_duration_since(self.last) < GIVE_UP)
    }
}

impl Trial<'_> {
    /// Sends from the first end to the second.
    pub fn run(&self, settings: &Settings, [from, to]: [&mut dyn End; 2]) -> Result<Outcome> {
        let wanted = self.rate.map(|rate| rate * self.time.as_secs_f64());
        let every = wanted.map_or(u32::MAX.into(), |frames| (frames / TIMED) as u64 + 1);
        let log =
            || Log { every, times: Vec::with_capacity(TIMED as usize + 1), busy: Duration::ZERO };
        let total = &Apart(AtomicU64::new(STILL_SENDING));
        let total = &total.0;
        let generator = self.load.generator(0);
        let mut sender =
            Apart(Sender { end: from, trial: self, generator, start: None, log: log(), total });
        let mut receiver = Apart(Receiver {
            end: to,
            sleeps: self.layout == Layout::Sleeping,
            checker: Checker::default(),
            last: Instant::now(),
            log: log(),
            total,
        });
        let (sender, receiver) = (&mut sender.0, &mut receiver.0);
        if self.layout == Layout::OneThread {
            on_first_cpu(settings, || {
                while receiver.step()? {
                    sender.step()?;
                }
                Ok(())
            })?;
        } else {
            on_both_cpus(
                settings,
                |over| until_over(over, || sender.step()),
                |over| {
                    while !over.load(Relaxed) && receiver.step()? {}
                    Ok(())
                },
            )?;
        }
        let (sent, tally) = (sender.generator.made(), receiver.checker.tally);
        self.load.ensure_sound(&tally)?;
        let times = sender.log.times.iter().zip(&receiver.log.times);
        Ok(Outcome {
            sent,
            checked: tally.checked,
            passed: missing(&tally) == 0
                && tally.checked >= sent
                && wanted.is_none_or(|wanted| sent as f64 >= KEPT_UP * wanted.floor()),
            busy: sender.log.busy + receiver.log.busy,
            latencies: times.map(|(&sent, &came)| (came - sent).as_secs_f64() * 1e6).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One end of a cable that takes at most `room` frames, and drops the one with that number.
    struct Cable<'a> {
        frames: &'a std::sync::Mutex<Vec<Vec<u8>>>,
        room: u64,
        drops: Option<u64>,
    }

    impl End for Cable<'_> {
        fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32> {
            let count = u64::from(most).min(self.room - generator.made()) as u32;
            for _ in 0..count {
                let (number, mut frame) = (generator.made(), vec![0; 60]);
                generator.write_next(&mut frame);
                self.frames.lock().unwrap().extend((Some(number) != self.drops).then_some(frame));
            }
            Ok(count)
        }

        fn check(&mut self, checker: &mut Checker, _: u32) -> Result<u32> {
            let frames = std::mem::take(&mut *self.frames.lock().unwrap());
            frames.iter().for_each(|frame| checker.check_frames(&[frame]));
            Ok(frames.len() as u32)
        }

        fn sync(&mut self) -> Result<()> {
            Ok(())
        }

        fn wait(&mut self) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_trial_fails_if_any_frame_is_lost_or_its_sender_is_held_back() {
        let cpu = pvio_rig::allowed_cpus().unwrap()[0];
        let settings = Settings { cpus: [cpu; 2], ..Settings::default() };
        let (load, time) = (&Load::of(60), Duration::from_millis(10));
        for (rate, drops, passed) in [
            (None, None, true),
            (None, Some(0), false),
            (None, Some(5), false),
            (None, Some(9), false),
            (Some(1e6), None, false),
        ] {
            let frames = &Default::default();
            let [mut from, mut to] = [(); 2].map(|()| Cable { frames, room: 10, drops });
            let trial = Trial { load, rate, time, layout: Layout::OneThread };
            let outcome = trial.run(&settings, [&mut from, &mut to]).unwrap();
            assert_eq!(outcome.passed, passed, "{rate:?} {drops:?}");
        }
    }

    #[test]
    fn a_percentile_is_the_value_of_its_rank() {
        let mut values: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([0.5, 0.99].map(|share| percentile(&mut values, share)), [100.0, 198.0]);
        assert!(percentile(&mut [], 0.5).is_nan());
    }
}
