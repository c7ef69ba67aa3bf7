// SPDX-License-Identifier: MIT
//! The same work through libpvio's C and Rust interfaces, in each of their styles. `api.c` is the
//! C half, and mirrors [`RustPort`].

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{NonNull, from_mut};

use anyhow::{Result, anyhow};
use pvio::{Mode, Port, SendError, Slot};

use crate::Settings;
use crate::exchange::WINDOW;
use crate::load::{SERVED_BATCH, address};
use crate::ours::Ours;
use crate::rounds::Bench;
use crate::spread::NO_TARGET;
use crate::threads::{Apart, on_both_cpus, on_first_cpu, per_second, until_over};
use crate::who::{DIRECT, SERVED};

pub const SMALL: usize = 60;
const NUMBER: std::ops::Range<usize> = 16..24;

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum Style {
    /// Frames are written and read in the rings' buffers, with one sync for a batch.
    Rings,
    /// Frames are copied in by a call each, with one sync for a batch.
    Batched,
    /// One call sends a frame, and one receives it.
    Simple,
}

const STYLES: [(Style, &str); 3] =
    [(Style::Rings, "rings"), (Style::Batched, "push and recv"), (Style::Simple, "send and recv")];

/// A frame, and the number that its next copy has.
#[repr(C)]
pub struct Numbered<const SIZE: usize> {
    next: u64,
    frame: [u8; SIZE],
}

impl<const SIZE: usize> Numbered<SIZE> {
    pub fn from(end: usize) -> Self {
        let mut frame = std::array::from_fn(|at| at as u8);
        frame[..14]
            .copy_from_slice(&[&address(1 - end).0[..], &address(end).0, &[0x88, 0xb5]].concat());
        Self { next: 0, frame }
    }

    /// Returns how many frames to send now, so that those on their way to `receiver` fit any ring.
    #[inline(always)]
    pub fn batch_for(&self, receiver: &Self) -> u32 {
        let has_room = self.next - receiver.next + u64::from(SERVED_BATCH) <= WINDOW.into();
        if has_room { SERVED_BATCH } else { 0 }
    }

    #[inline(always)]
    fn write(&self, buffer: &mut [u8]) {
        buffer.copy_from_slice(&self.frame);
        buffer[NUMBER].copy_from_slice(&self.next.to_ne_bytes());
    }

    /// Whether that is a right copy, and later than the last.
    #[inline(always)]
    fn accept(&mut self, frame: &[u8]) -> bool {
        let Ok(frame) = <&[u8; SIZE]>::try_from(frame) else { return false };
        let number = u64::from_ne_bytes(frame[NUMBER].try_into().expect("eight bytes"));
        let is_right = frame[..NUMBER.start] == self.frame[..NUMBER.start]
            && frame[NUMBER.end..] == self.frame[NUMBER.end..]
            && number >= self.next;
        if is_right {
            self.next = number + 1;
        }
        is_right
    }
}

/// One way to use a port, for frames of `SIZE` bytes.
pub trait Api<const SIZE: usize>: Send + Sized {
    fn open(ours: &Ours<'_>, name: &str, mode: Mode) -> Result<Self>;
    /// Sends up to `most` frames.
    fn send(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<()>;
    /// Receives up to `most` frames, and returns how many were right.
    fn receive(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<u32>;
}

struct RustPort(Port);

impl<const SIZE: usize> Api<SIZE> for RustPort {
    fn open(ours: &Ours<'_>, name: &str, mode: Mode) -> Result<Self> {
        Ok(Self(ours.daemon.options().mode(mode).open(name)?))
    }

    fn send(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<()> {
        let (port, mut copy) = (&mut self.0, [0; SIZE]);
        for _ in 0..most {
            if style == Style::Rings {
                let Some(buffer) = port.tx().push(SIZE) else { break };
                frames.write(buffer);
            } else {
                frames.write(&mut copy);
                let sent = match style {
                    Style::Simple => port.send(&copy),
                    _ => port.tx().push_frame(&copy, Slot::default()).map_err(Into::into),
                };
                match sent {
                    Err(pvio::Error::Send(SendError::Full)) => break,
                    sent => sent?,
                }
            }
            frames.next += 1;
        }
        Ok(port.txsync()?)
    }

    fn receive(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<u32> {
        let (port, mut right) = (&mut self.0, 0);
        if style == Style::Rings {
            port.rxsync()?;
            for frame in port.rx().frames().take(most as usize) {
                right += u32::from(frames.accept(frame.data));
            }
            port.rx().release(most);
            return Ok(right);
        }
        for _ in 0..most {
            let Some(frame) = port.recv()? else { break };
            right += u32::from(frames.accept(frame.data));
        }
        Ok(right)
    }
}

unsafe extern "C" {
    fn api_open(dir: *const c_char, name: *const c_char, direct: bool) -> *mut c_void;
    fn api_send(
        port: *mut c_void,
        style: Style,
        frames: *mut c_void,
        size: usize,
        most: u32,
    ) -> c_int;
    fn api_receive(
        port: *mut c_void,
        style: Style,
        frames: *mut c_void,
        size: usize,
        most: u32,
    ) -> c_int;
    fn api_forward(from: *mut c_void, to: *mut c_void) -> c_int;
    fn pvio_close(port: *mut c_void);
    fn pvio_error() -> *const c_char;
}

pub struct CPort(NonNull<c_void>);

// SAFETY: any one thread may use a port at a time.
unsafe impl Send for CPort {}

fn c_error() -> anyhow::Error {
    // SAFETY: it returns a string that lasts until this thread's next failure.
    anyhow!("{}", unsafe { CStr::from_ptr(pvio_error()) }.to_string_lossy())
}

impl<const SIZE: usize> Api<SIZE> for CPort {
    fn open(ours: &Ours<'_>, name: &str, mode: Mode) -> Result<Self> {
        let (dir, name) =
            (CString::new(ours.daemon.dir().as_os_str().as_bytes())?, CString::new(name)?);
        // SAFETY: both strings outlast the call.
        let port = unsafe { api_open(dir.as_ptr(), name.as_ptr(), mode == Mode::Direct) };
        NonNull::new(port).map(Self).ok_or_else(c_error)
    }

    fn send(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<()> {
        // SAFETY: the port is open.
        let result =
            unsafe { api_send(self.0.as_ptr(), style, from_mut(frames).cast(), SIZE, most) };
        if result < 0 { Err(c_error()) } else { Ok(()) }
    }

    fn receive(&mut self, style: Style, frames: &mut Numbered<SIZE>, most: u32) -> Result<u32> {
        // SAFETY: the port is open.
        let result =
            unsafe { api_receive(self.0.as_ptr(), style, from_mut(frames).cast(), SIZE, most) };
        result.try_into().map_err(|_| c_error())
    }
}

impl CPort {
    /// Sends a copy of each frame that has arrived through `to`.
    pub fn forward(&mut self, to: &mut Self) -> Result<()> {
        // SAFETY: both ports are open.
        let result = unsafe { api_forward(self.0.as_ptr(), to.0.as_ptr()) };
        if result < 0 { Err(c_error()) } else { Ok(()) }
    }
}

impl Drop for CPort {
    fn drop(&mut self) {
        // SAFETY: the port is open, and is not used again.
        unsafe { pvio_close(self.0.as_ptr()) }
    }
}

/// Direct ends have a CPU each, and served ends share a thread. Returns the Mpps that were right.
pub fn run<A: Api<SIZE>, const SIZE: usize>(
    settings: &Settings,
    ours: &Ours<'_>,
    mode: Mode,
    style: Style,
) -> Result<f64> {
    let end = |name| A::open(ours, name, mode).map(|port| Apart((port, Numbered::from(0))));
    let (Apart((sender, sent)), Apart((receiver, got))) = (&mut end("a")?, &mut end("b")?);
    receiver.send(style, &mut Numbered::from(1), 1)?;
    ours.daemon.await_address("b")?;
    let (time, batch) = (settings.time, SERVED_BATCH);
    let rate = if mode == Mode::Direct {
        let send = || sender.send(style, sent, batch);
        let receive = || receiver.receive(style, got, batch).map(u64::from);
        on_both_cpus(settings, |over| until_over(over, send), |_| per_second(time, receive))?.1
    } else {
        let turn = || {
            let most = sent.batch_for(got);
            sender.send(style, sent, most)?;
            receiver.receive(style, got, batch).map(u64::from)
        };
        on_first_cpu(settings, || per_second(time, turn))?
    };
    Ok(rate / 1e6)
}

pub fn calls(bench: &mut Bench<'_>) -> Result<()> {
    let (settings, ours) = (bench.settings, bench.ours);
    for (mode, who) in [(Mode::Direct, DIRECT), (Mode::Served, SERVED)] {
        let found = bench.rounds(|round| {
            for (style, _) in STYLES {
                round.run(|| run::<RustPort, SMALL>(settings, ours, mode, style))?;
                round.run(|| run::<CPort, SMALL>(settings, ours, mode, style))?;
            }
            Ok(())
        })?;
        for ((style, name), pair) in STYLES.into_iter().zip(found.chunks(2)) {
            let [rust, c] = ["Rust", "C"].map(|language| format!("{language}, {name}, {SMALL} B"));
            bench.figure(&rust, who, "Mpps", &pair[0], "");
            bench.figure(&c, who, "Mpps", &pair[1], "");
            bench.ratio(&c, (who, &pair[1]), (who.called("Rust"), &pair[0]), NO_TARGET);
            if style != Style::Rings {
                bench.ratio(&rust, (who, &pair[0]), (who.called("rings"), &found[0]), NO_TARGET);
            }
        }
    }
    Ok(())
}
