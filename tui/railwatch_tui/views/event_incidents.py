"""A period's incidents, as events that last: what the next shift reads first."""

import math
from collections import defaultdict

from railwatch.faults.model import Severity
from railwatch.fleet.problems import title_of
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch.util.names import FLEET, is_name
from railwatch.util.text import clean
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import FaultRecord, History, IncidentRecord
from railwatch_tui.text.events import Event, newest_first
from railwatch_tui.widgets.style import DIM, GOOD, WARN, Line

STATE_WIDTH = 13


def incidents_of(history: History) -> list[IncidentRecord]:
    """Without those that became part of a wider one."""
    listed = {each.id for each in history.incidents}
    return [each for each in history.incidents if each.folded_into not in listed]


def is_open(incident: IncidentRecord, until_unix_s: float) -> bool:
    """At the end of the period."""
    return incident.cleared is None or until_unix_s < unix_s_of(incident.cleared) < math.inf


def incident_events(history: History, snapshot: Snapshot) -> list[Event]:
    """Newest first. Each is timed from its first fault, as in Faults, since an incident may open later."""
    faults_of: dict[str, list[FaultRecord]] = defaultdict(list)
    for fault in history.faults:
        if fault.severity != Severity.INFO:
            faults_of[fault.device if fault.node == FLEET else fault.node].append(fault)
    active = {each.subject: each for each in snapshot.incidents}
    events = []
    for incident in incidents_of(history):
        subject = clean(incident.subject)
        problem = active.get(incident.subject) if incident.cleared is None else None
        start_unix_s = problem and problem.since_unix_s
        # Version 0.1.0 did not record the nodes.
        is_of_node = incident.nodes == subject or (not incident.nodes and subject in snapshot.nodes)
        # The monitor writes "place: summary".
        place, _, summary = clean(incident.summary).partition(": ")
        if not place.startswith(subject):
            place = subject
            summary = clean(incident.summary).removeprefix(f"{subject}: ")
        events.append(
            Event(
                start_unix_s or _began_unix_s(incident, faults_of[incident.subject]),
                Severity.CRITICAL if incident.severity == Severity.CRITICAL else Severity.WARNING,
                place,
                title_of(incident.code, summary),
                nodes=(subject,) if is_of_node and is_name(subject) else (),
                device=place.partition("/")[2] if is_of_node else subject,
                code=clean(incident.code),
                record=incident,
            )
        )
    return newest_first(events)


def _began_unix_s(incident: IncidentRecord, faults: list[FaultRecord]) -> float:
    since_unix_s = unix_s_of(incident.since)
    open_then = (each for each in faults if unix_s_of(each.cleared or "") >= since_unix_s)
    return min([since_unix_s, *(unix_s_of(each.first_seen) for each in open_then)])


def state(event: Event, until_unix_s: float) -> Line:
    """Whether it was open at the end of the period, and how long it had lasted."""
    if not isinstance(event.record, IncidentRecord):
        return []
    still_open = is_open(event.record, until_unix_s)
    length_s = (until_unix_s if still_open else unix_s_of(event.record.cleared or "")) - event.unix_s
    length = units.duration(length_s) if math.isfinite(length_s) else units.UNKNOWN
    return [("open ", WARN) if still_open else ("ended", GOOD), (f" {length:>7}", DIM)]
