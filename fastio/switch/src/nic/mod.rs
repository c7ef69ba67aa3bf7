// SPDX-License-Identifier: MIT
//! `nic` ports: taking the card, keeping it well, and giving it back. The body moves its frames.

mod end;
mod pins;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use pvio_control::{Code, Kind, PciAddress, Refusal, ZeroCopy};
use pvio_core::abi::{SLAB_END, SLAB_TX_BUFFERS};
use pvio_core::{Driving, GateHost, Nic, NicDevice, NicLock, PortId};
use tracing::warn;

pub use self::end::NicEnd;
use self::pins::Pins;
use crate::fault::lock;
use crate::poller::Bell;
use crate::port::Tenancy;
use crate::switch::{Switch, system_refusal};

/// A card that has had one frame for this long has hung.
const HANG: Duration = Duration::from_secs(2);
/// How long a guest may take for one turn as the driver.
const TURN: Duration = Duration::from_millis(1);
/// How long a daemon that was killed may take to let go of the card.
const HANDOVER: Duration = Duration::from_secs(2);

pub struct NicPort {
    pub nic: Nic,
    device: NicDevice,
    interrupt: Bell,
    zero_copy: ZeroCopy,
    gates: OnceLock<Arc<GateHost>>,
    has_link: AtomicBool,
    /// The frame that the card was last seen to have, and since when.
    unsent: Mutex<Option<(u32, Instant)>>,
    pins: Mutex<Pins>,
}

fn explain(name: &str, error: io::Error) -> Refusal {
    let module = NicDevice::DEVICE;
    match Errno::from_raw(error.raw_os_error().unwrap_or_default()) {
        Errno::ENOENT => {
            Code::Failed.because(format!("this host has no {module}; load pvio_nic.ko"))
        }
        Errno::EACCES | Errno::EPERM => {
            Code::Denied.because(format!("the switch may not use {module}; run it as root"))
        }
        Errno::ENODEV => {
            Code::NotFound.because(format!("there is no PCI device {name}; lspci -D lists them"))
        }
        Errno::EOPNOTSUPP => Code::Invalid.because(format!(
            "{name} is no Intel 82540EM (e1000); use an xdp port for any other NIC"
        )),
        Errno::EBUSY => Code::Taken.because(format!(
            "{name} is in use; take its interface down, or unbind it from the driver that has it"
        )),
        Errno::EALREADY => {
            Code::Taken.because(format!("another switch has {name}; delete its port there"))
        }
        Errno::EIO => Code::Failed
            .because(format!("{name} does not answer, even after a reset; power it off and on")),
        _ => system_refusal(error),
    }
}

fn take(name: &str, interrupt: &Bell) -> io::Result<NicDevice> {
    let (address, start) = (PciAddress::parse(name).ok_or(Errno::ENODEV)?, Instant::now());
    loop {
        match NicDevice::take(address.0, interrupt.0.as_fd()) {
            Err(error)
                if error.raw_os_error() == Some(Errno::EALREADY as i32)
                    && start.elapsed() < HANDOVER =>
            {
                thread::sleep(Duration::from_millis(50))
            }
            result => return result,
        }
    }
}

impl NicPort {
    /// Takes over from the guest that has the lock, if any has.
    fn take_over(&self, seen: NicLock) -> Option<Driving<'_>> {
        if let Some((id, gates)) = seen.guest().zip(self.gates.get()) {
            gates.cut_short(id);
        }
        self.nic.seize(seen)
    }

    /// For the control thread, which must then ring everybody. A guest gets its time to finish.
    fn seize(&self) -> Driving<'_> {
        let start = Instant::now();
        loop {
            let seen = self.nic.lock();
            let may = seen.guest().is_none() || start.elapsed() >= TURN;
            if let Some(driving) = may.then(|| self.take_over(seen)).flatten() {
                return driving;
            }
            thread::yield_now();
        }
    }

    /// Ends its DMA, and lets nobody drive it again.
    pub fn stop(&self) {
        std::mem::forget(self.seize());
        let _ = self.device.reset();
    }

    fn has_hung(&self) -> bool {
        let (mut last, now) = (lock(&self.unsent), self.nic.unsent());
        if last.map(|it| it.0) != now {
            *last = now.map(|frame| (frame, Instant::now()));
        }
        last.take_if(|it| it.1.elapsed() > HANG).is_some()
    }

    fn reset(&self) -> nix::Result<()> {
        let driving = self.seize();
        let result = self.device.reset();
        driving.start(true);
        result
    }

    pub fn why_down(&self) -> Option<&'static str> {
        (!self.has_link.load(Relaxed)).then_some("its NIC has no link; check the cable")
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        let pinned = ("pinned_slabs", lock(&self.pins).count() as u64);
        self.nic.counters().chain([pinned]).map(|(name, count)| (name.to_owned(), count)).collect()
    }
}

impl Switch {
    fn nic_port(&self) -> Option<&Arc<NicPort>> {
        self.ports.get(&self.nic?)?.tenancy.as_ref()?.nic.as_ref()
    }

    /// `None` for a port of another kind.
    pub fn open_nic(
        &mut self,
        id: PortId,
        tenancy: &Tenancy,
    ) -> Result<Option<Arc<NicPort>>, Refusal> {
        let spec = &self.ports[&id].record.spec;
        if spec.kind != Kind::Nic {
            return Ok(None);
        }
        if self.nic.is_some() {
            return Err(
                Code::Limit.because("a switch has one nic port at most; use xdp ports for others")
            );
        }
        let (interrupt, zero_copy) =
            (Bell::new().map_err(system_refusal)?, spec.zero_copy.unwrap_or_default());
        let device = take(&spec.name, &interrupt).map_err(|error| explain(&spec.name, error))?;
        // It stays for as long as the card does.
        let _pin = device.pin(&tenancy.life, SLAB_TX_BUFFERS..SLAB_END).map_err(system_refusal)?;
        // SAFETY: start_life() has just made the life, and `self.nic` was none.
        let nic = unsafe {
            Nic::new(tenancy.life.clone(), device.as_fd(), zero_copy == ZeroCopy::Exposed)
        }
        .map_err(system_refusal)?;
        nic.first_driver().start(false);
        let (has_link, gates) = (nic.review().into(), OnceLock::new());
        let (unsent, pins) = Default::default();
        self.nic = Some(id);
        Ok(Some(Arc::new(NicPort {
            nic,
            device,
            interrupt,
            zero_copy,
            gates,
            has_link,
            unsent,
            pins,
        })))
    }

    /// So that it can cut guests short.
    pub fn tell_nic_of_gates(&self) {
        if let Some((nic, gates)) = self.nic_port().zip(self.gates.as_ref().ok()) {
            nic.gates.get_or_init(|| gates.clone());
        }
    }

    /// For a life that is about to be published. A new NIC gets the slabs of all other ports.
    pub fn pin_for_nic(&self, id: PortId) {
        let Some(nic) = self.nic_port() else { return };
        self.tell_nic_of_gates();
        for (_, port) in self.named().filter(|it| it.0 == id || self.nic == Some(id)) {
            if let Err(error) = nic.pin(port) {
                warn!(
                    "port {}: its frames for the NIC are copied, as its slab cannot be pinned: {error}",
                    port.name()
                );
            }
        }
    }

    /// For a life that has ended, and that no call of the body still uses.
    pub fn part_from_nic(&mut self, id: PortId, tenancy: &mut Tenancy) {
        if tenancy.nic.take().is_some() {
            self.nic = None;
            let _ = self.gates.as_ref().map(|gates| gates.set_nic(None));
        } else if !self.nic_port().is_some_and(|nic| nic.see_off(id)) {
            return;
        }
        self.ring_after_driving();
    }

    /// The control thread has been the driver, so others may have found the NIC busy.
    fn ring_after_driving(&self) {
        self.ring_everybody();
        self.nic.iter().flat_map(|id| &self.ports[id].tenancy).for_each(|it| it.bell.ring());
    }

    /// Returns whether there is a NIC to look after.
    pub fn review_nic(&mut self, now: bool) -> bool {
        let Some((id, nic)) = self.nic.zip(self.nic_port().filter(|_| now).cloned()) else {
            return self.nic.is_some();
        };
        let mut seized = nic.unpin_departed();
        if nic.has_hung() {
            let result = nic.reset().map_or("does not answer a reset", |()| "has been reset");
            warn!("port {}: its NIC has stopped sending, and {result}", self.ports[&id].name());
            seized = true;
        }
        if seized {
            self.ring_after_driving();
        }
        let has_link = nic.nic.review();
        if nic.has_link.swap(has_link, Relaxed) != has_link {
            self.review_links();
        }
        true
    }
}
