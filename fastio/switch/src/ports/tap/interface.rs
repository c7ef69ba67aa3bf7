// SPDX-License-Identifier: MIT
//! Making a `tap` port's interface, in the right namespace, and changing its settings.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;
use pvio_control::{Code, Dir, InterfaceChange, Mac, PortSpec};
use sha2::{Digest, Sha256};

use super::in_pod::{TapRequest, ask_plugin};
use super::namespace::Namespace;
use crate::ports::{OpenError, Opening};
use crate::sys::netlink::{Link, change_interface, marks, move_interface};
use crate::sys::tun::{Queues, Tun};

const DEFAULT_MTU: u32 = 1500;

/// The address of a port whose options give none. It is the same at each start, so that neighbours'
/// caches and DHCP leases stay valid, and differs between hosts and between switches.
fn default_address(host: &[u8], dir: &Dir, port: &str) -> Mac {
    let parts = [b"pvio tap address", host, dir.0.as_os_str().as_bytes(), port.as_bytes()];
    // The machine's ID is confidential, so the hash must be one that cannot be reversed.
    let hash = Sha256::digest(parts.join(&0));
    // Locally administered, and unicast.
    Mac([hash[0] & 0xfc | 2, hash[1], hash[2], hash[3], hash[4], hash[5]])
}

fn address(spec: &PortSpec, dir: &Dir) -> Mac {
    spec.address().unwrap_or_else(|| {
        // A container's image often has no machine ID.
        let id = fs::read("/etc/machine-id").ok().filter(|id| id.len() >= 32);
        let host = id.unwrap_or_else(|| rustix::system::uname().nodename().to_bytes().to_vec());
        default_address(&host, dir, &spec.name)
    })
}

fn errno_of(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

fn cannot_make(name: &str, error: io::Error) -> OpenError {
    let because = |code: Code, fix: &str| {
        code.because(format!("cannot make the TAP interface {name}: {error}; {fix}"))
    };
    match errno_of(&error) {
        Errno::EPERM | Errno::EACCES => OpenError::Impossible(because(
            Code::Denied,
            "run the switch as root, or with CAP_NET_ADMIN and access to /dev/net/tun",
        )),
        Errno::EBUSY | Errno::EEXIST => OpenError::Impossible(because(
            Code::Taken,
            "another interface has that name, so choose a different one. To attach the interface that exists, use a netdev: port",
        )),
        Errno::ENOENT | Errno::ENODEV => OpenError::Missing(because(
            Code::Failed,
            "load the tun module, and check that /dev/net/tun exists",
        )),
        _ => error.into(),
    }
}

/// Makes the interface with `count` queues. Returns it, and the `OFFLOAD_` flags that the kernel takes on it.
pub fn create(
    &Opening { spec, dir, may_use_pid, .. }: &Opening<'_>,
    count: usize,
) -> Result<(Queues, u32), OpenError> {
    let has_offloads = spec.offload != Some(false);
    if let Some(pod) = spec.pod.as_ref().filter(|pod| pod.mount.is_some()) {
        let (name, address) = (spec.interface().to_owned(), address(spec, dir));
        let request = TapRequest { name, queues: count, address, mtu: spec.mtu };
        let queues = ask_plugin(pod, &request).map_err(|it| cannot_make(spec.interface(), it))?;
        let offloads = queues.tun.set_offloads(has_offloads)?;
        return Ok((queues, offloads));
    }
    let namespace = spec.netns.as_deref().map(Namespace::find);
    if namespace.as_ref().is_some_and(Namespace::is_through_a_process) && !may_use_pid {
        return Err(OpenError::Missing(Code::Denied.because(format!(
            "its namespace was given by a process ID, which may be another's by now; give it again with `pvio port set {} netns=PID`, or give a name from `ip netns add` or `ip netns attach`",
            spec.name
        ))));
    }
    let open = |namespace: &Namespace| {
        namespace.open().map_err(|it| namespace.refusal(spec.interface(), it))
    };
    let destination = namespace.as_ref().map(open).transpose()?;
    let set_up = || {
        // One that will move must not need its name, such as eth0, to be free here too.
        let will_move = namespace.is_some() || spec.pod.is_some();
        let queues = Queues::create(if will_move { "pvio%d" } else { spec.interface() }, count)?;
        let tun = &queues.tun;
        tun.set_address(address(spec, dir).0)?;
        let (offloads, index) = (tun.set_offloads(has_offloads)?, tun.link()?.id.index);
        if spec.mtu.is_some() {
            change_interface(&InterfaceChange { index, mtu: spec.mtu, ifname: None })?;
        }
        Ok((queues, offloads, index))
    };
    let (queues, offloads, index) =
        set_up().map_err(|error| cannot_make(spec.interface(), error))?;
    if let Some((namespace, destination)) = namespace.zip(destination) {
        let moved = move_interface(index, &destination, spec.interface());
        moved.map_err(|error| namespace.refusal(spec.interface(), error))?;
    }
    if let Some(pod) = &spec.pod {
        marks::move_interface(index, (pod.nsid, &pod.mark), spec.interface())?;
    }
    Ok((queues, offloads))
}

/// The part of a change that takes netlink, which reaches only the caller's own namespace.
pub fn netlink_part(old: &PortSpec, new: &PortSpec) -> InterfaceChange {
    InterfaceChange {
        index: 0,
        mtu: (old.mtu != new.mtu).then(|| new.mtu.unwrap_or(DEFAULT_MTU)),
        ifname: (old.interface() != new.interface()).then(|| new.interface().to_owned()),
    }
}

/// The description with the settings that the interface really has, some perhaps given by hand.
pub fn as_it_is(tun: &Tun, spec: &PortSpec) -> io::Result<PortSpec> {
    let Link { mtu, name, address, .. } = tun.link()?;
    Ok(PortSpec { mtu: Some(mtu), ifname: Some(name), mac: address.map(Mac), ..spec.clone() })
}

/// Applies what differs between the two descriptions. Returns the new offloads if those differ, and
/// whether the [`netlink_part`] is still to be done, from inside the interface's namespace.
pub fn change(
    tun: &Tun,
    [old, new]: [&PortSpec; 2],
    dir: &Dir,
) -> Result<(Option<u32>, bool), OpenError> {
    let apply = || -> io::Result<_> {
        let (link, part) = (tun.link()?, netlink_part(old, new));
        let is_elsewhere = link.id.nsid.is_some();
        // In another namespace the kernel would refuse this only after the change is committed.
        let holder = part.ifname.as_ref().and_then(|name| Link::by_name(link.id.nsid, name).ok());
        if holder.is_some_and(|holder| holder.id != link.id) {
            return Err(Errno::EEXIST.into());
        }
        // The name goes first, as the one setting that the kernel may refuse.
        for (mtu, ifname) in [(None, part.ifname), (part.mtu, None)] {
            if !is_elsewhere && (mtu.is_some() || ifname.is_some()) {
                change_interface(&InterfaceChange { index: link.id.index, mtu, ifname })?;
            }
        }
        if old.mac != new.mac {
            tun.set_address(address(new, dir).0)?;
        }
        let offloads =
            (old.offload != new.offload).then(|| tun.set_offloads(new.offload != Some(false)));
        Ok((offloads.transpose()?, is_elsewhere))
    };
    apply().map_err(|error| {
        let fix = match errno_of(&error) {
            Errno::EEXIST => "another interface has that name, so choose a different one",
            Errno::EBUSY => "before Linux 6.2, an interface must be down to be renamed",
            _ => "see whether `pvio status` shows the port as down",
        };
        let why = format!("cannot change the interface of port {}: {error}; {fix}", new.name);
        OpenError::Busy(Code::Failed.because(why))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_address_is_a_local_unicast_one_that_differs_by_host_switch_and_port() {
        let of = |(host, dir, port): (&str, &str, &str)| {
            default_address(host.as_bytes(), &Dir(dir.into()), port)
        };
        let all = [("a", "/d", "p"), ("b", "/d", "p"), ("a", "/e", "p"), ("a", "/d", "q")].map(of);
        assert_eq!(std::collections::BTreeSet::from(all).len(), all.len());
        assert!(all.iter().all(|mac| mac.0[0] & 3 == 2));
        assert_eq!(of(("a", "/d", "p")), all[0]);
    }
}
