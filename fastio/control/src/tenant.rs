// SPDX-License-Identifier: MIT
//! The port options that keep tenants apart.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::{Mac, count};

/// The most addresses on a port's list.
pub const ALLOW_MAX: usize = 64;
pub(crate) const OPTIONS: [&str; 6] =
    ["vlan", "trunk", "allow", "max-addresses", "rate", "bitrate"];
const VLANS: RangeInclusive<u64> = 1..=4094;
/// How `trunk=all` is stored.
const ALL_VLANS: (u16, u16) = (0, 4095);

/// What a port may do. `docs/tenants.md` explains each option.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Tenant {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    /// The first and the last of each range.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub trunk: BTreeSet<(u16, u16)>,
    /// In the order given, since the first is the default address of the port's interface.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_addresses: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bitrate: Option<u64>,
}

fn vlan(text: &str) -> Result<u16, String> {
    let number = text.trim().parse().ok().filter(|&number: &u16| VLANS.contains(&number.into()));
    number.ok_or(format!(
        "{text:?} is no VLAN; write a number from 1 to 4094, or trunk=all for every VLAN"
    ))
}

fn within(what: &str, number: Option<u64>, range: RangeInclusive<u64>) -> Result<(), String> {
    match number.filter(|number| !range.contains(number)) {
        Some(it) => {
            Err(format!("{what} must be from {} to {}, not {it}", range.start(), range.end()))
        }
        None => Ok(()),
    }
}

impl Tenant {
    /// Whether no option is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the port may send anything: it has no option, or `trunk=all` alone.
    pub fn is_free(&self) -> bool {
        (self.trunk.is_empty() || self.has_all_vlans())
            && Self { trunk: BTreeSet::new(), ..self.clone() }.is_empty()
    }

    /// Whether it has `vlan=` or `trunk=`.
    pub fn has_vlan_setting(&self) -> bool {
        self.vlan.is_some() || !self.trunk.is_empty()
    }

    /// Whether it has `trunk=all` and no native VLAN, so that all its frames pass unchanged.
    pub fn has_all_vlans(&self) -> bool {
        self.vlan.is_none() && self.trunk.contains(&ALL_VLANS)
    }

    /// Whether its settings give it that VLAN; 0 is for untagged frames that are in none.
    pub fn has_vlan(&self, vlan: u16) -> bool {
        let is_listed = |&(first, last): &(u16, u16)| (first..=last).contains(&vlan);
        self.has_all_vlans()
            || VLANS.contains(&vlan.into())
                && (self.vlan == Some(vlan) || self.trunk.iter().any(is_listed))
    }

    /// The VLANs of its trunk. Ranges that overlap give some twice.
    pub fn tagged_vlans(&self) -> impl Iterator<Item = u16> {
        let listed = self.trunk.iter().flat_map(|&(first, last)| first..=last);
        listed.filter(|&vlan| VLANS.contains(&vlan.into()))
    }

    /// Whether it has a rate limit.
    pub fn is_metered(&self) -> bool {
        self.rate.or(self.bitrate).is_some()
    }

    fn check_allow_len(&self) -> Result<(), String> {
        if self.allow.len() > ALLOW_MAX {
            return Err(format!(
                "a port may have {ALLOW_MAX} addresses on its list; for more, use max-addresses"
            ));
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let ranges = self.trunk.iter().filter(|&&range| range != ALL_VLANS);
        let ends = ranges.flat_map(|&(first, last)| [first, last]);
        ends.chain(self.vlan).try_for_each(|it| within("a VLAN", Some(it.into()), VLANS))?;
        if let Some((first, last)) = self.trunk.iter().find(|(first, last)| first > last) {
            return Err(format!("the range {first}-{last} is empty; write {last}-{first}"));
        }
        self.check_allow_len()?;
        self.allow.iter().try_for_each(|mac| mac.as_source().map(drop))?;
        within("max-addresses", self.max_addresses, 1..=65_536)?;
        within("rate", self.rate, 1..=200_000_000)?;
        within("bitrate", self.bitrate, 1000..=400_000_000_000)
    }

    /// Takes one of [`OPTIONS`]. A list grows; of any other, it returns whether it was set before.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<bool, String> {
        let senseless = |why| format!("{key}={value:?} makes no sense; {why}");
        let number = |units: &[&str]| {
            let text = value.to_ascii_lowercase();
            count(units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text))
                .map_err(senseless)
        };
        let items = value.split(['+', ',']);
        match key {
            "vlan" => return Ok(self.vlan.replace(vlan(value)?).is_some()),
            "rate" => return Ok(self.rate.replace(number(&["pps"])?).is_some()),
            "bitrate" => {
                // Only a capital B tells bytes from bits.
                let bytes =
                    ["Bps", "B/s", "B/S", "B"].iter().find_map(|unit| value.strip_suffix(unit));
                let bits = match bytes {
                    Some(bytes) => count(bytes).map_err(senseless)?.saturating_mul(8),
                    None => number(&["bit/s", "bit", "bps", "b/s", "b"])?,
                };
                return Ok(self.bitrate.replace(bits).is_some());
            }
            "max-addresses" => return Ok(self.max_addresses.replace(number(&[])?).is_some()),
            "allow" => {
                for item in items {
                    let mac = item.parse()?;
                    self.allow.extend((!self.allow.contains(&mac)).then_some(mac));
                    self.check_allow_len()?;
                }
            }
            _ => {
                for item in items {
                    let (first, last) = item.split_once('-').unwrap_or((item, item));
                    let is_all = item.trim().eq_ignore_ascii_case("all");
                    self.trunk.insert(if is_all { ALL_VLANS } else { (vlan(first)?, vlan(last)?) });
                }
            }
        }
        Ok(false)
    }
}

/// As on the command line.
impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&range: &(u16, u16)| match range {
            ALL_VLANS => "all".to_owned(),
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let text = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
        let values = [
            text(self.vlan.map(u64::from)),
            self.trunk.iter().map(range).collect::<Vec<_>>().join("+"),
            self.allow.iter().map(Mac::to_string).collect::<Vec<_>>().join("+"),
            text(self.max_addresses),
            text(self.rate),
            text(self.bitrate),
        ];
        let given = OPTIONS.iter().zip(values).filter(|it| !it.1.is_empty());
        f.pad(&given.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
    }
}
