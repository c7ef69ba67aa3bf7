// SPDX-License-Identifier: MIT
//! The peer's side of a handshake. All its messages are written before the port reads the first.

use std::io::IoSliceMut;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::sys::eventfd::EventFd;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use pvio_control::send_with_fds;
use pvio_fuzz::{SharedFile, Tape};

use crate::ring::{REGION, Ring};

pub const ID: u32 = 7;
pub const SECRET: [u8; 24] = *b"sesame\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const VERSION: u16 = 0x200;

type Message<'a> = (Vec<u8>, Option<BorrowedFd<'a>>);

fn message(words: &[u16], rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    bytes.extend(rest);
    bytes.resize(128, 0);
    bytes
}

/// Sends the messages, after any changes that the tape makes. Returns whether it made none.
fn send<'a>(
    tape: &mut Tape,
    socket: &UnixStream,
    mut messages: Vec<Message<'a>>,
    fds: &[Option<BorrowedFd<'a>>],
) -> bool {
    let changes = tape.pick(&[0, 0, 0, 1, 1, 2, 8]);
    for _ in 0..changes {
        let (nth, other) = (tape.below(messages.len()), tape.below(messages.len()));
        match tape.below(8) {
            0 => messages.swap(nth, other),
            1 => messages.insert(other, messages[nth].clone()),
            2 => messages[nth].1 = tape.pick(fds),
            3 => messages[nth].0.resize(tape.u8().into(), 0),
            _ => {
                let field = messages[nth].0.iter_mut().skip(tape.below(48));
                field.zip(tape.counted().iter().take(8)).for_each(|(old, new)| *old = *new);
            }
        }
    }
    for (bytes, fd) in messages {
        send_with_fds(socket.as_fd(), &bytes, fd.as_slice()).unwrap();
    }
    socket.shutdown(Shutdown::Write).unwrap();
    changes == 0
}

/// Asks for those rings, to and from the server. Returns whether it has kept the protocol.
pub fn play_client(
    tape: &mut Tape,
    socket: &UnixStream,
    memory: &SharedFile,
    rings: &[Ring; 2],
) -> bool {
    let interrupts = [(); 2].map(|()| EventFd::new().unwrap());
    let init = [&ID.to_le_bytes()[..], &[0], &SECRET].concat();
    let mut messages = vec![(message(&[3, VERSION], &init), None)];
    for index in 0..2 {
        messages.push((message(&[4, index], &(REGION as u64).to_le_bytes()), Some(memory.fd())));
    }
    for (to_server, (ring, interrupt)) in [1, 0].into_iter().zip(rings.iter().zip(&interrupts)) {
        let place = [&(ring.at as u32).to_le_bytes()[..], &[ring.size.ilog2() as u8]].concat();
        messages.push((message(&[5, to_server, 0, 0], &place), Some(interrupt.as_fd())));
    }
    messages.push((message(&[6], &[]), None));
    send(tape, socket, messages, &[None, Some(memory.fd()), Some(interrupts[0].as_fd())])
}

/// Says HELLO, and answers a client with one ring each way. Returns whether it has kept the protocol.
pub fn play_server(tape: &mut Tape, socket: &UnixStream, log2_size: u8) -> bool {
    let limits = [&[0; 32][..], &[0, 2, 0, 2], &[0; 6], &[log2_size]].concat();
    let answers = [1, 1, 1, 1, 7].map(|kind| message(&[kind], &[]));
    let messages = [message(&[2], &limits)].into_iter().chain(answers).map(|it| (it, None));
    send(tape, socket, messages.collect(), &[None, Some(EventFd::new().unwrap().as_fd())])
}

/// Reads what a client has sent. Returns its memory, and its first rings from and to the server.
pub fn read_clients_rings(socket: &UnixStream) -> (SharedFile, [Ring; 2]) {
    let (mut memory, mut rings) = (None, [None, None]);
    loop {
        let (mut bytes, mut space) = ([0; 128], nix::cmsg_space!(i32));
        let (mut parts, flags) = ([IoSliceMut::new(&mut bytes)], MsgFlags::MSG_DONTWAIT);
        let got = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), flags).unwrap();
        let fd = got.cmsgs().unwrap().find_map(|control| match control {
            // SAFETY: the kernel has just made it for us.
            ControlMessageOwned::ScmRights(fds) => Some(unsafe { OwnedFd::from_raw_fd(fds[0]) }),
            _ => None,
        });
        match bytes[0] {
            4 => memory = fd.map(SharedFile::of),
            5 => {
                let (at, memory) = (Tape(&bytes[8..]).u32() as usize, memory.as_mut().unwrap());
                rings[usize::from(bytes[2])].get_or_insert(Ring::found(memory, at, 1 << bytes[12]));
            }
            6 => return (memory.unwrap(), rings.map(Option::unwrap)),
            kind => assert_eq!(kind, 3),
        }
    }
}
