// SPDX-License-Identifier: MIT
//! Ioctls on the kernel's network interfaces, and raw socket options.

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, c_int, c_ulong, ifreq};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

pub(super) type Field = libc::__c_anonymous_ifr_ifru;

/// Makes an ioctl that takes an `ifreq` for the named interface. `fill` sets the request's union,
/// which is returned as the kernel left it.
pub(super) fn request(
    fd: &impl AsRawFd,
    number: c_ulong,
    name: &str,
    fill: impl FnOnce(&mut Field),
) -> nix::Result<Field> {
    // SAFETY: an ifreq may be all zeros.
    let mut request: ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as _;
    }
    fill(&mut request.ifr_ifru);
    // SAFETY: each request used here takes an ifreq.
    Errno::result(unsafe { libc::ioctl(fd.as_raw_fd(), number, &mut request) })
        .map(|_| request.ifr_ifru)
}

/// Sets a socket option that nix has no name for.
pub fn set_option<T>(fd: &OwnedFd, level: c_int, name: c_int, value: &T) -> nix::Result<()> {
    let (at, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as u32);
    // SAFETY: the pointer and the size describe `value`.
    Errno::result(unsafe { libc::setsockopt(fd.as_raw_fd(), level, name, at, size) }).map(drop)
}

/// Returns a packet socket that receives nothing, and keeps the interface promiscuous while it is open.
pub fn keep_promiscuous(index: u32) -> nix::Result<OwnedFd> {
    let membership = socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
    let all = libc::packet_mreq {
        mr_ifindex: index as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    set_option(&membership, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &all)?;
    Ok(membership)
}
