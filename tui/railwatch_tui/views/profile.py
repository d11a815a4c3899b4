"""A job's profile: its summary, its grid, its pipeline's timeline, and its experts."""

import asyncio
from os.path import exists, expanduser
from pathlib import Path

from textual.app import ComposeResult

from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Snapshot
from railwatch.jobs import locate
from railwatch.jobs.profiles import grid
from railwatch.jobs.profiles import summary as profile_summary
from railwatch.jobs.profiles.experts import Model
from railwatch.jobs.profiles.summary import Json
from railwatch.jobs.profiles.times import MEASURES
from railwatch.jobs.traces import profile as opening
from railwatch.jobs.traces.profile import Profile
from railwatch_tui.text.jobs import arguments, experts, summary, timeline
from railwatch_tui.text.jobs import grid as grid_text
from railwatch_tui.text.jobs import lines as text
from railwatch_tui.views import keys
from railwatch_tui.views.opened import NotReady, Opened
from railwatch_tui.views.page import Page, Question
from railwatch_tui.views.rank import RankPage
from railwatch_tui.views.toned import TonedPage, toned
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines

_PARTS = ("Summary", "Grid", "Timeline", "Experts")
_HINTS = (
    (keys.SHADE.with_hint("sort"), keys.STEP, keys.NODE, keys.CHECK),
    (
        keys.SHADE.with_hint("measure"),
        keys.FOLD,
        keys.BASELINE,
        keys.STRATEGY,
        keys.STEP,
    ),
    (keys.STEP, keys.NODE),
    (keys.EXPERTS, keys.STEP.with_hint("version")),
)
_ORDERS = ("rank", *summary.COLUMNS)
# Its heading, its list and its foot.
_Shown = tuple[list[text.Line], list[text.Line], list[text.Line]]


class ProfilePage(TonedPage):
    FILTERS = False

    def __init__(self, opened: Opened) -> None:
        super().__init__(opened.path.name[:24] or "profile")
        self._opened, self._snapshot = opened, Snapshot()
        self._part, self._order, self._measure, self._folds = 0, 0, 0, 0
        self._step: int | None = None
        self._baseline: tuple[Profile, int | None] | None = None
        # The rank that the cursor was last on, which every part starts from.
        self._rank: int | None = None
        self._cells: list[list[Json]] = []
        self._column, self._findings, self._dump, self._dumps = 0, list[int](), -1, list[tuple[str, str]]()

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")
        yield Lines("foot")

    def hints(self) -> tuple[keys.Key, ...]:
        return (keys.SWITCH, *_HINTS[self._part])

    def paint(self, snapshot: Snapshot) -> None:
        self._snapshot, width = snapshot, self.lines("list").columns
        try:
            heading, rows, foot = (self._summary, self._grid, self._timeline, self._experts)[self._part](
                width
            )
        except NotReady as waiting:
            heading, rows, foot, self._cells = text.wrapped(str(waiting), width, waiting.tone), [], [], []
        most = max(3, self.size.height - len(foot) - 5)
        self.lines("heading").fit(
            list(map(toned, [text.Line(text.tabs(_PARTS, self._part)), *heading[:most]]))
        )
        self.lines("foot").fit(list(map(toned, foot)))
        keys = [row.rank if self._part == 0 else at for at, row in enumerate(rows)]
        self.list_rows(rows, keys, mark=self._part != 1)

    def _summary(self, width: int) -> _Shown:
        opened, snapshot, step, order = self._opened, self._snapshot, self._step, _ORDERS[self._order]
        profile, placed = opened.profile, opened.places(snapshot)
        document = opened.answer(
            ("summary", step, order),
            lambda: profile_summary.summary(profile.job, profile.layout, step, order),
        )
        locate.join(document, placed, snapshot if snapshot.connected else None, "no cluster is heard")
        head, *rows = opened.answer(
            ("ranks", step, order, width, len(placed), len(snapshot.names)),
            lambda: summary.ranks(document, width, order, locate.labels(placed, snapshot)),
        )
        self._findings = [each["ranks"][0] for each in document["findings"] if each["ranks"]]
        if self._rank is None and self._findings:
            self._rank = self._findings[0]
        if self._rank is not None and not self.cursor.is_held:
            self.cursor.hold(self._rank)
        troubles = [*document["problems"], *filter(None, [opened.place_trouble])]
        above = [
            *summary.heading(document, width),
            *summary.findings(document, width),
            *text.problems(troubles, width, 2),
        ]
        return [*above[: max(3, self.size.height * 3 // 5)], text.Line(), head], rows, []

    def _grid(self, width: int) -> _Shown:
        profile, step, baseline = self._opened.profile, self._step, self._baseline
        dimension, measure = list(grid.DIMENSIONS)[-1 - self._folds], summary.COLUMNS[self._measure]

        def arranged() -> Json:
            if baseline:
                return profile.compare(baseline[0], dimension, step, baseline[1])
            return grid.arrange(profile.job, profile.layout, dimension, step)

        document = self._opened.answer(("grid", dimension, step, baseline), arranged)
        self._cells = grid_text.places(document, width)
        self.cursor.follow(range(len(self._cells)))
        if not self.cursor.is_held:
            spots = (
                (y, x)
                for y, row in enumerate(self._cells)
                for x, each in enumerate(row)
                if self._rank in each["ranks"]
            )
            row, self._column = next(spots, (0, 0))
            self.cursor.go_to(row)
        here = (self._element() or document["elements"][0])["index"]
        key, *rows = grid_text.picture(document, measure, width, here)
        period = "the mean step" if baseline and step is None else summary.steps(step, profile.job.steps)
        about = text.wrapped(
            f"{summary.strategy(document['strategy'])}, {period}, as {dimension}", width, "dim"
        )
        return [*about, text.Line(), key], rows, grid_text.element(document, here, measure, width)

    def _timeline(self, width: int) -> _Shown:
        profile, step = self._opened.profile, self._step
        rank = self._rank if self._rank in profile.job.ranks else None
        document = self._opened.answer(("timeline", rank, step), lambda: profile.timeline(rank, step))
        axis, *lines = timeline.picture(document, width)
        foot = [
            *(line for line in lines if line.rank is None),
            *text.problems(document["problems"], width, 2),
        ]
        rows = [line for line in lines if line.rank is not None]
        if not self.cursor.is_held:
            self.cursor.hold(next((at for at, row in enumerate(rows) if row.rank == rank), 0))
        return [text.Line(), axis], rows, foot

    def _experts(self, width: int) -> _Shown:
        path, wanted = self._opened.path, self._dumps[self._dump] if self._dumps else (None, None)
        heat = self._opened.answer(
            ("experts", wanted), lambda: opening.expert_heat(path, wanted[0], wanted[1], Model())
        )
        self._dumps = [(version, stage) for version, stages in heat["versions"].items() for stage in stages]
        self._dump = self._dumps.index((heat["version"], heat["stage"]))
        lines = self._opened.answer(("heat", self._dump, width), lambda: experts.picture(heat, width))
        above = len(lines) - heat["layers"] * (heat["tokens"] is not None)
        return lines[:above], lines[above:], []

    def _element(self) -> Json | None:
        row = self._cells[self.cursor.index] if self._cells and self.cursor.index is not None else []
        return row[min(self._column, len(row) - 1)] if row else None

    def _rank_here(self) -> int | None:
        if self._part == 1:
            return self._highest(element["ranks"]) if (element := self._element()) else None
        return row.rank if (row := self.row()) else None

    def _highest(self, ranks: list[int]) -> int:
        """The one whose figure the cell shows."""
        known, measure = self._opened.profile.job.ranks, MEASURES[summary.COLUMNS[self._measure]]
        times = {n: own for n in ranks if n in known and (own := known[n].times(self._step))}
        return max(times, key=lambda n: measure(times[n]) or 0, default=ranks[0])

    def _start_afresh(self) -> None:
        self._rank = self._rank if (rank := self._rank_here()) is None else rank
        self.cursor, self._cells = Cursor(), []

    def move(self, rows: int, columns: int = 0) -> None:
        super().move(rows)
        if self._cells and self.cursor.index is not None:
            self._column = max(0, min(self._column + columns, len(self._cells[self.cursor.index]) - 1))

    def switch(self) -> None:
        self._start_afresh()
        self._part = (self._part + 1) % len(_PARTS)

    def fold(self, levels: int) -> None:
        if self._part == 1:
            self._start_afresh()
            self._folds = max(0, min(self._folds + levels, len(grid.DIMENSIONS) - 1))

    def next_shade(self) -> None:
        self._order = (self._order + (self._part == 0)) % len(_ORDERS)
        self._measure = (self._measure + (self._part == 1)) % len(summary.COLUMNS)

    def next_problem(self) -> None:
        if self._part == 0 and (ranks := self._findings):
            here = self._rank_here()
            self.cursor.hold(ranks[(ranks.index(here) + 1) % len(ranks) if here in ranks else 0])

    def turn(self, steps: int) -> None:
        if self._part == 3:
            self._dump = (self._dump + steps) % max(1, len(self._dumps))
        elif self._opened.is_read:
            every = [None, *self._opened.profile.job.steps]
            self._step = every[(every.index(self._step) + steps) % len(every)]

    def can_open(self) -> bool:
        return self._opened.is_read and self._rank_here() in self._opened.profile.job.ranks

    def child(self) -> Page | None:
        rank = self._rank_here()
        return RankPage(self._opened, rank, self._step) if rank is not None and self.can_open() else None

    def selected_node(self) -> str | None:
        return self._opened.node_of(self._rank_here(), self._snapshot) or ""

    def question(self, key: str) -> Question | None:
        if key == "e":
            return Question("import experts FOLDER [VERSION], or layers=N dense=LIST: ", "", self._import)
        return (
            {
                "b": Question("baseline [FOLDER] [STEP], or none: ", "", self._compare),
                "S": Question("strategy, such as tp=8 pp=4, or recorded: ", "", self._choose),
            }.get(key)
            if self._opened.is_read
            else None
        )

    async def _choose(self, answer: str) -> str:
        self._opened.profile.choose(None if answer == "recorded" else answer)
        self._opened.forget_answers()
        self._start_afresh()
        return ""

    async def _compare(self, answer: str) -> str:
        folder, _, last = answer.rpartition(" ")
        folder, step = (folder, int(last)) if last.isdecimal() and len(last) < 12 else (answer, None)
        other = self._opened.profile
        if folder and answer != "none":
            other = await asyncio.to_thread(self._opened.read, Path(expanduser(folder)))
        other.job.require_step(step)
        self._start_afresh()
        self._baseline, self._part = None if answer == "none" else (other, step), 1
        return ""

    async def _import(self, answer: str) -> str:
        path, said = self._opened.path, ""
        if answer.startswith(("layers=", "dense=")):
            given = dict(word.partition("=")[::2] for word in answer.split())
            if given.keys() - {"layers", "dense"}:
                raise RailwatchError("Write such as layers=61 dense=0-2.")
            own = {key: arguments.numbers(words, key) for key, words in given.items()}
            model = Model(next(iter(own.get("layers", ())), None), None, own.get("dense"))
            await asyncio.to_thread(opening.expert_heat, path, None, None, model)
        else:
            is_whole = " " not in answer or exists(expanduser(answer))
            source, version = (answer, "unbalanced") if is_whole else answer.rsplit(" ", 1)
            loads = await asyncio.to_thread(
                opening.import_experts, path, [Path(expanduser(source))], version, None
            )
            said = arguments.imported(version, loads)
        self._opened.forget_answers()
        self._start_afresh()
        self._part, self._dumps = 3, []
        return said
