// SPDX-License-Identifier: MIT
//! Reading pcap and pcapng files. All of a file is checked before any of it is sent.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapParseError, PcapParser};
use pcap_file::pcapng::{Block, PcapNgParseError, PcapNgParser};
use pvio::{FRAME_MAX, FRAME_MIN};
use pvio_control::Mac;

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// A capture's Ethernet frames, in memory.
#[derive(Debug, Default)]
pub struct Capture {
    bytes: Vec<u8>,
    frames: Vec<Range<usize>>,
    /// Frames of which only the start was captured. That much is sent.
    pub truncated: usize,
    /// Frames that are too short or too long to send.
    pub skipped: usize,
    /// How many packets of each other link type the file has. Those are not sent.
    pub not_ethernet: BTreeMap<String, usize>,
}

impl Capture {
    /// Reads a file, which must hold at least one frame that can be sent.
    pub fn read(path: &Path) -> Result<Self> {
        let file = std::fs::read(path)
            .map_err(|error| anyhow!("cannot read {path:?}: {error}; check the path"))?;
        let mut capture = Self::default();
        let parsed = if file.starts_with(&PCAPNG_MAGIC) {
            capture.parse_pcapng(&file)
        } else {
            capture.parse_pcap(&file)
        };
        parsed.map_err(|error| anyhow!("{path:?} {error}"))?;
        if let Some(link) = capture.not_ethernet.keys().next()
            && capture.frames.len() + capture.skipped == 0
        {
            bail!(
                "{path:?} holds {link} packets, not Ethernet frames; capture on an Ethernet interface, not on `any`"
            );
        }
        ensure!(
            !capture.frames.is_empty(),
            "{path:?} has no frame of {FRAME_MIN} to {FRAME_MAX} bytes; capture some traffic first"
        );
        Ok(capture)
    }

    fn cut_off(&self) -> anyhow::Error {
        let whole = self.frames.len() + self.skipped + self.not_ethernet.values().sum::<usize>();
        anyhow!(
            "is cut off after {whole} whole frames; capture it again, or save those with `tcpdump -r FILE -w NEW`"
        )
    }

    fn add(&mut self, link: Option<DataLink>, frame: &[u8], original_len: u32) -> Result<()> {
        match link {
            Some(DataLink::ETHERNET) => {}
            Some(link) => {
                *self.not_ethernet.entry(format!("{link:?}")).or_default() += 1;
                return Ok(());
            }
            None => bail!(
                "is damaged: a frame names an interface that the file lacks; capture it again"
            ),
        }
        if (FRAME_MIN..=FRAME_MAX).contains(&frame.len()) {
            self.truncated += usize::from(frame.len() < original_len as usize);
            self.frames.push(self.bytes.len()..self.bytes.len() + frame.len());
            self.bytes.extend(frame);
        } else {
            self.skipped += 1;
        }
        Ok(())
    }

    fn parse_pcap(&mut self, file: &[u8]) -> Result<()> {
        ensure!(!file.starts_with(&GZIP_MAGIC), "is compressed; unpack it with gunzip first");
        let (mut rest, parser) = PcapParser::new(file).map_err(|error| match error {
            PcapParseError::IncompleteBuffer(..) if file.contains(&0xa1) || file.is_empty() => {
                self.cut_off()
            }
            _ => anyhow!("is not a pcap or pcapng file; save it as one from tcpdump or Wireshark"),
        })?;
        while !rest.is_empty() {
            // Raw, since real files break the rules on lengths and times that do not matter here.
            let (next, packet) = parser.next_raw_packet(rest).map_err(|_| self.cut_off())?;
            self.add(Some(parser.header().datalink), &packet.data, packet.orig_len)?;
            rest = next;
        }
        Ok(())
    }

    fn unreadable(&self, error: PcapNgParseError) -> anyhow::Error {
        match error {
            PcapNgParseError::IncompleteBuffer(..) => self.cut_off(),
            error => anyhow!(
                "is damaged after {} frames ({error}); save it again from Wireshark",
                self.frames.len()
            ),
        }
    }

    fn parse_pcapng(&mut self, file: &[u8]) -> Result<()> {
        let (mut rest, mut parser) =
            PcapNgParser::new(file).map_err(|error| self.unreadable(error))?;
        while !rest.is_empty() {
            let (next, block) = parser.next_block(rest).map_err(|error| self.unreadable(error))?;
            let link = |interface: u32| {
                parser.interfaces().get(interface as usize).map(|interface| interface.linktype)
            };
            match block {
                Block::EnhancedPacket(packet) => {
                    self.add(link(packet.interface_id), &packet.data, packet.original_len)?
                }
                Block::Packet(packet) => {
                    self.add(link(packet.interface_id.into()), &packet.data, packet.original_len)?
                }
                Block::SimplePacket(packet) => {
                    let unpadded = packet.data.len().min(packet.original_len as usize);
                    self.add(link(0), &packet.data[..unpadded], packet.original_len)?;
                }
                _ => {}
            }
            rest = next;
        }
        Ok(())
    }

    /// Overwrites every frame's source, destination, or both.
    pub fn readdress(&mut self, from: Option<Mac>, to: Option<Mac>) {
        for frame in &self.frames {
            for (at, mac) in [(0, to), (6, from)] {
                if let Some(mac) = mac {
                    self.bytes[frame.start + at..][..6].copy_from_slice(&mac.0);
                }
            }
        }
    }

    /// Whether some frame goes to an address that another comes from. A learning switch drops
    /// those, since both ends are then on one port.
    pub fn has_both_directions(&self) -> bool {
        let sources: std::collections::HashSet<&[u8]> =
            self.frames().map(|frame| &frame[6..12]).collect();
        self.frames().any(|frame| sources.contains(&frame[..6]))
    }

    /// The frames, in order.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.frames.iter().map(|range| &self.bytes[range.clone()])
    }
}
