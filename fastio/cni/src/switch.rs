// SPDX-License-Identifier: MIT
//! Asking the daemon.

use std::os::fd::OwnedFd;

use pvio_control::{self as control, CHANGE_PATIENCE, Client, Dir, PATIENCE, Request};
use serde::de::DeserializeOwned;

use crate::error::{Code, Error};

/// A daemon that has just answered.
pub struct Switch {
    client: Client,
    /// Its network namespace.
    pub namespace: OwnedFd,
    pub user: u32,
}

impl Switch {
    /// It asks a question first, so that a daemon which is stopped finds no change queued when it goes on.
    pub fn connect(dir: &Dir) -> Result<Self, control::Error> {
        let mut client = Client::connect(&dir.control())?;
        client.ask(&Request::Namespace)?;
        let ((), mut descriptors) = client.reply(PATIENCE)?;
        let none = || control::Code::Failed.because("the switch sent no namespace; restart it");
        Ok(Self {
            namespace: descriptors.pop().ok_or_else(none)?,
            user: client.daemons_user()?,
            client,
        })
    }

    pub fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, control::Error> {
        self.client.ask(request)?;
        Ok(self.client.reply(CHANGE_PATIENCE)?.0)
    }

    /// For a request about one port. Returns `None` if there is no such port.
    pub fn call_about<T: DeserializeOwned>(
        &mut self,
        request: &Request,
    ) -> Result<Option<T>, control::Error> {
        match self.call(request) {
            Err(control::Error::Refused(it)) if it.code == control::Code::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }
}

impl From<control::Error> for Error {
    fn from(error: control::Error) -> Self {
        match &error {
            control::Error::NoSwitch(path) => Code::TryAgain.because(format!(
                "no switch is running at {path:?}; start one, or name its directory with \"dir\" in the network's configuration"
            )),
            control::Error::Silent(_) => Code::TryAgain.because(error),
            control::Error::Refused(refusal) => match refusal.code {
                control::Code::Invalid | control::Code::Denied => Code::Config,
                control::Code::Limit => Code::TryAgain,
                _ => Code::Refused,
            }
            .because(error),
            _ => Code::Io.because(error),
        }
    }
}
