// SPDX-License-Identifier: MIT
//! The results as tables, and as a page.

use anyhow::Result;
use maud::{Markup, html};

use super::hostile::Case;
use super::nic;
use super::results::{Job, Results};
use super::samples::Cost;
use crate::page::{Table, figure, table, whole};
use crate::verdicts::{Target, verdicts};

/// Each counter of exits that a job can cause, and its column.
const CAUSES: [(&str, &str); 7] = [
    ("table_write_exits", "Table writes"),
    ("accessed_bit_exits", "Accessed bits"),
    ("cr3_exits", "CR3 loads"),
    ("mapping_exits", "Mapping"),
    ("code_exits", "Code"),
    ("patch_exits", "Patches"),
    ("exception_exits", "Exceptions"),
];

const WAYS: [&str; 5] = ["vmfunc", "cr3", "served", "vhost-net", "vhost-user"];

/// A difference of two runs may come out just below zero.
fn fraction(value: f64) -> String {
    format!("{:.3}", value.max(0.0).abs())
}

fn yes_or_no(truth: bool) -> String {
    if truth { "yes" } else { "NO" }.into()
}

impl Results {
    fn frames(&self) -> Table {
        let row = |kind: &str, way: &str, it: &Cost| {
            let by_gate = self.gates.contains_key(way).then(|| fraction(it.counters["gate_exits"]));
            let name = format!("{kind}, {way}");
            vec![name, whole(it.instructions), fraction(it.exits), by_gate.unwrap_or("-".into())]
        };
        let rows = self
            .traffic
            .iter()
            .flat_map(|(kind, ways)| ways.iter().map(move |(way, it)| row(kind, way, it)));
        let columns =
            ["Programs and port", "Instructions", "All exits, doorbells too", "By the gate"];
        Table::new(
            "One frame of 60 bytes from guest to guest, with the host's share",
            &columns,
            rows,
        )
    }

    fn jobs(&self) -> Table {
        let row = |gate: &str, name: &str, it: &Job| {
            let (slowdown, exits) = (format!("{:.3}", it.slowdown), whole(it.exits.max(0.0)));
            let figures = [format!("{name}, {gate}"), whole(it.off.instructions), slowdown, exits];
            figures
                .into_iter()
                .chain(CAUSES.map(|cause| whole(it.on.counters[cause.0].max(0.0))))
                .collect()
        };
        let rows = self
            .gates
            .iter()
            .flat_map(|(gate, it)| it.jobs.iter().map(|(name, job)| row(gate, name, job)));
        let columns = [
            &["Job and gate", "Instructions, off", "Ratio, on", "More exits"][..],
            &CAUSES.map(|it| it.1),
        ]
        .concat();
        Table::new("What an open gate costs one run of a program", &columns, rows)
    }

    fn pages(&self) -> Table {
        let pages = self.gates.get("cr3").into_iter().flat_map(|it| &it.pages);
        let rows = pages.map(|(name, &count)| vec![name.replace('_', " "), whole(count as f64)]);
        Table::new(
            "The cr3 gates of both guests, after the first jobs",
            &["Counter", "Count"],
            rows,
        )
    }

    fn all_cases(&self) -> impl Iterator<Item = (&str, &Case)> {
        self.gates
            .iter()
            .flat_map(|(name, gate)| gate.hostile.iter().map(move |case| (*name, case)))
    }

    fn cases(&self) -> Table {
        let rows = self.all_cases().map(|(gate, it)| {
            let attempts = it.attempts.iter().filter(|it| it.guarded).count().to_string();
            let outcome = format!("{:?}", it.outcome).to_lowercase();
            vec![
                format!("{gate} {} {}", it.number, it.name),
                attempts,
                outcome,
                yes_or_no(it.can_get_through),
            ]
        });
        let columns = ["Gate and case", "Attempts", "Outcome", "Gets through with its guard off"];
        Table::new("Hostile guests", &columns, rows)
    }

    fn interrupts(&self) -> Table {
        let rows = self.gates.iter().filter(|it| !it.1.exits_per_interrupt.is_empty()).map(
            |(name, gate)| {
                let exits = |key: &str| {
                    gate.exits_per_interrupt.get(key).map_or("-".into(), |it| format!("{it:.2}"))
                };
                let figures = ["own:shut", "own:open", "posted:shut", "posted:open"].map(exits);
                [name.to_string()].into_iter().chain(figures).collect()
            },
        );
        let columns =
            ["Gate", "Own, shut", "Own, open", "Another vCPU's, shut", "Another vCPU's, open"];
        Table::new("Exits for each interrupt, with the sender's", &columns, rows)
    }

    fn attempts(&self) -> Table {
        let rows = self.all_cases().flat_map(|(gate, case)| {
            case.attempts.iter().filter(|it| it.guarded).map(move |it| {
                let said =
                    if it.logged.is_empty() { "(nothing: it fails by itself)" } else { &it.logged };
                vec![
                    format!("{gate} {}: {}", case.number, it.name),
                    if it.got_through() { "IT GOT THROUGH" } else { said }.into(),
                ]
            })
        });
        Table::new("Each attempt", &["Attempt", "What the host logged"], rows)
    }

    fn selftests(&self) -> Table {
        let word = |status: Option<u8>| match status {
            Some(0) => "passes",
            Some(4) => "skips",
            _ => "fails",
        };
        let rows = self
            .selftests
            .iter()
            .map(|(name, it)| [name, word(it[0]), word(it[1])].map(Into::into).into());
        Table::new("KVM's own selftests", &["Test", "Stock", "Ours"], rows)
    }

    fn verdicts(&self) -> Table {
        let (passed, faults) = (self.passed.len(), self.faults.len());
        let found = format!("{passed} hold, {faults} faults");
        let checks = Target::new("every check holds, and no kernel warns", found, faults == 0);
        verdicts(self.targets.iter().chain([&checks]))
    }

    /// For the terminal.
    pub fn tables(&self) -> Vec<Table> {
        let all = [
            self.frames(),
            nic::saturated_table(&self.nic),
            nic::burst_table(&self.nic),
            self.jobs(),
            self.cases(),
            self.interrupts(),
            self.verdicts(),
        ];
        all.into_iter().filter(Table::has_rows).collect()
    }

    fn bars(&self, kind: &str) -> Result<Markup> {
        let ways = &self.traffic[kind];
        let names: Vec<&str> = WAYS.into_iter().filter(|it| ways.contains_key(*it)).collect();
        let values = names.iter().map(|it| ways[*it].instructions).collect();
        if names.len() < 2 {
            return Ok(html! {});
        }
        figure(
            &format!("With {kind}"),
            "instructions a frame",
            &names,
            &[("host and both guests", 3, values)],
        )
    }

    pub(super) fn html(&self) -> Result<Markup> {
        let size = &self.size;
        Ok(html! {
            p {
                "Linux " (self.versions["linux"]) " and its KVM, with unmodified QEMU " (self.versions["qemu"]) ", under Bochs "
                (self.versions["bochs"]) ". These are counts from an emulator, not times. It charges nothing for an exit itself, "
                "for a TLB miss or for a cache miss, and it counts each step of a repeated string instruction."
            }
            (table(&self.verdicts()))
            @for fault in &self.faults { p { b { "Fault: " } (fault) } }

            @if self.frames().has_rows() {
                h2 { "Frames" }
                p.paper { "The paper's Table 1: a gated guest reaches line rate, and virtio about a fortieth of it." }
                p {
                    "Ring programs move batches of 64; on virtio-net they use a packet socket's rings. The socket runs have eight "
                    "processes in each guest, a system call for each frame, and page-table isolation. In all of them the receiver "
                    "sleeps when idle, checks every byte, and answers each window of frames. The host has one CPU. "
                    "In the loop, one program sends to itself through two ports; direct is that program and that body with no guest."
                }
                .row { (self.bars("rings")?) (self.bars("sockets")?) }
                (table(&self.frames()))
            }
            @if !self.nic.is_empty() {
                h2 { "A shared NIC" }
                p.paper { "The paper's Tables 1 and 2: line rate for one to four senders, on one CPU or several; 13.3 down to 8.3 Mpps for receivers." }
                p {
                    "Guests behind the vmfunc gate, beside virtio-net on a bridge with Linux's driver for the same card. The far end is "
                    "outside the emulator. No frame may be lost, and each one's first 60 bytes and last 8 are checked. The host's program is "
                    "served by the leader, and always sleeps when it must wait. No real card has run this."
                }
                (table(&nic::saturated_table(&self.nic)))
                @if nic::burst_table(&self.nic).has_rows() {
                    (nic::burst_plots(&self.nic)?)
                    (table(&nic::burst_table(&self.nic)))
                }
            }
            @if self.jobs().has_rows() {
                h2 { "Whole programs" }
                p.paper { "The paper's Table 4: forkwait takes 18.74 times as long, with 273 exits a fork for page tables and 4 for CR3. SPECint takes 0.98 to 1.34 times as long." }
                p { "The jobs named isolated run with page-table isolation, which loads CR3 at each entry to the kernel and each return." }
                (table(&self.jobs()))
            }
            @if self.pages().has_rows() { (table(&self.pages())) }
            @if self.cases().has_rows() {
                h2 { "Safety" }
                p { "Contained means that the gate was in use, a canary in another port's slab was neither read nor changed, and that port's traffic went on." }
                (table(&self.cases()))
                (table(&self.interrupts()))
                (table(&self.attempts()))
            }
            @if self.selftests().has_rows() { (table(&self.selftests())) }
            h2 { "Checks that held" }
            ul { @for check in &self.passed { li { (check) } } }
            h2 { "Size of the change" }
            p {
                (size.lines_added) " lines added to " (size.upstream_files) " of KVM's files and " (size.lines_removed)
                " removed; " (size.own_lines) " in our own, shared headers too, of which " (size.own_code_lines) " are code."
            }
        })
    }
}
