// SPDX-License-Identifier: MIT
//! The difference between the ports as they are and as they should be: working it out, and making
//! it the registry's own once all that can fail has succeeded.

use std::collections::{BTreeMap, BTreeSet};

use pvio_control::{Changes, Code, Dir, Effect, PortSpec, Refusal, Scope, Tenant};
use tracing::info;

use super::table::{Entry, Key, Waiting};
use super::wanted::{Draft, Origin, Wanted};
use super::{Closing, Registry};
use crate::ports::{Context, Event, Job, Port, Reconfigure, Resource};

/// What happens to one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    /// It stays open.
    Update,
    /// It is closed, and opened as it should be.
    Replace,
    Delete,
}

pub struct Step {
    pub operation: Operation,
    /// The port as it should be, or for a deletion as it was.
    pub wanted: Wanted,
    /// Its description until now, if it has one.
    pub old: Option<PortSpec>,
    /// Its options change, and not only what asked for it or whether it is disabled.
    has_new_options: bool,
    was_open: bool,
    /// Its new `netns=` names the namespace that its interface is already in.
    stays_in_namespace: bool,
    /// Closing it cuts off a program, a guest or an interface.
    pub is_in_use: bool,
    /// It needs nothing that another port still holds, so it can be opened before any is closed.
    pub can_open_first: bool,
    /// What came of that.
    pub opened: Option<Result<Box<dyn Port>, Waiting>>,
    /// What an update must do on the host.
    pub jobs: Vec<Job>,
}

impl Step {
    fn new(operation: Operation, wanted: &Wanted) -> Self {
        Self {
            operation,
            wanted: wanted.clone(),
            old: (operation == Operation::Delete).then(|| wanted.spec.clone()),
            has_new_options: true,
            was_open: false,
            stays_in_namespace: false,
            is_in_use: false,
            can_open_first: false,
            opened: None,
            jobs: Vec::new(),
        }
    }

    pub fn closes(&self) -> bool {
        self.operation != Operation::Update
    }
}

/// The plan in the operator's words.
pub fn summarize(steps: &[Step]) -> Changes {
    let mut changes = Changes::default();
    for step in steps {
        let list = match step.operation {
            Operation::Add => &mut changes.added,
            Operation::Delete => &mut changes.deleted,
            Operation::Replace if step.was_open => &mut changes.replaced,
            _ if step.has_new_options => &mut changes.changed,
            _ => continue,
        };
        list.push(step.wanted.spec.name.clone());
        changes
            .disconnected
            .extend((step.closes() && step.is_in_use).then(|| step.wanted.spec.name.clone()));
    }
    changes
}

/// The jobs that change an open port in place, or `None` if it must be closed for that.
fn jobs_for(
    port: &dyn Port,
    context: Context<'_>,
    (new, stays_in_namespace): (&PortSpec, bool),
    dir: &Dir,
) -> Option<Vec<Job>> {
    let old = context.spec;
    let new = &PortSpec {
        netns: if stays_in_namespace { old } else { new }.netns.clone(),
        ..new.clone()
    };
    if old.kind != new.kind || old.differences(new).any(|option| option.effect == Effect::Reopen) {
        return None;
    }
    // A port that is given to another user must not stay with the last one, in the new one's VLAN.
    let owner = |spec: &PortSpec| spec.owner.and_then(|owner| owner.uid).filter(|&uid| uid != 0);
    if owner(old).is_some() && owner(old) != owner(new) && owner(old) == port.client_user() {
        return None;
    }
    if old == new {
        return Some(Vec::new());
    }
    let mut jobs = match port.reconfigure(context, new) {
        Reconfigure::Reopen => return None,
        Reconfigure::Run(job) => vec![job],
        Reconfigure::Nothing => Vec::new(),
    };
    if let Some(listener) = port.listener().cloned() {
        let (old, new, dir) = (old.clone(), new.clone(), dir.clone());
        jobs.push(Box::new(move || {
            listener.change(&new, &dir)?;
            Ok(Box::new(move || listener.change(&old, &dir)))
        }));
    }
    Some(jobs)
}

impl Registry {
    /// The ports that the switch should have, as things stand.
    pub(super) fn wanted(&self) -> Vec<Wanted> {
        self.table.named().map(|(_, entry)| entry.wanted.clone()).collect()
    }

    /// Whether a direct program has that entry's port, for which no rule could hold.
    fn would_ignore(&self, entry: &Entry, tenant: &Tenant) -> bool {
        let attachment = entry.id().and_then(|id| self.fabric.attachment(id));
        !tenant.is_free() && attachment.is_some_and(|attachment| attachment.is_direct())
    }

    fn plan_change(
        &self,
        entry: &Entry,
        new: &Wanted,
        stays_in_namespace: bool,
        dir: &Dir,
    ) -> Result<Step, Refusal> {
        let (old, name) = (&entry.wanted, new.name());
        if self.would_ignore(entry, &new.spec.tenant) {
            return Err(Code::Denied.because(format!(
                "no rule can hold for the direct program that has port {name}; stop it first"
            )));
        }
        if let Some(option) =
            old.spec.differences(&new.spec).find(|it| it.scope == Scope::SomeKinds)
            && new.is_temporary()
        {
            return Err(Code::Invalid.because(format!(
                "port {name} ends with its program and has no socket, so it takes no {}",
                option.name
            )));
        }
        let port = self.port_of(entry);
        let in_place =
            port.filter(|_| old.is_temporary() == new.is_temporary() && new.conflict.is_none());
        let jobs = in_place.and_then(|(port, context)| {
            jobs_for(port, context, (&new.spec, stays_in_namespace), dir)
        });
        let is_pods = old.spec.is_pods_interface() && new.origin == Origin::Pod;
        if is_pods && new.conflict.is_none() && port.is_some() && jobs.is_none() {
            return Err(Code::Denied.because(format!(
                "that would make the interface of port {name} anew, without its pod's addresses; change the network's configuration, and restart the pod"
            )));
        }
        Ok(Step {
            old: Some(old.spec.clone()),
            // A process ID that is given again is news to a port that waits for one.
            has_new_options: old.spec != new.spec || new.may_use_pid && port.is_none(),
            was_open: port.is_some(),
            stays_in_namespace,
            is_in_use: port.is_some_and(|(port, context)| port.is_in_use(context)),
            ..match jobs {
                Some(jobs) => Step { jobs, ..Step::new(Operation::Update, new) },
                None => Step::new(Operation::Replace, new),
            }
        })
    }

    /// The steps from `before` to `draft`. Temporary ports that have come or gone since `before` was
    /// taken are left to themselves.
    pub(super) fn plan(
        &self,
        before: &[Wanted],
        draft: &Draft,
        staying: &BTreeSet<String>,
        dir: &Dir,
    ) -> Result<Vec<Step>, Refusal> {
        let resources = |port: &Wanted| (port.kind.resources)(&port.spec, dir);
        let open =
            self.table.named().filter(|(_, it)| it.open.is_some() && !it.wanted.is_temporary());
        let holders: BTreeMap<Resource, &str> = open
            .flat_map(|(_, entry)| {
                resources(&entry.wanted).into_iter().map(|it| (it, entry.name()))
            })
            .collect();
        let before: BTreeMap<_, _> = before.iter().map(|port| (port.name(), port)).collect();
        let mut steps = Vec::new();
        for new in draft.ports.iter().filter(|new| before.get(new.name()) != Some(new)) {
            let mut step = match self.table.by_name(new.name()) {
                Some(entry) => self
                    .plan_change(entry, new, staying.contains(new.name()), dir)
                    .map_err(|it| draft.blame(new.name(), it))?,
                None if new.is_temporary() => continue,
                None => Step::new(Operation::Add, new),
            };
            let held: Vec<_> = resources(new).iter().filter_map(|it| holders.get(it)).collect();
            if !step.closes() && !new.is_temporary() && held.iter().any(|&&name| name != new.name())
            {
                // It gets what another port is giving up, so it has to wait for that.
                (step.operation, step.jobs) = (Operation::Replace, Vec::new());
            }
            step.can_open_first = step.closes() && held.is_empty() && new.conflict.is_none();
            steps.push(step);
        }
        let kept: BTreeSet<_> = draft.ports.iter().map(Wanted::name).collect();
        for (name, old) in before.into_iter().filter(|(name, _)| !kept.contains(name)) {
            let port = self.table.by_name(name).and_then(|entry| self.port_of(entry));
            let is_in_use = port.is_some_and(|(port, context)| port.is_in_use(context));
            steps.push(Step { is_in_use, ..Step::new(Operation::Delete, old) });
        }
        self.check_room(&steps).map(|()| steps)
    }

    /// The draft has counted the named ports, but deleted ones whose programs live on take IDs too.
    fn check_room(&self, steps: &[Step]) -> Result<(), Refusal> {
        let count = |operation| steps.iter().filter(|step| step.operation == operation).count();
        let (added, deleted) = (count(Operation::Add), count(Operation::Delete));
        match added > deleted && self.table.len() + added - deleted > self.fabric.port_limit() {
            true => Err(self.at_port_limit()),
            false => Ok(()),
        }
    }

    /// Closes the port that is in a step's way, if it is open.
    pub(super) fn close_for(&mut self, step: &Step, dir: &Dir) -> Option<Closing> {
        let key = self.table.find(step.wanted.name()).ok()?;
        let (entry, new) = (self.table.get(key)?, &step.wanted.spec);
        let (port, context) = self.port_of(entry)?;
        // A client may have come since the plan was made, for which the port cannot change in place.
        let must_close = step.closes()
            || self.would_ignore(entry, &new.tenant)
            || jobs_for(port, context, (new, step.stays_in_namespace), dir).is_none();
        must_close.then(|| self.close(key))
    }

    fn update(&mut self, key: Key, wanted: Wanted) {
        let Some(entry) = self.table.get_mut(key) else { return };
        if entry.wanted.kind != wanted.kind {
            (entry.totals, entry.last_drops) = Default::default();
        }
        entry.monitor.take_if(|_| !wanted.is_temporary());
        let old = std::mem::replace(&mut entry.wanted, wanted);
        let Some(id) = entry.id() else { return };
        // The port is open, so its process ID is used up.
        entry.wanted.may_use_pid = false;
        let (old, new) = (old.spec.tenant, entry.wanted.spec.tenant.clone());
        self.enforce_rules(id);
        if (old.rate, old.bitrate) != (new.rate, new.bitrate) {
            self.fabric.view.reset_rate_limit(id);
        }
        if (Tenant { rate: new.rate, bitrate: new.bitrate, ..old }) != new {
            self.fabric.view.flush_addresses(id);
            self.reserve_addresses(id);
        }
    }

    /// Makes the plan's ports the wanted ones, all at once, so that no port is ever wired by half of
    /// an old list and half of a new one. Ports that are not open are left for `install`.
    pub(super) fn commit(&mut self, steps: &[Step], dir: &Dir) -> Vec<Closing> {
        let closings = steps.iter().filter_map(|step| self.close_for(step, dir)).collect();
        for Step { operation, wanted, .. } in steps {
            let key = self.table.find(wanted.name()).ok();
            let is_open = key.and_then(|key| self.table.get(key)?.id()).is_some();
            match key {
                Some(key)
                    if *operation == Operation::Delete || wanted.is_temporary() && !is_open =>
                {
                    self.remove(key);
                    info!("port {} deleted", wanted.name());
                }
                Some(key) => self.update(key, wanted.clone()),
                None if *operation == Operation::Delete || wanted.is_temporary() => {}
                None => {
                    self.table.insert(None, Entry::new(wanted.clone()));
                    info!("port {} added", wanted.name());
                }
            }
        }
        self.update_all_routes();
        for key in
            steps.iter().flat_map(|step| self.table.find(step.wanted.name())).collect::<Vec<_>>()
        {
            if let Some(id) = self.table.get(key).and_then(Entry::id) {
                self.dispatch(id, Event::Review);
                self.update_link(id);
            }
            self.save(key);
        }
        closings
    }
}
