// SPDX-License-Identifier: MIT
//! The contenders' names.

use std::fmt;

use serde::Serialize;

/// Who was measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Who {
    pub name: &'static str,
    pub mode: &'static str,
    /// What keeps one port from another's memory.
    pub isolation: &'static str,
}

impl Who {
    /// The same contender with other work, as the base of a ratio.
    pub const fn called(self, name: &'static str) -> Self {
        Self { name, ..self }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}, {}", self.name, self.mode))
    }
}

pub const DIRECT: Who =
    Who { name: "pvio", mode: "direct", isolation: "nothing: each program maps the whole switch" };
pub const SERVED: Who = Who {
    name: "pvio",
    mode: "served",
    isolation: "the daemon: each program maps only its own slab",
};
pub const TAP: Who = Who { name: "pvio", mode: "tap", isolation: "the kernel and the daemon" };
pub const BARE: Who = Who { name: "bare ring", mode: "threads", isolation: "nothing: one process" };
pub const MEMIF: Who = Who {
    name: "DPDK memif",
    mode: "pair",
    isolation: "no switch: the two programs share their rings",
};
pub const OVS: Who = Who {
    name: "OVS-DPDK",
    mode: "vhost-user",
    isolation: "the daemon: each port shares memory only with it",
};
pub const VHOST: Who = Who { name: "pvio", ..OVS };
pub const MEMIF_PORTS: Who = Who { mode: "memif", ..VHOST };
pub const WIRE: Who = Who {
    name: "DPDK vhost",
    mode: "wire",
    isolation: "no switch: each port shares memory only with testpmd",
};
pub const BRIDGE: Who = Who { name: "Linux bridge", mode: "veth", isolation: "the kernel" };
pub const SCAN: Who = Who { name: "pvio", mode: "scan", isolation: "" };
pub const MEMCHR: Who = Who { name: "memchr", mode: "memmem", isolation: "" };
pub const NETDEV: Who = Who { mode: "netdev", ..TAP };
pub const STREAM: Who =
    Who { name: "pvio", mode: "stream", isolation: "the kernel: no memory is shared" };
pub const HUB: Who = Who { name: "QEMU hub", ..STREAM };
pub const XDP: Who = Who { mode: "xdp", ..TAP };
