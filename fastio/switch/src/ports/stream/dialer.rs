// SPDX-License-Identifier: MIT
//! Connecting to a peer that listens. A path can be slow to look up, so a thread does that.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nix::sys::socket::SockType;

use crate::fabric::Notifier;
use crate::ports::peer_socket::{PeerSocket, SocketRole};
use crate::sys::lock;
use crate::sys::socket::{dismiss, refuse_descriptors};

struct Shared {
    socket: PeerSocket,
    connected: Mutex<Option<OwnedFd>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        lock(&self.connected).take().into_iter().for_each(|fd| dismiss(&Arc::new(fd), ()));
    }
}

/// Tries until it has one connection, or is dropped. The port is reviewed on any news.
pub struct Dialer(Arc<Shared>);

impl Dialer {
    /// With `pause`, it waits before the first try, so that a peer which fails at once costs little.
    pub fn start(path: PathBuf, pause: bool, notifier: Notifier) -> io::Result<Self> {
        let socket = PeerSocket::new(SocketRole::Client(path), SockType::Stream, &notifier)?;
        let shared = Arc::new(Shared { socket, connected: Mutex::default() });
        let dialer = Self(shared.clone());
        let dial = move || {
            if pause {
                shared.socket.pause();
            }
            let stream = shared.socket.next_peer();
            shared.socket.set_peer(None);
            let fd = stream.and_then(Arc::into_inner).map(OwnedFd::from);
            *lock(&shared.connected) = fd.inspect(refuse_descriptors);
            notifier.notify();
        };
        std::thread::Builder::new().name("pvio-stream".into()).stack_size(256 << 10).spawn(dial)?;
        Ok(dialer)
    }

    pub fn socket(&self) -> &PeerSocket {
        &self.0.socket
    }

    pub fn take(&self) -> Option<OwnedFd> {
        lock(&self.0.connected).take()
    }
}

impl Drop for Dialer {
    fn drop(&mut self) {
        self.0.socket.leave();
    }
}
