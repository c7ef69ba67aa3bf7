// SPDX-License-Identifier: MIT
//! Builds of Linux, and of the lab's modules for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::debian::Apt;
use crate::files::{self, Files};
use crate::step::{Step, make, output};
use crate::tree::{Tree, Variant};
use crate::versions::LINUX;
use crate::xen::Image;
use crate::{Cache, ours};

/// A kernel configuration.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernel {
    /// Only what the lab needs.
    Small,
    /// With page-table isolation, memcg and huge pages.
    Full,
    /// With lockdep and the memory manager's checks too.
    Debug,
    /// A KVM host and its guests.
    Kvm,
}

impl Kernel {
    /// Its files in `linux`, each on top of the one before.
    fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Small => &["base", "small"],
            Self::Full => &["base", "small", "full"],
            Self::Debug => &["base", "small", "full", "debug"],
            Self::Kvm => &["base", "kvm"],
        }
    }

    /// As on the command line and in reports.
    pub fn name(self) -> &'static str {
        self.parts()[self.parts().len() - 1]
    }

    pub(crate) fn options(self) -> String {
        let part =
            |name| String::from_utf8_lossy(files::get(&ours::CONFIGS, &format!("{name}.config")));
        self.parts().iter().map(part).collect()
    }
}

/// Makes `dir/tree` from Debian's source: those `parts`, or with none, all. Returns the version.
pub(crate) fn unpack(apt: &Apt, step: &Step, parts: &[&str], dir: &Path) -> Result<String> {
    let package = format!("linux-source-{LINUX}");
    let version = apt.unpack(&package, dir)?;
    fs::create_dir(dir.join("tree"))?;
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "--no-same-owner", "-xf"]);
    tar.arg(dir.join(format!("usr/src/{package}.tar.xz")));
    tar.args(parts.iter().map(|part| format!("{package}/{part}")));
    step.run(tar.current_dir(dir.join("tree")))?;
    fs::remove_dir_all(dir.join("usr"))?;
    Ok(version)
}

/// Debian's Linux source, which is fetched unless the cache has it.
pub fn tree(cache: &Cache) -> Result<Tree> {
    Tree::get(cache, ("Linux", "linux-source"), &ours::LINUX, |step, dir| {
        unpack(&Apt::update(cache, step)?, step, &[], dir)
    })
}

/// Makes `dir/tree` from the newest source in Debian 13's backports whose version starts so.
pub(crate) fn unpack_backport(
    cache: &Cache,
    start: String,
    step: &Step,
    dir: &Path,
) -> Result<String> {
    Apt::with_backported_sources(cache, step)?.only_versions(start).unpack_source("linux", dir)
}

/// As [`tree`], for one of the series that KVM's patches are for. Only [`LINUX`] has IOSUP's.
pub fn tree_of(cache: &Cache, series: &str) -> Result<Tree> {
    if series == LINUX {
        return tree(cache);
    }
    let name = format!("linux-{series}-source");
    let dir = cache.product(&name, (), |dir| {
        let step = cache.step(&name, &format!("getting Linux {series} from Debian"))?;
        let version = unpack_backport(cache, format!("{series}."), &step, dir)?;
        files::write(&dir.join("version"), version.as_bytes())
    })?;
    Ok(Tree::unchanged(files::read_text(&dir.join("version"))?, dir, "Linux"))
}

/// The text of Debian's kernel configuration for amd64.
pub fn debians_config(cache: &Cache) -> Result<String> {
    let dir = cache.product("linux-config", (), |dir| {
        let step = cache.step("linux-config", "getting Debian's kernel configuration")?;
        Apt::update(cache, &step)?.unpack(&format!("linux-config-{LINUX}"), dir).map(drop)
    })?;
    let packed = dir.join(format!("usr/src/linux-config-{LINUX}/config.amd64_none_amd64.xz"));
    output(Command::new("xzcat").arg(packed))
}

/// A `make` for `tree` that builds in `objects`.
pub fn kbuild(tree: &Tree, objects: &Path) -> Command {
    let mut make = make();
    make.arg("-C").arg(tree.root()).arg(format!("O={}", objects.display()));
    // The same source gives the same image, and so the same counts.
    make.envs([("KBUILD_BUILD_USER", "pvio"), ("KBUILD_BUILD_HOST", "lab")]);
    make.envs([("KBUILD_BUILD_TIMESTAMP", "1970-01-01"), ("KBUILD_BUILD_VERSION", "1")]);
    make
}

/// The build directory of one of the lab's kernels, and the configuration that it starts from.
pub(crate) fn lab_config(
    tree: &Tree,
    variant: Variant,
    kernel: Kernel,
    step: &Step,
) -> Result<(PathBuf, String)> {
    tree.switch_to(variant, step)?;
    let objects = tree.dir.join(kernel.name());
    step.run(kbuild(tree, &objects).arg("tinyconfig"))?;
    let config = files::read_text(&objects.join(".config"))? + &kernel.options();
    Ok((objects, config))
}

fn check_config(tree: &Tree, objects: &Path, wanted: &str) -> Result<()> {
    let got = files::read_text(&objects.join(".config"))?;
    for option in wanted.lines().filter(|it| it.starts_with("CONFIG_")) {
        ensure!(
            got.lines().any(|it| it == option),
            "Linux {} does not take {option}; its Kconfig says what that depends on",
            tree.version
        );
    }
    Ok(())
}

/// Makes the tree `variant`, and configures `objects`. Of two values for an option, the later holds.
pub(crate) fn configure(
    tree: &Tree,
    variant: Variant,
    objects: &Path,
    config: &str,
    step: &Step,
) -> Result<()> {
    tree.switch_to(variant, step)?;
    let our_option = if variant == Variant::Ours { "CONFIG_XEN_PTCACHE=y\n" } else { "" };
    files::write(&objects.join(".config"), [config, our_option].concat().as_bytes())?;
    step.run(kbuild(tree, objects).arg("olddefconfig"))?;
    check_config(tree, objects, our_option)
}

/// Brings this configuration's build directory up to date, and returns it.
pub(crate) fn compile(
    tree: &Tree,
    variant: Variant,
    kernel: Kernel,
    step: &Step,
) -> Result<PathBuf> {
    let (objects, config) = lab_config(tree, variant, kernel, step)?;
    configure(tree, variant, &objects, &config, step)?;
    check_config(tree, &objects, &kernel.options())?;
    step.run(kbuild(tree, &objects).args(["vmlinux", "modules"]))?;
    Ok(objects)
}

/// Builds one of the lab's kernels, unless the cache has it.
pub fn build(cache: &Cache, variant: Variant, kernel: Kernel) -> Result<Image> {
    let tree = tree(cache)?;
    let name = format!("linux-{}-{}", kernel.name(), variant.name());
    let dir = cache.product(&name, (tree.inputs(variant), kernel.options()), |dir| {
        let doing = format!("building {} Linux ({})", variant.name(), kernel.name());
        let step = cache.step(&name, &doing)?;
        let objects = compile(&tree, variant, kernel, &step)?;
        fs::copy(objects.join("System.map"), dir.join("symbols"))?;
        step.run(
            Command::new("strip").arg("-o").args([dir.join("vmlinux"), objects.join("vmlinux")]),
        )?;
        Ok(())
    })?;
    Ok(Image { file: dir.join("vmlinux"), symbols: dir.join("symbols") })
}

/// Builds the module `name` from `source`. It loads into the stock kernel too.
pub fn module(cache: &Cache, name: &str, source: &Files, kernel: Kernel) -> Result<PathBuf> {
    let tree = tree(cache)?;
    let product = format!("{name}-{}", kernel.name());
    let inputs = (tree.inputs(Variant::Ours), kernel.options(), source);
    let dir = cache.product(&product, inputs, |dir| {
        let step =
            cache.step(&product, &format!("building the {name} module ({})", kernel.name()))?;
        let objects = compile(&tree, Variant::Ours, kernel, &step)?;
        files::write_all(dir, source)?;
        step.run(kbuild(&tree, &objects).arg(format!("M={}", dir.display())).arg("modules"))?;
        Ok(())
    })?;
    Ok(dir.join(format!("{name}.ko")))
}
