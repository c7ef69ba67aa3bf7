// SPDX-License-Identifier: MIT
//! A leader's side of a `vm` port: it serves the guest's rings, and answers its claims on them.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pvio_core::{Claim, Leading, MappedPort, Synced, Ticket, Wakes};

use crate::fabric::{Gates, Notifier};
use crate::leader::{Datapath, Turn};
use crate::ports::fault::Fault;
use crate::ports::slab_client::{Signals, SlabDatapath, fall_asleep};
use crate::rules;
use crate::sys::eventfd::FloodDetector;

/// A claim that has the control thread log a line, or KVM stop the guest, counts as this many rings
/// of the doorbell.
const LINK_CHANGE: u64 = 100;
/// Enough calls for a full ring of unicast, and few enough that a guest cannot hold the leader.
const LAST_SYNCS: usize = 4;
/// The least time between two interrupts for delayed frames, each of which costs the guest exits.
const REMIND_GAP: Duration = Duration::from_millis(1);
/// The same, for a guest that has not acted on the last one.
const REMIND_AGAIN: Duration = Duration::from_millis(100);

pub struct VmDatapath {
    slab: SlabDatapath,
    fault: Arc<Fault>,
    notifier: Notifier,
    meter: FloodDetector,
    offloads_allowed: u32,
    /// If the port offers a gate, and the switch can open one.
    gates: Option<Arc<Gates>>,
    /// The last tickets for which we rang a gated guest: for frames, and for slots.
    rung: [Ticket; 2],
    /// The last due time that a gated guest was interrupted for, and when that was.
    reminded: (Duration, Duration),
}

impl VmDatapath {
    pub fn new(
        signals: Signals,
        (fault, notifier): (Arc<Fault>, Notifier),
        offloads_allowed: u32,
        gates: Option<Arc<Gates>>,
    ) -> Self {
        let (slab, meter, rung) =
            (SlabDatapath::new(signals), FloodDetector::new(), Default::default());
        Self {
            slab,
            fault,
            notifier,
            meter,
            offloads_allowed,
            gates,
            rung,
            reminded: Default::default(),
        }
    }

    /// When to interrupt a gated guest, so that it sends the frames that its rate limit has delayed.
    fn next_reminder(&self, port: &MappedPort) -> Option<Duration> {
        let (last_due, at) = self.reminded;
        port.due().map(|due| due.max(at + if due == last_due { REMIND_AGAIN } else { REMIND_GAP }))
    }

    fn needs_reminder(&mut self, port: &MappedPort) -> bool {
        let is_time = self.next_reminder(port).is_some_and(|time| rules::now() >= time);
        if is_time {
            rules::advance_clock(port);
            self.reminded = (port.due().unwrap_or_default(), rules::now());
        }
        is_time
    }

    /// A gated guest runs its own syncs. We only wake the ports that it has sent to, and wake it.
    fn relay(&mut self, port: &MappedPort, wakes: &mut Wakes) -> bool {
        let (rx, tx) = (port.sleeps(), &port.queue().tx.port_sleeps);
        let frames = rx.load(Relaxed) != 0 && port.has_queued() && self.rung[0].needs_ring(rx);
        let slots = tx.load(Relaxed) != 0 && port.has_returns() && self.rung[1].needs_ring(tx);
        if frames | slots | self.needs_reminder(port) {
            self.slab.signals.wake_client();
        }
        port.relay(wakes)
    }

    #[inline]
    fn sync(&mut self, port: &MappedPort, leading: &mut Leading) -> (Turn, Synced) {
        let synced = match port.claim() {
            Claim::Gated => (self.relay(port, leading.wakes).into(), Synced::default()),
            Claim::Running if !self.fault.is_raised() => self.slab.sync(port, leading),
            _ => return (port.discard().into(), Synced::default()),
        };
        self.meter.credit(synced.0.moved.into());
        synced
    }

    /// Takes the syncs back from a gated guest.
    fn close_gate(&self, port: &MappedPort, wakes: &mut Wakes) {
        if port.claim() == Claim::Gated {
            self.gates.iter().filter_map(|it| it.host()).for_each(|host| host.revoke(port.id()));
            port.take_back(wakes);
        }
    }

    fn grant(&self, port: &MappedPort, request: u32) {
        let host = self.gates.as_ref().and_then(|gates| gates.host());
        port.set_claim(match port.restart_rings(self.offloads_allowed) {
            Claim::Gated if !host.is_some_and(|host| host.allow(port.id())) => Claim::Running,
            wish => wish,
        });
        let body = self.gates.as_ref().and_then(|gates| gates.trust.body.as_deref());
        port.grant_claim(request, body.unwrap_or_default());
    }
}

impl Datapath for VmDatapath {
    fn doorbell(&self) -> Option<&Arc<OwnedFd>> {
        self.slab.doorbell()
    }

    fn serve(&mut self, port: &MappedPort, leading: &mut Leading) -> Turn {
        self.sync(port, leading).0
    }

    fn stay_awake(&mut self, port: &MappedPort) {
        self.slab.stay_awake(port);
    }

    fn fall_asleep(&mut self, port: &MappedPort, ticket: u32, leading: &mut Leading) -> bool {
        fall_asleep(port, ticket, || self.sync(port, leading))
    }

    fn wake_after(&self, port: &MappedPort) -> Option<Duration> {
        let due = match port.claim() {
            _ if self.fault.is_raised() => None,
            Claim::Gated => self.next_reminder(port),
            Claim::Running => port.due(),
            _ => None,
        };
        due.map(rules::time_until)
    }

    /// Claims are answered only here. A guest that rings is running, so no migration can be writing
    /// the slab meanwhile.
    fn on_doorbell(&mut self, port: &MappedPort, _: usize, wakes: &mut Wakes) -> bool {
        if self.meter.is_flooded(&self.slab.signals.doorbell) {
            self.close_gate(port, wakes);
            self.fault.raise("it is disabled, because its guest floods the doorbell; restart QEMU");
            return false;
        }
        let (before, request) = (port.claim(), port.claim_request());
        if request.is_none() && !port.mark_stale() {
            return true;
        }
        self.close_gate(port, wakes);
        // The frames that it sent before it asked must not be lost with the old rings.
        if port.claim() == Claim::Running && !port.mark_stale() && !self.fault.is_raised() {
            rules::advance_clock(port);
            port.without_delay(|| (0..LAST_SYNCS).find(|_| !port.txsync(wakes).again()));
        }
        match request {
            Some(request) => self.grant(port, request),
            None => port.set_claim(Claim::None),
        }
        self.slab.signals.wake_client();
        if port.claim() != before || self.gates.is_some() {
            self.meter.charge(LINK_CHANGE);
            self.notifier.notify();
        }
        true
    }

    fn drains_on_removal(&self, port: &MappedPort) -> bool {
        port.claim() == Claim::Running
    }
}
