// SPDX-License-Identifier: MIT
//! The CNI plugin. Each test has a host of its own, whose `/run` holds all that any plugin stores.

mod calls;
mod dead_pods;
mod kubernetes;
mod library;
mod refusals;

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::own_host::*;
use crate::rig::*;

/// The kinds of port that give a pod a socket.
const SOCKET_KINDS: &[&str] = &["app", "memif", "stream", "vhost-user"];
/// Debian's plugins, and the test's own.
const PLUGINS: [&str; 2] = ["/run/plugins", "/usr/lib/cni"];
const LEASES: &str = "/run/leases";

fn all_kinds() -> impl Iterator<Item = &'static str> {
    ["tap"].into_iter().chain(SOCKET_KINDS.iter().copied())
}

fn with_plugins(test: impl FnOnce() + Send) {
    on_own_host(|| {
        let fix = "run scripts/setup test";
        assert!(Path::new(PLUGINS[1]).join("host-local").exists(), "{fix}");
        fs::create_dir(PLUGINS[0]).unwrap();
        symlink(PVIO, "/run/plugins/pvio").unwrap();
        symlink(format!("{REPOSITORY}/cli/tests/pvio/cni/mock-ipam"), "/run/plugins/mock").unwrap();
        test()
    });
}

/// A network's configuration.
#[derive(Clone)]
struct Network(Value);

impl Network {
    /// Its pods get 198.18.0.2 and up.
    fn on(daemon: &Daemon) -> Self {
        let ipam = json!({"type": "host-local", "subnet": "198.18.0.0/24", "dataDir": LEASES});
        let dir = daemon.dir();
        Self(
            json!({"cniVersion": "1.1.0", "name": "net", "type": "pvio", "dir": dir, "ipam": ipam}),
        )
    }

    fn with(&self, keys: Value) -> Self {
        let mut all = self.0.clone();
        all.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        Self(all)
    }

    /// A call about eth0 in the container that has the name of its namespace.
    fn call(&self, verb: &str, pod: &str) -> Call {
        let mut command = Command::new("/run/plugins/pvio");
        command.env_clear().env("PATH", "/usr/bin:/bin").env("CNI_PATH", PLUGINS.join(":"));
        command.env("CNI_COMMAND", verb);
        if !pod.is_empty() {
            command.env("CNI_CONTAINERID", pod).env("CNI_IFNAME", "eth0");
            command.env("CNI_NETNS", format!("/run/netns/{pod}"));
        }
        Call { command, input: self.0.to_string() }
    }

    fn add(&self, pod: &str) -> Value {
        self.call("ADD", pod).succeeds()
    }

    fn delete(&self, pod: &str) {
        assert_eq!(self.call("DEL", pod).succeeds(), Value::Null);
    }

    fn check(&self, pod: &str, result: &Value) -> Call {
        self.with(json!({"prevResult": result})).call("CHECK", pod)
    }

    fn collect_all_but(&self, pods: &[&str]) -> Call {
        let valid =
            Vec::from_iter(pods.iter().map(|it| json!({"containerID": it, "ifname": "eth0"})));
        self.with(json!({"cni.dev/valid-attachments": valid})).call("GC", "")
    }
}

struct Call {
    command: Command,
    input: String,
}

impl Call {
    fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    fn start(&mut self) -> Process {
        let mut process = Process::start(&mut self.command).unwrap();
        // It may refuse its environment before it reads.
        let _ = process.child.stdin.take().unwrap().write_all(self.input.as_bytes());
        process
    }

    /// Returns its result, or null if it prints none.
    #[track_caller]
    fn succeeds(mut self) -> Value {
        let said = self.start().finish().unwrap();
        if said.is_empty() { Value::Null } else { serde_json::from_str(&said).unwrap() }
    }

    #[track_caller]
    fn fails(mut self, code: u32, part: &str) {
        let mut process = self.start();
        let (status, said) = (process.wait().unwrap(), process.output());
        assert_eq!(status.code(), Some(1), "{}: {said}", self.input);
        let error: Value = serde_json::from_str(&said).unwrap();
        assert!(error["code"] == code && error["cniVersion"].is_string(), "{part}: {said}");
        assert_says(error["msg"].as_str().unwrap(), part);
    }
}

fn socket_of(result: &Value) -> PathBuf {
    result["interfaces"][0]["socketPath"].as_str().unwrap().into()
}

fn names_in(dir: impl AsRef<Path>) -> Vec<String> {
    let files = fs::read_dir(dir).into_iter().flatten();
    let mut names = Vec::from_iter(files.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// The addresses that `host-local` has given out in that network.
fn leases(network: &str) -> Vec<String> {
    let names = names_in(format!("{LEASES}/{network}")).into_iter();
    names.filter(|name| name.parse::<std::net::IpAddr>().is_ok()).collect()
}

/// The containers that have ports, in order.
fn pods(daemon: &Daemon) -> Vec<String> {
    let ports = daemon.status().unwrap().ports.into_iter();
    let mut pods = Vec::from_iter(ports.filter_map(|port| Some(port.pod?.container)));
    pods.sort();
    pods
}

fn port_of(daemon: &Daemon, pod: &str) -> PortStatus {
    let mut ports = daemon.status().unwrap().ports.into_iter();
    ports.find(|port| port.pod.as_ref().is_some_and(|it| it.container == pod)).expect(pod)
}

/// All that a call could leave behind, in that pod and outside it.
fn traces(daemon: &Daemon, pod: &str) -> String {
    let files = run(&format!("find {} -mindepth 1", daemon.dir().display()));
    let mut files = Vec::from_iter(files.lines());
    files.sort();
    let links = [run("ip -brief link"), run(&format!("ip -netns {pod} link"))];
    format!("{:?} {files:?} {:?} {links:?}", pods(daemon), leases("net"))
}

/// Returns once the kernel has freed the namespace, and so its number. A TAP may hold that up until
/// the daemon has noticed.
fn destroy(pod: &str) {
    let count = || run("ip netns list-id").lines().count();
    let before = count();
    run(&format!("ip netns del {pod}"));
    until("the namespace to go", || count() < before);
}
