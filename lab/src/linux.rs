// SPDX-License-Identifier: MIT
//! Builds of Linux, and of the lab's modules for it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::step::{Step, make};
use crate::tree::{Tree, Variant};
use crate::xen::Image;
use crate::{Cache, files};

pub const SERIES: &str = "6.12";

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

    pub(crate) fn name(self) -> &'static str {
        self.parts()[self.parts().len() - 1]
    }

    pub(crate) fn options(self) -> String {
        let part =
            |name| String::from_utf8_lossy(files::get(&files::CONFIGS, &format!("{name}.config")));
        self.parts().iter().map(part).collect()
    }
}

pub fn tree(cache: &Cache) -> Result<Tree> {
    Tree::get(cache, "Linux", &files::LINUX, |apt, step, dir| {
        let version = apt.unpack(&format!("linux-source-{SERIES}"), dir)?;
        let archive = dir.join(format!("usr/src/linux-source-{SERIES}.tar.xz"));
        fs::create_dir(dir.join("tree"))?;
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "--no-same-owner", "-xf"]).arg(archive);
        step.run(tar.current_dir(dir.join("tree")))?;
        fs::remove_dir_all(dir.join("usr"))?;
        Ok(version)
    })
}

pub fn kbuild(tree: &Tree, objects: &Path) -> Command {
    let mut make = make();
    make.arg("-C").arg(tree.root()).arg(format!("O={}", objects.display()));
    // The same source gives the same image, and so the same counts.
    make.envs([("KBUILD_BUILD_USER", "pvio"), ("KBUILD_BUILD_HOST", "lab")]);
    make.envs([("KBUILD_BUILD_TIMESTAMP", "1970-01-01"), ("KBUILD_BUILD_VERSION", "1")]);
    make
}

/// Brings this configuration's build directory up to date, and returns it.
pub fn compile(tree: &Tree, variant: Variant, kernel: Kernel, step: &Step) -> Result<PathBuf> {
    tree.switch_to(variant, step)?;
    let (objects, wanted) = (tree.dir.join(kernel.name()), kernel.options());
    let config = objects.join(".config");
    step.run(kbuild(tree, &objects).arg("tinyconfig"))?;
    // Of two values for an option, the later holds.
    let ours = if variant == Variant::Ours { "CONFIG_XEN_PTCACHE=y\n" } else { "" };
    files::write(&config, (files::read_text(&config)? + &wanted + ours).as_bytes())?;
    step.run(kbuild(tree, &objects).arg("olddefconfig"))?;
    let got = files::read_text(&config)?;
    for option in wanted.lines().chain(ours.lines()).filter(|it| it.starts_with("CONFIG_")) {
        ensure!(
            got.lines().any(|it| it == option),
            "Linux {} does not take {option}",
            tree.version
        );
    }
    step.run(kbuild(tree, &objects).args(["vmlinux", "modules"]))?;
    Ok(objects)
}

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

/// Builds the module in `guest/<name>`. It loads into the stock kernel too.
pub fn module(cache: &Cache, name: &str, kernel: Kernel) -> Result<PathBuf> {
    let (tree, source) = (tree(cache)?, files::list(&files::GUEST, name));
    let product = format!("{name}-{}", kernel.name());
    let inputs = (tree.inputs(Variant::Ours), kernel.options(), &source);
    let dir = cache.product(&product, inputs, |dir| {
        let step =
            cache.step(&product, &format!("building the {name} module ({})", kernel.name()))?;
        let objects = compile(&tree, Variant::Ours, kernel, &step)?;
        files::write_all(dir, &source)?;
        step.run(kbuild(&tree, &objects).arg(format!("M={}", dir.display())).arg("modules"))?;
        Ok(())
    })?;
    Ok(dir.join(format!("{name}.ko")))
}
