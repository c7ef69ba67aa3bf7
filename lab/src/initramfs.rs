// SPDX-License-Identifier: MIT
//! A guest's whole file system, made on the spot.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use pvio_builder::files;
use pvio_builder::step::output;

const DIRECTORY: u32 = 0o040755;
const FILE: u32 = 0o100755;

/// Sorted by path, so that a directory comes before what is in it.
#[derive(Clone, Default)]
pub struct Initramfs(BTreeMap<PathBuf, (u32, Vec<u8>)>);

impl Initramfs {
    pub fn add(&mut self, path: impl AsRef<Path>, contents: Vec<u8>) {
        let path = path.as_ref().strip_prefix("/").unwrap_or(path.as_ref());
        for parent in path.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty()) {
            self.0.insert(parent.into(), (DIRECTORY, Vec::new()));
        }
        self.0.insert(path.into(), (FILE, contents));
    }

    /// With all that is under them.
    pub fn remove(&mut self, paths: &[&str]) {
        self.0.retain(|path, _| !paths.iter().any(|it| path.starts_with(it)));
    }

    pub fn copy(&mut self, path: impl AsRef<Path>, from: &Path) -> Result<()> {
        self.add(path, files::read(from)?);
        Ok(())
    }

    /// Copies a program with its libraries: those under `unpacked`, or else the host's.
    pub fn copy_program(&mut self, path: &str, from: &Path, unpacked: &Path) -> Result<()> {
        let places =
            ["lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"].map(|it| unpacked.join(it));
        let mut ldd = Command::new("ldd");
        let listed = output(ldd.arg(from).env("LD_LIBRARY_PATH", std::env::join_paths(places)?))?;
        ensure!(!listed.contains("not found"), "{} lacks a library: {listed}", from.display());
        for library in listed.split_whitespace().map(Path::new).filter(|it| it.is_absolute()) {
            self.copy(library.strip_prefix(unpacked).unwrap_or(library), library)?;
        }
        self.copy(path, from)
    }

    pub fn archive(&self) -> Result<Vec<u8>> {
        let entries = self.0.iter().map(|(path, (mode, contents))| {
            (cpio::NewcBuilder::new(&path.to_string_lossy()).mode(*mode), Cursor::new(contents))
        });
        Ok(cpio::write_cpio(entries, Vec::new())?)
    }
}
