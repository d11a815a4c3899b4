"""A node's past, as the monitor has kept it."""

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.fleet.snapshot import Snapshot
from railwatch.util.units import DAY_S
from railwatch.wire.history import History
from railwatch_tui.text import history
from railwatch_tui.views.page import TextPage
from railwatch_tui.widgets.lines import wrapped
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, WARN, Line

_DAYS = 90


class HistoryPage(TextPage):
    """Asks the monitor once, when it opens."""

    def __init__(self, config: Config, node: str) -> None:
        super().__init__("history", watches=node)
        self._config = config
        self._node = node
        self._history: History | None = None
        self._note = "Asking the monitor…"

    def on_mount(self) -> None:
        self.run_worker(self._fetch())

    async def _fetch(self) -> None:
        from railwatch.rpc import monitor_client

        try:
            recorded = await monitor_client.history(self._config, [self._node], _DAYS * DAY_S)
            self._history = history.arranged(recorded)
            self._note = "Nothing is recorded for this node."
        except RailwatchError as error:
            self._note = f"Cannot get the history: {error}"

    def paint(self, snapshot: Snapshot) -> None:
        text = self.lines("text")
        sections = history.sections(self._history, with_nodes=False) if self._history else {}
        lines: list[Line] = [[(self._node, BOLD), (f"  the last {_DAYS} days", DIM)], []]
        kept = {
            title: [row for row in own if self.filter.matches("", [row])] for title, own in sections.items()
        }
        self.shown = sum(map(len, kept.values())), sum(map(len, sections.values()))
        for title, own in kept.items():
            if own:
                style = WARN if title == history.REPEATS_TITLE else PLAIN
                lines += [[(title, BOLD)], *([(f"  {row}", style)] for row in own), []]
        if not sections:
            lines += wrapped(self._note, text.columns, DIM)
        text.show_all(lines)
