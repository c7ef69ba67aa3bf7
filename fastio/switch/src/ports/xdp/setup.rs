// SPDX-License-Identifier: MIT
//! Taking a NIC for an `xdp` port: checking that it suits, and binding a socket to each queue.

use std::io;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use pvio_control::Code;

use super::advice;
use super::device::{HEADERS, Xdp};
use super::overruns::Overruns;
use super::rings::{self, Buffers};
use crate::leader::device::QUEUES_MAX;
use crate::ports::OpenError;
use crate::sys::ethtool::Interface;
use crate::sys::netlink::Link;
use crate::sys::xdp_program;

/// For all queues' buffers together, unless that leaves a queue with too few.
const MEMORY: usize = 4 << 20;
/// A flow's whole burst comes to one queue, and what finds no buffer there is lost.
const INCOMING_MIN: usize = 512;
/// What finds no buffer toward the NIC waits in the slab.
const OUTGOING_MIN: usize = 64;
/// The kernel keeps 256 bytes of each buffer, and one cannot be larger than a page.
const HEADROOM: usize = 256;
const MTU_MAX: usize = 4096 - HEADROOM - HEADERS;
/// The kernel frees a queue only some time after its last socket has closed.
const BIND_PATIENCE: Duration = Duration::from_secs(2);

fn cannot_use(name: &str, error: impl Into<io::Error>) -> OpenError {
    use OpenError::{Busy, Impossible, Missing};
    let error = error.into();
    let because =
        |code: Code, fix| code.because(format!("cannot use {name} through XDP: {error}; {fix}"));
    match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
        Errno::ENODEV | Errno::ENXIO => Missing(because(
            Code::NotFound,
            "`ip link` lists the interfaces in the switch's namespace",
        )),
        Errno::EPERM | Errno::EACCES => Impossible(because(Code::Denied, "run the switch as root")),
        Errno::EBUSY | Errno::EEXIST => {
            Busy(because(Code::Taken, "another XDP program or socket has it, so stop that"))
        }
        Errno::ENOBUFS => {
            Busy(because(Code::Limit, "raise the switch's limit on locked memory (ulimit -l)"))
        }
        Errno::EAFNOSUPPORT => {
            Impossible(because(Code::Failed, "this kernel has no AF_XDP, so use a netdev port"))
        }
        Errno::EMFILE | Errno::ENFILE => error.into(),
        _ => Busy(because(
            Code::Failed,
            "its driver may need a lower MTU, on a veth at both ends, or fewer queues",
        )),
    }
}

/// Refuses an interface of the wrong sort for good, and one with the wrong settings for now.
fn check_suits(interface: &Interface, link: &Link) -> Result<(), OpenError> {
    let (name, mtu, (queues, _)) = (&link.name, link.mtu, interface.queues());
    let wrong_sort = |why| Err(OpenError::Impossible(Code::Invalid.because(why)));
    let wrong_setting = |why| Err(OpenError::Busy(Code::Invalid.because(why)));
    if !link.is_ethernet {
        wrong_sort(format!("{name} is no Ethernet interface; choose one that is"))
    } else if let Some(why) = advice::why_unfit(link, interface.channels().is_some()) {
        wrong_sort(why)
    } else if mtu as usize > MTU_MAX {
        wrong_setting(format!(
            "{name} has an MTU of {mtu}, and an xdp port carries at most {MTU_MAX}; lower it with `ip link set {name} mtu 1500`"
        ))
    } else if queues > QUEUES_MAX {
        wrong_setting(format!(
            "{name} has {queues} queues, and an xdp port takes at most {QUEUES_MAX}; lower that with `ethtool -L {name}`"
        ))
    } else {
        Ok(())
    }
}

/// From here on, all that the NIC receives goes to our sockets.
pub fn open(name: &str, may_wait: bool) -> Result<Xdp, OpenError> {
    let failed = |errno: Errno| cannot_use(name, errno);
    let mut interface = Interface::find(name).map_err(|error| cannot_use(name, error))?;
    let link = interface.describe().map_err(|error| cannot_use(name, error))?;
    check_suits(&interface, &link)?;
    let (queues, sending_queues) = interface.queues();
    let size = (link.mtu as usize + HEADERS + HEADROOM).next_power_of_two().max(2048);
    let share = MEMORY / 2 / size / queues.next_power_of_two();
    let buffers = Buffers {
        incoming: share.max(INCOMING_MIN) as u32,
        outgoing: share.max(OUTGOING_MIN) as u32,
        size: size as u32,
    };
    let start = Instant::now();
    let bind = |queue| loop {
        match rings::open(interface.index, queue as u32, buffers) {
            Err(Errno::EBUSY) if may_wait && start.elapsed() < BIND_PATIENCE => {
                std::thread::sleep(BIND_PATIENCE / 100)
            }
            result => break result,
        }
    };
    let (incoming, mut outgoing): (Vec<_>, Vec<_>) =
        (0..queues).map(bind).collect::<Result<_, _>>().map_err(failed)?;
    outgoing.truncate(sending_queues);
    // Only now, since whoever had the queues before has put its settings back.
    interface.receive_everything().map_err(failed)?;
    if interface.strips_vlans() {
        return Err(OpenError::Impossible(Code::Invalid.because(format!(
            "{name} cannot be kept from stripping VLAN tags, so tagged frames would join the wrong VLAN; use netdev:{name} instead"
        ))));
    }
    let overruns =
        Overruns::new(incoming.iter().map(|queue| queue.fd.clone()).collect(), &interface);
    let sockets = incoming.iter().map(|queue| &*queue.fd);
    let program = xdp_program::attach(interface.index, sockets).map_err(failed)?;
    Ok(Xdp::new((interface, &link), program, (incoming, outgoing), overruns, size - HEADROOM))
}
