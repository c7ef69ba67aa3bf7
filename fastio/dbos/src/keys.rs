// SPDX-License-Identifier: MIT
//! ECDSA P-256 keys, which Linux can verify too, in the PEM files that OpenSSL reads.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use p256::ecdsa::signature::{Signer, Verifier};
use p256::ecdsa::{DerSignature, SigningKey, VerifyingKey};
use p256::elliptic_curve::rand_core::OsRng;
use p256::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, LineEnding,
};
use pvio_core::GateKey;
use sha2::{Digest, Sha256};

const FILE_MAX: u64 = 64 << 10;

/// It signs bodies.
pub struct PrivateKey(SigningKey);

/// A host trusts the bodies that one of its keys verifies.
pub struct PublicKey(VerifyingKey);

/// The file's last PEM block, however it was saved or pasted.
fn read_pem(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_MAX).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the key {path:?}"))?;
    // PEM is ASCII, so this undoes a byte order mark and UTF-16.
    let text: String =
        bytes.iter().filter(|it| (1..128).contains(*it)).map(|&it| char::from(it)).collect();
    ensure!(
        text.matches("KEY-----").count() <= 2,
        "{path:?} holds several keys; put each in a file of its own, and repeat the option"
    );
    let parts: Vec<&str> = text.split("-----").collect();
    let [.., begin, body, end, _] = parts[..] else { return Ok(String::new()) };
    let body: Vec<char> = body.chars().filter(|it| !it.is_whitespace()).collect();
    let lines: String = body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])).collect();
    Ok(format!("-----{begin}-----\n{lines}-----{end}-----\n"))
}

fn write_new(path: &Path, mode: u32, text: &str) -> Result<()> {
    match File::options().write(true).create_new(true).mode(mode).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{path:?} exists, and a key is never overwritten; choose another name")
        }
        file => file
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {path:?}")),
    }
}

impl PrivateKey {
    /// A new key.
    pub fn generate() -> Self {
        Self(SigningKey::random(&mut OsRng))
    }

    /// From PKCS #8, or from OpenSSL's older format.
    pub fn read(path: &Path) -> Result<Self> {
        let pem = read_pem(path)?;
        let older = || p256::SecretKey::from_sec1_pem(&pem).ok().map(SigningKey::from);
        SigningKey::from_pkcs8_pem(&pem).ok().or_else(older).map(Self).ok_or_else(|| {
            anyhow!("{path:?} is no unencrypted P-256 private key; give the .key from pvio keygen")
        })
    }

    /// Writes both halves, or neither. Only the owner may read the private one.
    pub fn write_pair(&self, private: &Path, public: &Path) -> Result<()> {
        write_new(public, 0o644, &self.0.verifying_key().to_public_key_pem(LineEnding::LF)?)?;
        write_new(private, 0o600, &self.0.to_pkcs8_pem(LineEnding::LF)?)
            .inspect_err(|_| drop(fs::remove_file(public)))
    }

    /// Its other half.
    pub fn public(&self) -> PublicKey {
        PublicKey(*self.0.verifying_key())
    }

    pub(crate) fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        Signer::<DerSignature>::sign(&self.0, bytes).as_bytes().to_vec()
    }
}

impl PublicKey {
    /// From a SubjectPublicKeyInfo.
    pub fn read(path: &Path) -> Result<Self> {
        VerifyingKey::from_public_key_pem(&read_pem(path)?)
            .map(Self)
            .map_err(|_| anyhow!("{path:?} is no P-256 public key; give the .pub from pvio keygen"))
    }

    /// As KVM takes it.
    pub fn point(&self) -> GateKey {
        let point = self.0.to_encoded_point(false);
        std::array::from_fn(|i| point.as_bytes()[i])
    }

    /// A short name for it: the start of its point's SHA-256.
    pub fn fingerprint(&self) -> String {
        format!("{:x}", Sha256::digest(self.point()))[..16].to_owned()
    }

    pub(crate) fn verifies(&self, bytes: &[u8], signature: &[u8]) -> bool {
        DerSignature::from_bytes(signature).is_ok_and(|it| self.0.verify(bytes, &it).is_ok())
    }
}
