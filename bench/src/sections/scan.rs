// SPDX-License-Identifier: MIT
//! The search for the opcode, beside the memchr crate's search for a substring.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use pvio_core::{Build, Opcode};

use crate::rounds::Bench;
use crate::spread::at_least;
use crate::who::{MEMCHR, SCAN};

const OPCODE: [u8; 3] = [0x0f, 0x22, 0xd8];
const PLANTED_EVERY: usize = 60_001;

/// That many bytes of a real program's machine code, with some matches put in.
fn machine_code(program: &Path, size: usize) -> Result<Vec<u8>> {
    let bytes = std::fs::read(program)?;
    // Its code is where the escape byte is most common.
    let pieces = bytes.chunks_exact(256 << 10);
    let piece =
        pieces.max_by_key(|it| memchr::memchr_iter(OPCODE[0], it).count()).unwrap_or(&bytes);
    let mut code: Vec<u8> = piece.iter().copied().cycle().take(size).collect();
    code.chunks_exact_mut(PLANTED_EVERY).for_each(|it| it[..3].copy_from_slice(&OPCODE));
    Ok(code)
}

/// Gigabytes a second, ours and then theirs. They take turns, and must find the same.
fn race(code: &[u8], time: Duration) -> Result<[f64; 2]> {
    let finder = Finder::new(&OPCODE[..2]);
    let is_cr3 = |&at: &usize| code.get(at + 2).is_some_and(|it| it & 0x38 == OPCODE[2] & 0x38);
    let ours = || Opcode::MovToCr3.find_in(black_box(code), Build::Best).sum::<usize>();
    let theirs = || finder.find_iter(black_box(code)).filter(is_cr3).sum::<usize>();
    let (mut spent, mut passes) = ([Duration::ZERO; 2], 0);
    while passes == 0 || spent[0] + spent[1] < time {
        let mut found = [0; 2];
        for (i, search) in [&ours as &dyn Fn() -> usize, &theirs].into_iter().enumerate() {
            let start = Instant::now();
            found[i] = search();
            spent[i] += start.elapsed();
        }
        ensure!(found[0] == found[1] && found[0] > 0, "the two searches disagree");
        passes += 1;
    }
    Ok(spent.map(|it| (passes * code.len()) as f64 / it.as_nanos() as f64))
}

pub fn code(bench: &mut Bench<'_>) -> Result<()> {
    let settings = bench.settings;
    for (work, size) in [("code, 256 KiB", 256 << 10), ("code, 64 MiB", 64 << 20)] {
        let code = machine_code(&settings.program, size)?;
        let rates =
            bench.rounds(|round| round.run_for_several(|| race(&code, settings.time)).map(drop))?;
        bench.figure(work, SCAN, "GB/s", &rates[0], "");
        bench.figure(work, MEMCHR, "GB/s", &rates[1], "its two fixed bytes, then the third");
        bench.ratio(work, (SCAN, &rates[0]), (MEMCHR, &rates[1]), at_least(1.0));
    }
    Ok(())
}
