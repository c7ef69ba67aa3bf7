// SPDX-License-Identifier: MIT
//! Faults of all that the daemon depends on or answers to: its keeper, its log, and its clients.

use std::os::unix::net::UnixStream;

use super::Dice;
use crate::greedy_clients::{attach_and_read_nothing, idle_connections};
use crate::restart::keeper;
use crate::rig::*;
use crate::unread_log::{LogPipe, overfill_log};

pub struct Surroundings {
    /// It is read only when the dice say so.
    pub log: LogPipe,
    /// Connections that stay open during the faults that follow.
    pub held: Vec<UnixStream>,
}

fn await_other_keeper(daemon: &Daemon, lost: u32) {
    until("a new keeper", || daemon.status().unwrap().keeper_pid.is_some_and(|pid| pid != lost));
}

/// Stops the keeper, and attaches meanwhile. Returns the keeper.
fn stop_keeper(daemon: &Daemon) -> u32 {
    let stopped = keeper(daemon);
    pause(stopped);
    until("an attach", || daemon.options().open("visitor").is_ok());
    until("the visitor to go", || !daemon.run("port list").contains("visitor"));
    stopped
}

impl Surroundings {
    pub const FAULTS: u64 = 8;

    /// Causes the fault with that number, and returns what it was.
    pub fn fail(&mut self, daemon: &Daemon, number: u64, dice: &mut Dice) -> &'static str {
        match number {
            0 => {
                let killed = keeper(daemon);
                kill(killed);
                await_other_keeper(daemon, killed);
                "keeper is killed"
            }
            1 => {
                await_other_keeper(daemon, stop_keeper(daemon));
                "keeper stops for good"
            }
            2 => {
                let stopped = nix::unistd::Pid::from_raw(stop_keeper(daemon) as i32);
                // On a slow machine it has been replaced by now.
                let _ = nix::sys::signal::kill(stopped, Signal::SIGCONT);
                // A change is answered only once some keeper has it.
                daemon.run("port up stranger");
                "keeper stops and goes on"
            }
            3 => {
                let kind = ["app", "vm"][dice.below(2) as usize];
                daemon.run(&format!("port add {kind}:deaf,vlan=5"));
                self.held.extend((0..20).map(|_| attach_and_read_nothing(daemon, kind, "deaf")));
                daemon.run("port del deaf");
                "replies are not read"
            }
            4 => {
                self.held = idle_connections(daemon, 1100);
                "control connections are idle"
            }
            5 => {
                self.held.clear();
                "connections close"
            }
            6 => {
                overfill_log(daemon);
                "log overflows"
            }
            _ => {
                self.log.read();
                "log is read"
            }
        }
    }
}
