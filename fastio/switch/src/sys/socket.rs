// SPDX-License-Identifier: MIT
//! Sockets that hostile clients can write to.
//!
//! A client can attach a descriptor to its bytes. Whoever reads them, or closes the socket, then
//! closes that descriptor too, and the client can choose one that takes for ever to close, such
//! as a lingering TCP socket. So no thread that matters ever does either.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    MsgFlags, Shutdown, SockFlag, accept4, recv, recvmsg, setsockopt, shutdown, sockopt,
};

use super::interface::set_option;

/// New in Linux 6.16.
const SO_PASSRIGHTS: libc::c_int = 83;

/// Has the kernel refuse descriptors on a listener's connections, where it can.
pub fn refuse_descriptors(listener: &OwnedFd) {
    let _ = set_option(listener, libc::SOL_SOCKET, SO_PASSRIGHTS, &0);
}

pub fn accept(listener: &OwnedFd) -> nix::Result<OwnedFd> {
    // SAFETY: a new descriptor that nothing else owns.
    accept4(listener.as_raw_fd(), SockFlag::SOCK_CLOEXEC)
        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether the other end is still open and has not read all that we sent. Descriptors that wait
/// there count against our own limit on open files.
pub fn has_unread_output(socket: &OwnedFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes an int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes > 0
}

/// Makes a connection show all its bytes to [`peek`], urgent ones too.
pub fn prepare(socket: &OwnedFd) -> nix::Result<()> {
    setsockopt(socket, sockopt::OobInline, &true)
}

/// The bytes that are safe to [`take`]. `EPROTO` if descriptors come with them.
pub fn peek(socket: &OwnedFd, bytes: &mut [u8]) -> nix::Result<usize> {
    let (mut parts, flags) =
        ([IoSliceMut::new(bytes)], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT);
    let seen = recvmsg::<()>(socket.as_raw_fd(), &mut parts, None, flags)?;
    if seen.flags.contains(MsgFlags::MSG_CTRUNC) { Err(Errno::EPROTO) } else { Ok(seen.bytes) }
}

pub fn take(socket: &OwnedFd, bytes: &mut [u8]) -> nix::Result<usize> {
    recv(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT)
}

/// Empties a connection, so that whoever closes it last has nothing to wait for. If it holds
/// descriptors, a new thread does that, and keeps `charge` until it is done.
pub fn dismiss(socket: &Arc<OwnedFd>, charge: impl Send + 'static) {
    let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
    let mut bytes = [0; 4096];
    loop {
        match peek(socket, &mut bytes) {
            Ok(0) => return,
            Ok(seen) => drop(take(socket, &mut bytes[..seen])),
            Err(Errno::ECONNRESET) => {}
            Err(_) => {
                return in_background(socket, move |socket| {
                    while matches!(take(socket, &mut bytes), Ok(1..)) {}
                    drop(charge);
                });
            }
        }
    }
}

/// Closes the connections that wait on a listener, in a new thread, since they may hold descriptors.
pub fn dismiss_listener(listener: &Arc<OwnedFd>) {
    let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
    in_background(listener, |listener| while accept(listener).is_ok() {});
}

fn in_background(socket: &Arc<OwnedFd>, work: impl FnOnce(&OwnedFd) + Send + 'static) {
    let held = socket.clone();
    if std::thread::Builder::new().stack_size(64 << 10).spawn(move || work(&held)).is_err() {
        // Better one descriptor lost than the daemon stuck.
        std::mem::forget(socket.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_descriptor_that_never_closes_holds_up_neither_reading_nor_closing() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stuck = TcpStream::connect(server.local_addr().unwrap()).unwrap();
        stuck.set_nonblocking(true).unwrap();
        while stuck.write(&[0; 65536]).is_ok() {}
        setsockopt(&stuck, sockopt::Linger, &libc::linger { l_onoff: 1, l_linger: 3600 }).unwrap();
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&[b' '; 5000]).unwrap();
        pvio_control::send_with_fds(theirs.as_fd(), b"\n", &[stuck.as_fd()]).unwrap();
        drop(stuck);

        let (done, wait) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            let ours = Arc::new(OwnedFd::from(ours));
            let seen = peek(&ours, &mut [0; 8192]);
            dismiss(&ours, ());
            drop(ours);
            done.send(seen)
        });
        assert_eq!(wait.recv_timeout(Duration::from_secs(30)), Ok(Err(Errno::EPROTO)));
    }
}
