// SPDX-License-Identifier: MIT
//! The interface of an open port.
//!
//! The registry calls a port with its lock held, so no method may wait for a client, a file or a
//! close. Slow work belongs in [`Kind::open`](super::Kind), in a [`Job`], or in dropping the port.
//! A port never calls the registry. It returns an [`Action`] instead.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use pvio_control::{Attach, Code, InterfaceChange, PortSpec, PortStatus, Refusal};
use pvio_core::{PortId, Reason};

use super::{Listener, OpenError};
use crate::connection::Connection;
use crate::fabric::{Attachment, AttachmentRecord, Fabric, Notifier, Sharing};
use crate::handover::Descriptor;
use crate::leader::Service;
use crate::sys::netlink::LinkChanges;
use crate::sys::poller::Watch;

/// All that a port sees of its switch.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub id: PortId,
    /// Its options as they are now.
    pub spec: &'a PortSpec,
    pub fabric: &'a Fabric,
}

impl<'a> Context<'a> {
    /// The port's shared memory, from [`Port::start`] until [`Port::stop`] has returned.
    pub fn attachment(&self) -> Option<&'a Attachment> {
        self.fabric.attachment(self.id)
    }

    /// The owner under which the control thread's poller reports this port's descriptors.
    pub fn owner(&self) -> u32 {
        self.id.index() as u32
    }

    /// Asks for [`Event::Ready`] while the descriptor is readable, until the result is dropped.
    pub fn watch(&self, fd: &Arc<OwnedFd>) -> nix::Result<Watch> {
        self.fabric.poller.watch_for(self.owner(), fd)
    }

    /// With this, any thread can ask for an [`Event::Review`].
    pub fn notifier(&self) -> Notifier {
        self.fabric.inbox.notifier(self.id)
    }
}

/// Something that has happened to a port. A port ignores the events that it has no use for.
pub enum Event<'a> {
    /// It has got its ID, and should watch its descriptors. After a restart it may already have an
    /// attachment. The action is ignored, and a `Review` follows.
    Opened,
    /// Anything may have changed: its options, its listener, or whatever its notifier or its timer
    /// stands for. A port that needs no client answers its first review with
    /// [`Action::AttachDevice`].
    Review,
    /// A descriptor that it watches is ready. The event may be stale, so the port must check.
    Ready(RawFd),
    /// Interfaces of the host have changed.
    Interfaces(&'a LinkChanges),
    /// Addresses have moved between some ports. It repeats five times a second while that lasts.
    AddressesMoved,
    /// Its attachment is published and the keeper has it, so its client may now be told. Or else the
    /// [`Action::Attach`] has failed, and it has no attachment.
    Attached(Result<(), Refusal>),
    /// Its attachment has ended, and no leader uses it any more. The action is ignored.
    Detached,
    /// It is losing its ID, and must stop watching its descriptors. This is its last event, but it
    /// may be dropped only much later. The action is ignored.
    Closed,
    /// Another port's attachment is about to be published. The action is ignored.
    NeighborAttached(&'a Attachment),
    /// Another port's attachment has ended, but is still mapped. The action is ignored.
    NeighborDetached(PortId),
}

/// What a port wants done after an event.
#[derive(Debug)]
pub enum Action {
    None,
    /// Look at its link, and collect its [`Port::take_kernel_drops`].
    UpdateLink,
    /// The same, and give the keeper its state again.
    Save,
    /// End any attachment that it has, and make one for a client, which takes those `OFFLOAD_` flags.
    Attach(AttachmentRecord, u32),
    /// Make an attachment for a port that needs no client. If that fails, the port is closed, and
    /// waits like one that could not be opened.
    AttachDevice(u32),
    /// End its attachment, because its client has gone.
    Detach,
    /// It can no longer work, for that reason. Close it, and open it again as soon as that succeeds.
    Reopen(String),
}

/// How a port's link stands.
#[derive(Debug, Default)]
pub struct LinkReport {
    /// Why it is down, and what to do about that.
    pub down: Option<String>,
    /// What its operator should change, even if it is up.
    pub advice: Option<String>,
    pub side: Side,
}

/// What lies beyond a port. Of the ports in a loop, the one with the last of these is blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Uplink,
    Host,
    #[default]
    Tenant,
}

/// What the keeper should hold for a port.
#[derive(Default)]
pub struct Saved {
    /// A JSON object, or null. Later releases must be able to read it.
    pub state: serde_json::Value,
    /// The names `slab`, `state` and `bell` are the attachment's.
    pub descriptors: Vec<(&'static str, Descriptor)>,
}

/// Work that may wait, and so runs outside the control thread. If it fails, nothing has changed.
/// If it succeeds, it returns what takes it back, in case another part of the change is refused.
pub type Job = Box<dyn FnOnce() -> Result<Undo, OpenError> + Send>;
pub type Undo = Box<dyn FnOnce() -> Result<(), OpenError> + Send>;

/// How a port can go from one description to another.
pub enum Reconfigure {
    /// It reads its options when it needs them, so there is nothing to do.
    Nothing,
    /// By running that job.
    Run(Job),
    /// Only by being closed and opened again.
    Reopen,
}

/// How an interface lies with regard to the namespace that a `netns=` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The `netns=` is new, and names the namespace that it is in. So it need not be made anew.
    AlreadyThere,
    /// The `netns=` is its own, and has become the name of another namespace.
    LeftBehind,
    Unknown,
}

/// Like a [`Job`], it runs outside the control thread. It changes nothing.
pub type PlacementCheck = Box<dyn FnOnce() -> Placement + Send>;

/// An open port. Dropping it releases what it holds of the host, but leaves its socket's file and
/// its client's connection, so that a daemon can hand the port to the next.
pub trait Port: Send {
    /// Handles an event.
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action;

    /// How soon it wants an [`Event::Review`]. It is asked after each event, and an earlier answer
    /// that is due sooner stands.
    fn next_review(&self, _context: Context<'_>) -> Option<Duration> {
        None
    }

    /// It has a new or a restored attachment, which nobody can send to yet. It returns how the
    /// leaders should serve that. After an error it gets [`Port::stop`] as after a success.
    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError>;

    /// Its attachment is about to end. It disconnects its client, and stops any DMA.
    fn stop(&mut self, _context: Context<'_>) {}

    /// Says how its link stands. It is called for each status, and after most actions.
    fn link(&self, context: Context<'_>) -> LinkReport;

    /// Adds what is particular to its kind to a status whose other fields are filled in.
    fn describe(&self, _context: Context<'_>, _status: &mut PortStatus) {}

    /// Whether closing it would cut off a program, a guest or an interface.
    fn is_in_use(&self, context: Context<'_>) -> bool {
        context.attachment().is_some()
    }

    /// The user ID of the client that has connected to its listener, if one has.
    fn client_user(&self) -> Option<u32> {
        None
    }

    /// Tells its far side whether the switch's end of the link is up. The registry has already
    /// written that into the slab's header.
    fn set_carrier(&mut self, _context: Context<'_>, _is_on: bool) {}

    /// Returns the frames that its far side has sent since the last call, and that were lost before
    /// the switch could take them, each count with its reason.
    fn take_kernel_drops(&mut self, _context: Context<'_>) -> Vec<(Reason, u64)> {
        Vec::new()
    }

    /// Returns what the next daemon needs to open it again with no break.
    fn save(&self) -> Saved {
        Saved::default()
    }

    /// Says how it can change from `context.spec` to `new`, and changes nothing itself. It is asked
    /// only if every option that differs is declared `Live`. The options of its
    /// [`Port::listener`] are not its concern.
    fn reconfigure(&self, _context: Context<'_>, _new: &PortSpec) -> Reconfigure {
        Reconfigure::Nothing
    }

    /// Its listening socket. The registry changes that with the port's options, makes it again if
    /// its file is deleted, and removes it with the port.
    fn listener(&self) -> Option<&Arc<Listener>> {
        None
    }

    /// Returns what finds its [`Placement`] under that description, if that has a `netns=`.
    fn check_placement(&self, _context: Context<'_>, _spec: &PortSpec) -> Option<PlacementCheck> {
        None
    }

    /// A change that a [`Job`] could not make, because its interface is in another namespace, with
    /// that namespace.
    fn unfinished_change(&self) -> Option<(InterfaceChange, OwnedFd)> {
        None
    }

    /// Takes a program that has asked for it on the control socket. It takes the connection out of
    /// `client` if it succeeds, and answers it at [`Event::Attached`].
    fn admit(
        &mut self,
        context: Context<'_>,
        _request: &Attach,
        _client: &mut Option<Connection>,
    ) -> Result<Action, Refusal> {
        let PortSpec { name, kind, .. } = context.spec;
        Err(Code::Taken.because(format!("{name} is a {kind} port; programs attach to app ports")))
    }
}
