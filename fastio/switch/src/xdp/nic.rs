// SPDX-License-Identifier: MIT
//! A NIC's settings. What we change goes back when this is dropped.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::net::if_::{if_indextoname, if_nametoindex};
use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockType, bind, recv, socket,
};

use crate::interface::{Field, request, set_option};

/// From `linux/ethtool.h`.
const GET_FLAGS: u32 = 0x25;
const SET_FLAGS: u32 = 0x26;
const GET_CHANNELS: u32 = 0x3c;
const STRIPS_VLAN: u32 = 1 << 8;

pub struct Nic {
    pub index: u32,
    /// Readable when any link has changed.
    pub changes: Arc<OwnedFd>,
    control: UnixDatagram,
    /// The NIC is promiscuous while this is open.
    membership: Option<OwnedFd>,
    stripped_vlans: bool,
}

impl Nic {
    pub fn find(name: &str) -> std::io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let changes = socket(AddressFamily::Netlink, SockType::Raw, flags, None)?;
        bind(changes.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
        let (index, control) = (if_nametoindex(name)?, UnixDatagram::unbound()?);
        Ok(Self {
            index,
            changes: Arc::new(changes),
            control,
            membership: None,
            stripped_vlans: false,
        })
    }

    /// By its index, since it may be renamed.
    fn ask(&self, number: libc::c_ulong, fill: impl FnOnce(&mut Field)) -> nix::Result<Field> {
        request(&self.control, number, &if_indextoname(self.index)?.to_string_lossy(), fill)
    }

    /// Each of these requests is a list of words, of which the first is the command.
    fn ethtool<const N: usize>(&self, mut words: [u32; N]) -> nix::Result<[u32; N]> {
        self.ask(libc::SIOCETHTOOL, |field| field.ifru_data = words.as_mut_ptr().cast())?;
        Ok(words)
    }

    pub fn mtu(&self) -> nix::Result<usize> {
        // SAFETY: this is the member that the request fills.
        Ok(unsafe { self.ask(libc::SIOCGIFMTU, |_| {})?.ifru_mtu } as usize)
    }

    pub fn is_ethernet(&self) -> bool {
        // SAFETY: as above.
        self.ask(libc::SIOCGIFHWADDR, |_| {})
            .is_ok_and(|it| unsafe { it.ifru_hwaddr }.sa_family == libc::ARPHRD_ETHER)
    }

    /// Whether it is up, and whether it has a carrier.
    pub fn link(&self) -> nix::Result<(bool, bool)> {
        // SAFETY: as above.
        let flags = i32::from(unsafe { self.ask(libc::SIOCGIFFLAGS, |_| {})?.ifru_flags });
        Ok((flags & libc::IFF_UP != 0, flags & libc::IFF_RUNNING != 0))
    }

    /// How many queues receive, and how many transmit.
    pub fn queues(&self) -> (usize, usize) {
        let [.., rx, tx, _, both] =
            self.ethtool([GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0]).unwrap_or_default();
        ((rx + both).max(1) as usize, (tx + both).max(1) as usize)
    }

    /// Returns whether it stripped them before.
    fn strip_vlans(&self, on: bool) -> nix::Result<bool> {
        let [_, flags] = self.ethtool([GET_FLAGS, 0])?;
        if (flags & STRIPS_VLAN != 0) != on {
            self.ethtool([SET_FLAGS, flags ^ STRIPS_VLAN])?;
        }
        Ok(flags & STRIPS_VLAN != 0)
    }

    /// Makes it pass every frame, with its tag, which XDP would otherwise not see.
    pub fn open_wide(&mut self) -> nix::Result<()> {
        let membership =
            socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_CLOEXEC, None)?;
        let all = libc::packet_mreq {
            mr_ifindex: self.index as i32,
            mr_type: libc::PACKET_MR_PROMISC as u16,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        set_option(&membership, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &all)?;
        self.membership = Some(membership);
        // Some always strip. They still serve untagged networks.
        self.stripped_vlans = self.strip_vlans(false).unwrap_or(false);
        Ok(())
    }

    pub fn strips_vlans(&self) -> bool {
        self.ethtool([GET_FLAGS, 0]).is_ok_and(|[_, flags]| flags & STRIPS_VLAN != 0)
    }

    pub fn forget_changes(&self) {
        while matches!(
            recv(self.changes.as_raw_fd(), &mut [0], MsgFlags::empty()),
            Ok(_) | Err(Errno::ENOBUFS)
        ) {}
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        if self.stripped_vlans {
            let _ = self.strip_vlans(true);
        }
    }
}
