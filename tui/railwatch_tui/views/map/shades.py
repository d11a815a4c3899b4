"""What a cell of the map shows of its nodes. Each shade has glyphs as well as colors."""

import bisect
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from railwatch.faults.model import Health
from railwatch.fleet.node import DeviceSummary, Node
from railwatch.fleet.snapshot import Snapshot
from railwatch.readings import ACCELERATORS
from railwatch.topology.graph import Group
from railwatch.util.text import clean
from railwatch_tui.views.aggregate import Work, pieces
from railwatch_tui.views.device_table import capacity
from railwatch_tui.widgets import style
from railwatch_tui.widgets.meters import level
from railwatch_tui.widgets.style import DIM, RAMP, UNKNOWN, Line, Span

HEALTH = "health"
JOB = "job"
TRAFFIC = "traffic"
HEALTHY = style.HEALTH[Health.HEALTHY]
# An idle device still has a filled cell, and a busy one leaves a gap below the row above.
_BUSY_CELLS: list[Span] = [(bar, RAMP[step][1]) for bar, step in zip("▂▃▄▅", (0, 2, 4, 5), strict=True)]
# Our choice. A GPU that only holds memory reads a few percent.
_BUSY_STEPS_PERCENT = (5, 35, 70)
# X is a node to drain.
_JOB_LETTERS = string.ascii_uppercase.replace("X", "")
_NO_JOB: Span = ("·", DIM)
_OTHER_JOB: Span = ("+", DIM)
_MEANINGS = {
    style.HEALTH[Health.UNHEALTHY]: "unhealthy",
    style.HEALTH[Health.DEGRADED]: "degraded",
    UNKNOWN: "unknown",
    style.OUT_OF_SERVICE: "drained",
    style.IN_MAINTENANCE: "maintenance",
}
# The legend explains the symbols of the first and the last so many problems.
_EXPLAINED = 50


def _sent_percent(port: DeviceSummary) -> float | None:
    most = capacity(port, "tx_bytes_per_s")
    return 100 * port.tx_bytes_per_s / most if most and port.tx_bytes_per_s is not None else None


class _Scale(NamedTuple):
    of_node: Callable[[Node], float | None]
    of_device: Callable[[DeviceSummary], float | None]
    low: float
    high: float
    unit: str


_SCALES = {
    "temperature": _Scale(lambda node: node.hottest_c, lambda each: each.temperature_c, 30, 90, " °C"),
    "utilization": _Scale(
        lambda node: node.utilisation_percent, lambda each: each.utilisation_percent, 0, 100, "%"
    ),
    TRAFFIC: _Scale(lambda node: node.sent_percent, _sent_percent, 0, 100, "%"),
}
SHADES = (HEALTH, *_SCALES, JOB)


class Survey(NamedTuple):
    """What takes a pass over all nodes."""

    shade: str = HEALTH
    # The largest jobs, lettered by name so that a letter stays while they grow and shrink.
    letters: Mapping[str, Span] = {}
    # By a group's name: the highest value, since a mean would hide the one that matters, or the main job.
    cells: Mapping[str, Span] = {}


def survey(shade: str, snapshot: Snapshot, groups: Sequence[Group]) -> Work[Survey]:
    if shade == JOB:
        return (yield from _survey_jobs(snapshot, groups))
    of_node, _, low, high, _ = _SCALES[shade]
    cells = {}
    for group in groups:
        values: list[float | None] = []
        for names in pieces(group.nodes):
            values += (of_node(snapshot.node(name)) for name in names)
            yield
        cells[group.name] = level(max((each for each in values if each is not None), default=None), low, high)
    return Survey(shade, cells=cells)


def _survey_jobs(snapshot: Snapshot, groups: Sequence[Group]) -> Work[Survey]:
    job_on: dict[str, str] = {}
    for names in pieces(snapshot.names):
        job_on.update((name, jobs[0]) for name in names if (jobs := snapshot.nodes[name].jobs))
        yield
    largest = sorted(job for job, _ in Counter(job_on.values()).most_common(len(_JOB_LETTERS)))
    letters = {job: (_JOB_LETTERS[n], style.SERIES[n % len(style.SERIES)]) for n, job in enumerate(largest)}
    cells = {}
    for group in groups:
        if running := Counter(job_on[name] for name in group.nodes if name in job_on):
            cells[group.name] = letters.get(running.most_common(1)[0][0], _OTHER_JOB)
        else:
            cells[group.name] = _NO_JOB if any(snapshot.node(name).live for name in group.nodes) else UNKNOWN
        yield
    return Survey(JOB, letters, cells)


def _healthy_node(busy_percent: float | None) -> Span:
    return HEALTHY if busy_percent is None else (HEALTHY[0], healthy_cell(busy_percent)[1])


def healthy_cell(busy_percent: float | None) -> Span:
    return HEALTHY if busy_percent is None else _BUSY_CELLS[bisect.bisect(_BUSY_STEPS_PERCENT, busy_percent)]


class Shade:
    """Draws the cells of one snapshot by one of `SHADES`."""

    def __init__(self, name: str, snapshot: Snapshot, surveyed: Survey) -> None:
        self.name = name
        self._snapshot = snapshot
        self._survey = surveyed if surveyed.shade == name else Survey()

    def health(self, node: Node) -> Span:
        glyph = style.node_glyph(node) if node.name in self._snapshot.notable else HEALTHY
        return _healthy_node(node.utilisation_percent) if glyph == HEALTHY else glyph

    def node(self, node: Node) -> Span:
        if self.name == HEALTH or node.drain:
            return self.health(node)
        if self.name == JOB:
            return self._job(node)
        of_node, _, low, high, _ = _SCALES[self.name]
        return level(of_node(node), low, high)

    def _job(self, node: Node) -> Span:
        if node.jobs:
            return self._survey.letters.get(node.jobs[0], _OTHER_JOB)
        return _NO_JOB if node.live else UNKNOWN

    def devices(self, node: Node) -> Line:
        """A cell for each accelerator, or for each rail when the shade is traffic."""
        if self.name == TRAFFIC:
            return self.rails(node)
        return [self._device(node, each) for each in node.devices if each.kind in ACCELERATORS]

    def rails(self, node: Node) -> Line:
        return [self._device(node, each) for each in node.devices if each.rail is not None]

    def _device(self, node: Node, device: DeviceSummary) -> Span:
        if not node.live:
            return "·", style.node_glyph(node)[1]
        is_rail = device.rail is not None
        if device.health is Health.UNHEALTHY:
            return style.HEALTH[device.health]
        if self.name == HEALTH or (is_rail and self.name != TRAFFIC):
            if device.health is not Health.HEALTHY:
                return style.HEALTH[device.health]
            return healthy_cell(_sent_percent(device) if is_rail else device.utilisation_percent)
        if self.name == JOB:
            return self._job(node)
        _, of_device, low, high, _ = _SCALES[self.name]
        return level(of_device(device), low, high)

    def group(self, group: Group) -> Span:
        if self.name != HEALTH:
            return self._survey.cells.get(group.name, style.AWAITED)
        snapshot = self._snapshot
        # In the group's order, so that of two equals the same one is always chosen.
        troubled = filter(snapshot.troubled.__contains__, group.nodes)
        worst = min(troubled, key=self._severity, default=None)
        return HEALTHY if worst is None else style.node_glyph(snapshot.node(worst))

    def _severity(self, name: str) -> tuple[bool, int]:
        """An unhealthy node shows in its rack's cell even if it is acked, or has little impact."""
        node = self._snapshot.nodes[name]
        return node.health is not Health.UNHEALTHY or node.is_in_maintenance, self._snapshot.rank_of(name)

    def legend(self, of_groups: bool, of_devices: bool) -> list[Line]:
        """Its entries, the most needed first."""
        if self.name in _SCALES:
            _, _, low, high, unit = _SCALES[self.name]
            name = f"highest {self.name}" if of_groups else self.name
            return [[(f"{name}  {low:g} ", DIM), *RAMP, (f" {high:g}{unit}", DIM)]]
        entries: list[Line] = []
        if self.name == JOB:
            meanings = [(_NO_JOB, "no job"), *((cell, job) for job, cell in self._survey.letters.items())]
        elif of_groups:
            meanings = [(HEALTHY, "healthy"), *self._symbols_in_use()]
        else:
            cells = map(healthy_cell if of_devices else _healthy_node, (0, *_BUSY_STEPS_PERCENT))
            entries.append([*cells, (" idle to busy", DIM)])
            meanings = self._symbols_in_use()
        return entries + [[glyph, (f" {clean(meaning)}", DIM)] for glyph, meaning in meanings]

    def _symbols_in_use(self) -> list[tuple[Span, str]]:
        snapshot = self._snapshot
        problems = (*snapshot.problems[:_EXPLAINED], *snapshot.problems[-_EXPLAINED:])
        in_use = {style.node_glyph(each.node) for each in problems if each.node}
        found = [(glyph, meaning) for glyph, meaning in _MEANINGS.items() if glyph in in_use]
        if snapshot.awaited:
            found.append((style.AWAITED, "waiting"))
        if snapshot.behind_faults:
            # First, since it is the hardest to guess.
            found.insert(0, (style.BEHIND_A_FAULT, "fabric fault"))
        return found
