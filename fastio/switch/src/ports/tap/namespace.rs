// SPDX-License-Identifier: MIT
//! The network namespace that a `tap` port's `netns=` names. These calls may wait for a file system.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use pvio_control::Code;

use crate::ports::{OpenError, Placement};
use crate::sys::netlink::{Destination, nsid_of, nsid_of_process};
use crate::sys::out_of_descriptors;
use crate::sys::tun::Tun;

/// Where `ip netns add` mounts namespaces.
const NAMED_NAMESPACES: &str = "/run/netns";
/// As many as the kernel follows.
const LINKS_MAX: usize = 40;

/// What `netns=` says, and the file that this leads to.
pub struct Namespace<'a> {
    given: &'a str,
    path: PathBuf,
}

/// The inode of the namespace that an interface is in. No other namespace has it meanwhile.
pub fn inode_of(tun: &Tun) -> Option<u64> {
    Some(nix::sys::stat::fstat(tun.namespace().ok()?).ok()?.st_ino)
}

/// Whether the name `given` has passed from the namespace with the inode `home` to another. It is
/// asked regularly for each port, so the usual answer takes one system call.
pub fn placement(given: &str, tun: &Tun, home: Option<u64>) -> Placement {
    let file = || Path::new(NAMED_NAMESPACES).join(given).metadata();
    let is_renamed = home.is_some_and(|home| file().is_ok_and(|file| file.ino() != home));
    let other = is_renamed.then(|| Namespace::find(given)).filter(|it| !it.is_through_a_process());
    if other.is_some_and(|other| other.open().is_ok() && !other.has(tun)) {
        Placement::LeftBehind
    } else {
        Placement::Unknown
    }
}

impl<'a> Namespace<'a> {
    /// Follows symbolic links until they reach `/proc`, as one that is made for Docker does.
    pub fn find(given: &'a str) -> Self {
        let mut path = Path::new(NAMED_NAMESPACES).join(given);
        for _ in 0..LINKS_MAX {
            let parent = path.parent().filter(|_| !path.starts_with("/proc"));
            let Some(parent) = parent.and_then(|parent| parent.canonicalize().ok()) else { break };
            path = parent.join(path.file_name().unwrap_or_default());
            match fs::read_link(&path) {
                Ok(target) if !path.starts_with("/proc") => path = parent.join(target),
                _ => break,
            }
        }
        Self { given, path }
    }

    /// Whether it is reached through a process, whose ID may be another's later.
    pub fn is_through_a_process(&self) -> bool {
        self.path.starts_with("/proc")
    }

    /// The process or thread in `/proc/PID/ns/net` or `/proc/PID/task/TID/ns/net`.
    fn process(&self) -> Option<u32> {
        match self.path.to_str()?.split('/').collect::<Vec<_>>()[..] {
            ["", "proc", id, "ns", "net"] | ["", "proc", _, "task", id, "ns", "net"] => {
                id.parse().ok()
            }
            _ => None,
        }
    }

    pub fn open(&self) -> io::Result<Destination> {
        if let Some(pid) = self.process() {
            return Ok(Destination::Process(pid));
        }
        // Without that flag, opening a named pipe would wait for a writer.
        let file =
            File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&self.path)?;
        nsid_of(file.as_fd())?;
        Ok(Destination::Open(file))
    }

    /// Whether the interface is in it now.
    pub fn has(&self, tun: &Tun) -> bool {
        let nsid = match self.open() {
            Ok(Destination::Open(file)) => nsid_of(file.as_fd()).ok(),
            Ok(Destination::Process(pid)) => nsid_of_process(pid).map(Some),
            Err(_) => None,
        };
        nsid.is_some() && nsid == tun.link().ok().map(|link| link.id.nsid)
    }

    /// Explains why that interface could not be put in it.
    pub fn refusal(&self, interface: &str, error: io::Error) -> OpenError {
        use OpenError::{Busy, Impossible, Missing};
        let because = |code: Code, why: &str| {
            code.because(format!("cannot put {interface} in the namespace {:?}: {why}", self.given))
        };
        if let Some(refusal) = out_of_descriptors(&error) {
            return Busy(refusal);
        }
        match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
            Errno::ESRCH | Errno::ENOENT if self.is_through_a_process() => Impossible(because(
                Code::NotFound,
                "there is no such process; give its ID as the switch sees it, or /run/netns/NAME for a name that is a number",
            )),
            Errno::ENOENT => Missing(because(
                Code::NotFound,
                "it does not exist; make it, or choose one that `ip netns` lists",
            )),
            // `ip netns add` makes an empty file first, and then mounts the namespace on it.
            Errno::EINVAL => {
                Missing(because(Code::Invalid, "that file is no network namespace; check the path"))
            }
            Errno::EEXIST => Busy(because(
                Code::Taken,
                "it has an interface of that name; choose another with ifname=",
            )),
            _ => Impossible(because(
                Code::Denied,
                &format!("{error}; give the ID of a process in it, or a name from `ip netns`"),
            )),
        }
    }
}
