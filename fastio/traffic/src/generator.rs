// SPDX-License-Identifier: MIT
//! What plain and mixed traffic have in common.
#![forbid(unsafe_code)]

use pvio::TxRing;

use crate::{Mix, Source};

/// Makes test frames, for a port's ring or for any other buffer.
pub trait Generator {
    /// Puts up to `most` frames on the ring, and returns how many.
    fn fill(&mut self, ring: &mut TxRing, most: u32) -> u32;

    /// Writes every byte of the next frame, and returns its size. The buffer must have room.
    fn write_next(&mut self, buffer: &mut [u8]) -> usize;

    /// How many frames it has made.
    fn made(&self) -> u64;
}

macro_rules! is_a_generator {
    ($($kind:ty),*) => {$(
        impl Generator for $kind {
            fn fill(&mut self, ring: &mut TxRing, most: u32) -> u32 {
                <$kind>::fill(self, ring, most)
            }

            fn write_next(&mut self, buffer: &mut [u8]) -> usize {
                self.write_into(buffer)
            }

            fn made(&self) -> u64 {
                <$kind>::made(self)
            }
        }
    )*};
}

is_a_generator!(Source, Mix);
