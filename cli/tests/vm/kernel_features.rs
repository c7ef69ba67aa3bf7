// SPDX-License-Identifier: MIT
//! Tests that need VLAN interfaces, tunnels or bonds, which a host's kernel may lack. They are
//! ignored on the host. A guest gets a copy of this program, and runs them with a switch of its own.

#[path = "../pvio/differential/compare.rs"]
mod compare;
#[path = "../pvio/differential/flow.rs"]
mod flow;
#[path = "../pvio/differential/network.rs"]
mod network;

use std::path::Path;
use std::process::Command;

use self::network::{Layer, PLAIN_AND_VXLAN};
use crate::guest::*;
use crate::rig::*;

#[test]
fn the_tests_that_need_debians_kernel_pass_in_a_guest() {
    let (dir, tests) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let mut make = Command::new(PVIO);
    make.args(words("lab guest --program /usr/bin/ip --program /usr/bin/nsenter --program"));
    assert!(make.args([&tests, dir.path()]).status().unwrap().success());
    let initramfs = ["-initrd".to_owned(), dir.path().join("initramfs").display().to_string()];
    let guest = Guest::start(&initramfs, "ipv6.disable=0 modules=all", true).ready();
    guest.sh(&format!("mkdir -p $(dirname {PVIO}) && ln -s /bin/pvio {PVIO}"));

    // In the background, since together they may outlast the patience for one command.
    let tests = tests.file_name().unwrap().display();
    let settings = ["PVIO_SEED", "PVIO_FLOWS"]
        .map(|name| std::env::var(name).map_or(String::new(), |value| format!("{name}={value}")));
    guest.sh(&format!(
        "({} /bin/{tests} --ignored --nocapture kernel_features:: >/tmp/said 2>&1; touch /tmp/done) & true",
        settings.join(" ")
    ));
    assert!((0..10).any(|_| {
        guest
            .sh("for i in $(seq 30); do [ -e /tmp/done ] || sleep 1; done; ls /tmp")
            .contains("done")
    }));
    let said = guest.sh("cat /tmp/said");
    println!("{said}");
    assert!(said.contains("test result: ok. 4 passed"), "the guest's tests failed");
}

#[test]
#[ignore = "it runs in a guest"]
fn random_tcp_and_udp_in_vlans_and_tunnels_that_cross_a_veth_cross_the_switch() {
    let [plain, _, vxlan, _] = PLAIN_AND_VXLAN;
    let layers = [
        plain,
        vxlan,
        Layer::of(&["link BELOW type vlan id 5"]),
        Layer::of(&["link BELOW type vlan id 6", "link BELOW type vlan id 7"]),
        Layer::of(&["link BELOW type vlan protocol 802.1ad id 8", "link BELOW type vlan id 9"]),
        Layer::of(&["type geneve id 1 remote OTHER4 udpcsum"]),
        Layer::of(&["type gre local OWN4 remote OTHER4 key 1"]),
        Layer::of(&["type gretap local OWN4 remote OTHER4 key 2 csum"]),
        Layer::of(&["type ip6gretap local OWN6 remote OTHER6 key 3"]),
        Layer { ipv6: false, ..Layer::of(&["type ipip local OWN4 remote OTHER4"]) },
        Layer { ipv4: false, ..Layer::of(&["type sit local OWN4 remote OTHER4"]) },
    ];
    compare::compare(&layers, 100);
}

fn switch_in(namespace: &Namespace) -> Daemon {
    Daemon::start(Path::new(PVIO), &[], Some(namespace)).unwrap()
}

fn links(namespace: &Namespace, lines: &[&str]) {
    lines.iter().for_each(|line| drop(namespace.run(&format!("ip link {line}")).unwrap()));
}

fn await_answer(from: &Namespace, address: &str) {
    until(address, || from.run(&format!("ping -c 1 -W 1 -s 1472 {address}")).is_ok());
}

#[test]
#[ignore = "it runs in a guest"]
fn a_bond_is_refused_as_an_xdp_port_and_as_a_netdev_port_negotiates_lacp_and_fails_over() {
    let [near, far, end] = [(); 3].map(|()| Namespace::new().unwrap());
    let daemon = switch_in(&near);
    let bond = "add name my-bond up type bond mode 802.3ad lacp_rate fast miimon 100";
    links(&near, &[bond, "add name my-team up type team"]);
    for name in ["my-bond", "my-team"] {
        daemon.refuses(&format!("port add xdp:{name}"), &format!("socket; use netdev:{name}"));
    }
    daemon.run("port add netdev:my-bond");
    daemon.run("port add tap:t0");
    links(&far, &[bond]);
    for n in 0..2 {
        let (join, far_path) = (format!("set m{n} master my-bond"), far.path());
        links(&near, &[&format!("add name m{n} type veth peer name m{n} netns {far_path}"), &join]);
        links(&far, &[&join]);
    }
    daemon.refuses("port add netdev:m0", "attach my-bond itself");
    end.adopt(&near, "t0", "198.18.0.1/24").unwrap();
    far.run("ip address add 198.18.0.2/24 dev my-bond").unwrap();
    until("LACP", || near.run("ip -d link show my-bond").unwrap().contains("ad_num_ports 2"));
    for n in 0..2 {
        links(&far, &[&format!("set m{} up", 1 - n), &format!("set m{n} down")]);
        await_answer(&end, "198.18.0.2");
    }
    assert_eq!(daemon.port("my-bond").counters.drops["link_local"], 0);
}

#[test]
#[ignore = "it runs in a guest"]
fn a_netdev_port_leaves_the_hosts_vlan_interfaces_their_frames() {
    let [near, far, end] = [(); 3].map(|()| Namespace::new().unwrap());
    links(&near, &[&format!("add name nic up type veth peer name nic netns {}", far.path())]);
    links(&far, &["set nic up"]);
    let vlan = |namespace: &Namespace, id: u8, host: u8| {
        links(namespace, &[&format!("add link nic name v{id} up type vlan id {id}")]);
        namespace.run(&format!("ip address add 198.18.{id}.{host}/24 dev v{id}")).unwrap();
    };
    (5..=7).for_each(|id| vlan(&far, id, 2));
    vlan(&near, 5, 1);
    let daemon = switch_in(&near);
    daemon.run("port add netdev:nic,trunk=all");
    daemon.run("port add tap:t0,vlan=7");
    end.adopt(&near, "t0", "198.18.7.1/24").unwrap();
    vlan(&near, 6, 1);
    vlan(&near, 7, 3);
    ["198.18.5.1", "198.18.6.1", "198.18.7.3"].iter().for_each(|to| await_answer(&far, to));
    links(&near, &["del v7"]);
    await_answer(&far, "198.18.7.1");
    let learned = daemon.json("macs")["macs"].as_array().unwrap().clone();
    assert!(learned.iter().all(|entry| entry["vlan"] != 5), "{learned:?}");
}

#[test]
#[ignore = "it runs in a guest"]
fn an_xdp_port_gives_the_command_once_its_veths_other_end_has_a_vlan() {
    let [near, far] = [(); 2].map(|()| Namespace::new().unwrap());
    near.run("ip link add name nic up type veth peer name far").unwrap();
    far.adopt(&near, "far", "198.18.0.2/24").unwrap();
    let daemon = switch_in(&near);
    daemon.run("port add xdp:nic");
    until("the link", || daemon.port("nic").link == Link::Up);
    assert_eq!(daemon.port("nic").note, None);
    far.run("ip link add link eth0 name tagged type vlan id 5").unwrap();
    assert_says(&daemon.port("nic").note.unwrap(), "`ethtool -K eth0 txvlan off");
}
