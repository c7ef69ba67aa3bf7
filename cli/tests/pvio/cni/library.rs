// SPDX-License-Identifier: MIT
//! The plugin as CNI's own library calls it, and as the manual does.

use std::sync::LazyLock;

use super::*;

static RUNTIME: LazyLock<String> = LazyLock::new(|| {
    let scratch = env!("CARGO_TARGET_TMPDIR");
    let (program, mut go) = (format!("{scratch}/cni-runtime"), Command::new("go"));
    go.args(["build", "-o", &program, &format!("{REPOSITORY}/cli/tests/pvio/cni/runtime.go")]);
    go.envs([("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")]);
    let built = go.env("GOCACHE", format!("{scratch}/go")).output();
    assert!(
        built.as_ref().is_ok_and(|it| it.status.success()),
        "run scripts/setup test: {built:?}"
    );
    program
});

fn runtime(verb: &str, list: &Value, pod: &str, capabilities: Value) -> anyhow::Result<String> {
    let args = [["IgnoreUnknown", "1"], ["K8S_POD_NAMESPACE", "shop"], ["K8S_POD_NAME", pod]];
    let about = json!({"ContainerID": pod, "NetNS": format!("/run/netns/{pod}"), "IfName": "eth0",
        "Args": args, "CapabilityArgs": capabilities});
    let call = json!({"List": list, "Path": PLUGINS, "Cache": "/run/cache", "Runtime": about});
    Process::run(Command::new(&*RUNTIME).args([verb, &call.to_string()]))
}

#[test]
fn libcni_adds_checks_and_deletes_pods_with_tuning_behind_the_plugin_in_each_version() {
    with_plugins(|| {
        let (daemon, [blue, _]) = (switch(""), ["blue", "red"].map(Container::add));
        let before = traces(&daemon, "blue");
        for version in ["0.3.0", "0.3.1", "0.4.0", "1.0.0"] {
            let ours = Network::on(&daemon).with(json!({"vlan": 10, "capabilities": {"mac": true},
                "dns": {"nameservers": ["198.18.0.53"]},
                "ipam": {"type": "host-local", "dataDir": LEASES,
                    "ranges": [[{"subnet": "198.18.0.0/24"}], [{"subnet": "2001:db8::/64"}]],
                    "routes": [{"dst": "0.0.0.0/0"}, {"dst": "2001:db8:1::/48", "gw": "2001:db8::99"}]}}));
            let tuning = json!({"type": "tuning", "mtu": 1400, "dataDir": "/run/tuning",
                "sysctl": {"net.ipv4.conf.eth0.arp_filter": "1"}});
            let list = json!({"cniVersion": version, "name": "net", "plugins": [ours.0, tuning]});
            let call = |verb, pod| runtime(verb, &list, pod, json!({}));

            runtime("add", &list, "blue", json!({"mac": "02:00:00:00:00:0b"})).unwrap();
            let result: Value = serde_json::from_str(&call("add", "red").unwrap()).unwrap();
            assert_eq!(result["dns"]["nameservers"], json!(["198.18.0.53"]));
            assert_eq!(result["ips"][1]["version"] == "6", version < "1", "{result}");
            for ip in result["ips"].as_array().unwrap() {
                let (address, _) = ip["address"].as_str().unwrap().split_once('/').unwrap();
                // The first try must succeed.
                run(&format!("ip netns exec blue ping -c 1 -W 60 {address}"));
            }
            let eth0 = blue.interface("eth0");
            assert_eq!(json!([eth0["address"], eth0["mtu"]]), json!(["02:00:00:00:00:0b", 1400]));
            assert_eq!(run("ip netns exec blue sysctl -n net.ipv4.conf.eth0.arp_filter"), "1\n");
            assert_says(&run("ip -netns blue route"), "default via 198.18.0.1 dev eth0");
            assert_says(&run("ip -netns blue -6 route"), "2001:db8:1::/48 via 2001:db8::99");
            let shown = daemon.run(&format!("port show {}", port_of(&daemon, "red").name));
            assert_says(&shown, "From: pod shop/red, container red, as eth0 in the network net");
            assert_says(&shown, "vlan=10");

            if version >= "0.4.0" {
                call("check", "red").unwrap();
                run("ip -netns red -6 route del 2001:db8:1::/48");
                assert_says(&call("check", "red").unwrap_err().to_string(), "lost the route");
            }
            for pod in ["blue", "red", "red"] {
                call("del", pod).unwrap();
            }
            assert_eq!(traces(&daemon, "blue"), before);
        }
    });
}

#[test]
fn libcni_adds_checks_and_deletes_a_pod_with_each_kind_of_socket() {
    with_plugins(|| {
        let (daemon, _) = (switch(""), Container::add("blue"));
        let before = traces(&daemon, "blue");
        for kind in SOCKET_KINDS {
            let ours = Network::on(&daemon).with(json!({"kind": kind}));
            let list = json!({"cniVersion": "1.0.0", "name": "net", "plugins": [ours.0]});
            assert_says(&runtime("add", &list, "blue", json!({})).unwrap(), "198.18.0.");
            assert_eq!(names_in(daemon.dir().join("pods/blue")), ["eth0.sock"]);
            for verb in ["check", "del"] {
                runtime(verb, &list, "blue", json!({})).unwrap();
            }
            assert_eq!(traces(&daemon, "blue"), before);
        }
    });
}

#[test]
fn the_manuals_examples_join_containers() {
    on_own_host(|| {
        assert_says(&follow("docs/cni.md", "Try it by hand"), " 1 received");
        assert_says(&follow("docs/containers.md", "Join two namespaces"), " 3 received");
    });
}
