// SPDX-License-Identifier: MIT
//! A switch's status in Prometheus's text format.

use prometheus::{
    CounterVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder,
};
use pvio_control::{Counter, Link, PortCounters, Status};

/// The text that a scrape gets.
pub fn metrics(status: &Status) -> Result<String> {
    let registry = Registry::new_custom(Some("pvio".into()), None)?;
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = IntGaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let counter = |name: &str, help: &str, labels: &[&str]| {
        let counter = IntCounterVec::new(Opts::new(format!("port_{name}_total"), help), labels)?;
        registry.register(Box::new(counter.clone())).map(|()| counter)
    };
    gauge("info", "The running release", &["release"])?
        .with_label_values(&[&status.release])
        .set(1);
    for (name, help, value) in [
        ("ports", "How many ports there are", status.ports.len()),
        ("keeper_up", "Whether a keeper holds the ports", status.keeper_pid.is_some().into()),
        ("addresses", "Entries in the address table", status.addresses),
        ("address_limit", "The most entries that the address table can have", status.address_limit),
    ] {
        gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as i64);
    }
    let busy = Opts::new("leader_busy_seconds_total", "Time that the leader spent moving frames");
    let busy = CounterVec::new(busy, &["leader"])?;
    registry.register(Box::new(busy.clone()))?;
    for (number, leader) in status.leaders.iter().enumerate() {
        busy.with_label_values(&[number.to_string()]).inc_by(leader.busy_seconds);
    }
    for (name, help, count) in [
        ("keepers_lost_total", "Keepers that died or stopped answering", status.keepers_lost),
        (
            "log_lines_lost_total",
            "Lines dropped because nobody read the log",
            status.log_lines_lost,
        ),
    ] {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(count);
        registry.register(Box::new(counter))?;
    }
    // The one that can fall is a gauge, below.
    for Counter { name, help, get } in PortCounters::ALL.iter().filter(|it| it.name != "rx_queued")
    {
        let counter = counter(name, help, &["port"])?;
        for port in &status.ports {
            counter.with_label_values(&[&port.name]).inc_by(get(&port.counters));
        }
    }
    let info = gauge("port_info", "What the port is", &["port", "kind", "mode", "description"])?;
    let link_changes = counter("link_changes", "Times that its link went up or down", &["port"])?;
    let up = gauge("port_up", "Whether its link is up", &["port"])?;
    let blocked = gauge("port_blocked_vlans", "VLANs in which it is blocked", &["port"])?;
    let queued = gauge("port_rx_queued", "Frames that wait in its slab", &["port"])?;
    let drops = counter("drops", "Frames dropped, by reason", &["port", "reason"])?;
    for port in &status.ports {
        let (name, mode) = (&port.name, port.mode.map(|it| it.to_string()).unwrap_or_default());
        let description = port.description.clone().unwrap_or_default();
        info.with_label_values(&[name, &port.kind, &mode, &description]).set(1);
        link_changes.with_label_values(&[name]).inc_by(port.link_changes);
        up.with_label_values(&[name]).set((port.link == Link::Up).into());
        blocked.with_label_values(&[name]).set(port.blocked_vlans.len() as i64);
        queued.with_label_values(&[name]).set(port.counters.rx_queued as i64);
        for (reason, &frames) in &port.counters.drops {
            drops.with_label_values(&[name, reason]).inc_by(frames);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}

#[cfg(test)]
mod tests {
    use pvio_control::PortStatus;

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
