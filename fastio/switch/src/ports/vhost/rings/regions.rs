// SPDX-License-Identifier: MIT
//! A guest's table of memory regions, as its front end plugs and unplugs them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use crate::sys::guest_file::{self, GuestFile};

/// The most regions that one guest may have. QEMU 7.2 supports no more on x86.
pub const REGIONS_MAX: usize = 256;

#[derive(Clone)]
pub enum Backing {
    GuestFile(Arc<GuestFile>),
    /// We do not map the region, because a page fault on its file could stall a leader. An NVDIMM
    /// backed by a file on disk is an example.
    Unmapped,
    /// The region has been removed but may come back: a front end resizes a region by removing it
    /// and adding it again, while its guest runs.
    Removed,
}

/// Where a region lies. These three fields identify it in VHOST_USER_REM_MEM_REG.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    pub guest_address: u64,
    /// The region's virtual address in the front end, which gives ring addresses in that space.
    pub user_address: u64,
    pub size: u64,
}

impl Extent {
    fn overlaps(self, other: Self) -> bool {
        other.guest_address.wrapping_sub(self.guest_address) < self.size
            || self.guest_address.wrapping_sub(other.guest_address) < other.size
    }
}

#[derive(Clone)]
pub struct Region {
    pub extent: Extent,
    pub backing: Backing,
}

impl Region {
    pub fn map(&self) -> Option<&GuestFile> {
        match &self.backing {
            Backing::GuestFile(map) => Some(map),
            Backing::Unmapped | Backing::Removed => None,
        }
    }

    fn is_removed(&self) -> bool {
        matches!(self.backing, Backing::Removed)
    }
}

/// A guest's regions, sorted by guest address, with no overlap. A clone is a cheap snapshot.
#[derive(Clone, Default)]
pub struct Regions(Arc<Vec<Region>>);

impl Regions {
    pub fn all(&self) -> &[Region] {
        &self.0
    }

    /// Returns the region that holds a guest-physical address.
    pub fn find(&self, address: u64) -> Option<&Region> {
        let after = self.0.partition_point(|region| region.extent.guest_address <= address);
        let region = self.0[..after].last()?;
        (address - region.extent.guest_address < region.extent.size).then_some(region)
    }

    /// Adds a region, and maps it if its file is in memory. It replaces any regions that it
    /// overlaps, because QEMU may send a region once for each queue pair. Fails if the guest has
    /// too many regions or too much memory, or if the file cannot be mapped.
    pub fn add(&mut self, extent: Extent, file: &File, offset: u64) -> io::Result<()> {
        let regions = Arc::make_mut(&mut self.0);
        regions.retain(|region| !region.extent.overlaps(extent));
        if regions.len() == REGIONS_MAX {
            let removed = regions.iter().position(Region::is_removed).ok_or_else(|| {
                io::Error::other(format!(
                    "its guest has over {REGIONS_MAX} memory regions; give it fewer and larger DIMMs"
                ))
            })?;
            regions.remove(removed);
        }
        let backing = if guest_file::is_in_memory(file)? {
            let others = regions.iter().filter_map(Region::map).map(|map| map.size);
            guest_file::check_room(others, extent.size).map_err(io::Error::other)?;
            Backing::GuestFile(Arc::new(GuestFile::new(file, offset, extent.size)?))
        } else {
            Backing::Unmapped
        };
        let index =
            regions.partition_point(|region| region.extent.guest_address < extent.guest_address);
        regions.insert(index, Region { extent, backing });
        Ok(())
    }

    /// Marks a region as removed. An unknown region is ignored, because QEMU repeats this request
    /// too.
    pub fn remove(&mut self, extent: Extent) {
        if let Some(region) =
            Arc::make_mut(&mut self.0).iter_mut().find(|region| region.extent == extent)
        {
            region.backing = Backing::Removed;
        }
    }
}
