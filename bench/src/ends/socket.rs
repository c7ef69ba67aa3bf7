// SPDX-License-Identifier: MIT
//! A socket of the kernel's, with one system call for each frame.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use pvio::BUF_SIZE;
use pvio_rig::Namespace;
use pvio_traffic::{Checker, Generator};

use super::{End, await_readable};

/// About what a slab holds for one sender.
const RECEIVE_BUFFER: usize = 4 << 20;

pub struct Socket {
    fd: OwnedFd,
    buffer: [u8; BUF_SIZE],
}

impl Socket {
    fn new(fd: OwnedFd) -> Result<Self> {
        socket::setsockopt(&fd, sockopt::RcvBufForce, &RECEIVE_BUFFER)?;
        Ok(Self { fd, buffer: [0; BUF_SIZE] })
    }

    /// Sends and receives whole frames on the namespace's eth0.
    pub fn for_frames(namespace: &Namespace) -> Result<Self> {
        namespace.enter(|| {
            let (family, flags) = (AddressFamily::Packet, SockFlag::SOCK_CLOEXEC);
            let fd = socket::socket(family, SockType::Raw, flags, SockProtocol::EthAll)?;
            let address = nix::ifaddrs::getifaddrs()?
                .filter(|interface| interface.interface_name == "eth0")
                .find_map(|interface| interface.address?.as_link_addr().copied());
            socket::bind(fd.as_raw_fd(), &address.context("there is no eth0")?)?;
            Self::new(fd)
        })
    }

    /// Carries each test frame as a datagram's payload. The socket must be connected.
    pub fn for_datagrams(socket: UdpSocket) -> Result<Self> {
        Self::new(socket.into())
    }
}

impl End for Socket {
    fn push(&mut self, generator: &mut dyn Generator, most: u32) -> Result<u32> {
        for _ in 0..most {
            let size = generator.write_next(&mut self.buffer);
            match socket::send(self.fd.as_raw_fd(), &self.buffer[..size], MsgFlags::empty()) {
                // A full queue has dropped it, as the receiver will see.
                Ok(_) | Err(Errno::ENOBUFS) => {}
                Err(errno) => return Err(errno).context("cannot send"),
            }
        }
        Ok(most)
    }

    fn check(&mut self, checker: &mut Checker, most: u32) -> Result<u32> {
        for count in 0..most {
            match socket::recv(self.fd.as_raw_fd(), &mut self.buffer, MsgFlags::MSG_DONTWAIT) {
                Ok(size) => checker.check_frames(&[&self.buffer[..size]]),
                Err(Errno::EAGAIN) => return Ok(count),
                Err(errno) => return Err(errno).context("cannot receive"),
            }
        }
        Ok(most)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        await_readable(self.fd.as_fd())
    }
}
