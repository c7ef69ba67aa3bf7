// SPDX-License-Identifier: MIT
//! An open port: its rings, its syncs, and finding the switch again when it has gone.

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
/// Syncs between looks at the clock.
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
    slab: Slab,
    taken_epoch: u32,
    /// What the slab said when we let go of it. In a guest it says nothing after that.
    deleted: bool,
    /// Kept mapped, so that a C program's pointer from before a reset does not fault.
    previous: Option<Slab>,
    about: Attached,
    target: Target,
    patience: Duration,
    syncs: u32,
    checked: Instant,
    lost: Instant,
}

/// For a slab that has just been handed over.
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
        let (attachment, about, slab) = Attachment::new(&target)?;
        let (tx, rx) = take_rings(&slab, about.mode)?;
        let waiter = Waiter::new()?;
        waiter.watch(attachment.bell(), attachment.connection())?;
        let (attachment, now) = (Some(attachment), Instant::now());
        Ok(Self {
            tx,
            rx,
            attachment,
            waiter,
            taken_epoch: slab.header().epoch.load(Relaxed),
            slab,
            deleted: false,
            previous: None,
            about,
            target,
            patience,
            syncs: 0,
            checked: now,
            lost: now,
        })
    }

    /// The port's name.
    pub fn name(&self) -> &str {
        &self.about.name
    }

    /// Who runs the body.
    pub fn mode(&self) -> Mode {
        self.about.mode
    }

    /// Why that is not the mode that was asked for.
    pub fn fallback(&self) -> Option<&str> {
        self.about.fallback.as_deref()
    }

    /// Changes whenever the rings start afresh.
    #[inline]
    pub fn epoch(&self) -> u32 {
        self.slab.header().epoch.load(Relaxed)
    }

    /// False while the port is wired to a peer whose link is down. No wait ends when it changes.
    pub fn has_carrier(&self) -> bool {
        self.slab.header().no_carrier.load(Relaxed) == 0
    }

    /// False while the library is looking for the switch.
    pub fn is_connected(&self) -> bool {
        self.attachment.is_some()
    }

    /// The ring to the switch.
    #[inline]
    pub fn tx(&mut self) -> &mut TxRing {
        &mut self.tx
    }

    /// The ring from the switch.
    #[inline]
    pub fn rx(&mut self) -> &mut RxRing {
        &mut self.rx
    }

    /// Both rings at once.
    #[inline]
    pub fn rings(&mut self) -> (&mut TxRing, &mut RxRing) {
        (&mut self.tx, &mut self.rx)
    }

    /// Hands over the slots that were pushed, and takes back those that have been sent.
    #[inline]
    pub fn txsync(&mut self) -> Result<(), Error> {
        self.sync_rings(true, false)
    }

    /// Gives back the frames that were released, and takes those that have arrived.
    #[inline]
    pub fn rxsync(&mut self) -> Result<(), Error> {
        self.sync_rings(false, true)
    }

    /// Both syncs, for less than the cost of the two.
    #[inline]
    pub fn sync(&mut self) -> Result<(), Error> {
        self.sync_rings(true, true)
    }

    /// Sends a copy of one finished frame. It does not wait: a full ring is an error.
    pub fn send(&mut self, frame: &[u8]) -> Result<(), Error> {
        self.send_like(frame, Slot::default())
    }

    /// As [`send`](Self::send), with the flags and offload fields of `like`. To forward a frame,
    /// pass the slot that it came in.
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

    /// The next frame, if there is one. It does not wait. On a port that was opened with offloads,
    /// its slot says what is unfinished in it.
    pub fn recv(&mut self) -> Result<Option<Frame<'_>>, Error> {
        if self.rx.space() == 0 {
            self.rxsync()?;
        }
        Ok(self.rx.pop())
    }

    #[inline(always)]
    fn sync_rings(&mut self, tx: bool, rx: bool) -> Result<(), Error> {
        if self.waiter.armed {
            self.wake_up(Some(Duration::ZERO));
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
            SLAB_ATTACHED if self.epoch() != self.taken_epoch => SLAB_STALE,
            state => state,
        }
    }

    /// Closing the connection tells the daemon that we have left the body for good.
    pub(crate) fn disconnect(&mut self) {
        if let Some(attachment) = self.attachment.take() {
            self.deleted = self.state() == SLAB_DELETED;
            self.waiter.unwatch(attachment.bell(), attachment.connection());
            self.lost = Instant::now();
        }
    }

    #[cold]
    fn check_connection(&mut self) -> Result<(), Error> {
        let due = self.checked.elapsed() >= CHECK_EVERY / 2;
        if due {
            self.checked = Instant::now();
        }
        if self.state() != SLAB_ATTACHED
            || (due && self.attachment.as_ref().is_some_and(Attachment::is_cut_off))
        {
            self.disconnect();
        }
        if self.deleted {
            Err(Error::Deleted(self.about.name.clone()))
        } else if self.is_connected()
            || (due && self.reconnect().is_ok())
            || self.lost.elapsed() < self.patience
        {
            Ok(())
        } else {
            Err(Error::Disconnected(self.about.name.clone()))
        }
    }

    fn reconnect(&mut self) -> Result<(), Error> {
        let (attachment, about, slab) = Attachment::new(&self.target)?;
        let rings = take_rings(&slab, about.mode)?;
        self.waiter.watch(attachment.bell(), attachment.connection())?;
        (self.tx, self.rx) = rings;
        self.previous = Some(std::mem::replace(&mut self.slab, slab));
        self.taken_epoch = self.epoch();
        self.attachment = Some(attachment);
        self.about = about;
        Ok(())
    }
}

impl Drop for Port {
    /// The switch still sends what was pushed.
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
