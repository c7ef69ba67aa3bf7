// SPDX-License-Identifier: MIT
//! The metrics, and the alert rules and the dashboard that use them.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::config::File;
use crate::rig::*;

const ALERTS: &str = include_str!("../../../packaging/monitoring/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../packaging/monitoring/alerts-test.yml");
const DASHBOARD: &str = include_str!("../../../packaging/monitoring/dashboard.json");

fn promtool(line: &str, input: &str) {
    let mut command = Command::new("promtool");
    command.args(words(line)).current_dir(format!("{REPOSITORY}/packaging/monitoring"));
    let mut process = Process::start(&mut command).unwrap();
    process.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(process.wait().unwrap().success(), "{}{}", process.output(), process.errors());
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let names = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    names.filter(|name| name.starts_with("pvio_")).collect()
}

fn value_of(daemon: &Daemon, series: &str) -> f64 {
    let metrics = daemon.run("metrics");
    let value = metrics.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.expect(series).parse().unwrap()
}

#[test]
fn promtool_accepts_the_rules_and_each_alert_fires_when_it_should() {
    promtool("check rules --lint-fatal alerts.yml", "");
    promtool("test rules alerts-test.yml", "");
    assert_eq!(ALERTS.matches("- alert: ").count(), ALERT_TESTS.matches("- alertname: ").count());
}

#[test]
fn promtool_accepts_each_of_the_dashboards_queries() {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let rules = Vec::from_iter(targets.enumerate().map(|(number, target)| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        json!({"record": format!("query{number}"), "expr": query})
    }));
    let file = File::new(json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());
    promtool(&format!("check rules {}", file.path().display()), "");
}

#[test]
fn promtool_accepts_a_switchs_metrics_and_they_have_all_that_the_rules_and_dashboard_use() {
    let daemon = switch("--port app:a,description=x\"}\\机");
    daemon.run("gen tx --name a --count 7");
    let metrics = daemon.run("metrics");
    promtool("check metrics", &metrics);
    for used in [ALERTS, DASHBOARD].map(metrics_in) {
        assert!(used.len() > 5);
        assert_eq!(Vec::from_iter(used.difference(&metrics_in(&metrics))), [&""; 0]);
    }
    let reasons = ALERTS.split("reason=~\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    for reason in reasons.flat_map(|choice| choice.split('|')) {
        assert_says(&metrics, &format!("reason=\"{reason}\""));
    }
}

#[test]
fn the_address_table_is_measured() {
    let daemon = switch("");
    assert_eq!(value_of(&daemon, "pvio_addresses"), 0.0);
    let _receiver = daemon.receiver("a", "--addresses 100");
    until("100 addresses", || value_of(&daemon, "pvio_addresses") == 100.0);
    assert_eq!(value_of(&daemon, "pvio_address_limit"), 65_536.0);
}

#[test]
fn a_leader_is_busy_only_while_it_moves_frames() {
    let cpus = pvio_rig::allowed_cpus().unwrap();
    for cpus in [&cpus[..1], &cpus[..cpus.len().min(2)]] {
        let (start, list) = (Instant::now(), Vec::from_iter(cpus.iter().map(usize::to_string)));
        let daemon = switch(&format!("--cpu {} --port app:a", list.join(",")));
        let busy = || -> f64 {
            let series = |leader| format!("pvio_leader_busy_seconds_total{{leader=\"{leader}\"}}");
            (0..cpus.len()).map(|leader| value_of(&daemon, &series(leader))).sum()
        };
        assert_eq!(busy(), 0.0);
        // Far less than a period of the balancing, after which the leader sleeps.
        daemon.run("gen tx --name a --count 10");
        until("a little work to count", || busy() > 0.0);
        let mut sender = daemon.start("gen tx --json --name a");
        until("much work to count", || busy() > 0.1);
        stop(&mut sender);
        until("the count to stand still", || busy() == busy());
        assert!(busy() < start.elapsed().as_secs_f64());
    }
}
