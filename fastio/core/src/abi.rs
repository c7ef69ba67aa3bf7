// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The C headers' constants without their `PVIO_` prefix; the headers document them.
//! The build fails here if a struct differs between C and Rust.
#![allow(missing_docs)]

use crate::gate::{HostPort, HostSetup, HostStatus};
use crate::leading::RawSink;
use crate::nic_device::{NicPin, NicTake};
use crate::slab::{SlabHeader, SlabQueue, SlabRing};
use crate::view::RawView;
use crate::{Address, Counters, Piece, Plain, RawRing, Rules, Slot};

include!(concat!(env!("OUT_DIR"), "/layout.rs"));
