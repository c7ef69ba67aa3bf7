// SPDX-License-Identifier: MIT
//! IOTLB invalidations, from QEMU's trace of the emulated IOMMU.

use std::iter::Sum;

use serde::Serialize;

/// As in guest/workload/phase.c.
const MARKER: &str = "key 0x3f00";

/// All events by which either IOMMU drops translations.
pub const EVENTS: [&str; 7] = [
    "fw_cfg_select",
    "vtd_inv_desc_iotlb_*",
    "vtd_inv_desc_cc_*",
    "amdvi_pages_inval",
    "amdvi_iotlb_inval",
    "amdvi_all_inval",
    "amdvi_devtab_inval",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Flushes {
    /// Of a range of pages. QEMU does not tell AMD-Vi's ranges from whole domains.
    pub page: u64,
    /// Of a whole domain or more.
    pub wide: u64,
}

impl Flushes {
    pub fn all(self) -> u64 {
        self.page + self.wide
    }
}

impl Sum for Flushes {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self { page: a.page + b.page, wide: a.wide + b.wide })
    }
}

/// The counts before the first marker, and after each.
pub fn by_phase(trace: &str) -> Vec<Flushes> {
    let (mut phases, mut now) = (Vec::new(), Flushes::default());
    for line in trace.lines() {
        if line.contains("fw_cfg_select") {
            phases.extend(line.contains(MARKER).then(|| std::mem::take(&mut now)));
        } else if line.contains("iotlb_pages") || line.contains("pages_inval") {
            now.page += 1;
        } else {
            now.wide += 1;
        }
    }
    phases.push(now);
    phases
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_counts_in_its_own_phase() {
        let trace = "vtd_inv_desc_iotlb_global iotlb invalidate global\n\
                     fw_cfg_select 0x1 key 0x0019 \"file_dir\", ret: 1\n\
                     fw_cfg_select 0x1 key 0x3f00 \"unknown\", ret: 0\n\
                     vtd_inv_desc_iotlb_pages iotlb invalidate domain 0x0 addr 0x1000 mask 0x0\n\
                     vtd_inv_desc_iotlb_domain iotlb invalidate whole domain 0x0\n\
                     amdvi_pages_inval AMD-Vi pages for domain 0x0 invalidated\n\
                     fw_cfg_select 0x1 key 0x3f00 \"unknown\", ret: 0\n";
        let counts: Vec<_> = by_phase(trace).iter().map(|it| (it.page, it.wide)).collect();
        assert_eq!(counts, [(0, 1), (2, 1), (0, 0)]);
    }
}
