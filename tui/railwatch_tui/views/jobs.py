"""The running jobs, those that ended lately, and the profiles that have been opened."""

from collections.abc import Callable
from os.path import expanduser
from pathlib import Path

from textual.app import ComposeResult

from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.locate import Hints
from railwatch_tui.views import describe, job_panels, keys
from railwatch_tui.views.events import JobHistoryPage
from railwatch_tui.views.feed import EventFeed
from railwatch_tui.views.job import JobPage
from railwatch_tui.views.job_table import JobRow, JobTable
from railwatch_tui.views.opened import OpenedProfile
from railwatch_tui.views.page import Page, Question
from railwatch_tui.views.profile import ProfilePage
from railwatch_tui.views.table import TablePage
from railwatch_tui.widgets.lines import Lines, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, Line

_LEAST_TABLE_ROWS = 10
# From this width, the job's nodes have a panel of their own.
_WIDE_COLUMNS = 120
_SOURCES = (
    ("Scheduler", "Set `enabled = true` under [slurm] or [kubernetes] in the monitor's config. That gives "
     "each job's name, user, start and end."),
    ("Registered", "Without one, run `railwatch job register ID` on each node when a job starts."),
    ("Processes", "Failing both, the programs that use a node's accelerators are listed by name."),
)  # fmt: skip
_PROFILES = "Press o to open the traces of PyTorch's or Ascend's profiler. That needs no cluster."


def _no_jobs(snapshot: Snapshot, width: int) -> list[Line]:
    if not snapshot.names:
        lines = wrapped(describe.nothing_yet(snapshot), width, BOLD)
    elif scheduler := snapshot.scheduler:
        if snapshot.monitor_silent:
            why = f"The monitor is not reporting, so the jobs in {scheduler} are unknown."
        else:
            why = f"The monitor follows {scheduler}, and lists a job at its next poll."
        lines = [*wrapped("No job is known to be running.", width, BOLD), *wrapped(why, width)]
    else:
        lines = wrapped("No job is known to be running. Jobs become known in three ways:", width, BOLD)
        for label, words in _SOURCES:
            lines += ([], *wrapped(words, width, PLAIN, label.ljust(12)))
    return [*lines, [], *wrapped(_PROFILES, width)]


class JobsPage(TablePage):
    NEEDS_BROKER = False

    def __init__(self, feed: EventFeed, repaint: Callable[[], None]) -> None:
        super().__init__("Jobs")
        self._feed = feed
        self._repaint = repaint
        self._opened: dict[Path, OpenedProfile] = {}
        self._table = JobTable(feed)
        # What the lower panels were drawn for.
        self._drawn_for: object = None

    @property
    def table(self) -> JobTable:
        return self._table

    def compose(self) -> ComposeResult:
        yield Lines("list", "Jobs")
        yield from self.compose_below("job", "job-nodes")

    def hints(self) -> tuple[keys.Key, ...]:
        sorting = (keys.SHADE.with_hint("sort"), keys.INVERT) if self.table.listing.rows else ()
        return keys.PROFILE, *sorting

    def drop_snapshot(self) -> None:
        super().drop_snapshot()
        self._drawn_for = None

    def paint(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        table = self.table
        panel = self.lines("list")
        table.update(snapshot, self.filter, list(self._opened), panel.columns)
        listing = table.listing
        self.shown = len(listing.rows), listing.running + listing.ended
        panel.set_title(table.title("Jobs") if listing.rows else "Jobs", self._note())
        if len(table):
            heading = [table.heading()] if listing.rows else self._why_no_rows(panel.columns)[:1]
            panel.show(len(table), table.line, table.cursor.index, heading=heading)
        else:
            panel.show_all(self._why_no_rows(panel.columns))
        wanted_rows = max(6, self.size.height * 2 // 5) if listing.rows else 0
        self.share_room(self.size.height, len(table) + 1, _LEAST_TABLE_ROWS, wanted_rows)
        if self.below_rows:
            self._paint_selected()

    def _note(self) -> str:
        listing = self.table.listing
        if not listing.running and not listing.ended:
            return ""
        if self._feed.answer is None:
            why = "asking the monitor for" if self._feed.recorded.has_monitor else "only a monitor records"
            return f"{listing.running:,} running; {why} ended jobs"
        which = "the last " if listing.ended >= self._feed.recorded.query.ended_jobs else ""
        return f"{listing.running:,} running, and {which}{listing.ended:,} that ended in 24 h"

    def _why_no_rows(self, width: int) -> list[Line]:
        if not self.table.has_answer:
            return wrapped("Listing the jobs…", width, DIM)
        if self.shown[1]:
            return wrapped("No job matches the filter. Press Esc to clear it.", width, DIM)
        return _no_jobs(self.snapshot, width)

    def _paint_selected(self) -> None:
        about = self.lines("job")
        nodes = self.lines("job-nodes")
        item = self._item()
        is_wide = self.size.width >= _WIDE_COLUMNS and isinstance(item, JobRow)
        if nodes.display != is_wide:
            nodes.display = is_wide
            self.paint_again()
        # A row is new after each pass, which may end between two snapshots.
        drawn_for = id(item), self.snapshot.monotonic_s, self.below_rows, about.size, nodes.size
        if drawn_for == self._drawn_for:
            return
        self._drawn_for = drawn_for
        if not isinstance(item, JobRow):
            about.set_title("Profile")
            about.show_all(wrapped(f"Press Enter to open {item}.", about.columns))
            return
        rows = self.below_rows
        lines = job_panels.about(item, self.snapshot, about.columns, rows, with_spread=is_wide)
        left = rows - len(lines)
        if is_wide:
            title = "Its nodes, worst first" if item.running else "Its nodes, as they are now"
            nodes.set_title(title, f"{rows - 1} of {len(item.names):,}" if len(item.names) >= rows else "")
            nodes.show_all(job_panels.node_lines(item, self.snapshot, nodes.columns, rows))
        elif item.running and left > 1:
            lines += job_panels.node_lines(item, self.snapshot, about.columns, left)
        about.set_title(job_panels.title(item))
        about.show_all(lines[:rows])

    def _item(self) -> JobRow | Path | None:
        index = self.table.cursor.index
        return None if index is None else self.table.item(index)

    def child(self) -> Page | None:
        item = self._item()
        if item is None:
            return None
        if isinstance(item, Path):
            return ProfilePage(self._opened[item])
        if item.record:
            return JobHistoryPage(self._feed, item.record)
        return JobPage(item.job, self._ask_for_profile)

    def can_open(self) -> bool:
        return self._item() is not None

    def next_problem(self) -> None:
        self.go_to_next_of(self.table.listing.troubled)

    def open(self, path: Path, hints: Hints) -> Page:
        self._opened[path] = OpenedProfile(path, hints, self._repaint)
        return ProfilePage(self._opened[path])

    def question(self, key: str) -> Question | None:
        return self._ask_for_profile(None) if key == "o" else None

    def _ask_for_profile(self, job_id: str | None) -> Question:
        async def open_profile(answer: str) -> Page:
            return self.open(Path(expanduser(answer)), Hints(job_id=job_id))

        return Question("profile folder to open: ", "", open_profile)
