// SPDX-License-Identifier: MIT
//! Names the shared library's ABI.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libpvio.so.1");
}
