"""Chooses the tests of each round of the search for culprits, from nothing but the results so far.

The caller asks for `next_round`, runs its tests and `record`s their results, until a round is empty. For
each round, `inference` first explains the results so far. Each node then gets a *need*, with an urgency,
for a test alone and for a test in a pair: because it has not had that test yet, or because it is suspect.
Suspect switches and links get needs too. A node can be in only one test of a round, so nodes are handed out
in this order: urgent tests alone, pairs that cross switches and links, other tests alone, and pairs for the
nodes that still need a partner. A partner is chosen by a cost, which is highest if the partner is suspect on
the same GPU or rail. So a healthy fleet has every node tested alone and in its rack, and every link
crossed. A suspect is retested until it is a culprit or has passed, or the rounds run out.

The constants are our choice, tuned on the simulator in bench/culprits.py.
"""

import functools
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from railwatch.checks.search.inference import Cause, Explanation, Inference
from railwatch.checks.search.layout import Layout, PathPart
from railwatch.checks.search.metric import Metric, Observation
from railwatch.checks.search.pairing import Cost, Pairing

MAX_ROUNDS = 8
# How often each link is crossed before anything is suspect, and in each round while it is suspect.
_CROSSINGS = 2
_MAX_PAIRS_OF_A_RACK = 8
# A metric's arity.
_ALONE = 1
_PAIRED = 2
# Urgencies. A test that the node never had goes first, then one that can name a device, then any other.
_UNTESTED = 1000.0
_NAMES_DEVICE = 100.0
# A partner's costs: it was paired with this node before, it needs a test alone, or it would spoil the result.
_PAIRED_BEFORE = 1.0
_HAS_OWN_TEST = 2.0
_SPOILS = 8.0


class Reach(StrEnum):
    """Which pairs are tested before anything is suspect."""

    ALL = "all"
    WITHIN_RACKS = "within racks"
    BETWEEN_RACKS = "between racks"
    BETWEEN_BLOCKS = "between blocks"


class PlannedTest(NamedTuple):
    nodes: tuple[str, ...]
    metrics: tuple[str, ...]


@dataclass
class _Need:
    urgency: float = 0.0
    metrics: dict[str, None] = field(default_factory=dict)

    def add(self, metric: str, urgency: float) -> None:
        self.urgency = max(self.urgency, urgency)
        self.metrics[metric] = None


# By node, and then by arity.
_NodeNeeds = dict[str, dict[int, _Need]]


class Search:
    """One search, among nodes of the same hardware.

    Everything is tested `passes` times whatever it shows. A node that `failed_before` gets two at least.
    """

    def __init__(
        self,
        layout: Layout,
        metrics: Sequence[Metric],
        seed: object,
        reach: Reach = Reach.ALL,
        passes: int = 1,
        retries: bool = True,
        failed_before: Collection[str] = (),
    ) -> None:
        self.layout = layout
        self.rounds = 0
        # Metrics that can name a device come first, since their culprits explain the other metrics' results.
        self.inferences = {
            metric.name: Inference(metric, layout, failed_before)
            for metric in sorted(metrics, key=lambda each: (not each.device_kind, each.arity))
        }
        # By node and metric, the lanes that must each be measured.
        self.lanes: dict[tuple[str, str], set[str]] = {}
        self._metrics = {name: inference.metric for name, inference in self.inferences.items()}
        self._rng = random.Random(str(seed))
        self._reach = reach
        self._passes = passes
        self._retries = retries
        self._failed_before = failed_before
        self._most_rounds = MAX_ROUNDS + 3 * (passes - 1)
        self._block_of = {node: block for block, nodes in layout.blocks.items() for node in nodes}
        # By metric, the nodes that cannot run its test.
        self._unable: dict[str, set[str]] = {name: set() for name in self.inferences}
        # The nodes that were drawn to represent a rack, a block or a link.
        self._drawn: set[str] = set()
        # By node and metric.
        self._tries: Counter[tuple[str, str]] = Counter()
        self._past_pairs: set[frozenset[str]] = set()
        # By link or block.
        self._times_crossed: Counter[str] = Counter()
        # By node.
        self._tests_outside_rack: Counter[str] = Counter()
        self._pairs_by_sides: Counter[frozenset[str]] = Counter()
        self._suspect_lanes: dict[str, set[str | None]] = {}
        self._explained: dict[str, Explanation] | None = None

    def record(self, metric: str, nodes: tuple[str, ...], values: Mapping[str, float]) -> None:
        """A lane that failed has 0. One that could not be measured is left out."""
        inference = self.inferences[metric]
        if values:
            between_racks = (
                inference.metric.by_distance and len(nodes) > 1 and bool(self.layout.uplinks(*nodes))
            )
            inference.add(Observation(self.rounds, nodes, values, between_racks))
            self._explained = None

    def drop(self, node: str, metric: str | None = None) -> None:
        """The node cannot run this metric's test or, without a metric, any test."""
        for name in [metric] if metric else self.inferences:
            self._unable[name].add(node)

    def is_unable(self, node: str, metric: str) -> bool:
        return node in self._unable[metric]

    def requires(self, node: str, name: str) -> bool:
        """Whether the plan calls for this test of the node, whatever the other tests show."""
        metric = self._metrics[name]
        return self._is_for_every_node(metric) or (not metric.on_demand and node in self._drawn)

    def unmeasured(self, node: str, metric: str) -> set[str]:
        """The node's lanes that have no result, as when its partner's port on that rail is down."""
        observations = self.inferences[metric].by_part.get(PathPart("node", node), ())
        return self.lanes.get((node, metric), set()).difference(*(each.logs for each in observations))

    @property
    def explained(self) -> dict[str, Explanation]:
        """By metric."""
        if self._explained is None:
            self._explained = {}
            blamed: set[PathPart] = set()
            for name, inference in self.inferences.items():
                explanation = inference.explain(set() if inference.metric.device_kind else blamed)
                self._explained[name] = explanation
                blamed.update(cause.candidate.part for cause in explanation.causes if not cause.is_slight)
        return self._explained

    def next_round(self) -> list[PlannedTest]:
        """Empty when the search is over."""
        if self.rounds >= self._most_rounds:
            return []
        needs, fabric_needs = self._needs()
        self._suspect_lanes = self._find_suspect_lanes()
        pairing = Pairing(self.layout, self.layout.above, self._rng, self._pairs_by_sides)
        tests = []

        def test_alone(nodes: Iterable[str]) -> None:
            for node in nodes:
                if node in pairing.free:
                    tests.append(PlannedTest(pairing.take(node), tuple(needs[node][_ALONE].metrics)))

        alone_first = [
            node
            for node, own in needs.items()
            if _ALONE in own and (_PAIRED not in own or own[_ALONE].urgency >= own[_PAIRED].urgency)
        ]
        test_alone(node for node in alone_first if needs[node][_ALONE].urgency > _NAMES_DEVICE + 4)
        pairs = self._retest_fabric(pairing, needs, fabric_needs)
        pairs += self._first_crossings(pairing, needs, pairs)
        test_alone(alone_first)
        pairs += self._partners(pairing, needs)
        # A node that has found no partner can still have its other test.
        test_alone(node for node, own in needs.items() if _ALONE in own)
        for pair in pairs:
            if metrics := self._metrics_of(pair, needs):
                tests.append(PlannedTest(pair.nodes, metrics))
            self._past_pairs.add(frozenset(pair.nodes))
            self._times_crossed.update(self._units_crossed(pair.nodes))
            if self.layout.uplinks(*pair.nodes):
                self._tests_outside_rack.update(pair.nodes)
        self._tries.update((node, name) for test in tests for node in test.nodes for name in test.metrics)
        if tests:
            self.rounds += 1
        return tests

    def _metrics_of(self, pair: PlannedTest, needs: _NodeNeeds) -> tuple[str, ...]:
        """Those that it was formed for, and those that either node needs, if both nodes can run them."""
        wanted = set(pair.metrics)
        for node in pair.nodes:
            if _PAIRED in needs.get(node, ()):
                wanted.update(needs[node][_PAIRED].metrics)
        return tuple(
            name for name in self._metrics if name in wanted and self._unable[name].isdisjoint(pair.nodes)
        )

    def _is_for_every_node(self, metric: Metric) -> bool:
        if metric.on_demand:
            return False
        return metric.arity == _ALONE or self._reach in (Reach.ALL, Reach.WITHIN_RACKS)

    def _certain_causes(self) -> list[tuple[Metric, Cause]]:
        causes = (
            (self._metrics[name], cause) for name, each in self.explained.items() for cause in each.causes
        )
        return [(metric, cause) for metric, cause in causes if cause.is_certain]

    def _needs(self) -> tuple[_NodeNeeds, dict[PathPart, _Need]]:
        """Those of nodes, and those of switches and links."""
        needs: _NodeNeeds = defaultdict(lambda: defaultdict(_Need))
        fabric_needs: dict[PathPart, _Need] = defaultdict(_Need)
        slow_throughout = {
            cause.candidate.part.name
            for metric, cause in self._certain_causes()
            if metric.device_kind and cause.candidate.lane is None and cause.candidate.part.kind == "node"
        }
        on_demand = [metric for metric in self._metrics.values() if metric.on_demand]

        def need(node: str, metric: Metric, urgency: float) -> None:
            if node not in self._unable[metric.name] and node not in slow_throughout:
                needs[node][metric.arity].add(metric.name, urgency)

        for name, metric in self._metrics.items():
            if self._is_for_every_node(metric):
                for node in self.layout.above:
                    if self._is_untested(node, name):
                        need(node, metric, _UNTESTED)
            if not self._retries:
                continue
            for (part, _), evidence in self.explained[name].undecided.items():
                if part.kind == "node":
                    need(part.name, metric, _base_urgency(metric) + evidence)
                else:
                    fabric_needs[part].add(name, evidence)
            if metric.device_kind:
                continue
            # A slow collective is traced to a device by the tests that can name one.
            for cause in self.explained[name].causes:
                part = cause.candidate.part
                for finer in on_demand:
                    if part.kind == "node" and self._is_untested(part.name, finer.name):
                        need(part.name, finer, _NAMES_DEVICE + 10)
        return dict(needs), fabric_needs

    def _is_untested(self, node: str, metric: str) -> bool:
        """A test that gave no result, or none for some lane, is tried once more."""
        inference = self.inferences[metric]
        observations = inference.by_part.get(PathPart("node", node), ())
        tries = self._tries[node, metric]
        passes = self._passes
        if node in self._failed_before:
            passes = max(passes, 2)
        elif self._failed_before and not any(map(inference.is_reference, observations)):
            # The expected value must come from a pair in which neither node failed before.
            return tries <= passes + 2
        is_lacking = len(observations) < passes or bool(self.unmeasured(node, metric))
        return is_lacking and tries <= passes

    def _find_suspect_lanes(self) -> dict[str, set[str | None]]:
        """By node, the lanes on which it would spoil a partner's result. None stands for all lanes."""
        lanes: dict[str, set[str | None]] = defaultdict(set, {node: {None} for node in self._failed_before})
        for name, metric in self._metrics.items():
            candidates = [cause.candidate for cause in self.explained[name].causes]
            if metric.arity == _PAIRED:
                candidates += self.explained[name].undecided
            for part, lane in candidates:
                if part.kind == "node":
                    lanes[part.name].add(lane or None)
        return lanes

    def _is_in_tiny_rack(self, node: str) -> bool:
        return len(self.layout.racks[self.layout.above[node][0]]) < 4

    def _units_crossed(self, nodes: tuple[str, ...]) -> list[str]:
        """A *unit* is what the plan wants crossed: a block, or else the link upwards from a switch."""
        if self._reach is not Reach.BETWEEN_BLOCKS:
            return self.layout.uplinks(*nodes)
        blocks = [self._block_of[node] for node in nodes]
        return blocks if blocks[0] != blocks[1] else []

    def _routine_pair_metrics(self) -> tuple[str, ...]:
        return tuple(
            name for name, each in self._metrics.items() if each.arity == _PAIRED and not each.on_demand
        )

    def _crossing_cost(self, needs: _NodeNeeds) -> Cost:
        """The cost of taking a node for a test of a switch or a link."""
        routine = self._routine_pair_metrics()
        parts = (cause.candidate.part for _, cause in self._certain_causes())
        slow_fabric = {part.name for part in parts if part.kind != "node"}

        def cost(node: str) -> float | None:
            if all(node in self._unable[name] for name in routine):
                return None
            urgency = max((need.urgency for need in needs.get(node, {}).values()), default=0.0)
            if urgency >= _UNTESTED:
                # Pairs within its rack come first. But in a tiny rack it could be left without a partner.
                return 0.0 if self._is_in_tiny_rack(node) and self.rounds > 1 else None
            total = urgency % _NAMES_DEVICE
            if self._is_in_tiny_rack(node):
                total += _PAIRED_BEFORE * self._tests_outside_rack[node]
            suspect_lanes = self._suspect_lanes.get(node, ())
            total += len(suspect_lanes)
            if None in suspect_lanes:
                total += _SPOILS
            if not slow_fabric.isdisjoint(self.layout.above[node]):
                total += 1
            return total

        return cost

    def _retest_fabric(
        self, pairing: Pairing, needs: _NodeNeeds, fabric_needs: dict[PathPart, _Need]
    ) -> list[PlannedTest]:
        """Pairs through the suspect switches and links. A suspect leaf adds to its nodes' `needs` instead."""
        cost = self._crossing_cost(needs)
        tests = []
        for part, need in sorted(
            fabric_needs.items(), key=lambda item: (item[0].kind == "link", -item[1].urgency)
        ):
            metrics = tuple(need.metrics)
            if part.kind != "switch" or self.layout.children.get(part.name):
                tests += [PlannedTest(pair, metrics) for pair in pairing.across(part, cost, _CROSSINGS)]
                continue
            nodes = self.layout.racks[part.name]
            if (
                len(nodes) == 2
                and frozenset(nodes) not in self._past_pairs
                and pairing.free.issuperset(nodes)
            ):
                # Only this pair tells the leaf from its link upwards.
                tests.append(PlannedTest(pairing.take(*nodes), metrics))
            count = 2 * _MAX_PAIRS_OF_A_RACK if need.urgency > 5 else 2
            for node in self._rng.sample(nodes, min(count, len(nodes))):
                own = needs.setdefault(node, defaultdict(_Need))
                for name in metrics:
                    own[_PAIRED].add(name, _base_urgency(self._metrics[name]) + 1)
        return tests

    def _first_crossings(
        self, pairing: Pairing, needs: _NodeNeeds, planned: list[PlannedTest]
    ) -> list[PlannedTest]:
        """Pairs across the units that neither earlier rounds nor the `planned` pairs cross often enough."""
        metrics = self._routine_pair_metrics()
        if not metrics:
            return []
        cost = self._crossing_cost(needs)
        crossed = self._times_crossed + Counter(
            unit for test in planned for unit in self._units_crossed(test.nodes)
        )
        tests = []
        for unit in self._units_to_cross():
            missing = _CROSSINGS * self._passes - crossed[unit]
            # A unit that has been crossed once for each pass does not cost the search another round.
            if missing <= 0 or self._times_crossed[unit] >= self._passes:
                continue
            for pair in self._cross(pairing, unit, cost, missing):
                crossed.update(self._units_crossed(pair))
                tests.append(PlannedTest(pair, metrics))
                self._drawn.update(pair)
        return tests

    def _units_to_cross(self) -> list[str]:
        match self._reach:
            case Reach.ALL:
                return sorted(self.layout.parents, key=lambda switch: -len(self.layout.below[switch]))
            case Reach.BETWEEN_RACKS:
                return list(self.layout.racks)
            case Reach.BETWEEN_BLOCKS:
                return list(self.layout.blocks)
        return []

    def _cross(self, pairing: Pairing, unit: str, cost: Cost, count: int) -> list[tuple[str, ...]]:
        if self._reach is not Reach.BETWEEN_BLOCKS:
            return pairing.across(PathPart("link", unit), cost, count)
        blocks = self.layout.blocks
        others = [name for name in blocks if name != unit]
        if not others:
            return []
        pairs = [pairing.between(blocks[unit], blocks[self._rng.choice(others)], cost) for _ in range(count)]
        return [pair for pair in pairs if pair]

    def _partners(self, pairing: Pairing, needs: _NodeNeeds) -> list[PlannedTest]:
        def priority(node: str) -> tuple[float, int, float]:
            urgency = needs[node][_PAIRED].urgency
            # Only one node of a small rack can have an outside partner in a round, so suspects take turns.
            return -(urgency // _NAMES_DEVICE), self._tests_outside_rack[node], -urgency

        waiting = [node for node, own in needs.items() if _PAIRED in own]
        self._rng.shuffle(waiting)
        tests = []
        for node in sorted(waiting, key=priority):
            if node not in pairing.free:
                continue
            # In a tiny rack, only a partner from outside tells a node from its switch.
            good_enough = _PAIRED_BEFORE / 2 if self._is_in_tiny_rack(node) else _SPOILS - 1
            cost = functools.partial(self._partner_cost, needs, node)
            if partner := pairing.partner(node, cost, self._reach is not Reach.WITHIN_RACKS, good_enough):
                tests.append(PlannedTest(pairing.take(node, partner), ()))
        return tests

    def _partner_cost(self, needs: _NodeNeeds, node: str, partner: str) -> float | None:
        need = needs[node][_PAIRED]
        if all(partner in self._unable[name] for name in need.metrics):
            return None
        ours = self._suspect_lanes.get(node, set())
        theirs = self._suspect_lanes.get(partner, set())
        their_needs = needs.get(partner, {})
        total = 0.0
        if None in theirs or theirs & ours or (None in ours and theirs):
            total += _SPOILS
        if frozenset((node, partner)) in self._past_pairs:
            total += _PAIRED_BEFORE
        if _ALONE in their_needs:
            total += _HAS_OWN_TEST
        # Untested nodes pair with each other, or half of them would be left out.
        partner_is_untested = _PAIRED in their_needs and their_needs[_PAIRED].urgency >= _UNTESTED
        if partner_is_untested != (need.urgency >= _UNTESTED):
            total += 0.5
        return total


def _base_urgency(metric: Metric) -> float:
    return _NAMES_DEVICE if metric.device_kind else 0.0
