// SPDX-License-Identifier: MIT
//! The `pvio-lab` program, which `pvio` executes for `lab`, `bench`, `build` and `manual`.

mod bench;
mod build;
mod lab;
mod manual;
mod workplace;

use std::process::ExitCode;

use clap::{FromArgMatches, Subcommand};
use pvio_cli::{args, output};

#[derive(Subcommand)]
enum Command {
    Bench(bench::Args),
    Build(build::Args),
    Lab(lab::Args),
    Manual(manual::Args),
}

/// This program's commands, each with the summary and the place that it has in `pvio --help`.
fn own_command_line() -> clap::Command {
    let pvio = pvio_cli::command();
    let own = clap::Command::new("pvio")
        .bin_name("pvio")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true);
    Command::augment_subcommands(own)
        .about("The commands that pvio has pvio-lab run")
        .mut_subcommands(|command| {
            let listed = pvio.find_subcommand(command.get_name()).expect("pvio lists each command");
            command
                .about(listed.get_about().cloned().unwrap_or_default())
                .display_order(listed.get_display_order())
                .hide(listed.is_hide_set())
        })
}

/// All of `pvio`'s commands, with the options of those that this program runs.
fn whole_command_line() -> clap::Command {
    let own = own_command_line();
    pvio_cli::command()
        .mut_subcommands(|listed| own.find_subcommand(listed.get_name()).cloned().unwrap_or(listed))
}

fn main() -> ExitCode {
    let parsed = own_command_line().try_get_matches().and_then(|it| Command::from_arg_matches(&it));
    output::conclude(match parsed.unwrap_or_else(|error| args::exit_on(error)) {
        Command::Bench(args) => bench::run(args),
        Command::Build(args) => build::run(args),
        Command::Lab(args) => lab::run(args),
        Command::Manual(args) => manual::run(args, whole_command_line()),
    })
}
