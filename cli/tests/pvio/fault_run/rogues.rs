// SPDX-License-Identifier: MIT
//! The ports that misbehave. All are in the honest ports' VLAN, and flood it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use pvio_control::{Attach, Attached, Client, Request};
use pvio_core::abi::{RING_SLOTS, SLAB_POOL, SLAB_SIZE, SLAB_TX_BUFFERS};

use super::Dice;
use crate::capture::pcap_of;
use crate::front_end::{EVENT_INDEX, FrontEnd, MERGEABLE, PACKED, connect};
use crate::ivshmem::{Ivshmem, ring};
use crate::rig::*;
use crate::tenants::tagged;

/// Places in a slab, by docs/protocol.md.
const TX_HEAD: u64 = 1024 + 128;
const TX_TAIL: u64 = 1024 + 256;
const TX_SLOTS: u64 = 4096;

/// A slab that is written at will, by a program or in a guest's place.
struct Slab {
    file: File,
    doorbell: OwnedFd,
    _connection: (Option<Client>, Option<UnixStream>),
}

enum Party {
    Slab(Slab),
    Process(Process),
    Guest(FrontEnd),
    Interface,
}

pub struct Rogue {
    name: &'static str,
    kind: &'static str,
    has_port: bool,
    party: Option<Party>,
}

impl Slab {
    /// `None` if the port has not yet been given up: another test's fork may have the last connection.
    fn of_app(daemon: &Daemon, name: &str) -> Option<Self> {
        let mut client = Client::connect(&daemon.dir().join(format!("{name}.sock"))).unwrap();
        client.ask(&Request::Attach(Attach::default())).unwrap();
        let [file, doorbell, _] = client.reply::<Attached>(PATIENCE).ok()?.1.try_into().unwrap();
        Some(Self { file: file.into(), doorbell, _connection: (Some(client), None) })
    }

    fn of_vm(daemon: &Daemon, name: &str) -> Option<Self> {
        let qemu = Ivshmem::connect(daemon, name)?;
        qemu.claim(0);
        Some(Self {
            file: qemu.slab,
            doorbell: qemu.doorbell,
            _connection: (None, Some(qemu.stream)),
        })
    }

    fn write(&self, at: u64, bytes: &[u8]) {
        self.file.write_all_at(&bytes[..bytes.len().min(SLAB_SIZE - at as usize)], at).unwrap();
    }

    /// Slots that are nearly right, so that many frames get through, and then noise.
    fn scribble(&self, name: &str, dice: &mut Dice) {
        let to = [Mac::BROADCAST, Mac::of_name("left"), Mac::of_name("stranger")];
        let from = [name, name, name, "right"][dice.below(4) as usize];
        self.write(SLAB_TX_BUFFERS as u64, &frame(from, to[dice.below(3) as usize], 2000));
        let slot = |_| {
            let mut slot =
                [SLAB_TX_BUFFERS as u32, dice.below(2000) as u32, 0, 0].map(u32::to_le_bytes);
            if dice.below(4) == 0 {
                slot.as_flattened_mut()[dice.below(16) as usize] = dice.below(256) as u8;
            }
            slot
        };
        self.write(TX_SLOTS, (0..RING_SLOTS).flat_map(slot).collect::<Vec<_>>().as_flattened());
        let mut tail = [0; 4];
        self.file.read_exact_at(&mut tail, TX_TAIL).unwrap();
        let head = u32::from_le_bytes(tail).wrapping_sub(dice.below(1100) as u32);
        self.write(TX_HEAD, &head.to_le_bytes());
        ring(&self.doorbell);
        for (start, len) in
            [(0, 2048), (TX_SLOTS, 32_768), (SLAB_POOL as u64, 4096), (0, SLAB_SIZE as u64)]
        {
            if dice.below(2) == 0 {
                self.write(start + dice.below(len), &dice.bytes(len.min(4096) / 4));
            }
        }
        ring(&self.doorbell);
    }
}

fn scribble_in_guest(guest: &mut FrontEnd, name: &str, dice: &mut Dice) {
    for _ in 0..8 {
        let (at, frame) =
            (guest.buffer(), frame(name, Mac::BROADCAST, 60 + dice.below(1400) as usize));
        guest.write(at, &[&[0; 12], &frame[..]].concat());
        guest.offer(1, &[(at, 12 + frame.len() as u32, 0)]);
    }
    let ring = &guest.rings[dice.below(2) as usize];
    guest.write(ring.at + dice.below(3) * 4096 + dice.below(256), &dice.bytes(32));
    ring.kick.write(1).unwrap();
}

impl Rogue {
    pub fn all() -> Vec<Self> {
        let all = [
            ("scribbler", "app"),
            ("served", "app"),
            ("direct", "app"),
            ("vm", "vm"),
            ("vhost", "vhost-user"),
            ("tap", "tap"),
            ("xdp", "xdp"),
        ];
        all.map(|(name, kind)| Self { name, kind, has_port: false, party: None }).into()
    }

    pub fn remove(&mut self, daemon: &Daemon) {
        if std::mem::take(&mut self.has_port) {
            daemon.call::<PortStatus>(&Request::Del { name: self.name.into() }).unwrap();
        }
        self.party = None;
    }

    fn add_port(&mut self, daemon: &Daemon) {
        let rules = match self.name {
            // It can have no rules, so it tags its own frames.
            "direct" => String::new(),
            "tap" | "xdp" => "vlan=5,max-addresses=4".to_owned(),
            name => format!("vlan=5,allow={},rate=5k,bitrate=20M", Mac::of_name(name)),
        };
        let port = pvio_switch::parse_port(&format!("{}:{},{rules}", self.kind, self.name))
            .unwrap()
            .into();
        daemon.call::<PortStatus>(&Request::Add { port }).unwrap();
        self.has_port = true;
    }

    fn join(&self, daemon: &Daemon, dice: &mut Dice) -> Party {
        let attach = |how: fn(&Daemon, &str) -> Option<Slab>| {
            Party::Slab(pvio_rig::await_some("the port", || Ok(how(daemon, self.name))).unwrap())
        };
        match self.name {
            "scribbler" => attach(Slab::of_app),
            "vm" => attach(Slab::of_vm),
            "vhost" => {
                let features = [0, MERGEABLE | EVENT_INDEX, PACKED][dice.below(3) as usize];
                let mut guest = FrontEnd::new(connect(daemon, self.name), features, 1);
                guest.make_room(0, 32, 1);
                Party::Guest(guest)
            }
            "served" | "direct" => {
                let sent = || daemon.port(self.name).counters.tx_frames;
                let (before, capture) = (sent(), daemon.dir().join("tagged.pcap"));
                let mut line =
                    format!("gen tx --name {0} --mode {0} --rate 5k --seconds 9999", self.name);
                if self.name == "direct" {
                    let frames = vec![tagged(&frame("direct", Mac::BROADCAST, 60), 5)];
                    std::fs::write(&capture, pcap_of(Default::default(), frames)).unwrap();
                    line += &format!(" --pcap {}", capture.display());
                }
                let mut process = daemon.start(&line);
                until("a rogue to send", || {
                    process.check_alive().map(|()| sent() > before).unwrap()
                });
                Party::Process(process)
            }
            _ => Party::Interface,
        }
    }

    /// Causes one fault, and returns what it was.
    pub fn misbehave(&mut self, daemon: &Daemon, namespace: &Namespace, dice: &mut Dice) -> String {
        let what = match (&mut self.party, dice.below(8)) {
            (None, _) => {
                if !self.has_port {
                    self.add_port(daemon);
                }
                self.party = Some(self.join(daemon, dice));
                "joins"
            }
            (_, 0) | (Some(Party::Interface), 1) => {
                self.remove(daemon);
                "is deleted"
            }
            (Some(Party::Process(process)), choice @ 3..) => {
                let (signal, what) = match choice {
                    3 => (Signal::SIGTERM, "leaves"),
                    4 | 5 => (Signal::SIGSTOP, "stops"),
                    _ => (Signal::SIGCONT, "goes on"),
                };
                process.signal(signal).unwrap();
                if signal == Signal::SIGTERM {
                    process.signal(Signal::SIGCONT).unwrap();
                    process.wait().unwrap();
                    self.party = None;
                }
                what
            }
            (Some(Party::Interface), choice) => {
                let state = ["down", "up"][choice as usize % 2];
                namespace.run(&format!("ip link set dev {} {state}", self.name)).unwrap();
                ["goes down", "goes up"][choice as usize % 2]
            }
            (Some(Party::Slab(slab)), 3..) => {
                slab.scribble(self.name, dice);
                "scribbles"
            }
            (Some(Party::Guest(guest)), 3..) => {
                scribble_in_guest(guest, self.name, dice);
                "scribbles"
            }
            _ => {
                self.party = None;
                "is killed"
            }
        };
        format!("{} {what}", self.name)
    }
}
