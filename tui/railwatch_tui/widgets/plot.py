"""A device's recent readings, and a run's latency, plotted."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from textual.content import Content
from textual_plotext import PlotextPlot

from railwatch.fleet.series import WINDOW_S, Points
from railwatch.readings import Kind
from railwatch.util import units
from railwatch.util.text import clean
from railwatch.v1 import traffic_pb2
from railwatch_tui.text.traffic import micros

# Longer than two heartbeats: a line is not drawn across a time when nothing was known.
_GAP_S = 11.0
_SPANS_S = (60.0, 120.0, WINDOW_S)
# They show on a dark background and on a light one.
_COLOR = (56, 140, 235)
_TAIL_COLOR = (222, 130, 20)


class Chart(NamedTuple):
    title: str
    reading: str
    # The axis reaches at least this high, so that noise about zero does not fill the plot.
    least_top: float


_PORT = (
    Chart("sent", "tx_bytes_per_s", 125),
    Chart("received", "rx_bytes_per_s", 125),
    Chart("errors in 5 min", "recent_errors", 10),
)
_BUSY = Chart("utilization", "utilisation_percent", 100)
_MEMORY = Chart("memory used", "memory_used_bytes", 1 << 30)
_ACCELERATOR = (_BUSY, Chart("temperature", "temperature_c", 100), Chart("power", "power_w", 100), _MEMORY)
# A kind that is not here has no plots.
CHARTS: dict[Kind | None, tuple[Chart, ...]] = {
    Kind.GPU: _ACCELERATOR,
    Kind.NPU: _ACCELERATOR,
    Kind.TPU: (_BUSY, _MEMORY),
    Kind.RDMA: _PORT,
    Kind.ETHERNET: _PORT,
    Kind.HOST: (_BUSY, _MEMORY),
}


class Plot(PlotextPlot):
    """One reading of one device, over the last few minutes."""

    _drawn: object = None

    def draw(self, chart: Chart | None, series: Points, now_s: float) -> None:
        self.display = chart is not None
        drawing = (chart, series[-1:], int(now_s))
        if chart is None or drawing == self._drawn:
            return
        self._drawn = drawing
        points = [(at_s - now_s, value) for at_s, value in series if now_s - at_s <= WINDOW_S]
        span_s = next(span_s for span_s in _SPANS_S if not points or -points[0][0] <= span_s)
        top = max([chart.least_top, *(value for _, value in points)])
        current = bool(points) and -points[-1][0] < _GAP_S
        latest = units.reading(chart.reading, points[-1][1]) if current else "unknown"
        # As a str, a title that holds a device's name would be read as markup.
        self.border_title = Content(clean(f"{chart.title}: {latest}"))
        plot = self.plt
        plot.clear_data()
        plot.frame(False)
        for run in _unbroken(points):
            plot.plot(*zip(*run, strict=True), marker="braille", color=_COLOR)
        plot.xlim(-span_s, 0)
        plot.ylim(0, top)
        plot.xticks([-span_s, 0], [f"-{span_s / 60:.0f} min", "now"])
        plot.yticks([0, top], ["0 ", f"{units.reading(chart.reading, top)} "])
        self.refresh()


def draw_charts(
    plots: Iterable[Plot], charts: Sequence[Chart], history: Mapping[str, Points], now_s: float
) -> None:
    """Draw a chart in each plot, and hide the plots that are left over."""
    remaining = iter(charts)
    for plot in plots:
        chart = next(remaining, None)
        plot.draw(chart, history.get(chart.reading, ()) if chart else (), now_s)


def _unbroken(points: list[tuple[float, float]]) -> Iterator[list[tuple[float, float]]]:
    breaks = [index for index in range(1, len(points)) if points[index][0] - points[index - 1][0] > _GAP_S]
    for start, end in itertools.pairwise([0, *breaks, len(points)]):
        if end > start:
            yield points[start:end]


class LatencyPlot(PlotextPlot):
    """A traffic run's median and 99th percentile, each second."""

    def draw(self, points: Sequence[traffic_pb2.LiveTraffic.Point]) -> None:
        timed = [p for p in points if 0 < p.p50_us <= p.p99_us < 1e12 and 0 <= p.at_s < 1e9]
        if timed:
            self.border_title = Content(f"p50 {micros(timed[-1].p50_us)}, p99 {micros(timed[-1].p99_us)}")
        else:
            self.border_title = Content("latency: unknown")
        top = max((point.p99_us for point in timed), default=1.0)
        first_s = timed[0].at_s if timed else 0
        last_s = max(timed[-1].at_s, first_s + 10) if timed else 10
        plot = self.plt
        plot.clear_data()
        plot.frame(False)
        if timed:
            times_s = [point.at_s for point in timed]
            plot.plot(times_s, [point.p99_us for point in timed], marker="braille", color=_TAIL_COLOR)
            plot.plot(times_s, [point.p50_us for point in timed], marker="braille", color=_COLOR)
        plot.xlim(first_s, last_s)
        plot.ylim(0, top)
        plot.xticks([first_s, last_s], [f"{first_s:.0f} s", f"{last_s:.0f} s"])
        plot.yticks([0, top], ["0 ", f"{micros(top)} "])
        self.refresh()
