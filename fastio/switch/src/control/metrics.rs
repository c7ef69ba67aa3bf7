// SPDX-License-Identifier: MIT
//! A switch's status in Prometheus's text format.

use prometheus::{IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result, TextEncoder};
use pvio_control::{Link, PortCounters, Status};

type Count = fn(&PortCounters) -> u64;

const COUNTERS: [(&str, &str, Count); 10] = [
    ("tx_frames", "Frames taken from the port, dropped ones too", |it| it.tx_frames),
    ("tx_bytes", "Bytes taken from the port", |it| it.tx_bytes),
    ("tx_flooded", "Frames that it sent to every port of their VLAN", |it| it.tx_flooded),
    ("tx_syncs", "Syncs that sent frames", |it| it.tx_syncs),
    ("rx_frames", "Frames that the port has received", |it| it.rx_frames),
    ("rx_bytes", "Bytes delivered to the port", |it| it.rx_bytes),
    ("rx_syncs", "Syncs that gave frames back", |it| it.rx_syncs),
    ("not_learned", "Times that one of its sources was not learned", |it| it.not_learned),
    ("address_conflicts", "Times that it sent from another port's address", |it| {
        it.address_conflicts
    }),
    ("probes", "Frames that the switch sent to it to find a loop", |it| it.probes),
];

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
    for (name, help, count) in COUNTERS {
        let counter = counter(name, help, &["port"])?;
        for port in &status.ports {
            counter.with_label_values(&[&port.name]).inc_by(count(&port.counters));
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
