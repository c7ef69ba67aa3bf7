# SPDX-License-Identifier: MIT
# For `promtool test rules`. In each case one series must raise the alert, and the others must not.
rule_files: [alerts.yml]
tests:
  - name: only a switch is missed
    interval: 1m
    input_series:
      - {series: 'pvio_info{instance="host"}', values: 1 stale}
      - {series: 'up{instance="host"}', values: 1 0x20}
      - {series: 'up{instance="printer"}', values: 0x20}
      - {series: 'pvio_info{instance="sound"}', values: 1x20}
      - {series: 'up{instance="sound"}', values: 1x20}
    alert_rule_test:
      - alertname: PvioDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "critical", instance: "host"}
            exp_annotations:
              summary: "The switch at host does not answer. See `systemctl status pvio`."

  - name: a keeper that is replaced at once is no trouble
    interval: 1m
    input_series:
      - {series: 'pvio_keeper_up{instance="host"}', values: 0x20}
      - {series: 'pvio_keeper_up{instance="sound"}', values: 1x18 0 1}
    alert_rule_test:
      - alertname: PvioNoKeeper
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host"}
            exp_annotations:
              summary: "A crash at host would end the ports. `pvio status` says why there is no keeper."

  - name: a blocked port is named
    interval: 1m
    input_series:
      - {series: 'pvio_port_blocked_vlans{instance="host",port="a"}', values: 2x20}
      - {series: 'pvio_port_blocked_vlans{instance="host",port="b"}', values: 0x20}
    alert_rule_test:
      - alertname: PvioLoop
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host", port: "a"}
            exp_annotations:
              summary: "Port a is blocked to break a loop. See `pvio status a`."

  - name: a port that was never up is not missed
    interval: 1m
    input_series:
      - {series: 'pvio_port_up{instance="host",port="a"}', values: 1 0x20}
      - {series: 'pvio_port_up{instance="host",port="b"}', values: 0x20}
      - {series: 'pvio_port_up{instance="host",port="c"}', values: 1x20}
    alert_rule_test:
      - alertname: PvioPortDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host", port: "a"}
            exp_annotations:
              summary: "Port a has gone down. `pvio status a` says why."

  - name: one reboot of a guest is not flapping
    interval: 1m
    input_series:
      - {series: 'pvio_port_link_changes_total{instance="host",port="a"}', values: 0+2x20}
      - {series: 'pvio_port_link_changes_total{instance="host",port="b"}', values: 1x15 3x5}
    alert_rule_test:
      - alertname: PvioLinkFlapping
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host", port: "a"}
            exp_annotations:
              summary: "The link of port a keeps going up and down. See the switch's log."

  - name: neither a trickle nor a rate limit is a loss
    interval: 1m
    input_series:
      - {series: 'pvio_port_drops_total{instance="host",port="a",reason="rx_full"}', values: 0+6000x20}
      - {series: 'pvio_port_drops_total{instance="host",port="b",reason="rx_full"}', values: 0+6x20}
      - {series: 'pvio_port_drops_total{instance="host",port="c",reason="over_rate"}', values: 0+6000x20}
    alert_rule_test:
      - alertname: PvioPortLosingFrames
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host", port: "a", reason: "rx_full"}
            exp_annotations:
              summary: "Port a loses frames as rx_full. See `pvio status a`."

  - name: old offences are forgotten
    interval: 1m
    input_series:
      - {series: 'pvio_port_drops_total{instance="host",port="a",reason="not_allowed"}', values: 0+600x20}
      - {series: 'pvio_port_drops_total{instance="host",port="b",reason="not_allowed"}', values: 9000x20}
    alert_rule_test:
      - alertname: PvioPortBreakingRules
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "info", instance: "host", port: "a", reason: "not_allowed"}
            exp_annotations:
              summary: "Port a sends frames that are not_allowed. `pvio status a` shows the last."

  - name: the table is measured against its limit
    interval: 1m
    input_series:
      - {series: 'pvio_addresses{instance="host"}', values: 60000x20}
      - {series: 'pvio_address_limit{instance="host"}', values: 65536x20}
      - {series: 'pvio_addresses{instance="sound"}', values: 30000x20}
      - {series: 'pvio_address_limit{instance="sound"}', values: 65536x20}
    alert_rule_test:
      - alertname: PvioAddressTableFilling
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host"}
            exp_annotations:
              summary: "The address table at host is filling up. Find the port with `pvio macs`, and give it max-addresses."

  - name: each leader is judged by itself
    interval: 1m
    input_series:
      - {series: 'pvio_leader_busy_seconds_total{instance="host",leader="0"}', values: 0+57x20}
      - {series: 'pvio_leader_busy_seconds_total{instance="host",leader="1"}', values: 0+30x20}
    alert_rule_test:
      - alertname: PvioLeaderOverloaded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "warning", instance: "host", leader: "0"}
            exp_annotations:
              summary: "Leader 0 at host has little time to spare. Give --cpu more CPUs."

  - name: only recent losses count
    interval: 1m
    input_series:
      - {series: 'pvio_log_lines_lost_total{instance="host"}', values: 0x15 9x5}
      - {series: 'pvio_log_lines_lost_total{instance="sound"}', values: 9x20}
    alert_rule_test:
      - alertname: PvioLogLinesLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: "info", instance: "host"}
            exp_annotations:
              summary: "The switch at host drops lines of its log. Check the program that reads it."
