// SPDX-License-Identifier: MIT
//! The far end of the emulated NIC's wire: it checks what `guest/exercise/agent.c` sends, and
//! sends what that asks for.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;

use super::vde::Socket;

const PEER: u8 = 0xff;
const WANTS_ANSWER: u8 = 1;
const WANTS_FRAMES: u8 = 2;
const FOR_SHARES: u8 = 4;
const MAY_BE_LOST: u8 = 8;
/// After this long with no frame, an agent may be waiting for one that was lost.
const SILENCE: Duration = Duration::from_secs(5);

/// What came over the wire.
#[derive(Default, Serialize)]
pub struct Tally {
    pub frames: u64,
    /// As by a call that was cut short.
    pub lost: u64,
    /// Corrupt, repeated or out of order.
    pub wrong: Vec<String>,
    /// Each of four senders' frames, from the last one's start to the first one's end.
    pub shares: Vec<u64>,
}

fn frame(to: u8, from: u8, kind: u8, number: u32) -> Vec<u8> {
    let header = [2, 0, 0, 0, 1, to, 2, 0, 0, 0, 1, from, 0x88, 0xb5, kind, 0, 0, 0, 0, 0];
    let words = (0..5).flat_map(|i| (u64::from(number) * 0x1_0000_0001 + i).to_le_bytes());
    header.into_iter().chain(words).collect()
}

#[derive(Default)]
struct Talk {
    tally: Tally,
    last: BTreeMap<u8, u32>,
    /// The senders of the frames that count for shares, in order.
    senders: Vec<u8>,
    /// Each agent that is owed frames, in turn.
    owed: VecDeque<(u8, RangeInclusive<u32>)>,
    serial: u32,
    last_said: BTreeMap<u8, Vec<u8>>,
}

impl Talk {
    fn hear(&mut self, bytes: &[u8]) {
        let is_agents = |it: &&[u8; 24]| it[6..11] == [2, 0, 0, 0, 1] && it[12..14] == [0x88, 0xb5];
        let Some(head) = bytes.first_chunk().filter(is_agents) else { return };
        let (agent, kind) = (head[11], head[14]);
        let number = u32::from_le_bytes(std::array::from_fn(|i| head[20 + i]));
        if kind & WANTS_FRAMES != 0 {
            return self.owed.push_back((agent, 1..=number));
        }
        let last = self.last.insert(agent, number).unwrap_or_default();
        let follows = number > last || number == 1;
        if number > last && kind & MAY_BE_LOST == 0 {
            self.tally.lost += u64::from(number - last - 1);
        }
        self.tally.frames += 1;
        if bytes != frame(PEER, agent, kind, number) || !follows {
            self.tally.wrong.push(format!("agent {agent}'s frame {number}, after {last}"));
        }
        self.senders.extend((kind & FOR_SHARES != 0).then_some(agent));
        self.owed.extend((kind & WANTS_ANSWER != 0).then_some((agent, number..=number)));
    }

    fn speak(&mut self, mut send: impl FnMut(&[u8]) -> bool) {
        while let Some((agent, numbers)) = self.owed.front_mut() {
            let mut frame = frame(*agent, PEER, 0, *numbers.start());
            self.serial += 1;
            frame[16..20].copy_from_slice(&self.serial.to_le_bytes());
            if !send(&frame) {
                return;
            }
            self.last_said.insert(*agent, frame);
            numbers.next();
            let rest = self.owed.pop_front().filter(|it| !it.1.is_empty());
            self.owed.extend(rest);
        }
    }

    fn finish(mut self) -> Tally {
        let all = &self.senders;
        let start = (1..=4).filter_map(|agent| all.iter().position(|&it| it == agent)).max();
        let end = (1..=4).filter_map(|agent| all.iter().rposition(|&it| it == agent)).min();
        let during =
            start.zip(end).and_then(|(start, end)| all.get(start..=end)).unwrap_or_default();
        self.tally.shares =
            (1..=4).map(|agent| during.iter().filter(|&&it| it == agent).count() as u64).collect();
        self.tally
    }
}

/// Until the machine has ended.
pub fn talk(socket: &Socket, ended: &AtomicBool) -> Result<Tally> {
    let (card, mut talk, mut bytes) = (socket.plug(ended)?, Talk::default(), [0; 2048]);
    let mut heard = Instant::now();
    loop {
        match card.receive(&mut bytes) {
            Some(frame) => {
                talk.hear(frame);
                heard = Instant::now();
            }
            None if ended.load(Relaxed) => return Ok(talk.finish()),
            None if heard.elapsed() > SILENCE => {
                talk.last_said.values().for_each(|frame| _ = card.send(frame));
                heard = Instant::now();
            }
            None => {}
        }
        talk.speak(|frame| card.send(frame));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_a_loss_and_a_repeat_and_a_changed_byte_are_wrong() {
        let mut talk = Talk::default();
        [1, 2, 4, 4].into_iter().for_each(|number| talk.hear(&frame(PEER, 1, 0, number)));
        talk.hear(&[&frame(PEER, 1, 0, 5)[..59], &[0xff]].concat());
        talk.hear(&frame(PEER, 1, MAY_BE_LOST, 9));
        assert_eq!((talk.tally.frames, talk.tally.lost, talk.tally.wrong.len()), (6, 1, 2));
    }
}
