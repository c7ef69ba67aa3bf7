// SPDX-License-Identifier: MIT
//! What keeps tenants apart when the operator has set nothing more than their VLANs and addresses.

use crate::front_end::{FrontEnd, connect};
use crate::hosts::*;
use crate::rig::*;
use crate::tenants::tagged;

const ALL: Mac = Mac::BROADCAST;
const VRRP: Mac = Mac([0, 0, 0x5e, 0, 1, 7]);

#[test]
fn a_port_with_no_vlan_setting_neither_reads_nor_writes_a_tenants_vlan_and_is_named() {
    for mode in MODES {
        let daemon = switch(
            "--allow-direct --port app:a,vlan=10 --port app:b,vlan=10 --port app:up,trunk=all \
             --port app:plain --port vhost-user:guest",
        );
        until("the log", || daemon.process.errors().contains("no tenant's VLAN: plain, guest;"));
        let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
        let [mut plain, mut up] = ["plain", "up"].map(|name| daemon.open(name, mode));
        let mut guest = FrontEnd::new(connect(&daemon, "guest"), 0, 1);
        guest.make_room(0, 8, 1);

        // With tenant a's own address, and to tenant b's.
        let (tenants, stray) =
            (frame("a", ALL, 60), tagged(&frame("a", Mac::of_name("b"), 60), 10));
        send(&mut b, &frame("b", Mac::of_name("b"), 60));
        send(&mut a, &tenants);
        assert_eq!(
            [next_frame(&mut b), next_frame(&mut up)],
            [tenants.clone(), tagged(&tenants, 10)]
        );
        send(&mut up, &tagged(&frame("up", ALL, 60), 10));
        assert_eq!(daemon.port("plain").note, None);
        send(&mut plain, &stray);
        assert_eq!(guest.receive(0), stray);
        guest.send(0, &stray, 2048, false);
        assert_eq!(next_frame(&mut plain), stray);
        assert_eq!(["a", "b", "up", "plain"].map(|it| given(&daemon, it)), [1, 2, 1, 1]);
        assert_eq!(owners(&daemon, Mac::of_name("a")), ["a", "guest"]);
        assert_says(&daemon.run("macs"), "(10)");
        for name in ["plain", "guest"] {
            assert_says(&daemon.port(name).note.unwrap(), "trunk=10 or trunk=all");
        }

        send(&mut plain, &frame("plain", ALL, 60));
        assert_eq!(next_frame(&mut up), frame("plain", ALL, 60));
    }
}

#[test]
fn a_tenant_that_cycles_through_addresses_leaves_room_for_hosts_that_join_later() {
    let daemon = switch("--port app:cycling,vlan=20 --port app:a,vlan=10 --port app:b,vlan=10");
    let [mut cycling, mut a, mut b] = ["cycling", "a", "b"].map(|it| daemon.open(it, Mode::Served));
    let mut cycle = |numbers: std::ops::Range<u32>| {
        for [_, high, middle, low] in numbers.map(u32::to_be_bytes) {
            let sent = frame_from(Mac([6, 0, 0, high, middle, low]), ALL);
            while cycling.tx().push_frame(&sent, pvio::Slot::default()).is_err() {
                await_event(&mut cycling, Events::SENT);
            }
        }
        await_event(&mut cycling, Events::SENT);
    };
    cycle(0..300_000);
    send(&mut b, &frame("b", ALL, 60));
    send(&mut a, &frame("a", Mac::of_name("b"), 60));
    cycle(300_000..400_000);
    send(&mut a, &frame("a", Mac::of_name("b"), 60));
    send(&mut b, &frame("b", Mac::of_name("a"), 60));
    assert_eq!(["a", "b"].map(|name| daemon.port(name).counters.tx_flooded), [0, 1]);
}

#[test]
fn an_address_on_a_ports_list_is_that_ports_from_when_its_link_comes_up_until_it_goes_down() {
    let own = Mac::of_name("owner");
    for mode in MODES {
        let daemon = switch(&format!("--allow-direct --port vhost-user:owner,allow={own}"));
        let [mut stranger, mut client] = ["stranger", "client"].map(|name| daemon.open(name, mode));
        send(&mut stranger, &frame_from(own, own));
        assert_eq!(owners(&daemon, own), ["stranger"]);

        let mut owner = FrontEnd::new(connect(&daemon, "owner"), 0, 1);
        owner.make_room(0, 8, 1);
        until("the address to be taken back", || owners(&daemon, own).is_empty());
        owner.send(0, &frame_from(own, own), 2048, false);
        send(&mut stranger, &frame_from(own, own));
        send(&mut client, &frame("client", own, 60));
        assert_eq!((owner.receive(0), given(&daemon, "stranger")), (frame("client", own, 60), 0));
        assert_says(&daemon.run("status"), "stranger: it has sent from addresses that another");

        // As when its guest has migrated to the far side of an uplink.
        drop(owner);
        until("the address to move", || {
            send(&mut stranger, &frame_from(own, own));
            owners(&daemon, own) == ["stranger"]
        });
    }
}

#[test]
fn each_router_gets_the_first_address_on_its_list_and_their_shared_one_fails_over() {
    let Some(site) = Site::new("") else { return };
    let client = site.host("client", 9);
    let routers = [1, 2].map(|n| {
        let router = site.host(&format!("r{n},allow=02:00:00:00:00:0{n}+{VRRP}"), n);
        assert_says(&router.run("ip link show eth0").unwrap(), &format!("02:00:00:00:00:0{n}"));
        router.run(&format!("ip link add vrrp link eth0 address {VRRP} type macvlan")).unwrap();
        router
            .run("sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.rp_filter=0")
            .unwrap();
        router.run("ip address add 198.18.0.7/24 dev vrrp").unwrap();
        router
    });
    for master in [0, 1, 0, 1, 0, 1, 0, 1] {
        routers[1 - master].run("ip link set vrrp down").unwrap();
        routers[master].run("ip link set vrrp up").unwrap();
        routers[master].run("ping -c 1 -w 30 -I vrrp 198.18.0.9").unwrap();
        assert_eq!(owners(&site.daemon, VRRP), [format!("r{}", master + 1)]);
        ping(&client, 7);
    }
    assert!(!site.daemon.process.errors().contains("loop"));
}

#[test]
fn a_port_stays_out_of_the_learning_switch_while_the_peer_that_named_it_is_gone() {
    let mut daemon = switch("--port app:inside");
    ["port add app:outside", "port add app:filter,peer=outside", "port del filter"]
        .into_iter()
        .for_each(|line| drop(daemon.run(line)));
    let is_cut_off = |daemon: &Daemon| {
        let [_inside, mut outside] = ["inside", "outside"].map(|it| daemon.open(it, Mode::Served));
        send(&mut outside, &frame("outside", ALL, 60));
        assert_eq!(given(daemon, "inside"), 0);
        assert_says(&daemon.port("outside").note.unwrap(), "does not exist");
    };
    is_cut_off(&daemon);
    daemon.run("port add app:better,peer=outside");
    assert_eq!(daemon.port("outside").peer.as_deref(), Some("better"));
    daemon.run("port del better");
    daemon.process.signal(Signal::SIGTERM).unwrap();
    daemon.start_again(&words("--port app:inside"), None).unwrap();
    is_cut_off(&daemon);
}

#[test]
fn so_does_one_whose_saved_peer_cannot_be_made_at_the_start() {
    let (mut daemon, place) = (switch("--port app:outside"), tempfile::tempdir().unwrap());
    daemon.run(&format!("port add app:filter,peer=outside,path={}/f", place.path().display()));
    daemon.process.signal(Signal::SIGTERM).unwrap();
    daemon.process.wait().unwrap();
    drop(place);
    daemon.start_again(&words("--port app:outside"), None).unwrap();
    let [_inside, mut outside] = ["inside", "outside"].map(|it| daemon.open(it, Mode::Served));
    send(&mut outside, &frame("outside", ALL, 60));
    assert_eq!(given(&daemon, "inside"), 0);
}
