// SPDX-License-Identifier: MIT
//! A body's image: see `struct pvio_image` in `pvio/gate.h`.

use std::fs::File;
use std::io::Read;
use std::mem::offset_of;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use pvio_core::abi::{IMAGE_CODE_MAX, IMAGE_CODE_MIN, IMAGE_FORMAT, IMAGE_SIGNATURE_MAX};
use pvio_core::sys::pvio_image;
use pvio_core::{BODY_ID, GATE_CODE};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::{PrivateKey, PublicKey};

const MAGIC: &[u8] = b"pviobody";
const IMAGE_CODE_AT: usize = size_of::<pvio_image>();
const SIZE_MAX: usize = IMAGE_CODE_AT + IMAGE_CODE_MAX + IMAGE_SIGNATURE_MAX;

/// A header and code, and perhaps a signature.
pub struct Image {
    bytes: Vec<u8>,
    signed_size: usize,
}

/// What `pvio sign` and `pvio verify` report.
#[derive(Serialize)]
pub struct Description {
    /// The signer's number for it.
    pub version: u32,
    /// The ID of its code and of the switch state that it was built for: see [`BODY_ID`].
    pub layout: String,
    /// Whether that ID is this program's. KVM refuses the body otherwise.
    pub fits_this_release: bool,
    /// Of the gate and the body.
    pub code_bytes: usize,
    /// Of all that the signature covers.
    pub sha256: String,
    /// The fingerprint of the key that verifies it.
    pub key: String,
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|i| bytes[at + i])
}

impl Image {
    /// This release's body, not yet signed.
    pub fn built_in(version: u32) -> Self {
        Self::of(GATE_CODE, BODY_ID, version)
    }

    /// Any code, not yet signed.
    pub fn of(code: &[u8], body_id: u64, version: u32) -> Self {
        let mut bytes = vec![0; IMAGE_CODE_AT];
        for (at, value) in [
            (0, MAGIC),
            (offset_of!(pvio_image, format), &IMAGE_FORMAT.to_le_bytes()),
            (offset_of!(pvio_image, code_size), &(code.len() as u32).to_le_bytes()),
            (offset_of!(pvio_image, layout), &body_id.to_le_bytes()),
            (offset_of!(pvio_image, version), &version.to_le_bytes()),
        ] {
            bytes[at..][..value.len()].copy_from_slice(value);
        }
        bytes.extend(code);
        Self { signed_size: bytes.len(), bytes }
    }

    /// Checks its form, and not yet its signature.
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(SIZE_MAX as u64 + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the body {path:?}"))?;
        ensure!(
            bytes.len() >= IMAGE_CODE_AT && bytes.starts_with(MAGIC),
            "{path:?} is no body; make one with pvio sign"
        );
        let format = u32::from_le_bytes(field(&bytes, offset_of!(pvio_image, format)));
        ensure!(format == IMAGE_FORMAT, "{path:?} has format {format}; use a newer pvio");
        let code = u32::from_le_bytes(field(&bytes, offset_of!(pvio_image, code_size))) as usize;
        let signed_size = IMAGE_CODE_AT + code;
        ensure!(
            (IMAGE_CODE_MIN..=IMAGE_CODE_MAX).contains(&code)
                && (signed_size..=signed_size + IMAGE_SIGNATURE_MAX).contains(&bytes.len()),
            "{path:?} is cut off or has grown; copy it again, as a binary file"
        );
        Ok(Self { bytes, signed_size })
    }

    /// In place of any signature that it has.
    pub fn signed(mut self, key: &PrivateKey) -> Self {
        self.bytes.truncate(self.signed_size);
        self.bytes.extend(key.sign(&self.bytes));
        self
    }

    /// Fails unless one of the keys has signed it.
    pub fn verify(&self, keys: &[PublicKey]) -> Result<Description> {
        let (signed, signature) = self.bytes.split_at(self.signed_size);
        ensure!(!signature.is_empty(), "the body is not signed; use pvio sign");
        let Some(key) = keys.iter().find(|key| key.verifies(signed, signature)) else {
            bail!("the body is altered, or was signed with another key; sign it again")
        };
        let layout = u64::from_le_bytes(field(signed, offset_of!(pvio_image, layout)));
        Ok(Description {
            version: u32::from_le_bytes(field(signed, offset_of!(pvio_image, version))),
            layout: format!("{layout:016x}"),
            fits_this_release: layout == BODY_ID,
            code_bytes: signed.len() - IMAGE_CODE_AT,
            sha256: format!("{:x}", Sha256::digest(signed)),
            key: key.fingerprint(),
        })
    }

    /// As in a file.
    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}
