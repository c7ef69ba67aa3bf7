// SPDX-License-Identifier: MIT
//! The daemon goes on answering while its keeper, its file or the kernel keeps it waiting.

use std::fs;
use std::os::fd::AsRawFd;

use nix::libc;

use crate::config::{File, app, entry};
use crate::healing::assert_switches;
use crate::own_host::*;
use crate::restart::{keeper, restart};
use crate::rig::*;

#[test]
fn a_keeper_that_is_stopped_holds_nobody_up_and_is_replaced() {
    on_own_host(|| {
        let mut daemon = switch("--port tap:stays");
        daemon.run("port add tap:goes");
        let (first, index) = (keeper(&daemon), interface("stays")["ifindex"].take());
        // A daemon that waited for its keeper would have counted it as lost before it answered.
        until("an attach while the keeper is stopped", || {
            let (stopped, lost) = (keeper(&daemon), daemon.status().unwrap().keepers_lost);
            pause(stopped);
            let _port = daemon.open(&format!("a{lost}"), Mode::Served);
            let was_meanwhile = daemon.status().unwrap().keepers_lost == lost;
            daemon.run("port del goes");
            assert!(interface("goes").is_null() && !is_running(stopped));
            daemon.run("port add tap:goes");
            was_meanwhile
        });
        let lost = daemon.status().unwrap().keepers_lost;
        assert!(lost > 0 && keeper(&daemon) != first);
        assert_says(&daemon.run("status"), &format!("died or stopped answering: {lost}"));
        assert_says(&daemon.run("metrics"), &format!("pvio_keepers_lost_total {lost}\n"));
        restart(&mut daemon, Signal::SIGKILL, "--port tap:stays");
        assert_eq!(interface("stays")["ifindex"], index);
    });
}

#[test]
fn a_reload_whose_file_does_not_open_holds_up_neither_status_nor_attach_nor_sigterm() {
    let file = File::new(app("a", ""));
    let mut daemon = switch(&file.option());
    let held = fs::File::open(file.path()).unwrap();
    // SAFETY: the requests below take numbers.
    let fcntl = |request, value: i32| unsafe { libc::fcntl(held.as_raw_fd(), request, value) };
    // Whoever opens a file with a write lease waits until its holder lets go.
    until("a lease", || fcntl(libc::F_SETLEASE, libc::F_WRLCK) == 0);
    // Otherwise that would send this process SIGIO.
    assert_eq!(fcntl(libc::F_SETOWN, 0), 0);
    let mut reload = daemon.start("reload");
    let is_waited_for = || fcntl(libc::F_GETLEASE, 0) == libc::F_RDLCK;
    until("the daemon to open its file", is_waited_for);

    assert_says(&daemon.run("status"), "no program has opened it");
    assert_switches(&daemon, ["a", "b"]);
    reload.check_alive().unwrap();
    daemon.process.signal(Signal::SIGTERM).unwrap();
    daemon.process.finish().unwrap();
    assert_eq!(
        (reload.wait().unwrap().code(), daemon.dir().read_dir().unwrap().count()),
        (Some(1), 0)
    );
}

#[test]
fn programs_attach_while_a_reload_deletes_400_taps() {
    on_own_host(|| {
        let taps: String = (0..400).map(|n| entry("tap", &format!("tap{n}"), "")).collect();
        let file = File::new("version = 1");
        let daemon = switch(&file.option());
        let left =
            || fs::read_to_string("/proc/thread-self/net/dev").unwrap().matches("tap").count();
        // On a busy machine the interfaces may all go before this thread runs again.
        until("an attach between the first deletion and the last", || {
            file.write(&taps);
            daemon.run("reload");
            assert_eq!(left(), 400);
            file.write("version = 1");
            let mut reload = daemon.start("reload");
            until("the first to go", || left() < 400);
            assert_switches(&daemon, ["a", "b"]);
            let was_meanwhile = left() > 0;
            reload.finish().unwrap();
            assert_eq!(left(), 0);
            was_meanwhile
        });
    });
}
