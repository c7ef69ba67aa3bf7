// SPDX-License-Identifier: MIT
//! `pvio ptcache`.

use anyhow::Result;
use pvio_ptcache::bench::{self, Results};
use pvio_ptcache::{PtCache, Status, Threshold};

use crate::args;
use crate::output::{Format, table};

const UNPROTECTED: &str = "Xen does not keep this domain's devices from its page tables, so there are no \
    flushes to save. For dom0, boot Xen with dom0-iommu=strict.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the pool, the thresholds and Xen's counters
    Status,
    /// Make new page tables from the cache
    On,
    /// Stop, and release the pool
    Off,
    /// Set when pages are released: once the pool is above both thresholds
    #[group(required = true, multiple = true)]
    Set {
        /// The pool as a percentage of the pages in use, or auto
        #[arg(long, value_name = "PERCENT", value_parser = Threshold::ratio, allow_hyphen_values = true)]
        ratio: Option<Threshold>,
        /// The pool and the pages in use together, or auto
        #[arg(long, value_name = "PAGES", value_parser = Threshold::total, allow_hyphen_values = true)]
        total: Option<Threshold>,
    },
    /// Time fork+exit, fork+exec and fork+sh with the cache off and on
    Bench {
        /// Operations in each round
        #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
        count: u32,
        /// How many times each workload runs with the cache off, and on
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
        rounds: u16,
    },
}

pub fn run(args: Args) -> Result<()> {
    let (cache, format) = (PtCache::open()?, Format { json: args.json });
    match args.action {
        Action::Status => {}
        Action::On => cache.switch(true)?,
        Action::Off => cache.switch(false)?,
        Action::Set { ratio, total } => cache.set(ratio, total)?,
        Action::Bench { count, rounds } => {
            // A dropped connection must not leave the cache switched the other way.
            let stop = args::stop_flag()?;
            signal_hook::flag::register(signal_hook::consts::SIGHUP, stop.clone())?;
            let results = bench::run(&cache, count, rounds, &stop)?;
            return format.report(&results, describe_bench);
        }
    }
    format.report(&cache.status()?, describe)
}

fn describe(status: &Status) -> String {
    let Status { ratio_now, total_now, refills, trimmed, shrunk, xen, .. } = status;
    let origin = |it| if it == Threshold::Auto { "follows the load" } else { "fixed" };
    let rows = status.levels.iter().map(|it| {
        let counts = [it.pool, it.in_use, it.waiting, it.leaving, it.hits, it.misses];
        std::array::from_fn(|i| if i == 0 { it.name.to_owned() } else { counts[i - 1].to_string() })
    });
    let about_xen = match (xen.available, xen.enforced) {
        (false, _) => "This Xen has no safe pages, so the cache cannot be switched on.".to_owned(),
        (true, false) => UNPROTECTED.to_owned(),
        (true, true) => {
            format!("Xen: {} safe pages now, {} IOTLB flushes so far.", xen.pages, xen.flushes)
        }
    };
    format!(
        "The cache is {}.\n\n{}\n\
         Pages are released above a ratio of {ratio_now}% ({}) and a total of {total_now} ({}).\n\
         So far: {refills} refills, {trimmed} pages released by that rule, {shrunk} under memory pressure.\n\
         {about_xen}",
        if status.enabled { "on" } else { "off" },
        table(["LEVEL", "POOL", "IN USE", "WAITING", "LEAVING", "HITS", "MISSES"], rows),
        origin(status.ratio),
        origin(status.total),
    )
}

fn describe_bench(results: &Results) -> String {
    let rows = results.workloads.iter().map(|it| {
        [
            it.name.to_owned(),
            format!("{:.1} us", it.off.microseconds),
            format!("{:.1} us", it.on.microseconds),
            format!("{:+.1}%", 100.0 * (it.on.microseconds / it.off.microseconds - 1.0)),
            format!("{:.2}", it.off.flushes),
            format!("{:.2}", it.on.flushes),
        ]
    });
    format!(
        "{}\nFor one operation: the median of {} rounds of {}.\n{}",
        table(["WORKLOAD", "CACHE OFF", "CACHE ON", "CHANGE", "FLUSHES OFF", "FLUSHES ON"], rows),
        results.rounds,
        results.count,
        if results.enforced { "" } else { UNPROTECTED },
    )
}
