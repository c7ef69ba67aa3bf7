// SPDX-License-Identifier: MIT
//! Who may use a socket.

use std::fmt;
use std::str::FromStr;

use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

/// A socket's owner: `USER`, `USER:GROUP` or `:GROUP`, by name or number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// With `None`, the socket keeps the daemon's ID.
    pub uid: Option<u32>,
    /// With `None`, the socket keeps the daemon's ID.
    pub gid: Option<u32>,
}

impl FromStr for Owner {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let id = |what: &str, name: &str, found: Option<u32>| match found.or(name.parse().ok()) {
            None if !name.is_empty() => {
                Err(format!("there is no {what} {name:?}; give one that exists, or a number"))
            }
            id => Ok(id),
        };
        Ok(Self {
            uid: id(
                "user",
                user,
                User::from_name(user).ok().flatten().map(|user| user.uid.as_raw()),
            )?,
            gid: id(
                "group",
                group,
                Group::from_name(group).ok().flatten().map(|group| group.gid.as_raw()),
            )?,
        })
    }
}

/// Prints numeric IDs, in the form that `from_str` reads.
impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uid.iter().try_for_each(|uid| write!(f, "{uid}"))?;
        self.gid.iter().try_for_each(|gid| write!(f, ":{gid}"))
    }
}

/// A socket's permissions, written in octal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileMode(pub u32);

impl Default for FileMode {
    fn default() -> Self {
        Self(0o600)
    }
}

impl fmt::Display for FileMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:03o}", self.0)
    }
}

impl FromStr for FileMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
            Ok(mode @ ..=0o777) => Ok(Self(mode)),
            _ => Err(format!(
                "{text:?} is not a socket's permissions; write them in octal, such as 660"
            )),
        }
    }
}
