// SPDX-License-Identifier: MIT
//! Mirrors: what they get, in which form, and which are refused.

use std::collections::BTreeMap;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use pcap_file::pcap::PcapReader;

use crate::front_end::{FrontEnd, MERGEABLE, connect};
use crate::rig::*;
use crate::tenants::tagged;

const ALL: Mac = Mac::BROADCAST;

#[test]
fn a_mirror_gets_each_frame_of_its_ports_or_vlans_once_and_sends_nothing() {
    let daemon = switch(
        "--port app:a,vlan=10 --port app:b,vlan=10 --port app:c,vlan=10 --port app:d,vlan=20 --port app:loose \
         --port app:of_ab,mirror=a+b --port app:of_10,mirror-vlan=10 --port app:in_10,mirror=all,vlan=10 --port app:of_all,mirror=all",
    );
    let [mut a, mut b, mut c, mut d, mut loose, mut of_ab, mut of_10, mut in_10, mut of_all] =
        ["a", "b", "c", "d", "loose", "of_ab", "of_10", "in_10", "of_all"]
            .map(|it| daemon.open(it, Mode::Served));
    let send = |port: &mut Port, frame: Vec<u8>| {
        let before = daemon.port(port.name()).counters.tx_frames;
        port.send(&frame).unwrap();
        until("the frame to be sent", || daemon.port(port.name()).counters.tx_frames > before);
    };
    send(&mut b, frame("b", ALL, 200));
    send(&mut a, frame("a", Mac::of_name("b"), 210));
    send(&mut c, frame("c", Mac::of_name("b"), 220));
    send(&mut c, frame("c", Mac::of_name("c"), 230));
    send(&mut d, frame("d", ALL, 240));
    send(&mut d, tagged(&frame("d", ALL, 250), 10));
    send(&mut loose, tagged(&frame("loose", ALL, 260), 10));
    send(&mut of_ab, frame("of_ab", ALL, 270));
    let mut got = [&mut of_ab, &mut of_10, &mut of_all, &mut in_10].map(|mirror| {
        let name = mirror.name().to_owned();
        let count = |it: PortStatus| it.counters.rx_queued + it.counters.rx_frames;
        Vec::from_iter((0..count(daemon.port(&name))).map(|_| next_frame(mirror).len()))
    });
    got.iter_mut().for_each(|lengths| lengths.sort());
    assert_eq!(got[0], [204, 214, 224]);
    assert_eq!([&got[1], &got[3]], [&[204, 214, 224, 234], &[200, 210, 220, 230]]);
    assert_eq!(got[2], [204, 214, 224, 234, 244, 264]);
    assert_eq!(daemon.port("of_ab").counters.drops["mirror"], 1);

    daemon.run("port set of_ab mirror=d");
    send(&mut a, frame("a", ALL, 300));
    send(&mut d, frame("d", ALL, 310));
    assert_eq!(next_frame(&mut of_ab).len(), 314);
}

#[test]
fn a_guest_can_be_a_mirror_and_an_added_mirror_outlasts_a_restart() {
    let args = "--port vhost-user:guest,mirror=a --port app:a";
    let mut daemon = switch(args);
    daemon.run("port add app:ids,mirror=a");
    daemon.process.signal(Signal::SIGUSR2).unwrap();
    daemon.process.wait().unwrap();
    daemon.start_again(&words(args), None).unwrap();
    let mut guest = FrontEnd::new(connect(&daemon, "guest"), MERGEABLE, 1);
    guest.make_room(0, 8, 1);
    let [mut a, mut ids] = ["a", "ids"].map(|name| daemon.open(name, Mode::Served));
    until("the guest's link", || daemon.port("guest").link == Link::Up);
    for sent in [60, 1514].map(|len| frame("a", Mac::of_name("a"), len)) {
        a.send(&sent).unwrap();
        assert_eq!([guest.receive(0), next_frame(&mut ids)], [&sent[..]; 2]);
    }
}

#[test]
fn a_mirror_that_reads_nothing_delays_nobody_and_counts_what_it_loses() {
    let daemon = switch("--port app:slow,mirror=all");
    let _slow = daemon.open("slow", Mode::Served);
    let [mut a, mut b] = ["a", "b"].map(|name| daemon.open(name, Mode::Served));
    for _ in 0..1000 {
        a.send(&frame("a", ALL, 9000)).unwrap();
        assert_eq!(next_frame(&mut b).len(), 9000);
    }
    let counters = daemon.port("slow").counters;
    assert!(
        counters.drops["rx_full"] > 0 && counters.drops["rx_full"] + counters.rx_queued == 1000
    );
}

#[test]
fn mirrors_that_could_loop_are_refused_and_one_of_a_missing_port_waits() {
    let daemon = switch("--port app:first,mirror=later");
    assert_says(&refusal(&mut daemon.command(&words("port add app:m,mirror=m")), 2), "of itself");
    assert_says(
        &refusal(&mut daemon.command(&words("port add app:m,mirror=x,peer=y")), 2),
        "could loop",
    );
    daemon.refuses("port add app:m,mirror=first", "a mirror of a mirror");
    daemon.refuses("port add app:later,mirror=all", "a mirror of a mirror");
    daemon.refuses("port add app:m,peer=first", "wired to the mirror");
    let mut first = daemon.open("first", Mode::Served);
    assert_says(&daemon.run("status"), "waits to mirror later, which does not exist yet");
    let mut later = daemon.open("later", Mode::Served);
    later.send(&frame("later", ALL, 60)).unwrap();
    assert_eq!(next_frame(&mut first), frame("later", ALL, 60));
    (1..32).for_each(|n| drop(daemon.run(&format!("port add app:m{n},mirror-vlan={n}"))));
    daemon.refuses("port add app:m,mirror=all", "32 mirrors, which is the limit");
}

#[test]
fn a_mirror_whose_copies_come_back_into_the_switch_is_blocked_until_that_ends() {
    // In the last two, no address moves.
    for (ours, theirs) in [("", ""), (",vlan=10", ",trunk=10"), (",vlan=10", ""), ("", ",vlan=20")]
    {
        let daemon = switch(&format!(
            "--port app:ids,mirror=all --port app:a{ours} --port app:back{theirs}"
        ));
        let [mut a, mut back, mut ids] =
            ["a", "back", "ids"].map(|it| daemon.open(it, Mode::Served));
        (0..100).for_each(|_| a.send(&frame("a", Mac::of_name("b"), 60)).unwrap());
        until("the mirror to be blocked", || {
            for _ in 0..2000 {
                ids.recv().unwrap().map(|it| it.data.to_vec()).inspect(|it| _ = back.send(it));
            }
            !daemon.port("ids").blocked_vlans.is_empty()
        });
        assert_says(&daemon.port("ids").note.unwrap(), "makes a loop with port back");
        assert!(daemon.port("back").blocked_vlans.is_empty());
        until("the mirror to work again", || daemon.port("ids").blocked_vlans.is_empty());
    }
}

/// The bytes that were sent to that TCP port, from frames that must all be fit for a wire.
fn reassemble(capture: &[u8], port: u16) -> Vec<u8> {
    let (mut reader, mut parts, mut first) =
        (PcapReader::new(capture).unwrap(), BTreeMap::new(), 0);
    while let Some(Ok(packet)) = reader.next_packet() {
        assert!(packet.data().len() <= 1514, "a frame of {} bytes", packet.data().len());
        let sliced = SlicedPacket::from_ethernet(packet.data()).unwrap();
        let (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Tcp(tcp))) =
            (sliced.net, sliced.transport)
        else {
            continue;
        };
        let sum = tcp.calc_checksum_ipv4(ip.header().source(), ip.header().destination());
        assert_eq!(sum, Ok(tcp.checksum()));
        if tcp.destination_port() == port && tcp.syn() {
            first = tcp.sequence_number().wrapping_add(1);
        } else if tcp.destination_port() == port {
            let offset = tcp.sequence_number().wrapping_sub(first) as usize;
            parts.extend((offset..).zip(tcp.payload().iter().copied()));
        }
    }
    parts.into_values().collect()
}

#[test]
fn an_ids_reassembles_every_byte_of_a_transfer_between_offloading_containers() {
    use std::io::{Read, Write};
    if !has_root() {
        return;
    }
    let [home, a, b] = [(); 3].map(|()| Namespace::new().unwrap());
    let args = words("--port tap:a --port tap:b --port tap:ids,mirror=a");
    let daemon = Daemon::start(PVIO.as_ref(), &args, Some(&home)).unwrap();
    a.adopt(&home, "a", "198.18.0.1/24").unwrap();
    b.adopt(&home, "b", "198.18.0.2/24").unwrap();
    home.run("ip link set ids up").unwrap();
    let file = daemon.dir().join("ids.pcap");
    let options = words("-i ids -n -U -B 32768 -s 9000 -Z root -w");
    let ids = Process::start(home.command("tcpdump").args(options).arg(&file)).unwrap();
    until("tcpdump", || ids.errors().contains("listening"));

    let sent =
        Vec::from_iter((0..1_552_000u32).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 24) as u8));
    let listener = b.enter(|| Ok(std::net::TcpListener::bind("198.18.0.2:5000")?)).unwrap();
    let mut client = a.enter(|| Ok(std::net::TcpStream::connect("198.18.0.2:5000")?)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| client.write_all(&sent).unwrap());
        listener.accept().unwrap().0.read_exact(&mut vec![0; sent.len()]).unwrap();
    });
    let PortStatus { counters, .. } = daemon.port("a");
    assert!(counters.tx_bytes / counters.tx_frames > 1514, "the sender did not offload");
    until("all the bytes", || reassemble(&std::fs::read(&file).unwrap(), 5000) == sent);
}
