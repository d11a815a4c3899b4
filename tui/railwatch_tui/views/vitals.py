"""The header's second row: the fleet's vitals, in as much detail as fits."""

from collections.abc import Sequence
from enum import IntEnum, auto

from railwatch.faults.model import Health
from railwatch.fleet.snapshot import Snapshot
from railwatch.fleet.vitals import TREND_POINTS, NodeCounts, Totals, Trends, count_nodes
from railwatch.util import units
from railwatch_tui.views.aggregate import Aggregate, Work, pieces
from railwatch_tui.widgets import meters, style
from railwatch_tui.widgets.lines import width_of
from railwatch_tui.widgets.style import BOLD, DIM, GOOD, PLAIN, TRACK, Line, Span

_DIVIDER: Span = (" │ ", TRACK)
_SHORT_TREND = TREND_POINTS // 2


class _Detail(IntEnum):
    """What is added as the room grows, in this order."""

    NODES = auto()
    ACCELERATORS = auto()
    BUSY = auto()
    WORD_UNHEALTHY = auto()
    POWER = auto()
    TRAFFIC = auto()
    TRENDS = auto()
    HOTTEST = auto()
    WORD_IN_SERVICE = auto()
    HOTTEST_PLACE = auto()
    OTHER_WORDS = auto()
    LONG_TRENDS = auto()


_Piece = tuple[_Detail, Line]


class Vitals:
    """It reads the fleet once for each snapshot, so a key does not wait for that."""

    def __init__(self) -> None:
        self._totals = Aggregate(_add_up, Totals())
        self._trends = Trends()
        self._pieces: list[_Piece] = []

    def take(self, snapshot: Snapshot) -> None:
        counts = count_nodes(snapshot)
        totals = self._totals.of(snapshot)
        self._trends.record(totals, counts, snapshot)
        self._pieces = _nodes(snapshot, counts)
        if snapshot.connected:
            # While nodes have yet to report, each sum is only the least that it can be.
            more = "+" if counts.awaited else ""
            self._pieces += _accelerators(totals, self._trends, more) + _loads(totals, self._trends, more)

    def line(self, room: int) -> Line:
        line: Line = []
        for most in reversed(_Detail):
            line = [span for detail, spans in self._pieces if detail <= most for span in spans]
            if width_of(line) <= room:
                break
        return line


def _add_up(snapshot: Snapshot) -> Work[Totals]:
    totals = Totals()
    for names in pieces(snapshot.names):
        totals.add(map(snapshot.node, names), snapshot)
        yield
    return totals


def _nodes(snapshot: Snapshot, counts: NodeCounts) -> list[_Piece]:
    if not snapshot.names:
        return [(_Detail.NODES, [("No nodes are known", DIM)])]
    healthy = counts.by_health[Health.HEALTHY]
    total = f"/{len(snapshot.names):,}{'' if snapshot.has_roster else '+'}"
    line = [("Nodes ", DIM), (f"{healthy:,}", GOOD + BOLD if healthy else BOLD), (total, PLAIN)]
    found = [(_Detail.NODES, [*line, (" healthy", DIM)])]
    unwell = (Health.UNHEALTHY, Health.DEGRADED, Health.UNKNOWN)
    for (glyph, look), count, word in (
        *((style.HEALTH[health], counts.by_health[health], str(health)) for health in unwell),
        (style.AWAITED, counts.awaited, "waiting"),
        (style.IN_MAINTENANCE, counts.in_maintenance, "in maintenance"),
        (style.OUT_OF_SERVICE, counts.drained, "drained"),
    ):
        if count:
            # "X2" grows into "X 2 unhealthy".
            wordy = _Detail.WORD_UNHEALTHY if word == Health.UNHEALTHY else _Detail.OTHER_WORDS
            found += [
                (wordy, [(" ", PLAIN)]),
                (_Detail.NODES, [(f" {glyph}", look)]),
                (wordy, [(" ", look)]),
                (_Detail.NODES, [(f"{count:,}", look)]),
                (wordy, [(f" {word}", look)]),
            ]
    return found


def _accelerators(totals: Totals, trends: Trends, more: str) -> list[_Piece]:
    if not totals.accelerators:
        return []
    total = f"/{totals.accelerators:,}{'+' if totals.may_have_more else ''}"
    line = [_DIVIDER, (f"{totals.noun} ", DIM), (f"{totals.in_service:,}{more}", BOLD), (total, PLAIN)]
    found = [(_Detail.ACCELERATORS, line), (_Detail.WORD_IN_SERVICE, [(" in service", DIM)])]
    if totals.busy is not None:
        found.append((_Detail.BUSY, [(", ", DIM), (f"{totals.busy:,}{more}", BOLD), (" busy", DIM)]))
        found += _trend([*trends.busy], totals.accelerators)
    return found


def _loads(totals: Totals, trends: Trends, more: str) -> list[_Piece]:
    found: list[_Piece] = []
    if totals.power_w is not None:
        power = units.power(totals.power_w) + ("+" if totals.lacks_power else more)
        found.append((_Detail.POWER, [_DIVIDER, (power, BOLD)]))
    if totals.tx_bytes_per_s is not None:
        label = "Fabric " if totals.has_rails else "Network "
        rate = units.bit_rate(totals.tx_bytes_per_s) + more
        found.append((_Detail.TRAFFIC, [_DIVIDER, (label, DIM), (rate, BOLD)]))
        # With room above the peak, steady traffic does not look like a full fabric.
        top = 1.5 * max(filter(None, trends.tx_bytes_per_s), default=1)
        found += _trend([*trends.tx_bytes_per_s], top)
    if totals.hottest_c is not None:
        hottest = units.reading("temperature_c", totals.hottest_c)
        found.append((_Detail.HOTTEST, [_DIVIDER, ("Hottest ", DIM), (hottest, BOLD)]))
        found.append((_Detail.HOTTEST_PLACE, [(f" {totals.hottest}", PLAIN)]))
    return found


def _trend(values: Sequence[float | None], top: float) -> list[_Piece]:
    # Dots hold the place of the time before the view started.
    cells = [("·", TRACK) if cell[0] == " " else cell for cell in meters.trend(values, top, TREND_POINTS)]
    return [
        (_Detail.TRENDS, [(" ", PLAIN)]),
        (_Detail.LONG_TRENDS, cells[:-_SHORT_TREND]),
        (_Detail.TRENDS, cells[-_SHORT_TREND:]),
    ]
