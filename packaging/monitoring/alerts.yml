# SPDX-License-Identifier: MIT
# Prometheus's alert rules for pvio. Name this file under rule_files in prometheus.yml.
groups:
  - name: pvio
    rules:
      # Any target that has served pvio's metrics lately, whatever its job is called.
      - alert: PvioDown
        expr: up == 0 and on (job, instance) last_over_time(pvio_info[1d])
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The switch at {{ $labels.instance }} does not answer. See `systemctl status pvio`."

      # Remove this rule for a switch that runs with --keep 0.
      - alert: PvioNoKeeper
        expr: pvio_keeper_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A crash at {{ $labels.instance }} would end the ports. `pvio status` says why there is no keeper."

      - alert: PvioLoop
        expr: pvio_port_blocked_vlans > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} is blocked to break a loop. See `pvio status {{ $labels.port }}`."

      # A port that has not been up lately is taken to be spare.
      - alert: PvioPortDown
        expr: pvio_port_up == 0 and max_over_time(pvio_port_up[1h]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} has gone down. `pvio status {{ $labels.port }}` says why."

      - alert: PvioLinkFlapping
        expr: increase(pvio_port_link_changes_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "The link of port {{ $labels.port }} keeps going up and down. See the switch's log."

      - alert: PvioPortLosingFrames
        expr: rate(pvio_port_drops_total{reason=~"rx_full|tx_full|refused|too_long"}[5m]) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Port {{ $labels.port }} loses frames as {{ $labels.reason }}. See `pvio status {{ $labels.port }}`."

      - alert: PvioPortBreakingRules
        expr: rate(pvio_port_drops_total{reason=~"not_allowed|ip_not_allowed|server_not_allowed|wrong_vlan"}[5m]) > 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Port {{ $labels.port }} sends frames that are {{ $labels.reason }}. `pvio status {{ $labels.port }}` shows the last."

      # Buckets overflow before the whole table is full.
      - alert: PvioAddressTableFilling
        expr: pvio_addresses / pvio_address_limit > 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The address table at {{ $labels.instance }} is filling up. Find the port with `pvio macs`, and give it max-addresses."

      - alert: PvioLeaderOverloaded
        expr: rate(pvio_leader_busy_seconds_total[5m]) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Leader {{ $labels.leader }} at {{ $labels.instance }} has little time to spare. Give --cpu more CPUs."

      - alert: PvioLogLinesLost
        expr: increase(pvio_log_lines_lost_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "The switch at {{ $labels.instance }} drops lines of its log. Check the program that reads it."
