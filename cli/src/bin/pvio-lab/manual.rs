// SPDX-License-Identifier: MIT
//! Manual pages and shell completions, made from the command line's own definition.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Args {
    /// Such as /usr/local/share
    share: PathBuf,
}

pub fn run(args: Args, whole: clap::Command) -> Result<()> {
    // The completions would offer hidden commands too.
    let shown = whole.get_subcommands().filter(|it| !it.is_hide_set()).cloned();
    let command = clap::Command::new("pvio")
        .version(env!("CARGO_PKG_VERSION"))
        .about(whole.get_about().cloned().unwrap_or_default())
        .subcommand_required(true)
        .subcommands(shown);
    write(command, &args.share).with_context(|| format!("cannot write in {}", args.share.display()))
}

fn write(mut command: clap::Command, share: &Path) -> Result<()> {
    let dir = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    clap_mangen::generate_to(command.clone(), dir("man/man1")?)?;
    for (shell, place, name) in [
        (Shell::Bash, "bash-completion/completions", "pvio"),
        (Shell::Fish, "fish/vendor_completions.d", "pvio.fish"),
        (Shell::Zsh, "zsh/vendor-completions", "_pvio"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "pvio", &mut script);
        fs::write(dir(place)?.join(name), script)?;
    }
    Ok(())
}
