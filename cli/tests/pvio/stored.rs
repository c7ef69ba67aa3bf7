// SPDX-License-Identifier: MIT
//! Files that a release has stored open whole. `../stored/README.md` describes the samples.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::front_end::{CSUM, FrontEnd, GET_FEATURES};
use crate::rig::*;

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored/c68ea49");
/// The directory in which the release ran. The samples' absolute paths start with it.
const RECORDED_IN: &str = "/srv/pvio-sample";

/// A copy of the samples, whose absolute paths lead into the copy.
struct Samples(TempDir);

impl Samples {
    fn new() -> Self {
        let copy = Self(tempfile::tempdir().unwrap());
        for entry in fs::read_dir(SAMPLES).unwrap().map(Result::unwrap) {
            let bytes = match String::from_utf8(fs::read(entry.path()).unwrap()) {
                Ok(text) => text.replace(RECORDED_IN, copy.0.path().to_str().unwrap()).into_bytes(),
                Err(binary) => binary.into_bytes(),
            };
            fs::write(copy.0.path().join(entry.file_name()), bytes).unwrap();
        }
        copy
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(PVIO);
        command.args(words(line)).current_dir(&self.0);
        command
    }

    fn report(&self, line: &str) -> Value {
        Process::start(self.command(line).arg("--json")).unwrap().report().unwrap()
    }

    /// Starts a switch on `host`, with an option that names one of the samples.
    fn switch(&self, host: &Namespace, option: &str, file: &str) -> Daemon {
        let file = self.path(file);
        let args = ["--allow-direct", option, file.to_str().unwrap()];
        Daemon::start(Path::new(PVIO), &args, Some(host)).unwrap()
    }

    fn owner_and_mode(&self, path: impl AsRef<Path>) -> (u32, u32, u32) {
        let file = self.0.path().join(path).metadata().unwrap();
        (file.uid(), file.gid(), file.mode() & 0o777)
    }
}

/// A namespace with the interface that the samples' `xdp` port names.
fn host() -> Namespace {
    let host = Namespace::new().unwrap();
    host.run("ip link set lo up").unwrap();
    host.run("ip link add outside up type veth peer name far").unwrap();
    host
}

/// A later release may add fields, but must keep each value.
fn assert_keeps(now: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_keeps(&now[key], value));
        }
        _ => assert_eq!(now, stored),
    }
}

fn assert_keeps_ports(now: &Value, stored: &Value) {
    for port in stored["ports"].as_array().unwrap() {
        let found = now["ports"].as_array().unwrap().iter().find(|it| it["name"] == port["name"]);
        assert_keeps(found.unwrap_or_else(|| panic!("{port} is not in {now}")), port);
    }
}

/// `pvio.toml` and `added.json` have the same ports. Checks what each option does to the host.
fn assert_ports_run_as_stored(samples: &Samples, daemon: &Daemon, host: &Namespace) {
    let rules = "vlan=10,trunk=20+30-39,allow=02:00:00:00:00:0a+02:00:00:00:00:0b,\
                 max-addresses=16,rate=500000,bitrate=1000000000";
    let ports = json!({"ports": [
        {"name": "firewall", "kind": "app", "peer": "outside", "socket": samples.path("firewall.socket")},
        {"name": "outside", "kind": "xdp", "peer": "firewall"},
        {"name": "container", "kind": "tap", "rules": rules},
        {"name": "web", "kind": "vhost-user", "rules": "vlan=10", "socket": samples.path("web.socket")},
        {"name": "client", "kind": "vhost-user"},
        {"name": "db", "kind": "vm", "gate": {"kind": "cr3"}, "socket": samples.path("db.socket")},
        {"name": "gated", "kind": "vm", "gate": {"kind": "vmfunc"}},
        {"name": "served", "kind": "vm", "gate": null},
    ]});
    assert_keeps_ports(&daemon.json("status"), &ports);
    assert_eq!(
        ["firewall.socket", "web.socket", "db.socket"].map(|name| samples.owner_and_mode(name)),
        [(4003, 4004, 0o660), (4005, 0, 0o640), (4006, 4007, 0o606)]
    );

    let tap = host.run("ip link show container").unwrap();
    assert_says(&tap, " mtu 9000 ");
    assert_says(&tap, " 02:00:00:00:00:0b ");
    let offloads = host.run("ethtool --show-offload container").unwrap();
    assert_says(&offloads, "tcp-segmentation-offload: off");
    assert_says(&host.run("ip link show outside").unwrap(), "xdp");

    let own_socket = samples.path("firewall.socket");
    let program = pvio::Options::new().mode(Mode::Direct).open(own_socket.to_str().unwrap());
    assert_eq!(program.unwrap().mode(), Mode::Direct);

    let web = FrontEnd::new(UnixStream::connect(samples.path("web.socket")).unwrap(), 0, 1);
    assert_eq!(web.ask(GET_FEATURES, &[], &[]) & CSUM, 0);

    let qemu = UnixListener::bind(samples.path("qemu.socket")).unwrap();
    qemu.set_nonblocking(true).unwrap();
    until("the port with listen=off to connect", || qemu.accept().is_ok());
}

#[test]
fn each_stored_configuration_gives_the_ports_that_its_release_read_from_it() {
    let samples = Samples::new();
    for name in ["pvio", "nic-exposed", "nic-tx"] {
        let now = samples.report(&format!("switch --check --config {name}.toml"));
        let stored = samples.read_json(&format!("{name}.json"));
        assert_keeps_ports(&now, &stored);
        assert_eq!(
            now["ports"].as_array().unwrap().len(),
            stored["ports"].as_array().unwrap().len()
        );
    }
}

#[test]
fn a_stored_configuration_runs_with_its_ports() {
    if !has_root() {
        return;
    }
    let (samples, host) = (Samples::new(), host());
    assert_ports_run_as_stored(&samples, &samples.switch(&host, "--config", "pvio.toml"), &host);
}

#[test]
fn a_stored_configuration_runs_with_its_settings() {
    if !has_root() {
        return;
    }
    let (samples, host) = (Samples::new(), host());
    let mut command = host.command(PVIO);
    command.args(["switch", "--config"]).arg(samples.path("pvio.toml"));
    let mut daemon = Process::start(&mut command).unwrap();
    until("the switch", || Process::run(&mut samples.command("status --dir run")).is_ok());
    let status = samples.report("status --dir run");
    assert_eq!(status["allow_direct"], true);
    assert_eq!(samples.owner_and_mode("run/switch.ctl"), (4001, 4002, 0o660));
    assert_says(&refusal(&mut samples.command("port add --dir run nic:fe:1f.7"), 1), "kinds");

    let is_pinned_to_cpu_0 = |thread: fs::DirEntry| {
        let id = Pid::from_raw(thread.file_name().to_str().unwrap().parse().unwrap());
        let Ok(cpus) = sched_getaffinity(id) else { return false };
        (0..nix::sched::CpuSet::count()).all(|cpu| cpus.is_set(cpu) == Ok(cpu == 0))
    };
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    assert!(threads.flatten().any(is_pinned_to_cpu_0));

    let mut exporter = host.enter(|| Ok(TcpStream::connect("127.0.0.1:9464")?)).unwrap();
    let mut page = String::new();
    exporter.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    exporter.read_to_string(&mut page).unwrap();
    assert_says(&page, "\npvio_ports 8\n");

    samples.report("port add --dir run app:added");
    assert_eq!(samples.read_json("state.json")["ports"][0]["name"], "added");

    // The defaults of `ageing` and `keep` are both far longer than these waits.
    let addresses = || samples.report("macs --dir run")["macs"].as_array().unwrap().len();
    let mut port = pvio::Options::new().dir(samples.path("run")).open("added").unwrap();
    until("an address to be learned", || {
        port.send(&frame("added", Mac::BROADCAST, 60)).unwrap();
        await_event(&mut port, Events::SENT);
        addresses() == 1
    });
    until("it to age out", || addresses() == 0);
    daemon.signal(Signal::SIGKILL).unwrap();
    let (killed, keeper) = (Instant::now(), status["keeper_pid"].as_u64().unwrap() as u32);
    until("the keeper to end", || !is_running(keeper));
    assert!(killed.elapsed() < PATIENCE / 2);
}

#[test]
fn stored_added_ports_run_again_and_are_saved_again_with_every_value() {
    if !has_root() {
        return;
    }
    let (samples, host) = (Samples::new(), host());
    let stored = samples.read_json("added.json");
    let daemon = samples.switch(&host, "--state", "added.json");
    assert_ports_run_as_stored(&samples, &daemon, &host);
    daemon.run("port add app:new");
    let saved = samples.read_json("added.json");
    assert_keeps_ports(&saved, &stored);
    assert_keeps_ports(&saved, &json!({"ports": [{"name": "new"}]}));
}

#[test]
fn a_stored_body_verifies_and_is_said_to_be_for_another_release() {
    let (samples, verify) = (Samples::new(), "verify signed.body --key test-only.pub");
    let mut stored = samples.read_json("sign.json");
    stored["fits_this_release"] = false.into();
    assert_keeps(&samples.report(verify), &stored);
    assert_says(&Process::run(&mut samples.command(verify)).unwrap(), "for another release");
}

#[test]
fn a_stored_key_signs_this_releases_body_and_the_stored_lowest_version_holds() {
    let samples = Samples::new();
    samples.report("sign signed.body --key test-only.key --body-version 6");
    let key = &samples.read_json("keygen.json")["key"];
    assert_keeps(
        &samples.report("verify signed.body --key test-only.pub"),
        &json!({"key": key, "version": 6, "fits_this_release": true}),
    );
    let refused = refusal(&mut samples.command("switch --check --config pvio.toml"), 1);
    assert_says(&refused, "--body-version 7");
}

#[test]
fn a_switch_that_is_given_a_stored_body_opens_no_gate_and_says_that_it_is_for_another_release() {
    let daemon = switch(&format!(
        "--port vm:a,gate=vmfunc --gate-key {SAMPLES}/test-only.pub --gate-body {SAMPLES}/signed.body"
    ));
    let gate = daemon.port("a").gate.unwrap();
    assert!(!gate.open);
    assert_says(&gate.why.unwrap(), "another release");
}
