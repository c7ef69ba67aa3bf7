// SPDX-License-Identifier: MIT
//! `netdev` ports: an interface that already exists, with its settings as they are.

mod drops;
mod splice;

use std::sync::Arc;

use pvio_control::{PortSpec, PortStatus, check_interface_name, check_name};
use pvio_core::Reason;
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use self::drops::Drops;
use self::splice::{Splice, host_link, hosts_tags, shadow_name, why_taken};
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, OpenError, Opening, Port, Reconfigure,
    Resource, Resume, Saved, Side,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::netlink::{Link, LinkChanges, LinkId, VlanTag, bring_up_with_no_address};
use crate::tap_device::{Tap, queues};

pub static KIND: Kind = Kind {
    name: "netdev",
    operand: "INTERFACE",
    help: "an interface that exists: a veth, bond, VXLAN, NIC or somebody's TAP",
    options: &["ifname", "queues"],
    capabilities: CapabilitySet::NET_ADMIN.union(CapabilitySet::NET_RAW),
    resume: Resume::OnSameState,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name).and_then(|()| check_interface_name(spec.interface())),
    resources: |spec, _| vec![Resource::interface(spec.interface(), None)],
    open,
    instructions: |spec, _| {
        let name = spec.interface();
        Ok(Instructions::summary(format!(
            "All that {name} receives goes to the switch, and none to this host, except for its VLAN interfaces.\n\
             If it is down, bring it up with `ip link set {name} up`."
        )))
    },
};

/// What the keeper stores.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    index: u32,
    name: String,
    /// The `OFFLOAD_` flags that the shadow takes.
    offloads: u32,
    counted: Drops,
}

struct NetdevPort {
    /// While it has an attachment.
    device: Option<Arc<Tap>>,
    splice: Splice,
    _counted: Option<queues::Counted>,
    state: State,
    must_save: bool,
    /// The interface and its shadow, as they were at the last review.
    links: Option<(Link, LinkId)>,
    /// The tags that are left to the host, once this daemon has set them.
    hosts_tags: Option<Vec<VlanTag>>,
    /// The port's frames in and out when its drops were last read.
    counted_at: Option<(u64, u64)>,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    let (splice, state) = match Splice::restore(&mut opening.kept) {
        Some(splice) => (splice, opening.kept_state()),
        None => {
            let link = splice::find(opening.spec.interface())?;
            let count = queues::wanted(opening.spec.queues, opening.leaders);
            let (splice, offloads) = Splice::make(&link, count, opening.may_wait)?;
            let counted = Drops::of(&link, &splice.shadow.tun.link()?);
            (splice, State { index: link.id.index, name: link.name, offloads, counted })
        }
    };
    Ok(Box::new(NetdevPort {
        device: None,
        _counted: queues::Counted::of(&splice.shadow),
        splice,
        state,
        must_save: false,
        links: None,
        hosts_tags: None,
        counted_at: None,
    }))
}

impl NetdevPort {
    /// Follows the interface's settings. Fails with the reason if the port must be opened again.
    fn follow_interface(&mut self) -> Result<(), &'static str> {
        let link = host_link(self.state.index).ok();
        // One that was made again with the same index, or that left and came back, is not promiscuous.
        let link = link.filter(|link| link.is_promiscuous && link.name == self.state.name);
        let link = link.ok_or("its interface has been deleted, renamed or moved away")?;
        let is_in_place = |it: &Link| it.id.nsid.is_none() && it.name == shadow_name(link.id.index);
        let shadow = self.splice.shadow.tun.link().ok().filter(is_in_place);
        let shadow = shadow.ok_or("its shadow has been deleted, renamed or moved away")?;
        if !shadow.is_up {
            bring_up_with_no_address(shadow.id.index).or(Err("its shadow is down"))?;
        }
        // Linux reports a change of the interface itself when a VLAN interface comes or goes.
        if let Ok(tags) = hosts_tags(link.id)
            && self.hosts_tags.as_ref() != Some(&tags)
        {
            self.splice
                .leave_to_host([link.id, shadow.id], &tags)
                .or(Err("its VLAN interfaces have changed"))?;
            self.hosts_tags = Some(tags);
        }
        self.device.iter().for_each(|device| device.set_outlet(&link));
        self.links = Some((link, shadow.id));
        Ok(())
    }

    fn review(&mut self, context: Context<'_>) -> Action {
        match self.follow_interface() {
            Err(why) => Action::Reopen(why.to_owned()),
            Ok(()) if context.attachment().is_none() => Action::AttachDevice(self.state.offloads),
            Ok(()) if std::mem::take(&mut self.must_save) => Action::Save,
            Ok(()) => Action::UpdateLink,
        }
    }
}

impl Port for NetdevPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, &self.links) {
            (Event::Interfaces(LinkChanges::Links(changed)), Some((link, shadow)))
                if [&link.id, shadow].iter().all(|id| changed.binary_search(id).is_err()) =>
            {
                Action::None
            }
            (Event::Review | Event::Interfaces(_), _) => self.review(context),
            _ => Action::None,
        }
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let wiring = context.fabric.wiring(attachment);
        let device = Arc::new(Tap::new(&self.splice.shadow, &wiring, context.notifier())?);
        device.accept(&attachment.port, self.state.offloads);
        self.device = Some(device.clone());
        // After a restart the link must be up at once. The review that follows acts on an error.
        let _ = self.follow_interface();
        Ok((Service::Device(device), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.device.take().map(|device| device.disconnect());
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        let Some((link, _)) = &self.links else {
            return LinkReport {
                down: Some("its interface has gone".into()),
                ..LinkReport::default()
            };
        };
        let kind = link.kind.as_deref();
        let down = match kind {
            _ if !link.is_up => Some("its interface is down; bring it up with `ip link set`"),
            _ if link.is_running => None,
            Some("tun") => Some("its interface has no carrier; no program has that TAP open"),
            Some("veth") => Some("its interface has no carrier; bring up the veth's other end"),
            _ => Some("its interface has no carrier; check the cable and its other end"),
        };
        let leads_to_tenant = matches!(kind, Some("veth" | "netkit" | "tun"));
        LinkReport {
            down: down.map(str::to_owned),
            advice: why_taken(link),
            side: if leads_to_tenant { Side::Tenant } else { Side::Uplink },
        }
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        status.queues = self.splice.shadow.readers().len() as u16;
    }

    fn take_kernel_drops(&mut self, context: Context<'_>) -> Vec<(Reason, u64)> {
        let Some(Attachment { port, .. }) = context.attachment() else { return Vec::new() };
        let counters = port.counters();
        // The kernel drops frames only while others pass, so an idle port needs no request.
        let traffic = Some((counters.tx_frames, counters.rx_bytes));
        if std::mem::replace(&mut self.counted_at, traffic) == traffic {
            return Vec::new();
        }
        let (Ok(link), Ok(shadow)) = (host_link(self.state.index), self.splice.shadow.tun.link())
        else {
            return Vec::new();
        };
        let now = Drops::of(&link, &shadow);
        let (inward, outward) = now.since(std::mem::replace(&mut self.state.counted, now));
        if outward > 0 {
            port.count_drops(Reason::Refused, outward.min(u32::MAX.into()) as u32);
            self.must_save = true;
            context.notifier().notify();
        }
        vec![(Reason::TxFull, inward)]
    }

    fn save(&self) -> Saved {
        let state = serde_json::to_value(&self.state).unwrap_or_default();
        Saved { state, descriptors: self.splice.save() }
    }

    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let stays = context.spec.interface() == new.interface()
            && !queues::must_change(&self.splice.shadow, context.spec.queues, new.queues);
        if stays { Reconfigure::Nothing } else { Reconfigure::Reopen }
    }
}
