// SPDX-License-Identifier: MIT
//! Choosing vector instructions at run time. This is the only unsafe code of the crate.

/// Runs `work`, which must be inlined, with AVX2 if the CPU has it.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx2")]
    fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    // SAFETY: the CPU has it.
    if is_x86_feature_detected!("avx2") { unsafe { with_avx2(work) } } else { work() }
}
