"""What to expect of each lane of a metric, and how much less is a fault. The run measures both.

A node's *level* on a lane is what it reaches at its best. The expected value is the typical level of its
peers, or with no peers that of the node's other lanes. The losses for a warning and for a drain are those
that no healthy part should show, given the spread of the levels and their number.
"""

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
# Of a normal distribution: its standard deviation, in median absolute deviations.
_SIGMAS_PER_DEVIATION = 1.4826
# A loss that no result can exceed.
_NEVER = 1.0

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
    # 0 if no loss drains.
    drains_below: float


class Shortfall(NamedTuple):
    """The peers themselves fall short on a lane, so no one node is to blame."""

    value: float
    wanted: float
    reference: Reference


class Scale(NamedTuple):
    lanes: dict[str, Expectation]
    shortfalls: dict[str, Shortfall]
    # The lanes whose expected value owes nothing to a part that was slow before.
    trusted: frozenset[str]


class _Losses(NamedTuple):
    """Shares of the expected value."""

    warning: float
    drain: float


def scale_of(
    metric: Metric, observations: Sequence[Observation], slow_before: SlowBefore, *, between_racks: bool
) -> Scale:
    levels = _levels(metric, observations, left_out={})
    trusted_levels = _levels(metric, observations, left_out=slow_before) if slow_before else levels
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
    losses = _losses(metric, levels, values)
    cpu_limited = _mostly_cpu_limited(observations)

    lanes = {}
    shortfalls = {}
    for lane, value in values.items():
        minimum = metric.minimums.get(lane, 0.0)
        shortfall = None if lane in cpu_limited else _shortfall(metric, lane, value, between_racks)
        if not value and (lane in has_peers or metric.optional):
            lanes[lane] = Expectation(0.0, Reference.PEERS, low_below=0.0, good_from=0.0, drains_below=0.0)
            shortfalls[lane] = Shortfall(0.0, minimum, Reference.MINIMUM)
        elif lane in has_peers:
            # A minimum that the peers miss too is their shortfall, and is not held against each of them.
            own_minimum = 0.0 if shortfall and value < minimum else minimum
            lanes[lane] = _expect(value, Reference.PEERS, losses, own_minimum)
            if shortfall := shortfall or _below_siblings(metric, value, siblings[metric.kind_of(lane)]):
                shortfalls[lane] = shortfall
        else:
            lanes[lane] = _expect_without_peers(metric, value, shortfall, losses, minimum)
    has_baseline = between_racks in metric.baselines
    trusted = frozenset(lane for lane in lanes if has_baseline or metric.kind_of(lane) in siblings)
    return Scale(lanes, shortfalls, trusted)


def _losses(metric: Metric, levels: Mapping[str, list[float]], expected: Mapping[str, float]) -> _Losses:
    spread = _spread(metric, levels, expected)
    parts = sum(map(len, levels.values()))
    # Healthy ports hardly differ, so a wide spread between them is that of other traffic.
    most_warning = DRAIN_LOSS if metric.is_of_rails else _MOST_WARNING_LOSS
    return _Losses(
        warning=max(metric.least_loss, min(most_warning, spread * _sigmas(RISK_OF_WARNING / parts))),
        drain=max(DRAIN_LOSS, min(_MOST_DRAIN_LOSS, spread * _sigmas(RISK_OF_DRAIN / parts))),
    )


def _mostly_cpu_limited(observations: Sequence[Observation]) -> set[str]:
    """The lanes whose level the workers' CPUs set. Their hardware may well be faster."""
    counts = Counter(lane for each in observations for lane in each.bounded)
    return {lane for lane, count in counts.items() if 2 * count > len(observations)}


def _expect_without_peers(
    metric: Metric, value: float, shortfall: Shortfall | None, losses: _Losses, minimum: float
) -> Expectation:
    """No other node has the same slot. The slot itself may then explain a loss, so it must be larger."""
    warning = max(losses.warning, DRAIN_LOSS) if metric.device_kind else losses.warning
    if shortfall and shortfall.reference is Reference.BASELINE:
        return _expect(shortfall.wanted, Reference.BASELINE, _Losses(warning, drain=_NEVER), minimum)
    if shortfall:
        return Expectation(minimum, Reference.MINIMUM, low_below=minimum, good_from=minimum, drains_below=0.0)
    if len(metric.lanes) == 1 and value:
        # It has nothing to be compared with, so only a failure or a missed minimum is low.
        least = max(minimum, math.ulp(0))
        return Expectation(value, Reference.SIBLINGS, low_below=least, good_from=least, drains_below=0.0)
    drain = _NEVER if metric.by_collectives else min(2 * losses.drain, _MOST_DRAIN_LOSS)
    return _expect(value, Reference.SIBLINGS, _Losses(warning, drain), minimum)


def _expect(value: float, reference: Reference, losses: _Losses, minimum: float) -> Expectation:
    low_below = max(minimum, value * (1 - losses.warning))
    good_from = max(low_below, (value + low_below) / 2)
    return Expectation(value, reference, low_below, good_from, drains_below=value * (1 - losses.drain))


def _below_siblings(metric: Metric, value: float, siblings: float) -> Shortfall | None:
    is_below = value < (1 - metric.least_loss) * siblings
    return Shortfall(value, siblings, Reference.SIBLINGS) if is_below else None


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
    """The median of the values that would be healthy if `top` were expected."""
    least = _healthy_from(metric) * top
    near = [value for value in ascending if value >= least]
    return near[len(near) // 2]


def _typical(metric: Metric, values: Iterable[float]) -> float:
    """The median of those near the 80th percentile, which stays healthy even if most parts are slow."""
    ascending = sorted(values)
    return _median_near(metric, ascending, ascending[len(ascending) * 4 // 5]) if ascending else 0.0


def _of_siblings(metric: Metric, by_lane: Mapping[str, float]) -> dict[tuple[str, float], float]:
    """By kind of lane, the typical value. Of rails it is the best, since other traffic may lower the rest."""
    alike = defaultdict(list)
    for lane, value in by_lane.items():
        alike[metric.kind_of(lane)].append(value)
    return {
        kind: max(values) if metric.is_of_rails else _typical(metric, values)
        for kind, values in alike.items()
    }


def _spread(metric: Metric, levels: Mapping[str, list[float]], expected: Mapping[str, float]) -> float:
    """The standard deviation between healthy parts, as a share of the expected value."""
    shares = (level / expected[lane] for lane, own in levels.items() if expected[lane] for level in own)
    least = _healthy_from(metric)
    deviations = [abs(share - 1) for share in shares if least <= share <= 1 / least]
    if not deviations:
        return 0.0
    # From the median absolute deviation, and then up by two standard errors of that estimate.
    return _SIGMAS_PER_DEVIATION * statistics.median_high(deviations) * (1 + 2.3 / math.sqrt(len(deviations)))


def _sigmas(chance: float) -> float:
    """How many standard deviations below its mean a normal value falls with this chance."""
    return -statistics.NormalDist().inv_cdf(chance)
