// SPDX-License-Identifier: MIT
//! The kernel's network interfaces, in any namespace, through rtnetlink(7).
//!
//! Another namespace is named by its *nsid*, the number that ours has for it. That takes
//! CAP_NET_ADMIN, whereas entering the namespace would take CAP_SYS_ADMIN.

pub mod ip;
pub mod marks;

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use netlink_packet_core::{
    DefaultNla, Emitable, ErrorBuffer, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, NLM_F_ECHO,
    NLM_F_REQUEST, NetlinkBuffer, NetlinkHeader, NlasIterator, parse_i32, parse_string, parse_u16,
    parse_u32, parse_u64,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
    bind, recv, recvmsg, send, socket,
};
use nix::sys::stat::fstat;
use pvio_control::InterfaceChange;

use crate::sys::interface::set_option;

/// From `linux/net_namespace.h`.
const NETNSA_NSID: u16 = 1;
const NETNSA_PID: u16 = 2;
const NETNSA_FD: u16 = 3;
/// From `linux/if_link.h`.
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const IN6_ADDR_GEN_MODE_NONE: u8 = 1;
/// From `linux/pkt_sched.h`.
const TC_H_ROOT: u32 = u32::MAX;
/// The size of `struct tcmsg`.
const QDISC_HEADER: usize = 20;
/// The sizes of `struct ifinfomsg` and, padded, of `struct rtgenmsg`.
const LINK_HEADER: usize = 16;
const NSID_HEADER: usize = 4;
/// Room for one link's description, which takes about 1,500 bytes.
const MESSAGE_MAX: usize = 32 << 10;
/// So that a namespace which changes its links without pause cannot hold the caller.
const EVENTS_AT_ONCE: usize = 1024;

/// A namespace as the daemon's own namespace numbers it. `None` is the daemon's own.
pub type Nsid = Option<i32>;

/// Where an interface is. The kernel may reuse either number once its holder has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId {
    pub nsid: Nsid,
    pub index: u32,
}

/// Part of `struct rtnl_link_stats64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkStats {
    pub rx_packets: u64,
    pub tx_packets: u64,
    pub rx_dropped: u64,
    pub tx_dropped: u64,
    pub rx_missed_errors: u64,
}

/// A VLAN tag, without its priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VlanTag {
    pub ethertype: u16,
    pub id: u16,
}

/// An interface, as it was when the kernel was asked.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Link {
    pub id: LinkId,
    pub name: String,
    pub mtu: u32,
    /// Its Ethernet address, if it has one.
    pub address: Option<[u8; 6]>,
    /// What `ip link add` calls its type, such as "veth". A physical NIC has none.
    pub kind: Option<String>,
    /// How many receive queues it has room for. It may use fewer.
    pub rx_queues: u32,
    /// The index of the bridge, bond or the like of which it is a member.
    pub master: Option<u32>,
    pub is_ethernet: bool,
    /// Whether it has been brought up, and whether it also has a carrier.
    pub is_up: bool,
    pub is_running: bool,
    pub is_promiscuous: bool,
    /// The tag of a VLAN interface.
    pub vlan: Option<VlanTag>,
    pub stats: LinkStats,
    /// A veth's other end, or the interface below a VLAN or the like.
    pub peer: Option<LinkId>,
}

pub(super) fn open_socket(protocol: SockProtocol) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket(AddressFamily::Netlink, SockType::Raw, flags, protocol)
}

fn own_namespace() -> io::Result<File> {
    File::open("/proc/thread-self/ns/net")
}

fn number(kind: u16, value: u32) -> DefaultNla {
    DefaultNla::new(kind, value.to_ne_bytes().into())
}

fn emit(mut bytes: Vec<u8>, attributes: &[DefaultNla]) -> Vec<u8> {
    attributes.emit(&mut bytes).expect("no attribute of ours nears 64 KiB");
    bytes
}

pub(super) fn nested(kind: u16, inner: &[DefaultNla]) -> DefaultNla {
    DefaultNla::new(kind | NLA_F_NESTED, emit(Vec::new(), inner))
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    NlasIterator::new(attributes).ok()?.find(|it| it.kind_bare() == kind).map(|it| it.value())
}

/// Builds a request: `struct nlmsghdr`, with no sequence number or sender, and then the rest.
pub(super) fn message(kind: u16, flags: u16, header: &[u8], attributes: &[DefaultNla]) -> Vec<u8> {
    let payload = emit(header.to_vec(), attributes);
    let len = ((NetlinkHeader::LEN + payload.len()) as u32).to_ne_bytes();
    let kind_and_flags = [kind, NLM_F_REQUEST | flags].map(u16::to_ne_bytes);
    [&len, kind_and_flags.as_flattened(), &[0; 8], &payload].concat()
}

/// Sends one request, and returns the socket that has the answer.
fn request(kind: u16, flags: u16, header: &[u8], attributes: &[DefaultNla]) -> io::Result<OwnedFd> {
    let socket = open_socket(SockProtocol::NetlinkRoute)?;
    send(socket.as_raw_fd(), &message(kind, flags, header, attributes), MsgFlags::empty())?;
    Ok(socket)
}

/// Returns the payload of each message in the answer's next datagram. It never waits, because the
/// kernel has queued that by the time that `send`, or the last `recv`, returns.
pub(super) fn next_messages(socket: &OwnedFd) -> io::Result<Vec<Vec<u8>>> {
    let mut answer = vec![0; MESSAGE_MAX];
    let len = recv(socket.as_raw_fd(), &mut answer, MsgFlags::empty())?;
    let (mut rest, mut payloads) = (&answer[..len], Vec::new());
    while !rest.is_empty() {
        let message = NetlinkBuffer::new(rest).map_err(io::Error::other)?;
        if i32::from(message.message_type()) == libc::NLMSG_ERROR {
            let error = ErrorBuffer::new(message.payload(), message.flags());
            if let code @ ..0 = error.map_err(io::Error::other)?.code() {
                return Err(io::Error::from_raw_os_error(-code));
            }
        }
        payloads.push(message.payload().to_vec());
        rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(payloads)
}

fn ask(kind: u16, header: &[u8], attributes: &[DefaultNla]) -> io::Result<Vec<u8>> {
    Ok(next_messages(&request(kind, NLM_F_ACK, header, attributes)?)?
        .pop()
        .ok_or(Errno::EBADMSG)?)
}

fn target(nsid: Nsid) -> Option<DefaultNla> {
    nsid.map(|nsid| number(libc::IFLA_TARGET_NETNSID, nsid as u32))
}

fn assigned_nsid(namespace: BorrowedFd) -> io::Result<Option<i32>> {
    ask_nsid(number(NETNSA_FD, namespace.as_raw_fd() as u32))
}

/// The nsid of a process's network namespace, if it has one.
pub fn nsid_of_process(pid: u32) -> Option<i32> {
    ask_nsid(number(NETNSA_PID, pid)).ok()?
}

fn ask_nsid(which: DefaultNla) -> io::Result<Option<i32>> {
    let answer = ask(libc::RTM_GETNSID, &[0; NSID_HEADER], &[which])?;
    let nsid = answer.get(NSID_HEADER..).and_then(|it| parse_i32(attribute(it, NETNSA_NSID)?).ok());
    Ok(nsid.filter(|&nsid| nsid >= 0))
}

/// The kernel gives our namespace a number for itself when we ask after a veth that leads back
/// here, and from then on may use that number where it used none.
fn own_alias() -> Option<i32> {
    assigned_nsid(own_namespace().ok()?.as_fd()).ok()?
}

/// Returns the nsid of an open network namespace, and assigns one if it has none.
pub fn nsid_of(namespace: BorrowedFd) -> io::Result<Nsid> {
    let (own, given) = (own_namespace()?.metadata()?, fstat(namespace)?);
    if (own.dev(), own.ino()) == (given.st_dev, given.st_ino) {
        return Ok(None);
    }
    if let Some(nsid) = assigned_nsid(namespace)? {
        return Ok(Some(nsid));
    }
    // A negative nsid asks for any that is free.
    let any = [number(NETNSA_FD, namespace.as_raw_fd() as u32), number(NETNSA_NSID, u32::MAX)];
    match ask(libc::RTM_NEWNSID, &[0; NSID_HEADER], &any) {
        Err(error) if error.raw_os_error() != Some(libc::EEXIST) => Err(error),
        _ => Ok(Some(assigned_nsid(namespace)?.ok_or(Errno::ENOENT)?)),
    }
}

/// `struct ifinfomsg`, which in a change sets those flags and leaves the others.
fn link_header(index: u32, flags: u32) -> [u8; LINK_HEADER] {
    let words = [0, index, flags, flags].map(u32::to_ne_bytes);
    std::array::from_fn(|at| words.as_flattened()[at])
}

fn name_attribute(name: &[u8]) -> DefaultNla {
    DefaultNla::new(libc::IFLA_IFNAME, [name, &[0]].concat())
}

/// Changes an interface of the calling thread's namespace. The kernel changes none in any other.
pub fn change_interface(change: &InterfaceChange) -> io::Result<()> {
    let mtu = change.mtu.map(|mtu| number(libc::IFLA_MTU, mtu));
    let name = change.ifname.as_ref().map(|name| name_attribute(name.as_bytes()));
    let attributes = Vec::from_iter(mtu.into_iter().chain(name));
    ask(libc::RTM_SETLINK, &link_header(change.index, 0), &attributes).map(drop)
}

/// Brings up an interface of our namespace, and keeps IPv6 from giving it an address.
pub fn bring_up_with_no_address(index: u32) -> io::Result<()> {
    let mode = DefaultNla::new(IFLA_INET6_ADDR_GEN_MODE, vec![IN6_ADDR_GEN_MODE_NONE]);
    let mode = nested(libc::IFLA_AF_SPEC, &[nested(libc::AF_INET6 as u16, &[mode])]);
    // A kernel without IPv6 refuses this.
    let _ = ask(libc::RTM_SETLINK, &link_header(index, 0), &[mode]);
    ask(libc::RTM_SETLINK, &link_header(index, libc::IFF_UP as u32), &[]).map(drop)
}

/// Returns how many packets the root queueing discipline of an interface of our namespace has
/// dropped, or `None` if it has none.
pub fn qdisc_drops(index: u32) -> Option<u32> {
    let header = [0, index, 0, TC_H_ROOT, 0].map(u32::to_ne_bytes);
    let socket = request(libc::RTM_GETQDISC, NLM_F_ECHO, header.as_flattened(), &[]).ok()?;
    let answer = next_messages(&socket).ok()?.pop()?;
    // `struct tc_stats` has the drops after the bytes and the packets.
    parse_u32(attribute(answer.get(QDISC_HEADER..)?, libc::TCA_STATS)?.get(12..16)?).ok()
}

/// A network namespace to move an interface to.
pub enum Destination {
    Open(File),
    /// That of a process. Unlike opening its file under `/proc`, this takes no right to trace it.
    Process(u32),
}

/// Moves an interface out of our namespace, renames it, and brings it up.
pub fn move_interface(index: u32, to: &Destination, name: &str) -> io::Result<()> {
    let namespace = match to {
        Destination::Open(file) => number(libc::IFLA_NET_NS_FD, file.as_raw_fd() as u32),
        Destination::Process(pid) => number(libc::IFLA_NET_NS_PID, *pid),
    };
    let header = link_header(index, libc::IFF_UP as u32);
    ask(libc::RTM_SETLINK, &header, &[namespace, name_attribute(name.as_bytes())]).map(drop)
}

impl Link {
    /// Fails with ENODEV if there is no such interface, and EINVAL if there is no such namespace.
    pub fn by_name(nsid: Nsid, name: impl AsRef<[u8]>) -> io::Result<Self> {
        let name = name_attribute(name.as_ref());
        Self::get(nsid, 0, Some(name))
    }

    /// Fails as [`Link::by_name`] does.
    pub fn by_id(id: LinkId) -> io::Result<Self> {
        Self::get(id.nsid, id.index, None)
    }

    fn get(nsid: Nsid, index: u32, name: Option<DefaultNla>) -> io::Result<Self> {
        let attributes = Vec::from_iter(name.into_iter().chain(target(nsid)));
        let answer = ask(libc::RTM_GETLINK, &link_header(index, 0), &attributes)?;
        Self::parse(nsid, &answer).ok_or_else(|| Errno::EBADMSG.into())
    }

    /// Returns the VLAN interfaces of a namespace.
    pub fn vlans(nsid: Nsid) -> io::Result<Vec<Self>> {
        let kind = DefaultNla::new(libc::IFLA_INFO_KIND, b"vlan\0".into());
        let filter =
            Vec::from_iter(target(nsid).into_iter().chain([nested(libc::IFLA_LINKINFO, &[kind])]));
        let socket = request(libc::RTM_GETLINK, NLM_F_DUMP, &[0; LINK_HEADER], &filter)?;
        let mut vlans = Vec::new();
        loop {
            for message in next_messages(&socket)? {
                match Self::parse(nsid, &message) {
                    Some(link) if link.vlan.is_some() => vlans.push(link),
                    // The dump has ended, or the kernel lacks that kind and so ignores the filter.
                    _ => return Ok(vlans),
                }
            }
        }
    }

    fn parse(nsid: Nsid, payload: &[u8]) -> Option<Self> {
        let (header, attributes) = payload.split_at_checked(LINK_HEADER)?;
        let find = |kind| attribute(attributes, kind);
        let stats = find(libc::IFLA_STATS64)?;
        let counter = |nth: usize| parse_u64(stats.chunks(8).nth(nth)?).ok();
        // The kernel numbers the peer's namespace as ours does, whichever we asked about.
        let peer_nsid = match find(libc::IFLA_LINK_NETNSID).and_then(|it| parse_i32(it).ok()) {
            None => nsid,
            there if there == own_alias() => None,
            there => there,
        };
        let number = |kind| parse_u32(find(kind)?).ok();
        let peer = number(libc::IFLA_LINK).filter(|&it| it != 0);
        let info = |kind| attribute(find(libc::IFLA_LINKINFO)?, kind);
        let kind = info(libc::IFLA_INFO_KIND).and_then(|it| parse_string(it).ok());
        let vlan = info(libc::IFLA_INFO_DATA).filter(|_| kind.as_deref() == Some("vlan"));
        let vlan = vlan.and_then(|data| {
            let field = |kind| parse_u16(attribute(data, kind)?).ok();
            let ethertype = u16::from_be(field(IFLA_VLAN_PROTOCOL)?);
            Some(VlanTag { ethertype, id: field(IFLA_VLAN_ID)? })
        });
        let flags = parse_i32(&header[8..12]).ok()?;
        Some(Self {
            id: LinkId { nsid, index: parse_u32(&header[4..8]).ok()? },
            // A name may hold any bytes.
            name: String::from_utf8_lossy(find(libc::IFLA_IFNAME)?).replace('\0', ""),
            mtu: number(libc::IFLA_MTU)?,
            address: find(libc::IFLA_ADDRESS).and_then(|bytes| bytes.try_into().ok()),
            kind,
            rx_queues: number(libc::IFLA_NUM_RX_QUEUES).unwrap_or(1),
            master: number(libc::IFLA_MASTER),
            is_ethernet: parse_u16(&header[2..4]).ok()? == libc::ARPHRD_ETHER,
            is_up: flags & libc::IFF_UP != 0,
            is_running: flags & libc::IFF_RUNNING != 0,
            is_promiscuous: number(libc::IFLA_PROMISCUITY).is_some_and(|count| count > 0),
            vlan,
            stats: LinkStats {
                rx_packets: counter(0)?,
                tx_packets: counter(1)?,
                rx_dropped: counter(6)?,
                tx_dropped: counter(7)?,
                rx_missed_errors: counter(15)?,
            },
            peer: peer.map(|index| LinkId { nsid: peer_nsid, index }),
        })
    }
}

/// What has happened since the last [`LinkEvents::drain`].
#[derive(Debug, PartialEq, Eq)]
pub enum LinkChanges {
    /// These interfaces came, changed or went. Each is listed once.
    Links(Vec<LinkId>),
    /// Events were lost, so any interface may have changed.
    Lost,
}

/// A subscription to changes of interfaces.
pub struct LinkEvents {
    /// Readable while there is something to drain.
    pub fd: Arc<OwnedFd>,
}

impl LinkEvents {
    /// Hears the daemon's own namespace, and with CAP_NET_BROADCAST each other that has an nsid.
    pub fn in_all_namespaces() -> io::Result<Self> {
        let fd = open_socket(SockProtocol::NetlinkRoute)?;
        let _ = set_option(&fd, libc::SOL_NETLINK, libc::NETLINK_LISTEN_ALL_NSID, &1);
        bind(fd.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
        Ok(Self { fd: Arc::new(fd) })
    }

    /// Each event is a datagram of its own, of which only the headers are read.
    fn next(&self) -> nix::Result<LinkId> {
        let (mut start, mut control) = ([0; NetlinkHeader::LEN + 8], nix::cmsg_space!(i32));
        let mut parts = [IoSliceMut::new(&mut start)];
        let got =
            recvmsg::<()>(self.fd.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
        let nsid = got.cmsgs()?.find_map(|message| match message {
            ControlMessageOwned::Unknown(message)
                if message.cmsg_header.cmsg_type == libc::NETLINK_LISTEN_ALL_NSID =>
            {
                parse_i32(&message.data_bytes).ok()
            }
            _ => None,
        });
        let [.., a, b, c, d] = start;
        Ok(LinkId { nsid, index: u32::from_ne_bytes([a, b, c, d]) })
    }

    /// Takes the events that wait, and never blocks. After very many it stops, and the descriptor
    /// stays readable.
    pub fn drain(&self) -> LinkChanges {
        let (mut links, mut lost) = (Vec::new(), false);
        for _ in 0..EVENTS_AT_ONCE {
            match self.next() {
                Ok(link) => links.push(link),
                Err(Errno::EAGAIN) => break,
                Err(_) => lost = true,
            }
        }
        if lost {
            return LinkChanges::Lost;
        }
        if links.iter().any(|link| link.nsid.is_some()) {
            let alias = own_alias();
            links.iter_mut().filter(|link| link.nsid == alias).for_each(|link| link.nsid = None);
        }
        links.sort();
        links.dedup();
        LinkChanges::Links(links)
    }
}

#[cfg(test)]
mod tests {

    use nix::sched::{CloneFlags, unshare};
    use nix::sys::socket::{setsockopt, sockopt};
    use rustix::thread::CapabilitySet;

    use super::*;
    use crate::sys::capabilities::keep_only;
    use crate::sys::{enter_test_namespace, ip};

    /// Moves the test's thread to a new namespace, whose veth `near` leads to `far` in another,
    /// which is returned.
    fn wire() -> Option<File> {
        enter_test_namespace().then_some(())?;
        let far = own_namespace().unwrap();
        unshare(CloneFlags::CLONE_NEWNET).unwrap();
        let path = format!("/proc/{}/fd/{}", std::process::id(), far.as_raw_fd());
        ip(&format!("link add name near type veth peer name far netns {path}"));
        Some(far)
    }

    #[test]
    fn both_ends_of_a_veth_are_found_with_cap_net_admin_alone() {
        let Some(far) = wire() else { return };
        let unnumbered = std::thread::spawn(|| {
            unshare(CloneFlags::CLONE_NEWNET).unwrap();
            own_namespace().unwrap()
        });
        let unnumbered = unnumbered.join().unwrap();
        keep_only(CapabilitySet::NET_ADMIN).unwrap();

        let nsid = nsid_of(far.as_fd()).unwrap();
        let (near, far) =
            (Link::by_name(None, "near").unwrap(), Link::by_name(nsid, "far").unwrap());
        assert_eq!((near.peer, far.peer), (Some(far.id), Some(near.id)));
        assert_eq!(
            (near.kind.as_deref(), &*Link::by_id(far.id).unwrap().name),
            (Some("veth"), "far")
        );
        assert_eq!(Link::by_name(None, "far").unwrap_err().raw_os_error(), Some(libc::ENODEV));
        assert_eq!(nsid_of(own_namespace().unwrap().as_fd()).unwrap(), None);
        let new = nsid_of(unnumbered.as_fd()).unwrap();
        assert!(new.is_some() && new != nsid && Link::by_name(new, "lo").unwrap().kind.is_none());
    }

    #[test]
    fn events_name_the_links_of_each_namespace_or_say_that_some_were_lost() {
        let Some(far) = wire() else { return };
        let far = Link::by_name(nsid_of(far.as_fd()).unwrap(), "far").unwrap();
        let [all, small] = [(); 2].map(|()| LinkEvents::in_all_namespaces().unwrap());
        setsockopt(&small.fd, sockopt::RcvBuf, &0).unwrap();
        assert_eq!(all.drain(), LinkChanges::Links(vec![]));
        (1400..1405).for_each(|mtu| _ = ip(&format!("link set near mtu {mtu}")));
        ip("link del near");
        assert_eq!(all.drain(), LinkChanges::Links(vec![far.peer.unwrap(), far.id]));
        assert_eq!((small.drain(), small.drain()), (LinkChanges::Lost, LinkChanges::Links(vec![])));
    }
}
