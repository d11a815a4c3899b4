"""One node: its faults, devices and probe results, with plots of the device under the cursor."""

from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal

from railwatch.checks.results import results
from railwatch.faults.model import Fault
from railwatch.fleet.node import Node
from railwatch.fleet.snapshot import Detail, Snapshot
from railwatch.util import units
from railwatch_tui.text import faults
from railwatch_tui.views import describe, keys
from railwatch_tui.views.page import Page, Target
from railwatch_tui.widgets import style
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.plot import CHARTS, Plot
from railwatch_tui.widgets.style import DIM, PLAIN, Line

_WIDE = 110
_PLOTS = 4


class _Row(NamedTuple):
    key: object
    line: Line
    target: Target | None
    device: str
    is_problem: bool
    fault: Fault | None = None


class NodePage(Page):
    HINTS = (keys.NEXT_PROBLEM, keys.AFFINITY, keys.HISTORY)

    def __init__(self, name: str) -> None:
        super().__init__(name, watches=name)
        self._node = name
        self._cursor = Cursor()
        self._rows: list[_Row] = []

    def compose(self) -> ComposeResult:
        yield Lines("heading")
        yield Lines("list")
        with Horizontal(id="plots"):
            yield from (Plot() for _ in range(_PLOTS))

    def paint(self, snapshot: Snapshot) -> None:
        node, detail = snapshot.node(self._node), snapshot.details.get(self._node, Detail())
        heading, listing = self.lines("heading"), self.lines("list")
        place = " › ".join(snapshot.topology.place_of(node.name))
        lines = [
            [*describe.verdict(node), (f"  {place}", DIM)],
            *describe.blind_spots(node, snapshot, heading.columns),
            *describe.surroundings(node, snapshot, heading.columns),
        ]
        if node.faults and not node.faults[0].hold:
            lines += wrapped(node.faults[0].next_step, heading.columns, PLAIN, "next  ")
        lines += (
            wrapped(cost, heading.columns, PLAIN, "costs ") if (cost := snapshot.impact(node.name)) else []
        )
        lines += describe.not_found(node, heading.columns)
        if detail.inventory and listing.columns >= _WIDE:
            versions = sorted(detail.inventory.versions.items())
            lines.append(
                [(", ".join(f"{name.replace('_', ' ')} {version}" for name, version in versions), DIM)]
            )
        heading.fit([*lines, []])

        every = self._list(node, detail, snapshot, listing.columns >= _WIDE)
        rows = self._rows = [row for row in every if self.filter.matches("", (text for text, _ in row.line))]
        self.shown = len(rows), len(every)
        self._cursor.follow([row.key for row in rows])
        listing.show(len(rows), lambda y: rows[y].line, self._cursor.index)

        wanted = "" if self._cursor.index is None else rows[self._cursor.index].device
        device = next(
            (device for device in node.devices if device.id == wanted), next(iter(node.devices), None)
        )
        charts = iter(CHARTS[device.kind][: _PLOTS if listing.columns >= _WIDE else 2] if device else ())
        history = detail.history.get(device.id, {}) if device else {}
        for plot in self.query(Plot):
            chart = next(charts, None)
            named = chart._replace(title=f"{device.id} {chart.title}") if chart and device else None
            plot.draw(named, history.get(chart.reading, ()) if chart else (), snapshot.monotonic_s)

    def _list(self, node: Node, detail: Detail, snapshot: Snapshot, wide: bool) -> list[_Row]:
        width = widest(
            [*(device.id for device in node.devices), *(fault.device for fault in node.faults)], 6, 20
        )
        rows = []
        for fault in node.faults:
            glyph, colour = style.fault_glyph(fault)
            when = f"  {faults.occurrences(fault, snapshot.unix_s)}"
            line = [
                (
                    f"{glyph} {cell(fault.device, width)}{describe.marks(fault, snapshot)}{fault.summary}",
                    colour,
                ),
                (when, DIM),
            ]
            rows.append(
                _Row(("fault", fault.id), line, Target(node.name, fault=fault.id), fault.device, True, fault)
            )
        identities = {device.id: device for device in detail.inventory.devices} if detail.inventory else {}
        for device in node.devices:
            line = [style.HEALTH[device.health], (f" {cell(device.id, width)}", PLAIN)]
            line.append((cell(device.kind or "" if device.rail is None else f"rail {device.rail}", 9), DIM))
            if wide and (identity := identities.get(device.id)):
                line.append((cell(identity.pci, 14) + cell(identity.info.get("model", ""), 24), DIM))
            line.append((faults.device_state(device), PLAIN))
            values = detail.readings[device.id].values if device.id in detail.readings else {}
            shown = (
                units.reading(name, values[name])
                for name in ("power_w", "memory_used_bytes")
                if name in values
            )
            line.append(("".join(f"  {text}" for text in shown), PLAIN))
            is_problem = style.HEALTH[device.health][1] is not style.GOOD
            rows.append(
                _Row(("device", device.id), line, Target(node.name, device.id), device.id, is_problem)
            )
        own = [result for result in results(snapshot.measurements) if node.name in result.nodes]
        where_width = widest((result.where for result in own), 10, 44)
        for result in sorted(own, key=lambda result: -result.finished_unix_s):
            rows.append(
                _Row(result.key, describe.result_row(result, snapshot, where_width), None, "", result.failed)
            )
        return rows

    def move(self, rows: int, columns: int = 0) -> None:
        self._cursor.move(rows)

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id == "list":
            self._cursor.go_to(row)

    def next_problem(self) -> None:
        if problems := [index for index, row in enumerate(self._rows) if row.is_problem]:
            self._cursor.go_to(
                next((index for index in problems if index > (self._cursor.index or 0)), problems[0])
            )

    def fault(self) -> Fault | None:
        return None if self._cursor.index is None else self._rows[self._cursor.index].fault

    def target(self) -> Target | None:
        return None if self._cursor.index is None else self._rows[self._cursor.index].target
