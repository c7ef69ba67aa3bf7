// SPDX-License-Identifier: MIT
//! `pvio port down` and `pvio port up`.

use crate::config::{File, app};
use crate::healing::await_reason;
use crate::hosts::{given, send};
use crate::own_host::*;
use crate::restart::restart;
use crate::rig::*;

/// Each port sends a broadcast and a frame to the other's address. Returns how many each was given.
fn frames_crossing(daemon: &Daemon, ports: &mut [Port; 2]) -> [u64; 2] {
    let names = ports.each_ref().map(|port| port.name().to_owned());
    let counts = || names.each_ref().map(|name| given(daemon, name));
    let before = counts();
    for (from, port) in ports.iter_mut().enumerate() {
        for to in [Mac::BROADCAST, Mac::of_name(&names[1 - from])] {
            send(port, &frame(&names[from], to, 60));
        }
    }
    let after = counts();
    [0, 1].map(|port| after[port] - before[port])
}

fn await_carriers(ports: &mut [Port; 2], wanted: [bool; 2]) {
    until("the carriers", || ports.each_ref().map(Port::has_carrier) == wanted);
}

#[test]
fn a_port_that_is_down_sends_and_gets_nothing_in_either_mode_switched_or_wired() {
    for (mode, is_wired) in MODES.into_iter().flat_map(|mode| [(mode, false), (mode, true)]) {
        let peer = if is_wired { ",peer=b" } else { "" };
        let daemon = switch(&format!("--allow-direct --port app:a{peer} --port app:b"));
        let mut ports = ["a", "b"].map(|name| daemon.open(name, mode));
        let epoch = ports[0].epoch();
        until("frames to cross", || frames_crossing(&daemon, &mut ports) == [2, 2]);

        daemon.run("port down a");
        assert_eq!(frames_crossing(&daemon, &mut ports), [0, 0], "{mode}{peer}");
        await_carriers(&mut ports, [false, !is_wired]);
        await_reason(&daemon, "a", "`pvio port up a`");
        assert!(!daemon.run("macs").contains(&Mac::of_name("a").to_string()));

        daemon.run("port up a");
        assert_eq!(frames_crossing(&daemon, &mut ports), [2, 2], "{mode}{peer}");
        await_carriers(&mut ports, [true, true]);
        assert_eq!(ports[0].epoch(), epoch);
    }
}

#[test]
fn a_tap_that_is_down_has_no_carrier_and_passes_nothing_but_keeps_its_interface() {
    on_own_host(|| {
        let (daemon, [blue, red]) = two_containers("");
        let mut a = daemon.open("a", Mode::Served);
        let index = blue.interface("eth0")["ifindex"].take();
        let has_carrier = || blue.interface("eth0")["flags"].to_string().contains("LOWER_UP");
        daemon.run("port down blue");
        assert!(!has_carrier());
        let before = given(&daemon, "blue");
        send(&mut a, &frame("a", Mac::BROADCAST, 60));
        for (container, number) in [(blue, 1), (red, 2)] {
            container.socket().send_to(&[number; 100], BROADCAST).unwrap();
        }
        until("the other container's datagram", || {
            let got = next_frame(&mut a);
            assert!(!got.ends_with(&[1; 100]));
            got.ends_with(&[2; 100])
        });
        assert_eq!(given(&daemon, "blue"), before);

        daemon.run("port up blue");
        blue.ping(2);
        assert!(has_carrier() && blue.interface("eth0")["ifindex"] == index);
    });
}

#[test]
fn a_port_stays_down_through_a_reload_a_restart_a_clean_stop_and_a_new_program() {
    for name in ["listed", "given", "added"] {
        let file = File::new(app("listed", ""));
        let args = format!("{} --port app:given --port app:other", file.option());
        let mut daemon = switch(&args);
        daemon.run("port add app:added");
        let crossing = |daemon: &Daemon| {
            let open = |name| pvio_rig::await_some(name, || Ok(daemon.options().open(name).ok()));
            let mut ports = [name, "other"].map(|name| open(name).unwrap());
            (daemon.port(name).disabled, frames_crossing(daemon, &mut ports))
        };
        daemon.run(&format!("port down {name}"));
        file.write(app("listed", "mode = 660"));
        daemon.run("reload");
        assert_eq!(crossing(&daemon), (true, [0, 0]), "{name}");
        for signal in [Signal::SIGUSR2, Signal::SIGKILL, Signal::SIGTERM] {
            restart(&mut daemon, signal, &args);
            assert_eq!(crossing(&daemon), (true, [0, 0]), "{name} after {signal}");
        }
        daemon.run(&format!("port up {name}"));
        restart(&mut daemon, Signal::SIGTERM, &args);
        assert_eq!(crossing(&daemon), (false, [2, 2]), "{name}");
    }
}
