// SPDX-License-Identifier: MIT
//! DPDK's virtio-user and memif drivers, as peers that we did not write.

use pvio_bench::dpdk::Testpmd;

use crate::rig::*;

#[test]
fn numbered_frames_come_back_through_virtio_user_in_each_of_its_modes() {
    for (port, options, size) in [
        ("", "in_order=1", 60),
        ("", "in_order=0,mrg_rxbuf=0", 1500),
        ("", "packed_vq=1,in_order=0", 60),
        (",listen=off", "packed_vq=1,in_order=1,mrg_rxbuf=0", 1500),
        ("", "queues=2", 1000),
    ] {
        // Wired ports learn nothing, so the frames may come back just as they are.
        let daemon = switch("--port app:tx,peer=in --port app:rx,peer=out");
        let vdev = |(n, name)| {
            let added = daemon.json(&format!("port add vhost-user:{name}{port}"));
            format!(
                "{},{options}",
                added["dpdk_vdev"].as_str().unwrap().replace("user0", &format!("user{n}"))
            )
        };
        let queues = if options.contains("queues") { 2 } else { 1 };
        let args = [format!("--rxq={queues}"), format!("--txq={queues}")];
        let cpu = pvio_rig::allowed_cpus().unwrap()[0];
        let mut testpmd = Testpmd::start(
            daemon.dir(),
            "ends",
            cpu,
            &[(0, "in"), (1, "out")].map(vdev),
            &[&args[0], &args[1]],
        )
        .unwrap();
        testpmd.tell("start").unwrap();
        let mut receiver = daemon.start("gen rx --json --name rx --count 50000");
        until("the receiver", || daemon.port("rx").link == Link::Up);
        assert_eq!(daemon.port("in").queues, queues);
        let mut sender =
            daemon.start(&format!("gen tx --name tx --size {size} --rate 100k --seconds 1000"));
        assert_sound(&receiver.report().unwrap());
        sender.check_alive().unwrap();
    }
}

/// testpmd on one memif port, as `port add` prints it. It sends each frame back to `rx`.
fn mirror(daemon: &Daemon, port: &str, device: &str, queues: u16) -> Testpmd {
    let added = daemon.json(&format!("port add memif:m,{port}"));
    let vdev = format!("{}{device}", added["dpdk_vdev"].as_str().unwrap());
    let args = [
        format!("--rxq={queues}"),
        format!("--txq={queues}"),
        format!("--eth-peer=0,{}", Mac::of_name("rx")),
        "--forward-mode=mac".to_owned(),
        "--port-topology=loop".to_owned(),
    ];
    let cpu = pvio_rig::allowed_cpus().unwrap()[0];
    let args = args.each_ref().map(String::as_str);
    let mut testpmd = Testpmd::start(daemon.dir(), "ends", cpu, &[vdev], &args).unwrap();
    testpmd.await_links().unwrap();
    testpmd.tell("start").unwrap();
    until("the port's queues", || daemon.port("m").queues == queues);
    testpmd
}

/// Fails unless frames of that length, from many sources, come back whole through testpmd.
fn assert_mirrored(program: &mut Port, len: usize) {
    for round in 0..100 {
        let source = |n| format!("source{round}-{n}");
        (0..16).for_each(|n| program.send(&frame(&source(n), Mac::of_name("m"), len)).unwrap());
        await_event(program, Events::SENT);
        (0..16).for_each(|_| assert_eq!(next_frame(program), frame("m", Mac::of_name("rx"), len)));
    }
}

#[test]
fn frames_come_back_through_memif_in_each_of_dpdks_modes_and_after_restarts() {
    for (port, device, queues) in [
        ("", "", 1),
        ("id=7,secret-file=SECRET", ",secret=sesame,rsize=8,bsize=512", 3),
        ("", ",zero-copy=yes", 2),
        ("listen=off", "", 1),
        ("listen=off,id=7,secret-file=SECRET,queues=2", ",secret=sesame", 2),
    ] {
        let mut daemon = switch("--port app:a");
        let secret = daemon.dir().join("secret");
        std::fs::write(&secret, "sesame\n").unwrap();
        let port = port.replace("SECRET", secret.to_str().unwrap());
        let _testpmd = mirror(&daemon, &port, device, queues);
        let mut program = daemon.open("a", Mode::Served);
        // Single buffers follow chains, whose flags DPDK leaves in the ring.
        [60, 5000, 1514].into_iter().for_each(|len| assert_mirrored(&mut program, len));
        for signal in [Signal::SIGUSR2, Signal::SIGKILL] {
            daemon.process.signal(signal).unwrap();
            daemon.start_again(&["--port", "app:a"], None).unwrap();
            assert_mirrored(&mut program, 1000);
        }
    }
}

#[test]
fn testpmd_is_neither_cut_off_nor_sent_a_frame_twice_when_the_switch_is_killed_under_a_flood() {
    // Each role sends in one round, and receives in the other.
    for roles in [["", "listen=off"], ["listen=off", ""]] {
        let mut daemon = switch("");
        let vdevs = [(0, "in,peer=tx"), (1, "out,peer=rx")].map(|(n, port)| {
            let added = daemon.json(&format!("port add memif:{port},{}", roles[n]));
            added["dpdk_vdev"].as_str().unwrap().replace("memif0", &format!("memif{n}"))
        });
        let cpu = pvio_rig::allowed_cpus().unwrap()[0];
        let mut testpmd = Testpmd::start(daemon.dir(), "ends", cpu, &vdevs, &[]).unwrap();
        testpmd.await_links().unwrap();
        testpmd.tell("start").unwrap();
        let mut receiver = daemon.start("gen rx --json --name rx");
        let mut sender = daemon.start("gen tx --json --name tx --size 300");
        for _ in 0..5 {
            daemon.await_frames("rx", 50_000);
            daemon.process.signal(Signal::SIGKILL).unwrap();
            daemon.start_again(&[], None).unwrap();
        }
        daemon.await_frames("rx", 50_000);
        stop(&mut sender);
        assert_sound(&stop(&mut receiver));
        assert_eq!(testpmd.tell("show port info all").unwrap().matches("status: up").count(), 2);
    }
}

#[test]
fn testpmd_keeps_its_port_when_it_overruns_its_ring_with_chains() {
    let daemon = switch("");
    let mut testpmd = mirror(&daemon, "", ",rsize=9", 1);
    let _program = daemon.open("a", Mode::Served);
    pause(daemon.process.pid());
    // Frames of three buffers leave two of the 512 slots, which DPDK takes to be enough.
    testpmd.tell("stop\nset txpkts 2000,2000,1000\nset fwd txonly\nstart").unwrap();
    until("a full ring", || !testpmd.tell("show port stats 0").unwrap().contains("TX-packets: 0 "));
    signal(daemon.process.pid(), Signal::SIGCONT);
    until("the overrun", || daemon.port("m").counters.drops.get("bad_index") > Some(&0));
    assert_eq!(daemon.port("m").link, Link::Up);
}

#[test]
fn the_manuals_testpmd_gets_its_frames_back() {
    let said = follow("docs/dpdk.md", "Attach a DPDK program");
    assert_says(&said, "received 1000 frames");
    assert_says(&said, " 0 corrupt, 0 reordered");
}
