// SPDX-License-Identifier: MIT
//! An nftables table of the netdev family that belongs to one netlink socket. Nobody else can change
//! or flush it, and the kernel removes it when that socket closes, even by a crash.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use netlink_packet_core::{DefaultNla, NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL};
use nix::libc::{self, c_int};
use nix::sys::socket::{MsgFlags, SockProtocol, send, setsockopt, sockopt};

use super::netlink::{VlanTag, message, nested, next_messages, open_socket};

/// From `linux/netfilter/nf_tables.h`, like the attributes' numbers below.
const NFT_TABLE_F_OWNER: c_int = 2;
/// The operator's own chains come first.
const PRIORITY: c_int = 10_000;
/// The offset in a frame of its outer VLAN tag.
const TAG_AT: c_int = 12;

/// A step of a rule. A step that does not match ends its rule.
#[derive(Clone, Copy)]
pub enum Step {
    IfTag(VlanTag),
    UnlessMark(u32),
    SetMark(u32),
    Accept,
    Drop,
    /// Sends the frame out on the interface with that index.
    Forward(u32),
}

#[derive(Clone, Copy)]
pub enum Hook {
    Ingress = 0,
    Egress = 1,
}

fn number(kind: u16, value: c_int) -> DefaultNla {
    DefaultNla::new(kind, value.to_be_bytes().into())
}

fn text(kind: u16, value: &str) -> DefaultNla {
    DefaultNla::new(kind, [value.as_bytes(), &[0]].concat())
}

fn data(kind: u16, value: [u8; 4]) -> DefaultNla {
    nested(kind, &[DefaultNla::new(1, value.into())])
}

fn expression(name: &str, attributes: &[DefaultNla]) -> DefaultNla {
    nested(1, &[text(1, name), nested(2, attributes)])
}

impl Step {
    fn expressions(self) -> Vec<DefaultNla> {
        let register = |kind| number(kind, libc::NFT_REG_1);
        let set =
            |value: u32| expression("immediate", &[register(1), data(2, value.to_ne_bytes())]);
        let compare =
            |how, value| expression("cmp", &[register(1), number(2, how), data(3, value)]);
        let mark = |role| expression("meta", &[register(role), number(2, libc::NFT_META_MARK)]);
        let verdict = |code| {
            let verdict = nested(2, &[nested(2, &[number(1, code)])]);
            expression("immediate", &[number(1, libc::NFT_REG_VERDICT), verdict])
        };
        match self {
            Self::IfTag(VlanTag { ethertype, id }) => {
                let (base, len) = (number(2, libc::NFT_PAYLOAD_LL_HEADER), 4);
                let (no_priority, none) = (data(4, [0xff, 0xff, 0x0f, 0xff]), data(5, [0; 4]));
                vec![
                    expression("payload", &[register(1), base, number(3, TAG_AT), number(4, len)]),
                    expression(
                        "bitwise",
                        &[register(1), register(2), number(3, len), no_priority, none],
                    ),
                    compare(
                        libc::NFT_CMP_EQ,
                        (u32::from(ethertype) << 16 | u32::from(id)).to_be_bytes(),
                    ),
                ]
            }
            Self::UnlessMark(value) => {
                vec![mark(1), compare(libc::NFT_CMP_NEQ, value.to_ne_bytes())]
            }
            Self::SetMark(value) => vec![set(value), mark(3)],
            Self::Accept => vec![verdict(libc::NF_ACCEPT)],
            Self::Drop => vec![verdict(libc::NF_DROP)],
            Self::Forward(index) => vec![set(index), expression("fwd", &[register(1)])],
        }
    }
}

/// Changes to one table, which take effect together or not at all.
pub struct Batch {
    table: String,
    messages: Vec<u8>,
}

/// The message that begins or ends a batch.
fn delimiter(kind: c_int) -> Vec<u8> {
    message(kind as u16, 0, &[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8], &[])
}

impl Batch {
    pub fn new(table: &str) -> Self {
        Self { table: table.to_owned(), messages: delimiter(libc::NFNL_MSG_BATCH_BEGIN) }
    }

    fn add(&mut self, kind: c_int, flags: u16, attributes: &[DefaultNla]) {
        let (kind, header) =
            (libc::NFNL_SUBSYS_NFTABLES << 8 | kind, [libc::NFPROTO_NETDEV as u8, 0, 0, 0]);
        let attributes = [&[text(1, &self.table)], attributes].concat();
        self.messages.extend(message(kind as u16, flags, &header, &attributes));
    }

    pub fn add_table(&mut self) {
        self.add(
            libc::NFT_MSG_NEWTABLE,
            NLM_F_CREATE | NLM_F_EXCL,
            &[number(2, NFT_TABLE_F_OWNER)],
        );
    }

    /// The egress hook came with Linux 5.16. Newer kernels follow the interface's name, and older
    /// ones the interface.
    pub fn add_chain(&mut self, chain: &str, hook: Hook, interface: &str) {
        let hook = nested(4, &[number(1, hook as c_int), number(2, PRIORITY), text(3, interface)]);
        self.add(libc::NFT_MSG_NEWCHAIN, NLM_F_CREATE, &[text(3, chain), hook, text(7, "filter")]);
    }

    pub fn flush_chain(&mut self, chain: &str) {
        self.add(libc::NFT_MSG_DELRULE, 0, &[text(2, chain)]);
    }

    pub fn add_rule(&mut self, chain: &str, steps: &[Step]) {
        let expressions =
            nested(4, &Vec::from_iter(steps.iter().flat_map(|step| step.expressions())));
        self.add(
            libc::NFT_MSG_NEWRULE,
            NLM_F_CREATE | NLM_F_APPEND,
            &[text(2, chain), expressions],
        );
    }

    pub fn commit(mut self, owner: &OwnedFd) -> io::Result<()> {
        self.messages.extend(delimiter(libc::NFNL_MSG_BATCH_END));
        setsockopt(owner, sockopt::SndBufForce, &self.messages.len())?;
        // An earlier batch may have left errors. One that succeeds gets no answer.
        let is_empty = |answer: &io::Error| answer.kind() == io::ErrorKind::WouldBlock;
        while nix::sys::socket::recv(owner.as_raw_fd(), &mut [0], MsgFlags::empty()).is_ok() {}
        send(owner.as_raw_fd(), &self.messages, MsgFlags::empty())?;
        next_messages(owner).err().filter(|error| !is_empty(error)).map_or(Ok(()), Err)
    }
}

/// Opens a socket that can own a table.
pub fn open_owner() -> nix::Result<Arc<OwnedFd>> {
    open_socket(SockProtocol::NetlinkNetFilter).map(Arc::new)
}
