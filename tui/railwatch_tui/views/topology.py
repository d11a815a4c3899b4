"""The map of the fleet, what needs attention, and the node under the cursor."""

from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from railwatch.faults.model import Fault, Health
from railwatch.fleet.node import Contact, Node, describe
from railwatch.fleet.snapshot import Snapshot
from railwatch.readings import ACCELERATORS
from railwatch.text import counted
from railwatch.topology.graph import Group
from railwatch_tui import units, wording
from railwatch_tui.views import describe as lines_of
from railwatch_tui.views.page import Page, Target
from railwatch_tui.widgets import style
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.style import BOLD, CURSOR, DIM, PLAIN, Line

_RUN = 8
_COUNT_WIDTH = 8
_WIDE_MAP, _WIDE_PANEL = 70, 52
_FAULTS_IN_PANEL = 3


class _Row(NamedTuple):
    group: Group
    is_first: bool
    nodes: tuple[str, ...]


class TopologyPage(Page):
    HINTS = (("n", "next problem"), ("tab", "block/switch"))

    def __init__(self) -> None:
        super().__init__("Topology")
        self._snapshot = Snapshot()
        self._by_switch = False
        # None until the user moves: the cursor then rests on the worst node.
        self._chosen: str | None = None
        self._selected: str | None = None
        self._problems: list[Node] = []
        self._laid_out_for: object = None
        self._rows: list[_Row] = []
        self._places: dict[str, tuple[int, int]] = {}
        self._label_width, self._pitch, self._map_width = 0, 1, 0

    def compose(self) -> ComposeResult:
        with Horizontal():
            with Vertical():
                yield Lines("map")
                yield Lines("attention")
            yield Lines("panel")

    def paint(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._lay_out(snapshot)
        self.shown = len(self._places), len(snapshot.names)
        self._problems = [
            node
            for node in snapshot.problems
            if node.name in self._places and (node.drain or node.contact is not Contact.UNCONFIRMED)
        ]
        first = self._problems[0].name if self._problems else next(iter(self._places), None)
        self._selected = self._chosen if self._chosen in self._places else first
        fleet_map, panel = self.lines("map"), self.lines("panel")
        if self._selected is None:
            why = "No node matches the filter." if snapshot.names else lines_of.nothing_yet(snapshot)
            fleet_map.fit(wrapped(why, fleet_map.columns, DIM))
            panel.show_all([])
        else:
            fleet_map.styles.height = len(self._rows)
            fleet_map.show(len(self._rows), self._map_line, self._places[self._selected][0], mark=False)
            panel.show_all(self._panel(snapshot.node(self._selected), panel.columns))
        self._paint_attention()

    def _lay_out(self, snapshot: Snapshot) -> None:
        names = self._filtered(snapshot) if self.filter else snapshot.names
        columns = self.lines("map").columns
        if self._laid_out_for == (key := (names, snapshot.topology, self._by_switch, columns)):
            return
        self._laid_out_for = key
        groups = snapshot.topology.groups(names, self._by_switch)
        self._pitch = 2 if columns >= _WIDE_MAP and len(names) <= 1024 else 1
        self._label_width = widest((group.name for group in groups), 8, max(8, min(28, columns - 25)))
        run_width = _RUN * self._pitch + 1
        per_row = _RUN * max(1, (columns - self._label_width - _COUNT_WIDTH) // run_width)
        self._rows = [
            _Row(group, start == 0, group.nodes[start : start + per_row])
            for group in groups
            for start in range(0, len(group.nodes), per_row)
        ]
        self._map_width = (
            self._offset(max((len(row.nodes) for row in self._rows), default=0) - 1) + self._pitch
        )
        self._places = {name: (y, x) for y, row in enumerate(self._rows) for x, name in enumerate(row.nodes)}

    def _filtered(self, snapshot: Snapshot) -> tuple[str, ...]:
        homes: dict[str, list[str]] = {}
        for group in (*snapshot.topology.blocks, *snapshot.topology.leaves):
            for name in group.nodes:
                homes.setdefault(name, []).append(group.name)
        return tuple(
            name
            for name in snapshot.names
            if self.filter.matches(name, [*homes.get(name, ()), *lines_of.search_words(snapshot.nodes[name])])
        )

    def _offset(self, index: int) -> int:
        return index * self._pitch + index // _RUN

    def _map_line(self, y: int) -> Line:
        row, nodes = self._rows[y], self._snapshot.nodes
        line: Line = [(cell(row.group.name if row.is_first else "", self._label_width), PLAIN)]
        drawn = 0
        for index, name in enumerate(row.nodes):
            glyph, colour = style.node_glyph(nodes[name])
            line += [(" " * (self._offset(index) - drawn), PLAIN)]
            line += [(glyph, colour + CURSOR if name == self._selected else colour)]
            drawn = self._offset(index) + 1
        if row.is_first:
            healthy, size = (
                sum(nodes[name].health is Health.HEALTHY for name in row.group.nodes),
                len(row.group.nodes),
            )
            count = " " * (self._map_width - drawn) + f"{healthy}/{size}".rjust(_COUNT_WIDTH - 1)
            line.append((count, DIM if healthy == size else BOLD))
        return line

    def _paint_attention(self) -> None:
        problems = self._problems
        name_width = widest((node.name for node in problems[:100]), 6, 22)

        def line(y: int) -> Line:
            if y < 2:
                return [(f"Needs attention: {len(problems):,}", BOLD)] if y else []
            node = problems[y - 2]
            name = (cell(node.name, name_width), BOLD if node.name == self._selected else PLAIN)
            return [
                style.node_glyph(node),
                (" ", PLAIN),
                name,
                (wording.maintenance(node, self._snapshot.unix_s) or node.reason, PLAIN),
            ]

        self.lines("attention").show(len(problems) + 2 if problems else 0, line)

    def _panel(self, node: Node, width: int) -> list[Line]:
        snapshot = self._snapshot
        name, health, _, advice = lines_of.verdict(node)
        lines: list[Line] = [[name, health], *([[advice]] if advice[0] else [])]
        if place := snapshot.topology.place_of(node.name):
            lines += wrapped(" › ".join(place), width, DIM)
        lines += [[], *lines_of.blind_spots(node, snapshot, width)]
        for index, fault in enumerate(node.faults[:_FAULTS_IN_PANEL]):
            glyph, colour = style.fault_glyph(fault)
            lines += wrapped(f"{glyph} {describe(fault)}", width, colour)
            lines += wrapped(wording.occurrences(fault, snapshot.unix_s), width, DIM, "  ")
            for title, text in wording.standing(fault, snapshot.unix_s):
                lines += wrapped(f"{title} {text}", width, style.WARN, "  ")
            if index == 0 and not fault.hold:
                lines += wrapped(fault.next_step, width, PLAIN, "  ")
        if (more := len(node.faults) - _FAULTS_IN_PANEL) > 0:
            lines.append([(f"and {counted(more, 'more fault')}", DIM)])
        lines += [[]] if lines[-1] else []
        for kind in dict.fromkeys(device.kind for device in node.devices):
            glyphs = [style.HEALTH[device.health] for device in node.devices if device.kind is kind]
            lines.append([(cell(kind or "other", 10), DIM), *glyphs])
        if temperatures := [
            d.temperature_c for d in node.devices if d.kind in ACCELERATORS and d.temperature_c
        ]:
            lines.append([("hottest   ", DIM), (units.whole(max(temperatures), " °C"), PLAIN)])
        if node.traffic.tx_bytes_per_s is not None:
            sent, received = map(units.bit_rate, node.traffic[:2])
            lines += [[("sent      ", DIM), (sent, PLAIN)], [("received  ", DIM), (received, PLAIN)]]
        lines += lines_of.not_found(node, width)
        if width >= _WIDE_PANEL and len(lines) + len(node.devices) < self.size.height:
            id_width = widest((device.id for device in node.devices), 6, 16)
            lines.append([])
            for device in node.devices:
                state = f" {cell(device.id, id_width)}{wording.device_state(device)}"
                lines.append([style.HEALTH[device.health], (state, PLAIN)])
        return lines

    def move(self, rows: int, columns: int = 0) -> None:
        if self._selected is None:
            return
        y, x = self._places[self._selected]
        if columns:
            order = list(self._places)
            self._chosen = order[max(0, min(order.index(self._selected) + columns, len(order) - 1))]
        else:
            nodes = self._rows[max(0, min(y + rows, len(self._rows) - 1))].nodes
            self._chosen = nodes[min(x, len(nodes) - 1)]

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id == "map" and row < len(self._rows):
            nodes, x = self._rows[row].nodes, column - self._label_width
            self._chosen = nodes[min(range(len(nodes)), key=lambda index: abs(self._offset(index) - x))]
        elif lines.id == "attention" and 0 <= row - 2 < len(self._problems):
            self._chosen = self._problems[row - 2].name

    def next_problem(self) -> None:
        if names := [node.name for node in self._problems]:
            self._chosen = names[
                (names.index(self._selected) + 1) % len(names) if self._selected in names else 0
            ]

    def switch(self) -> None:
        self._by_switch = not self._by_switch

    def select(self, name: str) -> None:
        self._chosen = name

    def fault(self) -> Fault | None:
        return next(iter(self._snapshot.node(self._selected).faults), None) if self._selected else None

    def target(self) -> Target | None:
        return Target(self._selected) if self._selected else None
