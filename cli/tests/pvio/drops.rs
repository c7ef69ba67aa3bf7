// SPDX-License-Identifier: MIT
//! Finding out why frames were lost: the status, `pvio dump --drops` and the log.

use std::path::PathBuf;
use std::process::Command;

use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketOption;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionOption;
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pcap_file::pcapng::{Block, PcapNgReader};
use pvio_control::LastDrop;

use crate::rig::*;
use crate::tenants::tagged;

const ALL: Mac = Mac::BROADCAST;

fn arp_from(name: &str, address: [u8; 4]) -> Vec<u8> {
    let mac = Mac::of_name(name).0;
    [&ALL.0[..], &mac, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &mac, &address, &[0; 10]].concat()
}

fn start_dump(daemon: &Daemon, args: &str) -> (Process, PathBuf) {
    let file = daemon.dir().join(format!("{}.capture", daemon.status().unwrap().ports.len()));
    let dump = daemon.start(&format!("dump {args} -w {}", file.display()));
    until("the dump to start", || file.exists());
    (dump, file)
}

/// Each frame of a finished dump: "INTERFACE FLAGS COMMENT", up to the colon, and its bytes.
fn drops_in((mut dump, file): (Process, PathBuf)) -> Vec<(String, Vec<u8>)> {
    dump.finish().unwrap();
    Process::run(Command::new("tcpdump").args(["-Z", "root", "-r"]).arg(&file)).unwrap();
    let mut reader = PcapNgReader::new(std::fs::File::open(file).unwrap()).unwrap();
    let (mut names, mut drops) = (Vec::new(), Vec::new());
    while let Some(block) = reader.next_block() {
        match block.unwrap().0 {
            Block::InterfaceDescription(interface) => names.push(match interface.options.first() {
                Some(InterfaceDescriptionOption::IfName(name)) => name.to_string(),
                _ => String::new(),
            }),
            Block::EnhancedPacket(packet) => {
                let [
                    EnhancedPacketOption::Common(CommonOption::Comment(comment)),
                    EnhancedPacketOption::Flags(flags),
                ] = &packet.options[..]
                else {
                    panic!("{:?}", packet.options)
                };
                let (name, why) =
                    (&names[packet.interface_id as usize], comment.split(':').next().unwrap());
                drops.push((format!("{name} {flags} {why}"), packet.data.to_vec()));
            }
            _ => {}
        }
    }
    drops
}

#[test]
fn the_status_and_a_dump_show_who_broke_which_rule_with_the_latest_first() {
    let daemon = switch(&format!(
        "--port app:a,vlan=10,allow={},allow-ip=10.0.0.1 --port app:b,vlan=10",
        Mac::of_name("a")
    ));
    let [mut a, _b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    let dumps = ["--drops -c 4", "--drops a --vlan 20 -c 1", "--drops -c 1 --filter arp"]
        .map(|it| start_dump(&daemon, it));
    let sent = [
        frame("x", ALL, 60),
        frame("y", ALL, 700),
        tagged(&frame("a", ALL, 80), 20),
        arp_from("a", [10, 0, 0, 2]),
    ];
    a.send(&frame("a", ALL, 60)).unwrap();
    sent.iter().for_each(|frame| a.send(frame).unwrap());
    let [all, of_vlan, filtered] = dumps.map(drops_in);
    let reasons = ["not_allowed", "not_allowed", "wrong_vlan", "ip_not_allowed"];
    assert_eq!(
        all,
        Vec::from_iter(reasons.map(|why| format!("a 1 {why} from a")).into_iter().zip(sent))
    );
    assert_eq!([of_vlan, filtered], [&all[2..3], &all[3..]]);

    let last = |reason: &str| {
        let found = daemon.port("a").last_drops.into_iter().find(|it| it.reason == reason);
        let LastDrop { source, vlan, ip, length, .. } = found.unwrap();
        (source.unwrap(), vlan.unwrap(), ip.map(|ip| ip.to_string()), length.unwrap())
    };
    assert_eq!(last("not_allowed"), (Mac::of_name("y"), 10, None, 700));
    assert_eq!(last("wrong_vlan"), (Mac::of_name("a"), 20, None, 84));
    assert_eq!(last("ip_not_allowed"), (Mac::of_name("a"), 10, Some("10.0.0.2".into()), 42));

    until("the drops to age", || daemon.port("a").last_drops[0].seconds_ago > 0);
    a.send(&tagged(&frame("a", ALL, 60), 30)).unwrap();
    drop(a);
    until("the program to leave", || daemon.port("a").link == Link::Down);
    let drops = daemon.port("a").last_drops;
    assert_eq!((&drops[0].reason[..], drops[0].vlan), ("wrong_vlan", Some(30)));
    assert!(drops[0].seconds_ago < drops[1].seconds_ago);
    assert_says(&daemon.run("status"), &Mac::of_name("y").to_string());
}

#[test]
fn frames_that_a_receiver_loses_are_dumped_with_its_name() {
    let daemon = switch("--port vhost-user:guest");
    let mut a = daemon.open("a", Mode::Served);
    let dump = start_dump(&daemon, "--drops guest -c 1");
    a.send(&frame("a", ALL, 3000)).unwrap();
    assert_eq!(drops_in(dump), [("guest 2 link_down to guest".into(), frame("a", ALL, 3000))]);

    let (_slow, dump) =
        (daemon.open("slow", Mode::Served), start_dump(&daemon, "--drops slow -c 1"));
    until("a full slab", || {
        (0..20).for_each(|_| _ = a.send(&frame("a", ALL, 9000)));
        daemon.port("slow").counters.drops["rx_full"] > 0
    });
    assert_eq!(drops_in(dump), [("slow 2 rx_full to slow".into(), frame("a", ALL, 9000))]);
    assert_eq!(daemon.port("slow").last_drops[0].source, Some(Mac::of_name("a")));
}

#[test]
fn a_dump_takes_a_vlan_and_a_filter_and_refuses_a_bad_one_with_its_position() {
    let daemon = switch("--port app:a,vlan=10 --port app:b,vlan=20");
    let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    let (mut dump, file) = start_dump(&daemon, "--vlan 20 --filter arp -c 1");
    a.send(&arp_from("a", [10, 0, 0, 1])).unwrap();
    until("the first frame", || daemon.port("a").counters.tx_frames == 1);
    b.send(&frame("b", ALL, 60)).unwrap();
    b.send(&arp_from("b", [10, 0, 0, 2])).unwrap();
    dump.finish().unwrap();
    assert!(std::fs::read(&file).unwrap().ends_with(&tagged(&arp_from("b", [10, 0, 0, 2]), 20)));
    let mut bad = daemon.command(&["dump", "-w", "/dev/null", "--filter", "tcp and prot 80"]);
    assert_says(&refusal(&mut bad, 2), "column");
    let mut bad = daemon.command(&words("port add app:c,allow-ip=10.0.0.1+10.0.0.0/33"));
    assert_says(&refusal(&mut bad, 2), "item 2 of allow-ip");
}

#[test]
fn a_failover_and_a_link_change_are_logged_and_flapping_fills_no_log() {
    let daemon = switch("--port app:r1,vlan=10 --port app:r2,vlan=10");
    let [mut r1, mut r2] = ["r1", "r2"].map(|name| daemon.open(name, Mode::Served));
    let advert = frame("vrrp", ALL, 60);
    let mut fail_over = || {
        r1.send(&advert).unwrap();
        while next_frame(&mut r2) != advert {}
        r2.send(&advert).unwrap();
        while next_frame(&mut r1) != advert {}
    };
    fail_over();
    let line =
        format!("address {} in VLAN 10 has moved from port r1 to port r2", Mac::of_name("vrrp"));
    until("the move to be logged", || daemon.process.errors().contains(&line));
    let start = std::time::Instant::now();
    until("a summary", || {
        (0..20).for_each(|_| fail_over());
        daemon.process.errors().contains("more address moves than were logged")
    });
    let most = 2 * 11 * (start.elapsed().as_secs() as usize / 10 + 2);
    assert!(daemon.process.errors().matches("has moved").count() <= most);
    drop(r1);
    until("the link to be logged", || daemon.process.errors().contains("port r1 is down: "));
    assert_eq!(daemon.port("r1").link_changes, 2);
}

#[test]
fn a_virtual_router_that_turns_up_after_its_last_port_went_down_is_logged() {
    let daemon = switch("--port app:r1 --port app:r2");
    let advert = crate::hosts::frame_from(Mac([0, 0, 0x5e, 0, 1, 7]), ALL);
    for name in ["r1", "r2"] {
        let mut router = daemon.open(name, Mode::Served);
        router.send(&advert).unwrap();
        let line = format!("address 00:00:5e:00:01:07 has appeared on port {name}");
        until("the router to be logged", || daemon.process.errors().contains(&line));
        drop(router);
        until("its link to go down", || daemon.port(name).link == Link::Down);
    }
}
