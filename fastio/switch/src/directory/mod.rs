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

/// How long to wait for the lock, which a daemon that was just killed may still hold.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// The lock that keeps a second daemon out of a directory, until it is dropped.
pub struct DirectoryLock {
    path: PathBuf,
    _lock: File,
}

/// Creates `dir` and its missing parents. Whatever the umask, other users may enter them, so that
/// they can reach a socket that they own.
fn make_missing(dir: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = dir.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    for ancestor in missing.into_iter().rev() {
        match DirBuilder::new().mode(0o755).create(ancestor) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
            made => made?,
        }
        // Add to the mode instead of replacing it, to keep an inherited set-group-ID bit.
        fs::set_permissions(ancestor, Permissions::from_mode(ancestor.metadata()?.mode() | 0o755))?;
    }
    Ok(())
}

impl DirectoryLock {
    /// Creates the directory if need be, and locks it. `dir` must be absolute. `state` is the file
    /// for added ports, if that is kept elsewhere. Fails if another daemon holds the lock, or
    /// another user could replace files in either place.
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
        // Check again: in a place like /tmp, another user may have created part of the path
        // meanwhile.
        check()?;
        let path = dir.0.join("switch.lock");
        let deadline = Instant::now() + LOCK_WAIT;
        loop {
            let mut options = File::options();
            options.create(true).write(true).mode(0o600).custom_flags(OFlag::O_NOFOLLOW.bits());
            let lock = options.open(&path).map_err(unusable)?;
            // A stopping daemon unlinks the file, and a lock on an unlinked file would exclude
            // nobody.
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
