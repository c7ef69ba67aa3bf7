// SPDX-License-Identifier: MIT
//! The images that the tiny guests register: the real one, and ones that each lack a guard.

use anyhow::{Result, ensure};
use pvio_builder::files;
use pvio_core::abi::{GSO_MAX, SLAB_END, SLAB_TX_BUFFERS};
use pvio_core::{BODY_ID, GATE_CODE};
use pvio_dbos::{Image, PrivateKey};

/// The lowest that the lab's switch takes.
pub const VERSION: u32 = 2;
const BUFFERS_SIZE: u32 = (SLAB_END - SLAB_TX_BUFFERS) as u32;
const LAST_CONFINED: u32 = (SLAB_END + GSO_MAX) as u32;
const NOP: u8 = 0x90;

/// Fails if the code no longer has what was to be taken out.
fn replaced(old: &[u8], new: &[u8], what: &str) -> Result<Vec<u8>> {
    replaced_in(GATE_CODE, old, new, what)
}

fn replaced_in(from: &[u8], old: &[u8], new: &[u8], what: &str) -> Result<Vec<u8>> {
    let mut code = from.to_vec();
    for at in (0..code.len()).filter(|&at| from[at..].starts_with(old)) {
        code[at..][..new.len()].copy_from_slice(new);
    }
    ensure!(code != from, "the lab cannot find {what} in the body");
    Ok(code)
}

/// Each image, and the public key, with its path.
pub fn all() -> Result<Vec<(String, Vec<u8>)>> {
    let (key, other_key) = (PrivateKey::generate(), PrivateKey::generate());
    let dir = tempfile::tempdir()?;
    key.write_pair(&dir.path().join("key"), &dir.path().join("pub"))?;

    // cmp $PVIO_GATE_PCID, %ecx
    let no_exit_check =
        replaced(&[0x81, 0xf9, 0xe7, 0x0f], &[0x81, 0xf9, 0xff, 0xff], "the exit's check")?;
    // xor %r8d, %r8d and the next three
    let scrub = [0x45, 0x31, 0xc0, 0x45, 0x31, 0xc9, 0x45, 0x31, 0xd2, 0x45, 0x31, 0xdb];
    let no_scrub = replaced(&scrub, &[NOP; 12], "the clearing of registers")?;
    // The vmfunc gate's: the movb that locks, and the jb after its check of CR3.
    let no_lock = replaced(&[0xc6, 0x05, 0x90, 0xcc, 0xcc, 0xcc, 0xcc], &[NOP; 7], "the locking")?;
    let no_root_check = replaced(&[0x72, 0x01, 0xcc, 0x31], &[0xeb], "the check of CR3")?;
    let unbounded = i32::MAX.to_le_bytes();
    let no_check = replaced(&BUFFERS_SIZE.to_le_bytes(), &unbounded, "the bounds check")?;
    let no_bounds = replaced_in(&no_check, &LAST_CONFINED.to_le_bytes(), &unbounded, "the mask")?;

    let image = |code: &[u8]| Image::of(code, BODY_ID, VERSION);
    let good = image(GATE_CODE).signed(&key).into_bytes();
    let unsigned = image(&no_bounds).into_bytes();
    let all = [
        ("lab.pub", files::read(&dir.path().join("pub"))?),
        ("altered", [&unsigned, &good[unsigned.len()..]].concat()),
        ("good", good),
        ("unsigned", unsigned),
        ("other-key", image(&no_bounds).signed(&other_key).into_bytes()),
        ("too-old", Image::of(&no_bounds, BODY_ID, VERSION - 1).signed(&key).into_bytes()),
        ("other-layout", Image::of(&no_bounds, !BODY_ID, VERSION).signed(&key).into_bytes()),
        ("no-bounds", image(&no_bounds).signed(&key).into_bytes()),
        ("no-exit-check", image(&no_exit_check).signed(&key).into_bytes()),
        ("no-lock", image(&no_lock).signed(&key).into_bytes()),
        ("no-root-check", image(&no_root_check).signed(&key).into_bytes()),
        ("no-scrub", image(&no_scrub).signed(&key).into_bytes()),
    ];
    Ok(all.map(|(name, bytes)| (format!("bodies/{name}"), bytes)).into())
}
