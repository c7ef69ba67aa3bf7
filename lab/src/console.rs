// SPDX-License-Identifier: MIT
//! What a machine printed. Guests report in lines that start with `@` and a word.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pvio_builder::files;

/// Signs of a bug in Linux or Xen.
const ALARMS: [&str; 12] = [
    "Segmentation fault",
    "WARNING: CPU",
    "WARNING: possible",
    "WARNING: inconsistent",
    "WARNING: suspicious",
    "BUG",
    "Kernel panic",
    "Xen WARN",
    "Assertion",
    "Panic on CPU",
    "Leaking mfn",
    "domain_crash",
];

pub struct Console {
    pub path: PathBuf,
    text: String,
}

impl Console {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), text: files::read_text(path)? })
    }

    pub fn has(&self, text: &str) -> bool {
        self.text.contains(text)
    }

    /// What follows each `@word`. The kernel puts a time before its lines.
    pub fn reports(&self, word: &str) -> impl Iterator<Item = &str> {
        let tag = format!("@{word}");
        self.text.lines().filter_map(move |line| Some(line.split_once(&tag)?.1.trim()))
    }

    /// Failed checks, warnings, and silence where the end should be.
    pub fn faults(&self) -> Vec<String> {
        let alarms = self.text.lines().filter(|line| ALARMS.iter().any(|it| line.contains(it)));
        let cut_off = self.reports("done").next().is_none().then_some("the guest did not finish");
        self.reports("failed").chain(alarms).chain(cut_off).map(|it| it.trim().to_owned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(text: &str) -> Vec<String> {
        Console { path: PathBuf::new(), text: text.into() }.faults()
    }

    #[test]
    fn a_failure_a_warning_and_silence_are_all_faults() {
        assert!(faults("@ok a\r\n@done\r\n").is_empty());
        assert_eq!(faults("[ 1.5] @failed b\r\n@done\r\n"), ["b"]);
        assert_eq!(faults("(XEN) Xen WARN at mm.c:1\n@done"), ["(XEN) Xen WARN at mm.c:1"]);
        assert_eq!(faults("@ok a\n"), ["the guest did not finish"]);
    }
}
