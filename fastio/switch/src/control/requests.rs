// SPDX-License-Identifier: MIT
//! The control socket's clients. Questions are answered at once. Changes go to the reconciler, and
//! are answered when it has made them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use nix::sys::resource::{Resource, getrlimit};
use pvio_control::{Code, Refusal, Request};
use serde::Serialize;
use serde_json::Value;

use super::OWN;
use crate::connection::{Closed, Connection, Quota, Visitors};
use crate::ports::OpenError;
use crate::registry::{Reconciler, ReconcilerThread, SharedRegistry};
use crate::sys::poller::{Bell, Poller};

/// The most connections that have no port. They also get no more than a quarter of our descriptors.
const VISITORS_MAX: u64 = 1024;

/// The number of a change, and what came of it.
type Reply = (u64, Result<Value, Refusal>);

pub struct Requests<'a> {
    registry: &'a SharedRegistry,
    reconciler: &'a ReconcilerThread,
    poller: &'a Poller,
    visitors: Visitors,
    visitors_max: usize,
    /// The clients whose changes the reconciler has, by the changes' numbers.
    waiting: BTreeMap<u64, Connection>,
    last_change: u64,
    replies: (Sender<Reply>, Receiver<Reply>),
    replies_ready: Bell,
}

impl<'a> Requests<'a> {
    pub fn new(
        registry: &'a SharedRegistry,
        reconciler: &'a ReconcilerThread,
        poller: &'a Poller,
    ) -> nix::Result<Self> {
        Connection::reserve_descriptor();
        let (descriptors, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self {
            registry,
            reconciler,
            poller,
            visitors: Visitors::default(),
            visitors_max: VISITORS_MAX.min(descriptors / 4) as usize,
            waiting: BTreeMap::new(),
            last_change: 0,
            replies: channel(),
            replies_ready: Bell::new()?,
        })
    }

    /// Readable when [`Requests::send_replies`] has something to do.
    pub fn replies_ready(&self) -> Arc<OwnedFd> {
        self.replies_ready.0.clone()
    }

    pub fn accept(&mut self, listener: &OwnedFd) {
        // These clients have the daemon's privileges, so they are charged to nobody.
        if let Some(client) = Connection::accept(listener, self.poller, OWN, &Quota::default()) {
            self.visitors.push(client, self.visitors_max);
        }
    }

    /// Takes the connection out of `client` if the reconciler has room for the change.
    fn submit<T: Serialize>(
        &mut self,
        client: &mut Option<Connection>,
        change: impl FnOnce(&mut Reconciler) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        if self.waiting.len() >= self.visitors_max {
            let limit = self.visitors_max;
            return Err(Code::Limit
                .because(format!("{limit} changes are waiting, which is the limit; try again")));
        }
        self.last_change += 1;
        let (number, replies, ready) =
            (self.last_change, self.replies.0.clone(), self.replies_ready.clone());
        self.reconciler.submit(Box::new(move |reconciler| {
            let result =
                change(reconciler).map(|reply| serde_json::to_value(reply).unwrap_or_default());
            let _ = replies.send((number, result));
            ready.ring();
        }))?;
        self.waiting
            .extend(client.take().inspect(Connection::pause).map(|client| (number, client)));
        Ok(())
    }

    /// Handles a request that hands its connection on, to a port or to `waiting`.
    fn hand_on(
        &mut self,
        request: Request,
        client: &mut Option<Connection>,
    ) -> Result<(), Refusal> {
        match request {
            Request::Attach(attach) => self.registry.lock().attach_program(&attach, client),
            Request::Monitor { watch, vlan } => {
                self.registry.lock().attach_monitor((watch, vlan, false), client)
            }
            Request::MonitorDrops { watch } => {
                self.registry.lock().attach_monitor((watch, None, true), client)
            }
            Request::Add { port } => self.submit(client, |it| it.add(*port)),
            Request::Del { name } => self.submit(client, move |it| it.delete(&name)),
            Request::Set { name, options } => {
                self.submit(client, move |it| it.set(&name, &options))
            }
            Request::Down { name } => self.submit(client, move |it| it.set_disabled(&name, true)),
            Request::Up { name } => self.submit(client, move |it| it.set_disabled(&name, false)),
            Request::Reload => self.submit(client, Reconciler::reload),
            Request::PlanReload => self.submit(client, Reconciler::plan_reload),
            _ => Err(Code::Denied.because("only a direct port may ask for its peers")),
        }
    }

    /// Returns the client, unless it has been handed on.
    fn answer(&mut self, mut client: Connection) -> Result<Option<Connection>, Closed> {
        let registry = self.registry;
        match client.request()? {
            None => {}
            Some(Request::Ping) => client.reply(Ok(()), &[])?,
            Some(Request::Status) => client.reply(Ok(registry.lock().status()), &[])?,
            Some(Request::StatusOf { names }) => {
                client.reply(Ok(registry.lock().status_of(&names)), &[])?
            }
            Some(Request::Macs) => client.reply(registry.lock().macs(None, None), &[])?,
            Some(Request::MacsOf { name, vlan }) => {
                client.reply(registry.lock().macs(name.as_deref(), vlan), &[])?
            }
            Some(Request::FlushMacs { name }) => {
                client.reply(registry.lock().flush_macs(name.as_deref()), &[])?
            }
            Some(Request::Namespace) => match File::open("/proc/thread-self/ns/net") {
                Ok(namespace) => client.reply(Ok(()), &[namespace.as_fd()])?,
                Err(error) => client.refuse(OpenError::from(error).refusal())?,
            },
            Some(Request::Show { name }) => {
                client.reply(registry.lock().port_details(&name), &[])?
            }
            Some(Request::InterfaceChange { name }) => match registry
                .lock()
                .unfinished_change(&name)
            {
                Ok(Some((change, namespace))) => client.reply(Ok(change), &[namespace.as_fd()])?,
                nothing => client.reply(nothing.map(drop), &[])?,
            },
            Some(request) => {
                let mut client = Some(client);
                if let Err(refusal) = self.hand_on(request, &mut client) {
                    client.as_mut().ok_or(Closed)?.refuse(refusal)?;
                }
                return Ok(client);
            }
        }
        Ok(Some(client))
    }

    /// For a connection that is ready.
    pub fn serve(&mut self, fd: RawFd) {
        match self.visitors.take(fd).map(|client| self.answer(client)) {
            Some(Ok(Some(client))) => self.visitors.push(client, self.visitors_max),
            Some(_) => {}
            // Its change is still made.
            None => self.waiting.retain(|_, client| !(client.is(fd) && client.has_hung_up())),
        }
    }

    /// Answers the clients whose changes have been made or refused.
    pub fn send_replies(&mut self) {
        self.replies_ready.silence();
        for (number, result) in self.replies.1.try_iter() {
            if let Some(mut client) = self.waiting.remove(&number)
                && client.reply(result, &[]).is_ok()
            {
                self.visitors.push(client, self.visitors_max);
            }
        }
    }
}
