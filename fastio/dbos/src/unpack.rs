// SPDX-License-Identifier: MIT
//! Reading a file, and taking the ELF file out of a compressed kernel or module.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

const SIZE_MAX: u64 = 4 << 30;
pub const ELF: &[u8] = b"\x7fELF";

/// Each format's first bytes, and its program.
const PACKERS: [(&[u8], &str); 4] = [
    (b"\x1f\x8b", "gzip"),
    (b"\xfd7zXZ\0", "xz"),
    (b"\x28\xb5\x2f\xfd", "zstd"),
    (b"\x02\x21\x4c\x18", "lz4"),
];

fn read_all(from: impl Read, size: u64) -> Result<Vec<u8>> {
    let too_large = "it is over 4 GiB; scan it in parts";
    ensure!(size <= SIZE_MAX, too_large);
    let mut bytes = Vec::with_capacity(size as usize);
    from.take(SIZE_MAX + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= SIZE_MAX, too_large);
    Ok(bytes)
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    read_all(&file, file.metadata()?.len())
}

/// The compressed part of a bzImage, as in Linux's Documentation/arch/x86/boot.rst.
fn kernel_payload(bytes: &[u8]) -> Option<&[u8]> {
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    bytes.get(0x202..)?.strip_prefix(b"HdrS")?;
    let setup_sectors = usize::from(bytes[0x1f1]) + 1;
    bytes.get(512 * setup_sectors + word(0x248)?..)?.get(..word(0x24c)?)
}

/// `None` if it is not compressed.
pub fn unpack(bytes: &[u8]) -> Result<Option<Vec<u8>>> {
    let packed = kernel_payload(bytes).unwrap_or(bytes);
    let Some((_, program)) = PACKERS.iter().find(|(magic, _)| packed.starts_with(magic)) else {
        return Ok(None);
    };
    let mut child = Command::new(program)
        .arg("-dc")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("it is compressed; install {program}"))?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let unpacked = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(packed));
        read_all(output, 0)
    });
    // A kernel's size follows its stream, which the program takes for damage.
    let whole = child.wait()?.success() || packed.len() != bytes.len();
    let unpacked = unpacked?;
    ensure!(whole, "{program} cannot unpack it; it may be cut off");
    Ok(Some(unpacked))
}
