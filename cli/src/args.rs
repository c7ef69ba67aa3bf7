// SPDX-License-Identifier: MIT
//! Arguments that several commands take.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Result;
use clap::error::ErrorKind;
use pvio_control::{Client, Dir, Request};
pub use pvio_control::{amount, count};
use serde::de::DeserializeOwned;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::output::remark;
use crate::switch::with_held_ports;

/// The most that any option in seconds may be: over ten years.
const SECONDS_MAX: f64 = 4e8;

/// Which switch a command is for.
#[derive(clap::Args)]
pub struct Place {
    /// The switch's directory [default: $PVIO_DIR, $XDG_RUNTIME_DIR/pvio or /run/pvio]
    #[arg(long, value_name = "D")]
    pub dir: Option<PathBuf>,
}

impl Place {
    /// Connects to that switch's control socket.
    pub fn connect(&self) -> Result<Client> {
        let dir = Dir::to_use(self.dir.clone());
        Client::connect(&dir.control()).map_err(|error| match error {
            pvio_control::Error::NoSwitch(_) => with_held_ports(error.into(), &dir),
            error => error.into(),
        })
    }

    /// Sends that switch one request, and returns its answer.
    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(self.connect()?.call(request)?)
    }

    /// Options that open a port on that switch.
    pub fn options(&self) -> pvio::Options {
        pvio::Options::new().dir(Dir::to_use(self.dir.clone()).0)
    }
}

/// Ends with status 2 and one line.
pub fn wrong_usage(why: impl std::fmt::Display) -> ! {
    remark(why);
    std::process::exit(2)
}

/// A value that we refused has its cause and fix in one line, and needs no more of clap's.
pub fn exit_on(error: clap::Error) -> ! {
    if error.kind() == ErrorKind::InvalidUtf8 {
        wrong_usage("an argument is not UTF-8 text; choose a name or a path that is");
    }
    if error.kind() != ErrorKind::ValueValidation {
        error.exit();
    }
    wrong_usage(one_line(&error))
}

/// The first paragraph of clap's error, on one line.
pub fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let first = text.split("\n\n").next().unwrap_or_default();
    first.trim().trim_start_matches("error: ").replace(char::is_control, " ")
}

/// Parses a time in seconds, which may be zero.
pub fn seconds_or_zero(text: &str) -> Result<Duration, String> {
    match text.trim().trim_end_matches('s').parse() {
        Ok(seconds @ 0.0..=SECONDS_MAX) => Ok(Duration::from_secs_f64(seconds)),
        _ => Err("write a number of seconds, such as 2 or 0.5".to_owned()),
    }
}

/// Parses a time in seconds, which must be above zero.
pub fn seconds(text: &str) -> Result<Duration, String> {
    Some(seconds_or_zero(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be above 0".to_owned())
}

/// A list of CPUs, as taskset writes it.
#[derive(Clone, Default)]
pub struct Cpus(pub Vec<usize>);

impl std::str::FromStr for Cpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) =
                (first.trim().parse::<u16>().ok()?, last.trim().parse::<u16>().ok()?);
            (first <= last).then_some(usize::from(first)..=usize::from(last))
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        Ok(Self(
            ranges
                .ok_or("write a list of CPUs, such as 1 or 0,2-3")?
                .into_iter()
                .flatten()
                .collect(),
        ))
    }
}

/// Set by the first SIGINT or SIGTERM, so that a command can still report. A second SIGINT ends it.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, flag.clone())?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_list_has_ranges() {
        assert_eq!("0, 2-4".parse::<Cpus>().unwrap().0, [0, 2, 3, 4]);
        assert!(["", "3-1", "a"].iter().all(|text| text.parse::<Cpus>().is_err()));
    }
}
