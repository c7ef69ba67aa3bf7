// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Compiles the body, and makes the Rust binding's constants and checks from the C headers.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn compiler() -> cc::Build {
    let mut build = cc::Build::new();
    build
        .include("include")
        .std("gnu11")
        .opt_level(2)
        .pic(true)
        .force_frame_pointer(false)
        .flags(["-Wall", "-Wextra", "-Wconversion"]);
    build
}

fn body() -> cc::Build {
    let mut build = compiler();
    build
        .flags(["-ffreestanding", "-fno-stack-protector", "-fno-jump-tables"])
        // Or GCC turns loops into calls to memcpy.
        .flag_if_supported("-fno-tree-loop-distribute-patterns");
    if env::var_os("CARGO_FEATURE_SANITIZE").is_some() {
        build.flags(["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
    }
    build
}

/// FNV-1a of the body's sources: any change to them makes a new layout.
fn layout_id() -> u64 {
    let mut files: Vec<PathBuf> = fs::read_dir("body")
        .expect("the body's sources")
        .map(|entry| entry.expect("a source file").path())
        .collect();
    files.sort();
    let bytes = files.iter().flat_map(|file| fs::read(file).expect("a source file"));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn main() {
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("set by cargo");
    assert!(arch == "x86_64", "pvio runs on x86-64 only, not on {arch}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo"));
    for source in ["body", "include", "layout.c"] {
        println!("cargo::rerun-if-changed={source}");
    }

    body()
        .flag("-mgeneral-regs-only")
        .files(["body/txsync.c", "body/rxsync.c"])
        .compile("pvio_body");
    for (source, name) in
        [("body/txsync.c", "pvio_body_avx2"), ("body/leader.c", "pvio_leader_avx2")]
    {
        body()
            .out_dir(out.join("avx2"))
            .flags(["-mavx2", "-mbmi", "-mbmi2", "-ftree-vectorize"])
            .file(source)
            .compile(name);
    }
    body()
        .files(["body/claim.c", "body/device.c", "body/leader.c", "body/upkeep.c"])
        .compile("pvio_upkeep");
    if env::var_os("CARGO_FEATURE_SANITIZE").is_some() {
        println!("cargo::rustc-link-lib=asan\ncargo::rustc-link-lib=ubsan");
    }

    let program = out.join("layout");
    let built =
        compiler().get_compiler().to_command().arg("layout.c").arg("-o").arg(&program).status();
    assert!(built.expect("a C compiler").success(), "layout.c does not compile");
    let mut rust = Command::new(&program).output().expect("layout runs").stdout;
    rust.extend(format!("pub const LAYOUT: u64 = {:#x};\n", layout_id()).bytes());
    fs::write(out.join("layout.rs"), rust).expect("OUT_DIR is writable");
}
