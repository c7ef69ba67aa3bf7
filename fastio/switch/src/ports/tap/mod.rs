// SPDX-License-Identifier: MIT
//! `tap` ports: a network interface of the kernel, which the port follows wherever it is moved.

mod in_pod;
mod interface;
mod namespace;
#[cfg(test)]
mod tests;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use nix::sys::epoll::EpollFlags;
use pvio_control::{
    Dir, InterfaceChange, Mac, PortSpec, PortStatus, check_interface_name, check_name,
};
use pvio_core::Reason;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

pub use self::in_pod::TapMaker;
use self::namespace::Namespace;
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, OpenError, Opening, Placement,
    PlacementCheck, Port, Reconfigure, Resource, Resume, Saved, Side,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::lock;
use crate::sys::netlink::{Link, LinkChanges, LinkId};
use crate::sys::poller::Watch;
use crate::sys::tun::{Queues, Tun, TunState};
use crate::tap_device::{Tap, queues};

pub static KIND: Kind = Kind {
    name: "tap",
    operand: "NAME",
    help: "a network interface, for the host or a container",
    options: &["netns", "ifname", "mtu", "mac", "offload", "queues"],
    capabilities: CapabilitySet::NET_ADMIN,
    resume: Resume::OnSameState,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name).and_then(|()| check_interface_name(spec.interface())),
    resources: |spec, _| match spec.pod {
        // The kernel keeps the names in a pod apart.
        Some(_) => Vec::new(),
        None => vec![Resource::interface(spec.interface(), spec.netns.as_deref())],
    },
    open,
    instructions: |spec, _| {
        let name = spec.interface();
        Ok(Instructions::summary(match &spec.netns {
            None if spec.pod.is_some() => format!("The pod has it as its interface {name}."),
            Some(netns) => {
                format!("Give its interface {name} an address, in the namespace {netns:?}.")
            }
            None => format!(
                "Give the interface an address, and bring it up with `ip link set {name} up`."
            ),
        }))
    },
};

/// What the keeper stores.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// The `OFFLOAD_` flags that the kernel takes.
    tap_offloads: u32,
    /// How many of the frames that the kernel has dropped on the interface have been counted.
    tap_drops: u64,
    /// Settings that the interface should have, and cannot be given from outside its namespace.
    unfinished: InterfaceChange,
    /// Its `netns=`, and the inode of the namespace that the interface was in when that was set.
    home: Option<(String, u64)>,
}

struct TapPort {
    queues: Queues,
    _counted: Option<queues::Counted>,
    /// While it has an attachment.
    device: Option<Arc<Tap>>,
    dir: Dir,
    /// A job changes this from another thread.
    state: Arc<Mutex<State>>,
    /// Where the interface was last seen, by which its events are known.
    place: Option<LinkId>,
    /// While it is down. It polls as writable once it is up, which takes no capability to see.
    awaits_up: Option<Watch>,
    has_carrier: bool,
    /// The port's `allow=` list when it was last reviewed.
    allowed: Vec<Mac>,
    /// Frames that we had taken from it when its drops were last read.
    counted_at: Option<u64>,
    uncollected_drops: Vec<(Reason, u64)>,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    let (queues, state) = match queues::restore(&mut opening.kept) {
        Some(queues) => (queues, opening.kept_state()),
        None => {
            let count = queues::wanted(opening.spec.queues, opening.leaders);
            let (queues, tap_offloads) = interface::create(&opening, count)?;
            (queues, State { tap_offloads, ..State::default() })
        }
    };
    Ok(Box::new(TapPort {
        _counted: queues::Counted::of(&queues),
        queues,
        device: None,
        dir: opening.dir.clone(),
        state: Arc::new(Mutex::new(state)),
        place: None,
        awaits_up: None,
        has_carrier: true,
        allowed: opening.spec.tenant.allow.clone(),
        counted_at: None,
        uncollected_drops: Vec::new(),
    }))
}

impl State {
    /// Drops the unfinished settings that the interface has by now. Returns whether there were any.
    fn note_finished(&mut self, link: &Link) -> bool {
        let InterfaceChange { index, mtu, ifname } = &mut self.unfinished;
        *index = link.id.index;
        mtu.take_if(|mtu| *mtu == link.mtu).is_some()
            | ifname.take_if(|it| *it == link.name).is_some()
    }
}

/// Changes the interface from one description to the other, and notes what is left unfinished.
fn change(
    tun: &Tun,
    state: &Mutex<State>,
    [old, new]: [&PortSpec; 2],
    dir: &Dir,
) -> Result<(), OpenError> {
    let (offloads, is_elsewhere) = interface::change(tun, [old, new], dir)?;
    let (part, mut state) = (interface::netlink_part(old, new), lock(state));
    state.tap_offloads = offloads.unwrap_or(state.tap_offloads);
    let left = &mut state.unfinished;
    left.mtu = part.mtu.map_or(left.mtu, |mtu| is_elsewhere.then_some(mtu));
    left.ifname = part.ifname.map_or(left.ifname.take(), |name| is_elsewhere.then_some(name));
    Ok(())
}

impl TapPort {
    /// Asks the kernel where the interface is, and what it has dropped. Returns whether the saved
    /// state has changed, other than by drops.
    fn look_at_interface(&mut self) -> bool {
        let link = self.queues.tun.link().ok();
        self.place = link.as_ref().map(|link| link.id);
        let (Some(link), mut state) = (link, lock(&self.state)) else { return false };
        let lost = link.stats.tx_dropped.saturating_sub(state.tap_drops);
        let why = if self.has_carrier { Reason::TxFull } else { Reason::NoReceiver };
        state.tap_drops += lost;
        self.uncollected_drops.extend((lost > 0).then_some((why, lost)));
        state.note_finished(&link)
    }

    /// A new `allow=` list that lacks the interface's address would silence it, so it then gets the
    /// address that it would get if it were made now.
    fn follow_allowed(&mut self, spec: &PortSpec) {
        if self.allowed == spec.tenant.allow {
            return;
        }
        self.allowed = spec.tenant.allow.clone();
        let present = self.queues.tun.link().ok().and_then(|link| link.address).map(Mac);
        if let Some(Mac(address)) = spec.address().filter(|_| !self.allowed.is_empty())
            && present.is_some_and(|present| !self.allowed.contains(&present))
        {
            // It fails only for an interface that has gone.
            let _ = self.queues.tun.set_address(address);
        }
    }

    /// Returns whether `netns=` is new.
    fn note_home(&mut self, spec: &PortSpec) -> bool {
        let home = &mut lock(&self.state).home;
        let is_new = home.as_ref().map(|(netns, _)| netns) != spec.netns.as_ref();
        if is_new {
            *home = spec.netns.clone().zip(namespace::inode_of(&self.queues.tun));
        }
        is_new
    }

    fn review(&mut self, context: Context<'_>) -> Action {
        self.follow_allowed(context.spec);
        let must_save = self.look_at_interface() | self.note_home(context.spec);
        match self.queues.tun.state() {
            TunState::Gone => return Action::Reopen("its interface has been deleted".to_owned()),
            TunState::Up => self.awaits_up = None,
            TunState::Down if self.awaits_up.is_none() => {
                let watch = context.watch(&self.queues.tun.0).ok();
                self.awaits_up = watch.filter(|watch| watch.change(EpollFlags::EPOLLOUT).is_ok());
            }
            TunState::Down => {}
        }
        let offloads = lock(&self.state).tap_offloads;
        let Some(attachment) = context.attachment() else { return Action::AttachDevice(offloads) };
        self.device.iter().for_each(|device| device.accept(&attachment.port, offloads));
        if must_save { Action::Save } else { Action::UpdateLink }
    }

    fn unfinished(&self) -> Option<InterfaceChange> {
        let change = lock(&self.state).unfinished.clone();
        (change.mtu.is_some() || change.ifname.is_some()).then_some(change)
    }
}

impl Port for TapPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, self.place) {
            (Event::Interfaces(LinkChanges::Links(links)), Some(place))
                if links.binary_search(&place).is_err() =>
            {
                Action::None
            }
            (Event::Review | Event::Ready(_) | Event::Interfaces(_), _) => self.review(context),
            _ => Action::None,
        }
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let wiring = context.fabric.wiring(attachment);
        let device = Arc::new(Tap::new(&self.queues, &wiring, context.notifier())?);
        device.accept(&attachment.port, lock(&self.state).tap_offloads);
        self.device = Some(device.clone());
        Ok((Service::Device(device), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.awaits_up = None;
        self.device.take().map(|device| device.disconnect());
    }

    fn link(&self, context: Context<'_>) -> LinkReport {
        let down = match self.queues.tun.state() {
            TunState::Up => None,
            TunState::Down => Some(
                "its interface is down; bring it up with `ip link set`, in the namespace where it now is",
            ),
            TunState::Gone => Some("its interface has been deleted"),
        };
        let advice = self.unfinished().map(|InterfaceChange { mtu, ifname, .. }| {
            let options = [mtu.map(|it| format!("mtu={it}")), ifname.map(|it| format!("ifname={it}"))];
            format!(
                "its interface is in another namespace, which the switch may not enter to change it; run `pvio port set {} {}` as root",
                context.spec.name,
                Vec::from_iter(options.into_iter().flatten()).join(" ")
            )
        });
        let is_hosts = self.place.is_some_and(|place| place.nsid.is_none());
        let side = if is_hosts { Side::Host } else { Side::Tenant };
        LinkReport { down: down.map(str::to_owned), advice, side }
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        status.queues = self.queues.readers().len() as u16;
    }

    fn set_carrier(&mut self, _: Context<'_>, is_on: bool) {
        if is_on != self.has_carrier {
            // The reason for the drops so far depends on the carrier so far.
            self.look_at_interface();
        }
        self.has_carrier = is_on;
        self.queues.tun.set_carrier(is_on);
    }

    fn take_kernel_drops(&mut self, context: Context<'_>) -> Vec<(Reason, u64)> {
        let taken = context.attachment().map(|attachment| attachment.port.counters().tx_frames);
        // A queue that has overflowed has given us frames since, so an idle port needs no request.
        if std::mem::replace(&mut self.counted_at, taken) != taken || !self.has_carrier {
            self.look_at_interface();
        }
        std::mem::take(&mut self.uncollected_drops)
    }

    fn save(&self) -> Saved {
        let state = serde_json::to_value(&*lock(&self.state)).unwrap_or_default();
        Saved { state, descriptors: queues::save(&self.queues) }
    }

    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        if queues::must_change(&self.queues, context.spec.queues, new.queues) {
            return Reconfigure::Reopen;
        }
        let (tun, state, dir) = (self.queues.tun.clone(), self.state.clone(), self.dir.clone());
        let (old, new) = (context.spec.clone(), new.clone());
        Reconfigure::Run(Box::new(move || {
            // Its settings may have been given by hand, so undoing goes back to what it really has.
            let before = interface::as_it_is(&tun, &old).unwrap_or_else(|_| old.clone());
            let unfinished = lock(&state).unfinished.clone();
            change(&tun, &state, [&old, &new], &dir)?;
            Ok(Box::new(move || {
                let back = PortSpec {
                    mtu: if old.mtu != new.mtu { before.mtu } else { new.mtu },
                    mac: if old.mac != new.mac { before.mac } else { new.mac },
                    ifname: if old.ifname != new.ifname {
                        before.ifname
                    } else {
                        new.ifname.clone()
                    },
                    ..old
                };
                change(&tun, &state, [&new, &back], &dir)?;
                lock(&state).unfinished = unfinished;
                Ok(())
            }))
        }))
    }

    fn check_placement(&self, context: Context<'_>, spec: &PortSpec) -> Option<PlacementCheck> {
        let (netns, tun) = (spec.netns.clone()?, self.queues.tun.clone());
        let is_new = spec.netns != context.spec.netns;
        let home = lock(&self.state).home.as_ref().map(|&(_, inode)| inode);
        Some(Box::new(move || match is_new {
            false => namespace::placement(&netns, &tun, home),
            true if Namespace::find(&netns).has(&tun) => Placement::AlreadyThere,
            true => Placement::Unknown,
        }))
    }

    fn unfinished_change(&self) -> Option<(InterfaceChange, OwnedFd)> {
        Some((self.unfinished()?, self.queues.tun.namespace().ok()?))
    }
}
