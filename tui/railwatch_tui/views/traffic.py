"""The Traffic view: throughput and errors by rail and by node, background pings, and runs."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from textual.app import ComposeResult

from railwatch.checks.results import ProbeResult, results
from railwatch.faults.model import Health
from railwatch.fleet import pings
from railwatch.fleet.node import DeviceSummary
from railwatch.fleet.pings import PathState
from railwatch.fleet.rails import RailTotals, add_rails
from railwatch.fleet.snapshot import Snapshot
from railwatch.util import units
from railwatch.v1 import fleet_pb2
from railwatch_tui.text import bars, traffic
from railwatch_tui.views import describe, keys
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.views.page import Destination, Page
from railwatch_tui.widgets import style
from railwatch_tui.widgets.cursor import Cursor
from railwatch_tui.widgets.lines import Lines, cell, widest
from railwatch_tui.widgets.style import BAD, BOLD, DIM, GOOD, PLAIN, UNCERTAIN, WARN, Line, Span

_RAIL_LEGEND = "(errors: in the last 5 min; up: ports that are up / all ports of the rail)"
_LABEL_WIDTH = 7
_RAIL_WIDTH = 10
_TOTALS_WIDTH = 34
_ROOMY_RAIL_WIDTH = 13
_MAX_RAILS = 32
_MIN_NAME_WIDTH = 6
_MAX_NAME_WIDTH = 24


class _Overview(NamedTuple):
    """What the page needs from a pass over all nodes."""

    # The nodes that match the filter. The first `problem_count` of them have errors or are not healthy.
    names: list[str]
    problem_count: int
    name_width: int
    rails: list[RailTotals]
    paths: pings.PingPaths


class TrafficPage(Page):
    """It has two lists, the nodes and the runs with the probe results. Tab moves between them."""

    HINTS = (keys.RUN, keys.SWITCH.with_hint("nodes/runs"))

    def __init__(self) -> None:
        super().__init__("Traffic")
        self._cursors = {"nodes": Cursor(), "probes": Cursor()}
        self._active = "nodes"
        # The one on the screen, which the cursor refers to. The aggregate may already have a newer one.
        self._overview = _Overview([], 0, _MIN_NAME_WIDTH, [], pings.judge({}))
        self._aggregate = Aggregate(self._summarize, self._overview)
        self._results: list[ProbeResult] = []
        self._runs: tuple[fleet_pb2.Run, ...] = ()

    def compose(self) -> ComposeResult:
        for name in ("rails", "nodes", "paths", "probes-heading", "probes"):
            yield Lines(name)

    def paint(self, snapshot: Snapshot) -> None:
        self._overview = self._aggregate.of(snapshot, self.filter.text)
        self.shown = len(self._overview.names), len(snapshot.names)
        self._paint_nodes(snapshot)
        self._paint_paths(self._overview.paths, snapshot.connected)
        self._paint_probes(snapshot)

    def _summarize(self, snapshot: Snapshot) -> Work[_Overview]:
        wanted = self.filter
        # By whether a node is free of errors, and whether it is healthy. Nodes are never sorted by
        # throughput, which would shuffle the rows at each refresh.
        groups: dict[tuple[bool, bool], list[str]] = defaultdict(list)
        rails: dict[int, RailTotals] = {}
        paths = pings.PingCollector(snapshot.nodes)
        width = _MIN_NAME_WIDTH
        for names in pieces(snapshot.names):
            nodes = [snapshot.nodes[name] for name in names]
            paths.add(nodes)
            if wanted:
                nodes = [node for node in nodes if wanted.matches(node.name, describe.search_words(node))]
            add_rails(rails, nodes)
            for node in nodes:
                groups[not node.traffic.recent_errors, node.health is Health.HEALTHY].append(node.name)
            width = widest(names, width, _MAX_NAME_WIDTH)
            yield
        listed = [name for key in sorted(groups) for name in groups[key]]
        problem_count = len(listed) - len(groups[True, True])
        return _Overview(listed, problem_count, width, [rails[rail] for rail in sorted(rails)], paths.judge())

    def _cursor_row(self, name: str) -> int | None:
        return self._cursors[name].index if name == self._active else None

    def _paint_nodes(self, snapshot: Snapshot) -> None:
        nodes = self._overview.names
        name_width = self._overview.name_width
        rails = self.lines("rails")
        self._cursors["nodes"].follow(nodes)

        def line(y: int) -> Line:
            node = snapshot.node(nodes[y])
            sent, received, errors = node.traffic
            text = f" {cell(node.name, name_width)}{units.bit_rate(sent):>10}{units.bit_rate(received):>11}"
            ports = sorted(
                (port for port in node.devices if port.rail is not None), key=lambda port: port.rail or 0
            )
            totals = [(text, PLAIN), (f"{units.whole(errors):>8}  ", WARN if errors else DIM)]
            line = [style.node_glyph(node), *totals]
            roomy = rails.columns - name_width - _TOTALS_WIDTH >= _ROOMY_RAIL_WIDTH * len(ports)
            for port in ports:
                line.append(_bar(port))
                if roomy:
                    line.append((cell(f" {units.bit_rate(port.tx_bytes_per_s)}", _ROOMY_RAIL_WIDTH - 1), DIM))
            return line

        heading = f"  {cell('NODE', name_width)}{'TX':>10}{'RX':>11}{'ERRORS':>8}  SENT BY RAIL"
        rails.fit([*_rail_table(self._overview.rails[:_MAX_RAILS], rails.columns), [(heading, DIM)]])
        if nodes:
            self.lines("nodes").show(len(nodes), line, self._cursor_row("nodes"))
        else:
            why = "No node matches the filter." if snapshot.names else describe.nothing_yet(snapshot)
            if not self._aggregate.has_answer:
                why = "Loading…"
            self.lines("nodes").show_all([[(f"  {why}", DIM)]])

    def _paint_probes(self, snapshot: Snapshot) -> None:
        found = sorted(results(snapshot.measurements), key=lambda result: -result.finished_unix_s)
        if self.filter:
            words = ((each, (each.probe, each.where, each.text)) for each in found)
            found = [
                each for each, texts in words if any(self.filter.matches(node, texts) for node in each.nodes)
            ]
        self._results = found
        self._runs = snapshot.runs
        self._cursors["probes"].follow([*(run.id for run in self._runs), *(result.key for result in found)])
        self.lines("probes-heading").fit([[("Runs and probes", BOLD)]])
        probes = self.lines("probes")
        where_width = widest((result.where for result in found), 10, 44)
        count = len(self._runs) + len(found)
        probes.styles.height = max(1, min(count, self.size.height // (2 if self._active == "probes" else 6)))

        def line(y: int) -> Line:
            if y >= len(self._runs):
                return describe.result_row(found[y - len(self._runs)], snapshot, where_width)
            run = self._runs[y]
            state = traffic.progress(run) if run.HasField("traffic") else f"{run.rounds_done}/{run.rounds}"
            return [("> running: ", GOOD), (run.title, BOLD), (f"  {state}", PLAIN), (f"  {run.leader}", DIM)]

        if count:
            probes.show(count, line, self._cursor_row("probes"))
        else:
            probes.show_all([[("  No results. Press r to run traffic, or use `railwatch probe`.", DIM)]])

    def _paint_paths(self, paths: pings.PingPaths, connected: bool) -> None:
        bad = list(
            itertools.takewhile(lambda path: path.state in (PathState.LOSSY, PathState.SLOW), paths.paths)
        )
        rows: list[Line] = [[(f"  {remark}", WARN)] for remark in traffic.paths_remarks(paths)]
        rows += [[(f"! {'  '.join(traffic.path_words(path))}", WARN)] for path in bad[: self.size.height]]
        heading: Line = [
            ("Background pings  ", BOLD),
            (
                traffic.paths_summary(paths) if connected else "unknown: not connected to the broker",
                WARN if bad else DIM,
            ),
        ]
        self.lines("paths").fit([heading, *rows[: max(1, (self.size.height - 14) // 3)]])

    def move(self, rows: int, columns: int = 0) -> None:
        self._cursors[self._active].move(rows)

    def point_at(self, lines: Lines, row: int, column: int) -> None:
        if lines.id and lines.id in self._cursors:
            self._active = lines.id
            self._cursors[lines.id].go_to(row)

    def next_problem(self) -> None:
        """Nodes with problems are listed first."""
        cursor = self._cursors["nodes"]
        self._active = "nodes"
        following = (cursor.index or 0) + 1
        cursor.go_to(following if following < self._overview.problem_count else 0)

    def switch(self) -> None:
        self._active = "probes" if self._active == "nodes" and (self._results or self._runs) else "nodes"

    def target(self) -> Destination | None:
        if (index := self._cursors[self._active].index) is None:
            return None
        if self._active == "nodes":
            return Destination(self._overview.names[index])
        if index >= len(self._runs):
            return Destination(self._results[index - len(self._runs)].nodes[0])
        return Destination("", run=self._runs[index].id) if self._runs[index].HasField("traffic") else None


def _bar(port: DeviceSummary) -> Span:
    if port.health is not Health.HEALTHY:
        return style.HEALTH[port.health]
    if port.tx_bytes_per_s is None or not port.rate_gbit_per_s:
        return "-", DIM
    if port.recent_errors:
        return "e", WARN
    share = 8e-9 * port.tx_bytes_per_s / port.rate_gbit_per_s
    return bars.BARS[bars.level(share, 0, 1)], GOOD


def _rail_table(rails: list[RailTotals], width: int) -> list[Line]:
    if not rails:
        return []
    # Eight rails fit in 80 columns only without the blank in their units.
    tight = _LABEL_WIDTH + _RAIL_WIDTH * len(rails) > width
    column = _RAIL_WIDTH - 1 if tight else min(_RAIL_WIDTH + 3, (width - _LABEL_WIDTH) // len(rails))

    def rate(bytes_per_s: float | None) -> Span:
        return units.bit_rate(bytes_per_s).replace(" ", "" if tight else " "), PLAIN

    def cells(rail: RailTotals) -> list[Span]:
        state = UNCERTAIN if rail.up < rail.ports else DIM
        if rail.down:
            state = BAD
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
                [(cell(label, _LABEL_WIDTH), DIM), *((text.rjust(column), color) for text, color in spans)]
            )
    return [*lines, [(_RAIL_LEGEND, DIM)]]
