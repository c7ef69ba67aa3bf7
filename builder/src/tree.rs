// SPDX-License-Identifier: MIT
//! An upstream source tree, with or without our files and patches.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::Dir;
use serde::Serialize;

use crate::Cache;
use crate::files::{self, Files};
use crate::step::{Step, output};
use crate::versions::is_in_series;

/// Whether a tree has our change.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Variant {
    /// As upstream or Debian has it.
    Stock,
    /// With our files and patches.
    Ours,
}

impl Variant {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Ours => "patched",
        }
    }
}

/// A source tree in the cache, and our change to it.
pub struct Tree {
    name: &'static str,
    /// Holds `tree`, the untouched copies in `pristine`, and a build directory for each use.
    pub dir: PathBuf,
    /// Debian's version of it, or upstream's for a tree that the user gave.
    pub version: String,
    /// The files that we add.
    pub own_files: Files,
    /// Our patches to upstream's files.
    pub patches: Files,
}

/// The size of our change to a tree. Code lines leave out blanks and comments.
#[derive(Default, Serialize)]
pub struct Size {
    /// How many of upstream's files we patch.
    pub upstream_files: usize,
    /// The lines that the patches add.
    pub lines_added: usize,
    /// The lines that the patches remove.
    pub lines_removed: usize,
    /// All lines of the files that we add.
    pub own_lines: usize,
    /// Those of them that are code.
    pub own_code_lines: usize,
}

/// The patches for all versions, and then those in the directory of that version's series.
pub(crate) fn patches_for(ours: &'static Dir, version: &str) -> Files {
    let fitting = |(path, text): (PathBuf, _)| {
        let series = path.parent()?.to_str()?;
        (series.is_empty() || is_in_series(version, series))
            .then_some((path.file_name()?.into(), text))
    };
    files::list(ours, "patches").into_iter().filter_map(fitting).collect()
}

impl Tree {
    /// `unpack` makes `tree` in the directory that it is given, and returns the version.
    pub(crate) fn get(
        cache: &Cache,
        (name, product): (&'static str, &str),
        ours: &'static Dir,
        unpack: impl FnOnce(&Step, &Path) -> Result<String>,
    ) -> Result<Self> {
        let dir = cache.product(product, (), |dir| {
            let step = cache.step(product, &format!("getting {name} from Debian"))?;
            files::write(&dir.join("version"), unpack(&step, dir)?.as_bytes())
        })?;
        let version = files::read_text(&dir.join("version"))?;
        Ok(Self::at(dir, name, version, ours))
    }

    pub(crate) fn at(
        dir: PathBuf,
        name: &'static str,
        version: String,
        ours: &'static Dir,
    ) -> Self {
        let (own_files, patches) = (files::list(ours, "files"), patches_for(ours, &version));
        Self { name, dir, version, own_files, patches }
    }

    /// A tree that we do not change.
    pub(crate) fn unchanged(version: String, dir: PathBuf, name: &'static str) -> Self {
        Self { name, dir, version, own_files: Vec::new(), patches: Vec::new() }
    }

    /// A tree of its own, with copies of some directories that our change to this one leaves alone.
    pub(crate) fn part(
        &self,
        cache: &Cache,
        name: &'static str,
        product: &str,
        dirs: &[&str],
        ours: &'static Dir,
    ) -> Result<Self> {
        let dir = cache.product(product, (&self.version, dirs), |dir| {
            fs::create_dir(dir.join("tree"))?;
            let mut copy = Command::new("cp");
            output(
                copy.args(["-r", "--parents"])
                    .args(dirs)
                    .arg(dir.join("tree"))
                    .current_dir(self.root()),
            )
            .map(drop)
        })?;
        Ok(Self::at(dir, name, self.version.clone(), ours))
    }

    /// The top of the source.
    pub fn root(&self) -> PathBuf {
        self.dir.join("tree")
    }

    /// All that a build of `variant` takes from this tree.
    pub(crate) fn inputs(&self, variant: Variant) -> (&str, Option<(&Files, &Files)>) {
        (&self.version, (variant == Variant::Ours).then_some((&self.own_files, &self.patches)))
    }

    fn patch_lines(&self) -> impl Iterator<Item = &'static str> {
        self.patches.iter().flat_map(|(_, text)| str::from_utf8(text).unwrap_or_default().lines())
    }

    /// The paths of upstream's files that we patch.
    pub fn patched_files(&self) -> Vec<&'static str> {
        let all = self.patch_lines().filter_map(|line| line.strip_prefix("+++ b/"));
        BTreeSet::from_iter(all).into_iter().collect()
    }

    /// Makes the tree `variant`, from any state, and touches only the files that must change.
    pub fn switch_to(&self, variant: Variant, step: &Step) -> Result<()> {
        let (root, pristine) = (self.root(), self.dir.join("pristine"));
        let list = pristine.join("list");
        let known = fs::read_to_string(&list).unwrap_or_default();
        let mut names: Vec<&str> = known.lines().collect();
        for name in self.patched_files() {
            if !names.contains(&name) {
                let text = files::read(&root.join(name)).with_context(|| self.misfit(name))?;
                files::write(&pristine.join(name), &text)?;
                names.push(name);
            }
        }
        files::write(&list, names.join("\n").as_bytes())?;

        let staged = self.dir.join("staged");
        files::fresh_dir(&staged)?;
        let copy = |from: &Path, to: &Path| {
            names
                .iter()
                .try_for_each(|it| files::write(&to.join(it), &files::read(&from.join(it))?))
        };
        copy(&pristine, &staged)?;
        if variant == Variant::Ours {
            self.patch(&staged, step)?;
            files::write_all(&root, &self.own_files)?;
        } else {
            for (name, _) in &self.own_files {
                let _ = fs::remove_file(root.join(name));
            }
        }
        copy(&staged, &root)
    }

    fn misfit(&self, file: &str) -> String {
        format!(
            "our patch does not fit {file} of {} {}; give `pvio build --source` an unpatched tree \
             that it fits, or take a newer pvio",
            self.name, self.version
        )
    }

    fn patch(&self, dir: &Path, step: &Step) -> Result<()> {
        for (name, text) in &self.patches {
            files::write(&dir.join(name), text)?;
            let mut patch = Command::new("patch");
            patch
                .args(["-p1", "--batch", "--forward", "--fuzz=1", "--input"])
                .arg(name)
                .current_dir(dir);
            step.run(&mut patch).with_context(|| {
                let rejected = |file: &&str| dir.join(format!("{file}.rej")).exists();
                let file = self.patched_files().into_iter().find(rejected).unwrap_or("a file");
                self.misfit(file)
            })?;
        }
        Ok(())
    }

    /// Counts our change.
    pub fn size(&self) -> Size {
        let changed = |sign: char| {
            let header = sign.to_string().repeat(3);
            self.patch_lines().filter(|it| it.starts_with(sign) && !it.starts_with(&header)).count()
        };
        let own: Vec<&str> = self
            .own_files
            .iter()
            .flat_map(|(_, text)| str::from_utf8(text).unwrap_or_default().lines().map(str::trim))
            .collect();
        let is_code = |line: &&&str| {
            !matches!(**line, "" | "*")
                && !["/*", "* ", "*/", "//", "# "].iter().any(|it| line.starts_with(it))
        };
        Size {
            upstream_files: self.patched_files().len(),
            lines_added: changed('+'),
            lines_removed: changed('-'),
            own_lines: own.len(),
            own_code_lines: own.iter().filter(is_code).count(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &[u8] = b"--- a/f.c\n+++ b/f.c\n@@ -1 +1 @@\n-old\n+new\n";

    fn tree(dir: &Path, upstream: &str) -> (Tree, Step) {
        files::write(&dir.join("tree/f.c"), upstream.as_bytes()).unwrap();
        let tree = Tree {
            name: "It",
            dir: dir.into(),
            version: "1.2".into(),
            own_files: vec![("own.c".into(), b"/* Why. */\n\n*p = 1;\n")],
            patches: vec![("1.patch".into(), PATCH)],
        };
        (tree, Step::start("patching", dir.join("log")).unwrap())
    }

    #[test]
    fn a_tree_goes_back_and_forth() {
        let dir = tempfile::tempdir().unwrap();
        let (tree, step) = tree(dir.path(), "old\n");
        for (variant, text) in
            [(Variant::Ours, "new\n"), (Variant::Ours, "new\n"), (Variant::Stock, "old\n")]
        {
            tree.switch_to(variant, &step).unwrap();
            assert_eq!(files::read_text(&tree.root().join("f.c")).unwrap(), text);
            assert_eq!(tree.root().join("own.c").exists(), variant == Variant::Ours);
        }
        let size = tree.size();
        assert_eq!(
            [size.lines_added, size.lines_removed, size.own_lines, size.own_code_lines],
            [1, 1, 3, 1]
        );
    }

    #[test]
    fn a_patch_that_does_not_fit_names_the_file_and_the_version() {
        let dir = tempfile::tempdir().unwrap();
        let (tree, step) = tree(dir.path(), "other\n");
        let error = tree.switch_to(Variant::Ours, &step).unwrap_err();
        assert!(error.to_string().starts_with("our patch does not fit f.c of It 1.2;"), "{error}");
    }
}
