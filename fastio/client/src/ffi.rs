// SPDX-License-Identifier: MIT
//! The C API. `include/pvio.h` documents each function, and what its pointers must be.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;
use std::{fmt, slice};

use nix::errno::Errno;

use crate::{Error, Events, Mode, Options, Port, Ring, Slot};

const DIRECT: u32 = 1;
const GATED: u32 = 4;
const EXISTING: u32 = 2;

/// `struct pvio_options`.
#[repr(C)]
struct RawOptions {
    size: u32,
    flags: u32,
    offloads: u32,
    patience_ms: u32,
    dir: *const c_char,
}

thread_local! {
    /// The text that `pvio_error()` returns. It is not on the heap, because a full or empty ring is
    /// a failure on the data path.
    static MESSAGE: RefCell<[u8; 512]> = const { RefCell::new([0; 512]) };
}

/// Records the message for `pvio_error()`, and returns the negative errno.
fn fail(errno: i32, why: impl fmt::Display) -> c_int {
    MESSAGE.with_borrow_mut(|message| {
        let room = message.len() - 1;
        // A message that is too long is cut, and ends at the last byte, which stays 0.
        let _ = write!(&mut message[..room], "{why}\0");
    });
    -errno
}

fn to_c_result(result: Result<c_int, Error>) -> c_int {
    result.unwrap_or_else(|error| fail(error.errno(), &error))
}

/// # Safety
/// `raw` is null, or points to as many bytes as its first field says.
unsafe fn read_options(raw: *const RawOptions) -> Result<Options, Error> {
    let mut options = Options::new();
    if raw.is_null() {
        return Ok(options);
    }
    // SAFETY: the caller's promise.
    let bytes =
        unsafe { slice::from_raw_parts(raw.cast::<u8>(), raw.cast::<u32>().read() as usize) };
    let Some(later) = bytes.get(size_of::<RawOptions>()..) else {
        return Err(Error::Invalid(
            "the options' size is not set; start from PVIO_OPTIONS_INIT".into(),
        ));
    };
    // SAFETY: it is large enough, by the check above.
    let raw = unsafe { &*raw };
    if raw.flags & !(DIRECT | EXISTING) != 0 || later.iter().any(|&byte| byte != 0) {
        return Err(Error::Invalid(
            "this libpvio does not know one of the options; install a newer one".into(),
        ));
    }
    if !raw.dir.is_null() {
        // SAFETY: a C string, as the header asks.
        options = options.dir(OsStr::from_bytes(unsafe { CStr::from_ptr(raw.dir) }.to_bytes()));
    }
    if raw.patience_ms != 0 {
        options = options.patience(Duration::from_millis(raw.patience_ms.into()));
    }
    let mode = if raw.flags & DIRECT != 0 { Mode::Direct } else { Mode::Served };
    Ok(options.mode(mode).offloads(raw.offloads).create(raw.flags & EXISTING == 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_open(
    name: *const c_char,
    options: *const RawOptions,
    port: *mut *mut Port,
) -> c_int {
    if name.is_null() || port.is_null() {
        return fail(Errno::EINVAL as i32, "pvio_open needs a name, and a place for the port");
    }
    // SAFETY: as the header asks.
    let (name, options) =
        unsafe { (CStr::from_ptr(name).to_string_lossy(), read_options(options)) };
    let mut opened = std::ptr::null_mut();
    let result = options
        .and_then(|options| options.open(&name))
        .map(|port| opened = Box::into_raw(Box::new(port)));
    // SAFETY: as the header asks.
    unsafe { port.write(opened) };
    to_c_result(result.map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn pvio_close(port: Option<Box<Port>>) {
    drop(port);
}

#[unsafe(no_mangle)]
extern "C" fn pvio_error() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn pvio_queue_count(_: &Port) -> u32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn pvio_tx_ring(port: &mut Port, queue: u32) -> Option<&mut Ring> {
    (queue == 0).then(|| port.tx.ring_mut())
}

#[unsafe(no_mangle)]
extern "C" fn pvio_rx_ring(port: &mut Port, queue: u32) -> Option<&mut Ring> {
    (queue == 0).then(|| port.rx.ring_mut())
}

#[unsafe(no_mangle)]
extern "C" fn pvio_txsync(port: &mut Port) -> c_int {
    to_c_result(port.txsync().map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn pvio_rxsync(port: &mut Port) -> c_int {
    to_c_result(port.rxsync().map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn pvio_sync(port: &mut Port) -> c_int {
    to_c_result(port.sync().map(|()| 0))
}

#[unsafe(no_mangle)]
extern "C" fn pvio_wait(port: &mut Port, events: c_int, timeout_ms: c_int) -> c_int {
    let timeout = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
    match port.wait_or_signal(Events(events as u32), timeout).transpose() {
        Some(result) => to_c_result(result.map(|ready| ready.0 as c_int)),
        None => fail(Errno::EINTR as i32, "a signal interrupted the wait"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn pvio_prepare_wait(port: &mut Port, events: c_int) -> c_int {
    to_c_result(port.prepare_wait(Events(events as u32)).map(|ready| ready.0 as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn pvio_fd(port: &Port) -> c_int {
    port.as_fd().as_raw_fd()
}

/// # Safety
/// `start` is null, or points to `len` bytes.
unsafe fn frame<'a>(start: *const u8, len: usize) -> &'a [u8] {
    if start.is_null() || len > crate::FRAME_MAX {
        // An empty frame fails with EMSGSIZE, which is the right error for these too.
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(start, len) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_send(port: &mut Port, start: *const u8, len: usize) -> c_int {
    // SAFETY: as the header asks.
    to_c_result(port.send(unsafe { frame(start, len) }).map(|()| len as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_push(port: &mut Port, start: *const u8, len: usize) -> c_int {
    // SAFETY: as the header asks.
    unsafe { pvio_push_like(port, start, len, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_push_like(
    port: &mut Port,
    start: *const u8,
    len: usize,
    like: Option<&Slot>,
) -> c_int {
    // SAFETY: as the header asks.
    let pushed =
        port.tx.push_frame(unsafe { frame(start, len) }, like.copied().unwrap_or_default());
    to_c_result(pushed.map(|()| len as c_int).map_err(Error::from))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_send_each(
    port: &mut Port,
    header: &[u8; crate::FRAME_MIN],
    count: u32,
    len: usize,
    fill: unsafe extern "C" fn(*mut c_void, *mut u8, usize),
    context: *mut c_void,
) -> c_int {
    // SAFETY: as the header asks.
    let fill = |frame: &mut [u8]| unsafe { fill(context, frame.as_mut_ptr(), frame.len()) };
    let count = count.min(c_int::MAX as u32);
    to_c_result(port.send_each(header, count, len, fill).map(|sent| sent as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_recv(port: &mut Port, buffer: *mut u8, size: usize) -> c_int {
    // SAFETY: as the header asks.
    unsafe { pvio_recv_slot(port, buffer, size, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvio_recv_slot(
    port: &mut Port,
    buffer: *mut u8,
    size: usize,
    slot: Option<&mut MaybeUninit<Slot>>,
) -> c_int {
    if port.rx.space() == 0
        && let Err(error) = port.rxsync()
    {
        return to_c_result(Err(error));
    }
    let Some(frame) = port.rx.peek(0) else {
        return fail(Errno::EAGAIN as i32, "no frame has arrived");
    };
    let len = frame.data.len();
    if len > size {
        return fail(
            Errno::EMSGSIZE as i32,
            format_args!("the frame has {len} bytes; pass a buffer that large"),
        );
    }
    if let Some(slot) = slot {
        slot.write(frame.slot);
    }
    // SAFETY: the buffer has `size` bytes, as the header asks.
    unsafe { buffer.copy_from(frame.data.as_ptr(), len) };
    port.rx.release(1);
    len as c_int
}

#[unsafe(no_mangle)]
extern "C" fn pvio_epoch(port: &Port) -> u32 {
    port.epoch()
}

#[unsafe(no_mangle)]
extern "C" fn pvio_carrier(port: &Port) -> c_int {
    port.has_carrier().into()
}

#[unsafe(no_mangle)]
extern "C" fn pvio_flags(port: &Port) -> u32 {
    match port.mode() {
        Mode::Direct => DIRECT,
        Mode::Gated => GATED,
        _ => 0,
    }
}
