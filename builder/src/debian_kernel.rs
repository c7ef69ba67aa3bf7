// SPDX-License-Identifier: MIT
//! One of Debian's own kernels, unpacked in the cache with its headers.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::debian::Apt;
use crate::step::{make, output};
use crate::tree::Variant;
use crate::versions::LINUX;
use crate::{Cache, files, host, kvm, ours};

/// A kernel as its users get it.
pub struct DebianKernel<'a> {
    cache: &'a Cache,
    flavour: String,
    dir: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl<'a> DebianKernel<'a> {
    /// Fetches what Debian 12's `linux-headers-FLAVOUR` stands for, unless the cache has it.
    pub fn get(cache: &'a Cache, flavour: &str) -> Result<Self> {
        let name = format!("debian-{flavour}");
        let dir = cache.product(&name, (), |dir| {
            let step = cache.step(&name, &format!("getting Debian's kernel, {flavour}"))?;
            let apt = Apt::update(cache, &step)?;
            let headers = apt.dependency(&format!("linux-headers-{flavour}"), "linux-headers-")?;
            let common = apt.dependency(&headers, "linux-headers-")?;
            let kbuild = apt.dependency(&headers, "linux-kbuild-")?;
            for package in [&headers, &common, &kbuild, &headers.replace("-headers-", "-image-")] {
                apt.unpack(package, dir)?;
            }
            // It only includes the common one, by the path where apt would install that.
            let include = format!("include {}/usr/src/{common}/Makefile\n", dir.display());
            files::write(&dir.join(format!("usr/src/{headers}/Makefile")), include.as_bytes())?;
            let release = headers.trim_start_matches("linux-headers-");
            files::write(&dir.join("release"), release.as_bytes())
        })?;
        let release = files::read_text(&dir.join("release"))?;
        Ok(Self { cache, flavour: flavour.to_owned(), dir, release })
    }

    /// Its bzImage.
    pub fn image(&self) -> PathBuf {
        self.dir.join(format!("boot/vmlinuz-{}", self.release))
    }

    fn headers(&self) -> PathBuf {
        self.dir.join(format!("usr/src/linux-headers-{}", self.release))
    }

    /// One of its modules, such as `drivers/net/tun`. The file does not exist if that is built in.
    pub fn module(&self, name: &str) -> Result<PathBuf> {
        let module = self.dir.join(format!("lib/modules/{}/kernel/{name}.ko", self.release));
        let packed = module.with_extension("ko.xz");
        if packed.exists() {
            output(Command::new("unxz").arg("--force").arg(packed))?;
        }
        Ok(module)
    }

    /// Builds the guest's driver for it.
    pub fn driver(&self) -> Result<PathBuf> {
        let (name, source) = (format!("driver-{}", self.flavour), ours::driver());
        let dir = self.cache.product(&name, (&self.release, &source), |dir| {
            let doing = format!("building the guest's driver for Linux {}", self.release);
            let step = self.cache.step(&name, &doing)?;
            files::write_all(dir, &source)?;
            let mut make = make();
            make.arg("-C").arg(self.headers()).arg(format!("M={}", dir.display()));
            make.args(["KCFLAGS=-Werror", "CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"]);
            step.run(&mut make).map(drop)
        })?;
        Ok(dir.join("pvio.ko"))
    }

    /// Returns the directory of our KVM modules for it, as `pvio build kvm` makes them.
    pub fn kvm_modules(&self) -> Result<PathBuf> {
        let (name, tree) = (format!("kvm-for-{}", self.flavour), kvm::tree(self.cache, LINUX)?);
        let inputs = (&self.release, tree.inputs(Variant::Ours), ours::nic_module());
        let dir = self.cache.product(&name, inputs, |dir| {
            host::kvm(self.cache, None, &self.headers(), dir)?;
            Ok(fs::rename(dir.join(format!("kvm-{}", self.release)), dir.join("modules"))?)
        })?;
        Ok(dir.join("modules"))
    }
}
