// SPDX-License-Identifier: MIT
//! Round trips, one frame at a time.
#![forbid(unsafe_code)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use pvio::{Events, Port, Slot};
use pvio_control::Mac;
use serde::{Deserialize, Serialize};

use crate::check::is_whole;
use crate::frame::Kind;
use crate::plan::{flush, mpps, poll_then_wait};
use crate::receive::Announcer;
use crate::{Plan, Sent, Source};

/// After this long, a ping counts as lost.
const GIVE_UP: Duration = Duration::from_millis(500);

/// Round-trip times, in microseconds.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Rtt {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

/// A ping's report.
#[derive(Debug, Serialize, Deserialize)]
pub struct RoundTrips {
    /// Answers that came in time.
    pub frames: u64,
    /// Pings with no answer in time.
    pub lost: u64,
    /// Answers with a wrong byte.
    pub corrupt: u64,
    /// Answers that came late, or twice.
    pub reordered: u64,
    /// Millions of round trips a second.
    pub mpps: f64,
    /// How long they took.
    pub rtt_us: Rtt,
}

/// Sends a frame and waits for its answer, until the plan ends. With no destination it
/// broadcasts until somebody answers. `meanwhile` is called after each ping is sent.
pub fn ping(
    port: &mut Port,
    plan: &Plan,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<RoundTrips> {
    let mut to = plan.to.first().copied();
    let size = plan.sizes.largest();
    let mut source = Source::of_kind(Kind::Ping, plan.mac, to.unwrap_or(Mac::BROADCAST), size);
    let mut times = Histogram::<u64>::new_with_max(60_000_000_000, 3)?;
    let (start, mut corrupt, mut reordered, mut lost) = (Instant::now(), 0, 0, 0);
    loop {
        let sent = Instant::now();
        if plan.left(source.made(), sent - start).is_none() {
            break;
        }
        if plan.due(source.made(), sent - start) == 0 {
            continue;
        }
        if source.fill(port.tx(), 1) == 0 {
            poll_then_wait(port, Events::WRITE)?;
            continue;
        }
        port.txsync()?;
        meanwhile()?;
        loop {
            let frame = match port.rx().space() > 0 || poll_then_wait(port, Events::READ)? {
                true => port.rx().pop().map(|frame| frame.data),
                false => None,
            };
            match frame
                .filter(|frame| Kind::of(frame) == Some(Kind::Pong) && frame[..6] == plan.mac.0)
            {
                Some(frame) if !is_whole(frame) => corrupt += 1,
                Some(frame) if source.is_last(frame) => {
                    times.saturating_record(sent.elapsed().as_nanos() as u64);
                    source.readdress(
                        *to.get_or_insert_with(|| Mac(std::array::from_fn(|i| frame[6 + i]))),
                    );
                    break;
                }
                Some(_) => reordered += 1,
                None => {}
            }
            if sent.elapsed() > GIVE_UP {
                lost += 1;
                break;
            }
        }
    }
    ensure!(
        !times.is_empty(),
        "nobody answered port {}; run `pvio gen pong` on another port of the switch",
        port.name()
    );
    let at = |quantile| times.value_at_quantile(quantile) as f64 / 1e3;
    let rtt_us = Rtt {
        min: at(0.0),
        mean: times.mean() / 1e3,
        p50: at(0.5),
        p90: at(0.9),
        p99: at(0.99),
        p999: at(0.999),
        max: at(1.0),
    };
    Ok(RoundTrips {
        frames: times.len(),
        lost,
        corrupt,
        reordered,
        mpps: mpps(times.len(), start.elapsed()),
        rtt_us,
    })
}

/// Waits a short while for pings to `mac`, answers them, and returns how many.
pub fn answer(port: &mut Port, mac: Mac, scratch: &mut Vec<u8>) -> Result<u64> {
    let mut answered = 0;
    poll_then_wait(port, Events::READ)?;
    let (tx, rx) = port.rings();
    while let Some(frame) = rx.pop().map(|frame| frame.data) {
        if Kind::of(frame) == Some(Kind::Ping) && (frame[..6] == mac.0 || frame[0] & 1 != 0) {
            scratch.clear();
            for part in [&frame[6..12], &mac.0, &Kind::Pong.marker(), &frame[16..]] {
                scratch.extend_from_slice(part);
            }
            answered += u64::from(tx.push_frame(scratch, Slot::default()).is_ok());
        }
    }
    port.txsync()?;
    Ok(answered)
}

/// Announces the port's address, then answers pings until the plan ends.
pub fn pong(port: &mut Port, plan: &Plan) -> Result<Sent> {
    let (mut announcer, mut scratch) = (Announcer::new(), Vec::with_capacity(pvio::FRAME_MAX));
    let mut now = Instant::now();
    let (mut first, mut last, mut frames) = (None, now, 0);
    while plan.left(frames, first.map_or(Duration::ZERO, |first| now - first)).is_some()
        && plan.silence.is_none_or(|silence| now - last < silence)
    {
        announcer.tend(port, plan, now)?;
        let answered = answer(port, plan.mac, &mut scratch)?;
        now = Instant::now();
        if answered > 0 {
            (first, last, frames) = (first.or(Some(now)), now, frames + answered);
        }
    }
    flush(port)?;
    let time = first.map_or(Duration::ZERO, |first| last - first);
    Ok(Sent { frames, seconds: time.as_secs_f64(), mpps: mpps(frames, time) })
}
