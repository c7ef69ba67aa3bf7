// SPDX-License-Identifier: MIT
//! Guests and namespaces, each with a shell.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;

/// The output of `pvio lab guest`, with ethtool, the C example and `xdp_pass` too.
pub static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    assert!(nix::unistd::geteuid().is_root(), "these tests need root");
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("guest");
    std::fs::create_dir_all(&dir).unwrap();
    let library = Path::new(PVIO).with_file_name("libpvio.a");
    let mut cc = Command::new("cc");
    cc.args(words("-Ifastio/client/include -Ifastio/core/include examples/send.c")).arg(library);
    Process::run(cc.arg("-o").arg(dir.join("send")).current_dir(REPOSITORY)).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["cli/tests/vm/xdp_pass.c", "-o"]).arg(dir.join("xdp_pass"));
    Process::run(cc.current_dir(REPOSITORY)).unwrap();
    let mut make = Command::new(PVIO);
    make.args(words("lab guest --program /usr/sbin/ethtool --program"))
        .arg(dir.join("xdp_pass"))
        .arg("--program")
        .args([&dir.join("send"), &dir]);
    assert!(make.status().unwrap().success());
    dir
});

static BACKPORTED_QEMU: LazyLock<String> = LazyLock::new(|| {
    let done = Command::new(PVIO).args(["lab", "qemu"]).output().unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap().trim_end().to_owned()
});

/// An emulated guest reads the host's TSC. Left to time it while the host is busy, a guest can get
/// a clock that runs 40 times too fast, and then reports stalls. These are its kernel's options.
pub static STEADY_CLOCK: LazyLock<String> = LazyLock::new(|| {
    // SAFETY: every x86-64 CPU has the instruction.
    let ticks = || unsafe { std::arch::x86_64::_rdtsc() };
    let (start, first) = (Instant::now(), ticks());
    std::thread::sleep(Duration::from_secs(1));
    let khz = u128::from(ticks() - first) * 1000 / start.elapsed().as_micros();
    format!("no_timer_check tsc_early_khz={khz}")
});

pub trait Shell {
    /// The command must succeed. Returns what it printed.
    fn sh(&self, line: &str) -> String;
}

impl Shell for Namespace {
    fn sh(&self, line: &str) -> String {
        let busybox = IMAGE.join("busybox");
        let line = line.replace("nc ", &format!("{} nc ", busybox.display()));
        Process::run(self.command(busybox).args(["sh", "-c", &line])).unwrap()
    }
}

pub struct Guest {
    pub process: Process,
    dir: TempDir,
    commands: AtomicU32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Qemu {
    /// On Debian 12, that is 7.2.
    Hosts,
    /// From `pvio lab qemu`.
    Backported,
}

/// As [`Qemu::add_port`], for the host's QEMU.
pub fn add_port(daemon: &Daemon, spec: &str, device: &str) -> Vec<String> {
    Qemu::Hosts.add_port(daemon, spec, device)
}

impl Qemu {
    /// Adds a port, and returns the arguments that `pvio port add` gives for this QEMU. `device`
    /// has more options for a virtio-net device.
    pub fn add_port(self, daemon: &Daemon, spec: &str, device: &str) -> Vec<String> {
        let added = daemon.json(&format!("port add {spec}"));
        let (field, vectors) =
            if self == Self::Hosts { ("qemu", ",vectors=0") } else { ("qemu_9_2", "") };
        let mut args: Vec<String> = serde_json::from_value(added[field].clone()).unwrap();
        if added["kind"] == "vhost-user" {
            args[3] += if device.contains("mq=on") { ",queues=2" } else { "" };
            args[5] += &format!("{vectors},romfile={device}");
        }
        args
    }

    /// The guest has 198.18.0.`host`.
    pub fn at(self, host: usize, args: &[String]) -> Guest {
        self.start(0, args, &format!("address=198.18.0.{host}/24"), true)
    }

    pub fn start(self, user: u32, args: &[String], kernel: &str, shared: bool) -> Guest {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::chown(dir.path(), Some(user), None).unwrap();
        // That user may have no way to the originals.
        for name in ["vmlinuz", "initramfs"] {
            std::fs::write(dir.path().join(name), std::fs::read(IMAGE.join(name)).unwrap())
                .unwrap();
        }
        let mut qemu = Command::new(match self {
            Self::Hosts => "qemu-system-x86_64",
            Self::Backported => &BACKPORTED_QEMU,
        });
        qemu.uid(user).gid(user);
        qemu.args(words("-accel tcg -nodefaults -display none -serial stdio -m 256 -machine pc,memory-backend=ram"));
        qemu.args([
            "-object",
            &format!(
                "memory-backend-memfd,id=ram,size=256M,share={}",
                if shared { "on" } else { "off" }
            ),
        ]);
        qemu.args(["-qmp", &format!("unix:{}/qmp,server=on,wait=off", dir.path().display())]);
        qemu.args(words("-kernel vmlinuz -initrd initramfs -append")).current_dir(&dir);
        qemu.arg(format!(
            "console=ttyS0 loglevel=5 ipv6.disable=1 cryptomgr.notests {} {kernel}",
            *STEADY_CLOCK
        ));
        Guest { process: Process::start(qemu.args(args)).unwrap(), dir, commands: 0.into() }
    }
}

impl Guest {
    pub fn start(args: &[String], kernel: &str, shared: bool) -> Self {
        Self::start_as(0, args, kernel, shared)
    }

    pub fn start_as(user: u32, args: &[String], kernel: &str, shared: bool) -> Self {
        Qemu::Hosts.start(user, args, kernel, shared)
    }

    /// It has 198.18.0.`host`.
    pub fn at(host: usize, args: &[String]) -> Self {
        Qemu::Hosts.at(host, args)
    }

    pub fn await_boot(&self, nth: usize) {
        let start = Instant::now();
        while self.process.output().matches("built-in shell").count() < nth {
            assert!(
                start.elapsed() < 4 * PATIENCE && is_running(self.process.pid()),
                "{}",
                self.said()
            );
            std::thread::sleep(PATIENCE / 1000);
        }
    }

    pub fn ready(self) -> Self {
        self.await_boot(1);
        assert!(!self.said().contains("insmod:"), "{}", self.said());
        self
    }

    pub fn said(&self) -> String {
        self.process.output() + &self.process.errors()
    }

    pub fn qmp(&self, command: &str, arguments: Value) -> Value {
        let mut answer = self.try_qmp(command, arguments);
        assert!(answer["error"].is_null(), "{answer}");
        answer["return"].take()
    }

    /// The whole answer, which has either `return` or `error`.
    pub fn try_qmp(&self, command: &str, arguments: Value) -> Value {
        let connect = || Ok(UnixStream::connect(self.dir.path().join("qmp")).ok());
        let stream = pvio_rig::await_some("QMP", connect).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let greeting = json!({"execute": "qmp_capabilities"});
        let line = format!("{greeting} {}\n", json!({"execute": command, "arguments": arguments}));
        // In one write, since QEMU may quit as soon as it has the last brace.
        (&stream).write_all(line.as_bytes()).unwrap();
        let messages = BufReader::new(stream)
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.filter(|it| !it["return"].is_null() || !it["error"].is_null()).nth(1).unwrap()
    }
}

impl Shell for Guest {
    fn sh(&self, line: &str) -> String {
        let number = self.commands.fetch_add(1, Relaxed);
        let (begin, end) = (format!("<{number}<\r\n"), format!(">{number}>"));
        let mut input = self.process.child.stdin.as_ref().unwrap();
        writeln!(input, "echo '<'{number}'<'; {line}; echo '>'{number}'>'$?.").unwrap();
        let answer = || {
            let output = self.process.output();
            let (said, rest) = output.split_once(&begin)?.1.split_once(&end)?;
            Some((said.replace('\r', ""), rest.split_once('.')?.0 == "0"))
        };
        let answer = pvio_rig::await_some(line, || Ok(answer()));
        let (said, _) =
            answer.ok().filter(|it| it.1).unwrap_or_else(|| panic!("{line}\n{}", self.said()));
        said
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let said = self.said();
        assert!(std::thread::panicking() || !said.contains("Call Trace"), "{said}");
    }
}

/// A TCP transfer of known bytes, under way in the background.
pub struct Transfer {
    name: String,
}

/// Numbered lines, so that no part looks like another.
const LINES: u32 = 100_000;

impl Transfer {
    /// Of `rounds` times about 600 KB, or for as long as the sender's file `/tmp/go` exists.
    pub fn start(from: &dyn Shell, to: &dyn Shell, host: usize, rounds: Option<u32>) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(5000);
        let port = NEXT.fetch_add(1, Relaxed);
        let name = format!("/tmp/pvio-{}-{port}", std::process::id());
        to.sh(&format!("echo md5sum '>'{name}.got >{name}.sh; (nc -l -p {port} -e sh {name}.sh >/dev/null 2>&1 &)"));
        to.sh(&format!("until netstat -ltn | grep -q :{port}; do sleep 0.1; done"));
        let repeat = rounds.map_or("while [ -e /tmp/go ]".to_owned(), |rounds| {
            format!("for i in $(seq {rounds})")
        });
        from.sh(&format!("seq {LINES} >{name}.data; mkfifo {name}.copy; (md5sum <{name}.copy >{name}.sent 2>&1 &)"));
        from.sh(&format!("(({repeat}; do cat {name}.data; done | tee {name}.copy | nc 198.18.0.{host} {port}) >/dev/null 2>&1 &)"));
        Self { name }
    }

    pub fn finish(self, from: &dyn Shell, to: &dyn Shell) {
        let hash = |of: &dyn Shell, file| {
            of.sh(&format!(
                "until [ -s {0}.{file} ]; do sleep 0.1; done; cat {0}.{file}",
                self.name
            ))
        };
        let (sent, got) = (hash(from, "sent"), hash(to, "got"));
        for end in [from, to] {
            end.sh(&format!("rm -f {}.*", self.name));
        }
        assert!(sent == got && !sent.starts_with("d41d8cd9"), "{sent} {got}");
    }
}

pub fn ping(from: &dyn Shell, host: usize) {
    from.sh(&format!("until ping -q -c 1 -W 1 198.18.0.{host}; do :; done"));
}

/// TCP would hide frames that arrive damaged.
pub fn assert_no_bad_checksums(end: &dyn Shell) {
    let counts = end.sh("grep -e ^Tcp: /proc/net/snmp | tail -n 1");
    assert!(counts.starts_with("Tcp:") && counts.trim_end().ends_with(" 0"), "{counts}");
}

/// A switch in a namespace of its own.
pub fn host(args: &str) -> (Daemon, Namespace) {
    LazyLock::force(&IMAGE);
    let namespace = Namespace::new().unwrap();
    (Daemon::start(Path::new(PVIO), &words(args), Some(&namespace)).unwrap(), namespace)
}

/// A namespace on a new `tap` port, with 198.18.0.`number`.
pub fn tap((daemon, host): &(Daemon, Namespace), spec: &str, number: usize) -> Namespace {
    let (added, end) = (daemon.json(&format!("port add tap:{spec}")), Namespace::new().unwrap());
    end.adopt(host, added["name"].as_str().unwrap(), &format!("198.18.0.{number}/24")).unwrap();
    end
}
