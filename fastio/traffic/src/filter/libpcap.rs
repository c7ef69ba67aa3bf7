// SPDX-License-Identifier: MIT
//! libpcap's compiler and interpreter of filters. The library is loaded at run time, so that a host
//! which uses no filter need not have it.

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_uint, c_void};

use anyhow::{Context, Result, anyhow};
use libloading::Library;

/// Debian's name for the library, and everybody else's.
const NAMES: [&str; 2] = ["libpcap.so.0.8", "libpcap.so.1"];
const DLT_EN10MB: c_int = 1;
const SNAP_LENGTH: c_int = 262_144;
/// With this mask, `ip broadcast` means 255.255.255.255 or 0.0.0.0, as when tcpdump reads a file.
const NETMASK: u32 = 0;
/// The bits of an opcode that give its class and mode, and their values for `BPF_LD | BPF_ABS`.
const CLASS_AND_MODE: u16 = 0xe7;
const LOAD_ABSOLUTE: u16 = 0x20;
/// From this offset on, a load reads what Linux knows about a packet, and not the packet.
const SKF_AD_OFF: u32 = 0xffff_f000;

/// `struct bpf_insn`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Instruction {
    code: u16,
    jumps: [u8; 2],
    operand: u32,
}

/// `struct bpf_program`.
#[repr(C)]
struct RawProgram {
    len: c_uint,
    instructions: *const Instruction,
}

/// `struct pcap_pkthdr`.
#[repr(C)]
struct PacketHeader {
    time: [c_long; 2],
    captured: u32,
    len: u32,
}

/// A program that libpcap has compiled.
pub struct Program(Vec<Instruction>);

/// A `pcap_t *`.
type Handle = *mut c_void;

/// The functions that we use, each without its `pcap_`.
pub struct Libpcap {
    open_dead: unsafe extern "C" fn(c_int, c_int) -> Handle,
    compile: unsafe extern "C" fn(Handle, *mut RawProgram, *const c_char, c_int, u32) -> c_int,
    geterr: unsafe extern "C" fn(Handle) -> *const c_char,
    freecode: unsafe extern "C" fn(*mut RawProgram),
    close: unsafe extern "C" fn(Handle),
    offline_filter:
        unsafe extern "C" fn(*const RawProgram, *const PacketHeader, *const u8) -> c_int,
    /// Keeps the functions mapped.
    _library: Library,
}

impl Libpcap {
    pub fn load() -> Result<Self> {
        Self::load_any(&NAMES)
    }

    pub fn load_any(names: &[&str]) -> Result<Self> {
        // SAFETY: loading libpcap runs nothing that depends on this process's state.
        let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok());
        let library = library.ok_or_else(|| {
            anyhow!(
                "a filter needs {}, which cannot be loaded; install the package libpcap0.8, or your system's libpcap",
                names.join(" or ")
            )
        })?;
        Self::find_functions(library).context("this libpcap is too old; install 1.8 or newer")
    }

    fn find_functions(library: Library) -> Result<Self, libloading::Error> {
        // SAFETY: each field has the type that pcap/pcap.h gives its function.
        unsafe {
            Ok(Self {
                open_dead: *library.get(b"pcap_open_dead")?,
                compile: *library.get(b"pcap_compile")?,
                geterr: *library.get(b"pcap_geterr")?,
                freecode: *library.get(b"pcap_freecode")?,
                close: *library.get(b"pcap_close")?,
                offline_filter: *library.get(b"pcap_offline_filter")?,
                _library: library,
            })
        }
    }

    /// Compiles for Ethernet. The error is libpcap's message, which gives no position.
    pub fn compile(&self, expression: &str) -> Result<Program, String> {
        let text = CString::new(expression).map_err(|_| "it has a zero byte")?;
        let mut raw = RawProgram { len: 0, instructions: std::ptr::null() };
        // SAFETY: the handle is checked, and is open until the message or the program has been
        // copied. After a success, `raw` points to `len` instructions, and there is at least one.
        let instructions = unsafe {
            let handle = (self.open_dead)(DLT_EN10MB, SNAP_LENGTH);
            if handle.is_null() {
                return Err("libpcap is out of memory".to_owned());
            }
            let result = match (self.compile)(handle, &mut raw, text.as_ptr(), 1, NETMASK) {
                0 => Ok(std::slice::from_raw_parts(raw.instructions, raw.len as usize).to_vec()),
                _ => Err(CStr::from_ptr((self.geterr)(handle)).to_string_lossy().into_owned()),
            };
            (self.freecode)(&mut raw);
            (self.close)(handle);
            result?
        };
        // libpcap's interpreter would silently reject every frame at such a load.
        let needs_kernel = |instruction: &Instruction| {
            instruction.code & CLASS_AND_MODE == LOAD_ABSOLUTE && instruction.operand >= SKF_AD_OFF
        };
        if instructions.iter().any(needs_kernel) {
            return Err("a frame does not tell its direction or interface".to_owned());
        }
        Ok(Program(instructions))
    }

    /// Whether the program accepts the frame.
    pub fn run(&self, Program(instructions): &Program, frame: &[u8]) -> bool {
        let len = u32::try_from(frame.len()).unwrap_or(u32::MAX);
        let header = PacketHeader { time: [0; 2], captured: len, len };
        let raw =
            RawProgram { len: instructions.len() as c_uint, instructions: instructions.as_ptr() };
        // SAFETY: the program is libpcap's own, and the interpreter checks each load against `captured`.
        unsafe { (self.offline_filter)(&raw, &header, frame.as_ptr()) != 0 }
    }
}
