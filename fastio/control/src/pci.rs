// SPDX-License-Identifier: MIT
//! A `nic` port's name, which is its PCI address.

use std::fmt;

/// A PCI address: domain, bus, device and function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PciAddress(pub (u32, u8, u8, u8));

impl PciAddress {
    /// Parses an address as `lspci` prints it, with or without the domain.
    pub fn parse(text: &str) -> Option<Self> {
        let (rest, function) = text.split_once('.').filter(|_| !text.contains('+'))?;
        let (rest, device) = rest.rsplit_once(':')?;
        let (domain, bus) = rest.split_once(':').unwrap_or(("0", rest));
        let [bus, device, function] =
            [bus, device, function].map(|digits| u8::from_str_radix(digits, 16).ok());
        let (device, function) =
            (device.filter(|&number| number < 32)?, function.filter(|&number| number < 8)?);
        Some(Self((u32::from_str_radix(domain, 16).ok()?, bus?, device, function)))
    }

    /// Returns the canonical form of a PCI address, such as `0000:03:00.0`. Any other text is
    /// returned unchanged.
    pub fn as_name(text: &str) -> String {
        Self::parse(text).map_or(text.to_owned(), |address| address.to_string())
    }

    /// Checks that a name is a PCI address in canonical form. The error shows that form.
    pub fn check_name(name: &str) -> Result<(), String> {
        Self::parse(name).filter(|address| address.to_string() == name).map(drop).ok_or(format!(
            "{name:?} is no PCI address; write one such as 0000:03:00.0, as lspci -D shows them"
        ))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (domain, bus, device, function) = self.0;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function}")
    }
}
