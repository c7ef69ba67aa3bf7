// SPDX-License-Identifier: MIT
//! The memory that a burst took comes back, as the slabs' files show.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use pvio_core::{Build, Chunk, MappedPort, PortId, PortMemory, View};

use crate::front_end::{FrontEnd, connect};
use crate::hosts::Site;
use crate::restart::restart;
use crate::rig::*;

const KIB: u64 = 1024;

/// The daemon's shared memory files of that name.
fn files(daemon: &Daemon, name: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap();
    let is_named =
        |fd: &PathBuf| fd.read_link().is_ok_and(|to| to.to_string_lossy().contains(name));
    all.map(|fd| fd.unwrap().path()).filter(is_named).collect()
}

/// The resident bytes of the slab that has the most.
fn largest_slab(daemon: &Daemon) -> u64 {
    let sizes = files(daemon, "pvio-slab").into_iter().flat_map(fs::metadata);
    sizes.map(|file| file.blocks() * 512).max().unwrap()
}

fn sleeps(daemon: &Daemon) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
    let mut states = threads.flat_map(|it| fs::read_to_string(it.unwrap().path().join("stat")));
    states.any(|stat| stat.contains("(pvio-leader) S "))
}

/// Sends one at a time, so that the sender's own slab stays small.
fn send_burst(from: &mut Port, frames: usize) -> Vec<u8> {
    let sent = frame(from.name(), Mac::BROADCAST, 1500);
    for _ in 0..frames {
        from.send(&sent).unwrap();
        await_event(from, Events::SENT);
    }
    sent
}

fn take_burst(to: &mut Port, sent: &[u8], frames: usize) {
    (0..frames).for_each(|_| assert_eq!(next_frame(to), sent));
    to.rxsync().unwrap();
}

fn pass_burst(from: &mut Port, to: &mut Port, frames: usize) {
    take_burst(to, &send_burst(from, frames), frames);
}

#[test]
fn a_bursts_memory_comes_back_in_each_mode_and_the_next_burst_passes() {
    let mut sites = MODES.map(|mode| {
        let daemon = switch("--allow-direct --spin 0");
        let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, mode));
        let sent = send_burst(&mut a, 2000);
        assert!(largest_slab(&daemon) > 2900 * KIB);
        take_burst(&mut b, &sent, 2000);
        // No chunk waits for this frame, so a leader that sleeps is not told when it comes back.
        send_burst(&mut a, 1);
        until("the leader to sleep", || sleeps(&daemon));
        take_burst(&mut b, &sent, 1);
        (daemon, a, b)
    });
    for (daemon, a, b) in &mut sites {
        // This is less than the chunk that the lane ends in.
        until("the memory to come back", || largest_slab(daemon) <= 32 * KIB);
        pass_burst(a, b, 2000);
    }
}

#[test]
fn a_bursts_memory_comes_back_from_a_guests_port_and_from_an_interfaces() {
    let guests = switch("--port vhost-user:b");
    let mut b = FrontEnd::new(connect(&guests, "b"), 0, 1);
    until("the link", || guests.port("b").link == Link::Up);
    let mut a = guests.open("a", Mode::Served);
    let sent = send_burst(&mut a, 2000);
    assert!(largest_slab(&guests) > 2900 * KIB);
    b.make_room(0, 12, 1);
    (0..2000).for_each(|_| assert_eq!(b.receive(0), sent));

    if let Some(Site { daemon, namespace }) = Site::new("--allow-direct --port tap:tap0") {
        namespace.run("ip link set tap0 up").unwrap();
        until("the link", || daemon.port("tap0").link == Link::Up);
        let mut a = daemon.open("a", Mode::Direct);
        a.txsync().unwrap();
        pause(daemon.process.pid());
        send_burst(&mut a, 2000);
        assert!(largest_slab(&daemon) > 2900 * KIB);
        signal(daemon.process.pid(), Signal::SIGCONT);
        until("the interface's memory to come back", || largest_slab(&daemon) < 200 * KIB);
        assert_eq!(daemon.port("tap0").counters.rx_frames, 2000);
    }
    until("the guest's memory to come back", || largest_slab(&guests) <= 32 * KIB);
}

#[test]
fn memory_comes_back_under_traffic_and_frames_that_wait_stay_whole() {
    let daemon = switch("--allow-direct");
    let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Direct));
    pass_burst(&mut a, &mut b, 2800);
    let waiting = send_burst(&mut a, 200);
    until("the unused chunks to come back", || largest_slab(&daemon) < 600 * KIB);
    take_burst(&mut b, &waiting, 200);

    pass_burst(&mut a, &mut b, 2800);
    until("the memory to come back under traffic", || {
        pass_burst(&mut a, &mut b, 20);
        largest_slab(&daemon) < 300 * KIB
    });
    assert_eq!(daemon.port("b").counters.drops.values().sum::<u64>(), 0);
}

#[test]
fn a_new_daemon_frees_the_chunks_that_a_killed_one_held_and_gives_back_the_rest() {
    let mut daemon = switch("--allow-direct");
    let mut b = daemon.open("b", Mode::Direct);
    let open = |name| -> OwnedFd {
        File::options().read(true).write(true).open(&files(&daemon, name)[0]).unwrap().into()
    };
    let view = View::open(open("pvio-switch").as_fd(), Build::Plain).unwrap();
    let memory = PortMemory { slab: open("pvio-slab"), state: open("pvio-port") };
    // SAFETY: nothing runs the body on this view.
    let port = unsafe { MappedPort::map(&view, PortId::new(1).unwrap(), 1, &memory) }.unwrap();
    let mut a = daemon.open("a", Mode::Direct);
    pass_burst(&mut a, &mut b, 2000);

    // The test takes the daemon's first step for it, with a chunk that no daemon would choose.
    let (chunk, pid) = (Chunk::all().last().unwrap(), daemon.process.pid());
    pause(pid);
    assert!(port.hold_chunk(chunk, false) && !port.hold_chunk(chunk, false));
    restart(&mut daemon, Signal::SIGKILL, "--allow-direct");
    assert!(port.hold_chunk(chunk, false));
    until("the memory to come back", || largest_slab(&daemon) <= 32 * KIB);
}
