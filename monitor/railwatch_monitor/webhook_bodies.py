"""Incidents' events, as the body that each kind of webhook takes."""

from collections.abc import Sequence
from typing import Any

from railwatch.incidents.text import job_names, line
from railwatch.wire.faults import timestamp

_Json = dict[str, Any]
# How many events go in one request.
BATCH = {"json": 1, "slack": 20, "alertmanager": 200}
# Alertmanager forgets an alert that is not sent again. A monitor that dies must not resolve them soon.
REFRESH_S, _LIFE_S = 60.0, 86_400.0
# Alertmanager takes an end as a resolution only if it is in the past by its own clock (`Alert.Merge`).
# So an end is dated this much earlier, which is how far the monitor's clock may be ahead.
_CLOCK_MARGIN_S = 300.0


def body(kind: str, events: Sequence[_Json], now_unix_s: float) -> object:
    if kind == "alertmanager":
        latest = {(event["id"], severity): event for event in events for severity in event["severities"]}
        return [_alert(event, severity, now_unix_s) for (_, severity), event in latest.items()]
    if kind == "slack":
        # Its markup would let a process's name call a whole channel.
        text = "\n".join(map(line, events)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return {"text": text, "mrkdwn": False, "unfurl_links": False}
    return events[0]


def _alert(event: _Json, severity: str, now_unix_s: float) -> _Json:
    """Labels are an alert's identity, so each severity that an incident has had is an alert of its own."""
    labels = {"alertname": "RailwatchIncident", "incident": event["id"], "severity": severity}
    labels |= {key: event[key] for key in ("cluster", "kind", "subject")}
    labels |= {"simulated": "true"} if event["simulated"] else {}
    annotations = {key: event[key] for key in ("summary", "code", "nodes", "next_step", "command")}
    annotations |= {"jobs": job_names(event), "acked_by": event["ack"]["by"] if event["ack"] else ""}
    is_firing = event["event"] != "cleared" and severity == event["severity"]
    ends = timestamp(now_unix_s + _LIFE_S if is_firing else now_unix_s - _CLOCK_MARGIN_S)
    # Alertmanager refuses an alert that starts after its end.
    return {
        "labels": labels,
        "annotations": annotations,
        "startsAt": min(event["since"], ends),
        "endsAt": ends,
    }
