// SPDX-License-Identifier: MIT
//! Passes frames both ways between two ports: `cargo run --example forward PORT PORT`.

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio::{Events, Options, Port, SendError};

/// Returns what to wait for next, on `from` and on `to`.
fn forward(from: &mut Port, to: &mut Port) -> Result<(Events, Events), SendError> {
    while let Some(frame) = from.rx().peek(0) {
        // Here is the place to look at the frame or skip it.
        match to.tx().push_frame(frame.data, frame.slot) {
            Err(SendError::Full) => return Ok((Events::NONE, Events::WRITE)),
            pushed => pushed?,
        }
        from.rx().release(1);
    }
    Ok((Events::READ, Events::NONE))
}

fn main() -> anyhow::Result<()> {
    let [_, left, right] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: forward PORT PORT");
    };
    // Large TCP frames pass through whole, since each keeps its slot's offload fields.
    let options = Options::new().create(false).offloads(pvio::OFFLOAD_ALL);
    let (mut left, mut right) = (options.open(left)?, options.open(right)?);
    loop {
        let (there, back) = (forward(&mut left, &mut right)?, forward(&mut right, &mut left)?);
        let ready = left.prepare_wait(there.0 | back.1)? | right.prepare_wait(back.0 | there.1)?;
        if ready == Events::NONE {
            let mut fds = [&left, &right].map(|port| PollFd::new(port.as_fd(), PollFlags::POLLIN));
            poll(&mut fds, PollTimeout::NONE)?;
        }
    }
}
