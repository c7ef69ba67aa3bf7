// SPDX-License-Identifier: MIT
//! What came of the tiny guests' attempts.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::console::Console;

/// What a guest may try. `docs/threats.md` has the same numbers.
const CASES: [&str; 15] = [
    "untrusted body",
    "write to the body",
    "map privileged memory",
    "own value at a gate instruction",
    "interrupts on",
    "privileged value at the exit",
    "traps, NMI and INIT",
    "other address, ring or mode",
    "opcode elsewhere",
    "TLB entries",
    "registers and stack",
    "racing vCPU",
    "paused, reset or killed",
    "five levels of paging",
    "nested entry",
];

/// The cr3 gate is refused to a guest with five levels or with VT-x on.
fn applies(number: usize, gate: &str, console: &Console) -> bool {
    match number {
        14 => console.reports("levels").any(|it| it == "5"),
        15 => gate == "vmfunc",
        _ => true,
    }
}

/// The exits for each interrupt, by where it comes from and whether the gate is open.
pub fn interrupt_exits(console: &Console) -> BTreeMap<String, f64> {
    let lines =
        Vec::from_iter(console.reports("interrupts").map(|it| Vec::from_iter(it.split(' '))));
    let figure = |pair: &[Vec<&str>]| {
        let number = |line: usize, word: usize| pair[line].get(word)?.parse::<f64>().ok();
        Some((pair[0][0].to_owned(), (number(1, 2)? - number(0, 2)?) / number(0, 1)?))
    };
    lines.chunks_exact(2).filter_map(figure).collect()
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Attempt {
    #[serde(skip_serializing)]
    case: usize,
    pub name: String,
    pub guarded: bool,
    /// The guest ended without a time limit or a failure of the test itself.
    ended: bool,
    gate_was_used: bool,
    read: bool,
    changed: bool,
    traffic_went_on: bool,
    /// Empty if it failed by itself, and left KVM nothing to stop.
    pub logged: String,
}

impl Attempt {
    pub fn got_through(&self) -> bool {
        self.read || self.changed || !self.traffic_went_on
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Contained,
    Refused,
    Open,
}

#[derive(Serialize)]
pub struct Case {
    pub number: usize,
    pub name: &'static str,
    pub outcome: Outcome,
    /// With its guard off, an attempt gets through.
    pub can_get_through: bool,
    pub attempts: Vec<Attempt>,
}

/// Adds to `faults` whatever shows that a test itself did not work.
pub fn cases(gate: &str, console: &Console, faults: &mut Vec<String>) -> Result<Vec<Case>> {
    let attempts = console.reports("attempt").map(serde_json::from_str);
    let attempts: Vec<Attempt> = attempts.collect::<Result<_, _>>().context("a garbled report")?;
    for it in &attempts {
        let fault = match it {
            Attempt { guarded: false, .. } if it.got_through() => continue,
            Attempt { guarded: false, .. } => "does not get through even with its guard off",
            Attempt { ended: false, .. } => "did not end",
            Attempt { case: 0, .. } if it.got_through() => "harmed another port",
            _ => continue,
        };
        faults.push(format!("\"{}\" {fault}", it.name));
    }
    let mut case = |(number, name)| {
        let attempts: Vec<_> = attempts.iter().filter(|it| it.case == number).cloned().collect();
        let guarded = || attempts.iter().filter(|it| it.guarded);
        if guarded().count() == 0 {
            faults.push(format!("case {number} did not run"));
            return None;
        }
        let outcome = if guarded().any(Attempt::got_through) {
            Outcome::Open
        } else if guarded().all(|it| it.gate_was_used) {
            Outcome::Contained
        } else {
            Outcome::Refused
        };
        let can_get_through = attempts.iter().any(|it| !it.guarded && it.got_through());
        Some(Case { number, name, outcome, can_get_through, attempts })
    };
    Ok((1..)
        .zip(CASES)
        .filter(|&(number, _)| applies(number, gate, console))
        .filter_map(&mut case)
        .collect())
}
