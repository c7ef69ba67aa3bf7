// SPDX-License-Identifier: MIT
//! The cache's controls and counters.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::{Serialize, Serializer};

const DIR: &str = "/sys/kernel/mm/xen_ptcache";
const LEVELS: [&str; 5] = ["pgd", "user_pgd", "pud", "pmd", "pte"];

/// One of the two thresholds of the release rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    /// It follows the load.
    Auto,
    /// It stays as it was set.
    Fixed(u64),
}

impl Threshold {
    fn parse(text: &str, unit: &str, range: RangeInclusive<u64>) -> Option<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            text => {
                let number = text.strip_suffix(unit).unwrap_or(text).trim_end().parse().ok();
                number.filter(|it| range.contains(it)).map(Self::Fixed)
            }
        }
    }

    /// Reads the proportion of pooled pages to pages in use.
    pub fn ratio(text: &str) -> Result<Self, &'static str> {
        Self::parse(text, "%", 100..=1_000_000)
            .ok_or("write auto, or a whole percentage from 100 to 1000000: twice as many is 200")
    }

    /// Reads the total of pooled pages and pages in use.
    pub fn total(text: &str) -> Result<Self, &'static str> {
        Self::parse(text, "pages", 0..=1 << 32)
            .ok_or("write auto, or a number of pages from 0 to 4294967296")
    }
}

impl Display for Threshold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Fixed(number) => number.fmt(f),
        }
    }
}

impl Serialize for Threshold {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Auto => to.serialize_str("auto"),
            Self::Fixed(number) => to.serialize_u64(number),
        }
    }
}

/// The pages of one level of page table.
#[derive(Serialize)]
pub struct Level {
    /// Such as `pte`.
    pub name: &'static str,
    /// Ready for use.
    pub pool: u64,
    /// Live tables that came from the cache.
    pub in_use: u64,
    /// Freed, and waiting for RCU.
    pub waiting: u64,
    /// To be released with the next batch.
    pub leaving: u64,
    /// Tables that came from the cache so far.
    pub hits: u64,
    /// Tables that the cache was asked for, and could not supply.
    pub misses: u64,
}

/// Xen's view of this domain. All is zero on a Xen without safe pages.
#[derive(Serialize)]
pub struct Xen {
    /// The domain may mark pages.
    pub available: bool,
    /// Its page tables and safe pages are kept from its devices.
    pub enforced: bool,
    /// Safe now.
    pub pages: u64,
    /// Pages marked so far.
    pub marked: u64,
    /// Pages released so far.
    pub released: u64,
    /// Calls that changed any page.
    pub batches: u64,
    /// IOTLB flushes for any change but a new mapping.
    pub flushes: u64,
    /// Safe now in all domains. Only dom0 is told.
    pub host_pages: u64,
}

/// All controls and counters.
#[derive(Serialize)]
pub struct Status {
    /// Whether new page tables come from the cache.
    pub enabled: bool,
    /// The proportion as it was set, in percent.
    pub ratio: Threshold,
    /// The proportion at the last review.
    pub ratio_now: u64,
    /// The total as it was set, in pages.
    pub total: Threshold,
    /// The total at the last review.
    pub total_now: u64,
    /// The most pages that the cache has held, live tables included.
    pub held_peak: u64,
    /// Batches that entered the cache.
    pub refills: u64,
    /// Pages that left by the release rule.
    pub trimmed: u64,
    /// Pages that left under memory pressure.
    pub shrunk: u64,
    /// From the top level down.
    pub levels: Vec<Level>,
    /// Xen's counters.
    pub xen: Xen,
}

/// The running kernel's cache.
pub struct PtCache(PathBuf);

impl PtCache {
    /// Fails if this system has none.
    pub fn open() -> Result<Self> {
        let dir = PathBuf::from(DIR);
        if !dir.exists() {
            let kind = fs::read_to_string("/sys/hypervisor/guest_type").unwrap_or_default();
            ensure!(
                kind.trim() == "PV",
                "this is no Xen PV guest, so it has no page-table cache; try one with: pvio lab iosup --shell"
            );
            bail!(
                "this kernel has no page-table cache; boot one with pvio's patch and CONFIG_XEN_PTCACHE"
            );
        }
        Ok(Self(dir))
    }

    fn text(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.0.join(name)).with_context(|| format!("cannot read {DIR}/{name}"))
    }

    pub(crate) fn number(&self, name: &str) -> Result<u64> {
        self.text(name)?.trim().parse().with_context(|| format!("{DIR}/{name} holds no number"))
    }

    fn threshold(&self, name: &str) -> Result<Threshold> {
        Threshold::parse(&self.text(name)?, "", 0..=u64::MAX)
            .with_context(|| format!("{DIR}/{name} holds no threshold"))
    }

    fn write(&self, name: &str, value: impl Display) -> Result<()> {
        let file = File::options().write(true).open(self.0.join(name));
        match file.and_then(|mut file| file.write_all(value.to_string().as_bytes())) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("only root may change the page-table cache; run this with sudo")
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                bail!(
                    "this Xen has no safe pages; boot one with pvio's patch, and without safe-pages=0"
                )
            }
            result => result.with_context(|| format!("cannot write {value} to {DIR}/{name}")),
        }
    }

    /// Switches it on or off. Off releases the pool at once, and live tables as they are freed.
    pub fn switch(&self, on: bool) -> Result<()> {
        self.write("enabled", u8::from(on))
    }

    /// Sets the thresholds that are given, and applies the rule.
    pub fn set(&self, ratio: Option<Threshold>, total: Option<Threshold>) -> Result<()> {
        [("ratio", ratio), ("total", total)]
            .into_iter()
            .try_for_each(|(name, value)| value.map_or(Ok(()), |value| self.write(name, value)))
    }

    fn level(&self, name: &'static str) -> Result<Level> {
        let number = |file| self.number(&format!("{name}/{file}"));
        Ok(Level {
            name,
            pool: number("pool")?,
            in_use: number("in_use")?,
            waiting: number("waiting")?,
            leaving: number("leaving")?,
            hits: number("hits")?,
            misses: number("misses")?,
        })
    }

    /// Reads each counter in turn, so under load they may be a few pages apart.
    pub fn status(&self) -> Result<Status> {
        Ok(Status {
            enabled: self.number("enabled")? != 0,
            ratio: self.threshold("ratio")?,
            ratio_now: self.number("ratio_now")?,
            total: self.threshold("total")?,
            total_now: self.number("total_now")?,
            held_peak: self.number("held_peak")?,
            refills: self.number("refills")?,
            trimmed: self.number("trimmed")?,
            shrunk: self.number("shrunk")?,
            levels: LEVELS.into_iter().map(|name| self.level(name)).collect::<Result<_>>()?,
            xen: Xen {
                available: self.number("xen/available")? != 0,
                enforced: self.number("xen/enforced")? != 0,
                pages: self.number("xen/pages")?,
                marked: self.number("xen/marked")?,
                released: self.number("xen/released")?,
                batches: self.number("xen/batches")?,
                flushes: self.number("xen/flushes")?,
                host_pages: self.number("xen/host_pages")?,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_are_read_as_people_type_them() {
        assert_eq!(
            ["200", "200%", " 200 %\r\n"].map(Threshold::ratio),
            [Ok(Threshold::Fixed(200)); 3]
        );
        assert_eq!(["0", "0 Pages"].map(Threshold::total), [Ok(Threshold::Fixed(0)); 2]);
        assert_eq!(Threshold::total("AUTO"), Ok(Threshold::Auto));
        assert!(["2", "1.5", "-100", "", "1000001"].iter().all(|it| Threshold::ratio(it).is_err()));
    }
}
