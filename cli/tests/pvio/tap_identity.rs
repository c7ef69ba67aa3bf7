// SPDX-License-Identifier: MIT
//! Which interface a `tap` port has, and which address.

use crate::config::File;
use crate::own_host::*;
use crate::restart::restart;
use crate::rig::*;

#[test]
fn somebodys_persistent_tap_is_refused_and_left_as_it_was() {
    on_own_host(|| {
        run("ip tuntap add theirs mode tap");
        let settings = || (interface("theirs"), run("ethtool --show-features theirs"));
        let before = settings();
        let mut daemon = switch("");
        daemon.refuses("port add tap:theirs,mtu=9000", "netdev:");
        daemon.refuses("port add tap:web,ifname=theirs", "netdev:");
        daemon.process.signal(Signal::SIGTERM).unwrap();
        let started = daemon.start_again(&["--port=tap:theirs"], None);
        assert_says(&started.unwrap_err().to_string(), "netdev:");
        assert_eq!(settings(), before);
    });
}

#[test]
fn a_tap_has_the_same_address_after_a_clean_stop_and_another_on_another_host() {
    on_own_host(|| {
        let machine_id = File::new("0123456789abcdef0123456789abcdef\n");
        run(&format!("mount --bind {} /etc/machine-id", machine_id.path().display()));
        let args = "--port tap:web --port tap:db";
        let mut daemon = switch(args);
        let addresses = || ["web", "db"].map(|name| interface(name)["address"].take());
        let first = addresses();
        assert_ne!(first[0], first[1]);
        restart(&mut daemon, Signal::SIGTERM, args);
        assert_eq!(addresses(), first);
        machine_id.write("fedcba9876543210fedcba9876543210\n");
        restart(&mut daemon, Signal::SIGTERM, args);
        assert!(addresses().iter().all(|address| address.is_string() && !first.contains(address)));
    });
}
