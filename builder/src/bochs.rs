// SPDX-License-Identifier: MIT
//! Bochs, from Debian 13's source with our fixes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian::source_tree;
use crate::step::make;
use crate::tree::{Tree, Variant};
use crate::versions::BOCHS;
use crate::{Cache, files, ours};

const FEATURES: &str = "cpu-level=6 x86-64 vmx=2 svm avx evex amx cet uintr protection-keys smp pci \
                        e1000 cdrom long-phy-address all-optimizations";

/// A built emulator.
pub struct Bochs {
    /// Its program.
    pub program: PathBuf,
    /// Debian's version of its source.
    pub version: String,
}

/// Builds it, unless the cache has it.
pub fn build(cache: &Cache) -> Result<Bochs> {
    let source = source_tree(cache, "bochs")?;
    let version = files::read_text(&source.with_file_name("version"))?;
    ensure!(
        version.starts_with(&format!("{BOCHS}+")),
        "our patches are for Bochs {BOCHS}, and the mirror has {version}; give --mirror another"
    );
    let tree = Tree::at(source.with_file_name(""), "Bochs", version, &ours::BOCHS);
    let dir = cache.product("bochs", (tree.inputs(Variant::Ours), FEATURES), |dir| {
        let (step, objects) = (cache.step("bochs", "building Bochs")?, tree.dir.join("objects"));
        tree.switch_to(Variant::Ours, &step)?;
        fs::create_dir_all(&objects)?;
        let mut configure = Command::new(source.join("configure"));
        configure.args(["--with-nogui", "CXXFLAGS=-O2"]).current_dir(&objects);
        step.run(configure.args(FEATURES.split_whitespace().map(|it| format!("--enable-{it}"))))?;
        step.run(make().arg("bochs").current_dir(&objects))?;
        Ok(fs::rename(objects.join("bochs"), dir.join("bochs"))?)
    })?;
    Ok(Bochs { program: dir.join("bochs"), version: tree.version })
}
