"""The running jobs and the profiles that have been opened, and one job's devices."""

from collections.abc import Callable
from os.path import expanduser
from pathlib import Path

from textual.app import ComposeResult

from railwatch.fleet import jobs
from railwatch.fleet.annex import Job
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui.job_text import lines as text
from railwatch_tui.job_text import live
from railwatch_tui.views import describe
from railwatch_tui.views.opened import Opened
from railwatch_tui.views.page import Page, Question, Target
from railwatch_tui.views.profile import ProfilePage
from railwatch_tui.views.toned import TonedPage, toned
from railwatch_tui.whereabouts import Hints
from railwatch_tui.widgets.lines import Lines


class JobsPage(TonedPage):
    HINTS = (("o", "open a profile"),)

    def __init__(self, repaint: Callable[[], None]) -> None:
        super().__init__("Jobs")
        self._repaint = repaint
        self._opened: dict[Path, Opened] = {}
        self._items: list[Job | Path] = []

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")

    def paint(self, snapshot: Snapshot) -> None:
        every, width = jobs.running(map(snapshot.node, snapshot.names)), self.lines("list").columns
        running = {
            job: nodes
            for job, nodes in every.items()
            if not self.filter or any(self.filter.matches(node.name, job) for node in nodes)
        }
        head, *rows = live.listing(running, width)
        nothing = (
            "No job matches the filter."
            if every
            else "No job is known to be running."
            if snapshot.names
            else describe.nothing_yet(snapshot)
        )
        self.lines("heading").fit(list(map(toned, [head] if rows else text.wrapped(nothing, width, "dim"))))
        rows += (text.Line([("  profile  ", "dim"), (str(path), "")]) for path in self._opened)
        self._items, self.shown = [*running, *self._opened], (len(running), len(every))
        self.list_rows(rows, self._items)

    def _item(self) -> Job | Path | None:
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
    HINTS = (("c", "check"), ("o", "open its profile"))

    def __init__(self, job: Job, listing: JobsPage) -> None:
        super().__init__(job.id)
        self._job, self._listing = job, listing

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")

    def paint(self, snapshot: Snapshot) -> None:
        nodes = [node for node in map(snapshot.node, snapshot.names) if self._job in node.jobs_hit]
        every, width = jobs.suspects(nodes), self.lines("list").columns
        kept = [
            row for row in every if self.filter.matches(row["node"], [row["device"] or "", *row["reasons"]])
        ]
        head, *rows = live.suspects(kept, width)
        heading = [*live.heading(self._job, nodes, every, width), text.Line(), head]
        self.lines("heading").fit(
            list(map(toned, heading if nodes else text.wrapped("It has ended.", width, "dim")))
        )
        self.shown = len(kept), len(every)
        self.list_rows(rows, [(row.node, row.device) for row in rows])

    def target(self) -> Target | None:
        return Target(row.node, row.device) if (row := self.row()) else None

    def suspect(self) -> str | None:
        return row.node if (row := self.row()) else None

    def question(self, key: str) -> Question | None:
        return self._listing.question(key, self._job.id)
