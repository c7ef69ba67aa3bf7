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

use pvio_control::{Kind, Mode};
use pvio_core::abi::HEARD;
use pvio_core::{Claim, Domain, PortId, View};
use tracing::{info, warn};

use self::paths::Paths;
use self::suspects::Suspects;
use self::tree::{Endpoint, break_loops};
use crate::port::Port;
use crate::switch::Switch;

const ROUND: Duration = Duration::from_millis(200);
/// A path that is known is probed in every so many rounds.
const RECHECK_ROUNDS: u64 = 2;
/// Direct and gated ports can make a loop while every leader sleeps, so then we look unprompted.
const UNPROMPTED: Duration = Duration::from_secs(1);
/// The most domains of one port that are probed in a round: for suspicion, and again for paths.
const DOMAINS_A_ROUND: usize = HEARD / 4;
/// Through a blocked port, in a round and in each direction.
const BPDUS_A_ROUND: u32 = 4;
/// Frames that were under way when a port was blocked teach wrong addresses for a little longer.
const FLUSH_ROUNDS: u64 = 2;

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

    /// For a life that has ended, so that the next to have its ID does not start out blocked.
    pub fn remove_port(&mut self, id: PortId) {
        self.forget_port(id);
        self.blocked.retain(|&(port, _), _| port != id);
    }
}

/// Of the ports in a loop, the one that sorts last is blocked. So a tenant that joins its port to
/// an uplink loses its own, and among equals the link that came up last gives way.
fn precedence(port: &Port) -> impl Ord + use<> {
    let is_nic = matches!(port.kind(), Kind::Xdp | Kind::Nic);
    let is_hosts = port.link.tap.place.is_some_and(|place| place.nsid.is_none());
    (!is_nic, !is_hosts, port.record.spec.tenant.trunk.is_empty(), port.link.up_since)
}

fn runs_the_body_itself(port: &Port) -> bool {
    port.tenancy.as_ref().is_some_and(|tenancy| match port.kind() {
        Kind::Vm => tenancy.life.claim() == Claim::Gated,
        _ => tenancy.record.mode == Mode::Direct,
    })
}

fn by_port(endpoints: impl IntoIterator<Item = Endpoint>) -> BTreeMap<PortId, Vec<Domain>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    endpoints.into_iter().for_each(|(id, domain)| ports.entry(id).or_default().push(domain));
    ports
}

impl Switch {
    /// The ports that can be in a loop. Wired ones cannot, so a service chain is never probed.
    fn bridged_ports(&self) -> BTreeSet<PortId> {
        let wires = self.wires();
        let is_bridged = |port: &Port| {
            port.link.up_since.is_some()
                && port.tenancy.is_some()
                && port.record.monitor.is_none()
                && !wires.contains_key(port.name())
        };
        self.named().filter(|(_, port)| is_bridged(port)).map(|(id, _)| id).collect()
    }

    /// Takes in what the body has reported, and returns the endpoints to probe.
    fn gather_reports(&mut self) -> BTreeSet<Endpoint> {
        let (bridged, ports) = (self.bridged_ports(), &self.ports);
        let Loops { suspects, paths, round, .. } = &mut self.loops;
        let (mut due, mut storms) = (BTreeSet::new(), BTreeSet::new());
        for life in bridged.iter().flat_map(|id| &ports[id].tenancy).map(|it| &it.life) {
            life.take_probes().for_each(|(to, domain)| paths.hear(to, (life.id(), domain)));
            let suspicion = suspects.review(life, *round, DOMAINS_A_ROUND);
            due.extend(suspicion.own.into_iter().map(|domain| (life.id(), domain)));
            storms.extend(suspicion.storms);
        }
        let exists =
            |(id, domain): Endpoint| bridged.contains(&id) && ports[&id].has_domain(domain);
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

    fn send_probes(&mut self, due: BTreeSet<Endpoint>) {
        for (id, domains) in by_port(due) {
            let port = &self.ports[&id];
            let Some(tenancy) = &port.tenancy else { continue };
            let untagged = Domain(port.record.spec.tenant.vlan.unwrap_or(0));
            for domain in domains {
                let frames =
                    self.loops.paths.probe((id, domain), domain != untagged, self.loops.round);
                frames.iter().for_each(|frame| tenancy.life.send_probe(frame));
            }
            tenancy.bell.ring();
        }
    }

    fn block_loops(&mut self) {
        let blocked = break_loops(self.loops.paths.all(), |id| precedence(&self.ports[&id]));
        let before = std::mem::replace(&mut self.loops.blocked, blocked);
        let [old, new] =
            [&before, &self.loops.blocked].map(|it| BTreeSet::from_iter(it.keys().copied()));
        let changed = BTreeSet::from_iter(old.symmetric_difference(&new).copied());
        for (id, domains) in by_port(changed.iter().copied()) {
            let Some(port) = self.ports.get(&id) else { continue };
            self.enforce(id);
            match self.loop_note(id).filter(|_| domains.iter().any(|&it| new.contains(&(id, it)))) {
                Some(note) => warn!("port {}: {note}", port.name()),
                None => info!("port {} forwards {} again", port.name(), describe(&domains)),
            }
        }
        // A loop teaches addresses on all of its ports, and hosts move when one is let go.
        let domains = BTreeSet::from_iter(changed.iter().map(|&(_, domain)| domain));
        let ends = self.loops.paths.all().flat_map(|(out, back)| [out, back]);
        let others = changed.iter().filter_map(|it| Some((*before.get(it)?, it.1)));
        let affected = ends.filter(|(_, domain)| domains.contains(domain)).chain(others);
        let Loops { unsettled, round, .. } = &self.loops;
        let mut unsettled = unsettled.clone();
        unsettled.extend(affected.map(|endpoint| (endpoint, round + FLUSH_ROUNDS)));
        for (id, domains) in by_port(unsettled.keys().copied()) {
            self.view.flush_addresses_in(id, domains);
        }
        unsettled.retain(|_, last| *last > *round);
        self.loops.unsettled = unsettled;
        for id in by_port(new).into_keys() {
            self.ports[&id].tenancy.iter().for_each(|it| it.life.allow_bpdus(BPDUS_A_ROUND));
        }
    }

    /// Returns whether there is more to look into.
    fn run_round(&mut self, now: Instant) -> bool {
        self.loops.round += 1;
        let due = self.gather_reports();
        self.block_loops();
        self.send_probes(due);
        let Loops { suspects, blocked, unsettled, .. } = &self.loops;
        let is_busy = !(suspects.is_empty() && blocked.is_empty() && unsettled.is_empty());
        self.review_stopped_guests(now) || is_busy
    }

    /// Call it before each wait. Returns when it must be called again at the latest.
    pub fn review_loops(&mut self, now: Instant) -> Option<Instant> {
        if self.loops.next_round.map_or_else(|| self.view.is_alerted(), |next| next <= now) {
            let mut is_busy = self.run_round(now);
            if !is_busy {
                // Moves raise no new alert until now, so those that came meanwhile get a round.
                self.view.clear_alert();
                is_busy = self.run_round(now);
            }
            if !is_busy {
                self.loops.paths.retain(self.loops.round, |_| false);
            }
            self.loops.next_round = is_busy.then(|| now + ROUND);
        }
        let is_unseen = self.ports.values().any(runs_the_body_itself);
        self.loops.next_round.or(is_unseen.then(|| now + UNPROMPTED))
    }

    /// If the port's far side bridges that domain to another, a port whose far side does so too.
    fn other_bridge(&self, id: PortId, domain: Domain) -> Option<&str> {
        let crossing = || self.loops.paths.all().filter(|(out, back)| out.1 != back.1);
        let ends = || crossing().flat_map(|(out, back)| [out, back]);
        let is_ours = |end| end == (id, domain);
        let other =
            ends().any(is_ours).then(|| ends().find(|&end| end.1 == domain && !is_ours(end)))??;
        Some(self.ports.get(&other.0)?.name())
    }

    /// For the status and the log, while the port is blocked.
    pub fn loop_note(&self, id: PortId) -> Option<String> {
        let (domains, others): (Vec<_>, Vec<_>) = self.loops.blocked(id).unzip();
        let cause = match self.ports.get(others.first()?).filter(|_| others[0] != id) {
            Some(other) => format!("it makes a loop with port {}", other.name()),
            None => "its far side sends frames back in a loop".to_owned(),
        };
        let what = describe(&domains);
        let cause = match self.other_bridge(id, domains[0]) {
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
