// SPDX-License-Identifier: MIT
//! Receiving and checking frames.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pvio::{Events, Port};
use pvio_control::Mac;
use serde::{Deserialize, Serialize};

use crate::plan::{flush, mpps, poll_then_wait};
use crate::{Checker, Plan, Tally, announce, nth_address};

/// Well inside the default ageing time.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(30);

/// A receiver's report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Received {
    /// Test frames, whole or not; or all frames, if there was no test frame among them.
    pub frames: u64,
    /// The details.
    #[serde(flatten)]
    pub tally: Tally,
    /// From the first frame to the last.
    pub seconds: f64,
    /// Millions of frames a second, corrupt ones left out.
    pub mpps: f64,
}

/// Announces a port's first `addresses` addresses. Its own comes last, so once the switch knows
/// that one it knows them all.
pub fn announce_all(port: &mut Port, mac: Mac, addresses: u32) -> Result<(), pvio::Error> {
    for n in (0..addresses).rev() {
        if port.tx().space() == 0 && !flush(port)? {
            break;
        }
        announce(port, nth_address(mac, n as u16))?;
    }
    Ok(())
}

/// Keeps the switch knowing a silent port's addresses, through ageing and resets.
pub(crate) struct Announcer(Option<(Instant, u32)>);

impl Announcer {
    pub fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn tend(&mut self, port: &mut Port, plan: &Plan, now: Instant) -> Result<(), pvio::Error> {
        if self.0.is_some_and(|(last, epoch)| epoch == port.epoch() && now - last < ANNOUNCE_EVERY)
        {
            return Ok(());
        }
        self.0 = Some((now, port.epoch()));
        announce_all(port, plan.mac, plan.addresses)
    }
}

/// Whether these are test frames, and how many: a replayed capture is counted as well, but
/// stray frames do not spoil a test.
fn counted(tally: &Tally) -> (bool, u64) {
    let test = tally.checked + tally.corrupt;
    if test > 0 { (true, test) } else { (false, tally.other) }
}

/// Announces the port's addresses, then receives until the plan ends.
pub fn receive(port: &mut Port, plan: &Plan) -> Result<Received> {
    let (mut checker, mut announcer) = (Checker::default(), Announcer::new());
    let mut now = Instant::now();
    let (mut first, mut last) = (None, now);
    loop {
        announcer.tend(port, plan, now)?;
        let before = counted(&checker.tally);
        let elapsed = first.map_or(Duration::ZERO, |first| now - first);
        let Some(left) = plan.left(before.1.saturating_add(checker.tally.lost), elapsed) else {
            break;
        };
        if plan.silence.is_some_and(|silence| now - last >= silence) {
            break;
        }
        poll_then_wait(port, Events::READ)?;
        now = Instant::now();
        checker.check(port.rx(), left.min(plan.batch.max(256)));
        let after = counted(&checker.tally);
        if after != before {
            last = now;
            if first.is_none() || after.0 != before.0 {
                first = Some(now);
            }
        }
    }
    ensure!(port.is_connected(), pvio::Error::Disconnected(port.name().to_owned()));
    let (tally, time) = (checker.tally, first.map_or(Duration::ZERO, |first| last - first));
    let frames = counted(&tally).1;
    Ok(Received {
        frames,
        tally,
        seconds: time.as_secs_f64(),
        mpps: mpps(frames - tally.corrupt, time),
    })
}
