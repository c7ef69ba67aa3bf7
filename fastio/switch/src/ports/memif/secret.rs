// SPDX-License-Identifier: MIT
//! A port's secret. It stays in its file, so that no status, log or stored port can show it.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use pvio_control::{Code, Refusal};

use super::message::{Secret, padded};

/// DPDK and VPP keep the field's last byte for a zero.
const SECRET_MAX: usize = size_of::<Secret>() - 1;

/// Reads a file of one line. The refusal's code is `NotFound` if the file is missing.
pub fn read(path: &Path) -> Result<Secret, Refusal> {
    let mut bytes = Vec::new();
    // Opening a pipe must not wait for a writer.
    let file = File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
    file.and_then(|file| file.take(4096).read_to_end(&mut bytes)).map_err(|error| {
        let code = if error.kind() == ErrorKind::NotFound { Code::NotFound } else { Code::Denied };
        code.because(format!(
            "cannot read the secret-file {path:?}: {error}; make it a file that the switch may read"
        ))
    })?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if !(1..=SECRET_MAX).contains(&text.len()) || text.iter().any(u8::is_ascii_control) {
        return Err(Code::Invalid.because(format!(
            "the secret-file {path:?} holds no secret; write one line of 1 to {SECRET_MAX} bytes in it"
        )));
    }
    Ok(padded(text))
}

/// Compares two secrets in a time that does not tell where they differ.
pub fn is_same(ours: &Secret, theirs: &Secret) -> bool {
    ours.iter().zip(theirs).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b))) == 0
}
