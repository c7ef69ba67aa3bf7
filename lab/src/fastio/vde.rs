// SPDX-License-Identifier: MIT
//! Wires for Bochs's cards. Each takes its wire for a VDE switch, which needs no root and loses nothing.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::{MsgFlags, UnixAddr, sendto};
use tempfile::TempDir;

const ADDRESS_SIZE: usize = size_of::<nix::libc::sockaddr_un>();
const PAUSE: Duration = Duration::from_millis(1);

/// Answers VDE's greeting with our own address, and returns the other side's.
fn greet(mut control: &UnixStream, ours: &Path) -> Result<UnixAddr> {
    let mut request = [0; 12 + ADDRESS_SIZE];
    control.read_exact(&mut request)?;
    let mut answer = [&1u16.to_ne_bytes(), ours.as_os_str().as_bytes()].concat();
    answer.resize(ADDRESS_SIZE, 0);
    control.write_all(&answer)?;
    let name = &request[14..];
    Ok(match name.strip_prefix(&[0]) {
        Some(name) => UnixAddr::new_abstract(name)?,
        None => UnixAddr::new(name.split(|&it| it == 0).next().unwrap_or_default())?,
    })
}

/// Where one card connects.
pub struct Socket {
    dir: TempDir,
    listener: UnixListener,
    pub path: PathBuf,
}

pub struct Card {
    wire: UnixDatagram,
    address: UnixAddr,
    _control: UnixStream,
}

impl Socket {
    pub fn new() -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let path = dir.path().join("control");
        let listener = UnixListener::bind(&path)?;
        listener.set_nonblocking(true)?;
        Ok(Self { dir, listener, path })
    }

    /// Waits for the card.
    pub fn plug(&self, ended: &AtomicBool) -> Result<Card> {
        let path = self.dir.path().join("frames");
        let wire = UnixDatagram::bind(&path)?;
        wire.set_read_timeout(Some(PAUSE))?;
        let control = loop {
            match self.listener.accept() {
                Err(it) if it.kind() == ErrorKind::WouldBlock && !ended.load(Relaxed) => {
                    thread::sleep(PAUSE)
                }
                accepted => break accepted?.0,
            }
        };
        Ok(Card { wire, address: greet(&control, &path)?, _control: control })
    }
}

impl Card {
    /// Returns whether it had room.
    pub fn send(&self, frame: &[u8]) -> bool {
        sendto(self.wire.as_raw_fd(), frame, &self.address, MsgFlags::MSG_DONTWAIT).is_ok()
    }

    /// It waits a moment.
    pub fn receive<'a>(&self, bytes: &'a mut [u8]) -> Option<&'a [u8]> {
        self.wire.recv(bytes).ok().map(|size| &bytes[..size])
    }
}

/// Joins two cards until the machine has ended. A frame that finds no room is lost.
pub fn cable([one, other]: &[Socket; 2], ended: &AtomicBool) -> Result<()> {
    let (one, other) = (one.plug(ended)?, other.plug(ended)?);
    let carry = |from: &Card, to: &Card| {
        let mut bytes = [0; 2048];
        while !ended.load(Relaxed) {
            from.receive(&mut bytes).map(|frame| to.send(frame));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| carry(&one, &other));
        carry(&other, &one);
    });
    Ok(())
}

/// Runs `wire` for as long as `machine` runs.
pub fn beside<T, U: Send>(
    machine: impl FnOnce() -> Result<T>,
    wire: impl FnOnce(&AtomicBool) -> Result<U> + Send,
) -> Result<(T, U)> {
    let ended = AtomicBool::new(false);
    thread::scope(|scope| {
        let wire = scope.spawn(|| wire(&ended));
        let result = machine();
        ended.store(true, Relaxed);
        Ok((result?, wire.join().unwrap_or_else(|it| std::panic::resume_unwind(it))?))
    })
}
