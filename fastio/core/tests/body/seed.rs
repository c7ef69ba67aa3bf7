// SPDX-License-Identifier: GPL-2.0-only OR MIT
//! The configuration of the property tests.

use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` names others.
pub fn seeded(cases: u32) -> Config {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 300, ..Config::default() };
    Config {
        rng_seed: if config.rng_seed == RngSeed::Random {
            RngSeed::Fixed(2016)
        } else {
            config.rng_seed
        },
        ..config
    }
}
