"""One kind of figure, and what is usual for it. Figures are compared as logarithms, so costs are ratios."""

import bisect
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# Below a seventh of the usual, a figure is no more telling than an outright failure.
DEEPEST = -2.0
_FAILED = -1e3
_SAMPLE = 4000


@dataclass(frozen=True)
class Metric:
    """Higher is better."""

    name: str
    unit: str
    # How many nodes one test takes.
    arity: int
    # "gpu" or "nic" if a test gives a figure for each; empty if it gives one for all.
    part: str = ""
    # A part is not blamed for less than this share of the usual figure, unless it is below the floor.
    least_cost: float = 0.1
    # However alike the figures seem, each is taken to vary by this much.
    least_noise: float = 0.02
    floor: float = 0.0
    # By `far`.
    baselines: Mapping[bool, float] = field(default_factory=dict)
    # Sound figures differ between racks and within one.
    by_distance: bool = False
    # It is taken only of what another gauge suspects.
    on_demand: bool = False


class Observation:
    """One test's figures by lane, which is a GPU, a rail, or empty. A lane that failed has 0."""

    __slots__ = ("far", "logs", "nodes", "round", "values")

    def __init__(self, round_: int, nodes: tuple[str, ...], values: Mapping[str, float], far: bool) -> None:
        self.round, self.nodes, self.values, self.far = round_, nodes, values, far
        self.logs = {lane: math.log(value) if value > 0 else _FAILED for lane, value in values.items()}


class Source(StrEnum):
    """What a usual figure comes from, as a verdict names it."""

    PEERS = "peers"
    BASELINE = "the baseline"
    FLOOR = "the floor"


class Scale(NamedTuple):
    usual: float
    source: Source
    noise: float
    # The highest level that is a fault.
    limit: float

    @property
    def expected(self) -> float:
        return math.exp(self.usual)


def scale_of(gauge: Metric, figures: Iterable[Observation], far: bool) -> Scale:
    logs: list[float] = []
    for figure in figures:
        logs += (value for value in figure.logs.values() if value != _FAILED)
        if len(logs) > _SAMPLE:
            break
    usual, noise = _top_cluster(sorted(logs), gauge.least_noise) if logs else (0.0, gauge.least_noise)
    source, limit = Source.PEERS, math.log(1 - gauge.least_cost)
    if (baseline := gauge.baselines.get(far)) and (not logs or usual < math.log(baseline) + limit):
        usual, source = math.log(baseline), Source.BASELINE
    if gauge.floor and (not logs or usual < math.log(gauge.floor)):
        # So far above the floor that whatever is below it stands out of the noise.
        usual, source = math.log(gauge.floor) + max(-limit, 4 * noise), Source.FLOOR
    return Scale(usual, source, noise, max(limit, math.log(gauge.floor) - usual) if gauge.floor else limit)


def _top_cluster(logs: list[float], least_noise: float) -> tuple[float, float]:
    """Its middle and its spread. Faults only lower a figure, and a few slow nodes can lower most pairs'."""
    middle, noise = logs[len(logs) * 9 // 10], max(least_noise, 0.03)
    for _ in range(6):
        cluster = logs[bisect.bisect_left(logs, middle - 2.5 * noise) :]
        middle = statistics.median(cluster)
        upper = cluster[len(cluster) // 2 :]
        # A few figures often agree by chance, so they count beside some of the gauge's own noise.
        spread = math.sqrt(
            (sum((each - middle) ** 2 for each in upper) + 4 * (1.5 * least_noise) ** 2) / (len(upper) + 4)
        )
        noise = max(least_noise, spread)
    return middle, noise
