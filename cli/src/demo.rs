// SPDX-License-Identifier: MIT
//! `pvio demo`: a real daemon in a temporary directory, a sender and a receiver.

use std::io::{self, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use pvio::Mode;
use pvio_control::{Mac, Status};
use pvio_rig::{Daemon, Process, allowed_cpus, await_some};
use pvio_traffic::{Received, Sent};
use serde::Serialize;

use crate::args;
use crate::output::Format;

const LINE_EVERY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Who runs the switch's body: direct (each program) or served (the daemon)
    #[arg(long, default_value = "direct")]
    mode: Mode,
    /// Bytes in a frame, without FCS
    #[arg(long, value_name = "BYTES", default_value = "60", value_parser = pvio_traffic::parse_size)]
    size: usize,
    /// How long to send
    #[arg(long, value_name = "S", default_value = "3", value_parser = args::seconds)]
    seconds: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Summary {
    mode: Mode,
    size: usize,
    sent: u64,
    /// By the switch's own count.
    dropped: u64,
    #[serde(flatten)]
    received: Received,
}

fn summary_text(summary: &Summary) -> String {
    let Summary { mode, size, sent, dropped, received: Received { tally, mpps, .. } } = summary;
    let isolation = match mode {
        Mode::Direct => {
            "direct mode: each program runs the switch itself, so they must trust each other"
        }
        _ => "served mode: the daemon runs the switch, and each program sees only its own port",
    };
    format!(
        "\n{mpps:.1} Mpps, {:.1} Gbit/s, in {isolation}\n  sent       {sent}\n  checked    {}\n  dropped    {dropped} \
         (when the receiver fell behind)\n  corrupt    {}\n  reordered  {}\n\nNext: `pvio demo --mode served`, or your own `pvio switch`.",
        mpps * *size as f64 * 8e-3,
        tally.checked,
        tally.corrupt,
        tally.reordered
    )
}

fn receiver(status: &Status) -> pvio_control::PortCounters {
    status
        .ports
        .iter()
        .find(|port| port.name == "b")
        .map(|port| port.counters.clone())
        .unwrap_or_default()
}

pub fn run(args: Args) -> Result<()> {
    let stop = args::stop_flag()?;
    let say =
        |line: String| if args.format.json { Ok(()) } else { writeln!(io::stdout(), "{line}") };
    let daemon = Daemon::start(
        &std::env::current_exe()?,
        &["--allow-direct", "--keep=0", "--port=app:a", "--port=app:b"],
        None,
    )?;
    let cpus = allowed_cpus()?;
    let start = |role, name, cpu: usize, more: &[String]| {
        let mut command = daemon.command(&[
            "gen",
            role,
            "--json",
            "--name",
            name,
            "--mode",
            &args.mode.to_string(),
        ]);
        // A served switch has a third busy thread, which the scheduler places best.
        let pinned = cpus.get(cpu).filter(|_| args.mode == Mode::Direct && cpus.len() > 1);
        Process::start(command.args(pinned.map(|cpu| format!("--cpu={cpu}"))).args(more))
    };
    say(format!(
        "A switch is running. Port a sends {}-byte frames to port b, which checks every byte.\n",
        args.size
    ))?;
    let mut rx = start("rx", "b", 1, &[])?;
    daemon.await_address("b")?;
    let mut tx = start(
        "tx",
        "a",
        0,
        &[format!("--size={}", args.size), format!("--dst={}", Mac::of_name("b"))],
    )?;
    daemon.await_address("a")?;

    let began = Instant::now();
    let mut last = (began, receiver(&daemon.status()?).rx_frames);
    while began.elapsed() < args.seconds && !stop.load(Relaxed) {
        sleep(LINE_EVERY.min(args.seconds.saturating_sub(began.elapsed())));
        let now = (Instant::now(), receiver(&daemon.status()?).rx_frames);
        let mpps = now.1.saturating_sub(last.1) as f64 / (now.0 - last.0).as_secs_f64() / 1e6;
        say(format!("  {:4.1} s  {mpps:7.2} Mpps", began.elapsed().as_secs_f64()))?;
        last = now;
    }
    tx.signal(Signal::SIGTERM)?;
    let sent = tx.report::<Sent>()?.frames;
    let counters = await_some("the last frames", || {
        Ok(Some(receiver(&daemon.status()?)).filter(|port| port.rx_queued == 0))
    })?;
    rx.signal(Signal::SIGTERM)?;
    let summary = Summary {
        mode: args.mode,
        size: args.size,
        sent,
        dropped: counters.drops["rx_full"],
        received: rx.report()?,
    };
    args.format.report(&summary, summary_text)?;
    let tally = summary.received.tally;
    ensure!(
        tally.checked + summary.dropped == sent && tally.reordered == 0,
        "the frames do not add up; please report this"
    );
    Ok(())
}
