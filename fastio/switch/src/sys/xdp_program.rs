// SPDX-License-Identifier: MIT
//! The XDP program that redirects every frame to our AF_XDP sockets. It is attached through a BPF
//! link, so the kernel detaches it when the daemon ends, even by a crash.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;

/// From `linux/bpf.h`.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;
const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_XDP: u32 = 37;
const REDIRECT_MAP: u32 = 51;
const XDP_DROP: u32 = 1;

/// `attributes` is the start of a `union bpf_attr`; the kernel takes the rest as zeros.
fn bpf(command: u32, attributes: &[u32]) -> nix::Result<i32> {
    // SAFETY: the size is that of the slice, and the callers keep alive what it points to.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
    };
    Errno::result(result as i32)
}

fn create(command: u32, attributes: &[u32]) -> nix::Result<OwnedFd> {
    // SAFETY: these commands return a new descriptor.
    bpf(command, attributes).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Returns the address of `target` as the two words of a 64-bit field in `bpf_attr`.
fn pointer_words<T: ?Sized>(target: &T) -> [u32; 2] {
    let address = std::ptr::from_ref(target).expose_provenance() as u64;
    [address as u32, (address >> 32) as u32]
}

fn instruction(code: u8, dst: u8, src: u8, offset: u16, immediate: u32) -> u64 {
    u64::from(code)
        | u64::from(dst | src << 4) << 8
        | u64::from(offset) << 16
        | u64::from(immediate) << 32
}

/// Attaches a program that redirects the frames of queue n to the nth socket, and drops those of
/// any other queue. Returns the BPF link and the XSKMAP, which must stay open while the port runs.
pub fn attach<'a>(
    interface: u32,
    sockets: impl ExactSizeIterator<Item = &'a OwnedFd>,
) -> nix::Result<[OwnedFd; 2]> {
    let map = create(MAP_CREATE, &[MAP_TYPE_XSKMAP, 4, 4, sockets.len() as u32])?;
    let map_number = map.as_raw_fd() as u32;
    for (queue, socket) in (0u32..).zip(sockets) {
        let socket = socket.as_raw_fd();
        bpf(
            MAP_UPDATE_ELEM,
            &[[map_number, 0], pointer_words(&queue), pointer_words(&socket)].concat(),
        )?;
    }
    let code = [
        instruction(0x61, 2, 1, 16, 0), // r2 = the context's rx_queue_index
        instruction(0x18, 1, 1, 0, map_number), // r1 = the map, in two instructions
        0,
        instruction(0xb7, 3, 0, 0, XDP_DROP), // r3 = the action if no socket is there
        instruction(0x85, 0, 0, 0, REDIRECT_MAP), // call
        instruction(0x95, 0, 0, 0, 0),        // exit
    ];
    let program = create(
        PROG_LOAD,
        &[[PROG_TYPE_XDP, code.len() as u32], pointer_words(&code), pointer_words(c"Dual MIT/GPL")]
            .concat(),
    )?;
    let link = create(LINK_CREATE, &[program.as_raw_fd() as u32, interface, ATTACH_XDP, 0])?;
    Ok([link, map])
}
