// SPDX-License-Identifier: MIT
//! What a real host installs, made by the steps that make what the lab boots. Nothing is installed.

mod kernel;
mod modules;
mod series;
mod source;
mod xen;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::kernel::{Config, linux};
pub use self::modules::kvm;
pub use self::series::{Project, series};
pub use self::xen::xen;
use crate::files;

/// What a build left.
#[derive(Serialize)]
pub struct Built {
    /// The upstream version that it is from, or for.
    pub version: String,
    /// Where it is.
    pub files: Vec<PathBuf>,
    /// The commands that would install it.
    pub install: Vec<String>,
}

/// Made first, so that no long build ends with nowhere to go.
fn out_dir(out: &Path) -> Result<PathBuf> {
    fs::create_dir_all(out)
        .and_then(|()| tempfile::tempfile_in(out))
        .and_then(|_| out.canonicalize())
        .with_context(|| format!("cannot write in {}; give --out another", out.display()))
}

fn deliver(contents: &[u8], to: PathBuf) -> Result<PathBuf> {
    files::write(&to, contents).context("make room there, or give --out another directory")?;
    Ok(to)
}

/// Paths as a shell takes them.
fn quoted(paths: &[PathBuf]) -> String {
    let quote = |path: &PathBuf| {
        let path = path.to_string_lossy();
        shlex::try_quote(&path).map_or(path.to_string(), Into::into)
    };
    paths.iter().map(quote).collect::<Vec<_>>().join(" ")
}
