// SPDX-License-Identifier: MIT
//! An open port: its rings, its syncs, and reconnecting after the switch has gone.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pvio_control::{Attached, Mode};
use pvio_core::abi::{SLAB_ATTACHED, SLAB_DELETED, SLAB_STALE};
use pvio_core::{Frame, RxRing, SendError, Slab, Slot, TxRing};

use crate::attachment::Attachment;
use crate::options::Target;
use crate::wait::Waiter;
use crate::{Error, Events};

/// How often a port that never sleeps checks its connection, and one that has lost it retries.
pub(crate) const CHECK_EVERY: Duration = Duration::from_millis(50);
/// How long a port in a guest waits for its last frames when it is closed.
const LINGER: Duration = Duration::from_secs(1);
/// The clock is read once in this many syncs.
const CLOCK_EVERY: u32 = 64;

/// A port on the switch. One thread may use it at a time.
///
/// While the switch is away the rings stand still, and the library keeps trying to reconnect.
/// If it has to take a new slab then, the rings start empty and [`epoch`](Self::epoch) changes.
pub struct Port {
    pub(crate) tx: TxRing,
    pub(crate) rx: RxRing,
    pub(crate) attachment: Option<Attachment>,
    pub(crate) waiter: Waiter,
    /// Where `send_each` builds a frame that takes several slots.
    pub(crate) large_frame: Vec<u8>,
    slab: Slab,
    /// The slab's epoch when the rings were taken from it.
    rings_epoch: u32,
    /// Whether the slab said "deleted" when we detached. A guest cannot read the slab after that.
    deleted: bool,
    /// The slab from before the last reconnection. It stays mapped so that a C program's old
    /// pointers do not fault.
    previous: Option<Slab>,
    attached: Attached,
    target: Target,
    patience: Duration,
    syncs: u32,
    last_check: Instant,
    disconnected_at: Instant,
}

/// Returns the rings of a slab that the switch has just handed over.
fn take_rings(slab: &Slab, mode: Mode) -> Result<(TxRing, RxRing), Error> {
    // SAFETY: the daemon gives each slab to one client, once.
    let (mut tx, rx) = unsafe { slab.rings() }?;
    if mode == Mode::Served {
        tx.set_served();
    }
    Ok((tx, rx))
}

impl Port {
    pub(crate) fn open(target: Target, patience: Duration) -> Result<Self, Error> {
        let (attachment, attached, slab) = Attachment::new(&target)?;
        let (tx, rx) = take_rings(&slab, attached.mode)?;
        let waiter = Waiter::new()?;
        waiter.watch(attachment.wakeup(), attachment.connection())?;
        let (attachment, now) = (Some(attachment), Instant::now());
        Ok(Self {
            tx,
            rx,
            attachment,
            waiter,
            large_frame: Vec::new(),
            rings_epoch: slab.header().epoch.load(Relaxed),
            slab,
            deleted: false,
            previous: None,
            attached,
            target,
            patience,
            syncs: 0,
            last_check: now,
            disconnected_at: now,
        })
    }

    /// Returns the port's name.
    pub fn name(&self) -> &str {
        &self.attached.name
    }

    /// Returns who runs the body. That can differ from the requested mode: see
    /// [`fallback`](Self::fallback).
    pub fn mode(&self) -> Mode {
        self.attached.mode
    }

    /// Returns why the port is not in the requested mode, or `None` if it is.
    pub fn fallback(&self) -> Option<&str> {
        self.attached.fallback.as_deref()
    }

    /// Returns a number that changes whenever the rings start afresh. Frames that were on the old
    /// rings are lost then.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.slab.header().epoch.load(Relaxed)
    }

    /// Returns false while the port is wired to a peer whose link is down. A change does not end a
    /// [`wait`](Self::wait).
    pub fn has_carrier(&self) -> bool {
        self.slab.header().no_carrier.load(Relaxed) == 0
    }

    /// Returns false while the library is trying to reconnect to the switch.
    pub fn is_connected(&self) -> bool {
        self.attachment.is_some()
    }

    /// Returns the transmit ring, which carries frames to the switch.
    #[inline]
    pub fn tx(&mut self) -> &mut TxRing {
        &mut self.tx
    }

    /// Returns the receive ring, which carries frames from the switch.
    #[inline]
    pub fn rx(&mut self) -> &mut RxRing {
        &mut self.rx
    }

    /// Returns both rings, so that frames can be copied from one to the other.
    #[inline]
    pub fn rings(&mut self) -> (&mut TxRing, &mut RxRing) {
        (&mut self.tx, &mut self.rx)
    }

    /// Hands the pushed slots to the switch, and takes back those that it has sent. It fails as
    /// [`sync`](Self::sync) does.
    #[inline]
    pub fn txsync(&mut self) -> Result<(), Error> {
        self.sync_rings(true, false)
    }

    /// Gives released frames back to the switch, and takes those that have arrived. It fails as
    /// [`sync`](Self::sync) does.
    #[inline]
    pub fn rxsync(&mut self) -> Result<(), Error> {
        self.sync_rings(false, true)
    }

    /// Does both syncs, at less cost than calling each.
    ///
    /// It fails with [`Error::Deleted`] once the port has been deleted, and with
    /// [`Error::Disconnected`] while the switch has been gone for longer than the
    /// [patience](crate::Options::patience).
    #[inline]
    pub fn sync(&mut self) -> Result<(), Error> {
        self.sync_rings(true, true)
    }

    /// Sends a copy of one frame that needs no offload work, and syncs the transmit ring. It does
    /// not wait for room: it fails with [`Error::Send`] if the ring is full or the frame's length
    /// is not valid.
    pub fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        self.send_like(frame, Slot::default())
    }

    /// Does what [`send`](Self::send) does, with the flags and offload fields of `like`. To forward
    /// a frame, pass the slot that it came in.
    #[inline]
    pub fn send_like(&mut self, frame: &[u8], like: Slot) -> Result<(), Error> {
        if let Err(error) = self.tx.push_frame(frame, like) {
            if error != SendError::Full {
                return Err(error.into());
            }
            self.txsync()?;
            self.tx.push_frame(frame, like)?;
        }
        self.txsync()
    }

    /// Returns the next frame, or `None` if none has arrived. It syncs the receive ring if that is
    /// empty, but does not wait. On a port that was opened with offloads, the frame's slot says
    /// which work it still needs.
    pub fn recv(&mut self) -> Result<Option<Frame<'_>>, Error> {
        if self.rx.space() == 0 {
            self.rxsync()?;
        }
        Ok(self.rx.pop())
    }

    #[inline(always)]
    fn sync_rings(&mut self, tx: bool, rx: bool) -> Result<(), Error> {
        if self.waiter.armed {
            self.await_event(Some(Duration::ZERO));
        }
        self.syncs = self.syncs.wrapping_add(1);
        if self.syncs.is_multiple_of(CLOCK_EVERY)
            || !self.is_connected()
            || self.state() != SLAB_ATTACHED
        {
            self.check_connection()?;
        }
        self.run_sync(tx, rx);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn run_sync(&mut self, tx: bool, rx: bool) {
        if let Some(attachment) = &mut self.attachment {
            attachment.sync(tx.then(|| self.tx.ring_mut()), rx.then(|| self.rx.ring_mut()));
        }
    }

    #[inline]
    fn state(&self) -> u32 {
        // In a guest, the rings can start afresh in the same slab.
        match self.slab.header().state.load(Relaxed) {
            SLAB_ATTACHED if self.epoch() != self.rings_epoch => SLAB_STALE,
            state => state,
        }
    }

    /// Ends the attachment. Closing the connection tells the daemon that this process will not run
    /// the body on that memory again, so it can reclaim the port's lanes.
    pub(crate) fn disconnect(&mut self) {
        if let Some(attachment) = self.attachment.take() {
            self.deleted = self.state() == SLAB_DELETED;
            self.waiter.unwatch(attachment.wakeup(), attachment.connection());
            self.disconnected_at = Instant::now();
        }
    }

    #[cold]
    fn check_connection(&mut self) -> Result<(), Error> {
        let due = self.last_check.elapsed() >= CHECK_EVERY / 2;
        if due {
            self.last_check = Instant::now();
        }
        if self.state() != SLAB_ATTACHED
            || (due && self.attachment.as_ref().is_some_and(Attachment::has_hung_up))
        {
            self.disconnect();
        }
        if self.deleted {
            Err(Error::Deleted(self.attached.name.clone()))
        } else if self.is_connected()
            || (due && self.reconnect().is_ok())
            || self.disconnected_at.elapsed() < self.patience
        {
            Ok(())
        } else {
            Err(Error::Disconnected(self.attached.name.clone()))
        }
    }

    fn reconnect(&mut self) -> Result<(), Error> {
        let (attachment, attached, slab) = Attachment::new(&self.target)?;
        let rings = take_rings(&slab, attached.mode)?;
        self.waiter.watch(attachment.wakeup(), attachment.connection())?;
        (self.tx, self.rx) = rings;
        self.previous = Some(std::mem::replace(&mut self.slab, slab));
        self.rings_epoch = self.epoch();
        self.attachment = Some(attachment);
        self.attached = attached;
        Ok(())
    }
}

impl Drop for Port {
    /// Hands over the slots that were pushed, so that the switch still sends them.
    fn drop(&mut self) {
        self.rx.ring_mut().publish_head();
        if self.state() == SLAB_ATTACHED && self.tx.pending() > 0 {
            self.run_sync(true, false);
            // The rings' next owner may overwrite buffers that the switch or a NIC has not yet read.
            if self.target.device.is_some() {
                let _ = self.wait(Events::SENT, Some(LINGER));
            }
        }
    }
}
