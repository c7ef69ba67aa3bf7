// SPDX-License-Identifier: MIT
//! Builds of Xen.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::debian::Apt;
use crate::step::{Step, make, output};
use crate::tree::{Tree, Variant, patches_for};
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

/// Debian's source of that series of Xen, which is fetched unless the cache has it.
pub fn tree(cache: &Cache, series: &str) -> Result<Tree> {
    Tree::get(cache, ("Xen", &format!("xen-{series}-source")), &ours::XEN, |step, dir| {
        Apt::with_xen(series, cache, step)?.unpack_source("xen", dir)
    })
}

fn config_name(debug: bool) -> &'static str {
    if debug { "debug" } else { "release" }
}

/// Beyond Xen's defaults. The live migration of a PV guest needs shadow paging.
fn options(debug: bool) -> &'static str {
    if debug { "CONFIG_DEBUG=y\nCONFIG_SHADOW_PAGING=y\n" } else { "\n" }
}

/// Brings this configuration's build directory up to date, and returns it.
pub(crate) fn compile(tree: &Tree, variant: Variant, debug: bool, step: &Step) -> Result<PathBuf> {
    tree.switch_to(variant, step)?;
    let objects = tree.dir.join(config_name(debug));
    files::write(&objects.join(".config"), options(debug).as_bytes())?;
    for target in ["olddefconfig", "build"] {
        let mut make = make();
        make.arg("-C").arg(tree.root().join("xen")).arg(format!("O={}", objects.display()));
        step.run(make.env("SOURCE_DATE_EPOCH", "0").args(REPRODUCIBLE).arg(target))?;
    }
    Ok(objects)
}

/// Builds Xen, unless the cache has that build. In a `debug` one, guests can make flushes fail.
pub fn build(cache: &Cache, series: &str, variant: Variant, debug: bool) -> Result<Image> {
    let (mut tree, config) = (tree(cache, series)?, config_name(debug));
    if debug {
        tree.patches.extend(patches_for(&ours::XEN_FAULTS, series));
    }
    let name = format!("xen-{series}-{config}-{}", variant.name());
    let dir =
        cache.product(&name, (tree.inputs(variant), options(debug), REPRODUCIBLE), |dir| {
            let doing = format!("building {} Xen {series} ({config})", variant.name());
            let step = cache.step(&name, &doing)?;
            let objects = compile(&tree, variant, debug, &step)?;
            fs::copy(objects.join("xen"), dir.join("xen"))?;
            let symbols = output(Command::new("nm").arg("-n").arg(objects.join("xen-syms")))?;
            files::write(&dir.join("symbols"), symbols.as_bytes())
        })?;
    Ok(Image { file: dir.join("xen"), symbols: dir.join("symbols") })
}
