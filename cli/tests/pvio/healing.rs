// SPDX-License-Identifier: MIT
//! A port that the host cannot give is down, says why, harms no other, and comes up by itself.

use std::fs;

use crate::config::{File, app, entry};
use crate::front_end::{FrontEnd, connect};
use crate::hosts::{given, send};
use crate::ivshmem::Ivshmem;
use crate::own_host::*;
use crate::restart::restart;
use crate::rig::*;

pub fn await_link(daemon: &Daemon, name: &str, link: Link) {
    until(&format!("port {name} to be {link}"), || daemon.port(name).link == link);
}

pub fn await_reason(daemon: &Daemon, name: &str, part: &str) {
    until(part, || daemon.port(name).note.is_some_and(|note| note.contains(part)));
    assert_eq!(daemon.port(name).link, Link::Down);
}

/// Attaches to two `app` ports, and sends a frame from one to the other.
pub fn assert_switches(daemon: &Daemon, names: [&str; 2]) {
    let [mut from, mut to] = names.map(|name| daemon.open(name, Mode::Served));
    let sent = frame(names[0], Mac::BROADCAST, 60);
    from.send(&sent).unwrap();
    assert_eq!(next_frame(&mut to), sent);
}

/// Makes a veth from the interface `nic` to the container's eth0.
fn plug_in(far: Container) {
    let queues = "numrxqueues 4 numtxqueues 4";
    run(&format!("ip link add nic up {queues} type veth peer name eth0 {queues} netns far"));
    far.configure(2);
    far.ip("link set eth0 up");
}

/// Waits until a datagram with that many bytes has come from the container to the port.
fn await_datagram(from: Container, to: &mut Port, len: usize) {
    let socket = from.socket();
    until("a datagram from the NIC", || {
        // It fails while the veth has no carrier.
        let _ = socket.send_to(&vec![7; len], BROADCAST);
        std::iter::from_fn(|| Some(to.recv().unwrap()?.data.len())).any(|got| got == 42 + len)
    });
}

#[test]
fn a_nic_that_is_missing_at_the_start_comes_up_when_it_appears_and_the_others_run_meanwhile() {
    on_own_host(|| {
        let file = File::new(entry("xdp", "nic", "") + &app("a", "") + &app("b", ""));
        let daemon = switch(&file.option());
        await_reason(&daemon, "nic", "No such device");
        assert_switches(&daemon, ["a", "b"]);
        assert_says(&daemon.run("reload"), "nic is down: ");

        let far = Container::add("far");
        plug_in(far);
        await_datagram(far, &mut daemon.open("c", Mode::Served), 100);
        await_link(&daemon, "nic", Link::Up);
    });
}

#[test]
fn an_xdp_port_follows_its_interface_when_that_is_made_again_or_its_mtu_or_queues_change() {
    on_own_host(|| {
        let far = Container::add("far");
        plug_in(far);
        // The kernel lets queues be added under an xdp port, but not taken away.
        run_all(&["ip netns exec far ethtool -L eth0 tx 2", "ethtool -L nic rx 2"]);
        let daemon = switch("--port xdp:nic");
        let mut a = daemon.open("a", Mode::Served);
        assert_eq!(daemon.port("nic").queues, 2);
        run_all(&["ethtool -L nic rx 4", "ip netns exec far ethtool -L eth0 tx 4"]);
        until("the new queues", || daemon.port("nic").queues == 4);
        await_datagram(far, &mut a, 100);
        let counted = daemon.port("nic").counters.tx_frames;

        run("ip link del nic");
        plug_in(far);
        await_datagram(far, &mut a, 101);
        assert!(daemon.port("nic").counters.tx_frames > counted);

        run("ip link set nic mtu 9000");
        await_reason(&daemon, "nic", "carries at most");
        run("ip link set nic mtu 3000");
        far.ip("link set eth0 mtu 3000");
        await_datagram(far, &mut a, 2900);
    });
}

#[test]
fn a_tap_comes_back_in_a_named_namespace_that_is_deleted_and_made_again() {
    on_own_host(|| {
        let (daemon, [blue, red]) = two_containers("");
        let address = red.interface("eth0")["address"].take();
        run("ip netns del red");
        await_reason(&daemon, "red", "does not exist");
        assert_eq!(daemon.port("blue").link, Link::Up);
        Container::add("red").configure(2);
        blue.ping(2);
        assert_eq!(red.interface("eth0")["address"], address);
    });
}

#[test]
fn a_tap_that_was_moved_by_hand_comes_back_on_the_host_when_its_namespace_is_deleted() {
    on_own_host(|| {
        let file = File::new(entry("tap", "web", ""));
        let daemon = switch(&file.option());
        let mut a = daemon.open("a", Mode::Served);
        for len in [100, 101] {
            let container = Container::add("blue");
            until("the interface", || !interface("web").is_null());
            run("ip link set web netns blue name eth0 up");
            container.configure(1);
            await_datagram(container, &mut a, len);
            run("ip netns del blue");
        }
    });
}

#[test]
fn the_peer_of_a_port_that_waits_never_falls_into_the_learning_switch() {
    on_own_host(|| {
        let args = "--port xdp:nic,peer=inside --port app:inside --port app:outside";
        let mut daemon = switch(args);
        let mut ports = ["inside", "outside"].map(|name| daemon.open(name, Mode::Served));
        let mut assert_apart = |daemon: &Daemon| {
            await_reason(daemon, "inside", "its peer nic is down");
            for port in &mut ports {
                send(port, &frame(port.name(), Mac::BROADCAST, 60));
            }
            assert_eq!(["inside", "outside"].map(|name| given(daemon, name)), [0, 0]);
        };
        assert_apart(&daemon);
        restart(&mut daemon, Signal::SIGKILL, args);
        assert_apart(&daemon);
        plug_in(Container::add("far"));
        await_link(&daemon, "inside", Link::Up);
        run("ip link del nic");
        await_reason(&daemon, "nic", "No such device");
        assert_apart(&daemon);
    });
}

#[test]
fn a_port_gets_its_socket_when_the_directory_appears() {
    let home = tempfile::tempdir().unwrap();
    let socket = home.path().join("late/a");
    let daemon = switch(&format!("--port app:a,path={}", socket.display()));
    await_reason(&daemon, "a", "make its directory");
    daemon.refuses("gen tx --name a", "port a is down");
    assert_switches(&daemon, ["b", "c"]);
    fs::create_dir(home.path().join("late")).unwrap();
    until("the socket", || pvio::Options::new().open(socket.to_str().unwrap()).is_ok());
}

#[test]
fn sockets_whose_files_or_directory_are_deleted_are_made_again_and_their_clients_stay() {
    let home = tempfile::tempdir().unwrap();
    let socket = home.path().join("a");
    let in_home = app("a", &format!("path = '{}'", socket.display()));
    let file = File::new(in_home + &entry("vm", "vm", "") + &entry("vhost-user", "vhost", ""));
    let daemon = switch(&file.option());
    let open = || pvio::Options::new().open(socket.to_str().unwrap());
    let mut a = open().unwrap();
    let epoch = a.epoch();

    fs::remove_dir_all(&home).unwrap();
    // A reload looks at once, where the switch by itself would take some seconds.
    daemon.run("reload");
    assert_says(&daemon.port("a").note.unwrap(), "make its directory");
    fs::create_dir(&home).unwrap();
    let others = ["vm.sock", "vhost.sock"].map(|name| daemon.dir().join(name));
    others.iter().for_each(|path| fs::remove_file(path).unwrap());
    until("the sockets", || socket.exists() && others.iter().all(|path| path.exists()));

    send(&mut a, &frame("a", Mac::BROADCAST, 60));
    assert_eq!((a.epoch(), daemon.port("a").counters.tx_frames), (epoch, 1));
    drop(a);
    until("the port to open on its new socket", || open().is_ok());
    until("the last to listen", || std::os::unix::net::UnixStream::connect(&others[1]).is_ok());
    until("a QEMU to be taken", || Ivshmem::connect(&daemon, "vm").is_some());
    let _guest = FrontEnd::new(connect(&daemon, "vhost"), 0, 1);
    await_link(&daemon, "vhost", Link::Up);
}

#[test]
fn a_saved_port_of_a_kind_that_is_no_longer_allowed_stays_saved_and_harms_no_other() {
    let mut daemon = switch("");
    for port in ["vhost-user:guest,vlan=7", "app:a"] {
        daemon.run(&format!("port add {port}"));
    }
    restart(&mut daemon, Signal::SIGTERM, "--kinds app");
    await_reason(&daemon, "guest", "no vhost-user ports");
    daemon.run("port add app:b");
    assert_switches(&daemon, ["a", "b"]);
    for (signal, args) in [(Signal::SIGUSR2, "--kinds app"), (Signal::SIGTERM, "")] {
        assert!(!daemon.dir().join("guest.sock").exists());
        restart(&mut daemon, signal, args);
    }
    assert_eq!(daemon.port("guest").options, "vlan=7");
    let _guest = FrontEnd::new(connect(&daemon, "guest"), 0, 1);
    await_link(&daemon, "guest", Link::Up);
}
