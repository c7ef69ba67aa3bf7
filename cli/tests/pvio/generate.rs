// SPDX-License-Identifier: MIT

use std::collections::HashSet;

use serde_json::json;

use crate::rig::*;

#[test]
fn counted_frames_of_any_size_all_arrive() {
    let daemon = switch("--allow-direct");
    for (size, count, more) in [
        ("32", 3000, ""),
        ("60", 3000, "--batch 1"),
        ("65", 3000, "--stamp"),
        ("1500", 2000, "--stamp"),
        ("9000", 300, ""),
        ("65536", 50, ""),
        ("imix", 3000, ""),
        ("imix", 3000, "--stamp --addresses 9"),
        ("32,64:2,65,9000,65536", 100, ""),
        ("60", 3000, "--addresses 9"),
        ("1500", 2000, "--addresses 9"),
    ] {
        for mode in MODES {
            let mut receiver = daemon
                .receiver("b", &format!("--mode {mode} --count {count} --mac 0200.0000.00AB"));
            let sent = daemon.json(&format!("gen tx --name a --mode {mode} --size {size} --count {count} --dst 02-00-00-00-00-ab {more}"));
            let got: serde_json::Value = receiver.report().unwrap();
            let expected = json!([count, count, count, 0, 0, 0]);
            assert_eq!(
                json!([
                    sent["frames"],
                    got["frames"],
                    got["checked"],
                    got["lost"],
                    got["corrupt"],
                    got["reordered"]
                ]),
                expected,
                "{size} bytes"
            );
            until("the run's ports to go", || daemon.status().unwrap().ports.is_empty());
        }
    }
}

#[test]
fn the_receiver_notices_every_changed_byte_gap_and_swap() {
    let daemon = switch("--port app:a,peer=b");
    for (size, addresses) in [(40, 1), (60, 1), (200, 1), (40, 999), (60, 999), (200, 999)] {
        let mut b = daemon.open("b", Mode::Served);
        daemon.run(&format!("gen tx --name a --size {size} --addresses {addresses} --count 10"));
        let good: Vec<Vec<u8>> = (0..10).map(|_| next_frame(&mut b)).collect();
        let mut a = daemon.open("a", Mode::Served);
        let mut check = |frames: &[Vec<u8>]| {
            let mut checker = pvio_traffic::Checker::default();
            frames.iter().for_each(|frame| a.send(frame).unwrap());
            until("the frames", || b.rxsync().is_ok() && b.rx().space() as usize == frames.len());
            checker.check(b.rx(), u32::MAX);
            checker.tally
        };
        let tally = check(&[0, 1, 4, 3, 5, 5].map(|n| good[n].clone()));
        assert_eq!((tally.checked, tally.lost, tally.reordered, tally.corrupt), (6, 2, 2, 0));
        // All but the type, which makes it a test frame, and the numbers, which name another.
        for at in (0..12).chain(28..size) {
            let mut frames = good[..3].to_vec();
            frames[2][at] ^= 0x21;
            assert_eq!(check(&frames).corrupt, 1, "byte {at} of {size}");
        }
        assert_eq!(check(&[good[0].clone(), good[1][..size - 1].to_vec()]).corrupt, 1);
    }
}

#[test]
fn a_mix_keeps_its_weights_and_changes_source_destination_and_receiver_with_each_frame() {
    let daemon = switch("--port app:a,peer=b");
    let mut b = daemon.open("b", Mode::Served);
    let to: String = (1..=4).map(|n| format!(" --dst 02:00:00:00:00:0{n}")).collect();
    let mut run = || -> Vec<Vec<u8>> {
        daemon.run(&format!("gen tx --name a --size imix --addresses 64 --count 2400{to}"));
        (0..2400).map(|_| next_frame(&mut b)).collect()
    };
    let (frames, again) = (run(), run());
    for (field, expected) in [(0..6, 64), (6..12, 64), (5..6, 4)] {
        let values: Vec<&[u8]> = frames.iter().map(|frame| &frame[field.clone()]).collect();
        assert_eq!(values.iter().collect::<HashSet<_>>().len(), expected, "{field:?}");
        assert!(values.windows(2).all(|pair| pair[0] != pair[1]), "{field:?}");
        // Taking turns would give only as many runs of five as there are values.
        assert!(values.windows(5).collect::<HashSet<_>>().len() > 300, "{field:?}");
    }
    for (size, expected) in [(60, 1400), (590, 800), (1514, 200)] {
        let count = frames.iter().filter(|frame| frame.len() == size).count();
        assert!(count.abs_diff(expected) < 80, "{count} of {size} bytes");
    }
    assert!(frames.iter().zip(&again).all(|(a, b)| a[..24] == b[..24] && a.len() == b.len()));
}

#[test]
fn receivers_announce_the_addresses_that_a_mix_goes_to() {
    let daemon = switch("");
    let mut receivers = ["b", "c"].map(|name| daemon.receiver(name, "--addresses 3000"));
    until("their addresses", || daemon.json("macs")["macs"].as_array().unwrap().len() == 6000);
    let mut bystander = daemon.open("d", Mode::Served);
    let [b, c] = ["b", "c"].map(pvio_control::Mac::of_name);
    daemon.run(&format!("gen tx --name a --addresses 6000 --count 5000 --dst {b} --dst {c}"));
    assert!(bystander.recv().unwrap().is_none(), "a frame was flooded");
    for receiver in &mut receivers {
        receiver.signal(nix::sys::signal::Signal::SIGTERM).unwrap();
        let got: pvio_traffic::Received = receiver.report().unwrap();
        assert_eq!(got.tally, pvio_traffic::Tally { checked: got.frames, ..Default::default() });
    }
}

#[test]
fn a_mix_is_refused_where_it_would_be_ignored() {
    let daemon = switch("");
    for line in ["ping --size imix", "pong --addresses 2", "tx --pcap none --addresses 2"] {
        let mut command =
            daemon.command(&["gen", "--name", "a", "--seconds", "0.1", "--timeout", "0.1"]);
        assert_says(&refusal(command.args(words(line)), 2), "a mix of sizes or --addresses");
    }
}

#[test]
fn a_rate_is_never_exceeded() {
    let report = switch("").json("gen tx --name a --rate 2k --count 401");
    assert!(report["frames"] == 401 && report["seconds"].as_f64() >= Some(0.2), "{report}");
}

#[test]
fn a_receiver_that_gets_nothing_ends_and_says_so() {
    assert_eq!(switch("").json("gen rx --name a --seconds 1 --timeout 0.1")["frames"], 0);
}

#[test]
fn ping_reports_percentiles_in_order() {
    let daemon = switch("--allow-direct");
    for mode in MODES {
        let mut pong =
            daemon.start(&format!("gen pong --json --name {mode} --mode {mode} --count 200"));
        daemon.await_address(&mode.to_string()).unwrap();
        let report =
            daemon.json(&format!("gen ping --name a --mode {mode} --count 200 --size 3000"));
        let [answered, lost] = ["frames", "lost"].map(|field| report[field].as_u64().unwrap());
        assert!(answered + lost == 200 && answered > 100 && report["corrupt"] == 0, "{report}");
        let times = ["min", "p50", "p90", "p99", "p999", "max"]
            .map(|name| report["rtt_us"][name].as_f64().unwrap());
        assert!(times[0] > 0.0 && times.is_sorted(), "{report}");
        assert_eq!(pong.report::<serde_json::Value>().unwrap()["frames"], 200);
    }
}
