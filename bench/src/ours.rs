// SPDX-License-Identifier: MIT
//! pvio's own runs, on a real daemon whose leader has the second CPU.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use pvio::{Events, Mode, Port};
use pvio_control::Mac;
use pvio_rig::{Daemon, Process, aside, pin};
use pvio_traffic::{
    Checker, Plan, Received, RoundTrips, Rtt, Source, Tally, announce, answer, ping,
};

use crate::Settings;

/// Frames under way in each direction when both ends share a core, for us and for OVS.
pub const WINDOW: u32 = 512;

pub struct Ours<'a> {
    settings: &'a Settings,
    args: Vec<String>,
    pub daemon: Daemon,
}

fn strs(words: &[String]) -> Vec<&str> {
    words.iter().map(String::as_str).collect()
}

/// How many programs send and receive.
#[derive(Clone, Copy)]
pub struct Shape {
    pub senders: usize,
    pub receivers: usize,
}

/// What a sender sends.
#[derive(Clone, Copy)]
pub struct Load {
    pub size: usize,
    pub batch: u32,
    /// It writes only each frame's header anew, as the peers' senders do, and not every byte.
    pub stamp: bool,
}

impl Load {
    pub fn of(size: usize) -> Self {
        Self { size, batch: Plan::best_batch(size), stamp: false }
    }
}

pub fn ensure_sound(tally: &Tally) -> Result<()> {
    ensure!(
        tally.corrupt + tally.reordered == 0 && tally.checked > 0,
        "the receiver's check failed: {tally:?}"
    );
    Ok(())
}

impl<'a> Ours<'a> {
    /// With those arguments too.
    pub fn start(settings: &'a Settings, more: &[String]) -> Result<Self> {
        let ours =
            ["--allow-direct".into(), "--keep=0".into(), format!("--cpu={}", settings.cpus[1])];
        let args = [&ours, more].concat();
        let daemon = Daemon::start(&settings.program, &strs(&args), None)?;
        Ok(Self { settings, args, daemon })
    }

    /// Kills the daemon, and starts another.
    pub fn restart(&mut self) -> Result<()> {
        self.daemon.process.signal(Signal::SIGKILL)?;
        self.daemon.start_again(&strs(&self.args), None)
    }

    fn generator(
        &self,
        role: &str,
        name: &str,
        mode: Mode,
        cpu: usize,
        more: &[String],
    ) -> Result<Process> {
        let (mode, cpu) = (mode.to_string(), self.settings.cpus[cpu].to_string());
        Process::start(
            self.daemon
                .command(&["gen", role, "--json", "--name", name, "--mode", &mode, "--cpu", &cpu])
                .args(more),
        )
    }

    fn seconds(&self) -> [String; 1] {
        [format!("--seconds={}", self.settings.time.as_secs_f64())]
    }

    /// `pvio gen` processes: the senders on one CPU and the receivers on the other. One sender
    /// goes to every receiver; several take a receiver each. Returns the Mpps that were checked.
    pub fn processes(&self, mode: Mode, shape: Shape, load: Load) -> Result<f64> {
        let names: Vec<String> = (0..shape.receivers).map(|n| format!("rx{n}")).collect();
        let mut receivers = Vec::new();
        for name in &names {
            receivers.push(self.generator("rx", name, mode, 1, &self.seconds())?);
            self.daemon.await_address(name)?;
        }
        let mut senders = Vec::new();
        for n in 0..shape.senders {
            let mine = names.iter().skip(n % shape.receivers).step_by(shape.senders);
            let mut args: Vec<String> =
                mine.map(|name| format!("--dst={}", Mac::of_name(name))).collect();
            args.extend([format!("--size={}", load.size), format!("--batch={}", load.batch)]);
            args.extend(load.stamp.then(|| "--stamp".to_owned()));
            senders.push(self.generator("tx", &format!("tx{n}"), mode, 0, &args)?);
        }
        std::thread::sleep(self.settings.time);
        // A sender that floods for a receiver that has finished would lift the others' figures.
        senders.iter_mut().try_for_each(|sender| sender.signal(Signal::SIGKILL))?;
        let (mut checked, mut seconds) = (0, 0f64);
        for receiver in &mut receivers {
            receiver.signal(Signal::SIGTERM)?;
            let report: Received = receiver.report()?;
            ensure_sound(&report.tally)?;
            (checked, seconds) = (checked + report.tally.checked, seconds.max(report.seconds));
        }
        Ok(checked as f64 / seconds / 1e6)
    }

    /// Runs `work` on the first CPU, with two served ports whose addresses are known.
    pub fn with_pair<T: Send>(
        &self,
        work: impl FnOnce([(Port, Mac); 2]) -> Result<T> + Send,
    ) -> Result<T> {
        let open = |name| -> Result<_> {
            let mut port = self.daemon.options().open(name)?;
            announce(&mut port, Mac::of_name(name))?;
            port.wait(Events::SENT, None)?;
            Ok((port, Mac::of_name(name)))
        };
        let pair = [open("a")?, open("b")?];
        aside(|| pin(self.settings.cpus[0]).and_then(|()| work(pair)))
    }

    /// One thread at both ends, sending each way, as testpmd is for OVS. Returns the Mpps checked.
    pub fn one_core(&self, Load { size, batch, stamp }: Load) -> Result<f64> {
        self.with_pair(|[(a, mac_a), (b, mac_b)]| {
            let mut ports = [a, b];
            let mut sources = [Source::new(mac_a, mac_b, size), Source::new(mac_b, mac_a, size)]
                .map(|source| source.stamping(stamp));
            let mut checkers = [Checker::default(), Checker::default()];
            let start = Instant::now();
            while start.elapsed() < self.settings.time {
                for end in (0..64).map(|turn| turn % 2) {
                    let under_way = (sources[end].made() - checkers[1 - end].tally.checked) as u32;
                    checkers[end].check(ports[end].rx(), batch.max(64));
                    if under_way + batch <= WINDOW {
                        sources[end].fill(ports[end].tx(), batch);
                    }
                    ports[end].sync()?;
                }
            }
            let seconds = start.elapsed().as_secs_f64();
            checkers.iter().try_for_each(|checker| ensure_sound(&checker.tally))?;
            Ok(checkers.iter().map(|checker| checker.tally.checked).sum::<u64>() as f64
                / seconds
                / 1e6)
        })
    }

    /// Direct: a process on each CPU. Served: one thread at both ends.
    pub fn round_trips(&self, mode: Mode) -> Result<Rtt> {
        if mode == Mode::Direct {
            let _pong = self.generator("pong", "pong", mode, 1, &[])?;
            self.daemon.await_address("pong")?;
            return Ok(self
                .generator("ping", "ping", mode, 0, &self.seconds())?
                .report::<RoundTrips>()?
                .rtt_us);
        }
        self.with_pair(|[(mut a, mac_a), (mut b, mac_b)]| {
            let plan = Plan { to: vec![mac_b], time: Some(self.settings.time), ..Plan::new(mac_a) };
            let mut scratch = Vec::new();
            Ok(ping(&mut a, &plan, || answer(&mut b, mac_b, &mut scratch).map(drop))?.rtt_us)
        })
    }

    /// KiB of all the ports' slabs and state that take memory.
    fn resident(&self) -> Result<f64> {
        let mut blocks = 0;
        for fd in std::fs::read_dir(format!("/proc/{}/fd", self.daemon.process.pid()))? {
            let path = fd?.path();
            let name = path.read_link().unwrap_or_default();
            if ["pvio-slab", "pvio-port"].iter().any(|ours| name.to_string_lossy().contains(ours)) {
                blocks += path.metadata()?.blocks();
            }
        }
        Ok(blocks as f64 / 2.0)
    }

    /// Opens that many ports, which are named `idle` and a number.
    pub fn open_idle(&self, count: usize) -> Result<Vec<Port>> {
        (0..count).map(|n| Ok(self.daemon.options().open(&format!("idle{n}"))?)).collect()
    }

    /// Sixteen of the ports broadcast, and each other sends to the first. Once they are silent: the
    /// percent of one core that the daemon uses, and the KiB that each port takes.
    pub fn idle(&self, ports: &mut [Port]) -> Result<[f64; 2]> {
        for (n, port) in ports.iter_mut().enumerate() {
            let to = if n < 16 { Mac::BROADCAST } else { Mac::of_name("idle0") };
            Source::new(Mac::of_name(port.name()), to, 60).fill(port.tx(), 1);
            port.wait(Events::SENT, None)?;
        }
        // Until the leader has stopped polling them.
        std::thread::sleep(self.settings.time / 4);
        let (start, before) = (Instant::now(), self.daemon.process.cpu_time()?);
        std::thread::sleep(2 * self.settings.time);
        let busy = (self.daemon.process.cpu_time()? - before).as_secs_f64();
        Ok([100.0 * busy / start.elapsed().as_secs_f64(), self.resident()? / ports.len() as f64])
    }
}
