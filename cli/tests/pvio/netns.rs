// SPDX-License-Identifier: MIT
//! `tap` ports inside containers, and the rights that the daemon does without.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::access::stranger;
use crate::config::{File, entry};
use crate::healing::await_reason;
use crate::own_host::*;
use crate::restart::restart;
use crate::rig::*;

fn containers_with_mtu(mtu: u32) -> String {
    let port =
        |name| entry("tap", name, &format!("netns = '{name}'\nifname = 'eth0'\nmtu = {mtu}"));
    port("blue") + &port("red")
}

fn process_in_blue() -> Process {
    let process = Process::start(Command::new("ip").args(words("netns exec blue cat"))).unwrap();
    let name = || fs::read_to_string(format!("/proc/{}/comm", process.pid())).unwrap();
    until("the process to be inside", || name() == "cat\n");
    process
}

#[test]
fn two_containers_each_get_an_eth0_and_the_hosts_own_is_left_alone() {
    on_own_host(|| {
        run("ip link add eth0 type veth peer name cable");
        let hosts = run("ip -details link");
        let (daemon, [blue, red]) = two_containers("");
        red.ping(1);
        daemon.refuses("port add tap:third,netns=blue,ifname=eth0", "eth0");
        daemon.refuses("port add tap:third,netns=/run/netns/blue,ifname=eth0", "ifname=");
        assert_eq!(run("ip -details link"), hosts);
        daemon.run("port del blue");
        assert!(blue.interface("eth0").is_null());
    });
}

#[test]
fn a_reload_changes_the_mtu_inside_a_container_in_place() {
    on_own_host(|| {
        let file = File::new(containers_with_mtu(1500));
        let (daemon, [blue, _]) = two_containers(&file.option());
        let index = blue.interface("eth0")["ifindex"].take();
        file.write(containers_with_mtu(9000));
        let report = json!({"added": [], "changed": ["blue", "red"], "replaced": [],
            "deleted": [], "need_restart": []});
        assert_eq!(daemon.json("reload"), report);
        run("ip netns exec blue ping -c 1 -w 60 -M do -s 8972 198.18.0.2");
        assert_eq!(
            (blue.interface("eth0")["ifindex"].take(), daemon.port("blue").note),
            (index, None)
        );
    });
}

#[test]
fn a_change_that_nobody_had_the_right_to_finish_says_what_to_run_and_that_works() {
    on_own_host(|| {
        let file = File::new(containers_with_mtu(1500));
        let args = format!("{} --control-owner {NOBODY}", file.option());
        let (mut daemon, [blue, _]) = two_containers(&args);
        run(&format!("chmod 755 {}", daemon.dir().display()));
        let index = blue.interface("eth0")["ifindex"].take();
        let follow_advice = |daemon: &Daemon, advice: &str, mtu: u32| {
            assert_ne!(blue.interface("eth0")["mtu"], mtu);
            let command = advice.split('`').nth(1).unwrap().strip_prefix("pvio ").unwrap();
            assert_eq!(daemon.run(command), "Changed blue.\n");
            let now = blue.interface("eth0");
            assert_eq!((&now["mtu"], &now["ifindex"]), (&mtu.into(), &index));
            assert_eq!(daemon.port("blue").note, None);
            blue.ping(2);
        };

        file.write(containers_with_mtu(1400));
        daemon.process.signal(Signal::SIGHUP).unwrap();
        until("the advice", || daemon.port("blue").note.is_some());
        restart(&mut daemon, Signal::SIGUSR2, &args);
        follow_advice(&daemon, &daemon.port("blue").note.unwrap(), 1400);

        file.write(containers_with_mtu(1300));
        let reload = format!("reload --dir {}", daemon.dir().display());
        follow_advice(&daemon, &Process::run(&mut stranger()(&reload)).unwrap(), 1300);
    });
}

#[test]
fn a_namespace_that_was_given_by_a_process_id_is_never_opened_again() {
    on_own_host(|| {
        let blue = Container::add("blue");
        let process = process_in_blue();
        let pid = process.pid();
        let file = File::new("version = 1");
        let mut daemon = switch(&file.option());
        daemon.run(&format!("port add tap:web,netns={pid},ifname=eth0"));
        let assert_closed = |daemon: &Daemon| {
            // It tries every port that waits before it answers.
            daemon.run("reload");
            await_reason(daemon, "web", "process ID");
            assert_eq!([blue.interface("eth0"), interface("eth0")], [json!(null), json!(null)]);
        };
        let give_again = |daemon: &Daemon| {
            assert_eq!(daemon.run(&format!("port set web netns={pid}")), "Changed web.\n");
            assert_eq!(daemon.port("web").link, Link::Up);
        };

        restart(&mut daemon, Signal::SIGUSR2, &file.option());
        blue.ip("link del eth0");
        await_reason(&daemon, "web", "process ID");
        for change in ["set web vlan=5", "set web mtu=1400", "down web", "up web"] {
            daemon.run(&format!("port {change}"));
        }
        assert_closed(&daemon);
        restart(&mut daemon, Signal::SIGKILL, &file.option());
        assert_closed(&daemon);

        give_again(&daemon);
        blue.ip("link del eth0");
        await_reason(&daemon, "web", "process ID");
        assert_closed(&daemon);

        give_again(&daemon);
        restart(&mut daemon, Signal::SIGTERM, &file.option());
        assert_closed(&daemon);

        for netns in [pid.to_string(), format!("'/proc/{pid}/ns/net'")] {
            file.write(entry("tap", "other", &format!("netns = {netns}")));
            daemon.refuses("reload", "pvio.toml:4: a file is read at each start");
        }
    });
}

#[test]
fn a_namespace_that_a_link_reaches_through_a_process_is_never_opened_again() {
    on_own_host(|| {
        let (blue, process, daemon) = (Container::add("blue"), process_in_blue(), switch(""));
        std::os::unix::fs::symlink(format!("/proc/{}/ns/net", process.pid()), "/run/netns/linked")
            .unwrap();
        daemon.run("port add tap:web,netns=linked,ifname=eth0");
        blue.ip("link del eth0");
        await_reason(&daemon, "web", "process ID");
        assert!(blue.interface("eth0").is_null());
    });
}

#[test]
fn another_name_for_the_namespace_that_an_interface_is_in_disconnects_nobody() {
    on_own_host(|| {
        let (daemon, [blue, _]) = two_containers("");
        let (index, process) = (blue.interface("eth0")["ifindex"].take(), process_in_blue());
        for netns in ["/run/netns/blue".to_owned(), process.pid().to_string(), "blue".to_owned()] {
            assert_eq!(daemon.run(&format!("port set blue netns={netns}")), "Changed blue.\n");
        }
        assert_eq!(blue.interface("eth0")["ifindex"], index);
        blue.ping(2);
    });
}

#[test]
fn a_port_follows_its_namespaces_name_although_a_process_keeps_the_old_one() {
    on_own_host(|| {
        let file = File::new(containers_with_mtu(1500));
        let (daemon, _) = two_containers(&file.option());
        let _left_behind = process_in_blue();
        run("ip netns del blue");
        let blue = Container::add("blue");
        daemon.run("reload");
        assert!(!blue.interface("eth0").is_null());
        blue.configure(1);
        blue.ping(2);
    });
}

#[test]
fn a_restart_keeps_a_port_in_use_whose_new_options_a_reload_would_refuse() {
    on_own_host(|| {
        let good = containers_with_mtu(1500);
        let file = File::new(&good);
        let (mut daemon, [blue, _]) = two_containers(&file.option());
        for (right, wrong) in [("netns = 'blue'", "netns = 'bleu'"), ("'eth0'", "'lo'")] {
            file.write(good.replacen(right, wrong, 1) + &entry("app", "new", ""));
            restart(&mut daemon, Signal::SIGKILL, &file.option());
            assert_says(&daemon.port("blue").note.unwrap(), "keeps its old options");
            assert!(daemon.port("new").id != 0);
            blue.ping(2);
        }
        file.write(&good);
        daemon.run("reload");
        assert_eq!(daemon.port("blue").note, None);
    });
}

#[test]
fn no_thread_of_the_daemon_has_cap_sys_admin_although_its_ports_are_in_containers() {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    on_own_host(|| {
        let (daemon, [blue, _]) = two_containers("--port vhost-user:guest,rate=1k");
        daemon.run("port set blue mtu=1400");
        assert_eq!(blue.interface("eth0")["mtu"], 1400);
        let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.pid())).unwrap();
        let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).ok();
        let all: String = threads.flatten().filter_map(status).collect();
        let sets: Vec<_> = all.lines().filter(|line| line.starts_with("Cap")).collect();
        assert!(sets.len() >= 25, "{all}");
        for set in sets {
            assert_eq!(u64::from_str_radix(words(set)[1], 16).unwrap() & CAP_SYS_ADMIN, 0, "{set}");
        }
    });
}
