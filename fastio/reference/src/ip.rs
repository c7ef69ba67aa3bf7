// SPDX-License-Identifier: MIT
//! What a port with `allow-ip=` may send, as `docs/tenants.md` describes it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pvio_core::abi::SLOT_CSUM;
use pvio_core::{Reason, Slot};

use crate::{Frame, TAGS, Tenant};

/// The switch looks no further into a frame.
const HEAD: usize = 256;
const UNCLEAR: Reason = Reason::IpNotAllowed;
pub(crate) const EXTENSIONS: [u8; 10] = [0, 43, 44, 51, 60, 135, 139, 140, 253, 254];

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Data,
    DhcpRequest,
    MulticastReport,
    RouterSolicitation,
    NeighbourSolicitation,
    NeighbourAdvertisement,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    FirstFragment,
    LaterFragment,
}

struct Judge<'a> {
    head: &'a [u8],
    slot: Slot,
    tenant: &'a Tenant,
}

fn require(condition: bool) -> Result<(), Reason> {
    condition.then_some(()).ok_or(UNCLEAR)
}

/// The link-local address that RFC 4291 makes from a MAC address.
pub fn link_local_of([a, b, c, d, e, f]: [u8; 6]) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

impl Judge<'_> {
    fn bytes<const N: usize>(&self, at: usize) -> Result<[u8; N], Reason> {
        self.head.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(UNCLEAR)
    }

    fn word(&self, at: usize) -> Result<usize, Reason> {
        Ok(u16::from_be_bytes(self.bytes(at)?).into())
    }

    fn lists(&self, address: impl Into<IpAddr>) -> bool {
        let bits = |address| match address {
            IpAddr::V4(it) => format!("4{:032b}", it.to_bits()),
            IpAddr::V6(it) => format!("6{:0128b}", it.to_bits()),
        };
        let wanted = bits(address.into());
        self.tenant
            .allowed_ip
            .iter()
            .any(|&(first, length)| wanted.starts_with(&bits(first)[..=length.into()]))
    }

    fn checksum_at(&self) -> usize {
        usize::from(self.slot.csum_start) + usize::from(self.slot.csum_offset)
    }

    fn is_finished_but_for(&self, checksum_at: usize) -> bool {
        self.slot.flags == 0 || self.slot.flags == SLOT_CSUM && self.checksum_at() == checksum_at
    }

    fn udp(&self, at: usize, ipv6: bool, part: Part) -> Result<Message, Reason> {
        let (server, client) = if ipv6 { (547, 546) } else { (67, 68) };
        let (from, to) = (self.word(at)?, self.word(at + 2)?);
        require(self.slot.flags == 0 || self.checksum_at() >= at + 4)?;
        if from == server || to == client {
            return Err(Reason::ServerNotAllowed);
        } else if to != server {
            return Ok(Message::Data);
        }
        require(part == Part::Whole && self.is_finished_but_for(at + 6))?;
        match (ipv6, self.bytes(at + 8)?) {
            (true, [12 | 13]) | (false, [0 | 2..]) => Err(Reason::ServerNotAllowed),
            _ => Ok(Message::DhcpRequest),
        }
    }

    fn icmp(&self, at: usize, ipv6: bool, part: Part) -> Result<Message, Reason> {
        let [kind, _, _, _] = self.bytes(at)?;
        require(self.is_finished_but_for(at + 2))?;
        match (ipv6, kind) {
            (false, 5 | 9) | (true, 134 | 137) => Err(Reason::ServerNotAllowed),
            (true, 133 | 135 | 136) if part != Part::Whole => Err(UNCLEAR),
            (true, 135) => Ok(Message::NeighbourSolicitation),
            (true, 136) => Ok(Message::NeighbourAdvertisement),
            (true, 133) => Ok(Message::RouterSolicitation),
            (true, 131 | 132 | 143) => Ok(Message::MulticastReport),
            _ => Ok(Message::Data),
        }
    }

    fn message(
        &self,
        (at, end): (usize, usize),
        protocol: u8,
        ipv6: bool,
        part: Part,
    ) -> Result<Message, Reason> {
        require(
            self.slot.flags == 0 || part == Part::Whole && usize::from(self.slot.csum_start) >= at,
        )?;
        match (part, protocol, ipv6) {
            (Part::LaterFragment, ..) => Ok(Message::Data),
            (Part::FirstFragment, ..) if end < at + 8 => Err(UNCLEAR),
            (_, 17, _) => self.udp(at, ipv6, part),
            (_, 1, false) | (_, 58, true) => self.icmp(at, ipv6, part),
            _ => Ok(Message::Data),
        }
    }

    fn ipv4(&self, at: usize) -> Result<(), Reason> {
        let header: [u8; 20] = self.bytes(at)?;
        require((0x45..=0x4f).contains(&header[0]))?;
        let part = match self.word(at + 6)? & 0x3fff {
            0 => Part::Whole,
            0x2000 => Part::FirstFragment,
            _ => Part::LaterFragment,
        };
        let payload = (at + usize::from(header[0] & 15) * 4, at + self.word(at + 2)?);
        let message = self.message(payload, header[9], false, part)?;
        let source = Ipv4Addr::from(self.bytes::<4>(at + 12)?);
        require(self.lists(source) || source.is_unspecified() && message == Message::DhcpRequest)
    }

    /// Checks the options of neighbour discovery. Returns whether any gives a MAC address.
    fn options(&self, start: usize, end: usize) -> Result<bool, Reason> {
        let (mut rest, mut gives_mac) = (self.head.get(start..end).ok_or(UNCLEAR)?, false);
        while !rest.is_empty() {
            let length = rest.get(1).filter(|&&length| length > 0).ok_or(UNCLEAR)?;
            let option;
            (option, rest) = rest.split_at_checked(8 * usize::from(*length)).ok_or(UNCLEAR)?;
            if matches!(option[0], 1 | 2) {
                require(self.tenant.allows(&option[2..8]))?;
                gives_mac = true;
            }
        }
        Ok(gives_mac)
    }

    fn ipv6(&self, start: usize) -> Result<(), Reason> {
        let header: [u8; 40] = self.bytes(start)?;
        require(header[0] >> 4 == 6)?;
        let (mut at, mut protocol, mut part, mut count) = (start + 40, header[6], Part::Whole, 0);
        while part != Part::LaterFragment && EXTENSIONS.contains(&protocol) {
            let [next, length, ..] = self.bytes::<8>(at)?;
            count += 1;
            require(count <= 8 && part == Part::Whole)?;
            at += match protocol {
                44 => {
                    let is_first = self.word(at + 2)? >> 3 == 0;
                    part = if is_first { Part::FirstFragment } else { Part::LaterFragment };
                    8
                }
                51 => 4 * usize::from(length) + 8,
                _ => 8 * usize::from(length) + 8,
            };
            protocol = next;
        }
        let end = start + 40 + self.word(start + 4)?;
        let message = self.message((at, end), protocol, true, part)?;
        let address = |at| self.bytes::<16>(at).map(Ipv6Addr::from);
        let (source, own) = (address(start + 8)?, link_local_of(self.bytes(6)?));
        let owns = |address| address == own || self.lists(address);
        let is_link_local = |address: Ipv6Addr| {
            let [bytes, own] = [address, own].map(|it| it.octets());
            address.is_unicast_link_local()
                && (bytes[11..13] != [0xff, 0xfe] || bytes[8..] == own[8..])
        };
        let is_usable = |address| self.lists(address) || is_link_local(address);
        require(match message {
            Message::Data => self.lists(source),
            Message::DhcpRequest => is_usable(source),
            Message::MulticastReport => is_usable(source) || source.is_unspecified(),
            Message::RouterSolicitation => {
                self.options(at + 8, end)?;
                is_usable(source) || source.is_unspecified()
            }
            Message::NeighbourSolicitation => match self.options(at + 24, end)? {
                _ if source.is_unspecified() => is_usable(address(at + 8)?),
                true => owns(source),
                false => is_usable(source),
            },
            Message::NeighbourAdvertisement => {
                self.options(at + 24, end)?;
                owns(source) && owns(address(at + 8)?)
            }
        })
    }

    fn arp(&self, at: usize) -> Result<(), Reason> {
        let arp: [u8; 28] = self.bytes(at)?;
        require(
            self.slot.flags == 0 && arp[2..6] == [8, 0, 6, 4] && self.tenant.allows(&arp[8..14]),
        )?;
        let is_probe = arp[6..8] == [0, 1] && arp[14..18] == [0; 4];
        require(self.lists(self.bytes::<4>(at + if is_probe { 24 } else { 14 })?))
    }

    fn frame(&self) -> Result<(), Reason> {
        let is_tag = |at| self.word(at).is_ok_and(|kind| TAGS.contains(&(kind as u16)));
        let at = 14 + 4 * (0..8).take_while(|tags| is_tag(12 + 4 * tags)).count();
        let kind = self.word(at - 2)?;
        let is_untouched = self.slot.flags == 0 || usize::from(self.slot.csum_start) > at;
        match kind {
            0x0800 => self.ipv4(at),
            0x86dd => self.ipv6(at),
            0x0806 => self.arp(at),
            0x8100 | 0x88a8 | 0x9100 | 0x9200 | 0x9300 | 0x8847 | 0x8848 => Err(UNCLEAR),
            ..0x600 | 0x8870 => {
                require(is_untouched && !matches!(self.bytes(at)?, [6 | 7 | 0xaa | 0xab]))
            }
            _ => require(is_untouched),
        }
    }
}

/// Returns why a port with those settings may not send the frame, if its prefixes forbid it.
pub(crate) fn judge(frame: &Frame, tenant: &Tenant) -> Result<(), Reason> {
    let head = &frame.bytes[..frame.bytes.len().min(HEAD)];
    if tenant.allowed_ip.is_empty() {
        Ok(())
    } else {
        Judge { head, slot: frame.slot, tenant }.frame()
    }
}
