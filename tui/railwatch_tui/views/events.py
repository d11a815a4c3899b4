"""The Events view, a node's history, and the history of a job: each a timeline with its own source."""

from collections.abc import Sequence

from railwatch.fleet.snapshot import Snapshot
from railwatch.util import window
from railwatch.util.names import place_name
from railwatch.util.text import capitalized, clean
from railwatch.util.units import DAY_S, HOUR_S
from railwatch.wire.faults import unix_s_of
from railwatch.wire.history import JobRecord
from railwatch.wire.history_query import Query
from railwatch_tui.text.events import Event
from railwatch_tui.text.timeline import job_name, job_state
from railwatch_tui.views import feed as feeds
from railwatch_tui.views import keys
from railwatch_tui.views.event_lines import Period
from railwatch_tui.views.feed import EventFeed, now_of
from railwatch_tui.views.page import Page
from railwatch_tui.views.recorded import Answer, Recorded
from railwatch_tui.views.timeline import Shown, TimelinePage
from railwatch_tui.widgets.lines import wrapped
from railwatch_tui.widgets.style import BOLD, PLAIN, Line

_LENGTHS = {
    HOUR_S: "hour",
    8 * HOUR_S: "8 hours",
    DAY_S: "24 hours",
    7 * DAY_S: "7 days",
    30 * DAY_S: "30 days",
    90 * DAY_S: "90 days",
}
_NO_EVENTS: Sequence[Event] = ()
_NO_MONITOR = "Only what this view has seen. Run railwatch-monitor to keep a history."


def _caveat(recorded: Recorded, answer: Answer | None) -> str:
    if recorded.trouble:
        return f"Cannot get the history: {recorded.trouble}"
    if answer:
        return (
            "Only the latest 1,000 records of each kind: upgrade the monitor." if answer.history.cut else ""
        )
    return "Asking the monitor…" if recorded.has_monitor else _NO_MONITOR


class EventsPage(TimelinePage):
    """The fleet's events, or one node's. It starts with the latest period, which follows the clock."""

    HINTS = (keys.STEP.with_hint("earlier/later"), keys.COLLAPSE.with_hint("longer/shorter"))
    OPENS_JOBS = True

    def __init__(self, feed: EventFeed, node: str | None = None) -> None:
        super().__init__("history" if node else "Events", watches=node)
        self._feed = feed
        self._length_s = max(_LENGTHS) if node else feeds.PERIOD_S
        # None for now.
        self._until_unix_s: float | None = None
        # When the view left the latest period, so that as many steps forward come back to it.
        self._left_unix_s = 0.0
        # None while the feed has the period.
        self._recorded: Recorded | None = None
        self._answer: Answer | None = None
        # The feed's events, and those of them that belong here.
        self._narrowed: tuple[Sequence[Event], Sequence[Event]] | None = None
        self._read_s = 0.0
        self._ask()

    def _ask(self) -> None:
        if self._recorded:
            self._recorded.cancel()
        self._recorded = None
        self._answer = None
        self._narrowed = None
        until = window.NOW if self._until_unix_s is None else window.Edge(self._until_unix_s, is_ago=False)
        period = window.Window(until.earlier_by(self._length_s), until)
        if self.watches or period != self._feed.recorded.query.window:
            self._recorded = self._feed.recorded.another(
                Query(period, [self.watches] if self.watches else [])
            )

    def on_unmount(self) -> None:
        if self._recorded:
            self._recorded.cancel()

    def load(self, snapshot: Snapshot) -> Shown:
        until_unix_s = self._until_unix_s or now_of(snapshot)
        period = Period(until_unix_s - self._length_s, until_unix_s)
        length = _LENGTHS[self._length_s]
        title = f"the last {length}" if self._until_unix_s is None else f"an earlier {length}"
        title = f"{self.watches}: {title}" if self.watches else capitalized(title)
        recorded = self._recorded
        if recorded is None:
            answer = self._feed.answer
            history = answer.history if answer else None
            return Shown(title, period, self._feed.events, history, _caveat(self._feed.recorded, answer))
        # A paused screen keeps its snapshot, and so its answer.
        if self._answer is None or snapshot.monotonic_s != self._read_s:
            self._read_s = snapshot.monotonic_s
            recorded.refresh(self._feed.news_s)
            self._answer = recorded.answer
        caveat = _caveat(recorded, self._answer)
        if self._answer:
            return Shown(title, period, self._answer.events, self._answer.history, caveat)
        return Shown(title, period, self._from_feed(period), None, caveat)

    def _from_feed(self, period: Period) -> Sequence[Event]:
        events = self._feed.events
        if self._narrowed is None or self._narrowed[0] is not events:
            own = [
                each
                for each in events
                if period.since_unix_s <= each.unix_s <= period.until_unix_s
                and (not self.watches or self.watches in each.nodes)
            ]
            self._narrowed = events, own
        return self._narrowed[1]

    def notes(self, shown: Shown, width: int) -> list[Line]:
        lines = super().notes(shown, width)
        if self.watches and shown.history and shown.history.repeats:
            repeats = (
                " ".join(filter(None, (place_name("", each.device), each.code, f"{each.times:,} times")))
                for each in shown.history.repeats[:3]
            )
            lines += wrapped("; ".join(repeats), width, PLAIN, "Recurring faults  ")
        return lines

    def job_page(self, job: JobRecord) -> Page:
        return JobHistoryPage(self._feed, job)

    def turn(self, steps: int) -> None:
        if self._until_unix_s is None:
            if steps > 0:
                return
            self._left_unix_s = now_of(self.snapshot)
        until_unix_s = (self._until_unix_s or self._left_unix_s) + steps * self._length_s
        if until_unix_s > self._left_unix_s - window.LONGEST_S:
            self._until_unix_s = until_unix_s if until_unix_s < self._left_unix_s - 1 else None
            self._ask()
            self.start_at_the_top()

    def collapse(self, levels: int) -> None:
        lengths_s = list(_LENGTHS)
        index = lengths_s.index(self._length_s) + levels
        if 0 <= index < len(lengths_s):
            self._length_s = lengths_s[index]
            self._ask()
            self.start_at_the_top()


class JobHistoryPage(TimelinePage):
    """What the monitor recorded on a job's nodes while it ran."""

    def __init__(self, feed: EventFeed, job: JobRecord) -> None:
        super().__init__(clean(job.squeue_id or job.id, 24))
        self._job = job
        self._recorded = feed.recorded.another(Query(None, job=job.id))

    def on_unmount(self) -> None:
        self._recorded.cancel()

    def load(self, snapshot: Snapshot) -> Shown:
        self._recorded.refresh()
        answer = self._recorded.answer
        title = f"Job {job_name(self._job)}"
        caveat = _caveat(self._recorded, answer)
        if answer and answer.history.since and answer.history.until:
            period = Period(unix_s_of(answer.history.since), unix_s_of(answer.history.until))
            return Shown(title, period, answer.events, answer.history, caveat)
        now_unix_s = now_of(snapshot)
        return Shown(title, Period(now_unix_s - HOUR_S, now_unix_s), _NO_EVENTS, None, caveat)

    def notes(self, shown: Shown, width: int) -> list[Line]:
        job = self._job
        lines = wrapped(f"On {clean(job.nodes, 200)}: {job_state(job)}", width, BOLD)
        if shown.history and not shown.history.faults:
            lines += wrapped("No fault is recorded on its nodes while it ran.", width)
        return [*lines, *super().notes(shown, width)]
