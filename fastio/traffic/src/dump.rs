// SPDX-License-Identifier: MIT
//! Writing what a port receives as a pcap stream.
#![forbid(unsafe_code)]

use std::io::{BufWriter, Write};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use pvio::{Events, Port};

use crate::Plan;
use crate::plan::NAP;

/// tcpdump's own default.
const SNAP_LENGTH: u32 = 262_144;

/// Writes frames until the plan ends, and counts them in `frames`. Each is stamped with the time
/// at which it was read here, since the switch keeps no clock.
pub fn dump(port: &mut Port, plan: &Plan, out: impl Write, frames: &mut u64) -> Result<()> {
    let header = PcapHeader { snaplen: SNAP_LENGTH, ..PcapHeader::default() };
    let mut writer = PcapWriter::with_header(BufWriter::with_capacity(1 << 18, out), header)?;
    let start = Instant::now();
    loop {
        writer.flush()?;
        let Some(left) = plan.left(*frames, start.elapsed()) else { return Ok(()) };
        port.wait(Events::READ, Some(NAP))?;
        let now = SystemTime::UNIX_EPOCH.elapsed()?;
        for _ in 0..left {
            let Some(frame) = port.rx().pop() else { break };
            writer.write_packet(&PcapPacket::new(now, frame.slot.len, frame.data)?)?;
            *frames += 1;
        }
    }
}
