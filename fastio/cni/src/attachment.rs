// SPDX-License-Identifier: MIT
//! Which container and which of its interfaces a call is about.

use std::env;

use pvio_control::{Pod, check_pod_id};
use sha2::{Digest, Sha256};

use crate::config::Config;
use crate::error::{Code, Result};

/// How much of a container's ID the runtimes' tools show.
const SHORT_ID: usize = 12;

/// In CNI's sense: one container's one interface in one network.
pub struct Attachment {
    pub container: String,
    pub ifname: String,
    /// The name of its port.
    pub port: String,
}

/// One that the call needs.
pub fn variable(name: &str) -> Result<String> {
    env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
        Code::Environment.because(format!("{name} is missing, or is not UTF-8 text; set it"))
    })
}

/// A value in `CNI_ARGS`. Every plugin of a chain gets the same, so other keys are no mistake.
pub fn argument(key: &str) -> Option<String> {
    let all = env::var_os("CNI_ARGS")?.to_string_lossy().into_owned();
    let mut pairs = all.split(';').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.rfind(|(name, value)| *name == key && !value.is_empty())?;
    Some(value.to_owned())
}

impl Attachment {
    /// The port's name depends on the network too. Otherwise the DEL after an ADD that found its
    /// interface's name taken would delete the port of the network that has it.
    pub fn new(network: &str, container: &str, ifname: &str) -> Self {
        let hash = Sha256::digest([network, container, ifname].join("\0"));
        let hash: String = hash[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let short: String = container.chars().take(SHORT_ID).collect();
        let (container, ifname) = (container.to_owned(), ifname.to_owned());
        Self { container, ifname, port: format!("{short}-{hash}") }
    }

    pub fn from_environment(config: &Config) -> Result<Self> {
        let container = variable("CNI_CONTAINERID")?;
        check_pod_id(&container)
            .map_err(|why| Code::Environment.because(format!("CNI_CONTAINERID: {why}")))?;
        Ok(Self::new(&config.network, &container, &variable("CNI_IFNAME")?))
    }

    /// How each mark that is made for it begins.
    pub fn mark_prefix(&self) -> String {
        format!("pvio-{}-", self.port)
    }

    /// Describes it to the daemon, with a new mark and as yet no nsid or mount.
    pub fn pod(&self, config: &Config) -> Result<Pod> {
        // A pod's manifest can name its UID in a mount, but not the ID of its container.
        let directory = argument("K8S_POD_UID").unwrap_or_else(|| self.container.clone());
        check_pod_id(&directory)
            .map_err(|why| Code::Environment.because(format!("K8S_POD_UID in CNI_ARGS: {why}")))?;
        let name = argument("K8S_POD_NAMESPACE").into_iter().chain(argument("K8S_POD_NAME"));
        Ok(Pod {
            network: config.network.clone(),
            container: self.container.clone(),
            ifname: self.ifname.clone(),
            name: name.reduce(|space, name| format!("{space}/{name}")),
            directory,
            nsid: -1,
            mount: None,
            mark: format!("{}{:016x}", self.mark_prefix(), fastrand::u64(..)),
        })
    }
}
