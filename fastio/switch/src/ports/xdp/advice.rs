// SPDX-License-Identifier: MIT
//! Which interfaces cannot serve as an `xdp` port, and what to change on one that loses frames.

use crate::sys::netlink::{Link, LinkId};

/// Returns why this kind of interface would lose frames or tags as an `xdp` port, and what to use
/// instead, or `None` if it is suitable. `knows_queues` is whether its driver reports how many
/// queues it uses.
pub fn why_unfit(link: &Link, knows_queues: bool) -> Option<String> {
    let (name, kind) = (&link.name, link.kind.as_deref()?);
    let netdev = format!("use netdev:{name} instead");
    let (why, fix) = match kind {
        // The kernel runs the program for the member's queue, which is not the socket's.
        "bond" | "team" => ("its members' frames do not reach an AF_XDP socket", &*netdev),
        "bridge" | "openvswitch" => {
            ("it hides VLAN tags from XDP", "add a tap port, and make that a member of it")
        }
        "macvlan" | "macvtap" | "ipvlan" | "ipvtap" => (
            "it receives only what is for its own address",
            "use the interface below it, as an xdp or a netdev port",
        ),
        "dummy" | "ifb" | "vrf" => ("XDP sees no frames on it", "use a NIC, a veth or a tap port"),
        _ if link.rx_queues > 1 && !knows_queues => {
            ("its driver does not say which of its queues receive", &*netdev)
        }
        _ => return None,
    };
    Some(format!("{name} is a {kind} interface, and {why}; {fix}"))
}

/// Returns the peer of a veth or netkit interface. Frames from such a peer arrive as its network
/// stack built them, with no offloads done.
pub fn other_end(link: &Link) -> Option<LinkId> {
    let is_paired = matches!(link.kind.as_deref(), Some("veth" | "netkit"));
    link.peer.filter(|_| is_paired)
}

/// The problems that have been seen in the frames that an interface received.
pub struct Symptoms {
    pub too_long: bool,
    pub unfinished_sctp: bool,
}

/// Returns the ethtool settings that the operator should change on the sending side, and why, if
/// the link is up but loses or damages frames.
pub fn advice(link: &Link, seen: Symptoms) -> Option<String> {
    let other_end = other_end(link).and_then(|id| Link::by_id(id).ok());
    // Escape the name, which could otherwise put control characters on the operator's terminal.
    let sender =
        other_end.as_ref().map_or("SENDER".into(), |peer| peer.name.escape_debug().to_string());
    // Only a VLAN interface, a bridge or the like passes a tag as metadata, which XDP does not see.
    // We guess from those, because the peer's own offload setting can be read only from inside its
    // namespace.
    let may_lose_tags = other_end.is_some_and(|peer| {
        peer.master.is_some() || Link::vlans(peer.id.nsid).is_ok_and(|vlans| !vlans.is_empty())
    });
    let all = [
        (
            may_lose_tags,
            "loses the VLAN tags that its sender leaves to hardware",
            "txvlan off tx-vlan-stag-hw-insert off",
        ),
        (seen.too_long, "has lost frames that were too long for its buffers", "tso off gso off"),
        (seen.unfinished_sctp, "has passed on SCTP packets without their checksum", "tx off"),
    ];
    let (faults, settings): (Vec<_>, Vec<_>) =
        all.into_iter().filter_map(|(holds, fault, fix)| holds.then_some((fault, fix))).unzip();
    (!faults.is_empty()).then(|| {
        format!(
            "it {}; unless that is done, run `ethtool -K {sender} {}` where its frames come from",
            faults.join(", and "),
            settings.join(" ")
        )
    })
}
