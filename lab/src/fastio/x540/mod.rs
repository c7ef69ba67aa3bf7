// SPDX-License-Identifier: MIT
//! The boots on our model of an X540: for drivers that we did not write, and for ours.

mod trace;

use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use pvio_builder::{Cache, files, needs};

use super::stock;
use crate::bochs::{Machine, Panic};
use crate::console::Console;
use crate::initramfs::Initramfs;

/// testpmd loads it only when told to, so `ldd` does not list it.
const MEMPOOL: &str = "/usr/lib/x86_64-linux-gnu/librte_mempool_ring.so";

/// Adds Debian's ixgbe driver, ethtool and testpmd.
pub fn add_drivers(cache: &Cache, root: &mut Initramfs) -> Result<()> {
    needs::check(&[needs::X540])?;
    stock::add_for_x540(cache, root)?;
    for (path, file) in [
        ("bin/ethtool", "/sbin/ethtool"),
        ("bin/dpdk-testpmd", "dpdk-testpmd"),
        ("lib/librte_mempool_ring.so", MEMPOOL),
    ] {
        let file = needs::find(file).with_context(|| format!("{file} is not installed"))?;
        root.copy_program(path, &file, &file)?;
    }
    Ok(())
}

/// Adds the lab's own checks to the guest's, at the end of the console.
fn add_checks(dir: &Path, lines: &[String]) -> Result<Console> {
    let path = dir.join("console");
    writeln!(OpenOptions::new().append(true).open(&path)?, "\n{}", lines.join("\n"))?;
    Console::read(&path)
}

/// Runs a scenario that ends by provoking the model, after a line `@fatal MESSAGE`.
pub fn run_until_fatal(machine: &Machine<'_>, dir: &Path) -> Result<Console> {
    let ended = machine.run(dir);
    let Ok(console) = Console::read(&dir.join("console")) else { return ended };
    let Some(expected) = console.reports("fatal").next() else { return ended };
    let verdict = match ended {
        Err(error) if error.downcast_ref().is_some_and(|Panic(it)| it.contains(expected)) => "ok",
        Err(error) => return Err(error),
        Ok(_) => "failed",
    };
    add_checks(dir, &[format!("@{verdict} the model ends the machine for {expected}")])
}

/// Runs a scenario that has the model record Linux's driver as `L`, and ours as `P`.
pub fn run_and_compare(machine: &Machine<'_>, dir: &Path) -> Result<Console> {
    let console = machine.run(dir)?;
    let read = |letter| files::read_text(&dir.join(format!("trace-{letter}")));
    let (Ok(linux), Ok(ours)) = (read('L'), read('P')) else { return Ok(console) };
    add_checks(dir, &trace::checks(&trace::differences(&linux, &ours), trace::EXPLAINED))
}
