// SPDX-License-Identifier: MIT
//! Reading and writing files, and listing those that are carried inside the program.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry};

/// Paths and their contents, in order.
pub type Files = Vec<(PathBuf, &'static [u8])>;

/// The files under `under`, named from there.
pub fn list(dir: &'static Dir, under: &str) -> Files {
    let of_entry = |entry: &'static DirEntry| match entry {
        DirEntry::Dir(inner) => list(inner, under),
        DirEntry::File(file) => {
            Vec::from_iter(file.path().strip_prefix(under).map(|it| (it.into(), file.contents())))
        }
    };
    let mut files: Files = dir.entries().iter().flat_map(of_entry).collect();
    files.sort();
    files
}

/// All files of `dir`, named as if it stood at `place`.
pub fn list_under(dir: &'static Dir, place: &str) -> Files {
    list(dir, "").into_iter().map(|(path, text)| (Path::new(place).join(path), text)).collect()
}

/// The contents of a carried file. It panics if the program has none of that name.
pub fn get(dir: &'static Dir, name: &str) -> &'static [u8] {
    dir.get_file(name).unwrap_or_else(|| panic!("{name} is not built in")).contents()
}

/// Leaves a file that is right as it is, so that make does not build it again.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let (parent, partial) = (path.parent().unwrap_or(path), path.with_extension("partial"));
    fs::create_dir_all(parent)
        .and_then(|()| fs::write(&partial, contents))
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes each file under `root`, as [`write()`] does.
pub fn write_all(root: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(path, contents)| write(&root.join(path), contents))
}

/// A file's contents, or an error that names it.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// As [`read`], with bytes that are not UTF-8 replaced.
pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// An empty directory, whatever was there.
pub fn fresh_dir(path: &Path) -> Result<()> {
    if path.exists() {
        fs::remove_dir_all(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    fs::create_dir_all(path).with_context(|| format!("cannot make {}", path.display()))
}
