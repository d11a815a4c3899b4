"""An incident's event as one line, for chat and for `railwatch alerts`."""

from typing import Any

from railwatch.fleet.annotations import ScheduledJob

_Json = dict[str, Any]


def line(event: _Json) -> str:
    head = f"[{event['cluster']}{', SIMULATED' * event['simulated']}]"
    if event["event"] == "cleared":
        return f"{head} {'Part of a wider incident' if event['folded_into'] else 'Over'}: {event['summary']}"
    if ack := event["ack"]:
        return f"{head} Acked by {ack['by']}: {event['summary']}. {ack['note']}".strip()
    nodes = f" Nodes: {event['nodes'][:200]}." * (event["kind"] == "shared" and bool(event["nodes"]))
    jobs = f" Jobs: {job_names(event)}." * bool(event["jobs"])
    return f"{head} {event['severity'].upper()} {event['summary']}.{nodes}{jobs} {event['next_step']}"


def job_names(event: _Json) -> str:
    return ", ".join(str(ScheduledJob(**job)) for job in event["jobs"][:10])
