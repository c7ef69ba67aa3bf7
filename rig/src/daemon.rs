// SPDX-License-Identifier: MIT
//! A running switch.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use nix::sys::signal::Signal;
use pvio_control::{Client, Dir, Macs, Request, Status};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::{Namespace, Process, await_some};

/// A `pvio switch` in a directory of its own.
pub struct Daemon {
    /// The running daemon.
    pub process: Process,
    program: PathBuf,
    dir: TempDir,
}

impl Daemon {
    /// Starts one with those arguments, and waits until it is ready.
    pub fn start(program: &Path, args: &[&str], namespace: Option<&Namespace>) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("pvio-").tempdir()?;
        let process = Self::launch(program, dir.path(), args, namespace)?;
        Ok(Self { process, program: program.to_owned(), dir })
    }

    /// Starts another in the same directory, after the last has ended.
    pub fn start_again(&mut self, args: &[&str], namespace: Option<&Namespace>) -> Result<()> {
        self.process.wait()?;
        self.process = Self::launch(&self.program, self.dir.path(), args, namespace)?;
        Ok(())
    }

    fn launch(
        program: &Path,
        dir: &Path,
        args: &[&str],
        namespace: Option<&Namespace>,
    ) -> Result<Process> {
        let mut command =
            namespace.map_or_else(|| Command::new(program), |namespace| namespace.command(program));
        let mut process = Process::start(command.arg("switch").arg("--dir").arg(dir).args(args))?;
        await_some("the switch", || {
            process.check_alive()?;
            Ok(Client::connect(&Dir(dir.to_owned()).control()).ok())
        })?;
        Ok(process)
    }

    /// Its directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A `pvio` command for this switch.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).arg("--dir").arg(self.dir());
        command
    }

    /// Options that open a port on this switch.
    pub fn options(&self) -> pvio::Options {
        pvio::Options::new().dir(self.dir())
    }

    /// Asks the daemon something.
    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(Client::connect(&Dir(self.dir().to_owned()).control())?.call(request)?)
    }

    /// Its status.
    pub fn status(&self) -> Result<Status> {
        self.call(&Request::Status)
    }

    /// Waits until the switch has learned an address on that port.
    pub fn await_address(&self, port: &str) -> Result<()> {
        let learned = || {
            Ok(self
                .call::<Macs>(&Request::Macs)?
                .macs
                .iter()
                .any(|entry| entry.port == port)
                .then_some(()))
        };
        await_some(&format!("an address on port {port}"), learned)
    }
}

impl Drop for Daemon {
    /// A clean stop, so that no keeper stays behind.
    fn drop(&mut self) {
        let _ = (
            self.process.signal(Signal::SIGTERM),
            self.process.signal(Signal::SIGCONT),
            self.process.wait(),
        );
    }
}
