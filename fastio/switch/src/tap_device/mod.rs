// SPDX-License-Identifier: MIT
//! A TAP interface as the leaders see it, for `tap` and `netdev` ports.

#[forbid(unsafe_code)]
mod coalesce;
#[forbid(unsafe_code)]
pub mod queues;
#[allow(unsafe_code, reason = "it gives the body pointers to frames")]
mod read;
#[allow(unsafe_code, reason = "it gives the kernel pointers to frames")]
mod write;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use pvio_core::abi::OFFLOAD_UDP;
use pvio_core::{MappedPort, Packet, Plain, Reason};

use self::write::Writer;
use crate::fabric::Notifier;
use crate::frame::flow::bits;
use crate::frame::mtu;
use crate::leader::device::{BURST, Device, Sending};
use crate::leader::{Wiring, token};
use crate::sys::lock;
use crate::sys::netlink::Link;
use crate::sys::poller::Watch;
use crate::sys::tun::{Queues, splits_udp_for_tunnels};

/// One queue of frames from the kernel. It has a cache line of its own, as only its leader uses it.
#[repr(align(64))]
struct Queue {
    fd: Arc<OwnedFd>,
    /// Its leader waits for the descriptor to be ready, so until then a read would find nothing.
    is_asleep: AtomicBool,
    /// The last turn found frames. The first frame after a pause is probably alone and awaited, so
    /// it is sent at once, before the read that would look for a second.
    is_busy: AtomicBool,
}

pub struct Tap {
    queues: Vec<Queue>,
    /// Each queue, in its leader's poller.
    watches: Mutex<Vec<Watch>>,
    writer: Writer,
    offloads: AtomicU32,
    /// See [`Tap::set_outlet`]. It is 0 while that interface is down.
    mtu: AtomicU32,
    /// The `OFFLOAD_` flags with which this kernel must not be given joined frames.
    never_joined: u32,
    notifier: Notifier,
}

impl Tap {
    pub fn new(queues: &Queues, wiring: &Wiring, notifier: Notifier) -> nix::Result<Self> {
        let watch = |(queue, fd)| wiring.poller(queue).watch(fd, token(wiring.id, Some(queue)));
        let watches = queues.readers().iter().enumerate().map(watch).collect::<Result<_, _>>()?;
        let queue = |fd: &Arc<OwnedFd>| Queue {
            fd: fd.clone(),
            is_asleep: false.into(),
            is_busy: false.into(),
        };
        Ok(Self {
            queues: queues.readers().iter().map(queue).collect(),
            watches: Mutex::new(watches),
            writer: Writer::new(queues.tun.clone(), notifier.clone()),
            offloads: 0.into(),
            mtu: u32::MAX.into(),
            never_joined: if splits_udp_for_tunnels() { 0 } else { OFFLOAD_UDP },
            notifier,
        })
    }

    /// Sets the `OFFLOAD_` flags that the port takes from now on.
    pub fn accept(&self, port: &MappedPort, offloads: u32) {
        self.offloads.store(offloads, Relaxed);
        port.accept(offloads);
    }

    /// Has it drop and count what cannot leave on the interface behind the TAP. The kernel would take
    /// such frames, and lose them later.
    pub fn set_outlet(&self, link: &Link) {
        self.mtu.store(if link.is_running { link.mtu } else { 0 }, Relaxed);
    }

    /// Has the interface wake no leader any more. Returns whether it did until now.
    pub fn disconnect(&self) -> bool {
        !std::mem::take(&mut *lock(&self.watches)).is_empty()
    }

    fn set_asleep(&self, queues: u64, is_asleep: bool) {
        let queues = bits(queues).map_while(|queue| self.queues.get(queue));
        queues.for_each(|queue| queue.is_asleep.store(is_asleep, Relaxed));
    }

    fn write(&self, port: &MappedPort, frame: &(impl Packet + ?Sized)) {
        match self.mtu.load(Relaxed) {
            0 => port.drop_frame(Reason::LinkDown, frame),
            mtu if !mtu::fits(frame, mtu) => port.drop_frame(Reason::TooLong, frame),
            _ if port.is_mirror() => self.writer.write(port, frame, 0),
            _ => self.writer.write(port, frame, self.offloads() & !self.never_joined),
        }
    }
}

impl Device for Tap {
    fn queues(&self) -> u64 {
        u64::MAX >> (64 - self.queues.len())
    }

    fn transmit(&self, queue: usize, to: &mut Sending) -> bool {
        let queue = &self.queues[queue];
        if queue.is_asleep.load(Relaxed) {
            return false;
        }
        let most = if queue.is_busy.load(Relaxed) { BURST } else { 1 };
        let sent = read::transmit(&queue.fd, most, to);
        queue.is_busy.store(sent.is_ok(), Relaxed);
        // The descriptor of a deleted interface is always ready, so it must not stay watched.
        if matches!(sent, Err(Errno::EBADFD | Errno::EFAULT)) && self.disconnect() {
            self.notifier.notify();
        }
        sent.is_ok()
    }

    fn receive_plain(&self, port: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        bits(which).for_each(|i| self.write(port, &frames[i]));
        0
    }

    fn receive_one(&self, port: &MappedPort, frame: &dyn Packet) -> bool {
        self.write(port, frame);
        true
    }

    fn flush(&self, port: &MappedPort) {
        self.writer.flush(port);
    }

    fn is_flushed(&self) -> bool {
        self.writer.is_flushed()
    }

    fn always_has_room(&self) -> bool {
        true
    }

    fn offloads(&self) -> u32 {
        self.offloads.load(Relaxed)
    }

    /// A descriptor wakes its leader for as long as it has frames, without being asked to.
    fn fall_asleep(&self, queues: u64, _room: bool) -> bool {
        self.set_asleep(queues, true);
        true
    }

    fn stay_awake(&self, queues: u64) {
        self.set_asleep(queues, false);
    }

    fn on_doorbell(&self, queue: usize) {
        self.set_asleep(1 << queue, false);
    }
}
