// SPDX-License-Identifier: MIT
//! Our own sources, carried inside the program so that the lab needs no checkout.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

pub static XEN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../iosup/xen");
pub static LINUX: Dir = include_dir!("$CARGO_MANIFEST_DIR/../iosup/linux");
pub static KVM: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/kvm");
pub static CONFIGS: Dir = include_dir!("$CARGO_MANIFEST_DIR/linux");
pub static GUEST: Dir = include_dir!("$CARGO_MANIFEST_DIR/guest");
pub static QEMU: Dir = include_dir!("$CARGO_MANIFEST_DIR/qemu");
static DRIVER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/guest");
static NIC: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/nic");
static BODY: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/body");
static HOST: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/host");
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/include");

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

fn list_under(dir: &'static Dir, place: &str) -> Files {
    list(dir, "").into_iter().map(|(path, text)| (Path::new(place).join(path), text)).collect()
}

/// Our public headers, under `include`.
pub fn headers() -> Files {
    list_under(&HEADERS, "include")
}

/// The two syncs under `body`, and what sets up their ports under `host`.
pub fn body() -> Files {
    let is_wanted = |path: &Path| {
        path.extension() == Some("h".as_ref())
            || ["txsync.c", "rxsync.c", "port.c"].iter().any(|it| path.ends_with(it))
    };
    let sources = [list_under(&BODY, "body"), list_under(&HOST, "host")].concat();
    sources.into_iter().filter(|it| is_wanted(&it.0)).collect()
}

/// A kernel module, with the headers that it needs.
fn module(dir: &'static Dir) -> Files {
    let is_source = |path: &Path| {
        path == Path::new("Kbuild")
            || matches!(path.extension().and_then(|it| it.to_str()), Some("c" | "h" | "S"))
    };
    list(dir, "").into_iter().filter(|it| is_source(&it.0)).chain(headers()).collect()
}

pub fn driver() -> Files {
    module(&DRIVER)
}

pub fn nic_module() -> Files {
    module(&NIC)
}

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

pub fn write_all(root: &Path, files: &Files) -> Result<()> {
    files.iter().try_for_each(|(path, contents)| write(&root.join(path), contents))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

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
