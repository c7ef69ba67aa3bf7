// SPDX-License-Identifier: MIT
//! `memif` ports, for DPDK and VPP programs. A thread for each port shakes hands with the peer, as
//! its server or its client. Each connection is then an attachment, whose frames the leaders move.

#[forbid(unsafe_code)]
mod channel;
#[forbid(unsafe_code)]
mod connection;
#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod handshake;
#[forbid(unsafe_code)]
mod instructions;
#[forbid(unsafe_code)]
mod message;
#[allow(unsafe_code, reason = "it works on rings in a peer's memory")]
mod rings;
#[forbid(unsafe_code)]
mod secret;
#[forbid(unsafe_code)]
mod session;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use pvio_control::{Code, Dir, PortSpec, PortStatus, check_name};
use tracing::warn;

use self::channel::{Ending, disconnect, send};
use self::connection::Connection;
pub use self::device::Memif;
#[cfg(feature = "fuzzing")]
pub use self::handshake::{Terms, as_client, as_server};
use self::message::Message;
use self::session::{Peer, Session};
use super::peer_socket::SocketRole;
use super::{
    Action, Context, Event, Kind, LinkReport, Listener, OpenError, Opening, Port, Reconfigure,
    Resource, Resume, SOCKET_CAPABILITIES, Saved,
};
use crate::fabric::{Attachment, Sharing};
use crate::leader::Service;
use crate::sys::eventfd;

pub static KIND: Kind = Kind {
    name: "memif",
    operand: "NAME",
    help: "for a DPDK or VPP program",
    options: &["path", "owner", "mode", "listen", "queues", "id", "secret-file"],
    capabilities: SOCKET_CAPABILITIES,
    // The connection is kept, but gets a new slab. A daemon that was killed while it delivered from
    // the old one would have the next deliver those frames again.
    resume: Resume::Never,
    hears_neighbors: false,
    check,
    resources,
    open,
    instructions: instructions::instructions,
};

const DELETED: &str = "the port was deleted or changed, or its switch has stopped";

fn check(spec: &PortSpec) -> Result<(), String> {
    if spec.queues.is_some() && spec.listen != Some(false) {
        return Err("a memif client chooses the queues; leave out queues, or add listen=off".into());
    }
    check_name(&spec.name)
}

/// A server can have many interfaces on one socket, so several ports may connect to it.
fn resources(spec: &PortSpec, dir: &Dir) -> Vec<Resource> {
    if spec.listen != Some(false) {
        return Listener::resources(spec, dir);
    }
    let what = format!("interface {} at {:?}", spec.id.unwrap_or(0), spec.socket_path(dir));
    vec![Resource { what, fix: "give each its own id or path" }]
}

struct MemifPort {
    role: SocketRole,
    /// What an earlier daemon left, until the session starts.
    kept: Option<Peer>,
    /// It starts at the first review.
    session: Option<Arc<Session>>,
    /// The connection for which an attachment has been asked.
    attaching: Option<Arc<Connection>>,
    device: Option<Arc<Memif>>,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    eventfd::prepare();
    // A port that is taken over may have a peer, which has no more need of the secret.
    if let Some(path) = opening.spec.secret_file.as_ref().filter(|_| opening.kept.record.is_null())
    {
        secret::read(path).map_err(|refusal| match refusal.code {
            Code::NotFound => OpenError::Missing(refusal),
            _ => OpenError::Impossible(refusal),
        })?;
    }
    let role = match opening.spec.listen {
        Some(false) => SocketRole::Client(opening.spec.socket_path(opening.dir)),
        _ => SocketRole::Server(Listener::open_seqpacket(&mut opening)?),
    };
    let kept = opening.kept.take("connection").ok().map(|fd| {
        let stream = Arc::new(UnixStream::from(fd));
        let connection = Connection::restore(&stream, &mut opening.kept).map(Arc::new);
        (stream, connection)
    });
    if let Some((_, Ok(connection))) = &kept
        && connection.skipped > 0
    {
        let (name, count) = (&opening.spec.name, connection.skipped);
        warn!("port {name}: up to {count} frames were lost when the last switch was killed");
    }
    Ok(Box::new(MemifPort { role, kept, session: None, attaching: None, device: None }))
}

impl MemifPort {
    /// Makes the attachment agree with the session's connection.
    fn review(&mut self, context: Context<'_>) -> std::io::Result<Action> {
        let Context { spec, .. } = context;
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(Session::start(
                self.role.clone(),
                spec,
                context.notifier(),
                self.kept.take(),
            )?),
        };
        session.failure.log(&spec.name);
        session.socket.unreachable.log(&spec.name);
        let connection = session.connection();
        let Some(device) = &self.device else {
            self.attaching = connection;
            return Ok(self
                .attaching
                .as_ref()
                .map_or(Action::UpdateLink, |_| Action::AttachDevice(0)));
        };
        device.flooded.log(&spec.name);
        let is_present = connection.is_some_and(|it| Arc::ptr_eq(&it, &device.connection));
        Ok(if is_present && !device.fault.is_raised() {
            Action::UpdateLink
        } else {
            Action::Detach
        })
    }
}

impl Port for MemifPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, &self.device, &self.session) {
            (Event::Review, ..) => {
                let failed = |error| Action::Reopen(OpenError::from(error).refusal().message);
                return self.review(context).unwrap_or_else(failed);
            }
            (Event::Attached(Ok(())), Some(device), _) => {
                if device.connection.owes_answer {
                    // If this fails the client has gone, which the session sees for itself.
                    let _ = send(&device.connection.stream, &Message::Connected, None);
                }
                device.open();
            }
            (Event::Closed, _, Some(session)) => {
                if let Some(connection) = session.connection() {
                    disconnect(&connection.stream, DELETED);
                    session.withdraw(&connection);
                }
                session.socket.close();
            }
            _ => {}
        }
        Action::None
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let connection = self.attaching.take().ok_or(nix::Error::ENOTCONN)?;
        let device =
            Memif::new(connection, &context.fabric.wiring(attachment), &context.notifier())?;
        self.device = Some(device.clone());
        Ok((Service::Device(device), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        let Some((device, session)) = self.device.take().zip(self.session.as_ref()) else { return };
        let fault = device.fault.reason();
        if let Some(reason) = &fault {
            session.failure.set(Ending::Refused(reason.clone()).for_status());
        }
        device.close();
        session.withdraw(&device.connection);
        disconnect(&device.connection.stream, fault.as_deref().unwrap_or(DELETED));
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        let down = match (&self.device, &self.session) {
            (Some(device), _) => {
                return LinkReport { advice: device.flooded.reason(), ..LinkReport::default() };
            }
            (None, Some(session)) => (session.socket.unreachable.reason())
                .or(session.failure.reason())
                .or(session.socket.peer().map(|_| "its program is still connecting".to_owned()))
                .unwrap_or_else(|| session.socket.why_unconnected("DPDK or VPP program")),
            (None, None) => "it has not started".to_owned(),
        };
        LinkReport { down: Some(down), ..LinkReport::default() }
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        self.role.describe(status);
        status.pid = self.session.as_ref().and_then(|session| session.socket.peer_pid());
        if let Some(Connection { inbound, outbound, .. }) =
            self.device.as_ref().map(|device| &*device.connection)
        {
            status.queues = inbound.len().max(outbound.len()) as u16;
        }
    }

    fn client_user(&self) -> Option<u32> {
        Some(self.session.as_ref()?.socket.peer()?.uid())
    }

    fn save(&self) -> Saved {
        let mut saved = self.listener().map(|listener| listener.save()).unwrap_or_default();
        self.device.iter().for_each(|device| device.connection.save(&mut saved));
        saved
    }

    /// The rings are made once, as the connection is.
    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let dialled = |spec: &PortSpec| (spec.path.clone(), spec.queues.unwrap_or(1));
        match self.listener().is_none() && dialled(context.spec) != dialled(new) {
            true => Reconfigure::Reopen,
            false => Reconfigure::Nothing,
        }
    }

    fn listener(&self) -> Option<&Arc<Listener>> {
        self.role.listener()
    }
}

impl Drop for MemifPort {
    fn drop(&mut self) {
        self.session.iter().for_each(|session| session.socket.leave());
    }
}
