// SPDX-License-Identifier: MIT
//! All that tells the daemon what to do. Each input is read in every way: as the bytes of a
//! connection, as a port's description, as an address, and as a configuration file.
#![no_main]

use std::fmt::{Debug, Display};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::str::FromStr;

use pvio_control::{
    Code, Dir, Mac, PciAddress, PortSpec, REQUEST_MAX, Reply, Request, VERSION, Versioned, encode,
};
use pvio_core::Rules;
use pvio_switch::fuzzing::{Conflicts, Connection, Poller, Quota, check_port};
use pvio_switch::{ConfigFile, parse_port};
use serde_json::Value;

fn assert_one_line(message: &str) {
    assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
}

/// What parses prints as something that parses the same.
fn round_trip<T: FromStr<Err = String> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse(), Ok(value)),
        Err(why) => assert_one_line(&why),
    }
}

/// For a description that has passed its check.
fn check_spec(spec: &PortSpec) {
    let PortSpec { name, tenant, .. } = spec;
    for name in spec.peer.iter().chain([name]) {
        let plain = name.bytes().all(|it| it.is_ascii_graphic() && it != b'/');
        assert!(plain && !name.starts_with(['.', '-']), "{name:?} is unfit for a path or command");
    }
    let stored = encode(spec).expect("it must survive a restart");
    assert_eq!(&serde_json::from_slice::<PortSpec>(&stored).unwrap(), spec);
    assert_eq!(&parse_port(&format!("app:a,{}", spec.rules_text())).unwrap().tenant, tenant);

    // In the body, zero is for no rule, so it would lift one.
    let numbers = [tenant.vlan.map(u64::from), tenant.max_addresses, tenant.rate, tenant.bitrate];
    assert!(!numbers.contains(&Some(0)) && !tenant.allow.contains(&Mac([0; 6])));
    // These panic at what the body has no room for.
    Rules::NONE
        .vlans(0, tenant.trunk.iter().flat_map(|it| [it.0, it.1]).chain(tenant.vlan))
        .allow(tenant.allow.iter().map(|it| it.0));
}

/// The requests that the daemon takes from those bytes, as a client would write them, and its refusals.
fn converse(bytes: &[u8], at_a_time: usize) -> (Vec<Vec<u8>>, Vec<Code>) {
    thread_local!(static POLLER: Poller = Poller::new().unwrap());
    let (ours, mut client) = UnixStream::pair().unwrap();
    client.set_nonblocking(true).unwrap();
    let mut connection =
        POLLER.with(|poller| Connection::new(ours.into(), poller, 0, &Quota::default())).unwrap();
    let (mut requests, mut replies) = (Vec::new(), Vec::new());
    'open: for part in bytes.chunks(at_a_time) {
        client.write_all(part).unwrap();
        for _ in part.split_inclusive(|&it| it == b'\n').flat_map(|line| line.chunks(4096)) {
            let request = connection.request();
            let _ = client.read_to_end(&mut replies);
            let Ok(request) = request else { break 'open };
            if let Some(Request::Add { port }) = &request {
                check_port(port).map_or_else(|why| assert_one_line(&why), |_| check_spec(port));
            }
            requests.extend(request.map(|it| encode(&Versioned::new(it)).unwrap()));
        }
    }
    let refusal = |line| match serde_json::from_slice::<Versioned<Reply<()>>>(line).unwrap().body {
        Reply::Error(refusal) => {
            assert_one_line(&refusal.message);
            refusal.code
        }
        Reply::Ok(()) => panic!("nothing was done"),
    };
    (requests, replies.split_inclusive(|&it| it == b'\n').map(refusal).collect())
}

fn check_connection(input: &[u8]) {
    // A line is too long only at sizes that no input has, so a tab first stands for many spaces.
    let padding = if input.starts_with(b"\t") { REQUEST_MAX - 64 } else { 0 };
    let bytes = [&vec![b' '; padding], input].concat();
    let (requests, refusals) = converse(&bytes, usize::MAX);
    if input.len().is_multiple_of(8) {
        let in_parts = converse(&bytes, 1 + bytes.len() / 5);
        assert!(in_parts.0 == requests && in_parts.1 == refusals, "it matters how the bytes come");
    }

    let lines = || bytes.split_inclusive(|&it| it == b'\n');
    let whole = lines().take_while(|it| it.len() <= REQUEST_MAX && it.ends_with(b"\n"));
    let asked: Vec<_> = whole.filter(|it| !it.trim_ascii().is_empty()).collect();
    let too_long = lines().any(|it| it.len() > REQUEST_MAX);
    assert_eq!(refusals.last() == Some(&Code::Limit), too_long);
    assert_eq!(requests.len() + refusals.len(), asked.len() + usize::from(too_long));

    let has_version = |line: &[u8]| {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        serde_json::from_slice::<Value>(line).is_ok_and(|it| it["version"] == VERSION)
    };
    if !requests.is_empty() {
        let versioned = asked.into_iter().filter(|it| has_version(it)).count();
        assert!(requests.len() <= versioned, "it took a request that names no version, or another");
        let short: Vec<_> = requests.into_iter().filter(|it| it.len() <= REQUEST_MAX).collect();
        assert!(converse(&short.concat(), usize::MAX).0 == short, "a request changes in print");
    }
}

fn check_file(bytes: &[u8]) {
    match ConfigFile::parse(Path::new("/etc/pvio.toml"), bytes) {
        Ok(file) => {
            let dir = Dir("/run/pvio".into());
            let mut conflicts = Conflicts::new(&dir, usize::MAX);
            for (_, spec) in &file.ports {
                let kind = check_port(spec).unwrap();
                check_spec(spec);
                conflicts
                    .add(kind, spec)
                    .unwrap_or_else(|refusal| assert_one_line(&refusal.message));
            }
        }
        Err(why) => {
            assert_one_line(&why);
            let line = why.strip_prefix("/etc/pvio.toml:").and_then(|it| it.split_once(": "));
            let lines = 1 + bytes.iter().filter(|it| b"\r\n".contains(it)).count();
            assert!((1..=lines).contains(&line.expect(&why).0.parse().unwrap()), "{why}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_connection(input);
    check_file(input);
    let text = &*String::from_utf8_lossy(input);
    round_trip::<Mac>(text);
    if let Some(address) = PciAddress::parse(text) {
        assert_eq!(PciAddress::parse(&address.to_string()), Some(address));
    }
    parse_port(text).map_or_else(|why| assert_one_line(&why), |spec| check_spec(&spec));
});
