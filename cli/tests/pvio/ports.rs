// SPDX-License-Identifier: MIT

use std::process::Command;

use pvio_control::{PortSpec, Request};
use serde_json::json;

use crate::rig::*;

/// How often the leader has gone to sleep, if it is asleep now.
fn leader_naps(daemon: &Daemon) -> Option<String> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
    let mut states =
        tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).unwrap());
    let leader = states.find(|status| status.contains("pvio-leader")).unwrap();
    leader
        .contains("S (sleeping)")
        .then(|| leader.lines().filter(|line| line.contains("ctxt_switches")).collect())
}

fn await_sleep(daemon: &Daemon) -> String {
    let mut naps = None;
    until("the leader to sleep", || {
        std::mem::replace(&mut naps, leader_naps(daemon)).is_some_and(|before| naps == Some(before))
    });
    naps.unwrap()
}

#[test]
fn a_sleeping_receiver_is_woken_in_every_pair_of_modes() {
    let daemon = switch("--allow-direct");
    for (from, to) in MODES.into_iter().flat_map(|from| MODES.map(|to| (from, to))) {
        let (mut a, mut b) = (daemon.open("a", from), daemon.open("b", to));
        assert_eq!((a.mode(), b.mode()), (from, to));
        for len in [60, 9000] {
            assert_eq!(b.prepare_wait(Events::READ).unwrap(), Events::NONE);
            await_sleep(&daemon);
            let sent = frame("a", Mac::BROADCAST, len);
            a.send(&sent).unwrap();
            let mut fds = [nix::poll::PollFd::new(
                std::os::fd::AsFd::as_fd(&b),
                nix::poll::PollFlags::POLLIN,
            )];
            assert_eq!(nix::poll::poll(&mut fds, 60_000u16), Ok(1), "{from} to {to}");
            assert_eq!(next_frame(&mut b), sent);
        }
    }
}

#[test]
fn no_wake_up_is_lost_however_sleeps_and_frames_fall_together() {
    let daemon = switch("--allow-direct --spin 0");
    for (from, to) in MODES.into_iter().flat_map(|from| MODES.map(|to| (from, to))) {
        let ends = [(daemon.open("a", from), "a"), (daemon.open("b", to), "b")];
        std::thread::scope(|scope| {
            let threads = ends.map(|(mut port, name)| {
                scope.spawn(move || {
                    for _ in 0..5000 {
                        port.send(&frame(name, Mac::BROADCAST, 60)).unwrap();
                        next_frame(&mut port);
                    }
                })
            });
            let ended = threads.map(|thread| thread.join().is_ok());
            assert_eq!(ended, [true; 2], "{from} and {to}: {}", daemon.run("status --json"));
        });
    }
}

#[test]
fn sixteen_idle_ports_never_wake_the_leader_and_the_first_frame_still_arrives() {
    let daemon = switch("");
    let mut ports: Vec<Port> =
        (0..16).map(|n| daemon.open(&format!("p{n}"), Mode::Served)).collect();
    let naps = await_sleep(&daemon);
    assert_eq!(
        ports[1].wait(Events::READ, Some(std::time::Duration::from_millis(300))).unwrap(),
        Events::NONE
    );
    assert_eq!(leader_naps(&daemon), Some(naps));
    let sent = frame("p0", Mac::BROADCAST, 60);
    ports[0].send(&sent).unwrap();
    assert!(ports[1..].iter_mut().all(|port| next_frame(port) == sent));
}

#[test]
fn a_backlog_moves_on_when_a_port_gives_frames_back_to_a_sleeping_leader() {
    let daemon = switch("");
    let mut b = daemon.open("b", Mode::Served);
    daemon.run("gen tx --name a --count 5000");
    for _ in 0..5 {
        await_sleep(&daemon);
        (0..1000).for_each(|_| drop(next_frame(&mut b)));
    }
}

#[test]
fn ports_come_and_go_under_traffic_that_loses_nothing() {
    let daemon = switch("--allow-direct");
    for mode in MODES {
        let (mut a, mut b) = (daemon.open("a", mode), daemon.open("b", Mode::Served));
        std::thread::scope(|scope| {
            let churn = scope.spawn(|| {
                for round in 0..60 {
                    daemon.run("port add app:passing");
                    let mut port = daemon.open("passing", MODES[round % 2]);
                    next_frame(&mut port);
                    daemon.run("port del passing");
                    until("the port to see that it is gone", || {
                        matches!(port.sync(), Err(pvio::Error::Deleted(_)))
                    });
                }
            });
            let (mut source, mut checker) = (
                pvio_traffic::Source::new(Mac::of_name("a"), Mac::BROADCAST, 200),
                pvio_traffic::Checker::default(),
            );
            while !churn.is_finished() {
                source.fill(a.tx(), 100);
                a.txsync().unwrap();
                while checker.tally.checked < source.made() {
                    await_event(&mut b, Events::READ);
                    checker.check(b.rx(), u32::MAX);
                }
            }
            assert_eq!(
                checker.tally,
                pvio_traffic::Tally { checked: source.made(), ..Default::default() }
            );
        });
    }
}

#[test]
fn frames_pushed_before_a_port_closes_are_still_sent() {
    let daemon = switch("--allow-direct --port app:a");
    let mut b = daemon.open("b", Mode::Served);
    for mode in MODES {
        let mut a = daemon.open("a", mode);
        let sent = frame("a", Mac::BROADCAST, 2000);
        (0..1000).for_each(|_| a.tx().push_frame(&sent, Default::default()).unwrap());
        drop(a);
        assert!((0..1000).all(|_| next_frame(&mut b) == sent));
    }
}

#[test]
fn one_sides_peer_option_wires_both() {
    let daemon = switch("--port app:a,peer=b");
    assert_says(&daemon.run("status"), "its peer b does not exist yet");
    let [mut a, mut b, mut c, mut d] =
        ["a", "b", "c", "d"].map(|name| daemon.open(name, Mode::Served));
    daemon.refuses("port add app:e,peer=b", "already wired to a");
    let frames = ["a", "b", "c"].map(|name| frame(name, Mac::BROADCAST, 60));
    c.send(&frames[2]).unwrap();
    assert_eq!(next_frame(&mut d), frames[2]);
    a.send(&frames[0]).unwrap();
    b.send(&frames[1]).unwrap();
    assert_eq!([next_frame(&mut b), next_frame(&mut a)], frames[..2]);
    assert_eq!(
        (daemon.port("b").peer.as_deref(), daemon.port("d").counters.rx_bytes),
        (Some("a"), 60)
    );
}

#[test]
fn status_and_macs_show_why_nothing_arrives() {
    let daemon = switch("--port app:a --port app:absent");
    let mut a = daemon.open("a", Mode::Served);
    a.send(&frame("a", Mac::BROADCAST, 60)).unwrap();
    a.send(&frame("a", Mac::of_name("a"), 60)).unwrap();
    a.tx().push_slot(pvio::Slot { offset: u32::MAX, len: 60, ..Default::default() });
    await_event(&mut a, Events::SENT);

    let text = daemon.run("status");
    for part in [
        "absent: no program has opened it",
        "a: 1 no_receiver: ",
        "a: 1 same_port: ",
        "a: 1 bad_offset: ",
    ] {
        assert_says(&text, part);
    }
    let status = daemon.json("status");
    let [a, absent] = [0, 1].map(|i| &status["ports"][i]);
    assert_eq!(
        [&a["link"], &a["mode"], &a["tx_frames"], &a["drops"]["same_port"], &absent["link"]],
        [&json!("up"), &json!("served"), &json!(3), &json!(1), &json!("down")]
    );
    assert_eq!(a["pid"], std::process::id());
    assert_eq!(
        daemon.json("macs"),
        json!({"macs": [{"mac": Mac::of_name("a"), "vlan": 0, "port": "a", "age_seconds": 0}]})
    );
    assert_says(&daemon.run("macs"), &format!("{}  0     a", Mac::of_name("a")));
}

#[test]
fn the_daemon_ages_addresses() {
    let daemon = switch("--ageing 1");
    let mut a = daemon.open("a", Mode::Served);
    until("the address to be learned", || {
        a.send(&frame("a", Mac::BROADCAST, 60)).unwrap();
        daemon.json("macs")["macs"] != json!([])
    });
    until("the address to age out", || daemon.json("macs")["macs"] == json!([]));
}

#[test]
fn the_last_port_is_refused_and_a_flood_reaches_all_the_others() {
    let daemon = switch("--allow-direct");
    let add = |n: usize| {
        daemon.call::<PortStatus>(&Request::Add {
            port: PortSpec::new("app", &format!("p{n}")).into(),
        })
    };
    (0..1023).for_each(|n| drop(add(n).unwrap()));
    daemon.refuses("port add app:more", "1023 ports, which is its limit");
    // More than one reply's worth of peers for the direct sender.
    let mut ports: Vec<Port> =
        (880..1023).map(|n| daemon.open(&format!("p{n}"), Mode::Served)).collect();
    daemon.run("gen tx --name p0 --mode direct --count 1");
    assert!(ports.iter_mut().all(|port| next_frame(port).len() == 60));
}

#[test]
fn each_mistake_gets_one_line() {
    let daemon = switch("--port app:a");
    let _a = daemon.open("a", Mode::Served);
    daemon.refuses("port add app:a", "the name a is taken");
    daemon
        .refuses("gen tx --name a", &format!("port a is in use by process {}", std::process::id()));
    daemon.refuses("port del b", "there is no port \"b\"");
    daemon.refuses("dump b", "there is no port \"b\"");
    daemon.refuses("gen tx --name b --mode direct", "--allow-direct");
    daemon.refuses("gen tx --name b --cpu 1000", "cannot run on CPU 1000");
    daemon.refuses("gen ping --name b --count 1", "nobody answered");
    daemon.refuses("switch", "a switch is already running");
    daemon.refuses("port add app:b,path=/dev/null/b", "a directory that the switch may write");
    for line in [
        "port add veth:b",
        "gen tx --name b --size 65537",
        "gen tx --name b --mac 1.2.3",
        "gen rx --name b --pcap x",
    ] {
        refusal(&mut daemon.command(&words(line)), 2);
    }

    let empty = tempfile::tempdir().unwrap();
    let elsewhere =
        |line| refusal(Command::new(PVIO).args(words(line)).arg("--dir").arg(empty.path()), 1);
    for line in ["status", "macs", "port add app:a", "gen rx --name a", "dump"] {
        assert_says(&elsewhere(line), "no switch is running");
    }
    assert_says(&elsewhere("switch --port app:a --port tap:a"), "the name a is taken");
    assert_says(&elsewhere("switch --cpu 1000"), "cannot run on CPU 1000");
    assert_eq!(empty.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_file_in_a_sockets_place_is_never_removed() {
    let daemon = switch("--port app:a");
    let file = daemon.dir().join("b.sock");
    std::fs::write(&file, "precious").unwrap();
    daemon.refuses("port add app:b", "is not a socket");
    daemon.refuses(&format!("port add app:c,path={}/a.sock", daemon.dir().display()), "own path");
    assert_eq!(std::fs::read_to_string(file).unwrap(), "precious");
    daemon.open("a", Mode::Served);
}

#[test]
fn a_socket_may_lie_deeper_than_a_socket_address_can_say() {
    let daemon = switch("");
    let deep = daemon.dir().join("deep".repeat(40));
    std::fs::create_dir(&deep).unwrap();
    let path = format!("{}/port", deep.display());
    assert_eq!(daemon.json(&format!("port add app:a,path={path}"))["socket"], path);
    assert_eq!(pvio::Options::new().open(&path).unwrap().name(), "a");
}
