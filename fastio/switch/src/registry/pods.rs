// SPDX-License-Identifier: MIT
//! Pods' ports. Each is saved in a file of its own, and is deleted once its pod is found dead.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;

use pvio_control::{Code, Dir, Pod, PodFiles, PortSpec, PortStatus, Refusal};
use tracing::{info, warn};

use super::plan::{Operation, Step};
use super::reconciler::{Occasion, Reconciler};
use super::wanted::{Origin, Wanted};
use crate::config::Config;
use crate::ports::{OpenError, Undo};
use crate::sys::netlink::marks;

/// How many pods are looked for in one regular look. Each takes a request to the kernel.
const LOOKED_FOR_AT_ONCE: usize = 64;
const LOST_INTERFACE: &str = "its interface has gone, with the pod or with the last switch; restart the pod if it still runs";

/// Which pods to look for.
#[derive(Clone, Copy)]
pub(super) enum Search {
    /// Those whose ports are not open.
    Closed,
    /// The next few.
    Next,
    All,
}

/// Why that port must not be made again, if it is a pod's and the pod has been deleted or has died.
pub fn why_over(spec: &PortSpec, dir: &Dir) -> Option<&'static str> {
    let Pod { nsid, mark, mount, .. } = spec.pod.as_ref()?;
    if PodFiles::ports(dir).path(&spec.name).try_exists().is_ok_and(|exists| !exists) {
        return Some("its pod was deleted while no switch ran");
    }
    let is_gone = match mount {
        Some(mount) => mount.exists() == Some(false),
        // An interface that was moved goes with its namespace, so it needs no mark once it is there.
        None => !spec.is_pods_interface() && marks::exists(*nsid, mark).is_ok_and(|it| !it),
    };
    is_gone.then_some("its pod's namespace has gone")
}

/// Before a port is opened: refuses a dead pod's, and makes the directory for a living one's socket.
pub fn prepare(wanted: &Wanted, dir: &Dir) -> Result<(), OpenError> {
    let Some(pod) = &wanted.spec.pod else { return Ok(()) };
    let refuse = |code: Code, why: &str| OpenError::Impossible(code.because(why));
    if wanted.spec.is_pods_interface() && !wanted.may_use_pid {
        return Err(refuse(Code::NotFound, LOST_INTERFACE));
    }
    match marks::exists(pod.nsid, &pod.mark) {
        Ok(true) => {}
        Ok(false) => return Err(refuse(Code::NotFound, "its pod's namespace has gone")),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let why = "the switch needs CAP_NET_ADMIN for pods of any kind; run it as root or under its unit, with tap among its kinds";
            return Err(refuse(Code::Denied, why));
        }
        Err(error) => return Err(error.into()),
    }
    let Some(socket) = wanted.spec.pod_with_socket().map(|pod| pod.socket(dir)) else {
        return Ok(());
    };
    // Whatever the umask, the socket's owner must be able to reach it.
    for directory in Vec::from_iter(socket.ancestors().skip(1).take(2)).into_iter().rev() {
        match fs::create_dir(directory) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            made => {
                made.and_then(|()| fs::set_permissions(directory, Permissions::from_mode(0o755)))?
            }
        }
    }
    Ok(())
}

fn store(dir: &Dir, name: &str, spec: Option<&PortSpec>) -> io::Result<()> {
    let files = PodFiles::ports(dir);
    spec.map_or_else(|| files.remove(name), |spec| files.write(name, spec))
}

/// Makes a port's file agree with a step. Returns what takes that back, if the port is a pod's.
pub fn save(step: &Step, dir: &Dir) -> Result<Option<Undo>, Refusal> {
    let of_pod = |spec: &PortSpec| spec.pod.is_some().then(|| spec.clone());
    let old = step.old.as_ref().and_then(of_pod);
    let new = of_pod(&step.wanted.spec).filter(|_| step.operation != Operation::Delete);
    if old == new {
        return Ok(None);
    }
    let (dir, name) = (dir.clone(), step.wanted.spec.name.clone());
    store(&dir, &name, new.as_ref()).map_err(|error| {
        let path = PodFiles::ports(&dir).path(&name);
        Code::Failed.because(format!(
            "cannot save the pod's port in {path:?}: {error}; let the switch write there"
        ))
    })?;
    Ok(Some(Box::new(move || Ok(store(&dir, &name, old.as_ref())?))))
}

/// Returns the saved ports that are still wanted, and removes what the others have left. `is_held`
/// says whether a port was taken over.
pub fn restore(config: &Config, is_held: impl Fn(&str) -> bool) -> Vec<PortSpec> {
    let (dir, files, mut wanted) = (&config.dir, PodFiles::ports(&config.dir), Vec::new());
    for name in files.names().into_iter().filter(|name| !is_held(name)) {
        let spec = files.read::<PortSpec>(&name).ok().filter(|spec| {
            spec.name == name && spec.pod.is_some() && crate::config::check_port(spec).is_ok()
        });
        let why = match &spec {
            None => Some("its file cannot be read"),
            Some(spec) if spec.is_pods_interface() => Some(LOST_INTERFACE),
            Some(spec) => why_over(spec, dir),
        };
        let Some(why) = why else {
            wanted.extend(spec);
            continue;
        };
        warn!("port {} is not made again: {why}", name.escape_debug());
        spec.iter().filter_map(PortSpec::pod_with_socket).for_each(|pod| pod.remove_socket(dir));
        let _ = files.remove(&name);
    }
    wanted
}

impl Reconciler {
    /// Deletes the ports of the pods that are found dead. Returns whether there were any.
    pub(super) fn remove_dead_pods(&mut self, search: Search) -> bool {
        let registry = self.registry.lock();
        let pods = registry.table.named().filter(|(_, it)| it.wanted.origin == Origin::Pod);
        let pods = pods.filter(|&(key, entry)| match search {
            Search::Closed => entry.open.is_none(),
            Search::Next => key > self.last_pod_seen,
            Search::All => true,
        });
        let most = if matches!(search, Search::Next) { LOOKED_FOR_AT_ONCE } else { usize::MAX };
        let pods =
            pods.take(most).map(|(key, it)| (key, it.wanted.spec.clone(), it.open.is_some()));
        let pods = Vec::from_iter(pods);
        drop(registry);
        if matches!(search, Search::Next) {
            self.last_pod_seen = pods.get(most - 1).map_or(0, |&(key, ..)| key);
        }
        let mut dead = Vec::new();
        for (_, spec, is_open) in pods {
            let is_lost = spec.is_pods_interface() && !is_open;
            if let Some(why) =
                why_over(&spec, &self.config.dir).or(is_lost.then_some(LOST_INTERFACE))
            {
                info!("port {} ends: {why}", spec.name);
                dead.push(spec.name);
            }
        }
        let mut delete = || {
            self.apply(Occasion::Request, |draft| dead.iter().try_for_each(|it| draft.delete(it)))
        };
        !dead.is_empty() && delete().inspect_err(|why| warn!("{why}")).is_ok()
    }

    /// As [`Reconciler::add`], but the port never waits for the host, since its pod would not.
    pub(super) fn add_pod(&mut self, mut spec: PortSpec) -> Result<PortStatus, Refusal> {
        // If we could not see the pod die, its interface is made here and moved, which is slower.
        spec.pod.as_mut().map(|pod| pod.mount.take_if(|mount| mount.exists() != Some(true)));
        let add = |this: &mut Self| this.apply(Occasion::Request, |draft| draft.add(spec.clone()));
        match add(self) {
            // A dead pod may still have its name, its socket's path or the last free ID.
            Err(Refusal { code: Code::Taken | Code::Limit, .. })
                if self.remove_dead_pods(Search::All) =>
            {
                add(self)
            }
            added => added,
        }?;
        let status = self.port_status(&spec.name)?;
        if status.id == 0 {
            self.delete(&spec.name)?;
            return Err(Code::Failed.because(status.note.unwrap_or_default()));
        }
        Ok(status)
    }

    /// Removes the sockets and directories that those ports had, unless a wanted port has them now.
    pub(super) fn remove_pod_sockets<'a>(&self, ports: impl Iterator<Item = &'a PortSpec>) {
        for pod in ports.filter_map(PortSpec::pod_with_socket) {
            let registry = self.registry.lock();
            let is_wanted = (registry.table.named())
                .filter_map(|(_, entry)| entry.wanted.spec.pod_with_socket())
                .any(|other| (&other.directory, &other.ifname) == (&pod.directory, &pod.ifname));
            drop(registry);
            if !is_wanted {
                pod.remove_socket(&self.config.dir);
            }
        }
    }
}
