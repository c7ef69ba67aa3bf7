// SPDX-License-Identifier: MIT
//! Cargo does not see which files `include_dir!` takes.

fn main() {
    for dir in [
        "../iosup/xen",
        "../iosup/linux",
        "../fastio/guest",
        "../fastio/kvm",
        "../fastio/nic",
        "../fastio/core/include",
        "../fastio/core/search",
        "bochs",
        "linux",
        "xen",
    ] {
        println!("cargo::rerun-if-changed={dir}");
    }
}
