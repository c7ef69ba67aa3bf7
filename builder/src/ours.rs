// SPDX-License-Identifier: MIT
//! Our patches, kernel modules and kernel configurations. The program carries them, so that a build
//! needs no checkout.

use std::path::Path;

use include_dir::{Dir, include_dir};

use crate::files::{Files, list, list_under};

pub(crate) static XEN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../iosup/xen");
pub(crate) static XEN_FAULTS: Dir = include_dir!("$CARGO_MANIFEST_DIR/xen");
pub(crate) static LINUX: Dir = include_dir!("$CARGO_MANIFEST_DIR/../iosup/linux");
pub(crate) static KVM: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/kvm");
pub(crate) static BOCHS: Dir = include_dir!("$CARGO_MANIFEST_DIR/bochs");
pub(crate) static CONFIGS: Dir = include_dir!("$CARGO_MANIFEST_DIR/linux");
static DRIVER: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/guest");
static NIC: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/nic");
static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/include");

/// Our public headers, under `include`.
pub fn headers() -> Files {
    list_under(&HEADERS, "include")
}

/// A kernel module, with the headers that it needs.
fn module(dir: &'static Dir) -> Files {
    let is_source = |path: &Path| {
        path == Path::new("Kbuild")
            || matches!(path.extension().and_then(|it| it.to_str()), Some("c" | "h" | "S"))
    };
    list(dir, "").into_iter().filter(|it| is_source(&it.0)).chain(headers()).collect()
}

/// The guest's driver for `vm` ports.
pub fn driver() -> Files {
    module(&DRIVER)
}

/// The host's module for `nic` ports.
pub fn nic_module() -> Files {
    module(&NIC)
}
