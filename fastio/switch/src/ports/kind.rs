// SPDX-License-Identifier: MIT
//! What a kind of port declares about itself, and how a port of that kind is opened.

use std::path::Path;
use std::{fmt, io};

use pvio_control::{Code, Dir, OPTIONS, PortOption, PortSpec, Refusal, Scope};
use rustix::thread::CapabilitySet;
use serde::de::DeserializeOwned;

use super::{Instructions, Port};
use crate::handover::Received;
use crate::sys::out_of_descriptors;

/// A kind of port.
pub struct Kind {
    /// What comes before the `:` in a port's description.
    pub name: &'static str,
    /// What comes after it, in `--help`.
    pub(crate) operand: &'static str,
    /// What the kind is for, in `--help`.
    pub(crate) help: &'static str,
    /// The options that it takes, besides those that every kind takes.
    pub(crate) options: &'static [&'static str],
    /// What the daemon must keep to run such ports.
    pub(crate) capabilities: CapabilitySet,
    /// Whether a new daemon carries on with its attachment.
    pub(crate) resume: Resume,
    /// Whether it gets [`Event::NeighborAttached`](super::Event) and its opposite.
    pub(crate) hears_neighbors: bool,
    /// Checks the port's name, and whatever else is particular to the kind, without asking the host.
    pub(crate) check: fn(&PortSpec) -> Result<(), String>,
    /// What such a port would hold that no other port can hold at the same time.
    pub(crate) resources: fn(&PortSpec, &Dir) -> Vec<Resource>,
    /// Gets what the port needs from the host. It may take its time, because it runs outside the
    /// control thread. The port has no ID yet, and may be closed again before it ever gets one. If
    /// it fails it must leave the host as it was, since it is called again until it succeeds.
    pub(crate) open: fn(Opening<'_>) -> Result<Box<dyn Port>, OpenError>,
    /// How to use such a port, given the path of its socket if it has one. It fails if the programs
    /// that the port is for could not be given that path.
    pub instructions: fn(&PortSpec, &Path) -> Result<Instructions, String>,
}

impl Kind {
    /// Whether its ports take that option.
    pub(crate) fn takes(&self, option: &PortOption) -> bool {
        option.scope != Scope::SomeKinds || self.options.contains(&option.name)
    }

    /// The keys of all the options that its ports take.
    pub(crate) fn option_names(&self) -> String {
        let taken = OPTIONS.iter().filter(|option| self.takes(option));
        Vec::from_iter(taken.map(|option| option.name)).join(", ")
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

/// Whether a new daemon carries on with the attachment that the last one left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// No, because the port's device is opened anew. Its counters are kept.
    Never,
    /// Yes, unless the daemon starts on fresh state.
    OnSameState,
    /// Yes. On fresh state it keeps its slab alone, because its client cannot be given another.
    Always,
}

/// Something of the host's that only one port can hold.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    /// What it is, as in "port web has ... too".
    pub what: String,
    /// What to do about two ports that both want it.
    pub fix: &'static str,
}

impl Resource {
    /// The name of an interface, in the daemon's namespace or in that one.
    pub fn interface(name: &str, netns: Option<&str>) -> Self {
        let place = netns.map(|netns| format!(" in the namespace {netns:?}")).unwrap_or_default();
        Self { what: format!("the interface {name}{place}"), fix: "give each its own" }
    }
}

/// What [`Kind::open`] works from.
pub struct Opening<'a> {
    pub spec: &'a PortSpec,
    pub dir: &'a Dir,
    /// It was made for one program, on the control socket, and ends with it.
    pub is_temporary: bool,
    /// Whether it may wait a moment for a device that its last holder is still letting go of.
    pub may_wait: bool,
    /// Its `netns=` was given just now, so if that leads to a process, it is still the one meant.
    pub may_use_pid: bool,
    /// How many leaders the switch has.
    pub leaders: usize,
    /// What [`Port::save`] gave an earlier daemon. It is empty for a new port.
    pub kept: Received,
}

impl Opening<'_> {
    /// The state that the port saved, or the default for a new port.
    pub fn kept_state<T: DeserializeOwned + Default>(&self) -> T {
        T::deserialize(&self.kept.record).unwrap_or_default()
    }
}

/// Why a port cannot be opened. The variant decides between refusing it and letting it wait.
#[derive(Clone, Debug)]
pub enum OpenError {
    /// It can never work as it is described, so a new port is refused.
    Impossible(Refusal),
    /// Somebody else has what it needs. A request for it is refused, but at a start it waits, since
    /// nobody is there to read the refusal and the other ports must run.
    Busy(Refusal),
    /// The host lacks something that may appear. The port waits, and is tried again.
    Missing(Refusal),
}

impl OpenError {
    pub fn refusal(self) -> Refusal {
        let (Self::Impossible(refusal) | Self::Busy(refusal) | Self::Missing(refusal)) = self;
        refusal
    }
}

/// For a failure of the kernel that is no fault of the port's description.
impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Busy(out_of_descriptors(&error).unwrap_or_else(|| {
            Code::Failed.because(format!("the switch cannot set up the port: {error}"))
        }))
    }
}

impl From<nix::Error> for OpenError {
    fn from(errno: nix::Error) -> Self {
        io::Error::from(errno).into()
    }
}
