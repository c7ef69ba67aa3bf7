// SPDX-License-Identifier: MIT
//! Starting and stopping.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};
use tracing::{info, warn};

use crate::directory::Claim;
use crate::listener::SocketFile;
use crate::netlink::LinkEvents;
use crate::poller::{Bell, Poller, Watch};
use crate::server::{Server, Token};
use crate::switch::Switch;
use crate::{Config, added, check, exporter, hostile, listener, privilege};

/// The signals that stop a switch, and those that reload it.
fn signals(config: &Config) -> nix::Result<[&'static [i32]; 2]> {
    // SAFETY: no handler is installed.
    let before = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    Ok(match before {
        _ if config.reader.is_some() => [&[SIGINT, SIGTERM], &[SIGHUP]],
        // As under `nohup`.
        SigHandler::SigIgn => [&[SIGINT, SIGTERM], &[]],
        _ => [&[SIGINT, SIGTERM, SIGHUP], &[]],
    })
}

/// What it returns has a byte for each signal.
fn watch(poller: &Poller, signals: &[i32], token: Token) -> Result<(Arc<OwnedFd>, Option<Watch>)> {
    let (read, write) = UnixStream::pair()?;
    for &signal in signals {
        signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
    }
    let read = Arc::new(read.into());
    let watch = (!signals.is_empty()).then(|| poller.watch(&read, token.into())).transpose()?;
    Ok((read, watch))
}

/// The control socket comes last, so that whoever can reach it finds every port ready.
fn open_doors(switch: &mut Switch) -> Result<(Watch, Arc<OwnedFd>, SocketFile)> {
    let config = switch.config.clone();
    let bind = |address| {
        TcpListener::bind(address)
            .with_context(|| format!("cannot serve metrics on {address}; choose another address"))
    };
    let (metrics, saved) = (config.metrics.map(bind).transpose()?, added::read(&config)?);
    // So that their peers wait for them outside the learning switch.
    switch.dormant = saved.clone();
    switch.configure(&config.ports, config.has_all_file_ports)?;
    if config.reader.is_some() && !config.has_all_file_ports {
        warn!(
            "the configuration file is empty, so no port is deleted; version = 1 says \"no ports\""
        );
    }
    switch.restore_added(saved);
    switch.log_ports_outside_vlans();
    switch.follow_carriers();
    metrics.map(|it| exporter::start(it, config.dir.control())).transpose()?;
    let (fd, file) =
        listener::create(&config.dir.control(), config.control_owner, config.control_mode)?;
    hostile::refuse_descriptors(&fd);
    let fd = Arc::new(fd);
    Ok((switch.poller.watch(&fd, Token::Listener(None).into())?, fd, file))
}

/// Runs a switch until a signal ends it. SIGUSR2 leaves the ports for the next daemon.
pub fn run(mut config: Config) -> Result<()> {
    check(&config)?;
    // A port takes up to seven descriptors, and more for each queue.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    config.dir.0 = std::path::absolute(&config.dir.0)?;
    // The socket goes on hearing other namespaces after we have given up CAP_NET_BROADCAST.
    let link_events = LinkEvents::in_all_namespaces().context("cannot watch network interfaces")?;
    privilege::keep_for(&config).context("cannot give up privileges")?;

    let (poller, trouble, [stop, reload]) = (Poller::new()?, Bell::new()?, signals(&config)?);
    let (reload, _reload_watch) = watch(&poller, reload, Token::Reload)?;
    let _watches = (
        watch(&poller, stop, Token::Stop)?,
        watch(&poller, &[SIGUSR2], Token::Restart)?,
        poller.watch(&trouble.0, Token::Trouble.into())?,
    );
    let _claim = Claim::take(&config.dir, config.state.as_deref())?;
    let (mut switch, taken_over) =
        Switch::open(config.clone(), poller, trouble.clone(), link_events)?;
    switch.start_keeping();
    let (_watch, control, file) = match open_doors(&mut switch) {
        Ok(control) => control,
        Err(error) => {
            // A mistake in the new configuration must not cost the ports of the last.
            if !taken_over {
                switch.shut_down();
            }
            return Err(error);
        }
    };
    switch.stop_needless_keeper();
    info!("the switch is ready in {:?}", config.dir.0);
    let _ = sd_notify::notify(&[NotifyState::Ready]);

    let mut server = Server::new(switch, control);
    let keep = server.serve(&trouble, &reload);
    let _ = sd_notify::notify(&[NotifyState::Stopping]);
    file.remove();
    if keep {
        info!("leaving the ports with the keeper for {} s", config.keep.as_secs());
    } else {
        server.switch.shut_down();
        info!("stopped");
    }
    Ok(())
}
