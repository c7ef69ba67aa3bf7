// SPDX-License-Identifier: MIT
//! Sockets that hostile clients can write to.
//!
//! A client can attach a descriptor to its bytes. Whoever reads them, or closes the socket, then
//! closes that descriptor too, and the client can choose one that takes for ever to close, such
//! as a lingering TCP socket. So no thread that matters ever does either.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{MsgFlags, Shutdown, recv, recvmsg, setsockopt, shutdown, sockopt};

/// New in Linux 6.16.
const SO_PASSRIGHTS: libc::c_int = 83;

/// Has the kernel refuse descriptors on a listener's connections, where it can.
pub fn refuse_descriptors(listener: &OwnedFd) {
    let off: libc::c_int = 0;
    // SAFETY: the option is an int, and that is what the pointer and the size describe.
    unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::SOL_SOCKET,
            SO_PASSRIGHTS,
            (&raw const off).cast(),
            size_of_val(&off) as _,
        )
    };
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

/// Empties a connection, so that whoever closes it last has nothing to wait for.
pub fn dismiss(socket: &Arc<OwnedFd>) {
    let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
    let mut bytes = [0; 4096];
    loop {
        match peek(socket, &mut bytes) {
            Ok(0) => return,
            Ok(seen) => drop(take(socket, &mut bytes[..seen])),
            Err(Errno::ECONNRESET) => {}
            Err(_) => {
                return aside(
                    socket,
                    move |socket| while matches!(take(socket, &mut bytes), Ok(1..)) {},
                );
            }
        }
    }
}

/// The same for a listener, whose waiting connections may hold descriptors.
pub fn dismiss_listener(listener: &Arc<OwnedFd>) {
    let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
    aside(listener, |listener| while crate::listener::accept(listener).is_ok() {});
}

fn aside(socket: &Arc<OwnedFd>, work: impl FnOnce(&OwnedFd) + Send + 'static) {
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
            dismiss(&ours);
            drop(ours);
            done.send(seen)
        });
        assert_eq!(wait.recv_timeout(Duration::from_secs(30)), Ok(Err(Errno::EPROTO)));
    }
}
