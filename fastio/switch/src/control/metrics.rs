// SPDX-License-Identifier: MIT
//! A switch's status in Prometheus's text format.

use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Result, TextEncoder};
use pvio_control::{Counter, Link, PortCounters, PortStatus, Status};

/// The labels of a series, in the order of their names, and its value.
type Sample<'a, const N: usize> = ([(&'a str, &'a str); N], f64);

/// The families go straight to the encoder: a registry would hash, copy and sort every series.
#[derive(Default)]
struct Page(String);

impl Page {
    /// By Prometheus's convention, a name that ends in `_total` is a counter's.
    fn add<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample<'a, N>>,
    ) -> Result<()> {
        let is_counter = name.ends_with("_total");
        let mut family = MetricFamily::default();
        family.set_name(format!("pvio_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        family.set_metric(samples.into_iter().map(series).collect());
        if family.get_metric().is_empty() {
            return Ok(());
        }
        TextEncoder::new().encode_utf8(&[family], &mut self.0)
    }
}

/// The encoder reads the counter or the gauge, as the family's type says.
fn series<const N: usize>((labels, value): Sample<'_, N>) -> Metric {
    let label = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    };
    let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    let mut metric = Metric::from_label(labels.map(label).into());
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

fn of_switch(page: &mut Page, status: &Status) -> Result<()> {
    page.add("info", "The running release", [([("release", &*status.release)], 1.0)])?;
    for (name, help, value) in [
        ("ports", "How many ports there are", status.ports.len() as u64),
        ("keeper_up", "Whether a keeper holds the ports", status.keeper_pid.is_some().into()),
        ("addresses", "Entries in the address table", status.addresses as u64),
        (
            "address_limit",
            "The most entries that the address table can have",
            status.address_limit as u64,
        ),
        ("keepers_lost_total", "Keepers that died or stopped answering", status.keepers_lost),
        (
            "log_lines_lost_total",
            "Lines dropped because nobody read the log",
            status.log_lines_lost,
        ),
    ] {
        page.add(name, help, [([], value as f64)])?;
    }
    let numbers = Vec::from_iter((0..status.leaders.len()).map(|number| number.to_string()));
    let busy = numbers.iter().zip(&status.leaders);
    let busy = busy.map(|(number, leader)| ([("leader", &**number)], leader.busy_seconds));
    page.add("leader_busy_seconds_total", "Time that the leader spent moving frames", busy)
}

fn of_ports(page: &mut Page, ports: &[PortStatus]) -> Result<()> {
    let mut each = |name: &str, help: &str, get: &dyn Fn(&PortStatus) -> u64| {
        let samples = ports.iter().map(|port| ([("port", &*port.name)], get(port) as f64));
        page.add(&format!("port_{name}"), help, samples)
    };
    each("up", "Whether its link is up", &|port| (port.link == Link::Up).into())?;
    each("link_changes_total", "Times that its link went up or down", &|port| port.link_changes)?;
    each("blocked_vlans", "VLANs in which it is blocked", &|port| port.blocked_vlans.len() as u64)?;
    // This is the one of a port's counters that can fall.
    each("rx_queued", "Frames that wait in its slab", &|port| port.counters.rx_queued)?;
    for Counter { name, help, get } in PortCounters::ALL.iter().filter(|it| it.name != "rx_queued")
    {
        each(&format!("{name}_total"), help, &|port| get(&port.counters))?;
    }
    let drops = ports.iter().flat_map(|port| {
        let reasons = port.counters.drops.iter();
        reasons.map(|(why, &frames)| ([("port", &*port.name), ("reason", &**why)], frames as f64))
    });
    page.add("port_drops_total", "Frames dropped, by reason", drops)?;
    let modes = ports.iter().map(|port| port.mode.map(|it| it.to_string()).unwrap_or_default());
    let modes = Vec::from_iter(modes);
    let info = ports.iter().zip(&modes).map(|(port, mode)| {
        let description = ("description", port.description.as_deref().unwrap_or_default());
        ([description, ("kind", &*port.kind), ("mode", &**mode), ("port", &*port.name)], 1.0)
    });
    page.add("port_info", "What the port is", info)
}

/// The text that a scrape gets.
pub fn metrics(status: &Status) -> Result<String> {
    let mut page = Page::default();
    of_switch(&mut page, status)?;
    of_ports(&mut page, &status.ports)?;
    Ok(page.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ports_link_changes_are_a_counter() {
        let ports = vec![PortStatus { name: "a".into(), link_changes: 3, ..PortStatus::default() }];
        let text = metrics(&Status { ports, ..Status::default() }).unwrap();
        assert!(text.contains("counter\npvio_port_link_changes_total{port=\"a\"} 3\n"));
    }

    #[test]
    fn a_name_cannot_leave_its_label() {
        let ports = vec![PortStatus { name: "a\"} 1\nb\\".into(), ..PortStatus::default() }];
        let status = Status { ports, ..Status::default() };
        assert!(metrics(&status).unwrap().contains(r#"pvio_port_up{port="a\"} 1\nb\\"} 0"#));
    }
}
