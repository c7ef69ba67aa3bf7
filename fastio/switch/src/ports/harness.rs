// SPDX-License-Identifier: MIT
//! One port on a fabric of its own, for testing a kind with no daemon. The test plays the registry.

use std::time::Duration;

use nix::sys::epoll::EpollEvent;
use pvio_control::{Dir, PortSpec};
use pvio_core::PortId;
use tempfile::TempDir;

use super::{Action, Context, Event, Kind, OpenError, Opening, Port, Reconfigure};
use crate::fabric::{AttachmentRecord, Fabric, Settings};
use crate::handover::{Item, Received};
use crate::sys::poller::split_token;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Harness {
    pub port: Box<dyn Port>,
    pub spec: PortSpec,
    pub dir: Dir,
    kind: &'static Kind,
    fabric: Fabric,
    _directory: TempDir,
}

fn id() -> PortId {
    PortId::new(1).unwrap()
}

fn open(
    kind: &Kind,
    spec: &PortSpec,
    dir: &Dir,
    kept: Received,
) -> Result<Box<dyn Port>, OpenError> {
    (kind.open)(Opening {
        spec,
        dir,
        is_temporary: false,
        may_wait: true,
        may_use_pid: true,
        leaders: 1,
        kept,
    })
}

impl Harness {
    /// Opens a port named `p`, with the options that `edit` gives it, and reviews it once.
    pub fn open(kind: &'static Kind, edit: impl FnOnce(&mut PortSpec)) -> Result<Self, OpenError> {
        let (directory, mut spec) = (tempfile::tempdir().unwrap(), PortSpec::new(kind.name, "p"));
        edit(&mut spec);
        let dir = Dir(directory.path().to_owned());
        let port = open(kind, &spec, &dir, Received::default())?;
        let fabric = Fabric::start(&Settings::default(), None).unwrap();
        let mut harness = Self { port, spec, dir, kind, fabric, _directory: directory };
        harness.send(Event::Opened);
        harness.send(Event::Review);
        Ok(harness)
    }

    pub fn with_port<T>(&mut self, call: impl FnOnce(&mut dyn Port, Context<'_>) -> T) -> T {
        call(&mut *self.port, Context { id: id(), spec: &self.spec, fabric: &self.fabric })
    }

    pub fn is_attached(&self) -> bool {
        self.fabric.attachment(id()).is_some()
    }

    /// Why its link is down.
    pub fn down(&mut self) -> Option<String> {
        self.with_port(|port, context| port.link(context).down)
    }

    fn detach(&mut self) {
        if self.is_attached() {
            self.with_port(|port, context| port.stop(context));
            self.fabric.detach(id());
            self.send(Event::Detached);
        }
    }

    fn attach(&mut self, record: AttachmentRecord, offloads: u32) {
        self.detach();
        self.fabric.attach(id(), record, offloads).unwrap();
        let started =
            self.with_port(|port, context| port.start(context, context.attachment().unwrap()));
        let (service, sharing) = started.unwrap();
        self.fabric.share(id(), sharing).and_then(|()| self.fabric.join(id(), service)).unwrap();
        self.fabric.publish(id());
        self.send(Event::Attached(Ok(())));
    }

    /// Gives the port an event. It attaches and detaches as the port asks, and returns the action.
    pub fn send(&mut self, event: Event<'_>) -> Action {
        let action = self.with_port(|port, context| port.on_event(context, event));
        match &action {
            Action::Attach(record, offloads) => self.attach(record.clone(), *offloads),
            Action::AttachDevice(offloads) => self.attach(AttachmentRecord::default(), *offloads),
            Action::Detach => self.detach(),
            _ => {}
        }
        action
    }

    /// Passes on the events of the port's descriptors until there is none left.
    pub fn run(&mut self) {
        let (poller, mut events) = (self.fabric.poller.clone(), [EpollEvent::empty()]);
        while let Some(token) = poller.wait(&mut events, Some(Duration::ZERO)).next() {
            self.send(Event::Ready(split_token(token).1));
        }
    }

    /// Asks how the port would change to the options that `edit` gives it.
    pub fn reconfigure(&mut self, edit: impl FnOnce(&mut PortSpec)) -> Reconfigure {
        let mut new = self.spec.clone();
        edit(&mut new);
        self.with_port(|port, context| port.reconfigure(context, &new))
    }

    /// Replaces the port with one that is opened from what it saves, as after a restart.
    pub fn restart(&mut self) {
        let saved = self.port.save();
        let kept = Item { label: None, record: saved.state, descriptors: saved.descriptors }.into();
        self.port = open(self.kind, &self.spec, &self.dir, kept).unwrap();
        self.send(Event::Opened);
        self.send(Event::Review);
    }
}
