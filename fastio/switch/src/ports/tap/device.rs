// SPDX-License-Identifier: MIT
//! A `tap` port's interface, as the leaders see it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::errno::Errno;
use pvio_core::{MappedPort, Packet, Plain, Reason};

use super::{read, write};
use crate::fabric::Notifier;
use crate::frame::flow::bits;
use crate::leader::device::{Device, Sending};
use crate::leader::{Wiring, token};
use crate::sys::lock;
use crate::sys::poller::Watch;
use crate::sys::tun::Tun;

pub struct Tap {
    tun: Tun,
    /// The descriptor, in its leader's poller.
    watch: Mutex<Option<Watch>>,
    offloads: AtomicU32,
    notifier: Notifier,
}

impl Tap {
    pub fn new(tun: Tun, wiring: &Wiring, notifier: Notifier) -> nix::Result<Self> {
        let watch = wiring.poller(0).watch(&tun.0, token(wiring.id, Some(0)))?;
        Ok(Self { tun, watch: Mutex::new(Some(watch)), offloads: 0.into(), notifier })
    }

    /// Sets the `OFFLOAD_` flags that the port takes from now on.
    pub fn accept(&self, port: &MappedPort, offloads: u32) {
        self.offloads.store(offloads, Relaxed);
        port.accept(offloads);
    }

    /// Has the interface wake no leader any more. Returns whether it did until now.
    pub fn disconnect(&self) -> bool {
        lock(&self.watch).take().is_some()
    }

    fn write(&self, port: &MappedPort, frame: &(impl Packet + ?Sized)) {
        match write::write(&self.tun.0, frame) {
            Ok(()) => {}
            Err(Errno::EIO | Errno::EBADFD) => {
                port.count_drops(Reason::LinkDown, 1);
                // Have the link checked. Without CAP_NET_BROADCAST, we get no netlink event when an
                // interface goes down in a container's namespace.
                if port.is_link_up() {
                    self.notifier.notify();
                }
            }
            Err(_) => port.count_drops(Reason::Refused, 1),
        }
    }
}

impl Device for Tap {
    fn queues(&self) -> u64 {
        1
    }

    fn transmit(&self, _queue: usize, to: &mut Sending) -> bool {
        let sent = read::transmit(&self.tun.0, to);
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

    fn always_has_room(&self) -> bool {
        true
    }

    fn offloads(&self) -> u32 {
        self.offloads.load(Relaxed)
    }

    /// A descriptor wakes its leader whenever it has frames, without being asked to.
    fn fall_asleep(&self, _queues: u64, _room: bool) -> bool {
        true
    }
}
