// SPDX-License-Identifier: MIT
//! Processes, switches and network namespaces that end with their owner. The benchmark, the
//! demo and the tests all set up with these.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use pvio_control::{Client, Dir, Macs, Request, Status};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

/// How long anything here may take.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` finds something.
pub fn await_some<T>(what: &str, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(1), Duration::from_millis(50)),
        );
    }
}

/// The CPUs that this thread may use.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect())
}

/// Keeps this thread on one CPU.
pub fn pin(cpu: usize) -> Result<()> {
    let mut set = CpuSet::new();
    let pinned = set.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &set));
    pinned.map_err(|_| anyhow!("cannot run on CPU {cpu}; give --cpu one that this process may use"))
}

/// Runs `work` in a thread of its own, so that this one's CPU and namespace stay as they are.
pub fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A child process. It is killed when this is dropped, or when the thread that made it ends.
pub struct Process {
    /// The child.
    pub child: Child,
    name: String,
    out: File,
    err: File,
}

fn contents(mut file: &File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

impl Process {
    /// Starts it with a pipe for input, and its output in files.
    pub fn start(command: &mut Command) -> Result<Self> {
        let name = command.get_program().to_string_lossy().into_owned();
        let (out, err) = (tempfile::tempfile()?, tempfile::tempfile()?);
        // Opened anew, so that our reading does not move the child's place in them.
        let again = |file: &File| {
            File::options().append(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))
        };
        // Its own group, so that Ctrl-C reaches only us, and we end things in order.
        command.stdin(Stdio::piped()).stdout(again(&out)?).stderr(again(&err)?).process_group(0);
        // SAFETY: one system call, which is safe after a fork.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = command.spawn().with_context(|| format!("cannot run {name}"))?;
        Ok(Self { child, name, out, err })
    }

    /// Runs it to its end, which must be a success, and returns its output.
    pub fn run(command: &mut Command) -> Result<String> {
        Self::start(command)?.finish()
    }

    /// Its process ID.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal, unless it has ended.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        if self.child.try_wait()?.is_none() {
            kill(Pid::from_raw(self.pid() as i32), signal)?;
        }
        Ok(())
    }

    /// What it has written to its standard output so far.
    pub fn output(&self) -> String {
        contents(&self.out)
    }

    /// What it has written to its standard error so far.
    pub fn errors(&self) -> String {
        contents(&self.err)
    }

    fn failure(&self, status: ExitStatus) -> anyhow::Error {
        let said = self.output() + &self.errors();
        let last: Vec<&str> = said.lines().rev().take(3).collect();
        anyhow!(
            "{} ended ({status}): {}",
            self.name,
            last.into_iter().rev().collect::<Vec<_>>().join(" / ")
        )
    }

    /// Fails if it has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(self.failure(status)))
    }

    /// Waits for it to end.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        await_some(&format!("{} to end", self.name), || Ok(self.child.try_wait()?))
    }

    /// Waits for it to succeed, and returns its output.
    pub fn finish(&mut self) -> Result<String> {
        let status = self.wait()?;
        if status.success() { Ok(self.output()) } else { Err(self.failure(status)) }
    }

    /// Waits for it to succeed, and reads its output as JSON.
    pub fn report<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(serde_json::from_str(&self.finish()?)?)
    }

    /// The CPU time that its threads have used.
    pub fn cpu_time(&self) -> Result<Duration> {
        Ok(nix::time::clock_getcpuclockid(Pid::from_raw(self.pid() as i32))?.now()?.into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// A `pvio switch` in a directory of its own.
pub struct Daemon {
    /// The running daemon.
    pub process: Process,
    program: PathBuf,
    dir: TempDir,
}

impl Daemon {
    /// Starts one with those arguments, and waits until it is ready.
    pub fn start(program: &Path, args: &[&str], namespace: Option<&Namespace>) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("pvio-").tempdir()?;
        let process = Self::launch(program, dir.path(), args, namespace)?;
        Ok(Self { process, program: program.to_owned(), dir })
    }

    /// Starts another in the same directory, after the last has ended.
    pub fn start_again(&mut self, args: &[&str], namespace: Option<&Namespace>) -> Result<()> {
        self.process.wait()?;
        self.process = Self::launch(&self.program, self.dir.path(), args, namespace)?;
        Ok(())
    }

    fn launch(
        program: &Path,
        dir: &Path,
        args: &[&str],
        namespace: Option<&Namespace>,
    ) -> Result<Process> {
        let mut command =
            namespace.map_or_else(|| Command::new(program), |namespace| namespace.command(program));
        let mut process = Process::start(command.arg("switch").arg("--dir").arg(dir).args(args))?;
        await_some("the switch", || {
            process.check_alive()?;
            Ok(Client::connect(&Dir(dir.to_owned()).control()).ok())
        })?;
        Ok(process)
    }

    /// Its directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A `pvio` command for this switch.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).arg("--dir").arg(self.dir());
        command
    }

    /// Options that open a port on this switch.
    pub fn options(&self) -> pvio::Options {
        pvio::Options::new().dir(self.dir())
    }

    /// Asks the daemon something.
    pub fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        Ok(Client::connect(&Dir(self.dir().to_owned()).control())?.call(request)?)
    }

    /// Its status.
    pub fn status(&self) -> Result<Status> {
        self.call(&Request::Status)
    }

    /// Waits until the switch has learned an address on that port.
    pub fn await_address(&self, port: &str) -> Result<()> {
        let learned = || {
            Ok(self
                .call::<Macs>(&Request::Macs)?
                .macs
                .iter()
                .any(|entry| entry.port == port)
                .then_some(()))
        };
        await_some(&format!("an address on port {port}"), learned)
    }
}

impl Drop for Daemon {
    /// A clean stop, so that no keeper stays behind.
    fn drop(&mut self) {
        let _ = (
            self.process.signal(Signal::SIGTERM),
            self.process.signal(Signal::SIGCONT),
            self.process.wait(),
        );
    }
}

/// A network namespace with no name, which goes once this and its processes have.
pub struct Namespace(File);

impl Namespace {
    /// Makes one. That needs root.
    pub fn new() -> Result<Self> {
        aside(|| {
            if let Err(errno) = unshare(CloneFlags::CLONE_NEWNET) {
                bail!("cannot make a network namespace ({errno}); run as root");
            }
            Ok(Self(fs::File::open("/proc/thread-self/ns/net")?))
        })
    }

    /// What `ip link set ... netns` takes for it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// A command that will run inside.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).arg(program);
        command
    }

    /// Runs a command inside, whose words are split at spaces.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split(' ');
        Process::run(self.command(words.next().unwrap_or_default()).args(words))
            .with_context(|| line.to_owned())
    }

    /// Runs `work` inside. The sockets that it makes stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        aside(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET)?;
            work()
        })
    }

    /// Makes a veth with four queues, whose end `interface` is in `near`, for an `xdp` port.
    pub fn wire_for_xdp(&self, near: &Self, interface: &str, address: &str) -> Result<()> {
        let queues = "numrxqueues 4 numtxqueues 4";
        near.run(&format!(
            "ip link add name {interface} up {queues} type veth peer name far {queues}"
        ))?;
        // A real wire carries no frame whose checksum or tag is still to be filled in.
        near.run("ethtool -K far tx off txvlan off")?;
        self.adopt(near, "far", address)
    }

    /// Takes an interface from another namespace, names it eth0, and brings it up at `address`.
    pub fn adopt(&self, from: &Self, interface: &str, address: &str) -> Result<()> {
        from.run(&format!("ip link set {interface} netns {} name eth0", self.path()))?;
        self.run(&format!("ip address add {address} dev eth0"))?;
        self.run("ip link set eth0 up").map(drop)
    }
}
