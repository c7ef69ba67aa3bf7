// SPDX-License-Identifier: MIT
//! `pvio status NAME`, and `--watch` on a large switch.

use std::fs::File as Terminal;
use std::io::Read;
use std::process::Command;

use nix::pty::{Winsize, openpty};
use serde_json::Value;

use crate::config::{File, app};
use crate::rig::*;

fn names_in(status: &Value) -> Vec<&str> {
    status["ports"].as_array().unwrap().iter().map(|port| port["name"].as_str().unwrap()).collect()
}

/// Ports p0 to p999.
fn large_switch() -> (Daemon, File) {
    let file = File::new(String::from_iter((0..1000).map(|n| app(&format!("p{n}"), ""))));
    (switch(&file.option()), file)
}

#[test]
fn named_ports_are_reported_alone_in_the_same_shape() {
    let daemon = switch("--port app:a --port app:b --port app:c");
    let (all, some) = (daemon.json("status"), daemon.json("status c a c"));
    assert_eq!(names_in(&some), ["c", "a"]);
    assert_eq!(some["ports"][1], all["ports"][0]);
    assert!(some.as_object().unwrap().keys().eq(all.as_object().unwrap().keys()));
    let text = daemon.run("status b");
    assert!(text.contains("\nb: ") && !text.contains("\na"), "{text}");
    for line in ["status a d", "status d --watch", "status --watch d"] {
        daemon.refuses(line, "there is no port \"d\"; `pvio status` lists the ports");
    }
    assert_says(&refusal(&mut daemon.command(&words("status --watch 0")), 2), "above 0");
}

#[test]
fn a_watch_of_named_ports_goes_on_when_one_is_deleted() {
    let daemon = switch("--port app:a --port app:b --port app:c");
    let watch = daemon.start("status a b --watch 0.05");
    until("a report", || watch.output().contains("\nb "));
    daemon.run("port del b");
    let after = || watch.output().split_once("no port \"b\"").map(|(_, rest)| rest.to_owned());
    until("more reports", || after().is_some_and(|rest| rest.contains("\na ")));
    assert!(!watch.output().contains("\nc "));
}

#[test]
fn one_port_of_a_thousand_costs_the_daemon_far_less_than_all() {
    let (daemon, _file) = large_switch();
    let cost = |line: &str| {
        let once = |_| {
            let before = daemon.process.cpu_time().unwrap();
            daemon.run(line);
            daemon.process.cpu_time().unwrap() - before
        };
        (0..5).map(once).min().unwrap()
    };
    let (one, all) = (cost("status p500"), cost("status"));
    assert!(one * 3 < all, "{one:?} and {all:?}");
    let names = Vec::from_iter((0..1000).rev().map(|n| format!("p{n}")));
    assert_eq!(names_in(&daemon.json(&format!("status {}", names.join(" ")))), names);
}

/// Whether the first port of a report is p777, and sends thousands or millions of bits a second.
fn starts_with_the_sender(page: &str) -> bool {
    let mut rows = page.lines().skip_while(|line| !line.starts_with("PORT")).map(words);
    let (Some(titles), Some(first)) = (rows.next(), rows.next()) else { return false };
    let bits = titles.iter().position(|&title| title == "SENT-BIT/S").and_then(|at| first.get(at));
    first[0] == "p777" && bits.is_some_and(|bits| bits.ends_with(['k', 'M']))
}

#[test]
fn a_watch_of_a_thousand_ports_shows_the_busiest_on_one_screen_and_all_in_json() {
    let (daemon, _file) = large_switch();
    let _sender = daemon.start("gen tx --name p777 --rate 2k");
    let watch = || daemon.command(&words("status --watch 0.1"));

    for (lines, rows) in [("", 24), ("40", 40)] {
        let piped = Process::start(watch().env("LINES", lines)).unwrap();
        let page = pvio_rig::await_some("the sender", || {
            let output = piped.output();
            let mut pages = output.split_inclusive("shows all\n");
            let is_it = |page: &&str| page.ends_with("all\n") && starts_with_the_sender(page);
            Ok(pages.find(is_it).map(str::to_owned))
        });
        assert_eq!(page.as_ref().unwrap().lines().count(), rows, "{page:?}");
    }

    let size = Winsize { ws_row: 30, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let pty = openpty(&size, None).unwrap();
    let mut limited = Command::new("timeout");
    limited.arg(PATIENCE.as_secs().to_string()).arg(PVIO).args(watch().get_args());
    let mut child = limited.stdout(pty.slave).spawn().unwrap();
    drop(limited);
    let (mut terminal, mut seen, mut bytes) =
        (Terminal::from(pty.master), String::new(), [0; 4096]);
    let page = loop {
        let len = terminal.read(&mut bytes).unwrap_or_else(|_| panic!("{seen}"));
        seen += &String::from_utf8_lossy(&bytes[..len]);
        let mut whole = seen.split("\x1b[H\x1b[2J").filter(|page| page.ends_with("all\r\n"));
        if let Some(page) = whole.find(|page| starts_with_the_sender(page)) {
            break page;
        }
    };
    signal(child.id(), Signal::SIGTERM);
    child.wait().unwrap();
    let rows: usize = page.lines().map(|line| line.len().div_ceil(80).max(1)).sum();
    assert_eq!(rows, 29, "{page}");
    assert_says(page, " quieter ports and ");

    let json = Process::start(watch().arg("--json")).unwrap();
    until("a line", || json.output().contains('\n'));
    let first = serde_json::from_str(json.output().lines().next().unwrap()).unwrap();
    assert_eq!(names_in(&first).len(), 1000);
}
