"""Finds the parts that explain one metric's low results.

Each result is graded as low, good or in between. A part's *record* is the grades of the tests that used it.
Its *evidence* is the logarithm of how much likelier that record is if the part is slow, always or half of the
time, than if its low results were outliers at the run's own rate. For independent results and a known rate, a
healthy part's evidence ever reaches x with a chance of at most exp(-x), however long it is retested (Ville's
inequality). That sets the evidence needed, from the number of parts and the risks in `scale`. Neither
condition quite holds, so the rate is estimated on the high side, and a verdict also needs several rounds.

The part with the most evidence explains its tests, which then count neither for nor against any other.
Whole tests are explained first, and then each lane.
"""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from railwatch.checks.search.layout import PathPart
from railwatch.checks.search.metric import Metric, Observation
from railwatch.checks.search.scale import (
    RISK_OF_DRAIN,
    RISK_OF_WARNING,
    Expectation,
    Scale,
    SlowBefore,
    scale_of,
)

# The lane that stands for a whole test: its grade is that of most of the test's lanes.
WHOLE = "*"
# However quiet a run has been, its next result may be an outlier. Our choice.
_LEAST_OUTLIER_RATE = 0.005
# A part is taken to explain results down to this share of its own. Our choice.
_ACCOUNTS_DOWN_TO = 0.75
# The chance that one kind of test makes a healthy fleet need more rounds than the one that settles outliers.
_RISK_OF_MORE_ROUNDS = 0.05
# The share of its tests in which a fault that comes and goes is taken to show. Our choice.
_INTERMITTENT_RATE = 0.5
# An outlier rate is estimated as if the run had begun with one low result in this many tests. Our choice.
_PRIOR_TESTS = 20
# Rounds with a low result. One event can spoil all tests of a round, so one round never names a part.
_ROUNDS_TO_NAME = 2
ROUNDS_TO_DRAIN = 3
# A fault that comes and goes should show both ways in this many tests of one pair. Our choice.
_TESTS_TO_SHOW_BOTH_WAYS = 3


class Grade(IntEnum):
    LOW = 0
    BETWEEN = 1
    GOOD = 2


class Candidate(NamedTuple):
    """Something that could be slow."""

    part: PathPart
    lane: str


@dataclass(eq=False)
class Record:
    """A candidate's tests, without those that another part explains."""

    candidate: Candidate
    lows: list[Observation] = field(default_factory=list)
    tests: int = 0
    goods: int = 0
    # The median of its low results, as a share of the expected value.
    share: float = 1.0
    evidence: float = 0.0
    # Whether the evidence is enough for a verdict.
    is_named: bool = False
    # Whether the evidence is enough for a drain.
    is_certain: bool = False
    # Whether it is always low with some partners and never with others, as when their routes differ.
    follows_partners: bool = False
    # Other candidates that explain the same tests as well.
    rivals: list[Candidate] = field(default_factory=list)

    @property
    def is_steady(self) -> bool:
        """Low in most tests. One in ten may be good, as from a node that is not where the topology says."""
        return 2 * len(self.lows) > self.tests and 10 * self.goods <= self.tests

    @property
    def has_own_errors(self) -> bool:
        """Another link's damaged frames can be counted at a port too, but not with every partner."""
        (_, node), lane = self.candidate
        return len({frozenset(each.nodes) for each in self.lows if (node, lane) in each.erring}) > 1

    @property
    def rank(self) -> tuple[bool, float]:
        """Lowest first. A part that is always slow goes before a partner that is slow only with it."""
        return not self.is_steady, -self.evidence

    def accounts_for(self, share: float) -> bool:
        """A result that is far lower than its own must have another cause too."""
        return share >= _ACCOUNTS_DOWN_TO * self.share

    @property
    def is_recurring(self) -> bool:
        """Whether it was low in several rounds and looks slow, though it may not be named."""
        return self.rounds >= _ROUNDS_TO_NAME and self.evidence > 0

    @property
    def rounds(self) -> int:
        """How many rounds its low results came from."""
        return len({each.round for each in self.lows})

    @property
    def groups(self) -> int:
        """How many different pairs, or single nodes, its low results came from."""
        return len({frozenset(each.nodes) for each in self.lows})


class Inference:
    """One metric's observations, and since the last `explain` what they show."""

    def __init__(self, metric: Metric, slow_before: SlowBefore) -> None:
        self.metric = metric
        self._slow_before = slow_before
        self.observations: list[Observation] = []
        self.by_part: dict[PathPart, list[Observation]] = defaultdict(list)
        # By whether the tests are between racks.
        self.scales: dict[bool, Scale] = {}
        # By lane. A lane that says nothing, because its worker was CPU-limited, has no grade.
        self.grades: dict[Observation, dict[str, Grade]] = {}
        # The candidates that have a low result which no stronger candidate explains.
        self.records: dict[Candidate, Record] = {}
        # By test and lane, the part that explains it.
        self.explained: dict[tuple[Observation, str], PathPart] = {}

    def add(self, observation: Observation) -> None:
        self.observations.append(observation)
        for part in observation.parts:
            self.by_part[part].append(observation)

    def of_node(self, node: str) -> list[Observation]:
        return self.by_part.get(PathPart("node", node), [])

    def grade(self) -> Generator[None]:
        """Grades every result. Like `explain`, it yields between steps, so that its caller can pause."""
        self._set_scales()
        yield
        self.grades = {each: self._grade(each) for each in self.observations}
        yield

    def explain(self, explained: dict[tuple[Observation, str], PathPart]) -> Generator[None]:
        """Makes the records, after `grade`. It starts from what other metrics have `explained`."""
        self.explained = explained
        self.records = {}
        lows: dict[str, list[Observation]] = defaultdict(list)
        for observation, grades in self.grades.items():
            if Grade.LOW in grades.values():
                for lane, grade in grades.items():
                    if grade is Grade.LOW and (observation, lane) not in explained:
                        lows[lane].append(observation)
        yield
        rates = _OutlierRates(self, lows)
        for lane in sorted(lows, key=lambda lane: (lane != WHOLE, lane)):
            yield
            self._explain_lane(lane, lows[lane], rates)

    def share(self, observation: Observation, lane: str) -> float:
        """The result as a share of the expected value. For a whole test, that of its median lane."""
        expected = self.scales[observation.between_racks].lanes
        lanes = observation.values if lane == WHOLE else (lane,)
        shares = sorted(observation.values[each] / (expected[each].value or math.inf) for each in lanes)
        return shares[len(shares) // 2]

    def expected(self, record: Record) -> Expectation:
        """What its low results were compared with. For a whole test, that of its median lane."""
        lanes = self.scales[record.lows[0].between_racks].lanes
        lane = record.candidate.lane
        return sorted(lanes.values())[len(lanes) // 2] if lane == WHOLE else lanes[lane]

    def others_were_good(self, record: Record) -> float:
        """The share of good results on the other lanes of its low tests, which took like paths."""
        others = [
            self.grades[each].get(lane) is Grade.GOOD
            for each in record.lows
            for lane in each.values
            if lane != record.candidate.lane
        ]
        return sum(others) / len(others) if others else 1.0

    def evidence_for(self, candidate: Candidate, risk: float) -> float:
        """The evidence needed, so that `risk` is the chance that any healthy part of the run reaches it."""
        lanes = max(len(scale.lanes) for scale in self.scales.values())
        return math.log(len(self.by_part) * (1 if candidate.lane == WHOLE else lanes) / risk)

    def is_beyond_chance(self, record: Record) -> bool:
        """Whether it is worth more rounds, though it may be too little to name the part."""
        return record.evidence >= self.evidence_for(record.candidate, _RISK_OF_MORE_ROUNDS)

    def _set_scales(self) -> None:
        if self.metric.device_kind and self.observations:
            # A healthy fabric carries one port's traffic at full speed, however far it goes.
            scale = scale_of(self.metric, self.observations, self._slow_before, between_racks=False)
            self.scales = {False: scale, True: scale}
            return
        self.scales = {}
        for between_racks in (False, True):
            if alike := [each for each in self.observations if each.between_racks == between_racks]:
                self.scales[between_racks] = scale_of(
                    self.metric, alike, self._slow_before, between_racks=between_racks
                )

    def _grade(self, observation: Observation) -> dict[str, Grade]:
        expected = self.scales[observation.between_racks].lanes
        grades = {}
        for lane, value in observation.values.items():
            own = expected[lane]
            if not own.value:
                # No node got a result, which is a finding about them all. Only a lone failure is this test's.
                if lane not in self.scales[observation.between_racks].shortfalls:
                    grades[lane] = Grade.LOW
            elif value >= own.good_from:
                grades[lane] = Grade.GOOD
            else:
                grades[lane] = Grade.BETWEEN if value >= own.low_below else Grade.LOW
        for lane in observation.bounded:
            if grades.get(lane) is Grade.LOW or observation.values[lane] < self.metric.minimums.get(lane, 0):
                grades.pop(lane, None)
        if len(grades) > 1 and 2 * len(grades) > len(expected):
            return self._with_whole_grade(observation, grades)
        return grades

    def _with_whole_grade(self, observation: Observation, grades: dict[str, Grade]) -> dict[str, Grade]:
        expected = self.scales[observation.between_racks].lanes
        whole = sorted(grades.values())[len(grades) // 2]
        if whole is Grade.LOW:
            # What lowered most lanes says nothing about one, unless that one is low even beside the rest.
            share = self.share(observation, WHOLE)
            grades = {
                lane: grade
                for lane, grade in grades.items()
                if grade is not Grade.LOW or observation.values[lane] < share * expected[lane].low_below
            }
        grades[WHOLE] = whole
        return grades

    def _explain_lane(self, lane: str, lows: Iterable[Observation], rates: "_OutlierRates") -> None:
        """Chooses greedily. A record is made again when its turn comes, since others may explain it."""
        parts = dict.fromkeys(part for each in lows for part in each.parts)
        records = (self._record(Candidate(part, lane), rates) for part in parts)
        heap = [(record.rank, position, record.candidate) for position, record in enumerate(records)]
        heapq.heapify(heap)
        weaker = []
        while heap:
            _, position, candidate = heapq.heappop(heap)
            record = self._record(candidate, rates)
            if heap and record.rank > heap[0][0]:
                heapq.heappush(heap, (record.rank, position, candidate))
            elif record.is_named or (record.is_steady and record.groups > 1):
                rivals = self._rivals(record, rates)
                if not record.is_steady and any(rival.is_steady for rival in rivals):
                    # That rival has had too few tests to be named yet.
                    weaker.append(candidate)
                    continue
                record.rivals = [rival.candidate for rival in rivals]
                self.records[candidate] = record
                self._mark_explained(record)
            else:
                weaker.append(candidate)
        for candidate in weaker:
            record = self._record(candidate, rates)
            if record.evidence > 0 or (record.lows and candidate.part.kind == "node"):
                record.is_named = False
                self.records[candidate] = record

    def _mark_explained(self, record: Record) -> None:
        part, lane = record.candidate
        for each in self.by_part[part] if record.is_steady else record.lows:
            if lane not in self.grades[each]:
                continue
            if part.kind == "node" or record.accounts_for(self.share(each, lane)):
                self.explained.setdefault((each, lane), part)

    def _record(self, candidate: Candidate, rates: "_OutlierRates") -> Record:
        part, lane = candidate
        record = Record(candidate)
        counted = []
        for each in self.by_part[part]:
            grade = self.grades[each].get(lane)
            if grade is None or (each, lane) in self.explained:
                continue
            counted.append(each)
            if grade is Grade.LOW:
                record.lows.append(each)
            elif grade is Grade.GOOD:
                record.goods += 1
        record.tests = len(counted)
        # A switch or a link that is slow half of the time could not be told from a few slow ports on it.
        if not record.lows or (part.kind != "node" and not record.is_steady):
            return record
        record.share = statistics.median_high(self.share(each, lane) for each in record.lows)
        if part.kind != "node" and not record.share and any(self.share(each, lane) for each in counted):
            # A switch or a link that stopped traffic would have let none through.
            return record
        record.follows_partners = not record.is_steady and _follows_partners(record, counted)
        rate = rates.beside(record, counted)
        if record.has_own_errors or (self.metric.is_of_rails and not record.share):
            # Congestion neither damages frames nor stops them, however common low results are on such routes.
            rate = _LEAST_OUTLIER_RATE
        record.evidence = self._evidence(record, rate)
        record.is_named = self._may_name(record, rate)
        needed_to_drain = self.evidence_for(candidate, RISK_OF_DRAIN)
        record.is_certain = record.rounds >= ROUNDS_TO_DRAIN and record.evidence >= needed_to_drain
        return record

    def _evidence(self, record: Record, outlier_rate: float) -> float:
        lows = len(record.lows)
        if record.is_steady:
            if self.metric.arity > 1:
                # The tests of a pair in one round may all take one route, so they count once.
                lows = len({(each.round, each.nodes) for each in record.lows})
            return lows * -math.log(outlier_rate)
        if outlier_rate >= _INTERMITTENT_RATE:
            return 0.0
        for_each_low = math.log(_INTERMITTENT_RATE / outlier_rate)
        for_each_other = math.log((1 - _INTERMITTENT_RATE) / (1 - outlier_rate))
        return lows * for_each_low + (record.tests - lows) * for_each_other

    def _may_name(self, record: Record, outlier_rate: float) -> bool:
        needed = self.evidence_for(record.candidate, RISK_OF_WARNING)
        if record.evidence < needed or record.rounds < _ROUNDS_TO_NAME:
            return False
        if record.is_steady:
            return True
        # Noise takes a part that is near the threshold to both sides of it, but never far.
        expected = self.expected(record)
        is_far_below = record.share * expected.value < 2 * expected.low_below - expected.good_from
        # The rounds alone must show that a fault comes and goes, since one event can spoil a whole round.
        return (record.goods > 1 or is_far_below) and record.rounds * -math.log(outlier_rate) >= needed

    def _rivals(self, record: Record, rates: "_OutlierRates") -> list[Record]:
        """The other parts that were in all of its low tests, and whose own record is no different."""
        shared = Counter(part for each in record.lows for part in each.parts)
        others = (
            self._record(Candidate(part, record.candidate.lane), rates)
            for part, count in shared.items()
            if count == len(record.lows)
            and part != record.candidate.part
            and Candidate(part, record.candidate.lane) not in self.records
        )
        return [
            other for other in others if other.evidence > 0 and (other.goods == 0 or not record.is_steady)
        ]


def _follows_partners(record: Record, counted: Iterable[Observation]) -> bool:
    tests = Counter(frozenset(each.nodes) for each in counted)
    lows = Counter(frozenset(each.nodes) for each in record.lows)
    repeated = [pair for pair, count in tests.items() if count >= _TESTS_TO_SHOW_BOTH_WAYS]
    return len(repeated) > 1 and all(lows[pair] in (0, count) for pair, count in tests.items())


class _OutlierRates:
    """How often healthy parts give a low result, apart for whole tests and for tests that left their rack."""

    def __init__(self, inference: Inference, lows: dict[str, list[Observation]]) -> None:
        self._inference = inference
        # Both by whether it is a whole test's grade, and whether the test is local.
        self._tests: Counter[tuple[bool, bool]] = Counter()
        self._lows: Counter[tuple[bool, bool]] = Counter()
        for observation, grades in inference.grades.items():
            self._tests[True, observation.is_local] += WHOLE in grades
            self._tests[False, observation.is_local] += len(grades) - (WHOLE in grades)
        # The low results of a device that is always low are no outliers. A collective's may be its route's.
        self._left_out: set[tuple[Observation, str]] = set()
        for lane, own in lows.items():
            counts = Counter(node for each in own for node in each.nodes)
            slow = {node for node, count in counts.items() if count > 1 and self._is_never_good(node, lane)}
            for each in own:
                if slow.isdisjoint(each.nodes) or (len(each.nodes) > 1 and not lane):
                    self._lows[lane == WHOLE, each.is_local] += 1
                else:
                    self._tests[lane == WHOLE, each.is_local] -= 1
                    self._left_out.add((each, lane))

    def beside(self, record: Record, counted: Collection[Observation]) -> float:
        """The rate for this record's tests, from the rest of the run.

        It is no less than that of the other lanes in the same tests, which took like paths at the same time.
        """
        lane = record.candidate.lane
        own_lows = Counter(each.is_local for each in record.lows if (each, lane) not in self._left_out)
        rate = 0.0
        for is_local, count in Counter(each.is_local for each in counted).items():
            key = (lane == WHOLE, is_local)
            lows = self._lows[key] - own_lows[is_local]
            # Two standard errors above the rate that was seen, which matters while there are few tests.
            upper = (lows + 2 * math.sqrt(lows) + 1) / (self._tests[key] - own_lows[is_local] + _PRIOR_TESTS)
            rate += upper * count / len(counted)
        if self._inference.metric.arity > 1 and lane != WHOLE:
            rate = max(rate, self._on_other_lanes(lane, counted))
        return min(0.99, max(_LEAST_OUTLIER_RATE, rate))

    def _on_other_lanes(self, lane: str, observations: Iterable[Observation]) -> float:
        tests = 0
        lows = 0
        for each in observations:
            for other, grade in self._inference.grades[each].items():
                if other not in (lane, WHOLE) and (each, other) not in self._left_out:
                    tests += 1
                    lows += grade is Grade.LOW
        return lows / tests if tests else 0.0

    def _is_never_good(self, node: str, lane: str) -> bool:
        grades = self._inference.grades
        return all(grades[each].get(lane) is not Grade.GOOD for each in self._inference.of_node(node))
