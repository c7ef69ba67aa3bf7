// SPDX-License-Identifier: MIT
//! Builds of Xen.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::step::{Step, make, output};
use crate::tree::{Tree, Variant};
use crate::{Cache, files, ours};

/// The same source gives the same image, and so the same counts, whenever and wherever it is built.
const REPRODUCIBLE: [&str; 6] = [
    "XEN_WHOAMI=pvio",
    "XEN_BUILD_HOST=lab",
    "XEN_DOMAIN=",
    "XEN_BUILD_DATE=-",
    "XEN_BUILD_TIME=-",
    // Some files include `__FILE__`, which is then found from the include directory.
    "EXTRA_CFLAGS_XEN_CORE=-ffile-prefix-map=$(abs_srctree)=.. -ffile-prefix-map=$(abs_objtree)=.",
];

/// A hypervisor or kernel that QEMU can boot.
#[derive(Clone)]
pub struct Image {
    /// The image itself.
    pub file: PathBuf,
    /// As `nm -n` prints them.
    pub symbols: PathBuf,
}

/// Debian's Xen source, which is fetched unless the cache has it.
pub fn tree(cache: &Cache) -> Result<Tree> {
    Tree::get(cache, "Xen", &ours::XEN, |apt, _, dir| apt.unpack_source("xen", dir))
}

fn config_name(debug: bool) -> &'static str {
    if debug { "debug" } else { "release" }
}

/// Brings this configuration's build directory up to date, and returns it.
pub(crate) fn compile(tree: &Tree, variant: Variant, debug: bool, step: &Step) -> Result<PathBuf> {
    tree.switch_to(variant, step)?;
    let objects = tree.dir.join(config_name(debug));
    files::write(&objects.join(".config"), if debug { b"CONFIG_DEBUG=y\n" } else { b"\n" })?;
    for target in ["olddefconfig", "build"] {
        let mut make = make();
        make.arg("-C").arg(tree.root().join("xen")).arg(format!("O={}", objects.display()));
        step.run(make.env("SOURCE_DATE_EPOCH", "0").args(REPRODUCIBLE).arg(target))?;
    }
    Ok(objects)
}

/// Builds Xen, unless the cache has that build.
pub fn build(cache: &Cache, variant: Variant, debug: bool) -> Result<Image> {
    let (tree, config) = (tree(cache)?, config_name(debug));
    let name = format!("xen-{config}-{}", variant.name());
    let dir = cache.product(&name, (tree.inputs(variant), REPRODUCIBLE), |dir| {
        let step = cache.step(&name, &format!("building {} Xen ({config})", variant.name()))?;
        let objects = compile(&tree, variant, debug, &step)?;
        fs::copy(objects.join("xen"), dir.join("xen"))?;
        let symbols = output(Command::new("nm").arg("-n").arg(objects.join("xen-syms")))?;
        files::write(&dir.join("symbols"), symbols.as_bytes())
    })?;
    Ok(Image { file: dir.join("xen"), symbols: dir.join("symbols") })
}
