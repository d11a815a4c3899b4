"""The fleet's latest events: the monitor's record of the last day, and what the view has seen since."""

import math
from collections.abc import Iterable

from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.model import Severity
from railwatch.fleet.problems import ProblemKind
from railwatch.fleet.ranking import KINDS
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import window
from railwatch.util.text import counted
from railwatch.util.units import DAY_S, HOUR_S, MINUTE_S
from railwatch.wire.history_query import Query
from railwatch_tui.text.events import CLEARED, Event, newest_first
from railwatch_tui.text.timeline import when
from railwatch_tui.views.recorded import Answer, Recorded
from railwatch_tui.views.seen import SeenEvents, Sighting
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import fitted, short_place, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, Line, Span

PERIOD_S = DAY_S
FAILED_STATES = ("failed", "node_fail", "out_of_memory", "boot_fail")
_ENDED_JOBS = 100
# How long the monitor may take to record what the view has seen.
_RECORDED_WITHIN_S = 2.0
# A fault's time is by its node's clock.
_SKEW_S = MINUTE_S
_NARROW = 64
_GLYPHS: dict[str, Span] = {
    **{str(severity): glyph for severity, glyph in style.SEVERITY.items()},
    CLEARED: ("✓", style.GOOD),
    "drain": style.OUT_OF_SERVICE,
    "return": ("↑", style.GOOD),
    "check": ("c", style.KEY),
    "probe": ("p", style.KEY),
    "traffic": ("t", style.KEY),
    "run": ("r", style.KEY),
    "job": ("j", style.KEY),
    "unknown": style.UNKNOWN,
}
_ACT: Span = ("»", style.KEY)


def fault_glyph(severity: str, code: str) -> Span:
    """Nothing says that a node which has stopped reporting is broken, so it is unknown here too."""
    return style.UNKNOWN if code == NODE_LOST.code else _GLYPHS.get(severity, style.UNKNOWN)


def glyph_of(event: Event) -> Span:
    if event.kind in (Severity.CRITICAL, Severity.WARNING):
        return fault_glyph(event.kind, event.code)
    if event.kind == "job" and event.code in FAILED_STATES:
        return "j", style.BAD
    return _GLYPHS.get(event.kind, _ACT)


def placed_line(event: Event, place_width: int) -> Line:
    """Its place and what happened. No name is cut: a long one pushes its own words along."""
    place = event.place
    if len(place) > place_width and event.places > 1:
        if len(event.nodes) > 1:
            place = counted(len(event.nodes), "node")
        elif event.nodes:
            place = event.nodes[0]
        else:
            place = counted(event.places, "link" if KINDS.get(event.code) is ProblemKind.LINK else "place")
    elif len(place) > place_width and event.kind == "job":
        place = f"{place[: place_width - 1]}…"
    return [(f"{place:<{place_width}}  ", BOLD), (event.what, PLAIN)]


def place_width_of(events: Iterable[Event], most: int) -> int:
    return max((len(each.place) for each in events if len(each.place) <= most), default=min(most, 8))


def now_of(snapshot: Snapshot) -> float:
    """By the clock that times the history."""
    return snapshot.monitor_unix_s or snapshot.unix_s


class EventFeed:
    """`events` changes only in `take`, so it stands still while the screen is paused."""

    def __init__(self, config: Config, viewer: Viewer) -> None:
        self.recorded = Recorded(config, viewer, Query(window.last(PERIOD_S), ended_jobs=_ENDED_JOBS))
        # Newest first. It is replaced when it changes, and never edited.
        self.events: list[Event] = []
        # The monitor's answer that `events` has.
        self.answer: Answer | None = None
        self._seen = SeenEvents()
        # When the monitor will have recorded the last thing that the view saw, on the monotonic clock.
        self.news_s = -math.inf
        self._now_unix_s = 0.0
        self._drawn: tuple[tuple[int, int], list[Line]] | None = None

    @property
    def source(self) -> str:
        """In a few words, what the events cover."""
        if self.recorded.trouble:
            return "the monitor does not answer"
        return "last 24 h" if self.answer else "seen by this view"

    def take(self, snapshot: Snapshot) -> None:
        self._now_unix_s = now_of(snapshot)
        has_monitor = self.recorded.has_monitor and not snapshot.monitor_silent
        has_news = self._seen.take(snapshot, self._now_unix_s, has_monitor)
        if has_news:
            self.expect_news(snapshot)
        self.recorded.refresh(self.news_s)
        if has_news or self.recorded.answer is not self.answer:
            self.answer = self.recorded.answer
            self.events = merged(self.answer, list(self._seen.sightings))
            self._drawn = None

    def expect_news(self, snapshot: Snapshot) -> None:
        """Something has just happened that the monitor will record."""
        self.news_s = snapshot.monotonic_s + _RECORDED_WITHIN_S

    def latest(self, width: int, rows: int) -> list[Line]:
        """A line for each of the first `events`, or a few words if there are none."""
        if not self.events:
            period = "in the last 24 hours" if self.answer else "since this view started"
            return wrapped(f"Nothing has happened {period}.", width, DIM)
        if self._drawn is None or self._drawn[0] != (width, rows):
            shown = self.events[: max(0, rows)]
            places = (short_place(event.place, width // 3) for event in shown)
            # In a narrow panel, padding would take the room of the text.
            place_width = max(map(len, places), default=0) if width >= _NARROW else 0
            self._drawn = (width, rows), [self._line(event, place_width, width) for event in shown]
        return self._drawn[1]

    def _line(self, event: Event, place_width: int, width: int) -> Line:
        is_recent = self._now_unix_s - event.unix_s < 20 * HOUR_S
        time_format, clock_width = ("%H:%M:%S", 8) if width >= _NARROW else ("%H:%M", 5)
        clock = when(event.unix_s, time_format if is_recent else "%b %d")
        line = [(f"{clock:<{clock_width}} ", DIM), glyph_of(event), (" ", PLAIN)]
        if event.place:
            line.append((f"{short_place(event.place, width // 3):<{place_width}} ", BOLD))
        return fitted([*line, (event.what, PLAIN)], width)


def merged(answer: Answer | None, sightings: list[Sighting]) -> list[Event]:
    """The monitor's events, and those that the view has seen too lately for the monitor's answer to have."""
    if answer is None:
        return newest_first([each.event for each in reversed(sightings)])
    late = [each.event for each in reversed(sightings) if each.seen_s > answer.asked_s - _RECORDED_WITHIN_S]
    codes = {event.code for event in late}
    # By kind, code and node, when it was last recorded.
    recorded = {
        (event.kind, event.code, node): event.unix_s
        for event in reversed(answer.events)
        if event.code in codes
        for node in event.nodes or ("",)
    }

    def is_recorded(event: Event) -> bool:
        times = (recorded.get((event.kind, event.code, node), -math.inf) for node in event.nodes or ("",))
        return all(unix_s >= event.unix_s - _SKEW_S for unix_s in times)

    return newest_first([*(event for event in late if not is_recorded(event)), *answer.events])
