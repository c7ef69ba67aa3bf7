// SPDX-License-Identifier: MIT
//! Debian's sources of libpcap and tcpreplay, built unchanged with their netmap back ends.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use pcap_file::pcap::{PcapHeader, PcapReader};
use pvio_builder::Cache;
use pvio_builder::debian::source_tree;

use crate::capture::pcap_of;
use crate::netmap::{PREFIX, program};
use crate::rig::*;

const SCRIPT: &str = "fastio/netmap/tests/build-programs";

/// They are built again only if something that they take from us has changed.
fn build_programs(cache: &Cache) -> anyhow::Result<PathBuf> {
    let trees = [source_tree(cache, "libpcap")?, source_tree(cache, "tcpreplay")?];
    let headers = ["netmap.h", "netmap_legacy.h", "netmap_user.h"];
    let inputs = headers.map(|name| PREFIX.join("include/pvio-netmap/net").join(name)).into_iter();
    let script = Path::new(REPOSITORY).join(SCRIPT);
    let inputs = inputs
        .chain(trees.iter().map(|tree| tree.with_file_name("version")))
        .chain([script.clone()]);
    let inputs = inputs.map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let description = fs::read_to_string(PREFIX.join("lib/pkgconfig/pvio-netmap.pc"))?;
    // Its first line has the checkout's path.
    cache.product("netmap-programs", (inputs, description.split_once('\n').unwrap().1), |dir| {
        let mut build = Command::new(script);
        build.args(trees).current_dir(dir).env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
        build.env("LD_LIBRARY_PATH", libraries(dir)).env_remove("MAKEFLAGS");
        cache.step("netmap-programs", "building libpcap and tcpreplay")?.run(&mut build).map(drop)
    })
}

fn libraries(programs: &Path) -> std::ffi::OsString {
    std::env::join_paths([programs.join("lib"), PREFIX.join("lib")]).unwrap()
}

fn replay_into_capture(programs: &Path, sender: Mode, receiver: Mode) {
    // tcpreplay takes only the names of the kernel's interfaces, but leaves one alone after `vale:`.
    let daemon = switch("--allow-direct --port app:lo --port app:capture");
    let [given, captured] = ["given.pcap", "captured.pcap"].map(|name| daemon.dir().join(name));
    let frames =
        Vec::from_iter((0..3000).map(|n| frame(&n.to_string(), Mac::BROADCAST, 60 + n % 1455)));
    fs::write(&given, pcap_of(PcapHeader::default(), frames.clone())).unwrap();
    let start = |path: &Path, mode, line: &str, file: &Path| {
        let mut command = program(path, &daemon, mode);
        Process::start(
            command.args(words(line)).arg(file).env("LD_LIBRARY_PATH", libraries(programs)),
        )
        .unwrap()
    };
    // It is Debian's own tcpdump, which only finds another libpcap.
    let mut tcpdump =
        start("tcpdump".as_ref(), receiver, "-Z root -p -i netmap:capture -c 3000 -w", &captured);
    until("tcpdump to listen", || {
        tcpdump.check_alive().map(|()| tcpdump.errors().contains("listening")).unwrap()
    });
    let mut tcpreplay = start(
        &programs.join("bin/tcpreplay"),
        sender,
        "--netmap --nm-delay=1 --topspeed -i vale:lo",
        &given,
    );
    until("tcpreplay's port", || {
        tcpreplay.check_alive().map(|()| daemon.port("lo").mode == Some(sender)).unwrap()
    });
    assert_eq!(daemon.port("capture").mode, Some(receiver));
    assert_says(&tcpreplay.finish().unwrap(), "Actual: 3000 packets");
    tcpdump.finish().unwrap();
    let mut reader = PcapReader::new(File::open(captured).unwrap()).unwrap();
    for frame in frames {
        let packet = reader.next_packet().unwrap().unwrap();
        assert_eq!(packet.data(), frame);
        assert!(!packet.timestamp().is_zero());
    }
}

#[test]
#[ignore = "it fetches and builds both, so `make test-netmap` runs it"]
fn tcpreplay_sends_a_capture_that_libpcap_receives_whole() {
    let setting = |name| std::env::var(name).ok();
    let (dir, mirror) = (setting("PVIO_CACHE").map(PathBuf::from), setting("PVIO_MIRROR"));
    let programs = Cache::with(dir, mirror, build_programs).unwrap();
    replay_into_capture(&programs, Mode::Served, Mode::Direct);
    replay_into_capture(&programs, Mode::Direct, Mode::Served);
}
