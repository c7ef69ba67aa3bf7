// SPDX-License-Identifier: MIT
//! The one step that makes the actual ports agree with the wanted ones. A start, a reload and each
//! request edit the list of wanted ports, and then run it:
//!
//! 1. Check the list, and plan the difference.
//! 2. Prepare: open the new ports, change the others in place, and save the list. If any of that is
//!    refused, it is all undone, and no port has been closed.
//! 3. Close the ports that go, and commit the list.
//! 4. Open whatever is still not open. This part runs again whenever the host may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use pvio_control::{Changes, Code, Refusal};
use tracing::{info, warn};

use super::added::AddedFile;
use super::plan::{Operation, Step, summarize};
use super::table::{Entry, Key, Retry, Waiting};
use super::wanted::{Draft, Wanted};
use super::{Closing, Registry, SharedRegistry, pods};
use crate::config::Config;
use crate::handover::Store;
use crate::ports::{Action, Event, OpenError, Opening, Placement, PlacementCheck, Port, Undo};

impl Registry {
    /// An open port's name, and what finds its placement under that description.
    fn check_placement(&self, entry: &Entry, wanted: &Wanted) -> Option<(String, PlacementCheck)> {
        let (port, context) = self.port_of(entry)?;
        port.check_placement(context, &wanted.spec).map(|check| (entry.name().to_owned(), check))
    }
}

/// Runs the checks, which may wait. Returns the names of the ports that have that placement.
fn with_placement(checks: Vec<(String, PlacementCheck)>, placement: Placement) -> BTreeSet<String> {
    checks.into_iter().filter_map(|(name, check)| (check() == placement).then_some(name)).collect()
}

/// Why the list has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Occasion {
    /// Nobody may be there to read a refusal, so only a port that can never work is refused.
    Start,
    Request,
    /// A request that only asks what would happen.
    DryRun,
}

pub struct Reconciler {
    pub(super) registry: SharedRegistry,
    pub(super) config: Config,
    store: Store,
    pub(super) added: AddedFile,
    /// During the start: the ports that are in use and cannot be changed as it asks, with the reasons.
    pub(super) held_back: BTreeMap<String, String>,
    /// Where the regular search for dead pods has got to.
    pub(super) last_pod_seen: Key,
}

impl From<OpenError> for Waiting {
    fn from(error: OpenError) -> Self {
        let is_missing = matches!(error, OpenError::Missing(_));
        let retry = if is_missing { Retry::AtLinkEvents } else { Retry::Regularly };
        Self { why: error.refusal().message, retry }
    }
}

fn undo_all(jobs: Vec<Undo>) {
    for error in jobs.into_iter().rev().filter_map(|undo| undo().err()) {
        warn!("a change cannot be taken back: {}", error.refusal());
    }
}

impl Reconciler {
    pub fn new(registry: SharedRegistry, config: Config) -> Result<Self> {
        let (store, added) = (registry.lock().store.clone(), AddedFile::open(&config)?);
        Ok(Self { registry, config, store, added, held_back: BTreeMap::new(), last_pod_seen: 0 })
    }

    fn open(&self, wanted: &Wanted, may_wait: bool) -> Result<Box<dyn Port>, OpenError> {
        let Wanted { ref spec, may_use_pid, .. } = *wanted;
        let (dir, kept) = (&self.config.dir, Default::default());
        pods::prepare(wanted, dir)?;
        let leaders = self.registry.lock().fabric.leader_count();
        (wanted.kind.open)(Opening {
            spec,
            dir,
            is_temporary: false,
            may_wait,
            may_use_pid,
            leaders,
            kept,
        })
    }

    /// Decides what an error means for the whole change. `Ok` lets the step go on without its port.
    fn judge(
        &mut self,
        step: &Step,
        error: &OpenError,
        draft: &Draft,
        occasion: Occasion,
    ) -> Result<(), Refusal> {
        let (name, is_update) = (step.wanted.name(), step.operation == Operation::Update);
        let is_refused = match (error, occasion) {
            _ if !draft.is_given(name) && !is_update => false,
            (OpenError::Impossible(_), _) => true,
            // A typing mistake must not cut off a port that works.
            (_, Occasion::Start) if step.is_in_use => {
                self.held_back.insert(name.to_owned(), error.clone().refusal().message);
                false
            }
            (_, Occasion::Start) => false,
            (OpenError::Busy(_), _) => true,
            (OpenError::Missing(_), _) => step.is_in_use || is_update,
        };
        if is_refused { Err(draft.blame(name, error.clone().refusal())) } else { Ok(()) }
    }

    /// Each job that succeeds leaves in `undo` what takes it back.
    fn prepare(
        &mut self,
        steps: &mut [Step],
        draft: &Draft,
        occasion: Occasion,
        undo: &mut Vec<Undo>,
    ) -> Result<(), Refusal> {
        let held_back_before = self.held_back.len();
        for step in steps.iter_mut().filter(|step| step.can_open_first) {
            let opened = self.open(&step.wanted, true);
            step.wanted.may_use_pid = false;
            opened
                .as_ref()
                .err()
                .map(|error| self.judge(step, error, draft, occasion))
                .transpose()?;
            step.opened = Some(opened.map_err(Waiting::from));
        }
        for step in &mut *steps {
            for job in std::mem::take(&mut step.jobs) {
                match job() {
                    Ok(undo_job) => undo.push(undo_job),
                    Err(error) => {
                        self.judge(step, &error, draft, occasion)?;
                        step.operation = Operation::Replace;
                    }
                }
            }
        }
        if self.held_back.len() > held_back_before {
            // The start sees this, and tries again with those ports as they are.
            return Err(Code::Failed.because("some ports cannot be changed"));
        }
        // A start has its pods from those files, and must not bring back one that has just been removed.
        for step in steps.iter().filter(|_| occasion != Occasion::Start) {
            undo.extend(pods::save(step, &self.config.dir)?);
        }
        match self.added.save(&draft.ports) {
            Err(refusal) if occasion == Occasion::Start => warn!("{refusal}"),
            saved => saved?,
        }
        Ok(())
    }

    /// Finishes closing those ports, and those that have broken, once the keeper has let go of them.
    pub(super) fn finish_closing(&self, mut closings: Vec<Closing>) {
        closings.append(&mut self.registry.lock().broken);
        if !closings.is_empty() {
            self.store.flush();
            Closing::finish_all(closings);
        }
    }

    fn settle(&self, key: Key, opened: Result<Box<dyn Port>, Waiting>) {
        let mut registry = self.registry.lock();
        match opened {
            Ok(port) => registry.install(key, port),
            Err(waiting) => registry.set_waiting(key, waiting),
        }
        if let Some(entry) = registry.table.get_mut(key).filter(|entry| entry.open.is_some())
            && std::mem::take(&mut entry.waiting) != Waiting::default()
        {
            info!("port {} is open again", entry.name());
        }
    }

    /// Tries to open the ports that are not open, if `is_due` says so of why they wait.
    pub(super) fn open_waiting(&self, may_wait: bool, is_due: impl Fn(&Wanted, &Waiting) -> bool) {
        let registry = self.registry.lock();
        let closed = registry
            .table
            .named()
            .filter(|(_, it)| it.open.is_none() && it.wanted.conflict.is_none());
        let due = closed.filter(|(_, entry)| is_due(&entry.wanted, &entry.waiting));
        let due: Vec<_> =
            due.map(|(key, entry)| (key, entry.wanted.clone(), entry.waiting.retry)).collect();
        drop(registry);
        for (key, wanted, retry) in &due {
            let may_wait = may_wait || *retry == Retry::AtOnce;
            if let Some(entry) = self.registry.lock().table.get_mut(*key) {
                entry.wanted.may_use_pid = false;
            }
            self.settle(*key, self.open(wanted, may_wait).map_err(Waiting::from));
        }
        if !due.is_empty() {
            self.wake_control_thread();
        }
    }

    /// New ports have timers and carriers, which that thread does not know of yet.
    fn wake_control_thread(&self) {
        let mut registry = self.registry.lock();
        registry.update_carriers();
        registry.fabric.inbox.bell.ring();
    }

    /// Opens again the ports whose namespace's name has passed to another namespace. The old one
    /// lasts for as long as any process is in it, so the kernel tells us nothing.
    pub(super) fn follow_namespaces(&self) {
        let registry = self.registry.lock();
        let checks =
            registry.table.named().filter_map(|(_, it)| registry.check_placement(it, &it.wanted));
        let checks = checks.collect();
        drop(registry);
        for name in with_placement(checks, Placement::LeftBehind) {
            let mut registry = self.registry.lock();
            let id = registry.table.by_name(&name).and_then(|entry| entry.id());
            let why = "its namespace has been deleted and made again";
            id.inspect(|&id| registry.act(id, Action::Reopen(why.to_owned())));
        }
        self.finish_closing(Vec::new());
    }

    /// Makes sockets again whose files have been deleted.
    pub(super) fn repair_sockets(&self) {
        let registry = self.registry.lock();
        let listeners = registry.table.named().filter_map(|(_, entry)| {
            let open = entry.open.as_ref()?;
            Some((open.id, entry.name().to_owned(), Arc::clone(open.port.listener()?)))
        });
        let listeners: Vec<_> = listeners.collect();
        drop(registry);
        for (id, name, listener) in listeners.into_iter().filter(|(.., listener)| listener.repair())
        {
            warn!(
                "port {name}: {}",
                listener.problem().as_deref().unwrap_or("its socket had gone, and is made again")
            );
            let mut registry = self.registry.lock();
            registry.dispatch(id, Event::Review);
            registry.act(id, Action::Save);
        }
    }

    fn commit(&self, mut steps: Vec<Step>) {
        let dir = &self.config.dir;
        // One at a time, so that the control thread goes on serving the other ports meanwhile.
        let mut closings: Vec<_> =
            steps.iter().filter_map(|step| self.registry.lock().close_for(step, dir)).collect();
        closings.append(&mut self.registry.lock().commit(&steps, dir));
        // The keeper must never hold two ports with one ID, so it learns first which IDs are free.
        self.store.flush();
        let mut later = Vec::new();
        for step in steps.iter_mut().filter(|step| step.operation != Operation::Delete) {
            let key = self.registry.lock().table.find(step.wanted.name());
            match key.ok().zip(step.opened.take()) {
                Some((key, opened)) => self.settle(key, opened),
                None => later.push(step.wanted.spec.name.clone()),
            }
        }
        self.finish_closing(closings);
        self.remove_pod_sockets(steps.iter().filter_map(|step| step.old.as_ref()));
        later.sort();
        self.open_waiting(true, |wanted, _| later.binary_search(&wanted.spec.name).is_ok());
        self.finish_closing(Vec::new());
        self.wake_control_thread();
        self.store.flush();
    }

    /// Edits the list of wanted ports and makes the ports agree with it. If it is refused, nothing
    /// has changed.
    pub(super) fn apply(
        &mut self,
        occasion: Occasion,
        edit: impl FnOnce(&mut Draft) -> Result<(), Refusal>,
    ) -> Result<Changes, Refusal> {
        self.finish_closing(Vec::new());
        let before = self.registry.lock().wanted();
        let mut draft = Draft::new(before.clone());
        edit(&mut draft)?;
        draft.check(&self.config)?;
        let is_news = |new: &&Wanted| {
            draft.is_given(new.name()) && (new.may_use_pid || !new.spec.names_a_process())
        };
        let registry = self.registry.lock();
        let checks = draft.ports.iter().filter(is_news).filter_map(|wanted| {
            registry.check_placement(registry.table.by_name(wanted.name())?, wanted)
        });
        let checks = checks.collect();
        drop(registry);
        let staying = with_placement(checks, Placement::AlreadyThere);
        let mut steps = self.registry.lock().plan(&before, &draft, &staying, &self.config.dir)?;
        if occasion == Occasion::DryRun {
            return Ok(summarize(&steps));
        }
        let mut undo = Vec::new();
        if let Err(refusal) = self.prepare(&mut steps, &draft, occasion, &mut undo) {
            undo_all(undo);
            let mut registry = self.registry.lock();
            for id in steps
                .iter()
                .filter_map(|it| registry.table.by_name(it.wanted.name())?.id())
                .collect::<Vec<_>>()
            {
                registry.dispatch(id, Event::Review);
                registry.act(id, Action::Save);
            }
            drop(registry);
            let opened = steps.iter_mut().filter_map(|step| step.opened.take()?.ok());
            Closing::finish_all(opened.map(Closing::of).collect());
            self.remove_pod_sockets(steps.iter().map(|step| &step.wanted.spec));
            return Err(refusal);
        }
        // Each holds its port's interface open.
        drop(undo);
        let changes = summarize(&steps);
        self.commit(steps);
        Ok(changes)
    }
}
