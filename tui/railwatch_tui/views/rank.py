"""One rank of a profile: its statistics, and its operations."""

from textual.app import ComposeResult

from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.profiles import summary as profile_summary
from railwatch_tui.text.jobs import lines as text
from railwatch_tui.text.jobs import summary
from railwatch_tui.views import keys
from railwatch_tui.views.opened import NotReady, Opened
from railwatch_tui.views.toned import TonedPage, toned
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines

_PARTS = ("Statistics", "Compute", "Communication")


class RankPage(TonedPage):
    HINTS = (keys.SWITCH, keys.SHADE.with_hint("sort"), keys.NODE.with_hint("its node"), keys.CHECK)

    def __init__(self, opened: Opened, rank: int, step: int | None) -> None:
        super().__init__(f"rank {rank}")
        self._opened, self._rank, self._step = opened, rank, step
        self._part, self._sort = 0, 0
        self._node: str | None = None

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")
        yield Lines("foot")

    def paint(self, snapshot: Snapshot) -> None:
        opened, rank, step, listing = self._opened, self._rank, self._step, self.lines("list")
        profile, width, sort = opened.profile, listing.columns, list(profile_summary.OP_ORDERS)[self._sort]
        self._node, foot = opened.node_of(rank, snapshot), list[text.Line]()
        about = f"  {summary.steps(step, profile.job.steps)}{f', by {sort}' * bool(self._part)}"
        about += f"  {self._node or ''}"
        heading = [text.Line([*text.tabs(_PARTS, self._part), (about, "dim")]), text.Line()]
        try:
            ops, problems = opened.answer(("ops", rank), lambda: profile.ops(rank))
            heading += text.problems(problems, width, 2)
            if self._part:
                is_communication, wanted = self._part == 2, self.filter

                def listed() -> tuple[list[profile_summary.Json], int]:
                    every = profile_summary.op_rows(ops, is_communication, step, None, sort)
                    return [
                        r for r in every if not wanted or wanted.matches("", (r["name"], r["core"]))
                    ], len(every)

                rows, count = opened.answer((rank, step, self._part, sort, wanted.text), listed)
                self.cursor.follow(range(len(rows)))
                listing.show(len(rows), lambda y: toned(summary.op(rows[y])), self.cursor.index)
                heading.append(summary.OPS_HEAD)
                self.shown = len(rows), count
                if self.cursor.index is not None:
                    foot = text.wrapped(str(summary.op(rows[self.cursor.index]))[53:], width, "dim")[:3]
            else:
                own = opened.answer(
                    (rank, step),
                    lambda: profile_summary.statistics(
                        profile.job, profile.layout, profile.job.rank(rank), ops, step
                    ),
                )
                self.list_rows(shown := summary.statistics(own, width), range(len(shown)))
        except NotReady as waiting:
            self.list_rows(text.wrapped(str(waiting), width, waiting.tone), ())
        self.lines("heading").fit(list(map(toned, heading)))
        self.lines("foot").fit(list(map(toned, foot)))

    def switch(self) -> None:
        self._part, self.cursor = (self._part + 1) % len(_PARTS), Cursor()

    def next_shade(self) -> None:
        self._sort, self.cursor = (self._sort + 1) % len(profile_summary.OP_ORDERS), Cursor()

    def selected_node(self) -> str | None:
        return self._node or ""
