// SPDX-License-Identifier: MIT
//! Having the CNI plugin make a pod's interface inside the pod.
//!
//! Moving an interface there waits for RCU, which takes longer than all the rest of an ADD. To make
//! it there takes `CAP_SYS_ADMIN`, which only the plugin has. The control socket accepts no
//! descriptors, so the plugin listens on an abstract socket that is named after the pod's mark.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{Shutdown, SockType, UnixAddr, getsockopt, shutdown, sockopt};
use pvio_control::{Channel, Mac, PATIENCE, Pod};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::sys::netlink::ip::bring_up;
use crate::sys::socket::connect_to;
use crate::sys::tun::{Queues, Tun};

/// What the daemon asks for.
#[derive(Serialize, Deserialize)]
pub struct TapRequest {
    pub(super) name: String,
    pub(super) queues: usize,
    pub(super) address: Mac,
    pub(super) mtu: Option<u32>,
}

impl TapRequest {
    /// Makes the interface in the calling thread's namespace, and brings it up.
    pub fn make(&self) -> io::Result<Queues> {
        let queues = Queues::create(&self.name, self.queues)?;
        queues.tun.set_address(self.address.0)?;
        bring_up(queues.tun.link()?.id.index, self.mtu).map(|()| queues)
    }
}

/// A mark can be longer than a socket's name.
fn socket_of(pod: &Pod) -> String {
    format!("pvio-tap-{:x}", Sha256::digest(&pod.mark))
}

/// Anybody can reach an abstract socket, so each side checks the other's user.
fn channel_with(user: u32, stream: UnixStream) -> io::Result<Channel> {
    let is_trusted = getsockopt(&stream, sockopt::PeerCredentials)?.uid() == user;
    is_trusted.then(|| Channel::new(stream)).ok_or(Errno::EPERM.into())
}

/// The daemon's side.
pub(super) fn ask_plugin(pod: &Pod, request: &TapRequest) -> io::Result<Queues> {
    let address = UnixAddr::new_abstract(socket_of(pod).as_bytes())?;
    let mut channel = channel_with(0, connect_to(SockType::Stream, &address)?)?;
    channel.send(request, &[], PATIENCE)?;
    let (made, fds) = channel.receive::<Result<(), i32>>(PATIENCE)?;
    made.map_err(io::Error::from_raw_os_error)?;
    let mut fds = fds.into_iter().map(Arc::new);
    Ok(Queues { tun: Tun(fds.next().ok_or(Errno::EPROTO)?), several: fds.collect() })
}

/// The plugin's side.
pub struct TapMaker(UnixListener);

impl TapMaker {
    /// Call it in the daemon's network namespace.
    pub fn listen(pod: &Pod) -> io::Result<Self> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_of(pod))?).map(Self)
    }

    /// Answers the daemon, which runs as `user`, until [`TapMaker::stop`]. The daemon reports any
    /// failure.
    pub fn serve(&self, user: u32, make: impl Fn(&TapRequest) -> io::Result<Queues>) {
        let answer = |stream| {
            let mut channel = channel_with(user, stream)?;
            let made = make(&channel.receive(PATIENCE)?.0);
            let all = made.iter().flat_map(|it| [&it.tun.0].into_iter().chain(&it.several));
            let errno = |error: &io::Error| error.raw_os_error().unwrap_or(Errno::EIO as i32);
            let fds = Vec::from_iter(all.map(|fd| fd.as_fd()));
            channel.send(&made.as_ref().map(drop).map_err(errno), &fds, PATIENCE)
        };
        self.0.incoming().map_while(Result::ok).for_each(|stream| drop(answer(stream)));
    }

    /// Ends [`TapMaker::serve`] in another thread.
    pub fn stop(&self) {
        let _ = shutdown(self.0.as_raw_fd(), Shutdown::Both);
    }
}
