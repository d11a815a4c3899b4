"""The search for culprits: which tests to run next, from nothing but the figures so far.

Every node is tested alone and with one of its own rack, and every link between switches is crossed. What
is then suspect is tested again, beside a partner that is sound where it is suspect, until it is
convicted or cleared.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from railwatch.checks.search.inference import Cause, Explanation, Inference, Suspect
from railwatch.checks.search.layout import Layout, Part
from railwatch.checks.search.metric import Metric, Observation
from railwatch.checks.search.pairing import Cost, Pairing

MOST_ROUNDS = 8
# How often each link is crossed before anything is suspect, and in each round once it is.
_CROSSINGS = 2
_MOST_PAIRS_OF_A_RACK = 8
# Which of a node's tests goes first: one that it has never had, one that names a device, or another.
_UNTESTED, _FINE = 1000.0, 100.0
# What a partner costs.
_MET, _HAS_OWN_TEST, _SUSPECT = 1.0, 2.0, 8.0


class Reach(StrEnum):
    """Which pairs are tested before anything is suspect."""

    ALL = "all"
    WITHIN_RACKS = "within racks"
    BETWEEN_RACKS = "between racks"
    BETWEEN_BLOCKS = "between blocks"


class Test(NamedTuple):
    nodes: tuple[str, ...]
    gauges: tuple[str, ...]


class _Want:
    def __init__(self) -> None:
        self.urgency = 0.0
        self.gauges: dict[str, None] = {}

    def add(self, gauge: str, urgency: float) -> None:
        self.urgency, self.gauges[gauge] = max(self.urgency, urgency), None


class Search:
    def __init__(
        self,
        layout: Layout,
        gauges: Sequence[Metric],
        seed: object,
        reach: Reach = Reach.ALL,
        passes: int = 1,
        retries: bool = True,
        mistrusted: Collection[str] = (),
    ) -> None:
        """Everything is tested `passes` times whatever it shows, and a mistrusted node at least twice."""
        self.layout, self.rounds = layout, 0
        # Those that name a device come first, since what they find excuses the others' figures.
        self.judges = {
            g.name: Inference(g, layout, mistrusted)
            for g in sorted(gauges, key=lambda g: (not g.part, g.arity))
        }
        self._chance, self._reach = random.Random(str(seed)), reach
        self._passes, self._retries, self._mistrusted = passes, retries, mistrusted
        self._most_rounds = MOST_ROUNDS + 3 * (passes - 1)
        self._unable: dict[str, set[str]] = {name: set() for name in self.judges}
        # By node and gauge, the lanes that must each be measured.
        self.lanes: dict[tuple[str, str], set[str]] = {}
        # The nodes that were drawn to stand for a rack, a block or a link.
        self._drawn: set[str] = set()
        self._tries: Counter[tuple[str, str]] = Counter()
        self._met: set[frozenset[str]] = set()
        self._crossed: Counter[str] = Counter()
        self._went_out: Counter[str] = Counter()
        self._joined: Counter[frozenset[str]] = Counter()
        self._block_of = {node: block for block, nodes in layout.blocks.items() for node in nodes}
        self._explained: dict[str, Explanation] | None = None

    def record(self, gauge: str, nodes: tuple[str, ...], values: Mapping[str, float]) -> None:
        """A lane that failed has 0. One that could not be measured is left out."""
        judge = self.judges[gauge]
        if values:
            far = judge.gauge.by_distance and len(nodes) > 1 and bool(self.layout.uplinks(*nodes))
            judge.add(Observation(self.rounds, nodes, values, far))
            self._explained = None

    def drop(self, node: str, gauge: str | None = None) -> None:
        """It cannot take this gauge's tests, or any."""
        for name in [gauge] if gauge else self.judges:
            self._unable[name].add(node)

    def is_unable(self, node: str, gauge: str) -> bool:
        return node in self._unable[gauge]

    def owes(self, node: str, name: str) -> bool:
        """Whether the plan calls for this test of the node, whatever the other tests show."""
        gauge = self.judges[name].gauge
        return self._is_for_every_node(gauge) or (not gauge.on_demand and node in self._drawn)

    def unmeasured(self, node: str, gauge: str) -> set[str]:
        """Its lanes that have no figure, as when its partner's port on that rail is down."""
        figures = self.judges[gauge].by_part.get(Part("node", node), ())
        return self.lanes.get((node, gauge), set()).difference(*(figure.logs for figure in figures))

    def _is_for_every_node(self, gauge: Metric) -> bool:
        return not gauge.on_demand and (gauge.arity == 1 or self._reach in (Reach.ALL, Reach.WITHIN_RACKS))

    @property
    def explained(self) -> dict[str, Explanation]:
        if self._explained is None:
            self._explained, blamed = {}, set[Part]()
            for name, judge in self.judges.items():
                self._explained[name] = judge.explain(set() if judge.gauge.part else blamed)
                blamed.update(c.suspect.part for c in self._explained[name].causes if not c.slight)
        return self._explained

    def next_round(self) -> list[Test]:
        """Empty when the search is over."""
        if self.rounds >= self._most_rounds:
            return []
        wants, areas = self._wants()
        self._doubts = self._doubted_lanes()
        pairing = Pairing(self.layout, self.layout.above, self._chance, self._joined)
        alone = [n for n, own in wants.items() if 1 in own and own[1].urgency >= own.get(2, own[1]).urgency]
        tests = [
            Test(pairing.take(node), tuple(wants[node][1].gauges))
            for node in alone
            if wants[node][1].urgency > _FINE + 4
        ]
        pairs = self._crossings(pairing, wants, areas)
        tests += [
            Test(pairing.take(node), tuple(wants[node][1].gauges)) for node in alone if node in pairing.free
        ]
        pairs += self._partners(pairing, wants)
        # One that has found no partner can still have its other test.
        tests += [
            Test(pairing.take(n), tuple(own[1].gauges))
            for n, own in wants.items()
            if 1 in own and n in pairing.free
        ]
        for nodes, gauges in pairs:
            wanted = (
                *gauges,
                *(gauge for node in nodes if 2 in wants.get(node, ()) for gauge in wants[node][2].gauges),
            )
            able = tuple(
                name for name in self.judges if name in wanted and self._unable[name].isdisjoint(nodes)
            )
            tests += [Test(nodes, able)] * bool(able)
            self._met.add(frozenset(nodes))
            self._crossed.update(self._units_crossed(nodes))
            self._went_out.update(nodes if self.layout.uplinks(*nodes) else ())
        self._tries.update((node, gauge) for test in tests for node in test.nodes for gauge in test.gauges)
        self.rounds += bool(tests)
        return tests

    def _wants(self) -> tuple[dict[str, dict[int, _Want]], dict[Part, _Want]]:
        """By node and then by arity, and by switch or link."""
        wants: dict[str, dict[int, _Want]] = defaultdict(lambda: defaultdict(_Want))
        areas: dict[Part, _Want] = defaultdict(_Want)
        settled = {
            c.suspect.part.name
            for _, c in self.causes(fine=True)
            if c.sure and c.suspect.lane is None and c.suspect.part.kind == "node"
        }
        on_demand = [judge.gauge for judge in self.judges.values() if judge.gauge.on_demand]

        def want(node: str, gauge: Metric, urgency: float) -> None:
            if node not in self._unable[gauge.name] and node not in settled:
                wants[node][gauge.arity].add(gauge.name, urgency)

        for name, judge in self.judges.items():
            gauge, explanation = judge.gauge, self.explained[name]
            if self._is_for_every_node(gauge):
                for node in self.layout.above:
                    if self._is_untested(node, judge):
                        want(node, gauge, _UNTESTED)
            for suspect, evidence in explanation.open.items() if self._retries else ():
                if suspect.part.kind == "node":
                    want(suspect.part.name, gauge, _FINE * bool(gauge.part) + evidence)
                else:
                    areas[suspect.part].add(name, evidence)
            for cause in explanation.causes if self._retries and not gauge.part else ():
                part = cause.suspect.part
                for finer in on_demand:
                    if part.kind == "node" and self._is_untested(part.name, self.judges[finer.name]):
                        want(part.name, finer, _FINE + 10)
        return dict(wants), areas

    def _is_untested(self, node: str, judge: Inference) -> bool:
        """A test that gave no figure, or none for some lane, is tried once more."""
        figures, tries = judge.by_part.get(Part("node", node), ()), self._tries[node, judge.gauge.name]
        passes = max(self._passes, 2 * (node in self._mistrusted))
        # What is usual must come from a pair that has no mistrusted node.
        if self._mistrusted and node not in self._mistrusted and not any(map(judge.is_trusted, figures)):
            return tries <= passes + 2
        is_lacking = len(figures) < passes or bool(self.unmeasured(node, judge.gauge.name))
        return is_lacking and tries <= passes

    def causes(self, fine: bool = False) -> Iterable[tuple[Metric, Cause]]:
        gauges = (judge.gauge for judge in self.judges.values() if judge.gauge.part or not fine)
        return [(gauge, cause) for gauge in gauges for cause in self.explained[gauge.name].causes]

    def _doubted_lanes(self) -> dict[str, set[str | None]]:
        """By node, where it would spoil a partner's figure. None is everywhere."""
        doubts: dict[str, set[str | None]] = defaultdict(set, {node: {None} for node in self._mistrusted})
        for name, judge in self.judges.items():
            explanation = self.explained[name]
            suspects: list[Suspect] = [cause.suspect for cause in explanation.causes]
            for part, lane in (*suspects, *(explanation.open if judge.gauge.arity == 2 else ())):
                if part.kind == "node":
                    doubts[part.name].add(lane or None)
        return doubts

    def _is_in_tiny_rack(self, node: str) -> bool:
        return len(self.layout.racks[self.layout.above[node][0]]) < 4

    def _units_crossed(self, nodes: tuple[str, ...]) -> list[str]:
        if self._reach is Reach.BETWEEN_BLOCKS:
            return [self._block_of[node] for node in nodes] * (
                self._block_of[nodes[0]] != self._block_of[nodes[1]]
            )
        return self.layout.uplinks(*nodes)

    def _crossings(
        self, pairing: Pairing, wants: dict[str, dict[int, _Want]], areas: dict[Part, _Want]
    ) -> list[Test]:
        layout, tests = self.layout, list[Test]()
        usual = tuple(
            n for n, judge in self.judges.items() if judge.gauge.arity == 2 and not judge.gauge.on_demand
        )
        slow = {c.suspect.part.name for _, c in self.causes() if c.sure and c.suspect.part.kind != "node"}

        def cost(node: str) -> float | None:
            urgency = max((want.urgency for want in wants.get(node, {}).values()), default=0.0)
            if all(node in self._unable[name] for name in usual):
                return None
            if urgency >= _UNTESTED:
                # Its rack's pairs come first. But if a tiny rack sent out another, it would have no partner.
                return 0.0 if self._is_in_tiny_rack(node) and self.rounds > 1 else None
            doubts = self._doubts.get(node, ())
            return (
                urgency % _FINE
                + _MET * self._went_out[node] * self._is_in_tiny_rack(node)
                + len(doubts)
                + _SUSPECT * (None in doubts)
                + (not slow.isdisjoint(layout.above[node]))
            )

        for part, want in sorted(areas.items(), key=lambda item: (item[0].kind == "link", -item[1].urgency)):
            if part.kind == "switch" and not layout.children.get(part.name):
                # Its own nodes' tests, with new partners, are its tests.
                count = 2 * _MOST_PAIRS_OF_A_RACK if want.urgency > 5 else 2
                nodes = layout.racks[part.name]
                if len(nodes) == 2 and frozenset(nodes) not in self._met and pairing.free.issuperset(nodes):
                    # Only this tells the switch from its link.
                    tests.append(Test(pairing.take(*nodes), tuple(want.gauges)))
                for node in self._chance.sample(nodes, min(count, len(nodes))):
                    for gauge in want.gauges:
                        wants.setdefault(node, defaultdict(_Want))[2].add(
                            gauge, _FINE * bool(self.judges[gauge].gauge.part) + 1
                        )
            else:
                tests += [Test(pair, tuple(want.gauges)) for pair in pairing.across(part, cost, _CROSSINGS)]
        crossed = self._crossed + Counter(unit for test in tests for unit in self._units_crossed(test.nodes))
        for unit in self._units_to_cross() if usual else ():
            # A link that has had its turn does not cost the search another round.
            due = _CROSSINGS * self._passes - crossed[unit] if self._crossed[unit] < self._passes else 0
            if due > 0:
                pairs = self._cross(pairing, unit, cost, due)
                crossed.update(each for pair in pairs for each in self._units_crossed(pair))
                tests += [Test(pair, usual) for pair in pairs]
                self._drawn.update(*pairs)
        return tests

    def _units_to_cross(self) -> list[str]:
        layout = self.layout
        match self._reach:
            case Reach.ALL:
                return sorted(layout.parents, key=lambda switch: -len(layout.below[switch]))
            case Reach.BETWEEN_RACKS:
                return list(layout.racks)
        return list(layout.blocks) if self._reach is Reach.BETWEEN_BLOCKS else []

    def _cross(self, pairing: Pairing, unit: str, cost: Cost, count: int) -> list[tuple[str, ...]]:
        if self._reach is not Reach.BETWEEN_BLOCKS:
            return pairing.across(Part("link", unit), cost, count)
        blocks = self.layout.blocks
        others = [name for name in blocks if name != unit]
        pairs = (
            pairing.between(blocks[unit], blocks[self._chance.choice(others)], cost)
            for _ in range(count * bool(others))
        )
        return [pair for pair in pairs if pair]

    def _partners(self, pairing: Pairing, wants: dict[str, dict[int, _Want]]) -> list[Test]:
        seekers = [node for node, own in wants.items() if 2 in own]
        self._chance.shuffle(seekers)
        tests = []
        # A small rack sends out one node a round, so its suspects take turns.
        for node in sorted(
            seekers,
            key=lambda node: (
                -(wants[node][2].urgency // _FINE),
                self._went_out[node],
                -wants[node][2].urgency,
            ),
        ):
            if node not in pairing.free:
                continue
            want, doubts = wants[node][2], self._doubts.get(node, set())

            def cost(
                other: str, node: str = node, want: _Want = want, doubts: set[str | None] = doubts
            ) -> float | None:
                if all(other in self._unable[name] for name in want.gauges):
                    return None
                theirs, own = self._doubts.get(other, set()), wants.get(other, {})
                spoils = None in theirs or bool(theirs & doubts) or (None in doubts and bool(theirs))
                # Those that have never been tested pair with each other, or half would be left out.
                unlike = (want.urgency >= _UNTESTED) != (2 in own and own[2].urgency >= _UNTESTED)
                met = frozenset((node, other)) in self._met
                return _SUSPECT * spoils + _MET * met + _HAS_OWN_TEST * (1 in own) + 0.5 * unlike

            # In a tiny rack, only a partner from outside tells a node from its switch.
            content = _MET / 2 if self._is_in_tiny_rack(node) else _SUSPECT - 1
            other = pairing.partner(node, cost, self._reach is not Reach.WITHIN_RACKS, content)
            if other:
                tests.append(Test(pairing.take(node, other), ()))
        return tests
