// SPDX-License-Identifier: MIT
//! The directory that keeps downloads, trees and what was built from them.

use std::fs::{self, File, TryLockError};
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::step::{Step, output, reports_full_disk, say};
use crate::{files, interrupt};

/// One lab has a cache at a time.
pub struct Cache {
    dir: PathBuf,
    /// Of Debian, if not the one that this host's apt has.
    pub(crate) mirror: Option<String>,
    _lock: File,
}

/// Unlike the standard hasher, it is the same in every build of this program.
struct Fingerprint(Sha256);

impl Hasher for Fingerprint {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize()[..8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
    }
}

impl Cache {
    /// Does a process's `work` with `dir`, or with `pvio` in the user's cache directory. Waits if
    /// another lab has it.
    pub fn with<T>(
        dir: Option<PathBuf>,
        mirror: Option<String>,
        work: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let cache = Self { mirror, ..Self::open(dir)? };
        interrupt::watch()?;
        let result = work(&cache);
        interrupt::stop_if_interrupted();
        result.map_err(|error| cache.after_failure(error))
    }

    fn after_failure(&self, error: anyhow::Error) -> anyhow::Error {
        // A failed step has deleted its temporary files, so a full disk has some room again.
        let room = nix::sys::statvfs::statvfs(&self.dir)
            .map_or(u64::MAX, |it| it.blocks_available() * it.fragment_size());
        let said = format!("{error:#}");
        let is_ours = said.contains(&*self.dir.to_string_lossy()) && reports_full_disk(&said);
        if !is_ours && room > 1 << 20 {
            return error;
        }
        // Kbuild's records may be cut off, which would stop every later build. Without one, it
        // makes that file again.
        let recent = "-type f -mmin -2 ( -name .*.cmd -o -name .*.d ) -delete";
        let _ = output(Command::new("find").arg(self.path("made")).args(recent.split(' ')));
        let dir = self.dir.display();
        error.context(format!("the disk of {dir} is full; make room, or give --cache another"))
    }

    fn open(dir: Option<PathBuf>) -> Result<Self> {
        let from = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let dir = dir
            .or_else(|| Some(from("XDG_CACHE_HOME")?.join("pvio")))
            .or_else(|| Some(from("HOME")?.join(".cache/pvio")))
            .context("HOME is not set; give --cache a directory")?;
        let dir = std::path::absolute(dir)?;
        let plain = |c: char| c.is_ascii_alphanumeric() || "/._-+".contains(c);
        ensure!(
            dir.to_string_lossy().chars().all(plain),
            "Linux does not build under {dir:?}; give --cache a path of letters, digits and /._-+"
        );
        let lock = fs::create_dir_all(&dir)
            .and_then(|()| File::create(dir.join("lock")))
            .with_context(|| format!("cannot write in {}; give --cache another", dir.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            say(format_args!("waiting for the other lab that uses {}", dir.display()));
            lock.lock()?;
        }
        Ok(Self { dir, mirror: None, _lock: lock })
    }

    /// The path of `name` in the cache.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.join(name)
    }

    /// Says what it is `doing`, and starts a step whose log is `logs/<name>.log`.
    pub fn step(&self, name: &str, doing: &str) -> Result<Step> {
        Step::start(doing, self.path("logs").join(format!("{name}.log")))
    }

    /// A directory that `make` fills, unless it did so before from the same `inputs`.
    pub fn product(
        &self,
        name: &str,
        inputs: impl Hash,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let mut fingerprint = Fingerprint(Sha256::new());
        inputs.hash(&mut fingerprint);
        let stamp = format!("{:016x}", fingerprint.finish());
        let dir = self.path("made").join(name);
        // Written last, so that work which was interrupted is done again.
        let stamp_file = dir.join(".made-from");
        if !fs::read_to_string(&stamp_file).is_ok_and(|old| old == stamp) {
            let _ = fs::remove_file(&stamp_file);
            files::fresh_dir(&dir)?;
            make(&dir)?;
            files::write(&stamp_file, stamp.as_bytes())?;
        }
        Ok(dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_is_made_again_only_after_a_change_or_a_failure() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(Some(dir.path().into())).unwrap();
        let was_made = |input: u8, works: bool| {
            let mut made = false;
            let result = cache.product("it", input, |_| {
                made = true;
                works.then_some(()).context("broken")
            });
            assert_eq!(result.is_ok(), works);
            made
        };
        let tries = [(1, true), (1, true), (2, false), (1, true), (2, true), (2, true)];
        assert_eq!(
            tries.map(|(input, works)| was_made(input, works)),
            [true, false, true, true, true, false]
        );
    }
}
