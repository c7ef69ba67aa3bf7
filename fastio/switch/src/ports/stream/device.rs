// SPDX-License-Identifier: MIT
//! One connection of a `stream` port, as the leaders see it.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use nix::sys::epoll::EpollFlags;
use pvio_core::{MappedPort, Packet, Plain, Reason};

use super::framing::End;
use super::read::Reader;
use super::write::write;
use crate::fabric::Notifier;
use crate::leader::device::{Device, Sending};
use crate::leader::{Wiring, token};
use crate::sys::lock;
use crate::sys::poller::Watch;

pub struct Stream {
    socket: Arc<OwnedFd>,
    reader: Mutex<Reader>,
    /// Held over each write.
    writing: Mutex<()>,
    /// The socket in its leader's poller, until it ends.
    watch: Mutex<Option<Watch>>,
    /// Whether that watch is for room too.
    awaits_room: AtomicBool,
    end: OnceLock<End>,
    notifier: Notifier,
}

impl Stream {
    pub fn new(socket: &Arc<OwnedFd>, wiring: &Wiring, notifier: Notifier) -> nix::Result<Self> {
        Ok(Self {
            socket: socket.clone(),
            reader: Mutex::default(),
            writing: Mutex::default(),
            watch: Mutex::new(Some(wiring.poller(0).watch(socket, token(wiring.id, Some(0)))?)),
            awaits_room: false.into(),
            end: OnceLock::new(),
            notifier,
        })
    }

    /// Why it carries no more frames, once that is so. The port is reviewed then.
    pub fn end(&self) -> Option<&End> {
        self.end.get()
    }

    pub fn finish(&self, end: End) {
        if self.end.set(end).is_ok() {
            lock(&self.watch).take();
            self.notifier.notify();
        }
    }

    fn deliver<'a, P: Packet + ?Sized + 'a>(
        &self,
        port: &MappedPort,
        frame: impl Fn(usize) -> &'a P,
        mut left: u64,
    ) -> u64 {
        let _writing = lock(&self.writing);
        match self
            .end()
            .map_or_else(|| write(&self.socket, &frame, &mut left), |_| Err(End::Closed))
        {
            Ok(()) => return left,
            // The frames that it sent before it closed are still to be read.
            Err(End::Closed) => {}
            Err(fault) => self.finish(fault),
        }
        port.drop_frames(Reason::LinkDown, frame, left);
        0
    }
}

impl Device for Stream {
    fn queues(&self) -> u64 {
        self.end().is_none().into()
    }

    fn transmit(&self, _queue: usize, to: &mut Sending) -> bool {
        let read = lock(&self.reader).transmit(&self.socket, to);
        read.map_err(|end| self.finish(end)).unwrap_or(false)
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        self.deliver(port, |i| &frames[i], which)
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        self.deliver(port, |_| frame, 1) == 0
    }

    fn offloads(&self) -> u32 {
        0
    }

    fn fall_asleep(&self, queues: u64, room: bool) -> bool {
        if queues & 1 != 0 && self.awaits_room.swap(room, Relaxed) != room {
            let output = if room { EpollFlags::EPOLLOUT } else { EpollFlags::empty() };
            // It is in the set, so this cannot fail.
            lock(&self.watch)
                .iter()
                .for_each(|watch| _ = watch.change(EpollFlags::EPOLLIN | output));
        }
        true
    }
}
