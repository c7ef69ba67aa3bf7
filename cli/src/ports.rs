// SPDX-License-Identifier: MIT
//! `pvio macs`, `pvio port` and `pvio reload`.

use std::time::Duration;

use anyhow::Result;
use pvio_control::{Macs, PortSpec, PortStatus, Reloaded, Request};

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
  peer=NAME           wire it to that port, with no learning
  vlan=ID             its untagged frames are in that VLAN, and it gets no others
  trunk=10+20-29      it has these VLANs too, with their tags
  trunk=all           it has every VLAN; a port with neither option has none
  allow=ADDRESS+...   it may send only from these addresses, and no other port
                      can take them; the first is its interface's
  max-addresses=N     the switch learns no more than that many on it
  rate=PPS            it may send that many frames a second, such as 100k
  bitrate=BPS         and that many bits, such as 1G";
/// Deleting many TAP interfaces takes a while.
const RELOAD_PATIENCE: Duration = Duration::from_secs(120);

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

pub fn reload(query: Query) -> Result<()> {
    let mut client = query.place.connect()?;
    client.ask(&Request::Reload)?;
    query
        .format
        .report(&client.reply(RELOAD_PATIENCE)?.0, |it: &Reloaded| format!("Reloaded: {it}."))
}

pub fn macs(query: Query) -> Result<()> {
    query.format.report(&query.place.call(&Request::Macs)?, |Macs { macs }| {
        let rows = macs.iter().map(|entry| {
            [
                entry.mac.to_string(),
                if entry.apart { format!("({})", entry.vlan) } else { entry.vlan.to_string() },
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
