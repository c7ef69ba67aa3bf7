// SPDX-License-Identifier: MIT
//! `pvio switch`.

use std::time::Duration;

use anyhow::Result;
use pvio_control::{Dir, FileMode, Owner, PortSpec};

use crate::args::{Cpus, Place, seconds_or_zero};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    place: Place,
    /// A port to start with; may be repeated
    #[arg(long = "port", value_name = "KIND:NAME[,key=value]", long_help = crate::ports::SPEC_HELP)]
    ports: Vec<PortSpec>,
    /// Run a leader on each of these CPUs [default: one leader, on any]
    #[arg(long, value_name = "LIST")]
    cpu: Option<Cpus>,
    /// Let programs that trust each other run the switch's body themselves
    #[arg(long)]
    allow_direct: bool,
    /// Forget an address after this long without a frame from it
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    ageing: u64,
    /// Stop polling a port after this long without a frame
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 100)]
    spin: u64,
    /// Keep the ports this long for a restart after a crash or SIGUSR2; 0 for not at all
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds_or_zero)]
    keep: Duration,
    /// The control socket's owner. Whoever may use that socket has the switch's privileges
    #[arg(long, value_name = "USER[:GROUP]")]
    control_owner: Option<Owner>,
    /// The control socket's permissions
    #[arg(long, value_name = "OCTAL", default_value = "600")]
    control_mode: FileMode,
    #[command(flatten)]
    trust: crate::signing::Trust,
}

pub fn run(args: Args) -> Result<()> {
    // Not on a closed standard error either: a lost log line must not end the switch.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    pvio_switch::run(pvio_switch::Config {
        dir: Dir::to_serve(args.place.dir),
        ports: args.ports,
        cpus: args.cpu.unwrap_or_default().0,
        allow_direct: args.allow_direct,
        ageing: Duration::from_secs(args.ageing),
        spin: Duration::from_micros(args.spin),
        keep: args.keep,
        control_owner: args.control_owner.unwrap_or_default(),
        control_mode: args.control_mode,
        trust: args.trust.load()?,
    })
}
