// SPDX-License-Identifier: MIT

use crate::rig::*;

#[test]
fn with_a_slow_receiver_the_counters_add_up_to_what_was_sent() {
    let daemon = switch("--allow-direct --port app:b");
    for (round, mode) in (1..).zip(MODES) {
        let mut b = daemon.open("b", mode);
        assert_eq!(
            daemon.json(&format!("gen tx --name a --mode {mode} --size 1500 --count 10000"))["frames"],
            10_000
        );
        (0..100).for_each(|_| drop(next_frame(&mut b)));
        drop(b);
        until("the port to go down", || daemon.port("b").link == Link::Down);
        let counters = daemon.port("b").counters;
        assert_eq!((counters.rx_frames, counters.rx_queued), (100 * round, 0));
        assert_eq!(counters.drops["rx_full"] + counters.drops["unread"], 9900 * round);
        assert!(
            counters.drops["rx_full"] > 5000 * round && counters.drops["unread"] > 1000 * round
        );
    }
}

#[test]
fn a_receiver_that_is_stopped_during_a_broadcast_flood_costs_the_others_nothing() {
    for mode in MODES {
        let daemon = switch("--allow-direct");
        let mut stopped = daemon.receiver("stopped", &format!("--mode {mode}"));
        let (mut a, mut b) = (daemon.open("a", mode), daemon.open("b", mode));
        let (mut source, mut checker) = (
            pvio_traffic::Source::new(Mac::of_name("a"), Mac::BROADCAST, 1500),
            pvio_traffic::Checker::default(),
        );
        for round in 0..100 {
            if round == 10 {
                stopped.signal(Signal::SIGSTOP).unwrap();
            }
            assert_eq!(source.fill(a.tx(), 500), 500);
            await_event(&mut a, Events::SENT);
            while checker.tally.checked < source.made() {
                await_event(&mut b, Events::READ);
                checker.check(b.rx(), u32::MAX);
            }
        }
        assert_eq!(daemon.port("b").counters.drops.values().sum::<u64>(), 0);
        assert!(daemon.port("stopped").counters.drops["rx_full"] > 30_000);
        stopped.signal(Signal::SIGCONT).unwrap();
        until("the backlog to be read", || daemon.port("stopped").counters.rx_queued == 0);
        assert_sound(&stop(&mut stopped));
    }
}

#[test]
fn a_killed_clients_name_is_free_at_once_and_its_memory_comes_back() {
    let daemon = switch("--allow-direct");
    let mut receiver = daemon.receiver("b", "--mode direct");
    let mut honest = daemon.start("gen tx --json --name honest --mode direct --rate 20k");
    daemon.await_frames("b", 1);
    let keeper = daemon.status().unwrap().keeper_pid.unwrap();
    let everybody = || [daemon.process.pid(), keeper, honest.pid()].map(holdings);
    // The lowest is when no status request is open.
    let before = (0..20).map(|_| everybody()).min().unwrap();
    for round in 0..20 {
        let mut victim =
            daemon.start(&format!("gen tx --name victim --size 1500 --mode {}", MODES[round % 2]));
        until("the victim to send", || {
            daemon
                .status()
                .unwrap()
                .ports
                .iter()
                .any(|port| port.name == "victim" && port.counters.tx_frames > 0)
        });
        victim.signal(Signal::SIGKILL).unwrap();
        victim.wait().unwrap();
        daemon.open("victim", Mode::Served);
    }
    until("descriptors and slabs to be given back", || {
        everybody().iter().zip(before).all(|(now, before)| now.0 <= before.0 && now.1 == before.1)
    });
    daemon.await_frames("b", 100);
    stop(&mut honest);
    assert_sound(&stop(&mut receiver));
}

#[test]
fn a_stopped_direct_sender_keeps_its_id_from_others_until_it_has_gone() {
    let daemon = switch("--allow-direct");
    let mut receiver = daemon.receiver("b", "");
    let mut stopped = daemon.start("gen tx --name a --mode direct");
    daemon.await_frames("b", 1);
    stopped.signal(Signal::SIGSTOP).unwrap();
    let id = daemon.json("port del a")["id"].clone();
    assert_ne!(daemon.json("port add app:a")["id"], id);
    let mut sender = daemon.start("gen tx --json --name a --rate 100k");
    daemon.await_frames("b", 100_000);

    stopped.signal(Signal::SIGCONT).unwrap();
    assert_eq!(stopped.wait().unwrap().code(), Some(1));
    assert_says(&stopped.errors(), "port a was deleted");
    until("the ID to be free", || {
        daemon.json("port add app:next")["id"] == id || daemon.run("port del next").is_empty()
    });
    stop(&mut sender);
    assert_sound(&stop(&mut receiver));
}

#[test]
fn direct_ports_go_on_while_the_daemon_is_stopped() {
    let mut daemon = switch("--allow-direct");
    let (mut a, mut b) = (daemon.open("a", Mode::Direct), daemon.open("b", Mode::Direct));
    a.txsync().unwrap();
    // The sender will ask for this one, and get no answer.
    let mut late = daemon.open("late", Mode::Direct);
    daemon.process.signal(Signal::SIGSTOP).unwrap();
    nix::sys::wait::waitpid(
        nix::unistd::Pid::from_raw(daemon.process.pid() as i32),
        Some(nix::sys::wait::WaitPidFlag::WUNTRACED),
    )
    .unwrap();
    let sent = frame("a", Mac::BROADCAST, 60);
    for _ in 0..1000 {
        a.send(&sent).unwrap();
        assert_eq!(next_frame(&mut b), sent);
    }
    daemon.process.signal(Signal::SIGCONT).unwrap();
    assert_eq!(daemon.port("a").counters.drops["no_receiver"], 1000);
    until("the late port to be reached", || {
        a.send(&sent).unwrap();
        late.recv().unwrap().is_some()
    });
}
