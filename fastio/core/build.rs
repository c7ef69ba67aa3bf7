// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Compiles the body, and makes the Rust binding's constants and checks from the C headers.

use std::path::{Path, PathBuf};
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

fn freestanding() -> cc::Build {
    let mut build = compiler();
    build
        .flags(["-ffreestanding", "-fno-stack-protector", "-fno-jump-tables"])
        // Or GCC turns loops into calls to memcpy.
        .flag_if_supported("-fno-tree-loop-distribute-patterns");
    build
}

fn body() -> cc::Build {
    let mut build = freestanding();
    if env::var_os("CARGO_FEATURE_SANITIZE").is_some() {
        build.flags(["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]);
    }
    // Only Clang has the counters that libFuzzer reads.
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        build
            .compiler("clang")
            .flags(["-fsanitize=fuzzer-no-link,address,undefined", "-fno-sanitize-recover=all"])
            // It has another name for the streaming store.
            .define("__builtin_ia32_movntdq256(to,value)", "__builtin_nontemporal_store(value,to)");
    }
    build
}

/// Links the gate and the body into one image. `gate.ld` refuses writable data and outside
/// symbols. The opcode can turn up by chance in an offset, and other alignments then move it.
fn gate_image(image: &Path) {
    for alignment in [16, 32, 64, 8, 128, 4] {
        let mut link = freestanding().get_compiler().to_command();
        link.args(["-mgeneral-regs-only", "-fcf-protection=none", "-fvisibility=hidden"])
            .args([format!("-falign-functions={alignment}"), format!("-falign-loops={alignment}")])
            .args(["body/gate.S", "body/vmfunc.S", "body/gate.c"])
            .args(["body/txsync.c", "body/rxsync.c", "body/nic.c"])
            .args(["-nostdlib", "-static", "-no-pie", "-Wl,-T,body/gate.ld,--build-id=none"])
            .args(["-Wl,--oformat=binary,--fatal-warnings", "-o"]);
        assert!(link.arg(image).status().expect("a C compiler").success(), "the gate must link");
        let code = fs::read(image).expect("the image");
        let is_opcode = |it: &[u8]| it[..2] == [0x0f, 0x22] && it[2] & 0x38 == 0x18;
        let sites = code.windows(3).enumerate().filter(|it| is_opcode(it.1));
        let sites: Vec<_> = sites.map(|(at, it)| (at < 4096, code[at - 1], it[2])).collect();
        // From RDI and from RCX, each in the gate's page and after a nop.
        if sites == [(true, 0x90, 0xdf), (true, 0x90, 0xd9)] {
            return;
        }
    }
    panic!("the opcode that loads CR3 must be at the gate's two sites, and nowhere else");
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
    for source in ["body", "include", "search", "layout.c"] {
        println!("cargo::rerun-if-changed={source}");
    }

    body()
        .flag("-mgeneral-regs-only")
        .files(["body/nic.c", "body/txsync.c", "body/rxsync.c"])
        .compile("pvio_body");
    gate_image(&out.join("gate.bin"));
    for (source, name) in [
        ("body/txsync.c", "pvio_body_avx2"),
        ("body/unruled.c", "pvio_unruled_avx2"),
        ("body/leader.c", "pvio_leader_avx2"),
        ("search/search.c", "pvio_search_avx2"),
    ] {
        body()
            .out_dir(out.join("avx2"))
            .flags(["-mavx2", "-mbmi", "-mbmi2", "-ftree-vectorize"])
            .file(source)
            .compile(name);
    }
    body()
        .files([
            "body/claim.c",
            "body/device.c",
            // Only tests call it outside its image.
            "body/gate.c",
            "body/leader.c",
            "body/loop_upkeep.c",
            "body/nic_upkeep.c",
            "body/rule_upkeep.c",
            "body/table_upkeep.c",
            "body/upkeep.c",
            "search/search.c",
        ])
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
