// SPDX-License-Identifier: MIT
//! netmap programs beside the same programs on libpvio's rings: a sender with a receiver, and a
//! forwarder between two libpvio programs. `netmap.c` has the netmap programs.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::{NonNull, from_mut, null};
use std::{env, io};

use anyhow::{Context, Result};
use pvio::Mode;

use super::api::{Api, CPort, Numbered, SMALL, Style, run};
use crate::Settings;
use crate::exchange::WINDOW;
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::{NO_TARGET, Target, at_least};
use crate::threads::{Apart, on_both_cpus, on_first_cpu, per_second, until_over};
use crate::who::{DIRECT, SERVED};

const LARGE: usize = 1500;
/// The forwarder has `left` and `right`.
const CHAIN: [&str; 4] = ["from,peer=left", "left", "right,peer=to", "to"];

unsafe extern "C" {
    fn nm_open(
        name: *const c_char,
        request: *const c_void,
        flags: u64,
        parent: *const c_void,
    ) -> *mut c_void;
    fn nm_close(port: *mut c_void) -> c_int;
    fn netmap_send(port: *mut c_void, frames: *mut c_void, size: usize, most: u32) -> c_int;
    fn netmap_receive(port: *mut c_void, frames: *mut c_void, size: usize, most: u32) -> c_int;
    fn netmap_forward(from: *mut c_void, to: *mut c_void) -> c_int;
}

struct NetmapPort(NonNull<c_void>);

// SAFETY: any thread may use a netmap descriptor.
unsafe impl Send for NetmapPort {}

/// The library has printed the cause of a failure.
fn counted(result: c_int) -> Result<u32> {
    result.try_into().map_err(|_| io::Error::last_os_error()).context("a netmap sync failed")
}

impl<const SIZE: usize> Api<SIZE> for NetmapPort {
    fn open(ours: &Ours<'_>, name: &str, mode: Mode) -> Result<Self> {
        let name = CString::new(format!("vale0:{name}"))?;
        // SAFETY: between runs, no other thread reads the environment. The name outlasts the call.
        let port = unsafe {
            env::set_var("PVIO_DIR", ours.daemon.dir());
            env::set_var("PVIO_NETMAP_MODE", mode.to_string());
            nm_open(name.as_ptr(), null(), 0, null())
        };
        NonNull::new(port).map(Self).with_context(|| format!("cannot open {name:?}"))
    }

    fn send(&mut self, _: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<()> {
        // SAFETY: the port is open.
        counted(unsafe { netmap_send(self.0.as_ptr(), from_mut(frames).cast(), SIZE, most) })
            .map(drop)
    }

    fn receive(&mut self, _: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<u32> {
        // SAFETY: the port is open.
        counted(unsafe { netmap_receive(self.0.as_ptr(), from_mut(frames).cast(), SIZE, most) })
    }
}

impl NetmapPort {
    /// Swaps the buffer of each frame that has arrived into a slot of `to`, and sends those.
    fn forward(&mut self, to: &mut Self) -> Result<()> {
        // SAFETY: both ports are open.
        counted(unsafe { netmap_forward(self.0.as_ptr(), to.0.as_ptr()) }).map(drop)
    }
}

impl Drop for NetmapPort {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is not used again.
        unsafe { nm_close(self.0.as_ptr()) };
    }
}

/// The two ends share a thread. A direct forwarder has the other CPU, and a served one joins the
/// ends, since the leader has that CPU. Returns the Mpps that were right.
fn forwarded<A: Api<SIZE>, const SIZE: usize>(
    settings: &Settings,
    ours: &Ours<'_>,
    mode: Mode,
    forward: fn(&mut A, &mut A) -> Result<()>,
) -> Result<f64> {
    let end = |name| <CPort as Api<SIZE>>::open(ours, name, mode);
    let Apart((left, right)) =
        &mut Apart((A::open(ours, "left", mode)?, A::open(ours, "right", mode)?));
    let Apart((sender, receiver, sent, got)) =
        &mut Apart((end("from")?, end("to")?, Numbered::<SIZE>::from(0), Numbered::from(0)));
    let mut ends = || {
        let most = sent.batch_for(got);
        sender.send(Style::Rings, sent, most)?;
        receiver.receive(Style::Rings, got, WINDOW).map(u64::from)
    };
    let (time, mut middle) = (settings.time, || forward(left, right));
    let rate = if mode == Mode::Direct {
        on_both_cpus(settings, |over| until_over(over, middle), |_| per_second(time, ends))?.1
    } else {
        on_first_cpu(settings, || per_second(time, || middle().and_then(|()| ends())))?
    };
    Ok(rate / 1e6)
}

fn of_size<const SIZE: usize>(
    bench: &mut Bench<'_>,
    chain: &Ours<'_>,
    target: Target,
) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    for (mode, who) in [(Mode::Direct, DIRECT), (Mode::Served, SERVED)] {
        let found = bench.rounds(|round| {
            round.run(|| run::<NetmapPort, SIZE>(settings, ours, mode, Style::Rings))?;
            round.run(|| run::<CPort, SIZE>(settings, ours, mode, Style::Rings))?;
            round.run(|| forwarded::<_, SIZE>(settings, chain, mode, NetmapPort::forward))?;
            round.run(|| forwarded::<_, SIZE>(settings, chain, mode, CPort::forward)).map(drop)
        })?;
        let (netmap, libpvio) = (who.called("netmap API"), who.called("libpvio"));
        for (work, pair) in ["pair", "forwarder"].into_iter().zip(found.chunks(2)) {
            let rates = [(netmap, &pair[0]), (libpvio, &pair[1])];
            bench.compare(
                &format!("{work}, {SIZE} B"),
                "Mpps",
                rates,
                &[(netmap, libpvio, target)],
            );
        }
    }
    Ok(())
}

pub fn programs(bench: &mut Bench<'_>) -> Result<()> {
    let chain = Ours::start(bench.settings, &CHAIN.map(|port| format!("--port=app:{port}")))?;
    of_size::<SMALL>(bench, &chain, at_least(0.5))?;
    of_size::<LARGE>(bench, &chain, NO_TARGET)
}
