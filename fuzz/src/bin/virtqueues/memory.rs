// SPDX-License-Identifier: MIT
//! The guest's memory: three regions of one file, with gaps that the switch maps but may not touch.

use std::fs::File;
use std::ops::Range;

use pvio_fuzz::{SharedFile, Tape};
use vhost::vhost_user::message::VhostUserMemoryRegion;

/// Each region's size. The rings have the first, and the buffers go through both the others.
pub const REGION: u64 = 76 << 10;
const STRIDE: usize = REGION as usize + 4096;
pub const LOG_SIZE: usize = 64;
/// From a guest's address in the first region to the front end's.
pub const USER: u64 = 0x7f00_0000_0000;

/// Guest addresses.
pub type Part = Range<u64>;

pub struct Memory {
    file: SharedFile,
    log: SharedFile,
    /// The file before the switch last ran.
    before: Vec<u8>,
    /// Each region's guest address, and its place in the file.
    regions: [(u64, usize); 3],
}

impl Memory {
    pub fn new() -> Self {
        let (file, log) = (SharedFile::create(3 * STRIDE), SharedFile::create(4096));
        Self { file, log, before: vec![0; 3 * STRIDE], regions: Default::default() }
    }

    pub fn start(&mut self, tape: &mut Tape) {
        let buffers = tape.pick(&[REGION, 1 << 20, (1 << 32) - 100, u64::MAX - 2 * REGION]);
        let skew = tape.below(256);
        // Neighbours in the guest are none in the file.
        self.regions = [(0, 64), (buffers, 2 * STRIDE + skew), (buffers + REGION, STRIDE + skew)];
        self.file.bytes().fill(0xa5);
        self.file.bytes()[64..][..REGION as usize].fill(0);
    }

    pub fn table(&self) -> ([VhostUserMemoryRegion; 3], Vec<File>) {
        let region = |i: usize| {
            let (address, offset) = self.regions[i];
            VhostUserMemoryRegion::new(address, REGION, USER + i as u64 * REGION, offset as u64)
        };
        let file = |_| self.file.fd().try_clone_to_owned().unwrap().into();
        (std::array::from_fn(region), (0..3).map(file).collect())
    }

    pub fn log_file(&self) -> File {
        self.log.fd().try_clone_to_owned().unwrap().into()
    }

    pub fn buffers(&self) -> Part {
        self.regions[1].0..self.regions[2].0 + REGION
    }

    pub fn all(&self) -> Vec<Part> {
        vec![0..REGION, self.buffers()]
    }

    /// The stretches of the file that hold it.
    pub fn places(&self, part: &Part) -> impl Iterator<Item = Range<usize>> + use<> {
        let Range { start, end } = *part;
        self.regions.into_iter().filter_map(move |(address, offset)| {
            let [start, end] = [start, end].map(|it| it.saturating_sub(address).min(REGION));
            (start < end).then(|| offset + start as usize..offset + end as usize)
        })
    }

    pub fn read(&mut self, part: &Part) -> Vec<u8> {
        let (places, bytes) = (self.places(part), self.file.bytes());
        places.map(|place| &bytes[place]).collect::<Vec<_>>().concat()
    }

    /// As much of it as lies in guest memory.
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let mut rest = Tape(bytes);
        for place in self.places(&(address..address.saturating_add(bytes.len() as u64))) {
            self.file.put(place.start, rest.bytes(place.len()));
        }
    }

    pub fn remember(&mut self) {
        self.before.copy_from_slice(self.file.bytes());
        self.log.bytes().fill(0);
    }

    /// Fails unless a migration would learn of each page that has changed.
    pub fn check_log(&mut self) {
        assert!(self.log.bytes()[LOG_SIZE..] == [0; 4096 - LOG_SIZE], "it wrote beyond the log");
        let pages = self.all().into_iter().flat_map(|it| it.start / 4096..it.end.div_ceil(4096));
        for page in pages.filter(|&page| page < 8 * LOG_SIZE as u64) {
            let mut places = self.places(&(4096 * page..4096 * (page + 1)));
            let same = places.all(|it| self.before[it.clone()] == self.file.bytes()[it]);
            let logged = self.log.bytes()[page as usize / 8] & 1 << (page % 8) != 0;
            assert!(same || logged, "page {page} changed, and is not in the log");
        }
    }

    /// Fails if anything else has changed.
    pub fn check_writes(&mut self, allowed: &[Part]) {
        for part in allowed {
            for place in self.places(part) {
                self.before[place.clone()].copy_from_slice(&self.file.bytes()[place]);
            }
        }
        assert!(self.before == self.file.bytes(), "it wrote outside {allowed:x?}");
    }
}
