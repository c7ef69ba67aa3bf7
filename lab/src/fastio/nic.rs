// SPDX-License-Identifier: MIT
//! What frames cost through the shared NIC: the figures of `kvm-nic`, their tables and their targets.

use std::collections::BTreeMap;
use std::convert::identity;

use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use serde::Serialize;

use super::peer::Tally;
use super::samples::Cost;
use crate::charts::curve;
use crate::page::{Table, whole};
use crate::verdicts::{Target, ratio, worst};

const DIRECTIONS: [&str; 2] = ["send", "receive"];
const PEER: &str = "vhost-net";
/// With its colour in a chart.
const WAYS: [(&str, usize); 3] = [("zero-copy", 3), ("copy", 4), (PEER, 2)];

/// Ports that send or receive through the NIC.
#[derive(Serialize)]
pub struct Shape {
    /// `send` or `receive`.
    pub direction: String,
    /// `zero-copy`, `copy` or `vhost-net`.
    pub way: String,
    /// Of two or more, one is on the host.
    pub agents: usize,
    pub host_cpus: usize,
    pub size: usize,
    /// Whether the guests poll, or sleep when they must wait.
    pub polls: bool,
    /// How many frames come or go between two rests; 0 for a wire that never waits.
    pub burst: usize,
    /// Between the NIC and the guest's buffer; none are counted for vhost-net.
    pub copies: Option<f64>,
    /// The part of the turns as the NIC's driver that guests had.
    pub driven_by_guests: Option<f64>,
    #[serde(flatten)]
    pub cost: Cost,
}

impl Shape {
    /// From a sample's name, after `nic:`.
    pub fn of((name, cost): (String, Cost)) -> Option<Self> {
        let mut parts = name.split(':');
        let (direction, way) = (parts.next()?.to_owned(), parts.next()?.to_owned());
        let numbers: Vec<usize> = parts.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let [agents, host_cpus, size, polls, burst] = numbers[..] else { return None };
        let count = |name: &str| cost.counters.get(name).map(|it| it.max(0.0).abs());
        let copies = count(if direction == "send" { "sent_from_copies" } else { "receive_copies" });
        let turns = count("guest_drives").zip(count("leader_drives"));
        let driven_by_guests = turns.map(|(guests, leader)| guests / (guests + leader));
        let polls = polls != 0;
        Some(Self {
            direction,
            way,
            agents,
            host_cpus,
            size,
            polls,
            burst,
            copies,
            driven_by_guests,
            cost,
        })
    }
}

/// What `zero-copy` has by default.
fn usual_way(direction: &str) -> &'static str {
    if direction == "send" { "zero-copy" } else { "copy" }
}

/// One row of the paper's tables for each way, with one cell for each number of ports.
pub fn saturated_table(shapes: &[Shape]) -> Table {
    let mut rows = BTreeMap::<_, Vec<String>>::new();
    for it in shapes.iter().filter(|it| it.burst == 0) {
        let way = WAYS.iter().position(|way| way.0 == it.way);
        let key = (it.host_cpus, it.direction != "send", it.size, way, !it.polls);
        let copies = it.copies.map_or("-".into(), |it| format!("{it:.2}"));
        let name = || {
            let guests = if it.polls { "polling" } else { "sleeping" };
            vec![format!(
                "{} CPU, {} {} B, {}, {guests}",
                it.host_cpus, it.direction, it.size, it.way
            )]
        };
        let (instructions, exits) = (whole(it.cost.instructions), it.cost.exits.max(0.0).abs());
        rows.entry(key)
            .or_insert_with(name)
            .push(format!("{instructions} / {exits:.3} / {copies}"));
    }
    let title =
        "One frame through the NIC, on a wire that never waits: instructions / exits / copies";
    let columns = ["", "1 guest", "1 and the host", "2 and the host", "3 and the host"];
    Table::new(title, &columns, rows.into_values())
}

/// For each direction and way that has them, the instructions by the size of a burst.
fn curves(shapes: &[Shape]) -> BTreeMap<(&str, &str), BTreeMap<usize, f64>> {
    let mut curves = BTreeMap::<_, BTreeMap<_, _>>::new();
    for it in shapes.iter().filter(|it| it.burst > 0) {
        curves
            .entry((&*it.direction, &*it.way))
            .or_default()
            .insert(it.burst, it.cost.instructions);
    }
    curves
}

fn burst_names(shapes: &[Shape]) -> Vec<String> {
    curves(shapes).values().take(1).flat_map(|it| it.keys()).map(usize::to_string).collect()
}

pub fn burst_table(shapes: &[Shape]) -> Table {
    let row = |((direction, way), costs): ((&str, &str), BTreeMap<_, f64>)| {
        [format!("{direction}, {way}")].into_iter().chain(costs.into_values().map(whole)).collect()
    };
    let names = burst_names(shapes);
    let columns =
        Vec::from_iter(["Frames a burst"].into_iter().chain(names.iter().map(|it| &**it)));
    let title = "Instructions for one frame of 60 bytes, for a guest that sleeps between bursts";
    Table::new(title, &columns, curves(shapes).into_iter().map(row))
}

pub fn burst_plots(shapes: &[Shape]) -> Result<Markup> {
    let (curves, names) = (curves(shapes), burst_names(shapes));
    let names = Vec::from_iter(names.iter().map(|it| &**it));
    let plot = |direction| {
        let series = WAYS.into_iter().filter_map(|(way, colour)| {
            Some((way, colour, curves.get(&(direction, way))?.values().copied().collect()))
        });
        curve("instructions a frame", "frames a burst", &names, &Vec::from_iter(series))
    };
    Ok(html! { .row { @for direction in DIRECTIONS {
        figure { figcaption { "To " (direction) } (PreEscaped(plot(direction)?)) }
    } } })
}

/// One guest with frames of 60 bytes.
fn find<'a>(
    shapes: &'a [Shape],
    (direction, way): (&str, &str),
    (cpus, polls, burst): (usize, bool, usize),
) -> Option<&'a Shape> {
    let wanted = (direction, way, 1, cpus, 60, polls, burst);
    shapes.iter().find(|it| {
        (&*it.direction, &*it.way, it.agents, it.host_cpus, it.size, it.polls, it.burst) == wanted
    })
}

/// Ours, with the default setting, over vhost-net's.
fn over_peer(shapes: &[Shape], direction: &str, cpus: usize, burst: usize) -> Option<f64> {
    let peer = find(shapes, (direction, PEER), (cpus, false, burst))?;
    let ours = find(shapes, (direction, usual_way(direction)), (cpus, burst == 0, burst))?;
    ratio(peer.cost.instructions, ours.cost.instructions)
}

fn at_most(target: String, figure: Option<f64>, most: f64) -> Target {
    Target::judged(target, figure, |it| (format!("{it:.3}"), it <= most))
}

/// For a host with that many CPUs.
pub fn cost_targets(shapes: &[Shape], cpus: usize) -> Vec<Target> {
    let name = |what: &str| format!("NIC, {cpus} CPU: {what}");
    let sent = |agents| {
        let lent = |it: &&Shape| it.direction == "send" && it.way == "zero-copy" && it.burst == 0;
        let all =
            shapes.iter().filter(lent).filter(|it| (it.agents, it.host_cpus) == (agents, cpus));
        worst(all.map(|it| it.copies), identity)
    };
    let mut targets =
        vec![at_most(name("no copy on transmit"), worst((1..=4).map(sent), identity), 0.0)];
    for direction in DIRECTIONS {
        let what = format!("to {direction} while polling, a tenth of vhost-net's cost");
        targets.push(at_most(name(&what), over_peer(shapes, direction, cpus, 0), 0.1));
        let polling = find(shapes, (direction, usual_way(direction)), (cpus, true, 0));
        let leader = polling.and_then(|it| it.driven_by_guests).map(|guests| 1.0 - guests);
        let what = format!("to {direction} so, the leader drives a tenth of the turns at most");
        // At the emulator's speed a guest has too few turns a millisecond to count as polling, so a
        // leader with a CPU of its own keeps the interrupt on. On one CPU the scheduler decides.
        targets.push(Target { is_aim: true, ..at_most(name(&what), leader, 0.1) });
        if cpus == 1 {
            let what = format!("to {direction} single frames, no more than vhost-net's cost");
            let single = over_peer(shapes, direction, cpus, 1);
            // A received frame wakes the leader and then the guest, just as vhost-net's thread.
            let is_aim = direction == "receive";
            targets.push(Target { is_aim, ..at_most(name(&what), single, 1.0) });
            let bound = name("to receive single frames, within 25% of vhost-net's cost");
            targets.extend(is_aim.then(|| at_most(bound, single, 1.25)));
        }
    }
    targets
}

/// For a card that can be the bottleneck.
pub fn share_targets(tally: Option<&Tally>, cpus: usize) -> [Target; 2] {
    let spread = tally
        .and_then(|it| ratio(*it.shares.iter().min()? as f64, *it.shares.iter().max()? as f64));
    let idle = tally.and_then(|it| it.line_use).map(|busy| (1.0 - busy).max(0.0));
    [
        at_most(format!("NIC, {cpus} CPU: four senders' shares within 5%"), spread, 1.05),
        at_most(format!("NIC, {cpus} CPU: the wire idle for under 1% meanwhile"), idle, 0.01),
    ]
}
