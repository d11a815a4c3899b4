"""Finds the fewest slow parts that explain one metric's results.

The model is that a result is as low as the slowest part that it depends on, plus noise. `explain` first
estimates the expected value. Every part in a low result then becomes a candidate. Fitting a candidate gives
the level that it would have if it were slow, and the gain: how much likelier the results are with that
cause than without it, in nats. Causes are chosen greedily by gain, each fitted to what the earlier ones
leave unexplained. A chosen cause is certain only if its evidence outweighs the number of parts that could
have been blamed, it showed in several tests and rounds, and no rival explains the same tests nearly as well.
A node or device that is slow in only some of its tests is fitted separately, as flaky. Whatever is left
undecided is returned for the planner to retest.

Levels and lanes are defined in `metric`. The constants are our choice, tuned on the simulator in
bench/culprits.py.
"""

import heapq
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.checks.search.layout import Layout, PathPart
from railwatch.checks.search.metric import LOWEST_LEVEL, Metric, Observation, Scale, scale_of

# Any test can be spoiled by chance, so none counts for more evidence than this.
_CAP = 5.0
# The evidence for certainty, beyond the logarithm of the number of parts that could have been blamed.
_CERTAIN = 6.0
_GAIN_TO_RETEST = 0.5
_GAIN_TO_KEEP = 2.0
# The gain that a cause needs over the best other explanation of the same results.
_LEAD = 4.0
# A result this many standard deviations below the expected value makes its parts candidates.
_LOW_SIGMAS = 1.6
# The evidence that a part is slow half of the time, from one slow test and from one normal test.
_FLAKY_IF_SLOW = _CAP - math.log(2)
_FLAKY_IF_NORMAL = -math.log(2)
_FLAKY_EVIDENCE_TO_RETEST = 3.0
# A flaky part too often has two slow tests in a row.
_MIN_TESTS = 3
# If this many of a part's tests were all spoiled by other parts, the next one would be too.
_MAX_HIDDEN_TESTS = 6


class Candidate(NamedTuple):
    """Something that could be slow."""

    part: PathPart
    # None for all of the part's lanes.
    lane: str | None


@dataclass(eq=False)
class Cause:
    """A candidate, fitted to the results that depend on it."""

    candidate: Candidate
    level: float = 0.0
    # Summed over every lane of every test. It ranks causes against each other.
    gain: float = 0.0
    # The same sum with each test capped at _CAP. It decides whether the cause is certain.
    evidence: float = 0.0
    # The tests that it explains.
    support: list[Observation] = field(default_factory=list)
    # The number of tests in which it was clearly healthy.
    healthy_tests: int = 0
    # Whether it loses too little to be a fault.
    is_slight: bool = False
    is_certain: bool = False
    is_flaky: bool = False
    # Other candidates that explain the same tests nearly as well.
    rivals: list[Candidate] = field(default_factory=list)


class Explanation(NamedTuple):
    # By whether the tests are between racks.
    scales: dict[bool, Scale]
    # Those that are certain, those that two tests or more point to, and those that are flaky.
    causes: list[Cause]
    # What is worth another test, and the evidence that it is slow.
    undecided: dict[Candidate, float]


class _Reading(NamedTuple):
    """One lane of one test."""

    observation: Observation
    level: float
    # The level that the other chosen causes predict. It is 0 if none of them affects this lane.
    predicted: float
    noise: float


class Inference:
    """One metric's observations. `failed_before` are the nodes that have a fault from an earlier check."""

    def __init__(self, metric: Metric, layout: Layout, failed_before: Container[str] = ()) -> None:
        self.metric = metric
        self._layout = layout
        self._failed_before = failed_before
        self.observations: list[Observation] = []
        self.parts: dict[Observation, list[PathPart]] = {}
        self.by_part: dict[PathPart, list[Observation]] = defaultdict(list)
        self._lanes: set[str] = set()
        # Each call of `explain` sets these afresh.
        self._left_out: set[Observation] = set()
        self._scales: dict[bool, Scale] = {}
        self._chosen_for: dict[Observation, list[Cause]] = defaultdict(list)

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        self._lanes.update(observation.logs)
        self.parts[observation] = self._layout.parts(observation.nodes)
        for part in self.parts[observation]:
            self.by_part[part].append(observation)

    def is_reference(self, observation: Observation) -> bool:
        """Nodes that an earlier check found slow would pass if they were compared with each other."""
        return not any(node in self._failed_before for node in observation.nodes)

    def explain(self, blamed: Iterable[PathPart]) -> Explanation:
        """Leaves out the tests that depend on a part that another metric has `blamed` already."""
        self._left_out = {each for part in blamed for each in self.by_part.get(part, ())}
        observations = [each for each in self.observations if each not in self._left_out]
        distances = {each.between_racks for each in observations}
        self._scales = {
            between_racks: self._scale(observations, between_racks) for between_racks in distances
        }
        self._chosen_for = defaultdict(list)
        candidates = self._candidates(observations)
        causes = self._choose(candidates)
        for cause in causes:
            self._weigh(cause, candidates)
        kept = []
        for cause in causes:
            if cause.is_certain or len(cause.support) > 1:
                kept.append(cause)
            else:
                self._withdraw(cause)
        return self._conclude(kept, candidates)

    def _scale(self, observations: list[Observation], between_racks: bool) -> Scale:
        """The results of a node that failed before may raise the expected value, but never lower it."""
        alike = [each for each in observations if each.between_racks == between_racks]
        references = list(filter(self.is_reference, alike))
        scale = scale_of(self.metric, alike, between_racks)
        if 0 < len(references) < len(alike):
            return max(scale_of(self.metric, references, between_racks), scale)
        return scale

    def _candidates(self, observations: list[Observation]) -> dict[Candidate, None]:
        low_counts: Counter[Candidate] = Counter()
        for observation in observations:
            scale = self._scales[observation.between_racks]
            threshold = scale.expected_log - _LOW_SIGMAS * scale.noise
            if min(observation.logs.values()) >= threshold:
                continue
            lanes: list[str | None] = [lane for lane, value in observation.logs.items() if value < threshold]
            if len(self._lanes) > 1 and len(lanes) > max(1, len(observation.logs) / 2):
                lanes.append(None)
            low_counts.update(Candidate(part, lane) for part in self.parts[observation] for lane in lanes)
        return {each: None for each, count in low_counts.items() if self._may_be_slow(each, count)}

    def _may_be_slow(self, candidate: Candidate, low_count: int) -> bool:
        """A cheap filter, which drops the many candidates that were low once by chance."""
        observations = self._observations_of(candidate.part)
        if candidate.part.kind != "node":
            # A slow switch or link lowers everything that crosses it.
            return 2 * low_count >= len(observations)
        if candidate.lane is None:
            return True
        limit = self._scales[observations[0].between_racks].limit
        total = 0.0
        for observation in observations:
            level = 0.0
            if candidate.lane in observation.logs:
                expected_log = self._scales[observation.between_racks].expected_log
                level = min(0.0, observation.logs[candidate.lane] - expected_log)
            if level < limit:
                return True
            total += level - limit / 2
        return total < 0

    def _observations_of(self, part: PathPart) -> list[Observation]:
        if not self._left_out:
            return self.by_part[part]
        return [each for each in self.by_part[part] if each not in self._left_out]

    def _readings(self, candidate: Candidate, without: Cause | None) -> Iterator[_Reading]:
        """All that depend on the candidate, as if the cause `without` had not been chosen."""
        for observation in self._observations_of(candidate.part):
            scale = self._scales[observation.between_racks]
            others = self._chosen_for.get(observation, ())
            lanes = observation.logs if candidate.lane is None else {candidate.lane} & observation.logs.keys()
            for lane in lanes:
                predicted = min(
                    (
                        each.level
                        for each in others
                        if each is not without and each.candidate.lane in (None, lane)
                    ),
                    default=0.0,
                )
                level = max(LOWEST_LEVEL, observation.logs[lane] - scale.expected_log)
                yield _Reading(observation, level, predicted, scale.noise)

    def _fit(self, candidate: Candidate, without: Cause | None = None) -> Cause:
        readings = list(self._readings(candidate, without))
        cause = Cause(candidate)
        unexplained = [
            level
            for _, level, predicted, noise in readings
            if not predicted or level < predicted - 3 * _spread(predicted, noise)
        ]
        if not unexplained:
            return cause
        middle = statistics.median_high(unexplained)
        near = [each for each in unexplained if abs(each - middle) <= 3 * _spread(middle, readings[0].noise)]
        mean = sum(near) / len(near)
        limit = self._scales[readings[0].observation.between_racks].limit
        cause.level = min(mean, limit)
        cause.is_slight = mean > limit
        gains: dict[Observation, float] = defaultdict(float)
        healthy_lanes: Counter[Observation] = Counter()
        for observation, level, predicted, noise in readings:
            gain = _misfit(level, predicted, noise) - _misfit(level, min(predicted, cause.level), noise)
            gains[observation] += gain
            if gain < -1:
                healthy_lanes[observation] += 1
        # Several slow devices or links must not be mistaken for the node or switch that contains them.
        # But a test in which a whole node was healthy says only that the node's fault comes and goes.
        is_node = candidate.part.kind == "node"
        against = sum(
            count for each, count in healthy_lanes.items() if not is_node or count < len(each.logs) - 1
        )
        if (candidate.lane is None or not is_node) and against > 0.1 * len(unexplained):
            return cause
        cause.gain = sum(gains.values())
        cause.evidence = sum(max(-_CAP, min(_CAP, gain)) for gain in gains.values())
        cause.support = [observation for observation, gain in gains.items() if gain > 1]
        cause.healthy_tests = sum(gain < 1 - _CAP for gain in gains.values())
        return cause

    def _choose(self, candidates: Iterable[Candidate]) -> list[Cause]:
        """Chooses greedily. A gain only falls as other causes are chosen, so only the best is refitted."""
        heap = [
            (-cause.gain, position, cause.candidate)
            for position, cause in enumerate(map(self._fit, candidates))
            if cause.gain > _GAIN_TO_KEEP
        ]
        heapq.heapify(heap)
        chosen = []
        while heap:
            _, position, candidate = heapq.heappop(heap)
            cause = self._fit(candidate)
            if cause.gain <= _GAIN_TO_KEEP:
                continue
            if heap and cause.gain < -heap[0][0] - 1e-9:
                heapq.heappush(heap, (-cause.gain, position, candidate))
                continue
            chosen.append(cause)
            for observation in self._observations_of(candidate.part):
                self._chosen_for[observation].append(cause)
        # Later causes may have made an earlier one needless.
        for cause in chosen[:]:
            if self._fit(cause.candidate, without=cause).gain <= _GAIN_TO_KEEP:
                self._withdraw(cause)
                chosen.remove(cause)
        return chosen

    def _withdraw(self, cause: Cause) -> None:
        for observation in self._observations_of(cause.candidate.part):
            self._chosen_for[observation].remove(cause)

    def _evidence_needed(self, candidate: Candidate) -> float:
        parts = len(self._layout.above if candidate.part.kind == "node" else self._layout.below)
        lanes = 1 if candidate.lane is None else len(self._lanes)
        return _CERTAIN + math.log(max(16, parts * lanes))

    def _weigh(self, cause: Cause, candidates: Container[Candidate]) -> None:
        """Fits a chosen cause again beside all the others, finds its rivals, and decides if it is certain."""
        candidate = cause.candidate
        refitted = self._fit(candidate, without=cause)
        cause.evidence = refitted.evidence
        cause.support = refitted.support
        cause.is_slight = refitted.is_slight
        if len(cause.support) < 2:
            return
        shared = Counter(part for observation in cause.support for part in self.parts[observation])
        others = (
            Candidate(part, candidate.lane) for part, n in shared.items() if n >= len(cause.support) - 1
        )
        cause.rivals = [
            other
            for other in others
            if other != candidate
            and other in candidates
            and self._fit(other, without=cause).gain > refitted.gain - _LEAD
        ]
        cause.is_certain = (
            cause.evidence >= self._evidence_needed(candidate)
            and self._is_confirmed(cause, refitted.healthy_tests)
            and not cause.rivals
            and not cause.is_slight
        )

    def _is_confirmed(self, cause: Cause, healthy_tests: int) -> bool:
        """Whether it was slow in enough tests, and in tests that differ enough."""
        kind, name = cause.candidate.part
        least_rounds = 2
        if kind == "switch" and len(self._layout.below[name]) < 8:
            # In a small rack, two slow nodes can be in every pair of two rounds.
            least_rounds = 3
        if len({observation.round for observation in cause.support}) < least_rounds:
            return False
        if kind == "node":
            # A node that was healthy in some tests is more likely flaky, which does not drain it.
            return len(cause.support) >= _MIN_TESTS + 4 * healthy_tests
        if len(cause.support) < _MIN_TESTS or not any(map(self.is_reference, cause.support)):
            return False
        return kind != "switch" or not self._may_be_two_links(cause)

    def _may_be_two_links(self, cause: Cause) -> bool:
        """Whether each of a switch's slow tests crossed one of the same two links, though a test need not."""
        children = set(self._layout.children.get(cause.candidate.part.name, ()))
        if not 4 <= len(children) <= 8:
            return False
        tests = {self._layout.sides(*observation.nodes) & children for observation in cause.support}
        crossed = {side for sides in tests for side in sides}
        return len(crossed) >= 4 and any(
            all(not sides.isdisjoint(two) for sides in tests) for two in itertools.combinations(crossed, 2)
        )

    def _conclude(self, causes: list[Cause], candidates: Iterable[Candidate]) -> Explanation:
        chosen = {cause.candidate: cause for cause in causes}
        undecided: dict[Candidate, float] = {}
        flaky = []
        for candidate in candidates:
            cause = chosen.get(candidate)
            if cause and cause.is_certain:
                continue
            steady = self._fit(candidate, without=cause)
            if steady.gain > _GAIN_TO_RETEST:
                undecided[candidate] = steady.evidence
            if candidate.part.kind != "node":
                continue
            intermittent = self._fit_flaky(candidate, cause)
            if intermittent.evidence > _FLAKY_EVIDENCE_TO_RETEST:
                undecided[candidate] = max(undecided.get(candidate, 0), intermittent.evidence)
                if intermittent.is_flaky:
                    flaky.append(intermittent)
        for cause in causes:
            undecided |= dict.fromkeys(cause.rivals, cause.evidence)
            if cause.is_certain:
                undecided = dict.fromkeys(self._hidden_by(cause), 0.0) | undecided
        return Explanation(self._scales, _with_flaky(causes, flaky), undecided)

    def _hidden_by(self, cause: Cause) -> Iterator[Candidate]:
        """The parts that were only ever tested together with a culprit, and could be tested without one."""
        (kind, name), lane = cause.candidate
        inseparable = {PathPart("link", each) for each in (name, *self._layout.children.get(name, ()))}
        inseparable |= {PathPart("node", node) for node in self._layout.racks.get(name, ())}
        for part in dict.fromkeys(part for each in cause.support for part in self.parts[each]):
            observations = self._observations_of(part)
            if len(observations) >= _MAX_HIDDEN_TESTS or (kind == "switch" and part in inseparable):
                continue
            culprits_by_test = [
                {each.candidate.part for each in self._chosen_for[observation] if each.is_certain}
                for observation in observations
            ]
            if all(culprits and part not in culprits for culprits in culprits_by_test):
                yield Candidate(part, lane)

    def _fit_flaky(self, candidate: Candidate, without: Cause | None) -> Cause:
        """Fits it as slow half of the time, to the results that no other cause affects."""
        levels: dict[Observation, list[float]] = defaultdict(list)
        for reading in self._readings(candidate, without):
            if not reading.predicted:
                levels[reading.observation].append(reading.level)
        medians = {observation: statistics.median_high(own) for observation, own in levels.items()}
        thresholds = {key: min(scale.limit, -3.5 * scale.noise) for key, scale in self._scales.items()}
        slow = [each for each, level in medians.items() if level < thresholds[each.between_racks]]
        evidence = _FLAKY_IF_SLOW * len(slow) + _FLAKY_IF_NORMAL * (len(medians) - len(slow))
        cause = Cause(candidate, evidence=evidence, support=slow)
        if 1 < len(slow) < len(medians):
            cause.level = statistics.median(medians[each] for each in slow)
            partner_ruled_out = self.metric.arity == 1 or len({each.nodes for each in slow}) > 1
            cause.is_flaky = partner_ruled_out and evidence >= self._evidence_needed(candidate) - 2
        return cause


def _with_flaky(causes: list[Cause], flaky: list[Cause]) -> list[Cause]:
    """Adds each flaky cause that has two slow tests that no stronger flaky cause accounts for."""
    accounted: set[tuple[Observation, str | None]] = set()
    for cause in sorted(flaky, key=lambda each: (-each.evidence, each.candidate.lane is not None)):
        lane = cause.candidate.lane
        own = [
            each for each in cause.support if (each, None) not in accounted and (each, lane) not in accounted
        ]
        if len(own) > 1:
            accounted.update((each, lane) for each in cause.support)
            causes = [other for other in causes if other.candidate != cause.candidate] + [cause]
    return causes


def _spread(level: float, noise: float) -> float:
    """The standard deviation of results at this level. The worse a fault is, the more its results vary."""
    return max(noise, -0.25 * level)


def _misfit(level: float, predicted: float, noise: float) -> float:
    """The negative log-likelihood of a result, capped. One above the expected value counts as expected."""
    return min(_CAP, ((min(level, 0.0) - predicted) / _spread(predicted, noise)) ** 2 / 2)
