// SPDX-License-Identifier: MIT
//! Listening sockets, and their files.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::sys::socket::{
    AddressFamily, Backlog, SockFlag, SockType, UnixAddr, accept4, bind, listen, socket,
};
use nix::sys::stat::Mode;
use nix::unistd::geteuid;
use pvio_control::{Client, Code, Error, FileMode, Owner, Refusal, with_short_path};
use serde::{Deserialize, Serialize};

/// A socket's file. It is known by its inode too, so that nobody else's is ever removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SocketFile {
    pub path: PathBuf,
    inode: u64,
}

impl SocketFile {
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

fn clear_stale(path: &Path) -> Result<(), Refusal> {
    let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
    if !file.file_type().is_socket() {
        return Err(Code::Taken.because(format!(
            "{path:?} exists and is not a socket; move it, or choose another path"
        )));
    }
    // We cannot try one that an earlier switch gave away, but nobody else listens in our directory.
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

/// Works through a handle, so that a link put in the socket's place gains nothing.
fn set_access(path: &Path, owner: Owner, mode: FileMode) -> io::Result<u64> {
    let handle = open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    let handle = fs::File::from(handle);
    let file = handle.metadata()?;
    if !file.file_type().is_socket() || file.nlink() != 1 {
        return Err(io::Error::other("something else has taken its place"));
    }
    let name = format!("/proc/self/fd/{}", handle.as_raw_fd());
    fs::set_permissions(&name, Permissions::from_mode(mode.0))?;
    std::os::unix::fs::chown(&name, owner.uid, owner.gid)?;
    Ok(file.ino())
}

/// Nobody can connect until the owner and mode are set, since it does not listen before.
pub fn create(path: &Path, owner: Owner, mode: FileMode) -> Result<(OwnedFd, SocketFile), Refusal> {
    clear_stale(path)?;
    let refuse = |error: io::Error, fix: &str| {
        let code =
            if error.kind() == ErrorKind::PermissionDenied { Code::Denied } else { Code::Failed };
        code.because(format!("cannot make the socket {path:?}: {error}; {fix}"))
    };
    let bound = with_short_path(path, |short| {
        let fd = socket(
            AddressFamily::Unix,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
            None,
        )?;
        bind(fd.as_raw_fd(), &UnixAddr::new(short)?)?;
        Ok(fd)
    });
    let fd = bound.map_err(|error| {
        refuse(error, "check that its directory exists and that the switch may write there")
    })?;
    let opened = set_access(path, owner, mode)
        .and_then(|inode| Ok(listen(&fd, Backlog::MAXCONN).map(|()| inode)?));
    let inode = opened.map_err(|error| {
        let _ = fs::remove_file(path);
        refuse(error, "only a switch with root or CAP_CHOWN can give it to another user")
    })?;
    Ok((fd, SocketFile { path: path.to_owned(), inode }))
}

pub fn accept(listener: &OwnedFd) -> nix::Result<OwnedFd> {
    // SAFETY: a new descriptor that nothing else owns.
    accept4(listener.as_raw_fd(), SockFlag::SOCK_CLOEXEC)
        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
