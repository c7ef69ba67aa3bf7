// SPDX-License-Identifier: MIT
//! Marks, by which a process that cannot enter a network namespace knows that it still exists.
//!
//! A namespace's name, inode and nsid all pass to others once it has gone, and an open descriptor
//! would keep it from going. A mark is a random alternative name of its loopback interface: that
//! ends with the namespace, and can be looked up from outside with CAP_NET_ADMIN.

use std::io;

use netlink_packet_core::{DefaultNla, NLM_F_ACK, NLM_F_CREATE, NlasIterator, parse_string};
use nix::libc;

use super::{
    LINK_HEADER, ask, attribute, link_header, name_attribute, nested, next_messages, request,
    target,
};

/// From `linux/rtnetlink.h`.
const RTM_NEWLINKPROP: u16 = 108;
const RTM_DELLINKPROP: u16 = 109;
/// The loopback interface's index in every namespace.
const LOOPBACK: u32 = 1;

fn alternative_name(name: &str) -> DefaultNla {
    DefaultNla::new(libc::IFLA_ALT_IFNAME, [name.as_bytes(), &[0]].concat())
}

fn change(kind: u16, flags: u16, mark: &str) -> io::Result<()> {
    let list = nested(libc::IFLA_PROP_LIST, &[alternative_name(mark)]);
    next_messages(&request(kind, NLM_F_ACK | flags, &link_header(LOOPBACK, 0), &[list])?).map(drop)
}

/// Marks the calling thread's namespace.
pub fn add(mark: &str) -> io::Result<()> {
    change(RTM_NEWLINKPROP, NLM_F_CREATE, mark)
}

/// Takes a mark off the calling thread's namespace.
pub fn remove(mark: &str) -> io::Result<()> {
    change(RTM_DELLINKPROP, 0, mark)
}

/// The marks of the calling thread's namespace.
pub fn list() -> io::Result<Vec<String>> {
    let link = ask(libc::RTM_GETLINK, &link_header(LOOPBACK, 0), &[])?;
    let names = link.get(LINK_HEADER..).and_then(|it| attribute(it, libc::IFLA_PROP_LIST));
    let names = NlasIterator::new(names.unwrap_or_default()).map_err(io::Error::other)?;
    Ok(names.filter_map(|name| parse_string(name.value()).ok()).collect())
}

/// Whether a namespace has that nsid and that mark.
pub fn exists(nsid: i32, mark: &str) -> io::Result<bool> {
    let attributes = Vec::from_iter(target(Some(nsid)).into_iter().chain([alternative_name(mark)]));
    match ask(libc::RTM_GETLINK, &link_header(0, 0), &attributes) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENODEV | libc::EINVAL)) => {
            Ok(false)
        }
        found => found.map(|_| true),
    }
}

/// As `move_interface`, to the namespace with that nsid, if it has the mark.
pub fn move_interface(index: u32, (nsid, mark): (i32, &str), name: &str) -> io::Result<()> {
    if !exists(nsid, mark)? {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    let attributes = target(Some(nsid)).into_iter().chain([name_attribute(name.as_bytes())]);
    let header = link_header(index, libc::IFF_UP as u32);
    ask(libc::RTM_SETLINK, &header, &Vec::from_iter(attributes)).map(drop)
}
