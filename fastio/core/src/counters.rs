// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! A port's counters.

use crate::abi;

macro_rules! reasons {
    ($($variant:ident = $value:ident, $name:literal, $meaning:literal;)*) => {
        /// Why a frame was dropped.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u32)]
        pub enum Reason {
            $(#[doc = $meaning] $variant = abi::$value,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: [Self; abi::DROPS] = [$(Self::$variant),*];

            /// Its name in reports.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it tells an operator.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

reasons! {
    BadIndex = DROP_BAD_INDEX, "bad_index", "it set a ring's head outside the slots that it owns";
    BadOffset = DROP_BAD_OFFSET, "bad_offset", "it sent a slot that points outside its buffers";
    BadLength = DROP_BAD_LENGTH, "bad_length", "it sent an empty slot, or a frame under 14 bytes or over 64 KiB";
    BadChain = DROP_BAD_CHAIN, "bad_chain", "it sent a chain that is unfinished or has over 64 slots";
    BadFlags = DROP_BAD_FLAGS, "bad_flags", "it sent a slot with an unknown flag";
    BadOffload = DROP_BAD_OFFLOAD, "bad_offload", "it sent offload fields that do not fit the frame";
    BadSource = DROP_BAD_SOURCE, "bad_source", "it sent from a multicast or all-zero address";
    SamePort = DROP_SAME_PORT, "same_port", "it sent to an address that was learned on this same port";
    NoReceiver = DROP_NO_RECEIVER, "no_receiver", "it sent while its peer, or every other port of its VLAN, was down";
    WrongVlan = DROP_WRONG_VLAN, "wrong_vlan", "it sent in a VLAN that it or its peer does not have, or with a second tag";
    NotAllowed = DROP_NOT_ALLOWED, "not_allowed", "it sent from an address that is not on its list";
    OverRate = DROP_OVER_RATE, "over_rate", "it sent faster than its rate limit";
    LinkLocal = DROP_LINK_LOCAL, "link_local", "it sent pause, LACP, LLDP or other frames that no bridge forwards";
    Blocked = DROP_BLOCKED, "blocked", "it was blocked, to keep frames from circling";
    Probe = DROP_PROBE, "probe", "the switch's own probes came back through it";
    TxFull = DROP_TX_FULL, "tx_full", "it sent faster than the switch took frames from its interface's queue";
    RxFull = DROP_RX_FULL, "rx_full", "it receives more slowly than others send to it, or not at all";
    Unread = DROP_UNREAD, "unread", "its program left with frames still queued";
    LinkDown = DROP_LINK_DOWN, "link_down", "frames came while its link was down";
    Refused = DROP_REFUSED, "refused", "its interface or guest refused frames";
    TooLong = DROP_TOO_LONG, "too_long", "frames came that are longer than its MTU or its guest's buffers";
    Selfish = DROP_SELFISH, "selfish", "its guest let others fetch 4096 of its frames from the NIC without calling the gate";
}

/// `struct pvio_counters`. Transmit means from the port to the switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counters {
    /// Frames taken from the transmit ring, dropped ones too.
    pub tx_frames: u64,
    /// Their bytes, where they could be read.
    pub tx_bytes: u64,
    /// Syncs that found something to send.
    pub tx_syncs: u64,
    /// Frames sent to every port.
    pub tx_flooded: u64,
    /// Times that the address table had no room for a source.
    pub not_learned: u64,
    /// Times that it sent from an address which another port's list reserves.
    pub address_conflicts: u64,
    /// Frames that the daemon sent to it, to find a loop.
    pub probes: u64,
    /// Frames that the port has received and given back.
    pub rx_frames: u64,
    /// Bytes written into its slab, those of queued and unread frames too.
    pub rx_bytes: u64,
    /// Syncs that gave frames back.
    pub rx_syncs: u64,
    /// Frames that are in its slab now.
    pub rx_queued: u64,
    /// Syncs that its guest has run behind a gate.
    pub calls: u64,
    pub(crate) drops: [u64; abi::DROPS],
}

impl Counters {
    /// Frames dropped for that reason.
    pub fn dropped(&self, why: Reason) -> u64 {
        self.drops[why as usize]
    }
}
