// SPDX-License-Identifier: MIT
//! The control thread. It answers the control socket, and passes events to the ports. It waits for
//! nothing but the next event: whatever could take longer is another thread's work.

mod exporter;
mod metrics;
mod requests;

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use nix::sys::epoll::EpollEvent;
use pvio_core::PortId;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};

pub use self::exporter::serve_metrics;
pub use self::metrics::metrics;
use self::requests::Requests;
use crate::ports::Event;
use crate::registry::{ReconcilerThread, SharedRegistry};
use crate::sys::netlink::LinkEvents;
use crate::sys::poller::split_token;
use crate::sys::signals::{SignalPipe, ignore_hang_up};

/// The owner of the control thread's own descriptors. A port's have its ID.
const OWN: u32 = 0;

/// Why the control thread has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// The ports end with the daemon.
    Stop,
    /// The ports wait for the next daemon.
    HandOver,
}

/// The signals that a switch acts on.
pub struct Signals {
    stop: SignalPipe,
    reload: SignalPipe,
    hand_over: SignalPipe,
}

impl Signals {
    /// SIGHUP reloads a switch that has a file. It stops any other, unless it was started with `nohup`.
    pub fn catch(has_file: bool) -> io::Result<Self> {
        let was_ignored = ignore_hang_up()?;
        let stop = if has_file || was_ignored {
            &[SIGINT, SIGTERM][..]
        } else {
            &[SIGINT, SIGTERM, SIGHUP]
        };
        Ok(Self {
            stop: SignalPipe::new(stop)?,
            reload: SignalPipe::new(if has_file { &[SIGHUP] } else { &[] })?,
            hand_over: SignalPipe::new(&[SIGUSR2])?,
        })
    }
}

/// Serves until a signal ends it.
pub fn serve(
    registry: &SharedRegistry,
    reconciler: &ReconcilerThread,
    listener: &Arc<OwnedFd>,
    (signals, interfaces): (&Signals, &LinkEvents),
) -> Result<Exit> {
    let (poller, inbox, gates) = {
        let fabric = &registry.lock().fabric;
        (fabric.poller.clone(), fabric.inbox.bell.0.clone(), fabric.gates.bell.0.clone())
    };
    let mut requests = Requests::new(registry, reconciler, &poller)?;
    let (Signals { stop, reload, hand_over }, replies) = (signals, requests.replies_ready());
    let own =
        [&stop.fd, &reload.fd, &hand_over.fd, &interfaces.fd, &inbox, &gates, &replies, listener];
    let _watches: Vec<_> =
        own.iter().map(|fd| poller.watch_for(OWN, fd)).collect::<Result<_, _>>()?;
    loop {
        let (next, has_broken_ports) = {
            let mut registry = registry.lock();
            (registry.run_timers(Instant::now()), registry.has_broken_ports())
        };
        if has_broken_ports {
            reconciler.notify_host_change();
        }
        // One event at a time, since handling one can make the next stale.
        let (mut events, timeout) =
            ([EpollEvent::empty()], next.saturating_duration_since(Instant::now()));
        let Some((owner, fd)) = poller.wait(&mut events, Some(timeout)).next().map(split_token)
        else {
            continue;
        };
        let is = |own: &OwnedFd| RawFd::eq(&fd, &own.as_raw_fd());
        match PortId::new(owner as usize) {
            Some(id) => registry.lock().dispatch(id, Event::Ready(fd)),
            None if is(&stop.fd) => return Ok(Exit::Stop),
            None if is(&hand_over.fd) => return Ok(Exit::HandOver),
            None if is(&reload.fd) => {
                reload.drain();
                // The reconciler logs the outcome.
                let _ = reconciler.submit(Box::new(|reconciler| drop(reconciler.reload())));
            }
            None if is(&interfaces.fd) => {
                let changes = interfaces.drain();
                registry.lock().on_interface_changes(&changes);
                reconciler.notify_host_change();
            }
            None if is(&inbox) => registry.lock().review_notified(),
            None if is(&gates) => registry.lock().review_gates(),
            None if is(&replies) => requests.send_replies(),
            None if is(listener) => requests.accept(listener),
            None => requests.serve(fd),
        }
    }
}
