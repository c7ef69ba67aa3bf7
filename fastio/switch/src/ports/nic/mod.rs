// SPDX-License-Identifier: MIT
//! `nic` ports: a card whose rings the body drives, in the leader or in gated guests. This module
//! takes the card from the host, watches over it, and gives it back.

#[allow(unsafe_code, reason = "it gives a card rings in shared memory")]
mod card;
#[forbid(unsafe_code)]
mod datapath;
#[allow(unsafe_code, reason = "it gives a card rings in shared memory")]
mod pins;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use pvio_control::{Code, PciAddress, PortStatus};
use pvio_core::NicDevice;
use rustix::thread::CapabilitySet;
use tracing::warn;

use self::card::Card;
use self::datapath::NicDatapath;
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, OpenError, Opening, Port, Resource,
    Resume, Side,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::poller::Bell;

pub static KIND: Kind = Kind {
    name: "nic",
    operand: "PCI-ADDRESS",
    help: "an Intel X540, 82599, 82576 or e1000 that gated guests drive; it needs pvio_nic.ko",
    options: &["zero-copy"],
    capabilities: CapabilitySet::SYS_RAWIO.union(CapabilitySet::IPC_LOCK),
    resume: Resume::Never,
    hears_neighbors: true,
    check: |spec| PciAddress::check_name(&spec.name),
    resources: |_, _| {
        let fix = "a switch has one nic port at most, so use xdp or netdev ports for others";
        vec![Resource { what: "a NIC that the body drives".to_owned(), fix }]
    },
    open,
    instructions: |_, _| Ok(Instructions::default()),
};

/// How often the card's link, its progress and the slabs that it may be done with are looked at.
const REVIEW_EVERY: Duration = Duration::from_millis(50);
/// A card that has had one frame for this long has hung.
const HANG: Duration = Duration::from_secs(2);
/// How long a daemon that was killed may take to let go of the card.
const HANDOVER: Duration = Duration::from_secs(2);

struct NicPort {
    /// Dropping the last copy gives the card back to the host, which takes a while.
    device: Arc<NicDevice>,
    interrupt: Bell,
    card: Option<Arc<Card>>,
    has_link: bool,
    sending: Stall,
    receiving: Stall,
}

/// Where in a ring the card was last seen to have work, and since when.
#[derive(Default)]
struct Stall(Option<(u32, Instant)>);

impl Stall {
    fn has_hung(&mut self, now: Option<u32>) -> bool {
        if self.0.map(|(index, _)| index) != now {
            self.0 = now.map(|index| (index, Instant::now()));
        }
        self.0.take_if(|(_, since)| since.elapsed() > HANG).is_some()
    }
}

fn cannot_take(name: &str, error: io::Error) -> OpenError {
    use OpenError::{Busy, Impossible, Missing};
    let module = NicDevice::DEVICE;
    match Errno::from_raw(error.raw_os_error().unwrap_or_default()) {
        Errno::ENOENT => {
            Missing(Code::Failed.because(format!("this host has no {module}; load pvio_nic.ko")))
        }
        Errno::ENODEV => Missing(
            Code::NotFound.because(format!("there is no PCI device {name}; lspci -D lists them")),
        ),
        Errno::EACCES | Errno::EPERM => Impossible(
            Code::Denied.because(format!("the switch may not use {module}; run it as root")),
        ),
        Errno::EINVAL => Missing(Code::Failed.because(
            "pvio_nic.ko is another release's; make it again with `pvio build kvm`, and load that",
        )),
        Errno::EOPNOTSUPP => Impossible(Code::Invalid.because(format!(
            "{name} is no Intel X540 or 82599 (ixgbe), 82576 (igb) or 82540EM (e1000); attach any other NIC by its interface, as xdp:NAME or netdev:NAME"
        ))),
        Errno::ERANGE => Impossible(Code::Invalid.because(format!(
            "{name} reaches memory only through bounce buffers; boot without swiotlb=force, or attach its interface as xdp:NAME or netdev:NAME"
        ))),
        Errno::EBUSY => Busy(Code::Taken.because(format!(
            "{name} is in use; take its interface down and set its sriov_numvfs to 0, or unbind it from a driver such as vfio-pci"
        ))),
        Errno::EALREADY => {
            Busy(Code::Taken.because(format!("another switch has {name}; delete its port there")))
        }
        Errno::EIO => {
            Busy(Code::Failed.because(format!(
                "{name} does not answer, even after a reset; power it off and on"
            )))
        }
        _ => error.into(),
    }
}

fn open(opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    let (name, interrupt, start) = (&opening.spec.name, Bell::new()?, Instant::now());
    let PciAddress(address) = PciAddress::parse(name).ok_or(Errno::ENODEV)?;
    let device = loop {
        match NicDevice::take(address, interrupt.0.as_fd()) {
            Err(error)
                if error.raw_os_error() == Some(Errno::EALREADY as i32)
                    && opening.may_wait
                    && start.elapsed() < HANDOVER =>
            {
                thread::sleep(HANDOVER / 40)
            }
            taken => break Arc::new(taken.map_err(|error| cannot_take(name, error))?),
        }
    };
    let (sending, receiving) = Default::default();
    Ok(Box::new(NicPort { device, interrupt, card: None, has_link: false, sending, receiving }))
}

fn pin(context: Context<'_>, card: &Card, neighbor: &Attachment) {
    if let Err(error) = card.pin(neighbor) {
        let (name, id) = (&context.spec.name, neighbor.port.id());
        warn!(
            "port {name}: it copies the frames of the port with ID {id}, whose slab cannot be pinned: {error}"
        );
    }
}

/// We have held the driver's lock, so others may have found the card busy and gone to sleep.
fn wake_after_driving(context: Context<'_>) {
    context.fabric.wake_all_receivers();
    context.attachment().inspect(|attachment| attachment.bell.ring());
}

impl NicPort {
    fn review(&mut self, context: Context<'_>, card: &Card) -> Action {
        let mut has_driven = card.unpin_departed();
        let is_mute = self.sending.has_hung(card.nic.unsent());
        if is_mute || self.receiving.has_hung(card.nic.unfilled()) {
            let verb = if is_mute { "sending" } else { "receiving" };
            let result = card.reset().map_or("does not answer a reset", |()| "has been reset");
            warn!("port {}: its NIC has stopped {verb}, and {result}", context.spec.name);
            has_driven = true;
        }
        if has_driven {
            wake_after_driving(context);
        }
        let had_link = std::mem::replace(&mut self.has_link, card.nic.review());
        if had_link == self.has_link { Action::None } else { Action::UpdateLink }
    }
}

impl Port for NicPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, self.card.clone()) {
            (Event::Review, None) => return Action::AttachDevice(0),
            (Event::Review, Some(card)) => return self.review(context, &card),
            (Event::NeighborAttached(neighbor), Some(card)) => pin(context, &card, neighbor),
            (Event::NeighborDetached(id), Some(card)) if card.release_port(id) => {
                wake_after_driving(context)
            }
            (Event::Detached, Some(_)) => {
                let _ = context.fabric.gates.set_nic(None);
                self.card = None;
                wake_after_driving(context);
            }
            _ => {}
        }
        Action::None
    }

    fn next_review(&self, _: Context<'_>) -> Option<Duration> {
        Some(REVIEW_EVERY)
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let (fabric, zero_copy) = (context.fabric, context.spec.zero_copy.unwrap_or_default());
        let taken = (self.device.clone(), self.interrupt.clone());
        let card = Arc::new(Card::start(taken, &attachment.port, zero_copy, fabric.gates.clone())?);
        (self.has_link, self.card) = (card.nic.review(), Some(card.clone()));
        fabric.gates.set_nic(Some(card.nic.clone()))?;
        fabric.attachments().for_each(|neighbor| pin(context, &card, neighbor));
        let datapath = NicDatapath::new(card, &fabric.wiring(attachment))?;
        Ok((Service::Single(Box::new(datapath)), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.card.iter().for_each(|card| card.stop());
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        let down = (!self.has_link).then(|| {
            "its NIC has no link; check the cable, and that the card is still there".to_owned()
        });
        LinkReport { down, advice: None, side: Side::Uplink }
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        status.nic = self.card.as_ref().map(|card| card.counters());
    }
}
