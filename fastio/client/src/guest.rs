// SPDX-License-Identifier: MIT
//! Inside a guest: attaching to a `vm` port through pvio's driver. `pvio/guest.h` defines the
//! interface.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use pvio_control::{Attach, Attached, Code, Mode};
use pvio_core::Slab;
use pvio_core::abi::{ATTACH_GATE, GATE_RX, GATE_TX, IOCTL_ATTACH, IOCTL_DETACH, IOCTL_SYNC};

use crate::Error;

/// Returns the path of the driver's device for a port's name or a path, or `None` if there is no
/// such character device.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = Path::new("/dev/pvio").join(name);
    fs::metadata(&path).is_ok_and(|file| file.file_type().is_char_device()).then_some(path)
}

fn command(device: &OwnedFd, number: u32, argument: u32) -> nix::Result<i32> {
    // SAFETY: each command takes a plain number.
    Errno::result(unsafe {
        libc::ioctl(device.as_raw_fd(), number.into(), libc::c_ulong::from(argument))
    })
}

/// Takes the port's rings from its network interface, with a gate if one is available. Returns the
/// open device, a description of the attachment, and the slab.
pub fn attach(path: &Path, attach: &Attach) -> Result<(OwnedFd, Attached, Slab), Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let refuse =
        |code: Code, why: &str| Error::Control(code.because(format!("{path:?} {why}")).into());
    let device = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            return Err(refuse(
                Code::Denied,
                "is not ours to open; run as root, or change its owner",
            ));
        }
        file => OwnedFd::from(file?),
    };
    let gated =
        command(&device, IOCTL_ATTACH, attach.offloads | ATTACH_GATE).map_err(
            |errno| match errno {
                Errno::EBUSY => {
                    refuse(Code::Taken, "is in use by another program; stop that first")
                }
                Errno::ENOTCONN => {
                    refuse(Code::Failed, "gets no answer; check the switch on the host")
                }
                Errno::ENOTTY => {
                    refuse(Code::Invalid, "is no port; give a port's name, socket or device")
                }
                errno => errno.into(),
            },
        )?;
    let slab = Slab::map(device.as_fd())?;
    let mode = if gated == 1 { Mode::Gated } else { Mode::Served };
    let fallback = (attach.mode == Mode::Direct).then(|| format!("{mode}, since this is a guest"));
    Ok((device, Attached { name, id: 0, mode, fallback, generation: 0 }, slab))
}

/// Runs a gated port's syncs. Errors are ignored: if the gate has closed, the driver reports that
/// in the slab's header, which the next sync checks.
#[inline]
pub fn sync(device: &OwnedFd, tx: bool, rx: bool) {
    let wanted = (u32::from(tx) * GATE_TX) | (u32::from(rx) * GATE_RX);
    while wanted != 0 && command(device, IOCTL_SYNC, wanted) == Err(Errno::EAGAIN) {}
}

/// Gives the rings back to the network interface.
pub fn detach(device: &OwnedFd) {
    let _ = command(device, IOCTL_DETACH, 0);
}
