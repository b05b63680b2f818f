# Prometheus alert rules for rdmad. The scrape job's name must contain "rdmad".

groups:
  # What rdmad cannot tell you itself.
  - name: rdmad
    rules:
      - alert: RdmadDown
        expr: up{job=~".*rdmad.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "rdmad on {{ $labels.instance }} does not answer"
          description: "RDMA faults on this node go unreported. Run systemctl status rdmad there."

      - alert: RdmadAbsent
        expr: absent(up{job=~".*rdmad.*"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus scrapes no rdmad"
          description: "Check the scrape job and its targets."

      - alert: RdmadBlind
        expr: |
          count without (source, state, kind, severity, scope, device, port, verdict, suspect, silenced) (
            rdmad_source_state{state=~"blind|starting"}
            or rdmad_incidents_open{kind="source.blind", silenced="false"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "rdmad on {{ $labels.instance }} cannot see all that it should"
          description: "A source has failed, so faults may go unreported. Run rdmad status there for the reason."

      - alert: RdmadRestarting
        expr: changes(rdmad_start_time_seconds[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "rdmad on {{ $labels.instance }} keeps restarting"
          description: "Run journalctl -u rdmad there."

      - alert: RdmadReceiverFailing
        expr: rdmad_receiver_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "rdmad on {{ $labels.instance }} cannot deliver to {{ $labels.receiver }}"
          description: "Its alerts wait in the outbox. Run rdmad notify test there for the receiver's answer."

      - alert: RdmadDroppingOutput
        expr: increase(rdmad_output_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "rdmad on {{ $labels.instance }} could not write to the journal"
          description: "Check systemd-journald there. rdmad events has the history."

      # The second half catches a failure between rdmad's start and the first scrape.
      - alert: RdmadActionFailed
        expr: |
          increase(rdmad_actions_total{outcome=~".*failed", action!="notify-owner"}[15m]) > 0
          or (
            rdmad_actions_total{outcome=~".*failed", action!="notify-owner"} > 0
            and ignoring (action, outcome) time() - rdmad_start_time_seconds < 900
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action }} failed on {{ $labels.instance }}"
          description: "rdmad tried an action, and it did not help. Run rdmad events there for what it tried."

  # A node is compared with those in the same scrape job, with the same machine and adapter.
  - name: rdmad-fleet
    interval: 1m
    rules:
      # The share of those nodes, itself included, that have each value of a setting.
      - record: value:rdmad_setting_info:share
        expr: |
          count by (job, machine, model, device, port, setting, value) (rdmad_setting_info)
          / ignoring (value) group_left
          count by (job, machine, model, device, port, setting) (rdmad_setting_info)

      # A fleet that is split more evenly, as during an update, has no odd node.
      - alert: RdmaSettingDiffers
        expr: |
          count without (machine, model, device, port) (
            rdmad_setting_info
            and on (job, machine, model, device, port, setting, value) value:rdmad_setting_info:share <= 0.25
            and on (job, machine, model, device, port, setting) value:rdmad_setting_info:share >= 0.75
          )
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} is {{ $labels.value }} on {{ $labels.instance }}, unlike on most nodes of its kind"
          description: "Run rdmad doctor there and on another node, and compare."

  # What only the fleet can tell: whom the other nodes blame.
  - name: rdmad-suspects
    rules:
      - record: suspect:accusers:1d
        expr: |
          count by (suspect, suspect_node) (
            count by (suspect, suspect_node, instance) (max_over_time(rdmad_suspect{verdict!="local_link"}[1d]))
          )

      # The victims' own alerts tell of each outage. This is for one that lasts or returns.
      - alert: RdmaOftenBlamed
        expr: |
          count by (suspect) (
            count by (suspect, instance) (max_over_time(rdmad_suspect{verdict!="local_link"}[1h]))
          ) >= 3
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes keep blaming {{ $labels.suspect }}"
          description: "Connections to it have failed or stalled in each of the last hours. Drain it, and check its links."

  # Remove this group if rdmad posts to Alertmanager itself, which is quicker and
  # says more. The alerts take their severity from the incident.
  - name: rdmad-incidents
    rules:
      # rdmad_incidents_recent shows an incident that is shorter than a scrape or than
      # Alertmanager's waits.
      # A silence keeps an alert from starting, but does not report it as resolved.
      - alert: RdmaIncident
        expr: |
          sum without (silenced) (
            rdmad_incidents_open{silenced="false", kind!~"source.blind|notifier.failing"}
            or rdmad_incidents_recent{silenced="false", kind!~"source.blind|notifier.failing"}
            or rdmad_incidents_open and ignoring (silenced, alertname, alertstate) ALERTS{alertname="RdmaIncident"}
          )
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }} {{ $labels.device }}"
          description: "Run rdmad status there, and rdmad explain {{ $labels.kind }} for the likely cause and the next step."
