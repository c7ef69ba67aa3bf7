// SPDX-License-Identifier: MIT
//! memif's handshake, from either side. The server says HELLO. The client then sends INIT, its
//! regions, its rings and CONNECT, and waits for an answer to each.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::channel::{Ending, receive, send};
use super::connection::{Connection, Parts, REGIONS_MAX, Start};
use super::message::{Limits, MODE_ETHERNET, MODE_IP, Message, RingPlace, Secret, VERSION};
use super::rings::{LOG2_SIZE_MAX, own_ring_len};
use super::secret;
use crate::leader::device::QUEUES_MAX;

/// How long a whole handshake may take. The port's next peer waits meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
/// Of the rings that we make. It is also the default of DPDK and VPP.
const LOG2_SIZE: u8 = 10;
const OTHER_VERSION: &str = "it does not speak memif 2.0, the only version that the switch does";

/// What a port's options ask of a handshake.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// With `None`, a server takes any interface ID, and a client asks for 0.
    pub id: Option<u32>,
    pub secret: Option<Secret>,
    /// How many rings a client makes in each direction, if the server allows that many.
    pub queues: u16,
}

fn check_init(message: &Message, terms: &Terms) -> Result<(), Ending> {
    let &Message::Init { version, id, mode, secret } = message else {
        return Err(Ending::unexpected(message));
    };
    let reason = match (terms.id, terms.secret) {
        _ if version != VERSION => OTHER_VERSION.to_owned(),
        (Some(ours), _) if ours != id => {
            format!("it asked for interface ID {id}, but the port has id={ours}")
        }
        (_, Some(ours)) if !secret::is_same(&ours, &secret) => {
            "its secret is missing or wrong; give it the one in the port's secret-file".to_owned()
        }
        _ if mode != MODE_ETHERNET => format!(
            "it asked for {} mode, but a switch needs Ethernet headers; use Ethernet mode",
            if mode == MODE_IP { "IP" } else { "punt or an unknown" }
        ),
        _ => return Ok(()),
    };
    Err(Ending::Refused(reason))
}

/// Plays the server, up to the client's CONNECT. The caller answers that once the port is ready.
/// Each message adds a region or a ring, so their limits also bound the number of messages.
pub fn as_server(stream: &Arc<UnixStream>, terms: &Terms) -> Result<Connection, Ending> {
    let (deadline, last_ring) = (Instant::now() + PATIENCE, QUEUES_MAX as u16 - 1);
    let limits = Limits {
        region: REGIONS_MAX as u16 - 1,
        ring_to_client: last_ring,
        ring_to_server: last_ring,
        log2_ring_size: LOG2_SIZE_MAX,
    };
    send(stream, &Message::Hello { versions: [VERSION; 2], limits }, None)?;
    check_init(&receive(stream, deadline)?.0, terms)?;
    let mut parts = Parts::new(true);
    loop {
        send(stream, &Message::Ack, None)?;
        match receive(stream, deadline)? {
            (Message::AddRegion { index, size }, Some(fd)) => {
                parts.add_region(index.into(), fd.into(), size)?
            }
            (Message::AddRing { private_header: 1.., .. }, _) => {
                return Err("a ring has private headers, which the switch does not support".into());
            }
            (Message::AddRing { index, place, .. }, Some(fd)) => {
                parts.add_ring(index.into(), place, fd)?
            }
            (Message::AddRegion { .. } | Message::AddRing { .. }, None) => {
                return Err("a region or a ring came without its file descriptor".into());
            }
            (Message::Connect, _) => return parts.connect(stream, Start::New),
            (other, _) => return Err(Ending::unexpected(&other)),
        }
    }
}

/// Makes a memory file whose size nobody can change.
fn sealed_file(size: u32) -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let file = File::from(memfd_create("pvio-memif", flags)?);
    file.set_len(size.into())?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}

/// Makes one region, with as many of the wanted rings as the server allows.
fn make_parts(queues: u16, limits: Limits) -> Result<Parts, Ending> {
    let log2_size = LOG2_SIZE.min(limits.log2_ring_size);
    let rings = |is_to_server, last: u16| {
        (0..queues).take(usize::from(last) + 1).map(move |index| (index, is_to_server))
    };
    let rings = rings(true, limits.ring_to_server).chain(rings(false, limits.ring_to_client));
    let (mut parts, len) = (Parts::new(false), own_ring_len(log2_size));
    let size = len * rings.clone().count() as u32;
    parts.add_region(0, sealed_file(size)?, size.into())?;
    for ((index, is_to_server), offset) in rings.zip((0..).step_by(len as usize)) {
        let interrupt = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let place = RingPlace { is_to_server, region: 0, offset, log2_size };
        parts.add_ring(index.into(), place, OwnedFd::from(interrupt.map_err(io::Error::from)?))?;
    }
    Ok(parts)
}

/// Plays the client, up to the server's CONNECTED.
pub fn as_client(stream: &Arc<UnixStream>, terms: &Terms) -> Result<Connection, Ending> {
    let deadline = Instant::now() + PATIENCE;
    let limits = match receive(stream, deadline)?.0 {
        Message::Hello { versions: [min, max], limits } if (min..=max).contains(&VERSION) => limits,
        Message::Hello { .. } => return Err(OTHER_VERSION.into()),
        other => return Err(Ending::unexpected(&other)),
    };
    let ask = |message: Message, fd, answer: Message| {
        send(stream, &message, fd)?;
        let (got, _) = receive(stream, deadline)?;
        if got.name() == answer.name() { Ok(()) } else { Err(Ending::unexpected(&got)) }
    };
    let (id, secret) = (terms.id.unwrap_or(0), terms.secret.unwrap_or_default());
    ask(Message::Init { version: VERSION, id, mode: MODE_ETHERNET, secret }, None, Message::Ack)?;
    let parts = make_parts(terms.queues, limits)?;
    parts.format_rings()?;
    for (index, (size, file)) in (0..).zip(parts.regions()) {
        ask(Message::AddRegion { index, size }, Some(file.as_fd()), Message::Ack)?;
    }
    for is_to_server in [true, false] {
        for (index, (place, fd)) in (0..).zip(parts.rings(is_to_server)) {
            let message = Message::AddRing { index, place, private_header: 0 };
            ask(message, Some(fd.as_fd()), Message::Ack)?;
        }
    }
    ask(Message::Connect, None, Message::Connected)?;
    parts.connect(stream, Start::New)
}
