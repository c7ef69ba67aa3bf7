// SPDX-License-Identifier: MIT
//! Real guests under QEMU's software emulation, and DPDK's virtio-user. These need root.

mod dpdk;
mod evpn;
mod faults;
mod front_ends;
mod guest;
#[allow(dead_code)]
#[path = "../pvio/ivshmem.rs"]
mod ivshmem;
mod kernel_features;
mod migration;
mod newcomer;
#[allow(dead_code)]
#[path = "../pvio/rig.rs"]
mod rig;
mod stream_and_netdev;
mod systemd;
mod traffic;
