"""The fleet's events, each in the parts that a table shows, from the monitor's history."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from railwatch.fleet.problems import title_of
from railwatch.util import units
from railwatch.util.names import FLEET, natural
from railwatch.util.text import capitalized, clean
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import (
    ActRecord,
    FaultRecord,
    History,
    IncidentRecord,
    JobRecord,
    RunRecord,
    Unseen,
)
from railwatch_tui.text.grouping import Timed, places_of
from railwatch_tui.text.timeline import HistoryRows, TimedRow, ending_of

CLEARED = "cleared"
_LONGEST = 1000
# Our choice. Each start of the monitor leaves about 8 s unwatched, in which the broker keeps the alerts.
NOTABLE_GAP_S = 30.0


class Event(NamedTuple):
    """One thing that happened, perhaps on many nodes at once."""

    unix_s: float
    # A severity, or else cleared, drain, return, act, check, probe, traffic, run, job, test or unknown.
    kind: str
    # Such as node3/gpu1, node[1-8] or a switch.
    place: str
    what: str
    # What became of it, such as "cleared by a reboot after 63 min".
    outcome: str = ""
    # Who did it.
    by: str = ""
    nodes: tuple[str, ...] = ()
    # Only if it is of one device. Without nodes, it is a switch, a link or a shared cause.
    device: str = ""
    # A fault's code, or an act's kind.
    code: str = ""
    # The record of its latest occurrence. None if only the view has seen it.
    record: FaultRecord | ActRecord | RunRecord | JobRecord | IncidentRecord | None = None
    # How many devices, nodes or links `place` stands for.
    places: int = 1


def events_of(history: History) -> list[Event]:
    """Newest first. A fault that keeps coming back is one event, at the time that it last did."""
    gaps = [each for each in history.unseen if length_s(each) >= NOTABLE_GAP_S]
    rows = HistoryRows(replace(history, unseen=gaps), with_nodes=True, with_ages=False).events()
    return newest_first([event for row in rows for event in _events(row)][::-1])


def length_s(gap: Unseen) -> float:
    return unix_s_of(gap.until) - unix_s_of(gap.since)


def newest_first(events: list[Event]) -> list[Event]:
    """Those whose time cannot be read come last."""
    return sorted(events, key=lambda event: -event.unix_s if math.isfinite(event.unix_s) else math.inf)


def placed(event: Event, group: Sequence[Timed[Any]]) -> Event:
    """The event, in the places of these occurrences."""
    devices = {each.device for each in group}
    return event._replace(
        place=clean(places_of(group, with_nodes=True)),
        nodes=tuple(sorted({each.node for each in group} - {"", FLEET}, key=natural)),
        places=len({(each.node, each.device) for each in group}),
        device=devices.pop() if len(devices) == 1 else "",
    )


def _events(row: TimedRow) -> Iterator[Event]:
    what = clean(row.what or row.text, _LONGEST)
    event = Event(row.unix_s, clean(row.label, 8), "", what, clean(row.outcome, _LONGEST))
    if not row.group:
        yield event
        return
    last = max(row.group, key=lambda each: each.start_unix_s)
    record = last.record
    event = placed(event._replace(record=record), row.group)
    match record:
        case FaultRecord():
            event = event._replace(unix_s=last.start_unix_s, code=clean(record.code))
            yield event
            yield from _ending(event, row.group)
        case ActRecord():
            yield event._replace(by=clean(record.who), code=clean(record.kind))
        case RunRecord():
            yield event._replace(by=clean(record.leader))
        case JobRecord():
            yield event._replace(place=clean(record.nodes), code=clean(record.state))


def _ending(fault: Event, group: Sequence[Timed[FaultRecord]]) -> Iterator[Event]:
    """Only once it has ended everywhere. The end of a notice is no news."""
    ends_unix_s = [each.end_unix_s for each in group if each.end_unix_s is not None]
    if len(ends_unix_s) < len(group) or fault.kind == "info" or not math.isfinite(max(ends_unix_s)):
        return
    last = max(group, key=lambda each: each.end_unix_s or 0)
    end_unix_s = max(ends_unix_s)
    what = capitalized(ending_of(last.record))
    if math.isfinite(last.start_unix_s):
        what += f" after {units.duration(end_unix_s - last.start_unix_s)}"
    yield fault._replace(
        unix_s=end_unix_s, kind=CLEARED, what=f"{what}: {title_of(fault.code, fault.what)}", outcome=""
    )
