// SPDX-License-Identifier: MIT
//! The `pvio` command.

mod args;
mod attaching;
mod bench;
mod demo;
mod dump;
mod generate;
mod lab;
mod output;
mod ports;
mod ptcache;
mod switch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Fast, safe I/O for virtual machines and containers.
#[derive(Parser)]
#[command(name = "pvio", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a switch with two ports, and show frames crossing it
    Demo(demo::Args),
    /// Run a switch, in the foreground
    Switch(switch::Args),
    /// Show each port's link, counters and drops
    Status(ports::Query),
    /// Show which port owns which address
    Macs(ports::Query),
    /// Add or delete a port of a running switch
    #[command(subcommand)]
    Port(ports::Change),
    /// Send, receive, time or replay frames
    Gen(generate::Args),
    /// Capture frames for tcpdump or Wireshark
    Dump(dump::Args),
    /// Measure pvio beside DPDK, Open vSwitch and the Linux bridge
    Bench(bench::Args),
    /// Control and measure the page-table cache of this Xen PV guest
    Ptcache(ptcache::Args),
    /// Reproduce a paper in an emulator, or make a guest to try
    Lab(lab::Args),
    /// Hold a switch's ports while it restarts; the switch runs this itself
    #[command(hide = true)]
    Keeper,
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| args::exit_on(error));
    let result = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Switch(args) => switch::run(args),
        Command::Status(args) => ports::status(args),
        Command::Macs(args) => ports::macs(args),
        Command::Port(change) => ports::change(change),
        Command::Gen(args) => generate::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Ptcache(args) => ptcache::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Keeper => pvio_switch::keeper::run().map_err(Into::into),
    };
    match result {
        Err(error) if !output::is_broken_pipe(&error) => {
            output::remark(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
