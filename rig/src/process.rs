// SPDX-License-Identifier: MIT
//! A child process, and what it has printed.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;

use crate::await_some;

/// A child process. It is killed when this is dropped, or when the thread that made it ends.
pub struct Process {
    /// The child.
    pub child: Child,
    name: String,
    out: File,
    err: File,
}

fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Process {
    /// Starts it with a pipe for input, and its output in files.
    pub fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
        // Opened anew, so that our reading does not move the child's place in them.
        let again = |file: &File| {
            File::options().append(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        };
        // Its own group, so that Ctrl-C reaches only us, and we end things in order.
        command.stdin(Stdio::piped()).stdout(again(&out)?).stderr(again(&err)?).process_group(0);
        // SAFETY: one system call, which is safe after a fork.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        Ok(Self { child, name, out, err })
    }

    /// Runs it to its end, which must be a success, and returns its output.
    pub fn run(command: &mut Command) -> Result<String> {
        Self::start(command)?.finish()
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.pid() as i32), signal)?;
        }
        Ok(())
    }

    /// What it has written to its standard output so far.
    pub fn output(&self) -> String {
        contents(&self.out)
    }

    /// What it has written to its standard error so far.
    pub fn errors(&self) -> String {
        contents(&self.err)
    }

    /// The end of what it has written, on one line.
    pub fn last_lines(&self) -> String {
        let said = self.output() + &self.errors();
        let lines: Vec<&str> = said.lines().collect();
        lines[lines.len().saturating_sub(3)..].join(" / ")
    }

    fn failure(&self, status: ExitStatus) -> anyhow::Error {
        anyhow!("{} ended ({status}): {}", self.name, self.last_lines())
    }

    /// Fails if it has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.failure(status)))
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        await_some(&format!("{} to end", self.name), || Ok(self.child.try_wait()?))
    }

    /// Waits for it to succeed, and returns its output.
    pub fn finish(&mut self) -> Result<String> {
        let status = self.wait()?;
        if status.success() { Ok(self.output()) } else { Err(self.failure(status)) }
    }

    /// Waits for it to succeed, and reads its output as JSON.
    pub fn report<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(serde_json::from_str(&self.finish()?)?)
    }

    /// The CPU time that its threads have used.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(Pid::from_raw(self.pid() as i32))?.now()?.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
