// SPDX-License-Identifier: MIT
//! What the vhost-user and virtio specifications ask of a back end, beyond moving frames.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;

use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::front_end::*;
use crate::rig::*;

fn drops(daemon: &Daemon, name: &str, why: &str) -> u64 {
    daemon.port(name).counters.drops[why]
}

fn with_header(frame: &[u8]) -> Vec<u8> {
    [&[0; 12], frame].concat()
}

#[test]
fn every_feature_is_offered_with_those_that_it_requires() {
    // virtio 1.2, 5.1.3.1: features, and those of which they need one.
    let requirements: [(&[u32], &[u32]); 5] = [
        (&[7, 8, 10, 54, 55], &[1]),
        (&[9], &[7, 8]),
        (&[11, 12, 14, 56], &[0]),
        (&[13, 61], &[11, 12]),
        (&[2, 18, 19, 21, 22, 23, 53, 60], &[17]),
    ];
    let daemon = switch("--port vhost-user:a --port vhost-user:b,offload=off");
    for name in ["a", "b"] {
        let offered = guest(&daemon, name, 0).ask(GET_FEATURES, &[], &[]);
        let has_any = |bits: &[u32]| bits.iter().any(|bit| offered & 1 << bit != 0);
        for (features, needed) in requirements {
            assert!(!has_any(features) || has_any(needed), "{name}: {features:?}");
        }
    }
}

#[test]
fn a_frame_beyond_the_guests_mtu_is_counted_as_too_long() {
    let daemon = switch("--port vhost-user:b");
    let mut app = daemon.open("app", Mode::Served);
    let tagged = |len: usize| {
        let frame = frame("app", ALL, len - 4);
        [&frame[..12], &[0x81, 0, 0, 0], &frame[12..]].concat()
    };
    let mut b = guest(&daemon, "b", MTU | MERGEABLE);
    assert!(b.agrees(NET_SET_MTU, &[1500], &[]));
    assert!([67, 65536].iter().all(|&mtu| !b.agrees(NET_SET_MTU, &[mtu], &[])));
    let plain = |len| frame("app", ALL, len);
    for frame in [plain(8000), plain(1515), tagged(1519), plain(1514), tagged(1518)] {
        app.send(&frame).unwrap();
    }
    assert_eq!([b.receive(0), b.receive(0)], [plain(1514), tagged(1518)]);
    until("the counters", || daemon.port("b").counters.rx_frames == 2);
    assert_eq!(drops(&daemon, "b", "too_long"), 3);

    // The MTU binds only a driver that has agreed to it.
    assert!(b.agrees(SET_FEATURES, &[b.features & !MTU], &[]));
    app.send(&plain(8000)).unwrap();
    assert_eq!(b.receive(0), plain(8000));
}

#[test]
fn a_disabled_ring_receives_nothing_and_what_it_sends_is_discarded_and_counted() {
    let daemon = switch("--spin 0 --port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    for (round, layout) in (1..).zip(LAYOUTS) {
        let mut a = guest(&daemon, "a", layout);
        let enable = |a: &FrontEnd, on: u64| {
            assert!((0..2).all(|ring| a.agrees(SET_VRING_ENABLE, &[ring | on << 32], &[])));
        };
        match layout {
            PACKED => assert!(a.agrees(RESET_OWNER, &[], &[])),
            _ => enable(&a, 0),
        }
        (0..100).for_each(|number| a.send(0, &numbered("a", ALL, number), 40, false));
        assert_eq!(drops(&daemon, "a", "no_receiver"), 100 * round);
        app.send(&numbered("app", ALL, 1)).unwrap();
        until("the drop", || drops(&daemon, "a", "link_down") == round);

        enable(&a, 1);
        a.send(0, &numbered("a", ALL, 100), 2048, false);
        assert_eq!(next_frame(&mut app), numbered("a", ALL, 100));
        app.send(&numbered("app", ALL, 2)).unwrap();
        assert_eq!(a.receive(0), numbered("app", ALL, 2));
        until("it to be counted", || daemon.port("a").counters.rx_frames == round);
    }
}

#[test]
fn a_disabled_ring_starts_at_a_kick_and_keeps_its_frames_until_then() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, mut app) = (guest(&daemon, "a", 0), daemon.open("app", Mode::Served));
    for (number, kicked) in [(1, true), (2, false)] {
        a.ask(GET_VRING_BASE, &[1], &[]);
        assert!(a.agrees(SET_VRING_ENABLE, &[1], &[]));
        a.post(0, &with_header(&numbered("a", ALL, number)), 2048, false);
        a.set_up_ring(1);
        // The leader has been to the port once a frame has reached it.
        app.send(&frame("app", ALL, 60)).unwrap();
        a.receive(0);
        if kicked {
            a.rings[1].kick.write(1).unwrap();
            a.await_used(1);
        }
    }
    assert!(a.agrees(SET_VRING_ENABLE, &[1 | 1 << 32], &[]));
    assert_eq!(next_frame(&mut app), numbered("a", ALL, 2));
}

#[test]
fn an_offence_is_signalled_and_counted_and_the_frames_before_it_cross() {
    let mut daemon = switch("--port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    let (mut a, error) = (guest(&daemon, "a", 0), EventFd::from_flags(EfdFlags::EFD_NONBLOCK));
    let error = error.unwrap();
    assert!(a.agrees(SET_VRING_ERR, &[1], &[error.as_fd()]));
    assert!(a.agrees(SET_LOG_FD, &[], &[error.as_fd()]));
    // The ring is stopped meanwhile, so that they make one burst.
    a.ask(GET_VRING_BASE, &[1], &[]);
    (0..3).for_each(|it| a.post(0, &with_header(&numbered("a", ALL, it)), 2048, false));
    a.offer(1, &[(MEMORY, 72, 0)]);
    a.set_up_ring(1);
    await_note(&daemon, "a", "outside guest memory");
    (0..3).for_each(|number| assert_eq!(next_frame(&mut app), numbered("a", ALL, number)));
    let counters = daemon.port("a").counters;
    assert_eq!((counters.tx_frames, counters.drops["bad_chain"], error.read()), (4, 1, Ok(1)));
    drop(a);

    let mut a = FrontEnd::new(connect(&daemon, "a"), 0, 1);
    (0..5).for_each(|number| app.send(&numbered("app", ALL, number)).unwrap());
    until("them to wait", || daemon.port("a").counters.rx_queued == 5);
    daemon.process.signal(Signal::SIGSTOP).unwrap();
    a.make_room(0, 3, 1);
    a.offer(0, &[(MEMORY, 2048, WRITE)]);
    daemon.process.signal(Signal::SIGCONT).unwrap();
    (0..3).for_each(|number| assert_eq!(a.await_used(0)[12..], numbered("app", ALL, number)));
    until("the rest to be counted", || {
        let counters = daemon.port("a").counters;
        (counters.rx_frames, counters.rx_queued, counters.drops["link_down"]) == (3, 0, 2)
    });
}

#[test]
fn the_status_says_why_the_switch_cannot_connect() {
    let daemon = switch("--port vhost-user:a,listen=off");
    let path = daemon.port("a").socket.unwrap();
    assert_says(&daemon.port("a").note.unwrap(), "nothing listens at");
    std::os::unix::fs::symlink(&path, &path).unwrap();
    await_note(&daemon, "a", "it is a link");
    std::fs::remove_file(&path).unwrap();
    let listener = UnixListener::bind(&path).unwrap();
    drop(FrontEnd::new(listener.accept().unwrap().0, 0, 1));
    drop(listener);
    until("the error to go", || {
        daemon.port("a").note.is_some_and(|it| it.contains("nothing listens"))
    });
    assert_eq!(daemon.process.errors().matches("cannot connect").count(), 1);
}

#[test]
fn port_add_prints_how_old_and_new_qemus_reconnect() {
    let daemon = switch("");
    let added = daemon.json("port add vhost-user:a");
    assert!(added["qemu"][1].as_str().unwrap().ends_with(",reconnect=1"), "{added}");
    assert!(added["qemu_9_2"][1].as_str().unwrap().ends_with(",reconnect-ms=1000"), "{added}");
    let text = daemon.run("port add vhost-user:b");
    let (old, new) = text.split_once("QEMU 9.2 and later").unwrap();
    assert_says(old, ",reconnect=1");
    assert_says(new, ",reconnect-ms=1000");
}
