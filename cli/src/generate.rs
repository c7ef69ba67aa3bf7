// SPDX-License-Identifier: MIT
//! `pvio gen`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use pvio::Mode;
use pvio_control::Mac;
use pvio_traffic::{ADDRESSES_MAX, Capture, Plan, Received, RoundTrips, Sent, Sizes, Tally};

use crate::args::{self, Place, wrong_usage};
use crate::output::{Format, remark};

/// How long a receiver that has a limit waits for a frame, unless it is told.
const SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Role {
    /// Send numbered frames, or replay a capture
    Tx,
    /// Receive frames and check them
    Rx,
    /// Time round trips
    Ping,
    /// Answer pings
    Pong,
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    role: Role,
    #[command(flatten)]
    place: Place,
    /// The app port, which is made for the run if it is missing; or the path of a port's socket
    #[arg(long, value_name = "N")]
    name: String,
    /// Who runs the switch's body: served (the daemon) or direct (this process)
    #[arg(long, default_value = "served")]
    mode: Mode,
    /// This end's address [default: made from the name]
    #[arg(long, value_name = "M", value_parser = |text: &str| text.parse().and_then(Mac::as_source))]
    mac: Option<Mac>,
    /// Where to send; repeat it to send to several in turn [default: broadcast]
    #[arg(long, value_name = "M")]
    dst: Vec<Mac>,
    /// Bytes in a frame, without FCS; or for tx a mix: imix, or sizes with weights (60:7,590:4,1514:1)
    #[arg(long, value_name = "BYTES", default_value = "60")]
    size: Sizes,
    /// tx: send from this many addresses, to as many, which the --dst share equally. rx: announce this many
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..=i64::from(ADDRESSES_MAX)))]
    addresses: u32,
    /// tx: write only each frame's first 32 bytes anew, as testpmd does, and not every byte
    #[arg(long)]
    stamp: bool,
    /// End after this long; rx and pong time from their first frame
    #[arg(long, value_name = "S", value_parser = args::seconds)]
    seconds: Option<Duration>,
    /// End after this many frames
    #[arg(long, value_name = "N", value_parser = args::count)]
    count: Option<u64>,
    /// Send this many frames a second
    #[arg(long, value_name = "PPS", value_parser = args::amount)]
    rate: Option<f64>,
    /// Frames in each sync [default: 256, or fewer if they are large]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    batch: Option<u32>,
    /// rx and pong: end after this long with no frame [default: 10 with --seconds or --count]
    #[arg(long, value_name = "S", value_parser = args::seconds)]
    timeout: Option<Duration>,
    /// Run on this CPU
    #[arg(long, value_name = "C")]
    cpu: Option<usize>,
    /// tx: replay this pcap or pcapng file; --mac and --dst then overwrite its addresses
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub fn received_text(received: &Received) -> String {
    let Received { frames, seconds, mpps, tally: Tally { lost, corrupt, reordered, other, .. } } =
        received;
    let other = if *other > 0 { format!(", {other} not from pvio gen") } else { String::new() };
    format!(
        "received {frames} frames in {seconds:.3} s, {mpps:.3} Mpps: {lost} lost, {corrupt} corrupt, {reordered} reordered{other}"
    )
}

fn sent_text(sent: &Sent) -> String {
    format!("sent {} frames in {:.3} s, {:.3} Mpps", sent.frames, sent.seconds, sent.mpps)
}

fn round_trips_text(trips: &RoundTrips) -> String {
    let RoundTrips { frames, lost, corrupt, reordered, rtt_us: rtt, .. } = trips;
    let times = [
        ("min", rtt.min),
        ("p50", rtt.p50),
        ("p90", rtt.p90),
        ("p99", rtt.p99),
        ("p99.9", rtt.p999),
        ("max", rtt.max),
    ];
    let times = times.map(|(name, time)| format!("{name} {time:.2}")).join(", ");
    format!(
        "{frames} round trips: {lost} lost, {corrupt} corrupt, {reordered} late\nmicroseconds: {times}"
    )
}

fn read_capture(args: &Args) -> Result<Option<Capture>> {
    let Some(path) = &args.pcap else { return Ok(None) };
    if args.role != Role::Tx || args.dst.len() > 1 {
        wrong_usage(
            "--pcap goes with `gen tx` and at most one --dst; to record frames, use `pvio dump`",
        );
    }
    let mut capture = Capture::read(path)?;
    capture.readdress(args.mac, args.dst.first().copied());
    for (link, count) in &capture.not_ethernet {
        remark(format_args!("leaving out {count} {link} packets, which are not Ethernet frames"));
    }
    if capture.skipped > 0 {
        remark(format_args!(
            "leaving out {} frames that are not {} to {} bytes long",
            capture.skipped,
            pvio::FRAME_MIN,
            pvio::FRAME_MAX
        ));
    }
    if capture.truncated > 0 {
        remark(format_args!(
            "{} frames were captured only in part, and are sent so",
            capture.truncated
        ));
    }
    if capture.has_both_directions() {
        remark(
            "the capture has both ends of a conversation, and a learning switch drops frames between them; give --dst, or use a peer= port",
        );
    }
    Ok(Some(capture))
}

pub fn run(args: Args) -> Result<()> {
    let is_mixed = args.addresses > 1 || args.size.single().is_none();
    if is_mixed && (args.pcap.is_some() || matches!(args.role, Role::Ping | Role::Pong)) {
        wrong_usage("a mix of sizes or --addresses goes with `gen tx` or `gen rx`, and no --pcap");
    }
    let capture = read_capture(&args)?;
    args.cpu.map(pvio_rig::pin).transpose()?;
    let stop = args::stop_flag()?;
    let mut port = args.place.options().mode(args.mode).open(&args.name)?;
    port.fallback().inspect(|why| remark(format_args!("port {} is {why}", port.name())));
    let plan = Plan {
        mac: args.mac.unwrap_or(Mac::of_name(port.name())),
        to: args.dst,
        addresses: args.addresses,
        stamp: args.stamp,
        batch: args.batch.unwrap_or(Plan::best_batch(args.size.mean())),
        sizes: args.size,
        count: args.count,
        time: args.seconds,
        silence: args
            .timeout
            .or((args.seconds.is_some() || args.count.is_some()).then_some(SILENCE)),
        rate: args.rate,
        stop,
    };
    let (port, format) = (&mut port, args.format);
    if matches!(args.role, Role::Rx | Role::Pong) && !format.json {
        remark(format_args!("port {} is listening as {}", port.name(), plan.mac));
    }
    match (args.role, capture) {
        (Role::Tx, Some(capture)) => {
            format.report(&pvio_traffic::replay(port, &plan, &capture)?, sent_text)
        }
        (Role::Tx, None) => format.report(&pvio_traffic::send(port, &plan)?, sent_text),
        (Role::Rx, _) => format.report(&pvio_traffic::receive(port, &plan)?, received_text),
        (Role::Ping, _) => {
            format.report(&pvio_traffic::ping(port, &plan, || Ok(()))?, round_trips_text)
        }
        (Role::Pong, _) => format.report(&pvio_traffic::pong(port, &plan)?, sent_text),
    }
}
