// SPDX-License-Identifier: MIT
//! The reconciler's thread. It runs requests one after another, and between them tries again to
//! open the ports that wait.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use pvio_control::{Code, Refusal};

use super::Reconciler;
use super::pods::Search;
use super::table::Retry;
use crate::sys::spawn_vital;

/// The most requests that wait for the reconciler.
const QUEUE: usize = 1024;
/// Ports that wait are tried this often. Nothing tells us of a new namespace or directory.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// When interfaces change or a port breaks they are tried at once, but no more often than this.
const RETRY_AT_MOST: Duration = Duration::from_millis(100);
/// How often the files of sockets, the names of namespaces, and pods are looked at.
const REPAIR_EVERY: Duration = Duration::from_secs(5);
/// How long a stop waits for the request that is under way, which a file system may hold up for ever.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

/// Work for the reconciler.
pub type Task = Box<dyn FnOnce(&mut Reconciler) + Send>;

#[derive(Default)]
struct Flags {
    host_has_changed: AtomicBool,
    is_stopping: AtomicBool,
}

pub struct ReconcilerThread {
    /// `None` only wakes the thread.
    tasks: SyncSender<Option<Task>>,
    flags: Arc<Flags>,
    /// Closes when the thread has ended.
    ended: Receiver<()>,
}

fn run(mut reconciler: Reconciler, tasks: &Receiver<Option<Task>>, flags: &Flags) {
    let (mut last_try, mut last_regular_try, mut last_repair) =
        (Instant::now(), Instant::now(), Instant::now());
    // A plugin that found no control socket may have deleted a pod since the start looked.
    reconciler.remove_dead_pods(Search::All);
    loop {
        // A switch with no port that waits wakes only for repairs.
        let regular =
            reconciler.registry.lock().has_closed_ports().then(|| last_regular_try + RETRY_EVERY);
        let prompted = flags.host_has_changed.load(SeqCst).then(|| last_try + RETRY_AT_MOST);
        let repair = last_repair + REPAIR_EVERY;
        let due = [regular, prompted].into_iter().flatten().fold(repair, Instant::min);
        let task = tasks.recv_timeout(due.saturating_duration_since(Instant::now()));
        if flags.is_stopping.load(SeqCst) || matches!(task, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        task.into_iter().flatten().for_each(|task| task(&mut reconciler));
        let now = Instant::now();
        if now >= repair {
            reconciler.remove_dead_pods(Search::Next);
            reconciler.repair_sockets();
            reconciler.follow_namespaces();
            last_repair = Instant::now();
        }
        if now >= due {
            let is_regular = regular.is_some_and(|at| now >= at);
            flags.host_has_changed.store(false, SeqCst);
            reconciler.finish_closing(Vec::new());
            reconciler.remove_dead_pods(Search::Closed);
            reconciler
                .open_waiting(false, |_, waiting| is_regular || waiting.retry != Retry::Regularly);
            last_try = Instant::now();
            last_regular_try = if is_regular { last_try } else { last_regular_try };
        }
    }
}

impl ReconcilerThread {
    pub fn start(reconciler: Reconciler) -> io::Result<Self> {
        let ((tasks, queue), (alive, ended)) = (sync_channel(QUEUE), sync_channel(0));
        let flags = Arc::new(Flags::default());
        let its_flags = flags.clone();
        spawn_vital("pvio-reconciler", move || {
            run(reconciler, &queue, &its_flags);
            drop(alive);
        })?;
        Ok(Self { tasks, flags, ended })
    }

    /// Queues a task, and does not wait for it.
    pub fn submit(&self, task: Task) -> Result<(), Refusal> {
        self.tasks.try_send(Some(task)).map_err(|_| {
            Code::Limit
                .because(format!("{QUEUE} changes are waiting, which is the limit; try again"))
        })
    }

    /// Has it try the waiting ports soon.
    pub fn notify_host_change(&self) {
        if !self.flags.host_has_changed.swap(true, SeqCst) {
            let _ = self.tasks.try_send(None);
        }
    }

    /// Lets it finish the task that it has begun, for a limited time, and drops the others.
    pub fn stop(self) {
        self.flags.is_stopping.store(true, SeqCst);
        drop(self.tasks);
        let _ = self.ended.recv_timeout(STOP_PATIENCE);
    }
}
