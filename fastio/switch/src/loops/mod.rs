// SPDX-License-Identifier: MIT
//! Finding loops, and blocking as little as breaks them.
//!
//! Nothing runs until the body reports that an address has moved. The work then goes in rounds:
//! [`suspects`] says which ports to probe, [`paths`] keeps what the probes show, and [`tree`]
//! chooses what to block. Probing goes on while anything is blocked, so the end of a loop is seen.

mod paths;
mod suspects;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pvio_control::Tenant;
use pvio_core::abi::HEARD;
use pvio_core::{Domain, PortId, View};
use tracing::{info, warn};

use self::paths::Paths;
use self::suspects::Suspects;
use self::tree::{Endpoint, break_loops};
use crate::fabric::Attachment;
use crate::ports::Side;
use crate::rules;

const ROUND: Duration = Duration::from_millis(200);
/// A path that is known is probed in every so many rounds.
const RECHECK_ROUNDS: u64 = 2;
/// The most domains of one port that are probed in a round: for suspicion, and again for paths.
const DOMAINS_A_ROUND: usize = HEARD / 4;
/// Through a blocked port, in a round and in each direction.
const BPDUS_A_ROUND: u32 = 4;
/// Frames that were under way when a port was blocked teach wrong addresses for a little longer.
const FLUSH_ROUNDS: u64 = 2;

/// A port that has an attachment, as the search for loops sees it.
pub struct LoopPort<'a> {
    pub attachment: &'a Attachment,
    pub name: &'a str,
    pub tenant: &'a Tenant,
    pub side: Side,
    /// Since when it has been up in the learning switch. Only such a port can be in a loop, so a
    /// service chain's wired ports are never probed.
    pub bridged_since: Option<Instant>,
}

type Ports<'a> = BTreeMap<PortId, LoopPort<'a>>;

pub struct Loops {
    suspects: Suspects,
    paths: Paths,
    /// Each with a port that it is joined to outside.
    blocked: BTreeMap<Endpoint, PortId>,
    /// Endpoints whose addresses are flushed in each round, up to that one.
    unsettled: BTreeMap<Endpoint, u64>,
    round: u64,
    /// `None` while there is nothing to look into.
    next_round: Option<Instant>,
}

impl Loops {
    pub fn new(view: &View) -> Self {
        let (paths, (suspects, blocked, unsettled)) = (Paths::new(), Default::default());
        view.set_probe_source(paths.source);
        Self { suspects, paths, blocked, unsettled, round: 0, next_round: None }
    }

    /// The domains in which a port is blocked, each with a port that it makes the loop with.
    pub fn blocked(&self, id: PortId) -> impl Iterator<Item = (Domain, PortId)> {
        let endpoints = self.blocked.range((id, Domain(0))..=(id, Domain(u16::MAX)));
        endpoints.map(|(&(_, domain), &other)| (domain, other))
    }

    /// For a port whose link has gone down: it may come back with something else behind it.
    pub fn forget_port(&mut self, id: PortId) {
        self.paths.forget_port(self.round, id);
    }

    /// For an attachment that has ended, so that the next to have its ID does not start out blocked.
    pub fn remove_port(&mut self, id: PortId) {
        self.forget_port(id);
        self.blocked.retain(|&(port, _), _| port != id);
    }
}

/// Of the ports in a loop, the one that sorts last is blocked. So a tenant that joins its port to
/// an uplink loses its own, and among equals the link that came up last gives way.
fn precedence(port: &LoopPort) -> impl Ord + use<> {
    (port.side, port.tenant.trunk.is_empty(), port.bridged_since)
}

fn by_port(endpoints: impl IntoIterator<Item = Endpoint>) -> BTreeMap<PortId, Vec<Domain>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    endpoints.into_iter().for_each(|(id, domain)| ports.entry(id).or_default().push(domain));
    ports
}

impl Loops {
    /// Takes in what the body has reported, and returns the endpoints to probe.
    fn gather_reports(&mut self, ports: &Ports) -> BTreeSet<Endpoint> {
        let bridged = ports.iter().filter(|(_, port)| port.bridged_since.is_some());
        let bridged = BTreeSet::from_iter(bridged.map(|(&id, _)| id));
        let Loops { suspects, paths, round, .. } = self;
        let (mut due, mut storms) = (BTreeSet::new(), BTreeSet::new());
        for port in bridged.iter().map(|id| &ports[id].attachment.port) {
            port.take_probes().for_each(|(to, domain)| paths.hear(to, (port.id(), domain)));
            let suspicion = suspects.review(port, *round, DOMAINS_A_ROUND);
            due.extend(suspicion.own.into_iter().map(|domain| (port.id(), domain)));
            storms.extend(suspicion.storms);
        }
        let exists = |(id, domain): Endpoint| {
            bridged.contains(&id) && rules::has_domain(ports[&id].tenant, domain)
        };
        suspects.retain(|id| bridged.contains(&id));
        paths.retain(*round, exists);

        let mut exits = Vec::from_iter(paths.exits().filter(|it| *round >= it.1 + RECHECK_ROUNDS));
        exits.sort_by_key(|&(_, last_probed)| last_probed);
        for (id, domains) in by_port(exits.into_iter().map(|(exit, _)| exit)) {
            due.extend(domains.into_iter().take(DOMAINS_A_ROUND).map(|domain| (id, domain)));
        }
        due.retain(|&endpoint| exists(endpoint));
        let stormy = bridged.iter().flat_map(|&id| storms.iter().map(move |&domain| (id, domain)));
        due.extend(stormy.filter(|&endpoint| exists(endpoint)));
        due
    }

    fn send_probes(&mut self, due: BTreeSet<Endpoint>, ports: &Ports) {
        for (id, domains) in by_port(due) {
            let LoopPort { attachment, tenant, .. } = ports[&id];
            let untagged = Domain(tenant.vlan.unwrap_or(0));
            for domain in domains {
                let frames = self.paths.probe((id, domain), domain != untagged, self.round);
                frames.iter().for_each(|frame| attachment.port.send_probe(frame));
            }
            attachment.bell.ring();
        }
    }

    fn block_loops(&mut self, view: &View, ports: &Ports) {
        let blocked = break_loops(self.paths.all(), |id| precedence(&ports[&id]));
        let before = std::mem::replace(&mut self.blocked, blocked);
        let [old, new] = [&before, &self.blocked].map(|it| BTreeSet::from_iter(it.keys().copied()));
        let changed = BTreeSet::from_iter(old.symmetric_difference(&new).copied());
        for (id, domains) in by_port(changed.iter().copied()) {
            let Some(port) = ports.get(&id) else { continue };
            rules::enforce(
                &port.attachment.port,
                port.tenant,
                self.blocked(id).map(|(domain, _)| domain),
            );
            let note = self.note(id, |id| Some(ports.get(&id)?.name));
            match note.filter(|_| domains.iter().any(|&it| new.contains(&(id, it)))) {
                Some(note) => warn!("port {}: {note}", port.name),
                None => info!("port {} forwards {} again", port.name, describe(&domains)),
            }
        }
        // A loop teaches addresses on all of its ports, and hosts move when one is let go.
        let domains = BTreeSet::from_iter(changed.iter().map(|&(_, domain)| domain));
        let ends = self.paths.all().flat_map(|(out, back)| [out, back]);
        let others = changed.iter().filter_map(|it| Some((*before.get(it)?, it.1)));
        let affected = ends.filter(|(_, domain)| domains.contains(domain)).chain(others);
        let Loops { unsettled, round, .. } = &*self;
        let mut unsettled = unsettled.clone();
        unsettled.extend(affected.map(|endpoint| (endpoint, round + FLUSH_ROUNDS)));
        for (id, domains) in by_port(unsettled.keys().copied()) {
            view.flush_addresses_in(id, domains);
        }
        unsettled.retain(|_, last| *last > *round);
        self.unsettled = unsettled;
        for id in by_port(new).into_keys() {
            ports[&id].attachment.port.allow_bpdus(BPDUS_A_ROUND);
        }
    }

    /// Returns whether there is more to look into.
    fn run_round(&mut self, view: &View, ports: &Ports) -> bool {
        self.round += 1;
        let due = self.gather_reports(ports);
        self.block_loops(view, ports);
        self.send_probes(due, ports);
        !(self.suspects.is_empty() && self.blocked.is_empty() && self.unsettled.is_empty())
    }

    /// When the next round is, if there is something to look into.
    pub fn next_round(&self) -> Option<Instant> {
        self.next_round
    }

    /// Whether [`Loops::run`] should be called now.
    pub fn is_due(&self, now: Instant, view: &View) -> bool {
        self.next_round.map_or_else(|| view.is_alerted(), |next| next <= now)
    }

    /// Runs a round, which may block ports or let them go.
    pub fn run(&mut self, now: Instant, view: &View, ports: &Ports) {
        let mut is_busy = self.run_round(view, ports);
        if !is_busy {
            // Moves raise no new alert until now, so those that came meanwhile get a round.
            view.clear_alert();
            is_busy = self.run_round(view, ports);
        }
        if !is_busy {
            self.paths.retain(self.round, |_| false);
        }
        self.next_round = is_busy.then(|| now + ROUND);
    }

    /// If the port's far side bridges that domain to another, a port whose far side does so too.
    fn other_bridge(&self, id: PortId, domain: Domain) -> Option<PortId> {
        let crossing = || self.paths.all().filter(|(out, back)| out.1 != back.1);
        let ends = || crossing().flat_map(|(out, back)| [out, back]);
        let is_ours = |end| end == (id, domain);
        let other =
            ends().any(is_ours).then(|| ends().find(|&end| end.1 == domain && !is_ours(end)))??;
        Some(other.0)
    }

    /// For the status and the log, while the port is blocked.
    pub fn note<'a>(
        &self,
        id: PortId,
        name_of: impl Fn(PortId) -> Option<&'a str>,
    ) -> Option<String> {
        let (domains, others): (Vec<_>, Vec<_>) = self.blocked(id).unzip();
        let cause = match name_of(*others.first()?).filter(|_| others[0] != id) {
            Some(other) => format!("it makes a loop with port {other}"),
            None => "its far side sends frames back in a loop".to_owned(),
        };
        let what = describe(&domains);
        let cause = match self.other_bridge(id, domains[0]).and_then(name_of) {
            Some(other) => {
                format!("{cause} and another bridge between their VLANs, at port {other}")
            }
            None => cause,
        };
        Some(format!("it is blocked for {what}, because {cause}; it forwards again once that ends"))
    }
}

fn describe(domains: &[Domain]) -> String {
    match domains {
        [] => String::new(),
        [only] => only.to_string(),
        [first, second] => format!("{first} and {second}"),
        [first, rest @ ..] => format!("{first} and {} more VLANs", rest.len()),
    }
}
