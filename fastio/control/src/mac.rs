// SPDX-License-Identifier: MIT
//! Ethernet addresses as people write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

impl Mac {
    /// Everybody.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// A locally administered address that is always the same for one name.
    pub fn of_name(name: &str) -> Self {
        let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let [a, b, c, d, e, ..] = name.bytes().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes();
        Self([0x02, e, d, c, b, a])
    }

    /// Refuses an address that no frame may come from.
    pub fn as_source(self) -> Result<Self, String> {
        if self.0[0] & 1 == 0 && self.0 != [0; 6] {
            return Ok(self);
        }
        Err(format!("{self} is a multicast or all-zero address; use one such as 02:00:00:00:00:01"))
    }
}

impl FromStr for Mac {
    type Err = String;

    /// Takes `02:0:0:0:0:a`, `02-00-00-00-00-0A`, `0200.0000.000a`, `020000-00000a` and bare hex.
    fn from_str(text: &str) -> Result<Self, String> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.', ' ']).collect();
        let width = 12 / groups.len();
        let least = if width == 2 { 1 } else { width };
        let is_hex = |group: &&str| {
            (least..=width).contains(&group.len()) && group.bytes().all(|c| c.is_ascii_hexdigit())
        };
        let digits: String = groups.iter().map(|group| format!("{group:0>width$}")).collect();
        match u64::from_str_radix(&digits, 16) {
            Ok(number) if matches!(groups.len(), 1 | 2 | 3 | 6) && groups.iter().all(is_hex) => {
                let [_, _, bytes @ ..] = number.to_be_bytes();
                Ok(Self(bytes))
            }
            _ => Err(format!(
                "{text:?} is not a MAC address; write six bytes, such as 02:00:00:00:00:01"
            )),
        }
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(out, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

impl TryFrom<String> for Mac {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_is_the_same_address() {
        for text in [
            "02:00:0c:00:ab:0a",
            "02-00-0C-00-AB-0A",
            "0200.0c00.ab0a",
            "02000c-00ab0a",
            "02000C00AB0A",
            "2:0:c:0:ab:a",
            "02 00 0c 00 ab 0a",
            " 02:00:0c:00:ab:0a\r\n",
        ] {
            assert_eq!(text.parse(), Ok(Mac([2, 0, 0xc, 0, 0xab, 0xa])), "{text}");
        }
    }

    #[test]
    fn near_misses_are_refused() {
        for text in [
            "",
            "02:00:00:00:00",
            "02:00:00:00:00:00:01",
            "+2:00:00:00:00:01",
            "10.0.0.1",
            "02:00:00:00:00:0g",
            "2000000001",
        ] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
