// SPDX-License-Identifier: MIT
//! Detects forwarding loops, and blocks as little as is needed to break them.
//!
//! Nothing runs until the body reports that an address has moved. The work then goes in rounds:
//! [`suspects`] says which ports to probe, [`paths`] keeps what the probes show, and [`tree`]
//! chooses what to block. Probing goes on while anything is blocked, so the end of a loop is seen.

mod mirrors;
mod paths;
mod suspects;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pvio_control::{Mac, PortSpec};
use pvio_core::abi::HEARD;
use pvio_core::{Domain, PortId, View};

use self::mirrors::BusyMirrors;
use self::paths::Paths;
use self::suspects::Suspects;
use self::tree::{Endpoint, break_loops};
use crate::event_log::{EventLog, Topic};
use crate::fabric::Attachment;
use crate::ports::Side;
use crate::rules;

const ROUND: Duration = Duration::from_millis(200);
/// A known path is probed again after this many rounds.
const RECHECK_ROUNDS: u64 = 2;
/// The most domains of one port that are probed in a round. The limit applies once to suspected
/// loops, and once more to known paths.
const DOMAINS_PER_ROUND: usize = HEARD / 4;
/// How many BPDUs may cross a blocked port in each round and direction.
const BPDUS_PER_ROUND: u32 = 4;
/// For how many more rounds addresses are flushed after a block changes. Frames that were already
/// in flight go on teaching wrong addresses for a moment.
const FLUSH_ROUNDS: u64 = 2;

/// What loop detection needs to know about an attached port.
pub struct LoopPort<'a> {
    pub attachment: &'a Attachment,
    pub spec: &'a PortSpec,
    pub side: Side,
    /// When the port came up in the learning switch, or `None` if it is not up there. Only such a
    /// port can be in a loop, so a service chain's wired ports are never probed.
    pub bridged_since: Option<Instant>,
}

type Ports<'a> = BTreeMap<PortId, LoopPort<'a>>;

/// The state of loop detection for the whole switch.
pub struct Loops {
    suspects: Suspects,
    pub mirrors: BusyMirrors,
    paths: Paths,
    /// The blocked endpoints, each with a port that it is connected to outside the switch.
    blocked: BTreeMap<Endpoint, PortId>,
    /// The endpoints whose addresses are flushed in every round, each with the last such round.
    flush_until: BTreeMap<Endpoint, u64>,
    round: u64,
    /// `None` while loop detection is idle.
    next_round: Option<Instant>,
}

impl Loops {
    /// Starts with nothing blocked, and tells the body the source address of our probes.
    pub fn new(view: &View) -> Self {
        let (paths, (suspects, mirrors, blocked, flush_until)) = (Paths::new(), Default::default());
        view.set_probe_source(paths.source);
        Self { suspects, mirrors, paths, blocked, flush_until, round: 0, next_round: None }
    }

    /// Returns the domains in which a port is blocked, each with another port of that loop, or with
    /// the port itself if its far side reflects frames.
    pub fn blocked(&self, id: PortId) -> impl Iterator<Item = (Domain, PortId)> {
        let endpoints = self.blocked.range((id, Domain(0))..=(id, Domain(u16::MAX)));
        endpoints.map(|(&(_, domain), &other)| (domain, other))
    }

    /// Discards the paths through a port whose link has gone down, because it may come back
    /// connected to something else.
    pub fn clear_paths(&mut self, id: PortId) {
        self.paths.clear_paths(self.round, id);
    }

    /// Discards the paths and blocks of an attachment that has ended, so that the next port to get
    /// its ID does not start out blocked.
    pub fn remove_port(&mut self, id: PortId) {
        self.clear_paths(id);
        self.blocked.retain(|&(port, _), _| port != id);
    }
}

/// Returns a port's sort key: of the ports in a loop, the one that sorts last is blocked. A tenant
/// that bridges its port to an uplink thus loses its own port, and among equals the link that came
/// up last is blocked.
fn precedence(port: &LoopPort) -> impl Ord + use<> {
    (port.side, port.spec.tenant.trunk.is_empty(), port.bridged_since)
}

fn by_port(endpoints: impl IntoIterator<Item = Endpoint>) -> BTreeMap<PortId, Vec<Domain>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    endpoints.into_iter().for_each(|(id, domain)| ports.entry(id).or_default().push(domain));
    ports
}

impl Loops {
    /// Collects the returned probes and address moves from the body. Returns the endpoints to
    /// probe.
    fn gather_reports(&mut self, ports: &Ports) -> BTreeSet<Endpoint> {
        let bridged = ports.iter().filter(|(_, port)| port.bridged_since.is_some());
        let bridged = BTreeSet::from_iter(bridged.map(|(&id, _)| id));
        let Loops { suspects, mirrors, paths, round, .. } = self;
        let (mut due, mut storms) = (BTreeSet::new(), BTreeSet::new());
        for port in bridged.iter().map(|id| &ports[id].attachment.port) {
            port.take_probes()
                .for_each(|(to, domain)| paths.record_return(to, (port.id(), domain)));
            let targets = suspects.review(port, *round, DOMAINS_PER_ROUND);
            due.extend(targets.own.into_iter().map(|domain| (port.id(), domain)));
            storms.extend(targets.storms);
        }
        let exists = |(id, domain): Endpoint| {
            bridged.contains(&id) && rules::has_domain(ports[&id].spec, domain)
        };
        suspects.retain(|id| bridged.contains(&id));
        paths.retain(*round, exists);

        let mut exits =
            Vec::from_iter(paths.exits().filter(|&(_, probed)| *round >= probed + RECHECK_ROUNDS));
        exits.sort_by_key(|&(_, last_probed)| last_probed);
        for (id, domains) in by_port(exits.into_iter().map(|(exit, _)| exit)) {
            due.extend(domains.into_iter().take(DOMAINS_PER_ROUND).map(|domain| (id, domain)));
        }
        // A mirror's copies that come back move each address only once, and then circle for ever.
        for &id in bridged.iter().filter(|id| ports[id].spec.is_mirror()) {
            due.extend(suspects.new_domains(*round).take(DOMAINS_PER_ROUND).map(|it| (id, it)));
        }
        for (id, port) in
            mirrors.begin_round().into_iter().flat_map(|id| Some((id, ports.get(&id)?)))
        {
            let tenant = &port.spec.tenant;
            let tagged = tenant.tagged_vlans().next().filter(|_| !tenant.has_all_vlans());
            due.insert((id, Domain(tenant.vlan.or(tagged).unwrap_or(0))));
        }
        due.retain(|&endpoint| exists(endpoint));
        let stormy = bridged.iter().flat_map(|&id| storms.iter().map(move |&domain| (id, domain)));
        due.extend(stormy.filter(|&endpoint| exists(endpoint)));
        due
    }

    fn send_probes(&mut self, due: BTreeSet<Endpoint>, ports: &Ports) {
        for (id, domains) in by_port(due) {
            let LoopPort { attachment, spec, .. } = ports[&id];
            let untagged = Domain(spec.tenant.vlan.unwrap_or(0));
            for domain in domains {
                let frames = self.paths.probe((id, domain), domain != untagged, self.round);
                frames.iter().for_each(|frame| attachment.port.send_probe(frame));
            }
            attachment.bell.ring();
        }
    }

    fn block_loops(&mut self, view: &View, ports: &Ports, log: &mut EventLog) {
        // A mirror joins all the domains that it copies, so any way back from it is a loop.
        let (from_mirrors, others): (Vec<_>, Vec<_>) =
            self.paths.all().partition(|((out, _), _)| ports[out].spec.is_mirror());
        let mut blocked = break_loops(others, |id| precedence(&ports[&id]));
        blocked.extend(from_mirrors.into_iter().map(|(out, (back, _))| (out, back)));
        let before = std::mem::replace(&mut self.blocked, blocked);
        let [old, new] =
            [&before, &self.blocked].map(|blocks| BTreeSet::from_iter(blocks.keys().copied()));
        let changed = BTreeSet::from_iter(old.symmetric_difference(&new).copied());
        for (id, domains) in by_port(changed.iter().copied()) {
            let Some(port) = ports.get(&id) else { continue };
            rules::enforce(
                &port.attachment.port,
                port.spec,
                self.blocked(id).map(|(domain, _)| domain),
            );
            let note = self.note((id, port.spec), |id| Some(&ports.get(&id)?.spec.name[..]));
            let name = &port.spec.name;
            let line = match note.filter(|_| domains.iter().any(|&it| new.contains(&(id, it)))) {
                Some(note) => format!("port {name}: {note}"),
                None if port.spec.is_mirror() => format!("port {name} gets its copies again"),
                None => format!("port {name} forwards {} again", describe(&domains)),
            };
            log.write(name, Topic::Loop, line);
        }
        // Flush every port of the loop: the loop taught wrong addresses on all of them, and hosts
        // are reached through other ports once a block is lifted.
        let domains = BTreeSet::from_iter(changed.iter().map(|&(_, domain)| domain));
        let ends = self.paths.all().flat_map(|(out, back)| [out, back]);
        let others =
            changed.iter().filter_map(|endpoint| Some((*before.get(endpoint)?, endpoint.1)));
        let affected = ends.filter(|(_, domain)| domains.contains(domain)).chain(others);
        let Loops { flush_until, round, .. } = &*self;
        let mut flush_until = flush_until.clone();
        flush_until.extend(affected.map(|endpoint| (endpoint, round + FLUSH_ROUNDS)));
        for (id, domains) in by_port(flush_until.keys().copied()) {
            view.flush_addresses_in(id, domains);
        }
        flush_until.retain(|_, last| *last > *round);
        self.flush_until = flush_until;
        for id in by_port(new).into_keys().filter(|id| !ports[id].spec.is_mirror()) {
            ports[&id].attachment.port.allow_bpdus(BPDUS_PER_ROUND);
        }
    }

    /// Runs one round, and returns whether another is needed.
    fn run_round(&mut self, view: &View, ports: &Ports, log: &mut EventLog) -> bool {
        self.round += 1;
        log_moves(ports, log);
        let due = self.gather_reports(ports);
        self.block_loops(view, ports, log);
        self.send_probes(due, ports);
        !(self.suspects.is_empty() && self.blocked.is_empty() && self.flush_until.is_empty())
            || self.mirrors.needs_rounds()
    }

    /// Returns when the next round is due, or `None` while loop detection is idle.
    pub fn next_round(&self) -> Option<Instant> {
        self.next_round
    }

    /// Whether [`Loops::run`] should be called now.
    pub fn is_due(&self, now: Instant, view: &View) -> bool {
        self.next_round
            .map_or_else(|| view.is_alerted() || self.mirrors.needs_rounds(), |next| next <= now)
    }

    /// Runs a round, which may block or unblock ports, and schedules the next if one is needed.
    pub fn run(&mut self, now: Instant, view: &View, ports: &Ports, log: &mut EventLog) {
        let mut is_busy = self.run_round(view, ports, log);
        if !is_busy {
            // Address moves raise no new alert until this one is cleared, so run another round for
            // those that came in between.
            view.clear_alert();
            is_busy = self.run_round(view, ports, log);
        }
        if !is_busy {
            self.paths.retain(self.round, |_| false);
        }
        self.next_round = is_busy.then(|| now + ROUND);
    }

    /// If the port's far side bridges `domain` to another domain, returns a second port whose far
    /// side does so too.
    fn other_bridge(&self, id: PortId, domain: Domain) -> Option<PortId> {
        let crossing = || self.paths.all().filter(|(out, back)| out.1 != back.1);
        let ends = || crossing().flat_map(|(out, back)| [out, back]);
        let is_ours = |end| end == (id, domain);
        let other =
            ends().any(is_ours).then(|| ends().find(|&end| end.1 == domain && !is_ours(end)))??;
        Some(other.0)
    }

    /// Explains why a port is blocked, for the status and the log. Returns `None` if it is not.
    pub fn note<'a>(
        &self,
        (id, spec): (PortId, &PortSpec),
        name_of: impl Fn(PortId) -> Option<&'a str>,
    ) -> Option<String> {
        let (domains, others): (Vec<_>, Vec<_>) = self.blocked(id).unzip();
        let cause = match name_of(*others.first()?).filter(|_| others[0] != id) {
            Some(other) => format!("it makes a loop with port {other}"),
            None => "its far side sends frames back in a loop".to_owned(),
        };
        if spec.is_mirror() {
            return Some(format!(
                "it gets no copies, because {cause}; it gets them again once that ends"
            ));
        }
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

/// A move is news to the operator whether or not there is a loop: it may be a failover.
fn log_moves(ports: &Ports, log: &mut EventLog) {
    for LoopPort { attachment, spec: PortSpec { name, .. }, .. } in ports.values() {
        let (mut untold, moves) = attachment.port.take_moved();
        for moved in moves {
            let from = PortId::new(moved.port.into()).and_then(|id| ports.get(&id));
            let verb = from
                .map_or("appeared on".into(), |it| format!("moved from port {} to", it.spec.name));
            let place =
                if moved.domain.0 == 0 { String::new() } else { format!(" in {}", moved.domain) };
            let line = format!("address {}{place} has {verb} port {name}", Mac(moved.mac));
            log.write(name, Topic::Move, line);
            untold = untold.saturating_sub(1);
        }
        if untold > 0 {
            log.count(name, Topic::Move, untold.into());
        }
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
