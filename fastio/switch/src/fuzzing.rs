// SPDX-License-Identifier: MIT
//! The private parts that `fuzz/` drives.

pub use crate::connection::{Closed, Connection};
pub use crate::device::{Device, DeviceEnd, Sinks, Wiring};
pub use crate::net_header::{header_from, slot_from};
pub use crate::poller::{Bell, Poller};
pub use crate::vhost::{Backend, Meeting, Vhost};
