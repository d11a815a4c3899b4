"""A kind of measurement, its observations, and the value to expect of healthy hardware.

Results are compared as logarithms, so that a difference between two is a ratio. A *level* is such a
difference from the expected value: 0 is as expected, and -0.1 is about 10% slower. The constants are our
choice, tuned on the simulator in bench/culprits.py.
"""

import bisect
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# A result below a seventh of the expected value says no more than an outright failure does.
LOWEST_LEVEL = -2.0
# Stands for the logarithm of 0.
_FAILED = -1e3
# The expected value is estimated from about this many results at most.
_SAMPLE_SIZE = 4000


@dataclass(frozen=True)
class Metric:
    """What one kind of test measures. Higher is better."""

    name: str
    unit: str
    # How many nodes one test takes: 1 or 2.
    arity: int
    # "gpu" or "nic" if a test gives a result for each device. Empty if it gives one result for all.
    device_kind: str = ""
    # A loss of less than this share of the expected value is no fault, unless it is below `minimum`.
    least_loss: float = 0.1
    # However alike the results seem, each is assumed to vary by this share.
    least_noise: float = 0.02
    minimum: float = 0.0
    # By whether the test is between racks.
    baselines: Mapping[bool, float] = field(default_factory=dict)
    # Whether healthy results between racks differ from those within one.
    by_distance: bool = False
    # Whether it is measured only on nodes that another metric suspects.
    on_demand: bool = False


class Observation:
    """One test's results by lane. A lane is a GPU, a rail, or empty for a collective. A failure is 0."""

    __slots__ = ("between_racks", "logs", "nodes", "round", "values")

    def __init__(
        self, round_: int, nodes: tuple[str, ...], values: Mapping[str, float], between_racks: bool
    ) -> None:
        self.round = round_
        self.nodes = nodes
        self.values = values
        self.between_racks = between_racks
        self.logs = {lane: math.log(value) if value > 0 else _FAILED for lane, value in values.items()}


class Reference(StrEnum):
    """Where an expected value comes from, in the words that a verdict puts before that value."""

    PEERS = "its peers reach"
    BASELINE = "the baseline is"
    MINIMUM = "the minimum is"


class Scale(NamedTuple):
    """What a metric's results are judged by."""

    expected_log: float
    reference: Reference
    # The standard deviation of healthy levels.
    noise: float
    # The highest level that is a fault.
    limit: float

    @property
    def expected(self) -> float:
        return math.exp(self.expected_log)


def scale_of(metric: Metric, observations: Iterable[Observation], between_racks: bool) -> Scale:
    """The peers set the expected value, unless they fall short of the baseline or of the minimum."""
    logs: list[float] = []
    for observation in observations:
        logs += (value for value in observation.logs.values() if value != _FAILED)
        if len(logs) > _SAMPLE_SIZE:
            break
    expected_log = 0.0
    noise = metric.least_noise
    if logs:
        expected_log, noise = _top_cluster(sorted(logs), metric.least_noise)
    reference = Reference.PEERS
    limit = math.log(1 - metric.least_loss)
    baseline = metric.baselines.get(between_racks)
    if baseline and (not logs or expected_log < math.log(baseline) + limit):
        expected_log = math.log(baseline)
        reference = Reference.BASELINE
    if metric.minimum:
        minimum_log = math.log(metric.minimum)
        if not logs or expected_log < minimum_log:
            # So far above the minimum that a result below the minimum stands out of the noise.
            expected_log = minimum_log + max(-limit, 4 * noise)
            reference = Reference.MINIMUM
        limit = max(limit, minimum_log - expected_log)
    return Scale(expected_log, reference, noise, limit)


def _top_cluster(logs: list[float], least_noise: float) -> tuple[float, float]:
    """The median and the spread of the highest cluster of these sorted results.

    The overall median would not do: faults only lower a result, and a few slow nodes can be in most pairs.
    """
    middle = logs[len(logs) * 9 // 10]
    noise = max(least_noise, 0.03)
    for _ in range(6):
        cluster = logs[bisect.bisect_left(logs, middle - 2.5 * noise) :]
        middle = statistics.median(cluster)
        upper = cluster[len(cluster) // 2 :]
        # A few results often agree by chance, so four imaginary ones with the metric's own noise are added.
        squares = sum((each - middle) ** 2 for each in upper) + 4 * (1.5 * least_noise) ** 2
        noise = max(least_noise, math.sqrt(squares / (len(upper) + 4)))
    return middle, noise
