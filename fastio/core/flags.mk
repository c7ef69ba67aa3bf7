# SPDX-License-Identifier: GPL-2.0-only OR MIT
# The body's compiler flags. build.rs, the proof and the Makefile read them here, and the lab gets
# them from build.rs. Only make understands make, so keep each to one line of plain words.

BODY_BASE = -std=gnu11 -O2 -fPIC -fomit-frame-pointer
BODY_WARNINGS = -Wall -Wextra -Wconversion -Wshadow -Wvla -Wmissing-prototypes

# The body has no C library, and makes no indirect branch.
BODY_FREESTANDING = -ffreestanding -fno-jump-tables
# Without these GCC adds calls of its own, to __stack_chk_fail and memcpy. Clang lacks the second.
BODY_NO_CALLS = -fno-stack-protector -fno-tree-loop-distribute-patterns

# The two builds. Guests run the first, since their kernels do not save vector registers.
BODY_PLAIN = -mgeneral-regs-only
BODY_AVX2 = -mavx2 -mbmi -mbmi2 -ftree-vectorize

# Added to the plain build for the image that is signed.
BODY_IMAGE = -fcf-protection=none -fvisibility=hidden

# Added for the sanitized tests, and for the fuzzers.
BODY_SANITIZED = -fsanitize=address,undefined -fno-sanitize-recover=all
BODY_FUZZED = -fsanitize=fuzzer-no-link
