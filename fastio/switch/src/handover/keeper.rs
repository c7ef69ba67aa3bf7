// SPDX-License-Identifier: MIT
//! The keeper's own process. It does not look into what it holds.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio_control::{Channel, Dir, FileMode, Owner, PATIENCE, Versioned};

use super::protocol::{Header, KeeperReply, KeeperRequest, REVISION, Report, is_trusted};
use crate::sys::capabilities::keep_only;
use crate::sys::inherited::close_inherited_descriptors;
use crate::sys::socket_file::SocketFile;

/// What `ps` shows.
pub(super) const PROCESS_NAME: &std::ffi::CStr = c"pvio-keeper";
/// A visitor that says nothing for this long must not keep a new daemon waiting.
const FIRST_REQUEST: Duration = Duration::from_secs(2);

struct Keeper {
    items: BTreeMap<u32, (Header, Vec<OwnedFd>)>,
    keep: Duration,
    /// When the last daemon left.
    alone_since: Instant,
}

impl Keeper {
    fn time_left(&self) -> Duration {
        self.keep.saturating_sub(self.alone_since.elapsed())
    }

    fn report(&self) -> Report {
        let ports = self.items.values().filter_map(|(item, _)| item.label.clone()).collect();
        Report { ports, seconds_left: self.time_left().as_secs_f64().ceil() as u64 }
    }

    /// Returns `Ok` when told to stop, and an error when the daemon has gone.
    fn serve_daemon(
        &mut self,
        daemon: &mut Channel,
        (mut request, mut fds): (KeeperRequest, Vec<OwnedFd>),
    ) -> io::Result<()> {
        loop {
            let mut found = None;
            match request {
                KeeperRequest::Hello { keep_ms } => self.keep = Duration::from_millis(keep_ms),
                KeeperRequest::Put { item } => drop(self.items.insert(item.key, (item, fds))),
                KeeperRequest::Forget { key } => drop(self.items.remove(&key)),
                KeeperRequest::Get { from } => found = self.items.range(from..).next(),
                KeeperRequest::Report => {}
                KeeperRequest::Stop => {
                    self.items.clear();
                    return Ok(());
                }
            }
            let sent: Vec<BorrowedFd<'_>> =
                found.iter().flat_map(|(_, (_, fds))| fds).map(AsFd::as_fd).collect();
            let item = found.map(|(_, (item, _))| item.clone());
            let reply = KeeperReply { pid: std::process::id(), item, revision: REVISION };
            daemon.send(&Versioned::new(reply), &sent, PATIENCE)?;
            (request, fds) = loop {
                match receive(daemon, Duration::from_secs(3600)) {
                    Err(error) if error.kind() == io::ErrorKind::TimedOut => {}
                    received => break received?,
                }
            };
        }
    }

    /// Returns whether it was told to stop.
    fn serve(&mut self, mut visitor: Channel) -> bool {
        match receive(&mut visitor, FIRST_REQUEST) {
            Ok((KeeperRequest::Report, _)) => {
                let _ = visitor.send(&Versioned::new(self.report()), &[], FIRST_REQUEST);
                false
            }
            Ok(first) => {
                let is_stopped = self.serve_daemon(&mut visitor, first).is_ok();
                self.alone_since = Instant::now();
                is_stopped
            }
            Err(_) => false,
        }
    }
}

fn receive(from: &mut Channel, patience: Duration) -> io::Result<(KeeperRequest, Vec<OwnedFd>)> {
    from.receive::<Versioned<KeeperRequest>>(patience).map(|(request, fds)| (request.body, fds))
}

fn listen(offered_in: Option<&Dir>) -> io::Result<OwnedFd> {
    let Some(dir) = offered_in else { return io::stdin().as_fd().try_clone_to_owned() };
    let made = SocketFile::listen(&dir.offered_keeper(), Owner::default(), FileMode::default());
    made.map(|(socket, _)| socket).map_err(io::Error::other)
}

/// Runs the keeper until it is told to stop, or no daemon has come for the time that the last one
/// asked for. One that a daemon has started listens on its standard input. One that must outlive
/// the daemon's container is instead `offered_in` a directory, and waits for its first daemon for ever.
pub fn run(offered_in: Option<Dir>) -> io::Result<()> {
    // The vhost crate receives a guest's memory and eventfds without close-on-exec. A keeper that
    // is started while a guest is connected would hold those for as long as it lives.
    close_inherited_descriptors()?;
    let listener = UnixListener::from(listen(offered_in.as_ref())?);
    listener.local_addr()?;
    // Out of the daemon's process group, so that a signal to that group spares it.
    let _ = nix::unistd::setsid();
    let _ = nix::sys::prctl::set_name(PROCESS_NAME);
    keep_only(rustix::thread::CapabilitySet::empty())?;
    let keep = if offered_in.is_some() { Duration::MAX } else { PATIENCE };
    let mut keeper = Keeper { items: BTreeMap::new(), keep, alone_since: Instant::now() };
    loop {
        let left = keeper.time_left();
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        let _ = poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], timeout);
        let is_done = match listener.accept() {
            Ok((visitor, _)) => is_trusted(&visitor) && keeper.serve(Channel::new(visitor)),
            Err(_) => left.is_zero(),
        };
        if is_done {
            return Ok(());
        }
    }
}
