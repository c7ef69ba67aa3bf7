// SPDX-License-Identifier: MIT
//! The plugin to which addresses are delegated.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use serde_json::{Map, Value, json};

use crate::attachment::{Attachment, variable};
use crate::config::Config;
use crate::error::{Code, Error, Result};
use crate::outcome::Outcome;
use crate::version::Version;

pub struct Ipam<'a> {
    config: &'a Config,
    name: String,
    program: PathBuf,
}

fn communicate(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pipe = child.stdin.take();
    std::thread::scope(|scope| {
        // It may answer, or end, before it has read everything.
        scope.spawn(|| pipe.map(|mut pipe| pipe.write_all(input)));
        child.wait_with_output()
    })
}

impl<'a> Ipam<'a> {
    /// Returns `None` for a network without addresses.
    pub fn of(config: &'a Config) -> Result<Option<Self>> {
        let keys: Map<String, Value> = config.get("ipam")?.unwrap_or_default();
        let name = match keys.get("type").and_then(Value::as_str) {
            Some(name) if !name.is_empty() && !name.contains('/') && name != "pvio" => name,
            _ if keys.values().all(|value| value.is_null() || value == "") => return Ok(None),
            _ => {
                let why =
                    "ipam has no usable type; give it the name of a plugin, such as host-local";
                return Err(Code::Config.because(why));
            }
        };
        let path = variable("CNI_PATH")?;
        let directories = env::split_paths(&path).filter(|it| !it.as_os_str().is_empty());
        let program =
            directories.map(|it| it.join(name)).find(|it| it.is_file()).ok_or_else(|| {
                Code::Config.because(format!(
                "the IPAM plugin {name:?} is not in CNI_PATH, which is {path:?}; install it there"
            ))
            })?;
        Ok(Some(Self { config, name: name.to_owned(), program }))
    }

    /// Whether it is known to work before the pod has its interface. `dhcp`, for one, does not.
    pub fn needs_no_interface(&self) -> bool {
        ["host-local", "static", "whereabouts"].contains(&self.name.as_str())
    }

    /// With `about`, the call is for that attachment and not the one in our own environment.
    fn run(&self, verb: &str, version: Version, about: Option<&Attachment>) -> Result<Vec<u8>> {
        let (name, mut input) = (&self.name, json!(self.config.keys));
        input["cniVersion"] = json!(version);
        if let Some(previous) = input.get_mut("prevResult").filter(|it| it.is_object()) {
            previous["cniVersion"] = json!(version);
        }
        let mut command = Command::new(&self.program);
        command.env("CNI_COMMAND", verb);
        if let Some(Attachment { container, ifname, .. }) = about {
            command.env("CNI_CONTAINERID", container).env("CNI_IFNAME", ifname);
            command.env_remove("CNI_NETNS");
        }
        let done = communicate(&mut command, input.to_string().as_bytes()).map_err(|error| {
            Code::Io.because(format!("cannot run {:?}: {error}; install it again", self.program))
        })?;
        if done.status.success() {
            return Ok(done.stdout);
        }
        let mut error = serde_json::from_slice::<Error>(&done.stdout).unwrap_or_else(|_| {
            Code::Io.because(format!("it ended with {}; see the runtime's log", done.status))
        });
        error.msg = format!("the IPAM plugin {name}: {}", error.msg);
        Err(error)
    }

    fn lacks_1_1(&self) -> bool {
        let said = self.run("VERSION", Version::V1_1, None).ok();
        let said = said.and_then(|said| serde_json::from_slice::<Value>(&said).ok());
        let versions = said.as_ref().and_then(|said| said["supportedVersions"].as_array());
        versions.is_some_and(|versions| !versions.contains(&json!(Version::V1_1)))
    }

    /// Distributions still ship plugins that stop at version 1.0. That has the same results as 1.1,
    /// but no GC or STATUS, so such a plugin is spared those.
    pub fn call(&self, verb: &str, about: Option<&Attachment>) -> Result<Vec<u8>> {
        match self.run(verb, self.config.version, about) {
            Err(_) if self.config.version == Version::V1_1 && self.lacks_1_1() => match verb {
                "GC" | "STATUS" => Ok(Vec::new()),
                _ => self.run(verb, Version::V1_0, about),
            },
            done => done,
        }
    }

    pub fn add(&self) -> Result<Outcome> {
        let unusable = |why: &dyn std::fmt::Display| {
            Code::Decoding.because(format!(
                "cannot use the result of the IPAM plugin {}: {why}; check the settings in ipam",
                self.name
            ))
        };
        let outcome: Outcome =
            serde_json::from_slice(&self.call("ADD", None)?).map_err(|error| unusable(&error))?;
        if outcome.ips.is_empty() { Err(unusable(&"it has no address")) } else { Ok(outcome) }
    }
}

/// Passes the call on, if the network has an IPAM plugin.
pub fn delegate(config: &Config, verb: &str, about: Option<&Attachment>) -> Result<()> {
    Ipam::of(config)?.map(|ipam| ipam.call(verb, about)).transpose().map(drop)
}
