"""The running jobs and the profiles that have been opened, and one job's devices."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from os.path import expanduser
from pathlib import Path

from textual.app import ComposeResult

from railwatch.fleet.annotations import ScheduledJob
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs import suspects
from railwatch.jobs.locate import Hints
from railwatch.util.names import natural
from railwatch_tui.text.jobs import lines as text
from railwatch_tui.text.jobs import live
from railwatch_tui.views import describe, keys
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.opened import Opened
from railwatch_tui.views.page import Page, Question, Target
from railwatch_tui.views.profile import ProfilePage
from railwatch_tui.views.toned import TonedPage, toned
from railwatch_tui.widgets.lines import Lines

_MOST_LISTED = 500


class JobsPage(TonedPage):
    HINTS = (keys.PROFILE,)

    def __init__(self, repaint: Callable[[], None]) -> None:
        super().__init__("Jobs")
        self._repaint = repaint
        self._opened: dict[Path, Opened] = {}
        self._items: list[ScheduledJob | Path] = []
        self._listing = Aggregate(self._list, (list[ScheduledJob](), [text.Line()], 0))

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")

    def paint(self, snapshot: Snapshot) -> None:
        (running, (head, *rows), every), width = (
            self._listing.of(snapshot, (self.filter.text, self.lines("list").columns)),
            self.lines("list").columns,
        )
        nothing = (
            "No job matches the filter."
            if every
            else "No job is known to be running."
            if snapshot.names
            else describe.nothing_yet(snapshot)
        )
        self.lines("heading").fit(list(map(toned, [head] if rows else text.wrapped(nothing, width, "dim"))))
        rows += (text.Line([("  profile  ", "dim"), (str(path), "")]) for path in self._opened)
        self._items, self.shown = [*running, *self._opened], (len(running), every)
        self.list_rows(rows, self._items)

    def _list(self, snapshot: Snapshot) -> Work[tuple[list[ScheduledJob], list[text.Line], int]]:
        every, matching = defaultdict[ScheduledJob, list[Node]](list), set[ScheduledJob]()
        for names in pieces(snapshot.names):
            for job, nodes in suspects.running(map(snapshot.node, names)).items():
                every[job] += nodes
                matching |= {job} if any(self.filter.matches(node.name, job) for node in nodes) else set()
            yield
        running = {job: every[job] for job in sorted(matching, key=lambda job: natural(job.shown_id))}
        return list(running), live.listing(running, self.lines("list").columns), len(every)

    def _item(self) -> ScheduledJob | Path | None:
        return None if self.cursor.index is None else self._items[self.cursor.index]

    def child(self) -> Page | None:
        item = self._item()
        return ProfilePage(self._opened[item]) if isinstance(item, Path) else item and JobPage(item, self)

    def can_open(self) -> bool:
        return self._item() is not None

    def open(self, path: Path, hints: Hints) -> Page:
        self._opened[path] = Opened(path, hints, self._repaint)
        return ProfilePage(self._opened[path])

    def question(self, key: str, job_id: str | None = None) -> Question | None:
        async def open_profile(answer: str) -> Page:
            return self.open(Path(expanduser(answer)), Hints(job_id=job_id))

        return Question("open the profile in: ", "", open_profile) if key == "o" else None


class JobPage(TonedPage):
    HINTS = (keys.CHECK, keys.PROFILE.with_hint("open its profile"))

    def __init__(self, job: ScheduledJob, listing: JobsPage) -> None:
        super().__init__(job.shown_id)
        self._job, self._listing = job, listing
        self._ranking = Aggregate(self._rank, (text.wrapped("Adding up…", 80, "dim"), list[text.Line](), 0))

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")

    def paint(self, snapshot: Snapshot) -> None:
        heading, rows, count = self._ranking.of(snapshot, (self.filter.text, self.lines("list").columns))
        self.lines("heading").fit(list(map(toned, heading)))
        self.shown = len(rows), count
        self.list_rows(rows, [(row.node, row.device) for row in rows])

    def _rank(self, snapshot: Snapshot) -> Work[tuple[list[text.Line], list[text.Line], int]]:
        nodes, devices, width, wanted = (
            list[Node](),
            list[suspects.Json](),
            self.lines("list").columns,
            self.filter,
        )
        for names in pieces(snapshot.names):
            nodes += (own := [node for node in map(snapshot.node, names) if self._job in node.known_jobs])
            devices += (row for node in own for row in suspects.devices_of(node))
            yield
        usual = suspects.usual(devices)
        for some in pieces(devices):
            suspects.weigh(some, usual)
            yield
        every = suspects.ranked(devices)
        kept = (
            row
            for row in every
            if not wanted or wanted.matches(row["node"], [row["device"] or "", *row["reasons"]])
        )
        head, *rows = live.suspects(list(itertools.islice(kept, _MOST_LISTED)), width)
        heading = [*live.heading(self._job, nodes, every, width), text.Line(), head]
        return heading if nodes else text.wrapped("It has ended.", width, "dim"), rows, len(every)

    def target(self) -> Target | None:
        return Target(row.node, row.device) if (row := self.row()) else None

    def question(self, key: str) -> Question | None:
        return self._listing.question(key, self._job.id)
