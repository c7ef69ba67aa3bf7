// SPDX-License-Identifier: MIT
//! The configuration file. Its keys are the command line's options, and take the same values.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use pvio_control::{PortOption, PortSpec, plain_key};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::comments::Stripped;
use super::port::{check_port, find_option, new_port};
use super::{Reference, unquoted};
use crate::ports::kind_named;

const FORMAT: &str = "1";
const SIZE_MAX: u64 = 16 << 20;
/// The settings that are paths.
const PATHS: [&str; 4] = ["dir", "state", "gate-key", "gate-body"];

/// Whether that key's value is a path, which starts at the file's directory if it is relative.
fn is_path(key: &str, value: &str) -> bool {
    // A namespace may be given by its name too.
    let is_option =
        |it: &PortOption| it.value == "FILE" || it.value.contains("PATH") && value.contains('/');
    !value.is_empty() && (PATHS.contains(&key) || PortOption::named(key).is_some_and(is_option))
}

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

/// A file whose ports have each been checked by themselves.
#[derive(Clone, Debug, Default)]
pub struct ConfigFile {
    /// They have not been checked.
    pub settings: Vec<Setting>,
    /// Each with its file and line.
    pub ports: Vec<(String, PortSpec)>,
    /// The names in the ports' options, each with its own line.
    pub references: Vec<Reference>,
    /// It has no key at all, as when it is being written, its disk was full, or it is a pipe that
    /// has been read. Such a file does not say that there are to be no ports.
    pub is_blank: bool,
}

struct Reader<'a> {
    path: &'a Path,
    file: &'a Stripped,
}

impl Reader<'_> {
    fn place(&self, at: usize) -> String {
        format!("{}:{}", self.path.display(), self.file.line(at)).replace(char::is_control, " ")
    }

    fn mistake(&self, at: usize, why: impl std::fmt::Display) -> String {
        format!("{}: {why}", self.place(at)).replace(char::is_control, " ")
    }

    fn value(&self, key: &str, value: &Spanned<DeValue<'_>>) -> Result<String, String> {
        Ok(match value.get_ref() {
            DeValue::String(text) if is_path(key, text) => {
                let path = self.path.with_file_name(&**text).into_os_string().into_string();
                let why = format!("the path of {key} is not UTF-8 text; choose one that is");
                let path = path.ok().filter(|path| !path.contains(char::REPLACEMENT_CHARACTER));
                path.ok_or_else(|| self.mistake(value.span().start, why))?
            }
            DeValue::String(text) => text.to_string(),
            DeValue::Array(_) | DeValue::Table(_) => {
                let why = format!("{key} must be a word or a number; ports start with [[port]]");
                return Err(self.mistake(value.span().start, why));
            }
            // As it is written, since a mode is octal.
            _ => self.file.text[value.span()].replace('_', ""),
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

    /// Also adds the port's references to the list.
    fn port(
        &self,
        port: &Spanned<DeValue<'_>>,
        references: &mut Vec<Reference>,
    ) -> Result<(String, PortSpec), String> {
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
        let kind = kind_named(&kind).map_err(|why| self.mistake(kind_at, why))?;
        let mut spec = new_port(kind, &name);
        // A port may be sound only once it is whole, so the mistake lies where it last became unsound.
        let mut unsound_since = check_port(&spec).is_err().then_some(name_at);
        for (key, value) in entries {
            let at = value.span().start;
            let option = find_option(kind, &key).map_err(|why| self.mistake(at, why))?;
            for (item, at) in self.items(&key, value)? {
                let mut alone = PortSpec::new(kind.name, &spec.name);
                for spec in [&mut spec, &mut alone] {
                    option.add(spec, &item).map_err(|why| self.mistake(at, why))?;
                }
                references.extend(Reference::all_in(&alone, || self.place(at)));
            }
            if spec.names_a_process() {
                let why = "a file is read at each start, when a process ID may be another's; give netns a name from `ip netns`";
                return Err(self.mistake(at, why));
            }
            unsound_since = check_port(&spec).err().and(unsound_since.or(Some(at)));
        }
        check_port(&spec).map_err(|why| self.mistake(unsound_since.unwrap_or(at), why))?;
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
        let stripped = Stripped::new(&encoding_rs::UTF_8.decode(bytes).0);
        let (reader, mut keys) = (Reader { path, file: &stripped }, BTreeSet::new());
        let table = DeTable::parse(&stripped.text).map_err(|error| {
            let at = error.span().map_or(0, |span| span.start);
            let (at, why) = unquoted::find(&stripped.text, at)
                .unwrap_or_else(|| (at, format!("this is not TOML: {}", error.message())));
            reader.mistake(at, why)
        })?;
        let (mut file, mut entries) = (Self::default(), Vec::from_iter(table.get_ref()));
        file.is_blank = entries.is_empty();
        entries.sort_by_key(|it| it.0.span().start);
        for (key, value) in entries {
            let (at, key) = (key.span().start, plain_key(key.get_ref()));
            match (key.as_str(), value.get_ref()) {
                ("port" | "ports", DeValue::Array(ports)) => {
                    for port in ports.iter() {
                        file.ports.push(reader.port(port, &mut file.references)?);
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
                _ if !keys.insert(key.clone()) => {
                    return Err(reader.mistake(at, format!("{key} is given twice; keep one")));
                }
                _ => file.settings.push(reader.setting(key, value)?),
            }
        }
        Ok(file)
    }
}
