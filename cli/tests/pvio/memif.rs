// SPDX-License-Identifier: MIT
//! `memif` ports with a peer that keeps the protocol.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};

use crate::front_end::{await_note, numbered};
use crate::memif_peer::*;
use crate::restart::restart;
use crate::rig::*;

const ROLES: [bool; 2] = [false, true];

#[test]
fn frames_of_every_size_cross_in_both_roles_and_are_counted() {
    for (we_serve, mode) in ROLES.into_iter().zip(MODES) {
        let daemon = switch("--allow-direct");
        let (mut peer, mut a) = (attach(&daemon, we_serve, ""), daemon.open("a", mode));
        // They go round the rings several times.
        let sizes = [14, 60, 81, 1514, 2048, 2049, 9000, 65536].repeat(10);
        sizes.iter().for_each(|&len| assert_crosses(&mut peer, &mut a, len));
        let (status, bytes) = (daemon.port("m"), sizes.iter().sum::<usize>() as u64);
        assert_eq!((status.pid, status.queues), (Some(std::process::id()), 1));
        until("the counters", || {
            let counters = daemon.port("m").counters;
            [counters.tx_frames, counters.rx_frames, counters.tx_bytes, counters.rx_bytes]
                == [80, 80, bytes, bytes]
        });
        assert!(daemon.port("m").counters.drops.values().all(|&count| count == 0));
    }
}

#[test]
fn chains_of_up_to_64_buffers_cross_and_longer_ones_are_counted() {
    let daemon = switch("--port memif:m");
    let mut peer = Peer::client_with(Control::dial(&daemon, "m"), &init(VERSION, 7, 0, ""), 1);
    let mut a = daemon.open("a", Mode::Served);
    let [fits, too_long, last] = [640, 641, 60].map(|len| frame("m", Mac::BROADCAST, len));
    [&fits, &too_long, &last].iter().for_each(|frame| peer.send_cut(0, frame, 10));
    assert_eq!([next_frame(&mut a), next_frame(&mut a)], [fits, last]);
    await_drops(&daemon, "m", "bad_chain", 1);

    peer.offer(0, SLOTS, 10);
    let [too_long, fits] = [641, 640].map(|len| frame("a", Mac::BROADCAST, len));
    [&too_long, &fits].iter().for_each(|frame| a.send(frame).unwrap());
    await_event(&mut a, Events::SENT);
    assert_eq!(peer.receive(), fits);
    await_drops(&daemon, "m", "too_long", 1);
}

#[test]
fn a_chain_that_is_published_in_parts_waits_and_leaves_no_flag_for_dpdk_to_trip_on() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    let (first, chained) = (frame("m", Mac::BROADCAST, 60), frame("m", Mac::BROADCAST, 300));
    peer.send(&first);
    assert_eq!(peer.write(0, &chained, 100), 3);
    peer.publish(0, 2);
    assert_eq!(next_frame(&mut a), first);
    await_stillness(daemon.process.pid(), || std::thread::sleep(Duration::from_millis(20)));
    peer.publish(0, 1);
    assert_eq!(next_frame(&mut a), chained);
    until("the slots to come back", || peer.room(0) == SLOTS);
    assert_eq!([1, 2].map(|slot| peer.descriptor(&peer.tx[0], slot)[0]), [0, 0]);
}

#[test]
fn dpdks_overrun_of_a_ring_with_chains_costs_frames_and_not_the_port() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    peer.write(0, &frame("m", Mac::BROADCAST, 3000), 2048);
    peer.publish(0, SLOTS + 1);
    until("the ring to be emptied", || peer.room(0) == SLOTS);
    assert!(daemon.port("m").counters.drops["bad_index"] > 0);
    assert_crosses(&mut peer, &mut a, 60);
}

#[test]
fn each_queue_sends_and_each_flow_stays_on_one_queue() {
    let cpus = Vec::from_iter(pvio_rig::allowed_cpus().unwrap().iter().map(usize::to_string));
    let daemon = switch(&format!("--port memif:m --cpu {}", cpus[..cpus.len().min(2)].join(",")));
    let (mut peer, mut a) = (Peer::client(&daemon, "m", 64), daemon.open("a", Mode::Served));
    assert_eq!(daemon.port("m").queues, 64);
    for queue in 0..64 {
        let frame = numbered("m", Mac::BROADCAST, queue as u32);
        peer.send_cut(queue, &frame, 2048);
        assert_eq!(next_frame(&mut a), frame);
    }
    for n in 0..120 {
        a.send(&frame(&format!("flow{}", n % 40), Mac::of_name("m"), 60)).unwrap();
    }
    await_event(&mut a, Events::SENT);
    let (mut queue_of, mut count) = (BTreeMap::new(), 0);
    until("all the frames", || {
        for queue in 0..64 {
            while let Some(frame) = peer.try_receive(queue) {
                assert_eq!(*queue_of.entry(frame).or_insert(queue), queue);
                count += 1;
            }
        }
        count == 120
    });
    assert!(std::collections::BTreeSet::from_iter(queue_of.values()).len() > 16);
}

#[test]
fn a_receiver_is_interrupted_unless_it_polls() {
    for we_serve in ROLES {
        let daemon = switch("");
        let (mut peer, mut a) = (attach(&daemon, we_serve, ""), daemon.open("a", Mode::Served));
        let is_interrupted = |peer: &Peer| {
            let fd = std::os::fd::AsFd::as_fd(&peer.rx[0].interrupt);
            poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], 0u8) == Ok(1)
        };
        peer.word(&peer.rx[0], FLAGS).store(1, SeqCst);
        (0..2).for_each(|_| assert_crosses(&mut peer, &mut a, 60));
        until("the frames to be counted", || daemon.port("m").counters.rx_frames == 2);
        assert!(!is_interrupted(&peer));
        peer.word(&peer.rx[0], FLAGS).store(0, SeqCst);
        assert_crosses(&mut peer, &mut a, 60);
        until("an interrupt", || is_interrupted(&peer));
    }
}

#[test]
fn the_switch_sleeps_with_no_timer_for_a_peer_that_interrupts_and_polls_one_that_does_not() {
    for interrupts in [true, false] {
        let daemon = switch("--keep 0");
        let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
        peer.interrupts = interrupts;
        for _ in 0..5 {
            until("the leader to sleep", || peer.word(&peer.tx[0], FLAGS).load(SeqCst) == 0);
            std::thread::sleep(Duration::from_millis(10));
            assert_crosses(&mut peer, &mut a, 60);
        }
        if interrupts {
            await_stillness(daemon.process.pid(), || {
                std::thread::sleep(Duration::from_millis(300))
            });
        }
    }
}

#[test]
fn frames_wait_in_order_for_a_full_ring_and_those_left_at_the_end_are_counted() {
    for we_serve in ROLES {
        let daemon = switch("");
        let (mut peer, mut a) = (attach(&daemon, we_serve, ""), daemon.open("a", Mode::Served));
        // With this the switch has no timer for the peer's own frames.
        assert_crosses(&mut peer, &mut a, 60);
        peer.interrupt(0);
        let frames = Vec::from_iter((0..800).map(|n| numbered("a", Mac::of_name("m"), n)));
        for frame in &frames {
            a.send(frame).unwrap();
            await_event(&mut a, Events::SENT);
        }
        // The leader sleeps between its looks at the full ring.
        await_stillness(daemon.process.pid(), || std::thread::sleep(Duration::from_millis(20)));
        frames[..500].iter().for_each(|frame| assert_eq!(&peer.receive(), frame));
        until("the ring to fill", || daemon.port("m").counters.rx_frames == 501 + SLOTS as u64);
        drop(peer);
        await_drops(&daemon, "m", "unread", 300 - u64::from(SLOTS));
    }
}

#[test]
fn frames_that_a_program_sends_just_before_it_leaves_arrive() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    peer.interrupts = false;
    let last = frame("m", Mac::BROADCAST, 60);
    peer.send(&last);
    drop(peer);
    assert_eq!(next_frame(&mut a), last);
    await_link(&daemon, "m", Link::Down);
    assert_crosses(&mut Peer::client(&daemon, "m", 1), &mut a, 60);
}

#[test]
fn a_tenants_rules_hold_and_a_dump_shows_its_frames() {
    let daemon = switch("--port app:a,trunk=10 --port app:other,vlan=20");
    let rules = format!("vlan=10,allow={}", Mac::of_name("m"));
    let mut peer = attach(&daemon, false, &rules);
    let [mut a, _other] = ["a", "other"].map(|name| daemon.open(name, Mode::Served));
    let mut dump = daemon.options().monitor(Some("m")).unwrap();
    let tagged = |frame: &[u8]| [&frame[..12], &[0x81, 0, 0, 10], &frame[12..]].concat();
    let (out, back) = (frame("m", Mac::BROADCAST, 3000), frame("a", Mac::of_name("m"), 3000));
    peer.send(&out);
    assert_eq!(next_frame(&mut a), tagged(&out));
    assert!(next_frame(&mut dump).ends_with(&out[12..]));
    a.send(&tagged(&back)).unwrap();
    await_event(&mut a, Events::SENT);
    assert_eq!(peer.receive(), back);
    assert!(next_frame(&mut dump).ends_with(&back[12..]));

    peer.send(&frame("forged", Mac::BROADCAST, 60));
    await_drops(&daemon, "m", "not_allowed", 1);
    daemon.run("port set m rate=100");
    (0..2000).for_each(|_| peer.send(&frame("m", Mac::of_name("a"), 60)));
    until("each frame to be delivered or counted", || {
        let (ours, theirs) = (daemon.port("m").counters, daemon.port("a").counters);
        let dropped: u64 = ours.drops.values().sum();
        ours.tx_frames == 2002 && theirs.rx_frames + theirs.rx_queued + dropped == 2002
    });
    assert!(daemon.port("m").counters.drops["over_rate"] > 0);
    assert_eq!(daemon.port("other").counters.rx_bytes, 0);
}

#[test]
fn a_frame_with_offloads_comes_as_finished_segments() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    let ip = [8, 0, 0x45, 0, 0x0b, 0xd4, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2];
    let udp = [0, 1, 0, 2, 0x0b, 0xc0, 0, 0];
    let large = [&frame("a", Mac::BROADCAST, 14)[..12], &ip, &udp, &[7; 3000]].concat();
    let flags = pvio_core::abi::SLOT_CSUM | pvio_core::abi::SLOT_GSO_UDP;
    let (csum_start, csum_offset, gso_size) = (34, 6, 1000);
    let slot = pvio_core::Slot { flags, csum_start, csum_offset, gso_size, ..Default::default() };
    a.tx().push_frame(&large, slot).unwrap();
    await_event(&mut a, Events::SENT);
    for segment in [(); 3].map(|()| peer.receive()) {
        assert!(segment[42..] == [7; 1000] && segment[40..42] != [0, 0]);
    }
}

#[test]
fn a_client_needs_the_ports_id_and_secret_which_is_never_shown() {
    let daemon = switch("");
    let file = daemon.dir().join("secret");
    let add = format!("port add memif:m,id=5,secret-file={}", file.display());
    for bad in ["", "two\nlines", "twenty-four bytes of text"] {
        std::fs::write(&file, bad).unwrap();
        daemon.refuses(&add, "write one line of 1 to 23 bytes");
    }
    std::fs::write(&file, "\u{feff}sesame\r\n").unwrap();
    let mut shown = daemon.run(&add);
    for (id, secret, reason) in
        [(4, "sesame", "has id=5"), (5, "", "secret is"), (5, "sesame2", "secret is")]
    {
        let control = Control::dial(&daemon, "m");
        control.hear();
        control.tell(&init(VERSION, id, 0, secret), &[]);
        assert_says(&control.reason(), reason);
        await_note(&daemon, "m", reason);
        shown += &daemon.run("port show m");
    }
    let _peer = Peer::client_with(Control::dial(&daemon, "m"), &init(VERSION, 5, 0, "sesame"), 1);
    assert_eq!(daemon.port("m").note, None);
    shown += &[daemon.run("status --json"), daemon.process.errors()].concat();
    shown += &std::fs::read_to_string(daemon.dir().join("added.json")).unwrap();
    assert!(shown.contains("secret=TEXT") && !shown.contains("sesame"), "{shown}");
}

#[test]
fn a_port_that_connects_keeps_trying_and_stays_within_the_servers_limits() {
    let daemon = switch("");
    let (file, path) = (daemon.dir().join("secret"), daemon.dir().join("vpp"));
    std::fs::write(&file, "sesame\n").unwrap();
    let port = format!("listen=off,path={},id=9", path.display());
    daemon.run(&format!("port add memif:m,{port},queues=4,secret-file={}", file.display()));
    daemon.refuses(&format!("port add memif:twin,{port}"), "give each its own id");
    let listening = &mut daemon.command(&["port", "add", "memif:n,queues=2"]);
    assert_says(&refusal(listening, 2), "client chooses the queues");
    assert_says(&daemon.port("m").note.unwrap(), "nothing listens at");

    let (listener, mut a) = (listen_at(&path), daemon.open("a", Mode::Served));
    let refusal = [&words_of(&[DISCONNECT, 0, 0])[..], b"ID not found\x1b[2J"].concat();
    Control::accept(&listener).tell(&refusal, &[]);
    await_note(&daemon, "m", r#"saying "ID not found\u{1b}[2J""#);
    for (last_ring, queues) in [(255, 4), (0, 1)] {
        let (mut peer, sent) = Peer::server(&listener, &hello([0x100, 0x300], last_ring, 3));
        assert!(sent.starts_with(&init(VERSION, 9, 0, "sesame\0")[2..]));
        assert_eq!((peer.tx.len(), peer.rx.len(), peer.tx[0].size), (queues, queues, 8));
        assert!(peer.memory.set_len(0).is_err());
        until("the queues", || usize::from(daemon.port("m").queues) == queues);
        let frame = frame("m", Mac::BROADCAST, 5000);
        peer.send_cut(queues - 1, &frame, 2048);
        assert_eq!(next_frame(&mut a), frame);
    }
}

#[test]
fn a_second_client_is_turned_away_and_the_first_is_told_of_a_deletion() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    assert_says(&Control::dial(&daemon, "m").reason(), "another program has this port");
    daemon.run(&format!("port set m path={}/moved.sock mode=660", daemon.dir().display()));
    assert_says(&Control::dial(&daemon, "moved").reason(), "another program has this port");
    assert_crosses(&mut peer, &mut a, 60);
    daemon.run("port del m");
    assert_says(&peer.control.reason(), "the port was deleted");
    let maps = || std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    let inode = std::os::unix::fs::MetadataExt::ino(&peer.memory.metadata().unwrap());
    until("its memory to be unmapped", || !maps().contains(&format!(" {inode} ")));
}

#[test]
fn a_restart_keeps_both_roles_connected_and_the_frames_on_their_rings() {
    for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
        let mut daemon = switch("");
        // It has the lower ID, and so is back before its receiver.
        daemon.run("port add memif:first");
        let mut client = Peer::client(&daemon, "first", 64);
        let mut server = attach(&daemon, true, "");
        for round in 0..3 {
            // A program is told of its port only once the keeper has all that came before.
            drop(daemon.open("a", Mode::Served));
            daemon.process.signal(signal).unwrap();
            daemon.process.wait().unwrap();
            let frames = Vec::from_iter((0..99).map(|n| numbered("x", Mac::BROADCAST, round + n)));
            frames.iter().for_each(|frame| client.send_cut(63, frame, 2048));
            daemon.start_again(&[], None).unwrap();
            frames.iter().for_each(|frame| assert_eq!(&server.receive(), frame));
            let back = frame("m", Mac::BROADCAST, 5000);
            server.send(&back);
            until("a frame back", || {
                (0..64).any(|it| client.try_receive(it) == Some(back.clone()))
            });
            until("the slots to come back", || server.room(0) == SLOTS);
        }
        assert_eq!(daemon.port("first").counters.tx_frames, 3 * 99);
    }
}

#[test]
fn a_burst_that_a_killed_switch_was_sending_is_not_sent_again() {
    let mut daemon = switch("--port app:a");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    let frames = [0, 1, 2].map(|n| numbered("m", Mac::BROADCAST, n));
    frames[..2].iter().for_each(|frame| peer.send(frame));
    assert_eq!([next_frame(&mut a), next_frame(&mut a)], frames[..2]);
    until("the slots to come back", || peer.room(0) == SLOTS);
    pause(daemon.process.pid());
    // The ring is then as if the switch had sent the second frame, and not yet moved its index.
    peer.word(&peer.tx[0], TAIL).store(1, SeqCst);
    peer.send(&frames[2]);
    restart(&mut daemon, Signal::SIGKILL, "--port app:a");
    assert_eq!(next_frame(&mut a), frames[2]);
    until("the log", || daemon.process.errors().contains("up to 1 frames were lost"));
}

#[test]
fn what_attaches_is_printed_for_each_role_and_a_path_that_cannot_be_is_refused() {
    let daemon = switch("");
    let (dir, mac) = (daemon.dir().display(), Mac::of_name("m"));
    let added = daemon.run(&format!("port add memif:m,id=3,path={dir}/it's$x"));
    let vdev = added.lines().find(|line| line.contains("--vdev")).unwrap();
    assert_eq!(
        shlex::split(vdev).unwrap()[1],
        format!("net_memif0,role=client,id=3,socket={dir}/it's$x,socket-abstract=no,mac={mac}")
    );
    assert_says(&added, &format!("create interface memif id 3 socket-id 1 hw-addr {mac} slave"));
    daemon.run("port add memif:n,listen=off,queues=2");
    let shown = daemon.json("port show n");
    assert_says(shown["dpdk_vdev"].as_str().unwrap(), "role=server,id=0");
    assert_eq!(shown["vpp"][0], format!("create memif socket id 1 filename {dir}/n.sock"));
    assert_says(shown["vpp"][1].as_str().unwrap(), "master rx-queues 2 tx-queues 2");
    for name in ["a b", "a=b", "a\x1bb", &"x".repeat(100)] {
        let port = format!("memif:odd,path={dir}/{name}");
        assert_says(
            &refusal(&mut daemon.command(&["port", "add", &port]), 1),
            "another with path=",
        );
    }
}
