// SPDX-License-Identifier: MIT
//! `vm` ports: QEMU's `ivshmem-doorbell` device has the slab as its memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pvio_control::{Kind, Mode, send_with_fds};
use pvio_core::abi::OFFLOAD_ALL;
use pvio_core::{Claim, Leading, MappedPort, PortId, Synced, Ticket, Wakes};
use tracing::warn;

use crate::app::{AppEnd, Signals, Turn};
use crate::connection::Connection;
use crate::doorbell::Meter;
use crate::fault::Fault;
use crate::gate::Offer;
use crate::port::{Port, Tenancy};
use crate::switch::Switch;

/// How often we look for a guest that has migrated here. It does not know that it has.
pub const ARRIVAL_EVERY: Duration = Duration::from_millis(50);

/// What a claim counts for, in rings, if it has the control thread log it or KVM stop the guest.
const LINK_CHANGE: u64 = 100;

/// Enough calls for a full ring of unicast, and few enough that a guest cannot hold the leader.
const LAST_SYNCS: usize = 4;

/// A guest that leaves its frames unread and sends none for this long is taken to have stopped.
const STOPPED_AFTER: Duration = Duration::from_secs(1);

/// Whether a guest runs. QEMU tells an ivshmem device nothing of a pause or a migration.
#[derive(Default)]
pub struct Progress {
    /// Its frames so far, and since when some have waited for it at that count.
    waiting: Option<(u64, Instant)>,
    pub has_stopped: bool,
}

pub struct VmEnd {
    app: AppEnd,
    fault: Arc<Fault>,
    meter: Meter,
    offloads_allowed: u32,
    gate: Option<Offer>,
    /// The last tickets for which we rang a gated guest: for frames, and for slots.
    rung: [Ticket; 2],
}

impl VmEnd {
    pub fn new(port: &Port, signals: Signals, fault: Arc<Fault>, gate: Option<Offer>) -> Self {
        let offloads_allowed =
            if port.record.spec.offload == Some(false) { 0 } else { OFFLOAD_ALL };
        let (app, meter, rung) = (AppEnd::new(signals), Meter::new(), Default::default());
        Self { app, fault, meter, offloads_allowed, gate, rung }
    }

    pub fn doorbell(&self) -> &Arc<OwnedFd> {
        &self.app.signals.doorbell
    }

    /// A gated guest runs its own syncs. We only ring for it, and ring it.
    fn relay(&mut self, life: &MappedPort, wakes: &mut Wakes) -> bool {
        let (rx, tx) = (life.sleeps(), &life.queue().tx.port_sleeps);
        let frames = rx.load(Relaxed) != 0 && life.has_queued() && self.rung[0].needs_ring(rx);
        let slots = tx.load(Relaxed) != 0 && life.has_returns() && self.rung[1].needs_ring(tx);
        if frames || slots {
            self.app.signals.ring();
        }
        life.relay(wakes)
    }

    #[inline]
    pub fn serve(&mut self, life: &MappedPort, leading: &mut Leading) -> (Turn, Synced) {
        let only = |moved| (Turn { moved, filled: false }, Synced::default());
        let served = match life.claim() {
            Claim::Gated => only(self.relay(life, leading.wakes)),
            Claim::Running if !self.fault.is_raised() => self.app.serve(life, leading),
            _ => return only(life.discard()),
        };
        self.meter.credit(served.0.moved.into());
        served
    }

    fn take_back(&self, life: &MappedPort, wakes: &mut Wakes) {
        if life.claim() == Claim::Gated {
            self.gate.iter().for_each(|gate| gate.host.revoke(life.id()));
            life.take_back(wakes);
        }
    }

    fn grant(&self, life: &MappedPort, request: u32) {
        let allow = || self.gate.as_ref().is_some_and(|gate| gate.host.allow(life.id()));
        life.set_claim(match life.restart_rings(self.offloads_allowed) {
            Claim::Gated if !allow() => Claim::Running,
            wish => wish,
        });
        life.grant_claim(request, self.gate.as_ref().map_or(&[], |gate| &gate.body));
    }

    /// Only a guest that runs can ring, so now no migration is writing the slab.
    /// Returns false if we should listen no more.
    pub fn rung(&mut self, life: &MappedPort, wakes: &mut Wakes) -> bool {
        if self.meter.is_flooded(&self.app.signals.doorbell) {
            self.take_back(life, wakes);
            self.fault.raise("it is disabled, because its guest floods the doorbell; restart QEMU");
            return false;
        }
        let (before, request) = (life.claim(), life.claim_request());
        if request.is_none() && !life.mark_stale() {
            return true;
        }
        self.take_back(life, wakes);
        // The frames that it sent before it asked are not to be lost with the old rings.
        if life.claim() == Claim::Running && !life.mark_stale() && !self.fault.is_raised() {
            (0..LAST_SYNCS).find(|_| !life.txsync(wakes).again());
        }
        match request {
            Some(request) => self.grant(life, request),
            None => life.set_claim(Claim::None),
        }
        self.app.signals.ring();
        if life.claim() != before || self.gate.is_some() {
            self.meter.charge(LINK_CHANGE);
            self.fault.report();
        }
        true
    }
}

/// QEMU's docs/specs/ivshmem-spec: the version, the guest's ID, the memory, and then an eventfd
/// for each peer. We are peer 1, and the guest is 0, which lets it migrate.
fn greet(client: &Connection, tenancy: &Tenancy, signals: &Signals) -> io::Result<()> {
    let messages: [(i64, &[BorrowedFd]); 5] = [
        (0, &[]),
        (0, &[]),
        (-1, &[tenancy.memory.slab.as_fd()]),
        (1, &[signals.doorbell.as_fd()]),
        (0, &[signals.alarm.as_fd()]),
    ];
    messages.iter().try_for_each(|(number, fds)| {
        send_with_fds(client.fd.as_fd(), &number.to_le_bytes(), fds).map(drop)
    })
}

impl Port {
    pub fn offer_claim(&self, life: &MappedPort) {
        life.offer_claim(self.name(), self.record.spec.address().map_or([0; 6], |mac| mac.0));
    }
}

impl Switch {
    /// Gives a `vm` port to the QEMU that has connected.
    pub fn admit_vm(&mut self, id: PortId, client: OwnedFd) {
        if let Err(error) = self.start_vm(id, client) {
            warn!("port {}: {error}", self.port(id).name());
        }
    }

    fn start_vm(&mut self, id: PortId, client: OwnedFd) -> io::Result<()> {
        let client = Connection::new(client, &self.poller)?;
        self.notice_departure(id);
        if !self.port(id).may_attach() {
            return Ok(());
        }
        if self.port(id).tenancy.is_some() {
            return Err(io::Error::other("a second QEMU was turned away; give each its own port"));
        }
        let (mut tenancy, signals) = (self.new_tenancy(id, Mode::Served, 0)?, Signals::for_vm()?);
        self.port(id).offer_claim(&tenancy.life);
        greet(&client, &tenancy, &signals)?;
        (tenancy.record.pid, tenancy.signals) = (client.pid(), Some(signals));
        tenancy.set_client(client);
        self.port(id).tenancy = Some(tenancy);
        self.keep(id);
        self.bring_up(id).inspect_err(|_| self.detach(id))
    }

    /// Takes down the link of each guest that reserves addresses and has stopped, so that they can
    /// be learned where it has migrated to. Returns whether there is any such guest.
    pub fn review_stopped_guests(&mut self, now: Instant) -> bool {
        let reserves = |port: &Port| {
            port.kind() == Kind::Vm
                && (port.link.guest.has_stopped || !port.record.spec.tenant.allow.is_empty())
        };
        let guests = self.named().filter(|(_, port)| reserves(port));
        let counters =
            guests.filter_map(|(id, it)| Some((id, it.tenancy.as_ref()?.life.counters())));
        let mut any = false;
        for (id, counters) in counters.collect::<Vec<_>>() {
            let (guest, frames) =
                (&mut self.port(id).link.guest, counters.tx_frames + counters.rx_frames);
            let unchanged = guest.waiting.filter(|&(before, _)| before == frames);
            guest.waiting = (counters.rx_queued > 0).then(|| unchanged.unwrap_or((frames, now)));
            guest.has_stopped =
                guest.waiting.is_some_and(|(_, since)| now - since >= STOPPED_AFTER);
            any |= guest.has_stopped;
            self.follow_link(id);
        }
        any
    }

    /// Tells guests whose slab came from another switch to claim it anew.
    /// Returns whether there is any that has not claimed its slab here.
    pub fn greet_arrivals(&self, now: bool) -> bool {
        let mut waiting = false;
        for tenancy in self.ports.values().filter_map(|port| port.tenancy.as_ref()) {
            let Some(signals) = tenancy.signals.as_ref().filter(|it| it.for_vm) else { continue };
            if tenancy.life.claim() == Claim::None {
                waiting = true;
                if now && tenancy.life.mark_stale() {
                    signals.ring();
                }
            }
        }
        waiting
    }
}
