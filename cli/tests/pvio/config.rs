// SPDX-License-Identifier: MIT
//! The configuration file, reloading it, and ports that were added at run time.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;

struct File(TempDir);

impl File {
    fn new(text: impl AsRef<[u8]>) -> Self {
        let file = Self(tempfile::tempdir().unwrap());
        file.write(text);
        file
    }

    fn write(&self, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join("pvio.toml"), text).unwrap();
    }

    fn option(&self) -> String {
        format!("--config {}/pvio.toml", self.0.path().display())
    }

    fn check(&self) -> Command {
        let mut command = Command::new(PVIO);
        command.args(words(&format!("switch --check --json {}", self.option())));
        command
    }
}

fn app(name: &str, more: &str) -> String {
    format!("[[port]]\nkind = 'app'\nname = '{name}'\n{more}\n")
}

fn names(daemon: &Daemon) -> Vec<String> {
    let mut names: Vec<_> = daemon.status().unwrap().ports.into_iter().map(|it| it.name).collect();
    names.sort();
    names
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    let clean =
        app("a", "mode = '660'\ntrunk = [5, '7-9']\nallow = ['02:00:00:00:00:0a']\nrate = 2000");
    let typed = "\u{feff}[[Port]]\r\nKind = 'APP'\r\nNAME = 'a'\r\nmode = 0o660\r\n\
                 trunk = '7-9, 5'\r\nallow = '0200.0000.000A'\r\nrate = '2k'";
    let wide: Vec<u8> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let read = |text: &[u8]| Process::run(&mut File::new(text).check()).unwrap();
    let wanted = read(clean.as_bytes());
    assert_says(&wanted, r#""trunk":[[5,5],[7,9]]"#);
    assert_eq!([read(typed.as_bytes()), read(&wide)], [wanted.clone(), wanted]);
    assert_says(&read(include_bytes!("../../../packaging/pvio.toml")), r#""ports":[]"#);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let many = |count| (0..count).map(|n| app(&format!("p{n}"), "")).collect::<String>();
    for (text, line, says) in [
        ("\n\nspin = \n".to_owned(), 3, "not TOML"),
        ("\ncolour = 1".into(), 2, "no setting"),
        ("spin = 1\ncpu = 'x'".into(), 2, "list of CPUs"),
        ("allow_direct = 'perhaps'".into(), 1, "=on"),
        ("\ngate-key = 'k.pub'\nspin = 1".into(), 2, "give both"),
        ("version = 2".into(), 1, "newer pvio"),
        ("[port]\nname = 'a'".into(), 1, "[[port]]"),
        ("\n[[port]]\nname = 'a'".into(), 2, "no kind"),
        (app("a", "\nvlan = 4095"), 5, "1 to 4094"),
        (app("a", "allow = []"), 4, "is empty"),
        (app("a", "vlan = [1, 2]"), 4, "twice"),
        (app("a", "mtu = 9000"), 4, "take only"),
        (app("a", "") + &app("a", ""), 5, "is taken"),
        (app("a", "peer = 'b'") + &app("c", "peer = 'b'"), 5, "one peer"),
        (app("a", "path = 's'") + &app("b", "path = 's'"), 5, "its own path"),
        ("\ncpu = '0-100'".into(), 2, "64 CPUs"),
        (format!("kinds = ['tap']\n{}", app("a", "")), 2, "no app ports"),
        (many(1024), 4093, "1023 ports"),
        (format!("cpu = '0-1'\n{}", many(1022)), 4086, "1021 ports"),
        (app("a", "trunk = [\n5,\n4095,\n]"), 6, "1 to 4094"),
        ("gate-body = 'b'\ngate-key = 'none.pub'".into(), 2, "none.pub"),
    ] {
        let said = refusal(&mut File::new(&text).check(), 1);
        assert!(said.contains(&format!("pvio.toml:{line}: ")) && said.contains(says), "{said}");
    }
}

#[test]
fn the_command_line_overrides_the_file_and_paths_are_the_files_own() {
    let file = File::new(format!("allow-direct = true\nkeep = 0\n{}", app("a", "path = 'here'")));
    let status = switch(&format!("--keep 5 {} --port app:b", file.option())).status().unwrap();
    assert!(status.allow_direct && status.keeper_pid.is_some());
    let a = status.ports.iter().find(|it| it.name == "a").unwrap();
    assert_eq!((status.ports.len(), &a.socket), (2, &Some(file.0.path().join("here"))));
}

#[test]
fn a_reload_under_traffic_changes_only_what_differs_and_loses_no_frame() {
    let pair = |more| app("a", &format!("vlan = 5\n{more}")) + &app("b", "vlan = 5");
    let file = File::new(pair("") + &app("old", "") + &app("moved", ""));
    let mut daemon = switch(&file.option());
    daemon.run("port add app:added");
    let mut receiver = daemon.receiver("b", "");
    let mut sender = daemon.start("gen tx --json --name a --rate 2k");
    daemon.await_frames("b", 100);

    let rules = format!("allow = '{}'\nrate = '1M'", Mac::of_name("a"));
    let after = pair(&rules) + &app("new", "") + &app("moved", "mode = 660");
    file.write(format!("spin = 7\n{after}"));
    let report = json!({"added": ["new"], "changed": ["a", "moved"], "replaced": [],
        "deleted": ["old"], "need_restart": ["spin"]});
    assert_eq!(daemon.json("reload"), report);
    assert_eq!(names(&daemon), ["a", "added", "b", "moved", "new"]);
    daemon.await_frames("b", 100);

    file.write(pair("allow = '02:00:00:00:00:01'"));
    daemon.process.signal(Signal::SIGHUP).unwrap();
    until("the new rule to hold", || daemon.port("a").counters.drops["not_allowed"] > 0);
    stop(&mut sender);
    let report = stop(&mut receiver);
    assert_sound(&report);
    assert_eq!(report["lost"], 0);
}

#[test]
fn a_bad_file_leaves_the_running_switch_as_it_was() {
    let file = File::new(app("a", "") + &app("b", "") + &app("d", ""));
    let daemon = switch(&format!("--allow-direct {}", file.option()));
    let (mut a, mut b) = (daemon.open("a", Mode::Served), daemon.open("b", Mode::Served));
    let _direct = daemon.open("d", Mode::Direct);
    let ports = || {
        let fields =
            |it: &Value| ["name", "id", "rules", "socket", "link"].map(|key| it[key].clone());
        daemon.json("status")["ports"].as_array().unwrap().iter().map(fields).collect::<Vec<_>>()
    };
    let (before, epoch) = (ports(), a.epoch());
    let good = app("a", "vlan = 9") + &app("new", "");
    for (bad, says) in [
        (app("c", "vlan = 0"), ":12: "),
        (app("c", "path = '/dev/null/c'"), ":9: cannot make the socket"),
        (app("b", "path = '/nonexistent/b'"), ":9: cannot make the socket"),
        (app("b", "mode = 660") + "[[port]]\nkind = 'xdp'\nname = 'lo'", ":13: "),
        (app("d", "rate = 5"), ":9: no rule can hold"),
    ] {
        file.write(good.clone() + &bad);
        daemon.refuses("reload", says);
        assert_eq!(ports(), before);
    }
    for blank in ["", "\n", "\u{feff}# pvio\r\n"] {
        file.write(blank);
        daemon.refuses("reload", "is empty");
    }
    let path = file.0.path().join("pvio.toml");
    fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
    daemon.refuses("reload", "a regular file");
    a.send(&frame("a", Mac::BROADCAST, 60)).unwrap();
    assert_eq!((next_frame(&mut b).len(), a.epoch()), (60, epoch));
    switch("").refuses("reload", "--config");
}

#[test]
fn added_ports_come_back_after_a_clean_stop_until_they_are_deleted() {
    let (mut daemon, elsewhere) = (switch(""), File::new(""));
    let restart = |daemon: &mut Daemon| {
        daemon.process.signal(Signal::SIGTERM).unwrap();
        daemon.start_again(&[], None)
    };
    let home = elsewhere.0.path().join("home");
    fs::create_dir(&home).unwrap();
    daemon.run("port add vhost-user:a,vlan=7");
    daemon.run(&format!("port add app:b,path={}/b", home.display()));
    fs::remove_dir_all(&home).unwrap();
    restart(&mut daemon).unwrap();
    assert_eq!(daemon.port("a").rules, "vlan=7");
    assert_says(&daemon.port("b").note.unwrap(), "make its directory");
    daemon.run("port add vhost-user:a,vlan=7");
    daemon.refuses("port add vhost-user:a,vlan=7", "taken");

    // The one that could not start has not been forgotten.
    fs::create_dir(&home).unwrap();
    daemon.run("port del a");
    restart(&mut daemon).unwrap();
    assert_eq!(names(&daemon), ["b"]);

    let saved = daemon.dir().join("added.json");
    fs::write(&saved, r#"{"version": 2, "ports": [7]}"#).unwrap();
    assert_says(&restart(&mut daemon).unwrap_err().to_string(), "later release");
    assert_says(&fs::read_to_string(saved).unwrap(), "[7]");
}

#[test]
fn a_port_that_cannot_be_saved_is_not_added() {
    let daemon = switch("--state /nonexistent/added.json");
    daemon.refuses("port add app:a", "--state");
    assert!(names(&daemon).is_empty());
}

#[test]
fn a_port_whose_deletion_cannot_be_saved_stays_and_saving_touches_no_other_file() {
    let home = tempfile::tempdir().unwrap();
    let [state, neighbour, draft] =
        ["ports.json", "ports.new", "ports.json.pvio-draft"].map(|it| home.path().join(it));
    fs::write(&neighbour, "the operator's").unwrap();
    let daemon = switch(&format!("--state {}", state.display()));
    daemon.run("port add app:a");
    daemon.run("port add app:b,peer=a");
    // It fails the write as a full disk does.
    fs::create_dir(&draft).unwrap();
    daemon.refuses("port del b", "cannot save");
    assert_eq!(names(&daemon), ["a", "b"]);
    fs::remove_dir(&draft).unwrap();
    daemon.run("port del b");
    let saved: Value = serde_json::from_slice(&fs::read(state).unwrap()).unwrap();
    assert_eq!((saved["ports"].as_array().unwrap().len(), names(&daemon).len()), (1, 1));
    assert_eq!(fs::read_to_string(neighbour).unwrap(), "the operator's");
}

#[test]
fn a_restart_deletes_no_port_for_a_blank_file_but_all_for_one_with_only_a_version() {
    let file = File::new(app("a", ""));
    let mut daemon = switch(&file.option());
    for (text, left) in [("", 1), ("\n", 1), ("version = 1", 0)] {
        file.write(text);
        daemon.process.signal(Signal::SIGUSR2).unwrap();
        daemon.start_again(&words(&file.option()), None).unwrap();
        assert_eq!(names(&daemon).len(), left);
    }
}

#[test]
fn a_list_on_the_command_line_replaces_the_files() {
    let file = File::new("kinds = ['app', 'tap']");
    let check = |kinds| Process::run(file.check().args(["--port=app:a", kinds]));
    assert_says(&check("--kinds=tap").unwrap_err().to_string(), "no app ports");
    check("--kinds=app").unwrap();
    let lone_key = Process::run(file.check().arg("--gate-key=k.pub"));
    assert_says(&lone_key.unwrap_err().to_string(), "give both");
}

#[test]
fn a_reload_may_replace_more_ports_than_there_is_room_for_twice() {
    let ports = |prefix| (0..600).map(|n| app(&format!("{prefix}{n}"), "")).collect::<String>();
    let file = File::new(ports("old"));
    let daemon = switch(&file.option());
    file.write(ports("new"));
    daemon.run("reload");
    assert_eq!(names(&daemon).iter().map(|it| &it[..3]).collect::<Vec<_>>(), ["new"; 600]);
}

#[test]
fn a_saved_port_that_the_file_has_taken_over_does_not_come_back() {
    let file = File::new("");
    let saved = file.0.path().join("added.json");
    let port = json!({ "kind": "app", "name": "x", "path": "/nonexistent/x" });
    fs::write(&saved, json!({ "version": 1, "ports": [port] }).to_string()).unwrap();
    let daemon = switch(&format!("{} --state {}", file.option(), saved.display()));
    assert!(saved.exists());
    for text in [app("x", ""), "version = 1".into()] {
        file.write(text);
        daemon.run("reload");
    }
    assert!(!saved.exists());
}
