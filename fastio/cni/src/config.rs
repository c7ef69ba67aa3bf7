// SPDX-License-Identifier: MIT
//! The network's configuration. A DEL follows even an ADD that failed for a mistake in it, and must
//! succeed, so each part is checked only when it is needed.

use pvio_control::{Dir, check_pod_id};
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::{Code, Result};
use crate::version::Version;

pub struct Config {
    pub version: Version,
    pub network: String,
    pub dir: Dir,
    /// All of it, as it came.
    pub keys: Map<String, Value>,
}

/// People write a key in several ways, and the plugins in Go take any case.
pub fn is_same_key(one: &str, other: &str) -> bool {
    let plain = |key: &str| key.trim().to_ascii_lowercase().replace(['-', '_'], "");
    plain(one) == plain(other)
}

fn get<'a, T: Deserialize<'a>>(keys: &'a Map<String, Value>, key: &str) -> Result<Option<T>> {
    let mut found = keys.iter().filter(|(name, value)| is_same_key(name, key) && !value.is_null());
    let value = found.next().map(|(_, value)| T::deserialize(value)).transpose();
    if found.next().is_some() {
        return Err(Code::Config.because(format!("{key} is given twice; keep one")));
    }
    value.map_err(|error| Code::Decoding.because(format!("cannot read {key}: {error}; mend it")))
}

impl Config {
    pub fn new(input: Value) -> Result<Self> {
        let Value::Object(keys) = input else {
            return Err(
                Code::Decoding.because("the configuration is no JSON object; write it in {}")
            );
        };
        let version = Version::named(get(&keys, "cniVersion")?)?;
        let network: String = get(&keys, "name")?.unwrap_or_default();
        check_pod_id(&network)
            .map_err(|why| Code::Config.because(format!("the network's name {why}")))?;
        // What a shell has in `XDG_RUNTIME_DIR` must not send a DEL to another switch than the ADD.
        let dir = Dir::of_system(get(&keys, "dir")?);
        Ok(Self { version, network, dir, keys })
    }

    pub fn check_dir(&self) -> Result<()> {
        let Dir(dir) = &self.dir;
        dir.is_absolute().then_some(()).ok_or_else(|| {
            Code::Config.because(format!(
                "dir is {dir:?}, but a runtime's working directory is unknown; give an absolute path"
            ))
        })
    }

    /// A key's value, unless it is missing or null.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        get(&self.keys, key)
    }
}
