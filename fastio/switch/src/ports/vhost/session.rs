// SPDX-License-Identifier: MIT
//! A port's own thread, which connects with one front end after another and answers its messages.
//! A front end that is slow or silent holds up nothing else.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use vhost::vhost_user::{BackendReqHandler, Error};

use super::backend::Backend;
use super::device::Vhost;
use super::extra_requests::handle_extra_request;
use crate::ports::peer_socket::SocketRole;
use crate::sys::lock;

/// The rate limit for a front end's messages. A message may take a queue's lock, so a flood of them
/// would hold up the leaders. QEMU needs fewer than this to start 64 queue pairs.
const MESSAGES_PER_SECOND: usize = 4096;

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

/// Starts the port's session thread, which runs until its socket is closed.
pub fn start(device: Arc<Vhost>, offloads: bool) -> io::Result<()> {
    let serve = move || {
        while let Some(stream) = device.socket.next_peer() {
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
            device.socket.set_peer(None);
            drop((stream, backend));
            if reason.is_some() || matches!(device.socket.role, SocketRole::Client(_)) {
                device.socket.pause();
            }
        }
    };
    std::thread::Builder::new()
        .name("pvio-vhost".into())
        .stack_size(256 << 10)
        .spawn(serve)
        .map(drop)
}
