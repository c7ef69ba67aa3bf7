// SPDX-License-Identifier: MIT
//! The kernel's TUN driver. All these requests work on the descriptor, so they reach an interface
//! that has been renamed or moved to another namespace.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_short, c_ulong};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio_core::abi::{OFFLOAD_ALL, OFFLOAD_UDP};

use super::interface::request;
use super::netlink::{Link, nsid_of};

/// An open TAP interface. It exists until the last copy of its last descriptor is closed, and
/// that close takes tens of milliseconds.
#[derive(Clone)]
pub struct Tun(pub Arc<OwnedFd>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunState {
    Up,
    Down,
    /// It was deleted, perhaps with its namespace.
    Gone,
}

/// All the descriptors of one interface.
pub struct Queues {
    /// For requests, and for writing frames.
    pub tun: Tun,
    /// The queues from the kernel, if there are several. A single one is `tun` itself.
    pub several: Vec<Arc<OwnedFd>>,
}

fn open_queue(name: &str, flags: c_int) -> io::Result<OwnedFd> {
    let mut how = File::options();
    let file = how.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let flags = flags | libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
    request(&file, libc::TUNSETIFF, name, |field| field.ifru_flags = flags as c_short)?;
    Ok(file.into())
}

impl Queues {
    /// Makes an interface with `count` queues, which is down. The kernel fills in a `%d` in the
    /// name. It fails with EBUSY if any interface has that name, so somebody's persistent TAP is
    /// never taken over.
    pub fn create(name: &str, count: usize) -> io::Result<Self> {
        let kind = if count > 1 { libc::IFF_MULTI_QUEUE } else { 0 };
        let tun = Tun(Arc::new(open_queue(name, kind | libc::IFF_TUN_EXCL)?));
        let mut several = Vec::new();
        if count > 1 {
            let name = tun.link()?.name;
            for _ in 0..count {
                several.push(Arc::new(open_queue(&name, kind)?));
            }
            // A write to a queue moves that flow's frames from the kernel to the same queue, where
            // they overtake those still in another. A write to a detached queue does not, so each
            // flow stays where its hash puts it.
            let detach = libc::IFF_DETACH_QUEUE as c_short;
            request(&tun.0, libc::TUNSETQUEUE, "", |field| field.ifru_flags = detach)?;
        }
        // The kernel shows the operational state as unknown until the carrier has changed.
        tun.set_carrier(false);
        tun.set_carrier(true);
        Ok(Self { tun, several })
    }

    /// The descriptors from which to read frames.
    pub fn readers(&self) -> &[Arc<OwnedFd>] {
        if self.several.is_empty() { std::slice::from_ref(&self.tun.0) } else { &self.several }
    }
}

/// Whether the kernel segments a UDP frame before it gives it to a tunnel such as VXLAN. Before
/// Linux 6.9 the tunnel could take all the segments for one packet.
pub fn splits_udp_for_tunnels() -> bool {
    is_release_at_least(&rustix::system::uname().release().to_string_lossy(), [6, 9])
}

fn is_release_at_least(release: &str, least: [u32; 2]) -> bool {
    let numbers =
        release.split(|c: char| !c.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    numbers.take(2).ge(least)
}

impl Tun {
    pub fn set_address(&self, mac: [u8; 6]) -> nix::Result<()> {
        let mut address = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data: [0; 14] };
        address.sa_data[..6].copy_from_slice(&mac.map(|byte| byte as _));
        request(&self.0, libc::SIOCSIFHWADDR, "", |field| field.ifru_hwaddr = address).map(drop)
    }

    /// Lets the kernel send unfinished frames, or not. Returns the `OFFLOAD_` flags that it takes.
    pub fn set_offloads(&self, on: bool) -> nix::Result<u32> {
        let offer = |features: u32| {
            let fd = self.0.as_raw_fd();
            // SAFETY: this request takes a number.
            Errno::result(unsafe { libc::ioctl(fd, libc::TUNSETOFFLOAD, c_ulong::from(features)) })
        };
        if !on {
            return offer(0).map(|_| 0);
        }
        let tcp = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
        // UDP segmentation came with Linux 6.2.
        let with_udp = offer(tcp | libc::TUN_F_USO4 | libc::TUN_F_USO6).map(|_| OFFLOAD_ALL);
        with_udp.or_else(|_| offer(tcp).map(|_| OFFLOAD_ALL & !OFFLOAD_UDP))
    }

    /// Does nothing if the interface has gone.
    pub fn set_carrier(&self, on: bool) {
        let on = c_int::from(on);
        // SAFETY: this request reads an int.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNSETCARRIER, &raw const on) };
    }

    /// The namespace that the interface is in now. The descriptor keeps that namespace alive.
    pub fn namespace(&self) -> nix::Result<OwnedFd> {
        // SAFETY: this request takes nothing, and returns a new descriptor.
        unsafe {
            let fd = libc::ioctl(self.0.as_raw_fd(), libc::TUNGETDEVNETNS);
            Ok(OwnedFd::from_raw_fd(Errno::result(fd)?))
        }
    }

    /// The interface, under its present name and in its present namespace. That namespace gets an
    /// nsid if it has none, so its events are heard from then on.
    pub fn link(&self) -> io::Result<Link> {
        let nsid = match self.namespace() {
            // This kernel was built without network namespaces.
            Err(Errno::EINVAL) => None,
            namespace => nsid_of(namespace?.as_fd())?,
        };
        // SAFETY: an ifreq may be all zeros, and is what this request fills.
        let name = unsafe {
            let mut reply: libc::ifreq = std::mem::zeroed();
            Errno::result(libc::ioctl(self.0.as_raw_fd(), libc::TUNGETIFF, &raw mut reply))?;
            reply.ifr_name.map(|byte| byte as u8)
        };
        Link::by_name(nsid, name.split(|&byte| byte == 0).next().unwrap_or(&[]))
    }

    /// The driver polls as writable only while the interface is up, in whichever namespace.
    pub fn state(&self) -> TunState {
        let mut fds = [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)];
        let _ = poll(&mut fds, PollTimeout::ZERO);
        match fds[0].revents().unwrap_or(PollFlags::POLLERR) {
            events if events.contains(PollFlags::POLLERR) => TunState::Gone,
            events if events.contains(PollFlags::POLLOUT) => TunState::Up,
            _ => TunState::Down,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_their_numbers() {
        let releases = ["5.15.0-91-generic", "6.8.12", "6.9", "6.10-rc1", "7.0.1", "unknown"];
        let are_new = releases.map(|release| is_release_at_least(release, [6, 9]));
        assert_eq!(are_new, [false, false, true, true, true, false]);
    }
}
