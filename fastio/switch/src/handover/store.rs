// SPDX-License-Identifier: MIT
//! What the keeper should hold, and the thread that makes it so. That thread does all the waiting
//! for the keeper, and replaces one that dies or stops answering.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::{Condvar, Mutex};
use pvio_control::Dir;
use tracing::{info, warn};

use super::{Connection, Item, SWITCH_KEY};
use crate::sys::poller::Bell;
use crate::sys::spawn_vital;

/// An idle keeper is asked this often whether it still answers.
const PING_EVERY_MS: u16 = 3000;
/// While no keeper can be started, it is tried this often.
const RETRY_EVERY_MS: u16 = 1000;

/// How the keeper stands, for the status.
#[derive(Clone, Default)]
pub struct Health {
    pub pid: Option<u32>,
    pub times_lost: u64,
    /// Why there is no keeper, although there should be one.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// The keeper goes on holding the ports, for the next daemon.
    Leave,
    Stop,
}

#[derive(Default)]
struct State {
    items: BTreeMap<u32, Arc<Item>>,
    /// The keys for which the keeper may hold something else.
    changed: BTreeSet<u32>,
    /// How many changes there have been, and how many of them the thread has dealt with.
    made: u64,
    done: u64,
    /// There will be no keeper, so nothing is recorded.
    is_off: bool,
    ending: Option<Ending>,
    health: Health,
}

struct Shared {
    state: Mutex<State>,
    progress: Condvar,
    /// Wakes the thread.
    work: Bell,
}

/// A handle on what the keeper should hold. Only `flush` and the two ways of ending wait.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    thread: Arc<Mutex<Option<JoinHandle<()>>>>,
}

impl Store {
    /// `held` are the keys that an earlier daemon's keeper has. It forgets those that are not set
    /// before [`Store::start`].
    pub fn new(held: impl IntoIterator<Item = u32>) -> nix::Result<Self> {
        let state = Mutex::new(State { changed: held.into_iter().collect(), ..State::default() });
        let shared = Arc::new(Shared { state, progress: Condvar::new(), work: Bell::new()? });
        Ok(Self { shared, thread: Arc::default() })
    }

    /// Starts passing changes to `keeper`, or to a new one unless `keep` is zero. `on_progress` is
    /// rung whenever [`Store::is_done`] may have become true.
    pub fn start(
        &self,
        keeper: Option<Connection>,
        (dir, keep): (Dir, Duration),
        on_progress: Bell,
    ) -> io::Result<()> {
        if keeper.is_none() && keep.is_zero() {
            self.stop();
            return Ok(());
        }
        self.shared.state.lock().made += 1;
        let worker = Worker {
            shared: self.shared.clone(),
            keeper,
            keeps_old: false,
            dir,
            keep,
            on_progress,
        };
        *self.thread.lock() = Some(spawn_vital("pvio-handover", || worker.run())?);
        Ok(())
    }

    /// Has the keeper hold that item under that key, or with `None` nothing. Returns a ticket for
    /// [`Store::is_done`].
    pub fn set(&self, key: u32, item: Option<Item>) -> u64 {
        let mut state = self.shared.state.lock();
        if !state.is_off {
            match item {
                Some(item) => state.items.insert(key, Arc::new(item)),
                None => state.items.remove(&key),
            };
            state.changed.insert(key);
            state.made += 1;
            self.shared.work.ring();
        }
        state.made
    }

    /// Whether the keeper has that change, or there is no keeper to wait for.
    pub fn is_done(&self, ticket: u64) -> bool {
        let state = self.shared.state.lock();
        state.done >= ticket || state.is_off
    }

    /// Waits until all changes so far are done. No copy is then left of the descriptors that they
    /// took away, in the keeper or here.
    pub fn flush(&self) {
        let mut state = self.shared.state.lock();
        let ticket = state.made;
        self.shared.progress.wait_while(&mut state, |it| it.done < ticket && !it.is_off);
    }

    pub fn health(&self) -> Health {
        self.shared.state.lock().health.clone()
    }

    /// Returns whether a keeper is left holding the items.
    fn end(&self, ending: Ending) -> bool {
        self.shared.state.lock().ending = Some(ending);
        self.shared.work.ring();
        self.thread.lock().take().map(JoinHandle::join);
        let last = std::mem::replace(
            &mut *self.shared.state.lock(),
            State { is_off: true, ..State::default() },
        );
        self.shared.progress.notify_all();
        last.health.pid.is_some()
    }

    /// Passes on the last changes and disconnects. Returns false if there is no keeper to hold them.
    pub fn leave(&self) -> bool {
        self.end(Ending::Leave)
    }

    /// Ends the keeper, and returns once it has let go of everything.
    pub fn stop(&self) {
        self.end(Ending::Stop);
    }
}

struct Worker {
    shared: Arc<Shared>,
    keeper: Option<Connection>,
    /// The keeper answers and should be replaced, but no other could be started.
    keeps_old: bool,
    dir: Dir,
    keep: Duration,
    on_progress: Bell,
}

/// The daemon may be killed between any two items, and the keeper's must make sense even then.
/// So ports that have gone or closed come before those that may have their IDs and names. The
/// switch's state comes last, because it vouches for the layout of all the ports'.
fn send(keeper: &mut Connection, mut batch: Vec<(u32, Option<Arc<Item>>)>) -> io::Result<()> {
    batch.sort_by_key(|(key, item)| {
        (item.as_ref().map(|it| !it.descriptors.is_empty()), *key == SWITCH_KEY)
    });
    batch.into_iter().try_for_each(|(key, item)| keeper.set(key, item.as_deref()))
}

impl Worker {
    fn send_changes(&self, keeper: &mut Connection) -> io::Result<()> {
        let mut state = self.shared.state.lock();
        let changed = std::mem::take(&mut state.changed);
        let batch = changed.into_iter().map(|key| (key, state.items.get(&key).cloned())).collect();
        drop(state);
        send(keeper, batch)
    }

    /// The new keeper gets everything before it takes the old one's socket, so that a daemon which
    /// is killed meanwhile leaves one keeper with all the ports.
    fn start_keeper(&self, offered: Option<Connection>) -> io::Result<Connection> {
        let own = self.dir.keeper().with_extension("new");
        let (mut keeper, draft) = match offered {
            Some(keeper) => (keeper, self.dir.offered_keeper()),
            None => (Connection::spawn(&own, self.keep)?, own),
        };
        let state = self.shared.state.lock();
        let all = state.items.iter().map(|(&key, item)| (key, Some(item.clone()))).collect();
        drop(state);
        match send(&mut keeper, all).and_then(|()| std::fs::rename(&draft, self.dir.keeper())) {
            Ok(()) => Ok(keeper),
            Err(error) => {
                keeper.end(false);
                let _ = std::fs::remove_file(draft);
                Err(error)
            }
        }
    }

    /// A keeper that somebody else has started is preferred, since it may outlive our container.
    fn offered_keeper(&self) -> Option<Connection> {
        Connection::to(&self.dir.offered_keeper(), self.keep).ok().filter(Connection::is_current)
    }

    /// Brings the keeper up to date, or a new one if that fails. `ping` asks even an idle keeper.
    fn update(&mut self, ping: bool) {
        let mut old = self.keeper.take();
        let may_start = !self.keep.is_zero();
        let sent = old.as_mut().map(|keeper| {
            let pinged = if ping && may_start { keeper.greet(self.keep) } else { Ok(()) };
            pinged.and_then(|()| self.send_changes(keeper))
        });
        let answers = matches!(sent, Some(Ok(())));
        // The next daemon could not find a keeper whose socket has been deleted.
        let is_fit =
            |keeper: &Connection| keeper.is_current() && (!ping || self.dir.keeper().exists());
        let offered = (may_start && (ping || !answers)).then(|| self.offered_keeper()).flatten();
        let is_good = old.as_ref().is_some_and(is_fit) || self.keeps_old || !may_start;
        if answers && is_good && offered.is_none() {
            self.keeper = old;
            return;
        }
        if let Some(Err(error)) = sent {
            warn!("the keeper is lost ({error}); starting another");
            let health = &mut self.shared.state.lock().health;
            (health.pid, health.times_lost) = (None, health.times_lost + 1);
        }
        let started = may_start.then(|| self.start_keeper(offered));
        if answers && matches!(started, Some(Err(_))) {
            // A keeper that works is better than none.
            (self.keeper, self.keeps_old) = (old, true);
            return;
        }
        old.into_iter().for_each(|keeper| keeper.end(answers));
        let error = started.as_ref().and_then(|it| Some(it.as_ref().err()?.to_string()));
        self.keeper = started.and_then(Result::ok);
        let before = std::mem::replace(&mut self.shared.state.lock().health.error, error.clone());
        match (before, error) {
            (None, Some(error)) => {
                warn!("no keeper, so the ports would not outlive a crash: {error}")
            }
            (Some(_), None) => info!("there is a keeper again"),
            _ => {}
        }
    }

    /// Returns whether it woke for anything but new work.
    fn wait(&self) -> bool {
        let fds = [Some(self.shared.work.0.as_fd()), self.keeper.as_ref().map(AsFd::as_fd)];
        let mut fds: Vec<_> =
            fds.into_iter().flatten().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = poll(&mut fds, if self.keeper.is_some() { PING_EVERY_MS } else { RETRY_EVERY_MS });
        self.shared.work.silence();
        fds[0].any() != Some(true)
    }

    fn run(mut self) {
        let mut tried = None::<Instant>;
        let mut is_due = false;
        loop {
            let (ticket, ending) = {
                let state = self.shared.state.lock();
                (state.made, state.ending)
            };
            if ending == Some(Ending::Stop) {
                self.keeper.take().into_iter().for_each(|keeper| keeper.end(true));
                let _ = std::fs::remove_file(self.dir.keeper());
                return;
            }
            let pause = Duration::from_millis(RETRY_EVERY_MS.into());
            let may_try = ending.is_some() || tried.is_none_or(|at| at.elapsed() >= pause);
            if self.keeper.is_some() || may_try {
                self.update(is_due || ending.is_some());
                tried = Some(Instant::now());
            }
            let mut state = self.shared.state.lock();
            (state.done, state.health.pid) = (ticket, self.keeper.as_ref().map(|it| it.pid));
            if self.keeper.is_none() {
                state.changed.clear();
            }
            drop(state);
            self.shared.progress.notify_all();
            self.on_progress.ring();
            if ending.is_some() {
                return;
            }
            is_due = self.wait();
        }
    }
}
