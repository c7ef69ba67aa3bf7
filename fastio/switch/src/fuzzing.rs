// SPDX-License-Identifier: MIT
//! The private parts that `fuzz/` drives.

pub use crate::config::{Conflicts, check_port};
pub use crate::connection::{Closed, Connection, Quota};
pub use crate::fabric::{Inbox, Notifier};
pub use crate::frame::net_header::{header_from, slot_from};
pub use crate::leader::device::{Device, DeviceDatapath, Sinks};
pub use crate::leader::{Datapath, Wiring};
pub use crate::ports::{Backend, Memif, SocketRole, Terms, Vhost, as_client, as_server};
pub use crate::sys::poller::{Bell, Poller, WatchGroup};
