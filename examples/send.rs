// SPDX-License-Identifier: MIT
//! Broadcasts numbered frames: `cargo run --example send PORT COUNT`.

use pvio::{Events, Options};

/// To everybody, from 02:00:00:00:00:01, with a type for experiments.
const HEADER: [u8; 14] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 1, 0x88, 0xb5];

fn main() -> anyhow::Result<()> {
    let [_, name, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: send PORT COUNT");
    };
    let mut port = Options::new().create(false).open(name)?;
    for number in 0..count.parse::<u64>()? {
        let frame = loop {
            if let Some(frame) = port.tx().push(60) {
                break frame;
            }
            // Waiting syncs the ring, so one sync serves a whole batch.
            port.wait(Events::WRITE, None)?;
        };
        frame.fill(0);
        frame[..14].copy_from_slice(&HEADER);
        frame[16..24].copy_from_slice(&number.to_le_bytes());
    }
    port.wait(Events::SENT, None)?;
    Ok(())
}
