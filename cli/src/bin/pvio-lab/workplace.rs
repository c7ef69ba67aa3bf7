// SPDX-License-Identifier: MIT
//! The options that say where sources come from and where builds stay.

use std::path::PathBuf;

use anyhow::Result;
use pvio_builder::Cache;

/// What the lab and `pvio build` share.
#[derive(clap::Args)]
pub struct Workplace {
    /// Where to keep sources and builds [default: ~/.cache/pvio]
    #[arg(long, value_name = "DIR", env = "PVIO_CACHE", global = true)]
    cache: Option<PathBuf>,
    /// A mirror of Debian, with security updates at URL-security [default: apt's, or Debian's own]
    #[arg(long, value_name = "URL", env = "PVIO_MIRROR", global = true, value_parser = url)]
    mirror: Option<String>,
}

impl Workplace {
    pub fn run<T>(self, work: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        Cache::with(self.cache, self.mirror, work)
    }
}

fn url(text: &str) -> Result<String, &'static str> {
    let is_url = text.contains(":/") && !text.contains(char::is_whitespace);
    is_url.then(|| text.to_owned()).ok_or("write a URL, such as http://deb.debian.org/debian")
}
