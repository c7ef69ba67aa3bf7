// SPDX-License-Identifier: MIT
//! A shell on the emulated host. Bochs's serial port is a terminal, which we join to ours.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::pty::openpty;
use nix::sys::termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr};
use pvio_builder::step::say;
use pvio_builder::{Cache, needs};

use super::Host;
use super::boots::{Boot, Rig};

/// Shows the console. Keys go to it only once the shell is there, as the kernel would drop them.
fn relay(mut line: File) -> io::Result<()> {
    let (mut seen, mut bytes, mut keys) = (Vec::<u8>::new(), [0; 4096], Some(line.try_clone()?));
    loop {
        let size = line.read(&mut bytes)?;
        io::stdout().write_all(&bytes[..size]).and_then(|()| io::stdout().flush())?;
        seen.extend(keys.iter().flat_map(|_| &bytes[..size]));
        if let Some(mut keys) = keys.take_if(|_| seen.windows(3).any(|it| it == b" # ")) {
            thread::spawn(move || {
                io::copy(&mut io::stdin(), &mut keys).and_then(|_| keys.write_all(b"\nexit\n"))
            });
        }
    }
}

/// Starts two gated guests, and gives this terminal a shell on their host.
pub fn shell(cache: &Cache, pvio: &Path, host: &Host, gates: &[&'static str]) -> Result<()> {
    needs::check(needs::BOCHS_LAB)?;
    let rig = Rig::build(cache, pvio, host, false)?;
    let plan = &Boot::Shell.plans(gates)[0];
    let (root, terminal) = (rig.root(Boot::Shell)?, openpty(None, None)?);
    let mut raw = tcgetattr(&terminal.slave)?;
    cfmakeraw(&mut raw);
    tcsetattr(&terminal.slave, SetArg::TCSANOW, &raw)?;
    let serial = format!("mode=term, dev={}", nix::unistd::ttyname(&terminal.slave)?.display());
    say("booting under Bochs, which takes a minute or two; Ctrl-C ends it");
    let mut bochs = rig.machine(plan, &root).start(&cache.path("runs/kvm-shell"), &serial)?;
    let line = File::from(terminal.master);
    thread::spawn(|| relay(line));
    bochs.0.wait()?;
    // So that its last lines are shown.
    thread::sleep(Duration::from_millis(100));
    Ok(())
}
