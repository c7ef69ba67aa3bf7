// SPDX-License-Identifier: MIT

use serde_json::json;

use crate::rig::*;

#[test]
fn counted_frames_of_any_size_all_arrive() {
    let daemon = switch("--allow-direct");
    for (size, count, more) in [
        (32, 3000, ""),
        (60, 3000, "--batch 1"),
        (65, 3000, "--stamp"),
        (1500, 2000, "--stamp"),
        (9000, 300, ""),
        (65536, 50, ""),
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
    for size in [40, 60, 200] {
        let mut b = daemon.open("b", Mode::Served);
        daemon.run(&format!("gen tx --name a --size {size} --count 10"));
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
