"""One rank of a profile: its statistics, and its operations."""

from textual.app import ComposeResult

from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs.profiles import summary as profile_summary
from railwatch.jobs.profiles.model import Op
from railwatch_tui.text.jobs import lines as text
from railwatch_tui.text.jobs import summary
from railwatch_tui.views import keys
from railwatch_tui.views.opened import NotReady, OpenedProfile
from railwatch_tui.views.toned import TonedPage, toned
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines

_STATISTICS = "Statistics"
_COMMUNICATION = "Communication"
_PARTS = (_STATISTICS, "Compute", _COMMUNICATION)
_ORDERS = tuple(profile_summary.OP_ORDERS)


class RankPage(TonedPage):
    """One rank, in one step or in all. It has a tab for each of _PARTS."""

    HINTS = (keys.SWITCH, keys.SHADE.with_hint("sort"), keys.NODE.with_hint("its node"), keys.CHECK)

    def __init__(self, opened: OpenedProfile, rank: int, step: int | None) -> None:
        super().__init__(f"rank {rank}")
        self._opened = opened
        self._rank = rank
        self._step = step
        # Indexes of _PARTS and _ORDERS.
        self._part = 0
        self._order = 0
        self._node: str | None = None

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")
        yield Lines("foot")

    def paint(self, snapshot: Snapshot) -> None:
        profile = self._opened.profile
        width = self.lines("list").columns
        shows_ops = _PARTS[self._part] != _STATISTICS
        self._node = self._opened.node_of(self._rank, snapshot)
        about = summary.steps(self._step, profile.job.steps)
        if shows_ops:
            about += f", sorted by {_ORDERS[self._order]}"
        tabs = text.tabs(_PARTS, self._part)
        heading = [text.TonedLine([*tabs, (f"  {about}  {self._node or ''}", "dim")]), text.TonedLine()]
        foot = []
        try:
            ops, problems = self._opened.answer(("ops", self._rank), lambda: profile.ops(self._rank))
            heading += text.problems(problems, width, 2)
            if shows_ops:
                foot = self._list_ops(ops, width)
                heading.append(summary.OPS_HEAD)
            else:
                self._list_statistics(ops, problems, width)
        except NotReady as waiting:
            self.list_rows(text.paragraph(str(waiting), width, waiting.tone), ())
        self.lines("heading").fit(list(map(toned, heading)))
        self.lines("foot").fit(list(map(toned, foot)))

    def _list_statistics(self, ops: list[Op], problems: list[str], width: int) -> None:
        profile = self._opened.profile
        rank = profile.job.rank(self._rank)
        document = self._opened.answer(
            (self._rank, self._step),
            lambda: profile_summary.statistics(profile.job, profile.layout, rank, ops, self._step, problems),
        )
        rows = summary.statistics(document, width)
        self.list_rows(rows, range(len(rows)))

    def _list_ops(self, ops: list[Op], width: int) -> list[text.TonedLine]:
        """Returns the page's foot, which describes the operation under the cursor."""
        is_communication = _PARTS[self._part] == _COMMUNICATION
        order = _ORDERS[self._order]
        wanted = self.filter

        def matching() -> tuple[list[profile_summary.OpRow], int]:
            every = profile_summary.op_rows(ops, is_communication, self._step, None, order)
            return [row for row in every if not wanted or wanted.matches("", (row.name, row.core))], len(
                every
            )

        rows, count = self._opened.answer((self._rank, self._step, self._part, order, wanted.text), matching)
        self.cursor.follow(range(len(rows)))
        self.lines("list").show(len(rows), lambda y: toned(summary.op(rows[y])), self.cursor.index)
        self.shown = len(rows), count
        if self.cursor.index is None:
            return []
        return text.paragraph(str(summary.op_description(rows[self.cursor.index])), width, "dim")[:3]

    def switch(self) -> None:
        self._part = (self._part + 1) % len(_PARTS)
        self.cursor = Cursor()

    def next_shade(self) -> None:
        self._order = (self._order + 1) % len(_ORDERS)
        self.cursor = Cursor()

    def selected_node(self) -> str | None:
        return self._node or ""
