// SPDX-License-Identifier: MIT
//! Each verb, called directly.

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::*;
use crate::config::File;
use crate::restart::restart;

fn answer(file: &str, answer: Value) {
    fs::write(format!("/run/plugins/{file}"), answer.to_string()).unwrap();
}

#[test]
fn version_lists_the_versions_and_a_command_with_arguments_is_no_call() {
    with_plugins(|| {
        let said = Network(json!({"cniVersion": "0.4.0"})).call("VERSION", "").succeeds();
        let versions = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
        assert_eq!(said, json!({"cniVersion": "0.4.0", "supportedVersions": versions}));
        let said = Process::run(Command::new(PVIO).env("CNI_COMMAND", "ADD").arg("--version"));
        assert!(said.unwrap().starts_with("pvio "));
    });
}

#[test]
fn port_options_are_read_as_people_write_them_in_json() {
    with_plugins(|| {
        let (daemon, blue) = (switch(""), Container::add("blue"));
        let allow = ["02:00:00:00:00:01", "02:00:00:00:00:02"];
        for keys in [
            json!({"mtu": 9000, "offload": false, "vlan": 7, "trunk": [10, "20-29"], "allow": allow,
                "max-addresses": 8, "bitrate": 1e9, "peer": null, "ipMasq": false}),
            json!({"MTU": "9000", "offload": "off", "vlan": 7.0, "trunk": "10,20-29", "kind": "TAP",
                "allow": allow.join("+"), "maxAddresses": "8", "bitrate": "1G", "cni.dev/new": 1}),
        ] {
            let network = Network::on(&daemon).with(keys);
            let interface =
                json!({"name": "eth0", "mac": allow[0], "mtu": 9000, "sandbox": "/run/netns/blue"});
            assert_eq!(network.add("blue")["interfaces"], json!([interface]));
            assert_eq!(blue.interface("eth0")["mtu"], 9000);
            let rules = format!("vlan=7,trunk=10+20-29,allow={}", allow.join("+"));
            assert_eq!(
                port_of(&daemon, "blue").options,
                format!(
                    "ifname=eth0,mtu=9000,offload=off,{rules},max-addresses=8,bitrate=1000000000"
                )
            );
            network.delete("blue");
        }
    });
}

#[test]
fn the_runtimes_mac_goes_before_that_in_args_and_in_the_configuration() {
    with_plugins(|| {
        let (daemon, blue) = (switch(""), Container::add("blue"));
        let mac = |last: u8| format!("02:00:00:00:00:0{last}");
        let mut network = Network::on(&daemon).with(json!({"mac": mac(1)}));
        let args = format!("IgnoreUnknown=1;MAC={};IP=198.18.0.77", mac(2));
        for (keys, args, last) in [
            (json!({}), "", 1),
            (json!({}), &args[..], 2),
            (json!({"args": {"cni": {"mac": mac(3)}}}), &args, 3),
            (json!({"runtimeConfig": {"mac": mac(4)}}), &args, 4),
        ] {
            network = network.with(keys);
            let result = network.call("ADD", "blue").env("CNI_ARGS", args).succeeds();
            assert_eq!(blue.interface("eth0")["address"], mac(last));
            assert_eq!(result["ips"][0]["address"] == "198.18.0.77/24", !args.is_empty());
            network.delete("blue");
        }
    });
}

#[test]
fn a_result_adds_to_the_previous_one_and_leaves_another_networks_default_route() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        let network = Network::on(&daemon).with(json!({"ipam": {"type": "mock"}}));
        let ips = |net: u8| json!([{"address": format!("198.18.{net}.2/24"), "gateway": format!("198.18.{net}.1")}]);
        let default = json!({"dst": "0.0.0.0/0"});
        answer(
            "ADD.result",
            json!({"ips": ips(0), "routes": [default], "dns": {"domain": "test"}}),
        );
        let mut first = network.add("blue");
        first["interfaces"][0]["pciID"] = json!("0000:00:03.0");

        let routes = json!([
            {"dst": "198.19.0.0/24", "mtu": 1300, "advmss": 1200, "priority": 7, "table": 1000},
            {"dst": "198.19.1.0/24", "scope": 253},
            {"dst": "198.19.2.0/24", "gws": ["198.18.1.8", "198.18.1.9"]}]);
        let all_routes = json!([default, routes[0], routes[1], routes[2]]);
        answer("ADD.result", json!({"ips": ips(1), "routes": all_routes, "dns": {}}));
        let chained = network.with(json!({"prevResult": first}));
        let both = chained.call("ADD", "blue").env("CNI_IFNAME", "net1").succeeds();
        assert_eq!(
            (&both["interfaces"][0], &both["ips"][0]),
            (&first["interfaces"][0], &first["ips"][0])
        );
        assert_eq!(
            json!([both["interfaces"][1]["name"], both["ips"][1]["interface"]]),
            json!(["net1", 1])
        );
        assert_eq!((&both["routes"], &both["dns"]), (&all_routes, &json!({"domain": "test"})));
        let table = run("ip -netns blue route show table all");
        for line in [
            "default via 198.18.0.1 dev eth0",
            "198.19.0.0/24 via 198.18.1.1 dev net1 table 1000 metric 7 mtu 1300 advmss 1200",
            "198.19.1.0/24 dev net1 scope link",
            "nexthop via 198.18.1.9 dev net1",
        ] {
            assert_says(&table, line);
        }
        assert_eq!(table.matches("default").count(), 1);
        network.check("blue", &both).env("CNI_IFNAME", "net1").succeeds();
    });
}

#[test]
fn a_pod_that_gets_a_dead_pods_addresses_tells_its_neighbours() {
    with_plugins(|| {
        let (daemon, [blue, ..]) = (switch(""), ["blue", "red", "green"].map(Container::add));
        let network = Network::on(&daemon).with(json!({"ipam": {"type": "mock"}}));
        let add = |pod, last: u8| {
            let ips = [format!("198.18.0.{last}/24"), format!("2001:db8::{last}/64")];
            answer("ADD.result", json!({"ips": ips.map(|it| json!({"address": it}))}));
            network.add(pod)["interfaces"][0]["mac"].as_str().unwrap().to_owned()
        };
        add("blue", 2);
        let old = add("red", 3);
        network.delete("red");
        for address in ["198.18.0.3", "2001:db8::3"] {
            blue.ip(&format!("neighbour replace {address} lladdr {old} dev eth0 nud stale"));
        }
        let new = add("green", 3);
        until("both announcements", || run("ip -netns blue neighbour").matches(&new).count() == 2);
    });
}

#[test]
fn a_socket_is_in_its_pods_own_directory_and_goes_with_it() {
    with_plugins(|| {
        let (daemon, blue) = (switch(""), Container::add("blue"));
        let before = traces(&daemon, "blue");
        for kind in SOCKET_KINDS {
            let network = Network::on(&daemon)
                .with(json!({"kind": kind, "owner": NOBODY, "mode": 660,
                "runtimeConfig": {"mac": "02:00:00:00:00:0b"}}));
            let call = |verb, ifname| {
                let call = network.call(verb, "blue").env("CNI_IFNAME", ifname);
                call.env("CNI_ARGS", "IgnoreUnknown=1;K8S_POD_UID=1234-ab").succeeds()
            };
            let (result, directory) = (call("ADD", "net1"), daemon.dir().join("pods/1234-ab"));
            call("ADD", "net2");
            assert_eq!(socket_of(&result), directory.join("net1.sock"));
            assert_eq!(result["interfaces"][0]["mac"], "02:00:00:00:00:0b");
            let file = socket_of(&result).metadata().unwrap();
            assert!(file.file_type().is_socket() && blue.interface("net1").is_null());
            assert_eq!((file.uid(), file.mode() & 0o777), (NOBODY, 0o660));
            let port = port_of(&daemon, "blue");
            assert_eq!(port.kind, *kind);
            assert_says(&daemon.run(&format!("port show {}", port.name)), "1234-ab/net1.sock");
            call("DEL", "net1");
            assert_eq!(names_in(&directory), ["net2.sock"]);
            call("DEL", "net2");
            assert_eq!(traces(&daemon, "blue"), before);
        }
    });
}

#[test]
fn pods_keep_their_network_through_restarts_reloads_and_changes() {
    with_plugins(|| {
        let file = File::new("version = 1");
        let mut daemon = switch(&file.option());
        let ([blue, ..], network) =
            (["blue", "red", "app"].map(Container::add), Network::on(&daemon));
        let results = ["blue", "red"].map(|pod| network.add(pod));
        let socket = socket_of(&network.with(json!({"kind": "app"})).add("app"));
        let mut program = pvio::Options::new().open(socket.to_str().unwrap()).unwrap();
        let name = port_of(&daemon, "blue").name;
        daemon.run(&format!("port set {name} mtu=1400"));
        daemon.refuses(&format!("port set {name} queues=3"), "restart the pod");
        daemon.refuses(&format!("port set {name} netns=red"), "leave out netns");
        daemon.refuses(&format!("port set {name} ifname="), "an interface with an ifname");
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            restart(&mut daemon, signal, &file.option());
            assert_says(&daemon.run("reload"), "nothing has changed");
            while program.recv().unwrap().is_some() {}
            blue.ip("neighbour flush all");
            blue.ping(3);
            assert_eq!(next_frame(&mut program)[12..14], [8, 6], "blue's ARP request");
            network.check("blue", &results[0]).succeeds();
            assert_eq!(blue.interface("eth0")["mtu"], 1400);
        }
    });
}

#[test]
fn a_daemon_with_the_units_rights_and_no_sight_of_the_runtime_serves_pods() {
    with_plugins(|| {
        let unit = fs::read_to_string(format!("{REPOSITORY}/packaging/pvio.service")).unwrap();
        let granted = unit.lines().find_map(|it| it.strip_prefix("AmbientCapabilities=")).unwrap();
        let granted = format!("-all {granted}").to_lowercase().replace(" cap_", ",+");
        let confined = format!(
            "mount -t tmpfs run /run; umask 077; exec setpriv --reuid {NOBODY} --regid {NOBODY} \
             --clear-groups --pdeathsig keep --no-new-privs --bounding-set {granted} \
             --inh-caps {granted} --ambient-caps {granted} \"$@\""
        );
        // As systemd's hosts have it, whatever this one has.
        run_all(&["mount -t tmpfs -o mode=755 net /dev/net", "mknod -m 666 /dev/net/tun c 10 200"]);
        let mut command = Command::new("unshare");
        command
            .args(words("--net --pid --kill-child --mount-proc sh -ec"))
            .args([&confined, "sh", PVIO]);
        let mut daemon = Daemon::start_with(Path::new(PVIO), command, &[]).unwrap();
        let ([blue, ..], network) =
            (["blue", "red", "app"].map(Container::add), Network::on(&daemon));
        let before = traces(&daemon, "blue");
        let results = ["blue", "red"].map(|pod| network.add(pod));
        blue.ping(3);
        network.check("red", &results[1]).succeeds();
        let socket = socket_of(&network.with(json!({"kind": "app"})).add("app"));
        assert_eq!(socket.parent().unwrap().metadata().unwrap().mode() & 0o777, 0o755);
        network.collect_all_but(&["blue"]).succeeds();
        network.delete("blue");
        assert_eq!(traces(&daemon, "blue"), before);
        daemon.process.signal(Signal::SIGKILL).unwrap();
    });
}

#[test]
fn calls_for_many_pods_at_once_all_succeed() {
    with_plugins(|| {
        let (daemon, blue) = (switch(""), Container::add("blue"));
        let (network, before) = (Network::on(&daemon), traces(&daemon, "blue"));
        let names = Vec::from_iter((10..34).map(|number| format!("pod{number}")));
        names.iter().for_each(|name| drop(run(&format!("ip netns add {name}"))));
        let all_at_once = |verb| {
            let networks = all_kinds().map(|kind| network.with(json!({"kind": kind})));
            let networks = Vec::from_iter(networks).into_iter().cycle();
            let calls = names.iter().zip(networks).map(|(pod, it)| it.call(verb, pod).start());
            Vec::from_iter(Vec::from_iter(calls).iter_mut().map(|call| call.finish().unwrap()))
        };
        let first: Value = serde_json::from_str(&all_at_once("ADD")[0]).unwrap();
        assert_eq!((pods(&daemon), leases("net").len()), (names.clone(), names.len()));
        network.add("blue");
        let address = first["ips"][0]["address"].as_str().unwrap();
        blue.ping(address.split(['.', '/']).nth(3).unwrap().parse().unwrap());
        network.delete("blue");
        all_at_once("DEL");
        assert_eq!(traces(&daemon, "blue"), before);
    });
}

#[test]
fn check_names_what_a_pod_has_lost() {
    with_plugins(|| {
        let (daemon, [blue, _]) = (switch(""), ["blue", "red"].map(Container::add));
        let network = Network::on(&daemon);
        for (damage, says) in [
            ("link set eth0 down", "is down"),
            ("link set eth0 address 02:00:00:00:00:99", "lost the Ethernet address"),
            ("address flush dev eth0", "lost the address 198.18.0."),
            ("link del eth0", "port"),
        ] {
            let result = network.add("blue");
            network.check("blue", &result).succeeds();
            network.check("red", &result).fails(3, "add it first");
            network
                .check("blue", &result)
                .env("CNI_NETNS", "/run/netns/red")
                .fails(3, "add it first");
            blue.ip(damage);
            network.check("blue", &result).fails(101, says);
            network.delete("blue");
        }
        let network = network.with(json!({"kind": "app"}));
        let result = network.add("blue");
        network.call("CHECK", "blue").fails(7, "needs prevResult");
        fs::remove_dir_all(LEASES).unwrap();
        network.check("blue", &result).fails(999, "the IPAM plugin host-local");
        fs::remove_dir_all(socket_of(&result).parent().unwrap()).unwrap();
        network.check("blue", &result).fails(101, "has gone");
        daemon.run(&format!("port down {}", port_of(&daemon, "blue").name));
        network.check("blue", &result).fails(101, "pvio port up");
    });
}

#[test]
fn gc_removes_only_this_networks_stale_attachments_and_frees_their_addresses() {
    with_plugins(|| {
        let daemon = switch("--port app:other");
        let [blue, ..] = ["blue", "red", "stale", "dead", "foreign"].map(Container::add);
        let network = Network::on(&daemon);
        ["blue", "red", "stale", "dead"].iter().for_each(|pod| drop(network.add(pod)));
        let second = network.with(json!({"kind": "app"}));
        let socket = socket_of(&second.call("ADD", "red").env("CNI_IFNAME", "net1").succeeds());
        network.with(json!({"name": "net2", "vlan": 2})).add("foreign");
        destroy("dead");
        until("the dead pod's port to go", || pods(&daemon).len() == 5);

        let leased = leases("net").len();
        network.call("GC", "").succeeds();
        assert_eq!((pods(&daemon).len(), leases("net").len()), (5, leased - 1));
        assert_eq!(network.collect_all_but(&["blue", "red", "unknown"]).succeeds(), Value::Null);
        assert_eq!(pods(&daemon), ["blue", "foreign", "red"]);
        assert_eq!(leases("net"), ["198.18.0.2", "198.18.0.3"]);
        assert!(!socket.parent().unwrap().exists());
        blue.ping(3);

        network.with(json!({"cni.dev/valid-attachments": null})).call("GC", "").succeeds();
        assert_eq!((pods(&daemon), leases("net2").len()), (vec!["foreign".to_owned()], 1));
        assert_eq!(daemon.port("other").origin, "command-line");
    });
}

#[test]
fn gc_and_status_go_on_to_an_ipam_plugin_of_version_1_1_and_return_its_errors() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), ["blue", "red"].map(Container::add));
        let network = Network::on(&daemon).with(json!({"ipam": {"type": "mock"}}));
        answer("ADD.result", json!({"ips": [{"address": "198.18.0.2/24"}]}));
        ["blue", "red"].iter().for_each(|pod| drop(network.add(pod)));
        network.call("STATUS", "").succeeds();
        network.collect_all_but(&["red"]).succeeds();
        let read = |file| fs::read_to_string(format!("/run/plugins/{file}")).unwrap();
        assert_eq!(read("calls"), "ADD blue\nADD red\nSTATUS \nDEL blue\nGC \n");
        assert_says(&read("GC.input"), r#"[{"containerID":"red","ifname":"eth0"}]"#);

        answer("STATUS.error", json!({"code": 50, "msg": "no address is free"}));
        network.call("STATUS", "").fails(50, "no address is free");
        answer("DEL.error", json!({"code": 11, "msg": "busy"}));
        answer("GC.error", json!({"code": 5, "msg": "no disk"}));
        network.collect_all_but(&[]).fails(11, "busy. Also, the IPAM plugin mock: no disk");
        assert!(pods(&daemon).is_empty());
    });
}

#[test]
fn status_and_add_say_when_the_switch_is_full_or_away() {
    with_plugins(|| {
        let ports: String = (1..1023).map(|number| format!(" --port app:a{number}")).collect();
        let (mut daemon, _) = (switch(&ports), ["blue", "red"].map(Container::add));
        let network = Network::on(&daemon).with(json!({"kind": "app"}));
        assert_eq!(network.call("STATUS", "").succeeds(), Value::Null);
        network.add("blue");
        network.call("STATUS", "").fails(50, "which is its limit");
        network.call("ADD", "red").fails(11, "which is its limit");
        // A dead pod makes room at once.
        destroy("blue");
        network.add("red");
        daemon.process.signal(Signal::SIGTERM).unwrap();
        daemon.process.finish().unwrap();
        network.call("STATUS", "").fails(51, "no switch is running");
    });
}
