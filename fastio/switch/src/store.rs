// SPDX-License-Identifier: MIT
//! The daemon's side of the keeper.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use pvio_control::{Channel, FileMode, Owner, PATIENCE, Versioned, with_short_path};
use serde::Serialize;

use crate::keeper::{Answer, Item, Order, is_ours};
use crate::poller::{Poller, Watch};
use crate::server::Token;
use crate::{Config, listener};

/// An item as it comes back.
pub struct Kept {
    pub record: serde_json::Value,
    fds: BTreeMap<String, OwnedFd>,
}

impl Kept {
    pub fn take(&mut self, name: &str) -> io::Result<OwnedFd> {
        self.fds.remove(name).ok_or_else(|| io::Error::other(format!("the keeper has no {name}")))
    }
}

pub struct Store {
    channel: Channel,
    pub pid: u32,
    child: Option<Child>,
    _watch: Watch,
}

impl Store {
    /// Finds the keeper that an earlier daemon left.
    pub fn find(config: &Config, poller: &Poller) -> io::Result<Self> {
        let stream = with_short_path(&config.dir.keeper(), |path| UnixStream::connect(path))?;
        if !is_ours(&stream) {
            return Err(io::Error::other("it belongs to another user"));
        }
        let watch =
            poller.watch(&Arc::new(stream.as_fd().try_clone_to_owned()?), Token::Keeper.into())?;
        let mut store = Self { channel: Channel::new(stream), pid: 0, child: None, _watch: watch };
        // Otherwise it goes by the last daemon's time, in case our start fails.
        if !config.keep.is_zero() {
            let hello = Order::Hello { keep_ms: config.keep.as_millis() as u64 };
            store.pid = store.order(&hello, &[])?.0.pid;
        }
        Ok(store)
    }

    pub fn start(config: &Config, poller: &Poller) -> io::Result<Self> {
        let path = config.dir.keeper();
        let _ = std::fs::remove_file(&path);
        let (socket, _) = listener::create(&path, Owner::default(), FileMode::default())
            .map_err(io::Error::other)?;
        // By this name it is the running program, even after an upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("pvio")
            .arg("keeper")
            .current_dir("/")
            .stdin(socket)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = command.spawn()?;
        drop(command);
        let mut store = Self::find(config, poller)?;
        store.child = Some(child);
        Ok(store)
    }

    /// Each order is answered, so that a descriptor is really closed before we go on.
    fn order(
        &mut self,
        order: &Order,
        fds: &[BorrowedFd<'_>],
    ) -> io::Result<(Answer, Vec<OwnedFd>)> {
        self.channel.send(&Versioned::new(order), fds, PATIENCE)?;
        let (answer, fds) = self.channel.receive::<Versioned<Answer>>(PATIENCE)?;
        Ok((answer.body, fds))
    }

    pub fn put(
        &mut self,
        key: u32,
        record: &impl Serialize,
        fds: &[(&str, BorrowedFd<'_>)],
    ) -> io::Result<()> {
        let (names, fds): (_, Vec<_>) = fds.iter().map(|&(name, fd)| (name.to_owned(), fd)).unzip();
        let item = Item { key, record: serde_json::to_value(record)?, names };
        self.order(&Order::Put { item }, &fds).map(drop)
    }

    pub fn forget(&mut self, key: u32) -> io::Result<()> {
        self.order(&Order::Forget { key }, &[]).map(drop)
    }

    pub fn everything(&mut self) -> io::Result<BTreeMap<u32, Kept>> {
        let mut all = BTreeMap::new();
        let mut from = 0;
        while let (Answer { item: Some(item), .. }, fds) = self.order(&Order::Get { from }, &[])? {
            all.insert(
                item.key,
                Kept { record: item.record, fds: item.names.into_iter().zip(fds).collect() },
            );
            from = item.key + 1;
        }
        Ok(all)
    }

    /// Returns once the keeper has let go of everything.
    pub fn stop(mut self, config: &Config) {
        // It answers by closing the connection.
        let _ = self.order(&Order::Stop, &[]);
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
        let _ = std::fs::remove_file(config.dir.keeper());
    }
}
