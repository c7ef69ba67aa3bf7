// SPDX-License-Identifier: MIT
//! Compiles the C halves of the sections that time libpvio's interfaces and netmap's, and the netmap
//! library.

fn main() -> std::io::Result<()> {
    let (library, sources) =
        ("../fastio/netmap/src", ["src/sections/api.c", "src/sections/netmap.c"]);
    let headers =
        ["../fastio/client/include", "../fastio/core/include", "../fastio/netmap/include"];
    for input in headers.into_iter().chain(sources).chain([library, "src/sections/numbered.h"]) {
        println!("cargo::rerun-if-changed={input}");
    }
    let mut build = cc::Build::new();
    for entry in std::fs::read_dir(library)? {
        build.files(Some(entry?.path()).filter(|path| path.extension() == Some("c".as_ref())));
    }
    build
        .files(sources)
        .includes(headers)
        .define("_GNU_SOURCE", None)
        .flag("-fexceptions")
        .compile("api");
    Ok(())
}
