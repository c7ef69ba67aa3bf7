// SPDX-License-Identifier: MIT
//! The parsers of port options. Each takes the option's key, for its error, and one value or one
//! item of a list. A parser is the only check of its option's range, whatever the value came from.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use crate::spec::ALL_PORTS;
use crate::tenant::{ALL_VLANS, VLANS};
use crate::{Mac, PciAddress, count};

const NAME_MAX: usize = 64;
const DESCRIPTION_MAX: usize = 256;
/// The kernel's `IFNAMSIZ`, less the closing zero.
const INTERFACE_NAME_MAX: usize = 15;

/// Checks a port's name. Names end up in paths, logs and commands, so they are kept plain.
pub fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-.".contains(&c));
    if plain && (1..=NAME_MAX).contains(&name.len()) && !name.starts_with(['-', '.']) {
        return Ok(());
    }
    Err(format!(
        "{name:?} cannot be a port's name; use 1 to {NAME_MAX} letters, digits, '_', '-' or '.', with no '-' or '.' first"
    ))
}

/// Checks the name of a network interface, which is as plain as a port's, but shorter.
pub fn check_interface_name(name: &str) -> Result<(), String> {
    check_name(name).map_err(|_| format!(
        "{name:?} cannot be an interface's name; use 1 to {INTERFACE_NAME_MAX} letters, digits, '_', '-' or '.', with no '-' or '.' first"
    ))?;
    if name.len() > INTERFACE_NAME_MAX {
        return Err(format!(
            "{name} is too long for a network interface; use at most {INTERFACE_NAME_MAX} characters"
        ));
    }
    Ok(())
}

/// Parses a value that is on or off, in any of the usual words.
pub fn on_or_off(key: &str, value: &str) -> Result<bool, String> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" | "1" => Ok(true),
        "off" | "no" | "false" | "0" => Ok(false),
        _ => Err(format!("{key}={value:?} makes no sense; write {key}=on or {key}=off")),
    }
}

pub fn from_str<T: FromStr<Err = String>>(_: &str, value: &str) -> Result<T, String> {
    value.parse()
}

pub fn peer(_: &str, value: &str) -> Result<String, String> {
    match PciAddress::parse(value) {
        Some(address) => Ok(address.to_string()),
        None => check_name(value).map(|()| value.to_owned()),
    }
}

/// A port's name, or `all`.
pub fn mirrored(key: &str, value: &str) -> Result<String, String> {
    if value.eq_ignore_ascii_case(ALL_PORTS) { Ok(ALL_PORTS.to_owned()) } else { peer(key, value) }
}

/// One line of text. It is shown on terminals, so it has no control characters. Nor has it those of
/// Unicode that end a line, or that reverse the text after them.
pub fn description(key: &str, value: &str) -> Result<String, String> {
    let is_layout = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if value.contains(char::is_control) || value.contains(is_layout) {
        Err(format!("the {key} {value:?} has a control character; write one line of plain text"))
    } else if value.chars().count() > DESCRIPTION_MAX {
        Err(format!("a {key} may have {DESCRIPTION_MAX} characters; shorten it"))
    } else {
        Ok(value.to_owned())
    }
}

pub fn interface_name(_: &str, value: &str) -> Result<String, String> {
    check_interface_name(value).map(|()| value.to_owned())
}

/// A relative path starts at the working directory.
pub fn path(key: &str, value: &str) -> Result<PathBuf, String> {
    let path = std::path::absolute(value).map_err(|error| format!("{key}={value:?}: {error}"))?;
    // JSON, and so the status and `added.json`, can hold only UTF-8. Whoever decoded other bytes
    // for us has left the replacement character in their place.
    match path.to_str() {
        Some(text) if !text.contains([char::REPLACEMENT_CHARACTER, '\0']) => Ok(path),
        _ => Err(format!("the {key} {path:?} is not UTF-8 text; choose one that is")),
    }
}

/// A name from `ip netns`, a path, or a process ID. The last becomes a path under `/proc`.
pub fn namespace(key: &str, value: &str) -> Result<String, String> {
    let in_this_process = ["/proc/self/", "/proc/thread-self/"].map(|it| value.strip_prefix(it));
    if let Some(rest) = in_this_process.into_iter().flatten().next() {
        Ok(format!("/proc/{}/{rest}", std::process::id()))
    } else if let Ok(pid @ 1..) = value.parse::<u32>() {
        Ok(format!("/proc/{pid}/ns/net"))
    } else if value.contains('/') {
        Ok(path(key, value)?.components().collect::<PathBuf>().display().to_string())
    } else if ["", ".", ".."].contains(&value) || value.contains(char::is_control) {
        Err(format!("{key}={value:?} names no namespace; `ip netns` lists them"))
    } else {
        Ok(value.to_owned())
    }
}

fn within(key: &str, number: u64, range: RangeInclusive<u64>) -> Result<u64, String> {
    if !range.contains(&number) {
        return Err(format!(
            "{key} must be from {} to {}, not {number}",
            range.start(),
            range.end()
        ));
    }
    Ok(number)
}

/// A whole number with k, M or G, which one of `units` may follow.
fn number(key: &str, value: &str, units: &[&str]) -> Result<u64, String> {
    let text = value.to_ascii_lowercase();
    count(units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(&text))
        .map_err(|why| format!("{key}={value:?} makes no sense; {why}"))
}

pub fn mtu(key: &str, value: &str) -> Result<u32, String> {
    let bytes = value.parse().map_err(|_| format!("{key}={value:?} is not a number of bytes"))?;
    within(key, bytes, 68..=65521).map(|bytes| bytes as u32)
}

pub fn queues(key: &str, value: &str) -> Result<u16, String> {
    let queues = value.trim().parse().ok().filter(|queues| (1..=64).contains(queues));
    queues.ok_or(format!("{key} must be a number from 1 to 64, not {value:?}"))
}

pub fn interface_id(key: &str, value: &str) -> Result<u32, String> {
    value
        .parse()
        .map_err(|_| format!("{key} must be a number from 0 to {}, not {value:?}", u32::MAX))
}

pub fn source_address(_: &str, value: &str) -> Result<Mac, String> {
    value.parse::<Mac>()?.as_source()
}

pub fn vlan(_: &str, value: &str) -> Result<u16, String> {
    value.trim().parse().ok().filter(|number| VLANS.contains(number)).ok_or(format!(
        "{value:?} is no VLAN; write a number from 1 to 4094, or trunk=all for every VLAN"
    ))
}

pub fn vlan_range(key: &str, value: &str) -> Result<(u16, u16), String> {
    if value.eq_ignore_ascii_case("all") {
        return Ok(ALL_VLANS);
    }
    let (first, last) = value.split_once('-').unwrap_or((value, value));
    match (vlan(key, first)?, vlan(key, last)?) {
        (first, last) if first > last => {
            Err(format!("the range {first}-{last} is empty; write {last}-{first}"))
        }
        range => Ok(range),
    }
}

pub fn max_addresses(key: &str, value: &str) -> Result<u64, String> {
    within(key, number(key, value, &[])?, 1..=65_536)
}

pub fn rate(key: &str, value: &str) -> Result<u64, String> {
    within(key, number(key, value, &["pps"])?, 1..=200_000_000)
}

pub fn bitrate(key: &str, value: &str) -> Result<u64, String> {
    // Only a capital B tells bytes from bits.
    let bits = match ["Bps", "B/s", "B/S", "B"].iter().find_map(|unit| value.strip_suffix(unit)) {
        Some(bytes) => number(key, bytes, &[])?.saturating_mul(8),
        None => number(key, value, &["bit/s", "bit", "bps", "b/s", "b"])?,
    };
    within(key, bits, 1000..=400_000_000_000)
}
