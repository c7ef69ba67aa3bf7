// SPDX-License-Identifier: MIT
//! `pvio port` and `pvio reload`.

mod changes;

use std::collections::BTreeMap;
use std::fmt::Write as _;

use anyhow::{Result, anyhow};
use pvio_control::{
    PortDetails, PortOption, PortSpec, PortStatus, Request, Status, plain_key, split_options,
};
use pvio_switch::{Instructions, kind_named, parse_port, port_help};
use serde::Serialize;

use crate::args::{Place, wrong_usage};
use crate::output::{Format, columns};

#[derive(clap::Args)]
pub struct Query {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Reload {
    /// Only say what would change, and who would be disconnected
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Args)]
pub struct Named {
    /// The port's name
    name: String,
    #[command(flatten)]
    query: Query,
}

#[derive(clap::Subcommand)]
pub enum Change {
    /// Add a port
    Add {
        /// The port
        #[arg(value_name = "KIND:NAME[,key=value]", long_help = port_help(), value_parser = |text: &str| parse_port(text).map(Box::new))]
        port: Box<PortSpec>,
        #[command(flatten)]
        query: Query,
    },
    /// Delete a port
    Del(Named),
    /// Change a port's options, under traffic where that is possible
    Set {
        #[command(flatten)]
        port: Named,
        /// Options as for `pvio port add`; an empty VALUE takes the option away
        #[arg(value_name = "KEY=VALUE", required = true)]
        options: Vec<String>,
    },
    /// Show a port's status, and what attaches to it
    Show(Named),
    /// List the ports with their options
    List(Query),
    /// Stop all of a port's traffic, without disconnecting it
    Down(Named),
    /// Undo `pvio port down`
    Up(Named),
}

/// A port's status, and how to use the port.
#[derive(Serialize)]
struct Described {
    #[serde(flatten)]
    status: PortStatus,
    #[serde(flatten)]
    instructions: Instructions,
    /// Why there are no instructions.
    #[serde(skip)]
    unusable: Option<String>,
}

impl Described {
    fn new(spec: &PortSpec, status: PortStatus) -> Result<Self> {
        let kind = kind_named(&spec.kind).map_err(|why| anyhow!(why))?;
        // A port that waits for the host has no socket yet, and a temporary one never has.
        let has_all = status.id != 0 && !status.temporary;
        let socket = status.socket.clone().unwrap_or_default();
        let instructions = has_all.then(|| (kind.instructions)(spec, &socket)).transpose();
        let unusable = instructions.as_ref().err().cloned();
        Ok(Self { status, instructions: instructions.ok().flatten().unwrap_or_default(), unusable })
    }

    fn as_added(&self) -> String {
        let PortStatus { name, note, .. } = &self.status;
        match note.as_ref().filter(|_| self.status.id == 0) {
            Some(why) => {
                format!("Added {name}. It is down, and comes up by itself when it can: {why}.")
            }
            None => format!("Added {name}. {}", self.instructions).replace(" \n", "\n"),
        }
    }

    fn in_full(&self) -> String {
        let mut text = crate::status::ports_text(std::slice::from_ref(&self.status));
        let PortStatus { origin, options, pod, .. } = &self.status;
        let options = if options.is_empty() { "none".to_owned() } else { printable(options) };
        let origin = pod.as_ref().map_or(origin.clone(), |pod| format!("{origin} {pod}"));
        text = format!("{}\n\nFrom: {origin}\nOptions: {options}\n\n", text.trim_end());
        let _ = write!(text, "{}", self.instructions.to_string().trim_start());
        text.extend(self.unusable.clone());
        text
    }
}

/// A path may hold control characters, which must not reach a terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// Reads `KEY=VALUE` arguments, which may be joined by commas as in `port add`. Each value is put in
/// its plain form here, where relative paths, user names and `/proc/self` mean what the caller meant.
fn parse_options(arguments: &[String]) -> Result<BTreeMap<String, String>, String> {
    let mut pairs: Vec<(String, String)> = Vec::new();
    for argument in arguments {
        for (index, part) in split_options(argument)?.iter().enumerate() {
            match (part.split_once('='), pairs.last_mut()) {
                (Some((key, value)), _) => pairs.push((key.to_owned(), value.trim().to_owned())),
                (None, Some((_, value))) if index > 0 => *value += &format!(",{part}"),
                _ => {
                    return Err(format!(
                        "option {part:?} needs a value: write key=value, or key= to take it away"
                    ));
                }
            }
        }
    }
    let mut options = BTreeMap::new();
    for (key, mut value) in pairs {
        // The daemon refuses an unknown key, and names those that the port's kind takes.
        if let Some(option) = PortOption::named(&key).filter(|_| !value.is_empty()) {
            let mut spec = PortSpec::default();
            option.add(&mut spec, &value)?;
            value = option.text(&spec).unwrap_or_default();
        }
        if options.insert(plain_key(&key), value).is_some() {
            return Err(format!("{} is given twice; keep one", key.trim().escape_debug()));
        }
    }
    if options.is_empty() {
        Err("give at least one option, as key=value".to_owned())
    } else {
        Ok(options)
    }
}

fn list(ports: &[PortStatus]) -> String {
    let is_described = ports.iter().any(|port| port.description.is_some());
    let mut titles = ["PORT", "KIND", "LINK", "FROM", "OPTIONS"].map(str::to_owned).to_vec();
    titles.extend(is_described.then(|| "DESCRIPTION".to_owned()));
    let rows = ports.iter().map(|port| {
        let link = if port.disabled { "disabled".to_owned() } else { port.link.to_string() };
        let mut row = vec![port.name.clone(), port.kind.clone(), link, port.origin.clone()];
        row.push(printable(&port.options_without_description()));
        row.extend(is_described.then(|| port.description.clone().unwrap_or_default()));
        row
    });
    columns(&Vec::from_iter([titles].into_iter().chain(rows)))
}

pub fn reload(Reload { dry_run, query }: Reload) -> Result<()> {
    let (request, title) = match dry_run {
        true => (Request::PlanReload, "Dry run, so nothing was changed. A reload would report"),
        false => (Request::Reload, "Reloaded"),
    };
    let changes = if dry_run { changes::ask } else { changes::make }(&query.place, &request)?;
    query
        .format
        .report(&changes, |changes| changes::with_notes(format!("{title}: {changes}."), changes))
}

/// For a request that is answered with the port's status.
fn act_on(
    Named { name, query }: Named,
    request: fn(String) -> Request,
    text: fn(&str) -> String,
) -> Result<()> {
    let port: PortStatus = changes::ask(&query.place, &request(name))?;
    query.format.report(&port, |port| text(&port.name))
}

pub fn change(change: Change) -> Result<()> {
    match change {
        Change::Add { port: spec, query } => {
            let status = changes::ask(&query.place, &Request::Add { port: spec.clone() })?;
            query.format.report(&Described::new(&spec, status)?, Described::as_added)
        }
        Change::Set { port: Named { name, query }, options } => {
            let options = parse_options(&options).unwrap_or_else(|why| wrong_usage(why));
            let changes = changes::make(&query.place, &Request::Set { name, options })?;
            query.format.report(&changes, changes::describe_set)
        }
        Change::Show(Named { name, query }) => {
            let PortDetails { status, spec } = query.place.call(&Request::Show { name })?;
            query.format.report(&Described::new(&spec, status)?, Described::in_full)
        }
        Change::List(query) => {
            let Status { ports, .. } = query.place.call(&Request::Status)?;
            query.format.report(&BTreeMap::from([("ports", &ports)]), |_| list(&ports))
        }
        Change::Del(port) => {
            act_on(port, |name| Request::Del { name }, |name| format!("Deleted {name}."))
        }
        Change::Down(port) => act_on(
            port,
            |name| Request::Down { name },
            |name| format!("{name} sends and receives nothing until `pvio port up {name}`."),
        ),
        Change::Up(port) => {
            act_on(port, |name| Request::Up { name }, |name| format!("{name} is enabled."))
        }
    }
}
