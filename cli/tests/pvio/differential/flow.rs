// SPDX-License-Identifier: MIT
//! One TCP connection or one UDP send, with random options and sizes.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc::{self, c_int};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, SockaddrStorage, bind, connect, setsockopt, socket, sockopt,
};
use nix::sys::time::TimeVal;

use super::network::{Layer, PATH_MTUS, destination};
use crate::rig::Namespace;

/// The least and the most that Linux takes for TCP_MAXSEG.
const MSS: (usize, usize) = (88, 32767);
/// In one UDP send. Before Linux 6.9 it was 64.
const UDP_SEGMENTS_MAX: usize = 128;
const EXTENSION_MAX: usize = 2040;
const TCP_HEADER_MAX: usize = 60;
/// What Linux always leaves free of 64 KiB, beside TCP's header, when it sizes a burst.
const ROOM_FOR_EXTENSIONS: usize = 128;

/// SplitMix64.
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) as usize % limit
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// Each limit often, and otherwise small numbers as often as large ones.
    fn size(&mut self, least: usize, most: usize) -> usize {
        let span = most.saturating_sub(least) + 1;
        match self.below(5) {
            0 => least,
            1 => least + span - 1,
            2 => least + self.below(span),
            _ => least + (self.below(span) >> self.below(span.ilog2() as usize + 1)),
        }
    }
}

#[derive(Debug)]
pub struct Flow {
    seed: u64,
    pub layer: usize,
    to: SocketAddr,
    tcp: bool,
    /// Bytes of IPv4 options, or of IPv6 destination options.
    options: usize,
    hop_by_hop: usize,
    /// TCP_MAXSEG or UDP_SEGMENT.
    segment: Option<usize>,
    len: usize,
}

fn set_option(socket: &OwnedFd, level: c_int, name: c_int, value: &[u8]) -> nix::Result<()> {
    let (at, len) = (value.as_ptr().cast(), value.len() as u32);
    // SAFETY: the pointer and the length describe `value`.
    Errno::result(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, at, len) }).map(drop)
}

/// Linux takes little padding and at most eight options, so these are few and long. Their type is
/// one for experiments, which a receiver skips (RFC 4727).
fn extension_header(len: usize) -> Vec<u8> {
    let mut header = vec![0, (len / 8 - 1) as u8];
    while header.len() < len {
        let option = (len - header.len()).min(256);
        header.extend([0x1e, (option - 2) as u8]);
        header.resize(header.len() + option - 2, 0xa5);
    }
    header
}

impl Flow {
    pub fn random(seed: u64, layers: &[Layer]) -> Self {
        let mut random = Random(seed);
        // Half go straight over eth0, since only those reach a TAP unsegmented on every kernel.
        let layer =
            if seed.is_multiple_of(2) { 0 } else { 1 + seed as usize / 2 % (layers.len() - 1) };
        let ipv6 = !layers[layer].ipv4 || (layers[layer].ipv6 && random.one_in(2));
        let (path, tcp) = (random.below(PATH_MTUS.len()), random.one_in(2));
        let mtu = PATH_MTUS[path] as usize;
        let mut extension = |times, unit, most: usize| {
            if random.one_in(times) { unit * random.size(1, most / unit) } else { 0 }
        };
        let (options, hop_by_hop) = if ipv6 {
            (extension(2, 8, EXTENSION_MAX.min(mtu - 500)), extension(4, 8, 256))
        } else {
            (extension(2, 4, 40), 0)
        };
        let headers = options + hop_by_hop + 8 + if ipv6 { 40 } else { 20 };
        // IPv6's length leaves out its first header, and Linux counts destination options twice.
        let largest = if ipv6 { 65535 + 40 - headers - options } else { 65535 - headers };
        let (segment, len) = match (tcp, random.one_in(4)) {
            (true, true) => (None, random.size(1, 400_000)),
            (true, false) => (Some(random.size(MSS.0, MSS.1.min(mtu))), random.size(1, 150_000)),
            (false, true) => (None, random.size(0, largest)),
            (false, false) => {
                let segment = random.size(1, mtu - headers);
                let most = UDP_SEGMENTS_MAX >> random.below(2);
                let short = if random.one_in(2) { random.below(segment) } else { 0 };
                (Some(segment), (random.size(1, most) * segment - short).min(largest))
            }
        };
        // With long extension headers, a full burst of TCP overflows IPv6's length. Linux 6.18 then
        // adds a jumbo option and leaves it in each segment, so the sender's own frames are damaged.
        let may_overflow = tcp && options + hop_by_hop > ROOM_FOR_EXTENSIONS;
        let len = if may_overflow { len.min(65535 - headers - TCP_HEADER_MAX) } else { len };
        let to = (destination(layer, ipv6, path), 0).into();
        Self { seed, layer, to, tcp, options, hop_by_hop, segment, len }
    }

    fn socket(&self, patience: Duration) -> Result<OwnedFd> {
        let family = if self.to.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet };
        let kind = if self.tcp { SockType::Stream } else { SockType::Datagram };
        let socket = socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
        let patience = TimeVal::new(patience.as_secs() as _, 0);
        setsockopt(&socket, sockopt::SendTimeout, &patience)?;
        setsockopt(&socket, sockopt::ReceiveTimeout, &patience)?;
        // Room for the whole flow, so that one thread can send it all and then receive it.
        setsockopt(&socket, sockopt::SndBufForce, &(4 << 20))?;
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20))?;
        Ok(socket)
    }

    fn sender(&self, to: SocketAddr, patience: Duration) -> Result<OwnedFd> {
        let socket = self.socket(patience)?;
        if to.is_ipv4() {
            // No-operation options.
            set_option(&socket, libc::SOL_IP, libc::IP_OPTIONS, &vec![1; self.options])?;
        }
        for (name, len) in
            [(libc::IPV6_DSTOPTS, self.options), (libc::IPV6_HOPOPTS, self.hop_by_hop)]
        {
            if to.is_ipv6() && len > 0 {
                set_option(&socket, libc::SOL_IPV6, name, &extension_header(len))?;
            }
        }
        match self.segment {
            Some(size) if self.tcp => setsockopt(&socket, sockopt::TcpMaxSeg, &(size as u32))?,
            Some(size) => setsockopt(&socket, sockopt::UdpGsoSegment, &(size as i32))?,
            None => {}
        }
        connect(socket.as_raw_fd(), &SockaddrStorage::from(to)).context("connecting")?;
        Ok(socket)
    }

    /// Sends it from the first end to the second, and compares what arrives.
    pub fn run(&self, [from, to]: &[Namespace; 2], patience: Duration) -> Result<()> {
        let mut random = Random(self.seed);
        let sent: Vec<u8> = (0..self.len.div_ceil(4))
            .flat_map(|_| (random.below(1 << 32) as u32).to_le_bytes())
            .take(self.len)
            .collect();
        let receiver = to.enter(|| self.socket(patience))?;
        bind(receiver.as_raw_fd(), &SockaddrStorage::from(self.to))?;
        let sender = |there| from.enter(|| self.sender(there, patience));
        if self.tcp {
            nix::sys::socket::listen(&receiver, nix::sys::socket::Backlog::MAXCONN)?;
            let (listener, mut got) = (TcpListener::from(receiver), Vec::new());
            TcpStream::from(sender(listener.local_addr()?)?).write_all(&sent).context("sending")?;
            listener.accept()?.0.read_to_end(&mut got).context("receiving")?;
            ensure!(got == sent, "other bytes arrived, {} of them", got.len());
        } else {
            let (receiver, mut got) = (UdpSocket::from(receiver), vec![0; 1 << 16]);
            UdpSocket::from(sender(receiver.local_addr()?)?).send(&sent).context("sending")?;
            let size = self.segment.unwrap_or(self.len).max(1);
            for start in (0..self.len.max(1)).step_by(size) {
                let len = receiver
                    .recv(&mut got)
                    .with_context(|| format!("receiving from byte {start}"))?;
                ensure!(
                    got[..len] == sent[start..self.len.min(start + size)],
                    "the datagram at byte {start} differs"
                );
            }
        }
        Ok(())
    }
}
