// SPDX-License-Identifier: MIT
//! A port as one leader has it: serving it, and letting it sleep.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Instant;

use nix::sys::epoll::EpollFlags;
use pvio_core::{Claim, Leading, MappedPort, PortId, Ticket, Wakes};

use crate::app::{AppEnd, Turn};
use crate::device::DeviceEnd;
use crate::nic::NicEnd;
use crate::poller::{Bell, Watch};
use crate::tap::TapEnd;
use crate::vm::VmEnd;

/// What is on the far side of a port's rings.
pub enum End {
    App(AppEnd),
    Vm(VmEnd),
    Tap(Box<TapEnd>),
    Device(Box<DeviceEnd>),
    Nic(NicEnd),
    /// It is direct, or another leader's.
    Elsewhere,
}

/// What a leader's event is about: a port's bell, or one of its doorbells.
pub fn token(id: PortId, doorbell: Option<usize>) -> u64 {
    (doorbell.map_or(0, |number| number + 1) << 16 | id.index()) as u64
}

pub fn from_token(token: u64) -> Option<(PortId, Option<usize>)> {
    Some((PortId::new(token as u16 as usize)?, (token as usize >> 16).checked_sub(1)))
}

pub struct Member {
    pub life: Arc<MappedPort>,
    pub bell: Bell,
    pub end: End,
    /// Only the leader that runs the port's rxsync has this.
    pub bell_watch: Option<Watch>,
    pub end_watch: Option<Watch>,
    /// The last ticket for which we rang whoever else does.
    pub rung: Ticket,
    pub active: bool,
    pub moved: bool,
    pub last_moved: Instant,
}

impl Member {
    pub fn is_home(&self) -> bool {
        self.bell_watch.is_some()
    }

    /// Of a doorbell we hear only edges. One that came before the leader had the port comes again.
    pub fn listen(&self) {
        if let (End::App(_) | End::Vm(_), Some(watch)) = (&self.end, &self.end_watch) {
            // It is in the set, so this cannot fail.
            let _ = watch.change(EpollFlags::EPOLLIN | EpollFlags::EPOLLET);
        }
    }

    #[inline]
    pub fn serve(&mut self, leading: &mut Leading) -> Turn {
        let moved = match &mut self.end {
            End::App(app) => return app.serve(&self.life, leading).0,
            End::Vm(vm) => return vm.serve(&self.life, leading).0,
            End::Tap(tap) => tap.serve(&self.life, leading),
            End::Device(device) => device.serve(&self.life, leading),
            End::Nic(nic) => nic.serve(leading.wakes),
            End::Elsewhere => false,
        };
        Turn { moved, filled: false }
    }

    /// Whether polling it would only take work from guests that poll.
    pub fn is_relieved(&self) -> bool {
        matches!(&self.end, End::Nic(nic) if nic.is_relieved())
    }

    fn set_sleeps(&self, ticket: u32) {
        // A gated guest runs its own rxsync, so the word is its own.
        if self.is_home() && self.life.claim() != Claim::Gated {
            self.life.sleeps().store(ticket, Relaxed);
        }
    }

    pub fn stay_awake(&mut self) {
        self.set_sleeps(0);
        match &self.end {
            End::Device(device) => device.stay_awake(),
            _ => AppEnd::set_sleeping(&self.life, 0, 0),
        }
    }

    /// Asks to be rung, and looks once more. Returns false if that found work.
    pub fn fall_asleep(&mut self, ticket: u32, leading: &mut Leading) -> bool {
        if let End::Nic(nic) = &mut self.end {
            return nic.fall_asleep(ticket, leading.wakes);
        }
        match &self.end {
            End::Device(device) if !device.fall_asleep() => return false,
            // More frames would only join those that wait.
            End::Device(end) if end.is_blocked() && !end.device.has_several_queues() => {
                self.set_sleeps(0)
            }
            End::Device(_) => self.set_sleeps(ticket),
            _ => {
                self.set_sleeps(ticket);
                AppEnd::set_sleeping(&self.life, ticket, ticket);
            }
        }
        // Pairs with the fences in writer_close(), in the library's sync and in a virtio driver.
        fence(SeqCst);
        let (turn, rx) = match &mut self.end {
            End::App(app) => app.serve(&self.life, leading),
            End::Vm(vm) => vm.serve(&self.life, leading),
            _ => return !self.serve(leading).moved,
        };
        if rx.full() {
            // Only the port can make room, so its senders need not pay for waking us.
            self.set_sleeps(0);
        } else if !rx.holds() {
            // The slots that it gives back can wait until more frames come.
            AppEnd::set_sleeping(&self.life, ticket, 0);
        }
        !turn.moved
    }

    /// Returns whether the control thread should look at the port.
    pub fn hear(&mut self, doorbell: Option<usize>, wakes: &mut Wakes) -> bool {
        let lost = match (&mut self.end, doorbell) {
            (_, None) => {
                self.bell.silence();
                false
            }
            (End::Device(end), Some(doorbell)) => {
                end.device.rung(doorbell);
                false
            }
            (End::Vm(vm), _) => !vm.rung(&self.life, wakes),
            (End::Tap(tap), _) => tap.gone,
            (End::Nic(nic), Some(doorbell)) => {
                nic.hear(doorbell);
                false
            }
            _ => false,
        };
        if lost {
            self.end_watch = None;
        }
        lost
    }
}
