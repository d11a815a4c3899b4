"""The fewest slow parts that explain one gauge's figures.

A figure is as low as the slowest part that it depends on. Evidence is in nats: how much likelier the
figures are with a cause than without. Any test can be spoilt by chance, so none is worth more than _CAP.
"""

import heapq
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from railwatch.checks.search.layout import Layout, Part
from railwatch.checks.search.metric import DEEPEST, Metric, Observation, Scale, scale_of

_CAP = 5.0
# Beyond the logarithm of the number of parts that could have been blamed.
_SURE = 6.0
_WORTH_A_RETRY = 0.5
_WORTH_KEEPING = 2.0
# Over the best other explanation of the same figures.
_LEAD = 4.0
_LOW_SIGMAS = 1.6
# A part that is slow half of the time gives these, for a bad test and for a good one.
_BAD, _GOOD = _CAP - math.log(2), -math.log(2)
_FLAKY_RETRY = 3.0
# Two bad tests in a row are too common, of a part that is slow only now and then.
_LEAST_TESTS = 3
# If so many of a part's tests were all spoilt by others, the next would be too.
_MOST_HIDDEN_TESTS = 6


class Suspect(NamedTuple):
    part: Part
    # None for all of its lanes.
    lane: str | None


@dataclass(eq=False)
class Cause:
    suspect: Suspect
    level: float = 0.0
    # Of every lane, which decides between causes; and with each test capped, which decides belief.
    gain: float = 0.0
    evidence: float = 0.0
    support: list[Observation] = field(default_factory=list)
    # The number of tests in which it was clearly sound.
    sound: int = 0
    # It costs less than a fault does.
    slight: bool = False
    sure: bool = False
    flaky: bool = False
    rivals: list[Suspect] = field(default_factory=list)


class Explanation(NamedTuple):
    scales: dict[bool, Scale]
    # Those that are sure, those that two tests or more point to, and those that are flaky.
    causes: list[Cause]
    # What is worth another test, and the evidence against it.
    open: dict[Suspect, float]


class Inference:
    def __init__(self, gauge: Metric, layout: Layout, mistrusted: Container[str] = ()) -> None:
        self.gauge, self._layout, self._mistrusted = gauge, layout, mistrusted
        self.figures: list[Observation] = []
        self.parts: dict[Observation, list[Part]] = {}
        self.by_part: dict[Part, list[Observation]] = defaultdict(list)
        self._lanes: set[str] = set()

    def add(self, figure: Observation) -> None:
        self.figures.append(figure)
        self._lanes.update(figure.logs)
        self.parts[figure] = self._layout.parts(figure.nodes)
        for part in self.parts[figure]:
            self.by_part[part].append(figure)

    def is_trusted(self, figure: Observation) -> bool:
        """Nodes that an earlier check found slow would pass by each other's figures."""
        return not any(node in self._mistrusted for node in figure.nodes)

    def explain(self, blamed: Iterable[Part]) -> Explanation:
        """What depends on a part that a finer gauge has `blamed` has its cause already."""
        self._left_out = {figure for part in blamed for figure in self.by_part.get(part, ())}
        figures = [figure for figure in self.figures if figure not in self._left_out]
        self._scales = {}
        for far in {figure.far for figure in figures}:
            like = [figure for figure in figures if figure.far == far]
            trusted = list(filter(self.is_trusted, like))
            # A mistrusted node's figures may raise what is usual, and never lower it.
            peers = (trusted, like) if 0 < len(trusted) < len(like) else (like,)
            self._scales[far] = max(scale_of(self.gauge, each, far) for each in peers)
        self._covering: dict[Observation, list[Cause]] = defaultdict(list)
        suspects = self._suspects(figures)
        causes = self._choose(suspects)
        for cause in causes:
            self._weigh(cause, suspects)
        for cause in causes:
            if not cause.sure and len(cause.support) < 2:
                self._uncover(cause)
        return self._conclude([cause for cause in causes if cause.sure or len(cause.support) > 1], suspects)

    def _suspects(self, figures: list[Observation]) -> dict[Suspect, None]:
        lows: Counter[Suspect] = Counter()
        for figure in figures:
            scale = self._scales[figure.far]
            line = scale.usual - _LOW_SIGMAS * scale.noise
            if min(figure.logs.values()) < line:
                low: list[str | None] = [lane for lane, value in figure.logs.items() if value < line]
                low += [None] * (len(self._lanes) > 1 and len(low) > max(1, len(figure.logs) / 2))
                lows.update(Suspect(part, lane) for part in self.parts[figure] for lane in low)
        return {suspect: None for suspect, count in lows.items() if self._may_be_slow(suspect, count)}

    def _may_be_slow(self, suspect: Suspect, lows: int) -> bool:
        """A quick way to drop the many that were low once by chance."""
        figures, lane = self._figures(suspect.part), suspect.lane
        if suspect.part.kind != "node":
            # A switch or a link that is slow lowers everything that crosses it.
            return 2 * lows >= len(figures)
        if lane is None:
            return True
        total, scale = 0.0, self._scales[figures[0].far]
        for figure in figures:
            level = (
                min(0.0, figure.logs[lane] - self._scales[figure.far].usual) if lane in figure.logs else 0.0
            )
            if level < scale.limit:
                return True
            total += level - scale.limit / 2
        return total < 0

    def _figures(self, part: Part) -> list[Observation]:
        figures = self.by_part[part]
        return [figure for figure in figures if figure not in self._left_out] if self._left_out else figures

    def _cells(
        self, suspect: Suspect, without: Cause | None
    ) -> Iterator[tuple[Observation, float, float, float]]:
        """Each figure that depends on it: its level, the level that other causes give it, and its noise."""
        for figure in self._figures(suspect.part):
            scale, others = self._scales[figure.far], self._covering.get(figure, ())
            for lane in figure.logs if suspect.lane is None else {suspect.lane} & figure.logs.keys():
                due = min(
                    (c.level for c in others if c is not without and c.suspect.lane in (None, lane)),
                    default=0.0,
                )
                yield figure, max(DEEPEST, figure.logs[lane] - scale.usual), due, scale.noise

    def _fit(self, suspect: Suspect, without: Cause | None = None) -> Cause:
        cells, cause = list(self._cells(suspect, without)), Cause(suspect)
        telling = [
            level for _, level, due, noise in cells if not due or level < due - 3 * _spread(due, noise)
        ]
        if not telling:
            return cause
        middle, (first, *_, noise) = statistics.median_high(telling), cells[0]
        near = [each for each in telling if abs(each - middle) <= 3 * _spread(middle, noise)]
        level = sum(near) / len(near)
        limit = self._scales[first.far].limit
        cause.level, cause.slight = min(level, limit), level > limit
        gains: dict[Observation, float] = defaultdict(float)
        against: Counter[Observation] = Counter()
        for figure, level, due, noise in cells:
            gain = _loss(level, due, noise) - _loss(level, min(due, cause.level), noise)
            gains[figure] += gain
            if gain < -1:
                against[figure] += 1
        # Several slow parts within a large one must not pass for it.
        # A test in which a whole node was sound says only that its fault comes and goes.
        is_node = suspect.part.kind == "node"
        partly = sum(n for figure, n in against.items() if not is_node or n < len(figure.logs) - 1)
        if (suspect.lane is None or not is_node) and partly > 0.1 * len(telling):
            return cause
        cause.gain = sum(gains.values())
        cause.evidence = sum(max(-_CAP, min(_CAP, gain)) for gain in gains.values())
        cause.support = [figure for figure, gain in gains.items() if gain > 1]
        cause.sound = sum(gain < 1 - _CAP for gain in gains.values())
        return cause

    def _choose(self, suspects: Iterable[Suspect]) -> list[Cause]:
        """Greedily. A cause's gain only falls as others are chosen, so most need no second look."""
        fitted = (self._fit(suspect) for suspect in suspects)
        heap = [
            (-cause.gain, order, cause.suspect)
            for order, cause in enumerate(fitted)
            if cause.gain > _WORTH_KEEPING
        ]
        heapq.heapify(heap)
        chosen = []
        while heap:
            _, order, suspect = heapq.heappop(heap)
            if (cause := self._fit(suspect)).gain <= _WORTH_KEEPING:
                continue
            if heap and cause.gain < -heap[0][0] - 1e-9:
                heapq.heappush(heap, (-cause.gain, order, suspect))
                continue
            chosen.append(cause)
            for figure in self._figures(suspect.part):
                self._covering[figure].append(cause)
        for cause in chosen[:]:
            if self._fit(cause.suspect, without=cause).gain <= _WORTH_KEEPING:
                self._uncover(cause)
                chosen.remove(cause)
        return chosen

    def _uncover(self, cause: Cause) -> None:
        for figure in self._figures(cause.suspect.part):
            self._covering[figure].remove(cause)

    def _needed(self, suspect: Suspect) -> float:
        parts = len(self._layout.above if suspect.part.kind == "node" else self._layout.below)
        return _SURE + math.log(max(16, parts * (1 if suspect.lane is None else len(self._lanes))))

    def _weigh(self, cause: Cause, suspects: dict[Suspect, None]) -> None:
        suspect, alone = cause.suspect, self._fit(cause.suspect, without=cause)
        cause.evidence, cause.support, cause.slight = alone.evidence, alone.support, alone.slight
        if len(cause.support) < 2:
            return
        shared = Counter(part for figure in cause.support for part in self.parts[figure])
        others = (Suspect(part, suspect.lane) for part, n in shared.items() if n >= len(cause.support) - 1)
        cause.rivals = [
            other
            for other in others
            if other != suspect
            and other in suspects
            and self._fit(other, without=cause).gain > alone.gain - _LEAD
        ]
        # In a small rack, two slow nodes can be in every pair of two rounds.
        small = suspect.part.kind == "switch" and len(self._layout.below[suspect.part.name]) < 8
        repeated = len({figure.round for figure in cause.support}) >= 2 + small
        # A node that was sound in some tests is flaky, which drains nothing.
        repeated &= len(cause.support) >= _LEAST_TESTS + 4 * alone.sound * (suspect.part.kind == "node")
        repeated &= suspect.part.kind == "node" or any(map(self.is_trusted, cause.support))
        repeated &= suspect.part.kind != "switch" or not self._may_be_two_links(cause)
        cause.sure = (
            cause.evidence >= self._needed(suspect) and repeated and not cause.rivals and not cause.slight
        )

    def _may_be_two_links(self, cause: Cause) -> bool:
        """Whether two of a switch's links are in all its slow tests, and a test could avoid both."""
        below = set(self._layout.children.get(cause.suspect.part.name, ()))
        if not 4 <= len(below) <= 8:
            return False
        tests = {self._layout.sides(*figure.nodes) & below for figure in cause.support}
        telling = {side for sides in tests for side in sides}
        return len(telling) >= 4 and any(
            all(not sides.isdisjoint(two) for sides in tests) for two in itertools.combinations(telling, 2)
        )

    def _conclude(self, causes: list[Cause], suspects: Iterable[Suspect]) -> Explanation:
        own, open_, fitful = {cause.suspect: cause for cause in causes}, dict[Suspect, float](), []
        for suspect in suspects:
            cause = own.get(suspect)
            if cause and cause.sure:
                continue
            fitted = self._fit(suspect, without=cause)
            if fitted.gain > _WORTH_A_RETRY:
                open_[suspect] = fitted.evidence
            if (
                suspect.part.kind == "node"
                and (now_and_then := self._fit_flaky(suspect, cause)).evidence > _FLAKY_RETRY
            ):
                open_[suspect] = max(open_.get(suspect, 0), now_and_then.evidence)
                fitful += [now_and_then] * now_and_then.flaky
        for cause in causes:
            open_ |= dict.fromkeys(cause.rivals, cause.evidence)
            open_ = dict.fromkeys(self._hidden_by(cause), 0.0) | open_ if cause.sure else open_
        spent: set[tuple[Observation, str | None]] = set()
        for cause in sorted(fitful, key=lambda each: (-each.evidence, each.suspect.lane is not None)):
            lanes = (None, cause.suspect.lane)
            if sum(spent.isdisjoint((figure, lane) for lane in lanes) for figure in cause.support) > 1:
                spent.update((figure, cause.suspect.lane) for figure in cause.support)
                causes = [other for other in causes if other.suspect != cause.suspect] + [cause]
        return Explanation(self._scales, causes, open_)

    def _hidden_by(self, cause: Cause) -> Iterator[Suspect]:
        """What has had no test that a culprit did not slow, and could have one."""
        (kind, name), lane = cause.suspect
        within = {Part("link", each) for each in (name, *self._layout.children.get(name, ()))}
        within |= {Part("node", node) for node in self._layout.racks.get(name, ())}
        for part in dict.fromkeys(part for figure in cause.support for part in self.parts[figure]):
            figures = self._figures(part)
            if len(figures) < _MOST_HIDDEN_TESTS and (kind != "switch" or part not in within):
                causes = [{c.suspect.part for c in self._covering[f] if c.sure} for f in figures]
                if all(own and part not in own for own in causes):
                    yield Suspect(part, lane)

    def _fit_flaky(self, suspect: Suspect, without: Cause | None) -> Cause:
        levels: dict[Observation, list[float]] = defaultdict(list)
        for figure, level, due, _ in self._cells(suspect, without):
            levels[figure] += [level] * (not due)
        tests = {figure: statistics.median_high(own) for figure, own in levels.items() if own}
        lines = {far: min(scale.limit, -3.5 * scale.noise) for far, scale in self._scales.items()}
        bad = [figure for figure, level in tests.items() if level < lines[figure.far]]
        cause = Cause(suspect, evidence=_BAD * len(bad) + _GOOD * (len(tests) - len(bad)), support=bad)
        if 1 < len(bad) < len(tests):
            cause.level = statistics.median(tests[figure] for figure in bad)
            partners = len({figure.nodes for figure in bad}) > 1 or self.gauge.arity == 1
            cause.flaky = partners and cause.evidence >= self._needed(suspect) - 2
        return cause


def _spread(level: float, noise: float) -> float:
    """A fault's own cost varies, the more so the worse it is."""
    return max(noise, -0.25 * level)


def _loss(level: float, due: float, noise: float) -> float:
    """A figure above what is sound counts as sound."""
    return min(_CAP, ((min(level, 0.0) - due) / _spread(due, noise)) ** 2 / 2)
