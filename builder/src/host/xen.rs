// SPDX-License-Identifier: MIT
//! A Xen image for a host. Xen's tools fit only their own version, so it must be the host's.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Built, deliver, out_dir, quoted, source};
use crate::tree::Variant;
use crate::versions::{DEBIAN, XENS, is_in_series};
use crate::{Cache, files, needs, xen};

/// The series that the host under `root` runs as dom0, or else the one that its Debian has.
fn hosts_series(root: &Path) -> Result<&'static str> {
    let text = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    // A guest sees the version of somebody else's Xen.
    if !text("proc/xen/capabilities").contains("control_d") {
        let release = format!("VERSION_CODENAME={}", DEBIAN[1]);
        return Ok(XENS[usize::from(text("etc/os-release").lines().any(|it| it == release))]);
    }
    let number = |name| text(&format!("sys/hypervisor/version/{name}")).trim().to_owned();
    let running = format!("{}.{}", number("major"), number("minor"));
    XENS.into_iter().find(|it| *it == running).ok_or_else(|| {
        anyhow::anyhow!(
            "this host runs Xen {running}, and our patches are for {}; give --xen one of those \
             to build for another host",
            XENS.join(" and ")
        )
    })
}

/// The image and its configuration, named to lie beside Debian's in `/boot`. With neither a `series`
/// nor a `source`, it is for this host.
pub fn xen(
    cache: &Cache,
    series: Option<&str>,
    source: Option<&Path>,
    out: &Path,
) -> Result<Built> {
    let given = source.map(|dir| source::XEN.at(dir)).transpose()?;
    let series = match (&given, series) {
        (Some(given), Some(series)) => {
            let found = &given.version;
            ensure!(is_in_series(found, series), "--source is Xen {found}; leave out --xen");
            series.to_owned()
        }
        (Some(given), None) => given.version.clone(),
        (None, Some(series)) => series.to_owned(),
        (None, None) => hosts_series(Path::new("/"))?.to_owned(),
    };
    needs::check(&[needs::BUILD])?;
    let out = out_dir(out)?;
    let tree = given.map_or_else(|| xen::tree(cache, &series), |it| it.copy(cache))?;
    let step = cache.step("host-xen", &format!("building Xen {}", tree.version))?;
    let objects = xen::compile(&tree, Variant::Ours, false, &step)?;
    let named = |(from, ending): (&str, &str)| {
        deliver(&files::read(&objects.join(from))?, out.join(format!("xen-{series}-pvio.{ending}")))
    };
    let files: Vec<_> =
        [("xen.gz", "gz"), (".config", "config")].into_iter().map(named).collect::<Result<_>>()?;
    let install = vec![format!("sudo cp {} /boot", quoted(&files)), "sudo update-grub".into()];
    Ok(Built { version: tree.version, files, install })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(release: &str, capabilities: &str, minor: &str) -> Result<&'static str> {
        let root = tempfile::tempdir()?;
        for (path, text) in [
            ("etc/os-release", &*format!("ID=debian\nVERSION_CODENAME={release}")),
            ("proc/xen/capabilities", capabilities),
            ("sys/hypervisor/version/major", "4"),
            ("sys/hypervisor/version/minor", minor),
        ] {
            files::write(&root.path().join(path), format!("{text}\n").as_bytes())?;
        }
        hosts_series(root.path())
    }

    #[test]
    fn a_dom0_gets_the_xen_that_it_runs_and_any_other_host_its_debians() {
        assert_eq!(series("bookworm", "control_d", "20").unwrap(), "4.20");
        assert_eq!(series("trixie", "control_d", "17").unwrap(), "4.17");
        assert_eq!(series("trixie", "", "11").unwrap(), "4.20");
        assert_eq!(series("bookworm", "", "20").unwrap(), "4.17");
        let error = series("trixie", "control_d", "19").unwrap_err().to_string();
        assert!(error.starts_with("this host runs Xen 4.19, and our patches"), "{error}");
    }
}
