// SPDX-License-Identifier: MIT
//! Compares the records that the model keeps of two drivers; `x540_trace.cc` has their format.

use std::collections::BTreeSet;

/// A table whose first column names registers, in backticks. A name may end in `*`.
pub const EXPLAINED: &str = include_str!("differences.md");
/// Places in rings, at which the two drivers may stop alike by chance.
const POSITIONS: [&str; 4] = ["RDH", "RDT", "TDH", "TDT"];

/// A register's name, whether it was read, and its last value if it was written.
fn use_of(line: &str) -> Option<(&str, bool, Option<&str>)> {
    let [name, _, reads, writes, value] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((name, reads != "0", (writes != "0").then_some(value)))
}

/// The registers that only one driver uses or writes, or that the two leave with different values.
pub fn differences<'a>(one: &'a str, other: &'a str) -> BTreeSet<&'a str> {
    let pairs = one.lines().filter_map(use_of).zip(other.lines().filter_map(use_of));
    pairs.filter(|(a, b)| a.2 != b.2 || (a.2.is_none() && a.1 != b.1)).map(|it| it.0.0).collect()
}

/// As lines of a console.
pub fn checks(differences: &BTreeSet<&str>, table: &str) -> [String; 2] {
    let cells = table.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
    let listed = Vec::from_iter(cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let covers = |pattern: &str, name: &str| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    let is_found = |pattern: &str| differences.iter().any(|name| covers(pattern, name));
    let check = |sentence, wrong: Vec<&&str>| match wrong[..] {
        [] => format!("@ok {sentence}"),
        _ => format!("@failed {sentence}: not {wrong:?}"),
    };
    [
        check(
            "each difference from Linux's register trace is explained",
            differences.iter().filter(|name| !listed.iter().any(|it| covers(it, name))).collect(),
        ),
        check(
            "each explanation is of a difference",
            listed.iter().filter(|it| !POSITIONS.contains(it) && !is_found(it)).collect(),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_with_no_explanation_fails_and_so_does_the_reverse() {
        let linux = "SAME 0 1 1 05\nVALUE 0 0 1 05\nREAD 0 1 0 00\nWRITE 0 0 1 00\nIDLE 0 0 0 01";
        let ours = "SAME 0 0 9 05\nVALUE 0 0 1 06\nREAD 0 0 0 00\nWRITE 0 1 0 00\nIDLE 0 0 0 02";
        let found = differences(linux, ours);
        assert_eq!(found, ["READ", "VALUE", "WRITE"].into());
        let all = checks(&found, "| `READ`, `V*` | Not `SAME` |\n| `WRITE`, `RDH` | Why |");
        assert!(all.iter().all(|it| it.starts_with("@ok ")), "{all:?}");
        let [unexplained, stale] = checks(&found, "| `READ`, `V*`, `SAME` | `WRITE` |");
        assert!(unexplained.starts_with("@failed ") && unexplained.ends_with("[\"WRITE\"]"));
        assert!(stale.starts_with("@failed ") && stale.ends_with("[\"SAME\"]"));
    }
}
