"""The forward and backward passes that an Ascend job marked with mstx ranges.

A job marks its passes as msprof-analyze's `pp_chart` asks: a range around each, with "forward", "backward" or
"WeightGradStore" in its message. `pp_chart` copies their times into the table StepTaskInfo, which is what
MindStudio Insight draws. That table is used if it is there, because only it has DualPipeV's micro-batches.
Otherwise the ranges themselves are read, so `pp_chart` need not be run.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from railwatch.jobs.profiles.model import PassMarker
from railwatch.jobs.traces.events import TraceEvent, ns
from railwatch.jobs.traces.steps import Steps
from railwatch.jobs.traces.tables import Tables

_WORDS = {"forward": "forward", "backward": "backward", "weightgradstore": "weight"}
# What follows a micro-batch's number in StepTaskInfo, as in 7F+13B.
_SUFFIXES = {"": "forward", "F": "forward", "B": "backward", "b": "backward", "w": "weight"}
# Event type 2 is a range. A range that was started without a stream has no task on the device.
_RANGES = """
    SELECT s.value AS message, m.startNs AS hostStart, m.endNs AS hostEnd, t.startNs, t.endNs
    FROM MSTX_EVENTS m JOIN STRING_IDS s ON s.id = m.message
    LEFT JOIN TASK t ON t.connectionId = m.connectionId AND m.connectionId != 4294967295
    WHERE m.eventType = 2 AND m.endNs IS NOT NULL
"""


class _Range(NamedTuple):
    start_ns: int
    end_ns: int
    message: str
    # When the host began it. This decides its step, since the device can lag into the next one.
    called_ns: int


def _directions(message: str) -> list[str]:
    return [direction for word, direction in _WORDS.items() if word in message.lower()]


def _step(steps: Steps | None, at_ns: int) -> int | None:
    return steps.latest(at_ns) if steps else None


def _markers(ranges: list[_Range], spans: dict[int, tuple[int, int]], on_device: bool) -> list[PassMarker]:
    steps = Steps(spans) if spans else None
    markers = []
    for each in _outermost(ranges):
        number = re.search(r"current_microbatch['\"]: ([0-9]{1,9})", each.message)
        for at, direction in enumerate(_directions(each.message)):
            # Of two passes that overlap, the number is the forward one's.
            micro_batch = int(number[1]) if number and not at else None
            step = _step(steps, each.called_ns)
            markers.append(PassMarker(direction, micro_batch, each.start_ns, each.end_ns, step, on_device))
    return markers


def _outermost(ranges: list[_Range]) -> Iterator[_Range]:
    """Leaves out the ranges inside a pass, and a range such as forward_backward around the whole schedule."""
    ordered = sorted(ranges, key=lambda each: (each.start_ns, -each.end_ns))
    reached_ns = 0
    for at, each in enumerate(ordered):
        has_inner = at + 1 < len(ordered) and ordered[at + 1].end_ns <= each.end_ns
        if has_inner and len(_directions(each.message)) > 1 and "overlap" not in each.message:
            continue
        if each.end_ns > reached_ns:
            reached_ns = each.end_ns
            yield each


def of_database(path: Path) -> list[PassMarker]:
    on_host = []
    on_device = []
    with contextlib.closing(Tables(path)) as db:
        spans = {row["id"]: (row["startns"], row["endns"] or 1 << 62) for row in db.rows("STEP_TIME")}
        for row in db.rows("MSTX_EVENTS", _RANGES):
            message = row["message"]
            if not _directions(message):
                continue
            called_ns = int(row["hoststart"])
            on_host.append(_Range(called_ns, int(row["hostend"]), message, called_ns))
            if row["startns"] is not None:
                on_device.append(_Range(int(row["startns"]), int(row["endns"]), message, called_ns))
        charted = [
            (str(row["name"]), int(row["startns"]), int(row["endns"])) for row in db.rows("StepTaskInfo")
        ]
    called = {each.start_ns: each.called_ns for each in on_device}
    steps = Steps(spans) if spans else None
    numbered = []
    for name, start_ns, end_ns in charted:
        step = _step(steps, called.get(start_ns, start_ns))
        for number, suffix in re.findall(r"([0-9]{1,9})([FBbw]?)", name):
            numbered.append(PassMarker(_SUFFIXES[suffix], int(number), start_ns, end_ns, step, True))
    if numbered:
        return numbered
    # For other schedules the table has only FP and BP, and the ranges say as much and more.
    if not on_device:
        words = {"FP": "forward", "BP": "backward"}
        on_device = [_Range(start, end, words[name], start) for name, start, end in charted if name in words]
    return _markers(on_device or on_host, spans, bool(on_device))


class TraceRanges:
    """Collects the ranges in trace_view.json, where each has an event on the host and one on the device."""

    def __init__(self) -> None:
        self._on_host: list[_Range] = []
        self._on_device: list[_Range] = []

    def add(self, event: TraceEvent, args: dict[str, Any]) -> None:
        """`event` is not a kernel: many of those have Backward in their names."""
        is_on_device = args.keys() == {"Physic Stream Id", "Task Id"}
        if (is_on_device or "mark_id" in args) and _directions(event.name) and ns(event.dur) > 0:
            start_ns = ns(event.ts)
            own = self._on_device if is_on_device else self._on_host
            own.append(_Range(start_ns, start_ns + ns(event.dur), event.name, start_ns))

    def markers(self, spans: dict[int, tuple[int, int]]) -> list[PassMarker]:
        on_device = self._on_device
        if len(on_device) == len(self._on_host):
            # The device runs them in the order in which the host began them.
            pairs = zip(sorted(on_device), sorted(self._on_host), strict=True)
            on_device = [own._replace(called_ns=call.start_ns) for own, call in pairs]
        return _markers(on_device or self._on_host, spans, bool(on_device))
