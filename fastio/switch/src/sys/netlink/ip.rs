// SPDX-License-Identifier: MIT
//! IP addresses and routes, in the calling thread's namespace.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, parse_ip,
};
use nix::libc;

use super::{Link, ask, attribute, link_header, next_messages, number, request};

/// From `linux/rtnetlink.h`.
const RTAX_MTU: u16 = 2;
const RTAX_ADVMSS: u16 = 8;
/// The sizes of `struct ifaddrmsg`, `struct rtmsg` and `struct rtnexthop`.
const ADDRESS_HEADER: usize = 8;
const ROUTE_HEADER: usize = 12;
const NEXT_HOP_HEADER: usize = 8;

/// A route through one interface. Each `None` leaves the choice to the kernel.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Route {
    pub destination: IpNet,
    /// With none, the destination is on the link. Several share the traffic.
    pub gateways: Vec<IpAddr>,
    pub mtu: Option<u32>,
    pub advmss: Option<u32>,
    pub priority: Option<u32>,
    pub table: Option<u32>,
    pub scope: Option<u8>,
}

fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn address_attribute(kind: u16, address: IpAddr) -> DefaultNla {
    match address {
        IpAddr::V4(address) => DefaultNla::new(kind, address.octets().into()),
        IpAddr::V6(address) => DefaultNla::new(kind, address.octets().into()),
    }
}

fn bytes_of(attributes: &[DefaultNla]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    attributes.emit(&mut bytes).map_err(io::Error::other)?;
    Ok(bytes)
}

fn create(kind: u16, header: &[u8], attributes: &[DefaultNla]) -> io::Result<()> {
    let flags = NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL;
    next_messages(&request(kind, flags, header, attributes)?).map(drop)
}

/// The payload of each message in a dump, whose headers have that size.
fn dump(kind: u16, header: usize) -> io::Result<Vec<Vec<u8>>> {
    let (socket, mut all) = (request(kind, NLM_F_DUMP, &vec![0; header], &[])?, Vec::new());
    // The last message holds only an error number.
    while all.last().is_none_or(|last: &Vec<u8>| last.len() >= header) {
        all.extend(next_messages(&socket)?);
    }
    all.pop();
    Ok(all)
}

/// Gives an interface an address that is known to be free, and so can be used at once.
pub fn add_address(index: u32, address: IpNet) -> io::Result<()> {
    let flags = if address.addr().is_ipv6() { libc::IFA_F_NODAD as u8 } else { 0 };
    let header = [[family(address.addr()), address.prefix_len(), flags, 0], index.to_ne_bytes()];
    let mut attributes = vec![address_attribute(libc::IFA_LOCAL, address.addr())];
    if address.addr().is_ipv4() && address.prefix_len() < 31 {
        attributes.push(address_attribute(libc::IFA_BROADCAST, address.broadcast()));
    }
    create(libc::RTM_NEWADDR, header.as_flattened(), &attributes)
}

/// An interface's addresses.
pub fn addresses(index: u32) -> io::Result<Vec<IpNet>> {
    let parse = |message: &Vec<u8>| {
        let (header, attributes) = message.split_at(ADDRESS_HEADER);
        let address = attribute(attributes, libc::IFA_ADDRESS)?;
        let address = IpNet::new(parse_ip(address).ok()?, header[1]).ok()?;
        (header[4..] == index.to_ne_bytes()).then_some(address)
    };
    Ok(dump(libc::RTM_GETADDR, ADDRESS_HEADER)?.iter().filter_map(parse).collect())
}

/// Fails with EEXIST if the table has a route to that destination with that priority.
pub fn add_route(index: u32, route: &Route) -> io::Result<()> {
    let Route { destination, gateways, .. } = route;
    let scope = if gateways.is_empty() { libc::RT_SCOPE_LINK } else { libc::RT_SCOPE_UNIVERSE };
    let header = [
        [family(destination.addr()), destination.prefix_len(), 0, 0],
        [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, route.scope.unwrap_or(scope), libc::RTN_UNICAST],
        [0; 4],
    ];
    let mut attributes = vec![address_attribute(libc::RTA_DST, destination.network())];
    let via = |&gateway: &IpAddr| address_attribute(libc::RTA_GATEWAY, gateway);
    if gateways.len() > 1 {
        let mut hops = Vec::new();
        for gateway in gateways {
            let gateway = bytes_of(&[via(gateway)])?;
            let len = (NEXT_HOP_HEADER + gateway.len()) as u16;
            hops.extend([&len.to_ne_bytes()[..], &[0; 2], &index.to_ne_bytes(), &gateway].concat());
        }
        attributes.push(DefaultNla::new(libc::RTA_MULTIPATH, hops));
    } else {
        attributes.extend(gateways.iter().map(via).chain([number(libc::RTA_OIF, index)]));
    }
    let given = |pairs: [(u16, Option<u32>); 2]| {
        Vec::from_iter(pairs.into_iter().filter_map(|(kind, value)| Some(number(kind, value?))))
    };
    attributes
        .extend(given([(libc::RTA_PRIORITY, route.priority), (libc::RTA_TABLE, route.table)]));
    let metrics = bytes_of(&given([(RTAX_MTU, route.mtu), (RTAX_ADVMSS, route.advmss)]))?;
    attributes.push(DefaultNla::new(libc::RTA_METRICS, metrics));
    create(libc::RTM_NEWROUTE, header.as_flattened(), &attributes)
}

/// The destinations of the unicast routes in all tables.
pub fn route_destinations() -> io::Result<Vec<IpNet>> {
    let parse = |message: &Vec<u8>| {
        let (header, attributes) = message.split_at(ROUTE_HEADER);
        let address = match (attribute(attributes, libc::RTA_DST), i32::from(header[0])) {
            (Some(address), _) => parse_ip(address).ok()?,
            (None, libc::AF_INET) => Ipv4Addr::UNSPECIFIED.into(),
            (None, _) => Ipv6Addr::UNSPECIFIED.into(),
        };
        IpNet::new(address, header[1]).ok().filter(|_| header[7] == libc::RTN_UNICAST)
    };
    Ok(dump(libc::RTM_GETROUTE, ROUTE_HEADER)?.iter().filter_map(parse).collect())
}

/// Gives an interface the Ethernet address that it has. With the sysctls `arp_notify` and
/// `ndisc_notify`, the kernel then announces each of its IP addresses.
pub fn announce(link: &Link) -> io::Result<()> {
    let address = link.address.map(|address| DefaultNla::new(libc::IFLA_ADDRESS, address.into()));
    ask(libc::RTM_SETLINK, &link_header(link.id.index, 0), address.as_slice()).map(drop)
}

/// Brings an interface up, with that MTU if one is given.
pub fn bring_up(index: u32, mtu: Option<u32>) -> io::Result<()> {
    let mtu = mtu.map(|mtu| number(libc::IFLA_MTU, mtu));
    ask(libc::RTM_SETLINK, &link_header(index, libc::IFF_UP as u32), mtu.as_slice()).map(drop)
}

/// Deletes an interface, with its addresses and routes.
pub fn delete_interface(index: u32) -> io::Result<()> {
    ask(libc::RTM_DELLINK, &link_header(index, 0), &[]).map(drop)
}
