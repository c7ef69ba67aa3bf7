// SPDX-License-Identifier: MIT
//! `pvio status` and `pvio metrics`.

mod notes;
mod rates;
mod screen;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use pvio_control::{PciAddress, PortStatus, Request, Status};

use self::rates::Rates;
use self::screen::Screen;
use crate::args::{self, Place};
use crate::output::{Format, remark};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";
const NO_PORTS: &str = "The switch has no ports. Add one with `pvio port add app:NAME`.";
/// So many names of the greatest length fit in one request.
const NAMES_PER_REQUEST: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// Show only these ports [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Report again and again, with rates. If the ports do not fit the screen, show the busiest
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1")]
    watch: Option<String>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

/// A table, and under it a line for each thing that explains missing frames.
pub fn ports_text(ports: &[PortStatus]) -> String {
    if ports.is_empty() {
        return NO_PORTS.to_owned();
    }
    let ports = Vec::from_iter(ports);
    let lines = notes::of_ports(&ports).into_iter().chain(notes::of_drops(&ports));
    table::text(&ports, None, None) + &String::from_iter(lines.map(|line| format!("\n{line}")))
}

fn text(status: &Status) -> String {
    let lines = notes::of_switch(status).into_iter().map(|line| format!("\n{line}"));
    ports_text(&status.ports) + &String::from_iter(lines)
}

/// The status of the named ports that exist, or of all if none is named.
fn fetch(place: &Place, names: &[String]) -> Result<Status> {
    let mut client = place.connect()?;
    let mut requests =
        names.chunks(NAMES_PER_REQUEST).map(|names| Request::StatusOf { names: names.to_vec() });
    let mut status: Status = client.call(&requests.next().unwrap_or(Request::Status))?;
    for request in requests {
        status.ports.extend(client.call::<Status>(&request)?.ports);
    }
    Ok(status)
}

/// Says which of the names no port has, if any.
fn missing(names: &[String], status: &Status) -> Option<String> {
    let found = BTreeSet::from_iter(status.ports.iter().map(|port| &port.name));
    let name = names.iter().find(|name| !found.contains(name))?;
    Some(format!("there is no port {name:?}; `pvio status` lists the ports"))
}

/// It waits through a restart of the switch, and for a named port that has gone to come back.
fn watch(args: &Args, every: Duration, mut last: (Instant, Status)) -> Result<()> {
    let show = |status: &Status, rates: &Rates<'_>| {
        let missing = missing(&args.names, status);
        if args.format.json {
            missing.inspect(|why| remark(why));
            return args.format.report(status, |_| String::new());
        }
        let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
        let page = Screen::of_output().page(status, rates, missing);
        Ok(io::stdout().write_all(format!("{start}{page}\n").as_bytes())?)
    };
    show(&last.1, &Rates::new())?;
    loop {
        std::thread::sleep(every);
        match fetch(&args.place, &args.names) {
            Ok(status) => {
                let (then, before) = std::mem::replace(&mut last, (Instant::now(), status));
                show(&last.1, &rates::between(&before, &last.1, last.0 - then))?;
            }
            Err(error) => remark(error),
        }
    }
}

/// How often to report. In `--watch web`, the word that stands where the time may is a port's name.
fn interval(args: &mut Args) -> Option<Duration> {
    let word = args.watch.take()?;
    if word.starts_with(char::is_alphabetic) || PciAddress::parse(&word).is_some() {
        args.names.insert(0, word);
        return Some(Duration::from_secs(1));
    }
    let refuse = |why| args::wrong_usage(format_args!("invalid value {word:?} for --watch: {why}"));
    Some(args::seconds(&word).unwrap_or_else(refuse))
}

pub fn run(mut args: Args) -> Result<()> {
    let every = interval(&mut args);
    let mut seen = BTreeSet::new();
    let names = args.names.iter().map(|name| PciAddress::as_name(name));
    args.names = names.filter(|name| seen.insert(name.clone())).collect();
    let status = fetch(&args.place, &args.names)?;
    if let Some(why) = missing(&args.names, &status) {
        bail!(why);
    }
    match every {
        Some(every) => watch(&args, every, (Instant::now(), status)),
        None => args.format.report(&status, text),
    }
}

pub fn metrics(place: Place) -> Result<()> {
    Ok(write!(io::stdout(), "{}", pvio_switch::metrics(&place.call(&Request::Status)?)?)?)
}
