// SPDX-License-Identifier: MIT
//! A vhost-user port, set up by the calls that its front end's messages would make.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::eventfd::EventFd;
use pvio_core::{Leading, MappedPort, Wakes};
use pvio_switch::fuzzing::{
    Backend, Bell, Device, DeviceEnd, Meeting, Poller, Sinks, Vhost, Wiring,
};
use vhost::vhost_user::VhostUserBackendReqHandlerMut;
use vhost::vhost_user::message::{VhostUserLog, VhostUserVringAddrFlags};

use crate::memory::{LOG_SIZE, Memory, USER};

pub struct FrontEnd {
    backend: Backend,
    end: DeviceEnd,
    sinks: Sinks,
    life: Arc<MappedPort>,
}

impl FrontEnd {
    pub fn connect(life: &Arc<MappedPort>, features: u64, memory: &Memory) -> Self {
        let (id, bell) = (life.id(), Bell::new().unwrap());
        let wiring =
            Wiring { id, pollers: [Poller::new().unwrap()].into(), trouble: bell.clone(), bell };
        let device = Vhost::new(Meeting::Connect("".into()), wiring).unwrap();
        let (mut backend, mut sinks) = (Backend::new(device.clone(), true), Sinks::new());
        let (table, files) = memory.table();
        backend.set_features(features).unwrap();
        backend.set_mem_table(&table, files, None).unwrap();
        backend.set_log_base(&VhostUserLog::new(LOG_SIZE as u64, 0), memory.log_file()).unwrap();
        sinks.set(id, Some((life.clone(), device.clone())));
        let end = DeviceEnd::new(device, life, (0, 1), id).unwrap();
        Self { backend, end, sinks, life: life.clone() }
    }

    /// Returns the queue's base.
    pub fn stop(&mut self, queue: usize) -> u32 {
        self.backend.get_vring_base(queue as u32).unwrap().num
    }

    /// Returns false if it is refused.
    pub fn start(&mut self, queue: usize, size: u64, addresses: [u64; 3], base: u32) -> bool {
        let [table, driver, device] = addresses.map(|it| it.wrapping_add(USER));
        let (index, flags) = (queue as u32, VhostUserVringAddrFlags::empty());
        let kick = File::from(OwnedFd::from(EventFd::new().unwrap()));
        self.backend
            .set_vring_num(index, size as u32)
            .and_then(|()| self.backend.set_vring_base(index, base))
            .and_then(|()| self.backend.set_vring_addr(index, flags, table, device, driver, 0))
            .and_then(|()| self.backend.set_vring_kick(queue as u8, Some(kick)))
            .is_ok()
    }

    /// One turn of the leader. Returns whether anything moved.
    pub fn serve(&mut self) -> bool {
        let mut leading = Leading { sink: &self.sinks, wakes: &mut Wakes::default() };
        self.end.serve(&self.life, &mut leading)
    }

    /// Sends another port's frames as the leader does. Returns whether some are left.
    pub fn lead(&self, sender: &MappedPort) -> bool {
        Leading { sink: &self.sinks, wakes: &mut Wakes::default() }.txsync(sender).again()
    }

    pub fn doze(&self, asleep: bool) {
        if asleep {
            self.end.fall_asleep();
        } else {
            self.end.stay_awake();
        }
    }

    /// Why the port is down.
    pub fn trouble(&self) -> Option<String> {
        Device::condition(&*self.end.device).down
    }
}
