// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Generated from the C headers by `make bindings`. Do not edit.
/// Why a frame was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reason {
    ///it set a ring's head outside the slots that it owns
    BadIndex = crate::abi::DROP_BAD_INDEX,
    ///it sent a slot that points outside its buffers
    BadOffset = crate::abi::DROP_BAD_OFFSET,
    ///it sent an empty slot, or a frame under 14 bytes or over 64 KiB
    BadLength = crate::abi::DROP_BAD_LENGTH,
    ///it sent a chain that is unfinished or has over 64 slots
    BadChain = crate::abi::DROP_BAD_CHAIN,
    ///it sent a slot with an unknown flag
    BadFlags = crate::abi::DROP_BAD_FLAGS,
    ///it sent offload fields that do not fit the frame
    BadOffload = crate::abi::DROP_BAD_OFFLOAD,
    ///it sent from a multicast or all-zero address
    BadSource = crate::abi::DROP_BAD_SOURCE,
    ///it sent to an address that was learned on this same port
    SamePort = crate::abi::DROP_SAME_PORT,
    ///it sent while its peer, or every other port of its VLAN, was down or isolated from it
    NoReceiver = crate::abi::DROP_NO_RECEIVER,
    ///it sent in a VLAN that it or its peer does not have, or with a second tag
    WrongVlan = crate::abi::DROP_WRONG_VLAN,
    ///it sent from an address that is not on its list
    NotAllowed = crate::abi::DROP_NOT_ALLOWED,
    ///it used an IP address that is not on its list, or sent headers that could hide one
    IpNotAllowed = crate::abi::DROP_IP_NOT_ALLOWED,
    ///it acted as a DHCP server or a router, which a port with allow-ip may not
    ServerNotAllowed = crate::abi::DROP_SERVER_NOT_ALLOWED,
    ///it is isolated, and sent to another isolated port
    Isolated = crate::abi::DROP_ISOLATED,
    ///it is a mirror, so the frames that it sends go nowhere
    Mirror = crate::abi::DROP_MIRROR,
    ///it sent faster than its rate limit
    OverRate = crate::abi::DROP_OVER_RATE,
    ///it sent pause, LACP, LLDP or other frames that no bridge forwards
    LinkLocal = crate::abi::DROP_LINK_LOCAL,
    ///it was blocked, to keep frames from circling
    Blocked = crate::abi::DROP_BLOCKED,
    ///the switch's own probes came back through it
    Probe = crate::abi::DROP_PROBE,
    ///it sent faster than the switch took frames from its interface's queue
    TxFull = crate::abi::DROP_TX_FULL,
    ///it receives more slowly than others send to it, or not at all
    RxFull = crate::abi::DROP_RX_FULL,
    ///its program left with frames still queued
    Unread = crate::abi::DROP_UNREAD,
    ///frames came while its link was down
    LinkDown = crate::abi::DROP_LINK_DOWN,
    ///its interface or guest refused frames
    Refused = crate::abi::DROP_REFUSED,
    ///frames came that are longer than its MTU or its guest's buffers
    TooLong = crate::abi::DROP_TOO_LONG,
    ///its guest let others fetch 4096 of its frames from the NIC without calling the gate
    Selfish = crate::abi::DROP_SELFISH,
}
impl Reason {
    /// Every reason, in the order of their numbers.
    pub const ALL: [Self; crate::abi::DROPS] = [
        Self::BadIndex,
        Self::BadOffset,
        Self::BadLength,
        Self::BadChain,
        Self::BadFlags,
        Self::BadOffload,
        Self::BadSource,
        Self::SamePort,
        Self::NoReceiver,
        Self::WrongVlan,
        Self::NotAllowed,
        Self::IpNotAllowed,
        Self::ServerNotAllowed,
        Self::Isolated,
        Self::Mirror,
        Self::OverRate,
        Self::LinkLocal,
        Self::Blocked,
        Self::Probe,
        Self::TxFull,
        Self::RxFull,
        Self::Unread,
        Self::LinkDown,
        Self::Refused,
        Self::TooLong,
        Self::Selfish,
    ];
    /// Returns the name that the status and the metrics give this reason.
    pub fn name(self) -> &'static str {
        match self {
            Self::BadIndex => "bad_index",
            Self::BadOffset => "bad_offset",
            Self::BadLength => "bad_length",
            Self::BadChain => "bad_chain",
            Self::BadFlags => "bad_flags",
            Self::BadOffload => "bad_offload",
            Self::BadSource => "bad_source",
            Self::SamePort => "same_port",
            Self::NoReceiver => "no_receiver",
            Self::WrongVlan => "wrong_vlan",
            Self::NotAllowed => "not_allowed",
            Self::IpNotAllowed => "ip_not_allowed",
            Self::ServerNotAllowed => "server_not_allowed",
            Self::Isolated => "isolated",
            Self::Mirror => "mirror",
            Self::OverRate => "over_rate",
            Self::LinkLocal => "link_local",
            Self::Blocked => "blocked",
            Self::Probe => "probe",
            Self::TxFull => "tx_full",
            Self::RxFull => "rx_full",
            Self::Unread => "unread",
            Self::LinkDown => "link_down",
            Self::Refused => "refused",
            Self::TooLong => "too_long",
            Self::Selfish => "selfish",
        }
    }
    /// Returns an explanation for operators, in which "it" is the port.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::BadIndex => "it set a ring's head outside the slots that it owns",
            Self::BadOffset => "it sent a slot that points outside its buffers",
            Self::BadLength => {
                "it sent an empty slot, or a frame under 14 bytes or over 64 KiB"
            }
            Self::BadChain => "it sent a chain that is unfinished or has over 64 slots",
            Self::BadFlags => "it sent a slot with an unknown flag",
            Self::BadOffload => "it sent offload fields that do not fit the frame",
            Self::BadSource => "it sent from a multicast or all-zero address",
            Self::SamePort => "it sent to an address that was learned on this same port",
            Self::NoReceiver => {
                "it sent while its peer, or every other port of its VLAN, was down or isolated from it"
            }
            Self::WrongVlan => {
                "it sent in a VLAN that it or its peer does not have, or with a second tag"
            }
            Self::NotAllowed => "it sent from an address that is not on its list",
            Self::IpNotAllowed => {
                "it used an IP address that is not on its list, or sent headers that could hide one"
            }
            Self::ServerNotAllowed => {
                "it acted as a DHCP server or a router, which a port with allow-ip may not"
            }
            Self::Isolated => "it is isolated, and sent to another isolated port",
            Self::Mirror => "it is a mirror, so the frames that it sends go nowhere",
            Self::OverRate => "it sent faster than its rate limit",
            Self::LinkLocal => {
                "it sent pause, LACP, LLDP or other frames that no bridge forwards"
            }
            Self::Blocked => "it was blocked, to keep frames from circling",
            Self::Probe => "the switch's own probes came back through it",
            Self::TxFull => {
                "it sent faster than the switch took frames from its interface's queue"
            }
            Self::RxFull => {
                "it receives more slowly than others send to it, or not at all"
            }
            Self::Unread => "its program left with frames still queued",
            Self::LinkDown => "frames came while its link was down",
            Self::Refused => "its interface or guest refused frames",
            Self::TooLong => {
                "frames came that are longer than its MTU or its guest's buffers"
            }
            Self::Selfish => {
                "its guest let others fetch 4096 of its frames from the NIC without calling the gate"
            }
        }
    }
}
