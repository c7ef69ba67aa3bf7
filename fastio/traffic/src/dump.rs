// SPDX-License-Identifier: MIT
//! Writing what a monitor receives: traffic as pcap, and drops as pcapng.
#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pcap_file::pcapng::PcapNgWriter;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption,
};
use pcap_file::pcapng::blocks::opt_common::CommonOption;
use pvio::{Events, Port};
use pvio_core::DropRecord;

use crate::Plan;
use crate::plan::NAP;

/// tcpdump's own default.
const SNAP_LENGTH: u32 = 262_144;
/// The values of pcapng's `epb_flags`.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

/// A capture file in the making.
pub trait Recorder {
    /// Writes one of the monitor's frames, unless it is not wanted. Returns whether it did.
    fn record(&mut self, time: Duration, received: &[u8]) -> Result<bool>;

    /// Passes on all that has been recorded.
    fn flush(&mut self) -> Result<()>;
}

/// Says whether a frame is wanted.
pub type Wanted<'a> = &'a dyn Fn(&[u8]) -> bool;

fn buffered<W: Write>(out: W) -> BufWriter<W> {
    BufWriter::with_capacity(1 << 18, out)
}

/// Records frames as pcap.
pub struct Traffic<'a, W: Write> {
    writer: PcapWriter<BufWriter<W>>,
    is_wanted: Wanted<'a>,
}

impl<'a, W: Write> Traffic<'a, W> {
    /// Starts the file.
    pub fn new(out: W, is_wanted: Wanted<'a>) -> Result<Self> {
        let header = PcapHeader { snaplen: SNAP_LENGTH, ..PcapHeader::default() };
        Ok(Self { writer: PcapWriter::with_header(buffered(out), header)?, is_wanted })
    }
}

impl<W: Write> Recorder for Traffic<'_, W> {
    fn record(&mut self, time: Duration, frame: &[u8]) -> Result<bool> {
        let is_wanted = (self.is_wanted)(frame);
        if is_wanted {
            self.writer.write_packet(&PcapPacket::new(time, frame.len() as u32, frame)?)?;
        }
        Ok(is_wanted)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.writer.flush()?)
    }
}

/// Records drops as pcapng, with an interface for each port and the reason in each frame's comment.
pub struct Drops<'a, W: Write> {
    writer: PcapNgWriter<BufWriter<W>>,
    interfaces: HashMap<String, u32>,
    is_wanted: Wanted<'a>,
    vlan: Option<u16>,
}

impl<'a, W: Write> Drops<'a, W> {
    /// Starts the file. With a `vlan`, it records only frames that have its tag or are in it.
    pub fn new(out: W, is_wanted: Wanted<'a>, vlan: Option<u16>) -> Result<Self> {
        let writer = PcapNgWriter::new(buffered(out))?;
        let mut drops = Self { writer, interfaces: HashMap::new(), is_wanted, vlan };
        // tcpdump refuses a file with no interface, as one would be when nothing is dropped.
        drops.interface("")?;
        Ok(drops)
    }

    fn interface(&mut self, port: &str) -> Result<u32> {
        if let Some(&known) = self.interfaces.get(port) {
            return Ok(known);
        }
        let name = (!port.is_empty()).then(|| InterfaceDescriptionOption::IfName(port.into()));
        self.writer.write_pcapng_block(InterfaceDescriptionBlock {
            linktype: DataLink::ETHERNET,
            snaplen: SNAP_LENGTH,
            options: name.into_iter().collect(),
        })?;
        let number = self.interfaces.len() as u32;
        Ok(*self.interfaces.entry(port.to_owned()).or_insert(number))
    }
}

fn vlan_of(drop: &DropRecord<'_>) -> u16 {
    match drop.frame.get(12..16) {
        Some(&[0x81, 0, high, low]) if [high & 0xf, low] != [0, 0] => {
            u16::from_be_bytes([high & 0xf, low])
        }
        _ => drop.vlan,
    }
}

impl<W: Write> Recorder for Drops<'_, W> {
    fn record(&mut self, time: Duration, received: &[u8]) -> Result<bool> {
        let drop = DropRecord::parse(received).context("the switch is of another release")?;
        if self.vlan.is_some_and(|vlan| vlan != vlan_of(&drop)) || !(self.is_wanted)(drop.frame) {
            return Ok(false);
        }
        let DropRecord { port, reason, .. } = drop;
        let (direction, side) =
            if reason.is_senders() { (INBOUND, "from") } else { (OUTBOUND, "to") };
        let comment = format!("{} {side} {port}: {}", reason.name(), reason.meaning());
        let block = EnhancedPacketBlock {
            interface_id: self.interface(port)?,
            timestamp: time,
            original_len: drop.len.max(drop.frame.len() as u32),
            data: drop.frame.into(),
            options: vec![
                EnhancedPacketOption::Common(CommonOption::Comment(comment.into())),
                EnhancedPacketOption::Flags(direction),
            ],
        };
        self.writer.write_pcapng_block(block)?;
        Ok(true)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.writer.get_mut().flush()?)
    }
}

/// Records frames until the plan ends, and counts them in `frames`. Each is stamped with the time
/// at which it was read here, since the switch stamps none.
pub fn dump(port: &mut Port, plan: &Plan, out: &mut dyn Recorder, frames: &mut u64) -> Result<()> {
    let start = Instant::now();
    loop {
        out.flush()?;
        let Some(left) = plan.left(*frames, start.elapsed()) else { return Ok(()) };
        port.wait(Events::READ, Some(NAP))?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        for _ in 0..left {
            let Some(frame) = port.rx().pop() else { break };
            *frames += u64::from(out.record(now, frame.data)?);
        }
    }
}
