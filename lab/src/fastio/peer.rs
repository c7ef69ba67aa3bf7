// SPDX-License-Identifier: MIT
//! The far end of the emulated NIC's wire: it checks what `guest/exercise/agent.c` sends, and
//! sends what that asks for. That file explains the frames.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use serde::Serialize;

use super::wire::{Answer, Frame, Socket, TOP_RATE};

const PEER: u8 = 0xff;
const WANTS_ANSWER: u8 = 1;
const WANTS_FRAMES: u8 = 2;
const FOR_SHARES: u8 = 4;
const SETS_RATE: u8 = 8;
const STARTS: u8 = 16;
const SMALLEST: usize = 60;
/// The FCS, the preamble and the gap between frames.
const OVERHEAD: usize = 24;
/// After a burst, the machine gets this long to fall asleep again, and the second for each frame.
const REST_NS: (u64, u64) = (1_500_000, 200_000);

/// What came over the wire.
#[derive(Default, Serialize)]
pub struct Tally {
    pub frames: u64,
    pub lost: u64,
    /// Corrupt, repeated or out of order.
    pub wrong: Vec<String>,
    /// Each of four senders' frames, from the last one's start to the first one's end.
    pub shares: Vec<u64>,
    /// The part of the time that the wire was busy, from the first of their frames to the last.
    pub line_use: Option<f64>,
}

/// The bytes between the first 60 and the last 8 mean nothing.
fn frame(to: u8, from: u8, kind: u8, number: u32, size: usize) -> Frame {
    let header = [2, 0, 0, 0, 1, to, 2, 0, 0, 0, 1, from, 0x88, 0xb5, kind, 0, 0, 0, 0, 0];
    let word = |i: u64| (u64::from(number) * 0x1_0000_0001 + i).to_le_bytes();
    let mut frame = Vec::from_iter(header.into_iter().chain((0..5).flat_map(word)));
    frame.resize(size.max(SMALLEST), 0);
    let end = frame.len() - 8;
    frame[end..].copy_from_slice(&word(4));
    frame
}

fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.get(..SMALLEST) == other.get(..SMALLEST) && one.last_chunk::<8>() == other.last_chunk()
}

/// The frames that an agent has asked for.
#[derive(Default)]
struct Order {
    sent: u32,
    wanted: u32,
    size: usize,
    /// How many go together; 0 for all at once.
    burst: u8,
}

#[derive(Default)]
struct Talk {
    tally: Tally,
    megabits: u64,
    last: BTreeMap<u8, u32>,
    /// The frames that count for shares: each one's sender, when it came, and its time on the wire.
    shared: Vec<(u8, u64, f64)>,
    orders: BTreeMap<u8, Order>,
    answers: Vec<Frame>,
    next_burst_ns: u64,
}

impl Talk {
    fn hear(&mut self, now_ns: u64, bytes: &[u8]) {
        let is_agents = |it: &&[u8; 24]| it[6..11] == [2, 0, 0, 0, 1] && it[12..14] == [0x88, 0xb5];
        let Some(head) = bytes.first_chunk().filter(is_agents) else { return };
        let (agent, kind) = (head[11], head[14]);
        let number = u32::from_le_bytes(std::array::from_fn(|i| head[20 + i]));
        if kind == STARTS {
            let _ = (self.last.remove(&agent), self.orders.remove(&agent));
            return;
        }
        if kind == SETS_RATE {
            self.megabits = number.max(1).into();
            return;
        }
        if kind == WANTS_FRAMES {
            let order = self.orders.entry(agent).or_default();
            let size = u16::from_le_bytes([head[16], head[17]]).into();
            *order = Order { wanted: number, size, burst: head[15], ..*order };
            return;
        }
        let last = self.last.insert(agent, number).unwrap_or_default();
        self.tally.frames += 1;
        self.tally.lost += u64::from(number.saturating_sub(last + 1));
        if number <= last || !is_same(bytes, &frame(PEER, agent, kind, number, bytes.len())) {
            self.tally.wrong.push(format!("agent {agent}'s frame {number}, after {last}"));
        }
        if kind & FOR_SHARES != 0 {
            let line_ns = (bytes.len() + OVERHEAD) as f64 * 8e3 / self.megabits as f64;
            self.shared.push((agent, now_ns, line_ns));
        }
        if kind & WANTS_ANSWER != 0 {
            self.answers.push(frame(agent, PEER, WANTS_ANSWER, number, SMALLEST));
        }
    }

    fn is_owing(&self) -> bool {
        self.orders.values().any(|order| order.sent != order.wanted)
    }

    /// The agents' frames take turns.
    fn speak(&mut self, now_ns: u64) -> Answer {
        let mut frames = take(&mut self.answers);
        let burst = self.orders.values().filter(|it| it.sent != it.wanted).map(|it| it.burst).max();
        let mut room = match burst.map(u64::from) {
            None | Some(0) => u64::MAX,
            Some(_) if now_ns < self.next_burst_ns => 0,
            Some(burst) => {
                self.next_burst_ns = now_ns + REST_NS.0 + burst * REST_NS.1;
                burst
            }
        };
        while room > 0 && self.is_owing() {
            for (&agent, order) in self.orders.iter_mut().filter(|it| it.1.sent != it.1.wanted) {
                (order.sent, room) = (order.sent + 1, room.saturating_sub(1));
                frames.push(frame(agent, PEER, 0, order.sent, order.size));
            }
        }
        let report_at_ns = if self.is_owing() { self.next_burst_ns } else { u64::MAX };
        Answer { frames, report_at_ns, megabits: self.megabits }
    }

    fn finish(mut self) -> Tally {
        let all = &self.shared;
        let start = (1..=4).filter_map(|agent| all.iter().position(|it| it.0 == agent)).max();
        let end = (1..=4).filter_map(|agent| all.iter().rposition(|it| it.0 == agent)).min();
        let during =
            start.zip(end).and_then(|(start, end)| all.get(start..=end)).unwrap_or_default();
        self.tally.shares =
            (1..=4).map(|agent| during.iter().filter(|it| it.0 == agent).count() as u64).collect();
        let busy_ns: f64 = all.iter().skip(1).map(|it| it.2).sum();
        self.tally.line_use =
            all.first().zip(all.last()).map(|(first, last)| busy_ns / (last.1 - first.1) as f64);
        self.tally
    }
}

/// Until the machine has ended.
pub fn talk(socket: &Socket, ended: &AtomicBool) -> Result<Tally> {
    let mut talk = Talk { megabits: TOP_RATE, ..Talk::default() };
    socket.serve(ended, |now_ns, frames| {
        frames.iter().for_each(|frame| talk.hear(now_ns, frame));
        talk.speak(now_ns)
    })?;
    Ok(talk.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_a_loss_and_a_repeat_and_a_changed_byte_are_wrong() {
        let mut talk = Talk::default();
        [1, 2, 4, 4].into_iter().for_each(|number| talk.hear(0, &frame(PEER, 1, 0, number, 60)));
        talk.hear(0, &[&frame(PEER, 1, 0, 5, 1500)[..1499], &[0xff]].concat());
        assert_eq!((talk.tally.frames, talk.tally.lost, talk.tally.wrong.len()), (5, 1, 2));
    }

    #[test]
    fn a_burst_waits_for_the_rest_after_the_one_before() {
        let (mut talk, mut order) = (Talk::default(), frame(PEER, 1, WANTS_FRAMES, 6, 60));
        order[15] = 4;
        talk.hear(0, &order);
        let first = talk.speak(0);
        assert_eq!((first.frames.len(), talk.speak(first.report_at_ns - 1).frames.len()), (4, 0));
        let last = talk.speak(first.report_at_ns);
        assert_eq!((last.frames.len(), last.report_at_ns), (2, u64::MAX));
    }

    #[test]
    fn a_pause_between_shared_frames_lowers_the_use_of_the_line() {
        // At this rate a frame takes a microsecond.
        let mut talk = Talk { megabits: 672, ..Talk::default() };
        for (number, at_ns) in [(1, 0), (2, 1000), (3, 4000)] {
            talk.hear(at_ns, &frame(PEER, 1, FOR_SHARES, number, 60));
        }
        assert_eq!(talk.finish().line_use, Some(0.5));
    }
}
