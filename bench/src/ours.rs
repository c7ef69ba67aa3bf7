// SPDX-License-Identifier: MIT
//! pvio's own runs, on a real daemon whose leader has the second CPU.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use pvio::{Events, Mode, Port};
use pvio_control::Mac;
use pvio_rig::{Daemon, Process};
use pvio_traffic::{Plan, Received, RoundTrips, Rtt, Source, announce, answer, ping};

use crate::Settings;
use crate::exchange::exchange;
use crate::load::{Load, address, ensure_sound};
use crate::threads::on_first_cpu;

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

pub const ONE_TO_ONE: Shape = Shape { senders: 1, receivers: 1 };

/// The percent of one core that the daemon uses over the next `time`.
pub fn cpu_percent(daemon: &Daemon, time: Duration) -> Result<f64> {
    let (start, before) = (Instant::now(), daemon.process.cpu_time()?);
    std::thread::sleep(time);
    Ok(100.0 * (daemon.process.cpu_time()? - before).div_duration_f64(start.elapsed()))
}

impl<'a> Ours<'a> {
    /// With those arguments too.
    pub fn start(settings: &'a Settings, more: &[String]) -> Result<Self> {
        Self::start_unpinned(settings, &[&[format!("--cpu={}", settings.cpus[1])], more].concat())
    }

    /// With leaders that the scheduler places, as by default.
    pub fn start_unpinned(settings: &'a Settings, more: &[String]) -> Result<Self> {
        let args = [&["--allow-direct".into(), "--keep=0".into()], more].concat();
        let daemon = Daemon::start(&settings.program, &strs(&args), None)?;
        Ok(Self { settings, args, daemon })
    }

    /// A switch with two `vhost-user` ports, and their sockets.
    pub fn with_vhost_ports(settings: &'a Settings) -> Result<(Daemon, [PathBuf; 2])> {
        let daemon =
            Self::start(settings, &[0, 1].map(|n| format!("--port=vhost-user:{n}")))?.daemon;
        let sockets = [0, 1].map(|n| daemon.dir().join(format!("{n}.sock")));
        Ok((daemon, sockets))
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
    pub fn processes(&self, mode: Mode, shape: Shape, load: &Load) -> Result<f64> {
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
            args.extend([
                format!("--size={}", load.sizes.mean()),
                format!("--batch={}", load.batch),
            ]);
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
        ensure!(checked > 0, "nothing arrived");
        Ok(checked as f64 / seconds / 1e6)
    }

    /// Two served ports whose addresses are known.
    pub fn open_pair(&self) -> Result<[Port; 2]> {
        let open = |name, end| -> Result<_> {
            let mut port = self.daemon.options().open(name)?;
            announce(&mut port, address(end))?;
            port.wait(Events::SENT, None)?;
            Ok(port)
        };
        Ok([open("a", 0)?, open("b", 1)?])
    }

    /// One thread at both ends, sending each way, as testpmd is for OVS. Returns the Mpps checked.
    pub fn one_core(&self, load: &Load) -> Result<f64> {
        let [mut a, mut b] = self.open_pair()?;
        on_first_cpu(self.settings, || exchange([&mut a, &mut b], load, self.settings.time))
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
        let ([mut a, mut b], [mac_a, mac_b]) = (self.open_pair()?, [0, 1].map(address));
        on_first_cpu(self.settings, || {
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
        let busy = cpu_percent(&self.daemon, 2 * self.settings.time)?;
        Ok([busy, self.resident()? / ports.len() as f64])
    }
}
