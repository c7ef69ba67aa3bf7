// SPDX-License-Identifier: MIT
//! `pvio status` and `pvio metrics`.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use pvio_control::{PortStatus, Request, Status};
use pvio_core::Reason;

use crate::args::{self, Place};
use crate::output::{Format, columns, remark};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// Report again and again, with rates
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = args::seconds)]
    watch: Option<Duration>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

/// Frames sent, received and dropped.
fn counts(port: &PortStatus) -> [u64; 3] {
    [port.counters.tx_frames, port.counters.rx_frames, port.counters.drops.values().sum()]
}

/// The same for one second, by the port's name.
type Rates<'a> = BTreeMap<&'a str, [f64; 3]>;

fn rates<'a>(before: &Status, now: &'a Status, time: Duration) -> Rates<'a> {
    let before: BTreeMap<_, _> = before.ports.iter().map(|it| (&it.name, counts(it))).collect();
    let of_port = |port: &'a PortStatus| {
        let (old, new) = (before.get(&port.name)?, counts(port));
        let rate = |i: usize| new[i].saturating_sub(old[i]) as f64 / time.as_secs_f64();
        Some((port.name.as_str(), [0, 1, 2].map(rate)))
    };
    now.ports.iter().filter_map(of_port).collect()
}

fn table(ports: &[PortStatus], rates: Option<&Rates<'_>>) -> String {
    let has_rules = ports.iter().any(|port| !port.rules.is_empty());
    let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
    let mut titles =
        vec!["PORT", "KIND", "LINK", "MODE", "PEER", "SENT", "RECEIVED", "QUEUED", "DROPS"];
    titles.extend(rates.iter().flat_map(|_| ["SENT/S", "RECEIVED/S", "DROPS/S"]));
    titles.extend(has_rules.then_some("RULES"));
    let mut rows = vec![titles.into_iter().map(str::to_owned).collect()];
    for port in ports {
        let [sent, received, drops] = counts(port);
        let mut row = vec![port.name.clone(), port.kind.clone(), port.link.to_string()];
        row.extend([port.mode.map(|mode| mode.to_string()), port.peer.clone()].map(or_dash));
        row.extend([sent, received, port.counters.rx_queued, drops].map(|it| it.to_string()));
        if let Some(rates) = rates.map(|all| all.get(port.name.as_str())) {
            row.extend((0..3).map(|i| or_dash(rates.map(|it| format!("{:.0}", it[i])))));
        }
        row.extend(has_rules.then(|| port.rules.clone()));
        rows.push(row);
    }
    columns(&rows)
}

/// A table, and under it a line for each thing that explains missing frames.
pub fn ports_text(ports: &[PortStatus], rates: Option<&Rates<'_>>) -> String {
    if ports.is_empty() {
        return "The switch has no ports. Add one with `pvio port add app:NAME`.".to_owned();
    }
    let mut text = table(ports, rates);
    for PortStatus { name, note, counters, .. } in ports {
        if let Some(note) = note {
            let _ = write!(text, "\n{name}: {note}");
        }
        for (reason, frames) in counters.drops.iter().filter(|(_, frames)| **frames > 0) {
            let known = Reason::ALL.into_iter().find(|known| known.name() == reason);
            let meaning = known.map_or("dropped", Reason::meaning);
            let _ = write!(text, "\n{name}: {frames} {reason}: {meaning}");
        }
        if counters.address_conflicts > 0 {
            let _ = write!(
                text,
                "\n{name}: it has sent from addresses that another port's allow= reserves, and was not given them"
            );
        }
        if counters.not_learned > 0 {
            let _ = write!(
                text,
                "\n{name}: its cap or the address table had no room for some of its sources, so frames to them are flooded"
            );
        }
    }
    text
}

fn text(status: &Status, rates: Option<&Rates<'_>>) -> String {
    let mut text = ports_text(&status.ports, rates);
    if let Some(error) = &status.keeper_error {
        let _ =
            write!(text, "\nThere is no keeper, so the ports would not outlive a crash: {error}");
    }
    if status.keepers_lost > 0 {
        let _ = write!(text, "\nKeepers that died or stopped answering: {}", status.keepers_lost);
    }
    if status.log_lines_lost > 0 {
        let _ = write!(
            text,
            "\nLines of the log that were lost, because nobody read it: {}",
            status.log_lines_lost
        );
    }
    text
}

/// It waits through a restart of the switch.
fn watch(args: &Args, every: Duration, mut last: (Instant, Status)) -> Result<()> {
    let show = |status: &Status, rates: &Rates<'_>| {
        if !args.format.json {
            write!(
                io::stdout(),
                "{}",
                if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" }
            )?;
        }
        args.format.report(status, |it| text(it, Some(rates)))
    };
    show(&last.1, &Rates::new())?;
    loop {
        std::thread::sleep(every);
        match args.place.call(&Request::Status) {
            Ok(status) => {
                let (then, before) = std::mem::replace(&mut last, (Instant::now(), status));
                show(&last.1, &rates(&before, &last.1, last.0 - then))?;
            }
            Err(error) => remark(error),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let status = args.place.call(&Request::Status)?;
    match args.watch {
        Some(every) => watch(&args, every, (Instant::now(), status)),
        None => args.format.report(&status, |it| text(it, None)),
    }
}

pub fn metrics(place: Place) -> Result<()> {
    Ok(write!(io::stdout(), "{}", pvio_switch::metrics(&place.call(&Request::Status)?)?)?)
}
