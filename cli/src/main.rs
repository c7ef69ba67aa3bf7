// SPDX-License-Identifier: MIT
//! The `pvio` command.

mod args;
mod bench;
mod build;
mod demo;
mod doctor;
mod dump;
mod generate;
mod lab;
mod manual;
mod output;
mod ports;
mod ptcache;
mod scan;
mod signing;
mod status;
mod switch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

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
    /// Show what this host can do, and the next command to run
    Doctor(doctor::Args),
    /// Run a switch, in the foreground
    Switch(Box<switch::Args>),
    /// Show each port's link, counters and drops
    Status(status::Args),
    /// Print the same in Prometheus's format
    Metrics(args::Place),
    /// Have a running switch read its configuration file again
    Reload(ports::Reload),
    /// Show which port owns which address
    Macs(ports::Query),
    /// Add, change, show or delete the ports of a running switch
    #[command(subcommand)]
    Port(ports::Change),
    /// Send, receive, time or replay frames
    Gen(generate::Args),
    /// Capture frames for tcpdump or Wireshark
    Dump(dump::Args),
    /// Measure pvio beside DPDK, Open vSwitch and the Linux bridge
    Bench(bench::Args),
    /// Find the opcodes that a gate subtracts, at every offset of a program or kernel
    Scan(scan::Args),
    /// Make a pair of keys for signing bodies
    Keygen(signing::Keygen),
    /// Sign this release's body, for guests to run behind a gate
    Sign(signing::Sign),
    /// Check a signed body
    Verify(signing::Verify),
    /// Control and measure the page-table cache of this Xen PV guest
    Ptcache(ptcache::Args),
    /// Build patched Xen, Linux or KVM for a real host; it installs nothing
    Build(build::Args),
    /// Reproduce a paper in an emulator, or make a guest to try
    Lab(lab::Args),
    /// Hold a switch's ports while it restarts; the switch runs this itself
    #[command(hide = true)]
    Keeper,
    /// Write the manual pages and shell completions; make install runs this
    #[command(hide = true)]
    Manual(manual::Args),
}

fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| args::exit_on(error));
    let result = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Switch(args) => switch::run(*args),
        Command::Status(args) => status::run(args),
        Command::Metrics(place) => status::metrics(place),
        Command::Reload(args) => ports::reload(args),
        Command::Macs(args) => ports::macs(args),
        Command::Port(change) => ports::change(change),
        Command::Gen(args) => generate::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Bench(args) => bench::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Keygen(args) => signing::keygen(args),
        Command::Sign(args) => signing::sign(args),
        Command::Verify(args) => signing::verify(args),
        Command::Ptcache(args) => ptcache::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Build(args) => build::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
        Command::Lab(args) => lab::run(args),
        Command::Keeper => pvio_switch::run_keeper().map_err(Into::into),
    };
    match result {
        Err(error) if !output::is_broken_pipe(&error) => {
            output::remark(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
