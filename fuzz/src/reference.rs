// SPDX-License-Identifier: MIT
//! A simple switch, which says what each port should get and what each should have counted.

use std::collections::BTreeMap;

use pvio_core::Reason;
use pvio_core::abi::DROPS;

use crate::unfinished::{CTAG, TAGS};
use crate::{Frame, Tape, Tenant};

/// Bytes for one input: enough to fill a receiver's slab, and to use up a call's budget.
const WORK_MAX: usize = 6 << 20;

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
    table: BTreeMap<(u16, [u8; 6]), usize>,
    taught: Vec<u32>,
    work: usize,
}

impl Reference {
    pub(crate) fn new(tenants: Vec<Tenant>) -> Self {
        let taught = vec![0; tenants.len()];
        let ports = tenants.into_iter().map(|tenant| Expected { tenant, ..Expected::default() });
        Self { ports: ports.collect(), table: BTreeMap::new(), taught, work: 0 }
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
                self.learn(from, vlan, source);
                // A rate limit has frames classified twice, so any port of the VLAN may get them.
                self.table.get(&(vlan, to)).copied().filter(|_| sender.rate == (0, 0))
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

    fn learn(&mut self, port: usize, vlan: u16, source: [u8; 6]) {
        let most = self.ports[port].tenant.max_addresses;
        if self.table.get(&(vlan, source)) != Some(&port) && (most == 0 || self.taught[port] < most)
        {
            self.table.insert((vlan, source), port);
            self.taught[port] += 1;
        }
    }

    /// Returns whether the receiver has the VLAN.
    fn deliver(&mut self, from: usize, to: usize, frame: &Frame, vlan: u16) -> bool {
        let receiver = &self.ports[to].tenant;
        if !receiver.has(vlan) {
            return false;
        }
        let untagged = receiver.has_vlan_rule() && vlan == receiver.vlan;
        let formed = match untagged {
            true if frame.get(12) == CTAG => frame.retagged(0),
            false if frame.vlan_or(0) != vlan => frame.retagged(vlan),
            _ => Ok(frame.clone()),
        };
        match formed.map(|it| it.finished_for(receiver.offloads)) {
            Ok(frames) => {
                self.work += 1024 * frames.len();
                self.ports[to].frames.extend(frames);
            }
            Err(why) => self.ports[from].drops[why as usize] += 1,
        }
        true
    }
}
