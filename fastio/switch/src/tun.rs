// SPDX-License-Identifier: MIT
//! The kernel's TUN driver: making a TAP interface, and asking after it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc::{self, c_int, c_short, c_ulong};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio_control::{Code, PortSpec, Refusal};
use pvio_core::abi::{OFFLOAD_ALL, OFFLOAD_UDP};

use crate::interface::request;
use crate::netlink::{Link, nsid_of};

/// An open TAP interface. It keeps working when it is renamed or moved to another namespace.
#[derive(Clone)]
pub struct Tun(pub Arc<OwnedFd>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Up,
    Down,
    /// It was deleted, perhaps with its namespace.
    Gone,
}

fn refusal(name: &str, error: io::Error) -> Refusal {
    let (code, fix) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EPERM | Errno::EACCES) => (
            Code::Denied,
            "run the switch as root, or with CAP_NET_ADMIN and access to /dev/net/tun",
        ),
        Some(Errno::EBUSY | Errno::EINVAL) => {
            (Code::Taken, "another interface has that name, so choose a different one")
        }
        Some(Errno::ENOENT | Errno::ENODEV) => {
            (Code::Failed, "load the tun module, and check that /dev/net/tun exists")
        }
        _ => (Code::Failed, "check the port's options"),
    };
    code.because(format!("cannot make the TAP interface {name}: {error}; {fix}"))
}

impl Tun {
    /// Returns the interface, which is down, and the offloads that the kernel takes on it.
    pub fn create(spec: &PortSpec) -> Result<(Self, u32), Refusal> {
        Self::set_up(spec).map_err(|error| refusal(&spec.name, error))
    }

    fn set_up(spec: &PortSpec) -> io::Result<(Self, u32)> {
        let file = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")?;
        let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as c_short;
        request(&file, libc::TUNSETIFF, &spec.name, |field| field.ifru_flags = flags)?;
        if let Some(mac) = spec.address() {
            let mut address = libc::sockaddr { sa_family: libc::ARPHRD_ETHER, sa_data: [0; 14] };
            address.sa_data[..6].copy_from_slice(&mac.0.map(|byte| byte as _));
            request(&file, libc::SIOCSIFHWADDR, &spec.name, |field| field.ifru_hwaddr = address)?;
        }
        if let Some(mtu) = spec.mtu {
            request(&UnixDatagram::unbound()?, libc::SIOCSIFMTU, &spec.name, |field| {
                field.ifru_mtu = mtu as c_int
            })?;
        }
        let offer = |features: u32| {
            // SAFETY: this request takes a number.
            let result = unsafe {
                libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, c_ulong::from(features))
            };
            Errno::result(result)
        };
        let tcp = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
        let offloads = if spec.offload == Some(false) {
            offer(0).map(|_| 0)?
        } else {
            // UDP segmentation came with Linux 6.2.
            let with_udp = offer(tcp | libc::TUN_F_USO4 | libc::TUN_F_USO6).map(|_| OFFLOAD_ALL);
            with_udp.or_else(|_| offer(tcp).map(|_| OFFLOAD_ALL & !OFFLOAD_UDP))?
        };
        let tun = Self(Arc::new(file.into()));
        // The kernel shows the operational state as unknown until the carrier has changed.
        tun.set_carrier(false);
        tun.set_carrier(true);
        Ok((tun, offloads))
    }

    /// It fails only for an interface that has gone.
    pub fn set_carrier(&self, on: bool) {
        let on = c_int::from(on);
        // SAFETY: this request reads an int.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNSETCARRIER, &raw const on) };
    }

    /// The interface, under its present name and in its present namespace. That namespace gets an
    /// nsid if it has none, so its events are heard from then on.
    pub fn link(&self) -> io::Result<Link> {
        // SAFETY: this request takes nothing, and returns a new descriptor.
        let namespace = unsafe {
            let fd = libc::ioctl(self.0.as_raw_fd(), libc::TUNGETDEVNETNS);
            OwnedFd::from_raw_fd(Errno::result(fd)?)
        };
        // SAFETY: an ifreq may be all zeros, and is what this request fills.
        let name = unsafe {
            let mut reply: libc::ifreq = std::mem::zeroed();
            Errno::result(libc::ioctl(self.0.as_raw_fd(), libc::TUNGETIFF, &raw mut reply))?;
            reply.ifr_name.map(|byte| byte as u8)
        };
        Link::by_name(
            nsid_of(namespace.as_fd())?,
            name.split(|&byte| byte == 0).next().unwrap_or(&[]),
        )
    }

    /// The driver polls as writable only while the interface is up, in whichever namespace.
    pub fn carrier(&self) -> Carrier {
        let mut fds = [PollFd::new(self.0.as_fd(), PollFlags::POLLOUT)];
        let _ = poll(&mut fds, PollTimeout::ZERO);
        match fds[0].revents().unwrap_or(PollFlags::POLLERR) {
            events if events.contains(PollFlags::POLLERR) => Carrier::Gone,
            events if events.contains(PollFlags::POLLOUT) => Carrier::Up,
            _ => Carrier::Down,
        }
    }
}
