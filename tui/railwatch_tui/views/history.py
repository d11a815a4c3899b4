"""A node's past, as the monitor has kept it."""

from typing import Any

from textual.app import ComposeResult

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Snapshot
from railwatch.util.units import DAY_S
from railwatch_tui.text import history
from railwatch_tui.views.page import Page
from railwatch_tui.widgets.lines import Lines, wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, WARN, Line

_DAYS = 90


class HistoryPage(Page):
    def __init__(self, config: Config, node: str) -> None:
        super().__init__("history", watches=node)
        self._config, self._node = config, node
        self._history: dict[str, Any] | None = None
        self._note = "Asking the monitor…"

    def compose(self) -> ComposeResult:
        yield Lines("text")

    def on_mount(self) -> None:
        self.run_worker(self._fetch())

    async def _fetch(self) -> None:
        from railwatch.rpc import monitor_client

        try:
            recorded = await monitor_client.history(self._config, [self._node], _DAYS * DAY_S)
            self._history = history.arranged(recorded)
            self._note = "Nothing is recorded."
        except RailwatchError as error:
            self._note = f"It is not known: {error}"

    def paint(self, snapshot: Snapshot) -> None:
        text = self.lines("text")
        sections = history.sections(self._history, with_nodes=False) if self._history else {}
        lines: list[Line] = [[(self._node, BOLD), (f"  the last {_DAYS} days", DIM)], []]
        kept = {
            title: [row for row in own if self.filter.matches("", [row])] for title, own in sections.items()
        }
        self.shown = sum(map(len, kept.values())), sum(map(len, sections.values()))
        for title, own in ((title, own) for title, own in kept.items() if own):
            look = WARN if title == history.REPEATS_TITLE else PLAIN
            lines += [[(title, BOLD)], *([(f"  {row}", look)] for row in own), []]
        text.show_all(lines + ([] if sections else wrapped(self._note, text.columns, DIM)))

    def move(self, rows: int, columns: int = 0) -> None:
        self.lines("text").scroll_relative(y=rows, animate=False)
