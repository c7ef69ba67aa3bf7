// SPDX-License-Identifier: MIT
//! Guests that share no memory: on `stream` ports, and on a TAP that QEMU holds.

use crate::guest::*;
use crate::rig::*;

#[test]
fn guests_with_no_shared_memory_carry_tcp_and_keep_their_network_through_a_crash() {
    let mut switch = host("");
    let (daemon, near) = &switch;
    let start = |qemu: Qemu, user, args: &[String], host| {
        qemu.start(user, args, &format!("address=198.18.0.{host}/24"), false)
    };
    let public = tempfile::tempdir().unwrap();
    std::os::unix::fs::chown(&public, Some(NOBODY), None).unwrap();
    let unprivileged = format!("stream:old,path={}/a,owner={NOBODY}", public.path().display());

    // As with Firecracker, the TAP exists before the guest does.
    near.run("ip tuntap add name held mode tap vnet_hdr").unwrap();
    near.run("ip link set held up").unwrap();
    daemon.run("port add netdev:held");
    let on_tap = "-netdev tap,id=n,ifname=held,script=no,vhost=off -device virtio-net-pci,netdev=n";
    let on_tap = Vec::from_iter(words(on_tap).into_iter().map(String::from));
    let own = std::fs::File::open("/proc/thread-self/ns/net").unwrap();
    let enter =
        |namespace| nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    enter(std::fs::File::open(near.path()).unwrap());
    let holder = start(Qemu::Hosts, 0, &on_tap, 1);
    enter(own);

    let guests = [
        holder,
        start(Qemu::Hosts, NOBODY, &add_port(daemon, &unprivileged, ""), 2),
        start(Qemu::Backported, 0, &Qemu::Backported.add_port(daemon, "stream:new", ""), 3),
        start(Qemu::Hosts, 0, &add_port(daemon, "stream:server,listen=off", ""), 4),
    ]
    .map(Guest::ready);
    let peer = tap(&switch, "peer", 9);
    for signal in [Signal::SIGKILL, Signal::SIGUSR2] {
        for (guest, host) in guests.iter().zip(1..) {
            ping(&peer, host);
            Transfer::start(&peer, guest, host, Some(1)).finish(&peer, guest);
            Transfer::start(guest, &peer, 9, Some(1)).finish(guest, &peer);
            assert_no_bad_checksums(guest);
        }
        switch.0.process.signal(signal).unwrap();
        switch.0.start_again(&[], Some(&switch.1)).unwrap();
    }
    assert_no_bad_checksums(&peer);

    // One way only, or acknowledgements would lower the average.
    let before = switch.0.port("held").counters;
    Transfer::start(&peer, &guests[0], 1, Some(2)).finish(&peer, &guests[0]);
    let after = switch.0.port("held").counters;
    let average = (after.rx_bytes - before.rx_bytes) / (after.rx_frames - before.rx_frames);
    assert!(average > 1514, "the TAP's offloads were not used: {before:?}, then {after:?}");

    // These two connect again, even after a stop.
    switch.0.process.signal(Signal::SIGTERM).unwrap();
    switch.0.start_again(&[], Some(&switch.1)).unwrap();
    ping(&guests[2], 4);
}
