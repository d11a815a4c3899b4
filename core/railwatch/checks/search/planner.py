"""Plans each round: who is paired with whom, and which tests each node or pair has.

A node gets a new partner from its rack in each pass, and the last pass also crosses every link. A suspect
gets a partner that is healthy on the same rail. A suspect switch or link gets a pair with new ends.
"""

import functools
import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from railwatch.checks.search.inference import WHOLE
from railwatch.checks.search.layout import PathPart
from railwatch.checks.search.metric import Metric
from railwatch.checks.search.needs import ByMetric, Need, Needs
from railwatch.checks.search.pairing import COST_PER_TIER, Pair, Pairing
from railwatch.checks.search.search import Search
from railwatch.util import hostlist

# The rounds that suspects can add to a plan's passes.
MAX_EXTRA_ROUNDS = 8
# What a partner costs. Only the order of these matters, and how they compare with a way through more tiers.
# One that is suspect on the same lane would spoil the result.
_COST_OF_SUSPECT = 10 * COST_PER_TIER
# Only a second partner tells a node from its first, even if it must come from another rack.
_COST_OF_ONLY_PARTNER = 5 * COST_PER_TIER
# One that needs no test itself.
_COST_OF_FINISHED = COST_PER_TIER / 4
# For each round that the two have had together.
_COST_OF_REPEAT = COST_PER_TIER / 10


class Reach(StrEnum):
    """Which pairs are tested before anything is suspect."""

    ALL = "all"
    WITHIN_RACKS = "within racks"
    BETWEEN_RACKS = "between racks"
    BETWEEN_BLOCKS = "between blocks"


class Step(NamedTuple):
    """One test."""

    metric: str
    nodes: tuple[str, ...]
    lanes: tuple[str, ...]
    is_retest: bool


class PlannedGroup(NamedTuple):
    """A node or a pair, and its tests of one round in their order."""

    nodes: tuple[str, ...]
    steps: list[Step]


class Planner:
    """`passes` is how often a healthy node has each test. Without `retries`, no low result is retested."""

    def __init__(
        self, search: Search, seed: object, reach: Reach = Reach.ALL, passes: int = 1, retries: bool = True
    ) -> None:
        self.search = search
        self._layout = search.layout
        self._metrics = {name: inference.metric for name, inference in search.inferences.items()}
        self._reach = reach
        self._passes = passes
        is_sample = reach in (Reach.BETWEEN_RACKS, Reach.BETWEEN_BLOCKS)
        self._for_every_node = {
            name for name, each in self._metrics.items() if each.arity == 1 or not is_sample
        }
        self._needs = Needs(search, self._for_every_node, passes, retries)
        rng = random.Random(str(seed))
        # With no topology, neighbors by name are the likeliest to share a leaf.
        self._order = {
            switch: rng.sample(nodes, len(nodes)) if switch else hostlist.in_order(nodes)
            for switch, nodes in self._layout.below.items()
        }
        self._block_of = {node: block for block, nodes in self._layout.blocks.items() for node in nodes}
        # The nodes that were drawn to represent a rack, a block or a link.
        self._drawn: set[str] = set()
        # By node, the rounds that it has had with each partner.
        self._partners: dict[str, Counter[str]] = defaultdict(Counter)
        # By node.
        self._tests_outside_rack: Counter[str] = Counter()
        # By link or block.
        self._times_crossed: Counter[str] = Counter()
        # By node. Set afresh for each round.
        self._suspect_lanes: dict[str, set[str]] = {}

    def requires(self, node: str, name: str) -> bool:
        """Whether the plan calls for this test of the node, whatever the other tests show."""
        metric = self._metrics[name]
        if metric.on_demand or metric.optional:
            return False
        return name in self._for_every_node or node in self._drawn

    def next_round(self, crossing: Counter[str]) -> list[PlannedGroup]:
        """Empty when the search is over. `crossing` is as in `Pairing`."""
        if self.search.rounds >= self._passes + MAX_EXTRA_ROUNDS:
            return []
        self._needs.update()
        fabric = self._needs.of_fabric
        self._suspect_lanes = self._find_suspect_lanes()
        pairing = Pairing(self._layout, self._order, crossing, {part.name for part in fabric})
        pair_needs = self._form_pairs(pairing, fabric)
        groups = [self._group(pair, pair_needs.get(pair, {})) for pair in pairing.pairs]
        groups += [self._group((node,), {}) for node in self._layout.above if node in pairing.free]
        groups = [group for group in groups if group.steps]
        for group in groups:
            self._count(group)
        if groups:
            self.search.rounds += 1
        return groups

    def _find_suspect_lanes(self) -> dict[str, set[str]]:
        """By node, the lanes on which it would spoil a partner's result."""
        lanes = defaultdict(set)
        for node, before in self.search.slow_before.items():
            lanes[node] = {lane or WHOLE for lane in before}
        for inference, record in self.search.records():
            if record.is_named or (inference.metric.arity == 2 and record.evidence > 0):
                for part, lane in (record.candidate, *record.rivals):
                    if part.kind == "node":
                        lanes[part.name].add(lane or WHOLE)
        return dict(lanes)

    def _pair_metrics(self, node: str) -> list[str]:
        needs = self._needs.of_nodes.get(node, {})
        return [
            name for name in needs if self._metrics[name].arity == 2 and node not in self.search.unable[name]
        ]

    def _form_pairs(self, pairing: Pairing, fabric: dict[PathPart, ByMetric]) -> dict[Pair, ByMetric]:
        """Returns what the pairs that were formed for a switch or a link are to test. Those come first."""
        pair_needs: dict[Pair, ByMetric] = {}
        for part, needs in fabric.items():
            if pair := self._pair_through(part, pairing):
                pair_needs[pair] = needs
        pair_needs |= self._first_crossings(pairing)
        self._pair_nodes(pairing)
        return pair_needs

    def _pair_nodes(self, pairing: Pairing) -> None:
        """Finds partners for the nodes that need one, starting with those that have the least choice."""
        waiting = {
            node: metrics
            for rack in self._layout.racks
            for node in self._order[rack]
            if (metrics := self._pair_metrics(node))
        }
        tiers = 0 if self._reach is Reach.WITHIN_RACKS else None

        def pair_up(nodes: list[str], tiers: int | None) -> None:
            for node in nodes:
                if node in pairing.free:
                    pairing.pair_up(node, functools.partial(self._partner_cost, node, waiting), tiers)

        # Suspects take turns, since healthy partners and places on a link can both be scarce.
        suspects = [
            node for node in waiting if any(need.lanes for need in self._needs.of_nodes[node].values())
        ]
        suspects.sort(key=lambda node: (self._tests_outside_rack[node], self._partners[node].total()))
        pair_up(suspects, tiers)
        pair_up([node for node in waiting if len(self._layout.rack_of(node)) == 1], tiers)
        # Those that sat a round out go first.
        rest = sorted(waiting, key=lambda node: self._partners[node].total())
        pair_up(rest, tiers=0)
        pair_up([node for node in rest if not self._partners[node]], tiers)
        # One more result for a node that has some is not worth crowding a link.
        pairing.may_share_links = False
        pair_up(rest, tiers)

    def _partner_cost(self, node: str, waiting: dict[str, list[str]], partner: str) -> float | None:
        if all(partner in self.search.unable[name] for name in waiting[node]):
            return None
        ours = self._suspect_lanes.get(node, set())
        theirs = self._suspect_lanes.get(partner, set())
        partners = self._partners[node]
        cost = partners[partner] * _COST_OF_REPEAT
        if ours & theirs or WHOLE in theirs or (WHOLE in ours and theirs):
            cost += _COST_OF_SUSPECT
        if ours and partners.keys() == {partner}:
            cost += _COST_OF_ONLY_PARTNER
        if not ours and partner not in waiting:
            cost += _COST_OF_FINISHED
        return cost

    def _crossing_cost(self, node: str) -> float | None:
        """The cost of taking a node for a test of a switch or a link. Each such test should have new ends."""
        if all(node in self.search.unable[name] for name in self._routine_pair_metrics()):
            return None
        return self._tests_outside_rack[node] + (_COST_OF_SUSPECT if node in self._suspect_lanes else 0)

    def _routine_pair_metrics(self) -> list[str]:
        return [
            name
            for name, each in self._metrics.items()
            if each.arity == 2 and not each.on_demand and not each.optional
        ]

    def _pair_through(self, part: PathPart, pairing: Pairing) -> Pair | None:
        layout = self._layout
        if part.kind == "link":
            return self._cross_link(part.name, pairing)
        sides = [self._order[child] for child in layout.children.get(part.name, ())]
        if own_nodes := layout.racks.get(part.name):
            sides += [own_nodes, own_nodes]
        # Another two sides in each round: only the pair that avoids slow links tells them from their switch.
        ends = list(itertools.islice(itertools.combinations(sides, 2), 2 * MAX_EXTRA_ROUNDS))
        for step in range(len(ends)):
            if pair := pairing.between(*ends[(self.search.rounds + step) % len(ends)], self._crossing_cost):
                return pair
        return None

    def _cross_link(self, switch: str, pairing: Pairing) -> Pair | None:
        """To the side that has been crossed least, so that one pair tests two links."""
        sides = self._layout.sides_beyond(switch)
        crossed = self._times_crossed
        for side in sorted(sides, key=lambda side: (pairing.is_crossed(side), crossed[side])):
            outside = (node for node in self._order[side] if switch not in self._layout.above[node])
            inside: Iterable[str] = self._order[switch]
            if self._layout.topology.fabric.cables:
                # A pod's cheapest node may be in a rack whose own link is taken, which costs a round.
                inside = filter(functools.partial(pairing.can_climb_to, switch), inside)
            if pair := pairing.between(inside, outside, self._crossing_cost):
                return pair
        return None

    def _first_crossings(self, pairing: Pairing) -> dict[Pair, ByMetric]:
        """Pairs across the links or blocks that the plan wants crossed, and that no pair has crossed yet."""
        metrics = self._routine_pair_metrics()
        if not metrics:
            return {}
        layout = self._layout
        match self._reach:
            case Reach.ALL if self.search.rounds >= max(1, self._passes - 1):
                units = sorted(layout.parents, key=lambda switch: -len(layout.below[switch]))
            case Reach.BETWEEN_RACKS:
                units = list(layout.racks)
            case Reach.BETWEEN_BLOCKS:
                units = list(layout.blocks)
            case _:
                return {}
        wanted = 1 if self._reach is Reach.ALL else self._passes
        crossed = {unit for pair in pairing.pairs for unit in self._units_crossed(pair)}
        pair_needs = {}
        for unit in units:
            if unit in crossed or self._times_crossed[unit] >= wanted:
                continue
            if self._reach is Reach.BETWEEN_BLOCKS:
                others = sorted((each for each in units if each != unit), key=crossed.__contains__)
                outside = (node for other in others for node in layout.blocks[other])
                pair = pairing.between(layout.blocks[unit], outside, self._crossing_cost)
            else:
                pair = self._cross_link(unit, pairing)
            if pair:
                crossed.update(self._units_crossed(pair))
                pair_needs[pair] = {name: Need(is_routine=True) for name in metrics}
                self._drawn.update(pair)
        return pair_needs

    def _units_crossed(self, nodes: tuple[str, ...]) -> list[str]:
        """A *unit* is what the plan wants crossed: a block, or else the link upwards from a switch."""
        if self._reach is not Reach.BETWEEN_BLOCKS:
            return self._layout.uplinks(*nodes)
        blocks = [self._block_of[node] for node in nodes]
        return blocks if blocks[0] != blocks[1] else []

    def _group(self, nodes: tuple[str, ...], own_needs: ByMetric) -> PlannedGroup:
        series = []
        for name, metric in self._metrics.items():
            for tested in [(node,) for node in nodes] if metric.arity == 1 else [nodes]:
                if len(tested) != metric.arity or not self._can_run(metric, tested):
                    continue
                need = Need()
                for needs in (own_needs, *(self._needs.of_nodes.get(node, {}) for node in tested)):
                    if name in needs:
                        need.add(needs[name])
                series.append(self._steps(metric, tested, need))
        # The repeats of a test are as far apart as they can be, since a fault may come in spells.
        return PlannedGroup(nodes, [step for turn in itertools.zip_longest(*series) for step in turn if step])

    def _can_run(self, metric: Metric, nodes: tuple[str, ...]) -> bool:
        if metric.domains is not None:
            domains = {metric.domains.get(node, "") for node in nodes}
            if len(domains) > 1 or "" in domains:
                return False
        return self.search.unable[metric.name].isdisjoint(nodes)

    def _steps(self, metric: Metric, nodes: tuple[str, ...], need: Need) -> list[Step]:
        """A pair's first test has every rail, so that the others show how its path is doing."""
        if not need.is_routine and not need.lanes:
            return []
        every_lane = tuple(metric.lanes)
        suspects = tuple(lane for lane in every_lane if lane in need.lanes or WHOLE in need.lanes)
        first = every_lane if need.is_routine or metric.arity == 2 else suspects
        steps = [Step(metric.name, nodes, first, is_retest=bool(suspects))]
        # Between racks a repeat may take the same route, and would only say the same again.
        if len(nodes) == 1 or self._layout.share_a_rack(*nodes):
            steps += [Step(metric.name, nodes, suspects, is_retest=True)] * (need.repeats - 1)
        return steps

    def _count(self, group: PlannedGroup) -> None:
        self._needs.tries.update({(node, step.metric) for step in group.steps for node in step.nodes})
        if any(len(step.nodes) == 2 for step in group.steps):
            a, b = group.nodes
            self._partners[a][b] += 1
            self._partners[b][a] += 1
            self._times_crossed.update(self._units_crossed(group.nodes))
            if self._layout.uplinks(a, b):
                self._tests_outside_rack.update(group.nodes)
