"""One traffic run, live: its flow matrix, its latency, and its ports' counters."""

from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from railwatch.fleet.snapshot import Snapshot
from railwatch.traffic.live import MAX_GROUPS, MAX_POINTS, MAX_PORTS
from railwatch.util.text import digits
from railwatch.v1 import fleet_pb2, traffic_pb2
from railwatch_tui.text import bars, traffic
from railwatch_tui.views import keys
from railwatch_tui.views.page import Page
from railwatch_tui.widgets.lines import Lines, cell, widest, wrapped
from railwatch_tui.widgets.plot import LatencyPlot
from railwatch_tui.widgets.style import BAD, BOLD, DIM, GOOD, PLAIN, WARN, Line, Span

if TYPE_CHECKING:
    from railwatch_tui.views.launcher import LaunchedRun

# Short of a full block, so that rows stay apart.
_BARS = bars.BARS[:-1]
_NUMBER_WIDTH = 6
# A cell is drawn as a warning up to this share of the fastest cell.
_GOOD_SHARE = 0.7
_UNITS = ((1e3, "Tb/s"), (1.0, "Gb/s"), (1e-3, "Mb/s"), (1e-6, "kb/s"), (1e-9, "b/s"))


class RunPage(Page):
    """The page of one run. `own` is given if this live view leads the run."""

    FILTERS = False

    def __init__(self, run_id: str, own: "LaunchedRun | None" = None) -> None:
        super().__init__("run")
        self.run_id = run_id
        self._own = own
        # The broker drops a run's message when the run ends, so the page keeps the last one.
        self._last = fleet_pb2.Run()

    def hints(self) -> tuple[keys.Key, ...]:
        return (keys.STOP,) if self._own and not self._own.outcome else ()

    def compose(self) -> ComposeResult:
        yield Lines("title")
        with Horizontal(id="panels"):
            yield Lines("matrix")
            with Vertical(id="side"):
                yield LatencyPlot()
                yield Lines("ports")
        yield Lines("outcome")

    def paint(self, snapshot: Snapshot) -> None:
        if self._own:
            current: fleet_pb2.Run | None = self._own.run.message()
            outcome = self._own.outcome
        else:
            current = next((run for run in snapshot.runs if run.id == self.run_id), None)
            outcome = (
                []
                if current
                else ["The run has ended. Its results are saved on the machine that started it."]
            )
        self._last = current or self._last
        run = self._last
        live = run.traffic
        memory = traffic.MEMORIES.get(run.traffic.memory, "")
        state: Line = [("ended" if outcome else traffic.progress(run), DIM if outcome else GOOD)]
        heading: Line = [(run.title, BOLD), (f"  {run.leader}  {memory}", DIM)]
        self.lines("title").fit([heading, [*state, (f"  {live.experiment}", DIM)]])
        matrix = self.lines("matrix")
        matrix.show_all(_matrix(live, matrix.columns))
        self.query_one(LatencyPlot).draw(live.points[-MAX_POINTS:])
        self.lines("ports").show_all(_ports(live, self.lines("ports").columns))
        ending = self.lines("outcome")
        ending.display = bool(outcome)
        verdict_style = BAD if self._own and self._own.failed else PLAIN
        lines = [[(line, PLAIN if index else verdict_style)] for index, line in enumerate(outcome)]
        ending.styles.height = min(len(lines) + 1, max(3, self.size.height // 3))
        ending.show_all(lines)

    def move(self, rows: int, columns: int = 0) -> None:
        outcome = self.lines("outcome")
        (outcome if outcome.display else self.lines("matrix")).scroll_relative(y=rows, animate=False)


def _matrix(live: traffic_pb2.LiveTraffic, width: int) -> list[Line]:
    """Data goes from a row to a column. Columns are numbered as the rows are."""
    names = live.groups[:MAX_GROUPS]
    cells = {(each.source, each.destination): each for each in live.cells if 0 <= each.gbit_per_s < 1e15}
    if not cells:
        return [[("Nothing has been measured yet.", DIM)]]
    top = max(each.gbit_per_s for each in cells.values())
    scale, unit = next((pair for pair in _UNITS if top >= pair[0]), _UNITS[-1])
    label = 3 + widest(names, 4, max(8, min(20, width - len(names) - 3)))
    span = next((each for each in (_NUMBER_WIDTH, 2) if label + each * len(names) <= width), 1)

    def shown(found: traffic_pb2.LiveTraffic.Cell | None) -> Span:
        if found is None:
            return "·".rjust(span), DIM
        share = found.gbit_per_s / top if top else 0
        if span == _NUMBER_WIDTH:
            text = digits(round(found.gbit_per_s / scale, 2)) + ("c" if found.cpu_limited else "")
        else:
            text = "c" if found.cpu_limited else _BARS[bars.level(share, 0, 1, len(_BARS))]
        if found.cpu_limited:
            return text.rjust(span), DIM
        return text.rjust(span), GOOD if share > _GOOD_SHARE else WARN

    numbers = [str(n if span > 2 else n % 10).rjust(span) for n in range(1, len(names) + 1)]
    key = unit if span == _NUMBER_WIDTH else f"▇ is {traffic.rate(top)}"
    if any(each.cpu_limited for each in cells.values()):
        key += ", c: CPU-limited"
    return [
        [(f"from row to column; {key}", DIM)],
        [(" " * label + "".join(numbers), DIM)],
        *(
            [
                (f"{y + 1:>2} ", DIM),
                (cell(name, label - 3), PLAIN),
                *(shown(cells.get((y, x))) for x in range(len(names))),
            ]
            for y, name in enumerate(names)
        ),
    ]


def _ports(live: traffic_pb2.LiveTraffic, width: int) -> list[Line]:
    lines: list[Line] = [[("Errors and congestion", BOLD)]]
    for port in live.ports[:MAX_PORTS]:
        lines += wrapped(f"{port.name} {traffic.counters_text(dict(port.counters))}", width, WARN)
    return lines if live.ports else [*lines, [("No counter has increased.", DIM)]]
