// SPDX-License-Identifier: MIT
//! The messages of memif 2.0. Each is one packet of 128 bytes: a 16-bit type, and then that type's
//! fields with no padding, little-endian.

use serde::{Deserialize, Serialize};

pub const MESSAGE_LEN: usize = 128;
/// The major version is in the high byte.
pub const VERSION: u16 = 0x0200;
pub const MODE_ETHERNET: u8 = 0;
pub const MODE_IP: u8 = 1;
const NAME_LEN: usize = 32;
const REASON_LEN: usize = 96;
const NAME: &str = concat!("pvio ", env!("CARGO_PKG_VERSION"));

/// Text that is padded with zeros. All zeros means that there is none.
pub type Secret = [u8; 24];

/// Where a ring lies, as ADD_RING says.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RingPlace {
    /// Whether it carries frames from the client to the server.
    pub is_to_server: bool,
    pub region: u16,
    pub offset: u32,
    pub log2_size: u8,
}

/// A server's limits. The first three are the highest indices, not counts.
#[derive(Clone, Copy)]
pub struct Limits {
    pub region: u16,
    pub ring_to_client: u16,
    pub ring_to_server: u16,
    pub log2_ring_size: u8,
}

/// It has no `Debug`, so that a secret cannot reach the log.
pub enum Message {
    Ack,
    Hello { versions: [u16; 2], limits: Limits },
    Init { version: u16, id: u32, mode: u8, secret: Secret },
    AddRegion { index: u16, size: u64 },
    AddRing { index: u16, place: RingPlace, private_header: u16 },
    Connect,
    Connected,
    Disconnect(String),
}

/// The fields that have not been read yet.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("every message's fields fit");
        self.0 = rest;
        *field
    }

    fn u8(&mut self) -> u8 {
        u8::from_le_bytes(self.take())
    }

    fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.take())
    }

    fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }
}

/// Pads text with zeros, and cuts it so that at least one is left.
pub fn padded<const N: usize>(text: &[u8]) -> [u8; N] {
    std::array::from_fn(|at| text.get(at).copied().filter(|_| at < N - 1).unwrap_or(0))
}

fn before_zero(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

impl Message {
    /// Its name in the protocol.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Ack => "ACK",
            Self::Hello { .. } => "HELLO",
            Self::Init { .. } => "INIT",
            Self::AddRegion { .. } => "ADD_REGION",
            Self::AddRing { .. } => "ADD_RING",
            Self::Connect => "CONNECT",
            Self::Connected => "CONNECTED",
            Self::Disconnect(_) => "DISCONNECT",
        }
    }

    /// The error is the type, if that is unknown.
    pub fn decode(bytes: &[u8; MESSAGE_LEN]) -> Result<Self, u16> {
        let mut fields = Fields(bytes);
        Ok(match fields.u16() {
            1 => Self::Ack,
            2 => {
                fields.take::<NAME_LEN>();
                let versions = [fields.u16(), fields.u16()];
                let limits = Limits {
                    region: fields.u16(),
                    ring_to_client: fields.u16(),
                    ring_to_server: fields.u16(),
                    log2_ring_size: fields.u8(),
                };
                Self::Hello { versions, limits }
            }
            3 => {
                let (version, id, mode) = (fields.u16(), fields.u32(), fields.u8());
                let (sent, mut secret): (Secret, _) = (fields.take(), Secret::default());
                secret.iter_mut().zip(before_zero(&sent)).for_each(|(to, from)| *to = *from);
                Self::Init { version, id, mode, secret }
            }
            4 => Self::AddRegion { index: fields.u16(), size: u64::from_le_bytes(fields.take()) },
            5 => {
                let (is_to_server, index) = (fields.u16() & 1 != 0, fields.u16());
                let (region, offset, log2_size) = (fields.u16(), fields.u32(), fields.u8());
                let place = RingPlace { is_to_server, region, offset, log2_size };
                Self::AddRing { index, place, private_header: fields.u16() }
            }
            6 => Self::Connect,
            7 => Self::Connected,
            8 => {
                let (_code, reason) = (fields.u32(), fields.take::<REASON_LEN>());
                Self::Disconnect(String::from_utf8_lossy(before_zero(&reason)).into_owned())
            }
            unknown => return Err(unknown),
        })
    }

    pub fn encode(&self) -> [u8; MESSAGE_LEN] {
        let name = padded::<NAME_LEN>(NAME.as_bytes());
        let words = |words: &[u16]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
        padded(&match *self {
            Self::Ack => words(&[1]),
            Self::Hello { versions, limits } => {
                let Limits { region, ring_to_client, ring_to_server, log2_ring_size } = limits;
                let highest = words(&[region, ring_to_client, ring_to_server]);
                [&words(&[2])[..], &name, &words(&versions), &highest, &[log2_ring_size]].concat()
            }
            Self::Init { version, id, mode, secret } => {
                [&words(&[3, version])[..], &id.to_le_bytes(), &[mode], &secret, &name].concat()
            }
            Self::AddRegion { index, size } => {
                [&words(&[4, index])[..], &size.to_le_bytes()].concat()
            }
            Self::AddRing { index, place, private_header } => {
                let start = words(&[5, place.is_to_server.into(), index, place.region]);
                let (offset, header) = (place.offset.to_le_bytes(), private_header.to_le_bytes());
                [&start[..], &offset, &[place.log2_size], &header].concat()
            }
            Self::Connect => [&words(&[6])[..], &name].concat(),
            Self::Connected => [&words(&[7])[..], &name].concat(),
            Self::Disconnect(ref reason) => {
                [&words(&[8, 0, 0])[..], &padded::<REASON_LEN>(reason.as_bytes())].concat()
            }
        })
    }
}
