// SPDX-License-Identifier: MIT
//! DPDK's virtio-user, as a front end that we did not write.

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
