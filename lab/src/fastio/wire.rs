// SPDX-License-Identifier: MIT
//! Wires for Bochs's cards. Bochs reports what a card has sent and waits for the far end's answer,
//! so a wire runs in the emulator's time. The other side is `eth_wire.cc`, among the builder's files.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::mem::take;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tempfile::TempDir;

/// In Mbit/s: a line rate that no emulated CPU keeps up with.
pub const TOP_RATE: u64 = 100_000;
/// How often each end of a cable asks for the other's frames.
const CABLE_NS: u64 = 250_000;

pub type Frame = Vec<u8>;

/// What the far end does after a report.
pub struct Answer {
    /// They arrive one after the other, at the line rate.
    pub frames: Vec<Frame>,
    /// When to report again at the latest. A frame from the card is reported in any case.
    pub report_at_ns: u64,
    /// The line rate from now on, both ways.
    pub megabits: u64,
}

/// Where one card connects.
pub struct Socket {
    _dir: TempDir,
    listener: UnixListener,
    pub path: PathBuf,
}

fn read_bytes<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn read_frame(from: &mut impl Read) -> io::Result<Frame> {
    let mut frame = vec![0; u32::from_ne_bytes(read_bytes(from)?) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn answer_reports(
    mut card: &UnixStream,
    mut far_end: impl FnMut(u64, Vec<Frame>) -> Answer,
) -> io::Result<()> {
    let mut reports = BufReader::new(card);
    while !reports.fill_buf()?.is_empty() {
        let now_ns = u64::from_ne_bytes(read_bytes(&mut reports)?);
        let count = u64::from_ne_bytes(read_bytes(&mut reports)?);
        let sent = (0..count).map(|_| read_frame(&mut reports)).collect::<Result<_, _>>()?;
        let Answer { frames, report_at_ns, megabits } = far_end(now_ns, sent);
        let head = [report_at_ns, 8_000_000 / megabits, frames.len() as u64];
        let mut answer = head.map(u64::to_ne_bytes).concat();
        for frame in frames {
            answer.extend((frame.len() as u32).to_ne_bytes());
            answer.extend(frame);
        }
        card.write_all(&answer)?;
    }
    Ok(())
}

impl Socket {
    pub fn new() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("wire");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        Ok(Self { _dir: dir, listener, path })
    }

    /// Waits for the card. Then, until the machine has ended, `far_end` gets the emulator's time in
    /// nanoseconds and the frames that the card has sent.
    pub fn serve(
        &self,
        ended: &AtomicBool,
        far_end: impl FnMut(u64, Vec<Frame>) -> Answer,
    ) -> Result<()> {
        let card = loop {
            match self.listener.accept() {
                Err(it) if it.kind() == ErrorKind::WouldBlock && !ended.load(Relaxed) => {
                    thread::sleep(Duration::from_millis(10))
                }
                accepted => break accepted?.0,
            }
        };
        Ok(answer_reports(&card, far_end)?)
    }
}

/// Joins two cards until the machine has ended.
pub fn cable(ends: &[Socket; 2], ended: &AtomicBool) -> Result<()> {
    let under_way = Mutex::new([Vec::new(), Vec::new()]);
    let serve = |end: usize| {
        ends[end].serve(ended, |now_ns, sent| {
            let mut under_way = under_way.lock().unwrap_or_else(|it| it.into_inner());
            under_way[1 - end].extend(sent);
            let frames = take(&mut under_way[end]);
            Answer { frames, report_at_ns: now_ns + CABLE_NS, megabits: TOP_RATE }
        })
    };
    beside(|| serve(0), |_| serve(1)).map(drop)
}

/// Runs `wire` for as long as `machine` runs.
pub fn beside<T, U: Send>(
    machine: impl FnOnce() -> Result<T>,
    wire: impl FnOnce(&AtomicBool) -> Result<U> + Send,
) -> Result<(T, U)> {
    let ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let wire = scope.spawn(|| wire(&ended));
        let result = machine();
        ended.store(true, Relaxed);
        Ok((result?, wire.join().unwrap_or_else(|it| std::panic::resume_unwind(it))?))
    })
}
