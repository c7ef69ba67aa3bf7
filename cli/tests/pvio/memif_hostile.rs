// SPDX-License-Identifier: MIT
//! A `memif` peer that breaks the protocol loses its own port, is told why, and harms no other.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::socket::{setsockopt, sockopt};

use crate::front_end::{await_note, memory_file};
use crate::memif_peer::*;
use crate::restart::restart;
use crate::rig::*;

const SIZE: u64 = 1 << 20;

/// Fails unless the peer and the status of port `m` both get that reason.
fn assert_told(daemon: &Daemon, control: &Control, reason: &str) {
    assert_says(&control.reason(), reason);
    await_note(daemon, "m", reason);
    await_link(daemon, "m", Link::Down);
}

/// Sends a good INIT and a good region, whose first ring has its cookie.
fn begin(control: &Control) -> File {
    let memory = memory_file(SIZE);
    memory.write_all_at(&0x3e3_1f20u32.to_le_bytes(), 0).unwrap();
    control.ask(&init(VERSION, 0, 0, ""), &[], ACK);
    control.ask(&add_region(0, SIZE), &[memory.as_fd()], ACK);
    memory
}

fn with_region(control: &Control, index: u16, size: u64, file: impl AsFd) {
    begin(control);
    control.tell(&add_region(index, size), &[file.as_fd()]);
}

fn with_ring(control: &Control, ring: &[u8]) {
    begin(control);
    control.ask(ring, &[eventfd().as_fd()], ACK);
    control.tell(&words_of(&[CONNECT]), &[]);
}

#[test]
fn each_bad_handshake_is_refused_with_its_reason_and_leaves_nothing_open() {
    type Case = (&'static str, fn(&Control));
    let cases: [Case; 23] = [
        ("memif 2.0", |it| it.tell(&init(0x100, 0, 0, ""), &[])),
        ("IP mode, but a switch needs Ethernet", |it| it.tell(&init(VERSION, 0, 1, ""), &[])),
        ("punt", |it| it.tell(&init(VERSION, 0, 2, ""), &[])),
        ("CONNECT came out of turn", |it| it.tell(&words_of(&[CONNECT]), &[])),
        ("unknown type 99", |it| it.tell(&words_of(&[99]), &[eventfd().as_fd(); 20])),
        ("has 127 bytes", |it| (&it.0).write_all(&[3; 127]).unwrap()),
        ("has 129 bytes", |it| (&it.0).write_all(&[3; 129]).unwrap()),
        ("without its file descriptor", |it| {
            begin(it);
            it.tell(&add_region(1, SIZE), &[]);
        }),
        ("region 2 is out of order", |it| with_region(it, 2, SIZE, memory_file(SIZE))),
        ("beyond its file's end", |it| with_region(it, 1, u64::MAX, memory_file(SIZE))),
        ("must be a memfd", |it| with_region(it, 1, SIZE, File::open("/dev/zero").unwrap())),
        ("limit of 64 regions", |it| {
            let memory = begin(it);
            (1..64).for_each(|index| it.ask(&add_region(index, SIZE), &[memory.as_fd()], ACK));
            it.tell(&add_region(64, SIZE), &[memory.as_fd()]);
        }),
        ("limit of 64 each way", |it| {
            begin(it);
            (0..64).for_each(|n| it.ask(&add_ring(true, n, 0, 0, 4), &[eventfd().as_fd()], ACK));
            it.tell(&add_ring(true, 64, 0, 0, 4), &[eventfd().as_fd()]);
        }),
        ("not an eventfd", |it| {
            begin(it);
            it.tell(&add_ring(true, 0, 0, 0, 4), &[nix::unistd::pipe().unwrap().1.as_fd()]);
        }),
        ("private headers", |it| {
            begin(it);
            it.tell(&[add_ring(true, 0, 0, 0, 4), vec![8]].concat(), &[eventfd().as_fd()]);
        }),
        ("not within its region", |it| with_ring(it, &add_ring(true, 0, 1, 0, 4))),
        ("over 16384 slots", |it| with_ring(it, &add_ring(true, 0, 0, 0, 15))),
        ("not within its region", |it| with_ring(it, &add_ring(true, 0, 0, SIZE - 376, 4))),
        ("cookie", |it| with_ring(it, &add_ring(false, 0, 0, 4096, 4))),
        ("misaligned", |it| with_ring(it, &add_ring(true, 0, 0, 1, 4))),
        ("no rings", |it| {
            begin(it);
            it.tell(&words_of(&[CONNECT]), &[]);
        }),
        ("ACK came out of turn", |it| {
            with_ring(it, &add_ring(true, 0, 0, 0, 4));
            assert_eq!(it.hear().0, CONNECTED);
            it.tell(&words_of(&[ACK]), &[]);
        }),
        ("did not finish memif's handshake", |_| {}),
    ];
    let daemon = switch("--port memif:m");
    let mut a = daemon.open("a", Mode::Served);
    let before = holdings(daemon.process.pid());
    for (reason, misbehave) in cases {
        let control = Control::dial(&daemon, "m");
        assert_eq!(control.hear().0, HELLO);
        misbehave(&control);
        assert_told(&daemon, &control, reason);
    }
    until("its descriptors to be closed", || holdings(daemon.process.pid()) <= before);
    assert_crosses(&mut Peer::client(&daemon, "m", 1), &mut a, 60);
}

#[test]
fn each_abuse_of_a_ring_ends_that_connection_while_other_traffic_flows() {
    fn send_from(peer: &mut Peer, region: u16, len: u32, offset: u32) {
        peer.describe(&peer.tx[0], 0, [0, region], len, offset);
        peer.publish(0, 1);
    }
    fn offer(peer: &mut Peer, region: u16, offset: u32) {
        peer.describe(&peer.rx[0], 0, [0, region], BUFFER, offset);
        peer.word(&peer.rx[0], HEAD).store(1, SeqCst);
    }
    const END: u32 = 2 * RING_SPACE as u32;
    type Case = (&'static str, fn(&mut Peer));
    let cases: [Case; 9] = [
        ("points outside", |it| send_from(it, 1, 60, 0)),
        ("a ring ahead", |it| it.publish(0, SLOTS + 1)),
        ("points outside", |it| send_from(it, 0, 60, END - 59)),
        ("went back", |it| it.publish(0, u16::MAX)),
        ("points outside", |it| send_from(it, 0, u32::MAX, 4096)),
        ("a ring ahead", |it| it.word(&it.rx[0], HEAD).store(SLOTS + 1, SeqCst)),
        ("points outside", |it| offer(it, 0, END - 59)),
        ("has shrunk", |it| it.memory.set_len(0).unwrap()),
        ("points outside", |it| offer(it, u16::MAX, 0)),
    ];
    let daemon = switch("--port memif:m");
    let mut receiver = daemon.receiver("b", "");
    let mut sender = daemon.start("gen tx --json --name a --rate 2k --dst ff:ff:ff:ff:ff:ff");
    for (reason, misbehave) in cases {
        let mut peer = Peer::client_with(Control::dial(&daemon, "m"), &init(VERSION, 0, 0, ""), 1);
        misbehave(&mut peer);
        assert_told(&daemon, &peer.control, reason);
        daemon.await_frames("b", 10);
    }
    stop(&mut sender);
    assert_sound(&stop(&mut receiver));
    assert_eq!(daemon.port("m").counters.drops["bad_offset"], 3);
}

#[test]
fn a_bad_server_is_told_why_and_is_not_sent_descriptors_that_it_leaves_unread() {
    let daemon = switch("");
    let listener = listen_at(&daemon.dir().join("m.sock"));
    daemon.run("port add memif:m,listen=off");
    let control = Control::accept(&listener);
    control.tell(&hello([0x300; 2], 0, 7), &[]);
    assert_told(&daemon, &control, "memif 2.0");

    let (mut peer, _) = Peer::server(&listener, &hello([VERSION; 2], 0, 7));
    until("buffers", || peer.room(0) == SLOTS);
    peer.describe(&peer.tx[0], 0, [0, 0], 60, u32::MAX - 30);
    peer.publish(0, 1);
    assert_told(&daemon, &peer.control, "points outside");

    let control = Control::accept(&listener);
    control.tell(&hello([VERSION; 2], 0, 7), &[]);
    (0..5).for_each(|_| control.tell(&words_of(&[ACK]), &[]));
    await_note(&daemon, "m", "ACK came out of turn");
    // It would have connected again several times by now.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(listener.accept().is_err());
    drop(control);
    Control::accept(&listener);
}

#[test]
fn a_full_eventfd_and_a_flood_of_interrupts_hold_up_nobody() {
    let daemon = switch("");
    let (mut peer, mut a) = (attach(&daemon, false, ""), daemon.open("a", Mode::Served));
    nix::unistd::write(&peer.rx[0].interrupt, &(u64::MAX - 1).to_ne_bytes()).unwrap();
    assert_crosses(&mut peer, &mut a, 60);
    until("the flood to be noticed", || {
        (0..20_000).for_each(|_| peer.interrupt(0));
        daemon.port("m").note.is_some_and(|note| note.contains("polls it instead"))
    });
    until("a mask", || peer.word(&peer.tx[0], FLAGS).load(SeqCst) == 1);
    assert_crosses(&mut peer, &mut a, 60);
}

#[test]
fn a_queue_that_is_never_read_holds_up_the_others_only_for_a_while() {
    let daemon = switch("--port memif:m");
    let mut peer = Peer::client_with(Control::dial(&daemon, "m"), &init(VERSION, 0, 0, ""), 2);
    peer.offer(0, SLOTS, BUFFER);
    let (mut a, mut received) = (daemon.open("a", Mode::Served), 0);
    (0..400).for_each(|n| a.send(&frame(&format!("flow{n}"), Mac::BROADCAST, 60)).unwrap());
    await_event(&mut a, Events::SENT);
    until("each frame to be delivered or counted", || {
        received += std::iter::from_fn(|| peer.try_receive(0)).count() as u64;
        daemon.port("m").counters.drops.get("refused") == Some(&(400 - received))
    });
    assert!(received > 100);
}

#[test]
fn a_descriptor_that_never_closes_holds_up_neither_the_switch_nor_its_keeper() {
    let daemon = switch("");
    let peer = attach(&daemon, false, "");
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stuck = TcpStream::connect(server.local_addr().unwrap()).unwrap();
    stuck.set_nonblocking(true).unwrap();
    while stuck.write(&[0; 65536]).is_ok() {}
    setsockopt(&stuck, sockopt::Linger, &nix::libc::linger { l_onoff: 1, l_linger: 3600 }).unwrap();
    pause(daemon.process.pid());
    for fds in [&[][..], &[], &[stuck.as_fd()]] {
        pvio_control::send_with_fds(peer.control.0.as_fd(), &[], fds).unwrap();
    }
    drop(stuck);
    signal(daemon.process.pid(), Signal::SIGCONT);
    await_link(&daemon, "m", Link::Down);
    // Longer than the port's thread holds a connection that has ended.
    std::thread::sleep(std::time::Duration::from_millis(500));
    daemon.run("port del m");
    daemon.run("port add memif:n");
    let mut a = daemon.open("a", Mode::Served);
    assert_crosses(&mut Peer::client(&daemon, "n", 1), &mut a, 60);
    assert_eq!(daemon.status().unwrap().keepers_lost, 0);
}

#[test]
fn a_region_that_shrinks_between_two_daemons_is_refused_by_the_second() {
    let mut daemon = switch("");
    let peer = attach(&daemon, false, "");
    pause(daemon.process.pid());
    peer.memory.set_len(4096).unwrap();
    restart(&mut daemon, Signal::SIGKILL, "");
    assert_told(&daemon, &peer.control, "beyond its file's end");
}
