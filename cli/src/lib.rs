// SPDX-License-Identifier: MIT
//! The commands of `pvio`, and the parts of its command line that `pvio-lab` shares.

pub mod args;
mod demo;
mod doctor;
mod dump;
mod generate;
mod macs;
pub mod output;
mod ports;
pub mod programs;
mod ptcache;
mod scan;
mod signing;
mod status;
mod switch;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use pvio_control::Dir;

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
    /// Show which port owns which address, or flush the addresses
    Macs(macs::Args),
    /// Add, change, show or delete the ports of a running switch
    #[command(subcommand)]
    Port(ports::Change),
    /// Send, receive, time or replay frames
    Gen(generate::Args),
    /// Capture frames for tcpdump or Wireshark
    Dump(dump::Args),
    /// Measure pvio beside DPDK, Open vSwitch and the Linux bridge
    Bench,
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
    Build,
    /// Reproduce a paper in an emulator, or make a guest to try
    Lab,
    /// Hold a switch's ports while it restarts; the switch runs this itself
    #[command(hide = true)]
    Keeper {
        /// Be the keeper of the switch in that directory, in place of the one that it starts
        #[arg(long, value_name = "D")]
        dir: Option<PathBuf>,
    },
    /// Write the manual pages and shell completions; make install runs this
    #[command(hide = true)]
    Manual,
}

/// The command line of `pvio`. The commands that `pvio-lab` runs have a summary here, but no options.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    if std::env::args_os().len() == 1 && std::env::var_os("CNI_COMMAND").is_some() {
        return pvio_cni::main();
    }
    // Only pvio-lab knows its commands' options, so it gets them before they are parsed.
    if programs::is_for_lab(std::env::args_os()) {
        return output::conclude(programs::exec_lab());
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| args::exit_on(error));
    let result = match cli.command {
        Command::Demo(args) => demo::run(args),
        Command::Switch(args) => switch::run(*args),
        Command::Status(args) => status::run(args),
        Command::Metrics(place) => status::metrics(place),
        Command::Reload(args) => ports::reload(args),
        Command::Macs(args) => macs::run(args),
        Command::Port(change) => ports::change(change),
        Command::Gen(args) => generate::run(args),
        Command::Dump(args) => dump::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Keygen(args) => signing::keygen(args),
        Command::Sign(args) => signing::sign(args),
        Command::Verify(args) => signing::verify(args),
        Command::Ptcache(args) => ptcache::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Bench | Command::Build | Command::Lab | Command::Manual => programs::exec_lab(),
        Command::Keeper { dir } => pvio_switch::run_keeper(dir.map(Dir)).map_err(Into::into),
    };
    output::conclude(result)
}
