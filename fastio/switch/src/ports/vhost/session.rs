// SPDX-License-Identifier: MIT
//! A port's own thread, which connects with one front end after another and answers its messages.
//! A front end that is slow or silent holds up nothing else.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use pvio_control::with_short_path;
use vhost::vhost_user::{BackendReqHandler, Error};

use super::backend::Backend;
use super::device::Vhost;
use super::extra_requests::handle_extra_request;
use crate::fabric::Notifier;
use crate::ports::Listener;
use crate::ports::fault::Fault;
use crate::sys::lock;
use crate::sys::poller::Bell;
use crate::sys::socket::accept;

/// The pause between attempts to connect, and after a front end has failed.
const PAUSE_MS: u16 = 200;
/// The rate limit for a front end's messages. A message may take a queue's lock, so a flood of them
/// would hold up the leaders. QEMU needs fewer than this to start 64 queue pairs.
const MESSAGES_PER_SECOND: usize = 4096;

/// Whether we listen for the front end, or connect to it.
#[derive(Clone)]
pub enum SocketRole {
    Server(Arc<Listener>),
    Client(PathBuf),
}

/// The connection to the front end, shared so that other threads can inspect and close it.
pub struct Session {
    role: SocketRole,
    stream: Mutex<Option<Arc<UnixStream>>>,
    closed: AtomicBool,
    closing: Bell,
    /// Why connecting to the front end fails. It is not raised merely because nobody listens yet.
    pub unreachable: Fault,
}

impl Session {
    pub fn new(role: SocketRole, notifier: &Notifier) -> io::Result<Self> {
        Ok(Self {
            role,
            stream: Mutex::default(),
            closed: false.into(),
            closing: Bell::new()?,
            unreachable: Fault::new(notifier),
        })
    }

    /// Returns the reason to show in the port's status while no front end is connected.
    pub fn why_unconnected(&self) -> String {
        self.unreachable.reason().unwrap_or_else(|| match &self.role {
            SocketRole::Server(_) => "no QEMU or other front end is connected".to_owned(),
            SocketRole::Client(path) => {
                format!("no QEMU or other front end is connected: nothing listens at {path:?}")
            }
        })
    }

    fn connect(&self, path: &Path) -> Option<UnixStream> {
        use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
        let result = with_short_path(path, |path| UnixStream::connect(path));
        let reason = result.as_ref().err().and_then(|error| {
            let fix = match error.kind() {
                NotFound | ConnectionRefused => return None,
                PermissionDenied => "let the switch's user write to it and search its directories",
                _ => "check the port's path=",
            };
            Some(format!("cannot connect to {path:?}: {error}; {fix}"))
        });
        if reason != self.unreachable.reason() {
            self.unreachable.clear();
            reason.into_iter().for_each(|reason| self.unreachable.raise(reason));
        }
        result.ok()
    }

    /// Who the front end is, if one is connected. Its process is 0 if we cannot see that.
    pub fn peer(&self) -> Option<UnixCredentials> {
        getsockopt(lock(&self.stream).as_deref()?, sockopt::PeerCredentials).ok()
    }

    /// Disconnects the front end and tells the session's thread to end. It does not wait for that.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.closing.ring();
        lock(&self.stream).iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }

    /// Waits for a connection on `listener`, or for `PAUSE_MS` without one. `close` ends the wait.
    fn wait(&self, listener: Option<&OwnedFd>) {
        let fds = [Some(&*self.closing.0), listener].into_iter().flatten();
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)).collect();
        let _ =
            poll(&mut fds, if listener.is_some() { PollTimeout::NONE } else { PAUSE_MS.into() });
    }

    /// Waits until a front end is connected. Returns `None` once the session has been closed.
    fn next_front_end(&self) -> Option<Arc<UnixStream>> {
        while !self.closed.load(SeqCst) {
            let stream = match &self.role {
                SocketRole::Server(listener) => {
                    let socket = listener.fd();
                    socket
                        .inspect(|socket| self.wait(Some(socket)))
                        .and_then(|socket| accept(&socket).ok())
                        .map(UnixStream::from)
                }
                SocketRole::Client(path) => self.connect(path),
            };
            if let Some(stream) = stream.map(Arc::new) {
                *lock(&self.stream) = Some(stream.clone());
                return Some(stream).filter(|_| !self.closed.load(SeqCst));
            }
            self.wait(None);
        }
        None
    }
}

/// Answers one front end's messages until it disconnects or a request fails, and returns that
/// error.
fn serve_front_end(
    stream: &UnixStream,
    backend: &Arc<Mutex<Backend>>,
) -> Result<std::convert::Infallible, Error> {
    let mut handler = BackendReqHandler::from_stream(
        stream.try_clone().map_err(Error::SocketError)?,
        backend.clone(),
    );
    loop {
        let start = Instant::now();
        for _ in 0..MESSAGES_PER_SECOND {
            if !handle_extra_request(stream, backend)? {
                handler.handle_request()?;
            }
        }
        std::thread::sleep(Duration::from_secs(1).saturating_sub(start.elapsed()));
    }
}

/// Starts the port's session thread, which runs until [`Session::close`].
pub fn start(device: Arc<Vhost>, offloads: bool) -> io::Result<()> {
    let serve = move || {
        while let Some(stream) = device.session.next_front_end() {
            let backend = Arc::new(Mutex::new(Backend::new(device.clone(), offloads)));
            let Err(error) = serve_front_end(&stream, &backend);
            lock(&backend).stop_all();
            let reason = match error {
                Error::Disconnected | Error::SocketBroken(_) => None,
                Error::ReqHandlerError(error) => Some(error.to_string()),
                error => Some(format!("of a malformed or unknown message ({error})")),
            };
            if let Some(reason) = &reason {
                device
                    .fault
                    .raise(format_args!("its front end was disconnected, because {reason}"));
            }
            *lock(&device.session.stream) = None;
            drop((stream, backend));
            if reason.is_some() || matches!(device.session.role, SocketRole::Client(_)) {
                device.session.wait(None);
            }
        }
    };
    std::thread::Builder::new()
        .name("pvio-vhost".into())
        .stack_size(256 << 10)
        .spawn(serve)
        .map(drop)
}
