// SPDX-License-Identifier: MIT
//! Where a switch keeps its sockets.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

const SYSTEM: &str = "/run/pvio";
/// The most bytes of a path that `sockaddr_un` has room for.
pub const SOCKET_PATH_MAX: usize = 107;

/// A switch's directory. Its own files do not end in `.sock`, so no port's name can clash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dir(pub PathBuf);

fn from_env(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

impl Dir {
    /// Chooses a daemon's directory: `given`, else `$PVIO_DIR`, else `$XDG_RUNTIME_DIR/pvio`, else
    /// `/run/pvio`.
    pub fn to_serve(given: Option<PathBuf>) -> Self {
        let user = || Some(from_env("XDG_RUNTIME_DIR")?.join("pvio"));
        Self(given.or_else(|| from_env("PVIO_DIR")).or_else(user).unwrap_or_else(|| SYSTEM.into()))
    }

    /// Chooses a directory that is the same for every user: `given`, else `$PVIO_DIR`, else `/run/pvio`.
    pub fn of_system(given: Option<PathBuf>) -> Self {
        Self(given.or_else(|| from_env("PVIO_DIR")).unwrap_or_else(|| SYSTEM.into()))
    }

    /// Chooses a client's directory as [`Dir::to_serve`] does. But if none was named, and only
    /// `/run/pvio` holds a switch's sockets, it chooses that one.
    pub fn to_use(given: Option<PathBuf>) -> Self {
        let chosen = given.is_some() || from_env("PVIO_DIR").is_some();
        let (dir, system) = (Self::to_serve(given), Self(SYSTEM.into()));
        let has_sockets = |dir: &Self| {
            let mut files = dir.0.read_dir().into_iter().flatten().flatten();
            dir.control().exists()
                || files.any(|file| file.path().extension() == Some("sock".as_ref()))
        };
        if !chosen && !has_sockets(&dir) && has_sockets(&system) { system } else { dir }
    }

    /// Returns the path of the control socket.
    pub fn control(&self) -> PathBuf {
        self.0.join("switch.ctl")
    }

    /// Returns the path of the keeper's socket.
    pub fn keeper(&self) -> PathBuf {
        self.0.join("keeper.ctl")
    }

    /// Returns the path at which a keeper that no daemon has started waits to be taken.
    pub fn offered_keeper(&self) -> PathBuf {
        self.0.join("keeper.offer")
    }

    /// Returns the path of an `app` port's own socket, for a port without `path=`.
    pub fn port(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.sock"))
    }
}

/// Calls `act` with a name for `path` that fits a socket address, however deep its directory is.
pub fn with_short_path<T>(path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) if path.as_os_str().len() > SOCKET_PATH_MAX => {
            let parent = open(parent, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
            act(&Path::new(&format!("/proc/self/fd/{}", parent.as_raw_fd())).join(name))
        }
        _ => act(path),
    }
}
