"""What to expect of each lane of a metric, and how much less is a fault. The run measures both."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from railwatch.checks.search.metric import Metric, Observation

# The policy, which is our choice. First, the least loss for which a node is drained.
DRAIN_LOSS = 0.2
# A wide spread raises the losses for a warning and for a drain, but no further than these.
_MOST_WARNING_LOSS = 0.3
_MOST_DRAIN_LOSS = 0.5
# The chance that a run's tests of one kind name a healthy part, and that they drain its node.
RISK_OF_WARNING = 0.01
RISK_OF_DRAIN = 1e-5
# When the expected value is estimated, results count as healthy down to this far beyond the least loss.
_HEALTHY_MARGIN = 0.05

# By node, the lanes that an earlier check found slow. An empty lane stands for the whole node.
SlowBefore = Mapping[str, Collection[str]]


class Reference(StrEnum):
    """Where an expected value comes from, in the words that a verdict puts before that value."""

    PEERS = "its peers reach"
    SIBLINGS = "the node's others reach"
    BASELINE = "the baseline is"
    MINIMUM = "the minimum is"


class Expectation(NamedTuple):
    """Of one lane."""

    value: float
    reference: Reference
    low_below: float
    # A result between this and `low_below` neither blames nor clears.
    good_from: float
    drains_below: float


class Shortfall(NamedTuple):
    """The peers themselves fall short on a lane, so no one node is to blame."""

    value: float
    wanted: float
    reference: Reference


class Scale(NamedTuple):
    lanes: dict[str, Expectation]
    # The standard deviation between healthy parts, as a share of the expected value.
    spread: float
    shortfalls: dict[str, Shortfall]
    # The lanes whose expected value owes nothing to a part that was slow before.
    trusted: frozenset[str]


def scale_of(
    metric: Metric, observations: Sequence[Observation], between_racks: bool, slow_before: SlowBefore
) -> Scale:
    """A lane is compared with the same lane of other nodes, or failing that with the node's other lanes."""
    levels = _levels(metric, observations, {})
    trusted_levels = _levels(metric, observations, slow_before) if slow_before else levels
    # A part that was slow before may raise an expected value, but never lower it.
    by_lane = {
        lane: max(_typical(metric, own), _typical(metric, trusted_levels.get(lane, ())))
        for lane, own in levels.items()
    }
    siblings = _of_siblings(metric, {lane: by_lane[lane] for lane in trusted_levels})
    has_peers = {lane for lane in trusted_levels if len(levels[lane]) > metric.arity}
    values = {}
    for lane, own in by_lane.items():
        others = siblings.get(metric.kind_of(lane), own)
        # With few peers, a lane's median can be high by chance. So a part must be below both to be low.
        values[lane] = min(own, others) if lane in has_peers else others
    spread = _spread(metric, levels, values)
    parts = sum(map(len, levels.values()))
    warning_loss = max(metric.least_loss, min(_MOST_WARNING_LOSS, spread * _sigmas(RISK_OF_WARNING / parts)))
    drain_loss = max(DRAIN_LOSS, min(_MOST_DRAIN_LOSS, spread * _sigmas(RISK_OF_DRAIN / parts)))

    lanes = {}
    shortfalls = {}
    bounded = Counter(lane for each in observations for lane in each.bounded)
    for lane, value in values.items():
        minimum = metric.minimums.get(lane, 0.0)
        shortfall = _shortfall(metric, lane, value, between_racks)
        # If the workers' CPUs set the level, the hardware may well be faster.
        is_a_bound = 2 * bounded[lane] > len(observations)
        if is_a_bound:
            shortfall = None
        own_minimum = minimum if value >= minimum or is_a_bound else 0.0
        if not value and (lane in has_peers or metric.optional):
            lanes[lane] = Expectation(0.0, Reference.PEERS, 0.0, 0.0, 0.0)
            shortfalls[lane] = Shortfall(0.0, minimum, Reference.MINIMUM)
        elif lane in has_peers:
            lanes[lane] = _expect(value, Reference.PEERS, warning_loss, drain_loss, own_minimum)
            others = siblings[metric.kind_of(lane)]
            if not shortfall and value < (1 - metric.least_loss) * others:
                shortfall = Shortfall(value, others, Reference.SIBLINGS)
            if shortfall:
                shortfalls[lane] = shortfall
        elif shortfall and shortfall.reference is Reference.BASELINE:
            loss = _without_peers(metric, warning_loss)
            lanes[lane] = _expect(shortfall.wanted, Reference.BASELINE, loss, 1.0, minimum)
        elif shortfall:
            lanes[lane] = Expectation(minimum, Reference.MINIMUM, minimum, minimum, 0.0)
        elif len(metric.lanes) == 1 and value:
            # It has nothing to be compared with, so only a failure or a missed minimum is low.
            least = max(own_minimum, math.ulp(0))
            lanes[lane] = Expectation(value, Reference.SIBLINGS, least, least, 0.0)
        else:
            loss = _without_peers(metric, warning_loss)
            own_drain_loss = 1.0 if metric.by_collectives else min(2 * drain_loss, _MOST_DRAIN_LOSS)
            lanes[lane] = _expect(value, Reference.SIBLINGS, loss, own_drain_loss, own_minimum)
    trusted = (
        lane for lane in lanes if metric.kind_of(lane) in siblings or between_racks in metric.baselines
    )
    return Scale(lanes, spread, shortfalls, frozenset(trusted))


def _without_peers(metric: Metric, loss: float) -> float:
    """Where no other node has the same slot, the slot itself may explain a loss, so it must be larger."""
    return max(loss, DRAIN_LOSS) if metric.device_kind else loss


def _expect(
    value: float, reference: Reference, loss: float, drain_loss: float, minimum: float
) -> Expectation:
    low_below = max(minimum, value * (1 - loss))
    return Expectation(
        value, reference, low_below, max(low_below, (value + low_below) / 2), value * (1 - drain_loss)
    )


def _shortfall(metric: Metric, lane: str, value: float, between_racks: bool) -> Shortfall | None:
    baseline = metric.baselines.get(between_racks, 0.0)
    if baseline and metric.kind_of(lane) != statistics.mode(map(metric.kind_of, metric.lanes)):
        # A baseline has one value for all lanes, which is that of the commonest kind.
        baseline = 0.0
    if value < (1 - metric.least_loss) * baseline:
        return Shortfall(value, baseline, Reference.BASELINE)
    minimum = metric.minimums.get(lane, 0.0)
    return Shortfall(value, minimum, Reference.MINIMUM) if value < minimum else None


def _levels(
    metric: Metric, observations: Iterable[Observation], left_out: SlowBefore
) -> dict[str, list[float]]:
    """By lane, what each node reaches at its best: a slow partner or an outlier only lowers a result."""
    by_node: dict[str, list[Mapping[str, float]]] = defaultdict(list)
    for each in observations:
        values = each.values
        if slow := {lane for node in each.nodes for lane in left_out.get(node, ())}:
            values = {lane: value for lane, value in values.items() if slow.isdisjoint((lane, ""))}
        for node in each.nodes:
            by_node[node].append(values)
    levels = defaultdict(list)
    for results in by_node.values():
        for lane in set().union(*results):
            own = sorted([values[lane] for values in results if lane in values])
            # A cold accelerator can be fast once. A pair cannot be, and may have had one good partner.
            top = own[-2] if metric.arity == 1 and len(own) > 2 else own[-1]
            levels[lane].append(_median_near(metric, own, top))
    return dict(sorted(levels.items()))


def _healthy_from(metric: Metric) -> float:
    return 1 - metric.least_loss - _HEALTHY_MARGIN


def _median_near(metric: Metric, ascending: Sequence[float], top: float) -> float:
    least = _healthy_from(metric) * top
    near = [value for value in ascending if value >= least]
    return near[len(near) // 2]


def _typical(metric: Metric, values: Iterable[float]) -> float:
    """The median of the upper cluster. The plain median would be a slow part's if most were slow."""
    ascending = sorted(values)
    return _median_near(metric, ascending, ascending[len(ascending) * 4 // 5]) if ascending else 0.0


def _of_siblings(metric: Metric, by_lane: Mapping[str, float]) -> dict[tuple[str, float], float]:
    """By kind of lane, the typical value."""
    alike = defaultdict(list)
    for lane, value in by_lane.items():
        alike[metric.kind_of(lane)].append(value)
    return {kind: _typical(metric, values) for kind, values in alike.items()}


def _spread(metric: Metric, levels: Mapping[str, list[float]], expected: Mapping[str, float]) -> float:
    shares = (level / expected[lane] for lane, own in levels.items() if expected[lane] for level in own)
    least = _healthy_from(metric)
    deviations = [abs(share - 1) for share in shares if least <= share <= 1 / least]
    if not deviations:
        return 0.0
    # From the median absolute deviation, and then up by two standard errors of that estimate.
    return 1.4826 * statistics.median_high(deviations) * (1 + 2.3 / math.sqrt(len(deviations)))


def _sigmas(chance: float) -> float:
    return -statistics.NormalDist().inv_cdf(chance)
