// SPDX-License-Identifier: MIT
//! Bringing the ports into line with the command line and the file, at the start and on a reload.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use pvio_control::{Code, Kind, Lineup, PortSpec, Refusal, Reloaded};
use pvio_core::PortId;
use tracing::{info, warn};

use crate::leaders::port_limit;
use crate::port::{Origin, Port};
use crate::switch::{Switch, system_refusal};
use crate::{Config, listener};

/// A port that the switch is told to have.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// The port.
    pub spec: PortSpec,
    /// Its file and line, unless it is on the command line.
    pub place: Option<String>,
}

/// What the configuration says now: its ports, and the other settings that have changed.
pub type Reading = Result<(Vec<Wanted>, Vec<String>), String>;

/// Reads the configuration again.
#[derive(Clone)]
pub struct Reader(pub Arc<dyn Fn() -> Reading + Send + Sync>);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reader")
    }
}

impl Wanted {
    fn blame(&self, refusal: Refusal) -> Refusal {
        let Some(place) = &self.place else { return refusal };
        refusal.code.because(format!("{place}: {refusal}"))
    }

    fn origin(&self) -> Origin {
        if self.place.is_some() { Origin::File } else { Origin::CommandLine }
    }
}

pub fn check_kind(spec: &PortSpec, kinds: &[Kind]) -> Result<(), Refusal> {
    if kinds.is_empty() || kinds.contains(&spec.kind) {
        return Ok(());
    }
    Err(Code::Denied.because(format!(
        "this switch may have no {0} ports; add {0} to its kinds, and restart it",
        spec.kind
    )))
}

fn check_beside<'a>(
    mut lineup: Lineup<'a>,
    wanted: &'a [Wanted],
    config: &Config,
) -> Result<(), Refusal> {
    let limit = port_limit(config);
    for (i, port) in wanted.iter().enumerate() {
        let fits = check_kind(&port.spec, &config.kinds).and_then(|()| lineup.add(&port.spec));
        fits.map_err(|refusal| port.blame(refusal))?;
        if i == limit {
            return Err(
                port.blame(Code::Limit.because(format!("this switch has {i} ports at most")))
            );
        }
    }
    Ok(())
}

/// Whether the ports fit together, and fit the other settings.
pub fn check(config: &Config) -> Result<(), Refusal> {
    check_beside(Lineup::default(), &config.ports, config)
}

/// Whether a port can go from one to the other with no break.
fn is_same_port(old: &PortSpec, new: &PortSpec) -> bool {
    PortSpec { peer: new.peer.clone(), tenant: new.tenant.clone(), ..old.clone() } == *new
}

/// How to go back.
enum Undo {
    Delete(PortId),
    Add(Box<PortSpec>, Origin),
}

impl Switch {
    /// Ports from the file go when they have left it. Any others stay.
    fn unwanted(
        &self,
        wanted: &[Wanted],
        has_all_file_ports: bool,
    ) -> Result<Vec<PortId>, Refusal> {
        let names: BTreeSet<_> = wanted.iter().map(|it| it.spec.name.as_str()).collect();
        let (mut lineup, mut unwanted) = (Lineup::default(), Vec::new());
        for (id, port) in self.named().filter(|it| !names.contains(it.1.name())) {
            match port.record.origin {
                Origin::File if has_all_file_ports => unwanted.push(id),
                _ => lineup.add(&port.record.spec)?,
            }
        }
        check_beside(lineup, wanted, &self.config).map(|()| unwanted)
    }

    /// A trial beside the real one, before a port is taken down for it.
    fn check_socket(&self, spec: &PortSpec) -> Result<(), Refusal> {
        if matches!(spec.kind, Kind::App | Kind::Vm | Kind::VhostUser) && spec.listen != Some(false)
        {
            let path = self.socket_path(spec).with_file_name(".pvio-trial");
            let (owner, mode) = (spec.owner.unwrap_or_default(), spec.mode.unwrap_or_default());
            listener::create(&path, owner, mode)?.1.remove();
        }
        Ok(())
    }

    /// The ports that must go before that one can be made.
    fn in_the_way(&self, spec: &PortSpec, unwanted: &[PortId]) -> Vec<PortId> {
        let path = self.socket_path(spec);
        let clashes = |id: &PortId| {
            self.ports.get(id).is_some_and(|old| {
                old.record.socket.as_ref().is_some_and(|file| file.path == path)
                    || (old.kind(), spec.kind) == (Kind::Nic, Kind::Nic)
            })
        };
        unwanted.iter().copied().filter(clashes).chain(self.find(&spec.name)).collect()
    }

    /// What can fail. The steps that would lose something come last, and TAP interfaces last of
    /// all, so that a mistake elsewhere stops it first.
    fn make_ports(
        &mut self,
        wanted: &[Wanted],
        unwanted: &mut Vec<PortId>,
        (done, undo): (&mut Reloaded, &mut Vec<Undo>),
    ) -> Result<(), Refusal> {
        let mut steps = Vec::new();
        for port @ Wanted { spec, .. } in wanted {
            self.wind_clock(&spec.tenant).map_err(system_refusal)?;
            let old = self.find(&spec.name).ok().map(|id| &self.ports[&id]);
            let blame = |refusal| port.blame(refusal);
            old.iter().try_for_each(|it| it.check_can_be_held(&spec.tenant)).map_err(blame)?;
            if old.is_none_or(|it| it.record.is_temporary() || !is_same_port(&it.record.spec, spec))
            {
                let lost = self.in_the_way(spec, unwanted);
                if !lost.is_empty() {
                    self.check_socket(spec).map_err(blame)?;
                }
                steps.push((lost.iter().map(|id| self.ports[id].kind() == Kind::Tap).max(), port));
            }
        }
        steps.sort_by_key(|it| it.0);
        for (_, port @ Wanted { spec, .. }) in steps {
            let is_new = self.find(&spec.name).is_err();
            let mut lost = self.in_the_way(spec, unwanted);
            if lost.is_empty() && self.free_id().is_err() {
                lost.extend(unwanted.last());
            }
            for id in lost {
                let old = self.port(id).record.clone();
                unwanted.retain(|&it| it != id);
                self.delete(id);
                done.deleted.extend((old.spec.name != spec.name).then(|| old.spec.name.clone()));
                undo.extend((!old.is_temporary()).then(|| Undo::Add(old.spec.into(), old.origin)));
            }
            let made = self.make(Port::new(spec.clone(), port.origin()));
            undo.push(Undo::Delete(made.map_err(|refusal| port.blame(refusal))?));
            if is_new { &mut done.added } else { &mut done.replaced }.push(spec.name.clone());
        }
        Ok(())
    }

    fn go_back(&mut self, steps: Vec<Undo>) {
        for step in steps.into_iter().rev() {
            match step {
                Undo::Delete(id) => self.delete(id),
                Undo::Add(spec, origin) => {
                    if let Err(refusal) = self.make(Port::new((*spec).clone(), origin)) {
                        warn!("port {} cannot be put back: {refusal}", spec.name);
                    }
                }
            }
        }
        self.stop_needless_clock();
    }

    /// If it fails, the ports are as they were.
    pub fn configure(
        &mut self,
        wanted: &[Wanted],
        has_all_file_ports: bool,
    ) -> Result<Reloaded, Refusal> {
        let mut unwanted = self.unwanted(wanted, has_all_file_ports)?;
        let (mut done, mut undo) = (Reloaded::default(), Vec::new());
        let wire = |it: &Wanted| Some((it.spec.name.clone(), it.spec.peer.clone()?));
        self.planned_wires = wanted.iter().filter_map(wire).collect();
        let made = self.make_ports(wanted, &mut unwanted, (&mut done, &mut undo));
        self.planned_wires.clear();
        if let Err(refusal) = made {
            self.go_back(undo);
            self.rewire();
            return Err(refusal);
        }
        let mut unwired = Vec::new();
        for port @ Wanted { spec, .. } in wanted {
            let id = self.find(&spec.name)?;
            self.port(id).has_inherited_peer = false;
            let old = &mut self.port(id).record;
            let is_changed = old.spec != *spec;
            if std::mem::replace(&mut old.origin, port.origin()) != port.origin() || is_changed {
                if std::mem::replace(&mut old.spec.peer, spec.peer.clone()) != spec.peer {
                    unwired.extend(spec.peer.iter().flat_map(|peer| self.find(peer)).chain([id]));
                }
                self.change_rules(id, &spec.tenant);
                self.keep(id);
                done.changed.extend(is_changed.then(|| spec.name.clone()));
            }
        }
        for id in unwanted {
            done.deleted.push(self.port(id).name().to_owned());
            self.delete(id);
        }
        self.dormant.retain(|saved| wanted.iter().all(|it| it.spec.name != saved.name));
        self.rewire();
        unwired.into_iter().for_each(|id| self.view.flush_addresses(id));
        self.stop_needless_clock();
        Ok(done)
    }

    pub fn reload(&mut self) -> Result<Reloaded, Refusal> {
        let Some(Reader(read)) = self.config.reader.clone() else {
            return Err(Code::Invalid.because("this switch has no file; start it with --config"));
        };
        let result =
            read().map_err(|why| Code::Invalid.because(why)).and_then(|(ports, need_restart)| {
                Ok(Reloaded { need_restart, ..self.configure(&ports, true)? })
            });
        match &result {
            Ok(done) => {
                info!("reloaded: {done}");
                self.log_ports_outside_vlans();
            }
            Err(refusal) => warn!("not reloaded: {refusal}"),
        }
        // The file may have taken over a port that was added.
        self.save_added().unwrap_or_else(|refusal| warn!("{refusal}"));
        result
    }
}
