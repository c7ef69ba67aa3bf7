// SPDX-License-Identifier: MIT
//! Compiles the C half of the section that times libpvio's interfaces.

fn main() {
    let (source, headers) =
        ("src/sections/api.c", ["../fastio/client/include", "../fastio/core/include"]);
    for input in headers.into_iter().chain([source]) {
        println!("cargo::rerun-if-changed={input}");
    }
    cc::Build::new().file(source).includes(headers).compile("api");
}
