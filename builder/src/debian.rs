// SPDX-License-Identifier: MIT
//! Debian's packages, fetched from a mirror with apt state of our own.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use crate::step::{Step, output, reports_full_disk, say};
use crate::{Cache, files, versions};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const ARCHIVE: &str = "http://deb.debian.org/debian";
const FIX: &str = "check the network, or give --mirror another";
const SUITES: [&str; 3] = ["", "-updates", "-security"];

#[derive(Clone, Copy, Hash)]
pub(crate) enum Release {
    /// Debian 12 has Xen 4.17 and Linux 6.12.
    Bookworm,
    /// Debian 13 has Xen 4.20, and its own Linux 6.12.
    Trixie,
}

/// Mirrors and the endings of their suites, from what `apt-get update --print-uris` printed.
/// A mirror of one release of Debian has the other too.
fn hosts_places(uris: &str) -> BTreeSet<(String, &str)> {
    let place = |line| {
        let (mirror, suite) = str::split(line, '\'').nth(1)?.split_once("/dists/")?;
        let suite = suite.strip_suffix("/InRelease")?;
        let ending = versions::DEBIAN.iter().find_map(|it| suite.strip_prefix(it))?;
        SUITES.contains(&ending).then(|| (mirror.to_owned(), ending))
    };
    uris.lines().filter_map(place).collect()
}

/// A sources.list with binaries and sources: from `mirror`, the host's mirrors, or Debian's own.
fn sources_list(release: Release, mirror: Option<&str>, uris: &str) -> String {
    let mut places = hosts_places(uris);
    if mirror.is_some() || places.is_empty() {
        let mirror = mirror.unwrap_or(ARCHIVE).trim_end_matches('/');
        let archive = |ending| if ending == "-security" { ending } else { "" };
        places = SUITES.map(|ending| (format!("{mirror}{}", archive(ending)), ending)).into();
    }
    let entry = |(mirror, ending)| {
        let suite = format!("{}{ending}", versions::DEBIAN[release as usize]);
        let place = format!("[arch=amd64 signed-by={KEYRING}] {mirror} {suite} main");
        format!("deb {place}\ndeb-src {place}\n")
    };
    places.into_iter().map(entry).collect()
}

/// Adds a release's backports, for each line of that `kind` in the list that has the release.
fn add_backports(list: String, kind: &str, release: Release) -> String {
    let name = versions::DEBIAN[release as usize];
    let lines = list.lines().filter(|line| line.starts_with(kind));
    let mirrors = lines.filter_map(|line| line.strip_suffix(" main")?.strip_suffix(name));
    let added: String = mirrors.map(|start| format!("{start}{name}-backports main\n")).collect();
    list + &added
}

/// The sources.list for this host.
fn sources(release: Release, cache: &Cache) -> String {
    let uris = output(Command::new("apt-get").args(["update", "--print-uris"]));
    sources_list(release, cache.mirror.as_deref(), &uris.unwrap_or_default())
}

/// apt, with its lists in the cache. It installs nothing.
pub struct Apt<'a> {
    state: PathBuf,
    step: &'a Step,
    /// How the versions that may be taken start.
    version: String,
}

impl<'a> Apt<'a> {
    /// Fetches the lists of Debian 12's packages.
    pub fn update(cache: &Cache, step: &'a Step) -> Result<Self> {
        Self::of(Release::Bookworm, cache, step)
    }

    /// Fetches the lists of the Debian that has that series of Xen.
    pub fn with_xen(series: &str, cache: &Cache, step: &'a Step) -> Result<Self> {
        let release = if series == versions::XENS[0] { Release::Bookworm } else { Release::Trixie };
        Self::of(release, cache, step)
    }

    pub(crate) fn of(release: Release, cache: &Cache, step: &'a Step) -> Result<Self> {
        Self::from_list(&sources(release, cache), cache, step)
    }

    /// Debian 12 with its backports, whose versions are the newer.
    pub(crate) fn with_backports(cache: &Cache, step: &'a Step) -> Result<Self> {
        Self::from_list(
            &add_backports(sources(Release::Bookworm, cache), "deb ", Release::Bookworm),
            cache,
            step,
        )
    }

    /// Debian 13, with the sources of its backports.
    pub(crate) fn with_backported_sources(cache: &Cache, step: &'a Step) -> Result<Self> {
        let list = sources(Release::Trixie, cache);
        Self::from_list(&add_backports(list, "deb-src ", Release::Trixie), cache, step)
    }

    fn from_list(list: &str, cache: &Cache, step: &'a Step) -> Result<Self> {
        let apt = Self { state: cache.path("apt"), step, version: String::new() };
        files::write(&apt.state.join("sources.list"), list.as_bytes())?;
        files::write(&apt.state.join("apt.conf"), include_bytes!("../apt.conf"))?;
        fs::create_dir_all(apt.state.join("lists/partial"))?;
        // Another vendor's repository for this release fails our keyring; the rest still serve.
        let updated = step.run(apt.command("apt-get").args(["update", "--error-on=any"]));
        if let Err(error) = updated {
            let listed = output(apt.command("apt-cache").args(["madison", "base-files"]));
            if reports_full_disk(&error.to_string()) {
                return Err(error);
            } else if listed.unwrap_or_default().is_empty() {
                return Err(error.context(format!("cannot reach Debian's archive; {FIX}")));
            }
        }
        Ok(apt)
    }

    /// Takes only the versions that start so.
    pub(crate) fn only_versions(self, start: String) -> Self {
        Self { version: start, ..self }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.state.join("apt.conf"));
        for (option, name) in
            [("Dir::State", ""), ("Dir::Cache", ""), ("Dir::Etc::SourceList", "sources.list")]
        {
            command.arg(format!("-o{option}={}", self.state.join(name).display()));
        }
        command
    }

    /// Tries each listed version, newest first: a mirror may list one that it does not have.
    fn fetch(&self, package: &str, index: &str, verb: &[&str], to: &Path) -> Result<String> {
        let listed = output(self.command("apt-cache").args(["madison", package]))?;
        let mut versions: Vec<&str> = listed
            .lines()
            .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>())
            .filter(|row| row.len() == 3 && row[0] == package && row[2].ends_with(index))
            .map(|row| row[1])
            .filter(|it| it.starts_with(&self.version))
            .collect();
        versions.sort_by(|a, b| {
            let is = |relation| {
                Command::new("dpkg")
                    .args(["--compare-versions", a, relation, b])
                    .status()
                    .is_ok_and(|it| it.success())
            };
            is("lt").cmp(&is("gt"))
        });
        let mut error = anyhow!("the mirror does not list it");
        for version in &versions {
            let mut get = self.command("apt-get");
            get.args(verb).arg(format!("{package}={version}")).current_dir(to);
            match self.step.run(&mut get) {
                Ok(_) if *version == versions[0] => {}
                Ok(_) => {
                    say(format_args!("took {package} {version}: the mirror lacks {}", versions[0]))
                }
                Err(full) if reports_full_disk(&full.to_string()) => return Err(full),
                Err(failure) => {
                    error = failure.context(FIX);
                    continue;
                }
            }
            return Ok((*version).to_owned());
        }
        Err(error.context(format!("cannot get {package}")))
    }

    /// The first package that `package` needs whose name starts so.
    pub fn dependency(&self, package: &str, start: &str) -> Result<String> {
        let listed = output(self.command("apt-cache").args(["depends", package]))?;
        let mut names = listed.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        names
            .find(|it| it.starts_with(start))
            .map(str::to_owned)
            .with_context(|| format!("{package} needs no {start}*"))
    }

    /// Unpacks a binary package's files into `to`, and returns its version.
    pub fn unpack(&self, package: &str, to: &Path) -> Result<String> {
        let download = tempfile::tempdir_in(to)?;
        let version = self.fetch(package, "Packages", &["download"], download.path())?;
        let deb = find(download.path(), "deb")?;
        self.step.run(Command::new("dpkg-deb").arg("--extract").args([&deb, to]))?;
        Ok(version)
    }

    /// Unpacks a source package, with Debian's patches, as `to/tree`, and returns its version.
    pub fn unpack_source(&self, package: &str, to: &Path) -> Result<String> {
        let version = self.fetch(package, "Sources", &["source", "--download-only"], to)?;
        let mut extract = Command::new("dpkg-source");
        self.step
            .run(extract.arg("--extract").arg(find(to, "dsc")?).arg("tree").current_dir(to))?;
        Ok(version)
    }
}

/// Returns the tree of one of Debian 13's source packages, with Debian's patches. It is fetched
/// unless the cache has it, so build a copy.
pub fn source_tree(cache: &Cache, package: &str) -> Result<PathBuf> {
    let name = format!("{package}-source");
    let dir = cache.product(&name, Release::Trixie, |dir| {
        let step = cache.step(&name, &format!("getting {package}'s source from Debian"))?;
        let version = Apt::of(Release::Trixie, cache, &step)?.unpack_source(package, dir)?;
        files::write(&dir.join("version"), version.as_bytes())
    })?;
    Ok(dir.join("tree"))
}

fn find(dir: &Path, extension: &str) -> Result<PathBuf> {
    fs::read_dir(dir)?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.extension().is_some_and(|it| it == extension))
        .with_context(|| format!("apt left no .{extension} file in {}", dir.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_release_is_taken_from_the_hosts_sources() {
        let list = sources_list(
            Release::Bookworm,
            None,
            "'http://a.example/d/dists/bookworm-security/InRelease' a 0\n\
             'http://a.example/d/dists/bookworm-security/main/binary-amd64/Packages.xz' b 0\n\
             'http://a.example/d/dists/bookworm-backports/InRelease' c 0\n\
             'http://b.example/dists/stable-bookworm/InRelease' d 0\n",
        );
        assert_eq!(list.lines().count(), 2);
        assert!(list.lines().all(|it| it.ends_with("http://a.example/d bookworm-security main")));
    }

    #[test]
    fn backports_come_from_the_main_archive_and_not_from_the_security_one() {
        let list = sources_list(Release::Bookworm, Some("http://b.example/d"), "");
        let list = add_backports(list, "deb ", Release::Bookworm);
        let added: Vec<_> = list.lines().filter(|it| it.contains("backports")).collect();
        assert!(matches!(added[..], [it] if it.ends_with("/d bookworm-backports main")), "{list}");
    }

    #[test]
    fn another_systems_host_gets_debian_12_too() {
        let list = |mirror, suite: &str| {
            let uris = format!("'http://a.example/d/dists/{suite}/InRelease' a 0\n");
            sources_list(Release::Bookworm, mirror, &uris)
        };
        assert!(list(None, "trixie").ends_with("] http://a.example/d bookworm main\n"));
        assert!(list(None, "noble").contains(&format!("] {ARCHIVE} bookworm main\n")));
        let given = list(Some("http://b.example/debian/"), "bookworm");
        assert!(given.contains("] http://b.example/debian-security bookworm-security main\n"));
        assert!(!given.contains("a.example"));
    }
}
