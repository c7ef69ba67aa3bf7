// SPDX-License-Identifier: GPL-2.0-only OR MIT
// Generated from the C headers by `make bindings`. Do not edit.
/** Where a frame lies, and which offload work it still needs. In a chain, the
 first slot's fields after len describe the whole frame.*/
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct Slot {
    /// Where the buffer starts, in bytes from the start of the slab.
    pub offset: u32,
    /// The buffer's length in bytes.
    pub len: u32,
    /// Any of the SLOT_ flags.
    pub flags: u8,
    /// The distance from csum_start to the checksum field.
    pub csum_offset: u8,
    /// Where the checksummed bytes start in the frame.
    pub csum_start: u16,
    /// The payload bytes in each segment.
    pub gso_size: u16,
    /// The 802.1Q tag to insert.
    pub vlan_tci: u16,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of Slot"][::std::mem::size_of::<Slot>() - 16usize];
    ["Alignment of Slot"][::std::mem::align_of::<Slot>() - 4usize];
    ["Offset of field: Slot::offset"][::std::mem::offset_of!(Slot, offset) - 0usize];
    ["Offset of field: Slot::len"][::std::mem::offset_of!(Slot, len) - 4usize];
    ["Offset of field: Slot::flags"][::std::mem::offset_of!(Slot, flags) - 8usize];
    [
        "Offset of field: Slot::csum_offset",
    ][::std::mem::offset_of!(Slot, csum_offset) - 9usize];
    [
        "Offset of field: Slot::csum_start",
    ][::std::mem::offset_of!(Slot, csum_start) - 10usize];
    [
        "Offset of field: Slot::gso_size",
    ][::std::mem::offset_of!(Slot, gso_size) - 12usize];
    [
        "Offset of field: Slot::vlan_tci",
    ][::std::mem::offset_of!(Slot, vlan_tci) - 14usize];
};
/** The port owns the slots from head up to tail: empty ones on a transmit ring,
 full ones on a receive ring. Both count up through all 32 bits, and index i
 means slot i & (slot_count - 1).

 A side that is about to sleep stores a non-zero ticket that differs from its
 last, fences, and looks at the ring once more. The other side moves its
 index, fences, and rings the doorbell once for each ticket. Only the sleeper
 clears its word.*/
#[repr(C)]
#[derive(Debug)]
pub struct SlabRing {
    pub slots_offset: ::std::sync::atomic::AtomicU32,
    /// a power of two
    pub slot_count: ::std::sync::atomic::AtomicU32,
    /// transmit: the port's to lay out as it likes
    pub buffers_offset: ::std::sync::atomic::AtomicU32,
    pub buffers_size: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved0: [::std::sync::atomic::AtomicU32; 28usize],
    /// the port writes
    pub head: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved1: [::std::sync::atomic::AtomicU32; 31usize],
    /// the switch writes
    pub tail: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved2: [::std::sync::atomic::AtomicU32; 31usize],
    pub port_sleeps: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved3: [::std::sync::atomic::AtomicU32; 15usize],
    pub switch_sleeps: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved4: [::std::sync::atomic::AtomicU32; 15usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of SlabRing"][::std::mem::size_of::<SlabRing>() - 512usize];
    ["Alignment of SlabRing"][::std::mem::align_of::<SlabRing>() - 4usize];
    [
        "Offset of field: SlabRing::slots_offset",
    ][::std::mem::offset_of!(SlabRing, slots_offset) - 0usize];
    [
        "Offset of field: SlabRing::slot_count",
    ][::std::mem::offset_of!(SlabRing, slot_count) - 4usize];
    [
        "Offset of field: SlabRing::buffers_offset",
    ][::std::mem::offset_of!(SlabRing, buffers_offset) - 8usize];
    [
        "Offset of field: SlabRing::buffers_size",
    ][::std::mem::offset_of!(SlabRing, buffers_size) - 12usize];
    [
        "Offset of field: SlabRing::reserved0",
    ][::std::mem::offset_of!(SlabRing, reserved0) - 16usize];
    [
        "Offset of field: SlabRing::head",
    ][::std::mem::offset_of!(SlabRing, head) - 128usize];
    [
        "Offset of field: SlabRing::reserved1",
    ][::std::mem::offset_of!(SlabRing, reserved1) - 132usize];
    [
        "Offset of field: SlabRing::tail",
    ][::std::mem::offset_of!(SlabRing, tail) - 256usize];
    [
        "Offset of field: SlabRing::reserved2",
    ][::std::mem::offset_of!(SlabRing, reserved2) - 260usize];
    [
        "Offset of field: SlabRing::port_sleeps",
    ][::std::mem::offset_of!(SlabRing, port_sleeps) - 384usize];
    [
        "Offset of field: SlabRing::reserved3",
    ][::std::mem::offset_of!(SlabRing, reserved3) - 388usize];
    [
        "Offset of field: SlabRing::switch_sleeps",
    ][::std::mem::offset_of!(SlabRing, switch_sleeps) - 448usize];
    [
        "Offset of field: SlabRing::reserved4",
    ][::std::mem::offset_of!(SlabRing, reserved4) - 452usize];
};
#[repr(C)]
#[derive(Debug)]
pub struct SlabQueue {
    pub tx: SlabRing,
    pub rx: SlabRing,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of SlabQueue"][::std::mem::size_of::<SlabQueue>() - 1024usize];
    ["Alignment of SlabQueue"][::std::mem::align_of::<SlabQueue>() - 4usize];
    ["Offset of field: SlabQueue::tx"][::std::mem::offset_of!(SlabQueue, tx) - 0usize];
    ["Offset of field: SlabQueue::rx"][::std::mem::offset_of!(SlabQueue, rx) - 512usize];
};
/// At offset 0. The switch writes it and never reads it.
#[repr(C)]
#[derive(Debug)]
pub struct SlabHeader {
    pub magic: ::std::sync::atomic::AtomicU32,
    pub version: ::std::sync::atomic::AtomicU32,
    pub size: ::std::sync::atomic::AtomicU32,
    /// changes whenever the rings start afresh
    pub epoch: ::std::sync::atomic::AtomicU32,
    pub state: ::std::sync::atomic::AtomicU32,
    pub offloads: ::std::sync::atomic::AtomicU32,
    pub queue_count: ::std::sync::atomic::AtomicU32,
    /// of an array of struct pvio_slab_queue
    pub queues_offset: ::std::sync::atomic::AtomicU32,
    /// later additions will be ones that a port may ignore
    pub features: ::std::sync::atomic::AtomicU32,
    /// these three only with PVIO_FEATURE_CLAIM
    pub claim_offset: ::std::sync::atomic::AtomicU32,
    /// the port's, ending with a zero
    pub name: [::std::sync::atomic::AtomicU8; 72usize],
    /// six bytes: an address for the port, or zeros
    pub mac: [::std::sync::atomic::AtomicU8; 8usize],
    /// 1 while the port is wired to a peer whose link is down
    pub no_carrier: ::std::sync::atomic::AtomicU32,
    pub(crate) reserved: [::std::sync::atomic::AtomicU32; 33usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of SlabHeader"][::std::mem::size_of::<SlabHeader>() - 256usize];
    ["Alignment of SlabHeader"][::std::mem::align_of::<SlabHeader>() - 4usize];
    [
        "Offset of field: SlabHeader::magic",
    ][::std::mem::offset_of!(SlabHeader, magic) - 0usize];
    [
        "Offset of field: SlabHeader::version",
    ][::std::mem::offset_of!(SlabHeader, version) - 4usize];
    [
        "Offset of field: SlabHeader::size",
    ][::std::mem::offset_of!(SlabHeader, size) - 8usize];
    [
        "Offset of field: SlabHeader::epoch",
    ][::std::mem::offset_of!(SlabHeader, epoch) - 12usize];
    [
        "Offset of field: SlabHeader::state",
    ][::std::mem::offset_of!(SlabHeader, state) - 16usize];
    [
        "Offset of field: SlabHeader::offloads",
    ][::std::mem::offset_of!(SlabHeader, offloads) - 20usize];
    [
        "Offset of field: SlabHeader::queue_count",
    ][::std::mem::offset_of!(SlabHeader, queue_count) - 24usize];
    [
        "Offset of field: SlabHeader::queues_offset",
    ][::std::mem::offset_of!(SlabHeader, queues_offset) - 28usize];
    [
        "Offset of field: SlabHeader::features",
    ][::std::mem::offset_of!(SlabHeader, features) - 32usize];
    [
        "Offset of field: SlabHeader::claim_offset",
    ][::std::mem::offset_of!(SlabHeader, claim_offset) - 36usize];
    [
        "Offset of field: SlabHeader::name",
    ][::std::mem::offset_of!(SlabHeader, name) - 40usize];
    [
        "Offset of field: SlabHeader::mac",
    ][::std::mem::offset_of!(SlabHeader, mac) - 112usize];
    [
        "Offset of field: SlabHeader::no_carrier",
    ][::std::mem::offset_of!(SlabHeader, no_carrier) - 120usize];
    [
        "Offset of field: SlabHeader::reserved",
    ][::std::mem::offset_of!(SlabHeader, reserved) - 124usize];
};
/** A body's image starts with this. Its code follows, with the gates in the first
 pages. A signed image ends with an ECDSA P-256 signature, in DER, of the
 SHA-256 of all that comes before.*/
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_image {
    /// "pviobody"
    pub magic: [u8; 8usize],
    pub format: u32,
    pub code_size: u32,
    /// identifies both the code and the layout of switch state
    pub layout: u64,
    /// the signer's, so that a host can refuse older bodies
    pub version: u32,
    pub(crate) reserved: [u32; 9usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_image"][::std::mem::size_of::<pvio_image>() - 64usize];
    ["Alignment of pvio_image"][::std::mem::align_of::<pvio_image>() - 8usize];
    [
        "Offset of field: pvio_image::magic",
    ][::std::mem::offset_of!(pvio_image, magic) - 0usize];
    [
        "Offset of field: pvio_image::format",
    ][::std::mem::offset_of!(pvio_image, format) - 8usize];
    [
        "Offset of field: pvio_image::code_size",
    ][::std::mem::offset_of!(pvio_image, code_size) - 12usize];
    [
        "Offset of field: pvio_image::layout",
    ][::std::mem::offset_of!(pvio_image, layout) - 16usize];
    [
        "Offset of field: pvio_image::version",
    ][::std::mem::offset_of!(pvio_image, version) - 24usize];
    [
        "Offset of field: pvio_image::reserved",
    ][::std::mem::offset_of!(pvio_image, reserved) - 28usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_gate_cpu {
    /// saved before the gate takes the private stack
    pub caller_rsp: u64,
    /// odd during a call
    pub calls: u64,
    /// never 0
    pub number: u32,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_gate_cpu"][::std::mem::size_of::<pvio_gate_cpu>() - 24usize];
    ["Alignment of pvio_gate_cpu"][::std::mem::align_of::<pvio_gate_cpu>() - 8usize];
    [
        "Offset of field: pvio_gate_cpu::caller_rsp",
    ][::std::mem::offset_of!(pvio_gate_cpu, caller_rsp) - 0usize];
    [
        "Offset of field: pvio_gate_cpu::calls",
    ][::std::mem::offset_of!(pvio_gate_cpu, calls) - 8usize];
    [
        "Offset of field: pvio_gate_cpu::number",
    ][::std::mem::offset_of!(pvio_gate_cpu, number) - 16usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_gate_port {
    /// 0 while the leader has the port's rings
    pub id: u32,
    pub(crate) reserved: [u32; 15usize],
    pub caller: [pvio_gate_port__bindgen_ty_1; 2usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_gate_port__bindgen_ty_1 {
    /// of the vCPU that is in txsync, or in rxsync; or 0
    pub number: u32,
    pub(crate) reserved: [u32; 15usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_gate_port__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_gate_port__bindgen_ty_1>() - 64usize];
    [
        "Alignment of pvio_gate_port__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_gate_port__bindgen_ty_1>() - 4usize];
    [
        "Offset of field: pvio_gate_port__bindgen_ty_1::number",
    ][::std::mem::offset_of!(pvio_gate_port__bindgen_ty_1, number) - 0usize];
    [
        "Offset of field: pvio_gate_port__bindgen_ty_1::reserved",
    ][::std::mem::offset_of!(pvio_gate_port__bindgen_ty_1, reserved) - 4usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_gate_port"][::std::mem::size_of::<pvio_gate_port>() - 192usize];
    ["Alignment of pvio_gate_port"][::std::mem::align_of::<pvio_gate_port>() - 4usize];
    [
        "Offset of field: pvio_gate_port::id",
    ][::std::mem::offset_of!(pvio_gate_port, id) - 0usize];
    [
        "Offset of field: pvio_gate_port::reserved",
    ][::std::mem::offset_of!(pvio_gate_port, reserved) - 4usize];
    [
        "Offset of field: pvio_gate_port::caller",
    ][::std::mem::offset_of!(pvio_gate_port, caller) - 64usize];
};
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_host_setup {
    /// PVIO_HOST_VERSION
    pub version: u32,
    pub lowest_body: u32,
    /// an image must have the same: see struct pvio_image
    pub layout: u64,
    pub state_fd: i32,
    /// signalled when a gate closes or is refused
    pub event_fd: i32,
    pub key_count: u32,
    pub(crate) reserved: u32,
    pub keys: [[u8; 65usize]; 8usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_host_setup"][::std::mem::size_of::<pvio_host_setup>() - 552usize];
    ["Alignment of pvio_host_setup"][::std::mem::align_of::<pvio_host_setup>() - 8usize];
    [
        "Offset of field: pvio_host_setup::version",
    ][::std::mem::offset_of!(pvio_host_setup, version) - 0usize];
    [
        "Offset of field: pvio_host_setup::lowest_body",
    ][::std::mem::offset_of!(pvio_host_setup, lowest_body) - 4usize];
    [
        "Offset of field: pvio_host_setup::layout",
    ][::std::mem::offset_of!(pvio_host_setup, layout) - 8usize];
    [
        "Offset of field: pvio_host_setup::state_fd",
    ][::std::mem::offset_of!(pvio_host_setup, state_fd) - 16usize];
    [
        "Offset of field: pvio_host_setup::event_fd",
    ][::std::mem::offset_of!(pvio_host_setup, event_fd) - 20usize];
    [
        "Offset of field: pvio_host_setup::key_count",
    ][::std::mem::offset_of!(pvio_host_setup, key_count) - 24usize];
    [
        "Offset of field: pvio_host_setup::reserved",
    ][::std::mem::offset_of!(pvio_host_setup, reserved) - 28usize];
    [
        "Offset of field: pvio_host_setup::keys",
    ][::std::mem::offset_of!(pvio_host_setup, keys) - 32usize];
};
impl Default for pvio_host_setup {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_host_port {
    pub id: u32,
    /// that the VM which has this slab may register for, or 0
    pub gate: u32,
    pub slab_fd: i32,
    pub state_fd: i32,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_host_port"][::std::mem::size_of::<pvio_host_port>() - 16usize];
    ["Alignment of pvio_host_port"][::std::mem::align_of::<pvio_host_port>() - 4usize];
    [
        "Offset of field: pvio_host_port::id",
    ][::std::mem::offset_of!(pvio_host_port, id) - 0usize];
    [
        "Offset of field: pvio_host_port::gate",
    ][::std::mem::offset_of!(pvio_host_port, gate) - 4usize];
    [
        "Offset of field: pvio_host_port::slab_fd",
    ][::std::mem::offset_of!(pvio_host_port, slab_fd) - 8usize];
    [
        "Offset of field: pvio_host_port::state_fd",
    ][::std::mem::offset_of!(pvio_host_port, state_fd) - 12usize];
};
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_host_status {
    /// the caller gives this
    pub id: u32,
    pub registered: u32,
    pub counters: [u64; 32usize],
    /// its gate last closed or was refused; ends with a zero
    pub why: [::std::os::raw::c_char; 120usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_host_status"][::std::mem::size_of::<pvio_host_status>() - 384usize];
    [
        "Alignment of pvio_host_status",
    ][::std::mem::align_of::<pvio_host_status>() - 8usize];
    [
        "Offset of field: pvio_host_status::id",
    ][::std::mem::offset_of!(pvio_host_status, id) - 0usize];
    [
        "Offset of field: pvio_host_status::registered",
    ][::std::mem::offset_of!(pvio_host_status, registered) - 4usize];
    [
        "Offset of field: pvio_host_status::counters",
    ][::std::mem::offset_of!(pvio_host_status, counters) - 8usize];
    [
        "Offset of field: pvio_host_status::why",
    ][::std::mem::offset_of!(pvio_host_status, why) - 264usize];
};
impl Default for pvio_host_status {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_nic_take {
    /// PVIO_NIC_VERSION
    pub version: u32,
    /// signalled at an interrupt, after which all are masked
    pub event_fd: i32,
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
    pub(crate) reserved: [u8; 17usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_nic_take"][::std::mem::size_of::<pvio_nic_take>() - 32usize];
    ["Alignment of pvio_nic_take"][::std::mem::align_of::<pvio_nic_take>() - 4usize];
    [
        "Offset of field: pvio_nic_take::version",
    ][::std::mem::offset_of!(pvio_nic_take, version) - 0usize];
    [
        "Offset of field: pvio_nic_take::event_fd",
    ][::std::mem::offset_of!(pvio_nic_take, event_fd) - 4usize];
    [
        "Offset of field: pvio_nic_take::domain",
    ][::std::mem::offset_of!(pvio_nic_take, domain) - 8usize];
    [
        "Offset of field: pvio_nic_take::bus",
    ][::std::mem::offset_of!(pvio_nic_take, bus) - 12usize];
    [
        "Offset of field: pvio_nic_take::device",
    ][::std::mem::offset_of!(pvio_nic_take, device) - 13usize];
    [
        "Offset of field: pvio_nic_take::function",
    ][::std::mem::offset_of!(pvio_nic_take, function) - 14usize];
    [
        "Offset of field: pvio_nic_take::reserved",
    ][::std::mem::offset_of!(pvio_nic_take, reserved) - 15usize];
};
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_nic_pin {
    /// of whole pages, 16 MiB at most, in the caller's memory
    pub start: u64,
    pub size: u64,
    /// gets the NIC's address for each page, in 64 bits
    pub addresses: u64,
    pub(crate) reserved: u64,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_nic_pin"][::std::mem::size_of::<pvio_nic_pin>() - 32usize];
    ["Alignment of pvio_nic_pin"][::std::mem::align_of::<pvio_nic_pin>() - 8usize];
    [
        "Offset of field: pvio_nic_pin::start",
    ][::std::mem::offset_of!(pvio_nic_pin, start) - 0usize];
    [
        "Offset of field: pvio_nic_pin::size",
    ][::std::mem::offset_of!(pvio_nic_pin, size) - 8usize];
    [
        "Offset of field: pvio_nic_pin::addresses",
    ][::std::mem::offset_of!(pvio_nic_pin, addresses) - 16usize];
    [
        "Offset of field: pvio_nic_pin::reserved",
    ][::std::mem::offset_of!(pvio_nic_pin, reserved) - 24usize];
};
/// Only the library makes these, and it may add fields at the end.
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_ring {
    /// your first slot: advance it to send slots, or to give them back
    pub head: u32,
    /// one past your last slot: a sync advances it
    pub tail: u32,
    /// the number of slots, less one
    pub mask: u32,
    /// transmit: the offset of the first buffer
    pub buffers: u32,
    pub small_buffers: u32,
    /// the index that has the first buffer
    pub origin: u32,
    pub slots: *mut Slot,
    pub slab: *mut u8,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_ring"][::std::mem::size_of::<pvio_ring>() - 40usize];
    ["Alignment of pvio_ring"][::std::mem::align_of::<pvio_ring>() - 8usize];
    [
        "Offset of field: pvio_ring::head",
    ][::std::mem::offset_of!(pvio_ring, head) - 0usize];
    [
        "Offset of field: pvio_ring::tail",
    ][::std::mem::offset_of!(pvio_ring, tail) - 4usize];
    [
        "Offset of field: pvio_ring::mask",
    ][::std::mem::offset_of!(pvio_ring, mask) - 8usize];
    [
        "Offset of field: pvio_ring::buffers",
    ][::std::mem::offset_of!(pvio_ring, buffers) - 12usize];
    [
        "Offset of field: pvio_ring::small_buffers",
    ][::std::mem::offset_of!(pvio_ring, small_buffers) - 16usize];
    [
        "Offset of field: pvio_ring::origin",
    ][::std::mem::offset_of!(pvio_ring, origin) - 20usize];
    [
        "Offset of field: pvio_ring::slots",
    ][::std::mem::offset_of!(pvio_ring, slots) - 24usize];
    [
        "Offset of field: pvio_ring::slab",
    ][::std::mem::offset_of!(pvio_ring, slab) - 32usize];
};
pub type u8_ = u8;
pub type u16_ = u16;
pub type u32_ = u32;
pub type u64_ = u64;
pub type pvio_drop = ::std::os::raw::c_uint;
/// A snapshot of a port's counters. Transmit means from the port to the switch.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, PartialEq, Eq)]
pub struct Counters {
    /// Frames taken from the transmit ring, including dropped ones.
    pub tx_frames: u64_,
    /// The bytes of those frames, where they could be read.
    pub tx_bytes: u64_,
    /// Syncs that found something to send.
    pub tx_syncs: u64_,
    /// Frames that were flooded.
    pub tx_flooded: u64_,
    /// Times that the address table had no room for a source address.
    pub not_learned: u64_,
    /// Times that the port sent from an address reserved for another.
    pub address_conflicts: u64_,
    /// Loop probes that the daemon sent to the port.
    pub probes: u64_,
    /// Frames that the port has received and released.
    pub rx_frames: u64_,
    /// Bytes delivered to the port, including those of queued and unread frames.
    pub rx_bytes: u64_,
    /// Syncs that released frames.
    pub rx_syncs: u64_,
    /// Frames that wait in the port's slab now.
    pub rx_queued: u64_,
    /// Syncs that the port's guest has run behind a gate.
    pub calls: u64_,
    /// Dropped frames, by reason.
    pub(crate) drops: [u64_; 26usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of Counters"][::std::mem::size_of::<Counters>() - 304usize];
    ["Alignment of Counters"][::std::mem::align_of::<Counters>() - 8usize];
    [
        "Offset of field: Counters::tx_frames",
    ][::std::mem::offset_of!(Counters, tx_frames) - 0usize];
    [
        "Offset of field: Counters::tx_bytes",
    ][::std::mem::offset_of!(Counters, tx_bytes) - 8usize];
    [
        "Offset of field: Counters::tx_syncs",
    ][::std::mem::offset_of!(Counters, tx_syncs) - 16usize];
    [
        "Offset of field: Counters::tx_flooded",
    ][::std::mem::offset_of!(Counters, tx_flooded) - 24usize];
    [
        "Offset of field: Counters::not_learned",
    ][::std::mem::offset_of!(Counters, not_learned) - 32usize];
    [
        "Offset of field: Counters::address_conflicts",
    ][::std::mem::offset_of!(Counters, address_conflicts) - 40usize];
    [
        "Offset of field: Counters::probes",
    ][::std::mem::offset_of!(Counters, probes) - 48usize];
    [
        "Offset of field: Counters::rx_frames",
    ][::std::mem::offset_of!(Counters, rx_frames) - 56usize];
    [
        "Offset of field: Counters::rx_bytes",
    ][::std::mem::offset_of!(Counters, rx_bytes) - 64usize];
    [
        "Offset of field: Counters::rx_syncs",
    ][::std::mem::offset_of!(Counters, rx_syncs) - 72usize];
    [
        "Offset of field: Counters::rx_queued",
    ][::std::mem::offset_of!(Counters, rx_queued) - 80usize];
    [
        "Offset of field: Counters::calls",
    ][::std::mem::offset_of!(Counters, calls) - 88usize];
    [
        "Offset of field: Counters::drops",
    ][::std::mem::offset_of!(Counters, drops) - 96usize];
};
/** One caller's mappings. Port n is at n times the size of a slab, or of a port state.
 A caller that drives a NIC has its registers and rings just after switch state.*/
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_view {
    pub sw: *mut pvio_switch,
    pub states: *mut u8_,
    pub slabs: *mut u8_,
    /// for each ID, the generation that is mapped there
    pub mapped: *const u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_view"][::std::mem::size_of::<pvio_view>() - 32usize];
    ["Alignment of pvio_view"][::std::mem::align_of::<pvio_view>() - 8usize];
    ["Offset of field: pvio_view::sw"][::std::mem::offset_of!(pvio_view, sw) - 0usize];
    [
        "Offset of field: pvio_view::states",
    ][::std::mem::offset_of!(pvio_view, states) - 8usize];
    [
        "Offset of field: pvio_view::slabs",
    ][::std::mem::offset_of!(pvio_view, slabs) - 16usize];
    [
        "Offset of field: pvio_view::mapped",
    ][::std::mem::offset_of!(pvio_view, mapped) - 24usize];
};
/// A frame's first 16 bytes: both addresses, and the type or an 802.1Q tag.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct header {
    pub low: u64_,
    pub high: u64_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of header"][::std::mem::size_of::<header>() - 16usize];
    ["Alignment of header"][::std::mem::align_of::<header>() - 8usize];
    ["Offset of field: header::low"][::std::mem::offset_of!(header, low) - 0usize];
    ["Offset of field: header::high"][::std::mem::offset_of!(header, high) - 8usize];
};
/** A frame in one buffer, of at least 16 bytes, that needs no offload work. Its header is the copy
 that was classified. A sender with allow-ip has had more checked: the frame's first 64 bytes.*/
#[repr(C)]
#[derive(Debug)]
pub struct Plain {
    pub(crate) header: header,
    pub(crate) at: *const u8_,
    pub(crate) len: u32_,
    /// if not 0, the copy of those bytes lies this far after the start of the struct
    pub(crate) guarded: u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of Plain"][::std::mem::size_of::<Plain>() - 32usize];
    ["Alignment of Plain"][::std::mem::align_of::<Plain>() - 8usize];
    ["Offset of field: Plain::header"][::std::mem::offset_of!(Plain, header) - 0usize];
    ["Offset of field: Plain::at"][::std::mem::offset_of!(Plain, at) - 16usize];
    ["Offset of field: Plain::len"][::std::mem::offset_of!(Plain, len) - 24usize];
    [
        "Offset of field: Plain::guarded",
    ][::std::mem::offset_of!(Plain, guarded) - 28usize];
};
/// One buffer of a frame that lies outside any slab. It takes the place of a transmit slot.
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct Piece {
    /// Its first byte. The 63 bytes after its last must be readable too.
    pub at: *const u8_,
    /// Its length and its frame's offload fields. The offset is unused.
    pub slot: Slot,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of Piece"][::std::mem::size_of::<Piece>() - 24usize];
    ["Alignment of Piece"][::std::mem::align_of::<Piece>() - 8usize];
    ["Offset of field: Piece::at"][::std::mem::offset_of!(Piece, at) - 0usize];
    ["Offset of field: Piece::slot"][::std::mem::offset_of!(Piece, slot) - 8usize];
};
/** How a leader takes frames straight to a device's own rings. It gets either
 the plain frames whose bits are set in which, or a chain as bit 0. It returns
 the bits of those that found no room, which are queued in the slab.*/
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_sink {
    pub take: ::std::option::Option<
        unsafe extern "C" fn(
            context: *mut ::std::os::raw::c_void,
            receiver: u32_,
            plain: *const Plain,
            chain: *const chain,
            which: u64_,
        ) -> u64_,
    >,
    pub context: *mut ::std::os::raw::c_void,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_sink"][::std::mem::size_of::<pvio_sink>() - 16usize];
    ["Alignment of pvio_sink"][::std::mem::align_of::<pvio_sink>() - 8usize];
    [
        "Offset of field: pvio_sink::take",
    ][::std::mem::offset_of!(pvio_sink, take) - 0usize];
    [
        "Offset of field: pvio_sink::context",
    ][::std::mem::offset_of!(pvio_sink, context) - 8usize];
};
/// Where a sender stands in its slots. One store changes it.
#[repr(C)]
#[derive(Copy, Clone)]
pub union pvio_progress {
    pub __bindgen_anon_1: pvio_progress__bindgen_ty_1,
    pub word: u64_,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_progress__bindgen_ty_1 {
    pub slot: u32_,
    /// from slot on, already sent to every ID below flood_next
    pub flood_slots: u16_,
    pub flood_next: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_progress__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_progress__bindgen_ty_1>() - 8usize];
    [
        "Alignment of pvio_progress__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_progress__bindgen_ty_1>() - 4usize];
    [
        "Offset of field: pvio_progress__bindgen_ty_1::slot",
    ][::std::mem::offset_of!(pvio_progress__bindgen_ty_1, slot) - 0usize];
    [
        "Offset of field: pvio_progress__bindgen_ty_1::flood_slots",
    ][::std::mem::offset_of!(pvio_progress__bindgen_ty_1, flood_slots) - 4usize];
    [
        "Offset of field: pvio_progress__bindgen_ty_1::flood_next",
    ][::std::mem::offset_of!(pvio_progress__bindgen_ty_1, flood_next) - 6usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_progress"][::std::mem::size_of::<pvio_progress>() - 8usize];
    ["Alignment of pvio_progress"][::std::mem::align_of::<pvio_progress>() - 8usize];
    [
        "Offset of field: pvio_progress::word",
    ][::std::mem::offset_of!(pvio_progress, word) - 0usize];
};
impl Default for pvio_progress {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
/// What frames cost under a port's two rate limits, in the clock's units.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_price {
    pub frames: u64_,
    pub bytes: u64_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_price"][::std::mem::size_of::<pvio_price>() - 16usize];
    ["Alignment of pvio_price"][::std::mem::align_of::<pvio_price>() - 8usize];
    [
        "Offset of field: pvio_price::frames",
    ][::std::mem::offset_of!(pvio_price, frames) - 0usize];
    [
        "Offset of field: pvio_price::bytes",
    ][::std::mem::offset_of!(pvio_price, bytes) - 8usize];
};
/// What one call for a sender leaves for the next. All zeros is the start.
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pvio_bookmark {
    pub progress: pvio_progress,
    /// the frames of a flood that was cut short which no port has had yet
    pub unheard: u64_,
    /// for that flood
    pub paid: pvio_price,
    /// the clock at which a rate limit lets the next frame go; 0 if it holds none back
    pub due: u64_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_bookmark"][::std::mem::size_of::<pvio_bookmark>() - 40usize];
    ["Alignment of pvio_bookmark"][::std::mem::align_of::<pvio_bookmark>() - 8usize];
    [
        "Offset of field: pvio_bookmark::progress",
    ][::std::mem::offset_of!(pvio_bookmark, progress) - 0usize];
    [
        "Offset of field: pvio_bookmark::unheard",
    ][::std::mem::offset_of!(pvio_bookmark, unheard) - 8usize];
    [
        "Offset of field: pvio_bookmark::paid",
    ][::std::mem::offset_of!(pvio_bookmark, paid) - 16usize];
    [
        "Offset of field: pvio_bookmark::due",
    ][::std::mem::offset_of!(pvio_bookmark, due) - 32usize];
};
impl Default for pvio_bookmark {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pvio_role = ::std::os::raw::c_uint;
/// Who runs the syncs of a port with PVIO_FEATURE_CLAIM.
pub type pvio_claim = ::std::os::raw::c_uint;
/// 32 bits of an IP prefix, in the order of a frame's bytes. One store changes it.
#[repr(C)]
#[derive(Copy, Clone)]
pub union pvio_prefix {
    pub __bindgen_anon_1: pvio_prefix__bindgen_ty_1,
    pub word: u64_,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_prefix__bindgen_ty_1 {
    pub value: u32_,
    pub mask: u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_prefix__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_prefix__bindgen_ty_1>() - 8usize];
    [
        "Alignment of pvio_prefix__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_prefix__bindgen_ty_1>() - 4usize];
    [
        "Offset of field: pvio_prefix__bindgen_ty_1::value",
    ][::std::mem::offset_of!(pvio_prefix__bindgen_ty_1, value) - 0usize];
    [
        "Offset of field: pvio_prefix__bindgen_ty_1::mask",
    ][::std::mem::offset_of!(pvio_prefix__bindgen_ty_1, mask) - 4usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_prefix"][::std::mem::size_of::<pvio_prefix>() - 8usize];
    ["Alignment of pvio_prefix"][::std::mem::align_of::<pvio_prefix>() - 8usize];
    [
        "Offset of field: pvio_prefix::word",
    ][::std::mem::offset_of!(pvio_prefix, word) - 0usize];
};
impl Default for pvio_prefix {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
/// What a tenant's port may do. In each setting, zero means no rule.
#[repr(C)]
pub struct Rules {
    /// the VLANs that it has with a tag
    pub(crate) trunk: [u64_; 64usize],
    /// its source addresses
    pub(crate) allowed: [u64_; 64usize],
    /// the domains in which it would close a loop
    pub(crate) blocked: [u64_; 128usize],
    /// in the clock's units; the second is shifted up
    pub(crate) frame_cost: u64_,
    /// in the clock's units; the second is shifted up
    pub(crate) byte_cost: u64_,
    pub(crate) max_addresses: u32_,
    /// the one that it has with no tag
    pub(crate) vlan: u32_,
    /// in place of trunk and vlan: it has every VLAN, and frames pass unchanged
    pub(crate) all_vlans: u32_,
    pub(crate) isolated: u32_,
    /// it sends nothing, and gets only finished frames
    pub(crate) mirror: u32_,
    /// with either, it may use only these prefixes
    pub(crate) ipv4_count: u32_,
    /// with either, it may use only these prefixes
    pub(crate) ipv6_count: u32_,
    pub(crate) ipv4: [pvio_prefix; 64usize],
    pub(crate) ipv6: [pvio_prefix; 256usize],
    /// for the records of its drops
    pub(crate) name: [u64_; 8usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of Rules"][::std::mem::size_of::<Rules>() - 4720usize];
    ["Alignment of Rules"][::std::mem::align_of::<Rules>() - 8usize];
    ["Offset of field: Rules::trunk"][::std::mem::offset_of!(Rules, trunk) - 0usize];
    [
        "Offset of field: Rules::allowed",
    ][::std::mem::offset_of!(Rules, allowed) - 512usize];
    [
        "Offset of field: Rules::blocked",
    ][::std::mem::offset_of!(Rules, blocked) - 1024usize];
    [
        "Offset of field: Rules::frame_cost",
    ][::std::mem::offset_of!(Rules, frame_cost) - 2048usize];
    [
        "Offset of field: Rules::byte_cost",
    ][::std::mem::offset_of!(Rules, byte_cost) - 2056usize];
    [
        "Offset of field: Rules::max_addresses",
    ][::std::mem::offset_of!(Rules, max_addresses) - 2064usize];
    ["Offset of field: Rules::vlan"][::std::mem::offset_of!(Rules, vlan) - 2068usize];
    [
        "Offset of field: Rules::all_vlans",
    ][::std::mem::offset_of!(Rules, all_vlans) - 2072usize];
    [
        "Offset of field: Rules::isolated",
    ][::std::mem::offset_of!(Rules, isolated) - 2076usize];
    [
        "Offset of field: Rules::mirror",
    ][::std::mem::offset_of!(Rules, mirror) - 2080usize];
    [
        "Offset of field: Rules::ipv4_count",
    ][::std::mem::offset_of!(Rules, ipv4_count) - 2084usize];
    [
        "Offset of field: Rules::ipv6_count",
    ][::std::mem::offset_of!(Rules, ipv6_count) - 2088usize];
    ["Offset of field: Rules::ipv4"][::std::mem::offset_of!(Rules, ipv4) - 2096usize];
    ["Offset of field: Rules::ipv6"][::std::mem::offset_of!(Rules, ipv6) - 2608usize];
    ["Offset of field: Rules::name"][::std::mem::offset_of!(Rules, name) - 4656usize];
};
/// A mirror or a dump.
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_monitor {
    /// the port that gets the copies
    pub id: u32_,
    pub has_domains: u32_,
    /// it gets the frames from and to these
    pub ports: [u64_; 16usize],
    /// with has_domains, only those that are in these
    pub domains: [u64_; 128usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_monitor"][::std::mem::size_of::<pvio_monitor>() - 1160usize];
    ["Alignment of pvio_monitor"][::std::mem::align_of::<pvio_monitor>() - 8usize];
    [
        "Offset of field: pvio_monitor::id",
    ][::std::mem::offset_of!(pvio_monitor, id) - 0usize];
    [
        "Offset of field: pvio_monitor::has_domains",
    ][::std::mem::offset_of!(pvio_monitor, has_domains) - 4usize];
    [
        "Offset of field: pvio_monitor::ports",
    ][::std::mem::offset_of!(pvio_monitor, ports) - 8usize];
    [
        "Offset of field: pvio_monitor::domains",
    ][::std::mem::offset_of!(pvio_monitor, domains) - 136usize];
};
/// The last frame that a port has dropped for some reason.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_offender {
    pub head: [u64_; 16usize],
    /// 0 if no frame is known
    pub len: u32_,
    pub head_len: u16_,
    /// the one that it is in if it has no tag
    pub vlan: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_offender"][::std::mem::size_of::<pvio_offender>() - 136usize];
    ["Alignment of pvio_offender"][::std::mem::align_of::<pvio_offender>() - 8usize];
    [
        "Offset of field: pvio_offender::head",
    ][::std::mem::offset_of!(pvio_offender, head) - 0usize];
    [
        "Offset of field: pvio_offender::len",
    ][::std::mem::offset_of!(pvio_offender, len) - 128usize];
    [
        "Offset of field: pvio_offender::head_len",
    ][::std::mem::offset_of!(pvio_offender, head_len) - 132usize];
    [
        "Offset of field: pvio_offender::vlan",
    ][::std::mem::offset_of!(pvio_offender, vlan) - 134usize];
};
/// What a dump of drops gets in front of each frame.
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_drop_record {
    /// the name of the one that has counted it
    pub port: [u64_; 8usize],
    /// the whole frame's, of which less may follow
    pub len: u32_,
    pub reason: u16_,
    /// the one that it is in if it has no tag
    pub vlan: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_drop_record"][::std::mem::size_of::<pvio_drop_record>() - 72usize];
    [
        "Alignment of pvio_drop_record",
    ][::std::mem::align_of::<pvio_drop_record>() - 8usize];
    [
        "Offset of field: pvio_drop_record::port",
    ][::std::mem::offset_of!(pvio_drop_record, port) - 0usize];
    [
        "Offset of field: pvio_drop_record::len",
    ][::std::mem::offset_of!(pvio_drop_record, len) - 64usize];
    [
        "Offset of field: pvio_drop_record::reason",
    ][::std::mem::offset_of!(pvio_drop_record, reason) - 68usize];
    [
        "Offset of field: pvio_drop_record::vlan",
    ][::std::mem::offset_of!(pvio_drop_record, vlan) - 70usize];
};
/// Frames of one length and header, which a direct program builds in their receiver's slab.
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct pvio_builder {
    /// Fills that many buffers, stride bytes apart. Returns how many; fewer ends the call.
    pub build: ::std::option::Option<
        unsafe extern "C" fn(
            context: *mut ::std::os::raw::c_void,
            first: *mut u8_,
            stride: u32_,
            frames: u32_,
        ) -> u32_,
    >,
    pub context: *mut ::std::os::raw::c_void,
    pub len: u32_,
    pub header: [u8_; 14usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_builder"][::std::mem::size_of::<pvio_builder>() - 40usize];
    ["Alignment of pvio_builder"][::std::mem::align_of::<pvio_builder>() - 8usize];
    [
        "Offset of field: pvio_builder::build",
    ][::std::mem::offset_of!(pvio_builder, build) - 0usize];
    [
        "Offset of field: pvio_builder::context",
    ][::std::mem::offset_of!(pvio_builder, context) - 8usize];
    [
        "Offset of field: pvio_builder::len",
    ][::std::mem::offset_of!(pvio_builder, len) - 16usize];
    [
        "Offset of field: pvio_builder::header",
    ][::std::mem::offset_of!(pvio_builder, header) - 20usize];
};
/// Where a sender's frames may lie: from base to base + last.
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct bounds {
    pub base: *const u8_,
    pub last: u64_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of bounds"][::std::mem::size_of::<bounds>() - 16usize];
    ["Alignment of bounds"][::std::mem::align_of::<bounds>() - 8usize];
    ["Offset of field: bounds::base"][::std::mem::offset_of!(bounds, base) - 0usize];
    ["Offset of field: bounds::last"][::std::mem::offset_of!(bounds, last) - 8usize];
};
impl Default for bounds {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union pvio_route {
    pub __bindgen_anon_1: pvio_route__bindgen_ty_1,
    pub word: u32_,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_route__bindgen_ty_1 {
    pub role: u16_,
    /// 0 if a wired port has none
    pub peer: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_route__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_route__bindgen_ty_1>() - 4usize];
    [
        "Alignment of pvio_route__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_route__bindgen_ty_1>() - 2usize];
    [
        "Offset of field: pvio_route__bindgen_ty_1::role",
    ][::std::mem::offset_of!(pvio_route__bindgen_ty_1, role) - 0usize];
    [
        "Offset of field: pvio_route__bindgen_ty_1::peer",
    ][::std::mem::offset_of!(pvio_route__bindgen_ty_1, peer) - 2usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_route"][::std::mem::size_of::<pvio_route>() - 4usize];
    ["Alignment of pvio_route"][::std::mem::align_of::<pvio_route>() - 4usize];
    [
        "Offset of field: pvio_route::word",
    ][::std::mem::offset_of!(pvio_route, word) - 0usize];
};
impl Default for pvio_route {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
/// Names one program's or device's time on a port. Each has a new generation.
#[repr(C)]
#[derive(Copy, Clone)]
pub union pvio_attachment {
    pub __bindgen_anon_1: pvio_attachment__bindgen_ty_1,
    pub word: u64_,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_attachment__bindgen_ty_1 {
    pub id: u32_,
    pub generation: u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_attachment__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_attachment__bindgen_ty_1>() - 8usize];
    [
        "Alignment of pvio_attachment__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_attachment__bindgen_ty_1>() - 4usize];
    [
        "Offset of field: pvio_attachment__bindgen_ty_1::id",
    ][::std::mem::offset_of!(pvio_attachment__bindgen_ty_1, id) - 0usize];
    [
        "Offset of field: pvio_attachment__bindgen_ty_1::generation",
    ][::std::mem::offset_of!(pvio_attachment__bindgen_ty_1, generation) - 4usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_attachment"][::std::mem::size_of::<pvio_attachment>() - 8usize];
    ["Alignment of pvio_attachment"][::std::mem::align_of::<pvio_attachment>() - 8usize];
    [
        "Offset of field: pvio_attachment::word",
    ][::std::mem::offset_of!(pvio_attachment, word) - 0usize];
};
impl Default for pvio_attachment {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
/// Which of its rules a port has. The rest of them are in its state.
#[repr(C)]
#[derive(Copy, Clone)]
pub union pvio_ruling {
    pub __bindgen_anon_1: pvio_ruling__bindgen_ty_1,
    pub word: u32_,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_ruling__bindgen_ty_1 {
    pub has: u16_,
    pub vlan: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    [
        "Size of pvio_ruling__bindgen_ty_1",
    ][::std::mem::size_of::<pvio_ruling__bindgen_ty_1>() - 4usize];
    [
        "Alignment of pvio_ruling__bindgen_ty_1",
    ][::std::mem::align_of::<pvio_ruling__bindgen_ty_1>() - 2usize];
    [
        "Offset of field: pvio_ruling__bindgen_ty_1::has",
    ][::std::mem::offset_of!(pvio_ruling__bindgen_ty_1, has) - 0usize];
    [
        "Offset of field: pvio_ruling__bindgen_ty_1::vlan",
    ][::std::mem::offset_of!(pvio_ruling__bindgen_ty_1, vlan) - 2usize];
};
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_ruling"][::std::mem::size_of::<pvio_ruling>() - 4usize];
    ["Alignment of pvio_ruling"][::std::mem::align_of::<pvio_ruling>() - 4usize];
    [
        "Offset of field: pvio_ruling::word",
    ][::std::mem::offset_of!(pvio_ruling, word) - 0usize];
};
impl Default for pvio_ruling {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
/// What a port has used. It outlasts an attachment, so that reattaching does not reset a limit.
#[repr(C)]
#[repr(align(64))]
#[derive(Debug, Copy, Clone)]
pub struct pvio_account {
    /// when the clock will have paid for what it has sent
    pub frames_paid: u64_,
    /// when the clock will have paid for what it has sent
    pub bytes_paid: u64_,
    /// its entries in the table, which each sweep counts anew
    pub addresses: u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_account"][::std::mem::size_of::<pvio_account>() - 64usize];
    ["Alignment of pvio_account"][::std::mem::align_of::<pvio_account>() - 64usize];
    [
        "Offset of field: pvio_account::frames_paid",
    ][::std::mem::offset_of!(pvio_account, frames_paid) - 0usize];
    [
        "Offset of field: pvio_account::bytes_paid",
    ][::std::mem::offset_of!(pvio_account, bytes_paid) - 8usize];
    [
        "Offset of field: pvio_account::addresses",
    ][::std::mem::offset_of!(pvio_account, addresses) - 16usize];
};
impl Default for pvio_account {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union slot {
    pub is: Slot,
    pub half: [u64_; 2usize],
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of slot"][::std::mem::size_of::<slot>() - 16usize];
    ["Alignment of slot"][::std::mem::align_of::<slot>() - 8usize];
    ["Offset of field: slot::is"][::std::mem::offset_of!(slot, is) - 0usize];
    ["Offset of field: slot::half"][::std::mem::offset_of!(slot, half) - 0usize];
};
impl Default for slot {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Copy, Clone)]
pub struct chain_part {
    pub at: *const u8_,
    pub len: u32_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of chain_part"][::std::mem::size_of::<chain_part>() - 16usize];
    ["Alignment of chain_part"][::std::mem::align_of::<chain_part>() - 8usize];
    ["Offset of field: chain_part::at"][::std::mem::offset_of!(chain_part, at) - 0usize];
    [
        "Offset of field: chain_part::len",
    ][::std::mem::offset_of!(chain_part, len) - 8usize];
};
impl Default for chain_part {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct pvio_address {
    pub mac: [u8_; 6usize],
    pub domain: u16_,
    pub port: u16_,
    /// in ticks
    pub age: u16_,
}
#[allow(clippy::unnecessary_operation, clippy::identity_op)]
const _: () = {
    ["Size of pvio_address"][::std::mem::size_of::<pvio_address>() - 12usize];
    ["Alignment of pvio_address"][::std::mem::align_of::<pvio_address>() - 2usize];
    [
        "Offset of field: pvio_address::mac",
    ][::std::mem::offset_of!(pvio_address, mac) - 0usize];
    [
        "Offset of field: pvio_address::domain",
    ][::std::mem::offset_of!(pvio_address, domain) - 6usize];
    [
        "Offset of field: pvio_address::port",
    ][::std::mem::offset_of!(pvio_address, port) - 8usize];
    [
        "Offset of field: pvio_address::age",
    ][::std::mem::offset_of!(pvio_address, age) - 10usize];
};
unsafe extern "C" {
    /** The body. At any moment a port has one caller of each; that caller may be
 stopped or killed at any instruction. txsync sets the bit of each receiver
 that got frames while it slept, for the caller to ring.

 "plain" uses no vector registers: it is the guests' build, and the hosts'
 where AVX2 is missing. It sends all or nothing: see stage.h.*/
    pub fn fastio_txsync_plain(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
    ) -> u32_;
    pub fn fastio_txsync_avx2(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
    ) -> u32_;
    pub fn fastio_rxsync(view: *const pvio_view, id: u32_) -> u32_;
    /// For the benchmark alone: the AVX2 build with tenants' rules compiled out.
    pub fn fastio_txsync_unruled(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
    ) -> u32_;
    /// In place of a txsync. Returns how many it has sent: it drops none, and leaves the rest to txsync.
    pub fn fastio_send_in_place(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
        builder: *const pvio_builder,
        count: u32_,
    ) -> u32_;
    /// What a gate calls, with the base of the privileged view. pvio/gate.h has the rest.
    pub fn fastio_gate(
        base: *mut u8_,
        handle: u64_,
        wanted: u64_,
    ) -> ::std::os::raw::c_long;
    /** For leaders alone: txsync with a sink, and the same for frames that lie in a
 device's memory. send travels in the lanes of the ID lane, which has one
 caller at a time. It starts at the bookmark's slot and advances that.*/
    pub fn fastio_lead_plain(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
        sink: *const pvio_sink,
    ) -> u32_;
    pub fn fastio_lead_avx2(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
        sink: *const pvio_sink,
    ) -> u32_;
    pub fn fastio_send_plain(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
        sink: *const pvio_sink,
        lane: u32_,
        pieces: *const Piece,
        count: u32_,
        bookmark: *mut pvio_bookmark,
    ) -> u32_;
    pub fn fastio_send_avx2(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
        sink: *const pvio_sink,
        lane: u32_,
        pieces: *const Piece,
        count: u32_,
        bookmark: *mut pvio_bookmark,
    ) -> u32_;
    pub fn fastio_nic_drive(
        view: *const pvio_view,
        id: u32_,
        driver: u32_,
        wake: *mut [u64_; 16usize],
    ) -> u32_;
    /// For a leader's devices.
    pub fn fastio_chain_describe(chain: *const chain, out: *mut Slot);
    pub fn fastio_chain_copy(chain: *const chain, to: *mut u8_, at: u32_, len: u32_);
    pub fn fastio_chain_span(
        chain: *const chain,
        at: u32_,
        len: *mut u32_,
    ) -> *const u8_;
    pub fn fastio_frame_finish(frame: *const Piece, n: u32_, out: *mut u8_) -> u32_;
    pub fn fastio_port_has_queued(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_port_bypass(view: *const pvio_view, id: u32_, on: bool);
    pub fn fastio_port_accept(view: *const pvio_view, id: u32_, offloads: u32_);
    /// For a port with PVIO_FEATURE_CLAIM. All after the first three are for its leader.
    pub fn fastio_claim_offer(
        view: *const pvio_view,
        id: u32_,
        name: *const u8_,
        name_len: u32_,
        mac: *const [u8_; 6usize],
    );
    pub fn fastio_claim_state(view: *const pvio_view, id: u32_) -> pvio_claim;
    pub fn fastio_claim_mark_stale(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_claim_request(view: *const pvio_view, id: u32_) -> u32_;
    pub fn fastio_claim_set(view: *const pvio_view, id: u32_, claim: pvio_claim);
    pub fn fastio_claim_restart(
        view: *const pvio_view,
        id: u32_,
        offloads_allowed: u32_,
    ) -> pvio_claim;
    pub fn fastio_claim_grant(
        view: *const pvio_view,
        id: u32_,
        request: u32_,
        image: *const u8_,
        image_size: u32_,
    );
    pub fn fastio_port_relay(
        view: *const pvio_view,
        id: u32_,
        wake: *mut [u64_; 16usize],
    ) -> bool;
    pub fn fastio_port_discard(view: *const pvio_view, id: u32_, why: pvio_drop) -> bool;
    /// Words that a caller of the body watches or sleeps on.
    pub fn fastio_topology(sw: *mut pvio_switch) -> *mut u32_;
    pub fn fastio_generations(sw: *mut pvio_switch) -> *mut u32_;
    pub fn fastio_sleeps(view: *const pvio_view, id: u32_) -> *mut u32_;
    pub fn fastio_queue(view: *const pvio_view, id: u32_) -> *mut SlabQueue;
    /// Upkeep, by the daemon alone.
    pub fn fastio_switch_init(sw: *mut pvio_switch, seed: u64_);
    pub fn fastio_port_init(
        view: *const pvio_view,
        id: u32_,
        epoch: u32_,
        offloads: u32_,
    );
    pub fn fastio_port_route(
        sw: *mut pvio_switch,
        id: u32_,
        role: pvio_role,
        peer: u32_,
    );
    pub fn fastio_port_link(sw: *mut pvio_switch, id: u32_, up: bool);
    pub fn fastio_port_is_link_up(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_port_carrier(view: *const pvio_view, id: u32_, on: bool);
    pub fn fastio_port_rule(view: *const pvio_view, id: u32_, rules: *const Rules);
    pub fn fastio_port_publish(sw: *mut pvio_switch, id: u32_, generation: u32_);
    pub fn fastio_port_recover(view: *const pvio_view, id: u32_);
    pub fn fastio_port_resume(view: *const pvio_view, id: u32_);
    pub fn fastio_port_count(view: *const pvio_view, id: u32_, out: *mut Counters);
    pub fn fastio_port_drop(
        view: *const pvio_view,
        id: u32_,
        why: pvio_drop,
        frames: u64_,
    );
    pub fn fastio_port_unsent(
        view: *const pvio_view,
        id: u32_,
        why: pvio_drop,
        frames: u64_,
    );
    pub fn fastio_port_tags(view: *const pvio_view, id: u32_, out: *mut [u64_; 64usize]);
    pub fn fastio_table_tick(view: *const pvio_view, oldest: u32_);
    pub fn fastio_table_flush(
        view: *const pvio_view,
        id: u32_,
        domains: *const [u64_; 128usize],
    );
    pub fn fastio_table_reserve(view: *const pvio_view);
    pub fn fastio_table_read(
        sw: *const pvio_switch,
        index: u32_,
        out: *mut pvio_address,
    ) -> bool;
    /// Mirrors, dumps, and what is known of drops.
    pub fn fastio_monitor_set(
        sw: *mut pvio_switch,
        index: u32_,
        next: *const pvio_monitor,
        of_drops: bool,
    );
    pub fn fastio_port_is_mirror(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_port_last_drop(
        view: *const pvio_view,
        id: u32_,
        why: pvio_drop,
        out: *mut pvio_offender,
    ) -> u64_;
    pub fn fastio_port_drop_frame(
        view: *const pvio_view,
        id: u32_,
        why: pvio_drop,
        head: *const [u8_; 128usize],
        len: u32_,
    ) -> bool;
    pub fn fastio_port_dump_drop(
        view: *const pvio_view,
        id: u32_,
        why: pvio_drop,
        frame: *const u8_,
        len: u32_,
        wake: *mut [u64_; 16usize],
    );
    /// The daemon's part in rate limits: see body/tx/shape.h.
    pub fn fastio_port_needs_clock(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_port_due(view: *const pvio_view, id: u32_) -> u64_;
    pub fn fastio_port_stop_delaying(view: *const pvio_view, id: u32_, stop: bool);
    pub fn fastio_port_reset_rate(sw: *mut pvio_switch, id: u32_);
    pub fn fastio_clock_set(sw: *mut pvio_switch, nanoseconds: u64_);
    /// The daemon's search for loops: see body/table/loop.h.
    pub fn fastio_alert(sw: *mut pvio_switch) -> *mut u32_;
    pub fn fastio_probe_source(sw: *mut pvio_switch, mac: u64_);
    pub fn fastio_probe_send(
        view: *const pvio_view,
        id: u32_,
        frame: *const [u8_; 60usize],
    );
    pub fn fastio_probes_take(
        view: *const pvio_view,
        id: u32_,
        out: *mut [u64_; 1024usize],
    ) -> u32_;
    pub fn fastio_moves_take(
        view: *const pvio_view,
        id: u32_,
        domains: *mut [u64_; 128usize],
    ) -> u32_;
    pub fn fastio_moved_take(
        view: *const pvio_view,
        id: u32_,
        out: *mut [pvio_address; 8usize],
    ) -> u32_;
    pub fn fastio_port_has_blocks(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_port_withhold(
        view: *const pvio_view,
        id: u32_,
        header: *const [u8_; 16usize],
    ) -> bool;
    pub fn fastio_bpdus_allow(view: *const pvio_view, id: u32_, frames: u32_);
    /// Giving a slab's memory back to the kernel.
    pub fn fastio_reclaim_head(view: *const pvio_view, id: u32_) -> u32_;
    pub fn fastio_reclaim_tail(view: *const pvio_view, id: u32_) -> u32_;
    pub fn fastio_chunk_offset(chunk: u32_) -> u32_;
    pub fn fastio_chunk_size(chunk: u32_) -> u32_;
    pub fn fastio_chunk_last_use(view: *const pvio_view, id: u32_, chunk: u32_) -> u64_;
    pub fn fastio_chunk_filled(view: *const pvio_view, id: u32_, chunk: u32_) -> u32_;
    pub fn fastio_chunk_hold(
        view: *const pvio_view,
        id: u32_,
        chunk: u32_,
        from_lanes: bool,
    ) -> bool;
    pub fn fastio_chunks_release(view: *const pvio_view, id: u32_);
    /// The daemon's upkeep of a NIC.
    pub fn fastio_port_dma(view: *const pvio_view, id: u32_) -> *mut u64_;
    pub fn fastio_port_pinned(view: *const pvio_view, id: u32_, generation: u32_);
    pub fn fastio_port_has_returns(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_nic_init(
        view: *const pvio_view,
        id: u32_,
        generation: u32_,
        card: u32_,
        rings: u64_,
        borrows: bool,
    );
    pub fn fastio_nic_lock(view: *const pvio_view, id: u32_) -> u64_;
    pub fn fastio_nic_seize(view: *const pvio_view, id: u32_, seen: u64_) -> bool;
    pub fn fastio_nic_release(view: *const pvio_view, id: u32_);
    pub fn fastio_nic_want_interrupt(view: *const pvio_view, id: u32_);
    pub fn fastio_nic_is_leader_wanted(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_nic_review(view: *const pvio_view, id: u32_) -> bool;
    pub fn fastio_nic_is_sending(
        view: *const pvio_view,
        id: u32_,
        slot: *mut u32_,
    ) -> bool;
    pub fn fastio_nic_is_missing(
        view: *const pvio_view,
        id: u32_,
        index: *mut u32_,
    ) -> bool;
    pub fn fastio_nic_counters(view: *const pvio_view, id: u32_) -> *const u64_;
    pub fn fastio_nic_start(view: *const pvio_view, id: u32_, again: bool);
    pub fn fastio_nic_has_borrowed(
        view: *const pvio_view,
        id: u32_,
        lender: u32_,
    ) -> bool;
    pub fn fastio_nic_lane_end(view: *const pvio_view, id: u32_, sender: u32_) -> u64_;
    pub fn fastio_nic_has_taken(
        view: *const pvio_view,
        id: u32_,
        sender: u32_,
        lane_end: u64_,
        slot: *mut u32_,
    ) -> bool;
    pub fn fastio_nic_has_passed(view: *const pvio_view, id: u32_, slot: u32_) -> bool;
    /// Returns the offset of the first match at or after from, or size if there is none.
    pub fn fastio_search_plain(
        which: u32_,
        bytes: *const u8_,
        size: usize,
        from: usize,
    ) -> usize;
    pub fn fastio_search_avx2(
        which: u32_,
        bytes: *const u8_,
        size: usize,
        from: usize,
    ) -> usize;
}
