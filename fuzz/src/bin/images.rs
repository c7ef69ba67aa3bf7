// SPDX-License-Identifier: MIT
//! The files that `pvio-dbos` reads: signed images, keys, and programs to scan.
//!
//! An input is an ELF file, or else a choice of a good image or key and a list of edits to it.
#![no_main]

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::sys::memfd::{MFdFlags, memfd_create};
use p256::ecdsa::Signature;
use p256::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use pvio_core::BODY_ID;
use pvio_core::Opcode;
use pvio_core::abi::{IMAGE_CODE_MAX, IMAGE_CODE_MIN, IMAGE_SIGNATURE_MAX};
use pvio_core::sys::pvio_image;
use pvio_dbos::{Image, Kind, PrivateKey, PublicKey, scan};
use pvio_fuzz::Tape;

const IMAGE_CODE_AT: usize = size_of::<pvio_image>();
const IMAGE_CODE_SIZE_AT: usize = std::mem::offset_of!(pvio_image, code_size);
const SIGNED: usize = IMAGE_CODE_AT + IMAGE_CODE_MIN;

/// The product reads by path, so this is a path to those bytes.
fn file_of(bytes: &[u8]) -> &'static Path {
    static FILE: LazyLock<(PathBuf, File)> = LazyLock::new(|| {
        let file = File::from(memfd_create("input", MFdFlags::empty()).unwrap());
        (format!("/proc/self/fd/{}", file.as_raw_fd()).into(), file)
    });
    FILE.1.write_all_at(bytes, 0).unwrap();
    FILE.1.set_len(bytes.len() as u64).unwrap();
    &FILE.0
}

/// They are the same in each run, so that a finding repeats.
struct Originals {
    key: PrivateKey,
    image: Vec<u8>,
    /// PKCS #8, OpenSSL's older format, and the public half.
    pems: [String; 3],
}

static ORIGINALS: LazyLock<Originals> = LazyLock::new(|| {
    let secret = p256::SecretKey::from_slice(&[7; 32]).unwrap();
    let pems = [
        secret.to_pkcs8_pem(LineEnding::LF).unwrap().to_string(),
        secret.to_sec1_pem(LineEnding::LF).unwrap().to_string(),
        secret.public_key().to_public_key_pem(LineEnding::LF).unwrap(),
    ];
    let key = PrivateKey::read(file_of(pems[0].as_bytes())).unwrap();
    let image = Image::of(&[0xcc; IMAGE_CODE_MIN], BODY_ID, 1).signed(&key).into_bytes();
    Originals { key, image, pems }
});

fn edited(original: &[u8], tape: &mut Tape) -> Vec<u8> {
    let mut bytes = original.to_vec();
    while !tape.is_over() && bytes.len() < 2 * IMAGE_CODE_MAX {
        let (kind, len) = (tape.u8(), bytes.len());
        let distance = usize::from(if kind & 0x40 == 0 { tape.u8().into() } else { tape.u16() });
        let at = if kind & 0x80 == 0 { distance.min(len) } else { len.saturating_sub(distance) };
        match kind % 4 {
            0 => bytes[at..].iter_mut().zip(tape.counted()).for_each(|(old, new)| *old = *new),
            1 => drop(bytes.splice(at..at, tape.counted().iter().copied())),
            2 => drop(bytes.drain(at..len.min(at + usize::from(tape.u8())))),
            _ => {
                let edges = [128, SIGNED, IMAGE_CODE_AT + IMAGE_CODE_MAX].map(|it| it as u64);
                bytes.resize(tape.near(&edges) as usize, 0);
            }
        }
    }
    bytes
}

/// The size of what is signed, if KVM would find the image well formed.
fn signed_size(bytes: &[u8]) -> Option<usize> {
    let header = bytes.get(..IMAGE_CODE_AT)?;
    let code = Tape(&header[IMAGE_CODE_SIZE_AT..]).u32() as usize;
    let signature = bytes.len().checked_sub(IMAGE_CODE_AT + code)?;
    let fits = (IMAGE_CODE_MIN..=IMAGE_CODE_MAX).contains(&code)
        && signature <= IMAGE_SIGNATURE_MAX
        && header.starts_with(&ORIGINALS.image[..IMAGE_CODE_SIZE_AT]);
    fits.then_some(IMAGE_CODE_AT + code)
}

fn check_image(bytes: &[u8], sign_again: bool) {
    let Originals { key, image: original, .. } = &*ORIGINALS;
    let image = Image::read(file_of(bytes));
    assert_eq!(image.is_ok(), signed_size(bytes).is_some(), "pvio and KVM differ on the form");
    let (Ok(image), Some(size)) = (image, signed_size(bytes)) else { return };

    // Anybody can negate the second half of an ECDSA signature, and it stays valid.
    let ours = Signature::from_der(&original[SIGNED..]).unwrap();
    let twin = Signature::from_scalars(ours.r(), -ours.s()).unwrap().to_der();
    let genuine = bytes[..size] == original[..SIGNED]
        && [&original[SIGNED..], twin.as_bytes()].contains(&&bytes[size..]);
    assert_eq!(image.verify(&[key.public()]).is_ok(), genuine, "only the original may verify");

    if sign_again {
        let signed = image.signed(key).into_bytes();
        assert!(signed[..size] == bytes[..size], "signing changed the body");
        let described = Image::read(file_of(&signed)).unwrap().verify(&[key.public()]).unwrap();
        assert_eq!(described.code_bytes, size - IMAGE_CODE_AT);
    }
}

fn check_key(bytes: &[u8]) {
    let path = file_of(bytes);
    let (private, public) = (PrivateKey::read(path).ok(), PublicKey::read(path).ok());
    assert!(private.is_none() || public.is_none(), "one file is both kinds of key");
    if let Some(key) = private.map(|it| it.public()).or(public) {
        let checked = p256::PublicKey::from_sec1_bytes(&key.point()).expect("a point on the curve");
        let printed = checked.to_public_key_pem(LineEnding::CRLF).unwrap();
        assert_eq!(PublicKey::read(file_of(printed.as_bytes())).unwrap().point(), key.point());
    }
}

/// The opcodes' encodings, from Intel's manual.
fn opcode_at(bytes: &[u8]) -> Option<Opcode> {
    match *bytes {
        [0x0f, 0x22, operands, ..] if operands >> 3 & 7 == 3 => Some(Opcode::MovToCr3),
        [0x0f, 0x22, operands, ..] if operands >> 3 & 7 == 4 => Some(Opcode::MovToCr4),
        [0x0f, 0x01, 0xd4, ..] => Some(Opcode::Vmfunc),
        [0x0f, 0x01, operands @ ..0xc0, ..] if operands >> 3 & 7 == 2 => Some(Opcode::Lgdt),
        _ => None,
    }
}

fn check_scan(bytes: &[u8]) {
    let path = file_of(bytes);
    let all: Vec<_> =
        (0..bytes.len()).filter_map(|at| Some((at, opcode_at(&bytes[at..])?.name()))).collect();
    let raw = scan(path, &Opcode::ALL, true).unwrap().matches;
    assert_eq!(raw.iter().map(|it| (it.offset, it.opcode)).collect::<Vec<_>>(), all);

    let Ok(scanned) = scan(path, &Opcode::ALL, false) else { return };
    assert!(scanned.matches.is_sorted_by(|a, b| a.offset < b.offset));
    for found in scanned.matches {
        assert!(all.contains(&(found.offset, found.opcode)), "{found:?} is not there");
        // No instruction has over 15 bytes.
        let within = found.instruction_offset.map(|start| found.offset - start < 15);
        assert_eq!(within, (found.kind != Kind::Data).then_some(true), "{found:?}");
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if input.starts_with(b"\x7fELF") {
        return check_scan(input);
    }
    let mut tape = Tape(input);
    match tape.below(16) {
        pem @ 0..3 => check_key(&edited(ORIGINALS.pems[pem].as_bytes(), &mut tape)),
        other => check_image(&edited(&ORIGINALS.image, &mut tape), other == 3),
    }
});
