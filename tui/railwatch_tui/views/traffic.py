"""Throughput and errors by rail and by node, and probe results."""

from textual.app import ComposeResult

from railwatch.checks.results import Result, results
from railwatch.faults.model import Health
from railwatch.fleet.node import Brief, Node
from railwatch.fleet.rails import RailTotals, rail_totals
from railwatch.fleet.snapshot import Snapshot
from railwatch_tui import units
from railwatch_tui.views import describe
from railwatch_tui.views.page import Page, Target
from railwatch_tui.widgets import style
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines, cell, widest
from railwatch_tui.widgets.style import BAD, BOLD, DIM, DOUBT, GOOD, PLAIN, WARN, Line, Span

_BARS = "▁▂▃▄▅▆▇█"
_LABEL_WIDTH, _RAIL_WIDTH = 7, 10
_FIGURES_WIDTH, _ROOMY_RAIL_WIDTH = 34, 13
_MAX_RAILS = 32


class TrafficPage(Page):
    HINTS = (("tab", "nodes/probes"),)

    def __init__(self) -> None:
        super().__init__("Traffic")
        self._cursors = {"nodes": Cursor(), "probes": Cursor()}
        self._active = "nodes"
        self._listed: list[Node] = []
        self._results: list[Result] = []

    def compose(self) -> ComposeResult:
        for name in ("rails", "nodes", "probes-heading", "probes"):
            yield Lines(name)

    def paint(self, snapshot: Snapshot) -> None:
        nodes = [snapshot.nodes[name] for name in snapshot.names]
        if self.filter:
            nodes = [node for node in nodes if self.filter.matches(node.name, describe.search_words(node))]
        # Never by throughput, which would shuffle the rows under the reader's eyes.
        self._listed = sorted(
            nodes, key=lambda node: (not node.traffic.recent_errors, node.health is Health.HEALTHY)
        )
        self.shown = len(nodes), len(snapshot.names)
        self._paint_nodes(snapshot)
        self._paint_probes(snapshot)

    def _cursor_row(self, name: str) -> int | None:
        return self._cursors[name].index if name == self._active else None

    def _paint_nodes(self, snapshot: Snapshot) -> None:
        nodes, rails = self._listed, self.lines("rails")
        self._cursors["nodes"].follow([node.name for node in nodes])
        name_width = widest((node.name for node in nodes), 6, 24)

        def line(y: int) -> Line:
            node, (sent, received, errors) = nodes[y], nodes[y].traffic
            text = f" {cell(node.name, name_width)}{units.bit_rate(sent):>10}{units.bit_rate(received):>11}"
            ports = sorted(
                (port for port in node.devices if port.rail is not None), key=lambda port: port.rail or 0
            )
            figures = [(text, PLAIN), (f"{units.whole(errors):>8}  ", WARN if errors else DIM)]
            line = [style.node_glyph(node), *figures]
            roomy = rails.columns - name_width - _FIGURES_WIDTH >= _ROOMY_RAIL_WIDTH * len(ports)
            for port in ports:
                line.append(_bar(port))
                if roomy:
                    line.append((cell(f" {units.bit_rate(port.tx_bytes_per_s)}", _ROOMY_RAIL_WIDTH - 1), DIM))
            return line

        heading = f"  {cell('NODE', name_width)}{'TX':>10}{'RX':>11}{'ERRORS':>8}  SENT BY RAIL"
        rails.fit([*_rail_table(rail_totals(nodes)[:_MAX_RAILS], rails.columns), [(heading, DIM)]])
        if nodes:
            self.lines("nodes").show(len(nodes), line, self._cursor_row("nodes"))
        else:
            why = "No node matches the filter." if snapshot.names else describe.nothing_yet(snapshot)
            self.lines("nodes").show_all([[(f"  {why}", DIM)]])

    def _paint_probes(self, snapshot: Snapshot) -> None:
        found = sorted(results(snapshot.measurements), key=lambda result: -result.finished_unix_s)
        if self.filter:
            words = ((each, (each.probe, each.where, each.figures)) for each in found)
            found = [
                each for each, texts in words if any(self.filter.matches(node, texts) for node in each.nodes)
            ]
        self._results = found
        self._cursors["probes"].follow([result.key for result in found])
        running = "; ".join(
            f"{run.title} ({run.rounds_done}/{run.rounds}, {run.leader})" for run in snapshot.runs
        )
        self.lines("probes-heading").fit(
            [[("Probes", BOLD), (f"  running: {running}" if running else "", GOOD)]]
        )
        probes, where_width = self.lines("probes"), widest((result.where for result in found), 10, 44)
        probes.styles.height = max(
            1, min(len(found), self.size.height // (2 if self._active == "probes" else 4))
        )
        if found:
            probes.show(
                len(found),
                lambda y: describe.result_row(found[y], snapshot, where_width),
                self._cursor_row("probes"),
            )
        else:
            probes.show_all(
                [[("  No results. Run `railwatch probe rdma A B` or `railwatch probe collective`.", DIM)]]
            )

    def move(self, rows: int, columns: int = 0) -> None:
        self._cursors[self._active].move(rows)

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id and lines.id in self._cursors:
            self._active = lines.id
            self._cursors[lines.id].go_to(row)

    def switch(self) -> None:
        self._active = "probes" if self._active == "nodes" and self._results else "nodes"

    def target(self) -> Target | None:
        if (index := self._cursors[self._active].index) is None:
            return None
        return Target(self._listed[index].name if self._active == "nodes" else self._results[index].nodes[0])


def _bar(port: Brief) -> Span:
    if port.health is not Health.HEALTHY:
        return style.HEALTH[port.health]
    if port.tx_bytes_per_s is None or not port.rate_gbit_per_s:
        return "-", DIM
    if port.recent_errors:
        return "e", WARN
    share = 8e-9 * port.tx_bytes_per_s / port.rate_gbit_per_s
    return _BARS[max(0, min(len(_BARS) - 1, int(share * len(_BARS))))], GOOD


def _rail_table(rails: list[RailTotals], width: int) -> list[Line]:
    if not rails:
        return []
    # Eight rails fit in 80 columns only without the blank in their units.
    tight = _LABEL_WIDTH + _RAIL_WIDTH * len(rails) > width
    column = _RAIL_WIDTH - 1 if tight else min(_RAIL_WIDTH + 3, (width - _LABEL_WIDTH) // len(rails))

    def rate(bytes_per_s: float | None) -> Span:
        return units.bit_rate(bytes_per_s).replace(" ", "" if tight else " "), PLAIN

    def cells(rail: RailTotals) -> list[Span]:
        state = BAD if rail.down else DOUBT if rail.up < rail.ports else DIM
        return [
            (f"rail {rail.rail}", BOLD),
            rate(rail.tx_bytes_per_s),
            rate(rail.rx_bytes_per_s),
            (units.whole(rail.recent_errors), WARN if rail.recent_errors else DIM),
            (f"{rail.up}/{rail.ports}", state),
        ]

    lines: list[Line] = []
    per_band = max(1, (width - _LABEL_WIDTH) // column)
    for start in range(0, len(rails), per_band):
        columns = [cells(rail) for rail in rails[start : start + per_band]]
        for label, *spans in zip(("", "tx", "rx", "errors", "up"), *columns, strict=True):
            lines.append(
                [(cell(label, _LABEL_WIDTH), DIM), *((text.rjust(column), look) for text, look in spans)]
            )
    return [*lines, []]
