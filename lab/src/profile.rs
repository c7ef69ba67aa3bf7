// SPDX-License-Identifier: MIT
//! Instructions by function, from the QEMU plugin in `qemu/count.c`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use pvio_builder::xen::Image;
use pvio_builder::{Cache, files};

use crate::{guest, sources};

/// What one function ran in one phase.
#[derive(Clone, Copy, Default)]
pub struct Count {
    pub own: u64,
    /// With all that it called, but for other measured functions. Zero unless it is measured.
    pub inclusive: u64,
    pub calls: u64,
}

/// By names such as `Xen: put_page`.
#[derive(Clone, Default)]
pub struct Profile(pub BTreeMap<String, Count>);

impl Profile {
    pub fn total(&self) -> u64 {
        self.0.values().map(|it| it.own).sum()
    }

    pub fn of(&self, name: &str) -> Count {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn add(&mut self, name: &str, more: Count) {
        let count = self.0.entry(name.to_owned()).or_default();
        count.own += more.own;
        count.inclusive += more.inclusive;
        count.calls += more.calls;
    }
}

pub fn build_plugin(cache: &Cache) -> Result<PathBuf> {
    guest::compile(cache, "count.so", &files::list(&sources::QEMU, ""), &["-shared", "-fPIC"])
}

/// The functions of one machine, by address.
pub struct Functions(Vec<(u64, String)>);

impl Functions {
    pub fn of(xen: &Image, linux: &Image) -> Result<Self> {
        let mut all = vec![(0, "user programs".to_owned())];
        for (owner, image) in [("Xen", xen), ("Linux", linux)] {
            let function = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
                [address, "t" | "T" | "w" | "W", name] if !name.starts_with(['.', '$']) => {
                    // The compiler's parts and clones count as the function itself.
                    let name = format!("{owner}: {}", name.split('.').next()?);
                    Some((u64::from_str_radix(address, 16).ok()?, name))
                }
                _ => None,
            };
            all.extend(files::read_text(&image.symbols)?.lines().filter_map(function));
        }
        all.sort();
        Ok(Self(all))
    }

    /// Makes `qemu`, which runs in `dir`, count. Each of `measured` gets inclusive counts too.
    pub fn attach(
        &self,
        qemu: &mut Command,
        dir: &Path,
        plugin: &Path,
        measured: &[&str],
    ) -> Result<()> {
        let line = |(address, name): &(u64, String)| {
            format!("{address:x} {}\n", u8::from(measured.contains(&name.as_str())))
        };
        files::write(
            &dir.join("functions"),
            self.0.iter().map(line).collect::<String>().as_bytes(),
        )?;
        qemu.args(["-plugin", &format!("{},in=functions,out=counts", plugin.display())]);
        Ok(())
    }

    /// The profile before the first marker, and that between each marker and the next.
    pub fn read(&self, dir: &Path) -> Result<Vec<Profile>> {
        let phase = |text: &str| {
            let mut profile = Profile::default();
            for line in text.lines() {
                let numbers: Vec<u64> = line.split(' ').map_while(|it| it.parse().ok()).collect();
                let [index, own, inclusive, calls] = numbers[..] else { return None };
                profile.add(&self.0.get(index as usize)?.1, Count { own, inclusive, calls });
            }
            Some(profile)
        };
        let text = files::read_text(&dir.join("counts"))?;
        text.split_terminator("-\n")
            .map(phase)
            .collect::<Option<_>>()
            .context("the counts are damaged")
    }
}
