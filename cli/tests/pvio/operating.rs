// SPDX-License-Identifier: MIT
//! Metrics, watching, and running as a service.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use crate::rig::*;

const UNIT: &str = include_str!("../../../packaging/pvio.service");

/// The log says which port it has got.
fn metrics_address(daemon: &Daemon) -> SocketAddr {
    let log = daemon.process.errors();
    log.split("http://").nth(1).unwrap().split('/').next().unwrap().parse().unwrap()
}

fn get(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn metrics_are_served_past_silent_clients() {
    let daemon = switch("--metrics 127.0.0.1:0 --port app:a,vlan=1");
    daemon.run("gen tx --name a --count 7");
    let address = metrics_address(&daemon);
    let _silent: Vec<_> = (0..50).map(|_| TcpStream::connect(address).unwrap()).collect();
    let page = get(address, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    for text in [&page, &daemon.run("metrics")] {
        assert_says(
            text,
            "# TYPE pvio_port_tx_frames_total counter\npvio_port_tx_frames_total{port=\"a\"} 7\n",
        );
        assert_says(text, "\npvio_port_drops_total{port=\"a\",reason=\"no_receiver\"} 7\n");
    }
    assert_says(&get(address, "GET / HTTP/1.1\r\n\r\n"), "404");
    assert_says(&get(address, &format!("GET /{}", "a".repeat(8187))), "400");
    let mut second = Command::new(PVIO);
    second.args(["switch", "--metrics", &address.to_string(), "--dir"]).arg(daemon.dir().join("2"));
    assert_says(&refusal(&mut second, 1), "cannot serve metrics");
}

#[test]
fn a_watch_shows_rates_and_goes_on_through_a_restart() {
    let mut daemon = switch("--port app:a");
    let _sender = daemon.start("gen tx --name a --rate 5k");
    let watch = daemon.start("status --watch 0.05");
    let rows_with_rates = || {
        let has_rate =
            |row: &&str| words(row).get(9).is_some_and(|it| it.parse().is_ok_and(|n: u32| n > 0));
        watch.output().lines().filter(|row| row.starts_with("a ")).filter(has_rate).count()
    };
    until("a rate", || rows_with_rates() > 0);
    daemon.process.signal(Signal::SIGKILL).unwrap();
    until("a remark", || watch.errors().contains("no switch"));
    let before = rows_with_rates();
    daemon.start_again(&[], None).unwrap();
    until("another", || rows_with_rates() > before);
}

/// What each of its threads has, and may get.
fn capabilities(pid: u32) -> Vec<u64> {
    let of_thread = |task: std::io::Result<std::fs::DirEntry>| {
        let status = std::fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        assert_says(&status, "NoNewPrivs:\t1");
        u64::from_str_radix(&status.split("CapPrm:\t").nth(1).unwrap()[..16], 16).unwrap()
    };
    let mut all: Vec<_> =
        Path::new(&format!("/proc/{pid}/task")).read_dir().unwrap().map(of_thread).collect();
    all.dedup();
    all
}

#[test]
fn the_daemon_keeps_only_what_its_kinds_of_port_need_and_the_keeper_nothing() {
    if !has_root() {
        return;
    }
    let [chown, dac_override, net_admin, net_raw, ipc_lock, raw_io, bpf] =
        [0, 1, 12, 13, 14, 17, 39].map(|bit| 1 << bit);
    let all = chown | dac_override | net_admin | net_raw | ipc_lock | raw_io | bpf;
    for (args, most) in [
        ("", all),
        ("--kinds tap", net_admin),
        ("--kinds app,vm", chown | dac_override),
        ("--kinds tap --control-owner 1:1", net_admin | chown | dac_override),
    ] {
        let daemon = switch(args);
        let status = daemon.status().unwrap();
        let [has] = capabilities(status.pid)[..] else { panic!("its threads differ") };
        assert!(has & !most == 0 && has != 0, "{has:x}");
        assert_eq!(capabilities(status.keeper_pid.unwrap()), [0]);
    }
    switch("--kinds tap").refuses("port add app:a", "add app to its kinds");
}

#[test]
fn with_the_units_user_and_capabilities_it_makes_its_ports_and_then_says_that_it_is_ready() {
    if !has_root() {
        return;
    }
    let (home, [near, far]) =
        (tempfile::tempdir().unwrap(), [(); 2].map(|()| Namespace::new().unwrap()));
    let at = |name: &str| home.path().join(name).display().to_string();
    far.wire_for_xdp(&near, "nic", "198.18.0.2/24").unwrap();
    let systemd = UnixDatagram::bind(at("notify")).unwrap();
    Process::run(Command::new("install").arg(PVIO).arg(home.path())).unwrap();
    Process::run(Command::new("chown").args(["-R", "65534"]).arg(home.path())).unwrap();
    let given = UNIT.lines().find_map(|it| it.strip_prefix("AmbientCapabilities=")).unwrap();
    let given = given.to_lowercase().replace("cap_", "+").replace(' ', ",");
    let line = format!(
        "--reuid 65534 --regid 65534 --clear-groups --inh-caps {given} --ambient-caps {given} \
         --pdeathsig KILL {} switch --keep 0 --dir {} --port vhost-user:a,owner=1",
        at("pvio"),
        at("run")
    );
    // The second finds the socket that the first gave away before it was killed.
    for uplink in ["xdp:nic", "app:second"] {
        let mut command = near.command("setpriv");
        command.args(words(&line)).args(["--port", uplink]).env("NOTIFY_SOCKET", at("notify"));
        let (daemon, mut said) = (Process::start(&mut command).unwrap(), [0; 64]);
        systemd.set_read_timeout(Some(PATIENCE)).unwrap();
        let len = systemd.recv(&mut said).unwrap_or_else(|_| panic!("{}", daemon.errors()));
        assert_eq!(&said[..len], b"READY=1\n");
        let status = Process::run(Command::new(PVIO).args(["status", "--dir", &at("run")]));
        assert_says(&status.unwrap(), &uplink[4..]);
    }
}

#[test]
fn systemd_takes_the_unit_and_finds_it_well_confined() {
    let home = tempfile::tempdir().unwrap();
    let unit = home.path().join("pvio.service");
    std::fs::write(&unit, UNIT.replace("/usr/bin/pvio", PVIO)).unwrap();
    let analyse =
        |args| Process::start(Command::new("systemd-analyze").args(words(args)).arg(&unit));
    let mut verify = analyse("verify --man=no").unwrap();
    verify.finish().unwrap();
    assert!(!verify.errors().contains("pvio.service"), "{}", verify.errors());
    analyse("security --offline=true --threshold=30").unwrap().finish().unwrap();
}
