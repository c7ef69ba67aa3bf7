// SPDX-License-Identifier: MIT
//! Starting and stopping.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use pvio_control::Owner;
use rustix::thread::CapabilitySet;
use sd_notify::NotifyState;
use tracing::{info, warn};

use crate::config::Config;
use crate::control::{self, Exit, Signals};
use crate::directory::DirectoryLock;
use crate::log;
use crate::ports::{KINDS, SOCKET_CAPABILITIES};
use crate::reclaim::ReclaimThread;
use crate::registry::{Closing, Reconciler, ReconcilerThread, Registry, SharedRegistry};
use crate::sys::netlink::LinkEvents;
use crate::sys::socket_file::SocketFile;
use crate::sys::{capabilities, socket};

/// What the daemon's kinds of port need, and its control socket.
fn needed_capabilities(config: &Config) -> CapabilitySet {
    let kinds = if config.kinds.is_empty() { KINDS } else { &config.kinds };
    let for_control = (config.control_owner != Owner::default()).then_some(SOCKET_CAPABILITIES);
    kinds.iter().map(|kind| kind.capabilities).chain(for_control).collect()
}

/// Makes the ports, and then the control socket, so that whoever can reach that finds them ready.
fn start(
    config: &Config,
    registry: &SharedRegistry,
) -> Result<(ReconcilerThread, ReclaimThread, Arc<OwnedFd>, SocketFile)> {
    let bind = |address| {
        TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address}; choose another address"))
    };
    let metrics = config.metrics.map(bind).transpose()?;
    let mut reconciler = Reconciler::new(registry.clone(), config.clone())?;
    reconciler.start()?;
    metrics.map(|listener| control::serve_metrics(listener, registry.clone())).transpose()?;
    let reclaim = ReclaimThread::start(registry.clone())?;
    log::flush();
    let (listener, file) =
        SocketFile::listen(&config.dir.control(), config.control_owner, config.control_mode)?;
    socket::refuse_descriptors(&listener);
    let reconciler = ReconcilerThread::start(reconciler).inspect_err(|_| file.remove())?;
    Ok((reconciler, reclaim, Arc::new(listener), file))
}

/// Ends the ports, or leaves them with the keeper if that is asked for and there is one.
/// Returns whether it has left them.
fn stop(registry: &SharedRegistry, exit: Exit) -> bool {
    let mut registry = registry.lock();
    if exit == Exit::HandOver {
        // Programs that have just attached get their replies, which the next daemon would not send.
        registry.store.flush();
        registry.run_timers(Instant::now());
    }
    let is_handed_over = exit == Exit::HandOver && registry.store.leave();
    if is_handed_over {
        registry.hand_over();
    } else {
        registry.store.stop();
        Closing::finish_all(registry.shut_down());
    }
    // A reconciler that a file system has held up must not go on if it wakes before the process ends.
    std::mem::forget(registry);
    is_handed_over
}

fn run_in_directory(config: &Config, interfaces: &LinkEvents) -> Result<()> {
    let signals = Signals::catch(config.reader.is_some())?;
    let _lock = DirectoryLock::take(&config.dir, config.state.as_deref())?;
    let (registry, has_taken_over) = Registry::open(config)?;
    let (store, registry) = (registry.store.clone(), Arc::new(registry.into()));
    let (reconciler, reclaim, listener, file) = start(config, &registry).inspect_err(|_| {
        // A mistake in the new configuration must not cost the ports of the last.
        stop(&registry, if has_taken_over { Exit::HandOver } else { Exit::Stop });
    })?;
    // Until now, the last daemon's ports needed their keeper in case this start failed.
    if config.keep.is_zero() {
        store.stop();
    }
    config.fabric.trust.why_no_body().inspect(|why| warn!("guests are served, since {why}"));
    info!("the switch is ready in {:?}", config.dir.0);
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let exit = control::serve(&registry, &reconciler, &listener, (&signals, interfaces));
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    file.remove();
    reconciler.stop();
    reclaim.stop();
    match stop(&registry, *exit.as_ref().unwrap_or(&Exit::HandOver)) {
        true => info!("leaving the ports with the keeper for {} s", config.keep.as_secs()),
        false => info!("stopped"),
    }
    exit.map(drop)
}

/// Runs a switch until a signal ends it. SIGUSR2 leaves the ports for the next daemon. Call it while
/// the process has one thread, and end the process when it returns.
pub fn run(mut config: Config) -> Result<()> {
    config.dir.0 = std::path::absolute(&config.dir.0)?;
    config.check()?;
    // A port takes up to seven descriptors, and more for each queue.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    // The socket goes on hearing other namespaces after we have given up CAP_NET_BROADCAST.
    let interfaces = LinkEvents::in_all_namespaces().context("cannot watch network interfaces")?;
    capabilities::keep_only(needed_capabilities(&config)).context("cannot give up privileges")?;
    log::start()?;
    let result = run_in_directory(&config, &interfaces);
    log::flush();
    result
}
