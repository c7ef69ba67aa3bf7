// SPDX-License-Identifier: MIT

use std::fs;
use std::process::Command;
use std::time::Duration;

use pcap_file::pcap::{PcapHeader, PcapPacket, PcapTsResolution, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::EnhancedPacketBlock;
use pcap_file::pcapng::blocks::interface_description::InterfaceDescriptionBlock;
use pcap_file::{DataLink, Endianness};

use crate::rig::*;

fn frames() -> Vec<Vec<u8>> {
    [14, 61, 1514, 9001].map(|len| frame("x", Mac::of_name("y"), len)).into()
}

fn pcap(header: PcapHeader) -> Vec<u8> {
    pcap_of(header, frames())
}

pub fn pcap_of(header: PcapHeader, frames: Vec<Vec<u8>>) -> Vec<u8> {
    let mut writer = PcapWriter::with_header(Vec::new(), header).unwrap();
    for frame in frames {
        writer
            .write_packet(&PcapPacket::new(Duration::ZERO, frame.len() as u32, frame).unwrap())
            .unwrap();
    }
    writer.into_inner()
}

fn pcapng(endianness: Endianness) -> Vec<u8> {
    let mut writer = PcapNgWriter::with_endianness(Vec::new(), endianness).unwrap();
    writer.write_pcapng_block(InterfaceDescriptionBlock::new(DataLink::ETHERNET, 0)).unwrap();
    for frame in frames() {
        writer
            .write_pcapng_block(EnhancedPacketBlock {
                original_len: frame.len() as u32,
                data: frame.into(),
                ..Default::default()
            })
            .unwrap();
    }
    writer.into_inner()
}

fn replay_line(daemon: &Daemon, file: &[u8]) -> String {
    let path = daemon.dir().join("capture");
    fs::write(&path, file).unwrap();
    format!("gen tx --name a --pcap {}", path.display())
}

#[test]
fn every_form_of_capture_is_replayed_byte_for_byte() {
    let daemon = switch("");
    let mut b = daemon.open("b", Mode::Served);
    for (endianness, ts_resolution) in [
        (Endianness::Big, PcapTsResolution::MicroSecond),
        (Endianness::Little, PcapTsResolution::NanoSecond),
    ] {
        for file in [
            pcap(PcapHeader { endianness, ts_resolution, ..Default::default() }),
            pcapng(endianness),
        ] {
            assert_eq!(daemon.json(&replay_line(&daemon, &file))["frames"], 4);
            assert_eq!((0..4).map(|_| next_frame(&mut b)).collect::<Vec<_>>(), frames());
        }
    }
}

#[test]
fn of_a_capture_with_several_link_types_the_ethernet_frames_play_and_the_rest_are_counted() {
    let daemon = switch("");
    let mut b = daemon.open("b", Mode::Served);
    let mut writer = PcapNgWriter::new(Vec::new()).unwrap();
    for link in [DataLink::LINUX_SLL, DataLink::ETHERNET, DataLink::NULL, DataLink::LINUX_SLL] {
        writer.write_pcapng_block(InterfaceDescriptionBlock::new(link, 0)).unwrap();
    }
    for (frame, interface_id) in frames().iter().flat_map(|frame| (0..4).map(move |n| (frame, n))) {
        let (original_len, data) = (frame.len() as u32, frame.into());
        let packet = EnhancedPacketBlock { interface_id, original_len, data, ..Default::default() };
        writer.write_pcapng_block(packet).unwrap();
    }
    let mut replay = daemon.start(&replay_line(&daemon, &writer.into_inner()));
    assert_says(&replay.finish().unwrap(), "sent 4 frames");
    assert_eq!((0..4).map(|_| next_frame(&mut b)).collect::<Vec<_>>(), frames());
    assert_says(&replay.errors(), "leaving out 8 LINUX_SLL packets");
    assert_says(&replay.errors(), "leaving out 4 NULL packets");
}

#[test]
fn a_replay_loops_for_a_count_and_takes_new_addresses() {
    let daemon = switch("");
    let mut b = daemon.open("b", Mode::Served);
    let mut receiver = daemon.receiver("c", "--count 10");
    daemon.run(&format!(
        "{} --count 10 --dst ff:ff:ff:ff:ff:ff --mac 02:00:00:00:00:07",
        replay_line(&daemon, &pcapng(Endianness::Little))
    ));
    next_frame(&mut b);
    for sent in frames().iter().cycle().take(10) {
        assert_eq!(next_frame(&mut b), [&[0xff; 6][..], &[2, 0, 0, 0, 0, 7], &sent[12..]].concat());
    }
    let report: serde_json::Value = receiver.report().unwrap();
    assert_eq!([&report["frames"], &report["checked"]], [10, 0]);
}

#[test]
fn a_capture_that_cannot_be_replayed_gets_one_line_and_sends_nothing() {
    let daemon = switch("--port app:a");
    for file in [pcap(PcapHeader::default()), pcapng(Endianness::Little)] {
        daemon.refuses(
            &replay_line(&daemon, &file[..file.len() - 1]),
            "is cut off after 3 whole frames",
        );
        daemon.refuses(&replay_line(&daemon, &file[..10]), "is cut off after 0 whole frames");
    }
    let cooked = pcap(PcapHeader { datalink: DataLink::LINUX_SLL, ..Default::default() });
    daemon.refuses(&replay_line(&daemon, &cooked), "not Ethernet frames");
    daemon.refuses(&replay_line(&daemon, &pcap(PcapHeader::default())[..24]), "has no frame");
    daemon.refuses(
        &replay_line(&daemon, b"No. Time Source Destination Protocol Length\r\n"),
        "is not a pcap or pcapng file",
    );
    daemon.refuses(&replay_line(&daemon, &[0x1f, 0x8b, 8]), "gunzip");
    daemon.refuses("gen tx --name a --pcap /nonexistent", "cannot read");
    assert_eq!(daemon.port("a").counters.tx_frames, 0);
}

fn await_dumps(daemon: &Daemon, count: usize) {
    until("the dumps to start", || {
        daemon.status().unwrap().ports.iter().filter(|port| port.kind == "dump").count() == count
    });
}

#[test]
fn tcpdump_reads_a_dump_of_one_port_through_a_pipe() {
    for mode in MODES {
        let daemon = switch("--allow-direct");
        let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| daemon.open(name, mode));
        for port in [&mut b, &mut c] {
            port.send(&frame(port.name(), Mac::of_name(port.name()), 60)).unwrap();
            await_event(port, Events::SENT);
        }
        let script = r#""$0" dump b --dir "$1" --count 2 | tcpdump -e -n -q -r -"#;
        let mut tcpdump =
            Process::start(Command::new("sh").args(["-c", script, PVIO]).arg(daemon.dir()))
                .unwrap();
        await_dumps(&daemon, 1);
        a.send(&frame("a", Mac::of_name("c"), 100)).unwrap();
        a.send(&frame("a", Mac::of_name("b"), 200)).unwrap();
        assert_eq!(next_frame(&mut b).len(), 200);
        b.send(&frame("b", Mac::of_name("a"), 300)).unwrap();
        let shown = tcpdump.finish().unwrap();
        for (from, to, len) in [("a", "b", 200), ("b", "a", 300)] {
            assert_says(
                &shown,
                &format!(
                    "{} > {}, Unknown Ethertype (0x88b6), length {len}",
                    Mac::of_name(from),
                    Mac::of_name(to)
                ),
            );
        }
    }
}

#[test]
fn a_dump_to_a_file_ends_whole_on_a_signal_and_can_be_replayed() {
    let daemon = switch("");
    let path = daemon.dir().join("all.pcap");
    let mut dump = daemon.start(&format!("dump --json -w {}", path.display()));
    await_dumps(&daemon, 1);
    let _more: Vec<Port> = (0..3).map(|_| daemon.options().monitor(None).unwrap()).collect();
    daemon.refuses("dump", "4 dumps are running");
    daemon.run("gen tx --name a --count 1000 --size 100");
    until("the dump to catch up", || daemon.port("dump.0").counters.rx_frames == 1000);
    assert_eq!(stop(&mut dump), serde_json::json!({"frames": 1000, "missed": 0}));

    let mut receiver = daemon.receiver("b", "--count 1000");
    daemon.run(&format!("gen tx --name a --pcap {}", path.display()));
    assert_eq!(receiver.report::<serde_json::Value>().unwrap()["checked"], 1000);
}
