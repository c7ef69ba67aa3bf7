// SPDX-License-Identifier: MIT
//! The kinds of port. Each is a folder that declares a [`Kind`] and implements [`Port`], and is
//! named once more, in [`KINDS`]. `CONTRIBUTING.md` shows how to add one.

#[forbid(unsafe_code)]
mod app;
mod memif;
#[forbid(unsafe_code)]
mod netdev;
mod nic;
mod stream;
#[forbid(unsafe_code)]
mod tap;
mod vhost;
#[forbid(unsafe_code)]
mod vm;
mod xdp;

#[forbid(unsafe_code)]
mod batch;
#[forbid(unsafe_code)]
mod clients;
#[forbid(unsafe_code)]
mod fault;
#[cfg(test)]
mod harness;
#[forbid(unsafe_code)]
mod instructions;
#[forbid(unsafe_code)]
mod kind;
#[forbid(unsafe_code)]
mod listener;
#[forbid(unsafe_code)]
mod peer_socket;
#[forbid(unsafe_code)]
mod port;
#[forbid(unsafe_code)]
mod slab_client;
#[allow(unsafe_code, reason = "it reads and writes a peer's memory")]
mod span;

pub use self::app::{KIND as APP, check_attach};
pub use self::instructions::Instructions;
pub use self::kind::{Kind, OpenError, Opening, Resource, Resume};
pub use self::listener::{Listener, SOCKET_CAPABILITIES};
pub use self::port::*;
pub use self::tap::TapMaker;
#[cfg(feature = "fuzzing")]
pub use self::{
    memif::{Memif, Terms, as_client, as_server},
    peer_socket::SocketRole,
    vhost::{Backend, Vhost},
};

/// Every kind of port.
pub static KINDS: &[&Kind] = &[
    &app::KIND,
    &tap::KIND,
    &netdev::KIND,
    &vhost::KIND,
    &memif::KIND,
    &stream::KIND,
    &vm::KIND,
    &xdp::KIND,
    &nic::KIND,
];

/// Finds a kind by its name, in any case, and with or without `-` and `_`.
pub fn kind_named(text: &str) -> Result<&'static Kind, String> {
    let plain = |name: &str| name.trim().to_ascii_lowercase().replace(['-', '_'], "");
    KINDS.iter().copied().find(|kind| plain(kind.name) == plain(text)).ok_or_else(|| {
        let names: Vec<_> = KINDS.iter().map(|kind| kind.name).collect();
        format!("there are no ports of kind {text:?}; use one of {}", names.join(", "))
    })
}
