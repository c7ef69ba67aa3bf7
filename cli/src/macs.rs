// SPDX-License-Identifier: MIT
//! `pvio macs`.

use anyhow::Result;
use pvio_control::{Flushed, Macs, Request};

use crate::args::{Place, wrong_usage};
use crate::output::{Format, table};

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub struct Args {
    /// Show only this port's addresses
    name: Option<String>,
    /// The same as NAME
    #[arg(long, value_name = "NAME", conflicts_with = "name")]
    port: Option<String>,
    /// Show only this VLAN's addresses; 0 is for untagged frames
    #[arg(long, value_name = "ID", value_parser = vlan)]
    vlan: Option<u16>,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove learned addresses; frames to them are flooded until they are learned again
    Flush {
        /// Remove only this port's [default: every port's]
        name: Option<String>,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        format: Format,
    },
}

fn vlan(text: &str) -> Result<u16, &'static str> {
    let id = text.trim().parse().ok().filter(|&id| id <= 4094);
    id.ok_or("write a number from 1 to 4094, or 0 for untagged frames")
}

fn text(Macs { macs }: &Macs) -> String {
    let rows = macs.iter().map(|entry| {
        [
            entry.mac.to_string(),
            if entry.apart { format!("({})", entry.vlan) } else { entry.vlan.to_string() },
            entry.port.clone(),
            format!("{} s", entry.age_seconds),
        ]
    });
    table(["ADDRESS", "VLAN", "PORT", "AGE"], rows)
}

fn show(name: Option<String>, vlan: Option<u16>, place: &Place) -> Result<Macs> {
    let all = name.is_none() && vlan.is_none();
    place.call(&if all { Request::Macs } else { Request::MacsOf { name, vlan } })
}

pub fn run(args: Args) -> Result<()> {
    let port = args.name.or(args.port);
    let Some(Action::Flush { name, place, format }) = args.action else {
        return args.format.report(&show(port, args.vlan, &args.place)?, text);
    };
    if port.is_some() || args.vlan.is_some() {
        wrong_usage("a flush is of all addresses or of one port's; write `pvio macs flush [NAME]`");
    }
    // These two may stand before the word flush as well.
    let place = Place { dir: place.dir.or(args.place.dir) };
    let format = Format { json: format.json || args.format.json };
    format.report(&place.call(&Request::FlushMacs { name })?, |&Flushed { flushed }| {
        format!("Flushed {flushed} {}.", if flushed == 1 { "address" } else { "addresses" })
    })
}
