// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The search for an opcode at every byte offset. It runs the same C as KVM does.

use crate::{Build, sys};

/// An instruction that a guest could misuse to enter the privileged view. Each starts with the byte
/// 0F.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Opcode {
    MovToCr3,
    MovToCr4,
    Lgdt,
    Vmfunc,
}

impl Opcode {
    /// Every opcode that can be searched for.
    pub const ALL: [Self; 4] = [Self::MovToCr3, Self::MovToCr4, Self::Lgdt, Self::Vmfunc];

    /// Returns the opcode's name on the command line.
    pub fn name(self) -> &'static str {
        ["mov-to-cr3", "mov-to-cr4", "lgdt", "vmfunc"][self as usize]
    }

    /// Returns the offset of the first byte of each match in `bytes`, in ascending order.
    pub fn find_in(self, bytes: &[u8], build: Build) -> impl Iterator<Item = usize> {
        let search =
            if build.has_avx2() { sys::fastio_search_avx2 } else { sys::fastio_search_plain };
        let mut from = 0;
        std::iter::from_fn(move || {
            // SAFETY: it reads only within the slice.
            let at = unsafe { search(self as u32, bytes.as_ptr(), bytes.len(), from) };
            from = at + 1;
            (at < bytes.len()).then_some(at)
        })
    }
}
