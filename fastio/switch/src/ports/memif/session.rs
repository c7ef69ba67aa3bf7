// SPDX-License-Identifier: MIT
//! A port's own thread, which shakes hands with one peer after another and waits for each to leave.
//! A peer that is slow or silent holds up nothing else.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::poll::PollTimeout;
use nix::sys::socket::SockType;
use pvio_control::PortSpec;

use super::channel::{Ending, disconnect, receive};
use super::connection::Connection;
use super::handshake::{Terms, as_client, as_server};
use super::secret;
use crate::fabric::Notifier;
use crate::ports::fault::Fault;
use crate::ports::peer_socket::{PAUSE_MS, PeerSocket, SocketRole};
use crate::sys::lock;
use crate::sys::socket::{accept, discard_messages, has_unread_output};

/// A peer's socket, and what came of its handshake or of taking it over.
pub type Peer = (Arc<UnixStream>, Result<Arc<Connection>, Ending>);

/// What the port and its thread share.
pub struct Session {
    pub socket: PeerSocket,
    /// The peer that should be attached. The port is reviewed whenever this changes.
    connection: Mutex<Option<Arc<Connection>>>,
    /// Why the last peer was disconnected, until another has connected.
    pub failure: Fault,
    notifier: Notifier,
    terms: Terms,
    secret_file: Option<PathBuf>,
}

impl Session {
    /// Starts the thread, with the peer that an earlier daemon left if there is one. It runs until
    /// its socket is closed.
    pub fn start(
        role: SocketRole,
        spec: &PortSpec,
        notifier: Notifier,
        kept: Option<Peer>,
    ) -> io::Result<Arc<Self>> {
        let session = Arc::new(Self {
            socket: PeerSocket::new(role, SockType::SeqPacket, &notifier)?,
            connection: Mutex::new(kept.as_ref().and_then(|(_, it)| it.as_ref().ok().cloned())),
            failure: Fault::new(&notifier),
            notifier,
            terms: Terms { id: spec.id, secret: None, queues: spec.queues.unwrap_or(1) },
            secret_file: spec.secret_file.clone(),
        });
        session.socket.set_peer(kept.as_ref().map(|(stream, _)| stream.clone()));
        let shared = session.clone();
        let thread = std::thread::Builder::new().name("pvio-memif".into()).stack_size(256 << 10);
        thread.spawn(move || {
            let peers = kept.into_iter().chain(std::iter::from_fn(|| shared.next_peer()));
            peers.for_each(|peer| shared.serve(peer));
        })?;
        Ok(session)
    }

    pub fn connection(&self) -> Option<Arc<Connection>> {
        lock(&self.connection).clone()
    }

    /// Takes that connection away, unless it has gone already.
    pub fn withdraw(&self, connection: &Arc<Connection>) {
        lock(&self.connection).take_if(|present| Arc::ptr_eq(present, connection));
        self.notifier.notify();
    }

    fn shake_hands(&self, stream: &Arc<UnixStream>) -> Result<Connection, Ending> {
        // It is read for each peer, so it can be changed while one is connected.
        let secret = self.secret_file.as_deref().map(secret::read).transpose();
        let secret = secret.map_err(|refusal| Ending::Refused(refusal.message))?;
        match self.socket.role {
            SocketRole::Server(_) => as_server(stream, &Terms { secret, ..self.terms }),
            SocketRole::Client(_) => as_client(stream, &Terms { secret, ..self.terms }),
        }
    }

    fn next_peer(&self) -> Option<Peer> {
        let stream = self.socket.next_peer()?;
        let connection = self.shake_hands(&stream).map(Arc::new);
        if let Ok(connection) = &connection {
            self.failure.clear();
            *lock(&self.connection) = Some(connection.clone());
            self.notifier.notify();
        }
        Some((stream, connection))
    }

    /// Waits until the peer leaves, or sends a message when none is due. Other clients are turned
    /// away meanwhile, one in each pause. Returns `None` if the thread should end first.
    fn attend(&self, stream: &UnixStream) -> Option<Ending> {
        let mut is_pausing = false;
        loop {
            let socket = self.socket.role.listener().map(|listener| listener.fd());
            let listener = socket.clone().flatten().filter(|_| !is_pausing);
            let fds = [Some(stream.as_fd()), listener.as_ref().map(|fd| fd.as_fd())];
            let awaits_listener = socket.is_some() && listener.is_none();
            let timeout = if awaits_listener { PAUSE_MS.into() } else { PollTimeout::NONE };
            let ready = self.socket.wait(&Vec::from_iter(fds.into_iter().flatten()), timeout);
            if self.socket.is_closed() {
                return None;
            }
            is_pausing = ready == Some(1);
            if ready == Some(0) {
                let message = receive(stream, Instant::now());
                return Some(message.map_or_else(|it| it, |(it, _)| Ending::unexpected(&it)));
            }
            if let Some(Ok(other)) = listener.filter(|_| is_pausing).map(|fd| accept(&fd)) {
                let other = UnixStream::from(other);
                disconnect(&other, "another program has this port; give each its own");
                discard_messages(&other);
            }
        }
    }

    /// Gives the leaders up to one pause to take the frames that a peer sent before it left.
    fn await_last_frames(&self, connection: &Connection) {
        let is_attached = || self.connection().is_some();
        for _ in (0..PAUSE_MS).take_while(|_| is_attached() && connection.has_unsent_frames()) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn serve(&self, (stream, connection): Peer) {
        let (connection, ending) = match connection {
            Ok(connection) => (Some(connection.clone()), self.attend(&stream)),
            Err(ending) => (None, Some(ending)),
        };
        let Some(ending) = ending else {
            // Unless the port has disconnected it, the peer is left for the next daemon.
            if self.connection().is_none() {
                discard_messages(&stream);
            }
            return;
        };
        match &ending {
            Ending::Refused(reason) => disconnect(&stream, reason),
            _ => connection.iter().for_each(|connection| self.await_last_frames(connection)),
        }
        ending.for_status().into_iter().for_each(|reason| self.failure.set(Some(reason)));
        connection.iter().for_each(|connection| self.withdraw(connection));
        self.socket.set_peer(None);
        discard_messages(&stream);
        // The port lets go of the connection meanwhile, which leaves the slow unmapping to us.
        self.socket.pause();
        // Descriptors that a server has not read count against the daemon's limit on open files.
        while self.socket.role.listener().is_none()
            && has_unread_output(&*stream)
            && !self.socket.is_closed()
        {
            self.socket.pause();
        }
    }
}
