// SPDX-License-Identifier: MIT
//! The log. A thread of its own writes it to standard error, so that nobody else waits for its
//! reader. Lines that find the queue full are dropped and counted.

use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::sys::spawn_vital;

const QUEUE_BYTES: usize = 256 << 10;
/// How long [`flush`] waits for a reader that has stopped.
const FLUSH_TIME: Duration = Duration::from_millis(500);

struct Queue {
    lines: Vec<u8>,
    is_writing: bool,
    lost: u64,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), is_writing: false, lost: 0 });
static CHANGED: Condvar = Condvar::new();

/// Takes the daemon's log, one whole line in each write, and never waits.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.lines.len() + line.len() > QUEUE_BYTES {
            queue.lost += 1;
        } else {
            queue.lines.extend(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_for_ever() {
    let (mut queue, mut reported) = (QUEUE.lock(), 0);
    loop {
        CHANGED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let mut lines = std::mem::take(&mut queue.lines);
        let lost = queue.lost - std::mem::replace(&mut reported, queue.lost);
        if lost > 0 {
            let _ = writeln!(lines, "{lost} lines of the log were lost, because nobody read it");
        }
        queue.is_writing = true;
        let written =
            parking_lot::MutexGuard::unlocked(&mut queue, || io::stderr().write_all(&lines));
        if written.is_err() {
            queue.lost += lines.iter().filter(|&&byte| byte == b'\n').count() as u64;
        }
        queue.is_writing = false;
        CHANGED.notify_all();
    }
}

/// Starts the writing thread. Lines that came earlier have waited for it.
pub fn start() -> io::Result<()> {
    spawn_vital("pvio-log", write_for_ever).map(drop)
}

/// Waits, briefly, until the lines so far are written.
pub fn flush() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
    CHANGED.wait_while_for(&mut QUEUE.lock(), is_busy, FLUSH_TIME);
}

/// How many lines have been lost.
pub fn lines_lost() -> u64 {
    QUEUE.lock().lost
}
