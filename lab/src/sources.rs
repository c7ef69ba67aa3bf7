// SPDX-License-Identifier: MIT
//! The sources of what the lab runs in and beside its emulators. The program carries them, so that
//! the lab needs no checkout.

use std::path::Path;

use include_dir::{Dir, include_dir};
use pvio_builder::files::{Files, list_under};

pub static GUEST: Dir = include_dir!("$CARGO_MANIFEST_DIR/guest");
pub static QEMU: Dir = include_dir!("$CARGO_MANIFEST_DIR/qemu");
static BODY: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/body");
static HOST: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/core/host");
static LIBPVIO: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/client/include");
static NETMAP_HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/netmap/include");
static NETMAP: Dir = include_dir!("$CARGO_MANIFEST_DIR/../fastio/netmap/src");

/// libpvio's header, under `include`.
pub fn libpvio() -> Files {
    list_under(&LIBPVIO, "include")
}

/// The netmap library under `library`, with its headers under `include`.
pub fn netmap() -> Files {
    [list_under(&NETMAP, "library"), list_under(&NETMAP_HEADERS, "include")].concat()
}

/// The two syncs under `body`, and what sets up their ports under `host`.
pub fn body() -> Files {
    let is_wanted = |path: &Path| {
        path.extension() == Some("h".as_ref())
            || ["txsync.c", "rxsync.c", "port.c"].iter().any(|it| path.ends_with(it))
    };
    let sources = [list_under(&BODY, "body"), list_under(&HOST, "host")].concat();
    sources.into_iter().filter(|it| is_wanted(&it.0)).collect()
}
