// SPDX-License-Identifier: MIT
//! Running other programs: with progress on the terminal, and their output in a log.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::signal::Signal;

use crate::{files, interrupt};

/// Tells the user of progress, on standard error.
pub fn say(text: impl Display) {
    let _ = writeln!(io::stderr(), "pvio: {text}");
}

/// Starts a program that ends when this thread does.
pub fn spawn(command: &mut Command) -> Result<Child> {
    spawn_ending_by(Signal::SIGTERM, command)
}

/// As [`spawn`], for a program that takes another signal to end it.
pub fn spawn_ending_by(signal: Signal, command: &mut Command) -> Result<Child> {
    interrupt::stop_if_interrupted();
    // SAFETY: one system call, which is safe after a fork.
    unsafe { command.pre_exec(move || Ok(nix::sys::prctl::set_pdeathsig(signal)?)) };
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The standard output of a short command.
pub fn output(command: &mut Command) -> Result<String> {
    command.env("LC_ALL", "C").stdout(Stdio::piped()).stderr(Stdio::piped());
    let done = spawn(command)?.wait_with_output()?;
    let said = String::from_utf8_lossy(&done.stderr);
    ensure!(done.status.success(), "{} failed: {}", command.get_program().display(), said.trim());
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

/// Whether a program's output says that the disk is full.
pub fn reports_full_disk(said: &str) -> bool {
    ["No space left", "Disk quota exceeded", "enough free space"].iter().any(|it| said.contains(it))
}

/// One piece of work, of one or more commands.
pub struct Step {
    doing: String,
    log: File,
    log_path: PathBuf,
    progress: ProgressBar,
}

impl Step {
    /// Says what it is `doing`, and empties the log.
    pub fn start(doing: &str, log_path: PathBuf) -> Result<Self> {
        say(doing);
        files::write(&log_path, b"")?;
        let log = File::options().append(true).open(&log_path)?;
        let style = ProgressStyle::with_template("{spinner} {elapsed:>4} {pos:>5} {wide_msg}")?;
        let progress = ProgressBar::new_spinner().with_style(style);
        progress.enable_steady_tick(Duration::from_millis(250));
        Ok(Self { doing: doing.to_owned(), log, log_path, progress })
    }

    /// Runs it to a successful end, and returns all that it printed.
    pub fn run(&self, command: &mut Command) -> Result<String> {
        writeln!(&self.log, "$ {command:?}")?;
        let (reader, writer) = io::pipe()?;
        command.env("LC_ALL", "C").stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        let mut child = spawn(command)?;
        // The command holds the pipe's other end, which would keep us reading for ever.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let mut said = String::new();
        for line in BufReader::new(reader).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            let _ = writeln!(&self.log, "{line}");
            said.extend([&line, "\n"]);
            self.progress.inc(1);
            self.progress.set_message(line);
        }
        if child.wait()?.success() { Ok(said) } else { Err(self.failure(&said)) }
    }

    /// An error with the line of `said` that most likely gives the cause, and the log's path.
    pub fn failure(&self, said: &str) -> anyhow::Error {
        let is_cause = |line: &&str| {
            ["error:", "ERROR:", "WARNING:", "E: ", "FAILED"].iter().any(|it| line.contains(it))
        };
        let cause = said.lines().find(|it| reports_full_disk(it)).or(said.lines().find(is_cause));
        let cause = cause.or(said.lines().last()).unwrap_or("no output");
        anyhow!("{} failed: {}; see {}", self.doing, cause.trim(), self.log_path.display())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}

/// make, on all cores, unaware of any make that runs us.
pub fn make() -> Command {
    let mut make = Command::new("make");
    make.arg(format!("-j{}", cores()));
    for name in ["MAKEFLAGS", "MAKELEVEL", "MFLAGS", "CC", "CFLAGS", "LDFLAGS"] {
        make.env_remove(name);
    }
    make
}

/// How many cores this process may use.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
