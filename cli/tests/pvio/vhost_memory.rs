// SPDX-License-Identifier: MIT
//! A `vhost-user` guest's memory: slots, hot-plug, and files that the switch does not map.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use crate::front_end::*;
use crate::rig::*;

const DIMM: u64 = 1 << 20;

/// Where a DIMM starts. They follow one another.
fn dimm(number: u64) -> u64 {
    (1 << 32) + number * DIMM
}

fn plug(guest: &FrontEnd, number: u64, file: &File) -> bool {
    guest.agrees(ADD_MEM_REG, &[0, dimm(number), DIMM, USER + dimm(number), 0], &[file.as_fd()])
}

fn unplug(guest: &FrontEnd, number: u64) {
    assert!(guest.agrees(REM_MEM_REG, &[0, dimm(number), DIMM, USER + dimm(number), 0], &[]));
}

fn mappings(daemon: &Daemon) -> usize {
    let maps = std::fs::read_to_string(format!("/proc/{}/maps", daemon.process.pid())).unwrap();
    maps.matches("memfd:guest").count()
}

/// Offers a frame that lies at the start of a DIMM.
fn offer_from(guest: &mut FrontEnd, number: u64, file: &File, frame: &[u8]) {
    file.write_all_at(frame, 12).unwrap();
    guest.offer(1, &[(dimm(number), 12 + frame.len() as u32, 0)]);
}

fn file_on_disk() -> File {
    let file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let system = nix::sys::statfs::fstatfs(&file).unwrap().filesystem_type();
    assert_ne!(system, nix::sys::statfs::TMPFS_MAGIC, "this test needs target/ on a disk");
    file.set_len(DIMM).unwrap();
    file
}

#[test]
fn every_slot_can_be_filled_and_used_and_one_more_is_refused() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, mut app) = (guest(&daemon, "a", 0), daemon.open("app", Mode::Served));
    let slots = a.ask(GET_MAX_MEM_SLOTS, &[], &[]);
    assert_eq!(slots, 256);
    let files: Vec<File> = (2..slots).map(|_| memory_file(DIMM)).collect();
    // In no order, and twice, as QEMU sends them for a device with two pairs of queues.
    let order = || (0..slots - 2).map(|step| step * 37 % (slots - 2));
    assert!(order().chain(order()).all(|number| plug(&a, number, &files[number as usize])));
    assert_eq!(mappings(&daemon), 256);
    for number in order() {
        let frame = numbered("a", ALL, number as u32);
        offer_from(&mut a, number, &files[number as usize], &frame);
        a.await_used(1);
        assert_eq!(next_frame(&mut app), frame);
    }
    assert!(!plug(&a, slots, &files[0]));
    await_note(&daemon, "a", "over 256 memory regions");
    until("its memory to be unmapped", || mappings(&daemon) == 0);
}

#[test]
fn memory_comes_and_goes_under_traffic_and_no_frame_is_lost() {
    let daemon = switch("--port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    for layout in LAYOUTS {
        let (mut a, file) = (guest(&daemon, "a", layout), memory_file(DIMM));
        for number in 0..300 {
            app.send(&numbered("app", ALL, number)).unwrap();
            a.post(0, &[&[0; 12], &numbered("a", ALL, number)[..]].concat(), 40, false);
            assert!(plug(&a, number.into(), &file));
            (0..2).for_each(|_| unplug(&a, number.into()));
            a.await_used(1);
            assert_eq!(next_frame(&mut app), numbered("a", ALL, number));
            assert_eq!(a.receive(0), numbered("app", ALL, number));
        }
        assert_eq!(mappings(&daemon), 2);
    }
}

#[test]
fn a_ring_or_buffer_waits_while_its_region_is_removed_and_added_again() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, mut app) = (guest(&daemon, "a", PACKED), daemon.open("app", Mode::Served));
    let (file, rings) = (memory_file(DIMM), [0, 0, SEAM, USER, 0]);
    let waits = || daemon.port("a").note.is_some_and(|it| it.contains("has removed"));
    assert!(plug(&a, 0, &file));
    unplug(&a, 0);
    offer_from(&mut a, 0, &file, &numbered("a", ALL, 1));
    until("the buffer to be met", waits);
    assert!(a.agrees(REM_MEM_REG, &rings, &[]) && plug(&a, 0, &file) && waits());
    assert!(a.agrees(ADD_MEM_REG, &rings, &[a.memory.as_fd()]));
    assert_eq!(next_frame(&mut app), numbered("a", ALL, 1));
    until("the counters", || daemon.port("a").counters.tx_frames > 0);
    let port = daemon.port("a");
    assert_eq!((port.link, port.counters.tx_frames), (Link::Up, 1));
}

#[test]
fn a_region_on_a_disk_is_left_out_and_only_frames_that_lie_in_it_are_lost() {
    let daemon = switch("--port vhost-user:a");
    let (mut app, file) = (daemon.open("app", Mode::Served), file_on_disk());
    for (dropped, layout) in (1..).zip(LAYOUTS) {
        let mut a = guest(&daemon, "a", layout);
        assert!(plug(&a, 0, &file));
        offer_from(&mut a, 0, &file, &numbered("a", ALL, 1));
        a.await_used(1);
        a.send(0, &numbered("a", ALL, 2), 2048, false);
        assert_eq!(next_frame(&mut app), numbered("a", ALL, 2));
        let port = daemon.port("a");
        assert_eq!((port.link, port.counters.drops["bad_offset"]), (Link::Up, dropped));
        assert_says(&port.note.unwrap(), "straight from an NVDIMM");
    }
    until("the log", || daemon.process.errors().contains("straight from an NVDIMM"));

    let mut a = FrontEnd::new(connect(&daemon, "a"), 0, 1);
    assert!(plug(&a, 0, &file));
    a.offer(0, &[(dimm(0), 2048, WRITE)]);
    app.send(&frame("app", ALL, 60)).unwrap();
    await_note(&daemon, "a", "RAM must be a memfd");
}

#[test]
fn an_indirect_table_may_span_two_regions() {
    let daemon = switch("--port vhost-user:a");
    let mut app = daemon.open("app", Mode::Served);
    for (layout, words) in [(0, [NEXT, 1]), (PACKED, [0, 0])] {
        let (mut a, frame) = (guest(&daemon, "a", layout), frame("a", ALL, 60));
        let [header, data] = [a.buffer(), a.buffer()];
        a.write(data, &frame);
        a.write(SEAM - 20, &[descriptor(header, 12, words), descriptor(data, 60, [0, 0])].concat());
        a.offer(1, &[(SEAM - 20, 32, INDIRECT)]);
        assert_eq!(next_frame(&mut app), frame);
    }
}

#[test]
fn guests_with_many_regions_leave_room_for_one_with_few() {
    let names: Vec<String> = (0..33).map(|number| format!("big{number}")).collect();
    let ports: String = names.iter().map(|name| format!(" --port vhost-user:{name}")).collect();
    let (daemon, file) = (switch(&format!("--port vhost-user:small {ports}")), memory_file(DIMM));
    let guests: Vec<_> = names.iter().map(|name| guest(&daemon, name, 0)).collect();
    let refused = guests.iter().position(|guest| !(0..254).all(|it| plug(guest, it, &file)));
    await_note(&daemon, &names[refused.unwrap()], "together would have over 8192");
    let last = &guests[32];
    assert!((0..254).all(|it| plug(last, it, &file)));
    let small = guest(&daemon, "small", 0);
    assert!((0..6).all(|number| plug(&small, number, &file)));
    assert!(mappings(&daemon) > 8192);
}

#[test]
fn a_descriptor_may_run_through_eight_regions_and_no_more() {
    let daemon = switch("--port vhost-user:a");
    let (mut a, file) = (guest(&daemon, "a", 0), memory_file(DIMM));
    assert!((0..9).all(|number| plug(&a, number, &file)));
    a.offer(1, &[(dimm(0), 8 * DIMM as u32, 0)]);
    a.await_used(1);
    assert_eq!(daemon.port("a").counters.drops["bad_length"], 1);
    a.offer(1, &[(dimm(0), 8 * DIMM as u32 + 1, 0)]);
    await_note(&daemon, "a", "over 8 memory regions");
}
