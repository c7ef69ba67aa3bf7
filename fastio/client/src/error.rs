// SPDX-License-Identifier: MIT
//! The library's errors, as messages and as errno values.
#![forbid(unsafe_code)]

use std::io;

use nix::errno::Errno;
use pvio_control::Code;
use pvio_core::{SendError, SlabError};

/// Why a call failed. Each error prints as one line that gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The switch could not be reached, or refused the request.
    #[error(transparent)]
    Control(#[from] pvio_control::Error),
    /// An argument is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The port was deleted. Every later sync fails the same way.
    #[error("port {0} was deleted; add it again with `pvio port add`, and reopen it")]
    Deleted(String),
    /// The switch went away and has not come back in time. Later calls keep trying.
    #[error("port {0} lost its switch, which has not come back; start it again with `pvio switch`")]
    Disconnected(String),
    /// A frame was not queued.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The switch's memory is not what this library expects.
    #[error(transparent)]
    Slab(#[from] SlabError),
    /// A system call failed.
    #[error("cannot set up the port: {0}")]
    System(#[from] io::Error),
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::System(errno.into())
    }
}

impl Error {
    /// Returns the positive errno for this error. The C API returns its negative.
    pub fn errno(&self) -> i32 {
        use pvio_control::Error as Control;
        let errno = match self {
            Self::Control(Control::NoSwitch(_)) => Errno::ECONNREFUSED,
            Self::Control(Control::Permission(_)) => Errno::EACCES,
            Self::Control(Control::Silent(_)) => Errno::ETIMEDOUT,
            Self::Control(Control::Refused(refusal)) => match refusal.code {
                Code::Version => Errno::EPROTONOSUPPORT,
                Code::Invalid => Errno::EINVAL,
                Code::NotFound => Errno::ENOENT,
                Code::Taken => Errno::EBUSY,
                Code::Denied => Errno::EPERM,
                Code::Limit => Errno::ENOSPC,
                Code::Failed => Errno::EIO,
            },
            Self::Control(Control::Io(_, error)) | Self::System(error) => {
                error.raw_os_error().map_or(Errno::EIO, Errno::from_raw)
            }
            Self::Control(_) => Errno::EIO,
            Self::Invalid(_) => Errno::EINVAL,
            Self::Deleted(_) => Errno::ENODEV,
            Self::Disconnected(_) => Errno::ENOTCONN,
            Self::Send(SendError::Full) => Errno::EAGAIN,
            Self::Send(_) => Errno::EMSGSIZE,
            Self::Slab(_) => Errno::EPROTO,
        };
        errno as i32
    }
}
