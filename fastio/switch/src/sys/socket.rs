// SPDX-License-Identifier: MIT
//! Sockets that hostile clients can write to.
//!
//! A client can attach a file descriptor to its bytes. The thread that reads those bytes, or closes
//! the socket, also closes that descriptor, and the client can choose one whose close blocks for
//! ever, such as a lingering TCP socket. So we peek before we read, and leave any socket that holds
//! descriptors to a throwaway thread.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, UnixAddr, accept4, recv, recvmsg,
    setsockopt, shutdown, sockopt,
};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::interface::set_option;

/// New in Linux 6.16.
const SO_PASSRIGHTS: libc::c_int = 83;

/// Has the kernel refuse SCM_RIGHTS on a listener's connections. On older kernels it does nothing.
pub fn refuse_descriptors(listener: &OwnedFd) {
    let _ = set_option(listener, libc::SOL_SOCKET, SO_PASSRIGHTS, &0);
}

pub fn accept(listener: &OwnedFd) -> nix::Result<OwnedFd> {
    // SAFETY: a new descriptor that nothing else owns.
    accept4(listener.as_raw_fd(), SockFlag::SOCK_CLOEXEC)
        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Connects to a Unix socket of that type. Fails with `WouldBlock` if its backlog is full. It follows
/// no link in the socket's place, with which a peer could send us to any socket on the host.
pub fn connect(kind: SockType, path: &Path) -> io::Result<UnixStream> {
    let file =
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    if file.metadata()?.is_symlink() {
        return Err(io::Error::other("it is a link, and not the socket itself"));
    }
    connect_to(kind, &UnixAddr::new(format!("/proc/self/fd/{}", file.as_raw_fd()).as_str())?)
}

/// As [`connect`], for any address.
pub fn connect_to(kind: SockType, address: &UnixAddr) -> io::Result<UnixStream> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket =
        UnixStream::from(nix::sys::socket::socket(AddressFamily::Unix, kind, flags, None)?);
    nix::sys::socket::connect(socket.as_raw_fd(), address)?;
    socket.set_nonblocking(false).map(|()| socket)
}

/// Takes one message from a `SOCK_SEQPACKET` socket, without waiting for one. Returns its whole
/// length, even if `bytes` is shorter, and its first descriptor. Closing a peer's descriptor can
/// block, so only a thread that serves this one peer may call it.
pub fn take_message(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::TRUNC | RecvFlags::CMSG_CLOEXEC;
    let got = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    Ok((got.bytes, fd))
}

/// Shuts a `SOCK_SEQPACKET` connection down and discards its messages, so that no other holder of
/// it is left to close their descriptors. It can block as [`take_message`] can.
pub fn discard_messages(socket: &UnixStream) {
    let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
    // An empty message reads like the end. With this, each message has credentials to truncate.
    let _ = setsockopt(socket, sockopt::PassCred, &true);
    loop {
        match recvmsg::<()>(socket.as_raw_fd(), &mut [], None, MsgFlags::MSG_DONTWAIT) {
            Ok(got) if got.flags.contains(MsgFlags::MSG_CTRUNC) => {}
            Err(Errno::ECONNRESET) => {}
            _ => return,
        }
    }
}

/// Returns whether the peer is still connected and has not read all that we sent. It matters
/// because descriptors in flight count against our own limit on open files.
pub fn has_unread_output(socket: &impl AsRawFd) -> bool {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes an int.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes > 0
}

/// Puts a connection's out-of-band bytes inline, so that [`peek`] sees every byte.
pub fn prepare(socket: &OwnedFd) -> nix::Result<()> {
    setsockopt(socket, sockopt::OobInline, &true)
}

/// Copies the waiting bytes without consuming them or blocking, and returns how many are safe to
/// [`take`]. Fails with `EPROTO` if descriptors are attached to them.
pub fn peek(socket: &OwnedFd, bytes: &mut [u8]) -> nix::Result<usize> {
    let (mut parts, flags) =
        ([IoSliceMut::new(bytes)], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT);
    let seen = recvmsg::<()>(socket.as_raw_fd(), &mut parts, None, flags)?;
    if seen.flags.contains(MsgFlags::MSG_CTRUNC) { Err(Errno::EPROTO) } else { Ok(seen.bytes) }
}

/// Consumes bytes without blocking. Ask for no more than [`peek`] has just returned.
pub fn take(socket: &OwnedFd, bytes: &mut [u8]) -> nix::Result<usize> {
    recv(socket.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT)
}

/// Shuts a connection down and drains it, so that closing it cannot block. If it holds descriptors,
/// a new thread drains it, and keeps `quota` until it is done.
pub fn dismiss(socket: &Arc<OwnedFd>, quota: impl Send + 'static) {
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
                    drop(quota);
                });
            }
        }
    }
}

/// Shuts a listener down and closes the connections in its backlog. A new thread closes them,
/// because they may hold descriptors.
pub fn dismiss_listener(listener: &Arc<OwnedFd>) {
    let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
    in_background(listener, |listener| while accept(listener).is_ok() {});
}

fn in_background(socket: &Arc<OwnedFd>, work: impl FnOnce(&OwnedFd) + Send + 'static) {
    let held = socket.clone();
    if std::thread::Builder::new().stack_size(64 << 10).spawn(move || work(&held)).is_err() {
        // No thread could be started. Leak the socket, because closing it here could hang the
        // daemon.
        std::mem::forget(socket.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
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
