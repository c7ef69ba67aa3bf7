// SPDX-License-Identifier: MIT
//! `app` ports: a program that uses libpvio. It attaches on the port's own socket or on the control
//! socket, and has the port until its connection closes.

#[cfg(test)]
mod tests;

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use pvio_control::{
    Attach, Attached, Code, Mode, PEERS_MAX, Peers, PortSpec, Refusal, Request, check_name,
};
use pvio_core::PortId;
use pvio_core::abi::LAYOUT;

use super::clients::{Acceptor, Client};
use super::slab_client::{Alarm, Signals, SlabDatapath};
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, Listener, OpenError, Opening, Port,
    Reconfigure, Resume, SOCKET_CAPABILITIES, Saved,
};
use crate::connection::{Closed, Connection, Visitors};
use crate::fabric::{Attachment, AttachmentRecord, Fabric, Sharing};
use crate::leader::Service;

pub static KIND: Kind = Kind {
    name: "app",
    operand: "NAME",
    help: "for a program that uses libpvio or netmap's API",
    options: &["path", "owner", "mode", "direct"],
    capabilities: SOCKET_CAPABILITIES,
    resume: Resume::OnSameState,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name),
    resources: Listener::resources,
    open,
    instructions: |spec, socket| {
        Ok(Instructions::summary(format!(
            "A program opens it by name, or at {socket:?}.\n\
             A netmap program opens {}, once it is built with `pkg-config --cflags --libs pvio-netmap`.",
            netmap_name(&spec.name)
        )))
    },
};

/// netmap reads a last `-` and digits as a ring's number, so a name that ends so needs ring 0 named.
fn netmap_name(name: &str) -> String {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit());
    let ends_like_a_ring = name.rsplit_once('-').is_some_and(|(_, last)| is_number(last));
    format!("netmap:{name}{}", if ends_like_a_ring { "-0" } else { "" })
}

/// The most connections on a port's own socket that have not attached.
const VISITORS_MAX: usize = 4;

#[derive(Default)]
struct AppPort {
    /// A temporary port has no socket.
    acceptor: Option<Acceptor>,
    visitors: Visitors,
    /// A program that has been admitted, until its attachment starts.
    admitted: Option<Connection>,
    client: Client,
    /// A direct program has none.
    signals: Option<Signals>,
    /// The program's end of its alarm, until the reply has carried it there.
    unsent_alarm: Option<OwnedFd>,
    awaits_reply: bool,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    let listener = (!opening.is_temporary).then(|| Listener::open(&mut opening, false));
    Ok(Box::new(AppPort {
        acceptor: listener.transpose()?.map(Acceptor::new),
        client: Client::restore(opening.kept.take("client").ok()),
        signals: Signals::restore(&mut opening.kept, Alarm::Socket),
        ..AppPort::default()
    }))
}

/// Refuses a mode that no port of this switch would grant.
pub fn check_attach(request: &Attach, fabric: &Fabric) -> Result<(), Refusal> {
    match request.mode {
        Mode::Direct if !fabric.allow_direct => Err(Code::Denied.because(
            "this switch does not allow direct mode; start it with --allow-direct, or use served mode",
        )),
        Mode::Served | Mode::Direct => Ok(()),
        _ => Err(Code::Invalid.because("only a guest can be gated; ask for served or direct")),
    }
}

/// Sends a direct program the memory of those ports.
fn reply_with_peers(client: &mut Connection, fabric: &Fabric, ids: &[u16]) -> Result<(), Closed> {
    let find = |&id: &u16| Some((id, fabric.attachment(PortId::new(id.into())?)?));
    let found: Vec<_> = ids.iter().take(PEERS_MAX).filter_map(find).collect();
    let peers = found.iter().map(|(id, peer)| (*id, peer.record.generation)).collect();
    let fds: Vec<_> = found.iter().flat_map(|(_, peer)| peer.trusted_fds()).collect();
    client.reply(Ok(Peers { peers }), &fds)
}

impl AppPort {
    fn check_can_attach(&self, context: Context<'_>, request: &Attach) -> Result<(), Refusal> {
        check_attach(request, context.fabric)?;
        if let Some(attachment) = context.attachment().filter(|_| !self.client.has_left()) {
            let who = attachment.record.pid.map(|pid| format!("process {pid}"));
            return Err(Code::Taken.because(format!(
                "port {} is in use by {}; stop that, or choose another name",
                context.spec.name,
                who.as_deref().unwrap_or("another program")
            )));
        }
        if request.mode == Mode::Direct && !context.spec.tenant.is_free() {
            return Err(Code::Denied.because(
                "this port has rules, which cannot hold in direct mode; use served mode",
            ));
        }
        Ok(())
    }

    fn check_on_own_socket(
        &mut self,
        context: Context<'_>,
        request: &Attach,
    ) -> Result<(), Refusal> {
        check_attach(request, context.fabric)?;
        // Being root proves nothing here, because a container's root has the port's socket too.
        if request.mode == Mode::Direct && context.spec.direct != Some(true) {
            return Err(Code::Denied.because(
                "direct mode opens the whole switch, so it needs the control socket or a port with direct=on; use served mode",
            ));
        }
        self.check_can_attach(context, request)?;
        self.acceptor.iter_mut().try_for_each(Acceptor::allow_attach)
    }

    fn grant(&mut self, context: Context<'_>, request: &Attach, mut client: Connection) -> Action {
        let is_foreign =
            request.mode == Mode::Direct && request.layout != Some(format!("{LAYOUT:016x}"));
        let record = AttachmentRecord {
            mode: if is_foreign { Mode::Served } else { request.mode },
            pid: client.pid(),
            fallback: is_foreign.then(|| {
                "served, since the program's libpvio was built for another release of the switch".to_owned()
            }),
            ..AttachmentRecord::default()
        };
        client.hand_to(context.owner());
        self.admitted = Some(client);
        Action::Attach(record, request.offloads)
    }

    fn serve_visitor(
        &mut self,
        context: Context<'_>,
        mut visitor: Connection,
    ) -> Result<Action, Closed> {
        match visitor.request()? {
            Some(Request::Attach(request)) => match self.check_on_own_socket(context, &request) {
                Ok(()) => return Ok(self.grant(context, &request, visitor)),
                Err(refusal) => visitor.refuse(refusal)?,
            },
            Some(_) => visitor.refuse(Code::Denied.because(
                "a port's socket gives its port and nothing else; use the control socket",
            ))?,
            None => {}
        }
        self.visitors.push(visitor, VISITORS_MAX);
        Ok(Action::None)
    }

    fn serve_client(&mut self, context: Context<'_>) -> Action {
        let is_direct = context.attachment().is_some_and(Attachment::is_direct);
        let Some(client) = &mut self.client.connection else { return Action::None };
        let request = if self.awaits_reply { Err(Closed) } else { client.request() };
        let served = request.and_then(|request| match request {
            Some(Request::Peers { ids }) if is_direct => {
                reply_with_peers(client, context.fabric, &ids)
            }
            Some(_) => client.refuse(
                Code::Denied
                    .because("this connection belongs to a port; open another for other requests"),
            ),
            None => Ok(()),
        });
        match served {
            Ok(()) => Action::None,
            // Only a closed connection shows that a direct program has left the body.
            Err(Closed) if (is_direct || self.awaits_reply) && !client.has_hung_up() => {
                client.pause();
                Action::None
            }
            Err(Closed) => Action::Detach,
        }
    }

    fn on_ready(&mut self, context: Context<'_>, fd: RawFd) -> Action {
        if self.client.connection.as_ref().is_some_and(|client| client.is(fd)) {
            return self.serve_client(context);
        }
        if let Some(visitor) = self.visitors.take(fd) {
            return self.serve_visitor(context, visitor).unwrap_or(Action::None);
        }
        if let Some(visitor) = self.acceptor.as_mut().and_then(|it| it.accept(context, fd)) {
            self.visitors.push(visitor, VISITORS_MAX);
        }
        Action::None
    }

    /// Sends the program its port's descriptors, in the order that `docs/protocol.md` gives.
    fn reply(&mut self, context: Context<'_>, attachment: &Attachment) -> Result<(), Closed> {
        let AttachmentRecord { generation, mode, fallback, .. } = attachment.record.clone();
        let (name, id) = (context.spec.name.clone(), context.id.index() as u16);
        let alarm = self.unsent_alarm.take();
        let fds = match self.signals.as_ref().zip(alarm.as_ref()) {
            Some((signals, alarm)) => {
                vec![attachment.memory.slab.as_fd(), signals.doorbell.as_fd(), alarm.as_fd()]
            }
            None => [&attachment.trusted_fds()[..], &[context.fabric.state.as_fd()]].concat(),
        };
        let attached = Attached { name, id, mode, fallback, generation };
        self.client.connection.as_mut().ok_or(Closed)?.reply(Ok(attached), &fds)
    }
}

impl Port for AppPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match event {
            Event::Opened => {
                self.client.resume(context);
                self.signals.take_if(|_| context.attachment().is_none());
                Action::None
            }
            Event::Review => {
                self.acceptor.iter_mut().for_each(|acceptor| acceptor.review(context));
                let has_left = context.attachment().is_some() && self.client.has_left();
                if has_left { Action::Detach } else { Action::None }
            }
            Event::Ready(fd) => self.on_ready(context, fd),
            Event::Closed => {
                self.acceptor.iter_mut().for_each(Acceptor::pause);
                self.visitors = Visitors::default();
                Action::None
            }
            Event::Attached(Err(refusal)) => {
                let _ = self.admitted.take().map(|mut client| client.refuse(refusal));
                Action::None
            }
            Event::Attached(Ok(())) if std::mem::take(&mut self.awaits_reply) => {
                match context.attachment().map(|attachment| self.reply(context, attachment)) {
                    Some(Err(Closed)) => Action::Detach,
                    _ => Action::None,
                }
            }
            // It was taken over, and its program may have missed a wake-up.
            Event::Attached(Ok(())) => {
                self.signals.iter().for_each(Signals::wake_client);
                Action::None
            }
            _ => Action::None,
        }
    }

    fn next_review(&self, _: Context<'_>) -> Option<Duration> {
        self.acceptor.as_ref()?.next_review()
    }

    fn start(
        &mut self,
        _: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        if self.admitted.is_some() && !attachment.is_direct() {
            (self.signals, self.unsent_alarm) = Some(Signals::for_program()?).unzip();
        }
        self.awaits_reply = self.admitted.is_some();
        self.client.set(self.admitted.take());
        Ok(match self.signals.clone() {
            Some(signals) => (
                Service::Single(Box::new(SlabDatapath::new(signals))),
                Sharing { gate: 0, lends_buffers: true },
            ),
            None => (Service::Direct, Sharing::default()),
        })
    }

    fn stop(&mut self, _: Context<'_>) {
        self.client.disconnect(self.acceptor.as_mut());
        (self.signals, self.unsent_alarm, self.awaits_reply) = (None, None, false);
    }

    fn link(&self, context: Context<'_>) -> LinkReport {
        let down = context.attachment().is_none().then(|| "no program has opened it".to_owned());
        LinkReport { down, ..LinkReport::default() }
    }

    fn client_user(&self) -> Option<u32> {
        self.client.connection.as_ref()?.user()
    }

    fn save(&self) -> Saved {
        let mut saved = self.listener().map(|listener| listener.save()).unwrap_or_default();
        saved.descriptors.extend(self.signals.iter().flat_map(Signals::descriptors));
        saved.descriptors.extend(self.client.descriptor());
        saved
    }

    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let loses_direct = context.spec.direct == Some(true) && new.direct != Some(true);
        match context.attachment() {
            Some(attachment) if attachment.is_direct() && loses_direct => Reconfigure::Reopen,
            _ => Reconfigure::Nothing,
        }
    }

    fn listener(&self) -> Option<&Arc<Listener>> {
        self.acceptor.as_ref().map(|acceptor| &acceptor.listener)
    }

    fn admit(
        &mut self,
        context: Context<'_>,
        request: &Attach,
        client: &mut Option<Connection>,
    ) -> Result<Action, Refusal> {
        self.check_can_attach(context, request)?;
        Ok(client.take().map_or(Action::None, |client| self.grant(context, request, client)))
    }
}
