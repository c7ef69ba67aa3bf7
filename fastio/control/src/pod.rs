// SPDX-License-Identifier: MIT
//! Pods' ports, which the CNI plugin asks for, and their files in the switch's directory.

use std::fmt;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Dir, PortSpec, check_interface_name};

/// The longest name of a file.
const ID_MAX: usize = 255;

/// The pod that a port is for. The port ends with the pod's network namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// The name of the CNI network.
    pub network: String,
    /// The runtime's ID for it.
    pub container: String,
    /// The name of its interface, or of its socket without `.sock`.
    pub ifname: String,
    /// What people call it, if the runtime has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The name of the directory for its sockets.
    pub directory: String,
    /// The number that the daemon's namespace has for the pod's.
    pub nsid: i32,
    /// A random alternative name of the pod's loopback interface. Another namespace may get the
    /// pod's nsid later, but not this.
    pub mark: String,
    /// It is set if the plugin makes the interface inside the pod. The interface's descriptors then
    /// keep the namespace from ending, so the pod counts as dead once this mount has gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<NamespaceMount>,
}

/// Where a runtime has mounted a network namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceMount {
    path: PathBuf,
    /// The device and inode of the namespace, and of the directory that it is mounted in.
    namespace: [u64; 2],
    directory: [u64; 2],
}

fn identity(file: fs::Metadata) -> [u64; 2] {
    [file.dev(), file.ino()]
}

impl NamespaceMount {
    /// Returns `None` unless that open namespace is mounted at `path`. A link, as in `/proc`, is no
    /// mount.
    pub fn find(path: &Path, namespace: &fs::File) -> Option<Self> {
        let directory = path.parent()?.canonicalize().ok()?;
        let mount = Self {
            path: directory.join(path.file_name()?),
            namespace: identity(namespace.metadata().ok()?),
            directory: identity(directory.metadata().ok()?),
        };
        (mount.path.to_str().is_some() && mount.exists()?).then_some(mount)
    }

    /// Returns `None` if this process cannot tell, as when it has other mounts than the runtime.
    pub fn exists(&self) -> Option<bool> {
        self.path.parent()?.metadata().ok().map(identity).filter(|it| *it == self.directory)?;
        match self.path.symlink_metadata() {
            // A plain file is what lies under a mount that we do not see.
            Ok(file) => (file.dev() == self.namespace[0]).then(|| identity(file) == self.namespace),
            Err(error) => (error.kind() == ErrorKind::NotFound).then_some(false),
        }
    }
}

/// Checks a network's name or a container's ID, by the rule of the CNI specification.
pub fn check_pod_id(id: &str) -> Result<(), String> {
    let is_plain = id.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-.".contains(&c));
    if is_plain && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.len() <= ID_MAX {
        return Ok(());
    }
    Err(format!(
        "{id:?} is not valid; use 1 to {ID_MAX} letters, digits, '_', '-' or '.', with a letter or digit first"
    ))
}

impl Pod {
    /// Its words end up in paths and logs.
    pub(crate) fn check(&self) -> Result<(), String> {
        let ids = [&self.network, &self.container, &self.directory, &self.mark];
        ids.into_iter().try_for_each(|id| check_pod_id(id))?;
        check_interface_name(&self.ifname)
    }

    /// Where its socket is, if its port has one and no `path=`.
    pub fn socket(&self, dir: &Dir) -> PathBuf {
        dir.0.join("pods").join(&self.directory).join(format!("{}.sock", self.ifname))
    }

    /// Removes that socket, and each directory above it that is then empty.
    pub fn remove_socket(&self, dir: &Dir) {
        let socket = self.socket(dir);
        let _ = fs::remove_file(&socket);
        let _ = socket.ancestors().skip(1).take(2).try_for_each(fs::remove_dir);
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "{}, ", name.escape_debug()))?;
        write!(
            f,
            "container {}, as {} in the network {}",
            self.container, self.ifname, self.network
        )
    }
}

/// A directory with a small file for each pod's port, under the port's name. One file for all
/// would have to be locked, and written whole for each pod.
pub struct PodFiles(PathBuf);

impl PodFiles {
    /// The daemon's, each with a [`PortSpec`]. A port lasts only as long as its file, so the plugin
    /// can delete one while no daemon runs.
    pub fn ports(dir: &Dir) -> Self {
        Self(dir.0.join("pod-ports"))
    }

    /// The plugin's, each with the [`Pod`] that may have addresses from an IPAM plugin. They outlast
    /// the ports, so that a GC can free the addresses of pods that the daemon has found dead.
    pub fn leases(dir: &Dir) -> Self {
        Self(dir.0.join("pod-leases"))
    }

    /// That port's file.
    pub fn path(&self, port: &str) -> PathBuf {
        self.0.join(port)
    }

    /// The names of the ports that have a file.
    pub fn names(&self) -> Vec<String> {
        let files = self.0.read_dir().into_iter().flatten().flatten();
        let names = files.filter_map(|file| file.file_name().into_string().ok());
        names.filter(|name| !name.starts_with('.')).collect()
    }

    /// Reads a port's file.
    pub fn read<T: serde::de::DeserializeOwned>(&self, port: &str) -> io::Result<T> {
        Ok(serde_json::from_slice(&fs::read(self.path(port))?)?)
    }

    /// Replaces a port's file in one step. It does not wait for the disk: no pod outlives a reboot.
    pub fn write(&self, port: &str, contents: &impl Serialize) -> io::Result<()> {
        let (draft, bytes) = (self.path(&format!(".{port}")), serde_json::to_vec(contents)?);
        let written = loop {
            match fs::write(&draft, &bytes) {
                // The directory goes with its last file, which another process may remove at any time.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    match fs::create_dir(&self.0) {
                        Err(error)
                            if error.kind() != ErrorKind::AlreadyExists || self.0.is_symlink() =>
                        {
                            break Err(error);
                        }
                        _ => {}
                    }
                }
                written => break written,
            }
        };
        written.and_then(|()| fs::rename(&draft, self.path(port))).inspect_err(|_| {
            let _ = (fs::remove_file(&draft), fs::remove_dir(&self.0));
        })
    }

    /// Removes a port's file, if it has one.
    pub fn remove(&self, port: &str) -> io::Result<()> {
        match fs::remove_file(self.path(port)) {
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Err(error)
            }
            _ => {
                let _ = fs::remove_dir(&self.0);
                Ok(())
            }
        }
    }
}

impl PortSpec {
    /// Whether it is a pod's interface. That cannot be made a second time, since only the plugin can
    /// give it its addresses.
    pub fn is_pods_interface(&self) -> bool {
        self.pod.is_some() && self.ifname.is_some()
    }

    /// Its pod, if its socket belongs in that pod's own directory.
    pub fn pod_with_socket(&self) -> Option<&Pod> {
        self.pod.as_ref().filter(|_| self.ifname.is_none() && self.path.is_none())
    }
}
