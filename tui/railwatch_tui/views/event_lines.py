"""A period's events as lines: its totals, its chart, its table, and who did what."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from railwatch.faults.model import Severity
from railwatch.util import hostlist, units
from railwatch.util.text import clean, counted
from railwatch.util.units import DAY_S, HOUR_S, MINUTE_S
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import ActKind, FaultRecord, History, IncidentRecord, JobRecord, RunRecord
from railwatch_tui.text.events import CLEARED, NOTABLE_GAP_S, Event, length_s
from railwatch_tui.text.timeline import job_name, when
from railwatch_tui.views.event_incidents import STATE_WIDTH, incidents_of, is_open, state
from railwatch_tui.views.feed import FAILED_STATES, glyph_of, place_width_of, placed_line
from railwatch_tui.widgets import style
from railwatch_tui.widgets.columns import Column, Columns
from railwatch_tui.widgets.lines import fitted, wrapped
from railwatch_tui.widgets.style import BAD, BOLD, DIM, GOOD, KEY, PLAIN, TRACK, UNCERTAIN, WARN, Line, Span

FAULTS = frozenset((*Severity, CLEARED, "unknown", "test"))
ACTIONS = frozenset(("drain", "return", "act"))
RUNS = ("check", "probe", "traffic", "run")
JOBS_AND_CHECKS = frozenset(("job", *RUNS))
_LANES = (("Faults", FAULTS), ("Actions", ACTIONS.union(RUNS)), ("Jobs", frozenset({"job"})))
_LABEL_WIDTH = 8
# By an action's kind, what the table calls it.
_ACTIONS: dict[str, str] = {
    ActKind.ACK: "ack",
    ActKind.CLEAR: "clear",
    ActKind.MAINTENANCE_START: "maint.",
    ActKind.MAINTENANCE_END: "maint.",
    ActKind.MAINTENANCE_EXPIRY: "maint.",
    ActKind.RETIRE: "retire",
}
# Where events share a cell of the chart, the first of these is shown.
_PRECEDENCE = (Severity.CRITICAL, "unknown", Severity.WARNING, "drain", "return", "job", *RUNS, CLEARED)
_TICKS_S = (
    5 * MINUTE_S,
    15 * MINUTE_S,
    *(HOUR_S * n for n in (0.5, 1, 2, 3, 6)),
    *(DAY_S * n for n in (1, 2, 7, 14)),
)
_TICK_WIDTH = 9
# From this width, the table has seconds and a word for each kind.
_WIDE_COLUMNS = 100
_VERBS: dict[str, str] = {
    ActKind.ACK: "acked",
    ActKind.CLEAR: "cleared",
    ActKind.MAINTENANCE_START: "began maintenance on",
    ActKind.MAINTENANCE_END: "ended maintenance on",
    ActKind.MAINTENANCE_EXPIRY: "let maintenance expire on",
    ActKind.DRAIN: "drained",
    ActKind.RETURN: "returned",
    ActKind.RETIRE: "retired",
}


class Period(NamedTuple):
    since_unix_s: float
    until_unix_s: float

    def column_of(self, unix_s: float, width: int) -> int | None:
        """None if the time is before the period, or cannot be read."""
        if not self.since_unix_s <= unix_s < math.inf:
            return None
        share = (unix_s - self.since_unix_s) / max(1.0, self.until_unix_s - self.since_unix_s)
        return min(width - 1, int(share * width))

    def time_at(self, column: int, width: int) -> float:
        return self.since_unix_s + (self.until_unix_s - self.since_unix_s) * column / width


def kind_of(event: Event) -> str:
    return _ACTIONS.get(event.code, "action") if event.kind == "act" else event.kind


def totals(events: Sequence[Event], history: History | None, period: Period) -> list[Span]:
    """Phrases, the most important first. What did not happen is left out."""
    own = [each for each in events if each.unix_s >= period.since_unix_s]
    kinds = Counter(each.kind for each in own)
    phrases: list[Span] = []
    if history is None:
        phrases += (
            (counted(kinds[severity], f"{severity} fault"), style.SEVERITY[severity][1])
            for severity in (Severity.CRITICAL, Severity.WARNING)
            if kinds[severity]
        )
    elif incidents := incidents_of(history):
        critical = sum(each.severity == Severity.CRITICAL for each in incidents)
        still_open = sum(is_open(each, period.until_unix_s) for each in incidents)
        phrases.append((counted(len(incidents), "incident"), BOLD))
        if critical:
            phrases.append((f"{critical:,} critical", BAD))
        at_end = "open at the end" if history.is_past else "still open"
        phrases.append((f"{still_open:,} {at_end}", WARN) if still_open else ("all ended", GOOD))
    else:
        phrases.append(("No incident recorded", BOLD))
    if history and history.watched_since:
        phrases.append((f"recorded only since {when(unix_s_of(history.watched_since), '%b %d %H:%M')}", DIM))
    unseen_s = sum(map(length_s, history.unseen)) if history else 0.0
    if unseen_s >= NOTABLE_GAP_S:
        phrases.append((f"{units.duration(unseen_s)} not watched", UNCERTAIN))
    failed = sum(isinstance(each.record, JobRecord) and each.record.state in FAILED_STATES for each in own)
    if failed:
        phrases.append((f"{counted(failed, 'job')} failed", BAD))
    for kind, verb, color in (("drain", "drained", WARN), ("return", "returned", GOOD)):
        if nodes := {node for each in own if each.kind == kind for node in each.nodes}:
            phrases.append((f"{counted(len(nodes), 'node')} {verb}", color))
    if runs := sum(kinds[kind] for kind in RUNS):
        phrases.append((counted(runs, "test run"), PLAIN))
    return phrases


def flowed(phrases: Sequence[Span], width: int) -> list[Line]:
    """No phrase is broken across lines."""
    lines: list[Line] = []
    used = width
    for text, color in phrases:
        if used + len(text) > width:
            lines.append([])
            used = 0
        lines[-1] += ((text, color), ("   ", PLAIN))
        used += len(text) + 3
    return [line[:-1] for line in lines]


def chart(
    events: Sequence[Event], history: History | None, period: Period, width: int, lanes: bool
) -> list[Line]:
    """The events along the period, in one lane or in three. Time that the monitor did not watch is dotted."""
    width -= _LABEL_WIDTH
    track: Line = [("─", TRACK)] * width
    for since_unix_s, until_unix_s in _unwatched(history, period):
        first = period.column_of(max(since_unix_s, period.since_unix_s), width) or 0
        last = period.column_of(until_unix_s, width) or 0
        track[first:last] = [("┄", TRACK)] * max(0, last - first)
    lines = []
    ranked = sorted(events, key=lambda event: -_rank(event.kind))
    for label, kinds in _LANES if lanes else (("Events", FAULTS | ACTIONS | JOBS_AND_CHECKS),):
        cells = track.copy()
        for event in ranked:
            if event.kind in kinds and (column := period.column_of(event.unix_s, width)) is not None:
                cells[column] = glyph_of(event)
        lines.append([(label.ljust(_LABEL_WIDTH), DIM), *cells])
    return lines


def _unwatched(history: History | None, period: Period) -> list[tuple[float, float]]:
    if history is None:
        return [period]
    gaps = [(unix_s_of(gap.since), unix_s_of(gap.until)) for gap in history.unseen]
    if history.watched_since:
        gaps.append((period.since_unix_s, unix_s_of(history.watched_since)))
    return gaps


def _rank(kind: str) -> int:
    return _PRECEDENCE.index(kind) if kind in _PRECEDENCE else len(_PRECEDENCE)


def axis(period: Period, width: int, utc_offset_s: float, marked_unix_s: float | None) -> Line:
    """Round local times under the chart, and a pointer at the selected event."""
    width -= _LABEL_WIDTH
    period_s = period.until_unix_s - period.since_unix_s
    step_s = next((each for each in _TICKS_S if each * width >= period_s * _TICK_WIDTH), period_s / 4)
    cells = [" "] * width
    tick_s = math.ceil((period.since_unix_s + utc_offset_s) / step_s) * step_s
    while tick_s - utc_offset_s < period.until_unix_s:
        unix_s = tick_s - utc_offset_s
        tick_s += step_s
        is_midnight = (unix_s + utc_offset_s) % DAY_S == 0
        label = "╵" + when(unix_s + HOUR_S, "%b %d") if is_midnight else "╵" + when(unix_s, "%H:%M")
        column = period.column_of(unix_s, width) or 0
        if column + len(label) <= width:
            cells[column : column + len(label)] = label
    text = " " * _LABEL_WIDTH + "".join(cells)
    marked = None if marked_unix_s is None else period.column_of(marked_unix_s, width)
    if marked is None:
        return [(text, DIM)]
    at = _LABEL_WIDTH + marked
    # A label that has lost a digit would read as another time.
    start = text.rfind("╵", 0, at)
    if start >= 0 and at - start < _TICK_WIDTH and text[at : at + 2].strip():
        text = text[: start + 1].ljust(start + 7) + text[start + 7 :]
    return [(text[:at], DIM), ("▲", KEY), (text[at + 1 :], DIM)]


def time_in_chart(period: Period, column: int, width: int) -> float:
    """Where this column of the chart ends."""
    return period.time_at(column - _LABEL_WIDTH + 1, width - _LABEL_WIDTH)


class EventTable:
    """The columns for these events. The last says who did it, or for incidents how long they lasted."""

    def __init__(self, events: Sequence[Event], now_unix_s: float, width: int, of_incidents: bool) -> None:
        is_this_week = all(now_unix_s - each.unix_s < 6 * DAY_S for each in events[-1:])
        self._pattern = "%a %H:%M" if is_this_week else "%b %d %H:%M"
        self._is_wide = width >= _WIDE_COLUMNS
        if self._is_wide:
            self._pattern += ":%S"
        self._place_width = max(5, place_width_of(events, width // 7 + 3))
        self._of_incidents = of_incidents
        by_width = min(max((len(each.by) for each in events), default=0), 24)
        # The glyph goes with the time where the kind has no room.
        time_width = len(when(now_unix_s, self._pattern)) + (12 if self._is_wide else 2)
        time_title = "TIME".ljust(time_width - 8) + "KIND" if self._is_wide else "TIME"
        # Who did it takes room from what happened only where most rows say who.
        needs_last = of_incidents or 2 * sum(bool(each.by) for each in events) > len(events)
        columns = [
            Column(time_title, time_width),
            Column("WHERE".ljust(self._place_width + 2) + "WHAT", 36 if needs_last else 72, grows=True),
            Column("LASTED", STATE_WIDTH) if of_incidents else Column("BY", by_width, spare=1),
        ]
        columns[1] = columns[1]._replace(width=min(columns[1].width, width - time_width - 2))
        self._columns = Columns(columns, width)

    def heading(self) -> Line:
        return self._columns.heading()

    def row(self, event: Event, until_unix_s: float) -> Line:
        glyph, color = glyph_of(event)
        kind = f"  {glyph} {kind_of(event)}" if self._is_wide else f" {glyph}"
        what = placed_line(event, self._place_width)
        if event.outcome:
            what.append((f"  {event.outcome}", DIM))
        last = state(event, until_unix_s) if self._of_incidents else [(event.by, style.ACCENT)]
        return self._columns.row([[(when(event.unix_s, self._pattern), DIM), (kind, color)], what, last])


def described(event: Event, width: int, is_brief: bool) -> list[Line]:
    """All that is known of it. In brief, that is one paragraph."""
    headline = f"{event.place}: {event.what}" if event.place else event.what
    if is_brief:
        words = (headline, event.outcome, event.by and f"by {event.by}")
        return wrapped("; ".join(filter(None, words)), width)
    facts = [("Outcome", event.outcome), ("By", event.by)]
    match event.record:
        case FaultRecord() as fault:
            facts.append(("Code", fault.code))
            facts.append(("Jobs", ", ".join(map(job_name, fault.jobs))))
            if fault.part and len(event.nodes) == 1 and event.device:
                facts.append(("Serial", fault.part.serial or ""))
            facts += (("Evidence", line) for line in fault.evidence[-1:])
        case RunRecord() as run:
            facts.append(("Run", run.id))
            facts += (("Found", f"{each.id}: {each.summary}") for each in run.verdicts[:3])
        case JobRecord() as job:
            facts.append(("Started", when(unix_s_of(job.started))))
        case IncidentRecord() as incident:
            facts.append(("Ended", when(unix_s_of(incident.cleared)) if incident.cleared else ""))
            facts.append(("Code", incident.code))
            facts.append(("Jobs", ", ".join(map(job_name, incident.jobs))))
            facts.append(("Nodes", clean(incident.nodes, 200) if incident.node_count > 1 else ""))
        case None if event.kind in FAULTS:
            facts.append(("Code", event.code))
    lines = wrapped(headline, width, BOLD)
    for label, text in facts:
        if text:
            lines += wrapped(text, width, PLAIN, label.ljust(10))
    return lines


def incident_line(event: Event, until_unix_s: float, width: int, place_width: int) -> Line:
    about = [glyph_of(event), (" ", PLAIN), *placed_line(event, place_width)]
    return [*fitted(about, width - STATE_WIDTH - 1), (" ", PLAIN), *state(event, until_unix_s)]


def people(events: Sequence[Event], width: int) -> list[Line]:
    """What each person did, whoever acted last first."""
    done: dict[str, dict[str, list[Event]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        if event.by:
            verb = "ran" if event.kind in RUNS else _VERBS.get(event.code, "made")
            done[event.by][verb].append(event)
    lines: list[Line] = []
    for who, by_verb in done.items():
        phrases = []
        for verb, own in reversed(by_verb.items()):
            if verb in ("ran", "made"):
                phrases.append(f"{verb} {counted(len(own), 'test' if verb == 'ran' else 'other change')}")
            else:
                places = (place for each in own for place in each.nodes or (each.place,))
                phrases.append(f"{verb} {hostlist.brief(places, 60)}")
        lines.append([(who, style.ACCENT + BOLD)])
        lines += wrapped("; ".join(phrases), width, PLAIN, "  ")
    return lines
