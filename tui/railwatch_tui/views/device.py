"""One device: its identity, faults, every reading, and plots."""

from collections.abc import Iterator
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from railwatch.faults.model import Health
from railwatch.fleet.node import DeviceSummary
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.util import units
from railwatch.v1 import node_pb2
from railwatch_tui.text.readings import title, value_text
from railwatch_tui.views.page import Destination, Page
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.plot import CHARTS, Plot, draw_charts
from railwatch_tui.widgets.style import BOLD, DIM, PLAIN, UNCERTAIN, Line, Span

_PLOTS = 4
_MIN_PLOT_HEIGHT = 6
_MIN_VALUE_WIDTH = 12
_GAPS: dict[int, Span] = {
    node_pb2.GAP_KIND_UNSUPPORTED: ("not supported", DIM),
    node_pb2.GAP_KIND_FAILED: ("read failed", UNCERTAIN),
    node_pb2.GAP_KIND_STALE: ("stale", UNCERTAIN),
}


class _Fact(NamedTuple):
    # As JSON and a fault's evidence spell it. A filter finds the fact by this too.
    name: str
    title: str
    value: Span


class DevicePage(Page):
    """The readings on the left, and as many plots as fit on the right."""

    def __init__(self, target: Destination) -> None:
        super().__init__(target.device, watches=target.node)
        self._target = target

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Lines("readings")
            with Vertical(id="plots"):
                yield from (Plot() for _ in range(_PLOTS))

    def paint(self, snapshot: Snapshot) -> None:
        name = self._target.node
        identity = self._target.device
        node = snapshot.node(name)
        detail = snapshot.details.get(name, Detail())
        readings = self.lines("readings")
        width = readings.columns
        unlisted = DeviceSummary(identity, None, Health.UNKNOWN, "the node no longer reports this device")
        device = next((each for each in node.devices if each.id == identity), unlisted)
        lines: list[Line] = [[(f"{name}/{identity}  ", BOLD), style.health_word(device.health)]]
        note = device.note if node.live else node.reason
        if note:
            lines += wrapped(note, width)
        for fault in node.faults:
            if fault.device == identity:
                glyph, color = style.fault_glyph(fault)
                lines += wrapped(f"{glyph} {fault.summary}", width, color)
        every = list(_facts(identity, detail))
        facts = [fact for fact in every if self.filter.matches("", (fact.name, fact.title, fact.value[0]))]
        self.shown = len(facts), len(every)
        title_width = widest((fact.title for fact in facts), 10, width - _MIN_VALUE_WIDTH)
        lines.append([])
        for fact in facts:
            text, text_style = fact.value
            lines += wrapped(text, width, text_style, cell(fact.title, title_width))
        if node.live and identity not in detail.readings:
            lines.append([("Waiting for readings…", DIM)])
        readings.show_all(lines)

        charts = CHARTS.get(device.kind, ())[: max(1, self.size.height // _MIN_PLOT_HEIGHT)]
        draw_charts(self.query(Plot), charts, detail.history.get(identity, {}), snapshot.monotonic_s)

    def move(self, rows: int, columns: int = 0) -> None:
        self.lines("readings").scroll_relative(y=rows, animate=False)


def _facts(identity: str, detail: Detail) -> Iterator[_Fact]:
    """Its identity, readings, processes and missing readings."""
    for known in detail.inventory.devices if detail.inventory else ():
        if known.id == identity:
            info = {"pci": known.pci, **dict(sorted(known.info.items()))}
            yield from (_Fact(name, title(name), (value, PLAIN)) for name, value in info.items() if value)
    readings = detail.readings.get(identity)
    if not readings:
        return
    # What changes comes before the totals.
    for name in sorted(readings.values, key=lambda name: (name.endswith("_total"), title(name).casefold())):
        yield _Fact(name, title(name), (value_text(name, readings.values[name]), BOLD))
    for process in readings.processes:
        memory = units.size(process.memory_bytes) if process.HasField("memory_bytes") else ""
        yield _Fact("pid", f"process {process.pid}", (f"{process.name} {memory}", PLAIN))
    for name, gap in sorted(readings.gaps.items(), key=lambda item: (-item[1].kind, item[0])):
        word, text_style = _GAPS.get(gap.kind, ("unknown", UNCERTAIN))
        yield _Fact(name, title(name), (f"{word}: {gap.detail}" if gap.detail else word, text_style))
