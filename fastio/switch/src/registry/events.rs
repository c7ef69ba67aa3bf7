// SPDX-License-Identifier: MIT
//! Passing events and time to the ports, and doing what they ask for.

use std::time::{Duration, Instant};

use pvio_core::PortId;
use pvio_core::abi::DUMPS;

use super::Registry;
use super::table::{Retry, Waiting};
use crate::loops::LoopPort;
use crate::ports::{Action, Event};
use crate::sys::netlink::LinkChanges;

/// The ageing time is this many ticks of the address table's clock.
pub const AGEING_TICKS: u32 = 60;
/// Direct and gated ports can make a loop while every leader sleeps, so then we look this often.
const UNPROMPTED_LOOP_CHECK: Duration = Duration::from_secs(1);

impl Registry {
    /// Gives an event to the open port with that ID, if there is one.
    pub fn dispatch(&mut self, id: PortId, event: Event<'_>) {
        if let Some(action) = self.with_port(id, |port, context| port.on_event(context, event)) {
            self.act(id, action);
        }
    }

    pub(super) fn act(&mut self, id: PortId, action: Action) {
        match action {
            Action::None => {}
            Action::UpdateLink | Action::Save => {
                self.collect_kernel_drops(id);
                self.update_link(id);
                self.table
                    .key_of(id)
                    .filter(|_| matches!(action, Action::Save))
                    .map(|key| self.save(key));
            }
            Action::Attach(record, offloads) => self.attach_client(id, record, offloads),
            Action::AttachDevice(offloads) => {
                if let Err(error) = self.attach(id, Default::default(), offloads) {
                    self.close_broken(id, error.refusal().message, Retry::Regularly);
                }
            }
            Action::Detach => self.detach_client(id),
            Action::Reopen(why) => self.close_broken(id, why, Retry::AtOnce),
        }
        self.schedule_review(id);
    }

    pub(super) fn close_broken(&mut self, id: PortId, why: String, retry: Retry) {
        let Some(key) = self.table.key_of(id) else { return };
        let closing = self.close(key);
        self.broken.push(closing);
        self.set_waiting(key, Waiting { why, retry });
    }

    /// Whether ports have stopped working, and wait for the reconciler.
    pub fn has_broken_ports(&self) -> bool {
        !self.broken.is_empty()
    }

    /// Whether any wanted port is not open.
    pub(super) fn has_closed_ports(&self) -> bool {
        self.table.named().any(|(_, entry)| entry.open.is_none())
    }

    fn schedule_review(&mut self, id: PortId) {
        let wanted = self.with_port(id, |port, context| port.next_review(context)).flatten();
        let Some((open, after)) = self.table.open_mut(id).zip(wanted) else { return };
        let at = Instant::now() + after;
        if open.review_at.is_none_or(|earlier| at < earlier) {
            open.review_at.replace(at).map(|later| self.reviews.remove(&(later, id)));
            self.reviews.insert((at, id));
        }
    }

    /// Reviews the ports that have asked for it from other threads.
    pub fn review_notified(&mut self) {
        self.fabric.inbox.take().into_iter().for_each(|id| self.dispatch(id, Event::Review));
    }

    /// KVM does not say whose gate it has closed or refused.
    pub fn review_gates(&mut self) {
        self.fabric.gates.bell.silence();
        let gated =
            self.fabric.attachments().filter(|it| it.sharing.is_some_and(|it| it.gate != 0));
        for id in Vec::from_iter(gated.map(|attachment| attachment.port.id())) {
            self.dispatch(id, Event::Review);
        }
    }

    pub fn on_interface_changes(&mut self, changes: &LinkChanges) {
        self.table.ids().into_iter().for_each(|id| self.dispatch(id, Event::Interfaces(changes)));
    }

    fn look_for_loops(&mut self, now: Instant) {
        let ports = self.fabric.attachments().filter_map(|attachment| {
            let entry = self.table.by_id(attachment.port.id())?;
            let open = entry.open.as_ref()?;
            let is_switched = entry.monitor.is_none() && self.table.peer_of(entry.name()).is_none();
            let (spec, bridged_since) = (&entry.wanted.spec, open.up_since.filter(|_| is_switched));
            Some((open.id, LoopPort { attachment, spec, side: open.side, bridged_since }))
        });
        self.loops.run(now, &self.fabric.view, &ports.collect(), &mut self.log);
        self.table.ids().into_iter().for_each(|id| self.dispatch(id, Event::AddressesMoved));
    }

    /// Does what is due. The control thread calls it before each wait, and waits until the time that
    /// it returns at the latest.
    pub fn run_timers(&mut self, now: Instant) -> Instant {
        // Direct and gated ports stamp their drops with this clock while the leaders sleep.
        self.fabric.view.set_clock(crate::rules::now());
        while let Some(&(at, id)) = self.reviews.first().filter(|(at, _)| *at <= now) {
            self.reviews.remove(&(at, id));
            self.table.open_mut(id).and_then(|open| open.review_at.take());
            self.dispatch(id, Event::Review);
        }
        let mirrors = self.monitors.iter().flat_map(|all| &all[DUMPS..]).flatten();
        let mirrors = mirrors.filter_map(|it| Some(&*self.fabric.attachment(it.port)?.port));
        let next_mirror_look = self.loops.mirrors.look(now, mirrors);
        if self.loops.is_due(now, &self.fabric.view) {
            self.look_for_loops(now);
        }
        if now >= self.next_ageing {
            self.fabric.view.tick(AGEING_TICKS);
            self.next_ageing = (self.next_ageing + self.ageing / AGEING_TICKS).max(now);
        }
        self.update_carriers();
        let next_confirmation = self.confirm_attachments(now);
        self.update_carriers();
        let is_unseen = self.fabric.attachments().any(|attachment| attachment.runs_the_body());
        let next_loop_check =
            self.loops.next_round().or(is_unseen.then(|| now + UNPROMPTED_LOOP_CHECK));
        let next_review = self.reviews.first().map(|&(at, _)| at);
        let times = [
            next_review,
            next_loop_check,
            next_mirror_look,
            next_confirmation,
            self.log.end_periods(now),
        ];
        times.into_iter().flatten().fold(self.next_ageing, Instant::min)
    }
}
