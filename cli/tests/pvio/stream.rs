// SPDX-License-Identifier: MIT
//! `stream` ports, with a client of our own. `make test-vm` has QEMU.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};

use crate::front_end::{await_note, numbered};
use crate::hosts::{given, send};
use crate::rig::*;

const ARGS: &str = "--allow-direct --port stream:s --port app:a";

fn prefixed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

fn from_client(len: usize) -> Vec<u8> {
    frame("s", Mac::of_name("a"), len)
}

fn await_up(daemon: &Daemon, client: UnixStream) -> UnixStream {
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.set_write_timeout(Some(PATIENCE)).unwrap();
    until("the link", || daemon.port("s").link == Link::Up);
    client
}

fn connect(daemon: &Daemon) -> UnixStream {
    await_up(daemon, UnixStream::connect(daemon.dir().join("s.sock")).unwrap())
}

fn read_frame(client: &mut UnixStream) -> Vec<u8> {
    let mut prefix = [0; 4];
    client.read_exact(&mut prefix).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
    client.read_exact(&mut frame).unwrap();
    frame
}

fn assert_crosses(client: &mut UnixStream, a: &mut Port, len: usize) {
    client.write_all(&prefixed(&from_client(len))).unwrap();
    assert_eq!(next_frame(a), from_client(len));
    send(a, &frame("a", Mac::of_name("s"), len));
    assert_eq!(read_frame(client), frame("a", Mac::of_name("s"), len));
}

/// Deleting a port waits for the keeper, which by then has each connection too.
fn restart(daemon: &mut Daemon, signal: Signal, args: &str) {
    daemon.run("port add app:passing");
    daemon.run("port del passing");
    crate::restart::restart(daemon, signal, args);
}

fn assert_closed(client: &mut UnixStream) {
    let read = client.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{read:?}");
}

#[test]
fn frames_of_every_size_cross_however_the_stream_is_cut() {
    for mode in MODES {
        let daemon = switch(ARGS);
        let (mut client, mut a) = (connect(&daemon), daemon.open("a", mode));
        let lens = [14, 60, 61, 1514, 4092, 4093, 9000, 32764, 32765, 65536];
        lens.iter().for_each(|&len| assert_crosses(&mut client, &mut a, len));

        // Single bytes fill the client's socket long before a frame is whole.
        let frames = lens[..7].iter().chain(&[60; 200]).map(|&len| from_client(len));
        let bytes: Vec<u8> = frames.clone().flat_map(|frame| prefixed(&frame)).collect();
        for part in [1, 3, 63, 64, 1000, bytes.len()] {
            bytes.chunks(part).for_each(|part| client.write_all(part).unwrap());
            frames.clone().for_each(|frame| assert_eq!(next_frame(&mut a), frame));
        }
        assert_eq!(daemon.port("s").counters.drops.values().sum::<u64>(), 0);
    }
}

#[test]
fn a_client_that_does_not_read_costs_no_cpu_and_then_gets_whole_frames_in_order() {
    let daemon = switch(ARGS);
    let (mut client, mut a) = (connect(&daemon), daemon.open("a", Mode::Served));
    let nth = |n: usize| frame("a", Mac::BROADCAST, [60, 1514, 60_000, 20_000][n % 4] + n);
    (0..120).for_each(|n| send(&mut a, &nth(n)));
    assert!(daemon.port("s").counters.rx_queued > 0);
    await_stillness(daemon.process.pid(), || std::thread::sleep(PATIENCE / 1000));
    (0..120).for_each(|n| assert_eq!(read_frame(&mut client), nth(n)));
    await_stillness(daemon.process.pid(), || std::thread::sleep(PATIENCE / 1000));
    assert_eq!(daemon.port("s").counters.rx_frames, 120);
}

#[test]
fn a_frame_of_an_impossible_size_is_counted_and_a_broken_stream_loses_only_its_own_port() {
    let daemon = switch(ARGS);
    let (mut client, mut a) = (connect(&daemon), daemon.open("a", Mode::Served));
    [0, 13, 69632].iter().for_each(|&len| client.write_all(&prefixed(&vec![2; len])).unwrap());
    assert_crosses(&mut client, &mut a, 60);
    assert_eq!(daemon.port("s").counters.drops["bad_length"], 3);

    client.write_all(&[&prefixed(&from_client(70)), &b"GET / HTTP/1.1\r\n"[..]].concat()).unwrap();
    assert_eq!(next_frame(&mut a), from_client(70));
    await_note(&daemon, "s", "announced a frame of 1195725856 bytes");
    assert_closed(&mut client);

    // From Linux 6.16 on, the kernel refuses the descriptor for us.
    let mut client = connect(&daemon);
    if pvio_control::send_with_fds(client.as_fd(), &[0], &[client.as_fd()]).is_ok() {
        await_note(&daemon, "s", "it sent a file descriptor");
        client = connect(&daemon);
    }
    assert_crosses(&mut client, &mut a, 60);
    client.write_all(&prefixed(&from_client(60))[..30]).unwrap();
    drop(client);
    until("the cut frame to be counted", || daemon.port("s").counters.drops["bad_length"] == 4);
}

#[test]
fn a_second_client_is_turned_away_and_a_successor_waits_for_the_last_frames() {
    let daemon = switch(ARGS);
    let (mut client, mut a) = (connect(&daemon), daemon.open("a", Mode::Served));
    assert_closed(&mut connect(&daemon));
    assert_crosses(&mut client, &mut a, 60);

    let burst = (0..2000).map(|n| numbered("s", Mac::BROADCAST, n));
    pause(daemon.process.pid());
    client.write_all(&Vec::from_iter(burst.clone().flat_map(|it| prefixed(&it)))).unwrap();
    drop(client);
    let mut next = UnixStream::connect(daemon.dir().join("s.sock")).unwrap();
    next.write_all(&prefixed(&from_client(99))).unwrap();
    signal(daemon.process.pid(), Signal::SIGCONT);
    burst.chain([from_client(99)]).for_each(|frame| assert_eq!(next_frame(&mut a), frame));
}

#[test]
fn the_connection_stays_in_step_each_time_the_daemon_is_killed_under_a_flood() {
    let mut daemon = switch(&format!("{ARGS} --port stream:t"));
    let (mut from, mut to) =
        (connect(&daemon), UnixStream::connect(daemon.dir().join("t.sock")).unwrap());
    to.set_read_timeout(Some(PATIENCE)).unwrap();
    until("the link", || daemon.port("t").link == Link::Up);
    let nth = |n: u32| {
        [frame("s", Mac::BROADCAST, 56 + n as usize % 1400), n.to_le_bytes().into()].concat()
    };
    let flood =
        std::thread::spawn(move || (0..).all(|n| from.write_all(&prefixed(&nth(n))).is_ok()));
    let mut last = None;
    for signal in [Signal::SIGKILL, Signal::SIGUSR2].repeat(4) {
        // More than the socket holds, so some of them come from this daemon.
        for _ in 0..5000 {
            let frame = read_frame(&mut to);
            let number = u32::from_le_bytes(*frame.last_chunk().unwrap());
            assert!(last.replace(number) < Some(number) && frame == nth(number));
        }
        restart(&mut daemon, signal, &format!("{ARGS} --port stream:t"));
    }
    drop(daemon);
    flood.join().unwrap();
}

#[test]
fn a_restart_in_the_middle_of_a_frame_disconnects_and_never_misreads() {
    let mut daemon = switch(ARGS);
    let (mut client, mut a) = (connect(&daemon), daemon.open("a", Mode::Served));
    let mut send_part = |part: &[u8]| {
        client.write_all(part).unwrap();
        until("the part to be read", || {
            let mut unread = 0;
            // SAFETY: this request writes an int.
            unsafe {
                nix::libc::ioctl(
                    std::os::fd::AsRawFd::as_raw_fd(&client),
                    nix::libc::TIOCOUTQ,
                    &raw mut unread,
                )
            };
            unread == 0
        });
    };
    let bytes = prefixed(&from_client(60));
    bytes.chunks(40).for_each(&mut send_part);
    assert_eq!(next_frame(&mut a), from_client(60));
    restart(&mut daemon, Signal::SIGKILL, ARGS);
    send_part(&bytes[..40]);
    restart(&mut daemon, Signal::SIGKILL, ARGS);
    await_note(&daemon, "s", "in the middle of its frame");
    assert_closed(&mut client);
    assert_crosses(&mut connect(&daemon), &mut a, 60);
}

#[test]
fn with_listen_off_the_switch_connects_whenever_somebody_listens() {
    let args = "--port stream:s,listen=off --port app:a";
    let mut daemon = switch(args);
    let mut a = daemon.open("a", Mode::Served);
    assert_says(&daemon.port("s").note.unwrap(), "nothing listens at");
    assert_says(&daemon.run("port show s"), "server=on");
    let listener = UnixListener::bind(daemon.dir().join("s.sock")).unwrap();
    for _ in 0..2 {
        let mut client = await_up(&daemon, listener.accept().unwrap().0);
        assert_crosses(&mut client, &mut a, 60);
        restart(&mut daemon, Signal::SIGKILL, args);
        assert_crosses(&mut client, &mut a, 61);
    }
    daemon.run("port del s");
    assert!(daemon.dir().join("s.sock").exists());
}

#[test]
fn rules_and_dumps_apply() {
    let daemon = switch("--port stream:s,vlan=10,rate=100 --port app:a,trunk=10");
    let (mut client, mut a) = (connect(&daemon), daemon.open("a", Mode::Served));
    let file = daemon.dir().join("dump");
    let mut dump = daemon.start(&format!("dump s --count 1 -w {}", file.display()));
    until("a frame in the dump", || {
        client.write_all(&prefixed(&from_client(60))).unwrap();
        assert_eq!(next_frame(&mut a)[12..16], [0x81, 0, 0, 10]);
        dump.check_alive().is_err()
    });
    dump.finish().unwrap();
    client.write_all(&prefixed(&from_client(60)).repeat(1000)).unwrap();
    until("each frame to pass or be counted", || {
        let counters = daemon.port("s").counters;
        let over = counters.drops["over_rate"];
        counters.tx_frames > 1000 && over > 0 && given(&daemon, "a") + over == counters.tx_frames
    });
}
