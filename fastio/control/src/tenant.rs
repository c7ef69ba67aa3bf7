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
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub allow: BTreeSet<Mac>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_addresses: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bitrate: Option<u64>,
}

fn vlan(text: &str) -> Result<u16, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is no VLAN; write a number from 1 to 4094"))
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
    /// Whether the port may do anything.
    pub fn is_free(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it has a rate limit.
    pub fn is_metered(&self) -> bool {
        self.rate.or(self.bitrate).is_some()
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let ends = self.trunk.iter().flat_map(|&(first, last)| [first, last]);
        ends.chain(self.vlan).try_for_each(|it| within("a VLAN", Some(it.into()), VLANS))?;
        if let Some((first, last)) = self.trunk.iter().find(|(first, last)| first > last) {
            return Err(format!("the range {first}-{last} is empty; write {last}-{first}"));
        }
        if self.allow.len() > ALLOW_MAX {
            return Err(format!(
                "a port may have {ALLOW_MAX} addresses on its list; for more, use max-addresses"
            ));
        }
        self.allow.iter().try_for_each(|mac| mac.as_source().map(drop))?;
        within("max-addresses", self.max_addresses, 1..=65_536)?;
        within("rate", self.rate, 1..=200_000_000)?;
        within("bitrate", self.bitrate, 1000..=400_000_000_000)
    }

    /// Takes one of [`OPTIONS`]. A list grows; of any other, it returns whether it was set before.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<bool, String> {
        let number = |units: &[&str]| {
            let text = value.to_ascii_lowercase();
            count(units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text))
                .map_err(|why| format!("{key}={value:?} makes no sense; {why}"))
        };
        let items = value.split(['+', ',']);
        match key {
            "vlan" => return Ok(self.vlan.replace(vlan(value)?).is_some()),
            "rate" => return Ok(self.rate.replace(number(&["pps"])?).is_some()),
            "bitrate" => {
                return Ok(self.bitrate.replace(number(&["bit/s", "bit", "bps"])?).is_some());
            }
            "max-addresses" => return Ok(self.max_addresses.replace(number(&[])?).is_some()),
            "allow" => self.allow.extend(items.map(str::parse).collect::<Result<Vec<Mac>, _>>()?),
            _ => {
                for item in items {
                    let (first, last) = item.split_once('-').unwrap_or((item, item));
                    self.trunk.insert((vlan(first)?, vlan(last)?));
                }
            }
        }
        Ok(false)
    }
}

/// As on the command line.
impl fmt::Display for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(first, last): &(u16, u16)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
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
