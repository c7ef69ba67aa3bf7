// SPDX-License-Identifier: MIT
//! A configuration file's settings, which are read as the options of the same names.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use clap::Parser;
use clap::error::ErrorKind;
use pvio_control::on_or_off;
use pvio_switch::{ConfigFile, Setting};

use crate::args::one_line;

const NOT_SETTINGS: [&str; 5] = ["config", "check", "json", "port", "help"];

fn options<Args: Parser>(Setting { key, values, .. }: &Setting) -> Result<Vec<String>, String> {
    let command = Args::command();
    let named = command.get_arguments().filter_map(|it| Some((it.get_long()?, it.get_action())));
    let known: Vec<_> = named.filter(|it| !NOT_SETTINGS.contains(&it.0)).collect();
    match known.iter().find(|it| it.0 == key).map(|it| it.1) {
        Some(clap::ArgAction::SetTrue) => {
            Ok(Vec::from_iter(on_or_off(key, &values.join(","))?.then(|| format!("--{key}"))))
        }
        Some(clap::ArgAction::Append) => {
            Ok(values.iter().map(|it| format!("--{key}={it}")).collect())
        }
        Some(_) => Ok(vec![format!("--{key}={}", values.join(","))]),
        None => {
            let keys: Vec<_> = known.iter().map(|it| it.0).collect();
            Err(format!("there is no setting {key:?}; there are {}", keys.join(", ")))
        }
    }
}

/// Reads a file, and checks each setting where it stands.
pub fn read<Args: Parser>(path: &Path) -> Result<ConfigFile, String> {
    let (file, mut all) = (ConfigFile::read(path)?, vec!["switch".to_owned()]);
    let mut unfinished = None;
    for setting in &file.settings {
        let blame = |why| format!("{}: {why}", setting.place);
        all.extend(options::<Args>(setting).map_err(blame)?);
        unfinished = match Args::try_parse_from(&all) {
            Ok(_) => None,
            // What it needs may come later.
            Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
                unfinished.or(Some(blame(crate::signing::HALF_A_TRUST.into())))
            }
            Err(error) => return Err(blame(one_line(&error))),
        };
    }
    unfinished.map_or(Ok(file), Err)
}

/// The settings that the command line does not override.
fn in_force(file: &ConfigFile) -> impl Iterator<Item = &Setting> {
    file.settings.iter().filter(|setting| {
        let option = format!("--{}", setting.key);
        !std::env::args_os().any(|it| it.to_string_lossy().split('=').next() == Some(&option))
    })
}

/// Puts the line before an error, if the option at fault came from the file.
pub fn blame(file: &ConfigFile, key: &str, error: anyhow::Error) -> anyhow::Error {
    match in_force(file).find(|it| it.key == key) {
        Some(setting) => error.context(setting.place.clone()),
        None => error,
    }
}

/// For a file from [`read`], in a program that was run as `pvio switch`.
pub fn under_command_line<Args: Parser>(file: &ConfigFile) -> Result<Args, clap::Error> {
    // Or a list would be added to, and keep keys or kinds that were meant to go.
    let settings = in_force(file).flat_map(options::<Args>).flatten().map(OsString::from);
    let mut given = std::env::args_os().skip(1);
    Args::try_parse_from(given.next().into_iter().chain(settings).chain(given))
}

/// The keys whose values differ.
pub fn changed(old: &ConfigFile, new: &ConfigFile) -> Vec<String> {
    let [old, new] = [old, new]
        .map(|file| BTreeSet::from_iter(file.settings.iter().map(|it| (&it.key, &it.values))));
    let keys: BTreeSet<_> = old.symmetric_difference(&new).map(|it| it.0.clone()).collect();
    keys.into_iter().collect()
}
