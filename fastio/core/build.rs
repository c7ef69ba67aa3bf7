// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Compiles the body and the host's C, and computes the IDs of the layout and of the gate's image.

use std::path::{Path, PathBuf};
use std::{env, fs};

const HOST: &[&str] = &[
    "claim", "counters", "device", "loop", "monitor", "nic", "port", "rate", "reclaim", "rules",
    "table",
];
const LAYOUT_ASSERTIONS: &str = "src/generated/layout.c";

/// Returns the flags of the variable `BODY_<group>` in `flags.mk`.
fn flags(group: &str) -> impl Iterator<Item = &'static str> + use<> {
    let start = format!("BODY_{group} = ");
    let line = include_str!("flags.mk").lines().find_map(|line| line.strip_prefix(&start));
    line.expect("a variable of flags.mk").split_whitespace()
}

fn freestanding() -> cc::Build {
    let mut build = cc::Build::new();
    // Cargo's profile must not change the code: a debug build accepts a release build's image.
    build.include("include").opt_level(2).force_frame_pointer(false);
    build.flags(["BASE", "WARNINGS", "FREESTANDING"].into_iter().flat_map(flags));
    for flag in flags("NO_CALLS") {
        build.flag_if_supported(flag);
    }
    build
}

fn body() -> cc::Build {
    let mut build = freestanding();
    if env::var_os("CARGO_FEATURE_SANITIZE").is_some() {
        build.flags(flags("SANITIZED"));
    }
    // Only Clang has the counters that libFuzzer reads.
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        build
            .compiler("clang")
            .flags(flags("SANITIZED").chain(flags("FUZZED")))
            // It has another name for the streaming store.
            .define("__builtin_ia32_movntdq256(to,value)", "__builtin_nontemporal_store(value,to)");
    }
    build
}

/// Links the gates and the body into one image, and returns it. `gate.ld` refuses writable data
/// and outside symbols. The opcode that loads CR3 can turn up by chance inside an offset; the link
/// is then repeated with another alignment, which changes the offsets.
fn gate_image(image: &Path) -> Vec<u8> {
    for alignment in [16, 32, 64, 8, 128, 4] {
        let mut link = freestanding().get_compiler().to_command();
        link.args(flags("PLAIN").chain(flags("IMAGE")))
            .args([format!("-falign-functions={alignment}"), format!("-falign-loops={alignment}")])
            .args(["body/gate/gate.S", "body/gate/vmfunc.S", "body/gate/gate.c"])
            .args(["body/tx/txsync.c", "body/rx/rxsync.c", "body/nic/nic.c"])
            .args(["-nostdlib", "-static", "-no-pie", "-Wl,-T,body/gate/gate.ld,--build-id=none"])
            .args(["-Wl,--oformat=binary,--fatal-warnings", "-o"]);
        assert!(link.arg(image).status().expect("a C compiler").success(), "the gate must link");
        let code = fs::read(image).expect("the image");
        let is_opcode = |it: &[u8]| it[..2] == [0x0f, 0x22] && it[2] & 0x38 == 0x18;
        let sites = code.windows(3).enumerate().filter(|it| is_opcode(it.1));
        let sites: Vec<_> = sites.map(|(at, it)| (at < 4096, code[at - 1], it[2])).collect();
        // From RDI and from RCX, each in the gate's page and after a nop.
        if sites == [(true, 0x90, 0xdf), (true, 0x90, 0xd9)] {
            return code;
        }
    }
    panic!("the opcode that loads CR3 must be at the gate's two sites, and nowhere else");
}

/// FNV-1a. The IDs guard against mistakes; it is the signature that guards against forgery.
fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// Has the compiler confirm every generated offset, size and constant, and returns their hash.
fn layout_id() -> u64 {
    let mut check = freestanding().get_compiler().to_command();
    let status = check.args(["-fsyntax-only", LAYOUT_ASSERTIONS]).status().expect("a C compiler");
    assert!(status.success(), "the Rust bindings do not match the C headers: run `make bindings`");
    let text = fs::read_to_string(LAYOUT_ASSERTIONS).expect("the generated assertions");
    let is_assertion = |line: &&str| line.starts_with(|first: char| first.is_ascii_uppercase());
    hash(text.lines().filter(is_assertion).flat_map(str::bytes))
}

fn main() {
    let arch = env::var("CARGO_CFG_TARGET_ARCH").expect("set by cargo");
    assert!(arch == "x86_64", "pvio runs on x86-64 only, not on {arch}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo"));
    for source in ["bindgen/headers.h", "body", "host", "include", "search", LAYOUT_ASSERTIONS] {
        println!("cargo::rerun-if-changed={source}");
    }

    let layout = layout_id();
    let code = gate_image(&out.join("gate.bin"));
    let body_id = hash(layout.to_le_bytes().into_iter().chain(code));
    let plain_flags = Vec::from_iter(flags("PLAIN").chain(flags("NO_CALLS")));
    for (name, value) in [
        ("layout", format!("{layout:#x}")),
        ("body_id", format!("{body_id:#x}")),
        ("plain_flags", format!("&{plain_flags:?}")),
    ] {
        fs::write(out.join(format!("{name}.rs")), value).expect("OUT_DIR is writable");
    }

    body()
        .flags(flags("PLAIN"))
        .files(["body/nic/nic.c", "body/tx/txsync.c", "body/rx/rxsync.c"])
        .compile("pvio_body");
    for (source, name) in [
        ("body/tx/txsync.c", "pvio_body_avx2"),
        ("body/tx/unruled.c", "pvio_unruled_avx2"),
        ("body/tx/leader.c", "pvio_leader_avx2"),
        ("search/search.c", "pvio_search_avx2"),
    ] {
        body().out_dir(out.join("avx2")).flags(flags("AVX2")).file(source).compile(name);
    }
    body()
        .files(HOST.iter().map(|name| format!("host/{name}.c")))
        // Only tests call gate.c outside its image.
        .files(["body/gate/gate.c", "body/tx/in_place.c", "body/tx/leader.c", "search/search.c"])
        .compile("pvio_host");
    if env::var_os("CARGO_FEATURE_SANITIZE").is_some() {
        println!("cargo::rustc-link-lib=asan\ncargo::rustc-link-lib=ubsan");
    }
}
