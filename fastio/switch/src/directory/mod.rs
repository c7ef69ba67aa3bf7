// SPDX-License-Identifier: MIT
//! Making the switch's directory, and locking it for one daemon.

mod trusted_path;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use nix::fcntl::OFlag;
use pvio_control::Dir;

/// A daemon that was just killed may not have let go yet.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Shows that a daemon runs in a directory, until it is dropped.
pub struct DirectoryLock {
    path: PathBuf,
    _lock: File,
}

/// Others may enter what this makes, whatever the umask, to reach a socket that was given to them.
fn make_missing(dir: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|step| !step.exists()).collect();
    for step in missing.into_iter().rev() {
        match DirBuilder::new().mode(0o755).create(step) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            made => made?,
        }
        // It may have inherited the set-group-ID bit.
        fs::set_permissions(step, Permissions::from_mode(step.metadata()?.mode() | 0o755))?;
    }
    Ok(())
}

impl DirectoryLock {
    /// `dir` is absolute. `state` is the file for added ports, if that is elsewhere.
    pub fn take(dir: &Dir, state: Option<&Path>) -> Result<Self> {
        let unusable = |error| {
            anyhow!(
                "cannot use the directory {:?}: {error}; name one that you may write with --dir",
                dir.0
            )
        };
        // The paths of sockets are reported as JSON, which holds only UTF-8.
        ensure!(
            dir.0.to_str().is_some(),
            "the name of the directory {:?} is not UTF-8 text; name another with --dir",
            dir.0
        );
        if let Some(state) = state {
            let file = std::path::absolute(state)?;
            trusted_path::check(file.parent().unwrap_or(&file)).map_err(|why| {
                anyhow!(
                    "cannot keep the added ports in {state:?}: {why}, or give --state another file"
                )
            })?;
        }
        let check = || {
            trusted_path::check(&dir.0).map_err(|why| {
                anyhow!("cannot use the directory {:?}: {why}, or name another with --dir", dir.0)
            })
        };
        check()?;
        make_missing(&dir.0).map_err(unusable)?;
        // In a place like /tmp, another user may have made a part of it meanwhile.
        check()?;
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

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
