// SPDX-License-Identifier: MIT
//! IOTLB flushes, hits and misses, from QEMU's trace of the emulated IOMMU. Only VT-d shows hits
//! and misses.

use std::collections::BTreeMap;
use std::iter::Sum;

use serde::Serialize;

/// As in guest/workload/phase.c.
const MARKER: &str = "key 0x3f00";

/// The marker, VT-d's lookups, and all events by which either IOMMU drops translations.
pub const EVENTS: [&str; 9] = [
    "fw_cfg_select",
    "vtd_iotlb_page_*",
    "vtd_iotlb_reset",
    "vtd_inv_desc_iotlb_*",
    "vtd_inv_desc_cc_*",
    "amdvi_pages_inval",
    "amdvi_iotlb_inval",
    "amdvi_all_inval",
    "amdvi_devtab_inval",
];

/// The bits of an address that a page maps, and a superpage.
const SIZES: [u32; 2] = [12, 21];
const SUPERPAGE: u64 = 1 << 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Flushes {
    /// Of a page or a range of them. QEMU does not tell AMD-Vi's ranges from whole domains.
    pub page: u64,
    /// Those of them that cover more than one page.
    pub ranges: u64,
    /// Of a whole domain or more.
    pub wide: u64,
}

impl Flushes {
    pub fn all(self) -> u64 {
        self.page + self.wide
    }
}

/// Why an entry was not in the IOTLB.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    FirstUse,
    PageFlush,
    RangeFlush,
    DomainFlush,
    /// QEMU empties its IOTLB when the 1,024 entries are full.
    Full,
}

impl Cause {
    pub const ALL: [Self; 5] =
        [Self::FirstUse, Self::PageFlush, Self::RangeFlush, Self::DomainFlush, Self::Full];

    pub fn name(self) -> &'static str {
        ["first use", "page flush", "range flush", "domain flush", "full"][self as usize]
    }
}

/// What the IOTLB saw in some stretch.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Iotlb {
    pub flushes: Flushes,
    pub hits: u64,
    pub misses: BTreeMap<Cause, u64>,
}

impl Iotlb {
    pub fn all_misses(&self) -> u64 {
        self.misses.values().sum()
    }
}

impl<'a> Sum<&'a Self> for Iotlb {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for Self { flushes, hits, misses } in parts {
            sum.flushes.page += flushes.page;
            sum.flushes.ranges += flushes.ranges;
            sum.flushes.wide += flushes.wide;
            sum.hits += hits;
            misses
                .iter()
                .for_each(|(cause, count)| *sum.misses.entry(*cause).or_default() += count);
        }
        sum
    }
}

/// A device, the bits that the entry maps, and the address without them.
type Entry = (u64, u32, u64);

/// Follows the IOTLB's entries, only to name the cause of each miss that the trace shows.
#[derive(Default)]
struct Entries {
    present: Vec<Entry>,
    evicted: BTreeMap<Entry, Cause>,
}

impl Entries {
    /// Of those that overlap the range with that many bits.
    fn evict(&mut self, address: u64, bits: u32, cause: Cause) {
        let overlaps =
            |&mut (_, size, number): &mut Entry| (number << size ^ address) >> size.max(bits) == 0;
        self.evicted.extend(self.present.extract_if(.., overlaps).map(|entry| (entry, cause)));
    }

    /// The trace gives no size, so a superpage is taken for one of 2 MiB.
    fn fill(&mut self, device: u64, address: u64, is_superpage: bool) -> Cause {
        let entry = |size| (device, size, address >> size);
        self.present.push(entry(SIZES[usize::from(is_superpage)]));
        // A superpage that has been split is the cause for each of its pages.
        let own = self.evicted.remove(&entry(SIZES[usize::from(is_superpage)]));
        own.or(self.evicted.get(&entry(SIZES[1])).copied()).unwrap_or(Cause::FirstUse)
    }
}

/// The number after that word.
fn field(line: &str, name: &str) -> u64 {
    let value = line.split(' ').skip_while(|word| *word != name).nth(1).unwrap_or_default();
    u64::from_str_radix(value.trim_start_matches("0x"), 16).unwrap_or(0)
}

/// The counts before the first marker, and after each.
pub fn by_phase(trace: &str) -> Vec<Iotlb> {
    let (mut phases, mut now, mut entries) = (Vec::new(), Iotlb::default(), Entries::default());
    for line in trace.lines() {
        match line.split(' ').next().unwrap_or_default() {
            "fw_cfg_select" => {
                phases.extend(line.contains(MARKER).then(|| std::mem::take(&mut now)));
            }
            "vtd_iotlb_page_hit" => now.hits += 1,
            "vtd_iotlb_page_update" => {
                let is_superpage = field(line, "slpte") & SUPERPAGE != 0;
                let cause = entries.fill(field(line, "sid"), field(line, "iova"), is_superpage);
                *now.misses.entry(cause).or_default() += 1;
            }
            "vtd_iotlb_reset" => entries.evict(0, 63, Cause::Full),
            "vtd_inv_desc_iotlb_pages" | "amdvi_pages_inval" => {
                let order = field(line, "mask") as u32;
                let cause = if order == 0 { Cause::PageFlush } else { Cause::RangeFlush };
                entries.evict(field(line, "addr"), SIZES[0] + order, cause);
                now.flushes.page += 1;
                now.flushes.ranges += u64::from(order > 0);
            }
            _ => {
                entries.evict(0, 63, Cause::DomainFlush);
                now.flushes.wide += 1;
            }
        }
    }
    phases.push(now);
    phases
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARK: &str = "fw_cfg_select 0x1 key 0x3f00 \"unknown\", ret: 0\n";
    const DOMAIN: &str = "vtd_inv_desc_iotlb_domain iotlb invalidate whole domain 0x0\n";

    fn flush(address: u64, order: u32) -> String {
        format!(
            "vtd_inv_desc_iotlb_pages iotlb invalidate domain 0x0 addr {address:#x} mask {order:#x}\n"
        )
    }

    fn miss(address: u64, entry: u64) -> String {
        format!(
            "vtd_iotlb_page_update IOTLB page update sid 0x10 iova {address:#x} slpte {entry:#x} domain 0x0\n"
        )
    }

    #[test]
    fn every_kind_of_flush_counts_in_its_own_phase() {
        let trace = [
            "vtd_inv_desc_iotlb_global iotlb invalidate global\n",
            "fw_cfg_select 0x1 key 0x0019 \"file_dir\", ret: 1\n",
            MARK,
            &flush(0x1000, 0),
            &flush(0, 9),
            DOMAIN,
            "amdvi_pages_inval AMD-Vi pages for domain 0x0 invalidated\n",
            MARK,
        ];
        let counts = by_phase(&trace.concat()).into_iter().map(|it| it.flushes);
        let counts = Vec::from_iter(counts.map(|it| (it.page, it.ranges, it.wide)));
        assert_eq!(counts, [(0, 0, 1), (3, 1, 1), (0, 0, 0)]);
    }

    #[test]
    fn a_miss_is_put_down_to_what_first_evicted_its_entry() {
        let all =
            [miss(0x1008, 3), miss(0x2000, 3), miss(0x9000, 3), miss(0x20_1000, 0x83)].concat();
        let flushes = [flush(0x1000, 0), flush(0, 2), flush(0x3f_f000, 0), DOMAIN.into()].concat();
        let split = miss(0x20_5000, 3) + &miss(0x20_6000, 3);
        let phases = by_phase(&[&all, MARK, &flushes, &split, &all].concat());
        assert_eq!(phases[0].misses, [(Cause::FirstUse, 4)].into());
        let later = [(Cause::PageFlush, 4), (Cause::RangeFlush, 1), (Cause::DomainFlush, 1)];
        assert_eq!(phases[1].misses, later.into());
    }
}
