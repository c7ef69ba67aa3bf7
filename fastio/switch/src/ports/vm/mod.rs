// SPDX-License-Identifier: MIT
//! `vm` ports: a guest with our driver. QEMU's `ivshmem-doorbell` device has the slab as its memory.

mod datapath;
mod gate;
#[cfg(test)]
mod tests;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pvio_control::{Link, Mode, PortSpec, PortStatus, check_name, send_with_fds};
use pvio_core::abi::OFFLOAD_ALL;
use pvio_core::{Claim, MappedPort};
use tracing::warn;

use self::datapath::VmDatapath;
use super::clients::{Acceptor, Client};
use super::fault::Fault;
use super::instructions::{for_xml, path_for_qemu, qemu_arguments, qemu_chardev};
use super::slab_client::{Alarm, Signals};
use super::{
    Action, Context, Event, Instructions, Kind, LinkReport, Listener, OpenError, Opening, Port,
    Reconfigure, Resume, SOCKET_CAPABILITIES, Saved,
};
use crate::connection::Connection;
use crate::fabric::{Attachment, AttachmentRecord, Sharing};
use crate::leader::Service;
use crate::sys::eventfd;

pub static KIND: Kind = Kind {
    name: "vm",
    operand: "NAME",
    help: "for a guest with pvio's driver",
    options: &["path", "owner", "mode", "mac", "offload", "gate"],
    capabilities: SOCKET_CAPABILITIES,
    resume: Resume::Always,
    hears_neighbors: false,
    check: |spec| check_name(&spec.name),
    resources: Listener::resources,
    open,
    instructions,
};

/// How often we look for a guest that has migrated here. It does not know that it has.
const ARRIVAL_EVERY: Duration = Duration::from_millis(50);
/// A guest that leaves its frames unread and sends none for this long is taken to have stopped.
const STOPPED_AFTER: Duration = Duration::from_secs(1);
/// How often we look whether such a guest runs again.
const STOPPED_EVERY: Duration = Duration::from_millis(200);

/// Whether a guest runs. QEMU tells an ivshmem device nothing of a pause or a migration.
#[derive(Default)]
struct Progress {
    /// Its frames so far, and since when some have waited for it at that count.
    waiting: Option<(u64, Instant)>,
    has_stopped: bool,
}

impl Progress {
    fn sample(&mut self, port: &MappedPort) {
        let (counters, now) = (port.counters(), Instant::now());
        let frames = counters.tx_frames + counters.rx_frames;
        let unchanged = self.waiting.filter(|&(before, _)| before == frames);
        self.waiting = (counters.rx_queued > 0).then(|| unchanged.unwrap_or((frames, now)));
        self.has_stopped = self.waiting.is_some_and(|(_, since)| now - since >= STOPPED_AFTER);
    }
}

struct VmPort {
    acceptor: Acceptor,
    /// A QEMU that has been admitted, until its attachment starts.
    admitted: Option<Connection>,
    client: Client,
    signals: Option<Signals>,
    fault: Option<Arc<Fault>>,
    progress: Progress,
    logged_gate_refusal: Option<String>,
}

fn open(mut opening: Opening<'_>) -> Result<Box<dyn Port>, OpenError> {
    eventfd::prepare();
    Ok(Box::new(VmPort {
        acceptor: Acceptor::new(Listener::open(&mut opening, false)?),
        admitted: None,
        client: Client::restore(opening.kept.take("client").ok()),
        signals: Signals::restore(&mut opening.kept, Alarm::Eventfd),
        fault: None,
        progress: Progress::default(),
        logged_gate_refusal: None,
    }))
}

fn instructions(spec: &PortSpec, socket: &Path) -> Result<Instructions, String> {
    let path = path_for_qemu(socket)?;
    let (id, chardev) = qemu_chardev(&spec.name, path);
    let device = format!("ivshmem-doorbell,chardev={id},vectors=1,master=on");
    let qemu = qemu_arguments(&[("chardev", &chardev), ("device", &device)]);
    Ok(Instructions {
        qemu_9_2: qemu.clone(),
        qemu,
        libvirt_device: Some(format!(
            "<shmem name='{id}' role='master'>\n  <model type='ivshmem-doorbell'/>\n  \
             <server path='{}'/>\n  <msi vectors='1'/>\n</shmem>",
            for_xml(path)
        )),
        ..Instructions::summary("Its guest needs the driver pvio.ko.")
    })
}

/// QEMU's docs/specs/ivshmem-spec: the version, the guest's ID, the memory, and then an eventfd
/// for each peer. We are peer 1, and the guest is 0, which lets it migrate.
fn greet(client: &Connection, attachment: &Attachment, signals: &Signals) -> io::Result<()> {
    let messages: [(i64, &[BorrowedFd]); 5] = [
        (0, &[]),
        (0, &[]),
        (-1, &[attachment.memory.slab.as_fd()]),
        (1, &[signals.doorbell.as_fd()]),
        (0, &[signals.alarm.as_fd()]),
    ];
    messages.iter().try_for_each(|(number, fds)| {
        send_with_fds(client.fd().as_fd(), &number.to_le_bytes(), fds).map(drop)
    })
}

fn open_gates_if_offered(context: Context<'_>) {
    if gate::offered(context.spec) != 0 {
        context.fabric.open_gates();
    }
}

impl VmPort {
    fn interrupt_guest(&self) {
        self.signals.iter().for_each(Signals::wake_client);
    }

    fn on_ready(&mut self, context: Context<'_>, fd: RawFd) -> Action {
        if let Some(client) = self.client.connection.as_ref().filter(|client| client.is(fd)) {
            // QEMU never speaks, so anything to read means that it has gone.
            return if client.is_readable() { Action::Detach } else { Action::None };
        }
        let Some(client) = self.acceptor.accept(context, fd) else { return Action::None };
        if self.acceptor.allow_attach().is_err() {
            return Action::None;
        }
        if !self.client.has_left() {
            let name = &context.spec.name;
            warn!("port {name}: a second QEMU was turned away; give each its own port");
            return Action::None;
        }
        let record = AttachmentRecord { pid: client.pid(), ..AttachmentRecord::default() };
        self.admitted = Some(client);
        Action::Attach(record, 0)
    }

    fn review(&mut self, context: Context<'_>) -> Action {
        self.acceptor.review(context);
        let Some(attachment) = context.attachment() else { return Action::None };
        // A slab that migration has filled is another switch's, so its guest must claim it anew.
        if attachment.port.claim() == Claim::None && attachment.port.mark_stale() {
            self.interrupt_guest();
        }
        if self.progress.has_stopped {
            self.progress.sample(&attachment.port);
        }
        self.fault.iter().for_each(|fault| fault.log(&context.spec.name));
        let refusal = gate::refusal(context);
        if let Some(why) = refusal.as_ref().filter(|_| refusal != self.logged_gate_refusal) {
            warn!("port {}: {why}", context.spec.name);
            self.logged_gate_refusal = refusal;
        }
        Action::UpdateLink
    }
}

impl Port for VmPort {
    fn on_event(&mut self, context: Context<'_>, event: Event<'_>) -> Action {
        match (event, context.attachment()) {
            (Event::Opened, _) => {
                self.client.resume(context);
                open_gates_if_offered(context);
            }
            (Event::Review, _) => return self.review(context),
            (Event::Ready(fd), _) => return self.on_ready(context, fd),
            // A guest that has migrated away must not keep its addresses from its new port.
            (Event::AddressesMoved, Some(attachment)) if !context.spec.tenant.allow.is_empty() => {
                self.progress.sample(&attachment.port);
                return Action::UpdateLink;
            }
            (Event::Attached(Err(refusal)), _) => {
                warn!("port {}: {refusal}", context.spec.name);
                self.admitted = None;
            }
            // If it was taken over, its guest may have missed an interrupt.
            (Event::Attached(Ok(())), _) => self.interrupt_guest(),
            (Event::Closed, _) => self.acceptor.pause(),
            _ => {}
        }
        Action::None
    }

    fn next_review(&self, context: Context<'_>) -> Option<Duration> {
        let is_unclaimed = context.attachment().is_some_and(|it| it.port.claim() == Claim::None);
        let for_guest = is_unclaimed.then_some(ARRIVAL_EVERY);
        for_guest
            .or(self.acceptor.next_review())
            .or(self.progress.has_stopped.then_some(STOPPED_EVERY))
    }

    fn start(
        &mut self,
        context: Context<'_>,
        attachment: &Attachment,
    ) -> Result<(Service, Sharing), OpenError> {
        let spec = context.spec;
        let signals = match self.signals.clone() {
            Some(signals) if self.admitted.is_none() => signals,
            _ => Signals::for_guest()?,
        };
        // It is greeted before the keeper has it, so that no QEMU which is taken over still waits.
        let greeted = self.admitted.as_ref().map(|client| {
            attachment.port.offer_claim(&spec.name, spec.address().map_or([0; 6], |mac| mac.0));
            greet(client, attachment, &signals)
        });
        self.client.set(self.admitted.take());
        greeted.transpose()?;
        // KVM's modules may have been loaded since the port was opened.
        open_gates_if_offered(context);
        let (gate, gates) = (gate::offered(spec), &context.fabric.gates);
        let gates = (gate != 0 && gates.host().is_some() && gates.trust.body.is_some())
            .then(|| gates.clone());
        let fault = Arc::new(Fault::new(&context.notifier()));
        (self.signals, self.fault) = (Some(signals.clone()), Some(fault.clone()));
        let offloads = if spec.offload == Some(false) { 0 } else { OFFLOAD_ALL };
        let datapath = VmDatapath::new(signals, (fault, context.notifier()), offloads, gates);
        Ok((Service::Single(Box::new(datapath)), Sharing { gate, lends_buffers: true }))
    }

    fn stop(&mut self, _: Context<'_>) {
        // The slab's header may say why, and the guest reads that only when it is interrupted.
        self.interrupt_guest();
        self.client.disconnect(Some(&mut self.acceptor));
        (self.signals, self.fault, self.progress) = (None, None, Progress::default());
    }

    fn link(&self, context: Context<'_>) -> LinkReport {
        let down = match context.attachment().map(|attachment| attachment.port.claim()) {
            None => Some("no QEMU has connected"),
            _ if self.progress.has_stopped => {
                Some("its guest takes no frames; it is paused, or has migrated away")
            }
            Some(Claim::Running | Claim::Gated) => None,
            Some(Claim::None) => Some(
                "QEMU has it, but no driver; load pvio.ko in the guest, and bring its interface up",
            ),
            Some(Claim::GivenUp) => Some("its guest has taken the interface down"),
        };
        let fault = self.fault.as_ref().and_then(|fault| fault.reason());
        LinkReport { down: fault.or(down.map(str::to_owned)), ..LinkReport::default() }
    }

    fn describe(&self, context: Context<'_>, status: &mut PortStatus) {
        status.gate = gate::status(context);
        match status.gate.as_ref().map(|gate| &gate.why) {
            Some(None) => status.mode = Some(Mode::Gated),
            // What the host lacks is known before any guest comes.
            Some(Some(why)) if status.link == Link::Up || context.fabric.gates.host().is_none() => {
                status.note = Some(format!("served, since {why}"))
            }
            _ => {}
        }
    }

    fn set_carrier(&mut self, _: Context<'_>, _: bool) {
        self.interrupt_guest();
    }

    fn client_user(&self) -> Option<u32> {
        self.client.connection.as_ref()?.user()
    }

    fn save(&self) -> Saved {
        let mut saved = self.acceptor.listener.save();
        saved.descriptors.extend(self.signals.iter().flat_map(Signals::descriptors));
        saved.descriptors.extend(self.client.descriptor());
        saved
    }

    /// A guest learns its address and its offloads once, when its driver finds the device.
    fn reconfigure(&self, context: Context<'_>, new: &PortSpec) -> Reconfigure {
        let told = |spec: &PortSpec| (spec.mac, spec.offload != Some(false));
        match context.attachment() {
            Some(_) if told(context.spec) != told(new) => Reconfigure::Reopen,
            _ => Reconfigure::Nothing,
        }
    }

    fn listener(&self) -> Option<&Arc<Listener>> {
        Some(&self.acceptor.listener)
    }
}
