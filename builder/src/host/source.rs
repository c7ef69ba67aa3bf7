// SPDX-License-Identifier: MIT
//! A source tree of the user's own. We patch and build a copy, and leave theirs as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use include_dir::Dir;

use crate::step::{make, output};
use crate::tree::Tree;
use crate::versions::{self, is_in_series};
use crate::{Cache, kvm, ours};

pub struct Upstream {
    name: &'static str,
    series: &'static [&'static str],
    ours: &'static Dir<'static>,
    /// Where its top Makefile is, and the variables there that give the version.
    top: &'static str,
    numbers: &'static [&'static str],
    /// All that a build needs, if that is not the whole tree.
    parts: &'static [&'static str],
}

pub static XEN: Upstream = Upstream {
    name: "Xen",
    series: &versions::XENS,
    ours: &ours::XEN,
    top: "xen",
    numbers: &["XEN_VERSION", "XEN_SUBVERSION"],
    parts: &[],
};

pub static LINUX: Upstream = Upstream {
    name: "Linux",
    series: &[versions::LINUX],
    ours: &ours::LINUX,
    top: "",
    numbers: &["VERSION", "PATCHLEVEL", "SUBLEVEL"],
    parts: &[],
};

pub static KVM: Upstream =
    Upstream { series: &versions::KVM_LINUXES, ours: &ours::KVM, parts: &kvm::PARTS, ..LINUX };

pub struct Given {
    upstream: &'static Upstream,
    dir: PathBuf,
    pub version: String,
}

impl Upstream {
    fn version_in(&self, makefile: &str) -> Option<String> {
        let value = |name: &&str| {
            let mut settings = makefile.lines().filter_map(|line| line.split_once('='));
            Some(settings.find(|it| it.0.trim_start_matches("export").trim() == *name)?.1.trim())
        };
        Some(self.numbers.iter().map(value).collect::<Option<Vec<_>>>()?.join("."))
    }

    /// Fails unless `dir` is a tree that our patches are for.
    pub fn at(&'static self, dir: &Path) -> Result<Given> {
        let (name, series, shown) = (self.name, self.series.join(" or "), dir.display());
        let fix =
            format!("give --source the top of {name} {series}, or leave it out to take Debian's");
        let makefile = fs::read_to_string(dir.join(self.top).join("Makefile")).unwrap_or_default();
        let version = self
            .version_in(&makefile)
            .with_context(|| format!("{shown} is no source tree of {name}; {fix}"))?;
        let fits = self.series.iter().any(|series| is_in_series(&version, series));
        ensure!(fits, "{shown} is {name} {version}; {fix}");
        Ok(Given { upstream: self, dir: dir.canonicalize()?, version })
    }
}

impl Given {
    /// The copy, and what was built in it, is kept until a file of the original changes.
    pub fn copy(self, cache: &Cache) -> Result<Tree> {
        let Upstream { name, ours, top, parts, .. } = *self.upstream;
        let mut wanted: Vec<PathBuf> = parts.iter().map(Into::into).collect();
        if wanted.is_empty() {
            let entries = fs::read_dir(&self.dir)?.flatten().filter(|it| it.file_name() != ".git");
            wanted = entries.map(|it| Path::new(".").join(it.file_name())).collect();
            wanted.sort();
        }
        let mut find = Command::new("find");
        let listing =
            output(find.args(&wanted).args(["-printf", "%p %s %T@\n"]).current_dir(&self.dir))
                .with_context(|| format!("{} is not a whole source tree", self.dir.display()))?;
        let product =
            format!("{}-given", if parts.is_empty() { name } else { "KVM" }).to_lowercase();
        let dir = cache.product(&product, (&self.dir, listing), |dir| {
            let step = cache.step(&product, &format!("copying {}", self.dir.display()))?;
            let tree = dir.join("tree");
            fs::create_dir(&tree)?;
            let mut copy = Command::new("cp");
            copy.args(["-r", "--reflink=auto", "--parents"]).args(&wanted).arg(&tree);
            step.run(copy.current_dir(&self.dir))?;
            step.run(Command::new("chmod").args(["-R", "u+w"]).arg(&tree))?;
            // Neither builds outside a tree that has been built in.
            if tree.join(top).join(".config").exists() {
                step.run(make().arg("-C").arg(tree.join(top)).arg("distclean"))?;
            }
            Ok(())
        })?;
        Ok(Tree::at(dir, name, self.version, ours))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files;

    fn version(upstream: &'static Upstream, path: &str, makefile: &str) -> Result<String> {
        let dir = tempfile::tempdir()?;
        files::write(&dir.path().join(path), makefile.as_bytes())?;
        Ok(upstream.at(dir.path())?.version)
    }

    #[test]
    fn only_a_tree_of_our_series_is_taken() {
        let linux = |minor| format!("VERSION = 6\nPATCHLEVEL = {minor}\nSUBLEVEL = 9\n");
        assert_eq!(version(&LINUX, "Makefile", &linux(12)).unwrap(), "6.12.9");
        for minor in [1, 120] {
            let error = version(&KVM, "Makefile", &linux(minor)).unwrap_err().to_string();
            assert!(error.contains(&format!("is Linux 6.{minor}.9; give --source")), "{error}");
        }
        let xen = "export XEN_VERSION       = 4\nexport XEN_SUBVERSION    = 17\n";
        assert_eq!(version(&XEN, "xen/Makefile", xen).unwrap(), "4.17");
        let error = version(&XEN, "Makefile", &linux(12)).unwrap_err().to_string();
        assert!(error.contains("is no source tree of Xen"), "{error}");
    }
}
