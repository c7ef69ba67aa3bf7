// SPDX-License-Identifier: MIT
//! A port's description, `KIND:NAME[,key=value]...`: reading it, checking it, and its help.

use pvio_control::{OPTIONS, PciAddress, PortOption, PortSpec, Scope, split_options};

use crate::ports::{KINDS, Kind, kind_named};

/// Finds an option that ports of that kind take, by its key in any spelling.
pub fn find_option(kind: &Kind, key: &str) -> Result<&'static PortOption, String> {
    let (name, options) = (kind.name, || kind.option_names());
    match PortOption::named(key) {
        Some(option) if kind.takes(option) => Ok(option),
        Some(_) => Err(format!("{name} ports take only these options: {}", options())),
        None => {
            Err(format!("there is no option {:?}; {name} ports take {}", key.trim(), options()))
        }
    }
}

/// A port of that kind and name, each as a person may type it, with no options yet.
pub(super) fn new_port(kind: &Kind, name: &str) -> PortSpec {
    PortSpec::new(kind.name, &PciAddress::as_name(name.trim()))
}

/// Checks a description by itself, wherever it came from, and returns its kind.
pub fn check_port(spec: &PortSpec) -> Result<&'static Kind, String> {
    let kind = kind_named(&spec.kind)?;
    if kind.name != spec.kind {
        return Err(format!("write the kind {:?} as {}", spec.kind, kind.name));
    }
    spec.options().try_for_each(|(option, _)| find_option(kind, option.name).map(drop))?;
    spec.check_values()?;
    if spec.pod.is_some() && spec.ifname.is_none() && !kind.options.contains(&"path") {
        return Err("a pod's port is an interface with an ifname, or a socket; keep one".to_owned());
    }
    (kind.check)(spec)?;
    spec.check_combination().map(|()| kind)
}

/// Reads and checks a description as it is written on the command line.
pub fn parse_port(text: &str) -> Result<PortSpec, String> {
    let (first, options) = text.split_once(',').unwrap_or((text, ""));
    let (kind, name) = first
        .trim()
        .split_once(':')
        .ok_or("a port is written KIND:NAME, such as app:web or tap:tap0")?;
    let kind = kind_named(kind)?;
    let (mut spec, mut list) = (new_port(kind, name), None);
    for part in split_options(options)?.iter().map(|part| part.trim()) {
        let (option, value) = match (part.split_once('='), list) {
            (Some((key, value)), _) => (find_option(kind, key)?, value),
            // A list may go on after a comma.
            (None, Some(list)) => (list, part),
            (None, None) => return Err(format!("option {part:?} needs a value: write key=value")),
        };
        option.add(&mut spec, value)?;
        list = option.is_list.then_some(option);
    }
    check_port(&spec).map(|_| spec)
}

/// Every kind and every option, for `--help`.
pub fn port_help() -> String {
    let mut help = "A port, as KIND:NAME[,key=value]...\n".to_owned();
    for Kind { name, operand, help: purpose, options, .. } in KINDS {
        help += &format!("\n{name}:{operand}  {purpose}");
        help.extend((!options.is_empty()).then(|| format!("\n  takes {}", options.join(", "))));
    }
    for (title, is_for_all) in [("Options of some kinds", false), ("Options of any kind", true)] {
        help += &format!("\n\n{title}:");
        for option in OPTIONS.iter().filter(|it| (it.scope != Scope::SomeKinds) == is_for_all) {
            help +=
                &format!("\n  {:25}{}", format!("{}={}", option.name, option.value), option.help);
        }
    }
    help
}

#[cfg(test)]
mod tests {
    use pvio_control::{FileMode, Owner};

    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter_outside_names() {
        let clean = parse_port("tap:Web,mtu=9000,offload=off,mac=02:00:00:00:00:0a").unwrap();
        assert_eq!(
            (clean.name.as_str(), clean.mtu, clean.offload),
            ("Web", Some(9000), Some(false))
        );
        assert_eq!(parse_port("TAP:Web, MTU = 9000, Offload=No, mac=0200.0000.000A,\r"), Ok(clean));
    }

    #[test]
    fn a_nic_has_one_name_however_its_address_is_written() {
        let name = |text: &str| parse_port(text).unwrap().name;
        assert_eq!(["nic:3B:00.1", "NIC: 0000:3b:00.1"].map(name), ["0000:3b:00.1"; 2]);
    }

    #[test]
    fn rules_print_in_one_way_however_they_are_written() {
        let clean = "vlan=7,trunk=1+5-9,allow=02:00:00:00:00:01+02:00:00:00:00:0a,max-addresses=8,\
                     rate=1500,bitrate=2000000";
        let typed = "Bitrate=2 Mbit/s, RATE=1.5kpps, max_addresses=8, allow=0200.0000.0001, \
                     02-00-00-00-00-0A, trunk=5 - 9, 1, vlan=007";
        for text in [clean, typed] {
            assert_eq!(parse_port(&format!("vm:a,{text}")).unwrap().rules_text(), clean);
        }
    }

    #[test]
    fn a_capital_b_in_a_bitrate_means_bytes() {
        let bitrate = |text| parse_port(&format!("app:a,bitrate={text}")).unwrap().tenant.bitrate;
        assert_eq!(
            ["100MBps", "100 MB/s", "100MB", "0.1GBps"].map(bitrate),
            [Some(800_000_000); 4]
        );
        assert_eq!(["100Mbps", "100Mb/s", "100mbit", "100M"].map(bitrate), [Some(100_000_000); 4]);
    }

    #[test]
    fn a_trunk_of_all_vlans_is_no_rule_and_is_saved() {
        let spec = parse_port("app:a,direct=on,trunk=ALL").unwrap();
        let saved = serde_json::to_string(&spec).unwrap();
        let read: PortSpec = serde_json::from_str(&saved).unwrap();
        assert_eq!(
            (check_port(&read).map(drop), read.rules_text()),
            (Ok(()), "trunk=all".to_owned())
        );
    }

    #[test]
    fn an_owner_is_a_name_or_a_number() {
        let spec = parse_port("app:a,owner=root:1234,mode=0660").unwrap();
        assert_eq!(spec.owner, Some(Owner { uid: Some(0), gid: Some(1234) }));
        assert_eq!(spec.mode, Some(FileMode(0o660)));
    }

    #[test]
    fn each_option_belongs_to_some_kind_and_each_that_a_kind_names_exists() {
        assert!(OPTIONS.iter().all(|option| KINDS.iter().any(|kind| kind.takes(option))));
        let mut named = KINDS.iter().flat_map(|kind| kind.options);
        assert!(named.all(|name| OPTIONS.iter().any(|option| option.name == *name)));
    }

    #[test]
    fn a_namespace_through_a_process_is_known_however_it_is_written() {
        for text in ["7", "/proc/7/ns/net", "//proc/./7/ns/net", "/proc/self/ns/net"] {
            assert!(
                parse_port(&format!("tap:a,netns={text}")).unwrap().names_a_process(),
                "{text}"
            );
        }
        assert!(!parse_port("tap:a,netns=blue").unwrap().names_a_process());
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, says) in [
            ("web", "KIND:NAME"),
            ("veth:a", "use one of app, tap"),
            ("app:../a", "cannot be a port's name"),
            ("app:", "cannot be a port's name"),
            ("tap:sixteen-letters-x", "at most 15"),
            ("tap:a,ifname=sixteen-letters-x", "at most 15"),
            ("tap:a,netns=..", "no namespace"),
            ("app:a,mtu=9000", "take only"),
            ("tap:a,mtu=70000", "68 to 65521"),
            ("tap:a,mac=01:00:00:00:00:01", "multicast"),
            ("app:a,peer=a", "own peer"),
            ("app:a,peer=b,peer=c", "twice"),
            ("app:a,mode=direct", "octal"),
            ("app:a,owner=no-such-user", "no user"),
            ("nic:eth0", "lspci"),
            ("nic:00:03.0,zero-copy=on", "each other's frames"),
            ("vm:a,gate=on", "vmfunc"),
            ("app:a,colour=red", "no option"),
            ("app:a,vlan=0", "1 to 4094"),
            ("app:a,trunk=10-4095", "1 to 4094"),
            ("app:a,vlan=all", "trunk=all"),
            ("app:a,trunk=0-4095", "trunk=all"),
            ("app:a,trunk=20-10", "write 10-20"),
            ("app:a,vlan=1,2", "needs a value"),
            ("app:a,allow=ff:ff:ff:ff:ff:ff", "multicast"),
            ("app:a,bitrate=999", "from 1000"),
            ("app:a,rate=fast", "such as 500"),
            ("app:a,direct=on,vlan=1", "direct program"),
        ] {
            let error = parse_port(text).unwrap_err();
            assert!(error.contains(says), "{text}: {error}");
        }
    }
}
