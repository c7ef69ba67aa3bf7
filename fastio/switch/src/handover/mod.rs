// SPDX-License-Identifier: MIT
//! Making ports outlive the daemon. A second process, the *keeper*, holds a copy of each port's
//! descriptors and a record of its state, and gives them to the next daemon.

mod connection;
pub mod keeper;
mod protocol;
mod store;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

pub use self::connection::{Connection, describe_held_ports};
pub use self::store::Store;

/// The key of the switch's own item. Each port has another.
pub const SWITCH_KEY: u32 = 0;

/// An open file that is shared with the thread which sends it to the keeper.
pub type Descriptor = Arc<dyn AsFd + Send + Sync>;

/// Something for the keeper to hold.
pub struct Item {
    /// The port's name, for telling the operator what is being held.
    pub label: Option<String>,
    pub record: serde_json::Value,
    pub descriptors: Vec<(&'static str, Descriptor)>,
}

/// An item as it comes back from the keeper.
#[derive(Default)]
pub struct Received {
    pub record: serde_json::Value,
    descriptors: BTreeMap<String, OwnedFd>,
}

impl Received {
    /// Takes out the descriptor of that name.
    pub fn take(&mut self, name: &str) -> io::Result<OwnedFd> {
        let found = self.descriptors.remove(name);
        found.ok_or_else(|| io::Error::other(format!("the keeper has no {name}")))
    }
}

/// What the next daemon would get for an item.
#[cfg(test)]
impl From<Item> for Received {
    fn from(item: Item) -> Self {
        let copy = |(name, fd): (&str, Descriptor)| {
            (name.to_owned(), fd.as_fd().try_clone_to_owned().unwrap())
        };
        Self { record: item.record, descriptors: item.descriptors.into_iter().map(copy).collect() }
    }
}
