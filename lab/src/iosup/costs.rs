// SPDX-License-Identifier: MIT
//! What allocating and freeing page tables costs, by level.

use serde::Serialize;

use crate::profile::Profile;

pub const LEVELS: [&str; 4] = ["PGD", "PUD", "PMD", "PTE"];

/// Refills happen inside these. The PGD's include the user PGD.
const ALLOCATE: [&str; 4] =
    ["Linux: pgd_alloc", "Linux: __pud_alloc", "Linux: __pmd_alloc", "Linux: pte_alloc_one"];
const FREE: [&str; 4] = [
    "Linux: pgd_free",
    "Linux: ___pud_free_tlb",
    "Linux: ___pmd_free_tlb",
    "Linux: ___pte_free_tlb",
];
const RCU_CALLBACK: &str = "Linux: tlb_remove_table_rcu";
const REVIEW: &str = "Linux: ptcache_review";

pub fn functions() -> Vec<&'static str> {
    [&ALLOCATE[..], &FREE, &[RCU_CALLBACK, REVIEW]].concat()
}

/// Instructions for each process, Xen's included, in the order of `LEVELS`.
#[derive(Clone, Copy, Serialize)]
pub struct Costs {
    pub allocate: [f64; 4],
    pub free: [f64; 4],
}

impl Costs {
    pub fn of(profile: &Profile, processes: u64) -> Self {
        let each = |name| profile.of(name).inclusive as f64 / processes as f64;
        let mut free = FREE.map(each);
        // Later work does not know the level, so the tables that cause it share it equally.
        for (name, first_level) in [(RCU_CALLBACK, 1), (REVIEW, 0)] {
            let tables = |level: usize| profile.of(FREE[level]).calls as f64;
            let all: f64 = (first_level..LEVELS.len()).map(tables).sum();
            for (level, cost) in free.iter_mut().enumerate().skip(first_level) {
                *cost += each(name) * tables(level) / all.max(1.0);
            }
        }
        Self { allocate: ALLOCATE.map(each), free }
    }

    /// For all levels together: allocating, and freeing.
    pub fn sums(&self) -> [f64; 2] {
        [self.allocate, self.free].map(|costs| costs.iter().sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Count;

    #[test]
    fn the_rcu_callback_is_shared_among_the_levels_that_wait_for_it() {
        let mut profile = Profile::default();
        for (name, inclusive, calls) in
            [(FREE[0], 20, 2), (FREE[1], 20, 2), (FREE[3], 60, 6), (RCU_CALLBACK, 80, 1)]
        {
            profile.add(name, Count { own: 1, inclusive, calls });
        }
        assert_eq!(Costs::of(&profile, 2).free, [10.0, 20.0, 0.0, 60.0]);
    }
}
