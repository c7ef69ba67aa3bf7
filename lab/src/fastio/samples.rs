// SPDX-License-Identifier: MIT
//! What one operation costs, from the samples that `measure` in guest/root/measuring takes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::console::Console;

type Counters = BTreeMap<String, f64>;

struct Sample {
    count: f64,
    /// `instructions`, `exits`, and the sums of the gates' and the NIC's counters.
    counters: Counters,
}

impl Sample {
    fn get(&self, name: &str) -> f64 {
        self.counters.get(name).copied().unwrap_or_default()
    }
}

/// For one frame, fork or run: of the host and all guests together.
#[derive(Clone, Serialize)]
pub struct Cost {
    /// How many the figures are the mean of.
    pub count: f64,
    pub instructions: f64,
    pub exits: f64,
    /// The exits that a gate causes, by cause; and a `nic` port's copies and turns.
    pub counters: Counters,
    /// The gate's own exits in all of the measured runs, those that start them too.
    pub gate_exits: u64,
    /// Timer and host interrupts that came during a call.
    pub gate_interruptions: u64,
    /// The gate's counters at the end.
    #[serde(skip)]
    pub totals: Counters,
}

fn parse(line: &str, instructions_a_second: f64) -> Option<(&str, Sample)> {
    let (line, gates) = line.split_at(line.find('{').unwrap_or(line.len()));
    let [name, count, busy_ns, exits] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let mut counters = Counters::from([
        ("instructions".into(), busy_ns.parse::<f64>().ok()? * instructions_a_second / 1e9),
        ("exits".into(), exits.parse().ok()?),
    ]);
    for gate in serde_json::Deserializer::from_str(gates).into_iter::<Counters>() {
        gate.ok()?
            .into_iter()
            .for_each(|(name, count)| *counters.entry(name).or_default() += count);
    }
    Some((name, Sample { count: count.parse().ok()?, counters }))
}

/// The long run less the short one.
fn cost([start, few, many]: [&Sample; 3]) -> Cost {
    let count = many.count - few.count;
    let each = |name: &String| {
        let [start, few, many] = [start, few, many].map(|it| it.get(name));
        (name.clone(), ((many - few) - (few - start)) / count)
    };
    let mut counters: Counters = many.counters.keys().map(each).collect();
    let mut take = |name| counters.remove(name).unwrap_or_default();
    let (instructions, exits) = (take("instructions"), take("exits"));
    counters.retain(|name, _| ["_exits", "_copies", "_drives"].iter().any(|it| name.ends_with(it)));
    let all = |name: &str| (many.get(name) - start.get(name)) as u64;
    let (gate_exits, gate_interruptions) = (all("gate_exits"), all("gate_interruptions"));
    Cost {
        count,
        instructions,
        exits,
        counters,
        gate_exits,
        gate_interruptions,
        totals: many.counters.clone(),
    }
}

pub fn costs(console: &Console, instructions_a_second: f64) -> Result<BTreeMap<String, Cost>> {
    let samples = console
        .reports("sample")
        .map(|it| parse(it, instructions_a_second).with_context(|| format!("garbled: {it}")));
    let samples: Vec<_> = samples.collect::<Result<_>>()?;
    let mut repeats = BTreeMap::<String, Vec<Cost>>::new();
    for it in samples.chunks_exact(3) {
        repeats.entry(it[0].0.to_owned()).or_default().push(cost([&it[0].1, &it[1].1, &it[2].1]));
    }
    let median = |(name, mut costs): (String, Vec<Cost>)| {
        costs.sort_by(|a, b| a.instructions.total_cmp(&b.instructions));
        (name, costs.swap_remove(costs.len() / 2))
    };
    Ok(repeats.into_iter().map(median).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_both_runs_pay_to_start_is_left_out_except_from_the_gates_exits() {
        let line = |count, exits, gate| {
            let gate = format!(r#"{{"gate_exits":{gate},"gate_interruptions":0}}"#);
            parse(&format!("it {count} 0 {exits} {gate}{gate}"), 1.0).unwrap().1
        };
        let cost = cost([&line(0, 1000, 1), &line(10, 1530, 2), &line(110, 2360, 3)]);
        assert_eq!((cost.count, cost.exits, cost.gate_exits), (100.0, 3.0, 4));
    }
}
