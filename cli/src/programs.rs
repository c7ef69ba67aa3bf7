// SPDX-License-Identifier: MIT
//! How `pvio` and `pvio-lab` find each other. They are installed in one directory. `PATH` is not
//! searched, since it could lead to a program of another release.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The commands that `pvio-lab` runs. `manual` is one, because the pages describe both programs.
const LAB_COMMANDS: [&str; 4] = ["bench", "build", "lab", "manual"];

/// The path of the program `name` in this program's directory. It fails if there is none.
pub fn beside_this(name: &str) -> Result<PathBuf> {
    let this = env::current_exe().context("cannot find this program's own file; mount /proc")?;
    let path = this.with_file_name(name);
    ensure!(
        path.exists(),
        "{} is missing; keep pvio and pvio-lab in one directory, as `make install` and \
         `cargo install` do",
        path.display()
    );
    Ok(path)
}

/// Whether a command line runs one of `pvio-lab`'s commands, or asks for its help.
pub(crate) fn is_for_lab(args: impl Iterator<Item = OsString>) -> bool {
    let command = args.skip(1).find(|word| word != "help");
    command.is_some_and(|command| LAB_COMMANDS.iter().any(|name| command == *name))
}

/// Replaces this process with `pvio-lab`, given the same arguments. It returns only an error.
pub(crate) fn exec_lab() -> Result<()> {
    let lab = beside_this("pvio-lab")?;
    let error = Command::new(&lab).args(env::args_os().skip(1)).exec();
    Err(error).with_context(|| format!("cannot run {}; install pvio again", lab.display()))
}
