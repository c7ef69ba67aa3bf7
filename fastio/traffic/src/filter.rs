// SPDX-License-Identifier: MIT
//! Filters in the language of tcpdump, which pcap-filter(7) describes.

mod libpcap;
#[forbid(unsafe_code)]
mod position;

use anyhow::{Result, anyhow};

use self::libpcap::{Libpcap, Program};

/// The length of a frame's two addresses, which its tags follow.
const ADDRESSES: usize = 12;
const TAG: usize = 4;
/// The types that libpcap's `vlan` takes for a tag: 802.1Q, 802.1ad, and the older type for QinQ.
const TAG_TYPES: [[u8; 2]; 3] = [[0x81, 0x00], [0x88, 0xa8], [0x91, 0x00]];

/// A compiled pcap filter for Ethernet frames.
pub struct Filter {
    libpcap: Libpcap,
    program: Program,
    sees_tags: bool,
}

impl Filter {
    /// Loads libpcap, and has it compile the expression. An empty one matches every frame. The error
    /// is one line, with the column and the word of the mistake, or with the package to install.
    pub fn compile(expression: &str) -> Result<Self> {
        let libpcap = Libpcap::load()?;
        let program = libpcap.compile(expression).map_err(|why| {
            let mistake = position::explain(expression, &why, |text| libpcap.compile(text).err());
            anyhow!("{mistake}; `man pcap-filter` describes filters")
        })?;
        let sees_tags = position::words(expression).iter().any(|word| word.text == "vlan");
        Ok(Self { libpcap, program, sees_tags })
    }

    /// Whether the frame passes. Unless the expression has the word `vlan`, it sees the frame without
    /// its tags, also for `len` and offsets. Otherwise `tcp` would match nothing from an access port,
    /// whose frames are dumped with their VLAN's tag.
    pub fn matches(&self, frame: &[u8]) -> bool {
        let after_addresses = frame.get(ADDRESSES..).unwrap_or_default();
        let is_tag = |bytes: &&[u8]| !self.sees_tags && TAG_TYPES.contains(&[bytes[0], bytes[1]]);
        match after_addresses.chunks_exact(TAG).take_while(is_tag).count() {
            0 => self.libpcap.run(&self.program, frame),
            tags => {
                let untagged = [&frame[..ADDRESSES], &after_addresses[tags * TAG..]].concat();
                self.libpcap.run(&self.program, &untagged)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 60 bytes and the tags: UDP from 10.0.0.1 to port 53 of 10.0.0.2.
    fn query(tags: &[(u16, u16)]) -> Vec<u8> {
        let mut frame = vec![2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1];
        frame.extend(tags.iter().flat_map(|&(kind, vlan)| [kind, vlan]).flat_map(u16::to_be_bytes));
        frame.extend([8, 0, 0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, 0, 1, 10, 0, 0, 2]);
        frame.extend([4, 0, 0, 53, 0, 26, 0, 0]);
        frame.extend([0; 18]);
        frame
    }

    /// Whether it matches the query with no tag, with that of VLAN 10, and with two.
    fn matches(expression: &str) -> [bool; 3] {
        let filter = Filter::compile(expression).unwrap();
        [&[][..], &[(0x8100, 10)], &[(0x88a8, 20), (0x8100, 10)]]
            .map(|tags| filter.matches(&query(tags)))
    }

    fn refusal(expression: &str) -> String {
        Filter::compile(expression).err().expect(expression).to_string()
    }

    #[test]
    fn a_filter_without_the_word_vlan_sees_no_tags() {
        for expression in ["", "udp port 53", "src 10.0.0.1", "len = 60", "ether src 2:0:0:0:0:1"] {
            assert_eq!(matches(expression), [true; 3], "{expression}");
        }
        for expression in ["tcp", "not udp", "dst 10.0.0.1", "ip broadcast"] {
            assert_eq!(matches(expression), [false; 3], "{expression}");
        }
    }

    #[test]
    fn a_filter_with_the_word_vlan_sees_the_tags() {
        assert_eq!(matches("vlan 10 and udp"), [false, true, false]);
        assert_eq!(matches("vlan 20 and vlan 10 and udp"), [false, false, true]);
        assert_eq!(matches("!(vlan)"), [true, false, false]);
    }

    #[test]
    fn a_frame_that_ends_before_a_field_does_not_match() {
        let (filter, frame) = (Filter::compile("dst port 53").unwrap(), query(&[(0x8100, 10)]));
        assert!((0..=frame.len()).all(|len| filter.matches(&frame[..len]) == (len >= 42)));
    }

    /// None of these has a host's name, which libpcap would look up.
    #[test]
    fn a_mistake_is_refused_with_its_column_and_word() {
        for (expression, column, word) in [
            ("and tcp", 1, "and"),
            ("tcp and and udp", 9, "and"),
            ("tcp port 80 udp", 13, "udp"),
            ("tcp port 99999 or udp", 10, "99999"),
            ("port no-such-service or arp", 6, "no-such-service"),
            ("(tcp or udp)) and ip", 13, ")"),
            ("ip and (port 1 or (port 70000)) and udp", 25, "70000"),
            ("src or dst net 10.0.0.1/8 and tcp", 16, "10.0.0.1/8"),
            ("net 10.0.0.0 mask 255.0.0.0 tcp or udp", 29, "tcp"),
            ("((tcp[13] & (2 | 16)) != 0) or or ip", 32, "or"),
            ("tcp[13] === 2", 9, "==="),
            ("tcp[0:3] = 1 or udp", 5, "0:3"),
            ("vlan 5000 and ip", 6, "5000"),
            ("tcp and inbound and ip", 9, "inbound"),
            ("ip and ip6", 8, "ip6"),
            ("tcp\n  and é or ip", 11, "é"),
            ("tcp \0 udp", 5, "\0"),
        ] {
            let said = refusal(expression);
            assert!(said.contains(&format!("column {column}, {word:?}")), "{expression}: {said}");
            assert_eq!(said.lines().count(), 1);
        }
    }

    #[test]
    fn an_unfinished_filter_is_refused_with_its_last_word() {
        for (expression, place) in [("tcp port", "5, \"port\""), ("(ip or arp ", "8, \"arp\"")] {
            let said = refusal(expression);
            assert!(said.contains(&format!("ends too soon, after column {place}")), "{said}");
        }
    }

    #[test]
    fn a_missing_libpcap_is_named_with_its_package() {
        let said = Libpcap::load_any(&["libpcap-missing.so"]).err().unwrap().to_string();
        assert!(said.contains("install the package libpcap0.8"), "{said}");
    }
}
