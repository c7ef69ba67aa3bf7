// SPDX-License-Identifier: MIT
//! `pvio switch`.

mod settings;

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use pvio_control::{Dir, FileMode, Owner, PortSpec};
use pvio_switch::{
    ConfigFile, ConfiguredPort, Kind, LEADERS_MAX, LogWriter, Reader, Reading, Settings,
    describe_held_ports, kind_named, parse_port, port_help,
};
use serde_json::json;

use crate::args::{Cpus, Place, seconds_or_zero};
use crate::output::{Format, remark};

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
    #[arg(long = "port", value_name = "KIND:NAME[,key=value]", long_help = port_help(), value_parser = parse_port)]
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
    /// Poll a port for at most this long without a frame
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
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = kind_named)]
    kinds: Vec<&'static Kind>,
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

fn all_ports(given: &[PortSpec], file: ConfigFile) -> Vec<ConfiguredPort> {
    let given = given.iter().map(|spec| ConfiguredPort { spec: spec.clone(), place: None });
    given
        .chain(file.ports.into_iter().map(|(at, spec)| ConfiguredPort { spec, place: Some(at) }))
        .collect()
}

fn reader(path: PathBuf, given: Vec<PortSpec>, first: ConfigFile) -> Reader {
    Arc::new(move || {
        // Opening a named pipe would wait for a writer.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Err(format!("{path:?} cannot be read again; give --config a regular file"));
        }
        let file = settings::read::<Args>(&path)?;
        if file.is_blank {
            return Err(format!("{path:?} is empty; to delete its ports, write version = 1 in it"));
        }
        let changed_settings = settings::changed(&first, &file);
        Ok(Reading { ports: all_ports(&given, file), changed_settings })
    })
}

/// Adds to an error that a keeper in that directory is about to close ports, if one is.
pub fn with_held_ports(error: Error, dir: &Dir) -> Error {
    match describe_held_ports(dir) {
        Some(held) => anyhow!("{error:#}; {held}"),
        None => error,
    }
}

pub fn run(args: Args) -> Result<()> {
    let (mut dir, is_check) = (Dir::to_serve(args.place.dir.clone()), args.check);
    start(args, &mut dir)
        .map_err(|error| if is_check { error } else { with_held_ports(error, &dir) })
}

/// It corrects `dir` once it has read the file.
fn start(mut args: Args, dir: &mut Dir) -> Result<()> {
    let mut file = ConfigFile::default();
    if let Some(path) = &args.config {
        file = settings::read::<Args>(path).map_err(Error::msg)?;
        args = settings::under_command_line(&file)?;
    }
    *dir = Dir::to_serve(args.place.dir);
    let trust = args.trust.load(|key, error| settings::blame(&file, key, error))?;
    let references = std::mem::take(&mut file.references);
    let config = pvio_switch::Config {
        dir: dir.clone(),
        ports: all_ports(&args.ports, file.clone()),
        has_all_file_ports: args.config.is_some() && !file.is_blank,
        reader: args.config.map(|path| reader(path, args.ports, file)),
        kinds: args.kinds,
        state: args.state,
        metrics: args.metrics,
        fabric: Settings {
            cpus: args.cpu.unwrap_or_default().0,
            spin: Duration::from_micros(args.spin),
            allow_direct: args.allow_direct,
            trust,
        },
        ageing: Duration::from_secs(args.ageing),
        keep: args.keep,
        control_owner: args.control_owner.unwrap_or_default(),
        control_mode: args.control_mode,
    };
    if args.check {
        config.check()?;
        let warnings = config.warnings(&references);
        warnings.iter().for_each(|warning| remark(format_args!("warning: {warning}")));
        let ports: Vec<_> = config.ports.iter().map(|it| &it.spec).collect();
        let text = format!("The configuration is sound. Ports: {}.", ports.len());
        return args.format.report(&json!({ "ports": ports, "warnings": warnings }), |_| text);
    }
    tracing_subscriber::fmt().with_writer(|| LogWriter).with_target(false).init();
    pvio_switch::run(config)
}
