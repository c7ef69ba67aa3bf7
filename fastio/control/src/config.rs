// SPDX-License-Identifier: MIT
//! The configuration file. Its keys are the command line's options, and take the same values.

use std::io::Read;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::spec::plain_key;
use crate::{PciAddress, PortSpec};

const FORMAT: &str = "1";
const SIZE_MAX: u64 = 16 << 20;
const PATHS: [&str; 5] = ["path", "dir", "state", "gate-key", "gate-body"];

/// A key outside the ports.
#[derive(Clone, Debug)]
pub struct Setting {
    /// In small letters, with `-`.
    pub key: String,
    /// One, or a list's.
    pub values: Vec<String>,
    /// The file and the line.
    pub place: String,
}

/// A file whose ports are each sound.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    /// They have not been checked.
    pub settings: Vec<Setting>,
    /// Each with its file and line.
    pub ports: Vec<(String, PortSpec)>,
    /// It has no key at all, as when it is being written, its disk was full, or it is a pipe that
    /// has been read. Such a file does not say that there are to be no ports.
    pub is_blank: bool,
}

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
}

impl Reader<'_> {
    fn place(&self, at: usize) -> String {
        let line = self.line_ends.partition_point(|&end| end < at) + 1;
        format!("{}:{line}", self.path.display()).replace(char::is_control, " ")
    }

    fn mistake(&self, at: usize, why: impl std::fmt::Display) -> String {
        format!("{}: {why}", self.place(at)).replace(char::is_control, " ")
    }

    fn value(&self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<String, String> {
        Ok(match value.get_ref() {
            DeValue::String(text) if PATHS.contains(&key) && !text.is_empty() => {
                self.path.with_file_name(&**text).to_string_lossy().into_owned()
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Array(_) | DeValue::Table(_) => {
                let why = format!("{key} must be a word or a number; ports start with [[port]]");
                return Err(self.mistake(value.span().start, why));
            }
            // As it is written, since a mode is octal.
            _ => self.text[value.span()].replace('_', ""),
        })
    }

    /// A list's items, or the one value, each with where it starts.
    fn items(
        &self,
        key: &str,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<Vec<(String, usize)>, String> {
        let items = match value.get_ref() {
            // For a list of addresses, that would allow them all.
            DeValue::Array(items) if items.is_empty() => {
                let why = format!("the list of {key} is empty; fill it, or leave it out");
                return Err(self.mistake(value.span().start, why));
            }
            DeValue::Array(items) => &items[..],
            _ => std::slice::from_ref(value),
        };
        items.iter().map(|it| Ok((self.value(key, it)?, it.span().start))).collect()
    }

    fn setting(&self, key: String, value: &Spanned<DeValue<'_>>) -> Result<Setting, String> {
        let values = self.items(&key, value)?.into_iter().map(|it| it.0).collect();
        Ok(Setting { key, values, place: self.place(value.span().start) })
    }

    fn port(&self, port: &Spanned<DeValue<'_>>) -> Result<(String, PortSpec), String> {
        let at = port.span().start;
        let DeValue::Table(table) = port.get_ref() else {
            return Err(self.mistake(at, "a port is a table; start it with [[port]]"));
        };
        let mut entries: Vec<_> =
            table.iter().map(|(key, value)| (plain_key(key.get_ref()), value)).collect();
        entries.sort_by_key(|it| it.1.span().start);
        let mut take = |key: &str| {
            let index = entries.iter().position(|it| it.0 == key);
            let missing = || self.mistake(at, format!("this port has no {key}; add one"));
            let (_, value) = entries.remove(index.ok_or_else(missing)?);
            self.value(key, value).map(|text| (text, value.span().start))
        };
        let ((kind, kind_at), (name, name_at)) = (take("kind")?, take("name")?);
        let kind = kind.parse().map_err(|why| self.mistake(kind_at, why))?;
        let mut spec = PortSpec::new(kind, &PciAddress::as_name(name.trim()));
        spec.check().map_err(|why| self.mistake(name_at, why))?;
        for (key, value) in entries {
            for (item, at) in self.items(&key, value)? {
                // Checking the whole list after each item would take quadratic time.
                let mut alone = PortSpec::new(kind, &spec.name);
                let set = spec.set(&key, item.trim()).and_then(|()| alone.set(&key, item.trim()));
                set.and_then(|()| alone.tenant.check()).map_err(|why| self.mistake(at, why))?;
            }
            spec.check().map_err(|why| self.mistake(value.span().start, why))?;
        }
        Ok((self.place(at), spec))
    }
}

impl ConfigFile {
    /// An error is one line, which starts with the file and the line.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read = std::path::absolute(path).and_then(|whole: PathBuf| {
            std::fs::File::open(path)?.take(SIZE_MAX + 1).read_to_end(&mut bytes)?;
            Ok(whole)
        });
        let whole = read.map_err(|error| format!("cannot read {path:?}: {error}"))?;
        if bytes.len() as u64 > SIZE_MAX {
            return Err(format!("{path:?} has over 16 MiB; check that it is the right file"));
        }
        Self::parse(&whole, &bytes)
    }

    /// As if the bytes were in that file. Other paths are taken from its directory.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, String> {
        // A byte-order mark makes it UTF-16, as some editors on Windows write.
        let text = &encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let line_ends = text.match_indices('\n').map(|it| it.0).collect();
        let reader = Reader { path, text, line_ends };
        let table = DeTable::parse(text).map_err(|error| {
            let why = format!("this is not TOML: {}", error.message());
            reader.mistake(error.span().map_or(0, |span| span.start), why)
        })?;
        let (mut file, mut entries) = (Self::default(), Vec::from_iter(table.get_ref()));
        file.is_blank = entries.is_empty();
        entries.sort_by_key(|it| it.0.span().start);
        for (key, value) in entries {
            let (at, key) = (key.span().start, plain_key(key.get_ref()));
            match (key.as_str(), value.get_ref()) {
                ("port" | "ports", DeValue::Array(ports)) => {
                    for port in ports.iter() {
                        file.ports.push(reader.port(port)?);
                    }
                }
                ("port" | "ports", _) => {
                    return Err(reader.mistake(at, "start each port with [[port]]"));
                }
                ("version", _) if reader.value(&key, value)? == FORMAT => {}
                ("version", _) => {
                    let why = format!("this release reads version {FORMAT}; use a newer pvio");
                    return Err(reader.mistake(at, why));
                }
                _ if file.settings.iter().any(|it| it.key == key) => {
                    return Err(reader.mistake(at, format!("{key} is given twice; keep one")));
                }
                _ => file.settings.push(reader.setting(key, value)?),
            }
        }
        Ok(file)
    }
}
