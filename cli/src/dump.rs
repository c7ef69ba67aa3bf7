// SPDX-License-Identifier: MIT
//! `pvio dump`.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use pvio_control::{Mac, Request, Status};
use pvio_traffic::{Drops, Filter, Plan, Recorder, Traffic};
use serde::Serialize;

use crate::args::{self, Place, wrong_usage};
use crate::output::{Format, is_broken_pipe, remark};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pvio dump | tcpdump -n -r -\n  pvio dump web | wireshark -k -i -\n  pvio dump web -w web.pcap\n  pvio dump --vlan 10 --filter 'tcp port 80' -w web.pcap\n  pvio dump --drops | wireshark -k -i -"
)]
pub struct Args {
    /// Only the frames from and to this port [default: every frame, once]
    port: Option<String>,
    /// The frames that are dropped, as pcapng with the port, direction and reason on each
    #[arg(long)]
    drops: bool,
    /// Only this VLAN's frames; 0 for those that are in none
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u16).range(0..=4094))]
    vlan: Option<u16>,
    /// Only the frames that match this pcap filter, such as 'tcp port 80'
    #[arg(long, short, value_name = "EXPRESSION")]
    filter: Option<String>,
    #[command(flatten)]
    place: Place,
    /// Write to this file [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    write: Option<PathBuf>,
    /// End after this many frames
    #[arg(long, short, value_name = "N", value_parser = args::count)]
    count: Option<u64>,
    /// End after this long
    #[arg(long, value_name = "S", value_parser = args::seconds)]
    seconds: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Summary {
    frames: u64,
    /// Copies that were dropped because we were too slow. The frames themselves went on.
    missed: Option<u64>,
}

fn summary_text(summary: &Summary) -> String {
    let missed = summary.missed.map_or(String::new(), |missed| format!(", {missed} missed"));
    format!("{} frames captured{missed}", summary.frames)
}

pub fn run(args: Args) -> Result<()> {
    let path = args.write.filter(|path| path.as_os_str() != "-");
    if path.is_none() && (io::stdout().is_terminal() || args.format.json) {
        wrong_usage(
            "the capture needs a place: pipe it into `tcpdump -n -r -`, or give -w FILE (as --json needs)",
        );
    }
    let compile = |text: &str| Filter::compile(text).unwrap_or_else(|error| wrong_usage(error));
    let filter = args.filter.as_deref().map(compile);
    let plan = Plan {
        count: args.count,
        time: args.seconds,
        stop: args::stop_flag()?,
        ..Plan::new(Mac::BROADCAST)
    };
    // First, so that a mistake here leaves an old file as it is.
    let mut port = args.place.options().open_monitor(match args.drops {
        true => Request::MonitorDrops { watch: args.port },
        false => Request::Monitor { watch: args.port, vlan: args.vlan },
    })?;
    let out = match &path {
        Some(path) => File::create(path)
            .map_err(|error| anyhow!("cannot write {path:?}: {error}; choose another file"))?,
        None => io::stdout().as_fd().try_clone_to_owned()?.into(),
    };
    let mut frames = 0;
    let is_wanted = |frame: &[u8]| filter.as_ref().is_none_or(|filter| filter.matches(frame));
    let mut record =
        |out: &mut dyn Recorder| pvio_traffic::dump(&mut port, &plan, out, &mut frames);
    let recorded = match args.drops {
        true => Drops::new(out, &is_wanted, args.vlan).and_then(|mut out| record(&mut out)),
        false => Traffic::new(out, &is_wanted).and_then(|mut out| record(&mut out)),
    };
    match recorded {
        Err(error) if matches!(error.downcast_ref(), Some(pvio::Error::Deleted(_))) => {
            remark("the port has been deleted")
        }
        Err(error) if error.is::<pvio::Error>() => return Err(error),
        Err(error) if !is_broken_pipe(&error) => {
            let place = path.unwrap_or("standard output".into());
            bail!(
                "cannot write {place:?}: {}; free some space, or choose another file",
                error.root_cause()
            );
        }
        _ => {}
    }
    let ports =
        args.place.call::<Status>(&Request::Status).map(|status| status.ports).unwrap_or_default();
    let own = ports.iter().find(|status| status.name == port.name());
    let summary =
        Summary { frames, missed: own.map(|status| status.counters.drops.values().sum()) };
    match path {
        Some(_) => args.format.report(&summary, summary_text)?,
        None => remark(summary_text(&summary)),
    }
    Ok(())
}
