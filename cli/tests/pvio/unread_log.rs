// SPDX-License-Identifier: MIT
//! A log that nobody reads.

use std::io::{PipeReader, PipeWriter, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use pvio_control::{Client, Request};

use crate::healing::assert_switches;
use crate::rig::*;

/// A pipe for the logs of daemons.
pub struct LogPipe(PipeReader, PipeWriter);

impl LogPipe {
    pub fn new() -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        Self(reader, writer)
    }

    /// Makes the pipe that command's standard error.
    pub fn attach(&self, mut command: Command) -> Command {
        let writer = self.1.try_clone().unwrap();
        // SAFETY: one system call, which is safe after a fork.
        unsafe { command.pre_exec(move || Ok(nix::unistd::dup2_stderr(&writer)?)) };
        command
    }

    /// What is in the pipe now.
    pub fn read(&self) -> String {
        let mut bytes = Vec::new();
        let _ = (&self.0).read_to_end(&mut bytes);
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// Has a switch with no configuration file log refused reloads, until it loses lines.
pub fn overfill_log(daemon: &Daemon) {
    let lost = || daemon.status().unwrap().log_lines_lost;
    let before = lost();
    let mut client = Client::connect(&daemon.dir().join("switch.ctl")).unwrap();
    until("the log to overflow", || {
        for _ in 0..200 {
            assert_says(&client.call::<()>(&Request::Reload).unwrap_err().to_string(), "--config");
        }
        lost() > before
    });
}

#[test]
fn while_nobody_reads_the_log_its_lines_are_counted_and_requests_and_sigterm_work() {
    let log = LogPipe::new();
    let command = log.attach(Command::new(PVIO));
    let mut daemon = Daemon::start_with(Path::new(PVIO), command, &[]).unwrap();
    overfill_log(&daemon);
    let lost = daemon.status().unwrap().log_lines_lost;
    assert_says(&daemon.run("status"), &format!("because nobody read it: {lost}"));
    assert_says(&daemon.run("metrics"), &format!("pvio_log_lines_lost_total {lost}\n"));
    daemon.run("port add app:a");
    assert_switches(&daemon, ["a", "b"]);

    let mut text = String::new();
    until("the log to tell of its gap", || {
        text += &log.read();
        text.contains("lines of the log were lost")
    });
    overfill_log(&daemon);
    daemon.process.signal(Signal::SIGTERM).unwrap();
    daemon.process.finish().unwrap();
}
