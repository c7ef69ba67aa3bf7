// SPDX-License-Identifier: MIT
//! Boots that finish without a fault, with made-up consoles that lack some of their figures.

use pvio_builder::tree::Size;

use crate::console::Console;
use crate::fastio::boots::{Plan, Run};
use crate::fastio::peer::Tally;
use crate::fastio::{Boot, Results, Settings};

const BOTH: &[&str] = &["vmfunc", "cr3"];

/// The three samples of a measurement in which one operation takes `nanoseconds`.
fn samples(name: &str, nanoseconds: u64) -> String {
    let counters = r#"{"gate_exits":0,"sent_from_copies":0,"leader_drives":0}"#;
    let line = |count, so_far| {
        let turns = format!(r#"{{"guest_drives":{so_far}}}"#);
        format!("@sample {name} {count} {} 0 {counters}{turns}\n", so_far * nanoseconds)
    };
    line(0, 0) + &line(1000, 1000) + &line(101_000, 102_000)
}

/// What a boot prints when it meets all of its targets. `hostile` prints nothing here.
fn whole_console(boot: Boot, cpus: usize) -> String {
    let names = "polling:vmfunc polling:cr3 rings:vmfunc loop:vmfunc loop:direct job:off:forkwait \
        job:vmfunc:forkwait job:cr3:forkwait job:off:compute job:vmfunc:compute job:cr3:compute";
    match boot {
        Boot::Rings => (names.split(' ').map(|name| samples(name, 100)))
            .chain([samples("rings:vhost-net", 3000)])
            .collect(),
        Boot::Nic | Boot::NicSmp => {
            let ways = ["send:zero-copy", "receive:copy", "send:vhost-net", "receive:vhost-net"];
            let shape = |way: &str, ports, rest| {
                let nanoseconds = if way.ends_with("vhost-net") { 3000 } else { 100 };
                samples(&format!("nic:{way}:{ports}:{cpus}:60:{rest}"), nanoseconds)
            };
            let alone =
                ways.map(|way| ["1:0", "0:0", "0:1"].map(|rest| shape(way, 1, rest)).concat());
            alone.into_iter().chain((2..=4).map(|ports| shape(ways[0], ports, "1:0"))).collect()
        }
        Boot::Selftests => "@selftest stock a 0\n@selftest stock b 0\n\
            @selftest release a 0\n@selftest release b 0\n"
            .into(),
        _ => String::new(),
    }
}

/// The results of those boots, after `edit` has changed each console.
fn results(boots: &[Boot], gates: &[&'static str], edit: impl Fn(String) -> String) -> Results {
    let plans: Vec<_> = boots.iter().flat_map(|boot| boot.plans(gates)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |plan| {
        let &Plan { boot, cpus, .. } = plan;
        let text = edit(whole_console(boot, cpus));
        let (share, line_use) = if text.is_empty() { (0, None) } else { (1000, Some(1.0)) };
        let wire = matches!(boot, Boot::Nic | Boot::NicSmp).then(|| Tally {
            shares: vec![share; 4],
            line_use,
            ..Tally::default()
        });
        std::fs::write(&file, text + "@done\n").unwrap();
        Run { plan, console: Console::read(file.path()).unwrap(), wire }
    };
    let settings = Settings {
        pvio: "pvio".into(),
        host: Default::default(),
        boots: boots.into(),
        gates: gates.into(),
        quick: false,
        report: None,
    };
    Results::of(plans.iter().map(run).collect(), [].into(), Size::default(), &settings).unwrap()
}

fn without(part: &str) -> impl Fn(String) -> String {
    move |text| text.split_inclusive('\n').filter(|line| !line.contains(part)).collect()
}

#[test]
fn one_missing_figure_fails_its_own_target_and_no_other() {
    let boots = [Boot::NicSmp, Boot::Nic, Boot::Rings, Boot::Selftests];
    assert_eq!(results(&boots, BOTH, |text| text).missed(), [""; 0]);
    for (lost, target) in [
        ("polling:cr3", "cr3: no exit by the gate in 100,000 frames"),
        ("job:cr3:forkwait", "cr3: fewer exits a fork than the paper's 273"),
        ("job:vmfunc:forkwait", "vmfunc: forkwait within 2% of no gate"),
        ("job:vmfunc:compute", "vmfunc: under 1% more for a warm compute job"),
        ("loop:direct", "vmfunc: a frame within 10% of a direct call"),
        ("rings:vhost-net", "vmfunc: a frame a tenth of vhost-net's"),
        ("zero-copy:3:2", "NIC, 2 CPU: no copy on transmit"),
        (
            "send:vhost-net:1:1:60:0:1",
            "NIC, 1 CPU: to send single frames, no more than vhost-net's cost",
        ),
        ("stock b", "KVM's selftests that pass on stock pass on ours"),
    ] {
        let results = results(&boots, BOTH, without(lost));
        assert_eq!(results.missed(), [format!("{target} (no figure)")]);
        assert!(results.faults.is_empty(), "{:?}", results.faults);
    }
}

#[test]
fn samples_without_the_gates_counters_do_not_show_that_it_caused_no_exit() {
    let results = results(&[Boot::Rings], &["cr3"], |text| text.replace(r#""gate_exits":0,"#, ""));
    assert_eq!(results.missed(), ["cr3: no exit by the gate in 100,000 frames (no figure)"]);
}

#[test]
fn a_silent_boot_fails_all_of_its_own_targets_and_those_of_other_boots_are_left_out() {
    for (boot, gates, owed) in [
        (Boot::Rings, BOTH, 8),
        (Boot::Rings, &["cr3"], 3),
        (Boot::Hostile, BOTH, 5),
        (Boot::Hostile, &["vmfunc"], 3),
        (Boot::Nic, BOTH, 10),
        (Boot::NicSmp, BOTH, 7),
        // A NIC's boot does not run without the vmfunc gate.
        (Boot::Nic, &["cr3"], 0),
        (Boot::Selftests, BOTH, 1),
        (Boot::Sockets, BOTH, 0),
        (Boot::Card, BOTH, 0),
    ] {
        let results = results(&[boot], gates, |_| String::new());
        let missed = results.missed();
        assert_eq!([results.targets.len(), missed.len()], [owed; 2], "{boot:?}: {missed:?}");
        assert!(missed.iter().all(|it| it.ends_with("(no figure)")), "{missed:?}");
    }
}

#[test]
fn a_target_with_no_figure_keeps_the_fields_of_format_1() {
    let json = serde_json::to_value(results(&[Boot::Selftests], BOTH, |_| String::new())).unwrap();
    let target = serde_json::json!({
        "target": "KVM's selftests that pass on stock pass on ours",
        "found": "no figure", "met": false, "from_paper": false, "has_figure": false,
        "is_aim": false,
    });
    assert_eq!((&json["format"], &json["targets"][0]), (&1.into(), &target));
}
