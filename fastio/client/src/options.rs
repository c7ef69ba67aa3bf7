// SPDX-License-Identifier: MIT
//! The options for opening a port, and the choice of the socket to open it through.
#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::time::Duration;

use pvio_control::{Attach, Client, Dir, Mode, Request, check_name};
use pvio_core::abi::LAYOUT;

use crate::{Error, Port, guest};

/// How to open a port. By default it is served, accepts no offloads, and is created if it does not
/// exist.
#[derive(Clone, Debug)]
pub struct Options {
    dir: Option<PathBuf>,
    mode: Mode,
    offloads: u32,
    create: bool,
    pub(crate) patience: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dir: None,
            mode: Mode::Served,
            offloads: 0,
            create: true,
            patience: Duration::from_secs(5),
        }
    }
}

/// Where and how a port was opened. The port keeps this so that it can reconnect to a new switch.
#[derive(Debug)]
pub(crate) struct Target {
    sockets: Vec<PathBuf>,
    /// Inside a guest, the driver's device, which is used instead of the sockets.
    pub device: Option<PathBuf>,
    pub request: Request,
}

impl Target {
    /// Connects to the first socket that accepts. If none does, it returns the most useful error:
    /// one such as a missing permission, or else that of the control socket.
    pub fn connect(&self) -> Result<Client, Error> {
        let mut failures = Vec::new();
        for socket in &self.sockets {
            match Client::connect(socket) {
                Ok(client) => return Ok(client),
                Err(error) => failures.push(error),
            }
        }
        let informative =
            failures.iter().position(|error| !matches!(error, pvio_control::Error::NoSwitch(_)));
        let control =
            self.sockets.iter().position(|socket| socket.extension() == Some("ctl".as_ref()));
        Err(failures.swap_remove(informative.or(control).unwrap_or(0)).into())
    }
}

impl Options {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the switch's directory. The default is `$PVIO_DIR`, `$XDG_RUNTIME_DIR/pvio` or
    /// `/run/pvio`.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Sets who runs the body. Direct mode needs a switch that was started with `--allow-direct`.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Sets the `OFFLOAD_` flags for the offload work that the program accepts in received frames.
    /// The switch does all other such work before it delivers a frame.
    pub fn offloads(mut self, offloads: u32) -> Self {
        self.offloads = offloads;
        self
    }

    /// Sets whether a port that does not exist is created, and kept for as long as it is open.
    /// Creating one needs access to the control socket.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Sets how long the switch may be gone before syncs fail with [`Error::Disconnected`]. The
    /// default is 5 seconds.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// Opens the `app` port of that name, or the one at that socket if the name has a `/`. Inside a
    /// guest, it opens the guest's own `vm` port of that name.
    ///
    /// It fails if no switch answers, if the port is in use, or if it does not exist and may not be
    /// created.
    pub fn open(&self, name: &str) -> Result<Port, Error> {
        let mut attach = Attach {
            name: None,
            create: self.create,
            mode: self.mode,
            offloads: self.offloads,
            layout: Some(format!("{LAYOUT:016x}")),
        };
        let mut sockets = vec![PathBuf::from(name)];
        if !name.contains('/') {
            check_name(name).map_err(Error::Invalid)?;
            let dir = Dir::to_use(self.dir.clone());
            sockets = vec![dir.port(name), dir.control()];
            // A port's own socket grants direct mode only if it was told to.
            if self.mode == Mode::Direct {
                sockets.reverse();
            }
            attach.name = Some(name.to_owned());
        }
        self.open_at(sockets, guest::find(name), Request::Attach(attach))
    }

    /// Opens a mirror port, which gets a copy of the frames from and to the port `watch`, or of all
    /// frames if that is `None`. The copies may have any offload. It needs access to the control
    /// socket.
    pub fn monitor(&self, watch: Option<&str>) -> Result<Port, Error> {
        self.open_monitor(Request::Monitor { watch: watch.map(str::to_owned), vlan: None })
    }

    /// For `pvio dump`, which has more to ask of a monitor.
    #[doc(hidden)]
    pub fn open_monitor(&self, request: Request) -> Result<Port, Error> {
        self.open_at(vec![Dir::to_use(self.dir.clone()).control()], None, request)
    }

    fn open_at(
        &self,
        sockets: Vec<PathBuf>,
        device: Option<PathBuf>,
        request: Request,
    ) -> Result<Port, Error> {
        // The program may change its directory before the port has to reconnect.
        let sockets = sockets.iter().map(std::path::absolute).collect::<Result<_, _>>()?;
        Port::open(Target { sockets, device, request }, self.patience)
    }
}
