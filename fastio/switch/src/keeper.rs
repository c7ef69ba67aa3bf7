// SPDX-License-Identifier: MIT
//! The keeper: a process that holds copies of the daemon's descriptors, so that ports outlive
//! it. It knows nothing of what it holds. A newer daemon must be able to talk to an older keeper.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt};
use pvio_control::{Channel, PATIENCE, Versioned};
use serde::{Deserialize, Serialize};

/// Something kept. Its descriptors travel beside it, in the order of their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Item {
    pub key: u32,
    pub record: serde_json::Value,
    pub names: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case")]
pub(crate) enum Order {
    Hello {
        keep_ms: u64,
    },
    Put {
        item: Item,
    },
    Forget {
        key: u32,
    },
    /// The first item from that key on.
    Get {
        from: u32,
    },
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub pid: u32,
    pub item: Option<Item>,
}

/// Whether the other end runs as the same user. The sockets' modes see to it too.
pub(crate) fn is_ours(socket: &impl AsFd) -> bool {
    getsockopt(socket, sockopt::PeerCredentials)
        .is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}

struct Keeper {
    items: BTreeMap<u32, (Item, Vec<OwnedFd>)>,
    keep: Duration,
}

impl Keeper {
    /// Returns `Ok` when told to stop, and an error when the daemon has gone.
    fn serve(&mut self, mut daemon: Channel) -> io::Result<()> {
        loop {
            let (order, fds) = match daemon.receive::<Versioned<Order>>(Duration::from_secs(3600)) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => continue,
                received => received?,
            };
            let mut found = None;
            match order.body {
                Order::Hello { keep_ms } => self.keep = Duration::from_millis(keep_ms),
                Order::Put { item } => drop(self.items.insert(item.key, (item, fds))),
                Order::Forget { key } => drop(self.items.remove(&key)),
                Order::Get { from } => {
                    found = self.items.range(from..).next().map(|(_, kept)| kept)
                }
                Order::Stop => {
                    self.items.clear();
                    return Ok(());
                }
            }
            let fds: Vec<BorrowedFd<'_>> =
                found.iter().flat_map(|(_, fds)| fds).map(AsFd::as_fd).collect();
            let answer =
                Answer { pid: std::process::id(), item: found.map(|(item, _)| item.clone()) };
            daemon.send(&Versioned::new(answer), &fds, PATIENCE)?;
        }
    }
}

/// Runs the keeper on the listening socket that is its standard input, until it is told to stop
/// or no daemon has come for the time that the last one asked for.
pub fn run() -> io::Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.local_addr()?;
    // Out of the daemon's process group, so that a signal to that group spares it.
    let _ = nix::unistd::setsid();
    let _ = nix::sys::prctl::set_name(c"pvio-keeper");
    crate::privilege::keep_only(rustix::thread::CapabilitySet::empty())?;
    let mut keeper = Keeper { items: BTreeMap::new(), keep: PATIENCE };
    loop {
        let timeout = PollTimeout::try_from(keeper.keep).unwrap_or(PollTimeout::MAX);
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], timeout) == Ok(0) {
            return Ok(());
        }
        if let Ok((daemon, _)) = listener.accept()
            && is_ours(&daemon)
            && keeper.serve(Channel::new(daemon)).is_ok()
        {
            return Ok(());
        }
    }
}
