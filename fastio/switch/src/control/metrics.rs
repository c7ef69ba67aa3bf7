// SPDX-License-Identifier: MIT
//! A switch's status in Prometheus's text format.

use prometheus::{IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder};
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
    gauge("ports", "How many ports there are", &[])?
        .with_label_values::<&str>(&[])
        .set(status.ports.len() as i64);
    gauge("keeper_up", "Whether a keeper holds the ports", &[])?
        .with_label_values::<&str>(&[])
        .set(status.keeper_pid.is_some().into());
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
    let info = gauge("port_info", "The port's kind and mode", &["port", "kind", "mode"])?;
    let up = gauge("port_up", "Whether its link is up", &["port"])?;
    let blocked = gauge("port_blocked_vlans", "VLANs in which it is blocked", &["port"])?;
    let queued = gauge("port_rx_queued", "Frames that wait in its slab", &["port"])?;
    let drops = counter("drops", "Frames dropped, by reason", &["port", "reason"])?;
    for port in &status.ports {
        let (name, mode) = (&port.name, port.mode.map(|it| it.to_string()).unwrap_or_default());
        info.with_label_values(&[name, &port.kind, &mode]).set(1);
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
    fn a_name_cannot_leave_its_label() {
        let ports = vec![PortStatus { name: "a\"} 1\nb\\".into(), ..PortStatus::default() }];
        let status = Status { ports, ..Status::default() };
        assert!(metrics(&status).unwrap().contains(r#"pvio_port_up{port="a\"} 1\nb\\"} 0"#));
    }
}
