// SPDX-License-Identifier: MIT
//! `xdp` ports: a NIC as the uplink, with an AF_XDP socket on each of its queues.

mod advice;
mod nic;
mod overruns;
mod program;
mod socket;
mod unfinished;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use pvio_control::{Code, Refusal};
use pvio_core::{MappedPort, Packet, Plain, Reason};

use self::advice::Symptoms;
use self::nic::Nic;
use self::overruns::Overruns;
use self::socket::{Buffers, Incoming, Outgoing};
use crate::device::{Condition, Device, QUEUES_MAX, Sending, Wiring};
use crate::fault::lock;
use crate::flow::{bits, queue_for, spread};
use crate::member::token;
use crate::netlink::Link;
use crate::poller::{Bell, Poller, Watch};
use crate::server::Token;

/// For all queues' buffers together, unless that leaves a queue with too few.
const MEMORY: usize = 4 << 20;
/// A flow's whole burst comes to one queue, and what finds no buffer there is lost.
const INCOMING_MIN: usize = 512;
/// What finds no buffer toward the NIC waits in the slab.
const OUTGOING_MIN: usize = 64;
/// An Ethernet header and two tags.
const HEADERS: usize = 22;
/// The kernel keeps 256 bytes of each buffer, and one cannot be larger than a page.
const HEADROOM: usize = 256;
const MTU_MAX: usize = 4096 - HEADROOM - HEADERS;
/// The kernel frees a queue only some time after its last socket has closed.
const BIND_PATIENCE: Duration = Duration::from_secs(2);

pub struct Xdp {
    /// First, so that the program has gone before the sockets do.
    _program: [OwnedFd; 2],
    _watches: Vec<Watch>,
    incoming: Vec<Mutex<Incoming>>,
    outgoing: Vec<Mutex<Outgoing>>,
    /// The queues in which the kernel has left frames unsent.
    unsent: AtomicU64,
    /// The longest frame that a buffer holds, and that the NIC now takes.
    room: usize,
    longest: AtomicUsize,
    up: AtomicBool,
    /// While the NIC strips tags, its frames would join the wrong VLAN, so none is taken.
    strips_vlans: AtomicBool,
    /// Only a software interface has this, since only there can a checksum be unfinished.
    unfinished_sctp: Option<AtomicBool>,
    overruns: Overruns,
    nic: Nic,
    bell: Bell,
}

fn refusal(name: &str, error: impl Into<io::Error>) -> Refusal {
    let error = error.into();
    let (code, fix) = match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::ENODEV => {
            (Code::NotFound, "`ip link` lists the interfaces in the switch's namespace")
        }
        Errno::EPERM | Errno::EACCES => (Code::Denied, "run the switch as root"),
        Errno::EBUSY | Errno::EEXIST => {
            (Code::Taken, "another XDP program or socket has it, so stop that")
        }
        Errno::ENOBUFS => (Code::Limit, "raise the switch's limit on locked memory (ulimit -l)"),
        Errno::EAFNOSUPPORT => {
            (Code::Failed, "this kernel has no AF_XDP, so use a tap port in a bridge")
        }
        _ => (
            Code::Failed,
            "its driver may need a lower MTU, on a veth at both ends, or fewer queues",
        ),
    };
    code.because(format!("cannot use {name} through XDP: {error}; {fix}"))
}

impl Xdp {
    /// `control` is the control thread's poller.
    pub fn open(name: &str, wiring: &Wiring, control: &Poller) -> Result<Self, Refusal> {
        let nic = Nic::find(name).map_err(|error| refusal(name, error))?;
        let (mtu, (queues, _)) = (nic.mtu().map_err(|errno| refusal(name, errno))?, nic.queues());
        let link = nic.describe().map_err(|error| refusal(name, error))?;
        let mistake = if !nic.is_ethernet() {
            format!("{name} is no Ethernet interface; choose one that is")
        } else if let Some(why) = advice::why_unfit(&link, nic.channels().is_some()) {
            why
        } else if mtu > MTU_MAX {
            format!(
                "{name} has an MTU of {mtu}, and an xdp port carries at most {MTU_MAX}; lower it with `ip link set {name} mtu 1500`"
            )
        } else if queues > QUEUES_MAX {
            format!(
                "{name} has {queues} queues, and an xdp port takes at most {QUEUES_MAX}; lower that with `ethtool -L {name}`"
            )
        } else {
            return Self::bind(nic, &link, mtu, wiring, control);
        };
        Err(Code::Invalid.because(mistake))
    }

    fn bind(
        mut nic: Nic,
        link: &Link,
        mtu: usize,
        wiring: &Wiring,
        control: &Poller,
    ) -> Result<Self, Refusal> {
        let name = &link.name;
        let failed = |errno| refusal(name, errno);
        let (queues, sending_queues) = nic.queues();
        let size = (mtu + HEADERS + HEADROOM).next_power_of_two().max(2048);
        let share = MEMORY / 2 / size / queues.next_power_of_two();
        let buffers = Buffers {
            incoming: share.max(INCOMING_MIN) as u32,
            outgoing: share.max(OUTGOING_MIN) as u32,
            size: size as u32,
        };
        let start = Instant::now();
        let open = |queue| loop {
            match socket::open(nic.index, queue as u32, buffers) {
                Err(Errno::EBUSY) if start.elapsed() < BIND_PATIENCE => {
                    std::thread::sleep(BIND_PATIENCE / 100)
                }
                result => break result,
            }
        };
        let (incoming, outgoing): (Vec<_>, Vec<_>) =
            (0..queues).map(open).collect::<Result<_, _>>().map_err(failed)?;
        // Only now, since whoever had the queues before has put its settings back.
        nic.open_wide().map_err(failed)?;
        if nic.strips_vlans() {
            return Err(Code::Invalid.because(format!("{name} cannot be kept from stripping VLAN tags, so tagged frames would join the wrong VLAN; put it and a tap port in a Linux bridge instead")));
        }
        let overruns = Overruns::new(incoming.iter().map(|it| it.fd.clone()).collect(), &nic);
        let program =
            program::attach(nic.index, incoming.iter().map(|it| &*it.fd)).map_err(failed)?;

        let watch = |(queue, it): (usize, &Incoming)| {
            wiring.poller(queue).watch(&it.fd, token(wiring.id, Some(queue)))
        };
        let mut watches = incoming
            .iter()
            .enumerate()
            .map(watch)
            .collect::<Result<Vec<_>, _>>()
            .map_err(failed)?;
        watches.push(control.watch(&nic.changes.fd, Token::Trouble.into()).map_err(failed)?);
        let xdp = Self {
            _program: program,
            _watches: watches,
            incoming: incoming.into_iter().map(Mutex::new).collect(),
            outgoing: outgoing.into_iter().take(sending_queues).map(Mutex::new).collect(),
            unsent: 0.into(),
            room: size - HEADROOM,
            longest: 0.into(),
            up: false.into(),
            strips_vlans: false.into(),
            unfinished_sctp: link.kind.is_some().then(AtomicBool::default),
            overruns,
            nic,
            bell: wiring.bell.clone(),
        };
        xdp.follow_link();
        wiring.trouble.ring();
        Ok(xdp)
    }

    fn why_down(&self) -> Option<&'static str> {
        match self.nic.link() {
            Err(_) => Some("its interface has been deleted; delete the port and add it again"),
            _ if self.strips_vlans.load(Relaxed) => Some(
                "its interface now strips VLAN tags, so tagged frames would join the wrong VLAN; turn that off with `ethtool -K INTERFACE rxvlan off rx-vlan-stag-hw-parse off`",
            ),
            Ok((false, _)) => Some("its interface is down; bring it up with `ip link set`"),
            Ok((_, false)) => {
                Some("its interface has no carrier; check the cable and its other end")
            }
            _ if self.nic.mtu().is_ok_and(|mtu| mtu + HEADERS > self.room)
                || self.nic.queues().0 != self.incoming.len() =>
            {
                Some(
                    "its interface's MTU has grown, or its queues have changed; delete the port and add it again",
                )
            }
            _ => None,
        }
    }

    fn follow_link(&self) {
        self.nic.changes.drain();
        let strips_vlans = self.nic.strips_vlans();
        if !strips_vlans && self.strips_vlans.load(Relaxed) {
            // A leader may not yet have got to the last frames that lost their tags.
            self.overruns.add(self.incoming.iter().map(|it| lock(it).discard()).sum());
        }
        self.strips_vlans.store(strips_vlans, Relaxed);
        self.longest.store(self.room.min(self.nic.mtu().unwrap_or(0) + HEADERS), Relaxed);
        let up = self.why_down().is_none();
        if self.up.swap(up, Relaxed) != up {
            self.bell.ring();
        }
    }

    fn flush(&self, life: &MappedPort, queue: usize, outgoing: &mut Outgoing) {
        let sent = outgoing.flush(life);
        if sent == (self.unsent.load(Relaxed) & 1 << queue != 0) {
            self.unsent.fetch_xor(1 << queue, Relaxed);
            // Another leader may have left them.
            self.bell.ring();
        }
    }

    /// Returns the frames of `left` that must wait.
    fn fill<'a, P: Packet + ?Sized + 'a>(
        &self,
        life: &MappedPort,
        queue: usize,
        frame: impl Fn(usize) -> &'a P,
        mut left: u64,
    ) -> u64 {
        if !self.up.load(Relaxed) {
            life.count_drops(Reason::LinkDown, left.count_ones());
            return 0;
        }
        let (mut outgoing, longest) = (lock(&self.outgoing[queue]), self.longest.load(Relaxed));
        for i in bits(left) {
            if frame(i).slot().len as usize > longest {
                life.count_drops(Reason::TooLong, 1);
            // SAFETY: `longest` is never more than a buffer holds.
            } else if !unsafe { outgoing.push(frame(i)) } {
                break;
            }
            left &= !(1 << i);
        }
        self.flush(life, queue, &mut outgoing);
        left
    }

    fn sending_queues(&self) -> u64 {
        u64::MAX >> (64 - self.outgoing.len())
    }
}

impl Device for Xdp {
    fn transmit(&self, queues: u64, to: &mut Sending) -> bool {
        if queues & 1 != 0 && self.up.load(Relaxed) {
            bits(self.unsent.load(Relaxed))
                .for_each(|queue| self.flush(to.life(), queue, &mut lock(&self.outgoing[queue])));
        }
        let incoming = bits(queues).map_while(|queue| self.incoming.get(queue));
        if self.strips_vlans.load(Relaxed) {
            let discarded = incoming.map(|it| lock(it).discard()).sum();
            self.overruns.add(discarded);
            return discarded > 0;
        }
        incoming
            .fold(false, |moved, it| lock(it).transmit(to, self.unfinished_sctp.as_ref()) | moved)
    }

    fn receive_plain(&self, life: &MappedPort, frames: &[Plain], which: u64) -> u64 {
        spread(frames, which, self.sending_queues(), |queue, which| {
            self.fill(life, queue, |i| &frames[i], which)
        })
    }

    fn receive_one(&self, life: &MappedPort, frame: &dyn Packet) -> bool {
        self.fill(life, queue_for(frame, self.sending_queues()), |_| frame, 1) == 0
    }

    fn offloads(&self) -> u32 {
        0
    }

    /// Nothing tells us when a busy NIC has room again.
    fn fall_asleep(&self, queues: u64, room: bool) -> bool {
        !room && (queues & 1 == 0 || self.unsent.load(Relaxed) == 0 || !self.up.load(Relaxed))
    }

    fn stay_awake(&self, _: u64) {}

    fn rung(&self, _: usize) {}

    fn condition(&self) -> Condition {
        let advise = |unfinished_sctp: &AtomicBool| {
            let seen = Symptoms {
                too_long: self.overruns.any_too_long(),
                unfinished_sctp: unfinished_sctp.load(Relaxed),
            };
            advice::advice(&self.nic.describe().ok()?, seen)
        };
        Condition {
            down: self.why_down().map(str::to_owned),
            advice: self.unfinished_sctp.as_ref().and_then(advise),
            queues: self.incoming.len() as u16,
            pid: None,
        }
    }

    fn review(&self) -> Vec<String> {
        self.follow_link();
        Vec::new()
    }

    fn take_overruns(&self) -> u64 {
        self.overruns.take(&self.nic)
    }
}
