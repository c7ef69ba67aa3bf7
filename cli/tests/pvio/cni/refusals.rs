// SPDX-License-Identifier: MIT
//! Calls that cannot be met.

use super::*;

#[test]
fn a_mistake_in_the_configuration_is_named_changes_nothing_and_can_be_followed_by_del() {
    with_plugins(|| {
        let (daemon, _) = (switch("--kinds tap,app"), Container::add("blue"));
        let (network, before) = (Network::on(&daemon), traces(&daemon, "blue"));
        for (keys, code, says) in [
            (json!({"vlna": 10}), 2, r#""vlna": 10: there is no option"#),
            (json!({"kind": "app", "mtu": 9000}), 2, "app ports take only"),
            (json!({"ipMasq": true}), 2, "no NAT"),
            (json!({"netns": "red"}), 2, "the runtime sets that"),
            (json!({"vlan": 4095}), 7, "1 to 4094"),
            (json!({"vlan": 1.5}), 7, "is no VLAN"),
            (json!({"vlan": [1, 2]}), 7, "given twice"),
            (json!({"vlan": {"id": 1}}), 7, "write a word"),
            (json!({"vlan": null}), 7, "write a word"),
            (json!({"allow-ip": null}), 7, "write a word"),
            (json!({"isolated": null}), 7, "write a word"),
            (json!({"allow": []}), 7, "fill it"),
            (json!({"dir": "pvio"}), 7, "absolute"),
            (json!({"ipam": {"type": "absent"}}), 7, "is not in CNI_PATH"),
            (json!({"kind": "app", "path": "a.sock"}), 7, "absolute"),
            (json!({"kind": "veth"}), 7, "no ports of kind"),
            (json!({"kind": "xdp"}), 7, "a pod cannot have"),
            (json!({"kind": "vhost-user"}), 7, "add vhost-user to its kinds"),
            (json!({"kind": 1}), 6, "cannot read kind"),
            (json!({"kind": "app", "Kind": "tap"}), 7, "given twice"),
            (json!({"runtimeConfig": {"mac": "ff:ff:ff:ff:ff:ff"}}), 7, "multicast"),
            (
                json!({"allow": "02:00:00:00:00:01", "args": {"cni": {"mac": "02:00:00:00:00:02"}}}),
                7,
                "to allow",
            ),
            (json!({"dir": "/run/elsewhere"}), 11, "no switch is running"),
            (json!({"kind": "app", "path": "/run/missing/a.sock"}), 100, "make its directory"),
        ] {
            let network = network.with(keys);
            network.call("ADD", "blue").fails(code, says);
            assert_eq!(traces(&daemon, "blue"), before, "{says}");
            network.delete("blue");
        }
        for (keys, code, says) in [
            (json!({"cniVersion": "0.2.0"}), 1, "use one of 0.3.0"),
            (json!({"cniVersion": null}), 1, "missing"),
            (json!({"name": "../net"}), 7, "the network's name"),
            (json!({"ipam": {"subnet": "198.18.0.0/24"}}), 7, "no usable type"),
            (json!({"ipam": {"type": "../cni/host-local"}}), 7, "no usable type"),
            (json!({"ipam": {"type": "pvio"}}), 7, "no usable type"),
            (json!({"prevResult": {"ips": [{"address": "none"}]}}), 6, "cannot read prevResult"),
        ] {
            network.with(keys).call("ADD", "blue").fails(code, says);
        }
        for (input, says) in [("", "not JSON"), ("{\"name\":", "line 1"), ("[]", "no JSON object")]
        {
            Call { input: input.to_owned(), ..network.call("ADD", "blue") }.fails(6, says);
        }
        for (verb, version) in [("CHECK", "0.3.1"), ("GC", "1.0.0"), ("STATUS", "1.0.0")] {
            network.with(json!({"cniVersion": version})).call(verb, "blue").fails(1, "raise its");
        }
        assert_eq!(traces(&daemon, "blue"), before);
    });
}

#[test]
fn a_mistake_in_the_environment_is_named_and_changes_nothing() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        run_all(&["touch /run/plain", "mkfifo /run/pipe"]);
        let (network, before) = (Network::on(&daemon), traces(&daemon, "blue") + &run("ip link"));
        for (name, value, code) in [
            ("CNI_COMMAND", "add", 4),
            ("CNI_CONTAINERID", "", 4),
            ("CNI_CONTAINERID", "../blue", 4),
            ("CNI_IFNAME", "", 4),
            ("CNI_IFNAME", "sixteen-letters-x", 4),
            ("CNI_IFNAME", "../eth0", 4),
            ("CNI_IFNAME", "lo", 4),
            ("CNI_NETNS", "", 4),
            ("CNI_NETNS", "/run/netns/absent", 3),
            ("CNI_NETNS", "/run/plain", 4),
            ("CNI_NETNS", "/run/pipe", 4),
            ("CNI_NETNS", "/proc/self/ns/net", 4),
            ("CNI_ARGS", "MAC=none", 4),
            ("CNI_ARGS", "K8S_POD_UID=..", 4),
            ("CNI_PATH", "", 4),
        ] {
            network.call("ADD", "blue").env(name, value).fails(code, name);
            assert_eq!(traces(&daemon, "blue") + &run("ip link"), before, "{name}={value}");
        }
    });
}

#[test]
fn an_add_that_fails_late_leaves_no_port_interface_directory_or_lease() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        let (network, before) = (Network::on(&daemon), traces(&daemon, "blue"));
        let mut far_gateway = network.clone();
        far_gateway.0["ipam"]["routes"] = json!([{"dst": "0.0.0.0/0", "gw": "198.19.0.1"}]);
        far_gateway.call("ADD", "blue").fails(100, "cannot add the route to 0.0.0.0/0");
        assert_eq!(traces(&daemon, "blue"), before);
        for kind in all_kinds() {
            let mut network = network.with(json!({"kind": kind}));
            network.0["ipam"]["subnet"] = json!("198.18.0.0/31");
            network.call("ADD", "blue").fails(999, "too small");
            assert_eq!(traces(&daemon, "blue"), before);
            for result in ["{}", "not JSON"] {
                fs::write("/run/plugins/ADD.result", result).unwrap();
                let network = network.with(json!({"ipam": {"type": "mock"}}));
                network.call("ADD", "blue").fails(6, "cannot use the result");
                assert!(run("cat /run/plugins/calls").ends_with("ADD blue\nDEL blue\n"));
                assert_eq!(traces(&daemon, "blue"), before);
            }
        }
    });
}

#[test]
fn a_second_add_and_another_networks_del_leave_a_pod_as_it_is() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), ["blue", "red"].map(Container::add));
        for kind in all_kinds() {
            let network = Network::on(&daemon).with(json!({"kind": kind}));
            let (result, before) = (network.add("blue"), traces(&daemon, "blue"));
            let other = network.with(json!({"name": "net2"}));
            let (code, says) = if kind == "tap" { (4, "already") } else { (100, "blue") };
            network.call("ADD", "blue").fails(code, says);
            network.call("ADD", "blue").env("CNI_NETNS", "/run/netns/red").fails(100, "is taken");
            other.call("ADD", "blue").fails(code, says);
            other.delete("blue");
            assert_eq!(traces(&daemon, "blue"), before);
            network.check("blue", &result).succeeds();
            network.delete("blue");
        }
    });
}

#[test]
fn a_pod_cannot_send_the_daemon_to_another_socket_with_a_link() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        let other = std::os::unix::net::UnixListener::bind("/run/other.sock").unwrap();
        other.set_nonblocking(true).unwrap();
        for kind in ["memif", "stream", "vhost-user"] {
            let network = Network::on(&daemon).with(json!({"kind": kind, "listen": false}));
            symlink("/run/other.sock", socket_of(&network.add("blue"))).unwrap();
            let show = format!("port show {}", port_of(&daemon, "blue").name);
            until("the link to be named", || daemon.run(&show).contains("it is a link"));
            assert!(other.accept().is_err());
            network.delete("blue");
        }
    });
}

#[test]
fn a_daemon_that_does_not_answer_gets_no_change_and_the_pod_keeps_its_address() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), ["blue", "red"].map(Container::add));
        let network = Network::on(&daemon);
        network.add("blue");
        let before = traces(&daemon, "red");
        pause(daemon.process.pid());
        std::thread::scope(|scope| {
            scope.spawn(|| network.call("ADD", "red").fails(11, "does not answer"));
            network.call("DEL", "blue").fails(11, "does not answer");
        });
        signal(daemon.process.pid(), Signal::SIGCONT);
        assert_eq!(traces(&daemon, "red"), before);
    });
}

#[test]
fn the_daemon_refuses_a_pod_that_it_cannot_see_or_whose_words_are_paths() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), ["blue", "red"].map(Container::add));
        Network::on(&daemon).add("blue");
        let (pod, before) = (port_of(&daemon, "blue").pod.unwrap(), traces(&daemon, "blue"));
        let mut spec = pvio_control::PortSpec::new("app", "other");
        for (pod, says) in [
            (pvio_control::Pod { mark: "pvio-another".into(), ..pod.clone() }, "has gone"),
            (pvio_control::Pod { directory: "..".into(), ..pod }, "is not valid"),
        ] {
            spec.pod = Some(pod);
            let added =
                daemon.call::<Value>(&pvio_control::Request::Add { port: spec.clone().into() });
            assert_says(&added.unwrap_err().to_string(), says);
            assert_eq!(traces(&daemon, "blue"), before);
        }
        let weak = switch("--kinds app");
        let network = Network::on(&weak).with(json!({"kind": "app"}));
        network.call("ADD", "red").fails(7, "with tap among its kinds");
    });
}
