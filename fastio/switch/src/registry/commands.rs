// SPDX-License-Identifier: MIT
//! What an operator can ask of the reconciler. Each command edits the list of wanted ports, runs the
//! reconciler's one step, and reports.

use std::collections::BTreeMap;

use pvio_control::{Changes, Code, PortNote, PortSpec, PortStatus, Refusal};
use tracing::{info, warn};

use super::pods::{self, Search};
use super::reconciler::{Occasion, Reconciler};
use super::table::Waiting;
use super::wanted::Wanted;
use crate::config::{Config, ConfiguredPort, Reading};

impl Reconciler {
    /// Adds what the operator must still know or do, for the ports that `is_meant` picks.
    fn with_notes(&self, changes: Changes, is_meant: impl Fn(&str) -> bool) -> Changes {
        let registry = self.registry.lock();
        let [waiting, unfinished] = [registry.waiting_notes(), registry.unfinished_notes()]
            .map(|notes| notes.into_iter().filter(|note| is_meant(&note.port)).collect());
        Changes { waiting, unfinished, ..changes }
    }

    fn log_what_is_amiss(&self) {
        let registry = self.registry.lock();
        registry.log_ports_outside_vlans();
        registry.unfinished_notes().iter().for_each(|it| warn!("port {}: {}", it.port, it.note));
        let conflicts = registry
            .table
            .named()
            .flat_map(|(_, it)| Some((it.name(), it.wanted.conflict.as_ref()?)));
        conflicts.for_each(|(name, why)| warn!("port {name} stays saved, but is down: {why}"));
    }

    /// Leaves the ports that are held back as they are, as a refused reload would, and says so.
    fn hold_back(&self, ports: &mut [ConfiguredPort]) {
        let mut registry = self.registry.lock();
        for ConfiguredPort { spec, .. } in ports {
            let entry =
                registry.table.find(&spec.name).ok().and_then(|key| registry.table.get_mut(key));
            if let Some((why, entry)) = self.held_back.get(&spec.name).zip(entry) {
                let note = format!(
                    "it keeps its old options until a reload succeeds, because the new ones are refused: {why}"
                );
                warn!("port {}: {note}", spec.name);
                (*spec, entry.held_back) = (entry.wanted.spec.clone(), Some(note));
            }
        }
    }

    /// Makes the ports of the configuration and the saved ones, beside those that were taken over.
    pub fn start(&mut self) -> Result<(), Refusal> {
        let (mut config, mut saved) = (self.config.clone(), self.added.contents.clone());
        let is_held = |name: &str| self.registry.lock().table.by_name(name).is_some();
        saved.ports.extend(pods::restore(&config, is_held));
        loop {
            let held_back_before = self.held_back.len();
            let applied = self.apply(Occasion::Start, |draft| {
                draft.configure(&config.ports, config.has_all_file_ports)?;
                draft.restore(&saved.ports, &saved.down)
            });
            if self.held_back.len() == held_back_before {
                break applied.map(drop)?;
            }
            self.hold_back(&mut config.ports);
        }
        self.remove_dead_pods(Search::All);
        self.open_waiting(false, |_, waiting| *waiting == Waiting::default());
        if config.reader.is_some() && !config.has_all_file_ports {
            warn!(
                "the configuration file is empty, so no port is deleted; version = 1 says \"no ports\""
            );
        }
        self.log_what_is_amiss();
        Ok(())
    }

    fn read_and_apply(&mut self, occasion: Occasion) -> Result<Changes, Refusal> {
        let Some(read) = &self.config.reader else {
            return Err(Code::Invalid.because("this switch has no file; start it with --config"));
        };
        let Reading { ports, changed_settings } =
            read().map_err(|why| Code::Invalid.because(why))?;
        let changes = self.apply(occasion, |draft| {
            draft.configure(&ports, true)?;
            // The command line is as old as the daemon, and so is any process ID on it.
            draft.ports.iter_mut().for_each(|port| port.may_use_pid = false);
            Ok(())
        })?;
        Ok(Changes { need_restart: changed_settings, ..changes })
    }

    /// Says what [`Reconciler::reload`] would do, without asking the host or changing anything.
    pub fn plan_reload(&mut self) -> Result<Changes, Refusal> {
        let changes = self.read_and_apply(Occasion::DryRun)?;
        Ok(Changes { unfinished: self.registry.lock().unfinished_notes(), ..changes })
    }

    pub fn reload(&mut self) -> Result<Changes, Refusal> {
        let changes = self
            .read_and_apply(Occasion::Request)
            .inspect_err(|why| warn!("not reloaded: {why}"))?;
        let mut registry = self.registry.lock();
        for key in registry.table.keys() {
            registry.table.get_mut(key).and_then(|entry| entry.held_back.take());
        }
        drop(registry);
        self.follow_namespaces();
        self.open_waiting(false, |_, _| true);
        self.repair_sockets();
        info!("reloaded: {changes}");
        self.log_what_is_amiss();
        Ok(self.with_notes(changes, |_| true))
    }

    pub(super) fn port_status(&self, name: &str) -> Result<PortStatus, Refusal> {
        Ok(self.registry.lock().port_details(name)?.status)
    }

    /// Refuses a port whose socket could not be named to the program that it is for.
    fn check_usable(config: &Config, wanted: Option<&Wanted>) -> Result<(), Refusal> {
        let instructions =
            |it: &Wanted| (it.kind.instructions)(&it.spec, &it.spec.socket_path(&config.dir));
        wanted.map(instructions).transpose().map(drop).map_err(|why| Code::Invalid.because(why))
    }

    pub fn add(&mut self, spec: PortSpec) -> Result<PortStatus, Refusal> {
        let (config, name) = (self.config.clone(), spec.name.clone());
        config.check_port(&spec)?;
        if spec.pod.is_some() {
            return self.add_pod(spec);
        }
        self.apply(Occasion::Request, |draft| {
            draft.add(spec)?;
            Self::check_usable(&config, draft.ports.last())
        })?;
        self.port_status(&name)
    }

    /// Returns the port's last status.
    pub fn delete(&mut self, name: &str) -> Result<PortStatus, Refusal> {
        let last = self.port_status(name)?;
        self.apply(Occasion::Request, |draft| draft.delete(name)).map(|_| last)
    }

    pub fn set(
        &mut self,
        name: &str,
        options: &BTreeMap<String, String>,
    ) -> Result<Changes, Refusal> {
        let (config, old) = (self.config.clone(), self.registry.lock().port_details(name)?.spec);
        let changes = self.apply(Occasion::Request, |draft| {
            draft.set(name, options)?;
            let moved =
                draft.ports.iter().find(|it| it.name() == old.name && it.spec.path != old.path);
            Self::check_usable(&config, moved)
        })?;
        info!("port {} set: {changes}", old.name);
        let mut changes = self.with_notes(changes, |port| port == old.name);
        let registry = self.registry.lock();
        if let Some(peer) =
            registry.table.peer_of(&old.name).filter(|it| registry.table.by_name(it).is_none())
        {
            changes.waiting.push(PortNote {
                port: old.name,
                note: format!("its peer {peer} does not exist yet"),
            });
        }
        Ok(changes)
    }

    pub fn set_disabled(&mut self, name: &str, is_disabled: bool) -> Result<PortStatus, Refusal> {
        self.apply(Occasion::Request, |draft| draft.set_disabled(name, is_disabled))?;
        let status = self.port_status(name)?;
        info!(
            "port {} is {} by request",
            status.name,
            if is_disabled { "disabled" } else { "enabled" }
        );
        Ok(status)
    }
}
