// SPDX-License-Identifier: MIT
//! Sending test frames, or those of a capture.
#![forbid(unsafe_code)]

use std::time::Instant;

use anyhow::{Result, ensure};
use pvio::{Error, Events, Port, Slot, TxRing};
use pvio_control::Mac;
use serde::{Deserialize, Serialize};

use crate::plan::{flush, mpps, poll_then_wait};
use crate::{Capture, Mix, Plan, Source};

/// Frames between looks at the clock, when batches are smaller and there is no rate to keep.
const CLOCK_EVERY: u32 = 256;

/// A sender's report.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sent {
    /// Frames that the switch took. It may have dropped some: see its counters.
    pub frames: u64,
    /// How long that took.
    pub seconds: f64,
    /// Millions of frames a second.
    pub mpps: f64,
}

/// Syncs the frames that `fill` puts on the ring, and returns how many.
#[inline(always)]
fn by_ring(port: &mut Port, fill: impl FnOnce(&mut TxRing) -> u32) -> Result<u32, Error> {
    let pushed = fill(port.tx());
    port.txsync().map(|()| pushed)
}

/// `send` sends up to that many frames and says how many.
fn drive(
    port: &mut Port,
    plan: &Plan,
    mut send: impl FnMut(&mut Port, u32) -> Result<u32, Error>,
) -> Result<Sent> {
    let (start, mut frames) = (Instant::now(), 0);
    loop {
        let elapsed = start.elapsed();
        let Some(left) = plan.left(frames, elapsed) else { break };
        let mut allowed = left.min(plan.due(frames, elapsed)).min(plan.batch.max(CLOCK_EVERY));
        while allowed > 0 {
            let pushed = send(port, allowed.min(plan.batch))?;
            if pushed == 0 {
                poll_then_wait(port, Events::WRITE)?;
                break;
            }
            frames += u64::from(pushed);
            allowed -= pushed;
        }
        // What others flood is not for us, but left on the ring it would show as our fault.
        port.rx().release(u32::MAX);
        port.rxsync()?;
    }
    let flushed = flush(port)? && port.is_connected();
    ensure!(
        flushed,
        "the switch stopped taking frames from port {}; check that `pvio switch` is running",
        port.name()
    );
    let time = start.elapsed();
    Ok(Sent { frames, seconds: time.as_secs_f64(), mpps: mpps(frames, time) })
}

/// Sends numbered frames.
pub fn send(port: &mut Port, plan: &Plan) -> Result<Sent> {
    let to = if plan.to.is_empty() { &[Mac::BROADCAST] } else { &plan.to[..] };
    if plan.is_mixed() {
        let mut mix = Mix::new(plan.mac, to, &plan.sizes, plan.addresses).stamping(plan.stamp);
        return drive(port, plan, |port, most| by_ring(port, |ring| mix.fill(ring, most)));
    }
    let size = plan.sizes.largest();
    let mut sources: Vec<Source> =
        to.iter().map(|&to| Source::new(plan.mac, to, size).stamping(plan.stamp)).collect();
    let mut turn = 0;
    drive(port, plan, |port, most| {
        let pushed = sources[turn].send(port, most)?;
        if pushed > 0 {
            turn = if turn + 1 == sources.len() { 0 } else { turn + 1 };
        }
        Ok(pushed)
    })
}

/// Sends a capture's frames: once, or round and round if the plan has a count or a time.
pub fn replay(port: &mut Port, plan: &Plan, capture: &Capture) -> Result<Sent> {
    let once = plan.time.is_none().then_some(capture.frames().len() as u64);
    let plan = Plan { count: plan.count.or(once), ..plan.clone() };
    let mut frames = capture.frames().cycle().peekable();
    drive(port, &plan, |port, most| {
        by_ring(port, |ring| {
            let mut push =
                || frames.next_if(|frame| ring.push_frame(frame, Slot::default()).is_ok());
            (0..most).take_while(|_| push().is_some()).count() as u32
        })
    })
}
