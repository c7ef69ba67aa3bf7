// SPDX-License-Identifier: MIT
//! A dead pod's port is never made again.

use nix::sched::{CloneFlags, setns, unshare};

use super::*;
use crate::restart::restart;

fn end(daemon: &mut Daemon, signal: Signal) {
    daemon.process.signal(signal).unwrap();
    daemon.process.wait().unwrap();
}

/// Destroys the pod with no DEL, and gives its name and its nsid to a stranger.
fn replace_with_stranger(pod: &'static str, nsid: i32) -> Container {
    destroy(pod);
    until("its number to be free", || !run("ip netns list-id").contains(&format!("nsid {nsid} ")));
    let stranger = Container::add(pod);
    run(&format!("ip netns set {pod} {nsid}"));
    stranger
}

fn nsid(daemon: &Daemon, pod: &str) -> i32 {
    port_of(daemon, pod).pod.unwrap().nsid
}

#[track_caller]
fn assert_gone(daemon: &Daemon, pod: Container) {
    assert_eq!(pods(daemon), [""; 0]);
    assert!(pod.interface("eth0").is_null());
    assert!(!daemon.dir().join("pods").exists() && !daemon.dir().join("pod-ports").exists());
}

#[test]
fn a_port_goes_with_its_namespace_though_a_stranger_gets_its_name_and_number() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        for kind in all_kinds() {
            let network = Network::on(&daemon).with(json!({"kind": kind}));
            network.add("blue");
            let stranger = replace_with_stranger("blue", nsid(&daemon, "blue"));
            until("the port to go", || {
                pods(&daemon).is_empty() && !daemon.dir().join("pods").exists()
            });
            assert_gone(&daemon, stranger);
            network.call("DEL", "blue").env("CNI_NETNS", "").succeeds();
            assert!(leases("net").is_empty());
        }
    });
}

#[test]
fn a_pod_that_dies_while_no_daemon_runs_gets_no_port_from_the_next() {
    with_plugins(|| {
        let (args, _) = ("--state /run/state/added.json", Container::add("blue"));
        fs::create_dir("/run/state").unwrap();
        let mut daemon = switch(args);
        daemon.run("port add app:added");
        // After SIGTERM no keeper is left and all files are, as after a reboot.
        for signal in [Signal::SIGUSR2, Signal::SIGKILL, Signal::SIGTERM] {
            for kind in all_kinds() {
                let network = Network::on(&daemon).with(json!({"kind": kind, "ipam": {}}));
                network.add("blue");
                let nsid = nsid(&daemon, "blue");
                end(&mut daemon, signal);
                let stranger = if kind == "tap" && signal != Signal::SIGTERM {
                    // The keeper holds the namespace, so only its name can pass to another.
                    run("ip netns del blue");
                    Container::add("blue")
                } else {
                    replace_with_stranger("blue", nsid)
                };
                daemon.start_again(&words(args), None).unwrap();
                assert_gone(&daemon, stranger);
                assert_eq!(daemon.port("added").origin, "added");
            }
        }
    });
}

#[test]
fn a_daemon_that_cannot_see_the_runtimes_mounts_takes_no_pod_for_dead() {
    // The second shows the directory, but only the files under its mounts.
    for hide in ["-t tmpfs none", "--bind /run/netns"] {
        with_plugins(|| {
            let (mut daemon, [blue, _]) = (switch(""), ["blue", "red"].map(Container::add));
            let network = Network::on(&daemon);
            network.add("blue");
            end(&mut daemon, Signal::SIGUSR2);
            let runtimes = fs::File::open("/proc/thread-self/ns/mnt").unwrap();
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            run("mount --make-rprivate /");
            run(&format!("mount {hide} /run/netns"));
            daemon.start_again(&[], None).unwrap();
            setns(runtimes, CloneFlags::CLONE_NEWNS).unwrap();
            network.add("red");
            blue.ping(3);
            let is_made_inside = |pod| port_of(&daemon, pod).pod.unwrap().mount.is_some();
            assert_eq!(["blue", "red"].map(is_made_inside), [true, false]);
        });
    }
}

#[test]
fn a_dead_pods_id_can_be_added_again_with_no_del() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        let network = Network::on(&daemon);
        network.add("blue");
        destroy("blue");
        let _again = Container::add("blue");
        network.add("blue");
        assert_eq!(leases("net").len(), 1);
    });
}

#[test]
fn a_process_id_names_a_pod_only_during_its_add() {
    with_plugins(|| {
        let daemon = switch("");
        let pod = Process::start(Command::new("unshare").args(["--net", "cat"])).unwrap();
        let name = || fs::read_to_string(format!("/proc/{}/comm", pod.pid())).unwrap();
        until("the pod to have its namespace", || name() == "cat\n");
        let call = Network::on(&daemon).call("ADD", "blue");
        call.env("CNI_NETNS", &format!("/proc/{}/ns/net", pod.pid())).succeeds();
        assert_eq!(port_of(&daemon, "blue").options, "ifname=eth0");
        drop(pod);
        until("the port to go", || pods(&daemon).is_empty());
    });
}

#[test]
fn del_works_while_no_daemon_runs_even_for_a_namespace_that_lives_on() {
    with_plugins(|| {
        let (mut daemon, blue) = (switch(""), Container::add("blue"));
        for (signal, netns) in
            [(Signal::SIGKILL, "/run/netns/blue"), (Signal::SIGUSR2, ""), (Signal::SIGTERM, "")]
        {
            for kind in all_kinds() {
                let network = Network::on(&daemon).with(json!({"kind": kind}));
                network.add("blue");
                end(&mut daemon, signal);
                network.call("DEL", "blue").env("CNI_NETNS", netns).succeeds();
                assert!(leases("net").is_empty() && !daemon.dir().join("pods").exists());
                assert!(netns.is_empty() || blue.interface("eth0").is_null());
                daemon.start_again(&[], None).unwrap();
                assert_gone(&daemon, blue);
            }
        }
    });
}

#[test]
fn after_a_stop_a_living_pod_gets_its_socket_again_but_no_interface_without_addresses() {
    with_plugins(|| {
        let (mut daemon, [blue, _]) = (switch(""), ["blue", "red"].map(Container::add));
        for kind in SOCKET_KINDS {
            let taps = Network::on(&daemon);
            let sockets = taps.with(json!({"kind": kind}));
            let (tap, socket) = (taps.add("blue"), sockets.add("red"));
            daemon.run(&format!("port set {} vlan=5", port_of(&daemon, "red").name));
            fs::write(daemon.dir().join("pod-ports/torn"), "{").unwrap();
            restart(&mut daemon, Signal::SIGTERM, "");
            assert_eq!(pods(&daemon), ["red"]);
            assert_eq!(port_of(&daemon, "red").rules, "vlan=5");
            sockets.check("red", &socket).succeeds();
            taps.check("blue", &tap).fails(101, "the switch has lost the port");
            taps.delete("blue");
            sockets.delete("red");
            assert_gone(&daemon, blue);
        }
    });
}

#[test]
fn a_pods_new_container_gets_the_socket_of_its_dead_one_whose_late_del_spares_it() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), ["old", "new"].map(Container::add));
        let network = Network::on(&daemon).with(json!({"kind": "app"}));
        let call =
            |verb, pod| network.call(verb, pod).env("CNI_ARGS", "IgnoreUnknown=1;K8S_POD_UID=1");
        let socket = socket_of(&call("ADD", "old").succeeds());
        destroy("old");
        assert_eq!(socket_of(&call("ADD", "new").succeeds()), socket);
        call("DEL", "old").succeeds();
        assert_eq!(pods(&daemon), ["new"]);
        pvio::Options::new().open(socket.to_str().unwrap()).unwrap();
    });
}
