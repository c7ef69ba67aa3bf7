// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! Mirrors and dumps: ports that get copies of other ports' frames.

use crate::abi::PORTS;
use crate::{Domain, MappedPort, PortId, View, sys};

/// What one port gets copies of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    /// The port that gets them.
    pub port: PortId,
    /// It gets the frames from and to these ports. `None` stands for all ports.
    pub watched: Option<Vec<PortId>>,
    /// It gets only frames of these domains. `None` stands for all, and is the only choice with
    /// `of_drops`.
    pub domains: Option<Vec<Domain>>,
    /// It gets the frames that are dropped, each as a [`DropRecord`](crate::DropRecord).
    pub of_drops: bool,
}

impl Monitor {
    /// Copies of every frame, for that port.
    pub fn of_all(port: PortId) -> Self {
        Self { port, watched: None, domains: None, of_drops: false }
    }
}

impl View {
    /// Sets or ends one of the [`MONITORS`](crate::abi::MONITORS).
    pub fn monitor(&self, index: usize, monitor: Option<&Monitor>) {
        let mut ports = [u64::MAX; PORTS / 64];
        if let Some(watched) = monitor.and_then(|it| it.watched.as_ref()) {
            ports.fill(0);
            watched.iter().for_each(|id| ports[id.index() / 64] |= 1 << (id.index() % 64));
        }
        let domains = monitor.and_then(|it| it.domains.as_ref());
        let next = sys::pvio_monitor {
            id: monitor.map_or(0, |it| it.port.raw()),
            has_domains: domains.is_some().into(),
            ports,
            domains: Domain::bits(domains.into_iter().flatten().copied()),
        };
        let of_drops = monitor.is_some_and(|it| it.of_drops);
        // SAFETY: switch state is mapped for as long as the view lives.
        unsafe { sys::fastio_monitor_set(self.raw.sw, index as u32, &next, of_drops) }
    }
}

impl MappedPort {
    /// Returns whether the port's rules make it a mirror, whose frames must not be joined again.
    #[inline]
    pub fn is_mirror(&self) -> bool {
        // SAFETY: the port's memory is mapped for as long as `self` lives.
        unsafe { sys::fastio_port_is_mirror(&self.view.raw, self.id().raw()) }
    }
}
