// SPDX-License-Identifier: MIT
//! `pvio status`, `pvio macs` and `pvio port`.

use std::fmt::Write;

use anyhow::Result;
use pvio_control::{Macs, PortSpec, PortStatus, Request, Status};
use pvio_core::Reason;

use crate::args::Place;
use crate::attaching::Added;
use crate::output::{Format, table};

pub const SPEC_HELP: &str = "\
A port, as KIND:NAME[,key=value]...

app:NAME  for a program that uses libpvio
  path=FILE           its socket [default: D/NAME.sock]
  owner=USER[:GROUP]  the socket's owner
  mode=OCTAL          the socket's permissions [default: 600]
  direct=on           grant direct mode on this socket too
tap:NAME  a network interface
  mtu=BYTES  mac=ADDRESS  offload=off
vhost-user:NAME  for a guest's virtio-net device, or DPDK's virtio-user
  path=  owner=  mode=  offload=off
  listen=off          connect to the socket, which the other side makes
vm:NAME  for a guest with pvio's driver
  path=  owner=  mode=  mac=ADDRESS  offload=off
  gate=vmfunc|cr3|off how the guest may run the body itself, on a host that
                      has pvio's KVM modules [default: vmfunc]
xdp:INTERFACE  any NIC
nic:PCI-ADDRESS  an Intel e1000 that gated guests drive; needs pvio_nic.ko
  zero-copy=tx        it sends from the ports' own buffers [default]
  zero-copy=exposed   it receives into them too, so that ports can read and
                      change each other's frames
  zero-copy=off
any kind:
  peer=NAME           wire it to that port, with no learning";

#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
pub enum Change {
    /// Add a port
    Add {
        /// The port
        #[arg(value_name = "KIND:NAME[,key=value]", long_help = SPEC_HELP)]
        port: PortSpec,
        #[command(flatten)]
        query: Query,
    },
    /// Delete a port
    Del {
        /// The port's name
        name: String,
        #[command(flatten)]
        query: Query,
    },
}

/// A table, and under it a line for each thing that explains missing frames.
pub fn status_text(status: &Status) -> String {
    if status.ports.is_empty() {
        return "The switch has no ports. Add one with `pvio port add app:NAME`.".to_owned();
    }
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let rows = status.ports.iter().map(|port| {
        let counters = &port.counters;
        [
            port.name.clone(),
            port.kind.clone(),
            port.link.to_string(),
            or_dash(port.mode.map(|mode| mode.to_string())),
            or_dash(port.peer.clone()),
            counters.tx_frames.to_string(),
            counters.rx_frames.to_string(),
            counters.rx_queued.to_string(),
            counters.drops.values().sum::<u64>().to_string(),
        ]
    });
    let mut text = table(
        ["PORT", "KIND", "LINK", "MODE", "PEER", "SENT", "RECEIVED", "QUEUED", "DROPS"],
        rows,
    );
    for PortStatus { name, note, counters, .. } in &status.ports {
        if let Some(note) = note {
            let _ = write!(text, "\n{name}: {note}");
        }
        for (reason, frames) in counters.drops.iter().filter(|(_, frames)| **frames > 0) {
            let known = Reason::ALL.into_iter().find(|known| known.name() == reason);
            let _ = write!(
                text,
                "\n{name}: {frames} {reason}: {}",
                known.map_or("dropped", Reason::meaning)
            );
        }
        if counters.not_learned > 0 {
            let _ = write!(
                text,
                "\n{name}: the address table had no room for some of its sources, so frames to them are flooded"
            );
        }
    }
    text
}

pub fn status(query: Query) -> Result<()> {
    query.format.report(&query.place.call(&Request::Status)?, status_text)
}

pub fn macs(query: Query) -> Result<()> {
    query.format.report(&query.place.call(&Request::Macs)?, |Macs { macs }| {
        let rows = macs.iter().map(|entry| {
            [
                entry.mac.to_string(),
                entry.vlan.to_string(),
                entry.port.clone(),
                format!("{} s", entry.age_seconds),
            ]
        });
        table(["ADDRESS", "VLAN", "PORT", "AGE"], rows)
    })
}

pub fn change(change: Change) -> Result<()> {
    match change {
        Change::Add { port: spec, query } => {
            let port: PortStatus = query.place.call(&Request::Add { port: spec.clone() })?;
            query.format.report(&Added::new(&spec, port), Added::describe)
        }
        Change::Del { name, query } => {
            query.format.report(&query.place.call(&Request::Del { name })?, |port: &PortStatus| {
                format!("Deleted {}.", port.name)
            })
        }
    }
}
