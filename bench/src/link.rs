// SPDX-License-Identifier: MIT
//! Two ends and the switch between them, for each kind of port and each peer that has ports.

use std::time::{Duration, Instant};

use anyhow::Result;
use pvio::Mode;
use pvio_rig::{Daemon, await_some};
use pvio_traffic::Checker;

use crate::Settings;
use crate::ends::{End, Socket, Virtio};
use crate::exchange::{GIVE_UP, exchange};
use crate::load::{ADDRESSES, Load};
use crate::network::Network;
use crate::ours::Ours;
use crate::peers::ovs::{Forwarding, Ovs};
use crate::rounds::Bench;
use crate::threads::on_first_cpu;
use crate::trial::{Outcome, Trial};
use crate::who::{BRIDGE, DIRECT, NETDEV, OVS, SERVED, TAP, VHOST, Who, XDP};

/// Every contender that a link can be made for.
pub const ALL: [Who; 8] = [DIRECT, SERVED, VHOST, OVS, TAP, NETDEV, XDP, BRIDGE];
/// Long enough for any of them to see every address.
const LEARNING: Duration = Duration::from_millis(150);

enum Switch {
    Ours(Daemon),
    Ovs(Box<Ovs>),
    Network(Network),
}

impl Switch {
    fn cpu_time(&self) -> Result<Duration> {
        match self {
            Self::Ours(daemon) | Self::Network(Network { daemon: Some(daemon), .. }) => {
                daemon.process.cpu_time()
            }
            Self::Ovs(ovs) => ovs.cpu_time(),
            Self::Network(_) => Ok(Duration::ZERO),
        }
    }

    fn running<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match self {
            Self::Ovs(ovs) => ovs.running(work),
            _ => work(),
        }
    }
}

/// The switch's own thread, if it has one, is on the second CPU.
pub struct Link {
    pub who: Who,
    ends: Ends,
    switch: Switch,
}

type Ends = [Box<dyn End>; 2];

fn both<E: End + 'static>(make: impl Fn(usize) -> Result<E>) -> Result<Ends> {
    Ok([Box::new(make(0)?), Box::new(make(1)?)])
}

fn borrow([first, second]: &mut Ends) -> [&mut dyn End; 2] {
    [&mut **first, &mut **second]
}

/// Sends single frames until one has crossed each way, since a new interface drops the first few.
pub fn await_traffic(mut ends: [&mut dyn End; 2]) -> Result<()> {
    let mut generators = [0, 1].map(|end| Load::of(60).generator(end));
    let mut checkers: [Checker; 2] = Default::default();
    await_some("a frame to cross each way", || {
        for (end, generator) in ends.iter_mut().zip(&mut generators) {
            end.push(&mut **generator, 1)?;
        }
        let start = Instant::now();
        while start.elapsed() < GIVE_UP {
            for (end, checker) in ends.iter_mut().zip(&mut checkers) {
                end.sync()?;
                end.check(checker, 64)?;
            }
            std::thread::sleep(GIVE_UP / 10);
        }
        Ok(checkers.iter().all(|checker| checker.tally.checked > 0).then_some(()))
    })
}

impl Link {
    fn connect(settings: &Settings, who: Who) -> Result<(Ends, Switch)> {
        if who == DIRECT || who == SERVED {
            let daemon = Ours::start(settings, &[])?.daemon;
            let mode = if who == DIRECT { Mode::Direct } else { Mode::Served };
            let ends = both(|end| Ok(daemon.options().mode(mode).open(&end.to_string())?))?;
            return Ok((ends, Switch::Ours(daemon)));
        }
        if who == VHOST {
            let (daemon, sockets) = Ours::with_vhost_ports(settings)?;
            return Ok((both(|end| Virtio::connect(&sockets[end]))?, Switch::Ours(daemon)));
        }
        if who == OVS {
            let mut ovs = Ovs::start(settings, Forwarding::ByDestination)?;
            let sockets = ovs.sockets();
            let ends = ovs.running(|| both(|end| Virtio::connect(&sockets[end])))?;
            return Ok((ends, Switch::Ovs(Box::new(ovs))));
        }
        let leader = [format!("--cpu={}", settings.cpus[1])];
        let network = match who {
            _ if who == TAP => Network::of_taps(settings, ["", ""], &leader)?,
            _ if who == NETDEV => Network::of_veths(settings, &leader)?,
            _ if who == XDP => Network::of_xdp(settings, &leader)?,
            _ => Network::of_bridge()?,
        };
        Ok((both(|end| Socket::for_frames(&network.ends[end]))?, Switch::Network(network)))
    }

    /// Starts one of [`ALL`], and shows its switch the addresses of mixed traffic.
    fn start(settings: &Settings, who: Who) -> Result<Self> {
        let (ends, switch) = Self::connect(settings, who)?;
        let mut link = Self { who, ends, switch };
        link.switch.running(|| await_traffic(borrow(&mut link.ends)))?;
        let load = Load { addresses: ADDRESSES, ..Load::served(60) };
        link.exchange(&Settings { time: LEARNING, ..settings.clone() }, &load)?;
        Ok(link)
    }

    /// Starts those of the contenders that can run here.
    pub fn start_all(bench: &mut Bench<'_>, contenders: &[Who]) -> Vec<Self> {
        let start = |&who: &Who| bench.optional(&who.to_string(), Self::start(bench.settings, who));
        contenders.iter().filter_map(start).collect()
    }

    /// OVS lets a cached flow overtake a new one, and an interface's queues take turns.
    fn adapt(&self, load: &Load) -> Load {
        let may_reorder = load.addresses > 1 && !matches!(self.switch, Switch::Ours(_));
        Load { may_reorder, ..load.clone() }
    }

    /// One run both ways, with the ends on the first CPU. Returns the Mpps that they checked.
    pub fn exchange(&mut self, settings: &Settings, load: &Load) -> Result<f64> {
        let (load, ends) = (&self.adapt(load), borrow(&mut self.ends));
        self.switch.running(|| on_first_cpu(settings, || exchange(ends, load, settings.time)))
    }

    /// One run one way. Also returns the CPU time that the switch's process used meanwhile.
    pub fn trial(&mut self, settings: &Settings, trial: &Trial) -> Result<(Outcome, Duration)> {
        let trial = Trial { load: &self.adapt(trial.load), ..*trial };
        let before = self.switch.cpu_time()?;
        let outcome = self.switch.running(|| trial.run(settings, borrow(&mut self.ends)))?;
        Ok((outcome, self.switch.cpu_time()? - before))
    }
}
