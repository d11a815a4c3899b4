"""The help page: the keys, the symbols and the words of the header, in as many columns of panels as fit."""

from collections.abc import Sequence
from typing import NamedTuple

from railwatch.faults.model import Health, Severity
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui.views import keys
from railwatch_tui.views.fabric import marks
from railwatch_tui.views.page import Page, TextPage
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import fitted, wrapped
from railwatch_tui.widgets.style import BAD, BOLD, DIM, GOOD, KEY, PLAIN, TRACK, WARN, Line, Span

_LEAST_PANEL_WIDTH = 39
_MOST_COLUMNS = 3


class _Panel(NamedTuple):
    title: str
    rows: Sequence[tuple[Span, str]]


_MOUSE = _Panel(
    "Mouse",
    (
        (("click", KEY), "Select, switch tabs or sort by a column"),
        (("double", KEY), "Open"),
        (("wheel", KEY), "Scroll the panel under the pointer"),
        (("shift", KEY), "Hold it and drag, to copy text"),
    ),
)
_SYMBOLS = _Panel(
    "Symbols",
    (
        (style.HEALTH[Health.HEALTHY], "Healthy"),
        (style.HEALTH[Health.DEGRADED], "Degraded, or a warning: investigate soon"),
        (style.HEALTH[Health.UNHEALTHY], "Unhealthy, or a critical fault"),
        (style.HEALTH[Health.UNKNOWN], "Unknown: not reporting, or unreadable"),
        (style.AWAITED, "Waiting for the node's next heartbeat"),
        (style.SEVERITY[Severity.INFO], "An info fault, which needs no action"),
        (style.HELD, "Held: the drain waits for a job to recover"),
        (style.IN_MAINTENANCE, "In maintenance"),
        (style.OUT_OF_SERVICE, "Drained, down or cordoned"),
        (style.BEHIND_A_FAULT, "Healthy, but behind a faulty switch or link"),
        (("▁▄█", GOOD), "Load, as a share of the capacity"),
        (("e", WARN), "A rail with errors in the last five minutes"),
        (marks.NOT_WATCHED, "A switch whose state nothing reports"),
    ),
)
_EVENTS = _Panel(
    "Symbols of events",
    (
        (("✓", GOOD), "A fault cleared"),
        (("↑", GOOD), "A node returned to service"),
        (("»", KEY), "Someone acted, such as with an ack"),
        (("c p t", KEY), "A check, a probe or a traffic run"),
        (("j", KEY), "A job"),
    ),
)
_HEADER = _Panel(
    "The header",
    (
        (("in service", DIM), "On a node that can take a job"),
        (("busy", DIM), "In service, and at least 50% utilized"),
        (("512+", PLAIN), "At least so many: some nodes are not counted"),
        (("kW", PLAIN), "The accelerators' power alone"),
        (("Fabric", DIM), "What all nodes send"),
        (("incidents", BAD), "Problems that page someone"),
        (("live", GOOD), "Reports are arriving"),
        (("monitor DOWN", BAD), "No one is being paged"),
        (("monitor problem", WARN), "Run `railwatch status`"),
        (("bad messages", WARN), "Malformed or too large"),
    ),
)


class HelpPage(TextPage):
    """Its panels are drawn as text, so that they scroll as one."""

    HINTS = (keys.MOVE.with_hint("scroll"), keys.PALETTE)
    FILTERS = False

    def __init__(self, tabs: Sequence[Page], is_read_only: bool) -> None:
        super().__init__("help")
        self._tabs = [tab.crumb for tab in tabs]
        self._is_read_only = is_read_only
        self._width = 0
        self._lines: list[Line] = []

    def paint(self, snapshot: Snapshot) -> None:
        text = self.lines("text")
        # One column is for the scroll bar.
        if self._width != text.size.width - 1:
            self._width = text.size.width - 1
            self._lines = help_lines(self._tabs, self._is_read_only, max(_LEAST_PANEL_WIDTH, self._width))
        text.show_all(self._lines)


def help_lines(tabs: Sequence[str], is_read_only: bool, width: int) -> list[Line]:
    panels = []
    for section in keys.Section:
        rows = [
            ((key.label, DIM if key.is_disabled(is_read_only) else KEY), key.explained(is_read_only))
            for key in keys.ALL
            if key.section is section
        ]
        if section is keys.Section.MOVING:
            rows.insert(0, ((f"1 to {len(tabs)}", KEY), ", ".join(tabs)))
        panels.append(_Panel(section, rows))
    panels[2:2] = [_SYMBOLS]
    panels += [_HEADER, _EVENTS, _MOUSE]

    count = min(_MOST_COLUMNS, width // _LEAST_PANEL_WIDTH)
    panel_width = width // count
    columns: list[list[Line]] = [[] for _ in range(count)]
    for panel in panels:
        min(columns, key=len).extend(_drawn(panel, panel_width))
    return [
        [span for column in columns for span in fitted(column[y] if y < len(column) else [], panel_width)]
        for y in range(max(map(len, columns)))
    ]


def _drawn(panel: _Panel, width: int) -> list[Line]:
    inside = width - 4
    margin = max((len(label) for (label, _), _ in panel.rows), default=0) + 2
    rule = "─" * (width - len(panel.title) - 5)
    lines: list[Line] = [[("╭─ ", TRACK), (panel.title, BOLD), (f" {rule}╮", TRACK)]]
    for (label, look), meaning in panel.rows:
        rows = wrapped(meaning, inside, PLAIN, " " * margin)
        rows[0][0] = label.ljust(margin), look
        lines += [[("│ ", TRACK), *fitted(row, inside), (" │", TRACK)] for row in rows]
    return [*lines, [(f"╰{'─' * (width - 2)}╯", TRACK)]]
