# The first group watches Railwatch itself. Leave the second out if the monitor has a webhook, or you
# will be paged twice.
groups:
  - name: railwatch-itself
    rules:
      - alert: RailwatchMonitorDown
        expr: absent(railwatch_broker_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Railwatch's monitor is not scraped, so nothing may be paging."}
      - alert: RailwatchWebhookFailing
        expr: railwatch_webhook_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Incidents are not reaching {{ $labels.webhook }}."}
      - alert: RailwatchDroppedAlerts
        expr: increase(railwatch_dropped_total{what=~"alerts|incidents"}[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "The monitor has dropped {{ $labels.what }}."}
      - alert: RailwatchAgentInTrouble
        expr: railwatch_node_notices > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Run `railwatch doctor --nodes {{ $labels.node }}`."}
      - alert: RailwatchFabricNotSwept
        expr: railwatch_fabric_sweep_success == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "No link is being watched. Run `railwatch fabric show`."}
  - name: railwatch-fleet
    rules:
      - alert: RailwatchCriticalIncident
        expr: railwatch_incidents{severity="critical", acked="false"} > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} critical incidents are open. Run `railwatch faults list`."}
      - alert: RailwatchNodeUnknown
        expr: railwatch_node_health{health="unknown"} and on () railwatch_broker_up == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "The health of {{ $labels.node }} has been unknown for hours."}
