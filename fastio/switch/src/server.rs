// SPDX-License-Identifier: MIT
//! The control thread: the sockets' event loop.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::EpollEvent;
use nix::sys::socket::{MsgFlags, recv};
use pvio_control::{Code, Kind, Request};
use pvio_core::PortId;

use crate::connection::{Closed, Connection};
use crate::listener::accept;
use crate::poller::Bell;
use crate::switch::{Switch, system_refusal};
use crate::vm::ARRIVAL_EVERY;

/// The ageing time is this many ticks of the address table's clock.
pub const AGEING_TICKS: u32 = 60;
/// Connections with no port yet, on the control socket and on a port's own. Beyond that the
/// oldest is closed, so that silent clients lock nobody out.
const CONTROL_VISITORS: usize = 1024;
const PORT_VISITORS: usize = 4;

/// What an event is about.
pub enum Token {
    Stop,
    Restart,
    Keeper,
    Trouble,
    Reload,
    LinkEvents,
    /// A `tap` port's interface has come up.
    Tap(PortId),
    /// A port's own socket, or the control socket.
    Listener(Option<PortId>),
    Connection(RawFd),
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Stop => 0,
            Token::Restart => 1,
            Token::Keeper => 2,
            Token::Trouble => 3,
            Token::Reload => 4,
            Token::LinkEvents => 5,
            Token::Tap(id) => 3 << 32 | id.index() as u64,
            Token::Listener(id) => 1 << 32 | id.map_or(0, PortId::index) as u64,
            Token::Connection(fd) => 2 << 32 | fd as u64,
        }
    }
}

impl From<u64> for Token {
    fn from(number: u64) -> Self {
        match (number >> 32, number as u32) {
            (0, 0) => Self::Stop,
            (0, 1) => Self::Restart,
            (0, 2) => Self::Keeper,
            (0, 3) => Self::Trouble,
            (0, 4) => Self::Reload,
            (0, _) => Self::LinkEvents,
            (3, id) => PortId::new(id as usize).map_or(Self::Trouble, Self::Tap),
            (1, id) => Self::Listener(PortId::new(id as usize)),
            (_, fd) => Self::Connection(fd as RawFd),
        }
    }
}

/// A connection that has no port.
struct Visitor {
    connection: Connection,
    /// The port whose own socket it came by; `None` for the control socket.
    socket: Option<PortId>,
}

pub struct Server {
    pub switch: Switch,
    control: Arc<OwnedFd>,
    /// Oldest first.
    visitors: Vec<Visitor>,
    /// Given up to accept and refuse a client when there are no descriptors left.
    spare: Option<File>,
}

impl Server {
    pub fn new(switch: Switch, control: Arc<OwnedFd>) -> Self {
        Self { switch, control, visitors: Vec::new(), spare: File::open("/dev/null").ok() }
    }

    fn admit(&mut self, socket: Option<PortId>) {
        let own = |id| Some(&self.switch.ports.get(&id)?.listener.as_ref()?.0);
        let Some(listener) = socket.map_or(Some(&self.control), own) else { return };
        let vm = socket.filter(|id| self.switch.ports[id].kind() == Kind::Vm);
        if let Some((id, client)) = vm.and_then(|id| Some((id, accept(listener).ok()?))) {
            return self.switch.admit_vm(id, client);
        }
        let greet = |fd| Connection::new(fd, &self.switch.poller);
        match accept(listener).and_then(greet) {
            Ok(connection) => self.visitors.push(Visitor { connection, socket }),
            Err(errno @ (Errno::EMFILE | Errno::ENFILE)) => {
                self.spare = None;
                let _ = accept(listener)
                    .and_then(greet)
                    .map(|mut connection| connection.refuse(system_refusal(errno)));
                self.spare = File::open("/dev/null").ok();
            }
            Err(_) => {}
        }
        let limit = if socket.is_some() { PORT_VISITORS } else { CONTROL_VISITORS };
        let mut same = (0..self.visitors.len()).filter(|&i| self.visitors[i].socket == socket);
        if let Some(oldest) = same.next().filter(|_| same.count() >= limit) {
            let message = format!(
                "over {limit} connections were waiting on this socket, and this was the oldest; try again"
            );
            let _ = self.visitors.remove(oldest).connection.refuse(Code::Limit.because(message));
        }
    }

    /// Returns the visitor, unless it has got a port.
    fn answer(&mut self, mut visitor: Visitor) -> Result<Option<Visitor>, Closed> {
        let Some(request) = visitor.connection.request()? else { return Ok(Some(visitor)) };
        let (switch, connection) = (&mut self.switch, &mut visitor.connection);
        let mut offer = None;
        match request {
            Request::Attach(attach) => offer = Some(switch.offer_attach(visitor.socket, &attach)),
            _ if visitor.socket.is_some() => {
                connection.refuse(Code::Denied.because(
                    "a port's socket gives its port and nothing else; use the control socket",
                ))?;
            }
            Request::Monitor { watch } => offer = Some(switch.offer_monitor(watch)),
            Request::Status => {
                switch.count_all_overruns();
                connection.reply(Ok(switch.status()), &[])?
            }
            Request::Macs => connection.reply(Ok(switch.macs()), &[])?,
            Request::Add { port } => connection.reply(switch.add_by_request(port), &[])?,
            Request::Del { name } => connection.reply(switch.delete_by_request(&name), &[])?,
            Request::Reload => connection.reply(switch.reload(), &[])?,
            Request::Peers { .. } => connection
                .refuse(Code::Denied.because("only a direct port may ask for its peers"))?,
        }
        match offer {
            Some(Ok(offer)) => {
                switch.accept(offer, visitor.connection);
                return Ok(None);
            }
            Some(Err(refusal)) => connection.refuse(refusal)?,
            None => {}
        }
        Ok(Some(visitor))
    }

    fn converse(&mut self, fd: RawFd) {
        let is_it = |connection: &Connection| connection.fd.as_raw_fd() == fd;
        if let Some(index) = self.visitors.iter().position(|visitor| is_it(&visitor.connection)) {
            let visitor = self.visitors.remove(index);
            let staying = self.answer(visitor).ok().flatten();
            self.visitors.extend(staying);
        } else if let Some(id) =
            self.switch.ports.iter_mut().find_map(|(&id, port)| is_it(port.client()?).then_some(id))
        {
            self.switch.serve_client(id);
        }
    }

    /// Returns whether the ports should be kept for another daemon.
    pub fn serve(&mut self, trouble: &Bell, reload: &OwnedFd) -> bool {
        let tick = self.switch.config.ageing / AGEING_TICKS;
        let (mut next_tick, mut next_look) = (Instant::now() + tick, Instant::now());
        loop {
            // One at a time, since handling an event can make the next one stale.
            let mut events = [EpollEvent::empty()];
            let now = Instant::now();
            let look = next_look <= now;
            if look {
                next_look = now + ARRIVAL_EVERY;
            }
            let awaited = self.switch.greet_arrivals(look) | self.switch.review_nic(look);
            let next = if awaited { next_tick.min(next_look) } else { next_tick };
            let next = self.switch.review_loops(now).map_or(next, |look| look.min(next));
            self.switch.follow_carriers();
            let timeout = next.saturating_duration_since(now);
            match self.switch.poller.wait(&mut events, Some(timeout)).next().map(Token::from) {
                Some(Token::Stop) => return false,
                Some(Token::Restart) => return self.switch.store.is_some(),
                Some(Token::Keeper) => self.switch.replace_keeper(),
                Some(Token::Trouble) => {
                    trouble.silence();
                    self.switch.review_links();
                }
                Some(Token::Reload) => {
                    while recv(reload.as_raw_fd(), &mut [0; 64], MsgFlags::MSG_DONTWAIT).is_ok() {}
                    let _ = self.switch.reload();
                }
                Some(Token::LinkEvents) => self.switch.take_link_events(),
                Some(Token::Tap(id)) => self.switch.review_tap(id),
                Some(Token::Listener(socket)) => self.admit(socket),
                Some(Token::Connection(fd)) => self.converse(fd),
                None => {}
            }
            // Or they would get the next port that has that ID.
            for id in self.switch.closed.drain(..) {
                self.visitors.retain(|visitor| visitor.socket != Some(id));
            }
            if Instant::now() >= next_tick {
                self.switch.view.tick(AGEING_TICKS);
                next_tick = (next_tick + tick).max(Instant::now());
            }
        }
    }
}
