// SPDX-License-Identifier: MIT
//! Clients that try to use up the daemon's descriptors or threads, and suffer alone.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{setsockopt, sockopt};

use crate::front_end::connect;
use crate::healing::assert_switches;
use crate::ivshmem::Ivshmem;
use crate::own_host::{on_own_host, run};
use crate::restart::keeper;
use crate::rig::*;

fn switch_with_descriptors(limit: u32, args: &str) -> Daemon {
    let mut command = Command::new("prlimit");
    command.arg(format!("--nofile={limit}")).arg(PVIO);
    Daemon::start_with(Path::new(PVIO), command, &words(args)).unwrap()
}

/// Waits for one of those events, or for the other side to close.
fn await_socket(stream: &UnixStream, events: PollFlags) {
    let patience = PollTimeout::try_from(PATIENCE).unwrap();
    until("the switch", || poll(&mut [PollFd::new(stream.as_fd(), events)], patience) == Ok(1));
}

/// Asks for an `app` or `vm` port on its own socket, and gives it up with the reply unread.
pub fn attach_and_read_nothing(daemon: &Daemon, kind: &str, name: &str) -> UnixStream {
    let mut stream = connect(daemon, name);
    if kind == "app" {
        stream.write_all(b"{\"version\":1,\"op\":\"attach\"}\n").unwrap();
    }
    await_socket(&stream, PollFlags::POLLIN);
    stream.shutdown(Shutdown::Write).unwrap();
    await_socket(&stream, PollFlags::empty());
    stream
}

/// Connections to the control socket that say nothing, oldest first.
pub fn idle_connections(daemon: &Daemon, count: usize) -> Vec<UnixStream> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    (0..count).map(|_| UnixStream::connect(daemon.dir().join("switch.ctl")).unwrap()).collect()
}

#[test]
fn a_tenant_that_attaches_190_times_and_reads_no_reply_suffers_alone() {
    for kind in ["app", "vm"] {
        let daemon = switch_with_descriptors(512, &format!("--port {kind}:tenant --port vm:vm"));
        let first_keeper = keeper(&daemon);
        let attaches = || match kind {
            "app" => {
                daemon.options().open(daemon.dir().join("tenant.sock").to_str().unwrap()).is_ok()
            }
            _ => Ivshmem::connect(&daemon, "tenant").is_some(),
        };
        let unread =
            Vec::from_iter((0..190).map(|_| attach_and_read_nothing(&daemon, kind, "tenant")));
        assert_switches(&daemon, ["a", "b"]);
        assert!(Ivshmem::connect(&daemon, "vm").is_some());
        assert_eq!((keeper(&daemon), daemon.status().unwrap().keepers_lost), (first_keeper, 0));
        assert!(!attaches(), "{kind}");
        drop(unread);
        until("the tenant to be let in again", attaches);
    }
}

#[test]
fn of_more_idle_control_connections_than_descriptors_the_oldest_are_closed() {
    let daemon = switch_with_descriptors(1024, "");
    let mut attached = daemon.open("early", Mode::Served);
    let mut idle = idle_connections(&daemon, 1100);
    daemon.run("port add app:a");
    assert_switches(&daemon, ["a", "b"]);
    assert_eq!(next_frame(&mut attached).len(), 60);

    let mut said = String::new();
    idle[0].set_read_timeout(Some(PATIENCE)).unwrap();
    idle[0].read_to_string(&mut said).unwrap();
    assert_says(&said, "this was the oldest");
    let reply = exchange(&mut idle[1099], br#"{"version":1,"op":"status"}"#);
    assert_eq!(reply["ok"]["keepers_lost"], 0);
}

/// Sends a TCP socket whose last close waits until `server` is closed.
fn send_lingering_socket(over: &UnixStream, server: &TcpListener) {
    let mut socket = TcpStream::connect(server.local_addr().unwrap()).unwrap();
    setsockopt(&socket, sockopt::SndBuf, &4096).unwrap();
    socket.set_nonblocking(true).unwrap();
    while socket.write(&[0; 65536]).is_ok() {}
    // Since Linux 6.16, the kernel refuses it on a socket that takes no descriptors.
    if pvio_control::send_with_fds(over.as_fd(), &[b'\n'; 12], &[socket.as_fd()]).is_ok() {
        let linger = nix::libc::linger { l_onoff: 1, l_linger: 2 * PATIENCE.as_secs() as i32 };
        setsockopt(&socket, sockopt::Linger, &linger).unwrap();
    }
}

#[test]
fn descriptors_that_never_close_cost_the_daemon_only_a_few_threads_and_descriptors() {
    on_own_host(|| {
        run("ip link set lo up");
        for kind in ["app", "vm", "vhost-user"] {
            let daemon = switch("");
            let pid = daemon.process.pid();
            let threads = || std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().count();
            let usage = || [threads(), holdings(pid).0];
            daemon.run(&format!("port add {kind}:tenant"));
            let before = usage();
            let is_within =
                |more| usage().iter().zip(before).all(|(&now, then)| now <= then + more);
            let server = TcpListener::bind("127.0.0.1:0").unwrap();
            setsockopt(&server, sockopt::RcvBuf, &4096).unwrap();

            // While the daemon is stopped, so that its copy of each socket is the last.
            pause(pid);
            (0..100).for_each(|_| send_lingering_socket(&connect(&daemon, "tenant"), &server));
            signal(pid, Signal::SIGCONT);
            // The daemon takes events in turn, so these give it time for all that it will accept.
            (0..200).for_each(|_| assert!(daemon.status().is_ok() && is_within(20), "{kind}"));
            assert_switches(&daemon, ["a", "b"]);
            daemon.run("port del tenant");
            daemon.run(&format!("port add {kind}:tenant"));
            assert!(is_within(20), "{kind}: from {before:?} to {:?}", usage());
            drop(server);
            until("all to be given back", || is_within(0));
        }
    });
}
