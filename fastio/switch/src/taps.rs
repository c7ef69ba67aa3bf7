// SPDX-License-Identifier: MIT
//! The control thread's side of `tap` ports: following each interface wherever it is moved.

use nix::sys::epoll::EpollFlags;
use pvio_core::{PortId, Reason};
use tracing::warn;

use crate::netlink::{Changes, Link, LinkId};
use crate::poller::Watch;
use crate::server::Token;
use crate::switch::Switch;
use crate::tun::Carrier;

#[derive(Default)]
pub struct TapState {
    /// Where the interface was last seen, by which its events are known.
    pub place: Option<LinkId>,
    /// While it is down. It polls as writable once it is up, which takes no capability to see.
    awaits_up: Option<Watch>,
    /// Frames taken from it when its drops were last read.
    counted_at: Option<u64>,
}

impl Switch {
    /// Does nothing for a port of another kind, as the rest here.
    pub fn locate_tap(&mut self, id: PortId) -> Option<Link> {
        let port = self.port(id);
        let link = port.tun.as_ref()?.link().ok();
        port.link.tap.place = link.as_ref().map(|link| link.id);
        link
    }

    /// For a port whose link has just been looked at.
    pub fn follow_tap(&mut self, id: PortId) {
        let port = &self.ports[&id];
        let Some(tun) = port.tun.clone().filter(|_| port.tenancy.is_some()) else { return };
        if port.link.up_since.is_some() {
            self.port(id).link.tap.awaits_up = None;
        } else if tun.carrier() == Carrier::Gone {
            warn!("port {}: its interface has been deleted", port.name());
            self.end_life(id);
            self.keep(id);
        } else if port.link.tap.awaits_up.is_none() {
            let watch = self.poller.watch(&tun.0, Token::Tap(id).into()).ok();
            self.port(id).link.tap.awaits_up =
                watch.filter(|watch| watch.change(EpollFlags::EPOLLOUT).is_ok());
        }
    }

    /// Something has happened to the port's interface.
    pub fn review_tap(&mut self, id: PortId) {
        self.count_tap_drops(id, true);
        self.follow_link(id);
    }

    pub fn take_link_events(&mut self) {
        let changes = self.link_events.drain();
        let is_named = |place: Option<LinkId>| match (&changes, place) {
            (Changes::Links(links), Some(place)) => links.binary_search(&place).is_ok(),
            _ => true,
        };
        let taps = self.named().filter(|(_, port)| port.tun.is_some() && port.tenancy.is_some());
        let named = taps.filter(|(_, port)| is_named(port.link.tap.place));
        named.map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.review_tap(id));
    }

    /// Adds to the port's totals what the kernel has dropped since the last call. Unless it is told
    /// to be `thorough`, it spares the request for an interface that cannot have dropped any.
    pub fn count_tap_drops(&mut self, id: PortId, thorough: bool) {
        let port = self.port(id);
        let Some(tenancy) = port.tun.as_ref().and(port.tenancy.as_ref()) else { return };
        let (taken, has_carrier) =
            (tenancy.life.counters().tx_frames, port.link.carrier != Some(false));
        // A queue that has overflowed has given us frames since.
        if port.link.tap.counted_at.replace(taken) == Some(taken) && has_carrier && !thorough {
            return;
        }
        let Some(link) = self.locate_tap(id) else { return };
        let record = &mut self.port(id).record;
        let lost = link.stats.tx_dropped.saturating_sub(record.tap_drops);
        let why = if has_carrier { Reason::TxFull } else { Reason::NoReceiver };
        record.tap_drops += lost;
        record.totals.tx_frames += lost;
        *record.totals.drops.entry(why.name().to_owned()).or_default() += lost;
        if lost > 0 {
            self.keep(id);
        }
    }
}
