// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The search for an opcode at every offset: the same C that KVM runs.

use crate::Build;

unsafe extern "C" {
    fn fastio_search_plain(which: u32, bytes: *const u8, size: usize, from: usize) -> usize;
    fn fastio_search_avx2(which: u32, bytes: *const u8, size: usize, from: usize) -> usize;
}

/// An instruction that could serve as a gate. Each starts with the byte 0F.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Opcode {
    MovToCr3,
    MovToCr4,
    Lgdt,
    Vmfunc,
}

impl Opcode {
    /// Each of them.
    pub const ALL: [Self; 4] = [Self::MovToCr3, Self::MovToCr4, Self::Lgdt, Self::Vmfunc];

    /// As on the command line.
    pub fn name(self) -> &'static str {
        ["mov-to-cr3", "mov-to-cr4", "lgdt", "vmfunc"][self as usize]
    }

    /// The offset of each match's first byte, in order.
    pub fn find_in(self, bytes: &[u8], build: Build) -> impl Iterator<Item = usize> {
        let search = if build.has_avx2() { fastio_search_avx2 } else { fastio_search_plain };
        let mut from = 0;
        std::iter::from_fn(move || {
            // SAFETY: it reads only within the slice.
            let at = unsafe { search(self as u32, bytes.as_ptr(), bytes.len(), from) };
            from = at + 1;
            (at < bytes.len()).then_some(at)
        })
    }
}
