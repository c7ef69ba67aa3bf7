// SPDX-License-Identifier: MIT
//! A daemon of the previous release hands its ports to this one. The script `run` builds that
//! release and names it in `PVIO_PREVIOUS`. These tests need root.

#[allow(dead_code)]
#[path = "../pvio/front_end.rs"]
mod front_end;
#[allow(dead_code)]
#[path = "../pvio/ivshmem.rs"]
mod ivshmem;
#[allow(dead_code, unused_imports)]
#[path = "../pvio/rig.rs"]
mod rig;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ivshmem::{Ivshmem, ring};
use crate::rig::*;

/// The two ways in which a daemon ends and leaves its ports with the keeper.
const SIGNALS: [Signal; 2] = [Signal::SIGUSR2, Signal::SIGKILL];

/// A host whose `pvio` is a link, which an upgrade points at this release.
struct Host {
    daemon: Daemon,
    namespace: Namespace,
    files: TempDir,
}

fn port(kind: &str, name: &str, options: &str) -> String {
    format!("[[port]]\nkind = '{kind}'\nname = '{name}'\n{options}\n")
}

impl Host {
    fn with_previous_release(config: &str) -> Self {
        let previous = std::env::var_os("PVIO_PREVIOUS").expect("run `make test-upgrade`");
        let (files, namespace) = (tempfile::tempdir().unwrap(), Namespace::new().unwrap());
        let [program, file] = ["pvio", "pvio.toml"].map(|name| files.path().join(name));
        symlink(previous, &program).unwrap();
        fs::write(&file, config).unwrap();
        let args = ["--config", file.to_str().unwrap()];
        let daemon = Daemon::start(&program, &args, Some(&namespace)).unwrap();
        Self { daemon, namespace, files }
    }

    fn config(&self) -> PathBuf {
        self.files.path().join("pvio.toml")
    }

    fn upgrade(&mut self, signal: Signal) {
        let running =
            |daemon: &Daemon| fs::read_link(format!("/proc/{}/exe", daemon.process.pid()));
        let (program, previous) = (self.files.path().join("pvio"), running(&self.daemon).unwrap());
        fs::remove_file(&program).unwrap();
        symlink(PVIO, &program).unwrap();
        self.restart(signal);
        assert_ne!(running(&self.daemon).unwrap(), previous);
    }

    fn restart(&mut self, signal: Signal) {
        self.daemon.process.signal(signal).unwrap();
        let config = self.config();
        let args = ["--config", config.to_str().unwrap()];
        self.daemon.start_again(&args, Some(&self.namespace)).unwrap();
    }

    /// Moves a port's TAP into a new namespace, as eth0 with 198.18.0.`number`.
    fn container(&self, port: &str, number: u8) -> Namespace {
        let container = Namespace::new().unwrap();
        container.adopt(&self.namespace, port, &format!("198.18.0.{number}/24")).unwrap();
        container
    }

    fn keeper(&self) -> u32 {
        self.daemon.status().unwrap().keeper_pid.unwrap()
    }

    fn port_names(&self) -> Vec<String> {
        let ports = self.daemon.status().unwrap().ports;
        let mut names: Vec<_> = ports.into_iter().map(|port| port.name).collect();
        names.sort();
        names
    }
}

/// What a container knows of its interface.
fn interface(container: &Namespace) -> Value {
    let shown = container.run("ip -json -4 address show eth0").unwrap();
    let addresses = &serde_json::from_str::<Value>(&shown).unwrap()[0]["addr_info"];
    let shown = container.run("ip -json link show eth0").unwrap();
    let link = &serde_json::from_str::<Value>(&shown).unwrap()[0];
    json!({"index": link["ifindex"], "mac": link["address"], "mtu": link["mtu"], "ip": addresses})
}

/// Waits until a packet of that many bytes, which may not be fragmented, is answered.
fn ping(from: &Namespace, number: u8, size: usize) {
    let line = format!("ping -c 1 -W 1 -M do -s {} 198.18.0.{number}", size - 28);
    until("a ping to cross", || from.run(&line).is_ok());
}

#[test]
fn containers_keep_their_interfaces_and_reach_each_other() {
    for signal in SIGNALS {
        let mut host = Host::with_previous_release(
            &(port("tap", "plain", "") + &port("tap", "jumbo", "mtu = 9000")),
        );
        host.daemon.run("port add tap:added,mtu=9000,mac=02:00:00:00:00:0a,offload=off");
        let containers = [("plain", 1), ("jumbo", 2), ("added", 3)]
            .map(|(port, number)| host.container(port, number));
        // What a container has set for itself must stay too.
        containers[0].run("ip link set eth0 mtu 1400 address 02:00:00:00:00:0b").unwrap();
        let before = containers.each_ref().map(interface);
        let assert_unharmed = |host: &Host| {
            ping(&containers[0], 2, 1400);
            ping(&containers[1], 3, 9000);
            assert_eq!(containers.each_ref().map(interface), before, "after {signal}");
            assert_eq!(host.namespace.run("ip link show type tun").unwrap(), "");
        };
        assert_unharmed(&host);
        host.upgrade(signal);
        assert_unharmed(&host);
        // This release's records are now in the previous release's keeper.
        host.restart(signal);
        assert_unharmed(&host);
    }
}

#[test]
fn an_uplink_that_gets_the_changelogs_trunk_keeps_its_interface_and_its_vlans() {
    for signal in SIGNALS {
        let tenant = port("tap", "tenant", "vlan = 10");
        let mut host = Host::with_previous_release(&(tenant.clone() + &port("tap", "uplink", "")));
        let (inside, outside) = (host.container("tenant", 1), host.container("uplink", 2));
        let await_tagged_frame = || {
            let start = |at: &Namespace, program, args| {
                Process::start(at.command(program).args(words(args))).unwrap()
            };
            let _sender = start(&inside, "ping", "-b -i 0.1 198.18.0.255");
            let mut capture = start(&outside, "tcpdump", "-n -c 1 -i eth0 vlan 10 and icmp");
            assert_says(&capture.finish().unwrap(), "198.18.0.1 > 198.18.0.255");
        };
        await_tagged_frame();
        let before = [&inside, &outside].map(interface);
        fs::write(host.config(), tenant + &port("tap", "uplink", "trunk = 'all'")).unwrap();
        host.upgrade(signal);
        await_tagged_frame();
        assert_eq!([&inside, &outside].map(interface), before, "after {signal}");
    }
}

#[test]
fn programs_of_the_previous_release_reconnect_by_themselves() {
    for signal in SIGNALS {
        for mode in MODES {
            let mut host = Host::with_previous_release(&format!(
                "allow-direct = true\n{}",
                port("app", "a", "")
            ));
            // Port b is temporary, and lasts as long as its program.
            let mut receiver = host.daemon.receiver("b", &format!("--mode {mode}"));
            let mut sender =
                host.daemon.start(&format!("gen tx --json --name a --rate 20k --mode {mode}"));
            host.daemon.await_frames("b", 1000);
            host.upgrade(signal);
            host.daemon.await_frames("b", 1000);
            stop(&mut sender);
            assert_sound(&stop(&mut receiver));
        }
    }
}

#[test]
fn the_sockets_of_app_vhost_user_and_vm_ports_keep_their_owners_and_carry_frames() {
    for signal in SIGNALS {
        let access = "owner = '4001:4002'\nmode = 660";
        let kinds = ["app", "vhost-user", "vm"];
        let mut host = Host::with_previous_release(&kinds.map(|it| port(it, it, access)).concat());
        let dir = host.daemon.dir().to_owned();
        let socket = |name: &str| dir.join(format!("{name}.sock"));
        // Like a socket that is mounted in a container, a link reaches only the same inode.
        let mounted = host.files.path().join("mounted.sock");
        fs::hard_link(socket("app"), &mounted).unwrap();
        host.upgrade(signal);
        for name in kinds {
            let file = socket(name).metadata().unwrap();
            let access = (file.uid(), file.gid(), file.mode() & 0o777);
            assert_eq!(access, (4001, 4002, 0o660), "{name} after {signal}");
        }

        let mut app = pvio::Options::new().open(mounted.to_str().unwrap()).unwrap();
        let sent = frame("vhost-user", Mac::BROADCAST, 60);
        let mut guest = front_end::guest(&host.daemon, "vhost-user", 0);
        guest.send(0, &sent, sent.len(), false);
        assert_eq!(next_frame(&mut app), sent);

        let sent = frame("vm", Mac::BROADCAST, 61);
        let qemu = Ivshmem::connect(&host.daemon, "vm").unwrap();
        qemu.claim(0);
        until("the guest's link", || host.daemon.port("vm").link == Link::Up);
        qemu.push(&sent);
        ring(&qemu.doorbell);
        assert_eq!(next_frame(&mut app), sent);
    }
}

#[test]
fn added_ports_stay_added_and_the_files_ports_stay_the_files() {
    for signal in SIGNALS {
        let mut host = Host::with_previous_release(&port("app", "listed", ""));
        for spec in ["app:a,vlan=7", "tap:b", "vhost-user:c", "vm:d"] {
            host.daemon.run(&format!("port add {spec}"));
        }
        host.upgrade(signal);
        assert_eq!(host.port_names(), ["a", "b", "c", "d", "listed"]);
        fs::write(host.config(), "version = 1").unwrap();
        assert_eq!(host.daemon.json("reload")["deleted"], json!(["listed"]));
        // With no keeper, only the saved file can bring them back.
        host.restart(Signal::SIGTERM);
        assert_eq!(host.port_names(), ["a", "b", "c", "d"]);
        assert_eq!(host.daemon.port("a").rules, "vlan=7");
    }
}

#[test]
fn a_clean_stop_ends_the_previous_releases_keeper_and_leaves_nothing() {
    for signal in SIGNALS {
        // Far longer than the wait below, so that the keeper cannot end by its own timeout.
        let ports = port("tap", "a", "") + &port("app", "b", "");
        let mut host = Host::with_previous_release(&format!("keep = 600\n{ports}"));
        let (container, previous_keeper) = (host.container("a", 1), host.keeper());
        host.upgrade(signal);
        let keepers = [previous_keeper, host.keeper()];
        host.daemon.process.signal(Signal::SIGTERM).unwrap();
        host.daemon.process.finish().unwrap();
        until("the keeper to end", || !keepers.into_iter().any(is_running));
        until("the TAP to go", || container.run("ip link show type tun").unwrap().is_empty());
        assert_eq!(host.daemon.dir().read_dir().unwrap().count(), 0);
    }
}
