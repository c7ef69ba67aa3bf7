// SPDX-License-Identifier: MIT

use pvio_control::{LastDrop, Mac};
use unicode_width::UnicodeWidthStr;

use super::*;

fn port(name: &str) -> PortStatus {
    PortStatus { name: name.to_owned(), kind: "app".to_owned(), ..PortStatus::default() }
}

/// Counts 8 frames as dropped, of which the last is known if it has an age.
fn drop_frames(port: &mut PortStatus, reason: &str, age: Option<u64>) {
    port.counters.drops.insert(reason.to_owned(), 8);
    port.last_drops.extend(age.map(|seconds_ago| LastDrop {
        reason: reason.to_owned(),
        seconds_ago,
        ..LastDrop::default()
    }));
}

fn fill_in(last: &mut LastDrop) {
    (last.source, last.destination) = (Some(Mac([2, 0, 0, 0, 0, 9])), Some(Mac([0xff; 6])));
    (last.ip, last.vlan, last.length) = (Some([10, 0, 0, 9].into()), Some(10), Some(60));
}

#[test]
fn a_drop_line_names_the_last_offender() {
    let mut web = port("web");
    drop_frames(&mut web, "not_allowed", Some(3));
    fill_in(&mut web.last_drops[0]);
    assert_eq!(
        ports_text(&[web]).lines().last().unwrap(),
        "web: 8 not_allowed: it sent from an address that is not on its list; last 3 s ago, \
         from 02:00:00:00:00:09, to ff:ff:ff:ff:ff:ff, IP 10.0.0.9, VLAN 10, 60 bytes"
    );
}

#[test]
fn drops_of_all_ports_are_listed_most_recent_first_and_those_of_unknown_age_last() {
    let [mut a, mut b] = ["a", "b"].map(port);
    drop_frames(&mut a, "bad_flags", None);
    drop_frames(&mut a, "rx_full", Some(130));
    drop_frames(&mut a, "blocked", Some(200_000));
    drop_frames(&mut b, "wrong_vlan", Some(0));
    drop_frames(&mut b, "a_later_reason", Some(0));
    drop_frames(&mut b, "over_rate", Some(7200));
    b.counters.drops.insert("unread".to_owned(), 0);
    let text = ports_text(&[a, b]);
    let lines = Vec::from_iter(text.lines().skip(4));
    let wanted = [
        ("b: 8 wrong_vlan: ", "; last 0 s ago"),
        ("b: 8 a_later_reason: dropped", "; last 0 s ago"),
        ("a: 8 rx_full: ", "; last 2 min ago"),
        ("b: 8 over_rate: ", "; last 2 h ago"),
        ("a: 8 blocked: ", "; last 2 days ago"),
        ("a: 8 bad_flags: ", "unknown flag"),
    ];
    assert_eq!(lines.len(), wanted.len(), "{text}");
    for (line, (start, end)) in lines.iter().zip(wanted) {
        assert!(line.starts_with(start) && line.ends_with(end), "{text}");
    }
}

/// Port pN has sent N megabits, and dropped frames N seconds ago.
fn crowd(count: u64) -> Status {
    let one = |number| {
        let mut port = port(&format!("p{number}"));
        port.counters.tx_bytes = number * 125_000;
        port.note = Some("no program is attached".to_owned());
        port.description = Some("机房 ❤️ ".repeat(20));
        drop_frames(&mut port, "not_allowed", Some(number));
        fill_in(&mut port.last_drops[0]);
        port
    };
    Status { ports: (0..count).map(one).collect(), ..Status::default() }
}

fn page_after_a_second(status: &Status, screen: &Screen) -> String {
    let ports = status.ports.iter().map(|known| port(&known.name)).collect();
    let before = Status { ports, ..Status::default() };
    screen.page(status, &rates::between(&before, status, Duration::from_secs(1)), None)
}

#[test]
fn a_watch_fits_any_screen_with_any_number_of_ports() {
    for status in [1, 2, 5, 7, 20, 21, 22, 1000].map(crowd) {
        for (rows, columns) in [(8, 40), (24, 80), (25, 81), (50, 132), (70, 300)] {
            let page = page_after_a_second(&status, &Screen { rows, columns: Some(columns) });
            let used: usize = page.lines().map(|line| line.width().div_ceil(columns).max(1)).sum();
            assert!(used < rows, "{rows} by {columns}:\n{page}");
        }
    }
}

#[test]
fn a_full_screen_has_the_busiest_ports_a_loop_the_latest_drops_and_a_count_of_the_rest() {
    let mut status = crowd(1000);
    (status.ports[500].blocked_vlans, status.ports[500].note) = (vec![0], Some("a loop".into()));
    let page = page_after_a_second(&status, &Screen { rows: 24, columns: Some(80) });
    let lines = Vec::from_iter(page.lines());
    assert!(lines[0].contains("SENT-BIT/S  RECEIVED-BIT/S"), "{page}");
    assert!(lines[1].starts_with("p999 ") && lines[1].contains(" 999.0M "), "{page}");
    assert!(lines[15].starts_with("p985 "), "{page}");
    assert_eq!(lines[17], "p500: a loop");
    assert!(lines[18].starts_with("p0: 8 not_allowed") && lines[18].ends_with("60 bytes"));
    assert_eq!(lines[20..], ["985 quieter ports and 1997 notes hidden; `pvio status` shows all"]);
}

#[test]
fn ports_that_fit_keep_their_order() {
    let page = page_after_a_second(&crowd(3), &Screen { rows: 24, columns: None });
    assert!(page.lines().nth(1).unwrap().starts_with("p0 ") && !page.contains("hidden"), "{page}");
}

#[test]
fn bit_rates_are_abbreviated_as_the_bitrate_option_is() {
    let texts = [0.0, 480.0, 1500.0, 999_960.0, 4e10].map(rates::abbreviated);
    assert_eq!(texts, ["0", "480", "1.5k", "1.0M", "40.0G"]);
}
