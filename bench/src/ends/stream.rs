// SPDX-License-Identifier: MIT
//! QEMU's side of a `-netdev stream` socket: one write for each frame, and reads of many.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Result, ensure};
use pvio::BUF_SIZE;
use pvio_rig::await_some;
use pvio_traffic::{Checker, Generator};

use super::{End, await_readable};

const PREFIX: usize = 4;
/// As in QEMU.
const READ_SIZE: usize = 4096 + 65536;

pub struct Stream {
    socket: UnixStream,
    /// A frame with its prefix, and how long that is while it waits for room.
    output: ([u8; PREFIX + BUF_SIZE], usize),
    input: Box<[u8]>,
    unchecked: std::ops::Range<usize>,
}

impl Stream {
    pub fn connect(path: &Path) -> Result<Self> {
        let socket = await_some("the socket", || Ok(UnixStream::connect(path).ok()))?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, output: ([0; _], 0), input: vec![0; READ_SIZE].into(), unchecked: 0..0 })
    }

    /// Returns whether no frame waits for room.
    fn flush(&mut self) -> Result<bool> {
        let (bytes, len) = &mut self.output;
        match if *len > 0 { self.socket.write(&bytes[..*len]) } else { Ok(0) } {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            written => ensure!(written? == std::mem::take(len), "a frame was cut"),
        }
        Ok(true)
    }

    fn next_frame(&mut self) -> Option<&[u8]> {
        let (prefix, rest) = self.input[self.unchecked.clone()].split_first_chunk()?;
        let frame = rest.get(..u32::from_be_bytes(*prefix) as usize)?;
        self.unchecked.start += PREFIX + frame.len();
        Some(frame)
    }
}

impl End for Stream {
    fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32> {
        for count in 0..most {
            if !self.flush()? {
                return Ok(count);
            }
            let (prefix, frame) = self.output.0.split_at_mut(PREFIX);
            let len = generator.write_next(frame);
            prefix.copy_from_slice(&(len as u32).to_be_bytes());
            self.output.1 = PREFIX + len;
        }
        Ok(most)
    }

    fn check(&mut self, checker: &mut Checker, most: u32) -> Result<u32> {
        for count in 0..most {
            let Some(frame) = self.next_frame() else { return Ok(count) };
            checker.check_frames(&[frame]);
        }
        Ok(most)
    }

    fn sync(&mut self) -> Result<()> {
        self.flush()?;
        self.input.copy_within(self.unchecked.clone(), 0);
        self.unchecked = 0..self.unchecked.len();
        match self.socket.read(&mut self.input[self.unchecked.end..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => self.unchecked.end += read?,
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        await_readable(self.socket.as_fd())
    }
}
