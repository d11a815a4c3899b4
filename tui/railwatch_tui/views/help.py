"""The help page: the keys and the glyphs."""

from collections.abc import Sequence

from textual.app import ComposeResult

from railwatch.faults.model import Health
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui.views import keys
from railwatch_tui.views.page import Page
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell
from railwatch_tui.widgets.style import GOOD, KEY, PLAIN, WARN, Line, Span

_LABEL_WIDTH = 16
_GLYPHS: tuple[tuple[Span, str], ...] = (
    (style.HEALTH[Health.HEALTHY], "healthy"),
    (style.HEALTH[Health.DEGRADED], "degraded: keep running, look soon"),
    (style.HEALTH[Health.UNHEALTHY], "unhealthy: drain"),
    (style.HEALTH[Health.UNKNOWN], "unknown: silent, or something on it cannot be read"),
    (style.AWAITED, "unknown until its next heartbeat is heard"),
    (("m  h", WARN), "a node in maintenance; a fault that is held for a job"),
    (("d  s", WARN), "drained or down in Slurm; behind a faulty switch or link"),
    (("▁▄█", GOOD), "what a rail sends, as a share of its rate"),
    (("e", WARN), "a rail with errors in the last five minutes"),
)


class HelpPage(Page):
    """The first line names the tabs that it is given."""

    FILTERS = False

    def __init__(self, tabs: Sequence[Page]) -> None:
        super().__init__("help")
        numbers = " ".join(str(index + 1) for index in range(len(tabs)))
        self._keys = [(numbers, ", ".join(tab.crumb for tab in tabs))]
        for listed, meaning in keys.HELP:
            self._keys.append(("  ".join(key.label for key in listed).replace("q  ", "q "), meaning))

    def compose(self) -> ComposeResult:
        yield Lines("text")

    def paint(self, snapshot: Snapshot) -> None:
        lines = [_row((label, KEY), meaning) for label, meaning in self._keys]
        lines.append([])
        lines += [_row(glyph, meaning) for glyph, meaning in _GLYPHS]
        self.lines("text").show_all(lines)

    def move(self, rows: int, columns: int = 0) -> None:
        self.lines("text").scroll_relative(y=rows, animate=False)


def _row(label: Span, meaning: str) -> Line:
    text, label_style = label
    return [(cell(text, _LABEL_WIDTH), label_style), (meaning, PLAIN)]
