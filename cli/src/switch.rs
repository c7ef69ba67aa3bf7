// SPDX-License-Identifier: MIT
//! `pvio switch`.

mod settings;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result};
use pvio_control::{ConfigFile, Dir, FileMode, Kind, Owner, PortSpec};
use pvio_switch::{LEADERS_MAX, Reader, Wanted};
use serde_json::json;

use crate::args::{Cpus, Place, seconds_or_zero};
use crate::output::Format;

#[derive(clap::Parser)]
#[command(args_override_self = true)]
pub struct Args {
    /// A TOML file with settings and ports; options that are given here override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Only check the configuration
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    place: Place,
    /// A port to start with; may be repeated
    #[arg(long = "port", value_name = "KIND:NAME[,key=value]", long_help = crate::ports::SPEC_HELP)]
    ports: Vec<PortSpec>,
    /// Run a leader on each of these CPUs [default: one leader, on any]
    #[arg(long, value_name = "LIST", value_parser = leaders)]
    cpu: Option<Cpus>,
    /// Let programs that trust each other run the switch's body themselves
    #[arg(long)]
    allow_direct: bool,
    /// Forget an address after this long without a frame from it
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=1_000_000))]
    ageing: u64,
    /// Stop polling a port after this long without a frame
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 100)]
    spin: u64,
    /// Keep the ports this long for a restart after a crash or SIGUSR2; 0 for not at all
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds_or_zero)]
    keep: Duration,
    /// The control socket's owner. Whoever may use that socket has the switch's privileges
    #[arg(long, value_name = "USER[:GROUP]")]
    control_owner: Option<Owner>,
    /// The control socket's permissions
    #[arg(long, value_name = "OCTAL", default_value = "600")]
    control_mode: FileMode,
    /// Serve Prometheus metrics at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Where to save the ports that are added at run time [default: D/added.json]
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Allow only these kinds of port, and keep only the privileges that they need [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    kinds: Vec<Kind>,
    #[command(flatten)]
    trust: crate::signing::Trust,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let found = text.trim().to_socket_addrs().ok().and_then(|mut all| all.next());
    found.ok_or("write a host and a port, such as 127.0.0.1:9464")
}

fn leaders(text: &str) -> Result<Cpus, String> {
    let cpus = text.parse::<Cpus>()?;
    if cpus.0.len() > LEADERS_MAX {
        return Err(format!("name at most {LEADERS_MAX} CPUs"));
    }
    Ok(cpus)
}

fn wanted(given: &[PortSpec], file: ConfigFile) -> Vec<Wanted> {
    let given = given.iter().map(|spec| Wanted { spec: spec.clone(), place: None });
    given.chain(file.ports.into_iter().map(|(at, spec)| Wanted { spec, place: Some(at) })).collect()
}

fn reader(path: PathBuf, given: Vec<PortSpec>, first: ConfigFile) -> Reader {
    Reader(Arc::new(move || {
        // Opening a named pipe would wait for a writer.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(format!("{path:?} cannot be read again; give --config a regular file"));
        }
        let file = settings::read::<Args>(&path)?;
        if file.is_blank {
            return Err(format!("{path:?} is empty; to delete its ports, write version = 1 in it"));
        }
        let changed = settings::changed(&first, &file);
        Ok((wanted(&given, file), changed))
    }))
}

pub fn run(mut args: Args) -> Result<()> {
    let mut file = ConfigFile::default();
    if let Some(path) = &args.config {
        file = settings::read::<Args>(path).map_err(Error::msg)?;
        args = settings::under_command_line(&file)?;
    }
    let trust = args.trust.load(|key, error| settings::blame(&file, key, error))?;
    let config = pvio_switch::Config {
        dir: Dir::to_serve(args.place.dir),
        ports: wanted(&args.ports, file.clone()),
        has_all_file_ports: args.config.is_some() && !file.is_blank,
        reader: args.config.map(|path| reader(path, args.ports, file)),
        kinds: args.kinds,
        state: args.state,
        metrics: args.metrics,
        cpus: args.cpu.unwrap_or_default().0,
        allow_direct: args.allow_direct,
        ageing: Duration::from_secs(args.ageing),
        spin: Duration::from_micros(args.spin),
        keep: args.keep,
        control_owner: args.control_owner.unwrap_or_default(),
        control_mode: args.control_mode,
        trust,
    };
    if args.check {
        pvio_switch::check(&config)?;
        let ports: Vec<_> = config.ports.iter().map(|it| &it.spec).collect();
        let text = format!("The configuration is sound. Ports: {}.", ports.len());
        return args.format.report(&json!({ "ports": ports }), |_| text);
    }
    // Not on a closed standard error either: a lost log line must not end the switch.
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    pvio_switch::run(config)
}
