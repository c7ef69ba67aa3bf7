// SPDX-License-Identifier: MIT
//! A simple switch, which says what each port should get and what each should have counted.

use std::collections::BTreeMap;

use pvio_core::Reason;
use pvio_core::abi::{DROPS, FRAME_MAX, GSO_MAX};

use crate::unfinished::{CTAG, TAGS};
use crate::{Frame, Tape, Tenant};

/// Bytes for one input: enough to fill a receiver's slab, and to use up a call's budget.
const WORK_MAX: usize = 6 << 20;

const LINK_LOCAL: [u8; 5] = [1, 0x80, 0xc2, 0, 0];

/// A VLAN, and whether it is only a tag among the ports with no VLAN setting.
type Domain = (u16, bool);

fn is_in(tenant: &Tenant, (vlan, is_apart): Domain) -> bool {
    match tenant.has_vlan_setting() {
        true => !is_apart && tenant.has(vlan),
        false => is_apart || vlan == 0,
    }
}

/// What has happened to one port.
#[derive(Default)]
pub struct Expected {
    pub tenant: Tenant,
    /// Frames that it should have got, and has not been asked for yet.
    pub frames: Vec<Frame>,
    pub sent: u64,
    /// Of those, the ones that could be read.
    pub readable: u64,
    pub drops: [u64; DROPS],
}

/// Ports go by their index.
pub struct Reference {
    /// Each port's account.
    pub ports: Vec<Expected>,
    table: BTreeMap<(Domain, [u8; 6]), usize>,
    work: usize,
}

impl Reference {
    pub(crate) fn new(tenants: Vec<Tenant>) -> Self {
        let ports = tenants.into_iter().map(|tenant| Expected { tenant, ..Expected::default() });
        Self { ports: ports.collect(), table: BTreeMap::new(), work: 0 }
    }

    /// Whether the input has had its share of time.
    pub fn is_tired(&self) -> bool {
        self.work > WORK_MAX
    }

    /// The port has sent that frame, or something that is none.
    pub fn send(&mut self, from: usize, frame: Result<Frame, Reason>) {
        self.ports[from].sent += 1;
        self.ports[from].readable += u64::from(frame.is_ok());
        self.work += 256 + frame.as_ref().map_or(0, |it| it.bytes.len());
        if let Err(why) = frame.and_then(|frame| self.switch(from, &frame)) {
            self.ports[from].drops[why as usize] += 1;
        }
    }

    fn switch(&mut self, from: usize, frame: &Frame) -> Result<(), Reason> {
        let sender = self.ports[from].tenant.clone();
        let vlan = frame.vlan_or(sender.vlan);
        if let Some(monitor) = self.ports.iter().position(|it| it.tenant.monitor) {
            self.deliver(from, monitor, frame, vlan);
        }
        let mut addresses = Tape(&frame.bytes);
        let (to, source): ([u8; 6], [u8; 6]) = (addresses.array(), addresses.array());
        if !sender.has(vlan) || sender.has_vlan_rule() && TAGS[1..].contains(&frame.get(12)) {
            return Err(Reason::WrongVlan);
        } else if !sender.allows(&source) {
            return Err(Reason::NotAllowed);
        }
        let owner = match sender.peer {
            Some(peer) => Some(peer),
            None if source[0] & 1 != 0 || source == [0; 6] => return Err(Reason::BadSource),
            None => {
                let is_tagged = vlan != 0 || TAGS[1..].contains(&frame.get(12));
                let domain = (vlan, is_tagged && !sender.has_vlan_setting());
                let reserved_group = Some(to[5]).filter(|&last| to[..5] == LINK_LOCAL && last < 16);
                if reserved_group != Some(1) {
                    self.learn(from, domain, source);
                }
                if reserved_group.is_some_and(|last| last != 0) {
                    return Err(Reason::LinkLocal);
                }
                let owner =
                    if to == source { Some(from) } else { self.table.get(&(domain, to)).copied() };
                if owner.is_none() && frame.is_too_costly_to_flood() && sender.rate == (0, 0) {
                    return Err(Reason::BadOffload);
                }
                // A rate limit has frames classified twice, so any port of the VLAN may get them.
                owner.filter(|_| sender.rate == (0, 0))
            }
        };
        match owner {
            Some(owner) if owner == from => Err(Reason::SamePort),
            Some(owner) => {
                self.deliver(from, owner, frame, vlan).then_some(()).ok_or(Reason::WrongVlan)
            }
            None => {
                let mut heard = false;
                for to in 0..self.ports.len() {
                    let Tenant { peer, monitor, .. } = self.ports[to].tenant;
                    if to != from && peer.is_none() && !monitor {
                        heard |= self.deliver(from, to, frame, vlan);
                    }
                }
                heard.then_some(()).ok_or(Reason::NoReceiver)
            }
        }
    }

    fn learn(&mut self, port: usize, domain: Domain, source: [u8; 6]) {
        let (key, sender) = ((domain, source), &self.ports[port].tenant);
        let reserves =
            |it: &Tenant| it.peer.is_none() && is_in(it, domain) && it.allowed.contains(&source);
        let is_reserved = !reserves(sender) && self.ports.iter().any(|it| reserves(&it.tenant));
        if is_reserved || self.table.get(&key) == Some(&port) {
            return;
        }
        self.table.remove(&key);
        let taught = self.table.values().filter(|&&owner| owner == port).count();
        if sender.max_addresses == 0 || taught < sender.max_addresses as usize {
            self.table.insert(key, port);
        }
    }

    /// Returns whether the receiver has the VLAN.
    fn deliver(&mut self, from: usize, to: usize, frame: &Frame, vlan: u16) -> bool {
        let (sender, receiver) = (&self.ports[from].tenant, &self.ports[to].tenant);
        let is_apart = sender.has_vlan_setting() != receiver.has_vlan_setting()
            && sender.peer.or(receiver.peer).is_none()
            && !receiver.monitor;
        if !receiver.has(vlan) || is_apart && (vlan != 0 || TAGS[1..].contains(&frame.get(12))) {
            return false;
        }
        let untagged = receiver.has_vlan_rule() && vlan == receiver.vlan;
        let formed = match untagged {
            true if frame.get(12) == CTAG => frame.retagged(None),
            false if frame.vlan_or(0) != vlan || is_apart && frame.get(12) == CTAG => {
                frame.retagged(Some(vlan))
            }
            _ => Ok(frame.clone()),
        };
        let longest = if receiver.is_linux { GSO_MAX } else { FRAME_MAX };
        let fitting =
            |it: Frame| (it.segment_len() <= longest).then_some(it).ok_or(Reason::BadLength);
        match formed
            .and_then(fitting)
            .map(|it| it.finished_for(receiver.offloads, receiver.is_linux))
        {
            Ok(frames) => {
                self.work += 1024 * frames.len();
                self.ports[to].frames.extend(frames);
            }
            Err(why) => self.ports[from].drops[why as usize] += 1,
        }
        true
    }
}
