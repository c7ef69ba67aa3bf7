// SPDX-License-Identifier: MIT
//! A port's own listening socket. The port accepts clients on it, while the registry may move it,
//! give it away or make it again from another thread.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use nix::sys::socket::SockType;
use nix::unistd::getegid;
use pvio_control::{Code, Dir, FileMode, Owner, PortSpec, Refusal};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::{OpenError, Opening, Resource, Saved};
use crate::sys::socket_file::SocketFile;
use crate::sys::{lock, socket};

/// To put a socket in another user's directory, and give it to that user.
pub const SOCKET_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE);

/// Where a socket should be, and who may use it.
#[derive(Clone, PartialEq, Eq)]
struct Place {
    path: PathBuf,
    owner: Owner,
    mode: FileMode,
}

impl Place {
    fn of(spec: &PortSpec, dir: &Dir) -> Self {
        let (owner, mode) = (spec.owner.unwrap_or_default(), spec.mode.unwrap_or_default());
        Self { path: spec.socket_path(dir), owner, mode }
    }
}

#[derive(Clone)]
struct Bound {
    fd: Arc<OwnedFd>,
    file: SocketFile,
}

impl Bound {
    fn close(self) {
        self.file.remove();
        socket::dismiss_listener(&self.fd);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct KeptSocket {
    socket: Option<SocketFile>,
}

/// What a socket carries.
#[derive(Clone, Copy)]
struct Protocol {
    kind: SockType,
    /// Whether its clients may send descriptors.
    takes_descriptors: bool,
}

pub struct Listener {
    protocol: Protocol,
    /// The error says why there is no socket for now. The lock is never held over a system call.
    state: Mutex<(Place, Result<Bound, String>)>,
}

fn classify(refusal: Refusal) -> OpenError {
    match refusal.code {
        Code::NotFound => OpenError::Missing(refusal),
        Code::Limit | Code::Taken => OpenError::Busy(refusal),
        _ => OpenError::Impossible(refusal),
    }
}

fn bind(place: &Place, protocol: Protocol) -> Result<Bound, Refusal> {
    let (fd, file) = SocketFile::listen_as(protocol.kind, &place.path, place.owner, place.mode)?;
    if !protocol.takes_descriptors {
        socket::refuse_descriptors(&fd);
    }
    Ok(Bound { fd: Arc::new(fd), file })
}

impl Listener {
    /// The [`Kind::resources`](super::Kind) of a port that has a socket.
    pub fn resources(spec: &PortSpec, dir: &Dir) -> Vec<Resource> {
        let what = format!("the socket {:?}", spec.socket_path(dir));
        vec![Resource { what, fix: "give each its own path" }]
    }

    /// Takes over the socket that an earlier daemon saved, or makes one.
    pub fn open(
        opening: &mut Opening<'_>,
        takes_descriptors: bool,
    ) -> Result<Arc<Self>, OpenError> {
        Self::open_for(opening, Protocol { kind: SockType::Stream, takes_descriptors })
    }

    /// As [`Listener::open`], for clients that send whole messages with descriptors.
    pub fn open_seqpacket(opening: &mut Opening<'_>) -> Result<Arc<Self>, OpenError> {
        Self::open_for(opening, Protocol { kind: SockType::SeqPacket, takes_descriptors: true })
    }

    fn open_for(opening: &mut Opening<'_>, protocol: Protocol) -> Result<Arc<Self>, OpenError> {
        let place = Place::of(opening.spec, opening.dir);
        let file = opening.kept_state::<KeptSocket>().socket.filter(SocketFile::exists);
        let bound = match opening.kept.take("listener").ok().zip(file) {
            Some((fd, file)) => Ok(Bound { fd: Arc::new(fd), file }),
            None => bind(&place, protocol),
        };
        let bound = match bound {
            // A port that was taken over may have a client, which does not need the socket.
            Err(refusal) if opening.kept.record.is_null() => return Err(classify(refusal)),
            bound => bound.map_err(|refusal| refusal.message),
        };
        Ok(Arc::new(Self { protocol, state: Mutex::new((place, bound)) }))
    }

    fn bound(&self) -> Option<Bound> {
        lock(&self.state).1.clone().ok()
    }

    fn replace(&self, place: Place, bound: Result<Bound, String>) {
        let (_, old) = std::mem::replace(&mut *lock(&self.state), (place, bound));
        old.into_iter().for_each(Bound::close);
    }

    /// The socket as it is now. One that has been replaced is shut down, so a poll on it returns.
    pub fn fd(&self) -> Option<Arc<OwnedFd>> {
        self.bound().map(|bound| bound.fd)
    }

    pub fn path(&self) -> PathBuf {
        lock(&self.state).0.path.clone()
    }

    /// Why there is no socket for now.
    pub fn problem(&self) -> Option<String> {
        lock(&self.state).1.clone().err()
    }

    /// What [`Listener::open`] needs to take it over.
    pub fn save(&self) -> Saved {
        let (fd, socket) = self.bound().map(|bound| (bound.fd, bound.file)).unzip();
        let state = serde_json::to_value(KeptSocket { socket }).unwrap_or_default();
        Saved { state, descriptors: fd.into_iter().map(|fd| ("listener", fd as _)).collect() }
    }

    /// Gives it the path, owner and mode of `spec`. Clients that have connected stay so.
    pub fn change(&self, spec: &PortSpec, dir: &Dir) -> Result<(), OpenError> {
        let (old, new) = (lock(&self.state).0.clone(), Place::of(spec, dir));
        match self.bound().filter(|bound| old.path == new.path && bound.file.exists()) {
            _ if old == new => {}
            Some(bound) => {
                let gid = new.owner.gid.or(old.owner.gid.map(|_| getegid().as_raw()));
                bound.file.set_access(Owner { gid, ..new.owner }, new.mode).map_err(classify)?;
                lock(&self.state).0 = new;
            }
            None => {
                let bound = bind(&new, self.protocol).map_err(classify)?;
                self.replace(new, Ok(bound));
            }
        }
        Ok(())
    }

    /// Makes the socket again if its file has gone. Returns whether anything has changed.
    pub fn repair(&self) -> bool {
        let (place, bound) = lock(&self.state).clone();
        if bound.as_ref().is_ok_and(|bound| bound.file.exists()) {
            return false;
        }
        // The old socket goes first, because the new file may get the old one's inode.
        if bound.is_ok() {
            self.replace(place.clone(), Err("its socket is being made again".to_owned()));
        }
        // What somebody else has put there is left alone. Even a test connection could disturb it.
        let made = match place.path.symlink_metadata() {
            Ok(_) => Err(format!(
                "something else is at {:?}, where its socket belongs; move that",
                place.path
            )),
            Err(_) => bind(&place, self.protocol).map_err(|refusal| refusal.message),
        };
        let is_news = made.is_ok() || made.as_ref().err() != bound.as_ref().err();
        self.replace(place, made);
        is_news
    }

    /// Removes its file, and turns away the clients that wait.
    pub fn close(&self) {
        let place = lock(&self.state).0.clone();
        self.replace(place, Err("its port has been deleted".to_owned()));
    }
}
