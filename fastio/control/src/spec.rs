// SPDX-License-Identifier: MIT
//! A port's description: `KIND:NAME[,key=value]...`.

use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{FileMode, Gate, Kind, Mac, Owner, PciAddress, Tenant, ZeroCopy, tenant};

const NAME_MAX: usize = 64;
const INTERFACE_NAME_MAX: usize = 15;
const MTUS: std::ops::RangeInclusive<u32> = 68..=65521;

/// A port to be made. `docs/cli.md` explains each option.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct PortSpec {
    pub kind: Kind,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<FileMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offload: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero_copy: Option<ZeroCopy>,
    #[serde(default, skip_serializing_if = "Tenant::is_empty")]
    pub tenant: Tenant,
}

/// Names end up in paths, logs and commands, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-.".contains(&c));
    if plain && (1..=NAME_MAX).contains(&name.len()) && !name.starts_with(['-', '.']) {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a port's name; use 1 to {NAME_MAX} letters, digits, '_', '-' or '.', with no '-' or '.' first"
    ))
}

pub(crate) fn plain_key(key: &str) -> String {
    key.trim().to_ascii_lowercase().replace('_', "-")
}

/// A switch's value, in any of the usual words.
pub fn on_or_off(key: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" | "1" => Ok(true),
        "off" | "no" | "false" | "0" => Ok(false),
        _ => Err(format!("{key}={value:?} makes no sense; write {key}=on or {key}=off")),
    }
}

impl PortSpec {
    /// A port with no options.
    pub fn new(kind: Kind, name: &str) -> Self {
        let name = name.to_owned();
        Self {
            kind,
            name,
            peer: None,
            path: None,
            owner: None,
            mode: None,
            direct: None,
            mtu: None,
            mac: None,
            offload: None,
            listen: None,
            gate: None,
            zero_copy: None,
            tenant: Tenant::default(),
        }
    }

    /// The address for its interface or guest, if its options leave that no choice.
    pub fn address(&self) -> Option<Mac> {
        self.mac.or(self.tenant.allow.first().copied())
    }

    /// Whether the fields make sense together.
    pub fn check(&self) -> Result<(), String> {
        let Self { kind, name, .. } = self;
        if *kind == Kind::Nic { PciAddress::check_name(name) } else { check_name(name) }?;
        let check_peer = |peer| PciAddress::check_name(peer).or_else(|_| check_name(peer));
        self.peer.as_deref().map(check_peer).transpose()?;
        self.mac.map(Mac::as_source).transpose()?;
        self.tenant.check()?;
        let given = [
            ("path", self.path.is_some()),
            ("owner", self.owner.is_some()),
            ("mode", self.mode.is_some()),
            ("direct", self.direct.is_some()),
            ("mtu", self.mtu.is_some()),
            ("mac", self.mac.is_some()),
            ("offload", self.offload.is_some()),
            ("listen", self.listen.is_some()),
            ("gate", self.gate.is_some()),
            ("zero-copy", self.zero_copy.is_some()),
        ];
        if given.iter().any(|(key, given)| *given && !kind.options().contains(key)) {
            Err(format!("{kind} ports take only these options: {}", kind.options().join(", ")))
        } else if self.listen == Some(false) && (self.owner.is_some() || self.mode.is_some()) {
            Err("with listen=off the other side makes the socket, so leave out owner and mode"
                .to_owned())
        } else if self.direct == Some(true) && !self.tenant.is_free() {
            Err("no rule can hold for a direct program; leave out direct=on, or the rules"
                .to_owned())
        } else if let Some(mac) = self.mac
            && !(self.tenant.allow.is_empty() || self.tenant.allow.contains(&mac))
        {
            Err(format!("the port could send nothing from its mac; add {mac} to allow"))
        } else if self.peer.as_ref() == Some(name) {
            Err(format!("port {name} cannot be its own peer; name another port"))
        } else if matches!(kind, Kind::Tap | Kind::Xdp) && name.len() > INTERFACE_NAME_MAX {
            Err(format!(
                "{name} is too long for a network interface; use at most {INTERFACE_NAME_MAX} characters"
            ))
        } else if self.mtu.is_some_and(|mtu| !MTUS.contains(&mtu)) {
            Err(format!("mtu must be from {} to {}", MTUS.start(), MTUS.end()))
        } else if self.path.as_ref().is_some_and(|path| !path.is_absolute()) {
            Err("path must be absolute".to_owned())
        } else if self.mode.is_some_and(|mode| mode.0 > 0o777) {
            Err("mode must be at most 777 in octal".to_owned())
        } else {
            Ok(())
        }
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        let path =
            || std::path::absolute(value).map_err(|error| format!("path={value:?}: {error}"));
        let mtu = || value.parse().map_err(|_| format!("mtu={value:?} is not a number of bytes"));
        let repeated = match key {
            "peer" => self.peer.replace(PciAddress::as_name(value)).is_some(),
            "path" => self.path.replace(path()?).is_some(),
            "owner" => self.owner.replace(value.parse()?).is_some(),
            "mode" => self.mode.replace(value.parse()?).is_some(),
            "direct" => self.direct.replace(on_or_off(key, value)?).is_some(),
            "mtu" => self.mtu.replace(mtu()?).is_some(),
            "mac" => self.mac.replace(value.parse()?).is_some(),
            "offload" => self.offload.replace(on_or_off(key, value)?).is_some(),
            "gate" => self.gate.replace(value.parse()?).is_some(),
            "zero-copy" => self.zero_copy.replace(value.parse()?).is_some(),
            "listen" => self.listen.replace(on_or_off(key, value)?).is_some(),
            _ if tenant::OPTIONS.contains(&key) => self.tenant.set(key, value)?,
            _ => {
                return Err(format!(
                    "there is no option {key:?}; {} ports take {}",
                    self.kind,
                    self.kind.options().join(", ")
                ));
            }
        };
        if repeated { Err(format!("{key} is given twice; keep one")) } else { Ok(()) }
    }
}

impl FromStr for PortSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',').map(str::trim);
        let first = parts.next().unwrap_or_default();
        let (kind, name) = first
            .split_once(':')
            .ok_or("a port is written KIND:NAME, such as app:web or tap:tap0")?;
        let mut spec = Self::new(kind.parse()?, &PciAddress::as_name(name.trim()));
        let mut list = None;
        for option in parts.filter(|option| !option.is_empty()) {
            // A list may go on after a comma.
            let (key, value) = option
                .split_once('=')
                .map(|(key, value)| (plain_key(key), value))
                .or(list.map(|key| (key, option)))
                .ok_or(format!("option {option:?} needs a value: write key=value"))?;
            spec.set(&key, value.trim())?;
            list = matches!(key.as_str(), "trunk" | "allow").then_some(key);
        }
        spec.check()?;
        Ok(spec)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_spaces_do_not_matter_outside_names() {
        let clean: PortSpec = "tap:Web,mtu=9000,offload=off,mac=02:00:00:00:00:0a".parse().unwrap();
        assert_eq!(
            (clean.name.as_str(), clean.mtu, clean.offload),
            ("Web", Some(9000), Some(false))
        );
        assert_eq!("TAP:Web, MTU = 9000, Offload=No, mac=0200.0000.000A,\r".parse(), Ok(clean));
    }

    #[test]
    fn a_nic_has_one_name_however_its_address_is_written() {
        let name = |text: &str| text.parse::<PortSpec>().unwrap().name;
        assert_eq!(["nic:3B:00.1", "NIC: 0000:3b:00.1"].map(name), ["0000:3b:00.1"; 2]);
    }

    #[test]
    fn rules_print_in_one_way_however_they_are_written() {
        let clean = "vlan=7,trunk=1+5-9,allow=02:00:00:00:00:01+02:00:00:00:00:0a,max-addresses=8,\
                     rate=1500,bitrate=2000000";
        let typed = "Bitrate=2 Mbit/s, RATE=1.5kpps, max_addresses=8, allow=0200.0000.0001, \
                     02-00-00-00-00-0A, trunk=5 - 9, 1, vlan=007";
        for text in [clean, typed] {
            assert_eq!(
                format!("vm:a,{text}").parse::<PortSpec>().unwrap().tenant.to_string(),
                clean
            );
        }
    }

    #[test]
    fn a_capital_b_in_a_bitrate_means_bytes() {
        let bitrate =
            |text| format!("app:a,bitrate={text}").parse::<PortSpec>().unwrap().tenant.bitrate;
        assert_eq!(
            ["100MBps", "100 MB/s", "100MB", "0.1GBps"].map(bitrate),
            [Some(800_000_000); 4]
        );
        assert_eq!(["100Mbps", "100Mb/s", "100mbit", "100M"].map(bitrate), [Some(100_000_000); 4]);
    }

    #[test]
    fn a_trunk_of_all_vlans_is_no_rule_and_is_saved() {
        let spec: PortSpec = "app:a,direct=on,trunk=ALL".parse().unwrap();
        let saved = serde_json::to_string(&spec).unwrap();
        let read: PortSpec = serde_json::from_str(&saved).unwrap();
        assert_eq!((read.check(), read.tenant.to_string()), (Ok(()), "trunk=all".to_owned()));
    }

    #[test]
    fn an_owner_is_a_name_or_a_number() {
        let spec: PortSpec = "app:a,owner=root:1234,mode=0660".parse().unwrap();
        assert_eq!(spec.owner, Some(Owner { uid: Some(0), gid: Some(1234) }));
        assert_eq!(spec.mode, Some(FileMode(0o660)));
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, says) in [
            ("web", "KIND:NAME"),
            ("veth:a", "use one of app, tap"),
            ("app:../a", "cannot be a port's name"),
            ("app:", "cannot be a port's name"),
            ("tap:sixteen-letters-x", "at most 15"),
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
            let error = text.parse::<PortSpec>().unwrap_err();
            assert!(error.contains(says), "{text}: {error}");
        }
    }
}
