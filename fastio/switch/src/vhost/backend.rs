// SPDX-License-Identifier: MIT
//! What one front end has told us, and the queues that follow from it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use nix::sys::epoll::EpollFlags;
use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::*;
use vhost::vhost_user::{Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};

use super::features::Features;
use super::mapped::{self, Mapped};
use super::memory::{Memory, Region};
use super::queue::Queue;
use super::ring::Place;
use super::{RX, Vhost};
use crate::device::QUEUES_MAX;
use crate::doorbell;
use crate::fault::lock;
use crate::member::token;

const RING_MAX: u32 = 32768;
const LOG_MAX: u64 = 4 << 30;

#[derive(Clone, Default)]
struct Setting {
    place: Place,
    /// A queue has this from its start to its stop.
    kick: Option<Arc<OwnedFd>>,
    call: Option<Arc<OwnedFd>>,
    enabled: bool,
}

pub struct Backend {
    device: Arc<Vhost>,
    offered: Features,
    features: Features,
    regions: Vec<Region>,
    log: Option<Arc<Mapped>>,
    settings: Vec<Setting>,
}

fn refusal(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::ReqHandlerError(io::Error::other(why))
}

fn eventfd(file: Option<File>) -> Result<Option<Arc<OwnedFd>>> {
    match file.map(OwnedFd::from) {
        Some(fd) if !doorbell::is_eventfd(&fd) => Err(refusal("a kick or call is no eventfd")),
        fd => Ok(fd.map(Arc::new)),
    }
}

impl Backend {
    pub fn new(device: Arc<Vhost>, offloads: bool) -> Self {
        let (offered, settings) =
            (Features::offered(offloads), vec![Setting::default(); 2 * QUEUES_MAX]);
        Self {
            device,
            offered,
            features: Features::default(),
            regions: Vec::new(),
            log: None,
            settings,
        }
    }

    fn build(&self, index: usize) -> Result<Option<Box<Queue>>> {
        let Setting { place, kick, call, enabled } = self.settings[index].clone();
        let enabled =
            enabled || !self.features.has_vhost(VhostUserVirtioFeatures::PROTOCOL_FEATURES);
        let ready =
            enabled && place.size > 0 && place.addresses.is_some() && !self.regions.is_empty();
        let Some(kick) = kick.filter(|_| ready) else { return Ok(None) };
        let log =
            self.log.clone().filter(|_| self.features.has_vhost(VhostUserVirtioFeatures::LOG_ALL));
        let memory = Memory { regions: self.regions.clone(), log };
        let mut queue = Queue::new(memory, self.features, place, kick).map_err(refusal)?;

        // Room to receive is of use to the leader that has the frames which wait.
        let (wiring, is_rx) = (&self.device.wiring, index % 2 == RX);
        let poller = wiring.poller(if is_rx { 0 } else { index / 2 });
        let watch = poller.watch(&queue.kick, token(wiring.id, Some(index))).map_err(refusal)?;
        watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET).map_err(refusal)?;
        (queue.watch, queue.call) = (Some(watch), call);
        queue.ask_for_kicks(!is_rx);
        // A kick or an interrupt may have been lost while nobody served the ring. The kicks that
        // have piled up go first, or ours would pass for the guest's.
        doorbell::take_rings(&queue.kick);
        doorbell::ring(&queue.kick);
        queue.interrupt();
        Ok(Some(Box::new(queue)))
    }

    /// Stops a queue, changes what is known of it, and starts it again if it can run.
    fn change(
        &mut self,
        index: impl TryInto<usize>,
        edit: impl FnOnce(&mut Setting),
    ) -> Result<()> {
        let index = index.try_into().ok().filter(|&index| index < self.settings.len());
        let index =
            index.ok_or_else(|| refusal(format!("it has over {QUEUES_MAX} pairs of queues")))?;
        let device = self.device.clone();
        let mut queue = lock(&device.queues[index]);
        // Unmapping can be slow, so the old memory goes only after the lock.
        let mut old = queue.take();
        if let Some(old) = &mut old {
            old.watch = None;
            self.settings[index].place.base = old.base();
        }
        edit(&mut self.settings[index]);
        let result = self.build(index).map(|new| *queue = new);
        if let (Some(old), Some(new)) = (&old, &mut *queue) {
            new.meter = old.meter;
            new.meter.rings = 0;
        }

        let (running, bit) = (&device.running[index % 2], 1 << (index / 2));
        if queue.is_some() {
            running.fetch_or(bit, SeqCst)
        } else {
            running.fetch_and(!bit, SeqCst)
        };
        let changed = old.is_some() != queue.is_some();
        drop(queue);
        if changed {
            device.wiring.bell.ring();
            device.fault.report();
        }
        result
    }

    /// Each queue must let go of the old memory, even if one does not fit the new.
    fn change_all(&mut self, edit: impl Fn(&mut Setting)) -> Result<()> {
        (0..self.settings.len()).map(|index| self.change(index, &edit)).fold(Ok(()), Result::and)
    }

    pub fn stop_all(&mut self) {
        let _ = self.change_all(|setting| *setting = Setting::default());
        self.device.hint.clear();
    }

    pub fn announce(&self, [a, b, c, d, e, f]: [u8; 6]) {
        self.device.arrived.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Relaxed);
        self.device.wiring.bell.ring();
    }
}

/// Requests that need a protocol feature which we do not offer.
macro_rules! not_offered {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $(_: $argument),*) -> Result<$result> {
            Err(refusal(concat!("it asked for ", stringify!($name), ", which was not offered")))
        }
    )*};
}

impl VhostUserBackendReqHandlerMut for Backend {
    fn set_owner(&mut self) -> Result<()> {
        Ok(())
    }

    fn reset_owner(&mut self) -> Result<()> {
        self.stop_all();
        Ok(())
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok(self.offered.0)
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        self.features = Features(features & self.offered.0);
        self.device.offloads.store(self.features.offloads(), Relaxed);
        self.change_all(|_| {})
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        use VhostUserProtocolFeatures as Protocol;
        Ok(Protocol::MQ | Protocol::LOG_SHMFD | Protocol::RARP)
    }

    fn set_protocol_features(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn get_queue_num(&mut self) -> Result<u64> {
        Ok(QUEUES_MAX as u64)
    }

    fn set_mem_table(
        &mut self,
        table: &[VhostUserMemoryRegion],
        files: Vec<File>,
        _: Option<bool>,
    ) -> Result<Option<Vec<VhostUserMemoryRegionBase>>> {
        mapped::check_room(table.iter().map(|it| it.memory_size)).map_err(refusal)?;
        let map = |(region, file): (&VhostUserMemoryRegion, File)| {
            let map = Arc::new(Mapped::new(&file, region.mmap_offset, region.memory_size)?);
            Ok(Region {
                guest_address: region.guest_phys_addr,
                user_address: region.user_addr,
                map,
            })
        };
        self.regions = table
            .iter()
            .zip(files)
            .map(map)
            .collect::<io::Result<_>>()
            .map_err(Error::ReqHandlerError)?;
        self.regions.sort_by_key(|region| std::cmp::Reverse(region.map.size));
        self.change_all(|_| {}).map(|()| None)
    }

    fn set_log_base(&mut self, log: &VhostUserLog, file: File) -> Result<()> {
        if log.mmap_size > LOG_MAX {
            return Err(refusal("its dirty log is over 4 GiB"));
        }
        let map =
            Mapped::new(&file, log.mmap_offset, log.mmap_size).map_err(Error::ReqHandlerError)?;
        self.log = Some(Arc::new(map));
        self.change_all(|_| {})
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        if !(1..=RING_MAX).contains(&size) {
            return Err(refusal(format!(
                "a ring has {size} descriptors, and may have 1 to {RING_MAX}"
            )));
        }
        self.change(index, |it| it.place.size = size as u16)
    }

    /// We log writes to a ring by where it is in guest memory, so its log address is not needed.
    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        table: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        self.change(index, |it| it.place.addresses = Some([table, available, used]))
    }

    fn set_vring_base(&mut self, index: u32, base: u32) -> Result<()> {
        self.change(index, |it| it.place.base = base)
    }

    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        self.change(index, |it| (it.kick, it.place.addresses) = (None, None))?;
        Ok(VhostUserVringState::new(index, self.settings[index as usize].place.base))
    }

    fn set_vring_kick(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let kick = eventfd(file)?.ok_or_else(|| refusal("a queue has no kick eventfd"))?;
        // The first queue of a device that has been reset.
        if self.settings.iter().all(|it| it.kick.is_none()) {
            self.device.fault.clear();
            self.device.hint.clear();
        }
        self.change(index, |it| it.kick = Some(kick))
    }

    fn set_vring_call(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let call = eventfd(file)?;
        // A guest that masks an interrupt gets a new one each time, so the queue runs on.
        let index = usize::from(index);
        let setting = self
            .settings
            .get_mut(index)
            .ok_or_else(|| refusal(format!("it has over {QUEUES_MAX} pairs of queues")))?;
        setting.call = call.clone();
        if let Some(queue) = &mut *lock(&self.device.queues[index]) {
            queue.call = call;
            queue.interrupt();
        }
        Ok(())
    }

    fn set_vring_err(&mut self, _: u8, _: Option<File>) -> Result<()> {
        Ok(())
    }

    fn set_vring_enable(&mut self, index: u32, enable: bool) -> Result<()> {
        self.change(index, |it| it.enabled = enable)
    }

    not_offered! {
        reset_device() -> ();
        get_config(u32, u32, VhostUserConfigFlags) -> Vec<u8>;
        set_config(u32, &[u8], VhostUserConfigFlags) -> ();
        set_gpu_socket(GpuBackend) -> ();
        get_shared_object(VhostUserSharedMsg) -> File;
        get_inflight_fd(&VhostUserInflight) -> (VhostUserInflight, File);
        set_inflight_fd(&VhostUserInflight, File) -> ();
        get_max_mem_slots() -> u64;
        add_mem_region(&VhostUserSingleMemoryRegion, File, Option<bool>) -> Option<VhostUserMemoryRegionBase>;
        remove_mem_region(&VhostUserSingleMemoryRegion) -> ();
        set_device_state_fd(VhostTransferStateDirection, VhostTransferStatePhase, File) -> Option<File>;
        check_device_state() -> ();
        get_shmem_config() -> VhostUserShMemConfig;
    }
}
