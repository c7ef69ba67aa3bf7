// SPDX-License-Identifier: MIT
//! The pod's network namespace, and what is done inside it.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use pvio_control::{NamespaceMount, Pod};
use pvio_switch::{Link, TapMaker, ip, marks, nsid_of};

use crate::attachment::{Attachment, variable};
use crate::error::{Code, Error, Result};
use crate::outcome::Outcome;
use crate::switch::Switch;

pub struct Sandbox {
    pub path: String,
    file: File,
}

/// Runs `work` in a thread of its own, so that this one and its children stay in their namespace.
fn enter<T: Send>(namespace: BorrowedFd<'_>, work: impl FnOnce() -> T + Send) -> nix::Result<T> {
    let inside = || setns(namespace, CloneFlags::CLONE_NEWNET).map(|()| work());
    std::thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn cannot(what: impl Display, fix: &str) -> impl FnOnce(io::Error) -> Error {
    move |error| Code::Refused.because(format!("cannot {what} in the pod: {error}; {fix}"))
}

/// For a request that the kernel has no reason to refuse.
pub fn unexpected(error: io::Error) -> Error {
    cannot("look at the interfaces", "check that the pod still runs")(error)
}

/// For the calling thread's namespace. A setting that cannot be made shows in what depends on it.
fn set_sysctl(family: &str, link: &Link, key: &str, value: &str) {
    let _ = fs::write(format!("/proc/sys/net/{family}/conf/{}/{key}", link.name), value);
}

/// Takes the routes out of `addressing` that the pod has already, such as another network's default.
fn configure(link: &Link, addressing: &mut Outcome) -> Result<()> {
    let (index, fix) = (link.id.index, "check the settings in ipam");
    for address in addressing.ips.iter().map(|it| it.address) {
        if address.addr().is_ipv4() {
            set_sysctl("ipv4", link, "arp_notify", "1");
        } else {
            set_sysctl("ipv6", link, "disable_ipv6", "0");
            set_sysctl("ipv6", link, "ndisc_notify", "1");
        }
        ip::add_address(index, address)
            .map_err(cannot(format!("add the address {address}"), fix))?;
    }
    for route in std::mem::take(&mut addressing.routes) {
        let wanted = route.for_kernel(&addressing.ips).map_err(io::Error::other);
        match wanted.and_then(|wanted| ip::add_route(index, &wanted)) {
            Ok(()) => addressing.routes.push(route),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => {
                return Err(cannot(format!("add the route to {}", route.dst), fix)(error));
            }
        }
    }
    // Neighbours may still know these addresses by the Ethernet address of an earlier pod.
    (!addressing.ips.is_empty())
        .then(|| ip::announce(link))
        .transpose()
        .map(drop)
        .map_err(unexpected)
}

impl Sandbox {
    /// Opens the one in `CNI_NETNS`.
    pub fn open() -> Result<Self> {
        let path = variable("CNI_NETNS")?;
        // Without that flag, opening a named pipe would wait for a writer.
        match File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(&path) {
            Ok(file) => Ok(Self { path, file }),
            Err(error) => {
                let is_gone = error.kind() == ErrorKind::NotFound;
                Err(if is_gone { Code::UnknownContainer } else { Code::Environment }.because(format!(
                    "cannot open CNI_NETNS, which is {path:?}: {error}; give the namespace of a container that runs"
                )))
            }
        }
    }

    fn wrong(&self, why: &str) -> Error {
        Code::Environment.because(format!("CNI_NETNS is {:?}, which {why}", self.path))
    }

    /// Runs `work` inside.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        enter(self.file.as_fd(), work).map_err(|errno| match errno {
            Errno::EINVAL => self.wrong("is no network namespace; give the container's"),
            _ => self.wrong(&format!("cannot be entered: {errno}; run the plugin as root")),
        })?
    }

    /// The number that the daemon's namespace has for it.
    pub fn nsid_in(&self, daemons: BorrowedFd<'_>) -> Result<i32> {
        let nsid = enter(daemons, || nsid_of(self.file.as_fd())).map_err(io::Error::from);
        let nsid = nsid.and_then(|nsid| nsid).map_err(|error| {
            Code::Refused.because(format!(
                "cannot name the pod's namespace in the switch's: {error}; run the plugin as root on the switch's host"
            ))
        })?;
        nsid.ok_or_else(|| {
            self.wrong("is the switch's own; give the container a network namespace")
        })
    }

    pub fn mount(&self) -> Option<NamespaceMount> {
        NamespaceMount::find(self.path.as_ref(), &self.file)
    }

    /// Runs `work`, and meanwhile makes the pod's interface if the daemon asks for that.
    pub fn offer_interface<T>(
        &self,
        pod: &Pod,
        switch: Switch,
        work: impl FnOnce(Switch) -> Result<T>,
    ) -> Result<T> {
        let maker = enter(switch.namespace.as_fd(), || TapMaker::listen(pod));
        let maker = maker.map_err(io::Error::from).and_then(|maker| maker);
        let (maker, user) = (maker.map_err(cannot("make an interface", "try again"))?, switch.user);
        std::thread::scope(|scope| {
            scope.spawn(|| maker.serve(user, |tap| enter(self.file.as_fd(), || tap.make())?));
            let result = work(switch);
            maker.stop();
            result
        })
    }

    /// Marks it for a new attachment, if it has room for that.
    pub fn mark(&self, attachment: &Attachment, mark: &str) -> Result<()> {
        self.enter(|| {
            if Link::by_name(None, &attachment.ifname).is_ok() {
                return Err(Code::Environment.because(format!(
                    "CNI_IFNAME is {}, and the container has such an interface already; choose another name",
                    attachment.ifname
                )));
            }
            marks::add(mark).map_err(cannot("give lo an alternative name", "use Linux 5.5 or later"))
        })
    }

    /// Removes each mark that begins so.
    pub fn unmark(&self, prefix: &str) -> Result<()> {
        self.enter(|| {
            let all = marks::list().map_err(unexpected)?;
            let mut ours = all.iter().filter(|mark| mark.starts_with(prefix));
            ours.try_for_each(|mark| marks::remove(mark)).map_err(unexpected)
        })
    }

    /// Gives an interface its addresses and routes, and returns it.
    pub fn configure(&self, ifname: &str, addressing: &mut Outcome) -> Result<Link> {
        self.enter(|| {
            let link = Link::by_name(None, ifname).map_err(unexpected)?;
            configure(&link, addressing).map(|()| link)
        })
    }

    /// Deletes the TAP interface of that name, if this is the namespace with that mark.
    pub fn delete_interface(&self, ifname: &str, mark: &String) -> Result<()> {
        self.enter(|| {
            let is_marked = marks::list().map_err(unexpected)?.contains(mark);
            let link = Link::by_name(None, ifname).ok();
            let ours = link.filter(|link| is_marked && link.kind.as_deref() == Some("tun"));
            ours.map_or(Ok(()), |link| ip::delete_interface(link.id.index).map_err(unexpected))
        })
    }
}
