// SPDX-License-Identifier: MIT
//! Listening Unix sockets, and their files. Any of these calls may wait for a file system.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, bind, listen, socket,
};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;
use pvio_control::{Client, Code, Error, FileMode, Owner, Refusal, with_short_path};
use serde::{Deserialize, Serialize};

/// A socket's file. It is known by its inode too, so that nobody else's is ever changed or removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SocketFile {
    pub path: PathBuf,
    inode: u64,
}

/// Removes a socket that nobody listens on. Anything else at that path is refused.
fn clear_stale(path: &Path) -> Result<(), Refusal> {
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(Code::Taken.because(format!(
            "{path:?} exists and is not a socket; move it, or choose another path"
        )));
    }
    // We cannot connect to a socket that an earlier switch gave to another user. But if it is in a
    // directory of ours, nobody else can be listening on it.
    let is_ours = |dir: &Path| dir.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
    let is_stale = match Client::connect(path) {
        Err(Error::Permission(_)) => path.parent().is_some_and(is_ours),
        tried => matches!(tried, Err(Error::NoSwitch(_))),
    };
    if !is_stale {
        return Err(
            Code::Taken.because(format!("the socket {path:?} is in use; choose another path"))
        );
    }
    let _ = fs::remove_file(path);
    Ok(())
}

/// Sets a socket's owner and mode, and returns its inode. It works through a handle, so a link that
/// is put in the socket's place gains nothing.
fn set_access(path: &Path, inode: Option<u64>, owner: Owner, mode: FileMode) -> io::Result<u64> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let handle = File::from(open(path, flags, Mode::empty())?);
    let file = handle.metadata()?;
    if !file.file_type().is_socket()
        || file.nlink() != 1
        || inode.is_some_and(|it| it != file.ino())
    {
        return Err(io::Error::other("something else has taken its place"));
    }
    let name = format!("/proc/self/fd/{}", handle.as_raw_fd());
    // Only its owner may change its mode, so a socket that was given away is taken back first. It
    // is closed to everybody while its group changes, so the old group never gets the new mode.
    chown(&name, Some(geteuid().as_raw()), None)?;
    fs::set_permissions(&name, Permissions::from_mode(0o0))?;
    let given = chown(&name, None, owner.gid)
        .and_then(|()| fs::set_permissions(&name, Permissions::from_mode(mode.0)))
        .and_then(|()| chown(&name, owner.uid, None));
    if given.is_err() {
        fs::set_permissions(&name, file.permissions())?;
    }
    given.map(|()| file.ino())
}

fn cannot_give(path: &Path, error: &io::Error) -> Refusal {
    Code::Denied.because(format!(
        "cannot set the owner of the socket {path:?}: {error}; only a switch with root or CAP_CHOWN can give it to another user"
    ))
}

impl SocketFile {
    /// Makes a listening socket. Nobody can connect until its owner and mode are set, since it does
    /// not listen before. The refusal's code is `NotFound` if its directory is missing.
    pub fn listen(path: &Path, owner: Owner, mode: FileMode) -> Result<(OwnedFd, Self), Refusal> {
        Self::listen_as(SockType::Stream, path, owner, mode)
    }

    /// As [`SocketFile::listen`], for a socket of that type.
    pub fn listen_as(
        kind: SockType,
        path: &Path,
        owner: Owner,
        mode: FileMode,
    ) -> Result<(OwnedFd, Self), Refusal> {
        clear_stale(path)?;
        let bound = with_short_path(path, |short| {
            let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
            let fd = socket(AddressFamily::Unix, kind, flags, None)?;
            bind(fd.as_raw_fd(), &UnixAddr::new(short)?)?;
            Ok(fd)
        });
        let fd = bound.map_err(|error| {
            if let Some(refusal) = super::out_of_descriptors(&error) {
                return refusal;
            }
            let (code, fix) = match error.kind() {
                io::ErrorKind::NotFound => (Code::NotFound, "make its directory"),
                io::ErrorKind::PermissionDenied => (Code::Denied, "let the switch write there"),
                _ => (
                    Code::Failed,
                    "choose a shorter name, in a directory that the switch may write",
                ),
            };
            code.because(format!("cannot make the socket {path:?}: {error}; {fix}"))
        })?;
        let opened = set_access(path, None, owner, mode)
            .and_then(|inode| Ok(listen(&fd, Backlog::MAXCONN).map(|()| inode)?));
        let inode = opened.map_err(|error| {
            let _ = fs::remove_file(path);
            super::out_of_descriptors(&error).unwrap_or_else(|| cannot_give(path, &error))
        })?;
        Ok((fd, Self { path: path.to_owned(), inode }))
    }

    /// Changes its owner and mode in place, so that a container which has it mounted keeps it.
    pub fn set_access(&self, owner: Owner, mode: FileMode) -> Result<(), Refusal> {
        let changed = set_access(&self.path, Some(self.inode), owner, mode);
        changed.map(drop).map_err(|error| cannot_give(&self.path, &error))
    }

    pub fn exists(&self) -> bool {
        fs::symlink_metadata(&self.path)
            .is_ok_and(|file| file.file_type().is_socket() && file.ino() == self.inode)
    }

    pub fn remove(&self) {
        if self.exists() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
