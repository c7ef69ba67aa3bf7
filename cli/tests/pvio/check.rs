// SPDX-License-Identifier: MIT
//! What `pvio switch --check` says of names that lead nowhere, and of strings without quotes.

use serde_json::{Value, json};

use crate::config::{File, app};
use crate::rig::*;

#[test]
fn a_peer_or_mirror_that_names_no_port_gets_a_warning_with_its_line() {
    let ids = app("ids", "mirror = [\n'a',\n# gone\n'given+old',\n]");
    let file = File::new(app("a", "peer = 'typo'") + &ids + &app("tap", "mirror = 'all'"));
    let mut check = Process::start(file.check().args(["--port", "app:given,peer=lost"])).unwrap();
    let report: Value = check.report().unwrap();
    let path = file.path().display().to_string();
    let wanted = [
        "--port: peer=lost of port given names no port".to_owned(),
        format!("{path}:4: peer=typo of port a names no port"),
        format!("{path}:11: mirror=old of port ids names no port"),
    ];
    let warnings = report["warnings"].as_array().unwrap();
    assert_eq!([warnings.len(), check.errors().lines().count()], [wanted.len(); 2], "{report}");
    for (warning, wanted) in warnings.iter().zip(wanted) {
        assert!(warning.as_str().unwrap().starts_with(&wanted), "{warning}");
        assert_says(&check.errors(), &format!("pvio: warning: {wanted}"));
    }
}

#[test]
fn a_peer_further_down_the_file_gets_no_warning() {
    let file = File::new(app("a", "peer = 'b'") + &app("b", ""));
    let mut check = Process::start(&mut file.check()).unwrap();
    assert_eq!(check.report::<Value>().unwrap()["warnings"], json!([]));
    assert_eq!(check.errors(), "");
}

#[test]
fn a_string_without_quotes_is_refused_with_its_line_and_the_fix() {
    for (lines, line, meant) in [
        ("kind = tap", 3, "tap"),
        ("name = true-x", 3, "true-x"),
        ("name = 3b:00.1", 3, "3b:00.1"),
        ("name = “web”", 3, "web"),
        ("allow = 02:00:00:00:00:01", 3, "02:00:00:00:00:01"),
        ("allow-ip = 10.0.0.1 # web\r", 3, "10.0.0.1"),
        ("allow-ip = [\n'10.0.0.1', # one\n\nfe80::1/64,\n]", 6, "fe80::1/64"),
        ("vlan = 1\nbitrate = 1G\nrate = 1k", 4, "1G"),
        ("bitrate=100 Mbit/s", 3, "100 Mbit/s"),
        ("trunk = [10, 20-29]", 3, "20-29"),
        ("trunk = 10,20", 3, "10,20"),
        ("mode = 0660", 3, "0660"),
        ("path = ./a.sock", 3, "./a.sock"),
        ("isolated = True", 3, "True"),
        ("description = Bob's box, rack=4", 3, "Bob's box, rack=4"),
        ("more = [{ vlan = 1, kind = tap }]", 3, "tap"),
    ] {
        let file = File::new(format!("# ports\n[[port]]\n{lines}\n"));
        let said = refusal(&mut file.check(), 1);
        assert_says(&said, &format!("pvio.toml:{line}: "));
        assert_says(&said, &format!("needs quotes; write \"{meant}\""));
    }
}

#[test]
fn other_mistakes_are_not_blamed_on_quotes() {
    let pasted = File::new(app("a", "vlan =\u{a0}1"));
    assert_says(&refusal(&mut pasted.check(), 1), "pvio.toml:4: there is a no-break space");
    for lines in [
        "trunk = [10 20]",
        "trunk = [10,\n[[port]]\nkind = 'app'",
        "vlan = 1 rate = 2",
        "vlan = 1\nvlan = 2",
        "peer = 'b",
        "vlan 1\npeer = b",
    ] {
        assert_says(&refusal(&mut File::new(app("a", lines)).check(), 1), "not TOML");
    }
}
