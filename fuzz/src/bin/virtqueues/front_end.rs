// SPDX-License-Identifier: MIT
//! A vhost-user port, set up by the calls that its front end's messages would make.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::sys::eventfd::EventFd;
use pvio_core::MappedPort;
use pvio_fuzz::Leader;
use pvio_switch::fuzzing::{Backend, Device, SocketRole, Vhost};
use vhost::vhost_user::VhostUserBackendReqHandlerMut;
use vhost::vhost_user::message::{VhostUserLog, VhostUserVringAddrFlags};

use crate::memory::{LOG_SIZE, Memory, USER};

pub struct FrontEnd {
    backend: Backend,
    device: Arc<Vhost>,
    pub leader: Leader,
}

impl FrontEnd {
    pub fn connect(port: &Arc<MappedPort>, features: u64, memory: &Memory) -> Self {
        let (device, leader) = Leader::of(port, |wiring, notifier| {
            Vhost::new(SocketRole::Client("".into()), wiring, notifier).unwrap()
        });
        let mut backend = Backend::new(device.clone(), true);
        let (table, files) = memory.table();
        backend.set_features(features).unwrap();
        backend.set_mem_table(&table, files, None).unwrap();
        backend.set_log_base(&VhostUserLog::new(LOG_SIZE as u64, 0), memory.log_file()).unwrap();
        Self { backend, device, leader }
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

    pub fn doze(&self, asleep: bool) {
        if asleep {
            self.device.fall_asleep(u64::MAX, true);
        } else {
            self.device.stay_awake(u64::MAX);
        }
    }

    /// Why the port is down.
    pub fn why_down(&self) -> Option<String> {
        self.device.link().down
    }
}
