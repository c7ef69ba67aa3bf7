// SPDX-License-Identifier: MIT
//! An interface's settings, mostly through ethtool's requests. What we change is put back when the
//! [`Interface`] is dropped.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use nix::libc;
use nix::net::if_::if_indextoname;

use crate::sys::interface::{Field, keep_promiscuous, request};
use crate::sys::netlink::{Link, LinkId};

/// From `linux/ethtool.h`.
const GET_STRINGS: u32 = 0x1b;
const GET_STRING_COUNT: u32 = 0x37;
const GET_FEATURES: u32 = 0x3a;
const SET_FEATURES: u32 = 0x3b;
const GET_CHANNELS: u32 = 0x3c;
const FEATURE_NAMES: u32 = 4;
const NAME_WORDS: usize = 8;
/// The features that take an 802.1Q and an 802.1ad tag out of a frame before XDP sees it.
const STRIPPING: [&[u8]; 2] = [b"rx-vlan-hw-parse\0", b"rx-vlan-stag-hw-parse\0"];

pub struct Interface {
    pub index: u32,
    control: UnixDatagram,
    /// A packet socket that keeps the NIC promiscuous while it is open.
    membership: Option<OwnedFd>,
    /// A bitmap of the kernel's features, in 32-bit words, in which those of [`STRIPPING`] are set.
    stripping: Vec<u32>,
    /// The same bitmap for the features that we turned off, and must turn on again.
    turned_off: Vec<u32>,
}

impl Interface {
    /// Looks up an interface by name, without changing it.
    pub fn find(name: &str) -> io::Result<Self> {
        let mut nic = Self {
            index: nix::net::if_::if_nametoindex(name)?,
            control: UnixDatagram::unbound()?,
            membership: None,
            stripping: Vec::new(),
            turned_off: Vec::new(),
        };
        nic.stripping = nic.features_named(&STRIPPING)?;
        Ok(nic)
    }

    /// Returns the interface's current attributes and statistics, from netlink.
    pub fn describe(&self) -> io::Result<Link> {
        Link::by_id(LinkId { nsid: None, index: self.index })
    }

    /// Makes an ioctl on the interface. It looks up the name each time, since that may have
    /// changed.
    fn ioctl(&self, number: libc::c_ulong, fill: impl FnOnce(&mut Field)) -> nix::Result<Field> {
        request(&self.control, number, &if_indextoname(self.index)?.to_string_lossy(), fill)
    }

    /// Makes an ethtool request, whose first word is the command. Returns the words as the kernel
    /// left them.
    fn ethtool<T: AsMut<[u32]>>(&self, mut words: T) -> nix::Result<T> {
        self.ioctl(libc::SIOCETHTOOL, |field| {
            field.ifru_data = words.as_mut().as_mut_ptr().cast()
        })?;
        Ok(words)
    }

    pub fn mtu(&self) -> nix::Result<usize> {
        // SAFETY: this is the member that the request fills.
        Ok(unsafe { self.ioctl(libc::SIOCGIFMTU, |_| {})?.ifru_mtu } as usize)
    }

    /// Returns whether the interface is administratively up, and whether it has a carrier.
    pub fn link(&self) -> nix::Result<(bool, bool)> {
        // SAFETY: as above.
        let flags = i32::from(unsafe { self.ioctl(libc::SIOCGIFFLAGS, |_| {})?.ifru_flags });
        Ok((flags & libc::IFF_UP != 0, flags & libc::IFF_RUNNING != 0))
    }

    /// Returns the numbers of receive and transmit queues, or `None` if the driver does not say.
    pub fn channels(&self) -> Option<(usize, usize)> {
        let [.., rx, tx, _, both] = self.ethtool([GET_CHANNELS, 0, 0, 0, 0, 0, 0, 0, 0]).ok()?;
        Some(((rx + both).max(1) as usize, (tx + both).max(1) as usize))
    }

    /// As [`Interface::channels`], but assumes one queue each way if the driver does not say.
    pub fn queues(&self) -> (usize, usize) {
        self.channels().unwrap_or((1, 1))
    }

    /// Returns a bitmap of the named features. Their bit numbers differ between kernels, and only
    /// their names are fixed.
    fn features_named(&self, wanted: &[&[u8]]) -> nix::Result<Vec<u32>> {
        let [.., count] = self.ethtool([GET_STRING_COUNT, 0, 1 << FEATURE_NAMES, 0, 0])?;
        let mut names = vec![GET_STRINGS, FEATURE_NAMES, count];
        names.resize(3 + count as usize * NAME_WORDS, 0);
        let mut features = vec![0; count.div_ceil(32) as usize];
        for (bit, name) in self.ethtool(names)?[3..].chunks(NAME_WORDS).enumerate() {
            let name: Vec<u8> = name.iter().flat_map(|word| word.to_ne_bytes()).collect();
            features[bit / 32] |=
                u32::from(wanted.iter().any(|feature| name.starts_with(feature))) << (bit % 32);
        }
        Ok(features)
    }

    fn active_stripping(&self) -> nix::Result<Vec<u32>> {
        let mut blocks = vec![GET_FEATURES, self.stripping.len() as u32];
        blocks.resize(2 + 4 * self.stripping.len(), 0);
        // Each block is `available`, `requested`, `active` and `never_changed`.
        let blocks = self.ethtool(blocks)?;
        Ok(blocks[2..]
            .chunks(4)
            .zip(&self.stripping)
            .map(|(block, bits)| block[2] & bits)
            .collect())
    }

    /// Turns the features in a bitmap on or off. A driver may ignore this and still report success.
    fn set_features(&self, features: &[u32], on: bool) {
        let blocks = features.iter().flat_map(|&bits| [bits, if on { bits } else { 0 }]);
        let words = [SET_FEATURES, features.len() as u32].into_iter().chain(blocks);
        let _ = self.ethtool(Vec::from_iter(words));
    }

    /// Makes the interface promiscuous, and tries to turn off VLAN stripping. Check
    /// [`Interface::strips_vlans`] afterwards, because the driver may not comply.
    pub fn receive_everything(&mut self) -> nix::Result<()> {
        self.membership = Some(keep_promiscuous(self.index)?);
        self.turned_off = self.active_stripping()?;
        self.set_features(&self.turned_off, false);
        Ok(())
    }

    pub fn strips_vlans(&self) -> bool {
        self.active_stripping().is_ok_and(|active| active.iter().any(|&bits| bits != 0))
    }
}

impl Drop for Interface {
    fn drop(&mut self) {
        if self.turned_off.iter().any(|&bits| bits != 0) {
            self.set_features(&self.turned_off, true);
        }
    }
}
