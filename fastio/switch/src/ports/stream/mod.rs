// SPDX-License-Identifier: MIT
//! `stream` ports: frames on a Unix socket, for a guest that shares no memory.

#[forbid(unsafe_code)]
mod device;
#[forbid(unsafe_code)]
mod dialer;
#[forbid(unsafe_code)]
mod framing;
#[forbid(unsafe_code)]
mod instructions;
#[allow(unsafe_code, reason = "it gives the body pointers to frames")]
mod read;
#[allow(unsafe_code, reason = "it copies frames out of a sender's ring")]
mod write;

use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pvio_control::{PortSpec, PortStatus, check_name};
use tracing::warn;

use self::device::Stream;
use self::dialer::Dialer;
use self::framing::{End, is_mid_frame};
use super::clients::{Acceptor, Client};
use super::{
    Action, Context, Event, Kind, LinkReport, Listener, OpenError, Opening, Port, Reconfigure,
    Resume, SOCKET_CAPABILITIES, Saved,
};
use crate::connection::{Connection, Quota};
use crate::fabric::{Attachment, AttachmentRecord, Sharing};
use crate::leader::Service;

pub static KIND: Kind = Kind {
    name: "stream",
    operand: "NAME",
    help: "for QEMU's -netdev stream, which needs no shared memory",
    options: &["path", "owner", "mode", "listen"],
    capabilities: SOCKET_CAPABILITIES,
    // The connection is kept, and gets a new attachment.
    resume: Resume::Never,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name),
    resources: Listener::resources,
    open,
    instructions: instructions::instructions,
};

struct StreamPort {
    /// With `listen=off` it has none, but has a dialer whenever it is not connected.
    acceptor: Option<Acceptor>,
    dialer: Option<Dialer>,
    /// Whether it has had a connection before.
    redials: bool,
    /// A connection that we made or took over, until it is attached.
    first: Option<Arc<OwnedFd>>,
    /// A client that has been admitted, until its attachment starts.
    admitted: Option<Connection>,
    client: Client,
    device: Option<Arc<Stream>>,
    /// Why the last client was disconnected.
    fault: Option<String>,
    socket: PathBuf,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    let (kept, socket) = (opening.kept.take("client").ok(), opening.spec.socket_path(opening.dir));
    let acceptor = match opening.spec.listen {
        Some(false) => None,
        _ => Some(Acceptor::new(Listener::open(&mut opening, false)?)),
    };
    let (dialer, redials, admitted, client, device, fault) = Default::default();
    let first = kept.map(Arc::new);
    let port =
        StreamPort { acceptor, dialer, redials, first, admitted, client, device, fault, socket };
    Ok(Box::new(port))
}

impl StreamPort {
    fn attach(&mut self, client: Connection) -> Action {
        client.leave_to_another_thread();
        let record = AttachmentRecord { pid: client.pid(), ..AttachmentRecord::default() };
        self.admitted = Some(client);
        Action::Attach(record, 0)
    }

    fn let_go(&mut self, context: Context<'_>, end: End) -> Action {
        if let End::Fault(why) = end {
            let why = format!("its client was disconnected, because {why}");
            warn!("port {}: {why}", context.spec.name);
            self.fault = Some(why);
        }
        // The next review starts a dialer, if the port needs one.
        context.notifier().notify();
        Action::Detach
    }

    fn why_unconnected(&self) -> String {
        const WHO: &str = "QEMU or other program";
        let dialing = self.dialer.as_ref().map(Dialer::socket);
        (dialing.and_then(|socket| socket.unreachable.reason()))
            .or(self.fault.clone())
            .or(dialing.map(|socket| socket.why_unconnected(WHO)))
            .unwrap_or(format!("no {WHO} is connected"))
    }

    /// Starts a dialer, or takes the connection that it has made.
    fn dial(&mut self, context: Context<'_>) -> std::io::Result<()> {
        let dialer = match self.dialer.take() {
            Some(dialer) => dialer,
            None => Dialer::start(self.socket.clone(), self.redials, context.notifier())?,
        };
        dialer.socket().unreachable.log(&context.spec.name);
        self.first = dialer.take().map(Arc::new);
        self.dialer = self.first.is_none().then_some(dialer);
        self.redials = true;
        Ok(())
    }

    fn review(&mut self, context: Context<'_>) -> Action {
        self.acceptor.iter_mut().for_each(|acceptor| acceptor.review(context));
        let is_idle = self.first.is_none() && self.admitted.is_none() && self.device.is_none();
        if is_idle
            && self.acceptor.is_none()
            && let Err(error) = self.dial(context)
        {
            return Action::Reopen(OpenError::from(error).refusal().message);
        }
        if let Some(fd) = self.first.take() {
            let (poller, quota) = (&context.fabric.poller, Quota::default());
            let client =
                fd.try_clone().ok().map(|fd| Connection::new(fd, poller, context.owner(), &quota));
            return match client.and_then(Result::ok) {
                Some(client) if !is_mid_frame(client.fd()) => self.attach(client),
                Some(_) => {
                    let why =
                        "the switch restarted in the middle of its frame; have it connect again";
                    self.let_go(context, End::Fault(why.to_owned()))
                }
                None => self.let_go(context, End::Closed),
            };
        }
        let end = self.device.as_ref().and_then(|device| device.end().cloned());
        end.map_or(Action::UpdateLink, |end| self.let_go(context, end))
    }

    fn accept(&mut self, context: Context<'_>, fd: RawFd) -> Action {
        let Some(acceptor) = &mut self.acceptor else { return Action::None };
        // The next client waits until the leader has read all that the last one sent.
        if self.device.is_some() && self.client.has_left() {
            acceptor.pause();
            return Action::None;
        }
        let client = acceptor.accept(context, fd).filter(|_| acceptor.allow_attach().is_ok());
        match client {
            Some(client) if self.client.has_left() => return self.attach(client),
            Some(_) => {
                warn!(
                    "port {}: a second client was turned away; give each its own port",
                    context.spec.name
                )
            }
            None => {}
        }
        Action::None
    }
}

impl Port for StreamPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match event {
            Event::Review => return self.review(context),
            Event::Ready(fd) => return self.accept(context, fd),
            Event::Attached(Err(refusal)) => {
                self.admitted = None;
                return self.let_go(context, End::Fault(refusal.message));
            }
            Event::Closed => {
                self.acceptor.iter_mut().for_each(Acceptor::pause);
                self.dialer = None;
            }
            _ => {}
        }
        Action::None
    }

    fn next_review(&self, _: Context<'_>) -> Option<Duration> {
        self.acceptor.as_ref()?.next_review()
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let client = self.admitted.take().ok_or(nix::Error::ENOTCONN)?;
        let wiring = context.fabric.wiring(attachment);
        let device = Arc::new(Stream::new(client.fd(), &wiring, context.notifier())?);
        self.client.set(Some(client));
        (self.device, self.fault) = (Some(device.clone()), None);
        Ok((Service::Device(device), Sharing::default()))
    }

    fn stop(&mut self, _: Context<'_>) {
        self.device.take().inspect(|device| device.finish(End::Closed));
        self.client.disconnect(None);
    }

    fn link(&self, _: Context<'_>) -> LinkReport {
        LinkReport {
            down: self.device.is_none().then(|| self.why_unconnected()),
            ..LinkReport::default()
        }
    }

    fn describe(&self, _: Context<'_>, status: &mut PortStatus) {
        status.socket.get_or_insert_with(|| self.socket.clone());
    }

    fn client_user(&self) -> Option<u32> {
        self.client.connection.as_ref()?.user()
    }

    fn save(&self) -> Saved {
        let mut saved = self.listener().map(|listener| listener.save()).unwrap_or_default();
        let first = self.first.clone().map(|fd| ("client", fd as _));
        saved.descriptors.extend(first.or(self.client.descriptor()));
        saved
    }

    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let dials_elsewhere = self.acceptor.is_none() && context.spec.path != new.path;
        if dials_elsewhere { Reconfigure::Reopen } else { Reconfigure::Nothing }
    }

    fn listener(&self) -> Option<&Arc<Listener>> {
        Some(&self.acceptor.as_ref()?.listener)
    }
}
