// SPDX-License-Identifier: MIT
//! Programs that ask for a port on the control socket, and the temporary ports made for them.

use pvio_control::{Attach, Code, Dir, PortSpec, Refusal};
use pvio_core::PortId;
use pvio_core::abi::{DUMPS, OFFLOAD_ALL, VLANS};
use tracing::info;

use super::Registry;
use super::table::{Entry, Monitor};
use super::wanted::{Origin, Wanted};
use crate::config::check_port;
use crate::connection::Connection;
use crate::ports::{APP, Event, Opening, check_attach};

impl Registry {
    fn add_temporary(&mut self, name: &str, monitor: Option<Monitor>) -> Result<(), Refusal> {
        let spec = PortSpec::new(APP.name, name);
        check_port(&spec).map_err(|why| Code::Invalid.because(why))?;
        // Ports that wait for the host have no ID yet, but must find one when they open.
        if self.table.len() >= self.fabric.port_limit() {
            return Err(self.at_port_limit());
        }
        // With no socket to make, this does not wait.
        let (dir, kept) = (&Dir(Default::default()), Default::default());
        let opening = Opening {
            spec: &spec,
            dir,
            is_temporary: true,
            may_wait: false,
            may_use_pid: false,
            leaders: self.fabric.leader_count(),
            kept,
        };
        let port = (APP.open)(opening).map_err(|error| error.refusal())?;
        let entry = Entry { monitor, ..Entry::new(Wanted::new(spec, Origin::Client)?) };
        let key = self.table.insert(None, entry);
        info!("port {name} added");
        self.install(key, port);
        Ok(())
    }

    fn open_id(&self, name: &str) -> Result<PortId, Refusal> {
        let entry = self.table.get(self.table.find(name)?);
        entry.and_then(Entry::id).ok_or_else(|| {
            let why = entry.map_or("", super::report::why_closed);
            Code::Failed.because(format!("port {name} is down: {why}"))
        })
    }

    fn admit(
        &mut self,
        name: &str,
        request: &Attach,
        client: &mut Option<Connection>,
    ) -> Result<(), Refusal> {
        let id = self.open_id(name)?;
        let admitted = self.with_port(id, |port, context| port.admit(context, request, client));
        admitted.transpose()?.into_iter().for_each(|action| self.act(id, action));
        Ok(())
    }

    /// Gives a program the port that it asks for. It takes the connection out of `client` if it
    /// succeeds, and the port then answers it.
    pub fn attach_program(
        &mut self,
        request: &Attach,
        client: &mut Option<Connection>,
    ) -> Result<(), Refusal> {
        check_attach(request, &self.fabric)?;
        let Some(name) = &request.name else {
            return Err(Code::Invalid.because("attach needs a name on the control socket"));
        };
        // A temporary port's program may have been killed, and the event may be still to come.
        let temporary = self.table.by_name(name).filter(|entry| entry.wanted.is_temporary());
        temporary.and_then(Entry::id).into_iter().for_each(|id| self.dispatch(id, Event::Review));
        if request.create && self.table.find(name).is_err() {
            self.add_temporary(name, None)?;
        }
        self.admit(name, request, client)
    }

    /// As `attach_program`, to a new port that gets copies of one port's frames, or of all.
    pub fn attach_monitor(
        &mut self,
        (watch, vlan, drops): (Option<String>, Option<u16>, bool),
        client: &mut Option<Connection>,
    ) -> Result<(), Refusal> {
        if vlan.is_some_and(|vlan| usize::from(vlan) >= VLANS) {
            return Err(Code::Invalid.because("a VLAN's number is at most 4095"));
        }
        let watched = watch.map(|name| self.table.find(&name)).transpose()?;
        let watch = watched.and_then(|key| Some(self.table.get(key)?.name().to_owned()));
        let used = self.table.named().filter_map(|(_, entry)| Some(entry.monitor.as_ref()?.index));
        let used: Vec<_> = used.collect();
        let Some(index) = (0..DUMPS).find(|index| !used.contains(index)) else {
            return Err(Code::Limit.because(format!(
                "{DUMPS} dumps are running, which is the limit; stop one first"
            )));
        };
        let mut names = (index..).map(|number| format!("dump.{number}"));
        let name = names.find(|name| self.table.find(name).is_err()).unwrap_or_default();
        self.add_temporary(&name, Some(Monitor { index, watch, vlan, drops }))?;
        self.admit(&name, &Attach { offloads: OFFLOAD_ALL, ..Attach::default() }, client)
    }
}
