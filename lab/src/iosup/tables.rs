// SPDX-License-Identifier: MIT
//! The results as tables, for the terminal and the report alike.

use super::measure::Group;
use super::results::{Figures, Results, WORKLOADS, Workload, change};
use crate::page::{Table, whole};
use crate::verdicts::verdicts;

impl Results {
    pub(super) fn headline(&self) -> Table {
        let rest = |it: &Figures| it.instructions_per_fork - it.clearing_per_fork;
        let stock = &self.groups[&Group::Stock];
        let row = |(group, it): (&Group, &Figures)| {
            vec![
                group.name().to_owned(),
                format!("{:.2}", it.flushes_per_fork),
                whole(it.instructions_per_fork),
                format!("{:+.1}%", change(stock.instructions_per_fork, it.instructions_per_fork)),
                format!("{:+.1}%", change(rest(stock), rest(it))),
                it.pool_pages_peak.to_string(),
            ]
        };
        Table::new(
            &format!("One fork+exit, once warm, on one CPU and emulated {}", self.platform.name()),
            &[
                "Group",
                "IOTLB flushes",
                "Instructions",
                "Against stock",
                "Clearing left out",
                "Pool peak",
            ],
            self.groups.iter().map(row),
        )
    }

    fn by_workload(
        &self,
        title: &str,
        cell: impl Fn(&Workload, &Workload, Group) -> String,
    ) -> Table {
        let row = |(name, _)| {
            let stock = self.groups[&Group::Stock].workloads.get(name)?;
            let cells = self.groups.iter().map(|(group, figures)| {
                figures.workloads.get(name).map_or("no figure".into(), |it| cell(it, stock, *group))
            });
            Some([str::to_owned(name)].into_iter().chain(cells).collect())
        };
        let columns = [&["Workload"][..], &Group::ALL.map(Group::name)].concat();
        Table::new(title, &columns, WORKLOADS.into_iter().filter_map(row))
    }

    pub(super) fn workloads(&self) -> [Table; 3] {
        [
            self.by_workload("IOTLB flushes for each operation", |it, _, _| {
                format!("{:.2}", it.flushes_per_operation)
            }),
            self.by_workload("Instructions for each operation", |it, stock, group| {
                let [old, new] = [stock, it].map(|it| it.instructions_per_operation);
                if group == Group::Stock {
                    whole(new)
                } else {
                    format!("{:+.1}%", change(old, new))
                }
            }),
            self.by_workload("Most pages in the pool", |it, _, _| it.pool_pages_peak.to_string()),
        ]
    }

    pub(super) fn costs(&self) -> Table {
        let (stock, ours) = (&self.groups[&Group::Stock], &self.groups[&Group::PreEnabled]);
        let cold =
            stock.costs_from_cold.zip(ours.costs_from_cold).map(|it| ("bursty, from cold", it));
        let rows = [("fork+exit", (stock.costs, ours.costs))].into_iter().chain(cold).flat_map(
            |(name, (old, new))| {
                [("allocating", "-45.1%"), ("freeing", "-70.9%")].into_iter().enumerate().map(
                    move |(part, (what, paper))| {
                        let (old, new) = (old.sums()[part], new.sums()[part]);
                        vec![
                            format!("{name}: {what}"),
                            whole(old),
                            whole(new),
                            format!("{:+.1}%", change(old, new)),
                            paper.into(),
                        ]
                    },
                )
            },
        );
        let columns = ["Work", "stock", "pre-enabled", "Change", "The paper, in time"];
        Table::new("Instructions spent on the page tables of one process", &columns, rows)
    }

    pub(super) fn functions(&self) -> Table {
        let rows = self.savings.iter().map(|it| {
            vec![
                it.function.clone(),
                whole(it.stock),
                whole(it.pre_enabled),
                whole(it.stock - it.pre_enabled),
            ]
        });
        Table::new(
            "Instructions of each function in one fork+exit",
            &["Function", "stock", "pre-enabled", "Saved"],
            rows,
        )
    }

    pub(super) fn lines(&self) -> Table {
        let rows =
            [("Xen", "166 added, 2 changed"), ("Linux", "350 added")].map(|(name, paper)| {
                let it = &self.size[name.to_lowercase().as_str()];
                vec![
                    name.to_owned(),
                    format!(
                        "+{} -{} in {} files",
                        it.lines_added, it.lines_removed, it.upstream_files
                    ),
                    format!("{} ({} of code)", it.own_lines, it.own_code_lines),
                    paper.to_owned(),
                ]
            });
        Table::new(
            "Lines of source",
            &["Tree", "In upstream files", "In our files", "The paper"],
            rows,
        )
    }

    pub(super) fn verdicts(&self) -> Table {
        verdicts(&self.targets)
    }

    /// What to print on a terminal. The report has more.
    pub fn tables(&self) -> Vec<Table> {
        let mut tables = vec![self.headline()];
        if !self.groups[&Group::Stock].timeline.is_empty() {
            tables.extend(self.workloads());
            tables.extend(self.io_tables());
            tables.extend([self.costs(), self.lines()]);
        }
        tables.push(self.verdicts());
        tables
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_set_apart() {
        assert_eq!(
            [0.2, 999.6, -1234567.0, -0.2].map(super::whole),
            ["0", "1,000", "-1,234,567", "0"]
        );
    }
}
