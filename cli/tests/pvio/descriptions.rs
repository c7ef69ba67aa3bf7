// SPDX-License-Identifier: MIT
//! A port's `description=`.

use serde_json::json;

use crate::config::{File, app};
use crate::rig::*;

const TEXTS: [&str; 7] = [
    "Shop front, rack 4",
    "owner=Ann + Bob",
    "a,vlan=7,peer=b",
    "\"Bob's\" 19\" rack",
    "\"quoted\"",
    "机房 Zürich 🚀",
    "a\"} 1 \\n # [x]\\",
];

fn quoted(text: &str) -> String {
    format!("description=\"{}\"", text.replace('"', "\"\""))
}

fn run(daemon: &Daemon, args: &[&str]) -> String {
    Process::run(&mut daemon.command(args)).unwrap()
}

#[test]
fn any_text_arrives_whole_by_every_route_and_outlives_a_restart() {
    let listed = TEXTS.iter().zip(0..).map(|(text, number)| {
        app(&format!("file{number}"), &format!("description = {}\nvlan = 5", json!(text)))
    });
    let file = File::new(String::from_iter(listed));
    let mut daemon = switch(&file.option());
    for (number, text) in TEXTS.into_iter().enumerate() {
        run(&daemon, &["port", "add", &format!("app:added{number},{},vlan=5", quoted(text))]);
        daemon.run(&format!("port add app:set{number}"));
        run(&daemon, &["port", "set", &format!("set{number}"), &quoted(text), "vlan=5"]);
        let options = daemon.port(&format!("file{number}")).options;
        run(&daemon, &["port", "add", &format!("app:copied{number},{options}")]);
    }
    // The first restart goes through the keeper, and the second through added.json alone.
    for signal in [Signal::SIGUSR2, Signal::SIGTERM] {
        daemon.process.signal(signal).unwrap();
        daemon.start_again(&words(&file.option()), None).unwrap();
        for (number, text) in TEXTS.into_iter().enumerate() {
            for route in ["file", "added", "set", "copied"] {
                let port = daemon.port(&format!("{route}{number}"));
                assert_eq!((port.description.as_deref(), &port.rules[..]), (Some(text), "vlan=5"));
            }
        }
    }
    for command in ["status", "port list", "metrics"].map(|line| (line, daemon.run(line))) {
        for text in TEXTS {
            let shown = if command.0 == "metrics" { json!(text).to_string() } else { text.into() };
            assert_eq!(command.1.matches(&shown).count(), 4, "{text} in {}", command.1);
        }
    }
}

#[test]
fn plain_text_needs_no_quotes_and_changes_under_traffic() {
    let daemon = switch("");
    run(&daemon, &["port", "add", "app:a,description=Shop front, rack 4,vlan=5"]);
    let program = daemon.open("a", Mode::Served);
    let epoch = program.epoch();
    assert_says(&daemon.run("port show a"), "vlan=5  Shop front, rack 4\n");
    assert_says(&daemon.run("port list"), "added  vlan=5   Shop front, rack 4\n");
    assert_eq!(run(&daemon, &["port", "set", "a", "description=a=b + \"c\", d"]), "Changed a.\n");
    assert_eq!(daemon.json("port show a")["description"], "a=b + \"c\", d");
    daemon.run("port set a description=");
    assert_eq!((daemon.port("a").description, program.epoch()), (None, epoch));
    assert!(!daemon.run("status").contains("DESCRIPTION"));
}

#[test]
fn what_is_not_plain_text_or_may_be_an_option_is_refused() {
    let (daemon, long) = (switch("--port app:a"), "é".repeat(257));
    for (text, says) in [
        ("web,vlna=10", "double quotes"),
        ("web,isolated", "double quotes"),
        ("\"web", "no closing"),
        ("one\ntwo", "control character"),
        ("\x1b[2J", "control character"),
        ("a\u{202e}b", "control character"),
        (&long, "256 characters"),
    ] {
        let option = format!("description={text}");
        for args in
            [&["port", "set", "a", &option][..], &["port", "add", &format!("app:b,{option}")]]
        {
            assert_says(&refusal(&mut daemon.command(args), 2), says);
        }
    }
}

#[test]
fn descriptions_line_up_after_options_in_any_script() {
    let daemon = switch("");
    for (name, file) in [("a", "机房"), ("b", "éééé"), ("c", "abcd")] {
        daemon.run(&format!(
            "port add app:{name},description=x,path={}/{file}",
            daemon.dir().display()
        ));
    }
    let list = daemon.run("port list");
    for end in ["/机房  x\n", "/éééé  x\n", "/abcd  x\n"] {
        assert_says(&list, end);
    }
}
