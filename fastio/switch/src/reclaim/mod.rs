// SPDX-License-Identifier: MIT
//! Gives the memory that a burst took back to the kernel. It reads only what receivers record in
//! their state, so it also serves direct programs, whose frames the daemon never sees.
//!
//! It has a thread of its own, because punching a hole waits for the file's lock, which a client can
//! hold. It never punches while it has the registry's lock.

mod history;
#[cfg(test)]
#[allow(unsafe_code, reason = "they map ports' rings")]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::time::Duration;

use pvio_core::{Chunk, MappedPort, PortId};
use tracing::warn;

use self::history::History;
use crate::fabric::{Attachment, Fabric};
use crate::registry::SharedRegistry;
use crate::sys::spawn_vital;

/// The time between looks while some slab has memory that may come back.
const LOOK_SOON: Duration = Duration::from_secs(2);
/// The time between looks otherwise. Nothing tells us of a direct program's traffic.
const LOOK_IDLY: Duration = Duration::from_secs(5);
/// The most bytes of a slab that are held at a time. These four chunks cost a lone sender two of
/// its 64.
const HOLD_MAX: usize = 288 << 10;
/// How long a stop waits for a hole that is being punched.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// Holds the next few of `chunks` that can be had. Returns where they lie, with neighbours joined.
fn hold_some(
    port: &MappedPort,
    history: &mut History,
    chunks: &mut impl Iterator<Item = Chunk>,
) -> Vec<Range<usize>> {
    let (mut holes, mut held) = (Vec::<Range<usize>>::new(), 0);
    while held < HOLD_MAX
        && let Some(chunk) = chunks.find(|&chunk| port.hold_chunk(chunk, history.is_quiet()))
    {
        history.note_given_back(port, chunk);
        let bytes = chunk.bytes();
        held += bytes.len();
        match holes.last_mut() {
            Some(last) if last.end == bytes.start => last.end = bytes.end,
            _ => holes.push(bytes),
        }
    }
    holes
}

/// An attachment's ID and generation.
type Key = (PortId, u32);

fn key_of(attachment: &Attachment) -> Key {
    (attachment.port.id(), attachment.record.generation)
}

fn find(fabric: &Fabric, key: Key) -> Option<&Attachment> {
    fabric.attachment(key.0).filter(|attachment| key_of(attachment) == key)
}

struct Reclaimer {
    registry: SharedRegistry,
    histories: BTreeMap<Key, History>,
    /// Closes when the daemon stops.
    running: Receiver<()>,
}

impl Reclaimer {
    fn busy_attachments(&mut self) -> Vec<Key> {
        let fabric = &self.registry.lock().fabric;
        if self.histories.len() > fabric.attachments().count() {
            self.histories.retain(|&key, _| find(fabric, key).is_some());
        }
        let busy = fabric.attachments().filter(|attachment| {
            self.histories.entry(key_of(attachment)).or_default().needs_look(&attachment.port)
        });
        busy.map(key_of).collect()
    }

    /// Gives back what one slab no longer needs. Returns whether more may come back soon, or `None`
    /// if the slab is not to be touched any more.
    fn reclaim(&mut self, key: Key) -> Option<bool> {
        let history = self.histories.get_mut(&key)?;
        let mut registry = self.registry.lock();
        let attachment = find(&registry.fabric, key)?;
        let ((unused, has_more), memory) =
            (history.look(&attachment.port), attachment.memory.clone());
        let has_any = has_more || !unused.is_empty();
        // A sleeping leader has not seen the last frames come back, so their lane is not drained.
        if has_any && !attachment.runs_the_body() && attachment.port.has_unseen_releases() {
            attachment.bell.ring();
        }
        let mut unused = unused.into_iter();
        loop {
            let port = &find(&registry.fabric, key)?.port;
            port.release_chunks();
            let is_stopping = self.running.try_recv() == Err(TryRecvError::Disconnected);
            if is_stopping || registry.fabric.has_pinned_slabs() {
                return None;
            }
            let holes = hold_some(port, history, &mut unused);
            if holes.is_empty() {
                parking_lot::MutexGuard::unlock_fair(registry);
                return Some(has_any && !history.is_quiet());
            }
            parking_lot::MutexGuard::unlocked_fair(&mut registry, || {
                if let Err(error) = holes.into_iter().try_for_each(|hole| memory.punch(hole)) {
                    warn!("cannot give a slab's memory back: {error}");
                }
            });
        }
    }

    fn run(mut self) {
        let mut pause = LOOK_IDLY;
        while self.running.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            pause = LOOK_IDLY;
            for key in self.busy_attachments() {
                if self.reclaim(key) == Some(true) {
                    pause = LOOK_SOON;
                }
            }
        }
    }
}

pub struct ReclaimThread {
    running: Sender<()>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

impl ReclaimThread {
    pub fn start(registry: SharedRegistry) -> io::Result<Self> {
        let ((running, is_running), (alive, ended)) = (channel(), channel());
        spawn_vital("pvio-reclaim", move || {
            Reclaimer { registry, histories: BTreeMap::new(), running: is_running }.run();
            drop(alive);
        })?;
        Ok(Self { running, ended })
    }

    /// Waits for the hole that is being punched, because the next daemon frees the chunks that we
    /// hold.
    pub fn stop(self) {
        drop(self.running);
        let _ = self.ended.recv_timeout(STOP_PATIENCE);
    }
}
