# Prometheus rules for railkeeper. The thresholds for a neighbour are those of `railkeeper top`.
groups:
  - name: railkeeper
    rules:
      - record: railkeeper:rail_bytes:rate
        expr: |
          sum by (node, domain, rail, direction, holder_namespace, holder_pod) (rate(railkeeper_rail_bytes_total[2m]))
      - record: railkeeper:rail_use:ratio
        expr: |
          sum by (node, rail, direction) (railkeeper:rail_bytes:rate)
          / on (node, rail) group_left max by (node, rail) (railkeeper_rail_expected_bytes_per_second)
      - record: railkeeper:rail_uplink_use:ratio
        expr: |
          railkeeper:rail_bytes:rate
          / on (node, domain) group_left max by (node, domain) (railkeeper_domain_uplink_bytes_per_second)
      - record: railkeeper:domain_uplink_use:ratio
        expr: sum by (node, domain, direction) (railkeeper:rail_uplink_use:ratio)

      - alert: RailSlowedByNeighbour
        expr: |
          railkeeper:rail_uplink_use:ratio{holder_pod!=""} >= 0.05
          and on (node, domain, direction) railkeeper:domain_uplink_use:ratio >= 0.85
          and on (node, domain, direction, holder_namespace, holder_pod) (
            railkeeper:domain_uplink_use:ratio
            - on (node, domain, direction) group_right
            sum by (node, domain, direction, holder_namespace, holder_pod) (railkeeper:rail_uplink_use:ratio)
          ) >= 0.1
          unless on (node, rail) railkeeper:rail_use:ratio >= 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pod {{ $labels.holder_namespace }}/{{ $labels.holder_pod }} shares a full PCIe uplink with a neighbour.
          description: >-
            On {{ $labels.node }}, {{ $labels.rail }} gets {{ $value | humanizePercentage }} of the uplink of
            {{ $labels.domain }}.
            {{- range printf "sort_desc(railkeeper:rail_uplink_use:ratio{node=%q, domain=%q, direction=%q} >= 0.01)"
            $labels.node $labels.domain $labels.direction | query }}
            {{- if or (ne .Labels.holder_pod $labels.holder_pod) (ne .Labels.holder_namespace $labels.holder_namespace) }}
            {{ .Value | humanizePercentage }} goes to
            {{ if .Labels.holder_pod }}pod {{ .Labels.holder_namespace }}/{{ .Labels.holder_pod }}
            {{- else }}a sender that is not the sole holder{{ end }} on {{ .Labels.rail }}.
            {{- end }}{{ end }}
            Give both an Isolated pool, or move one.

      - alert: RailFailed
        expr: max by (node, rail, holder_namespace, holder_pod) (railkeeper_rail_failed) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Rail {{ $labels.rail }} of {{ $labels.node }} has failed, and its unit is not on offer.
          description: Run `railkeeper nodes {{ $labels.node }}` for the reason.

      - alert: RailLinkErrors
        # A sound link may count 120 symbol errors an hour, and none of the others.
        expr: |
          sum by (node, rail, counter) (increase(railkeeper_rail_errors_total{counter="symbol_error"}[1h])) > 120
          or sum by (node, rail, counter) (increase(railkeeper_rail_errors_total{counter!="symbol_error"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.counter }} counter of {{ $labels.rail }} on {{ $labels.node }} is climbing.
          description: It rose by about {{ $value | humanize }} in an hour. Check the cable and its modules.

      - alert: RailPortSlow
        expr: max by (node, rail) (railkeeper_rail_port_bytes_per_second / railkeeper_rail_port_best_bytes_per_second) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rail {{ $labels.rail }} of {{ $labels.node }} has trained at {{ $value | humanizePercentage }} of its best rate.
          description: Check the cable and the switch's port.

      - alert: RailLosingPackets
        expr: |
          sum by (node, rail, holder_namespace, holder_pod) (rate(railkeeper_rail_retransmissions_total[2m])) >= 1
          unless on (node, rail) railkeeper:rail_use:ratio >= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rail {{ $labels.rail }} of {{ $labels.node }} has to send again {{ $value | humanize }} times a second.
          description: Check flow control on the path, and the errors at the far end.

      - alert: RailPausingSwitch
        expr: |
          sum by (node, rail, holder_namespace, holder_pod) (rate(railkeeper_rail_pause_frames_total{direction="sent"}[2m])) >= 100
          unless on (node, rail) railkeeper:rail_use:ratio >= 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rail {{ $labels.rail }} of {{ $labels.node }} sends {{ $value | humanize }} pause frames a second.
          description: The host takes data in too slowly, which holds other hosts back too. Run `railkeeper doctor` on it.

      - alert: RailMeasuredSlow
        expr: max by (node, rail) (railkeeper_rail_measured_bytes_per_second / railkeeper_rail_expected_bytes_per_second) < 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Rail {{ $labels.rail }} of {{ $labels.node }} last qualified at {{ $value | humanizePercentage }} of its expected rate.
          description: Run `railkeeper doctor` on the node, then qualify it again.

      - alert: RailNodeNotReady
        expr: max by (node) (railkeeper_agent_ready) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.node }} is not serving its policy.
          description: Run `railkeeper nodes {{ $labels.node }}` for the reason.

      - alert: RailAgentDown
        expr: up{job=~"(.*/)?railkeeper-agent"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} does not answer.
          description: While it is down, new pods on its node get no rail. Read its log.
