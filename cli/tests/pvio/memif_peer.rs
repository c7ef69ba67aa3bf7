// SPDX-License-Identifier: MIT
//! A memif client or server of our own, which can break each rule. It shares no code with the port.

use std::fs::File;
use std::io::{IoSliceMut, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::*;
use pvio_core::Mapping;

use crate::front_end::memory_file;
use crate::rig::*;

pub const ACK: u16 = 1;
pub const HELLO: u16 = 2;
pub const INIT: u16 = 3;
pub const ADD_REGION: u16 = 4;
pub const ADD_RING: u16 = 5;
pub const CONNECT: u16 = 6;
pub const CONNECTED: u16 = 7;
pub const DISCONNECT: u16 = 8;
pub const VERSION: u16 = 0x200;

pub const FLAGS: u64 = 4;
pub const HEAD: u64 = 6;
pub const TAIL: u64 = 64;
pub const NEXT: u16 = 1;
/// Of the rings that a client makes, each of which is followed by its buffers.
pub const SLOTS: u16 = 128;
pub const BUFFER: u32 = 2048;
pub const RING_SPACE: u64 = 4096 + SLOTS as u64 * BUFFER as u64;

pub fn words_of(words: &[u16]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn init(version: u16, id: u32, mode: u8, secret: &str) -> Vec<u8> {
    [&words_of(&[INIT, version])[..], &id.to_le_bytes(), &[mode], secret.as_bytes()].concat()
}

pub fn add_region(index: u16, size: u64) -> Vec<u8> {
    [&words_of(&[ADD_REGION, index])[..], &size.to_le_bytes()].concat()
}

pub fn add_ring(to_server: bool, index: u16, region: u16, offset: u64, log2: u8) -> Vec<u8> {
    let start = words_of(&[ADD_RING, to_server.into(), index, region]);
    [&start[..], &(offset as u32).to_le_bytes(), &[log2]].concat()
}

pub fn hello(versions: [u16; 2], last_ring: u16, log2: u8) -> Vec<u8> {
    let limits = words_of(&[versions[0], versions[1], 255, last_ring, last_ring]);
    [&words_of(&[HELLO])[..], &[0; 32], &limits, &[log2]].concat()
}

/// It blocks, and the port must not.
pub fn eventfd() -> OwnedFd {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC).unwrap().into()
}

fn seqpacket() -> OwnedFd {
    socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None).unwrap()
}

pub fn listen_at(path: &Path) -> UnixListener {
    let socket = seqpacket();
    bind(socket.as_raw_fd(), &UnixAddr::new(path).unwrap()).unwrap();
    listen(&socket, Backlog::MAXCONN).unwrap();
    socket.into()
}

/// A control connection.
pub struct Control(pub UnixStream);

impl Control {
    fn of(stream: UnixStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn dial(daemon: &Daemon, name: &str) -> Self {
        let (socket, path) = (seqpacket(), daemon.dir().join(format!("{name}.sock")));
        connect(socket.as_raw_fd(), &UnixAddr::new(&path).unwrap()).unwrap();
        Self::of(socket.into())
    }

    pub fn accept(listener: &UnixListener) -> Self {
        listener.set_nonblocking(true).unwrap();
        let accepted = pvio_rig::await_some("the port to connect", || Ok(listener.accept().ok()));
        Self::of(accepted.unwrap().0)
    }

    /// Pads the message. The port may have hung up already.
    pub fn tell(&self, message: &[u8], fds: &[BorrowedFd]) {
        let whole = [message, &[0; 128][message.len()..]].concat();
        let _ = pvio_control::send_with_fds(self.0.as_fd(), &whole, fds);
    }

    /// The next message's type, its fields and its descriptor.
    pub fn hear(&self) -> (u16, Vec<u8>, Option<OwnedFd>) {
        let (mut bytes, mut space) = ([0; 128], nix::cmsg_space!(i32));
        let (mut parts, flags) = ([IoSliceMut::new(&mut bytes)], MsgFlags::MSG_CMSG_CLOEXEC);
        let got = recvmsg::<()>(self.0.as_raw_fd(), &mut parts, Some(&mut space), flags).unwrap();
        assert_eq!(got.bytes, 128, "the port hung up without a word");
        let fd = got.cmsgs().unwrap().find_map(|message| match message {
            // SAFETY: the kernel has just made it for us.
            ControlMessageOwned::ScmRights(fds) => Some(unsafe { OwnedFd::from_raw_fd(fds[0]) }),
            _ => None,
        });
        (u16::from_le_bytes([bytes[0], bytes[1]]), bytes[2..].to_vec(), fd)
    }

    pub fn ask(&self, message: &[u8], fds: &[BorrowedFd], answer: u16) {
        self.tell(message, fds);
        let (kind, fields, _) = self.hear();
        assert_eq!(kind, answer, "{}", String::from_utf8_lossy(&fields));
    }

    /// Reads up to DISCONNECT and the end of the connection, and returns the reason.
    pub fn reason(&self) -> String {
        let told = std::iter::repeat_with(|| self.hear()).find(|it| it.0 == DISCONNECT).unwrap();
        assert_eq!((&self.0).read(&mut [0]).unwrap(), 0);
        String::from_utf8_lossy(&told.1[4..]).trim_end_matches('\0').to_owned()
    }
}

pub struct Ring {
    pub at: u64,
    pub size: u16,
    pub interrupt: OwnedFd,
    /// The next slot to fill or to read.
    pub next: u16,
}

pub struct Peer {
    pub control: Control,
    pub memory: File,
    mapping: Mapping,
    is_client: bool,
    pub tx: Vec<Ring>,
    pub rx: Vec<Ring>,
    /// Whether it interrupts the port when that is asked for.
    pub interrupts: bool,
}

impl Peer {
    fn new(control: Control, memory: File, is_client: bool, [tx, rx]: [Vec<Ring>; 2]) -> Self {
        let size = memory.metadata().unwrap().len() as usize;
        let mapping = Mapping::of(memory.as_fd(), size).unwrap();
        Self { control, memory, mapping, is_client, tx, rx, interrupts: true }
    }

    /// Connects to a port, and offers it all its buffers.
    pub fn client(daemon: &Daemon, name: &str, queues: u16) -> Self {
        let peer = Self::client_with(Control::dial(daemon, name), &init(VERSION, 0, 0, ""), queues);
        (0..queues.into()).for_each(|queue| peer.offer(queue, SLOTS, BUFFER));
        peer
    }

    /// It has offered no buffers yet.
    pub fn client_with(control: Control, init: &[u8], queues: u16) -> Self {
        let size = 2 * u64::from(queues) * RING_SPACE;
        let memory = memory_file(size);
        assert_eq!(control.hear().0, HELLO);
        control.ask(init, &[], ACK);
        control.ask(&add_region(0, size), &[memory.as_fd()], ACK);
        let rings = [true, false].map(|to_server| {
            let add = |index| {
                let at = u64::from(2 * index + u16::from(to_server)) * RING_SPACE;
                memory.write_all_at(&0x3e3_1f20u32.to_le_bytes(), at).unwrap();
                let (message, interrupt) = (add_ring(to_server, index, 0, at, 7), eventfd());
                control.ask(&message, &[interrupt.as_fd()], ACK);
                Ring { at, size: SLOTS, interrupt, next: 0 }
            };
            (0..queues).map(add).collect()
        });
        control.ask(&words_of(&[CONNECT]), &[], CONNECTED);
        Self::new(control, memory, true, rings)
    }

    /// Serves a port with `listen=off`. Also returns the fields of its INIT.
    pub fn server(listener: &UnixListener, hello: &[u8]) -> (Self, Vec<u8>) {
        let control = Control::accept(listener);
        control.tell(hello, &[]);
        let (mut init, mut memory, mut rings) = (Vec::new(), None, [Vec::new(), Vec::new()]);
        loop {
            match control.hear() {
                (INIT, fields, None) => init = fields,
                (ADD_REGION, _, fd) => memory = fd.map(File::from),
                (ADD_RING, fields, Some(interrupt)) => {
                    let at = u32::from_le_bytes(fields[6..10].try_into().unwrap()).into();
                    let ring = Ring { at, size: 1 << fields[10], interrupt, next: 0 };
                    rings[usize::from(fields[0])].push(ring);
                }
                (kind, ..) => break assert_eq!(kind, CONNECT),
            }
            control.tell(&words_of(&[ACK]), &[]);
        }
        let peer = Self::new(control, memory.unwrap(), false, rings);
        // As DPDK's server does.
        peer.tx.iter().for_each(|ring| peer.word(ring, HEAD).store(0, SeqCst));
        peer.control.tell(&words_of(&[CONNECTED]), &[]);
        (peer, init)
    }

    pub fn word(&self, ring: &Ring, field: u64) -> &AtomicU16 {
        // SAFETY: it is mapped and aligned.
        unsafe { self.mapping.at((ring.at + field) as usize).cast().as_ref() }
    }

    /// Our index and the port's.
    fn indices(&self, ring: &Ring) -> [&AtomicU16; 2] {
        (if self.is_client { [HEAD, TAIL] } else { [TAIL, HEAD] }).map(|it| self.word(ring, it))
    }

    fn descriptor_at(ring: &Ring, slot: u16) -> u64 {
        ring.at + 128 + 16 * u64::from(slot % ring.size)
    }

    /// The flags, the length and the offset.
    pub fn descriptor(&self, ring: &Ring, slot: u16) -> [u32; 3] {
        let mut bytes = [0; 12];
        self.memory.read_exact_at(&mut bytes, Self::descriptor_at(ring, slot)).unwrap();
        [0, 4, 8].map(|at| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()))
    }

    pub fn describe(&self, ring: &Ring, slot: u16, words: [u16; 2], len: u32, offset: u32) {
        let bytes = [&words_of(&words)[..], &len.to_le_bytes(), &offset.to_le_bytes()].concat();
        self.memory.write_all_at(&bytes, Self::descriptor_at(ring, slot)).unwrap();
    }

    fn buffer(&self, ring: &Ring, slot: u16) -> u32 {
        match self.is_client {
            true => ring.at as u32 + 4096 + u32::from(slot % ring.size) * BUFFER,
            false => self.descriptor(ring, slot)[2],
        }
    }

    /// As a client, offers that many more buffers of that length.
    pub fn offer(&self, queue: usize, count: u16, len: u32) {
        let (ring, head) = (&self.rx[queue], self.word(&self.rx[queue], HEAD));
        for slot in (0..count).map(|n| head.load(SeqCst).wrapping_add(n)) {
            self.describe(ring, slot, [0, 0], len, self.buffer(ring, slot));
        }
        head.fetch_add(count, SeqCst);
    }

    pub fn room(&self, queue: usize) -> u16 {
        let (ring, lap) = (&self.tx[queue], u16::from(self.is_client));
        self.indices(ring)[1].load(SeqCst).wrapping_add(lap * ring.size).wrapping_sub(ring.next)
    }

    /// Moves our index on by that many slots, and interrupts the port unless it polls.
    pub fn publish(&mut self, queue: usize, slots: u16) {
        self.tx[queue].next = self.tx[queue].next.wrapping_add(slots);
        let ring = &self.tx[queue];
        self.indices(ring)[0].store(ring.next, SeqCst);
        if self.interrupts && self.word(ring, FLAGS).load(SeqCst) == 0 {
            self.interrupt(queue);
        }
    }

    pub fn interrupt(&self, queue: usize) {
        nix::unistd::write(&self.tx[queue].interrupt, &1u64.to_ne_bytes()).unwrap();
    }

    /// Writes a frame in buffers of `cut` bytes, and returns how many. They are not published.
    pub fn write(&self, queue: usize, frame: &[u8], cut: usize) -> u16 {
        let (ring, count) = (&self.tx[queue], frame.len().div_ceil(cut) as u16);
        until("room on the ring", || self.room(queue) >= count);
        for (n, part) in (0..).zip(frame.chunks(cut)) {
            let (slot, flags) = (ring.next.wrapping_add(n), if n + 1 < count { NEXT } else { 0 });
            let offset = self.buffer(ring, slot);
            self.memory.write_all_at(part, offset.into()).unwrap();
            self.describe(ring, slot, [flags, 0], part.len() as u32, offset);
        }
        count
    }

    pub fn send_cut(&mut self, queue: usize, frame: &[u8], cut: usize) {
        let slots = self.write(queue, frame, cut);
        self.publish(queue, slots);
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.send_cut(0, frame, BUFFER as usize);
    }

    /// Takes a frame if there is one, and gives its buffers back.
    pub fn try_receive(&mut self, queue: usize) -> Option<Vec<u8>> {
        let (ring, mut frame, mut slots) = (&self.rx[queue], Vec::new(), 0);
        let [ours, theirs] = self.indices(ring);
        let ready = theirs.load(SeqCst).wrapping_sub(ring.next);
        while slots < ready {
            let [flags, len, offset] = self.descriptor(ring, ring.next.wrapping_add(slots));
            let mut part = vec![0; len as usize];
            self.memory.read_exact_at(&mut part, offset.into()).unwrap();
            frame.extend(part);
            slots += 1;
            if flags == 0 {
                match self.is_client {
                    true => self.offer(queue, slots, BUFFER),
                    false => _ = ours.fetch_add(slots, SeqCst),
                }
                self.rx[queue].next = ring.next.wrapping_add(slots);
                return Some(frame);
            }
        }
        assert_eq!(slots, 0, "only a part of a frame came");
        None
    }

    pub fn receive(&mut self) -> Vec<u8> {
        pvio_rig::await_some("a frame", || Ok(self.try_receive(0))).unwrap()
    }
}

/// A port that listens or connects, with its peer. The port is called `m`.
pub fn attach(daemon: &Daemon, we_serve: bool, options: &str) -> Peer {
    let peer = if we_serve {
        let listener = listen_at(&daemon.dir().join("m.sock"));
        daemon.run(&format!("port add memif:m,listen=off,{options}"));
        Peer::server(&listener, &hello([VERSION; 2], 255, 7)).0
    } else {
        daemon.run(&format!("port add memif:m,{options}"));
        Peer::client(daemon, "m", 1)
    };
    await_link(daemon, "m", Link::Up);
    peer
}

pub fn await_link(daemon: &Daemon, name: &str, link: Link) {
    until("a port's link", || daemon.port(name).link == link);
}

pub fn await_drops(daemon: &Daemon, name: &str, reason: &str, count: u64) {
    until(reason, || daemon.port(name).counters.drops.get(reason) == Some(&count));
}

/// Fails unless a frame of that length crosses each way between the peer and a program.
pub fn assert_crosses(peer: &mut Peer, program: &mut Port, len: usize) {
    let (out, back) = (frame("m", Mac::BROADCAST, len), frame("a", Mac::of_name("m"), len));
    peer.send(&out);
    assert_eq!(next_frame(program), out);
    program.send(&back).unwrap();
    await_event(program, Events::SENT);
    assert_eq!(peer.receive(), back);
}
