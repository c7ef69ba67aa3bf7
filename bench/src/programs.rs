// SPDX-License-Identifier: MIT
//! What ordinary programs do with sockets, from a network's first namespace to its second. The
//! scheduler places their threads, and they sleep when they have nothing to do.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pvio_rig::PATIENCE;
use pvio_traffic::Checker;

use crate::ends::{End, NAP, Socket};
use crate::load::Load;
use crate::network::{ADDRESSES, Network};
use crate::threads::{per_second, side_by_side, until_over};

/// Bytes in each write and read of a stream, as in iperf3.
const BLOCK: usize = 128 << 10;
/// A stream's bytes repeat after this many. It is prime, so a misplaced segment shows.
const PERIOD: usize = 65521;
/// Bytes in a datagram, a request or a reply.
pub const MESSAGE: usize = 64;

/// How many bytes a call moved, which is none if it timed out.
fn moved(result: std::io::Result<usize>) -> Result<usize> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        result => Ok(result?),
    }
}

impl Network {
    /// The client and the server of a new TCP connection.
    fn connect(&self) -> Result<[TcpStream; 2]> {
        let listener = self.ends[1].enter(|| Ok(TcpListener::bind((ADDRESSES[1], 0))?))?;
        let address = listener.local_addr()?;
        let client = self.ends[0].enter(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?))?;
        let (server, _) = listener.accept()?;
        server.set_read_timeout(Some(NAP))?;
        Ok([client, server])
    }

    /// One TCP stream. Returns the bits a second that the receiver found right.
    pub fn stream(&self, time: Duration) -> Result<f64> {
        let [mut client, mut server] = self.connect()?;
        client.set_write_timeout(Some(NAP))?;
        // Closing then discards what is unsent, which would else compete with the next run.
        let reset = nix::libc::linger { l_onoff: 1, l_linger: 0 };
        nix::sys::socket::setsockopt(&client, nix::sys::socket::sockopt::Linger, &reset)?;
        let byte = |at: usize| ((at % PERIOD).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8;
        let pattern: Vec<u8> = (0..PERIOD + BLOCK).map(byte).collect();
        let (mut sent, mut got, mut buffer) = (0, 0, vec![0; BLOCK]);
        let write = || {
            sent += moved(client.write(&pattern[sent % PERIOD..][..BLOCK]))?;
            Ok(())
        };
        let read = || {
            let count = moved(server.read(&mut buffer))?;
            let is_right = buffer[..count] == pattern[got % PERIOD..][..count];
            ensure!(is_right, "the TCP stream is wrong after byte {got}");
            got += count;
            Ok(8 * count as u64)
        };
        Ok(side_by_side(|over| until_over(over, write), |_| per_second(time, read))?.1)
    }

    /// Small UDP datagrams at full speed. Returns how many a second the receiver found right.
    pub fn datagrams(&self, time: Duration) -> Result<f64> {
        let bind = |end: usize| self.ends[end].enter(|| Ok(UdpSocket::bind((ADDRESSES[end], 0))?));
        let (client, server) = (bind(0)?, bind(1)?);
        client.connect(server.local_addr()?)?;
        let (mut client, mut server) =
            (Socket::for_datagrams(client)?, Socket::for_datagrams(server)?);
        let (mut generator, mut checker) = (Load::of(MESSAGE).generator(0), Checker::default());
        let send = || client.push(&mut *generator, 16).map(drop);
        let receive = || {
            let before = checker.tally.checked;
            if server.check(&mut checker, 64)? < 64 {
                server.wait()?;
            }
            Ok(checker.tally.checked - before)
        };
        let (_, rate) = side_by_side(|over| until_over(over, send), |_| per_second(time, receive))?;
        // The kernel may reorder the datagrams of a sender that moves to another CPU.
        ensure!(checker.tally.corrupt == 0, "the receiver's check failed: {:?}", checker.tally);
        Ok(rate)
    }

    /// Requests and replies on one TCP connection, one at a time, with that pause after each.
    /// Returns how many a second had the right reply, and the microseconds that each took.
    pub fn requests(&self, time: Duration, pause: Duration) -> Result<(f64, Vec<f64>)> {
        let [mut client, mut server] = self.connect()?;
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let echo = || {
            let mut request = [0; MESSAGE];
            let count = moved(server.read(&mut request))?;
            Ok(server.write_all(&request[..count])?)
        };
        let mut times = Vec::new();
        let ask = || {
            let (request, mut reply) = ([times.len().to_le_bytes(); MESSAGE / 8], [0; MESSAGE]);
            let start = Instant::now();
            client.write_all(request.as_flattened())?;
            client.read_exact(&mut reply)?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
            ensure!(reply == request.as_flattened(), "reply {} is wrong", times.len());
            std::thread::sleep(pause);
            Ok(1)
        };
        let (_, rate) = side_by_side(|over| until_over(over, echo), |_| per_second(time, ask))?;
        Ok((rate, times))
    }
}
