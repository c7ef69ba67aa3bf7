// SPDX-License-Identifier: MIT
//! DEL and GC. Both work while no daemon runs.

use std::collections::BTreeSet;

use pvio_control::{self as control, Pod, PodFiles, PortSpec, PortStatus, Request};
use serde::Deserialize;

use crate::attachment::Attachment;
use crate::config::Config;
use crate::error::{Code, Result, all_of};
use crate::ipam::{Ipam, delegate};
use crate::sandbox::Sandbox;
use crate::switch::Switch;

fn remove(files: &PodFiles, port: &str) -> Result<()> {
    files.remove(port).map_err(|error| {
        let path = files.path(port);
        Code::Io.because(format!("cannot remove {path:?}: {error}; let the plugin write there"))
    })
}

/// Does what the daemon would. The next one closes what the keeper holds of a port with no file.
fn delete_unaided(config: &Config, port: &str, sandbox: Option<&Sandbox>) -> Result<()> {
    let files = PodFiles::ports(&config.dir);
    let spec = files.read::<PortSpec>(port).unwrap_or_default();
    remove(&files, port)?;
    spec.pod_with_socket().inspect(|pod| pod.remove_socket(&config.dir));
    if let Some(((ifname, pod), sandbox)) = spec.ifname.zip(spec.pod).zip(sandbox) {
        // If it stays, it passes no frames, and goes with the next daemon or with the keeper.
        let _ = sandbox.delete_interface(&ifname, &pod.mark);
    }
    Ok(())
}

/// Once it has succeeded, the port passes no more frames.
pub fn delete_port(
    config: &Config,
    attachment: &Attachment,
    sandbox: Option<&Sandbox>,
) -> Result<()> {
    let request = Request::Del { name: attachment.port.clone() };
    let ask = || Switch::connect(&config.dir)?.call_about::<PortStatus>(&request).map(drop);
    match ask() {
        Err(control::Error::NoSwitch(_)) => delete_unaided(config, &attachment.port, sandbox)?,
        done => return Ok(done?),
    }
    // A daemon that is starting may have read the file already. It looks once more after it has
    // made its socket, so either it sees that the file has gone or we reach it now.
    match ask() {
        Err(control::Error::NoSwitch(_)) => Ok(()),
        done => Ok(done?),
    }
}

/// `about` is as for [`delegate`].
pub fn release_addresses(
    config: &Config,
    attachment: &Attachment,
    about: Option<&Attachment>,
) -> Result<()> {
    delegate(config, "DEL", about)?;
    remove(&PodFiles::leases(&config.dir), &attachment.port)
}

pub fn delete(config: &Config, attachment: &Attachment) -> Result<()> {
    let sandbox = Sandbox::open().ok();
    // The addresses go last, or another pod could get them while this one still has them.
    delete_port(config, attachment, sandbox.as_ref())?;
    // What is left of a namespace that has gone may be a plain file.
    let _ = sandbox.map(|sandbox| sandbox.unmark(&attachment.mark_prefix()));
    // An ADD that could not find its IPAM plugin has leased nothing.
    if Ipam::of(config).is_err() && !PodFiles::leases(&config.dir).path(&attachment.port).exists() {
        return Ok(());
    }
    release_addresses(config, attachment, None)
}

#[derive(Deserialize, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    #[serde(rename = "containerID")]
    container: String,
    ifname: String,
}

/// `None` if the runtime gives no list, as `cnitool gc` does not.
fn valid_attachments(config: &Config) -> Result<Option<BTreeSet<Listed>>> {
    // The specification had the second at first. Go writes an empty list as null.
    let keys = ["cni.dev/valid-attachments", "cni.dev/attachments"];
    let key = keys.into_iter().find(|key| config.keys.contains_key(*key));
    key.map(|key| Ok(config.get(key)?.unwrap_or_default())).transpose()
}

pub fn collect_garbage(config: &Config) -> Result<()> {
    let listed = valid_attachments(config)?;
    let (ports, leases) = (PodFiles::ports(&config.dir), PodFiles::leases(&config.dir));
    let ours = |pod: Pod| {
        (pod.network == config.network)
            .then_some(Listed { container: pod.container, ifname: pod.ifname })
    };
    let with_port = ports.names().into_iter();
    let with_port: BTreeSet<_> =
        with_port.filter_map(|name| ours(ports.read::<PortSpec>(&name).ok()?.pod?)).collect();
    let with_lease = leases.names().into_iter().filter_map(|name| ours(leases.read(&name).ok()?));
    let valid = listed.as_ref().unwrap_or(&with_port);
    let all = with_port.iter().cloned().chain(with_lease);
    let stale: BTreeSet<_> = all.filter(|it| !valid.contains(it)).collect();
    let mut results = Vec::new();
    for Listed { container, ifname } in stale {
        let attachment = &Attachment::new(&config.network, &container, &ifname);
        match delete_port(config, attachment, None) {
            // Each of the others would wait as long for the daemon.
            Err(error) if error.code == Code::TryAgain as u32 => return Err(error),
            // Few IPAM plugins collect garbage themselves, so it gets the DEL that it has missed.
            deleted => results.push(
                deleted.and_then(|()| release_addresses(config, attachment, Some(attachment))),
            ),
        }
    }
    // Without a list, the IPAM plugin would free the addresses of pods that still have ports.
    all_of(results.into_iter().chain(listed.map(|_| delegate(config, "GC", None))))
}
