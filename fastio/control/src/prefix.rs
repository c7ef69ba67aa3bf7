// SPDX-License-Identifier: MIT
//! The items of `allow-ip=`.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// An IPv4 or IPv6 address, or all the addresses that start with some bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Prefix(IpNet);

impl Prefix {
    /// Its first address, and how many of that one's bits count.
    pub fn parts(self) -> (IpAddr, u8) {
        (self.0.addr(), self.0.prefix_len())
    }

    fn is_one_address(self) -> bool {
        self.0.prefix_len() == self.0.max_prefix_len()
    }
}

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (address, length) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let address: IpAddr = address.trim().parse().map_err(|_| {
            format!(
                "{text:?} is no IP address or prefix; write one such as 192.0.2.7 or 2001:db8::/64"
            )
        })?;
        let most = IpNet::from(address).max_prefix_len();
        let length = length.map_or(Some(most), |length| length.trim().parse().ok());
        let net = length.and_then(|length| IpNet::new(address, length).ok()).ok_or_else(|| {
            format!("the length after the / in {text:?} must be a number from 0 to {most}")
        })?;
        // `ip address` prints an address in this way. Taken as a prefix, it would allow the neighbours'.
        if net.trunc() != net {
            let all = net.trunc();
            return Err(format!(
                "{net} is ambiguous; write {address} for that one address, or {all} for its whole network"
            ));
        }
        if address.is_multicast() || address.is_unspecified() && Self(net).is_one_address() {
            return Err(format!("{address} is no host's address; list those that the port has"));
        }
        Ok(Self(net))
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_one_address() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

impl TryFrom<String> for Prefix {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Prefix> for String {
    fn from(prefix: Prefix) -> Self {
        prefix.to_string()
    }
}
