// SPDX-License-Identifier: MIT
//! A simple switch, which says what each port should get and what each should have counted.

use std::collections::BTreeMap;

use pvio_core::abi::{APART, DROPS, FRAME_MAX, GSO_MAX};
use pvio_core::{Domain, Reason};

use crate::frame::{CTAG, TAGS};
use crate::{Frame, Tenant, ip};

/// Bytes for one input of a fuzzer: enough to fill a receiver's slab, and to use up a call's budget.
const WORK_MAX: usize = 6 << 20;

const LINK_LOCAL: [u8; 5] = [1, 0x80, 0xc2, 0, 0];

/// One entry of the address table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The index of the port that last sent from the address.
    pub port: usize,
    /// The ticks since then.
    pub age: u32,
}

/// One port's settings, and what should have happened to it.
#[derive(Default)]
pub struct Expected {
    /// Its settings. As in the body, changing them flushes no address.
    pub tenant: Tenant,
    /// Whether its link is down.
    pub is_down: bool,
    /// The frames that it should have got. The caller removes those that it has compared.
    pub frames: Vec<Frame>,
    /// How many frames it has sent.
    pub sent: u64,
    /// Of those, the ones that could be read.
    pub readable: u64,
    /// Of those that it sent, how many were dropped for each reason.
    pub drops: [u64; DROPS],
}

impl Expected {
    /// Whether an entry that names this port is believed in that domain.
    fn forwards(&self, domain: Domain) -> bool {
        !self.is_down && self.tenant.is_in(domain) && !self.tenant.blocked.contains(&domain)
    }
}

/// The switch. Its ports are named by their index, and have room for any number of frames.
pub struct Reference {
    /// Each port's account.
    pub ports: Vec<Expected>,
    /// The address table, which is never full.
    pub table: BTreeMap<(Domain, [u8; 6]), Entry>,
    work: usize,
}

impl Reference {
    /// Returns a switch with one port for each tenant, and with no address learned.
    pub fn new(tenants: Vec<Tenant>) -> Self {
        let ports = tenants.into_iter().map(|tenant| Expected { tenant, ..Expected::default() });
        Self { ports: ports.collect(), table: BTreeMap::new(), work: 0 }
    }

    /// Ages the table by one tick, and removes the entries that are then over `oldest` ticks old.
    pub fn tick(&mut self, oldest: u32) {
        self.table.values_mut().for_each(|entry| entry.age += 1);
        self.table.retain(|_, entry| entry.age <= oldest);
    }

    /// Gives the port a new attachment. It keeps its settings and its link's state, and loses its
    /// frames, counters and addresses.
    pub fn reattach(&mut self, port: usize) {
        let Expected { tenant, is_down, .. } = std::mem::take(&mut self.ports[port]);
        self.ports[port] = Expected { tenant, is_down, ..Expected::default() };
        self.table.retain(|_, entry| entry.port != port);
    }

    /// Returns whether so much has been sent that a fuzzer should end its input.
    pub fn is_tired(&self) -> bool {
        self.work > WORK_MAX
    }

    /// Switches a frame from that port, or counts the reason why its slots held none.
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
        let is_tagged = vlan != 0 || TAGS[1..].contains(&frame.get(12));
        let domain = Domain(vlan + APART * u16::from(is_tagged && !sender.has_vlan_setting()));
        if let Some(monitor) = self.ports.iter().position(|it| it.tenant.monitor) {
            self.deliver(from, monitor, frame, domain);
        }
        let [to, source] = frame.addresses();
        if !sender.has(vlan) || sender.has_vlan_rule() && TAGS[1..].contains(&frame.get(12)) {
            return Err(Reason::WrongVlan);
        } else if !sender.allows(&source) {
            return Err(Reason::NotAllowed);
        }
        let owner = match sender.peer {
            Some(peer) => Some(peer),
            None if source[0] & 1 != 0 || source == [0; 6] => return Err(Reason::BadSource),
            None if sender.blocked.contains(&domain) => return Err(Reason::Blocked),
            None => {
                let reserved_group = Some(to[5]).filter(|&last| to[..5] == LINK_LOCAL && last < 16);
                if reserved_group != Some(1) {
                    self.learn(from, domain, source);
                }
                if reserved_group.is_some_and(|last| last != 0) {
                    return Err(Reason::LinkLocal);
                }
                let known = self.table.get(&(domain, to)).map(|entry| entry.port);
                let known = known.filter(|&port| port == from || self.ports[port].forwards(domain));
                let owner = if to == source { Some(from) } else { known };
                // A rate limit has frames classified twice, so any port of the VLAN may get them.
                owner.filter(|_| sender.rate == (0, 0))
            }
        };
        if owner == Some(from) {
            return Err(Reason::SamePort);
        } else if owner.is_some_and(|owner| sender.isolated && self.ports[owner].tenant.isolated) {
            return Err(Reason::Isolated);
        }
        ip::judge(frame, &sender)?;
        match owner {
            None if frame.is_too_costly_to_flood() && sender.rate == (0, 0) => {
                Err(Reason::BadOffload)
            }
            Some(owner) => {
                self.deliver(from, owner, frame, domain).then_some(()).ok_or(Reason::WrongVlan)
            }
            None => {
                let mut heard = false;
                for to in 0..self.ports.len() {
                    let Tenant { peer, monitor, .. } = self.ports[to].tenant;
                    if to != from && peer.is_none() && !monitor {
                        heard |= self.deliver(from, to, frame, domain);
                    }
                }
                heard.then_some(()).ok_or(Reason::NoReceiver)
            }
        }
    }

    fn learn(&mut self, port: usize, domain: Domain, source: [u8; 6]) {
        let (key, sender) = ((domain, source), &self.ports[port].tenant);
        let reserves = |Expected { tenant, is_down, .. }: &Expected| {
            !is_down
                && tenant.peer.is_none()
                && tenant.is_in(domain)
                && tenant.allowed.contains(&source)
        };
        let (fresh, old) = (Entry { port, age: 0 }, self.table.get(&key).copied());
        let is_ours = old.is_some_and(|entry| entry.port == port);
        let taught = self.table.values().filter(|entry| entry.port == port).count();
        if old == Some(fresh) {
            // If a list has reserved the address since, it is the daemon's flush that removes it.
        } else if !sender.allowed.contains(&source) && self.ports.iter().any(reserves) {
            if is_ours {
                self.table.remove(&key);
            }
        } else if !is_ours && (1..=taught).contains(&(sender.max_addresses as usize)) {
            self.table.remove(&key);
        } else {
            self.table.insert(key, fresh);
        }
    }

    /// Returns whether the receiver has the VLAN, and is neither blocked nor isolated from the sender.
    fn deliver(&mut self, from: usize, to: usize, frame: &Frame, domain: Domain) -> bool {
        let vlan = domain.vlan();
        let (sender, receiver) = (&self.ports[from].tenant, &self.ports[to].tenant);
        let is_apart = sender.has_vlan_setting() != receiver.has_vlan_setting()
            && sender.peer.or(receiver.peer).is_none()
            && !receiver.monitor;
        if !receiver.has(vlan)
            || sender.isolated && receiver.isolated
            || receiver.blocked.contains(&domain)
            || is_apart && (vlan != 0 || TAGS[1..].contains(&frame.get(12)))
        {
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
