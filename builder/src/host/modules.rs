// SPDX-License-Identifier: MIT
//! KVM's modules with the gates, and the shared NIC's, for a kernel that is already built.
//!
//! Headers lack KVM's source, and KVM shares structures with the rest of its kernel. So the source
//! must be of the headers' very version.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Built, deliver, out_dir, quoted, source};
use crate::debian::{Apt, Release};
use crate::step::make;
use crate::tree::Tree;
use crate::versions::{KVM_LINUXES, LINUX, is_in_series};
use crate::{Cache, files, kvm, linux, needs, ours};

/// Each is one of several that will do.
const OPTIONS: [&[&str]; 4] = [
    &["CONFIG_KVM=m"],
    &["CONFIG_KVM_INTEL=m"],
    &["CONFIG_CRYPTO_ECDSA=y", "CONFIG_CRYPTO_ECDSA=m"],
    &["CONFIG_CRYPTO_SIG2=y", "CONFIG_CRYPTO_SIG2=m"],
];

#[derive(Debug)]
struct Headers {
    /// As `uname -r` prints it.
    release: String,
    /// Upstream's three numbers.
    version: String,
}

impl Headers {
    fn at(dir: &Path) -> Result<Self> {
        let defined = |file: &str, name: &str| {
            let text = files::read_text(&dir.join("include/generated").join(file)).ok()?;
            let value = text.lines().find_map(|it| it.strip_prefix("#define ")?.strip_prefix(name));
            Some(value?.trim().trim_matches('"').to_owned())
        };
        let release = defined("utsrelease.h", "UTS_RELEASE").with_context(|| {
            format!(
                "{} has no kernel's headers: sudo apt-get install linux-headers-$(uname -r), \
                 or give --headers their directory",
                dir.display()
            )
        })?;
        let number = |it| defined("uapi/linux/version.h", &format!("LINUX_VERSION_{it}"));
        let version = ["MAJOR", "PATCHLEVEL", "SUBLEVEL"].map(|it| number(it).unwrap_or_default());
        let version = version.join(".");
        ensure!(
            KVM_LINUXES.iter().any(|series| is_in_series(&version, series)),
            "gates need Linux {}, and these headers are of {release}; install such a kernel, \
             from Debian or `pvio build linux`, and give --headers its directory",
            KVM_LINUXES.join(" or ")
        );
        let config = files::read_text(&dir.join("include/config/auto.conf"))?;
        for any in OPTIONS {
            ensure!(
                config.lines().any(|it| any.contains(&it)),
                "Linux {release} lacks {}; use a kernel that has it, as Debian's do",
                any[0]
            );
        }
        Ok(Self { release, version })
    }

    fn debians_source(&self, cache: &Cache) -> Result<Tree> {
        let release =
            if self.release.contains("+deb13") { Release::Trixie } else { Release::Bookworm };
        let dir = cache.product("kvm-debian", (&self.version, release, kvm::PARTS), |dir| {
            let doing = format!("getting the source of Linux {} from Debian", self.version);
            let step = cache.step("kvm-debian", &doing)?;
            let start = format!("{}-", self.version);
            let unpacked = if is_in_series(&self.version, LINUX) {
                let apt = Apt::of(release, cache, &step)?.only_versions(start);
                linux::unpack(&apt, &step, &kvm::PARTS, dir)
            } else {
                linux::unpack_backport(cache, start, &step, dir)
            };
            unpacked.map(drop).with_context(|| {
                format!(
                    "Debian keeps only its latest sources; upgrade the kernel, or give --source a \
                     tree of Linux {}",
                    self.version
                )
            })
        })?;
        Ok(Tree::at(dir, "Linux", self.version.clone(), &ours::KVM))
    }
}

/// The modules for the kernel whose `headers` these are, in a directory named after it.
pub fn kvm(cache: &Cache, source: Option<&Path>, headers: &Path, out: &Path) -> Result<Built> {
    let kernel = Headers::at(headers)?;
    let given = source.map(|dir| source::KVM.at(dir)).transpose()?;
    if let Some(given) = &given {
        ensure!(
            given.version == kernel.version,
            "the source is Linux {} and the headers are {}; give --source that kernel's own",
            given.version,
            kernel.version
        );
    }
    needs::check(&[needs::BUILD])?;
    let out = out_dir(&out.join(format!("kvm-{}", kernel.release)))?;
    let tree = given.map_or_else(|| kernel.debians_source(cache), |it| it.copy(cache))?;

    let step = cache.step("host-kvm", &format!("building KVM for Linux {}", kernel.release))?;
    let kbuild = || {
        let mut make = make();
        // Debugging information would be stripped, and BTF would need pahole.
        make.arg("-C").arg(headers).args(["CONFIG_DEBUG_INFO=", "CONFIG_DEBUG_INFO_BTF_MODULES="]);
        make
    };
    let mut modules = kvm::compile(&tree, kbuild(), "", &step)?;
    let nic = tree.dir.join("nic");
    files::write_all(&nic, &ours::nic_module())?;
    step.run(kbuild().arg(format!("M={}", nic.display())).arg("modules"))?;
    modules.push(nic.join("pvio_nic.ko"));

    let named =
        |it: &_| deliver(&files::read(it)?, out.join(Path::file_name(it).unwrap_or_default()));
    let files: Vec<_> = modules.iter().map(|it| named(it.as_path())).collect::<Result<_>>()?;
    let release = kernel.release;
    let install = vec![
        format!(
            "sudo install -D -m 644 -t /lib/modules/{release}/updates/pvio {}/*.ko",
            quoted(&[out])
        ),
        format!("sudo depmod {release}"),
    ];
    Ok(Built { version: release, files, install })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(minor: u8, kvm: &str) -> Result<Headers> {
        let dir = tempfile::tempdir()?;
        let numbers = format!(
            "#define LINUX_VERSION_MAJOR 6\n#define LINUX_VERSION_PATCHLEVEL {minor}\n\
             #define LINUX_VERSION_SUBLEVEL 9\n"
        );
        let rest = "CONFIG_KVM_INTEL=m\nCONFIG_CRYPTO_ECDSA=m\nCONFIG_CRYPTO_SIG2=y";
        for (name, text) in [
            ("include/generated/utsrelease.h", format!("#define UTS_RELEASE \"6.{minor}.0-3\"\n")),
            ("include/generated/uapi/linux/version.h", numbers),
            ("include/config/auto.conf", format!("CONFIG_KVM={kvm}\n{rest}\n")),
        ] {
            files::write(&dir.path().join(name), text.as_bytes())?;
        }
        Headers::at(dir.path())
    }

    #[test]
    fn headers_must_be_of_our_series_with_kvm_as_modules() {
        let good = headers(12, "m").unwrap();
        assert_eq!([good.release, good.version], ["6.12.0-3", "6.12.9"]);
        assert!(headers(18, "m").is_ok());
        assert!(headers(1, "m").unwrap_err().to_string().contains("headers are of 6.1.0-3"));
        assert!(headers(12, "y").unwrap_err().to_string().contains("lacks CONFIG_KVM=m"));
    }
}
