// SPDX-License-Identifier: MIT

use crate::rig::*;

pub fn keeper(daemon: &Daemon) -> u32 {
    daemon.status().unwrap().keeper_pid.unwrap()
}

pub fn restart(daemon: &mut Daemon, signal: Signal, args: &str) {
    daemon.process.signal(signal).unwrap();
    daemon.start_again(&words(args), None).unwrap();
}

#[test]
fn a_signal_ends_the_switch_with_nothing_left_behind() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut daemon = switch("--port app:a");
        let mut port = daemon.options().patience(std::time::Duration::ZERO).open("a").unwrap();
        let keeper = keeper(&daemon);
        daemon.process.signal(signal).unwrap();
        daemon.process.finish().unwrap();
        assert!(!is_running(keeper));
        assert_eq!(daemon.dir().read_dir().unwrap().count(), 0);
        assert!(matches!(port.wait(Events::READ, None), Err(pvio::Error::Disconnected(_))));
    }
}

#[test]
fn traffic_resumes_each_time_the_daemon_is_killed_under_a_flood() {
    for (from, to) in MODES.into_iter().flat_map(|from| MODES.map(|to| (from, to))) {
        let args = "--allow-direct --port app:a";
        let mut daemon = switch(args);
        let mut receiver = daemon.receiver("b", &format!("--mode {to}"));
        let mut sender = daemon.start(&format!(
            "gen tx --json --name a --size 300 --mode {from} --dst {}",
            Mac::of_name("b")
        ));
        for _ in 0..10 {
            daemon.await_frames("b", 100_000);
            restart(&mut daemon, Signal::SIGKILL, args);
        }
        daemon.await_frames("b", 100_000);
        stop(&mut sender);
        assert_sound(&stop(&mut receiver));
    }
}

#[test]
fn a_restart_keeps_slabs_queued_frames_addresses_and_added_ports() {
    for signal in [Signal::SIGKILL, Signal::SIGUSR2] {
        let mut daemon = switch("--port app:a");
        daemon.run("port add app:added");
        let (mut a, mut b) = (daemon.open("a", Mode::Served), daemon.open("added", Mode::Served));
        let frames = [60, 61, 62].map(|len| frame("a", Mac::BROADCAST, len));
        frames[..2].iter().for_each(|frame| a.send(frame).unwrap());
        await_event(&mut a, Events::SENT);
        assert_eq!(next_frame(&mut b), frames[0]);
        until("the second frame to be shown", || b.rxsync().is_ok() && b.rx().space() == 1);
        let (epoch, keeper_before, macs) =
            (b.epoch(), keeper(&daemon), daemon.json("macs")["macs"][0]["mac"].clone());

        daemon.process.signal(signal).unwrap();
        daemon.process.wait().unwrap();
        daemon.refuses("status", "no switch is running");
        a.send(&frames[2]).unwrap();
        daemon.start_again(&["--port", "app:a"], None).unwrap();
        assert_eq!([next_frame(&mut b), next_frame(&mut b)], frames[1..]);
        assert_eq!(
            (b.epoch(), keeper(&daemon), &daemon.json("macs")["macs"][0]["mac"]),
            (epoch, keeper_before, &macs)
        );
        assert_eq!(daemon.port("a").counters.tx_frames, 3);
    }
}

#[test]
fn frames_that_waited_for_a_restart_are_offered_to_ports_whose_device_is_opened_anew() {
    let devices: String = (0..8).map(|n| format!(" --port vhost-user:v{n}")).collect();
    let mut daemon = switch(&format!("--port app:a{devices}"));
    let mut a = daemon.open("a", Mode::Served);
    daemon.process.signal(Signal::SIGUSR2).unwrap();
    daemon.process.wait().unwrap();
    (0..100).for_each(|_| a.send(&frame("a", Mac::BROADCAST, 60)).unwrap());
    daemon.start_again(&[], None).unwrap();
    until("the last to count them all", || daemon.port("v7").counters.drops["link_down"] == 100);
}

#[test]
fn clients_reconnect_when_the_keeper_has_died_too_and_stale_sockets_remain() {
    for mode in MODES {
        let args = "--allow-direct --port app:a";
        let mut daemon = switch(args);
        let mut receiver = daemon.receiver("b", &format!("--mode {mode}"));
        let mut sender = daemon.start(&format!("gen tx --json --name a --mode {mode}"));
        daemon.await_frames("b", 10_000);
        let keeper = keeper(&daemon);
        daemon.process.signal(Signal::SIGKILL).unwrap();
        daemon.process.wait().unwrap();
        kill(keeper);
        assert!(
            ["a.sock", "switch.ctl", "keeper.ctl"]
                .iter()
                .all(|name| daemon.dir().join(name).exists())
        );
        daemon.start_again(&words(args), None).unwrap();
        daemon.await_frames("b", 10_000);
        stop(&mut sender);
        assert_sound(&stop(&mut receiver));
    }
}

#[test]
fn a_restart_without_allow_direct_gives_fresh_state_and_shuts_direct_clients_out() {
    let mut daemon = switch("--allow-direct --port app:a --port app:b");
    let (mut served, mut direct) = (daemon.open("a", Mode::Served), daemon.open("b", Mode::Direct));
    let epoch = served.epoch();
    restart(&mut daemon, Signal::SIGUSR2, "");
    until("a new slab", || served.sync().is_ok() && served.epoch() != epoch);
    let _ = direct.sync();
    assert!(!direct.is_connected());
    let sent = frame("b", Mac::BROADCAST, 60);
    daemon.open("b", Mode::Served).send(&sent).unwrap();
    assert_eq!(next_frame(&mut served), sent);
}

#[test]
fn a_mistake_in_the_new_command_line_does_not_cost_the_kept_ports() {
    let mut daemon = switch("--port app:a");
    let (mut a, mut b) = (daemon.open("a", Mode::Served), daemon.open("b", Mode::Served));
    let epoch = a.epoch();
    daemon.process.signal(Signal::SIGUSR2).unwrap();
    daemon.process.finish().unwrap();
    for keep in ["--keep=60", "--keep=0"] {
        assert!(daemon.start_again(&[keep, "--port=app:c,path=/dev/null/c"], None).is_err());
    }
    daemon.start_again(&["--keep=0"], None).unwrap();
    b.send(&frame("b", Mac::BROADCAST, 60)).unwrap();
    assert_eq!((next_frame(&mut a).len(), a.epoch()), (60, epoch));
    assert_eq!(daemon.status().unwrap().keeper_pid, None);
}

#[test]
fn a_switch_does_not_start_beside_a_keeper_that_is_stopped() {
    let mut daemon = switch("--port app:a");
    let keeper = nix::unistd::Pid::from_raw(keeper(&daemon) as i32);
    daemon.process.signal(Signal::SIGUSR2).unwrap();
    daemon.process.finish().unwrap();
    nix::sys::signal::kill(keeper, Signal::SIGSTOP).unwrap();
    let started = daemon.start_again(&[], None);
    nix::sys::signal::kill(keeper, Signal::SIGCONT).unwrap();
    assert_says(&started.unwrap_err().to_string(), "if it is stopped");
    daemon.start_again(&[], None).unwrap();
    assert_eq!(daemon.status().unwrap().ports.len(), 1);
}

#[test]
fn a_killed_keeper_is_replaced() {
    let mut daemon = switch("");
    let (a, first) = (daemon.open("a", Mode::Served), keeper(&daemon));
    kill(first);
    until("a new keeper", || daemon.status().unwrap().keeper_pid.is_some_and(|pid| pid != first));
    restart(&mut daemon, Signal::SIGKILL, "");
    assert_eq!(daemon.port(a.name()).link, Link::Up);
}

#[test]
fn a_keeper_that_is_started_beside_a_guest_holds_none_of_the_guests_descriptors() {
    let daemon = switch("--port vhost-user:v");
    let first = keeper(&daemon);
    let before = holdings(first);
    let _guest = crate::front_end::guest(&daemon, "v", 0);
    until("the guest", || daemon.port("v").link == Link::Up);
    kill(first);
    until("a new keeper", || daemon.status().unwrap().keeper_pid.is_some_and(|pid| pid != first));
    assert_eq!(holdings(keeper(&daemon)), before);
}

#[test]
fn a_keeper_whose_socket_is_deleted_is_replaced_so_that_the_next_daemon_finds_one() {
    let mut daemon = switch("--port app:a");
    let (_a, first) = (daemon.open("a", Mode::Served), keeper(&daemon));
    std::fs::remove_file(daemon.dir().join("keeper.ctl")).unwrap();
    restart(&mut daemon, Signal::SIGUSR2, "");
    assert!(!is_running(first) && daemon.port("a").link == Link::Up);
}

#[test]
fn the_keeper_ends_by_itself_if_no_daemon_comes_back() {
    let mut daemon = switch("--keep 0.1");
    let keeper = keeper(&daemon);
    daemon.process.signal(Signal::SIGKILL).unwrap();
    until("the keeper to end", || !is_running(keeper));
}

#[test]
fn a_failed_start_and_the_status_give_the_ports_held_and_a_countdown_that_asking_does_not_prolong()
{
    let mut daemon = switch("--port app:a --port vm:b");
    let keeper = keeper(&daemon);
    daemon.process.signal(Signal::SIGUSR2).unwrap();
    daemon.process.finish().unwrap();
    let mut fail = |args| daemon.start_again(&words(args), None).unwrap_err().to_string();
    let bad_port = fail("--keep 600 --port app:c,path=/dev/null/c");
    // This start fails before it has reached the keeper.
    let bad_file = fail("--config /nonexistent/pvio.toml");
    for said in [bad_port, bad_file, refusal(&mut daemon.command(&["status"]), 1)] {
        let (_, rest) = said.split_once("the keeper holds 2 ports (a, b) for ").expect(&said);
        assert!((400..=600).contains(&words(rest)[0].parse().unwrap()), "{said}");
    }
    assert!(daemon.start_again(&words("--keep 0.5 --port app:c,path=/dev/null/c"), None).is_err());
    until("the keeper to end", || {
        daemon.refuses("status", "no switch is running");
        !is_running(keeper)
    });
    assert!(!refusal(&mut daemon.command(&["status"]), 1).contains("keeper"));
}
