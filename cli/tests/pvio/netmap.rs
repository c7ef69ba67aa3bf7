// SPDX-License-Identifier: MIT
//! Programs that use netmap's API, built as a stranger builds them. The cases in C are in
//! `fastio/netmap/tests`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use crate::restart::restart;
use crate::rig::*;

const WIRES: &str =
    "--allow-direct --port app:a,peer=b --port app:b --port app:c,peer=d --port app:d";
const STRICT: &str = "-D_GNU_SOURCE -Wall -Wextra -Wpedantic -Werror";

/// Where the library, its headers and `pvio-netmap.pc` are installed.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("netmap");
    let libpvio = Path::new(PVIO).with_file_name("deps/libpvio.so");
    let mut make = pvio_builder::step::make();
    make.args(words("-C fastio/netmap install LIB=lib VERSION=0")).arg("CFLAGS=-O2 -g -Werror");
    for (name, path) in [("OUT", &prefix), ("PREFIX", &prefix), ("LIBPVIO", &libpvio)] {
        make.arg(format!("{name}={}", path.display()));
    }
    pvio_builder::step::output(make.current_dir(REPOSITORY)).unwrap();
    fs::copy(libpvio, prefix.join("lib/libpvio.so.1")).unwrap();
    prefix
});

static BRIDGE: LazyLock<PathBuf> =
    LazyLock::new(|| build("bridge", "cc -O2 examples/netmap_bridge.c"));

/// Runs a compiler's command with pkg-config's flags after it, and returns the program's path.
fn build(name: &str, command: &str) -> PathBuf {
    let line = format!("{command} {STRICT} $(pkg-config --cflags --libs pvio-netmap) -o \"$0\"");
    let (mut shell, path) = (Command::new("sh"), PREFIX.join(name));
    shell.args(["-c", &line]).arg(&path).env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
    pvio_builder::step::output(shell.current_dir(REPOSITORY)).unwrap();
    path
}

/// A command for a netmap program on that switch.
pub fn program(path: &Path, daemon: &Daemon, mode: Mode) -> Command {
    let mut command = Command::new(path);
    command.env("LD_LIBRARY_PATH", PREFIX.join("lib")).env("PVIO_DIR", daemon.dir());
    command.env("PVIO_NETMAP_MODE", mode.to_string());
    command
}

fn run_cases(cases: &Path, mode: Mode) -> Daemon {
    let daemon = switch(WIRES);
    let names = Process::run(&mut program(cases, &daemon, mode)).unwrap();
    assert!(names.lines().count() > 25, "{names}");
    for name in names.lines() {
        let result = Process::run(program(cases, &daemon, mode).arg(name));
        assert!(result.is_ok(), "{name}, {mode}: {result:?}");
        let is_free = |port: &PortStatus| port.link != Link::Up;
        until("the ports to close", || daemon.status().unwrap().ports.iter().all(is_free));
    }
    daemon
}

#[test]
fn each_case_passes_as_plain_c_on_served_ports() {
    let daemon = run_cases(&build("plain", "cc fastio/netmap/tests/*.c"), Mode::Served);
    // One case sends four frames with a bad slot.
    assert_eq!(daemon.port("a").counters.drops["bad_offset"], 4);
}

#[test]
fn each_case_passes_as_hardened_cpp_on_direct_ports() {
    let command =
        "c++ -O2 -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64 -x c++ fastio/netmap/tests/*.c";
    run_cases(&build("hardened", command), Mode::Direct);
}

#[test]
fn each_header_compiles_by_itself_as_strict_c() {
    for header in ["net/netmap.h", "net/netmap_user.h", "libnetmap.h"] {
        let mut cc = Command::new("cc");
        cc.args(words(
            "-std=c99 -Wall -Wextra -Wpedantic -Werror -DNETMAP_WITH_LIBS -fsyntax-only -x c",
        ));
        Process::run(cc.args(["-I.", header]).current_dir(PREFIX.join("include/pvio-netmap")))
            .unwrap();
    }
}

fn start_bridge(bridge: &Path, daemon: &Daemon, mode: Mode) -> Process {
    Process::start(program(bridge, daemon, mode).args(["netmap:b", "netmap:c"])).unwrap()
}

fn assert_bridged(daemon: &Daemon, mode: Mode) {
    let [mut a, mut d] = ["a", "d"].map(|name| daemon.open(name, Mode::Served));
    let is_ready = |port: PortStatus| port.link == Link::Up && port.mode == Some(mode);
    until("the bridge's ports", || ["b", "c"].into_iter().all(|name| is_ready(daemon.port(name))));
    for len in [60, 1500, 9000] {
        let frame = frame("a", Mac::of_name("d"), len);
        a.send(&frame).unwrap();
        assert_eq!(next_frame(&mut d), frame);
        d.send(&frame).unwrap();
        assert_eq!(next_frame(&mut a), frame);
    }
}

#[test]
fn the_example_sleeps_when_idle_outlives_the_daemon_and_ends_with_its_port() {
    for mode in MODES {
        let mut daemon = switch(WIRES);
        let mut bridge = start_bridge(&BRIDGE, &daemon, mode);
        assert_bridged(&daemon, mode);
        await_stillness(bridge.pid(), || std::thread::sleep(Duration::from_millis(200)));
        // The first keeps the rings, and after the second they start afresh.
        for signal in [Signal::SIGKILL, Signal::SIGTERM] {
            restart(&mut daemon, signal, WIRES);
            assert_bridged(&daemon, mode);
        }
        daemon.run("port del c");
        assert_eq!(bridge.wait().unwrap().code(), Some(1));
        assert_says(&bridge.errors(), "port c was deleted");
    }
}

#[test]
fn a_rate_limit_holds_the_example_back_and_it_loses_nothing() {
    let daemon = switch(WIRES);
    daemon.run("port set c rate=50k");
    let _bridge = start_bridge(&BRIDGE, &daemon, Mode::Served);
    assert_bridged(&daemon, Mode::Served);
    let mut receiver = daemon.start("gen rx --json --name d --count 20000");
    until("the receiver", || daemon.port("d").link == Link::Up);
    daemon.run("gen tx --name a --count 20000");
    let report: serde_json::Value = receiver.report().unwrap();
    assert_sound(&report);
    assert_eq!([&report["frames"], &report["lost"]], [20000, 0]);
}

#[test]
fn calls_are_redirected_in_a_library_and_from_a_library_that_knows_nothing_of_pvio() {
    let ours = build("libours.so", "cc -shared -fPIC examples/netmap_bridge.c");
    let (theirs, only_ours) = (PREFIX.join("libtheirs.so"), PREFIX.join("bridge-in-ours"));
    let mut cc = Command::new("cc");
    cc.args(words("-shared -fPIC -Ifastio/netmap/include examples/netmap_bridge.c -o"))
        .arg(&theirs);
    Process::run(cc.current_dir(REPOSITORY)).unwrap();
    let mut cc = Command::new("cc");
    Process::run(cc.arg(ours).arg("-o").arg(&only_ours).env("LD_LIBRARY_PATH", PREFIX.join("lib")))
        .unwrap();
    for bridge in [only_ours, build("bridge-in-theirs", &format!("cc '{}'", theirs.display()))] {
        let daemon = switch(WIRES);
        let _bridge = start_bridge(&bridge, &daemon, Mode::Served);
        assert_bridged(&daemon, Mode::Served);
    }
}

#[test]
fn port_show_gives_the_name_that_a_netmap_program_opens() {
    let daemon = switch("--port app:web --port app:web-1");
    let names = ["web", "web-1"].map(|port| {
        let shown = daemon.run(&format!("port show {port}"));
        assert_says(&shown, "pkg-config --cflags --libs pvio-netmap");
        shown.split([' ', ',']).find(|word| word.starts_with("netmap:")).unwrap().to_owned()
    });
    let _bridge = Process::start(program(&BRIDGE, &daemon, Mode::Served).args(names)).unwrap();
    until("both ports", || ["web", "web-1"].iter().all(|name| daemon.port(name).link == Link::Up));
}
