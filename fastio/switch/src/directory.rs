// SPDX-License-Identifier: MIT
//! Claiming a directory for one daemon.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use nix::fcntl::OFlag;
use pvio_control::Dir;

/// A daemon that was just killed may not have let go yet.
const LOCK_WAIT: Duration = Duration::from_secs(1);

pub struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn take(dir: &Dir) -> Result<Self> {
        let unusable = |error| {
            anyhow!(
                "cannot use the directory {:?}: {error}; name one that you may write with --dir",
                dir.0
            )
        };
        // Others may enter it, to reach a port's socket that was given to them.
        DirBuilder::new().recursive(true).mode(0o755).create(&dir.0).map_err(unusable)?;
        let path = dir.0.join("switch.lock");
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            let mut how = File::options();
            how.create(true).write(true).mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits());
            let lock = how.open(&path).map_err(unusable)?;
            // A daemon removes the file as it stops, and a lock on that one would guard nothing.
            if lock.try_lock().is_ok() && lock.metadata()?.nlink() > 0 {
                return Ok(Self { path, _lock: lock });
            }
            if Instant::now() > deadline {
                bail!(
                    "a switch is already running in {:?}; stop it, or name another directory with --dir",
                    dir.0
                );
            }
            sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
