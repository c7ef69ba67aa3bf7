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
    assert!(said.contains("test result: ok. 3 passed"), "the guest's tests failed");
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

#[test]
#[ignore = "it runs in a guest"]
fn a_bond_or_a_team_is_refused_as_an_xdp_port_and_what_is_named_instead_works() {
    let [near, far, end] = [(); 3].map(|()| Namespace::new().unwrap());
    let daemon = switch_in(&near);
    for kind in ["bond", "team"] {
        near.run(&format!("ip link add name my-{kind} up type {kind}")).unwrap();
        daemon.refuses(
            &format!("port add xdp:my-{kind}"),
            "do not reach an AF_XDP socket; put it and a tap port in a Linux bridge",
        );
    }
    daemon.run("port add tap:uplink");
    daemon.run("port add tap:t0");
    for line in [
        "add name member type veth peer name far",
        "set member master my-bond",
        "add name span up type bridge",
        "set my-bond master span",
        "set uplink up master span",
    ] {
        near.run(&format!("ip link {line}")).unwrap();
    }
    end.adopt(&near, "t0", "198.18.0.1/24").unwrap();
    far.adopt(&near, "far", "198.18.0.2/24").unwrap();
    until("an answer through the bond", || end.run("ping -c 1 -W 1 198.18.0.2").is_ok());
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
