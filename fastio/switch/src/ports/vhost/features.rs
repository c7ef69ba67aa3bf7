// SPDX-License-Identifier: MIT
//! The virtio features that we offer, and what the negotiated ones mean for the datapath.

use pvio_core::abi::{OFFLOAD_CSUM, OFFLOAD_ECN, OFFLOAD_TCP4, OFFLOAD_TCP6, OFFLOAD_UDP};
use vhost::vhost_user::VhostUserVirtioFeatures as Vhost;
use virtio_bindings::virtio_config::{
    VIRTIO_F_ANY_LAYOUT, VIRTIO_F_IN_ORDER, VIRTIO_F_RING_PACKED, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_net::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};

/// The features that every port offers. The front end implements the control queue itself, but one
/// that passes our features on unchanged needs CTRL_VQ among them, because GUEST_ANNOUNCE and MQ
/// depend on it (virtio 1.2, 5.1.3.1).
const ALWAYS: [u32; 11] = [
    VIRTIO_F_ANY_LAYOUT,
    VIRTIO_F_IN_ORDER,
    VIRTIO_F_RING_PACKED,
    VIRTIO_F_VERSION_1,
    VIRTIO_NET_F_CTRL_VQ,
    VIRTIO_NET_F_GUEST_ANNOUNCE,
    VIRTIO_NET_F_MQ,
    VIRTIO_NET_F_MRG_RXBUF,
    VIRTIO_NET_F_MTU,
    VIRTIO_RING_F_EVENT_IDX,
    VIRTIO_RING_F_INDIRECT_DESC,
];
/// The offloads that a guest may use in the frames that it sends.
const FROM_GUEST: [u32; 5] = [
    VIRTIO_NET_F_CSUM,
    VIRTIO_NET_F_HOST_TSO4,
    VIRTIO_NET_F_HOST_TSO6,
    VIRTIO_NET_F_HOST_ECN,
    VIRTIO_NET_F_HOST_USO,
];
/// Each `OFFLOAD_` flag, with the features that a guest needs to receive such frames.
const TO_GUEST: [(&[u32], u32); 5] = [
    (&[VIRTIO_NET_F_GUEST_CSUM], OFFLOAD_CSUM),
    (&[VIRTIO_NET_F_GUEST_TSO4], OFFLOAD_TCP4),
    (&[VIRTIO_NET_F_GUEST_TSO6], OFFLOAD_TCP6),
    (&[VIRTIO_NET_F_GUEST_ECN], OFFLOAD_ECN),
    (&[VIRTIO_NET_F_GUEST_USO4, VIRTIO_NET_F_GUEST_USO6], OFFLOAD_UDP),
];

/// A set of virtio feature bits, offered or negotiated.
#[derive(Clone, Copy, Default)]
pub struct Features(pub u64);

impl Features {
    /// Returns the features to offer, with or without checksum and segmentation offloads.
    pub fn offered(offloads: bool) -> Self {
        let optional = FROM_GUEST
            .iter()
            .chain(TO_GUEST.iter().flat_map(|(bits, _)| *bits))
            .filter(|_| offloads);
        let ours = (Vhost::LOG_ALL | Vhost::PROTOCOL_FEATURES).bits();
        Self(ALWAYS.iter().chain(optional).fold(ours, |all, bit| all | 1 << bit))
    }

    #[inline]
    fn has(self, bit: u32) -> bool {
        self.0 & 1 << bit != 0
    }

    pub fn has_vhost(self, feature: Vhost) -> bool {
        self.0 & feature.bits() != 0
    }

    pub fn packed(self) -> bool {
        self.has(VIRTIO_F_RING_PACKED)
    }

    pub fn in_order(self) -> bool {
        self.has(VIRTIO_F_IN_ORDER)
    }

    pub fn has_mtu(self) -> bool {
        self.has(VIRTIO_NET_F_MTU)
    }

    pub fn event_index(self) -> bool {
        self.has(VIRTIO_RING_F_EVENT_IDX)
    }

    #[inline]
    pub fn mergeable(self) -> bool {
        self.has(VIRTIO_NET_F_MRG_RXBUF)
    }

    /// Returns whether the guest may ask for offloads. If not, its virtio-net headers are ignored.
    #[inline]
    pub fn sends_offloads(self) -> bool {
        self.has(VIRTIO_NET_F_CSUM)
    }

    /// Returns the length of the virtio-net header, with or without `num_buffers`.
    #[inline]
    pub fn header_len(self) -> usize {
        if self.mergeable() || self.has(VIRTIO_F_VERSION_1) { 12 } else { 10 }
    }

    /// Returns the `OFFLOAD_` flags that the guest accepts. Every offloaded frame needs
    /// `OFFLOAD_CSUM`, so a feature negotiated without its prerequisite (5.1.3.1) has no effect.
    pub fn offloads(self) -> u32 {
        let taken = TO_GUEST.iter().filter(|(bits, _)| bits.iter().all(|&bit| self.has(bit)));
        taken.fold(0, |all, (_, offload)| all | offload)
    }
}
