// SPDX-License-Identifier: MIT
//! A guest's table of memory regions, as its front end plugs and unplugs them.

use std::fs::File;
use std::io;
use std::sync::Arc;

use crate::sys::guest_file::{self, GuestFile};

/// The most regions that one guest may have. QEMU 7.2 takes no more on x86.
pub const REGIONS_MAX: usize = 256;

#[derive(Clone)]
pub enum Backing {
    GuestFile(Arc<GuestFile>),
    /// Its file could keep a leader waiting in a page fault, as an NVDIMM's on a disk could.
    LeftOut,
    /// A front end resizes a region by removing it and adding it again, while its guest runs.
    Removed,
}

/// Where a region lies. These three name it in VHOST_USER_REM_MEM_REG.
#[derive(Clone, Copy, PartialEq)]
pub struct Extent {
    pub guest_address: u64,
    /// Where the front end has it, which is how it names the rings.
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
            Backing::LeftOut | Backing::Removed => None,
        }
    }

    fn is_removed(&self) -> bool {
        matches!(self.backing, Backing::Removed)
    }
}

/// In the order of their guest addresses, with no overlap. Clones are cheap, and do not change.
#[derive(Clone, Default)]
pub struct Regions(Arc<Vec<Region>>);

impl Regions {
    pub fn all(&self) -> &[Region] {
        &self.0
    }

    /// The region that holds a guest's address.
    pub fn find(&self, address: u64) -> Option<&Region> {
        let after = self.0.partition_point(|region| region.extent.guest_address <= address);
        let region = self.0[..after].last()?;
        (address - region.extent.guest_address < region.extent.size).then_some(region)
    }

    /// It replaces any that it overlaps: QEMU may send a region once for each pair of queues.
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
            Backing::LeftOut
        };
        let place = regions.partition_point(|it| it.extent.guest_address < extent.guest_address);
        regions.insert(place, Region { extent, backing });
        Ok(())
    }

    /// A region that is not there is no mistake, since QEMU repeats this request too.
    pub fn remove(&mut self, extent: Extent) {
        if let Some(region) = Arc::make_mut(&mut self.0).iter_mut().find(|it| it.extent == extent) {
            region.backing = Backing::Removed;
        }
    }
}
