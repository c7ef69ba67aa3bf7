// SPDX-License-Identifier: MIT

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

pub use nix::sys::signal::Signal;
pub use pvio::{Events, Mode, Port};
pub use pvio_control::{Link, Mac, PortStatus};
pub use pvio_rig::{Daemon, Namespace, PATIENCE, Process};
use serde_json::Value;

pub const PVIO: &str = env!("CARGO_BIN_EXE_pvio");
pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
pub const NOBODY: u32 = 65534;
pub const MODES: [Mode; 2] = [Mode::Served, Mode::Direct];

/// Whether this is root. If not, the test is skipped aloud; in CI it fails.
pub fn has_root() -> bool {
    let root = nix::unistd::geteuid().is_root();
    if !root {
        assert!(std::env::var_os("CI").is_none(), "this test needs root");
        // Straight to the terminal, past the test runner's capture.
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED, it needs root: {}",
            std::thread::current().name().unwrap()
        );
    }
    root
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn switch(args: &str) -> Daemon {
    Daemon::start(Path::new(PVIO), &words(args), None).unwrap()
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    pvio_rig::await_some(what, || Ok(holds().then_some(()))).unwrap();
}

/// The command ends with that status and one line, which is returned.
pub fn refusal(command: &mut Command, status: i32) -> String {
    let mut process = Process::start(command).unwrap();
    let ended = process.wait().unwrap();
    let said = process.errors();
    assert_eq!(
        (ended.code(), said.lines().count(), process.output()),
        (Some(status), 1, String::new()),
        "{said}"
    );
    said
}

pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub trait Use {
    fn start(&self, line: &str) -> Process;
    fn run(&self, line: &str) -> String;
    fn json(&self, line: &str) -> Value;
    fn refuses(&self, line: &str, part: &str);
    fn port(&self, name: &str) -> PortStatus;
    fn open(&self, name: &str, mode: Mode) -> Port;
    /// A `pvio gen rx` whose address the switch knows.
    fn receiver(&self, name: &str, args: &str) -> Process;
    /// Waits until the port has received that many frames more.
    fn await_frames(&self, name: &str, more: u64);
}

impl Use for Daemon {
    fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(&words(line))).unwrap()
    }

    fn run(&self, line: &str) -> String {
        self.start(line).finish().unwrap()
    }

    fn json(&self, line: &str) -> Value {
        self.start(&format!("{line} --json")).report().unwrap()
    }

    fn refuses(&self, line: &str, part: &str) {
        assert_says(&refusal(&mut self.command(&words(line)), 1), part);
    }

    fn port(&self, name: &str) -> PortStatus {
        self.status().unwrap().ports.into_iter().find(|port| port.name == name).expect(name)
    }

    fn open(&self, name: &str, mode: Mode) -> Port {
        self.options().mode(mode).open(name).unwrap()
    }

    fn receiver(&self, name: &str, args: &str) -> Process {
        let process = Use::start(self, &format!("gen rx --json --name {name} {args}"));
        self.await_address(name).unwrap();
        process
    }

    fn await_frames(&self, name: &str, more: u64) {
        let received = || {
            self.status()
                .unwrap()
                .ports
                .iter()
                .find(|port| port.name == name)
                .map_or(0, |port| port.counters.rx_frames)
        };
        let enough = received() + more;
        until(&format!("frames on port {name}"), || received() >= enough);
    }
}

/// Stops a `pvio gen`, and returns its report.
pub fn stop(process: &mut Process) -> Value {
    process.signal(Signal::SIGTERM).unwrap();
    process.report().unwrap()
}

pub fn assert_sound(report: &Value) {
    assert!(
        report["frames"].as_u64() > Some(0) && report["corrupt"] == 0 && report["reordered"] == 0,
        "{report}"
    );
}

pub fn frame(from: &str, to: Mac, len: usize) -> Vec<u8> {
    let mut frame = [&to.0[..], &Mac::of_name(from).0, &[0x88, 0xb6]].concat();
    frame.extend((14..len).map(|at| (at * 7 + len) as u8));
    frame
}

/// Waits on through signals. An event that only the timeout brings to light is a lost wake-up.
pub fn await_event(port: &mut Port, event: Events) {
    let start = Instant::now();
    while start.elapsed() < PATIENCE && port.wait(event, Some(PATIENCE)).unwrap() != event {}
    assert!(
        start.elapsed() < PATIENCE,
        "{} port {} was not woken for {event:?} in {:?}: {} slots to read, {} not sent",
        port.mode(),
        port.name().to_owned(),
        start.elapsed(),
        port.rx().space(),
        port.tx().pending()
    );
}

pub fn next_frame(port: &mut Port) -> Vec<u8> {
    await_event(port, Events::READ);
    port.recv().unwrap().unwrap().data.to_vec()
}

/// Sends one line of the protocol, and reads the answer.
pub fn exchange(stream: &mut UnixStream, line: &[u8]) -> Value {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&[line, b"\n"].concat()).unwrap();
    serde_json::from_str(&BufReader::new(stream).lines().next().unwrap().unwrap()).unwrap()
}

/// How many descriptors a process has, and how many slabs it has mapped.
pub fn holdings(pid: u32) -> (usize, usize) {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    (
        std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
        maps.matches("pvio-slab").count(),
    )
}

/// A process that has ended may stay as a zombie where nothing reaps orphans.
/// Waits until no thread of the process runs at all during a `pause`.
pub fn await_stillness(pid: u32, mut pause: impl FnMut()) {
    let runs = || -> Vec<String> {
        let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
        threads.flat_map(|task| std::fs::read_to_string(task?.path().join("schedstat"))).collect()
    };
    until("a pause in which no thread runs", || {
        let before = runs();
        pause();
        !before.is_empty() && before == runs()
    });
}

pub fn is_running(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: u32, signal: Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal).unwrap();
}

/// Returns once the process has stopped.
pub fn pause(pid: u32) {
    signal(pid, Signal::SIGSTOP);
    let stat = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    until("a process to stop", || stat().contains(") T "));
}

pub fn kill(pid: u32) {
    signal(pid, Signal::SIGKILL);
    until("a killed process to end", || !is_running(pid));
}

/// Runs the commands in one section of the manual, in an empty directory. Returns what they print.
pub fn follow(page: &str, heading: &str) -> String {
    run_script(&[], &commands_in(page, heading))
}

/// As [`follow`], for commands that change the host. They get a network and a `/run` of their own.
/// `checks` runs before the section's last block of commands, which should clean up.
pub fn follow_apart(page: &str, heading: &str, checks: &str) -> String {
    let mut blocks = commands_in(page, heading);
    blocks.insert(blocks.len() - 1, format!("{checks}\n"));
    blocks.insert(0, "mount -t tmpfs run /run\n".to_owned());
    run_script(&words("unshare --net --pid --fork --kill-child --mount-proc"), &blocks)
}

fn commands_in(page: &str, heading: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("{REPOSITORY}/{page}")).unwrap();
    let section = text.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    section.split("```sh\n").skip(1).map(|it| it.split("```").next().unwrap().into()).collect()
}

fn run_script(wrapper: &[&str], blocks: &[String]) -> String {
    let dir = tempfile::tempdir().unwrap();
    let programs = Path::new(PVIO).parent().unwrap().display();
    let mut shell = Command::new("timeout");
    shell
        .args(
            [&["--signal=KILL", "200"], wrapper, &["bash", "-e", "-c", &blocks.concat()]].concat(),
        )
        .current_dir(&dir)
        .env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()))
        .env("TMPDIR", dir.path());
    let done = shell.output().unwrap();
    let said = [&done.stdout, &done.stderr].map(|it| String::from_utf8_lossy(it)).concat();
    assert!(done.status.success(), "{}:\n{said}", done.status);
    String::from_utf8(done.stdout).unwrap()
}
