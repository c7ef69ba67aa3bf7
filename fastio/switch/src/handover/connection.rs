// SPDX-License-Identifier: MIT
//! The daemon's connection to one keeper. Each call waits for the keeper, but for a limited time.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pvio_control::{Channel, Dir, FileMode, Owner, PATIENCE, Versioned, with_short_path};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::keeper::PROCESS_NAME;
use super::protocol::{Header, KeeperReply, KeeperRequest, REVISION, Report, is_trusted};
use super::{Item, Received};
use crate::sys::socket_file::SocketFile;

/// A keeper that has answered before, and now takes longer than this, is taken to be lost.
const ANSWER_TIME: Duration = Duration::from_secs(2);
/// A keeper that has a daemon answers nobody else, so a report is not waited for long.
const REPORT_TIME: Duration = Duration::from_millis(500);

pub struct Connection {
    channel: Channel,
    /// 0 until it has answered.
    pub pid: u32,
    revision: u32,
    child: Option<Child>,
}

/// It does not wait if the keeper's backlog is full.
fn open(path: &Path) -> io::Result<UnixStream> {
    with_short_path(path, |path| {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        connect(&socket, &SocketAddrUnix::new(path)?)?;
        Ok(socket.into())
    })
}

/// If a keeper in that directory is waiting for a daemon, says which ports it holds and for how long.
pub fn describe_held_ports(dir: &Dir) -> Option<String> {
    const NAMES_SHOWN: usize = 10;
    let mut channel = Channel::new(open(&dir.keeper()).ok()?);
    channel.send(&Versioned::new(KeeperRequest::Report), &[], REPORT_TIME).ok()?;
    let Report { ports, seconds_left } =
        channel.receive::<Versioned<Report>>(REPORT_TIME).ok()?.0.body;
    let count = match ports.len() {
        0 => return None,
        1 => "1 port".to_owned(),
        count => format!("{count} ports"),
    };
    let names = ports[..ports.len().min(NAMES_SHOWN)].join(", ").replace(char::is_control, " ");
    let more = if ports.len() > NAMES_SHOWN { ", ..." } else { "" };
    Some(format!(
        "the keeper holds {count} ({names}{more}) for {seconds_left} more seconds, and closes them unless a switch has started by then"
    ))
}

impl Connection {
    /// Connects to the keeper at that socket, and has it wait for `keep` after we leave. With a
    /// `keep` of zero it goes by the last daemon's time, in case our start fails.
    pub fn to(path: &Path, keep: Duration) -> io::Result<Self> {
        let stream = open(path)?;
        if !is_trusted(&stream) {
            return Err(io::Error::other("it belongs to another user"));
        }
        let mut keeper = Self { channel: Channel::new(stream), pid: 0, revision: 0, child: None };
        if !keep.is_zero() {
            keeper.greet(keep)?;
        }
        Ok(keeper)
    }

    /// Starts a keeper that listens at that path, and connects to it.
    pub fn spawn(path: &Path, keep: Duration) -> io::Result<Self> {
        let _ = std::fs::remove_file(path);
        let (socket, _) = SocketFile::listen(path, Owner::default(), FileMode::default())
            .map_err(io::Error::other)?;
        // By this name it is the running program, even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pvio").arg("keeper").current_dir("/");
        let mut child =
            command.stdin(socket).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        drop(command);
        match Self::to(path, keep) {
            Ok(keeper) => Ok(Self { child: Some(child), ..keeper }),
            Err(error) => {
                let _ = (child.kill(), child.wait(), std::fs::remove_file(path));
                Err(error)
            }
        }
    }

    fn call(
        &mut self,
        request: &KeeperRequest,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<(Option<Header>, Vec<OwnedFd>)> {
        let patience = if self.pid == 0 { PATIENCE } else { ANSWER_TIME };
        self.channel.send(&Versioned::new(request), fds, patience)?;
        let (reply, fds) = self.channel.receive::<Versioned<KeeperReply>>(patience)?;
        (self.pid, self.revision) = (reply.body.pid, reply.body.revision);
        Ok((reply.body.item, fds))
    }

    /// Whether it is a keeper of this release, or one that works the same.
    pub fn is_current(&self) -> bool {
        self.revision == REVISION
    }

    /// Sets how long it waits for the next daemon, and shows that it still answers.
    pub fn greet(&mut self, keep: Duration) -> io::Result<()> {
        self.call(&KeeperRequest::Hello { keep_ms: keep.as_millis() as u64 }, &[]).map(drop)
    }

    /// Has it hold that item under that key, or with `None` close what it holds there.
    pub fn set(&mut self, key: u32, item: Option<&Item>) -> io::Result<()> {
        let Some(Item { label, record, descriptors }) = item else {
            return self.call(&KeeperRequest::Forget { key }, &[]).map(drop);
        };
        let (names, fds): (_, Vec<_>) =
            descriptors.iter().map(|(name, fd)| (name.to_string(), fd.as_fd())).unzip();
        let item = Header { key, record: record.clone(), names, label: label.clone() };
        self.call(&KeeperRequest::Put { item }, &fds).map(drop)
    }

    /// Gets copies of all that it holds.
    pub fn fetch_all(&mut self) -> io::Result<BTreeMap<u32, Received>> {
        let (mut all, mut next) = (BTreeMap::new(), Some(0));
        while let Some(from) = next
            && let (Some(item), fds) = self.call(&KeeperRequest::Get { from }, &[])?
        {
            let descriptors = item.names.into_iter().zip(fds).collect();
            all.insert(item.key, Received { record: item.record, descriptors });
            next = item.key.checked_add(1);
        }
        Ok(all)
    }

    /// A handle on its process. The number that it gave means another process if the keeper is in
    /// another PID namespace, so the name is checked too.
    fn process(&self) -> Option<OwnedFd> {
        let process = pidfd_open(Pid::from_raw(self.pid as i32)?, PidfdFlags::empty()).ok()?;
        let name = std::fs::read(format!("/proc/{}/comm", self.pid)).ok()?;
        (name.trim_ascii_end() == PROCESS_NAME.to_bytes()).then_some(process)
    }

    /// Ends the keeper, and returns once it has let go of everything. One that `answers` is asked
    /// first. One that does not is killed at once, because it would keep deleted interfaces alive.
    pub fn end(mut self, answers: bool) {
        let is_alive = poll(&mut [PollFd::new(self.as_fd(), PollFlags::empty())], 0u8) == Ok(0);
        let process = self.process().filter(|_| is_alive);
        if answers {
            let _ = self.call(&KeeperRequest::Stop, &[]);
        }
        if let Some(mut child) = self.child {
            let _ = (child.kill(), child.wait());
        } else if let Some(process) = process {
            let _ = pidfd_send_signal(&process, Signal::KILL);
            let timeout = PollTimeout::try_from(ANSWER_TIME).unwrap_or(PollTimeout::MAX);
            let _ = poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], timeout);
        }
    }
}

/// Readable only once the keeper has gone.
impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
