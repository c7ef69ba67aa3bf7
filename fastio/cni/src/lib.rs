// SPDX-License-Identifier: MIT
//! The CNI plugin, which gives a pod a port on a running switch. `docs/cni.md` is its manual.
//!
//! The plugin has the runtime's rights, and the daemon does not. So the plugin does all that takes
//! entering the pod's namespace, and names that namespace to the daemon by a number and a mark.
#![forbid(unsafe_code)]

mod add;
mod attachment;
mod check;
mod config;
mod delete;
mod error;
mod ipam;
mod options;
mod outcome;
mod sandbox;
mod switch;
mod version;

use std::io::{self, Read, Write};
use std::process::ExitCode;

use serde_json::{Value, json};

use self::attachment::{Attachment, variable};
use self::config::Config;
use self::error::{Code, Result};
use self::version::Version;

/// A GC's list of 100,000 attachments would fit.
const INPUT_MAX: u64 = 16 << 20;

fn read_input() -> Result<Vec<u8>> {
    let mut input = Vec::new();
    io::stdin().take(INPUT_MAX + 1).read_to_end(&mut input).map_err(|error| {
        Code::Io.because(format!("cannot read the configuration from standard input: {error}"))
    })?;
    if input.len() as u64 > INPUT_MAX {
        return Err(Code::Config.because("the configuration has over 16 MiB; check the file"));
    }
    Ok(input)
}

/// Returns what to print. It sets `version` as soon as the input has named one.
fn run(version: &mut String) -> Result<Option<Value>> {
    let command = variable("CNI_COMMAND")?;
    let since = match command.as_str() {
        "ADD" | "DEL" | "VERSION" => Version::ALL[0],
        "CHECK" => Version::V0_4,
        "GC" | "STATUS" => Version::V1_1,
        _ => {
            return Err(Code::Environment.because(format!(
                "CNI_COMMAND is {command:?}; use ADD, DEL, CHECK, GC, STATUS or VERSION"
            )));
        }
    };
    let input = serde_json::from_slice::<Value>(&read_input()?);
    if let Some(named) = input.as_ref().ok().and_then(|input| input["cniVersion"].as_str()) {
        *version = named.to_owned();
    }
    if command == "VERSION" {
        return Ok(Some(json!({"cniVersion": version, "supportedVersions": Version::ALL})));
    }
    let config = Config::new(input.map_err(|error| {
        Code::Decoding.because(format!("the configuration is not JSON: {error}; mend it"))
    })?)?;
    if config.version < since {
        return Err(Code::Version.because(format!(
            "{command} came with version {since}, and the configuration has {version}; raise its cniVersion"
        )));
    }
    match config.check_dir() {
        // No ADD can have got past that.
        Err(_) if command == "DEL" => return Ok(None),
        checked => checked?,
    }
    let attachment = || Attachment::from_environment(&config);
    match command.as_str() {
        "ADD" => return Ok(Some(add::add(&config, &attachment()?)?.into_json(config.version))),
        "DEL" => delete::delete(&config, &attachment()?),
        "CHECK" => check::check(&config, &attachment()?),
        "GC" => delete::collect_garbage(&config),
        _ => check::status(&config),
    }
    .map(|()| None)
}

/// Does what `CNI_COMMAND` says, with the configuration on standard input.
pub fn main() -> ExitCode {
    let mut version = Version::V1_1.to_string();
    let (output, status) = match run(&mut version) {
        Ok(output) => (output, ExitCode::SUCCESS),
        Err(error) => (Some(error.to_json(&version)), ExitCode::FAILURE),
    };
    match output.map(|output| writeln!(io::stdout(), "{output}")) {
        Some(Err(_)) => ExitCode::FAILURE,
        _ => status,
    }
}
