// SPDX-License-Identifier: MIT

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use pvio_control::{Attach, Attached, Client, Request};

use crate::rig::*;

/// A copy of the program that another user can reach, and a way to run it as that user.
pub fn stranger() -> impl Fn(&str) -> Command {
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(home.path(), Permissions::from_mode(0o755)).unwrap();
    // By another process, or a fork in some other test could hold it open for writing.
    Process::run(Command::new("install").arg(PVIO).arg(home.path())).unwrap();
    move |line| {
        let mut command = Command::new(home.path().join("pvio"));
        command.uid(NOBODY).gid(NOBODY).current_dir("/").env_clear().args(words(line));
        command
    }
}

#[test]
fn another_user_gets_the_port_that_it_was_given_and_nothing_else() {
    if !has_root() {
        return;
    }
    let daemon = switch(&format!(
        "--allow-direct --port app:given,owner={NOBODY}:{NOBODY},mode=640 --port app:private"
    ));
    fs::set_permissions(daemon.dir(), Permissions::from_mode(0o755)).unwrap();
    let access = |name: &str| {
        fs::metadata(daemon.dir().join(name)).map(|file| (file.uid(), file.mode() & 0o777)).unwrap()
    };
    assert_eq!(
        ["given.sock", "private.sock", "switch.ctl", "keeper.ctl"].map(access),
        [(NOBODY, 0o640), (0, 0o600), (0, 0o600), (0, 0o600)]
    );

    let pvio = stranger();
    let command = |line: &str| pvio(&format!("{line} --dir {}", daemon.dir().display()));
    let mut private = daemon.open("private", Mode::Served);
    Process::run(&mut command("gen tx --name given --count 1")).unwrap();
    assert_eq!(next_frame(&mut private).len(), 60);
    for line in ["status", "port del private", "dump", "gen rx --name private", "gen rx --name new"]
    {
        assert_says(&refusal(&mut command(line), 1), "no permission");
    }
    assert_says(
        &refusal(&mut command("gen tx --name given --mode direct"), 1),
        "needs the control socket",
    );
    assert_says(&refusal(&mut command("switch"), 1), "Permission denied");
}

#[test]
fn the_demo_needs_no_root_but_a_tap_port_says_that_it_does() {
    if !has_root() {
        return;
    }
    let pvio = stranger();
    for mode in MODES {
        let report: serde_json::Value =
            Process::start(&mut pvio(&format!("demo --json --seconds 0.2 --mode {mode}")))
                .unwrap()
                .report()
                .unwrap();
        assert_sound(&report);
        assert_eq!(
            report["sent"],
            report["checked"].as_u64().unwrap() + report["dropped"].as_u64().unwrap()
        );
    }
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::chown(dir.path(), Some(NOBODY), None).unwrap();
    assert_says(
        &refusal(&mut pvio(&format!("switch --port tap:never --dir {}", dir.path().display())), 1),
        "CAP_NET_ADMIN",
    );
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_ports_own_socket_gives_one_slab_even_to_the_switchs_owner() {
    let daemon = switch("--allow-direct --port app:a --port app:b --port app:trusted,direct=on");
    let socket = daemon.dir().join("a.sock");
    let mut stream = UnixStream::connect(&socket).unwrap();
    for op in [
        r#""status""#,
        r#""macs""#,
        r#""macs-of","name":"b""#,
        r#""del","name":"b""#,
        r#""monitor""#,
        r#""peers","ids":[2]"#,
        r#""attach","mode":"direct""#,
    ] {
        assert_eq!(
            exchange(&mut stream, format!(r#"{{"version":1,"op":{op}}}"#).as_bytes())["error"]["code"],
            "denied",
            "{op}"
        );
    }
    let mut client = Client::connect(&socket).unwrap();
    client
        .ask(&Request::Attach(Attach { name: Some("b".into()), create: true, ..Attach::default() }))
        .unwrap();
    let (attached, fds) = client.reply::<Attached>(PATIENCE).unwrap();
    assert_eq!((attached.name.as_str(), fds.len()), ("a", 3));
    assert!(
        pvio_control::send_with_fds(fds[2].as_fd(), b"x", &[]).is_err(),
        "a port could make the leader read"
    );
    assert!(
        nix::unistd::ftruncate(&fds[0], 0).is_err(),
        "a port could shrink its slab under the daemon"
    );
    assert_says(
        &client.call::<()>(&Request::Peers { ids: vec![2] }).unwrap_err().to_string(),
        "belongs to a port",
    );

    let trusted = daemon.dir().join("trusted.sock");
    assert_eq!(
        pvio::Options::new().mode(Mode::Direct).open(trusted.to_str().unwrap()).unwrap().mode(),
        Mode::Direct
    );
}

#[test]
fn a_connection_to_a_deleted_port_does_not_get_the_next_port_with_its_id() {
    let daemon = switch("--port app:old");
    let mut client = Client::connect(&daemon.dir().join("old.sock")).unwrap();
    assert!(client.call::<()>(&Request::Status).is_err());
    daemon.run("port del old");
    daemon.run("port add app:new");
    assert!(client.call::<Attached>(&Request::Attach(Attach::default())).is_err());
}

#[test]
fn a_direct_client_built_for_another_layout_is_served() {
    let daemon = switch("--allow-direct");
    let mut stream = UnixStream::connect(daemon.dir().join("switch.ctl")).unwrap();
    let reply = exchange(
        &mut stream,
        br#"{"version":1,"op":"attach","name":"a","create":true,"mode":"direct","layout":"0"}"#,
    );
    assert_eq!(reply["ok"]["mode"], "served");
    assert_says(&daemon.run("status"), "built for another release");
}

#[test]
fn a_bad_request_is_refused_and_the_connection_goes_on() {
    let daemon = switch("");
    let mut stream = UnixStream::connect(daemon.dir().join("switch.ctl")).unwrap();
    assert_eq!(
        exchange(&mut stream, br#"{"version":2,"op":"new-thing"}"#)["error"]["code"],
        "version"
    );
    let bad_name = br#"{"version":1,"op":"add","port":{"kind":"app","name":"../up"}}"#;
    for line in [
        &b"status"[..],
        b"\xff\xfe",
        br#"{"op":"status"}"#,
        br#"{"version":1,"op":"dance"}"#,
        &[b'['; 9000],
        bad_name,
    ] {
        assert_eq!(exchange(&mut stream, line)["error"]["code"], "invalid");
    }
    let reply = exchange(
        &mut stream,
        "\u{feff} {\"op\": \"status\", \"version\": 1, \"later\": true}\r".as_bytes(),
    );
    assert_eq!((&reply["version"], &reply["ok"]["pid"]), (&1.into(), &daemon.process.pid().into()));
    assert_eq!(exchange(&mut stream, &[b' '; 17_000])["error"]["code"], "limit");
}

#[test]
fn clients_that_say_nothing_or_read_nothing_block_nobody() {
    let daemon = switch("--port app:a");
    let before = holdings(daemon.process.pid()).0;
    let _silent: Vec<_> =
        (0..100).map(|_| UnixStream::connect(daemon.dir().join("a.sock")).unwrap()).collect();
    let mut deaf = UnixStream::connect(daemon.dir().join("switch.ctl")).unwrap();
    deaf.set_nonblocking(true).unwrap();
    while deaf.write(&b"{\"version\":1,\"op\":\"status\"}\n".repeat(100)).is_ok() {}
    let _a = daemon.open("a", Mode::Served);
    assert_eq!(daemon.port("a").link, Link::Up);
    assert!(holdings(daemon.process.pid()).0 < before + 20);
}

#[test]
fn a_port_cannot_be_reopened_without_pause_for_ever() {
    let daemon = switch("--port app:a");
    let mut opens = (0..5000).map(|_| daemon.options().open("a").map(drop)).enumerate();
    let (allowed, refusal) = opens.find_map(|(n, result)| Some((n, result.err()?))).unwrap();
    assert!(allowed >= 200);
    assert_says(&refusal.to_string(), "opened too often");
    until("the port to open again", || daemon.options().open("a").is_ok());
}
