// SPDX-License-Identifier: MIT
//! Cargo does not see which files `include_dir!` takes.

fn main() {
    for dir in [
        "../fastio/core/body",
        "../fastio/core/host",
        "../fastio/client/include",
        "../fastio/netmap/include",
        "../fastio/netmap/src",
        "guest",
        "qemu",
    ] {
        println!("cargo::rerun-if-changed={dir}");
    }
}
