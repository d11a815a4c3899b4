"""An incident's event as one line, for chat, for the monitor's log and for `railwatch alerts`."""

from railwatch.faults.model import Change
from railwatch.fleet.annotations import ScheduledJob
from railwatch.wire.incidents import IncidentBrief, IncidentEvent


def line(event: IncidentEvent | IncidentBrief) -> str:
    head = f"[{event.cluster}, SIMULATED]" if event.simulated else f"[{event.cluster}]"
    if event.event == Change.CLEARED:
        if event.folded_into:
            return f"{head} Grouped into a wider incident: {event.summary}"
        return f"{head} Resolved. The problem was: {event.summary}"
    if event.ack:
        note = f" Note: {event.ack.note}" if event.ack.note else ""
        return f"{head} Acked by {event.ack.by}: {event.summary}.{note}"
    sentences = [f"{head} {event.severity.upper()} {event.summary}."]
    if event.kind == "shared" and event.nodes:
        sentences.append(f"Nodes: {event.nodes[:200]}.")
    if event.jobs:
        sentences.append(f"Affected jobs: {job_names(event)}.")
    return " ".join([*sentences, event.next_step])


def job_names(event: IncidentEvent | IncidentBrief) -> str:
    jobs = (
        ScheduledJob(job.id or "", job.name or "", job.user or "", squeue_id=job.squeue_id or "")
        for job in event.jobs[:10]
    )
    return ", ".join(map(str, jobs))
