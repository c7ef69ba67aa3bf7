// SPDX-License-Identifier: MIT
//! Debian's packages, fetched from this host's mirror with apt state of our own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use crate::Cache;
use crate::files;
use crate::step::{Step, output};

/// Debian 12 has Xen 4.17 and Linux 6.12.
const RELEASE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Programs and files that the lab needs, and their packages.
pub const NEEDS: &str = include_str!("../packages");
pub const KVM_NEEDS: &str = concat!(include_str!("../packages"), include_str!("../kvm-packages"));

/// Fails, with the command that helps, unless all that the lab needs is installed.
pub fn check_installed(needs: &str) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let missing: Vec<&str> = needs
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(file, _)| !std::env::split_paths(&path).any(|dir| dir.join(file).exists()))
        .map(|(_, package)| package)
        .collect();
    ensure!(
        missing.is_empty(),
        "the lab needs more packages: sudo apt-get install {}",
        missing.join(" ")
    );
    Ok(())
}

/// A sources.list with binaries and sources, from what `apt-get update --print-uris` printed.
fn sources_list(uris: &str) -> String {
    let entry = |line: &str| {
        let (mirror, suite) = line.split('\'').nth(1)?.split_once("/dists/")?;
        let suite = suite.strip_suffix("/InRelease")?;
        let place = format!("[arch=amd64 signed-by={KEYRING}] {mirror} {suite} main");
        let ours = matches!(suite.strip_prefix(RELEASE)?, "" | "-updates" | "-security");
        ours.then(|| format!("deb {place}\ndeb-src {place}\n"))
    };
    uris.lines().filter_map(entry).collect()
}

pub struct Apt<'a> {
    state: PathBuf,
    step: &'a Step,
}

impl<'a> Apt<'a> {
    pub fn update(cache: &Cache, step: &'a Step) -> Result<Self> {
        let list = sources_list(&output(Command::new("apt-get").args(["update", "--print-uris"]))?);
        ensure!(!list.is_empty(), "the lab needs Debian 12 ({RELEASE}) among apt's sources");
        let apt = Self { state: cache.path("apt"), step };
        files::write(&apt.state.join("sources.list"), list.as_bytes())?;
        fs::create_dir_all(apt.state.join("lists/partial"))?;
        // Another vendor's repository for this release fails our keyring; the rest still serve.
        let _ = step.run(apt.command("apt-get").arg("update"));
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, name) in [
            ("Dir::State", ""),
            ("Dir::Cache", ""),
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
        ] {
            command.arg(format!("-o{option}={}", self.state.join(name).display()));
        }
        command.args(["-oDir::State::status=/dev/null", "-oAPT::Sandbox::User=root"]);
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
        let mut result = Err(anyhow!("apt does not list it"));
        for version in versions {
            let mut get = self.command("apt-get");
            get.args(verb).arg(format!("{package}={version}")).current_dir(to);
            result = self.step.run(&mut get).map(|_| version.to_owned());
            if result.is_ok() {
                break;
            }
        }
        result.with_context(|| format!("cannot get {package}; check the network and apt's sources"))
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
            "'http://a.example/d/dists/bookworm-security/InRelease' a 0\n\
             'http://a.example/d/dists/bookworm-security/main/binary-amd64/Packages.xz' b 0\n\
             'http://a.example/d/dists/bookworm-backports/InRelease' c 0\n\
             'http://b.example/dists/stable-bookworm/InRelease' d 0\n",
        );
        assert_eq!(list.lines().count(), 2);
        assert!(list.lines().all(|it| it.ends_with("http://a.example/d bookworm-security main")));
    }
}
