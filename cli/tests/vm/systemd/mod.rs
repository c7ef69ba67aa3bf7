// SPDX-License-Identifier: MIT
//! `packaging/pvio.service` under real systemd. The steps are in the script `checks`.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use crate::guest::*;
use crate::rig::*;

#[test]
fn the_shipped_unit_keeps_its_ports_from_boot_until_it_is_stopped() {
    let dir = tempfile::tempdir().unwrap();
    let initramfs = dir.path().join("initramfs");
    // Linux unpacks one archive after the other, and a later file replaces an earlier one.
    fs::copy(IMAGE.join("initramfs"), &initramfs).unwrap();
    let mut make_root = Command::new(format!("{REPOSITORY}/cli/tests/vm/systemd/make-root"));
    let made = make_root.stdout(File::options().append(true).open(&initramfs).unwrap()).output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");

    let args = ["-no-reboot", "-initrd", initramfs.to_str().unwrap()].map(String::from);
    let mut guest = Guest::start(&args, "panic=-1", false);
    let start = Instant::now();
    while guest.process.check_alive().is_ok() && start.elapsed() < 15 * PATIENCE {
        std::thread::sleep(PATIENCE / 1000);
    }
    println!("{}", guest.said());
    assert!(guest.said().contains("Every check has passed."), "its console is shown above");
}
