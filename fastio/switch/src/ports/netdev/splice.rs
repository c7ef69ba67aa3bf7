// SPDX-License-Identifier: MIT
//! Joining an interface that exists to a TAP of our own, its *shadow*. What arrives on either leaves
//! on the other.
//!
//! A packet socket would be simpler, but the host's stack would get the frames too, and it misreports
//! the offloads of tunnels and SCTP. On the way to a TAP, the kernel finishes all that the TAP cannot
//! describe. Each part is a descriptor, so nothing is left once the last process that has them ends.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use pvio_control::Code;

use crate::handover::{Descriptor, Received};
use crate::ports::OpenError;
use crate::sys::interface::keep_promiscuous;
use crate::sys::netlink::{Link, LinkId, VlanTag, bring_up_with_no_address};
use crate::sys::nftables::{Batch, Hook, Step, open_owner};
use crate::sys::tun::Queues;
use crate::tap_device::queues;

/// The packet mark of the frames that have come from the interface.
const MARK: u32 = u32::from_be_bytes(*b"pvio");
const SHADOW: &str = "pvio.";
/// How long we wait for the shadow of a switch that has just ended to go.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Splice {
    /// The owner of the nftables rules that do the joining.
    rules: Arc<OwnedFd>,
    promiscuous: Arc<OwnedFd>,
    pub shadow: Queues,
}

pub fn host_link(index: u32) -> io::Result<Link> {
    Link::by_id(LinkId { nsid: None, index })
}

/// The tags of the VLAN interfaces on top of that one. As with a Linux bridge, their frames stay the
/// host's.
pub fn hosts_tags(link: LinkId) -> io::Result<Vec<VlanTag>> {
    let on_top = Link::vlans(None)?.into_iter().filter(|vlan| vlan.peer == Some(link));
    Ok(on_top.filter_map(|vlan| vlan.vlan).collect())
}

/// Says why a member of a bridge or a bond should not be a port, if the interface is one.
pub fn why_taken(link: &Link) -> Option<String> {
    let master = host_link(link.master?).ok()?;
    let (name, master) = (link.name.escape_debug(), master.name.escape_debug());
    Some(format!(
        "{name} is a member of {master}, which gets none of its frames while the switch has it; attach {master} itself, or run `ip link set {name} nomaster`"
    ))
}

fn cannot_attach(name: &str, error: impl Into<io::Error>) -> OpenError {
    use OpenError::{Busy, Impossible, Missing};
    let error = error.into();
    let because = |code: Code, fix| code.because(format!("cannot attach {name}: {error}; {fix}"));
    match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::ENODEV | Errno::ENXIO => Missing(because(
            Code::NotFound,
            "`ip link` lists the interfaces in the switch's namespace",
        )),
        Errno::ENOENT => Missing(because(
            Code::Failed,
            "load the modules tun and nft_fwd_netdev, and check that /dev/net/tun exists",
        )),
        Errno::EPERM | Errno::EACCES => Impossible(because(
            Code::Denied,
            "run the switch as root, or with CAP_NET_ADMIN, CAP_NET_RAW and access to /dev/net/tun",
        )),
        Errno::EBUSY | Errno::EEXIST => Busy(because(
            Code::Taken,
            "it is a port of this or another switch already, so delete that",
        )),
        Errno::EINVAL | Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT => Impossible(because(
            Code::Failed,
            "a netdev port needs Linux 5.16, and the module nft_fwd_netdev; without them, put it and a tap port in a Linux bridge",
        )),
        _ => error.into(),
    }
}

fn why_unfit(link: &Link) -> Option<&'static str> {
    let is_shadow = || link.name.strip_prefix(SHADOW).is_some_and(|it| it.parse::<u32>().is_ok());
    match link.kind.as_deref() {
        _ if !link.is_ethernet => Some(
            "is no Ethernet interface; choose one that is, or run VXLAN over it and attach that",
        ),
        Some("tun") if is_shadow() => {
            Some("is the shadow of a netdev port, and would make a loop; attach another interface")
        }
        Some("macvlan" | "macvtap" | "ipvlan" | "ipvtap") => {
            Some("receives only what is for its own address; attach the interface below it")
        }
        _ => None,
    }
}

/// Finds an interface, and checks that it can be a port.
pub fn find(name: &str) -> Result<Link, OpenError> {
    let link = Link::by_name(None, name).map_err(|error| cannot_attach(name, error))?;
    if let Some(why) = why_unfit(&link) {
        return Err(OpenError::Impossible(Code::Invalid.because(format!("{name} {why}"))));
    }
    why_taken(&link).map_or(Ok(link), |why| Err(OpenError::Busy(Code::Taken.because(why))))
}

/// The name of an interface's shadow and table. No two switches can thus have one interface.
pub fn shadow_name(index: u32) -> String {
    format!("{SHADOW}{index}")
}

fn add_inward_rules(batch: &mut Batch, shadow: u32, hosts_tags: &[VlanTag]) {
    hosts_tags.iter().for_each(|&tag| batch.add_rule("in", &[Step::IfTag(tag), Step::Accept]));
    batch.add_rule("in", &[Step::SetMark(MARK), Step::Forward(shadow)]);
}

fn create_shadow(index: u32, count: usize, may_wait: bool) -> io::Result<Queues> {
    let start = Instant::now();
    loop {
        match Queues::create(&shadow_name(index), count) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy
                    && may_wait
                    && start.elapsed() < PATIENCE =>
            {
                std::thread::sleep(PATIENCE / 100)
            }
            result => return result,
        }
    }
}

impl Splice {
    /// From here on, the host's stack gets nothing from the interface. Also returns the `OFFLOAD_`
    /// flags that the shadow takes.
    pub fn make(link: &Link, count: usize, may_wait: bool) -> Result<(Self, u32), OpenError> {
        let (index, name) = (link.id.index, shadow_name(link.id.index));
        let make = || -> io::Result<_> {
            let (shadow, rules) = (create_shadow(index, count, may_wait)?, open_owner()?);
            let (offloads, own) = (shadow.tun.set_offloads(true)?, shadow.tun.link()?.id.index);
            let mut batch = Batch::new(&name);
            batch.add_table();
            batch.add_chain("in", Hook::Ingress, &link.name);
            add_inward_rules(&mut batch, own, &hosts_tags(link.id)?);
            batch.add_chain("out", Hook::Ingress, &name);
            batch.add_rule("out", &[Step::Forward(index)]);
            // The host would otherwise send its own IPv6 or LLDP frames into the port's VLANs.
            batch.add_chain("silence", Hook::Egress, &name);
            batch.add_rule("silence", &[Step::UnlessMark(MARK), Step::Drop]);
            batch.commit(&rules)?;
            bring_up_with_no_address(own)?;
            Ok((Self { rules, promiscuous: Arc::new(keep_promiscuous(index)?), shadow }, offloads))
        };
        make().map_err(|error| cannot_attach(&link.name, error))
    }

    /// Leaves the frames with those tags to the host, and no others.
    pub fn leave_to_host(&self, [link, shadow]: [LinkId; 2], tags: &[VlanTag]) -> io::Result<()> {
        let mut batch = Batch::new(&shadow_name(link.index));
        batch.flush_chain("in");
        add_inward_rules(&mut batch, shadow.index, tags);
        batch.commit(&self.rules)
    }

    pub fn save(&self) -> Vec<(&'static str, Descriptor)> {
        let own = [("rules", &self.rules), ("promiscuous", &self.promiscuous)];
        own.into_iter()
            .map(|(name, fd)| (name, fd.clone() as _))
            .chain(queues::save(&self.shadow))
            .collect()
    }

    /// Returns `None` if the keeper has none for the port.
    pub fn restore(kept: &mut Received) -> Option<Self> {
        let [rules, promiscuous] =
            ["rules", "promiscuous"].map(|name| kept.take(name).ok().map(Arc::new));
        Some(Self { rules: rules?, promiscuous: promiscuous?, shadow: queues::restore(kept)? })
    }
}
