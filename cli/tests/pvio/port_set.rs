// SPDX-License-Identifier: MIT
//! `pvio port set`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::{Value, json};

use crate::config::{File, app, entry};
use crate::front_end::{FrontEnd, connect, guest, numbered};
use crate::healing::await_link;
use crate::hosts::given;
use crate::ivshmem::Ivshmem;
use crate::own_host::*;
use crate::restart::restart;
use crate::rig::*;

/// Changes a port's options, and calls `exchange` with rising numbers before, meanwhile and after.
fn set_under_traffic(daemon: &Daemon, name: &str, options: &str, exchange: &mut impl FnMut(u32)) {
    exchange(0);
    let mut command = daemon.start(&format!("port set {name} {options}"));
    (1..).take_while(|_| command.check_alive().is_ok()).for_each(&mut *exchange);
    exchange(0);
    assert_eq!(command.finish().unwrap(), format!("Changed {name}.\n"), "{options}");
}

/// For [`set_under_traffic`]. The frames may arrive with a VLAN tag.
fn exchange_between<'a>(from: &'a mut Port, to: &'a mut Port) -> impl FnMut(u32) + 'a {
    move |round| {
        let burst = (0..16).map(|n| numbered(from.name(), Mac::of_name(to.name()), round * 16 + n));
        let burst: Vec<_> = burst.collect();
        burst.iter().for_each(|frame| from.send(frame).unwrap());
        burst.iter().for_each(|frame| assert!(next_frame(to).ends_with(&frame[12..])));
    }
}

fn assert_disconnects(daemon: &Daemon, name: &str, options: &str) {
    assert_says(&daemon.run(&format!("port set {name} {options}")), "was disconnected");
}

fn assert_closed(mut stream: &UnixStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap(), 0);
}

#[test]
fn vlans_wires_and_rates_change_under_traffic_that_loses_no_frame() {
    let daemon = switch("--port app:a,vlan=5 --port app:b,trunk=5+6 --port app:six,vlan=6");
    let [mut a, mut b, _six] = ["a", "b", "six"].map(|name| daemon.open(name, Mode::Served));
    let epoch = a.epoch();
    for (options, is_heard_in_vlan_6) in [
        ("rate=100M bitrate=100G", false),
        ("vlan=6", true),
        ("peer=b", false),
        ("peer= rate=,bitrate=", true),
        ("vlan=5", false),
    ] {
        set_under_traffic(&daemon, "a", options, &mut exchange_between(&mut a, &mut b));
        let before = given(&daemon, "six");
        exchange_between(&mut a, &mut b)(0);
        await_event(&mut a, Events::SENT);
        assert_eq!(given(&daemon, "six") > before, is_heard_in_vlan_6, "{options}");
    }
    assert_eq!((a.epoch(), &daemon.port("a").options[..]), (epoch, "vlan=5"));

    daemon.run("port set a rate=100");
    let before = given(&daemon, "b");
    (0..500).for_each(|_| a.send(&frame("a", Mac::BROADCAST, 60)).unwrap());
    until("the first frames", || given(&daemon, "b") > before);
    assert!(given(&daemon, "b") < before + 500);
}

#[test]
fn a_sockets_path_owner_and_mode_change_while_its_program_stays_attached() {
    if !has_root() {
        return;
    }
    let (daemon, home) = (switch("--port app:a"), tempfile::tempdir().unwrap());
    let (old, new) = (daemon.dir().join("a.sock"), home.path().join("a"));
    let mut a = pvio::Options::new().open(old.to_str().unwrap()).unwrap();
    let (mut b, epoch) = (daemon.open("b", Mode::Served), a.epoch());
    for (options, path, access) in [
        (format!("owner={NOBODY}:{NOBODY}"), &old, (NOBODY, NOBODY, 0o600)),
        ("mode=660".into(), &old, (NOBODY, NOBODY, 0o660)),
        (format!("path={}", new.display()), &new, (NOBODY, NOBODY, 0o660)),
        ("owner= mode=".into(), &new, (0, 0, 0o600)),
    ] {
        set_under_traffic(&daemon, "a", &options, &mut exchange_between(&mut a, &mut b));
        let file = fs::metadata(path).unwrap();
        assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), access, "{options}");
    }
    assert_eq!((a.epoch(), old.exists()), (epoch, false));
    drop(a);
    until("the new socket", || pvio::Options::new().open(new.to_str().unwrap()).is_ok());
}

#[test]
fn a_guest_stays_connected_while_its_socket_moves_and_the_next_finds_the_new_one() {
    let daemon = switch("--port vhost-user:v");
    let (mut first, mut a) = (guest(&daemon, "v", 0), daemon.open("a", Mode::Served));
    await_link(&daemon, "v", Link::Up);
    let options = format!("path={}/moved.sock", daemon.dir().display());
    set_under_traffic(&daemon, "v", &options, &mut |round| {
        let sent = numbered("v", Mac::BROADCAST, round);
        first.send(0, &sent, 2048, false);
        assert_eq!(next_frame(&mut a), sent);
    });
    drop(first);
    await_link(&daemon, "v", Link::Down);
    let _next = guest(&daemon, "moved", 0);
    await_link(&daemon, "v", Link::Up);
}

#[test]
fn a_containers_mtu_address_offloads_and_name_change_under_traffic_that_loses_no_frame() {
    on_own_host(|| {
        let (daemon, containers @ [blue, _]) = two_containers("");
        let (first, sockets) = (blue.interface("eth0"), containers.map(Container::socket));
        let mut exchange = |round: u32| {
            for sender in &sockets {
                sender.send_to(&round.to_le_bytes(), BROADCAST).unwrap();
                // The sender hears its own broadcast too.
                for receiver in &sockets {
                    let mut got = [0; 4];
                    receiver.recv(&mut got).unwrap();
                    assert_eq!(u32::from_le_bytes(got), round);
                }
            }
        };
        for (options, name, key, value) in [
            ("mtu=9000", "eth0", "mtu", json!(9000)),
            ("mac=02:00:00:00:00:0a", "eth0", "address", json!("02:00:00:00:00:0a")),
            ("ifname=net1", "net1", "mtu", json!(9000)),
            ("mtu= ifname=eth0", "eth0", "mtu", json!(1500)),
            ("mac=", "eth0", "address", first["address"].clone()),
        ] {
            set_under_traffic(&daemon, "blue", options, &mut exchange);
            let now = blue.interface(name);
            assert_eq!((&now[key], &now["ifindex"]), (&value, &first["ifindex"]), "{options}");
        }
        for (options, state) in [("offload=off", "off"), ("offload=", "on")] {
            set_under_traffic(&daemon, "blue", options, &mut exchange);
            let features = run("ip netns exec blue ethtool --show-features eth0");
            assert_says(&features, &format!("tcp-segmentation-offload: {state}"));
        }
    });
}

#[test]
fn a_new_namespace_disconnects_the_old_container_and_says_so() {
    on_own_host(|| {
        let (daemon, [blue, red]) = two_containers("");
        daemon.refuses("port set blue netns=typo", "does not exist");
        daemon.refuses("port set blue netns=red", "eth0");
        blue.ping(2);
        let green = Container::add("green");
        assert_disconnects(&daemon, "blue", "netns=green");
        assert!(blue.interface("eth0").is_null());
        green.configure(3);
        red.ping(3);
    });
}

#[test]
fn a_change_that_a_guest_learns_only_as_it_connects_disconnects_it_and_says_so() {
    let daemon = switch("--port vhost-user:v --port vm:vm");
    assert_eq!(daemon.run("port set v offload=off"), "Changed v.\n");
    for options in ["offload=", "listen=off"] {
        let guest = FrontEnd::new(connect(&daemon, "v"), 0, 1);
        assert_disconnects(&daemon, "v", options);
        assert_closed(&guest.stream);
    }
    let qemu = UnixListener::bind(daemon.dir().join("v.sock")).unwrap();
    qemu.set_nonblocking(true).unwrap();
    until("the switch to connect", || qemu.accept().is_ok());

    assert_eq!(daemon.run("port set vm mac=02:00:00:00:00:0a"), "Changed vm.\n");
    let qemu = Ivshmem::connect(&daemon, "vm").unwrap();
    assert_eq!(daemon.run("port set vm vlan=5"), "Changed vm.\n");
    assert_disconnects(&daemon, "vm", "mac=02:00:00:00:00:0b");
    assert_closed(&qemu.stream);
    assert!(Ivshmem::connect(&daemon, "vm").is_some());
}

#[test]
fn a_direct_program_is_given_no_rules_and_is_disconnected_when_it_loses_direct_mode() {
    let daemon = switch("--allow-direct --port app:a,direct=on");
    let socket = daemon.dir().join("a.sock");
    let open = |mode| pvio::Options::new().mode(mode).open(socket.to_str().unwrap());
    let mut direct = open(Mode::Direct).unwrap();
    daemon.refuses("port set a direct= vlan=5", "no rule can hold");
    assert_disconnects(&daemon, "a", "direct=off");
    until("the program to be told", || direct.sync().is_err());
    assert_says(&open(Mode::Direct).err().unwrap().to_string(), "direct=on");
    assert_eq!(open(Mode::Served).unwrap().mode(), Mode::Served);
}

#[test]
fn a_change_is_saved_for_an_added_port_and_a_reload_restores_a_files_values() {
    let file = File::new(app("listed", "vlan = 5"));
    let mut daemon = switch(&file.option());
    daemon.run("port add app:added,vlan=5,rate=1k");
    let options = |daemon: &Daemon| ["added", "listed"].map(|name| daemon.port(name).options);
    let change = |daemon: &Daemon| daemon.run("port set listed vlan=6 mode=660");
    daemon.run("port set added vlan=6 rate=");
    change(&daemon);
    assert_eq!(options(&daemon), ["vlan=6", "mode=660,vlan=6"]);
    assert_says(&change(&daemon), "already has");
    assert_eq!(daemon.json("reload")["changed"], json!(["listed"]));
    assert_eq!(options(&daemon), ["vlan=6", "vlan=5"]);
    assert_eq!(fs::metadata(daemon.dir().join("listed.sock")).unwrap().mode() & 0o777, 0o600);
    change(&daemon);
    restart(&mut daemon, Signal::SIGTERM, &file.option());
    assert_eq!(options(&daemon), ["vlan=6", "vlan=5"]);
}

#[test]
fn a_temporary_port_takes_rules_and_they_end_with_it() {
    let daemon = switch("--port app:b,vlan=5");
    let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    daemon.run("port set a vlan=5");
    exchange_between(&mut a, &mut b)(0);
    daemon.refuses("port set a mode=660", "has no socket");
    drop(a);
    until("the port to go", || daemon.status().unwrap().ports.len() == 1);
    let _again = daemon.open("a", Mode::Served);
    assert_eq!(daemon.port("a").options, "");
    assert!(!daemon.dir().join("added.json").exists());
}

#[test]
fn a_refused_change_leaves_the_options_and_the_socket_as_they_were() {
    let daemon = switch("--port app:b,peer=c");
    daemon.run("port add app:a,vlan=5");
    let socket = daemon.dir().join("a.sock");
    let state = || {
        let saved = fs::read_to_string(daemon.dir().join("added.json")).unwrap();
        (daemon.json("port show a"), fs::metadata(&socket).unwrap().mode(), saved)
    };
    let before = state();
    // From here on, saving fails as on a full disk, after the socket has been changed.
    fs::create_dir(daemon.dir().join("added.json.pvio-draft")).unwrap();
    for (options, says) in [
        ("vlan=6 colour=red", "no option"),
        ("vlan=6 mtu=9000", "take only"),
        ("mode=660 peer=c", "one peer"),
        ("vlan=6 path=/nonexistent/a", "make its directory"),
        (&format!("path={}/b.sock", daemon.dir().display()), "its own path"),
        ("mode=666", "cannot save"),
        (&format!("path={}/moved.sock", daemon.dir().display()), "cannot save"),
    ] {
        daemon.refuses(&format!("port set a {options}"), says);
        assert_eq!(state(), before, "{options}");
    }
    daemon.refuses("port set nobody vlan=6", "there is no port");
    assert!(!daemon.dir().join("moved.sock").exists());
    pvio::Options::new().open(socket.to_str().unwrap()).unwrap();
}

#[test]
fn a_refused_change_leaves_interfaces_as_they_were_even_where_they_were_set_by_hand() {
    on_own_host(|| {
        let ports =
            |[host, moved]: [&str; 2]| entry("tap", "host", host) + &entry("tap", "moved", moved);
        let file = File::new(ports(["", ""]) + &entry("tap", "last", ""));
        let (daemon, blue) = (switch(&file.option()), Container::add("blue"));
        run("ip link set host mtu 4000 address 02:00:00:00:00:01");
        run("ip link set moved netns blue name eth0 mtu 4000 up");
        let state = || {
            let settings = |it: Value| ["ifindex", "mtu", "address"].map(|key| it[key].clone());
            let ports =
                ["host", "moved"].map(|name| daemon.port(name)).map(|it| (it.options, it.note));
            let features = run("ethtool --show-features host");
            ([interface("host"), blue.interface("eth0")].map(settings), ports, features)
        };
        let before = state();

        let changed = "mtu = 1400\nmac = '02:00:00:00:00:0a'\noffload = false\nifname = ";
        let changes = ports([&format!("{changed}'x'"), &format!("{changed}'y'")]);
        file.write(changes + &entry("tap", "last", "ifname = 'lo'"));
        daemon.refuses("reload", "another interface has that name");
        assert_eq!(state(), before);
        for name in ["host", "moved"] {
            let change = format!("port set {name} mtu=1400 mac=02:00:00:00:00:0a ifname=lo");
            daemon.refuses(&change, "another interface has that name");
            assert_eq!(state(), before, "{name}");
        }
    });
}
