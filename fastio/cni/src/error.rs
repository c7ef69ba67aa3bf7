// SPDX-License-Identifier: MIT
//! The specification's errors.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub type Result<T> = std::result::Result<T, Error>;

/// Those below 100 are the specification's.
#[derive(Clone, Copy)]
pub enum Code {
    Version = 1,
    UnsupportedField = 2,
    UnknownContainer = 3,
    Environment = 4,
    Io = 5,
    Decoding = 6,
    Config = 7,
    TryAgain = 11,
    Unavailable = 50,
    /// And the pods that exist may be cut off.
    Down = 51,
    /// The switch or the kernel has refused.
    Refused = 100,
    /// The attachment is not as ADD left it.
    Broken = 101,
}

/// Ours, or an IPAM plugin's.
#[derive(Serialize, Deserialize)]
pub struct Error {
    pub code: u32,
    /// The cause and the fix.
    pub msg: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    details: String,
}

impl Code {
    pub fn because(self, message: impl Display) -> Error {
        Error { code: self as u32, msg: message.to_string(), details: String::new() }
    }
}

impl Error {
    pub fn to_json(&self, version: &str) -> Value {
        let mut error = json!(self);
        error["cniVersion"] = version.into();
        error
    }
}

/// For work that goes on after a failure. The error has the first one's code, and every message.
pub fn all_of(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    let join =
        |all: Error, next: Error| Error { msg: format!("{}. Also, {}", all.msg, next.msg), ..all };
    errors.reduce(join).map_or(Ok(()), Err)
}
