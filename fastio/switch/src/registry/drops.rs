// SPDX-License-Identifier: MIT
//! The last drop of each reason on a port, for the status.

use std::collections::BTreeMap;
use std::net::IpAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use pvio_control::{LastDrop, Mac};
use pvio_core::{MappedPort, Offender, Reason};

use crate::rules;

/// ICMPv6's type.
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;

/// By the reason's name.
#[derive(Clone, Default)]
pub struct LastDrops(BTreeMap<&'static str, Offender>);

/// The address that a frame came from, or the one that it has claimed.
fn claimed_address(packet: &LaxSlicedPacket<'_>) -> Option<IpAddr> {
    match packet.net.as_ref()? {
        LaxNetSlice::Arp(arp) => {
            <[u8; 4]>::try_from(arp.sender_protocol_addr()).ok().map(IpAddr::from)
        }
        LaxNetSlice::Ipv4(ip) => Some(ip.header().source_addr().into()),
        LaxNetSlice::Ipv6(ip) => {
            let is_icmp = ip.payload().ip_number == etherparse::IpNumber::IPV6_ICMP;
            let target = match ip.payload().payload {
                [NEIGHBOUR_ADVERTISEMENT, rest @ ..] if is_icmp => rest.get(7..23),
                _ => None,
            };
            let target = target.and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
            Some(target.unwrap_or(ip.header().source()).into())
        }
    }
}

fn describe(reason: &str, offender: &Offender) -> LastDrop {
    let packet = LaxSlicedPacket::from_ethernet(&offender.head).ok();
    let mac = |at| offender.head.get(at..)?.first_chunk().copied().map(Mac);
    let tag = packet.as_ref().and_then(|it| it.vlan_ids().first().map(|id| id.value()));
    LastDrop {
        reason: reason.to_owned(),
        seconds_ago: rules::now().saturating_sub(offender.at).as_secs(),
        source: mac(6),
        destination: mac(0),
        vlan: tag.into_iter().chain([offender.vlan]).find(|&vlan| vlan != 0),
        ip: packet.as_ref().and_then(claimed_address),
        length: Some(offender.len).filter(|&len| len != 0),
    }
}

impl LastDrops {
    /// Adds what an attachment knows, where that is later.
    pub fn add(&mut self, port: &MappedPort) {
        for (why, last) in Reason::ALL.into_iter().flat_map(|why| Some((why, port.last_drop(why)?)))
        {
            if self.0.get(why.name()).is_none_or(|known| known.at <= last.at) {
                self.0.insert(why.name(), last);
            }
        }
    }

    /// For frames that were dropped unseen, and have just been counted.
    pub fn stamp(&mut self, why: Reason) {
        self.0.entry(why.name()).or_default().at = rules::now();
    }

    /// The most recent is first.
    pub fn describe(&self) -> Vec<LastDrop> {
        let mut all = Vec::from_iter(&self.0);
        all.sort_by_key(|(_, offender)| std::cmp::Reverse(offender.at));
        all.into_iter().map(|(reason, offender)| describe(reason, offender)).collect()
    }
}
