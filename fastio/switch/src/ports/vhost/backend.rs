// SPDX-License-Identifier: MIT
//! The vhost-user back end for one connection: it keeps what the front end has configured, and
//! starts and stops the device's queues to match.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use nix::sys::epoll::EpollFlags;
use vhost::VhostUserMemoryRegionBase;
use vhost::vhost_user::message::*;
use vhost::vhost_user::{Error, GpuBackend, Result, VhostUserBackendReqHandlerMut};

use super::device::{RX, Vhost};
use super::features::Features;
use super::rings::layout::VringConfig;
use super::rings::memory::{Memory, REMOVED};
use super::rings::queue::{Queue, State};
use super::rings::regions::{Extent, REGIONS_MAX, Regions};
use crate::leader::device::QUEUES_MAX;
use crate::leader::token;
use crate::ports::fault::Fault;
use crate::sys::eventfd;
use crate::sys::guest_file::GuestFile;
use crate::sys::lock;

const RING_MAX: u32 = 32768;
const LOG_MAX: u64 = 4 << 30;
/// The smallest MTU that virtio allows (virtio 1.2, 5.1.4.1).
const MTU_MIN: u16 = 68;
const ETHERNET_HEADER: u32 = 14;

/// What the front end has configured for one virtqueue.
#[derive(Clone, Default)]
struct QueueConfig {
    vring: VringConfig,
    /// Set by SET_VRING_KICK, which starts the queue, and cleared by GET_VRING_BASE, which stops
    /// it.
    kick: Option<Arc<OwnedFd>>,
    call: Option<Arc<OwnedFd>>,
    error: Option<Arc<OwnedFd>>,
    enabled: bool,
}

/// The state of one front end's connection. Each new connection gets a new one.
pub struct Backend {
    device: Arc<Vhost>,
    offered: Features,
    features: Features,
    protocol: VhostUserProtocolFeatures,
    mtu: Option<u16>,
    regions: Regions,
    log: Option<Arc<GuestFile>>,
    configs: Vec<QueueConfig>,
}

fn refusal(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::ReqHandlerError(io::Error::other(why))
}

fn eventfd(file: Option<File>) -> Result<Option<Arc<OwnedFd>>> {
    match file.map(OwnedFd::from) {
        Some(fd) if !eventfd::is_eventfd(&fd) => {
            Err(refusal("a queue's kick, call or error file is no eventfd"))
        }
        fd => Ok(fd.map(Arc::new)),
    }
}

fn extent_of(region: &VhostUserMemoryRegion) -> Extent {
    Extent {
        guest_address: region.guest_phys_addr,
        user_address: region.user_addr,
        size: region.memory_size,
    }
}

impl Backend {
    /// Creates the back end for a new connection. It offers checksum and segmentation offloads only
    /// if `offloads` is true.
    pub fn new(device: Arc<Vhost>, offloads: bool) -> Self {
        let (offered, configs) =
            (Features::offered(offloads), vec![QueueConfig::default(); 2 * QUEUES_MAX]);
        Self {
            device,
            offered,
            features: Features::default(),
            protocol: VhostUserProtocolFeatures::empty(),
            mtu: None,
            regions: Regions::default(),
            log: None,
            configs,
        }
    }

    /// Builds a running queue from its configuration. Returns `None` if the configuration is
    /// incomplete, or the ring lies in a removed region. `started` says whether the ring was being
    /// served until now.
    fn build_queue(&self, index: usize, started: bool) -> Result<Option<Box<Queue>>> {
        let QueueConfig { vring, kick, call, error, enabled } = self.configs[index].clone();
        let is_rx = index % 2 == RX;
        // A disabled receive ring gets no frames, but a disabled transmit ring is still emptied.
        let ready = (enabled || !is_rx)
            && vring.size > 0
            && vring.addresses.is_some()
            && !self.regions.all().is_empty();
        let Some(kick) = kick.filter(|_| ready) else { return Ok(None) };
        let log =
            self.log.clone().filter(|_| self.features.has_vhost(VhostUserVirtioFeatures::LOG_ALL));
        let memory = Memory::new(self.regions.clone(), log);
        let mtu = self.mtu.filter(|_| self.features.has_mtu());
        let frame_max = mtu.map_or(u32::MAX, |mtu| u32::from(mtu) + ETHERNET_HEADER);
        let resumed = Queue::new(memory, self.features, vring, frame_max, kick)
            .and_then(|mut queue| Ok((queue.resume(is_rx, vring.base)?, queue)));
        let (unread, mut queue) = match resumed {
            Err(REMOVED) => {
                self.device.set_awaits_memory(index, true);
                return Ok(None);
            }
            resumed => resumed.map_err(refusal)?,
        };
        if unread > 0 {
            self.device.lost_in_crash.raise(format_args!(
                "up to {unread} of its frames may have been lost: they were on their way when the \
                 last daemon ended, and are not sent twice"
            ));
        }
        queue.state = match (enabled, started) {
            (true, _) => State::Enabled,
            (false, true) => State::Disabled,
            (false, false) => State::AwaitsKick,
        };

        // A kick on a receive queue means free buffers. It goes to the port's home leader, which
        // holds the frames that wait for them.
        let wiring = &self.device.wiring;
        let poller = wiring.poller(if is_rx { 0 } else { index / 2 });
        let watch = poller.watch(&queue.kick, token(wiring.id, Some(index))).map_err(refusal)?;
        watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET).map_err(refusal)?;
        (queue.watch, queue.call, queue.error) = (Some(watch), call, error);
        queue.ask_for_kicks(!is_rx);
        // A kick or an interrupt may have been lost while nobody served the ring, so repeat both.
        // Drain the old kicks first, or they would be counted with ours as kicks from the guest.
        eventfd::take_count(&queue.kick);
        if queue.state != State::AwaitsKick {
            eventfd::ring(&queue.kick);
        }
        queue.interrupt();
        Ok(Some(Box::new(queue)))
    }

    /// Stops a queue, edits its configuration, and starts it again if it can run.
    fn change(
        &mut self,
        index: impl TryInto<usize>,
        edit: impl FnOnce(&mut QueueConfig),
    ) -> Result<()> {
        self.replace(index, edit).map(drop)
    }

    /// As `change`, and returns the queue that was stopped.
    fn replace(
        &mut self,
        index: impl TryInto<usize>,
        edit: impl FnOnce(&mut QueueConfig),
    ) -> Result<Option<Box<Queue>>> {
        let index = index.try_into().ok().filter(|&index| index < self.configs.len());
        let index =
            index.ok_or_else(|| refusal(format!("it has over {QUEUES_MAX} pairs of queues")))?;
        let device = self.device.clone();
        let mut queue = lock(&device.queues[index]);
        // Dropping the old queue may unmap memory, which is slow, so it must outlive the lock.
        let mut old = queue.take();
        if let Some(old) = &mut old {
            old.watch = None;
            self.configs[index].vring.base = old.base();
        }
        edit(&mut self.configs[index]);
        let started = old.as_ref().is_some_and(|old| old.state != State::AwaitsKick);
        let awaited_memory = device.set_awaits_memory(index, false);
        let result = self.build_queue(index, started).map(|new| *queue = new);
        if let (Some(old), Some(new)) = (&old, &mut *queue) {
            new.flood = old.flood;
            new.flood.signals = 0;
        }

        let (running, bit) = (&device.running[index % 2], 1 << (index / 2));
        if queue.is_some() {
            running.fetch_or(bit, SeqCst)
        } else {
            running.fetch_and(!bit, SeqCst)
        };
        let changed = old.is_some() != queue.is_some() || awaited_memory;
        drop(queue);
        if changed {
            device.wiring.bell.ring();
            device.notifier.notify();
        }
        result.map(|()| old)
    }

    /// Applies `change` to every queue and returns the first error. It goes on after an error,
    /// because every queue must release the old memory even if one does not fit the new.
    fn change_all(&mut self, edit: impl Fn(&mut QueueConfig)) -> Result<()> {
        (0..self.configs.len()).map(|index| self.change(index, &edit)).fold(Ok(()), Result::and)
    }

    fn change_memory(&mut self, edit: impl FnOnce(&mut Regions) -> io::Result<()>) -> Result<()> {
        edit(&mut self.regions).map_err(Error::ReqHandlerError)?;
        self.change_all(|_| {})
    }

    /// Returns whether REPLY_ACK was negotiated, so that a request with NEED_REPLY gets a reply.
    pub fn acknowledges(&self) -> bool {
        self.protocol.contains(VhostUserProtocolFeatures::REPLY_ACK)
    }

    /// Handles NET_SET_MTU. Returns false, and changes nothing, if virtio does not allow that MTU.
    pub fn set_mtu(&mut self, mtu: u64) -> Result<bool> {
        let Some(mtu) = u16::try_from(mtu).ok().filter(|&mtu| mtu >= MTU_MIN) else {
            return Ok(false);
        };
        self.mtu = Some(mtu);
        self.change_all(|_| {}).map(|()| true)
    }

    /// Stops every queue once the front end has gone, and clears the warnings about its guest.
    pub fn stop_all(&mut self) {
        let _ = self.change_all(|config| *config = QueueConfig::default());
        let Vhost { unshared_memory, unmapped_buffers, lost_in_crash, .. } = &*self.device;
        [unshared_memory, unmapped_buffers, lost_in_crash].into_iter().for_each(Fault::clear);
    }

    /// Handles SEND_RARP: has the home leader broadcast a RARP request from that MAC address, so
    /// that switches learn where a migrated guest now is.
    pub fn announce(&self, [a, b, c, d, e, f]: [u8; 6]) {
        self.device.mac_to_announce.store(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]), Relaxed);
        self.device.wiring.bell.ring();
    }
}

/// Refuses the requests that need a protocol feature which we do not offer.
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

    /// Only disables the rings: the specification warns against discarding any other state here.
    fn reset_owner(&mut self) -> Result<()> {
        self.change_all(|config| config.enabled = false)
    }

    fn get_features(&mut self) -> Result<u64> {
        Ok(self.offered.0)
    }

    fn set_features(&mut self, features: u64) -> Result<()> {
        self.features = Features(features & self.offered.0);
        self.device.offloads.store(self.features.offloads(), Relaxed);
        // A front end without protocol features has no way to enable a ring.
        let enable = !self.features.has_vhost(VhostUserVirtioFeatures::PROTOCOL_FEATURES);
        self.change_all(|config| config.enabled |= enable)
    }

    fn get_protocol_features(&mut self) -> Result<VhostUserProtocolFeatures> {
        use VhostUserProtocolFeatures as Protocol;
        Ok(Protocol::MQ
            | Protocol::LOG_SHMFD
            | Protocol::RARP
            | Protocol::REPLY_ACK
            | Protocol::MTU
            | Protocol::CONFIGURE_MEM_SLOTS)
    }

    fn set_protocol_features(&mut self, features: u64) -> Result<()> {
        self.protocol = VhostUserProtocolFeatures::from_bits_truncate(features);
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
        self.change_memory(|regions| {
            *regions = Regions::default();
            let mut table = table.iter().zip(files);
            table.try_for_each(|(region, file)| {
                regions.add(extent_of(region), &file, region.mmap_offset)
            })
        })?;
        Ok(None)
    }

    fn get_max_mem_slots(&mut self) -> Result<u64> {
        Ok(REGIONS_MAX as u64)
    }

    fn add_mem_region(
        &mut self,
        region: &VhostUserSingleMemoryRegion,
        file: File,
        _: Option<bool>,
    ) -> Result<Option<VhostUserMemoryRegionBase>> {
        self.change_memory(|regions| regions.add(extent_of(region), &file, region.mmap_offset))?;
        Ok(None)
    }

    fn remove_mem_region(&mut self, region: &VhostUserSingleMemoryRegion) -> Result<()> {
        self.change_memory(|regions| {
            regions.remove(extent_of(region));
            Ok(())
        })
    }

    fn set_log_base(&mut self, log: &VhostUserLog, file: File) -> Result<()> {
        if log.mmap_size > LOG_MAX {
            return Err(refusal("its dirty log is over 4 GiB"));
        }
        let map = GuestFile::new(&file, log.mmap_offset, log.mmap_size)
            .map_err(Error::ReqHandlerError)?;
        self.log = Some(Arc::new(map));
        self.change_all(|_| {})
    }

    fn set_vring_num(&mut self, index: u32, size: u32) -> Result<()> {
        if !(1..=RING_MAX).contains(&size) {
            return Err(refusal(format!(
                "a ring has {size} descriptors, and may have 1 to {RING_MAX}"
            )));
        }
        self.change(index, |config| config.vring.size = size as u16)
    }

    /// Ignores the log address, because we log writes to a ring by its guest-physical address.
    fn set_vring_addr(
        &mut self,
        index: u32,
        _: VhostUserVringAddrFlags,
        table: u64,
        used: u64,
        available: u64,
        _: u64,
    ) -> Result<()> {
        self.change(index, |config| config.vring.addresses = Some([table, available, used]))
    }

    fn set_vring_base(&mut self, index: u32, base: u32) -> Result<()> {
        self.change(index, |config| config.vring.base = base)
    }

    fn get_vring_base(&mut self, index: u32) -> Result<VhostUserVringState> {
        let stopped =
            self.replace(index, |config| (config.kick, config.vring.addresses) = (None, None))?;
        stopped.into_iter().for_each(|mut queue| queue.erase_record());
        Ok(VhostUserVringState::new(index, self.configs[index as usize].vring.base))
    }

    fn set_vring_kick(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let kick = eventfd(file)?.ok_or_else(|| refusal("a queue has no kick eventfd"))?;
        // No queue is started, so the device has been reset, which ends its earlier faults.
        if self.configs.iter().all(|config| config.kick.is_none()) {
            self.device.fault.clear();
            self.device.unshared_memory.clear();
        }
        self.change(index, |config| config.kick = Some(kick))
    }

    fn set_vring_call(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let call = eventfd(file)?;
        // The call eventfd changes whenever the guest masks or unmasks the interrupt, so swap it
        // without restarting the queue.
        let index = usize::from(index);
        let config = self
            .configs
            .get_mut(index)
            .ok_or_else(|| refusal(format!("it has over {QUEUES_MAX} pairs of queues")))?;
        config.call = call.clone();
        if let Some(queue) = &mut *lock(&self.device.queues[index]) {
            queue.call = call;
            queue.interrupt();
        }
        Ok(())
    }

    fn set_vring_err(&mut self, index: u8, file: Option<File>) -> Result<()> {
        let error = eventfd(file)?;
        self.change(index, |config| config.error = error)
    }

    fn set_vring_enable(&mut self, index: u32, enable: bool) -> Result<()> {
        self.change(index, |config| config.enabled = enable)
    }

    not_offered! {
        reset_device() -> ();
        get_config(u32, u32, VhostUserConfigFlags) -> Vec<u8>;
        set_config(u32, &[u8], VhostUserConfigFlags) -> ();
        set_gpu_socket(GpuBackend) -> ();
        get_shared_object(VhostUserSharedMsg) -> File;
        get_inflight_fd(&VhostUserInflight) -> (VhostUserInflight, File);
        set_inflight_fd(&VhostUserInflight, File) -> ();
        set_device_state_fd(VhostTransferStateDirection, VhostTransferStatePhase, File) -> Option<File>;
        check_device_state() -> ();
        get_shmem_config() -> VhostUserShMemConfig;
    }
}
