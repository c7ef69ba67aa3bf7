// SPDX-License-Identifier: MIT
//! `vhost-user` ports, against a front end that can misbehave. Real guests are in `tests/vm`.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixListener;

use crate::front_end::*;
use crate::rig::*;

#[test]
fn frames_cross_between_rings_of_any_layout_however_they_are_cut() {
    // With no spinning, each frame needs the kick that the switch asks for.
    let daemon = switch("--spin 0 --port vhost-user:a --port vhost-user:b");
    for (from, to) in LAYOUTS.into_iter().zip([PACKED | MERGEABLE, 0, EVENT_INDEX | MERGEABLE]) {
        let (mut a, mut b) =
            (guest(&daemon, "a", from), FrontEnd::new(connect(&daemon, "b"), to, 1));
        b.make_room(0, 12, if to & MERGEABLE != 0 { 1 } else { 5 });
        for round in 0..240 {
            let (len, cut) = [
                (14, 5),
                (60, 2048),
                (79, 12),
                (1514, 2048),
                (2036, 700),
                (2037, 2048),
                (9000, 999),
            ][round % 7];
            let frame = frame("a", ALL, len);
            a.send(0, &frame, cut, round % 3 == 0);
            assert_eq!(b.receive(0), frame, "{from:x} {to:x} {round}");
        }
    }
    assert_eq!(daemon.port("b").counters.rx_frames, 720);
}

#[test]
fn a_whole_burst_keeps_its_order_wherever_a_buffer_of_several_parts_interrupts_it() {
    let daemon = switch("--port vhost-user:a --port vhost-user:b");
    for layout in [IN_ORDER, IN_ORDER | PACKED, CSUM] {
        let mut a = guest(&daemon, "a", layout);
        let mut b = FrontEnd::new(connect(&daemon, "b"), layout | MERGEABLE, 1);
        b.make_room(0, 44, 1);
        until("the links", || ["a", "b"].iter().all(|name| daemon.port(name).link == Link::Up));
        for odd_one in [40, 0, 20, 39, 40, 33, 40] {
            let lengths = (0..40).map(|i| if i == odd_one { 3000 } else { 14 + 51 * i });
            let frames = Vec::from_iter(lengths.map(|len| frame("a", ALL, len)));
            pause(daemon.process.pid());
            frames.iter().for_each(|it| a.post(0, &[&[0; 12], &it[..]].concat(), 2048, false));
            signal(daemon.process.pid(), Signal::SIGCONT);
            for frame in frames {
                assert_eq!((b.receive(0), a.await_used(1)), (frame, Vec::new()), "{layout:x}");
            }
        }
    }
}

#[test]
fn between_guests_a_frame_never_passes_through_a_slab() {
    let daemon = switch("--port vhost-user:a,peer=b --port vhost-user:b");
    let (mut a, mut b) = (guest(&daemon, "a", 0), guest(&daemon, "b", 0));
    let mut counters_after = |frames| {
        for _ in 0..frames {
            a.send(0, &frame("a", ALL, 1500), 2048, false);
            b.receive(0);
        }
        daemon.port("b").counters
    };
    // The first may wait there for a queue that is still starting.
    let (before, after) = (counters_after(2), counters_after(98));
    assert_eq!((after.rx_frames, after.rx_bytes, after.rx_syncs), (100, 150_000, before.rx_syncs));
}

#[test]
fn frames_that_wait_for_buffers_are_not_overtaken() {
    let daemon = switch("--allow-direct --spin 0 --port vhost-user:b");
    for (mode, layout) in [Mode::Served, Mode::Served, Mode::Direct].into_iter().zip(LAYOUTS) {
        let (mut a, mut b) = (daemon.open("a", mode), guest(&daemon, "b", layout));
        for number in 0..3000 {
            a.send(&numbered("a", ALL, number)).unwrap();
            await_event(&mut a, Events::SENT);
            if let Some(old) = number.checked_sub(100) {
                assert_eq!(b.receive(0), numbered("a", ALL, old));
            }
        }
        drop(b);
        until("the rest to be dropped", || daemon.port("b").counters.rx_queued == 0);
    }
}

#[test]
fn a_buffer_may_span_two_regions_and_a_frame_that_fits_none_is_counted() {
    let daemon = switch("--port vhost-user:b");
    let (mut a, mut b) =
        (daemon.open("a", Mode::Served), FrontEnd::new(connect(&daemon, "b"), 0, 1));
    b.offer(0, &[(SEAM - 100, 1000, WRITE)]);
    a.send(&frame("a", ALL, 989)).unwrap();
    a.send(&frame("a", ALL, 988)).unwrap();
    assert_eq!(b.await_used(0)[12..], frame("a", ALL, 988));
    assert_eq!(daemon.port("b").counters.drops["too_long"], 1);
}

#[test]
fn each_offence_disables_its_port_with_a_reason_and_no_other() {
    type Offence = fn(&mut FrontEnd);
    let offences: [(u64, &str, Offence); 15] = [
        (0, "chain loops", |it| {
            it.set_descriptor(1, 0, (4096, 0, NEXT), 1);
            it.set_descriptor(1, 1, (4096, 60, NEXT), 0);
            it.make_available(1, 0);
        }),
        (PACKED, "over 1024 descriptors", |it| it.offer(1, &[(4096, 60, NEXT); SIZE as usize])),
        (0, "points outside guest memory", |it| it.offer(1, &[(MEMORY - 30, 72, 0)])),
        (0, "points outside guest memory", |it| {
            // The short path knows the region after the first of these, which lack a whole header.
            for _ in 0..2 {
                it.offer(1, &[(MEMORY - 30, 5, 0)]);
                it.await_used(1);
            }
            it.offer(1, &[(MEMORY - 30, 72, 0)]);
        }),
        (PACKED, "points outside guest memory", |it| it.offer(1, &[(u64::MAX - 8, 72, 0)])),
        (0, "outside the table", |it| it.make_available(1, SIZE)),
        (0, "next is outside", |it| {
            it.set_descriptor(1, 0, (4096, 60, NEXT), SIZE);
            it.make_available(1, 0);
        }),
        (0, "more than a ring ahead", |it| {
            it.write(it.rings[1].at + 4098, &(SIZE + 1).to_le_bytes())
        }),
        (0, "indirect descriptor is malformed", |it| it.offer(1, &[(4096, 17, INDIRECT)])),
        (0, "must be writable", |it| it.offer(1, &[(4096, 72, WRITE)])),
        (0, "has shrunk", |it| it.memory.set_len(0).unwrap()),
        (0, "malformed or unknown message", |it| (&it.stream).write_all(&[0xee; 64]).unwrap()),
        (0, "is no eventfd", |it| it.tell(13, &[0], &[it.memory.as_fd()])),
        (0, "over 4 TiB", |it| {
            let (file, size) = (memory_file(3 << 40), 3 << 40);
            it.tell(5, &[2, 0, size, 4096, 0, size, size, 4096 + size, 0], &[file.as_fd(); 2])
        }),
        (0, "beyond its file's end", |it| {
            it.tell(5, &[1, 0, MEMORY + 1, 4096, 0], &[it.memory.as_fd()])
        }),
    ];
    let daemon = switch("--port vhost-user:bad --port vhost-user:good");
    let (mut good, mut app) = (guest(&daemon, "good", 0), daemon.open("app", Mode::Served));
    let before = holdings(daemon.process.pid());
    for (features, reason, offend) in offences {
        let mut bad = guest(&daemon, "bad", features);
        assert_eq!(daemon.port("bad").link, Link::Up);
        offend(&mut bad);
        bad.rings[1].kick.write(1).unwrap();
        await_note(&daemon, "bad", reason);
        app.send(&frame("app", ALL, 60)).unwrap();
        assert_eq!(good.receive(0), frame("app", ALL, 60));
    }
    // `before` may have a descriptor that the daemon was about to close.
    until("all to be given back", || {
        let (descriptors, slabs) = holdings(daemon.process.pid());
        descriptors <= before.0 && slabs == before.1
    });
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    assert_eq!(maps.matches("memfd:guest").count(), 2, "only the good guest has its two regions");
}

#[test]
fn empty_descriptors_count_against_a_frames_limit() {
    let daemon = switch("--port vhost-user:b");
    let (mut a, mut b) = (
        daemon.open("a", Mode::Served),
        FrontEnd::new(connect(&daemon, "b"), PACKED | MERGEABLE, 1),
    );
    let entry = |len: u8| [0, 0, 0, 0, 0, 0, 0, 0, len, 0, 0, 0, 0, 0, WRITE as u8, 0];
    b.write(SEAM, &[entry(0).repeat(999), entry(12).into()].concat());
    (0..8).for_each(|_| b.offer(0, &[(SEAM, 16_000, INDIRECT)]));
    a.send(&frame("a", ALL, 60)).unwrap();
    until("the drop", || daemon.port("b").counters.drops["too_long"] == 1);
}

#[test]
fn a_queue_that_has_stalled_does_not_stop_the_others() {
    let daemon = switch("--port vhost-user:b");
    let (mut a, mut b) =
        (daemon.open("a", Mode::Served), FrontEnd::new(connect(&daemon, "b"), 0, 2));
    b.make_room(0, 32, 1);
    let mut received = 0;
    until("frames from far behind the first that waits", || {
        (0..8).for_each(|flow| a.send(&frame(&format!("a{flow}"), ALL, 60)).unwrap());
        received += std::iter::from_fn(|| b.try_receive(0)).count();
        received > 200
    });
    assert!(daemon.port("b").counters.drops["refused"] > 0);
}

#[test]
fn rings_that_are_set_up_again_and_again_are_not_taken_for_unshared_memory() {
    let daemon = switch("--port vhost-user:a");
    let a = FrontEnd::new(connect(&daemon, "a"), 0, 8);
    for _ in 0..20 {
        (0..8).for_each(|_| a.tell(2, &[1 << 30 | 1 << 32], &[]));
        a.ask(1, &[], &[]);
        assert_eq!(daemon.port("a").note, None);
    }
}

#[test]
fn a_flood_of_kicks_disables_the_port_until_its_device_is_reset() {
    let daemon = switch("--port vhost-user:a");
    let a = guest(&daemon, "a", 0);
    until("the flood to be noticed", || {
        (0..20_000).for_each(|_| _ = a.rings[0].kick.write(1));
        daemon.port("a").link == Link::Down
    });
    await_note(&daemon, "a", "floods the doorbell");
    (0..2).for_each(|ring| _ = a.ask(11, &[ring], &[]));
    a.start();
    assert_eq!(daemon.port("a").link, Link::Up);
}

#[test]
fn a_guest_is_interrupted_only_when_it_asks() {
    let daemon = switch("--port vhost-user:b");
    let mut app = daemon.open("app", Mode::Served);
    // What to write in the driver's area for none, and then for one at the second frame.
    for (layout, at, quiet, loud) in [
        (0, 0, 1u32, 0u32),
        (EVENT_INDEX, 4 + 2 * u64::from(SIZE), 9, 1),
        (PACKED, 0, 1 << 16, 2 << 16 | 0x8001),
    ] {
        let mut b = guest(&daemon, "b", layout);
        let _ = b.rings[0].call.read();
        for (word, wanted) in [(quiet, false), (loud, true)] {
            b.write(
                b.rings[0].at + 4096 + at,
                &word.to_le_bytes()[..if layout == PACKED { 4 } else { 2 }],
            );
            app.send(&frame("app", ALL, 60)).unwrap();
            await_event(&mut app, Events::SENT);
            b.receive(0);
            assert_eq!(b.rings[0].call.read().is_ok(), wanted, "{layout:x}");
        }
    }
}

#[test]
fn every_page_that_the_switch_writes_is_in_the_dirty_log() {
    let daemon = switch("--port vhost-user:b");
    let mut app = daemon.open("app", Mode::Served);
    for layout in LAYOUTS {
        let (mut b, log) =
            (guest(&daemon, "b", layout | MERGEABLE | LOG_ALL), memory_file(MEMORY / 4096 / 8));
        let watched = 5 << 20;
        b.ask(6, &[MEMORY / 4096 / 8, 0], &[log.as_fd()]);
        b.offer(0, &[(watched - 4096 - 100, 9000, WRITE)]);
        let before = b.read(0, watched as usize + 8192);
        for len in [9000; 6].into_iter().chain([2000, 2000, 8000]) {
            app.send(&frame("app", ALL, len)).unwrap();
        }
        await_event(&mut app, Events::SENT);
        let (after, mut bits) = (b.read(0, before.len()), vec![0; 2048]);
        log.read_exact_at(&mut bits, 0).unwrap();
        let changed: Vec<usize> = (0..before.len() / 4096)
            .filter(|page| before[page * 4096..][..4096] != after[page * 4096..][..4096])
            .collect();
        assert!(
            changed.len() > 18 && changed.iter().all(|page| bits[page / 8] & 1 << (page % 8) != 0),
            "{changed:?}"
        );
    }
}

#[test]
fn after_a_crash_the_rings_carry_on_where_they_were() {
    let args = ["--port", "vhost-user:a"];
    let mut daemon = switch(&args.join(" "));
    let mut app = daemon.open("app", Mode::Served);
    for layout in LAYOUTS {
        let mut a = guest(&daemon, "a", layout);
        for (round, count) in [3, 29, 32, 50].into_iter().enumerate() {
            for number in 0..count {
                a.send(0, &numbered("a", ALL, number), 40, false);
                assert_eq!(next_frame(&mut app), numbered("a", ALL, number), "{layout:x} {round}");
                app.send(&numbered("app", ALL, number)).unwrap();
                assert_eq!(a.receive(0), numbered("app", ALL, number));
            }
            daemon.process.signal(Signal::SIGKILL).unwrap();
            daemon.start_again(&args, None).unwrap();
            a.stream = connect(&daemon, "a");
            a.start();
        }
    }
}

#[test]
fn the_other_side_may_listen_and_is_found_again() {
    let daemon = switch("--port vhost-user:a,listen=off");
    let mut app = daemon.open("app", Mode::Served);
    let listener = UnixListener::bind(daemon.port("a").socket.unwrap()).unwrap();
    for _ in 0..2 {
        let mut a = FrontEnd::new(listener.accept().unwrap().0, 0, 1);
        a.send(0, &frame("a", ALL, 60), 2048, false);
        assert_eq!(next_frame(&mut app), frame("a", ALL, 60));
    }
}

#[test]
fn a_guest_that_has_migrated_is_announced() {
    let daemon = switch("--port vhost-user:a");
    let (a, mut app) = (guest(&daemon, "a", 0), daemon.open("app", Mode::Served));
    a.tell(19, &[0x0605_0403_0202], &[]);
    assert_eq!(next_frame(&mut app)[6..14], [2, 2, 3, 4, 5, 6, 0x80, 0x35]);
    assert_says(&daemon.run("macs"), "02:02:03:04:05:06");
}

#[test]
fn with_two_leaders_each_flow_keeps_one_queue_and_its_order_in_both_directions() {
    let cpus = pvio_rig::allowed_cpus().unwrap();
    assert!(cpus.len() > 1, "this test needs two CPUs");
    let daemon = switch(&format!(
        "--cpu {},{} --spin 0 --port vhost-user:a --port vhost-user:b",
        cpus[0], cpus[1]
    ));
    let mut guests = ["a", "b"].map(|name| FrontEnd::new(connect(&daemon, name), 0, 4));
    assert_eq!(daemon.port("b").queues, 4);
    let udp = |side: usize, flow: u8, number: u8| {
        let mut ends = [([10, 0, 0, 1], [7, flow]), ([10, 0, 0, 2], [0, 53])];
        ends.rotate_left(side);
        let ip = [8, 0, 0x45, 0, 0, 30, 0, 0, 0, 0, 64, 17, 0, 0];
        [
            &frame(["a", "b"][side], ALL, 14)[..12],
            &ip,
            &ends[0].0,
            &ends[1].0,
            &ends[0].1,
            &ends[1].1,
            &[0, 10, 0, 0, flow, number],
        ]
        .concat()
    };

    let mut queues = [[None; 32]; 2];
    for side in 0..2 {
        // Most wait in the slab, since each queue has so few buffers.
        (0..4).for_each(|pair| guests[1 - side].make_room(pair, 2, 1));
        for (number, flow) in (0..8).flat_map(|number| (0..32).map(move |flow| (number, flow))) {
            guests[side].send(usize::from(flow) % 4, &udp(side, flow, number), 2048, false);
        }
        let mut next = [0; 32];
        until("all frames", || {
            while let Some((pair, frame)) =
                (0..4).find_map(|pair| Some((pair, guests[1 - side].try_receive(pair)?)))
            {
                let flow = usize::from(frame[42]);
                assert_eq!(
                    (*queues[side][flow].get_or_insert(pair), frame[43]),
                    (pair, next[flow])
                );
                next[flow] += 1;
            }
            next == [8; 32]
        });
    }
    assert_eq!(queues[0], queues[1]);
    assert!((0..4).all(|pair| queues[0].contains(&Some(pair))));
    let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
    let names =
        threads.map(|task| std::fs::read_to_string(task.unwrap().path().join("comm")).unwrap());
    assert_eq!(names.filter(|name| name.contains("leader")).count(), 2);
}
